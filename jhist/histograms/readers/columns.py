"""From a column of records to numbers, whatever its type."""

import re
from numbers import Number

import narwhals as nw
import numpy as np

from jhist._tables.frames import (
    Frame,
    Name,
    Series,
    factorize,
    in_arrow,
    is_numeric,
    is_spoilt,
    numbers,
    preview,
    spelling,
    tidy,
)
from jhist.histograms.levels import Levels, check_level_count

_LIKE_A_NUMBER = re.compile(r"\W*\d[\d\s,.']*(e[-+]?\d+)?%?", re.IGNORECASE)
_NANOSECONDS = np.array([30 * 86_400e9, 86_400e9, 1])  # in a month as DuckDB has it, and in a day
_LOOKED_AT = 100  # values, to tell text from numbers that are held as objects


def _is_ordered(column: Series) -> bool:
    if column.implementation.is_polars():
        return column.dtype == nw.Enum
    if column.dtype not in (nw.Categorical, nw.Enum):
        return False
    return bool((column.to_arrow().type if in_arrow(column) else column.to_native().dtype).ordered)


def _declared(column: Series) -> list[Name]:
    """The categories of its type, in their order. Narwhals lists only those that occur."""
    if column.dtype not in (nw.Categorical, nw.Enum):
        return []
    if in_arrow(column):
        return column.to_arrow().dictionary.to_pylist() if _is_ordered(column) else []
    return (
        list(column.to_native().dtype.categories)
        if column.implementation.is_pandas() or _is_ordered(column)
        else []
    )


def ordered_levels(column: Series) -> list[Name]:
    return _declared(column) if _is_ordered(column) else []


def _is_interval(column: Series) -> bool:
    """DuckDB's durations come as Arrow's months, days and nanoseconds."""
    return column.implementation.is_pyarrow() and "month_day_nano" in str(column.to_native().type)


def has_numbers(column: Series) -> bool:
    """Whether it becomes numbers without being asked for, or is refused for a stray cell."""
    if is_spoilt(column):
        return True
    return (
        is_numeric(column)
        or column.dtype == nw.Duration
        or _is_interval(column)
        or _is_ordered(column)
    )


def _is_text(column: Series) -> bool:
    """Numbers that were read as text are not, so that they are refused."""
    if column.dtype in (nw.Categorical, nw.Enum):
        return True
    if column.dtype not in (nw.String, nw.Object):
        return False
    first = column.drop_nulls().head(_LOOKED_AT).to_list()
    texts = {value.strip() for value in first if isinstance(value, str)} - {""}
    numeric = [value for value in first if isinstance(value, Number)]
    words = [text for text in texts if not _LIKE_A_NUMBER.fullmatch(text)]
    return not numeric and 2 * len(words) > len(texts)


def read(
    frame: Frame, name: Name, unordered: bool, known: dict[Name, Levels | None]
) -> tuple[np.ndarray, Levels | None]:
    """A column's values, with NaN where they are missing, and its levels if it has any.

    A column that is `known` takes the levels that it had.
    """
    column = frame.get_column(name)
    alike = [own for other, own in known.items() if spelling(other) == spelling(name)]
    before = known.get(name, alike[0] if alike else None)
    if before and before.ordered:
        return _on_levels(frame, name, before)
    if unordered or before or (not alike and not _is_ordered(column) and _is_text(column)):
        return _on_levels(frame, name, before or _levels(frame, name, ordered=False))
    if _is_ordered(column):
        declared = _declared(column)
        values, levels = _on_levels(frame, name, _levels(frame, name, ordered=True))
        if not all(isinstance(value, Number) for value in declared):
            return values, levels
        places = np.nan_to_num(values, nan=-1).astype(int)
        return np.append(np.array(declared, float), np.nan)[places], None
    if column.dtype == nw.Duration:
        spans = column.to_arrow().to_numpy(False) if in_arrow(column) else column.to_numpy()
        return spans / np.timedelta64(1, "s"), None
    if _is_interval(column):
        parts = np.array([own or (np.nan,) * 3 for own in column.to_list()]).reshape(-1, 3)
        return parts @ _NANOSECONDS / 1e9, None
    return numbers(frame, name), None


def _levels(frame: Frame, name: Name, ordered: bool) -> Levels:
    """Those that its type declares. Others are added as they are met."""
    names = dict.fromkeys(str(tidy(value)) for value in _declared(frame.get_column(name)))
    return Levels(tuple(name for name in names if name), ordered)


def _on_levels(frame: Frame, name: Name, levels: Levels) -> tuple[np.ndarray, Levels]:
    codes, labels = factorize(frame, [name])
    check_level_count(name, len(labels))
    # In sorted order, so that the order of the records does not matter.
    order = sorted(range(len(labels)), key=lambda i: (isinstance(labels[i], str), labels[i]))
    found, places = levels.with_more([str(labels[i]) for i in order])
    if levels.ordered and found != levels:
        new = found.names[len(levels.names) :]
        raise ValueError(f"Column {name!r} has {preview(new)}, not among its ordered levels.")
    if not found.names:
        raise ValueError(f"Column {name!r} has no values.")
    check_level_count(name, len(found.names))
    return np.append(places[np.argsort(order)], np.nan)[codes], found
