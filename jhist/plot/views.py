"""Some rows of a fit and its clusters, in named variables or in a projection."""

from typing import NamedTuple

import numpy as np

from jhist._device.chunks import take_rows
from jhist._device.transfer import fetch
from jhist._tables.checks import check_choice
from jhist._tables.features import read_features
from jhist._tables.frames import Name, Table, as_text, find_name, preview
from jhist.diagnosis.projections import PROJECTIONS, directions, explained
from jhist.geometry.coordinates import coordinate_names
from jhist.histograms import Histograms
from jhist.histograms.clusterer import Clusterer
from jhist.histograms.legendre import USUAL_TERMS, project
from jhist.histograms.levels import category_counts
from jhist.trimmed.base import TrimmedEstimator
from jhist.trimmed.gaussian import GaussianClusters
from jhist.trimmed.kmeans import TrimmedKMeans

_FEW_VARIABLES = 2  # whose means alone would make a poor matrix of plots


class Gaussians(NamedTuple):
    """The clusters' `means` (k, q), and `covariances` (k, q, q) that allow for trimming."""

    means: np.ndarray
    covariances: np.ndarray

    def take(self, columns: list[int]) -> "Gaussians":
        return Gaussians(self.means[:, columns], self.covariances[:, columns][:, :, columns])


class View(NamedTuple):
    """Rows as `points` (m, q), on axes with these `names`."""

    points: np.ndarray
    names: list[str]
    gaussians: Gaussians | None

    def take(self, columns: list[int]) -> "View":
        gaussians = self.gaussians and self.gaussians.take(columns)
        return View(self.points[:, columns], [self.names[j] for j in columns], gaussians)


def check_rows(fit: Clusterer, X: Histograms | Table) -> None:
    if isinstance(X, Histograms) != fit.schema_.histograms:
        fitted_on = "Histograms" if fit.schema_.histograms else "an ordinary table"
        raise ValueError(f"This model was fitted on {fitted_on}, and needs the same now.")
    if len(X) != len(fit.labels_):
        raise ValueError(
            f"X must be the {len(fit.labels_):,} rows that were fitted, got {len(X):,}."
        )


def plain_rows(fit: Clusterer, X: Table, rows: np.ndarray) -> np.ndarray:
    """Some rows of an ordinary table that has the fit's columns."""
    return np.array(fetch(take_rows(read_features(X, fit, reset=False), rows)))


def _as_fitted(fit: TrimmedEstimator, X: Histograms | Table, rows: np.ndarray) -> np.ndarray:
    """Some rows in the columns that the fit sees, with their gaps filled."""
    x = fit.columns(X[rows]) if isinstance(X, Histograms) else take_rows(fit.columns(X), rows)
    return fit.completed(np.asarray(fetch(x)))


def _growth(fit: GaussianClusters) -> np.ndarray:
    """What undoes the shrinking of each covariance by trimming, (k, 1, 1)."""
    growth = np.ones(len(fit.sizes_)) if fit.tails_ is None else fit.tails_.consistency()
    return growth[:, None, None]


class Variables(NamedTuple):
    """Some rows in the data's own units: a table's columns, or the coordinates of histograms.

    `places` has the column for each name that users may give, and `usual` those to choose from
    when they give none. `unmodelled` columns are not in the units that the fit has them in.
    """

    fit: Clusterer
    labels: np.ndarray
    values: np.ndarray
    names: list[str]
    places: dict[Name, int]
    usual: np.ndarray
    unmodelled: np.ndarray

    @staticmethod
    def of(fit: Clusterer, X: Histograms | Table, rows: np.ndarray) -> "Variables":
        check_rows(fit, X)
        read = _coordinates if isinstance(X, Histograms) else _columns
        table = read(fit, X, rows)
        gaps = np.isnan(table.values) & ~table.unmodelled
        if not gaps.any():
            return table
        if isinstance(fit, GaussianClusters):
            expected = fit.scaling_.widened(_as_fitted(fit, X, rows), np.nan)
            expected = np.where(fit.scaling_.used, expected, fit.means_[0])
        elif isinstance(fit, TrimmedKMeans) and not isinstance(X, Histograms):
            expected = fit.completed(table.values)
        else:
            return table
        return table._replace(values=np.where(gaps, expected, table.values))

    def positions(self, variables: Name) -> list[int]:
        """The columns of one name or of several."""
        known, fitted = list(self.places), self.fit.schema_.names.tolist()
        single = np.isscalar(variables) or (isinstance(variables, tuple) and variables in known)
        # Variables of categories are known too, so as to say why they cannot be drawn.
        known = list(dict.fromkeys(fitted + known))
        found = [
            find_name(name, known, "variable") for name in ([variables] if single else variables)
        ]
        for name in found:
            if name not in self.places:
                shares = [own for own in self.places if str(own).startswith(f"{name}:")]
                raise ValueError(
                    f"Variable {name!r} has categories, and so no mean. Name one of its shares: "
                    f"{preview(shares)}."
                )
        if not found:
            raise ValueError("variables is empty. Name at least one, or leave it out.")
        return [self.places[name] for name in found]

    def view(self, columns: list[int]) -> View:
        points, names = self.values[:, columns], [self.names[j] for j in columns]
        fit = self.fit
        if not isinstance(fit, GaussianClusters):
            return View(points, names, None)
        if self.unmodelled[columns].any():
            found = _moments(points, self.labels, len(fit.sizes_))
        else:
            found = Gaussians(fit.means_, fit.covariances_).take(columns)
        return View(points, names, Gaussians(found.means, _growth(fit) * found.covariances))


