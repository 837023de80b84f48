"""The base of estimators that take either Histograms or an ordinary table."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClusterMixin
from sklearn.utils.validation import check_is_fitted

from jhist._device.primitives import Values
from jhist._state.codec import Storable
from jhist._tables.arrays import given_names
from jhist._tables.features import read_features
from jhist._tables.frames import Table, backend_of, in_order_of, object_array, row_index, row_names
from jhist.histograms.container import Histograms
from jhist.histograms.levels import Kinds


@dataclass(frozen=True)
class Schema:
    """What an estimator was fitted on.

    `names` are the variables' names, or else their positions. `backend` is the dataframe library
    that results are given in. `rows` are as `row_labels` gives them.
    """

    histograms: bool
    names: np.ndarray
    backend: str | None
    rows: Table | None = None
    kinds: Kinds | None = None

    @property
    def noun(self) -> str:
        return "unit" if self.histograms else "row"


def row_labels(X: Histograms | Table) -> Table | None:
    """What frames about the rows of X are labelled with: a pandas index, or the units' names."""
    if not isinstance(X, Histograms):
        return row_index(X)
    # Units that were never named keep their numbers in a selection.
    counted = X.units.dtype != object and np.array_equal(X.units, np.arange(len(X)))
    return None if counted else X.units


def unit_names(table: Histograms | Table) -> np.ndarray:
    """The names that labelled weights and matrices are matched to; none for a plain array."""
    return table.units if isinstance(table, Histograms) else object_array(row_names(table) or [])


def weights_by_name(table: Histograms | Table, weights: ArrayLike | None) -> ArrayLike | None:
    """A pandas series that has the units' names, in their order. Other weights go by position."""
    return weights if row_names(weights) is None else in_order_of(unit_names(table), weights)


class Clusterer(Storable, ClusterMixin, BaseEstimator):
    schema_: Schema

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "labels_")

    def __setstate__(self, state: dict[str, object]) -> None:
        if "_variables" in state:
            raise ValueError("jhist 0.1.0 pickled this fit. Open the file with jhist.load.")
        super().__setstate__(state)

    def _forget(self) -> None:
        for name in [name for name in vars(self) if name.endswith("_")]:
            delattr(self, name)

    def _read_first(self, X: Histograms | Table) -> Histograms | Values:
        """Forget any earlier fit, and validate the table of a new one."""
        self._forget()
        if isinstance(X, Histograms):
            self.n_features_in_ = X.shape[1]
            self.schema_ = Schema(True, X.variables, X.backend, row_labels(X), X.kinds)
            return X
        values = read_features(X, self)
        given = given_names(X)
        names = object_array(given) if given else np.arange(values.shape[1])
        self.schema_ = Schema(False, names, backend_of(X), row_labels(X))
        return values

    def _read(self, X: Histograms | Table) -> Histograms | Values:
        """A validated ordinary table, or Histograms with the variables of the fit."""
        check_is_fitted(self)
        if isinstance(X, Histograms) != self.schema_.histograms:
            fitted_on = "Histograms" if self.schema_.histograms else "an ordinary table"
            raise ValueError(f"This model was fitted on {fitted_on}, and needs the same now.")
        if isinstance(X, Histograms):
            return X.aligned(
                self.schema_.names, self.schema_.kinds or (None,) * self.n_features_in_
            )
        return read_features(X, self, reset=False)
