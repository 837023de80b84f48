"""Reading columns from, and building, pandas, polars and pyarrow tables."""

__lazy_modules__ = ["pandas"]

import re
import unicodedata
import warnings
from collections.abc import Mapping, Sequence
from numbers import Number
from typing import Any

import narwhals as nw
import numpy as np
import pandas as pd

Frame = nw.DataFrame[Any]
Series = nw.Series[Any]
type Table = Any
"""What users pass and get back: a pandas, polars or pyarrow table or, where allowed, an array."""
type Name = Any
"""The name of a unit, variable or column: any hashable value."""
type Names = Sequence[Name] | np.ndarray


_INVISIBLE = str.maketrans("\xa0\u202f", "  ", "\ufeff\u200b\x00")
_UNNAMED = re.compile(r"|unnamed: \d+|duplicated \d+|\.\.\.\d+|index level \d+")
_LOOKED_AT = 100  # cells, to tell what a column of text is
_INDEX_NAMES = {"index", "level 0", "rownames", "row.names"}
_PLAIN_NUMBER = re.compile(r"[-+]?(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?", re.IGNORECASE)


def open_frame(table: Table) -> Frame:
    frame = nw.from_native(table, pass_through=True)
    if isinstance(frame, nw.LazyFrame):
        return frame.collect()
    if not isinstance(frame, nw.DataFrame):
        raise TypeError(f"Expected a pandas, polars or pyarrow table, got {type(table).__name__}.")
    found = len(frame.columns) == 1 and re.search(r"[;\t]", str(frame.columns[0]))
    if found and not is_numeric(frame.get_column(frame.columns[0])):
        raise ValueError(
            f"The table has the one column {frame.columns[0]!r}. Read the file again with "
            f"{found[0]!r} as its separator."
        )
    return frame


def backend_of(table: Table) -> str | None:
    frame = nw.from_native(table, pass_through=True)
    return frame.implementation.value if isinstance(frame, nw.DataFrame) else None


def row_names(table: Table) -> list[Name] | None:
    """A pandas object's index, unless it has no name and only counts the rows."""
    wrapped = nw.from_native(table, pass_through=True, allow_series=True)
    index = nw.maybe_get_index(wrapped) if isinstance(wrapped, nw.DataFrame | nw.Series) else None
    if index is None:
        return None
    counts = index.dtype.kind == "i" and np.array_equal(index, np.arange(len(index)))
    return None if counts and index.name is None else list(index)


def row_index(table: Table) -> Table | None:
    """A pandas frame's own index, which later changes to the frame leave as it is."""
    frame = nw.from_native(table, pass_through=True)
    index = nw.maybe_get_index(frame) if isinstance(frame, nw.DataFrame) else None
    return None if index is None else index.copy(deep=True)


def reordering(labels: Sequence[Name] | None, names: Sequence[Name]) -> np.ndarray | None:
    """Where each name is among the labels, if those are the same names in another order."""
    if labels is None or list(labels) == list(names) or len(labels) != len(names):
        return None
    position = {label: i for i, label in enumerate(labels)}
    return np.array([position[name] for name in names]) if position.keys() == set(names) else None


def in_order_of(names: np.ndarray, values: Any) -> Any:
    """A pandas series indexed by these names, in their order. Others go by position."""
    labels = row_names(values)
    order = None if labels is None else reordering(labels, names.tolist())
    return values if order is None else np.asarray(values)[order]


def build_frame(columns: Mapping[str, Any], backend: str | None) -> Table:
    """A table in the named library, pandas by default."""
    backend = backend or "pandas"
    plain = {
        name: _plain(values, backend) if getattr(values, "dtype", None) == "O" else values
        for name, values in columns.items()
    }
    return nw.from_dict(plain, backend=backend).to_native()  # type: ignore[arg-type]


def build_row_frame(columns: Mapping[str, Any], rows: Table | None, backend: str | None) -> Table:
    """A table with a row for each of the input's, which are a pandas index or names.

    Those are pandas's index, and for other libraries a first column, "unit".
    """
    if rows is None:
        return build_frame(columns, backend)
    if backend in (None, "pandas"):
        return build_frame(columns, backend).set_axis(rows.copy())
    return build_frame({"unit": object_array(list(rows)), **columns}, backend)


def _plain(values: np.ndarray, backend: str) -> Names:
    """Names as a library takes them whole. Only pandas can hold tuples of mixed types."""
    if backend != "pandas" and len(values) and isinstance(values[0], tuple):
        return list(map(as_text, values))
    if len(values) and (type(values[0]) is int or hasattr(values[0], "nanosecond")):
        # Which finds the types that hold the largest numbers, and nanoseconds.
        typed = pd.Series(list(values))
        if typed.dtype != object:
            return typed if typed.dtype.kind == "M" else typed.to_numpy()
    return list(values)


