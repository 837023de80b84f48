"""Wasserstein coordinates as a scikit-learn transformer."""

import numpy as np
from sklearn import get_config
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from jhist._device.primitives import Scalar, Values
from jhist._device.programs import portable
from jhist._device.transfer import fetch, fetch_owned
from jhist._state.codec import Storable
from jhist._tables.arrays import read_table
from jhist._tables.checks import check_count
from jhist._tables.features import read_features
from jhist._tables.frames import Table, backend_of, build_row_frame
from jhist.geometry.donors import completed
from jhist.geometry.groups import single_group
from jhist.geometry.inertia import ROUNDING, inertia_left_out
from jhist.histograms import Histograms, as_histograms
from jhist.histograms.clusterer import row_labels
from jhist.histograms.legendre import project, quantiles_of, widths_of
from jhist.histograms.levels import Kinds, category_counts

_TERMS = ("mean", "spread", "skew", "kurtosis")
_MOST_TERMS = 4096


class WassersteinCoordinates(Storable, TransformerMixin, BaseEstimator):
    """Turn histograms into points whose distances approach their Wasserstein distances.

    Each variable gives `n_terms` columns, named like `dep_delay:spread`: the coefficients of
    its quantile function on the Legendre polynomials, which are scaled L-moments. Unordered
    categories give their shares instead, and a missing cell gives NaN. It is a scikit-learn
    transformer.

    Parameters
    ----------
    n_terms : int, default 4
        The number of columns for each variable, up to 4,096.

    Attributes
    ----------
    retained_variance_ : float
        The share of the table's Wasserstein variance that the coordinates hold.
    variables_ : ndarray (p,)
        The variables' names.
    n_features_in_ : int
        Their number.

    Examples
    --------
    >>> coordinates = jhist.WassersteinCoordinates().fit(jhist.datasets.iris_histograms())
    >>> round(coordinates.retained_variance_, 3)
    0.996
    """

    kinds_: Kinds = ()

    def __init__(self, n_terms: int = 4) -> None:
        self.n_terms = n_terms

    def fit(self, X: Histograms | Table, y: object = None) -> "WassersteinCoordinates":
        """Record the variables, and how much variance the coordinates hold.

        Parameters
        ----------
        X : Histograms, array or dataframe
            The units. An ordinary table counts as point masses.
        y : None
            Ignored.

        Returns
        -------
        WassersteinCoordinates
            This transformer.

        Examples
        --------
        >>> jhist.WassersteinCoordinates().fit(jhist.datasets.iris_histograms()).n_features_in_
        4
        """
        self.fit_transform(X)
        return self

    def fit_transform(self, X: Histograms | Table, y: object = None) -> Table:
        """Fit, and give the table's coordinates.

        Parameters
        ----------
        X : Histograms, array or dataframe
            The units. An ordinary table counts as point masses.
        y : None
            Ignored.

        Returns
        -------
        ndarray or dataframe
            As `transform` gives it.

        Examples
        --------
        >>> jhist.WassersteinCoordinates().fit_transform(jhist.datasets.iris_histograms()).shape
        (8, 16)
        """
        self.__dict__.pop("feature_names_in_", None)
        h = self._read(X, reset=True)
        projection = project(h, check_count("n_terms", self.n_terms, most=_MOST_TERMS))
        self.variables_, self.kinds_, self.n_features_in_ = h.variables, h.kinds, h.shape[1]
        whole = completed(h)
        seen = projection if whole is h else project(whole, self.n_terms)
        kept, size = fetch(_variance_and_size(seen.coordinates))
        lost = inertia_left_out(whole, seen, widths_of(h, self.n_terms), single_group(len(h))).sum()
        negligible = kept + lost <= ROUNDING * float(size)
        self.retained_variance_ = 1.0 if negligible else float(kept / (kept + lost))
        return self._output(projection.coordinates, X)

    def transform(self, X: Histograms | Table) -> Table:
        """Give the coordinates of any units.

        Parameters
        ----------
        X : Histograms, array or dataframe
            Units with the fit's variables. Categories that the fit never saw get no column.

        Returns
        -------
        ndarray or dataframe
            A row for each unit, and the columns of `get_feature_names_out`. After
            `set_output(transform="pandas")` it is a frame indexed by the units' names.

        Examples
        --------
        >>> h = jhist.datasets.iris_histograms()
        >>> jhist.WassersteinCoordinates().fit(h).transform(h[0])[0, :2].round(2).tolist()
        [4.98, 0.42]
        """
        check_is_fitted(self)
        h = self._read(X, reset=False).aligned(self.variables_, self._kinds)
        projection = project(h, self.n_terms, categories=category_counts(self._kinds))
        return self._output(projection.coordinates, X)

    def _read(self, X: Histograms | Table, reset: bool) -> Histograms:
        if not isinstance(X, Histograms) and (reset or not backend_of(X)):
            read_features(X, self, reset=reset)
        return as_histograms(X)

    @property
    def _kinds(self) -> Kinds:
        return self.kinds_ or (None,) * len(self.variables_)

    def _output(self, coordinates: Values, X: Histograms | Table) -> Table:
        """An array or, where `set_output` asks for pandas, a frame with the units' names."""
        values, own = fetch_owned(coordinates), getattr(self, "_sklearn_output_config", {})
        if own.get("transform", get_config()["transform_output"]) != "pandas":
            return values
        columns = dict(zip(self.get_feature_names_out(), values.T, strict=True))
        return build_row_frame(columns, row_labels(X), "pandas")

    def inverse_transform(self, X: Table, bins: int = 64) -> Histograms:
        """Turn coordinates, such as a cluster's mean, back into histograms.

        Where a polynomial falls, its values are sorted. Each cell keeps its mean.

        Parameters
        ----------
        X : array or dataframe (n, p × n_terms)
            Finite coordinates. The fit must have no unordered categories.
        bins : int, default 64
            The number of bins in a cell, all of equal mass.

        Returns
        -------
        Histograms
            n units with the fit's variables.

        Examples
        --------
        >>> h = jhist.datasets.iris_histograms()
        >>> coordinates = jhist.WassersteinCoordinates()
        >>> back = coordinates.inverse_transform(coordinates.fit_transform(h))
        >>> np.allclose(back.mean(), h.mean())
        True
        """
        check_is_fitted(self)
        if category_counts(self._kinds).any():
            raise ValueError("Coordinates of unordered categories are not turned back into cells.")
        values, p = np.asarray(fetch(read_table(X))), len(self.variables_)
        if values.shape[1] != p * self.n_terms:
            raise ValueError(f"Expected {p * self.n_terms} columns, got {values.shape[1]}.")
        coordinates = values.reshape(len(values), p, -1)
        edges = np.sort(quantiles_of(coordinates, np.linspace(0, 1, check_count("bins", bins) + 1)))
        means = (edges[..., 1:] + edges[..., :-1]).mean(-1, keepdims=True) / 2
        edges += coordinates[..., :1] - means
        names = self.variables_ if self.variables_.dtype == object else None
        return Histograms(edges, np.full((len(values), p, bins), 1 / bins), variables=names)

    def get_feature_names_out(self, input_features: object = None) -> np.ndarray:
        """Name the columns of the coordinates.

        Parameters
        ----------
        input_features : None
            Ignored.

        Returns
        -------
        ndarray of str
            Each is a variable and then "mean", "spread", "skew", "kurtosis", "term5" and so on, or
            a category.

        Examples
        --------
        >>> coordinates = jhist.WassersteinCoordinates().fit(jhist.datasets.iris_histograms())
        >>> coordinates.get_feature_names_out()[:2].tolist()
        ['sepal_length:mean', 'sepal_length:spread']
        """
        check_is_fitted(self)
        return coordinate_names(self.variables_, self._kinds, self.n_terms)


@portable()
def _variance_and_size(coordinates: Values) -> tuple[Scalar, Scalar]:
    return coordinates.var(axis=0).sum(), (coordinates[0] ** 2).sum()


def coordinate_names(variables: np.ndarray, kinds: Kinds, n_terms: int) -> np.ndarray:
    terms = [*_TERMS, *(f"term{m + 1}" for m in range(len(_TERMS), n_terms))][:n_terms]
    parts = [levels.names if levels and not levels.ordered else terms for levels in kinds]
    names = [f"{name}:{part}" for name, own in zip(variables, parts, strict=True) for part in own]
    return np.array(names, dtype=object)
