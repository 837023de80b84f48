"""A table with a row for each unit: its keys, bins and totals, and the rows that count."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from jhist._tables.frames import (
    Frame,
    Name,
    Table,
    factorize,
    find_name,
    holds_numbers,
    is_saved_index,
    is_unnamed,
    listed,
    numbers,
    object_array,
    open_frame,
    row_names,
    spelling,
    tidy,
)
from jhist.histograms.readers.headers import has_number
from jhist.histograms.readers.totals import (
    adds_up,
    are_shares,
    is_called_total,
    total_columns,
    total_rows,
)

_LEAST_TOTAL = 10  # smaller numbers add up by chance


class Sheet(NamedTuple):
    """One variable's `table` (units, headers), its `totals` by header, and the numbers `aside`."""

    variable: Name
    units: list[Name]
    headers: list[Name]
    table: np.ndarray
    totals: dict[Name, np.ndarray]
    aside: np.ndarray


def frames_of(frame: Table, variable: Name) -> dict[Name, Frame]:
    given = (
        frame if isinstance(frame, Mapping) else {"value" if variable is None else variable: frame}
    )
    return {name: open_frame(table) for name, table in given.items()}


def _check_repeats(headers: list[Name]) -> None:
    """pandas reads a second column 5 as 5.1."""
    texts = [str(header) for header in headers]
    again = [text for i, text in enumerate(texts) if text.endswith(".1") and text[:-2] in texts[:i]]
    # Unless they are decimals in their place: 0, 0.1, 0.2.
    if guilty := [
        t for t in again if texts[texts.index(t) - 1] != t[:-2] or not t[:-2].lstrip("-").isdigit()
    ]:
        raise ValueError(
            f"The header {guilty[0][:-2]!r} stands twice (pandas calls the second {guilty[0]!r}). "
            "Pass a dict with a table for each variable, or leave columns out with ignore=."
        )


def _labels(frame: Frame, keys: list[Name], filled: np.ndarray) -> np.ndarray:
    if not keys:
        names = row_names(frame.to_native())
        labels = object_array([tidy(name) for name in names or range(len(frame))])
        if (nameless := filled & (labels != labels)).any():
            raise ValueError(f"Row {nameless.argmax()} has no name in the index.")
        return labels
    codes, distinct = factorize(frame, keys)
    if (nameless := filled & (codes < 0)).any():
        raise ValueError(f"Row {nameless.argmax()} has no value in {keys}.")
    return object_array([*distinct, None])[codes]


def _keys(frame: Frame, columns: list[Name], categories: bool) -> list[Name]:
    """The one column that names the rows, if any does."""
    text = [column for column in columns if not holds_numbers(frame.get_column(column))]
    # Text under a header such as 5-9 is a fault in a bin, unless it comes first.
    keys = [c for c in text if is_unnamed(c) or not has_number(c)] or [
        c for c in text if c == columns[0]
    ]
    if len(keys) > 1:
        raise ValueError(
            f"Any of the columns {keys} may name the units. Say which in unit=, and the rest "
            "in ignore=."
        )
    if keys or row_names(frame.to_native()) or not columns:
        return keys
    first = frame.get_column(columns[0])
    if is_saved_index(first):
        return columns[:1]
    if categories and len(first) > 1 and first.dtype.is_integer() and first.is_unique().all():
        raise ValueError(
            f"Column {columns[0]!r} could name the units, or be a category. Pass "
            f"unit={columns[0]!r} or unit=[]."
        )
    return []


def _margins(values: dict[Name, np.ndarray], aside: np.ndarray) -> list[Name]:
    """A crosstab's total columns. A category may be called All too, so its numbers decide."""
    named = total_columns(list(values))
    candidates = named or list(values)[-1:]
    if len(rest := [own for column, own in values.items() if column not in candidates]) < 2:
        return []
    parts, found = np.nan_to_num(np.column_stack(rest)), []
    for column in candidates:
        total, called = values[column], is_called_total(column)
        if not named:
            is_margin = np.array_equal(total, parts.sum(axis=1)) and len(np.unique(total)) > 2
        elif called and len(total) > 1 and are_shares(np.column_stack([parts, total]).T):
            raise ValueError("Each column adds up to the whole. Normalise by rows, or not at all.")
        else:
            fits = adds_up(total, parts) | adds_up(total, np.hstack([parts, aside]))
            # One that is too large is then refused, for the categories that are missing.
            larger = called and (fits | (total > parts.sum(axis=1))).all()
            is_margin = fits.all() or larger or (called and are_shares(parts))
        found += [column] * bool(is_margin)
    return found


