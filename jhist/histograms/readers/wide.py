"""Wide tables with one column per bin, as statistical offices publish them."""

import math
import re
from collections.abc import Callable, Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from jhist._tables.frames import (
    Frame,
    Name,
    Names,
    Table,
    factorize,
    find_name,
    is_numeric,
    numbers,
    object_array,
    open_frame,
    row_names,
    spelling,
    tidy,
)
from jhist.histograms.levels import Levels, check_level_count
from jhist.histograms.readers.long import Result, build

_NUMBER = r"(-?(?:[1-9]\d{0,2}(?:[, ]\d{3})+|\d+)(?:\.\d+)?(?:e[-+]?\d+)?|-?\.\d+|-?inf)"
_NOISE = re.compile(r"[$€£%]|\b(?:ages?d?|of age|old|from|between)\b|(?<![a-z])(?:years?|yrs?|y)\b")
# A pattern, the ends that its numbers give, and whether the upper number is inside the bin.
_FORMS = [
    (r"\[ ?N ?[,;] ?N ?\]", "both", True),
    (r"[\[(\]] ?N ?[,;] ?N ?[)\]\[]", "both", False),
    (r"N ?(?:-|to|and|but) ?(?:under|less than|below|<) ?N", "both", False),
    (r"N ?(?:-|to|through|and|\.\.) ?N", "both", True),
    (r"(?:<=|≤|up to|at most) ?N|N ?(?:or|and) (?:less|fewer|under|below|younger)", "upper", True),
    (r"(?:<|under|below|less than|younger than) ?N", "upper", False),
    (
        r"N ?(?:\+|plus|(?:or|and|&) (?:more|over|above|up|older))|(?:>=|≥|at least) ?N",
        "lower",
        False,
    ),
    (r"(?:>|over|above|more than|older than) ?N", "beyond", False),
    (r"N", "single", True),
]
_TOTALS = ("total", "totals", "all", "all ages", "sum")


class _Bin(NamedTuple):
    lower: float
    upper: float
    last_digit: float  # what an inclusive upper number may be short by; 0 if it is exclusive
    form: str


def from_wide(
    cls: Callable[..., Result],
    frame: Table,
    *,
    unit: Name = None,
    variable: Name = None,
    lower: float | None = None,
    upper: float | None = None,
    ignore: Sequence[Name] = (),
    drop_empty: bool = False,
    keep_empty: bool = False,
) -> Result:
    """Read a table with a row per unit and bins in the headers, such as `0-4` or `100+`.

    Parameters
    ----------
    frame : table, or dict of tables by variable name
    unit : column name or names, optional
        By default the one text column, or else the pandas index.
    variable : optional
        A column that tells each row's variable, or the name to give a table's only variable.
    lower, upper : float, optional
        Bounds for open ends such as `under 5` and `100+`.
    ignore : names of other columns that are not bins. A column called "total" is always ignored.
    """
    tables = _by_variable(frame, variable)
    read = [
        _read_table(table, unit, variable, name, ignore, _parse) for name, table in tables.items()
    ]
    bounds = [_resolve(rows.bins, lower, upper) for rows in read]
    return _assembled(cls, tables, read, bounds, drop_empty, keep_empty)


def from_crosstab(
    cls: Callable[..., Result],
    frame: Table,
    *,
    unit: Name = None,
    variable: Name = None,
    ignore: Sequence[Name] = (),
    drop_empty: bool = False,
    keep_empty: bool = False,
) -> Result:
    """Read counts with a row for each unit and a column for each unordered category.

    Parameters
    ----------
    frame : table such as `pandas.crosstab` gives, or dict of tables by variable name
    unit : column name or names, optional
        By default the one text column, or else the pandas index.
    variable : optional
        The name to give the variable. By default, that of a pandas table's columns.
    ignore : names of other columns that are not categories. Margins are always ignored.
    """
    own_name = getattr(getattr(frame, "columns", None), "name", None)
    tables = _by_variable(frame, own_name if variable is None else variable)
    read, bounds, kinds = [], [], []
    for name, table in tables.items():
        rows = _read_table(table, unit, None, name, ignore, _as_category(table))
        # A row of margins is the sum of the others.
        real = np.array([spelling(label) not in _TOTALS for label in rows.units])
        real |= not np.allclose(rows.weights[~real], rows.weights[real].sum(axis=0))
        units = object_array(rows.units)[real].tolist()
        read.append(_Rows(units, [name] * len(units), rows.bins, np.nan_to_num(rows.weights[real])))
        kinds.append(Levels(tuple(str(tidy(header)) for header in rows.bins)))
        check_level_count(name, len(rows.bins))
        bounds.append(np.array([kinds[-1].edges[:-1], kinds[-1].edges[1:]]))
    return _assembled(cls, tables, read, bounds, drop_empty, keep_empty, tuple(kinds))


def _as_category(table: Frame) -> Callable[[Name], _Bin | None]:
    """Any column of numbers is a category, whatever its header."""
    return lambda header: _Bin(0, 0, 0, "single") if is_numeric(table.get_column(header)) else None


class _Rows(NamedTuple):
    units: list[Name]
    variables: Names
    bins: dict[Name, _Bin]
    weights: np.ndarray


def _by_variable(frame: Table, variable: Name) -> dict[Name, Frame]:
    given = (
        frame if isinstance(frame, Mapping) else {"value" if variable is None else variable: frame}
    )
    return {name: open_frame(table) for name, table in given.items()}


