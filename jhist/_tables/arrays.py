"""Ordinary n × p tables, validated and placed for kernels."""

import jax
import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_array, validate_data

from jhist._device.primitives import Values, first_of, namespace
from jhist._device.programs import portable
from jhist._device.transfer import fetch, place, private_floats
from jhist._tables.frames import Name, Table, backend_of, numbers, open_frame

# These are widened after they are uploaded; the rest become the first on the host.
_UPLOADED_AS_THEY_ARE = [np.float64, np.float32, np.int64, np.int32]


def column_names(table: Table) -> list[Name] | None:
    return open_frame(table).columns if backend_of(table) else None


def read_table(
    table: Table, estimator: BaseEstimator | None = None, *, reset: bool = True
) -> Values:
    """Return finite float64 numbers, placed for kernels. They may be the caller's own array.

    With an estimator, record (`reset`) or check the number and names of the columns.
    """
    names = column_names(table)
    values = _read_columns(table, names) if names else _read_array(table)
    if estimator is not None:
        validate_data(estimator, table if names else values, reset=reset, skip_check_array=True)
    position, value = fetch(_first_not_finite(values))
    if position >= 0:
        row, column = divmod(int(position), values.shape[1])
        what = "NaN" if np.isnan(value) else "an infinite value (inf)"
        raise ValueError(
            f"Column {names[column] if names else column!r} has {what}, first in row {row}. "
            "Drop those rows or fill them in."
        )
    return values


def _read_columns(table: Table, names: list[Name]) -> Values:
    frame = open_frame(table)
    if not len(frame):
        raise ValueError("The table has no rows.")
    return _side_by_side([place(numbers(frame, name)) for name in names])


def _read_array(table: Table) -> Values:
    if not (isinstance(table, jax.Array) and table.ndim == 2 and table.size):
        if getattr(getattr(table, "dtype", None), "kind", "") in ("U", "S"):
            raise ValueError("The table holds text, not numbers. Convert it to a numeric type.")
        table = check_array(table, dtype=_UPLOADED_AS_THEY_ARE, ensure_all_finite=False)
    values = place(table)
    return values if values.dtype == np.float64 else private_floats(values)


@portable()
def _side_by_side(columns: list[Values]) -> Values:
    return namespace(*columns).stack(columns).T


@portable()
def _first_not_finite(values: Values) -> tuple[Values, Values]:
    position = first_of(~namespace(values).isfinite(values))
    return position, values[divmod(position, values.shape[1])]