def as_text(name: Name) -> str:
    return ", ".join(map(str, name)) if isinstance(name, tuple) else str(name)


def spelling(name: Name) -> str:
    return " ".join(identity(tidy(str(name))).replace("_", " ").casefold().split())


def listed(names: Name) -> list[Name]:
    """One name, several or none."""
    return [] if names is None else [names] if np.isscalar(names) else list(names)


def is_unnamed(column: Name) -> bool:
    """Whether a reader made the name up, for an empty header."""
    return bool(_UNNAMED.fullmatch(spelling(column)))


def is_saved_index(column: Series) -> bool:
    """Whether it holds the row numbers that pandas or R wrote beside a table."""
    if (
        not (is_unnamed(column.name) or spelling(column.name) in _INDEX_NAMES)
        or not column.dtype.is_numeric()
    ):
        return False
    values = np.asarray(column.cast(nw.Float64).drop_nulls().to_numpy(), float)
    values = values[~np.isnan(values)]
    return not (values % 1).any() and (
        is_unnamed(column.name) or len(np.unique(values)) == len(values)
    )


def find_name(wanted: Name, names: Sequence[Name], kind: str = "column") -> Name:
    """The name that equals `wanted`, or else the one that differs only in case and spaces."""
    if wanted in names:
        return wanted
    matches = [name for name in names if spelling(name) == spelling(wanted)]
    if len(matches) > 1:
        raise ValueError(f"{kind.capitalize()} {wanted!r} could be any of {matches}: name one.")
    if not matches:
        raise ValueError(f"There is no {kind} {wanted!r}. The {kind}s are {preview(names)}.")
    return matches[0]


def preview(names: Names, most: int = 12) -> str:
    shown = ", ".join(repr(getattr(name, "item", lambda n=name: n)()) for name in names[:most])
    return shown if len(names) <= most else f"{shown} and {len(names) - most:,} more"


def is_numeric(column: Series) -> bool:
    return column.dtype.is_numeric() or column.dtype == nw.Boolean


def holds_numbers(column: Series) -> bool:
    """Also as objects, among blanks."""
    return is_numeric(column) or all(
        isinstance(v, Number) or not str(v).strip() for v in column.drop_nulls()
    )


def is_spoilt(column: Series) -> bool:
    """Whether it is numbers that a few other cells have turned into text."""
    if column.dtype != nw.String or not len(texts := column.drop_nulls().str.strip_chars()):
        return False
    first = [_PLAIN_NUMBER.fullmatch(text) for text in texts.head(_LOOKED_AT).to_list()]
    if 2 * sum(map(bool, first)) < len(first):
        return False
    return not texts.str.contains(f"(?i)^(?:{_PLAIN_NUMBER.pattern})?$").all()


def numbers(frame: Frame, name: Name) -> np.ndarray:
    """A column as float64, with NaN where it is missing."""
    column = frame.get_column(name)
    if column.dtype.is_integer() and column.implementation.is_pyarrow():
        # Its cast refuses to round large ones.
        return np.asarray(column.to_numpy(), dtype=float)
    if is_numeric(column):
        return np.asarray(column.cast(nw.Float64).to_numpy(), dtype=float)
    values, others = np.full(len(column), np.nan), []
    for row, (value, null) in enumerate(zip(column, column.is_null(), strict=True)):
        if isinstance(value, Number) and not null:
            values[row] = value
        elif not null and str(value).strip():
            others.append((row, value))
            # One cell that is no number turns its whole column into text, and is the one to name.
            if not _PLAIN_NUMBER.fullmatch(str(value).strip()):
                break
    if others:
        row, value = (
            others[0] if _PLAIN_NUMBER.fullmatch(str(others[-1][1]).strip()) else others[-1]
        )
        raise ValueError(
            f"Column {name!r} holds {'text' if isinstance(value, str) else column.dtype}, not "
            f"numbers (row {row} is {value!r}). Convert it to a numeric type, or leave it out."
        )
    return values


def object_array(values: Sequence[Name]) -> np.ndarray:
    """A 1-D array, even of tuples."""
    return np.fromiter(values, dtype=object, count=len(values))


