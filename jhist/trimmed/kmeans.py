"""The TrimmedKMeans estimator."""

import warnings
from typing import Any

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from jhist._runtime.checks import check_count, check_finite
from jhist.geometry.averages import groups_of, wasserstein_means
from jhist.geometry.legendre import project
from jhist.histograms import Histograms
from jhist.trimmed.base import MOST_CLUSTERS, TrimmedEstimator
from jhist.trimmed.constraints import Model, Moments, Problem
from jhist.trimmed.data import Data, common_generator, gather, robust_spread
from jhist.trimmed.diagnosis import rows_kept

_MODEL = Model("spherical", equal_weights=True)
_REWEIGHTINGS = 30


class TrimmedKMeans(TrimmedEstimator):
    """k-means that leaves out the rows farthest from their centres.

    On `Histograms` the distance is the Wasserstein distance and the centres are barycentres.

    Parameters
    ----------
    n_clusters, alpha, n_init, max_iter, random_state : as in `TClust`
    scale : bool
        Measure distances with each variable divided by its robust spread.
    adaptive : bool
        Weigh each variable by the geometric mean of all within-cluster inertias over its own,
        refitting until the partition settles.
    init : centres to start from instead of searching: an array (k, p), or `Histograms`
    tol : float
        Stop when a step lowers the inertia by no more than this share.

    Attributes
    ----------
    labels_ : clusters 0..k-1 by falling size, and -1 for trimmed rows
    cluster_centers_ : array (k, p), or `Histograms`
    inertia_ : the kept rows' sum of squared distances, under `variable_weights_`
    variable_weights_ : what multiplies each variable's squared distance
    sizes_, converged_, n_iter_
    """

    def __init__(
        self,
        n_clusters: int = 2,
        alpha: float = 0.05,
        *,
        scale: bool = False,
        adaptive: bool = False,
        init: Any = None,
        n_init: int | str = "auto",
        max_iter: int = 300,
        tol: float = 1e-9,
        random_state: Any = None,
    ) -> None:
        self.n_clusters = n_clusters
        self.alpha = alpha
        self.scale = scale
        self.adaptive = adaptive
        self.init = init
        self.n_init = n_init
        self.max_iter = max_iter
        self.tol = tol
        self.random_state = random_state

    def _fit(self, X: Any, shared: bool) -> None:
        k = check_count("n_clusters", self.n_clusters, most=MOST_CLUSTERS)
        table, rng = self._read(X, reset=True), common_generator(self.random_state, shared)
        histograms = isinstance(table, Histograms)
        if shared and (histograms or self.adaptive):
            raise ValueError(
                "Rows spread over processes need an ordinary table and adaptive=False."
            )
        if histograms:
            # Small tables can afford coordinates so fine that they leave next to nothing out.
            self._n_terms = int(np.clip(2**21 // table.counts.size, 16, 512))
        parts = self._parts(table)
        weights = np.ones(self.n_features_in_)
        if self.scale or self.adaptive:
            weights = np.median(gather(_spreads(parts[0]), shared), axis=0) ** -2.0
        given = None if self.init is None else self._given_centres(histograms)

        for _ in range(_REWEIGHTINGS):
            before, self.variable_weights_ = getattr(self, "labels_", None), weights
            score = self._fit_weighted(parts, given, k, rng, shared)
            if not self.adaptive or np.array_equal(before, self.labels_):  # type: ignore[arg-type]
                break
            given, inertia = _group_means(np.asarray(parts[0]), self.labels_, k)
            if histograms:
                inertia = wasserstein_means(table, groups_of(self.labels_)).inertia.sum(axis=0)
            weights = _adaptive_weights(inertia)

        if histograms:
            self.cluster_centers_, inertia = wasserstein_means(table, groups_of(self.labels_))
            self.inertia_ = float(inertia.sum(axis=0) @ self.variable_weights_)
        else:
            centre, unit = self._standard
            self.cluster_centers_ = (centre + unit * self._clusters.means) / np.sqrt(
                self.variable_weights_
            )
            self.inertia_ = abs(2 * score) * float(unit[0]) ** 2
        if not self.sizes_.all():
            message = (
                f"Only {np.count_nonzero(self.sizes_)} clusters hold rows: too few are distinct."
            )
            warnings.warn(message, ConvergenceWarning, stacklevel=3)

    def _parts(self, table: Any) -> tuple[Any, np.ndarray | None]:
        """Coordinates (n, p, terms), and the squared distances (n, p) that they leave out."""
        return (
            project(table, self._n_terms)
            if isinstance(table, Histograms)
            else (table[..., None], None)
        )

    def _given_centres(self, histograms: bool) -> np.ndarray:
        if histograms != isinstance(self.init, Histograms):
            raise ValueError("init must be of the data's own kind: Histograms, or an array.")
        if histograms:
            centres = self._parts(self.init.aligned(self._variables))[0]
            return check_finite("init", centres, (self.n_clusters, *centres.shape[1:]))
        return check_finite("init", self.init, (self.n_clusters, self.n_features_in_))[..., None]

    def _fit_weighted(
        self, parts: Any, given: Any, k: int, rng: np.random.Generator, shared: bool
    ) -> float:
        self._basis = None
        x, residuals = self._points(*parts)
        if residuals is not None and x.shape[1] > 128:
            self._basis = _principal_axes(x, rng)
            x, residuals = self._points(*parts)
        data = Data([x], _MODEL, k, rng, residuals=residuals, shared=shared)
        if given is not None:
            given = Moments(
                np.ones(k), data.standard.apply(self._points(given, None)[0]), np.ones((k, 1, 1))
            )
        problem = Problem(rows_kept(data.n, self.alpha, k), k, 1.0)
        return self._adopt(data, *self._search(data, _MODEL, problem, given, rng), problem.n_kept)[
            2
        ]

    def _points(self, coordinates: Any, residuals: Any) -> tuple[Any, Any]:
        """Weighted rows in the columns that the search uses, and what those leave out."""
        weights = self.variable_weights_
        if (weights != 1).any():
            coordinates = np.asarray(coordinates) * np.sqrt(weights)[:, None]
        x = coordinates.reshape(len(coordinates), -1)
        residuals = None if residuals is None else residuals @ weights
        if self._basis is None:
            return x, residuals
        centre, axes = self._basis
        offsets = x - centre
        x = offsets @ axes
        if residuals is not None:
            residuals = residuals + np.sum((offsets - x @ axes.T) ** 2, axis=1)
        return x, residuals

    def _columns(self, X: Any) -> Any:
        table = self._read(X, reset=False)
        return self._points(*self._parts(table))[0] if isinstance(table, Histograms) else table

    def _closeness(self, X: Any) -> np.ndarray:
        """Minus half the squared distance to each centre, in standard units."""
        x, residuals = self._points(*self._parts(self._read(X, reset=False)))
        left_out = 0 if residuals is None else residuals[:, None] / self._standard.unit[0] ** 2
        return self._log_densities(x) - left_out / 2

    def predict(self, X: Any) -> np.ndarray:
        """The nearest centre of each row, or -1 if it is farther than any row that the fit kept."""
        closeness = self._closeness(X)
        return np.where(self._is_kept(closeness.max(axis=1)), closeness.argmax(axis=1), -1)

    def score_samples(self, X: Any) -> np.ndarray:
        """Minus the squared distance from each row to its nearest centre."""
        return 2 * self._closeness(X).max(axis=1) * self._standard.unit[0] ** 2


def _spreads(coordinates: Any) -> np.ndarray:
    """Each variable's median distance from its median point, scaled as a normal deviation."""
    offsets = np.asarray(coordinates, dtype=float)
    return robust_spread(np.linalg.norm(offsets - np.median(offsets, axis=0), axis=2))


def _principal_axes(x: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """A centre and the axes that hold all but 1e-9 of the rows' directions from it."""
    sample = x if len(x) <= 1024 else x[rng.choice(len(x), 1024, replace=False)]
    centre = np.median(sample, axis=0)
    # Rows count alike, or one far outlier would leave no axis for the rest.
    directions = sample - centre
    directions /= np.maximum(np.linalg.norm(directions, axis=1, keepdims=True), 1e-300)
    wide = len(directions) <= x.shape[1]
    values, vectors = np.linalg.eigh(
        directions @ directions.T if wide else directions.T @ directions
    )
    useful = np.cumsum(values) >= 1e-9 * values.sum()
    return centre, np.linalg.qr(directions.T @ vectors[:, useful])[0] if wide else vectors[
        :, useful
    ]


def _group_means(
    coordinates: np.ndarray, labels: np.ndarray, k: int
) -> tuple[np.ndarray, np.ndarray]:
    """k centres, and each variable's within-cluster inertia."""
    groups = [coordinates[members] for members in groups_of(labels)]
    means = np.resize([group.mean(axis=0) for group in groups], (k, *coordinates.shape[1:]))
    return means, np.sum([len(group) * group.var(axis=0).sum(axis=1) for group in groups], axis=0)


def _adaptive_weights(inertia: np.ndarray) -> np.ndarray:
    if not inertia.all():
        raise ValueError(
            f"Variable {inertia.argmin()} does not vary within the clusters, so its adaptive "
            "weight would be infinite. Leave it out, or pass adaptive=False."
        )
    return np.exp(np.log(inertia).mean()) / inertia
