"""Long tables with one row per bin, read and written."""

from collections.abc import Callable, Mapping
from numbers import Real
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from jhist._tables.frames import (
    Frame,
    Name,
    Table,
    factorize,
    find_name,
    listed,
    numbers,
    object_array,
    open_frame,
    spelling,
)
from jhist.histograms.levels import Kinds, Levels, check_level_count
from jhist.histograms.readers.intervals import Options, exact_ends
from jhist.histograms.readers.packing import Empty, Result, build
from jhist.histograms.readers.sheets import Sheet
from jhist.histograms.readers.totals import total_columns, total_rows
from jhist.histograms.readers.wide import from_sheets
from jhist.histograms.store import Store
from jhist.histograms.validation import cell_name

_LABEL_COLUMNS = "bin", "le"
_MOST_DECIMALS, _LOOKED_AT = 6, 10_000


class _Rows(NamedTuple):
    """The rows that count, by their numbers in the frame, with each one's unit and variable."""

    numbers: np.ndarray
    unit: np.ndarray
    variable: np.ndarray
    units: np.ndarray
    variables: np.ndarray

    @property
    def cell(self) -> np.ndarray:
        return self.unit * len(self.variables) + self.variable


def from_bins(
    cls: Callable[..., Result],
    frame: Table,
    *,
    unit: Name = "unit",
    variable: Name = "variable",
    lower: Name = "lower",
    upper: Name = "upper",
    weight: Name = "weight",
    bin: Name = None,
    inclusive: bool | None = None,
    edges: ArrayLike | Mapping[Name, tuple[float, float]] | None = None,
    decimal: str | None = None,
    values: str | None = None,
    cumulative: bool | None = None,
    density: bool | None = None,
    drop_empty: bool = False,
    keep_empty: bool = False,
) -> Result:
    """Read a long table with one row per bin, in any order. Empty rows and totals are ignored.

    Parameters
    ----------
    frame : table
    unit, variable, lower, upper, weight : its columns, whatever their letter case and spaces
        `unit` may list several. With no column `variable`, that names the only one.
    bin : column name, optional
        Labels such as `0-4`, in place of two columns of edges. By default, "bin" or Prometheus's
        "le". Then `lower` and `upper` may be numbers, as the bounds of open ends.
    inclusive : bool
        Whether a bin from 0 to 4 before one from 5 reaches 5, or leaves a gap that holds nothing.
        By default it does where all the bins of a variable stop one last digit short.
    edges, decimal, values, cumulative, density : as in `from_wide`
    """
    table, empty = open_frame(frame), Empty(drop_empty, keep_empty)
    counts = numbers(table, find_name(weight, table.columns))
    rows, backend = _rows_of(table, unit, variable, counts), table.implementation.value
    if bin is None and not _column(table, lower):
        bin = next(
            (
                name
                for name in (*_LABEL_COLUMNS, upper)
                if spelling(name) in _LABEL_COLUMNS and _column(table, name)
            ),
            None,
        )
    if bin is None:
        has_edges = _column(table, lower) or not _column(table, "category")
        ends = [
            numbers(table, find_name(name, table.columns)) if has_edges else counts * np.nan
            for name in (lower, upper)
        ]
        lowers, uppers = (own[rows.numbers] for own in ends)
    else:
        codes, labels = factorize(table, [find_name(bin, table.columns)])
        if (nameless := (codes := codes[rows.numbers]) < 0).any():
            raise ValueError(
                f"Row {rows.numbers[nameless.argmax()]} has no value in column {bin!r}."
            )
        bounds = [float(bound) if isinstance(bound, Real) else None for bound in (lower, upper)]
        options = Options(bounds[0], bounds[1], edges, decimal, values, cumulative)
        if spelling(bin) == "le":
            options = options._replace(decimal=decimal or ".", cumulative=cumulative is not False)
        if (exact := exact_ends(labels.tolist(), options)) is None:
            sheets = [_sheet(rows, j, codes, labels, counts) for j in range(len(rows.variables))]
            return from_sheets(cls, sheets, options, empty, density, backend)
        lowers, uppers, inclusive = *exact[:, codes], False
    if cumulative:
        raise ValueError("cumulative=True is for a column of limits. Name it in bin=.")
    kinds = _place_levels(table, rows, lowers, uppers)
    bins = [rows.cell, lowers, _reaching(rows, lowers, uppers, inclusive), counts[rows.numbers]]
    h = build(
        cls, bins, rows.units, rows.variables, empty, density=density, backend=backend, kinds=kinds
    )
    return _with_sizes(h, table, rows)


