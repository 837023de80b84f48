"""Ordinary n × p tables, validated for estimators."""

from typing import Any

import jax
import numpy as np
from sklearn.utils.validation import check_array, validate_data

from jhist._runtime.frames import backend_of, numbers, open_frame


def column_names(table: Any) -> list[Any] | None:
    return open_frame(table).columns if backend_of(table) else None


def read_table(table: Any, estimator: Any = None, *, reset: bool = True) -> Any:
    """Return finite numbers: float64 NumPy, or the caller's JAX array where it lies.

    With an estimator, record (`reset`) or check the number and names of the columns.
    """
    names = column_names(table)
    values: Any = table
    if names:
        frame = open_frame(table)
        values = np.array([numbers(frame, name) for name in names]).T
    if not (isinstance(table, jax.Array) and table.ndim == 2 and table.size):
        if getattr(getattr(values, "dtype", None), "kind", "") in ("U", "S"):
            raise ValueError("The table holds text, not numbers. Convert it to a numeric type.")
        values = check_array(values, dtype=np.float64, ensure_all_finite=False)
    if estimator is not None:
        validate_data(estimator, table if names else values, reset=reset, skip_check_array=True)
    with jax.enable_x64(True):
        finite = values.__array_namespace__().isfinite(values)
        if not finite.all():
            row, column = divmod(int(finite.argmin()), values.shape[1])
            what = "NaN" if np.isnan(values[row, column]) else "an infinite value (inf)"
            raise ValueError(
                f"Column {names[column] if names else column!r} has {what}, first in row {row}. "
                "Drop those rows or fill them in."
            )
    return values
