"""An estimator's ordinary tables, whose columns must stay those of its fit."""

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.utils import get_tags
from sklearn.utils.validation import validate_data

from jhist._device.primitives import Values
from jhist._tables.arrays import column_names, given_names, read_table
from jhist._tables.frames import Table, as_text, preview


def _check_columns(estimator: BaseEstimator, table: Table, values: Values, reset: bool) -> None:
    """scikit-learn reads names only from some libraries, and only if they are all text."""
    # After a fit on named columns, even positions are names that must match.
    named_fit = not reset and hasattr(estimator, "feature_names_in_")
    if not (names := column_names(table) if named_fit else given_names(table)):
        validate_data(estimator, values, reset=reset, skip_check_array=True)
        return
    if not (reset or named_fit) and set(names) == set(range(len(names))):
        raise ValueError(
            f"The columns must be in the order of the fit, 0, 1, ..., got {preview(names)}."
        )
    header = pd.DataFrame(np.empty((0, len(names))), columns=[as_text(name) for name in names])
    validate_data(estimator, header, reset=reset, skip_check_array=True)


def read_features(table: Table, estimator: BaseEstimator, *, reset: bool = True) -> Values:
    """As `read_table`, and record (`reset`) or check the number and names of the columns."""
    gaps = get_tags(estimator).input_tags.allow_nan
    return read_table(table, gaps, lambda values: _check_columns(estimator, table, values, reset))
