"""The TrimmedKMeans estimator."""

import warnings

import numpy as np
from numpy.typing import ArrayLike
from sklearn.exceptions import ConvergenceWarning

from jhist._device.primitives import Values
from jhist._device.programs import portable
from jhist._device.sharding import gather
from jhist._device.transfer import fetch
from jhist._tables.checks import Seed, check_count, check_finite
from jhist._tables.frames import Table
from jhist.geometry.averages import averages, exact_inertia, group_moments, inertia_about
from jhist.histograms import Histograms
from jhist.trimmed.base import MOST_CLUSTERS, Task, TrimmedEstimator, solve_one
from jhist.trimmed.degeneracy import rows_kept
from jhist.trimmed.families import Model
from jhist.trimmed.parameters import Moments, Problem
from jhist.trimmed.processes import common_generator, common_median
from jhist.trimmed.scaling import variable_spreads
from jhist.trimmed.search.data import with_sample
from jhist.trimmed.space import Parts, Space, parts_of, terms_for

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
        init: ArrayLike | Histograms | None = None,
        n_init: int | str = "auto",
        max_iter: int = 300,
        tol: float = 1e-9,
        random_state: Seed = None,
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

    def _fit(self, X: Histograms | Table, shared: bool) -> None:
        check_count("n_clusters", self.n_clusters, most=MOST_CLUSTERS)
        table, rng = self._read_first(X), common_generator(self.random_state, shared)
        n, p = int(gather(np.array(len(table)), shared).sum()), table.shape[1]
        n_terms = terms_for(n, p) if isinstance(table, Histograms) else 1
        parts, weights = parts_of(table, n_terms), np.ones(p)
        if self.scale or self.adaptive:
            spreads = np.asarray(fetch(variable_spreads(parts.coordinates, p)))
            weights = common_median(spreads, shared) ** -2.0
        given = None if self.init is None else self._given_centres(n_terms)

        self.space_ = Space.of(parts, weights, rng, shared)
        labels = self._fit_in_space(parts, given, rng, shared)
        for _ in range(_REWEIGHTINGS - 1 if self.adaptive else 0):
            given, inertia = self._centres_and_inertia(table, parts, labels, shared)
            self.space_ = Space.of(parts, _adaptive_weights(inertia), rng, shared)
            before, labels = labels, self._fit_in_space(parts, given, rng, shared)
            if gather(_are_equal(before, labels), shared).all():
                break

        fit, self.variable_weights_ = self.record_, self.space_.weights
        self.cluster_centers_: np.ndarray | Histograms
        if isinstance(table, Histograms):
            groups = self._groups(labels)
            centres = averages(table, groups, shared=shared)
            inertia = inertia_about(centres, table, groups, shared=shared).sum(axis=0)
            self.cluster_centers_ = centres.table(table)
            self.inertia_ = float(inertia @ self.variable_weights_)
        else:
            self.cluster_centers_ = fit.means / np.sqrt(self.variable_weights_)
            self.inertia_ = abs(fit.total_score) * self._score_unit
        self._publish(labels)
        if not fit.sizes.all():
            message = (
                f"Only {np.count_nonzero(fit.sizes)} clusters hold rows: too few are distinct."
            )
            warnings.warn(message, ConvergenceWarning, stacklevel=3)

    @property
    def _score_unit(self) -> float:
        """The squared distance that lowers a score by 1."""
        return 2 * float(self.record_.standard.unit[0]) ** 2

    def _given_centres(self, n_terms: int) -> np.ndarray:
        init = self.init
        if self.schema_.histograms != isinstance(init, Histograms):
            raise ValueError("init must be of the data's own kind: Histograms, or an array.")
        if isinstance(init, Histograms):
            init = fetch(parts_of(init.aligned(self.schema_.names), n_terms).coordinates)
        return check_finite(
            "init", np.asarray(init), (self.n_clusters, self.n_features_in_ * n_terms)
        )

    def _fit_in_space(
        self, parts: Parts, given: np.ndarray | None, rng: np.random.Generator, shared: bool
    ) -> Values:
        """Search, or step from the given centres. Sets `record_`, and returns the labels."""
        k, (x, residuals) = self.n_clusters, self.space_.locate(parts)
        data, sample = with_sample([x], _MODEL.family, k, rng, residuals=residuals, shared=shared)
        start = None
        if given is not None:
            means = data.standard.apply(self.space_.locate(Parts(given, None)).coordinates)
            start = Moments(np.ones(k), means, np.ones((k, 1, 1)))
        n_kept = rows_kept(data.n, self.alpha, k)
        problem = Problem(np.array(n_kept), np.array(k), np.array(1.0))
        runner, best = solve_one(Task(data, sample, _MODEL, self.settings(), rng), problem, start)
        return self._adopt(data, runner, best, n_kept).labels

    def _centres_and_inertia(
        self, table: Histograms | Values, parts: Parts, labels: Values, shared: bool
    ) -> tuple[np.ndarray, np.ndarray]:
        """k centres in unweighted coordinates, and each variable's within-cluster inertia."""
        groups = self._groups(labels)
        own = *group_moments(groups, None, parts.coordinates), groups.sizes[:, None]
        means, squares, sizes = gather(own, shared)
        centres = (sizes * means).sum(axis=0) / sizes.sum(axis=0)
        if isinstance(table, Histograms):
            inertia = exact_inertia(table, groups, shared=shared).sum(axis=0)
        else:
            inertia = (squares + sizes * (means - centres) ** 2).sum(axis=(0, 1))
        return np.resize(centres, (self.n_clusters, centres.shape[1])), inertia

    def _located(self, X: Histograms | Table) -> Parts:
        table = self._read(X)
        return self.space_.locate(parts_of(table, self.space_.n_terms))

    def columns(self, X: Histograms | Table) -> Values:
        """Rows as the fit sees them: an ordinary table's own columns, or coordinates."""
        table = self._read(X)
        return self._located(table).coordinates if isinstance(table, Histograms) else table

    def predict(self, X: Histograms | Table) -> np.ndarray:
        """The nearest centre of each row, or -1 if it is farther than any row that the fit kept."""
        x, residuals = self._located(X)
        return np.asarray(self.record_.judge(x, residuals, lambda judged: judged.labels))

    def score_samples(self, X: Histograms | Table) -> np.ndarray:
        """Minus the squared distance from each row to its nearest centre."""
        x, residuals = self._located(X)
        unit = self._score_unit
        return np.asarray(
            self.record_.judge(x, residuals, lambda judged: _times(judged.ranking.score, unit))
        )


@portable()
def _are_equal(a: Values, b: Values) -> Values:
    return (a == b).all()


@portable()
def _times(scores: Values, factor: float) -> Values:
    return scores * factor


def _adaptive_weights(inertia: np.ndarray) -> np.ndarray:
    if not inertia.all():
        raise ValueError(
            f"Variable {inertia.argmin()} does not vary within the clusters, so its adaptive "
            "weight would be infinite. Leave it out, or pass adaptive=False."
        )
    return np.exp(np.log(inertia).mean()) / inertia
