"""The TrimmedKMeans estimator."""

import dataclasses
import warnings
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import csr_array
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import check_is_fitted

from jhist._device.chunks import take_rows
from jhist._device.primitives import Scalar, Values, namespace
from jhist._device.programs import portable
from jhist._device.sharding import gather
from jhist._device.transfer import fetch, fetch_owned
from jhist._tables.checks import Seed, check_choice, check_count, check_finite, check_weights
from jhist._tables.frames import Table
from jhist.diagnosis.doubts import touching_clusters
from jhist.diagnosis.explanation import explanation, side_by_side, wasserstein_parts
from jhist.diagnosis.summary import SCALED, Summary
from jhist.geometry.distances import Centres, Nearest
from jhist.geometry.donors import completed
from jhist.geometry.groups import group_moments, group_weights
from jhist.geometry.inertia import ROUNDING, exact_inertia
from jhist.histograms import Histograms
from jhist.histograms.clusterer import weights_by_name
from jhist.histograms.legendre import by_variable, project
from jhist.metrics.comparison import VariableWeights, variable_weights_of
from jhist.metrics.scaling import scaled_weights, variable_spreads
from jhist.trimmed import remarks
from jhist.trimmed.base import MOST_CLUSTERS, Task, TrimmedEstimator, solve_one
from jhist.trimmed.columns import stand_ins
from jhist.trimmed.concentration import Ranking
from jhist.trimmed.degeneracy import rows_kept
from jhist.trimmed.exact import adaptive_weights, settled
from jhist.trimmed.families import Model
from jhist.trimmed.fit import Solution, adopt
from jhist.trimmed.parameters import Limits, Moments, Problem
from jhist.trimmed.processes import common_generator, common_median
from jhist.trimmed.scaling import Standard, median_spreads
from jhist.trimmed.search.data import Cases, Data, with_sample
from jhist.trimmed.space import Space, terms_for
from jhist.trimmed.weights import spread_rows

_MODEL = Model("k_means", equal_weights=True)
_REWEIGHTINGS = 30
_SHARES_SAMPLE = 2048  # rows that give the variables' shares to about a hundredth
_MEAN_ROUNDING = 1e-29  # of a squared mean: the variance that its last few bits make


class Read(NamedTuple):
    """A `table`, the same with no cell of a histogram missing, and that as unweighted `data`."""

    table: Histograms | Values
    whole: Histograms | Values
    data: Data
    rng: np.random.Generator


class Scatter(NamedTuple):
    """Each cluster's means and variances (k, d) in a sample, in unweighted coordinates."""

    means: np.ndarray
    variances: np.ndarray


