"""The TClust estimator."""

import math
from collections.abc import Mapping

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils.validation import check_is_fitted

from jhist._device.chunks import take_rows
from jhist._device.primitives import Values, namespace, pick
from jhist._device.programs import portable
from jhist._device.transfer import Stored, fetch
from jhist._tables.checks import (
    Seed,
    check_choice,
    check_count,
    check_finite,
    check_number,
    check_weights,
)
from jhist._tables.frames import Table, backend_of, build_frame, object_array, reordering, row_names
from jhist.diagnosis.explanation import explain
from jhist.diagnosis.strength import Assignments, StoredStrength, Strength, strength_of
from jhist.geometry.averages import averages
from jhist.geometry.coordinates import coordinate_names
from jhist.geometry.legendre import project
from jhist.histograms import Histograms
from jhist.histograms.clusterer import row_labels
from jhist.trimmed.base import MOST_CLUSTERS, Task, TrimmedEstimator, solve_one
from jhist.trimmed.concentration import rank_clusters
from jhist.trimmed.degeneracy import check_enough_points, rows_kept
from jhist.trimmed.families import CONSTRAINTS, Model
from jhist.trimmed.fit import Judged, Solution
from jhist.trimmed.parameters import Moments, Problem
from jhist.trimmed.processes import common_generator
from jhist.trimmed.scaling import Standard, coordinate_spreads, variable_spreads
from jhist.trimmed.search.data import Data, with_sample