def _moments(points: np.ndarray, labels: np.ndarray, k: int) -> Gaussians:
    """Of each cluster's own points, and NaN if it has none."""
    q, whole = points.shape[1], ~np.isnan(points).any(axis=1)
    means, covariances = np.full((k, q), np.nan), np.full((k, q, q), np.nan)
    for label in np.unique(labels[whole & (labels >= 0)]):
        own = points[whole & (labels == label)]
        means[label] = own.mean(axis=0)
        covariances[label] = (own - means[label]).T @ (own - means[label]) / len(own)
    return Gaussians(means, covariances)


def _columns(fit: Clusterer, X: Table, rows: np.ndarray) -> Variables:
    given = fit.schema_.names
    names = [as_text(name) if given.dtype == object else f"x{name}" for name in given]
    places = {name: j for j, name in enumerate(given.tolist())}
    if given.dtype != object:
        places |= {name: j for j, name in enumerate(names)}
    values, p = plain_rows(fit, X, rows), len(names)
    return Variables(fit, fit.labels_[rows], values, names, places, np.arange(p), np.zeros(p, bool))


def _coordinates(fit: Clusterer, h: Histograms, rows: np.ndarray) -> Variables:
    given, gaussian = fit.schema_.names, fit if isinstance(fit, GaussianClusters) else None
    kinds = fit.schema_.kinds or (None,) * len(given)
    n_terms, counts = gaussian.n_terms if gaussian else USUAL_TERMS, category_counts(kinds)
    found = project(h[rows].aligned(given, kinds), n_terms, categories=counts)
    names = coordinate_names(given, kinds, n_terms).tolist()

    widths = np.where(counts > 0, counts, n_terms)
    starts, owners = np.cumsum(widths) - widths, np.arange(len(given)).repeat(widths)
    means = {name: int(starts[j]) for j, name in enumerate(given.tolist()) if not counts[j]}
    places = means | {name: j for j, name in enumerate(names)}
    terms = np.arange(len(names)) - starts[owners]
    usual = (counts[owners] > 0) | (terms < (2 if len(given) <= _FEW_VARIABLES else 1))
    compressed = gaussian.compressed_.tolist() if gaussian else []
    unmodelled = np.array([name in compressed for name in given.tolist()])[owners]
    values = np.asarray(fetch(found.coordinates))
    return Variables(
        fit, fit.labels_[rows], values, names, places, np.flatnonzero(usual), unmodelled
    )


def plane(
    fit: TrimmedEstimator,
    X: Histograms | Table,
    rows: np.ndarray,
    variables: Name,
    projection: str,
    cluster: int,
    extra: np.ndarray | None = None,
) -> View:
    """The rows on one or two axes. `extra` rows follow them, with no say in a projection."""
    projection = check_choice("projection", projection, PROJECTIONS)
    check_rows(fit, X)
    every = rows if extra is None else np.append(rows, extra)
    if variables is None and len(fit.record_.standard.unit) > 2:
        return _projected(fit, _as_fitted(fit, X, every), fit.labels_[rows], projection, cluster)
    table = Variables.of(fit, X, every)
    if variables is None:
        used = (
            np.flatnonzero(fit.scaling_.used) if isinstance(fit, GaussianClusters) else table.usual
        )
        return table.view(used[:2].tolist())
    columns = table.positions(variables)
    if len(columns) > 2:
        raise ValueError(
            f"This plot takes two variables, got {len(columns)}. jhist.plot.pairs takes more."
        )
    return table.view(columns)


def _projected(
    fit: TrimmedEstimator, x: np.ndarray, labels: np.ndarray, projection: str, cluster: int
) -> View:
    """The first rows, which have `labels`, decide the axes, under the fit's own scaling."""
    unit = fit.record_.standard.unit
    factors = unit.max() / unit
    if isinstance(fit, TrimmedKMeans) and not fit.schema_.histograms:
        factors = np.sqrt(fit.variable_weights_)
    elif getattr(fit, "scaled_", False):
        factors = 1 / unit
    kept = x[: len(labels)][labels >= 0]
    centre = kept.mean(axis=0)
    scaled = (kept - centre) * factors
    axes = directions(scaled, labels[labels >= 0], projection, cluster)
    kind = "principal component" if projection == "principal" else f"{projection} coordinate"
    names = [
        f"{kind.capitalize()} {i} ({share:.0%} of variance)"
        for i, share in enumerate(explained(scaled, axes), 1)
    ]
    transform, gaussians = axes * factors[:, None], None
    if isinstance(fit, GaussianClusters):
        covariances = transform.T @ (_growth(fit) * fit.record_.covariances) @ transform
        gaussians = Gaussians((fit.record_.means - centre) @ transform, covariances)
    return View((x - centre) @ transform, names, gaussians)
