"""Putting two cells on common bins, for their union or intersection."""

import numpy as np

from jhist.histograms.cells import Cell


def combine(a: Cell, b: Cell, choose: np.ufunc) -> Cell:
    """Put pairs of cells (n, p, ...) on their merged edges, and `choose` between the two masses."""
    sides, last_of_a = (a, b), a.masses.shape[-1]
    merged = np.concatenate([side.edges for side in sides], axis=-1)
    order = np.argsort(merged, axis=-1, kind="stable")
    knots = np.take_along_axis(merged, order, -1)
    widths = np.diff(knots)
    # Point masses at one place gather in the first of the zero-width bins there.
    new_place = np.diff(knots, prepend=-np.inf) > 0
    gathering = np.maximum.accumulate(np.where(new_place, np.arange(knots.shape[-1]), 0), -1)
    masses = []
    for side, own in zip(sides, (order <= last_of_a, order > last_of_a), strict=True):
        source = np.cumsum(own.astype(int), axis=-1)[..., :-1]
        mass, width = (
            np.take_along_axis(np.pad(values, [(0, 0), (0, 0), (1, 1)]), source, -1)
            for values in (side.masses, np.diff(side.edges))
        )
        spread = mass * np.divide(widths, width, out=np.zeros_like(mass), where=width > 0)
        atoms = own[..., :-1] & (width == 0) & (mass > 0)
        np.add.at(spread, (*np.nonzero(atoms)[:2], gathering[..., :-1][atoms]), mass[atoms])
        masses.append(spread)
    return Cell(knots, choose(*masses))
