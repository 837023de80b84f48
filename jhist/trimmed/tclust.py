"""The TClust estimator."""

import copy
import math
from collections.abc import Mapping

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils.validation import check_is_fitted

from jhist._device.primitives import Values, pick
from jhist._device.transfer import Stored, fetch
from jhist._tables.checks import (
    Seed,
    check_choice,
    check_count,
    check_finite,
    check_flag,
    check_number,
    check_weights,
    is_auto,
)
from jhist._tables.frames import Table, reordering
from jhist.diagnosis.strength import StoredStrength
from jhist.geometry.averages import averages
from jhist.geometry.coordinates import coordinate_names
from jhist.histograms import Histograms
from jhist.histograms.clusterer import weights_by_name
from jhist.histograms.legendre import by_variable
from jhist.metrics.scaling import variable_spreads
from jhist.trimmed import remarks
from jhist.trimmed.base import MOST_CLUSTERS, Task, devices_for, solve_one
from jhist.trimmed.columns import Scaling, column_ranges, condition_number, scaling_of, stand_ins
from jhist.trimmed.degeneracy import check_enough_points, rows_kept
from jhist.trimmed.families import CONSTRAINTS, Family, Model
from jhist.trimmed.fit import Solution, adopt, information_criterion, log_likelihood
from jhist.trimmed.gaussian import GaussianClusters
from jhist.trimmed.long_tails import compression_of
from jhist.trimmed.parameters import SHAPE_RATIO, USUAL_RANK, Limits, Moments, Problem
from jhist.trimmed.processes import common_generator, common_median
from jhist.trimmed.scaling import coordinate_spreads, median_spreads
from jhist.trimmed.search.data import Data, sample_of, with_sample
from jhist.trimmed.tails import Tails
from jhist.trimmed.training import Training
from jhist.trimmed.weights import RowWeights

_LARGEST_RATIO = 1e300  # stands for an infinite one
_STEERING_ROWS = 256  # a start that is given needs no real sample
_MOST_REWEIGHTINGS = 6
# An estimate stands unless the next is under this share of it. Small falls come of noise that the
# clusters have taken in, and would go on.
_SETTLED = 0.6
_ROUNDING = 1e-6  # of a row; an excess this small does not trim another