MOST_COLUMNS = 500
_LARGEST_RATIO = 1e300  # stands for an infinite one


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
        init: "ArrayLike | Mapping[str, ArrayLike] | TClust | None" = None,
        n_init: int | str = "auto",
        max_iter: int = 300,
        tol: float = 1e-9,
        random_state: Seed = None,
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

    def _fit(self, X: Histograms | Table, shared: bool) -> None:
        task = self.prepare(X, shared)
        problem = self.problem(task.data.n)
        check_enough_points(task.data, task.sample, pick(problem, None))
        given = None if self.init is None else self._given_start(task.data)
        solution = solve_one(task, problem, given)
        self.finish(X if isinstance(X, Histograms) else None, task.data, task.model, solution)

    def prepare(self, X: Histograms | Table, shared: bool = False) -> Task:
        """The first stage of `fit`, which grids share: check the options and read the table."""
        mixture = check_choice("assignment", self.assignment, ("hard", "mixture")) == "mixture"
        constraint = check_choice("constraint", self.constraint, CONSTRAINTS)
        model = Model(constraint, bool(self.equal_weights), mixture)
        k = check_count("n_clusters", self.n_clusters, most=MOST_CLUSTERS)
        x = self._coordinates(self._read_first(X))
        if x.shape[1] > MOST_COLUMNS:
            raise ValueError(
                f"TClust fits full covariances to at most {MOST_COLUMNS} columns, got "
                f"{x.shape[1]:,}. Reduce them (or n_terms), or use TrimmedKMeans."
            )
        rng = common_generator(self.random_state, shared)
        data, sample = with_sample([x], model.family, k, rng, units=self._units(x), shared=shared)
        return Task(data, sample, model, self.settings(), rng)

    def _units(self, x: Values) -> np.ndarray | None:
        scale = check_choice("scale", self.scale, ("true", "false", "auto"))
        if self.schema_.histograms and scale != "false":
            return np.asarray(fetch(coordinate_spreads(x, self.n_terms)))
        return np.asarray(fetch(variable_spreads(x, x.shape[1]))) if scale == "true" else None

    def _coordinates(self, table: Histograms | Values) -> Values:
        if not isinstance(table, Histograms):
            return table
        return project(table, check_count("n_terms", self.n_terms, most=MOST_COLUMNS)).coordinates

    def columns(self, X: Histograms | Table) -> Values:
        """Rows as the fit sees them: an ordinary table's own columns, or coordinates."""
        return self._coordinates(self._read(X))

    def problem(self, n: int) -> Problem:
        """What these options ask of n rows."""
        max_ratio = check_number("max_ratio (largest over smallest)", self.max_ratio, 1)
        numbers = (
            rows_kept(n, self.alpha, self.n_clusters),
            self.n_clusters,
            min(max_ratio, _LARGEST_RATIO),
        )
        return Problem(*map(np.asarray, numbers))

    def _given_start(self, data: Data) -> Moments:
        init, k = self.init, self.n_clusters
        if isinstance(init, TClust):
            check_is_fitted(init)
            order = reordering(init.schema_.names.tolist(), self.schema_.names.tolist())
            blocks = np.arange(init.means_.shape[1]).reshape(init.n_features_in_, -1)
            columns = blocks[slice(None) if order is None else order].ravel()
            init = {
                "means": init.means_[:, columns],
                "covariances": init.covariances_[:, columns[:, None], columns],
                "weights": init.weights_,
            }
        elif hasattr(init, "means_"):
            init = {name: getattr(init, f"{name}_") for name in ("means", "covariances", "weights")}
        given = init if isinstance(init, Mapping) else {"means": init}
        if "means" not in given or set(given) - {"means", "covariances", "weights"}:
            raise ValueError("init takes 'means', and optionally 'covariances' and 'weights'.")
        unit = data.standard.unit
        means = check_finite("init's means", self._by_name(given["means"]), (k, data.p))
        spheres = np.broadcast_to(np.diag(unit**2), (k, data.p, data.p))
        covariances = check_finite(
            "init's covariances", given.get("covariances", spheres), spheres.shape
        )
        weights = check_weights("init's weights", given.get("weights"), k)
        return Moments(weights, data.standard.apply(means), covariances / np.outer(unit, unit))

    def finish(
        self, h: Histograms | None, data: Data, model: Model, solution: Solution
    ) -> "TClust":
        """The last stage of `fit`, which grids share: take a solution as the fit."""
        n_kept = rows_kept(data.n, self.alpha, self.n_clusters)
        judged, fit = self._adopt(data, model, solution, n_kept), self.record_
        self.weights_ = np.exp(fit.clusters.log_weights)
        self.means_, self.covariances_ = fit.means, fit.covariances
        self.log_likelihood_ = fit.total_score - n_kept * fit.log_volume
        self.threshold_ = fit.weakest_kept - fit.log_volume
        self.constraint_binding_ = bool(fit.clusters.binding)
        self.n_parameters_ = fit.model.n_parameters(self.n_clusters, data.p, self.max_ratio)
        self.bic_ = -2 * self.log_likelihood_ + self.n_parameters_ * math.log(n_kept)
        self.strength_ = StoredStrength(*map(Stored, self._strength(judged)))
        self.cluster_centers_: np.ndarray | Histograms = self.means_
        if h is not None:
            self.cluster_centers_ = averages(
                h, self._groups(judged.labels), shared=data.shared
            ).table(h)
            self.coordinate_names_ = coordinate_names(h.variables, self.n_terms)
        self._publish(judged.labels)
        return self

    def _strength(self, judged: Judged) -> Strength:
        label, best, runner_up, second, _ = judged.ranking
        return strength_of(judged.labels, label, best, runner_up, second, self.record_.weakest_best)

    @property
    def bayes_factors_(self) -> np.ndarray:
        return self.strength_.bayes_factors.host

    def predict(self, X: Histograms | Table) -> np.ndarray:
        """The best cluster of each row, or -1 if it is weaker than the fit's `threshold_`."""
        x = self.columns(X)
        return np.asarray(self.record_.judge(x, lambda judged: judged.labels))

    def predict_proba(self, X: Histograms | Table) -> np.ndarray:
        """The posterior probability of each cluster, (n, k), with no trimming."""
        x, fit = self.columns(X), self.record_
        peaks = fit.model.family.log_peaks(fit.clusters)
        return np.asarray(fit.map_distances(x, lambda squares: _posteriors(squares, peaks)))

    def score_samples(self, X: Histograms | Table) -> np.ndarray:
        """What each row would add to L: log max_j π_j φ_j(x), or log Σ_j for a mixture."""
        x, fit = self.columns(X), self.record_
        return np.asarray(fit.judge(x, lambda judged: _less(judged.ranking.score, fit.log_volume)))

    def score(self, X: Histograms | Table, y: object = None) -> float:
        """The mean log density of all the rows, for comparing options on rows held out.

        The clusters hold 1 - alpha of the density, and a broad Cauchy distribution the rest.
        """
        x, fit = self.columns(X), self.record_
        peaks = fit.model.family.log_peaks(fit.clusters)
        clustered = fit.map_distances(x, lambda squares: _mixed(squares, peaks), fetched=False)
        found = _mean_log_density(clustered, x, fit.standard, float(self.alpha))
        return float(fetch(found)) - fit.log_volume

    def mahalanobis(self, X: Histograms | Table) -> np.ndarray:
        """The Mahalanobis distance, not squared, from each row to each cluster, (n, k)."""
        x, live = self.columns(X), self.weights_ > 0
        return np.asarray(self.record_.map_distances(x, lambda squares: _roots(squares, live)))

    def assignments(self, X: Histograms | Table = None) -> Assignments:
        """Labels, second-best clusters and Bayes factors, of the fitted rows or of new ones."""
        check_is_fitted(self)
        if X is None:
            second_best, factors = (stored.host.copy() for stored in self.strength_)
            schema = self.schema_
            return Assignments(
                self.labels_.copy(), second_best, factors, schema.backend, schema.rows
            )
        backend = X.backend if isinstance(X, Histograms) else backend_of(X)
        return Assignments(
            *self._decisions(self.columns(X)), backend or self.schema_.backend, row_labels(X)
        )

    def _decisions(self, x: Values) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The labels, second-best clusters and Bayes factors of new rows."""
        found = self.record_.judge(x, lambda judged: (judged.labels, *self._strength(judged)))
        labels, second_best, factors = map(np.asarray, found)
        return labels, second_best, factors

    def explain_outliers(self, X: Histograms | Table) -> Table:
        """Why rows of X are trimmed: a row for each of their variables, largest `share` first.

        Shares split the squared Mahalanobis distance to the unit's best cluster. For histograms
        each is split again into `position`, `size` and `shape`, and `cause` names the largest.
        """
        x, schema = self.columns(X), self.schema_
        labels, second_best, _ = self._decisions(x)
        rows = np.flatnonzero(labels < 0)
        names = X.units if isinstance(X, Histograms) else row_names(X)
        units = object_array(rows.tolist() if names is None else [names[row] for row in rows])
        outliers = np.asarray(fetch(take_rows(x, rows)))
        clusters = self.means_, self.covariances_
        columns = explain(outliers, second_best[rows], clusters, schema.names, schema.histograms)
        return build_frame({"unit": np.repeat(units, len(schema.names))} | columns, schema.backend)


@portable()
def _less(scores: Values, amount: float) -> Values:
    return scores - amount


@portable()
def _posteriors(squares: Values, peaks: Values) -> Values:
    logs = peaks[:, None] - squares / 2
    odds = namespace(squares).exp(logs - logs.max(axis=0))
    return (odds / odds.sum(axis=0)).T


@portable()
def _roots(squares: Values, live: Values) -> Values:
    xp = namespace(squares)
    return xp.where(live, xp.sqrt(squares).T, np.inf)


@portable()
def _mixed(squares: Values, peaks: Values) -> Values:
    return rank_clusters(peaks[:, None] - squares / 2, mixture=True).score


@portable()
def _mean_log_density(clustered: Values, x: Values, standard: Standard, alpha: float) -> Values:
    xp, half = namespace(x), (x.shape[1] + 1) / 2
    radii = xp.square(standard.apply(x)).sum(axis=1)
    cauchy = math.lgamma(half) - half * (math.log(math.pi) + xp.log1p(radii))
    return xp.logaddexp(xp.log1p(-alpha) + clustered, xp.log(alpha) + cauchy).mean()
