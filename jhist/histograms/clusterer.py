"""The base of estimators that take either Histograms or an ordinary table."""

from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, ClusterMixin
from sklearn.utils.validation import check_is_fitted

from jhist._runtime.frames import backend_of
from jhist._runtime.tables import read_table
from jhist.histograms.container import Histograms


class Clusterer(ClusterMixin, BaseEstimator):
    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "labels_")

    def _read(self, X: Any, *, reset: bool) -> Any:
        """A validated ordinary table, or Histograms with the variables of the fit."""
        histograms = isinstance(X, Histograms)
        if reset:
            for name in [name for name in vars(self) if name.endswith("_")]:
                delattr(self, name)
            self._backend = X.backend if histograms else backend_of(X)
            self._variables = X.variables if histograms else None
        else:
            check_is_fitted(self)
            if histograms != (self._variables is not None):
                fitted_on = "an ordinary table" if histograms else "Histograms"
                raise ValueError(f"This model was fitted on {fitted_on}, and needs the same now.")
        if not histograms:
            return read_table(X, self, reset=reset)
        self.n_features_in_ = len(self._variables)  # type: ignore[arg-type]
        return X.aligned(self._variables)

    @property
    def _names(self) -> np.ndarray:
        """The variables' names, or else their positions."""
        if self._variables is not None:
            return self._variables
        return getattr(self, "feature_names_in_", np.arange(self.n_features_in_))
