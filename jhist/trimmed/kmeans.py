"""The TrimmedKMeans estimator."""

import warnings

import numpy as np
from numpy.typing import ArrayLike
from sklearn.exceptions import ConvergenceWarning

from jhist._device.primitives import Values, namespace
from jhist._device.programs import portable
from jhist._device.sharding import gather
from jhist._device.transfer import fetch, fetch_owned
from jhist._tables.checks import Seed, check_count, check_finite
from jhist._tables.frames import Table
from jhist.geometry.distances import Centres, Nearest
from jhist.geometry.groups import group_moments, group_weights
from jhist.geometry.inertia import ROUNDING, exact_inertia
from jhist.histograms import Histograms
from jhist.trimmed.base import MOST_CLUSTERS, Task, TrimmedEstimator, solve_one
from jhist.trimmed.columns import stand_ins
from jhist.trimmed.concentration import Ranking
from jhist.trimmed.degeneracy import rows_kept
from jhist.trimmed.exact import adaptive_weights, settled
from jhist.trimmed.families import Model
from jhist.trimmed.fit import adopt
from jhist.trimmed.parameters import Limits, Moments, Problem
from jhist.trimmed.processes import common_generator, common_median
from jhist.trimmed.scaling import Standard, variable_spreads
from jhist.trimmed.search.data import Data, with_sample
from jhist.trimmed.space import Space, coordinates_of, terms_for

