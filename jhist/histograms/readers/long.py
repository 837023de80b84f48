"""Long tables with one row per bin, read and written."""

from collections.abc import Callable, Mapping, Sequence
from numbers import Real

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
from jhist.histograms.readers.columns import ordered_levels
from jhist.histograms.readers.intervals import Options, exact_ends
from jhist.histograms.readers.labelled import Labelled, Rows, labels_in
from jhist.histograms.readers.packing import Built, Empty, build
from jhist.histograms.readers.totals import total_rows
from jhist.histograms.readers.wide import from_sheets
from jhist.histograms.store import Store

_LABEL_COLUMNS = "bin", "le"
_MOST_DECIMALS, _LOOKED_AT, _GROUPS = 6, 10_000, 4


def from_bins[Result: Built](
    cls: Callable[..., Result],
    frame: Table,
    *,
    unit: Name = "unit",
    variable: Name = "variable",
    lower: Name = "lower",
    upper: Name = "upper",
    weight: Name = "weight",
    bin: Name = None,
    ignore: Sequence[Name] = (),
    inclusive: bool | None = None,
    edges: ArrayLike | Mapping[Name, tuple[float, float]] | None = None,
    decimal: str | None = None,
    values: str | None = None,
    cumulative: bool | None = None,
    density: bool | None = None,
    drop_empty: bool = False,
    keep_empty: bool = False,
) -> Result:
    """Read a long table with one row per bin, in any order.

    Empty rows and totals are left out. A row with no edges and a name in a column `category` is an
    unordered category, and a column `sample_size` gives `sample_sizes`.

    Parameters
    ----------
    frame : dataframe
        Its columns are matched whatever their letter case and surrounding spaces.
    unit : name or list of names, default "unit"
        The column or columns that name each row's unit.
    variable : name, default "variable"
        The column that names each row's variable. If there is none, the name of the only variable.
    lower, upper : name or float, default "lower" and "upper"
        The columns of edges. With `bin`, numbers here are the bounds of open ends.
    weight : name, default "weight"
        The column of counts or masses.
    bin : name, optional
        A column of labels such as `0-4`, which are read as `from_wide` reads headers. With no
        column `lower`, the default is "bin" or Prometheus's "le".
    ignore : sequence, optional
        Labels in `bin` that are no bins, such as "unknown".
    inclusive : bool, optional
        Whether a bin from 0 to 4 before one from 5 reaches 5, or leaves a gap that holds nothing.
        By default it does where all the bins of a variable stop one last digit short.
    edges : sequence or dict, optional
        In place of the labels: one edge more than there are bins, or (lower, upper) by label.
    decimal : {".", ","}, optional
        The labels' decimal mark.
    values : {"counts", "ages"}, optional
        Whether the label 2 means exactly 2, or from 2 up to 3.
    cumulative : bool, optional
        Whether each label's count includes those before it. Under "le" that is the default.
    density : bool, optional
        Whether the numbers are densities. By default, those that look so are refused.
    drop_empty, keep_empty : bool, default False
        A unit with an empty cell is refused, unless it is left out or the cell is kept as missing.

    Returns
    -------
    Histograms
        Units and variables in their order of first appearance.

    Examples
    --------
    >>> rows = pd.DataFrame({"unit": "A", "lower": [0, 10], "upper": [10, 20], "weight": [3, 1]})
    >>> jhist.Histograms.from_bins(rows, variable="age").mean().tolist()
    [[7.5]]
    """
    table, empty = open_frame(frame), Empty(drop_empty, keep_empty)
    counts = numbers(table, find_name(weight, table.columns))
    backend = table.implementation.value
    if bin is None and not _column(table, lower):
        bin = next((name for name in _LABEL_COLUMNS if _column(table, name)), None)
    if bin is None:
        has_edges = _column(table, lower) or not _column(table, "category")
        ends = [
            numbers(table, find_name(name, table.columns)) if has_edges else counts * np.nan
            for name in (lower, upper)
        ]
        rows = _rows_of(table, unit, variable, counts, ends[0])
        lowers, uppers = (own[rows.numbers] for own in ends)
    else:
        codes, labels = labels_in(table, find_name(bin, table.columns))
        rows = _rows_of(table, unit, variable, counts, codes)
        if (nameless := codes[rows.numbers] < 0).any():
            raise ValueError(
                f"Row {rows.numbers[nameless.argmax()]} has no value in column {bin!r}."
            )
        bounds = [float(bound) if isinstance(bound, Real) else None for bound in (lower, upper)]
        options = Options(bounds[0], bounds[1], edges, decimal, values, cumulative, inclusive)
        if spelling(bin) == "le":
            options = options._replace(decimal=decimal or ".", cumulative=cumulative is not False)
        if edges is not None and not isinstance(edges, Mapping):
            _check_one_order(table, bin, rows, codes[rows.numbers])
        if listed(ignore) or (exact := exact_ends(labels.tolist(), options)) is None:
            labelled = Labelled(rows, codes[rows.numbers], labels, counts[rows.numbers], ignore)
            h = labelled.read(
                lambda own: from_sheets(cls, own, options, empty, density, backend, listed(ignore)),
                options,
            )
            return _with_sizes(h, table, rows)
        lowers, uppers, inclusive = *exact[:, codes[rows.numbers]], False
    if cumulative:
        raise ValueError("cumulative=True is for a column of limits. Name it in bin=.")
    kinds = _place_levels(table, rows, lowers, uppers)
    bins = [rows.cell, lowers, _reaching(rows, lowers, uppers, inclusive), counts[rows.numbers]]
    h = build(
        cls, bins, rows.units, rows.variables, empty, density=density, backend=backend, kinds=kinds
    )
    return _with_sizes(h, table, rows)