def _totals(values: dict[Name, np.ndarray]) -> list[Name]:
    named = total_columns(list(values))
    rest = {column: own for column, own in values.items() if column not in named}
    # In any language, a column with no number in its header that is the sum of those with one.
    bins = [own for column, own in rest.items() if has_number(column)]
    others = [column for column in rest if not has_number(column)]
    if len(bins) < 2 or len(others) != 1 or np.nansum(rest[others[0]]) < _LEAST_TOTAL:
        return named
    return named + others * bool(
        adds_up(rest[others[0]], np.nan_to_num(np.column_stack(bins))).all()
    )


def read_sheets(
    frame: Frame,
    unit: Name,
    variable: Name,
    name: Name,
    ignore: Sequence[Name],
    categories: bool = False,
    bins: Sequence[Name] = (),
) -> list[Sheet]:
    """One for each value of the column `variable`, if there is one, or else one of this `name`.

    Columns in `bins` are no totals, whatever they are called.
    """
    ignored, keys = ([find_name(c, frame.columns) for c in listed(own)] for own in (ignore, unit))
    splits = [
        c for c in frame.columns if variable is not None and spelling(c) == spelling(variable)
    ]
    rest = [c for c in frame.columns if c not in (*ignored, *splits, *keys)]
    rest = [c for c in rest if not _is_empty(frame, c) or has_number(c) and not is_unnamed(c)]
    keys = _keys(frame, rest, categories) if unit is None else keys
    rest = [c for c in rest if c not in keys and not is_saved_index(frame.get_column(c))]
    if text := [c for c in rest if not has_number(c) and not holds_numbers(frame.get_column(c))]:
        raise ValueError(f"The columns {text} hold text. Name them in unit=, variable= or ignore=.")
    values = {column: numbers(frame, column) for column in rest}
    numeric = [numbers(frame, c) for c in ignored if frame.get_column(c).dtype.is_numeric()]
    aside = np.nan_to_num(np.column_stack([np.zeros((len(frame), 0)), *numeric]))
    totals = _margins(values, aside) if categories else _totals(values)
    totals = [column for column in totals if spelling(column) not in map(spelling, bins)]
    if not (headers := [column for column in rest if column not in totals]):
        raise ValueError(f"None of the columns {frame.columns} is a bin.")
    _check_repeats(headers)
    table = np.column_stack([values[column] for column in headers])
    filled = ~np.isnan(table).all(axis=1)
    units = _labels(frame, keys, filled)
    if not categories and (holes := np.isnan(table) & filled[:, None]).any():
        row, column = np.argwhere(holes)[0]
        raise ValueError(
            f"Unit {units[row]!r}, column {headers[column]!r}: the cell is empty (NaN). Fill it, "
            "with 0 if it has no counts."
        )
    table = np.where(np.isnan(table), 0, table)
    variables = _labels(frame, splits, filled) if splits else object_array([name] * len(table))
    # A named row with no numbers is a missing cell, not an empty row.
    used = (filled | (bool(keys) & _are_given(units))) & _are_given(variables)
    codes, found = _codes(variables), []
    for code in np.unique(codes[used]):
        rows = np.flatnonzero(used & (codes == code))
        rows = rows[~total_rows(units[rows].tolist(), table[rows])]
        own = {total: values[total][rows] for total in totals}
        found.append(
            Sheet(
                variables[rows[0]], _distinct(units[rows]), headers, table[rows], own, aside[rows]
            )
        )
    return found


def _are_given(labels: np.ndarray) -> np.ndarray:
    return np.not_equal(labels, np.array(None))


def _codes(labels: np.ndarray) -> np.ndarray:
    known: dict[Name, int] = {}
    return np.array([known.setdefault(label, len(known)) for label in labels.tolist()], int)


def _distinct(units: np.ndarray) -> list[Name]:
    codes = _codes(units)
    if len(twice := np.flatnonzero(codes != np.arange(len(codes)))):
        raise ValueError(
            f"Unit {units[twice[0]]!r} is listed twice. Name the columns that tell its rows apart "
            "in unit= or variable=."
        )
    return units.tolist()


def _is_empty(frame: Frame, column: Name) -> bool:
    return frame.get_column(column).null_count() == len(frame)