_MODEL = Model("k_means", equal_weights=True)
_REWEIGHTINGS = 30
_MEAN_ROUNDING = 1e-29  # of a squared mean: the variance that its last few bits make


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

    space_: Space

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

    def _fit(self, X: Histograms | Table, sample_weight: ArrayLike | None, shared: bool) -> None:
        check_count("n_clusters", self.n_clusters, most=MOST_CLUSTERS)
        table, rng = self._read_first(X), common_generator(self.random_state, shared)
        sizes, p = gather(np.array(len(table)), shared), table.shape[1]
        n_terms = terms_for(int(sizes.sum()), p) if isinstance(table, Histograms) else 1
        x, weights = coordinates_of(table, n_terms), np.ones(p)
        unscaled = Standard(np.zeros(x.shape[1]), np.ones(x.shape[1]))
        data = Data([x], unscaled, sizes, *self._weights_and_gaps(x, sample_weight, shared))
        if self.scale or self.adaptive:
            spreads = np.asarray(fetch(variable_spreads(stand_ins(x, data.weights, data.gaps), p)))
            weights = common_median(spreads, shared) ** -2.0
        given = None if self.init is None else self._given_centres(n_terms)

        labels = self._fit_under(weights, data, given, rng)
        for _ in range(_REWEIGHTINGS - 1 if self.adaptive else 0):
            given, weights = self._centres_and_weights(table, data, labels)
            before, labels = labels, self._fit_under(weights, data, given, rng)
            if gather(_are_equal(before, labels), shared).all():
                break

        self.cluster_centers_: np.ndarray | Histograms
        if isinstance(table, Histograms):
            self.record_, labels, self.cluster_centers_, weights = settled(
                table, data, self.record_, labels, weights, self.adaptive, self.settings()
            )
        else:
            self.cluster_centers_ = self.record_.means / np.sqrt(weights)
        self.variable_weights_ = weights.copy()
        self.inertia_ = abs(self.record_.total_score) * self.record_.score_unit
        self._publish(labels)
        if not self.sizes_.all():
            message = (
                f"Only {np.count_nonzero(self.sizes_)} clusters hold rows: the rows that are kept "
                "lie on that many points."
            )
            warnings.warn(message, ConvergenceWarning, stacklevel=3)

    def _given_centres(self, n_terms: int) -> np.ndarray:
        init = self.init
        if self.schema_.histograms != isinstance(init, Histograms):
            raise ValueError("init must be of the data's own kind: Histograms, or an array.")
        if isinstance(init, Histograms):
            init = fetch(coordinates_of(init.aligned(self.schema_.names), n_terms))
        return check_finite(
            "init", self._by_name(init), (self.n_clusters, self.n_features_in_ * n_terms)
        )

    def _fit_under(
        self, weights: np.ndarray, plain: Data, given: np.ndarray | None, rng: np.random.Generator
    ) -> Values:
        """Search under the variables' weights, or step from the given centres.

        Sets `space_` and `record_`, and returns the labels.
        """
        k, x, shared = self.n_clusters, plain.tables[0], plain.shared
        self.space_ = Space.of(x, weights, rng, shared)
        located, family = [self.space_.locate(x)], _MODEL.family
        data, sample = with_sample(
            located, family, k, rng, shared=shared, weights=plain.weights, gaps=plain.gaps
        )
        start = None
        if given is not None:
            means = data.standard.apply(self.space_.locate(given))
            start = Moments(np.ones(k), means, np.ones((k, 1, 1)))
        n_kept = np.array(rows_kept(data, self.alpha, k))
        problem = Problem(n_kept, np.array(k), Limits(np.array(1.0)), blur=np.zeros(data.p))
        solution = solve_one(Task(data, sample, _MODEL, self.settings(), rng), problem, start)
        self.record_, numbered = adopt(data, _MODEL, solution, problem, self.tol)
        return numbered.judged.labels

    def _centres_and_weights(
        self, table: Histograms | Values, data: Data, labels: Values
    ) -> tuple[np.ndarray, np.ndarray]:
        """k centres in unweighted coordinates, and the variables' adaptive weights."""
        groups, x, shared = self._groups(labels), data.tables[0], data.shared
        weights, seen = data.row_weights, np.ones(1)
        if data.gaps:
            x, cells = _completed(x, labels, self.record_.means / np.sqrt(self.space_.weights))
            seen = np.sum(gather(cells, shared), axis=0).clip(1) / data.n
        own = *group_moments(groups, weights, x), group_weights(groups, weights)[:, None]
        means, squares, sizes = gather(own, shared)
        centres = (sizes * means).sum(axis=0) / sizes.sum(axis=0)
        if isinstance(table, Histograms):
            inertia = exact_inertia(table, groups, weights, shared).sum(axis=0)
        else:
            inertia = (squares + sizes * (means - centres) ** 2).sum(axis=(0, 1)) / seen
        by_variable = (sizes.sum(axis=0) * centres**2).sum(axis=0).reshape(len(inertia), -1)
        rounding = _MEAN_ROUNDING * by_variable[:, 0] + ROUNDING * by_variable[:, 1:].sum(axis=1)
        every = np.resize(centres, (self.n_clusters, centres.shape[1]))
        return every, adaptive_weights(inertia, rounding)

    def columns(self, X: Histograms | Table) -> Values:
        """Rows as the fit sees them: an ordinary table's own columns, or coordinates."""
        table = self._read(X)
        if not isinstance(table, Histograms):
            return table
        return self.space_.locate(coordinates_of(table, self.space_.n_terms))

    def completed(self, x: np.ndarray) -> np.ndarray:
        roots = np.sqrt(self.variable_weights_)
        return np.where(np.isnan(x), self.record_.completed(x * roots) / roots, x)

    def _nearest(self, X: Histograms | Table) -> Nearest:
        table, fit = self._read(X), self.record_
        if isinstance(table, Histograms) and isinstance(self.cluster_centers_, Histograms):
            return Centres(self.cluster_centers_).nearest(table, self.variable_weights_)
        x = self.space_.locate(coordinates_of(table, 1))
        return fit.judge(x, lambda judged: _as_nearest(judged.ranking, fit.score_unit))

    def predict(self, X: Histograms | Table) -> np.ndarray:
        """The nearest centre of each row, or -1 if it is farther than any row that the fit kept."""
        nearest, fit = self._nearest(X), self.record_
        return fetch_owned(_within(nearest, -fit.least_score * fit.score_unit))

    def score_samples(self, X: Histograms | Table) -> np.ndarray:
        """Minus the squared distance from each row to its nearest centre.

        Where cells are missing, it is scaled up from those observed.
        """
        return fetch_owned(_negated(self._nearest(X).squares))


@portable()
def _completed(x: Values, labels: Values, centres: Values) -> tuple[Values, Values]:
    """Rows with their centres in their gaps, and how many kept rows have each column."""
    gaps = namespace(x).isnan(x)
    seen = (~gaps & (labels >= 0)[:, None]).sum(axis=0)
    return namespace(x).where(gaps, centres[labels], x), seen


@portable()
def _are_equal(a: Values, b: Values) -> Values:
    return (a == b).all()


@portable()
def _as_nearest(ranking: Ranking, score_unit: float) -> Nearest:
    return Nearest(ranking.label, -ranking.score * score_unit)


@portable()
def _within(nearest: Nearest, farthest: float) -> Values:
    labels = namespace(*nearest).where(nearest.squares <= farthest, nearest.labels, -1)
    return labels.astype(np.int64)


@portable()
def _negated(values: Values) -> Values:
    return -values
