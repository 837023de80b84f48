"""Ordinary n × p tables, validated and placed for kernels."""

__lazy_modules__ = ["sklearn.utils"]  # it takes most of a second to import

from collections.abc import Callable

import jax
import numpy as np
from sklearn.utils import check_array

from jhist._device.primitives import Values, first_of, namespace
from jhist._device.programs import portable
from jhist._device.transfer import fetch, place, private_floats
from jhist._tables.checks import unmasked
from jhist._tables.frames import (
    Name,
    Table,
    backend_of,
    is_saved_index,
    is_unnamed,
    numbers,
    open_frame,
)

# These are widened after they are uploaded; the rest become the first on the host.
_UPLOADED_AS_THEY_ARE = [np.float64, np.float32, np.int64, np.int32]


def column_names(table: Table) -> list[Name] | None:
    return open_frame(table).columns if backend_of(table) else None


def given_names(table: Table) -> list[Name] | None:
    """The columns' names, unless they are only the positions that pandas puts in their place."""
    names = column_names(table)
    return None if names is None or names == list(range(len(names))) else names


def read_table(
    table: Table, gaps: bool = False, check_columns: Callable[[Values], None] | None = None
) -> Values:
    """Return finite float64 numbers, placed for kernels. They may be the caller's own array.

    With `gaps`, NaN is allowed too.
    """
    names = column_names(table)
    values = _read_columns(table, names) if names else _read_array(table)
    if check_columns:
        check_columns(values)
    position, value = fetch(_first_refused(values, gaps))
    if position >= 0:
        row, column = divmod(int(position), values.shape[1])
        what = "NaN" if np.isnan(float(value)) else "an infinite value (inf)"
        raise ValueError(
            f"Column {names[column] if names else column!r} has {what}, first in row {row}. "
            "Drop those rows or fill them in."
        )
    return values


def _read_columns(table: Table, names: list[Name]) -> Values:
    frame = open_frame(table)
    if not len(frame):
        raise ValueError("The table has no rows.")
    for name in filter(is_unnamed, names):
        if (
            len(frame) > 1
            and is_saved_index(column := frame.get_column(name))
            and column.is_unique().all()
        ):
            raise ValueError(
                f"Column {name!r} is a saved index, not a variable. Drop it, or read the file "
                "with index_col=0."
            )
    return _side_by_side([place(numbers(frame, name)) for name in names])


def _read_array(table: Table) -> Values:
    ready = isinstance(table, jax.Array) or (
        type(table) is np.ndarray and table.dtype in _UPLOADED_AS_THEY_ARE
    )
    if not (ready and table.ndim == 2 and table.size):
        if getattr(getattr(table, "dtype", None), "kind", "") in ("U", "S"):
            raise ValueError("The table holds text, not numbers. Convert it to a numeric type.")
        table = check_array(unmasked(table), dtype=_UPLOADED_AS_THEY_ARE, ensure_all_finite=False)
    values = place(table)
    return values if values.dtype == np.float64 else private_floats(values)


@portable()
def _side_by_side(columns: list[Values]) -> Values:
    return namespace(*columns).stack(columns).T


@portable("gaps")
def _first_refused(values: Values, gaps: bool) -> tuple[Values, Values]:
    xp = namespace(values)
    position = first_of(xp.isinf(values) if gaps else ~xp.isfinite(values))
    return position, values[divmod(position, values.shape[1])]