def factorize(frame: Frame, keys: Sequence[Name]) -> tuple[np.ndarray, np.ndarray]:
    """Number the distinct keys in order of first appearance; -1 where a key is missing.

    Returns the numbers and the labels, which are tuples when there are several keys.
    """
    codes, labels = _factorize_column(frame.get_column(keys[0]))
    if len(keys) == 1:
        return codes, object_array(labels)
    combined = [(label,) for label in labels]
    for key in keys[1:]:
        more_codes, more = _factorize_column(frame.get_column(key))
        pairs = np.where((codes < 0) | (more_codes < 0), -1, codes * len(more) + more_codes)
        series = nw.new_series("key", pairs, backend=frame.implementation)
        codes, seen = _factorize_column(series, missing=-1)
        combined = [(*combined[pair // len(more)], more[pair % len(more)]) for pair in seen]
    return codes, object_array(combined)


def _factorize_column(column: Series, missing: Name = "") -> tuple[np.ndarray, list[Name]]:
    if column.dtype.is_integer() and not column.null_count() and len(column):
        present = column.unique(maintain_order=True).to_numpy()
        # Negative numbers include the mark of a missing pair of keys.
        if present.min() >= 0 and present.max() - present.min() < len(column):
            return _factorize_dense(column.to_numpy(), present)
    codes, distinct = _encoded(column)
    labels: list[Name] = []
    numbering = []
    places: dict[Name, int] = {}
    for label in map(tidy, distinct):
        absent = label != label or label == missing
        numbering.append(-1 if absent else places.setdefault(identity(label), len(places)))
        if len(places) > len(labels):
            labels.append(label)
    _warn_of_case_twins(column.name, labels)
    if len(labels) < len(distinct):
        codes = np.array([*numbering, -1])[codes]
    return np.asarray(codes, np.int64), labels


def in_arrow(column: Series) -> bool:
    """Whether pyarrow holds it, also behind pandas."""
    return column.implementation.is_pyarrow() or hasattr(column.to_native().dtype, "pyarrow_dtype")


def _encoded(column: Series) -> tuple[np.ndarray, list[Name]]:
    """Codes, with -1 for nulls, and the distinct values.

    By each library's own means, since narwhals's pass through Python and change some values.
    """
    if in_arrow(column):
        import pyarrow as pa

        array = column.to_arrow()
        array = array.dictionary_decode() if pa.types.is_dictionary(array.type) else array
        array = array.cast(pa.large_string()) if pa.types.is_string_view(array.type) else array
        encoded = array.dictionary_encode()
        return encoded.indices.fill_null(-1).to_numpy(), encoded.dictionary.to_pylist()
    if not column.implementation.is_polars():
        codes, distinct = pd.factorize(column.to_native())
        return codes, distinct.tolist()
    native = (
        column.cast(nw.String) if column.dtype in (nw.Categorical, nw.Enum) else column
    ).to_native()
    distinct = native.unique(maintain_order=True).drop_nulls()
    codes = native.replace_strict(distinct, np.arange(len(distinct)), default=-1).to_numpy()
    if isinstance(column.dtype, nw.Datetime) and column.dtype.time_unit == "ns":
        return codes, [pd.Timestamp(t, tz=column.dtype.time_zone) for t in distinct.to_physical()]
    return codes, distinct.to_list()


def _factorize_dense(values: np.ndarray, distinct: np.ndarray) -> tuple[np.ndarray, list[Name]]:
    """Whole numbers from a narrow range are numbered through a table, with no hashing."""
    low = distinct.min()
    numbering = np.zeros(int(distinct.max() - low) + 1, np.int64)
    numbering[distinct - low] = np.arange(len(distinct))
    return numbering[values - low if low else values], distinct.tolist()


def identity(label: Name) -> Name:
    """What names that differ only in Unicode form share."""
    if isinstance(label, tuple):
        return tuple(map(identity, label))
    return unicodedata.normalize("NFKC", label) if isinstance(label, str) else label


def tidy(label: Name) -> Name:
    if isinstance(label, str):
        return unicodedata.normalize("NFC", label.translate(_INVISIBLE)).strip()
    # One empty row turns a column of whole numbers into floats.
    return int(label) if isinstance(label, float) and label.is_integer() else label


def _warn_of_case_twins(column: Name, labels: list[Name]) -> None:
    seen: dict[str, str] = {}
    for label in labels:
        if isinstance(label, str) and seen.setdefault(label.casefold(), label) != label:
            warnings.warn(
                f"Column {column!r} has {seen[label.casefold()]!r} and {label!r}, which differ "
                "only in letter case. They are kept apart: respell one if they are the same.",
                stacklevel=2,
            )
            return
