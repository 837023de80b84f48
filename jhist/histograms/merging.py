"""Putting two cells on common bins, to compare them bin by bin."""

from collections.abc import Callable

import numpy as np

from jhist._device.arithmetic import ratio
from jhist._device.primitives import Values, namespace, running_max, sum_by_group
from jhist.histograms.cells import Cell


def on_common_bins(a: Cell, b: Cell) -> tuple[Cell, Cell]:
    """Two cells, or each pair of many, on their merged edges. Takes NumPy or JAX arrays."""
    xp, last_of_a = namespace(*a, *b), a.masses.shape[-1]
    merged = xp.concatenate([a.edges, b.edges], axis=-1)
    order = xp.argsort(merged, axis=-1, stable=True)
    knots = xp.take_along_axis(merged, order, -1)
    widths = xp.diff(knots)
    # Point masses at one place gather in the first of the zero-width bins there.
    new_place = xp.diff(knots, prepend=-np.inf)[..., :-1] > 0
    numbers = xp.arange(widths.size).reshape(widths.shape)
    gathering = running_max(xp.where(new_place, numbers, 0), axis=widths.ndim - 1)

    def moved(cell: Cell, own_knots: Values) -> Cell:
        begins_bin = own_knots[..., :-1]
        source, ends = xp.cumsum(begins_bin, axis=-1), [(0, 0)] * (widths.ndim - 1) + [(1, 1)]
        mass, width = (
            xp.take_along_axis(xp.pad(values, ends), source, -1)
            for values in (cell.masses, xp.diff(cell.edges))
        )
        atoms = xp.where(begins_bin & (width == 0), mass, 0)
        gathered = sum_by_group(atoms.ravel(), gathering.ravel(), widths.size)
        return Cell(knots, mass * ratio(widths, width) + gathered.reshape(widths.shape))

    return moved(a, order <= last_of_a), moved(b, order > last_of_a)


def combine(a: Cell, b: Cell, choose: Callable[[Values, Values], Values]) -> Cell:
    """On the merged edges of pairs of cells, `choose` between the two masses."""
    a, b = on_common_bins(a, b)
    return Cell(a.edges, choose(a.masses, b.masses))