def _assembled(
    cls: Callable[..., Result],
    tables: dict[Name, Frame],
    read: list[_Rows],
    bounds: list[np.ndarray],
    drop_empty: bool,
    keep_empty: bool,
    kinds: tuple[Levels, ...] | None = None,
) -> Result:
    units: dict[Name, int] = {}
    variables: dict[Name, int] = {}
    parts = []
    for rows, (lowers, uppers) in zip(read, bounds, strict=True):
        unit_codes, variable_codes = (
            np.array([known.setdefault(label, len(known)) for label in labels], dtype=int)
            for known, labels in ((units, rows.units), (variables, rows.variables))
        )
        columns = unit_codes[:, None], variable_codes[:, None], lowers, uppers, rows.weights
        parts.append([column.ravel() for column in np.broadcast_arrays(*columns)])
    if not units:
        raise ValueError("The table has no rows.")
    unit_codes, variable_codes, *rest = map(np.concatenate, zip(*parts, strict=True))
    bins = [unit_codes * len(variables) + variable_codes, *rest]
    backend = [*tables.values()][-1].implementation.value
    return build(
        cls, bins, [*units], [*variables], drop_empty, keep_empty, backend=backend, kinds=kinds
    )


def _read_table(
    table: Frame,
    unit: Name,
    variable: Name,
    name: Name,
    ignore: Sequence[Name],
    parse: Callable[[Name], _Bin | None],
) -> _Rows:
    """Each row's unit and variable, the bins by header, and the weights."""
    columns = table.columns
    ignored = [find_name(column, columns) for column in np.atleast_1d(ignore).tolist()]
    splits = [c for c in columns if variable is not None and spelling(c) == spelling(variable)]
    keys = [] if unit is None else [find_name(k, columns) for k in np.atleast_1d(unit).tolist()]
    rest = [
        c for c in columns if c not in (*ignored, *splits, *keys) and spelling(c) not in _TOTALS
    ]
    bins = {column: found for column in rest if (found := parse(column))}
    others = [c for c in rest if c not in bins and not table.get_column(c).is_null().all()]
    text = [column for column in others if not is_numeric(table.get_column(column))]
    if not keys and len(text) == 1:
        keys, others = text, [column for column in others if column not in text]
    if others or not bins:
        raise ValueError(
            f"Cannot read the headers {others or columns} as bins such as '0-4', '[0, 5)', "
            "'under 5' or '100+'. Name such columns in unit=, variable= or ignore=."
        )
    weights = np.column_stack([numbers(table, column) for column in bins])
    filled = ~np.isnan(weights).all(axis=1)

    def labels(by: list[Name]) -> np.ndarray:
        codes, distinct = factorize(table, by)
        if (nameless := filled & (codes < 0)).any():
            raise ValueError(f"Row {nameless.argmax()} has no value in {by}.")
        return object_array([*distinct, None])[codes]

    names = None if keys else row_names(table.to_native())
    units = labels(keys) if keys else object_array(list(map(tidy, names or range(len(table)))))
    if names and (nameless := filled & (units != units)).any():
        raise ValueError(f"Row {nameless.argmax()} has no name in the index.")
    # A named row with no numbers is a missing cell, not an empty row.
    weights[~filled] = 0
    used = filled | (np.not_equal(units, np.array(None)) if keys else False)
    variables = labels(splits)[used] if splits else [name] * used.sum()
    return _Rows(units[used].tolist(), variables, bins, weights[used])


def _parse(header: Name) -> _Bin | None:
    if hasattr(header, "left") and hasattr(header, "right"):
        return _Bin(float(header.left), float(header.right), float(header.closed == "both"), "both")
    text = re.sub(r"[‐-―−]", "-", spelling(tidy(header)))
    text = " ".join(_NOISE.sub("", text).split())
    for pattern, form, inclusive in _FORMS:
        if match := re.fullmatch(pattern.replace("N", _NUMBER), text):
            found = [re.sub("[, ]", "", group) for group in match.groups() if group]
            low = -math.inf if form == "upper" else float(found[0])
            high = math.inf if form in ("lower", "beyond") else float(found[-1])
            last_digit = 10.0 ** -len(found[-1].partition(".")[2])
            return _Bin(low, high, last_digit * inclusive, form)
    return None


def _resolve(bins: dict[Name, _Bin], lower: float | None, upper: float | None) -> np.ndarray:
    """Lower and upper edges: `0-4` before `5-9` ends at 5, and open ends take their bounds."""
    ordered = sorted(bins.items(), key=lambda item: item[1])
    if all(found.form == "single" for found in bins.values()):
        return np.array([found[:2] for found in bins.values()]).T
    digit = min((found.last_digit for found in bins.values() if found.last_digit), default=0)
    steps = [
        (header, (following.lower - this.upper) / digit)
        for (header, this), (_, following) in pairwise(ordered)
        if this.last_digit and following.form != "beyond"
    ]
    short = [header for header, step in steps if math.isclose(step, 1, rel_tol=1e-4)]
    touching = [header for header, step in steps if step == 0]
    if short and touching:
        raise ValueError(
            f"The headers are ambiguous: {short[0]!r} stops short of the next bin, but "
            f"{touching[0]!r} meets it. Rewrite them as intervals such as '[0, 5)'."
        )
    resolved, reached = {}, -math.inf
    for header, (low, high, last_digit, form) in ordered:
        high = round(high + digit, 12) if short and last_digit else high
        low = max(low, reached) if form == "beyond" else low
        for end, bound, option in (low, lower, "lower"), (high, upper, "upper"):
            if math.isinf(end) and bound is None:
                raise ValueError(
                    f"The bin {header!r} has an open end. Give its bound in {option}=."
                )
        resolved[header] = lower if math.isinf(low) else low, upper if math.isinf(high) else high
        reached = high
    return np.array([resolved[header] for header in bins], dtype=float).T
