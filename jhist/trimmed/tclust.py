"""The TClust estimator."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy.special import logsumexp, softmax
from sklearn.utils.validation import check_is_fitted

from jhist._runtime.checks import (
    check_choice,
    check_count,
    check_finite,
    check_number,
    check_weights,
)
from jhist._runtime.frames import build_frame, object_array, row_names
from jhist.geometry.averages import groups_of, wasserstein_means
from jhist.geometry.coordinates import coordinate_names
from jhist.geometry.legendre import project
from jhist.histograms import Histograms
from jhist.trimmed import explanation, strength
from jhist.trimmed.base import MOST_CLUSTERS, TrimmedEstimator
from jhist.trimmed.batches import Runner
from jhist.trimmed.concentration import Assignment, Start
from jhist.trimmed.constraints import CONSTRAINTS, Model, Moments, Problem
from jhist.trimmed.data import Data, column_units, common_generator, gather, robust_spread
from jhist.trimmed.diagnosis import check_enough_points, rows_kept

MOST_COLUMNS = 500


class TClust(TrimmedEstimator):
    """Robust Gaussian clustering that trims the least likely rows.

    Fits an ordinary table, or `Histograms` through their Wasserstein coordinates.

    Parameters
    ----------
    n_clusters : int
        The most clusters to use. With free weights some may stay empty.
    alpha : float in [0, 1)
        The share of rows to trim. Exactly ⌊n(1 - alpha)⌋ are kept.
    max_ratio : float >= 1
        The bound on the ratio of eigenvalues, or of determinants.
    constraint : {"eigenvalue", "determinant", "common"}
    equal_weights : bool
    assignment : {"hard", "mixture"}
    scale : bool or "auto"
        Apply the constraint to columns divided by their median absolute deviations. Results
        stay in the data's own units. "auto" scales the coordinates of histograms only.
    n_terms : int
        Wasserstein coordinates for each variable of a table of histograms.
    init : array of means, dict of "means", "covariances" and "weights", or a fitted TClust
        Start from there instead of searching.
    n_init : int or "auto"
        The least number of starts. The search goes on while it keeps finding better optima.
    max_iter : int
        The most concentration steps on all rows.
    tol : float
        Stop when a step gains no more log-likelihood than this for each row kept.
    random_state : int, generator or None

    Attributes
    ----------
    labels_ : clusters 0..k-1 by falling size, and -1 for trimmed rows
    sizes_, weights_, means_, covariances_ : empty clusters come last, with weight 0
    log_likelihood_, bic_, n_parameters_ : the objective L, -2L + ν log h, and ν
    bayes_factors_ : the strength of each decision; see also `assignments()`
    threshold_ : the `score_samples` value of the weakest row kept
    constraint_binding_, converged_, n_iter_
    cluster_centers_ : the means; for histograms, the barycentres of the clusters in use
    """

    def __init__(
        self,
        n_clusters: int = 2,
        alpha: float = 0.05,
        max_ratio: float = 12.0,
        *,
        constraint: str = "eigenvalue",
        equal_weights: bool = False,
        assignment: str = "hard",
        scale: bool | str = "auto",
        n_terms: int = 4,
        init: Any = None,
        n_init: int | str = "auto",
        max_iter: int = 300,
        tol: float = 1e-9,
        random_state: Any = None,
    ) -> None:
        self.n_clusters = n_clusters
        self.alpha = alpha
        self.max_ratio = max_ratio
        self.constraint = constraint
        self.equal_weights = equal_weights
        self.assignment = assignment
        self.scale = scale
        self.n_terms = n_terms
        self.init = init
        self.n_init = n_init
        self.max_iter = max_iter
        self.tol = tol
        self.random_state = random_state

    def _fit(self, X: Any, shared: bool) -> None:
        model, data, rng = self._prepare(X, shared)
        problem = self._problem(data)
        given = None if self.init is None else self._given_start(data)
        self._finish(X, data, *self._search(data, model, problem, given, rng))

    def _prepare(self, X: Any, shared: bool) -> tuple[Model, Data, np.random.Generator]:
        model = Model(
            check_choice("constraint", self.constraint, CONSTRAINTS),
            bool(self.equal_weights),
            check_choice("assignment", self.assignment, ("hard", "mixture")) == "mixture",
        )
        k = check_count("n_clusters", self.n_clusters, most=MOST_CLUSTERS)
        x = self._columns(X, reset=True)
        if x.shape[1] > MOST_COLUMNS:
            raise ValueError(
                f"TClust fits full covariances to at most {MOST_COLUMNS} columns, got "
                f"{x.shape[1]:,}. Reduce them (or n_terms), or use TrimmedKMeans."
            )
        units = None
        scale = check_choice("scale", self.scale, ("true", "false", "auto"))
        if scale == "true" or (scale == "auto" and self._variables is not None):
            units = (
                column_units(x) if self._variables is None else _coordinate_units(x, self.n_terms)
            )
        rng = common_generator(self.random_state, shared)
        return model, Data([x], model, k, rng, units=units, shared=shared), rng

    def _columns(self, X: Any, *, reset: bool = False) -> Any:
        table = self._read(X, reset=reset)
        if isinstance(table, Histograms):
            n_terms = check_count("n_terms", self.n_terms, most=MOST_COLUMNS)
            return project(table, n_terms)[0].reshape(len(table), -1)
        return table

    def _problem(self, data: Data) -> Problem:
        max_ratio = check_number("max_ratio (largest over smallest)", self.max_ratio, 1)
        n_kept = rows_kept(data.n, self.alpha, self.n_clusters)
        check_enough_points(data, n_kept, self.n_clusters)
        return Problem(n_kept, self.n_clusters, min(max_ratio, 1e300))

    def _given_start(self, data: Data) -> Moments:
        init, k = self.init, self.n_clusters
        if hasattr(init, "means_"):
            init = {
                "means": init.means_,
                "covariances": init.covariances_,
                "weights": init.weights_,
            }
        init = init if isinstance(init, Mapping) else {"means": init}
        if "means" not in init or set(init) - {"means", "covariances", "weights"}:
            raise ValueError("init takes 'means', and optionally 'covariances' and 'weights'.")
        unit = data.standard.unit
        means = check_finite("init's means", init["means"], (k, data.p))
        spheres = np.broadcast_to(np.diag(unit**2), (k, data.p, data.p))
        covariances = check_finite(
            "init's covariances", init.get("covariances", spheres), spheres.shape
        )
        weights = check_weights("init's weights", init.get("weights"), k)
        return Moments(weights, data.standard.apply(means), covariances / np.outer(unit, unit))

    def _finish(self, X: Any, data: Data, runner: Runner, best: Start) -> "TClust":
        n_kept = rows_kept(data.n, self.alpha, self.n_clusters)
        ranked, kept, score = self._adopt(data, runner, best, n_kept)
        (centre, unit), (log_weights, means, variances, axes, binding) = (
            data.standard,
            self._clusters,
        )
        self._log_volume = float(np.log(unit).sum())
        self.weights_, self.means_ = np.exp(log_weights), centre + unit * means
        covariances = (axes * variances[:, None, :]) @ axes.mT
        self.covariances_ = (covariances + covariances.mT) / 2 * np.outer(unit, unit)
        self.log_likelihood_ = score - n_kept * self._log_volume
        self.threshold_ = float(self._weakest_kept - self._log_volume)
        self.constraint_binding_ = bool(binding)
        self.n_parameters_ = n_parameters(self._model, self.n_clusters, data.p, self.max_ratio)
        self.bic_ = -2 * self.log_likelihood_ + self.n_parameters_ * math.log(n_kept)
        strongest = gather(ranked.best.max(where=~kept, initial=-np.inf), data.shared).max()
        self._strongest_trimmed = strongest if n_kept < data.n else self._weakest_kept
        self._assignments = self._judged(ranked, kept)
        self.bayes_factors_ = self._assignments.bayes_factors
        self.cluster_centers_: Any = self.means_
        if isinstance(X, Histograms):
            self.cluster_centers_ = wasserstein_means(X, groups_of(self.labels_)).centres
            self.coordinate_names_ = coordinate_names(X.variables, self.n_terms)
        return self

    def _judged(self, ranked: Assignment, kept: np.ndarray) -> strength.Assignments:
        return strength.Assignments(
            np.where(kept, ranked.label, -1),
            np.where(kept, ranked.runner_up, ranked.label),
            strength.bayes_factors(ranked, kept, self._strongest_trimmed),
            self._backend,
        )

    def _scores(self, log_densities: np.ndarray) -> np.ndarray:
        return (
            logsumexp(log_densities, axis=1) if self._model.mixture else log_densities.max(axis=1)
        )

    def predict(self, X: Any) -> np.ndarray:
        """The best cluster of each row, or -1 if it is weaker than the fit's `threshold_`."""
        log_densities = self._log_densities(self._columns(X))
        return np.where(
            self._is_kept(self._scores(log_densities)), log_densities.argmax(axis=1), -1
        )

    def predict_proba(self, X: Any) -> np.ndarray:
        """The posterior probability of each cluster, (n, k), with no trimming."""
        return softmax(self._log_densities(self._columns(X)), axis=1)

    def score_samples(self, X: Any) -> np.ndarray:
        """What each row would add to L: log max_j π_j φ_j(x), or log Σ_j for a mixture."""
        return self._scores(self._log_densities(self._columns(X))) - self._log_volume

    def score(self, X: Any, y: Any = None) -> float:
        """The mean of `score_samples` over the best 1 - alpha of the rows."""
        scores = np.sort(self.score_samples(X))
        return float(scores[int(len(scores) * self.alpha + 1e-9) :].mean())

    def mahalanobis(self, X: Any) -> np.ndarray:
        """The Mahalanobis distance, not squared, from each row to each cluster, (n, k)."""
        distances = np.sqrt(self._squared_distances(self._columns(X)))
        return np.where(self.weights_ > 0, distances, np.inf)

    def assignments(self, X: Any = None) -> strength.Assignments:
        """Labels, second-best clusters and Bayes factors, of the fitted rows or of new ones."""
        check_is_fitted(self, "labels_")
        if X is None:
            return self._assignments
        log_densities = self._log_densities(self._columns(X))
        kept, each = self._is_kept(self._scores(log_densities)), np.arange(len(log_densities))
        label = log_densities.argmax(axis=1)
        best, log_densities[each, label] = log_densities[each, label], -np.inf
        second = log_densities.max(axis=1)
        runner_up = np.where(second > -np.inf, log_densities.argmax(axis=1), -1)
        return self._judged(Assignment(label, best, runner_up, second, None), kept)

    def explain_outliers(self, X: Any) -> Any:
        """Why rows of X are trimmed: a row for each of their variables, largest `share` first.

        Shares split the squared Mahalanobis distance to the unit's best cluster. For histograms
        each is split again into `position`, `size` and `shape`, and `cause` names the largest.
        """
        x, judged = np.asarray(self._columns(X), dtype=float), self.assignments(X)
        rows = np.flatnonzero(judged.labels < 0)
        units = (
            X.units if isinstance(X, Histograms) else object_array(row_names(X) or range(len(x)))
        )[rows]
        clusters = self.means_, self.covariances_
        columns = explanation.explain(
            x[rows], judged.second_best[rows], clusters, self._names, isinstance(X, Histograms)
        )
        return build_frame({"unit": np.repeat(units, len(self._names))} | columns, self._backend)


def _coordinate_units(x: np.ndarray, n_terms: int) -> np.ndarray:
    """Robust spreads, kept from magnifying a coordinate that varies only by rounding."""
    offsets = np.abs(x - np.median(x, axis=0)).reshape(len(x), -1, n_terms)
    whole = robust_spread(offsets.max(axis=2))
    spreads = 1.4826 * np.median(offsets, axis=0)
    return np.maximum(spreads, whole[:, None] / 100).ravel()


def n_parameters(model: Model, k: int, p: int, max_ratio: float) -> float:
    """ν of the information criterion, which grows as the constraint loosens."""
    shared = k * p + (0 if model.equal_weights else k - 1)
    if model.constraint == "common":
        return shared + p * (p + 1) / 2
    rotations = k * p * (p - 1) / 2
    if model.constraint == "eigenvalue":
        return shared + rotations + (k * p - 1) * (1 - 1 / max_ratio) + 1
    return shared + rotations + (k - 1) * (1 - max_ratio ** (-1 / p)) + 1 + k * (p - 1)