class TClust(GaussianClusters):
    """Robust Gaussian clustering that trims the least likely rows.

    Fits an ordinary table, or `Histograms` through their Wasserstein coordinates. It takes up to
    500 columns or coordinates, and 2,000 if diagonal or spherical. A fit keeps its rows.

    Parameters
    ----------
    n_clusters : int
        The most clusters to use, up to 500. With free weights some may stay empty.
    alpha : float in [0, 1)
        The share of rows to trim. Exactly ⌊n(1 - alpha)⌋ are kept.
    max_ratio : float
        The bound on the ratio of eigenvalues, or of determinants: at least 1. float64 resolves
        eigenvalue ratios up to 1e14.
    constraint : {"eigenvalue", "determinant", "common", "low_rank", "diagonal", "spherical"}
        The family of covariances.
    max_shape_ratio : float or "auto"
        For "determinant" and "common", the bound on one cluster's own ratio of eigenvalues: R's
        `cshape`. "auto" only keeps a cluster from lying flat, and with `scale=False` is 1e10.
    rank : int
        For "low_rank", the long axes of each cluster.
    equal_weights : bool
        Fix every cluster's weight at 1/k.
    assignment : {"hard", "mixture"}
        Score a row by its best cluster's density, or by the sum over all clusters.
    scale : "auto", bool or "mad"
        True applies the constraint to columns divided by their spreads, takes the cells of coarse
        columns for intervals, and ignores constant ones. "auto" does so too, but does not divide
        columns that are already alike. "mad" only divides by median absolute deviations, and False
        is R's model. Results stay in the data's own units. Histograms are scaled as by `pairwise`,
        unless it is False, or "mad" for a scale for each coordinate.
    n_terms : int
        Wasserstein coordinates for each variable of a table of histograms.
    compress_tails : bool
        For histograms, first draw in the tails of variables that have long ones, by asinh. `means_`
        and `covariances_` are then of those values, and `cluster_centers_` of the data's own.
    sampling_noise : "auto" or False
        For histograms whose `sample_sizes` differ much, let small units lie farther from their
        clusters and count for less in them.
    init : array of shape (k, p), dict or TClust, optional
        Start from there instead of searching: means, a dict of "means" and perhaps "covariances"
        and "weights", or a fitted estimator.
    n_init : int or "auto"
        The least number of starts. The search goes on while it keeps finding better optima.
    max_iter : int
        The most concentration steps on all rows.
    tol : float
        Stop when a step gains no more log-likelihood than this for each row kept.
    random_state : int, Generator or RandomState, optional
        By default it draws from NumPy's global generator.

    Attributes
    ----------
    labels_ : ndarray of shape (n,)
        Clusters from 0 by falling size, and -1 for trimmed rows.
    sizes_ : ndarray of shape (k,)
        The rows in each cluster or, with `sample_weight`, the weight kept.
    weights_, means_, covariances_ : ndarray
        The parameters: (k,), (k, p) and (k, p, p). Empty clusters come last, with weight 0.
    coordinate_names_ : sequence of str
        For histograms, the names of the columns of those.
    cluster_centers_ : ndarray of shape (k, p) or Histograms
        The means. For histograms, the barycentres of the clusters in use.
    log_likelihood_, bic_, n_parameters_ : float
        The objective L, the criterion -2L + ν log h for h rows kept, and ν.
    bayes_factors_ : ndarray of shape (n,)
        The strength of each decision. See `assignments`.
    threshold_ : float
        The `score_samples` value of the weakest row kept.
    constraint_binding_ : bool
        Whether the constraint changed the covariances.
    unconstrained_ratio_ : float
        The ratio that the clusters' rows would have without it.
    alpha_, max_shape_ratio_ : float
        The values used.
    contamination_ : float
        The estimated share of outliers, in a fit from `reweighted`.
    scaled_ : bool
        Whether the columns were scaled. `scaling_remarks` says in words what was done.
    scale_, resolution_ : ndarray of shape (p,)
        What each column was divided by (infinity if it was ignored), and the width of the
        intervals that its cells were taken for.
    variable_shares_ : ndarray
        Each variable's share of the kept rows' variance, after scaling.
    compressed_ : ndarray
        The variables whose tails were drawn in.
    noise_records_ : float
        The size of a unit whose sampling noise equals real variation, or 0 if none is allowed for.
    converged_ : bool
        Whether the steps settled within `max_iter`.
    n_iter_ : int
        The steps in the solution's last run.

    Examples
    --------
    >>> x, _ = jhist.datasets.tclust_example(2, 250, random_state=0)
    >>> fit = jhist.TClust(3, alpha=0.1, random_state=0).fit(x)
    >>> fit.sizes_.tolist()
    [76, 75, 74]
    >>> fit.predict([[5, 5], [50, 50]]).tolist()
    [0, -1]
    """

    def __init__(
        self,
        n_clusters: int = 2,
        alpha: float = 0.05,
        max_ratio: float = 12.0,
        *,
        constraint: str = "eigenvalue",
        max_shape_ratio: float | str = "auto",
        rank: int = USUAL_RANK,
        equal_weights: bool = False,
        assignment: str = "hard",
        scale: bool | str = "auto",
        n_terms: int = 4,
        compress_tails: bool = False,
        sampling_noise: bool | str = "auto",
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
        self.max_shape_ratio = max_shape_ratio
        self.rank = rank
        self.equal_weights = equal_weights
        self.assignment = assignment
        self.scale = scale
        self.n_terms = n_terms
        self.compress_tails = compress_tails
        self.sampling_noise = sampling_noise
        self.init = init
        self.n_init = n_init
        self.max_iter = max_iter
        self.tol = tol
        self.random_state = random_state

    def _fit(self, X: Histograms | Table, sample_weight: ArrayLike | None, shared: bool) -> None:
        task = self.prepare(X, sample_weight, shared)
        problem = self.problem(task.data)
        check_enough_points(task.data, task.sample, pick(problem, None))
        given = None if self.init is None else self._given_start(task.data)
        solution = solve_one(task, problem, given)
        self.finish(Training.of(task.data, X), solution)

    def model(self) -> Model:
        """Internal. The options that select a compiled program."""
        mixture = check_choice("assignment", self.assignment, ("hard", "mixture")) == "mixture"
        constraint = check_choice("constraint", self.constraint, CONSTRAINTS)
        return Model(constraint, bool(self.equal_weights), mixture)

    def prepare(
        self, X: Histograms | Table, sample_weight: ArrayLike | None = None, shared: bool = False
    ) -> Task:
        """Internal. The first stage of `fit`: check the options and read the table."""
        model, k = self.model(), check_count("n_clusters", self.n_clusters, most=MOST_CLUSTERS)
        table, sample_weight = self._read_first(X), weights_by_name(X, sample_weight)
        if isinstance(table, Histograms):
            table.require_every_variable()
            if check_flag("compress_tails", self.compress_tails):
                self.compression_ = compression_of(table, shared)
        table = self._compressed(table)
        x = self._coordinates(table)
        if x.shape[1] > model.family.most_columns:
            raise ValueError(
                f"constraint={model.constraint!r} fits at most {model.family.most_columns:,} "
                f"columns, got {x.shape[1]:,}. Reduce them (or n_terms), or use a diagonal or "
                "spherical constraint or TrimmedKMeans, which take more."
            )
        weights, gaps = self._weights_and_gaps(x, sample_weight, shared)
        self.scaling_ = self._scaling(table, x, weights, gaps, shared)
        if not self.scaling_.used.all():
            self.constants_ = column_ranges(x, weights, shared)[0]
            x = self.scaling_.select(x)
            weights, gaps = self._weights_and_gaps(x, sample_weight, shared)
        precisions = None
        if isinstance(table, Histograms):
            widths, units = self._widths(self.n_terms), self.scaling_.units
            by_column = np.ones(x.shape[1]) if units is None else units**-2.0
            factors = by_variable(by_column, widths) / widths
            precisions = self._allow_for_noise(table, x, self.n_terms, factors, k, shared)
        rng = common_generator(self.random_state, shared)
        data, sample = with_sample(
            [x],
            model.family,
            k,
            rng,
            units=self.scaling_.units,
            shared=shared,
            weights=weights,
            gaps=gaps,
            precisions=precisions,
        )
        self.settle_shape_ratio(sample)
        return Task(data, sample, model, self.settings(), rng)

    def _scale(self) -> str:
        return check_choice("scale", self.scale, ("auto", "true", "false", "mad"))

    def _scaling(
        self,
        table: Histograms | Values,
        x: Values,
        weights: RowWeights | None,
        gaps: bool,
        shared: bool,
    ) -> Scaling:
        scale, p = self._scale(), x.shape[1]
        if scale == "false":
            return Scaling.given(p)
        if not isinstance(table, Histograms):
            if scale == "mad":
                return Scaling.given(p, fetch(median_spreads(stand_ins(x, weights, gaps), p)))
            return scaling_of(x, weights, scale == "true", shared)
        if scale == "mad":
            table.require_numbers("scale='mad'")
            return Scaling.given(
                p, fetch(coordinate_spreads(stand_ins(x, weights, gaps), self.n_terms))
            )
        spreads = variable_spreads([table], None if weights is None else weights.values)
        return Scaling.given(p, common_median(spreads, shared).repeat(self._widths(self.n_terms)))

    def coarse_steps(self, sample: Data) -> np.ndarray:
        """Internal. The columns' steps, even where they were alike and so were left as they are."""
        if self._scale() != "auto" or self.scaling_.units is not None:
            return self.scaling_.steps
        found = scaling_of(sample.tables[0], sample.weights, always=True, shared=False)
        return found.widened(found.steps, 0)

    def usual_shape_ratio(self, family: Family, sample: Data) -> float:
        """Internal. What `max_shape_ratio="auto"` stands for."""
        if not family.bounds_shapes or self._scale() == "false":
            return SHAPE_RATIO
        own = condition_number(np.asarray(sample.standard.apply(sample.pilot())))
        return family.usual_shape_ratio(float(common_median(np.array(own), sample.shared)))

    def settle_shape_ratio(self, sample: Data) -> None:
        """Internal. Set `max_shape_ratio_`, which may depend on the table."""
        family = self.model().family
        if is_auto("max_shape_ratio", self.max_shape_ratio):
            self.max_shape_ratio_ = self.usual_shape_ratio(family, sample)
        elif family.bounds_shapes:
            self.max_shape_ratio_ = check_number("max_shape_ratio", self.max_shape_ratio, 1)
        else:
            raise ValueError(
                "max_shape_ratio is for constraint='determinant' or 'common'. Under "
                f"{self.constraint!r}, max_ratio bounds the shapes too."
            )

    def limits(self) -> Limits:
        """Internal. The numbers that constrain the covariances."""
        max_ratio = check_number("max_ratio (largest over smallest)", self.max_ratio, 1)
        numbers = max_ratio, self.max_shape_ratio_, check_count("rank", self.rank, least=0)
        return Limits(*(np.array(float(min(number, _LARGEST_RATIO))) for number in numbers))

    def problem(self, data: Data) -> Problem:
        """Internal. What these options ask of a table."""
        n_kept = np.array(rows_kept(data, self.alpha, self.n_clusters))
        blur = self.scaling_.blur(data.standard)
        return Problem(n_kept, np.array(self.n_clusters), self.limits(), blur)

    def count_parameters(self, p: int) -> float:
        """Internal. ν. A bound on shapes that is only a safeguard takes nothing off."""
        limits = self.limits()
        if isinstance(self.max_shape_ratio, str):
            limits = limits._replace(max_shape_ratio=np.array(np.inf))
        return float(self.model().n_parameters(self.n_clusters, p, limits))

    def _given_start(self, data: Data) -> Moments:
        init, k = self.init, self.n_clusters
        if isinstance(init, TClust):
            check_is_fitted(init)
            order = reordering(init.schema_.names.tolist(), self.schema_.names.tolist())
            ends = np.cumsum(init._widths(init.n_terms))
            blocks = np.split(np.arange(ends[-1]), ends[:-1])
            columns = np.concatenate(blocks if order is None else [blocks[j] for j in order])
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
        used, unit = self.scaling_.used, data.standard.unit
        means = check_finite("init's means", self._by_name(given["means"]), (k, len(used)))
        covariances = np.broadcast_to(np.eye(data.p), (k, data.p, data.p))
        if "covariances" in given:
            own = check_finite(
                "init's covariances", given["covariances"], (*means.shape, len(used))
            )
            covariances = own[:, used][:, :, used] / np.outer(unit, unit)
        weights = check_weights("init's weights", given.get("weights"), k)
        stored = self.model().family.stored(covariances)
        return Moments(weights, data.standard.apply(means[:, used]), stored)

    def finish(self, training: Training, solution: Solution) -> "TClust":
        """Internal. The last stage of `fit`, which grids share: take a solution as the fit."""
        data, model, h = training.data, self.model(), training.histograms
        problem, found = self.problem(data), solution.assignment
        fit, (order, _, judged) = adopt(data, model, solution, problem, self.tol)
        moments = pick(solution.best.moments, order)
        self.record_, self.alpha_ = fit, float(self.alpha)
        self.tails_ = Tails(fit, training, moments, problem, self.alpha_)
        self._publish_clusters()
        self.log_likelihood_ = float(
            log_likelihood(found.total_score, found.missing, problem.n_kept, data)
        )
        self.threshold_ = fit.weakest_kept - fit.log_volume
        self.n_parameters_ = self.count_parameters(data.p)
        terms = self.log_likelihood_, self.n_parameters_, problem.n_kept
        self.bic_ = float(information_criterion(*terms, data))
        self.strength_ = StoredStrength(*map(Stored, self._strength(judged)))
        self.cluster_centers_ = self.means_
        if h is not None:
            centres = averages(
                h, self._groups(judged.labels), data.pulls(data.row_weights), shared=data.shared
            )
            self.cluster_centers_ = centres.table(h)
            self.coordinate_names_ = coordinate_names(h.variables, h.kinds, self.n_terms)
        self._publish(judged.labels)
        return self

    def _publish_clusters(self) -> None:
        fit, scaling = self.record_, self.scaling_
        self.weights_ = np.exp(fit.clusters.log_weights)
        self.means_ = scaling.widened(fit.means, getattr(self, "constants_", 0))
        self.covariances_ = scaling.widened(scaling.widened(fit.covariances, 0).mT, 0)
        self.scaled_ = scaling.units is not None
        self.scale_ = scaling.widened(fit.standard.unit if self.scaled_ else np.ones(1), np.inf)
        self.resolution_ = scaling.widened(scaling.steps, 0)
        self.constraint_binding_ = bool(fit.clusters.binding)

    def _options(self) -> str:
        ratio = self.tails_.problem.limits.max_ratio if self.tails_ else self.max_ratio
        return f"α = {self.alpha_:.3g}, {self.record_.model.constraint} ratio up to {ratio:g}"

    def _choices(self) -> tuple[list[str], list[str]]:
        doubts = remarks.unsuitable_alpha(None if hasattr(self, "contamination_") else self.tails_)
        if self.constraint_binding_:
            ratio = self.unconstrained_ratio_ if self.tails_ else np.inf
            otherwise = f" Without it the ratio would be {ratio:,.0f}." * (ratio < np.inf)
            doubts.append(f"The constraint shapes the answer.{otherwise} See jhist.stability.")
        return [], doubts

    def refitted(self, alpha: float) -> "TClust":
        """Internal. The fit that these clusters lead to at another α."""
        tails, new = self.tails(), copy.copy(self).set_params(alpha=alpha)
        data, rng = tails.training.data, np.random.default_rng(0)
        with devices_for(data.shared):
            sample = sample_of(data, _STEERING_ROWS, rng).filled()
            task = Task(data, sample, tails.fit.model, self.settings(), rng)
            return new.finish(tails.training, solve_one(task, new.problem(data), tails.moments))

    def reweighted(self) -> "TClust":
        """A fit that trims only the outliers, so that its covariances are consistent.

        Start from a generous α. The share of rows that lie farther out than the clusters explain
        becomes the new α, until it settles.

        Returns
        -------
        TClust
            A new fit, with that share as its `contamination_` and its `alpha`.

        Examples
        --------
        >>> x, _ = jhist.datasets.tclust_example(2, 250, random_state=0)
        >>> fit = jhist.TClust(3, alpha=0.25, random_state=0).fit(x).reweighted()
        >>> 0.03 < fit.contamination_ < 0.1
        True
        """
        fit, data = self, self.tails().training.data
        for step in range(_MOST_REWEIGHTINGS):
            share, n = fit.tails().contamination(), data.evidence
            if data.counted:
                share = math.ceil(share * n - _ROUNDING) / n
            share = min(share, data.most_alpha(self.n_clusters))
            if step and _SETTLED * fit.alpha_ <= share <= fit.alpha_:
                break
            fit = fit.refitted(share)
        fit.contamination_ = fit.alpha_
        return fit