def _column(table: Frame, name: Name) -> list[Name]:
    """The column of that name, if there is one."""
    return [own for own in table.columns if spelling(own) == spelling(name)][:1]


def _rows_of(table: Frame, unit: Name, variable: Name, counts: np.ndarray) -> _Rows:
    unit_codes, units = factorize(table, [find_name(key, table.columns) for key in listed(unit)])
    used = (unit_codes >= 0) | ~np.isnan(counts)
    variable_codes, variables = (
        np.zeros(len(table), int),
        object_array(["value" if variable in ("variable", None) else variable]),
    )
    if variable is not None and _column(table, variable):
        variable_codes, variables = factorize(table, [find_name(variable, table.columns)])
        used |= variable_codes >= 0
    if (nameless := (unit_codes < 0) & used).any():
        raise ValueError(f"Row {nameless.argmax()} has no value in column {unit!r}.")
    if not used.any():
        raise ValueError("The table has no rows.")
    sums = np.bincount(unit_codes[used], np.nan_to_num(counts[used]), len(units))
    real = ~total_rows(units.tolist(), sums[:, None])
    used &= real[unit_codes]
    if (nameless := (variable_codes < 0) & used).any():
        raise ValueError(f"Row {nameless.argmax()} has no value in column {variable!r}.")
    return _Rows(
        np.flatnonzero(used),
        (np.cumsum(real) - 1)[unit_codes[used]],
        variable_codes[used],
        units[real],
        variables,
    )


def _sheet(rows: _Rows, j: int, codes: np.ndarray, labels: np.ndarray, counts: np.ndarray) -> Sheet:
    """One variable as a wide table. A bin that a unit does not list is empty."""
    own = np.flatnonzero(rows.variable == j)
    (units, down), (names, across) = (
        np.unique(c[own], return_inverse=True) for c in (rows.unit, codes)
    )
    places, headers = down * len(names) + across, labels[names].tolist()
    weights = counts[rows.numbers[own]]
    for faulty, cause in (
        (np.bincount(places)[places] > 1, "is listed twice"),
        (np.isnan(weights), "has no weight (NaN)"),
    ):
        if faulty.any():
            where = cell_name(rows.units[rows.unit[own[faulty.argmax()]]], rows.variables[j])
            raise ValueError(f"{where}: the bin {headers[across[faulty.argmax()]]!r} {cause}.")
    table = np.full((len(units), len(names)), np.nan)
    table[down, across] = weights
    totals = {name: table[:, headers.index(name)] for name in total_columns(headers)}
    bins = [i for i, name in enumerate(headers) if name not in totals]
    found = [headers[i] for i in bins], np.nan_to_num(table[:, bins]), totals, table[:, :0]
    return Sheet(rows.variables[j], rows.units[units].tolist(), *found)


def _place_levels(table: Frame, rows: _Rows, lowers: np.ndarray, uppers: np.ndarray) -> Kinds:
    """From a column "category". Rows of unordered ones are given their edges."""
    kinds: list[Levels | None] = [None] * len(rows.variables)
    if not (found := _column(table, "category")):
        return tuple(kinds)
    codes, labels = factorize(table, found)
    codes, edgeless = codes[rows.numbers], np.isnan(lowers) & np.isnan(uppers)
    for j in np.unique(rows.variable[codes >= 0]).tolist():
        own = rows.variable == j
        named = own & (codes >= 0)
        used, firsts, places = np.unique(codes[named], return_index=True, return_inverse=True)
        if edgeless[own].any():
            if not (edgeless & named)[own].all():
                raise ValueError(
                    f"Variable {rows.variables[j]!r} has both categories and other rows."
                )
            check_level_count(rows.variables[j], len(used))
            kinds[j] = Levels(tuple(map(str, labels[used[np.argsort(firsts)]])))
            lowers[own] = np.argsort(np.argsort(firsts))[places]
            uppers[own] = lowers[own] + 1
            continue
        points = uppers[named][firsts]
        in_place = (lowers[named] == points[places]).all()
        if in_place and np.array_equal(np.sort(points), np.arange(len(used))):
            kinds[j] = Levels(tuple(map(str, labels[used[np.argsort(points)]])), ordered=True)
    return tuple(kinds)


