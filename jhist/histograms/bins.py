"""Between lists of bins, one row each, and the container's rectangular arrays."""

from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from jhist._runtime.frames import build_frame, factorize, find_name, numbers, open_frame
from jhist.histograms.validation import cell_name, check_size

if TYPE_CHECKING:
    from jhist.histograms.container import Histograms


def pad_bins(array: np.ndarray, length: int, mode: Any) -> np.ndarray:
    """Lengthen the last axis: mode "edge" for edges, "constant" for weights."""
    if array.shape[-1] == length:
        return array
    return np.pad(array, [(0, 0)] * (array.ndim - 1) + [(0, length - array.shape[-1])], mode)


def stack_edges(edges: Sequence[np.ndarray]) -> np.ndarray:
    """Join each variable's edges, shared (s + 1,) or by unit (n, s + 1), into one array."""
    length = max(row.shape[-1] for row in edges)
    return np.stack(np.broadcast_arrays(*(pad_bins(row, length, "edge") for row in edges)), -2)


def from_bins(
    cls: type["Histograms"],
    frame: Any,
    *,
    unit: Any = "unit",
    variable: Any = "variable",
    lower: Any = "lower",
    upper: Any = "upper",
    weight: Any = "weight",
    drop_empty: bool = False,
) -> "Histograms":
    """Read a long table with one row per bin, in any order.

    The keywords name its columns, whatever their letter case and spaces; `unit` may list
    several. Wholly empty rows are ignored, and a gap between bins holds nothing.
    """
    table = open_frame(frame)
    keys = [find_name(key, table.columns) for key in ([unit] if np.isscalar(unit) else unit)]
    unit_codes, units = factorize(table, keys)
    variable_codes, variables = factorize(table, [find_name(variable, table.columns)])
    columns = [numbers(table, find_name(name, table.columns)) for name in (lower, upper, weight)]
    empty = (unit_codes < 0) & (variable_codes < 0) & np.isnan(columns).all(axis=0)
    for codes, name in (unit_codes, unit), (variable_codes, variable):
        if (nameless := (codes < 0) & ~empty).any():
            raise ValueError(f"Row {nameless.argmax()} has no value in column {name!r}.")
    if empty.all():
        raise ValueError("The table has no rows.")
    cell = unit_codes * len(variables) + variable_codes
    edges, weights = pack((column[~empty] for column in (cell, *columns)), units, variables)
    backend = table.implementation.value
    return cls(edges, weights, units, variables, drop_empty=drop_empty, backend=backend)


def pack(bins: Iterable[np.ndarray], units: Any, variables: Any) -> tuple[np.ndarray, np.ndarray]:
    """Edges and weights from four columns: cell number, lower, upper and weight."""
    cell, lower, upper, weight = bins
    n, p = len(units), len(variables)
    order = np.lexsort((upper, lower, cell))
    cell, lower, upper, weight = cell[order], lower[order], upper[order], weight[order]

    def refuse(faulty: np.ndarray, cause: str) -> None:
        if faulty.any():
            i = faulty.argmax()
            where = cell_name(units[cell[i] // p], variables[cell[i] % p])
            raise ValueError(f"{where}: the bin from {lower[i]} to {upper[i]} {cause}.")

    refuse(~np.isfinite(lower) | ~np.isfinite(upper), "has a NaN (missing) or infinite edge")
    refuse(upper < lower, "is reversed")
    first = np.diff(cell, prepend=-1) > 0
    space = np.where(first, 0, lower - np.roll(upper, 1))
    rounding = 8 * np.finfo(float).eps * np.abs(lower)
    refuse(space < -rounding, "overlaps the one before it, or is listed twice")

    gap = space > rounding
    slot = np.cumsum(1 + gap)
    slot -= np.maximum.accumulate(np.where(first, slot, 0))
    s = slot.max() + 1
    check_size(n, p, s)
    edges, weights = np.full((n * p, s + 1), -np.inf), np.zeros((n * p, s))
    edges[cell, slot + 1], weights[cell, slot] = upper, weight
    edges[cell, slot] = lower
    edges[np.isinf(edges[:, 0])] = 0
    return np.maximum.accumulate(edges, axis=1).reshape(n, p, -1), weights.reshape(n, p, s)


def to_frame(h: "Histograms", backend: str | None = None) -> Any:
    """One row per bin, as `from_bins` reads it back.

    `backend` is "pandas", "polars" or "pyarrow": by default the kind that the data came in.
    """
    edges = np.broadcast_to(h.edges, (*h.shape, h.n_bins + 1))
    lower, upper = edges[..., :-1], edges[..., 1:]
    real = (upper > lower) | (h.weights > 0)
    before_padding = np.logical_or.accumulate(real[..., ::-1], axis=-1)[..., ::-1]
    unit, variable, _ = np.nonzero(before_padding)
    columns = {"unit": h.units[unit], "variable": h.variables[variable]}
    bins = {"lower": lower, "upper": upper, "weight": h.weights}
    columns |= {name: values[before_padding] for name, values in bins.items()}
    return build_frame(columns, backend or h.backend)


def combine(
    a: "Histograms", b: "Histograms", choose: Callable[..., np.ndarray]
) -> tuple[np.ndarray, np.ndarray]:
    """Put each pair of cells on its merged edges, and `choose` between the two masses."""
    if len(b) not in (1, len(a)):
        raise ValueError(f"The other table must have 1 or {len(a)} units, got {len(b)}.")
    sides = [a.cells(), b.cells(size=len(a))]
    merged = np.concatenate([side.edges for side in sides], axis=-1)
    order = np.argsort(merged, axis=-1, kind="stable")
    knots = np.take_along_axis(merged, order, -1)
    widths = np.diff(knots)
    # Point masses at one place gather in the first of the zero-width bins there.
    new_place = np.diff(knots, prepend=-np.inf) > 0
    gathering = np.maximum.accumulate(np.where(new_place, np.arange(knots.shape[-1]), 0), -1)
    masses = []
    for side, own in zip(sides, (order <= a.n_bins, order > a.n_bins), strict=True):
        source = np.cumsum(own.astype(int), axis=-1)[..., :-1]
        mass, width = (
            np.take_along_axis(np.pad(values, [(0, 0), (0, 0), (1, 1)]), source, -1)
            for values in (side.masses, np.diff(side.edges))
        )
        spread = mass * np.divide(widths, width, out=np.zeros_like(mass), where=width > 0)
        atoms = own[..., :-1] & (width == 0) & (mass > 0)
        np.add.at(spread, (*np.nonzero(atoms)[:2], gathering[..., :-1][atoms]), mass[atoms])
        masses.append(spread)
    return knots, choose(*masses)
