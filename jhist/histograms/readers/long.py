"""Long tables with one row per bin, read and written."""

from collections.abc import Callable, Iterable
from typing import TypeVar

import numpy as np

from jhist._tables.frames import Name, Names, Table, factorize, find_name, numbers, open_frame
from jhist.histograms.validation import cell_name, check_size

Result = TypeVar("Result")

_ROUNDING = 8 * np.finfo(float).eps  # between edges that were computed in two ways


def from_bins(
    cls: Callable[..., Result],
    frame: Table,
    *,
    unit: Name = "unit",
    variable: Name = "variable",
    lower: Name = "lower",
    upper: Name = "upper",
    weight: Name = "weight",
    drop_empty: bool = False,
) -> Result:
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


def pack(
    bins: Iterable[np.ndarray], units: Names, variables: Names
) -> tuple[np.ndarray, np.ndarray]:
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
    rounding = _ROUNDING * np.abs(lower)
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


def unpack(
    edges: np.ndarray, weights: np.ndarray, units: np.ndarray, variables: np.ndarray
) -> dict[str, np.ndarray]:
    """The columns that `from_bins` reads, without the bins that only pad a cell."""
    edges = np.broadcast_to(edges, (*weights.shape[:2], edges.shape[-1]))
    lower, upper = edges[..., :-1], edges[..., 1:]
    real = (upper > lower) | (weights > 0)
    before_padding = np.logical_or.accumulate(real[..., ::-1], axis=-1)[..., ::-1]
    unit, variable, _ = np.nonzero(before_padding)
    names = {"unit": units[unit], "variable": variables[variable]}
    bins = {"lower": lower, "upper": upper, "weight": weights}
    return names | {name: values[before_padding] for name, values in bins.items()}