def _reaching(
    rows: _Rows, lowers: np.ndarray, uppers: np.ndarray, inclusive: bool | None
) -> np.ndarray:
    """The upper edges, one last digit on in the variables whose bins include them."""
    found = uppers.copy()
    for j in range(len(rows.variables) if inclusive is not False else 0):
        own = np.flatnonzero(rows.variable == j)
        some = np.append(lowers[own[:_LOOKED_AT]], uppers[own[:_LOOKED_AT]])
        places = (d for d in range(_MOST_DECIMALS) if np.allclose(some, some.round(d), 0, 1e-9))
        if (decimals := next(places, None)) is None or not np.isfinite(some).all():
            continue
        ends = np.rint(np.array([lowers[own], uppers[own]]) * 10**decimals)
        if inclusive or _stop_short(rows.unit[own], *ends):
            found[own] = (ends[1] + 1) / 10**decimals
    return found


def _stop_short(units: np.ndarray, lowers: np.ndarray, uppers: np.ndarray) -> bool:
    """For edges in last digits. Narrow bins with such gaps are as likely to have left some out."""
    wide = np.flatnonzero(lowers[:_LOOKED_AT] < uppers[:_LOOKED_AT])
    if np.intersect1d(lowers[wide], uppers[wide]).size:
        return False
    order = np.lexsort((lowers, units))
    units, lowers, uppers = units[order], lowers[order], uppers[order]
    gaps = (lowers[1:] - uppers[:-1])[units[1:] == units[:-1]]
    if not (len(gaps) and gaps.min() == 1 and 2 * np.sum(gaps == 1) > len(gaps)):
        return False
    short_of_round = (uppers[:-1] % 5 == 4)[units[1:] == units[:-1]].all()
    return bool((uppers - lowers).max() > 1 and (len(gaps) > 1 or short_of_round))


def _with_sizes(h: Result, table: Frame, rows: _Rows) -> Result:
    """From a column "sample_size", which is empty where they are unknown."""
    if not (found := _column(table, "sample_size")):
        return h
    sizes = np.ones((len(rows.units), len(rows.variables)))
    sizes[rows.unit, rows.variable] = given = numbers(table, found[0])[rows.numbers]
    kept = set(h.units.tolist())
    return h.with_sample_sizes(
        not np.isnan(given).all() and sizes[[name in kept for name in rows.units.tolist()]]
    )


def unpack(
    store: Store, units: np.ndarray, variables: np.ndarray, kinds: Kinds, sizes: np.ndarray | None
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
    for j, levels in [(j, levels) for j, levels in enumerate(kinds) if levels]:
        rows, count = variable == j, len(levels.names)
        if levels.ordered:
            rows &= (lower == upper) & np.isin(lower, np.arange(count))
        category = columns.setdefault("category", np.full(len(unit), "", object))
        category[rows] = object_array(levels.names)[lower[rows].astype(int)]
        if not levels.ordered:
            lower[rows] = upper[rows] = np.nan
    columns["weight"] = weight
    return columns if sizes is None else columns | {"sample_size": sizes[unit, variable]}


def _listed(store: Store, numbers: np.ndarray) -> list[np.ndarray]:
    edges, weights, _ = store.given()
    edges = np.broadcast_to(edges, (store.n, store.p, store.s + 1))
    lower, upper = edges[..., :-1], edges[..., 1:]
    real = (upper > lower) | (weights > 0)
    real[..., 0] = True
    # A last point that some unit holds is listed for all, so that they still share their edges.
    real = np.broadcast_to(real.any(axis=0), real.shape) if store.shared_edges else real
    before_padding = np.logical_or.accumulate(real[..., ::-1], axis=-1)[..., ::-1]
    unit, variable, _ = np.nonzero(before_padding)
    return [
        numbers[unit],
        variable,
        *(values[before_padding] for values in (lower, upper, weights)),
    ]
