"""Long tables with one row per bin, read and written."""

from collections.abc import Callable, Iterable
from typing import Any, Protocol, Self, TypeVar

import numpy as np

from jhist._tables.frames import (
    Frame,
    Name,
    Names,
    Table,
    factorize,
    find_name,
    numbers,
    object_array,
    open_frame,
    spelling,
)
from jhist.histograms.levels import Kinds, Levels, category_counts, check_level_count
from jhist.histograms.ragged import stacked, width_classes
from jhist.histograms.store import Store
from jhist.histograms.validation import as_names, cell_name, check_size, units_to_keep


class Built(Protocol):
    """What the readers need of `Histograms`."""

    store: Store

    @property
    def missing(self) -> np.ndarray: ...
    def replaced(self, **fields: object) -> Self: ...
    def __getitem__(self, key: object) -> Self: ...


Result = TypeVar("Result", bound=Built)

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
    keep_empty: bool = False,
) -> Result:
    """Read a long table with one row per bin, in any order.

    The keywords name its columns, whatever their letter case and spaces; `unit` may list
    several. Wholly empty rows are ignored, and a gap between bins holds nothing. A row with no
    edges and a name in a column "category" is one of an unordered variable's categories.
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
    kinds = _place_categories(table, variable_codes, variables, columns)
    cell = unit_codes * len(variables) + variable_codes
    bins = [column[~empty] for column in (cell, *columns)]
    options = {"backend": table.implementation.value, "kinds": kinds}
    return build(cls, bins, units, variables, drop_empty, keep_empty, **options)


def _place_categories(
    table: Frame, variable_codes: np.ndarray, variables: np.ndarray, columns: list[np.ndarray]
) -> Kinds:
    """Give the rows of categories their edges, in `columns`."""
    kinds: list[Levels | None] = [None] * len(variables)
    found = [name for name in table.columns if spelling(name) == "category"]
    edgeless = np.isnan(columns[0]) & np.isnan(columns[1]) & (variable_codes >= 0)
    if not (found and edgeless.any()):
        return tuple(kinds)
    codes, labels = factorize(table, found[:1])
    columns[:2] = columns[0].copy(), columns[1].copy()
    for j in np.unique(variable_codes[edgeless & (codes >= 0)]).tolist():
        rows = variable_codes == j
        if not (edgeless & (codes >= 0))[rows].all():
            raise ValueError(f"Variable {variables[j]!r} has both categories and other rows.")
        own, firsts, places = np.unique(codes[rows], return_index=True, return_inverse=True)
        check_level_count(variables[j], len(own))
        kinds[j] = Levels(tuple(map(str, labels[own[np.argsort(firsts)]])))
        columns[0][rows] = np.argsort(np.argsort(firsts))[places]
        columns[1][rows] = columns[0][rows] + 1
    return tuple(kinds)


def build(
    cls: Callable[..., Result],
    bins: list[np.ndarray],
    units: Names,
    variables: Names,
    drop_empty: bool,
    keep_empty: bool,
    named: tuple[bool, bool] = (True, True),
    **options: Any,
) -> Result:
    """A table from four columns: cell number, lower, upper and weight."""
    (cell, *rest), (n, p) = bins, (len(units), len(variables))
    kinds, names = options.get("kinds"), object_array(list(units))
    widths = np.bincount(cell, minlength=n * p).reshape(n, p).max(axis=1).clip(1)
    classes = width_classes(widths, np.full(n, p))

    def of_units(rows: np.ndarray, **empty: bool) -> Result:
        places = np.full(n, -1)
        places[rows] = np.arange(len(rows))
        own = slice(None) if len(rows) == n else places[cell // p] >= 0
        cells = cell if len(rows) == n else places[cell[own] // p] * p + cell[own] % p
        edges, weights = _packed([cells, *(c[own] for c in rest)], names[rows], variables, kinds)
        given = names[rows] if named[0] else None, variables if named[1] else None
        return cls(edges, weights, *given, **empty, **options)

    if not classes.any():
        return of_units(np.arange(n), drop_empty=drop_empty, keep_empty=keep_empty)
    sets = [np.flatnonzero(classes == i) for i in range(classes.max() + 1)]
    parts = [of_units(rows, keep_empty=True) for rows in sets]
    store = stacked([part.store for part in parts], np.argsort(np.concatenate(sets)))
    whole = parts[0].replaced(store=store, units=as_names("units", names if named[0] else None, n))
    if not whole.missing.any():
        return whole
    u, j = np.argwhere(whole.missing)[0]
    return whole[
        units_to_keep(whole.missing, cell_name(units[u], variables[j]), drop_empty, keep_empty)
    ]


def _packed(
    bins: Iterable[np.ndarray], units: Names, variables: Names, kinds: Kinds | None
) -> tuple[np.ndarray, np.ndarray]:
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
    counts = category_counts(kinds or (None,) * p)
    # A category's bin is the same in every unit, whichever others the unit lists.
    slot = np.where(counts[cell % p] > 0, lower, slot).astype(int) if counts.any() else slot
    s = max(slot.max() + 1, counts.max())
    check_size(n, p, s)
    edges, weights = np.full((n * p, s + 1), -np.inf), np.zeros((n * p, s))
    edges[cell, slot + 1], weights[cell, slot] = upper, weight
    edges[cell, slot] = lower
    edges[np.isinf(edges[:, 0])] = 0
    edges = np.maximum.accumulate(edges, axis=1).reshape(n, p, -1)
    edges[:, counts > 0] = np.minimum(np.arange(s + 1), counts[counts > 0, None])
    return edges, weights.reshape(n, p, s)


def unpack(
    store: Store, units: np.ndarray, variables: np.ndarray, kinds: Kinds
) -> dict[str, np.ndarray]:
    """The columns that `from_bins` reads, without the bins that only pad a cell."""
    parts = [
        _listed(store.parts[i], positions[np.argsort(rows)])
        for i, positions, rows in store.split(slice(None))
    ]
    listed = parts[0]
    if len(parts) > 1:
        listed = [np.concatenate(column) for column in zip(*parts, strict=True)]
        listed = [column[np.argsort(listed[0], kind="stable")] for column in listed]
    unit, variable, lower, upper, weight = listed
    columns = {"unit": units[unit], "variable": variables[variable], "lower": lower, "upper": upper}
    for j in np.flatnonzero(category_counts(kinds)).tolist():
        rows, names = variable == j, object_array(kinds[j].names)  # type: ignore[union-attr]
        category = columns.setdefault("category", np.full(len(unit), "", object))
        category[rows] = names[lower[rows].astype(int)]
        lower[rows] = upper[rows] = np.nan
    return columns | {"weight": weight}


def _listed(store: Store, numbers: np.ndarray) -> list[np.ndarray]:
    edges, weights, _ = store.given()
    edges = np.broadcast_to(edges, (store.n, store.p, store.s + 1))
    lower, upper = edges[..., :-1], edges[..., 1:]
    real = (upper > lower) | (weights > 0)
    real[..., 0] = True
    before_padding = np.logical_or.accumulate(real[..., ::-1], axis=-1)[..., ::-1]
    unit, variable, _ = np.nonzero(before_padding)
    return [
        numbers[unit],
        variable,
        *(values[before_padding] for values in (lower, upper, weights)),
    ]