class TrimmedKMeans(TrimmedEstimator):
    """k-means that leaves out the rows farthest from their centres.

    On `Histograms` the distance is the Wasserstein distance and the centres are barycentres.

    Parameters
    ----------
    n_clusters : int
        The number of clusters, up to 500.
    alpha : float in [0, 1)
        The share of rows to trim. Exactly ⌊n(1 - alpha)⌋ are kept.
    variable_weights : sequence or dict, optional
        What multiplies each variable's squared distance. Those that a dict does not name weigh 1.
    scale : bool or "mad"
        First divide each variable's distances by their typical size, as `pairwise` does, or by
        their median.
    adaptive : bool
        Weigh each variable by the geometric mean of all within-cluster inertias over its own,
        refitting until the partition settles. It takes no `variable_weights`.
    sampling_noise : "auto" or False
        As in `TClust`. A unit's squared distance then counts times its precision, which averages 1.
    init : array of shape (k, p) or Histograms, optional
        Centres to start from instead of searching.
    n_init : int or "auto"
        The least number of starts. The search goes on while it keeps finding better optima.
    max_iter : int
        The most steps on all rows.
    tol : float
        Stop when a step lowers the inertia by no more than this share.
    random_state : int, Generator or RandomState, optional
        By default it draws from NumPy's global generator.

    Attributes
    ----------
    labels_ : ndarray of shape (n,)
        Clusters from 0 by falling size, and -1 for trimmed rows.
    sizes_ : ndarray of shape (k,)
        The rows in each cluster or, with `sample_weight`, the weight kept.
    cluster_centers_ : ndarray of shape (k, p) or Histograms
        The means, or the barycentres.
    inertia_ : float
        The kept rows' sum of squared distances, under `variable_weights_`.
    variable_weights_, variable_shares_ : ndarray of shape (p,)
        What multiplies each variable's squared distance, scaling included, and its share of the
        kept rows' variance under that.
    noise_records_ : float
        The size of a unit whose sampling noise equals real variation, or 0 if none is allowed for.
    converged_ : bool
        Whether the steps settled within `max_iter`.
    n_iter_ : int
        The steps in the solution's last run.

    Examples
    --------
    >>> x, _ = jhist.datasets.tclust_example(2, 250, random_state=0)
    >>> fit = jhist.TrimmedKMeans(3, alpha=0.1, random_state=0).fit(x)
    >>> fit.cluster_centers_.round().astype(int).tolist()
    [[5, -5], [-5, 5], [5, 5]]
    """

    space_: Space
    scatter_: Scatter | None

    def __init__(
        self,
        n_clusters: int = 2,
        alpha: float = 0.05,
        *,
        variable_weights: VariableWeights = None,
        scale: bool | str = False,
        adaptive: bool = False,
        sampling_noise: bool | str = "auto",
        init: ArrayLike | Histograms | None = None,
        n_init: int | str = "auto",
        max_iter: int = 300,
        tol: float = 1e-9,
        random_state: Seed = None,
    ) -> None:
        self.n_clusters = n_clusters
        self.alpha = alpha
        self.variable_weights = variable_weights
        self.scale = scale
        self.adaptive = adaptive
        self.sampling_noise = sampling_noise
        self.init = init
        self.n_init = n_init
        self.max_iter = max_iter
        self.tol = tol
        self.random_state = random_state

    def _fit(self, X: Histograms | Table, sample_weight: ArrayLike | None, shared: bool) -> None:
        read = self.prepare(X, sample_weight, shared)
        task = self.task(read)
        given = None if self.init is None else self._given_centres()
        self.finish(read, task, self._solution(task, given))

    def prepare(
        self, X: Histograms | Table, sample_weight: ArrayLike | None = None, shared: bool = False
    ) -> Read:
        """Internal. The first stage of `fit`: read the table and weigh its variables."""
        k = check_count("n_clusters", self.n_clusters, most=MOST_CLUSTERS)
        table, rng = self._read_first(X), common_generator(self.random_state, shared)
        sample_weight = weights_by_name(X, sample_weight)
        sizes, whole, n_terms = gather(np.array(len(table)), shared), table, 1
        if isinstance(table, Histograms):
            whole, n_terms = completed(table), terms_for(int(sizes.sum()), table.shape[1])
            if whole is not table:
                # A unit with no cell weighs nothing.
                given = check_weights("sample_weight", fetch(sample_weight), len(table))
                sample_weight = given * ~table.missing.all(axis=1)
        x = self._coordinates(whole, n_terms)
        unscaled = Standard(np.zeros(x.shape[1]), np.ones(x.shape[1]))
        data = Data([x], unscaled, sizes, *self._weights_and_gaps(x, sample_weight, shared))
        weights = self._first_weights(table, data)
        self.space_ = Space(n_terms, weights, widths=self._widths(n_terms))
        precisions = self._allow_for_noise(table, x, n_terms, weights, k, shared)
        return Read(table, whole, dataclasses.replace(data, precisions=precisions), rng)

    def _coordinates(self, table: Histograms | Values, n_terms: int) -> Values:
        if not isinstance(table, Histograms):
            return table
        return project(table, n_terms, categories=self._categories).coordinates

    def _scale(self) -> str:
        return check_choice("scale", self.scale, ("true", "false", "mad"))

    def _first_weights(self, table: Histograms | Values, data: Data) -> np.ndarray:
        scale = self._scale()
        weights = variable_weights_of(self.variable_weights, self.schema_.names)
        if self.adaptive and self.variable_weights is not None:
            raise ValueError("adaptive=True finds its own weights, and takes no variable_weights.")
        if scale == "mad":
            if isinstance(table, Histograms):
                table.require_numbers("scale='mad'")
            rows = stand_ins(data.tables[0], data.weights, data.gaps)
            spreads = np.asarray(fetch(median_spreads(rows, len(weights))))
        elif scale == "true" or self.adaptive:
            copies = None if data.weights is None else data.weights.values * data.weight_unit
            spreads = variable_spreads([table], copies)
        else:
            return weights
        return scaled_weights(weights, common_median(spreads, data.shared), 2)

    def task(self, read: Read) -> Task:
        """Internal. The second stage: the rows under the variables' weights. Sets `space_`."""
        plain, x = read.data, read.data.tables[0]
        self.space_ = dataclasses.replace(self.space_, basis=None).turned(x, read.rng, plain.shared)
        data, sample = with_sample(
            [self.space_.locate(x)],
            _MODEL.family,
            self.n_clusters,
            read.rng,
            shared=plain.shared,
            weights=plain.weights,
            gaps=plain.gaps,
            precisions=plain.precisions,
        )
        return Task(data, sample, _MODEL, self.settings(), read.rng)

    def problem(self, data: Data) -> Problem:
        """Internal. What these options ask of a table."""
        n_kept, k = np.array(rows_kept(data, self.alpha, self.n_clusters)), self.n_clusters
        return Problem(n_kept, np.array(k), Limits(np.array(1.0)), blur=np.zeros(data.p))

    def _solution(self, task: Task, given: np.ndarray | None) -> Solution:
        """By a search, or by steps from centres in unweighted coordinates."""
        start, k = None, self.n_clusters
        if given is not None:
            means = task.data.standard.apply(self.space_.locate(given))
            start = Moments(np.ones(k), means, np.ones((k, 1, 1)))
        return solve_one(task, self.problem(task.data), start)

    def _adopt(self, task: Task, solution: Solution) -> Values:
        """Sets `record_`, and returns the labels."""
        self.record_, numbered = adopt(
            task.data, _MODEL, solution, self.problem(task.data), self.tol
        )
        return numbered.judged.labels

    def finish(self, read: Read, task: Task, solution: Solution) -> "TrimmedKMeans":
        """Internal. The last stage: adapt the weights, take exact steps, and adopt the result."""
        (table, whole, data, _), labels = read, self._adopt(task, solution)
        for _ in range(_REWEIGHTINGS - 1 if self.adaptive else 0):
            given, weights = self._centres_and_weights(whole, data, labels)
            self.space_ = dataclasses.replace(self.space_, weights=weights)
            task = self.task(read)
            before, labels = labels, self._adopt(task, self._solution(task, given))
            if gather(_are_equal(before, labels), data.shared).all():
                break

        weights = self.space_.weights
        if isinstance(table, Histograms):
            adapting = whole if self.adaptive and isinstance(whole, Histograms) else None
            self.record_, labels, self.cluster_centers_, weights = settled(
                table, data, self.record_, labels, weights, adapting, self.settings()
            )
        else:
            self.cluster_centers_ = self._plain_centres(data, labels)
        self.variable_shares_, self.scatter_ = self._sampled(data, labels, weights)
        self.variable_weights_ = weights.copy()
        self.inertia_ = abs(self.record_.total_score) * self.record_.score_unit
        self._publish(labels)
        if not self.sizes_.all():
            message = (
                f"Only {np.count_nonzero(self.sizes_)} clusters hold rows: the rows that are kept "
                "lie on that many points."
            )
            warnings.warn(message, ConvergenceWarning, stacklevel=4)
        return self

    def _plain_centres(self, data: Data, labels: Values) -> np.ndarray:
        """In an ordinary table's own units. A column of no weight has the clusters' means."""
        roots = np.sqrt(self.space_.weights)
        centres = self.record_.means / np.where(roots > 0, roots, 1)
        if roots.all():
            return centres
        means = self._moments(data, labels, centres)[0]
        return np.where(roots > 0, centres, np.resize(means, centres.shape))

    def _sampled(
        self, data: Data, labels: Values, weights: np.ndarray
    ) -> tuple[np.ndarray, Scatter]:
        """The variables' shares, and the scatter."""
        rows = spread_rows(data.n_local, data.weights, _SHARES_SAMPLE)
        x, own = fetch((take_rows(data.tables[0], rows), take_rows(labels, rows)))
        with np.errstate(over="ignore", invalid="ignore"):
            variances = np.ma.masked_invalid(x[own >= 0]).var(axis=0).filled(0)
            parts = by_variable(variances, self._widths(self.space_.n_terms)) * weights
            shares = common_median(parts / (parts.sum() or 1), data.shared)
            return shares, _scatter_of(np.asarray(x), np.asarray(own), self.n_clusters)

    def _given_centres(self) -> np.ndarray:
        init, n_terms = self.init, self.space_.n_terms
        if self.schema_.histograms != isinstance(init, Histograms):
            raise ValueError("init must be of the data's own kind: Histograms, or an array.")
        if isinstance(init, Histograms):
            init = completed(init.aligned(self.schema_.names, self.schema_.kinds))
            init = fetch(self._coordinates(init, n_terms))
        shape = self.n_clusters, int(self._widths(n_terms).sum())
        return check_finite("init", self._by_name(init), shape)

    def _moments(
        self, data: Data, labels: Values, centres: np.ndarray | None
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The means and weights of the clusters in use, and each column's inertia over all rows."""
        groups, x, shared = self._groups(labels), data.tables[0], data.shared
        weights, seen = data.pulls(data.row_weights), np.ones(1)
        if data.gaps:
            x, cells = _completed(x, labels, centres)
            seen = np.sum(gather(cells, shared), axis=0).clip(1) / data.n
        own = *group_moments(groups, weights, x), group_weights(groups, weights)[:, None]
        means, squares, sizes = map(np.asarray, gather(own, shared))
        whole = (sizes * means).sum(axis=0) / sizes.sum(axis=0)
        inertia = (squares + sizes * (means - whole) ** 2).sum(axis=(0, 1)) / seen
        return whole, sizes.sum(axis=0), inertia

    def _centres_and_weights(
        self, table: Histograms | Values, data: Data, labels: Values
    ) -> tuple[np.ndarray, np.ndarray]:
        """k centres in unweighted coordinates, and the variables' adaptive weights."""
        centres, sizes, inertia = self._moments(
            data, labels, self._plain_centres(data, labels) if data.gaps else None
        )
        if isinstance(table, Histograms):
            pulls = data.pulls(data.row_weights)
            inertia = exact_inertia(table, self._groups(labels), pulls, data.shared).sum(axis=0)
        widths, squares = self._widths(self.space_.n_terms), (sizes * centres**2).sum(axis=0)
        is_mean = np.isin(np.arange(len(squares)), np.cumsum(widths) - widths)
        rounding = by_variable(np.where(is_mean, _MEAN_ROUNDING, ROUNDING) * squares, widths)
        every = np.resize(centres, (self.n_clusters, centres.shape[1]))
        return every, adaptive_weights(inertia, rounding)

    def columns(self, X: Histograms | Table) -> Values:
        """Internal. Rows as the fit sees them: an ordinary table's own columns, or coordinates."""
        table = self._read(X)
        if not isinstance(table, Histograms):
            return table
        return self.space_.locate(self._coordinates(completed(table), self.space_.n_terms))

    def completed(self, x: np.ndarray) -> np.ndarray:
        """Internal. A few rows of `columns`, with their nearest centres in their gaps."""
        if not isinstance(self.cluster_centers_, np.ndarray) or not np.isnan(x).any():
            return x
        return np.where(np.isnan(x), self.cluster_centers_[fetch(self._nearest(x).labels)], x)

    def _nearest(self, table: Histograms | Values) -> Nearest:
        if isinstance(table, Histograms) and isinstance(self.cluster_centers_, Histograms):
            found = Centres(self.cluster_centers_).nearest(table, self.variable_weights_)
            return found.under(self._precisions(table))
        fit, cases = self.record_, Cases(self.space_.locate(self._coordinates(table, 1)))
        return fit.judge(cases, lambda judged: _as_nearest(judged.ranking, fit.score_unit))

    def _labels(self, nearest: Nearest) -> np.ndarray:
        return fetch_owned(_within(nearest, -self.record_.least_score * self.record_.score_unit))

    def predict(self, X: Histograms | Table) -> np.ndarray:
        """The nearest centre of each row, or -1 if it is farther than any row that the fit kept.

        Parameters
        ----------
        X : Histograms or table
            Rows with the variables of the fit. Cells may be missing.

        Returns
        -------
        ndarray of shape (m,)
            Labels, as in `labels_`.

        Examples
        --------
        >>> x, _ = jhist.datasets.tclust_example(2, 250, random_state=0)
        >>> fit = jhist.TrimmedKMeans(3, alpha=0.1, random_state=0).fit(x)
        >>> fit.predict([[5, -5], [50, 50]]).tolist()
        [0, -1]
        """
        return self._labels(self._nearest(self._read(X)))

    def score_samples(self, X: Histograms | Table) -> np.ndarray:
        """Minus the squared distance from each row to its nearest centre.

        Parameters
        ----------
        X : Histograms or table
            Rows with the variables of the fit. Cells may be missing.

        Returns
        -------
        ndarray of shape (m,)
            Under `variable_weights_`. Where cells are missing, it is scaled up from those observed.

        Examples
        --------
        >>> x, _ = jhist.datasets.tclust_example(2, 250, random_state=0)
        >>> fit = jhist.TrimmedKMeans(3, alpha=0.1, random_state=0).fit(x)
        >>> fit.score_samples(fit.cluster_centers_ + [3, 0]).round(6).tolist()
        [-9.0, -9.0, -9.0]
        """
        return fetch_owned(_negated(self._nearest(self._read(X)).squares))

    def score(
        self, X: Histograms | Table, y: object = None, sample_weight: ArrayLike | None = None
    ) -> float:
        """Minus the mean squared distance to the nearest centre, of the nearest 1 - α of the rows.

        Parameters
        ----------
        X : Histograms or table
            Rows with the variables of the fit. Cells may be missing.
        y : None
            Ignored.
        sample_weight : array of shape (m,), optional
            The weight of each row. A pandas series with the rows' names is matched to them.

        Returns
        -------
        float
            Higher is better. Like any inertia, it favours more clusters and more trimming.

        Examples
        --------
        >>> x, _ = jhist.datasets.tclust_example(2, 250, random_state=0)
        >>> fit = jhist.TrimmedKMeans(3, alpha=0.1, random_state=0).fit(x)
        >>> round(fit.score(x))
        -5
        """
        squares = -self.score_samples(X)
        order = np.argsort(squares)[: np.count_nonzero(squares < np.inf)]
        given = weights_by_name(X, sample_weight)
        weights = check_weights("sample_weight", given, len(squares))[order]
        room = (1 - self.alpha) * weights.sum() - (np.cumsum(weights) - weights)
        return -float(np.average(squares[order], weights=np.clip(room, 0, weights)))

    def explain_outliers(self, X: Histograms | Table) -> Table:
        """Which variables, and for histograms which aspects, make each trimmed row odd.

        Parameters
        ----------
        X : Histograms or table
            Fitted or new rows. Those that `predict` trims are explained, if they have a cell.

        Returns
        -------
        frame
            A row for each such `unit` and `variable`, largest `share` first. Shares split the
            square of the `distance` to the `nearest_cluster`. `observed` is the row's value, and
            `expected` that of the cluster's centre.

            For histograms those are means, beside `observed_std` and `expected_std`. A share is
            split again into `position`, `size` and `shape`, and `cause` names the largest. For
            unordered categories, the cause is "categories", and the two values are the shares of
            the `category` that differs most.

        Examples
        --------
        >>> x, _ = jhist.datasets.tclust_example(2, 250, random_state=0)
        >>> fit = jhist.TrimmedKMeans(3, alpha=0.1, random_state=0).fit(x)
        >>> why = fit.explain_outliers([[5, 40]]).iloc[0]
        >>> int(why["variable"]), float(why["observed"]), round(why["expected"])
        (1, 40.0, 5)
        """
        table, centres = self._read(X), self.cluster_centers_
        found = fetch(self._nearest(table))
        # A row with nothing observed has nothing to explain.
        rows = np.flatnonzero((self._labels(found) < 0) & (found.squares < np.inf))
        nearest, aspects = np.asarray(found.labels[rows]), None
        if not isinstance(table, Histograms):
            parts = np.nan_to_num(np.asarray(fetch(take_rows(table, rows))) - centres[nearest]) ** 2
        elif len(rows) and isinstance(centres, Histograms):
            parts, aspects = wasserstein_parts(table[rows], nearest, centres)
        else:
            parts, aspects = np.zeros((0, table.shape[1])), np.zeros((0, table.shape[1], 3))
        parts, values = parts * self.variable_weights_, side_by_side(table, rows, centres, nearest)
        columns = explanation(
            parts, aspects, nearest, self.schema_.names, "distance", self._categories > 0, values
        )
        return self._outlier_frame(X, rows, columns)

    def summary(self) -> Summary:
        """The clusters, what sets them apart, what was trimmed, and any doubts.

        Returns
        -------
        Summary
            In a table of over 2,048 rows, its spreads and shares are those of a sample.

        Examples
        --------
        >>> x, _ = jhist.datasets.tclust_example(2, 250, random_state=0)
        >>> fit = jhist.TrimmedKMeans(3, alpha=0.1, random_state=0).fit(x)
        >>> fit.summary().clusters["set_apart_by"].tolist()
        ['low x1, high x0', 'low x0, high x1', 'high x1, high x0']
        """
        check_is_fitted(self)
        spreads, doubts = np.full((len(self.sizes_), self.n_features_in_), np.nan), []
        if self.scatter_:
            (means, variances), widths = self.scatter_, self._widths(self.space_.n_terms)
            factors, spreads = self.variable_weights_.repeat(widths), np.sqrt(variances)
            doubts = touching_clusters(means * np.sqrt(factors), variances * factors)
        notes = [remarks.trimmed_rows(self.labels_, self.schema_, None)]
        if self.adaptive:
            notes.append("Variables were weighed by how little they vary within the clusters.")
        elif self._scale() != "false":
            notes.append(SCALED)
        notes += self._noise_remarks()
        # A cluster that the sample missed altogether has its centre all the same.
        unseen = np.isnan(spreads) & ~np.isnan(spreads).all(axis=1, keepdims=True)
        options, shares = f"α = {self.alpha:.3g}", self.variable_shares_
        return self._summary(options, spreads, unseen, shares, notes, doubts)


def _scatter_of(x: np.ndarray, labels: np.ndarray, k: int) -> Scatter:
    """NaN where a cluster has fewer than two cells."""
    x, labels = x[labels >= 0], labels[labels >= 0]
    members = csr_array((np.ones(len(x)), (labels, np.arange(len(x)))), (k, len(x)))
    counts = members @ ~np.isnan(x)
    means = members @ np.nan_to_num(x) / counts
    variances = members @ np.nan_to_num(x - means[labels]) ** 2 / counts
    return Scatter(means, np.where(counts > 1, variances, np.nan))


@portable()
def _completed(x: Values, labels: Values, centres: Values) -> tuple[Values, Values]:
    """Rows with their centres in their gaps, and how many kept rows have each column."""
    gaps = namespace(x).isnan(x)
    seen = (~gaps & (labels >= 0)[:, None]).sum(axis=0)
    return namespace(x).where(gaps, centres[labels], x), seen


@portable()
def _are_equal(a: Values, b: Values) -> Scalar:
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
