"""Wasserstein coordinates as a scikit-learn transformer."""

import numpy as np
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from jhist._device.primitives import Values
from jhist._device.programs import portable
from jhist._device.transfer import fetch, fetch_owned
from jhist._tables.arrays import read_table
from jhist._tables.checks import check_count
from jhist._tables.frames import Table
from jhist.geometry.averages import inertia_left_out
from jhist.geometry.groups import single_group
from jhist.geometry.legendre import project, quantiles_of
from jhist.histograms import Histograms, as_histograms

_TERMS = ("mean", "spread", "skew", "kurtosis")
_MOST_TERMS = 4096
_ROUNDING = 1e-13  # of a cell's residual; a table that varies less than this does not vary


class WassersteinCoordinates(TransformerMixin, BaseEstimator):
    """Turn histograms into points whose distances approach their Wasserstein distances.

    Each variable gives `n_terms` columns, named like `dep_delay:spread`: the coefficients of
    its quantile function on the Legendre polynomials, which are scaled L-moments.

    Attributes
    ----------
    retained_variance_ : float
        The share of the table's Wasserstein variance that the coordinates hold.
    variables_ : array of names
    """

    def __init__(self, n_terms: int = 4) -> None:
        self.n_terms = n_terms

    def fit(self, X: Histograms | Table, y: object = None) -> "WassersteinCoordinates":
        self.fit_transform(X)
        return self

    def fit_transform(self, X: Histograms | Table, y: object = None) -> np.ndarray:
        h = as_histograms(X)
        projection = project(h, check_count("n_terms", self.n_terms, most=_MOST_TERMS))
        self.variables_, self.n_features_in_ = h.variables, h.shape[1]
        kept, typical_residual = fetch(_variance_and_residual(*projection))
        lost = inertia_left_out(h, projection, single_group(len(h))).sum()
        negligible = kept + lost <= _ROUNDING * typical_residual
        self.retained_variance_ = 1.0 if negligible else float(kept / (kept + lost))
        return fetch_owned(projection.coordinates)

    def transform(self, X: Histograms | Table) -> np.ndarray:
        check_is_fitted(self)
        h = as_histograms(X).aligned(self.variables_)
        return fetch_owned(project(h, self.n_terms).coordinates)

    def inverse_transform(self, X: Table, bins: int = 64) -> Histograms:
        """Histograms of equal-mass bins. Where a polynomial falls, its values are sorted."""
        check_is_fitted(self)
        values, p = np.asarray(fetch(read_table(X))), len(self.variables_)
        if values.shape[1] != p * self.n_terms:
            raise ValueError(f"Expected {p * self.n_terms} columns, got {values.shape[1]}.")
        coordinates = values.reshape(len(values), p, -1)
        edges = np.sort(quantiles_of(coordinates, np.linspace(0, 1, check_count("bins", bins) + 1)))
        edges += (
            coordinates[..., :1] - (edges[..., 1:] + edges[..., :-1]).mean(-1, keepdims=True) / 2
        )
        names = self.variables_ if self.variables_.dtype == object else None
        return Histograms(edges, np.full((len(values), p, bins), 1 / bins), variables=names)

    def get_feature_names_out(self, input_features: object = None) -> np.ndarray:
        check_is_fitted(self)
        return coordinate_names(self.variables_, self.n_terms)


@portable()
def _variance_and_residual(coordinates: Values, residuals: Values) -> tuple[Values, Values]:
    return coordinates.var(axis=0).sum(), residuals.mean()


def coordinate_names(variables: np.ndarray, n_terms: int) -> np.ndarray:
    terms = [*_TERMS, *(f"term{m + 1}" for m in range(len(_TERMS), n_terms))][:n_terms]
    return np.array(
        [f"{variable}:{term}" for variable in variables for term in terms], dtype=object
    )