def _check_one_order(table: Frame, bin: Name, rows: Rows, codes: np.ndarray) -> None:
    """A list of edges goes with the labels in their order, so they must have one."""
    if ordered_levels(table.get_column(find_name(bin, table.columns))):
        return
    order = np.argsort(rows.cell, kind="stable")
    if ((np.diff(codes[order]) < 0) & (np.diff(rows.cell[order]) == 0)).any():
        raise ValueError(
            f"Units list the labels in {bin!r} in different orders. Give edges= as a dict by label."
        )


def _column(table: Frame, name: Name) -> list[Name]:
    """The column of that name, if there is one."""
    return [own for own in table.columns if spelling(own) == spelling(name)][:1]


def _rows_of(
    table: Frame, unit: Name, variable: Name, counts: np.ndarray, places: np.ndarray
) -> Rows:
    """`places` are any numbers that tell the bins apart."""
    unit_codes, units = factorize(table, [find_name(key, table.columns) for key in listed(unit)])
    used = (unit_codes >= 0) | ~np.isnan(counts)
    variable_codes = np.zeros(len(table), int)
    variables = object_array(["value" if variable in ("variable", None) else variable])
    if variable is not None and _column(table, variable):
        variable_codes, variables = factorize(table, [find_name(variable, table.columns)])
        used |= variable_codes >= 0
    if (nameless := (unit_codes < 0) & used).any():
        raise ValueError(f"Row {nameless.argmax()} has no value in column {unit!r}.")
    if not used.any():
        raise ValueError("The table has no rows.")
    # Totals are told by each unit's weight in a few groups of bins.
    limits = np.unique(np.nan_to_num(places[:_LOOKED_AT]))
    limits = limits[:: -(-len(limits) // _GROUPS)][1:]
    groups = unit_codes * _GROUPS + np.searchsorted(limits, places, "right")
    sums = np.bincount(groups[used], np.nan_to_num(counts[used]), len(units) * _GROUPS)
    real = ~total_rows(units.tolist(), sums.reshape(-1, _GROUPS))
    used &= real[unit_codes]
    if (nameless := (variable_codes < 0) & used).any():
        raise ValueError(f"Row {nameless.argmax()} has no value in column {variable!r}.")
    return Rows(
        np.flatnonzero(used),
        (np.cumsum(real) - 1)[unit_codes[used]],
        variable_codes[used],
        units[real],
        variables,
    )


def _place_levels(table: Frame, rows: Rows, lowers: np.ndarray, uppers: np.ndarray) -> Kinds:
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
    rows: Rows, lowers: np.ndarray, uppers: np.ndarray, inclusive: bool | None
) -> np.ndarray:
    """The upper edges, one last digit on in the variables whose bins include them."""
    found = uppers.copy()
    for j in range(len(rows.variables) if inclusive is not False else 0):
        own = np.flatnonzero(rows.variable == j)
        some = np.append(lowers[own[:_LOOKED_AT]], uppers[own[:_LOOKED_AT]])
        slack = np.finfo(np.float32).eps * np.array_equal(some, some.astype(np.float32))
        places = (d for d in range(_MOST_DECIMALS) if np.allclose(some, some.round(d), slack, 1e-9))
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


def _with_sizes[Result: Built](h: Result, table: Frame, rows: Rows) -> Result:
    """From a column "sample_size", which is empty where they are unknown."""
    if not (found := _column(table, "sample_size")):
        return h
    sizes = np.ones((len(rows.units), len(rows.variables)))
    sizes[rows.unit, rows.variable] = given = numbers(table, found[0])[rows.numbers]
    if np.isnan(given).all():
        return h.with_sample_sizes(False)
    places = {name: i for i, name in enumerate(rows.units.tolist())}
    return h.with_sample_sizes(sizes[[places[name] for name in h.units.tolist()]])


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
