"""What a family of covariances must say, with the answers for full matrices.

A family subclasses `Family` and defines `variances` and `n_parameters`. One with fewer numbers also
says how those are stored, as `Diagonal` does.
"""

import math

import jax.numpy as jnp
import numpy as np
from jax import Array

from jhist._device.primitives import Values, namespace
from jhist.trimmed.parameters import SHAPE_RATIO, Gaussians, Limits, Moments, Problem, Start
from jhist.trimmed.truncation import eigh

type Counts = int | np.ndarray

WIDEST_RATIO = 1e14
"""Past this ratio a float64 eigenvalue is rounding noise."""


_CHANGED = 1e-9  # relative; an eigenvalue that moves less was only rounded
_COLLAPSED = 1e-28  # a variance in standard units that is only rounding
_ROWS_PER_COLUMN = 25  # that a sample should give a cluster, to rank its covariances
_NARROWEST = 0.02  # the least share of a cluster's variance that each half of it is trusted to keep
_EIGH_COST = 1500  # of one entry of a small matrix, in the multiplications of a matrix product


def resolvable(max_ratio: Values, values: Values) -> Values:
    """A bound on a ratio, lowered to what the dtype of these eigenvalues resolves."""
    widest = min(WIDEST_RATIO, 0.1 / float(jnp.finfo(values.dtype).eps))
    return namespace(max_ratio, values).minimum(max_ratio, widest)


def unbounded(n_kept: int, k: int) -> ValueError:
    return ValueError(
        f"The {n_kept:,} rows to keep can all lie on {k} point(s), because so many rows are "
        "identical or there are so few. The likelihood then has no maximum. Lower alpha or "
        "n_clusters, drop the duplicates, or use TrimmedKMeans."
    )


class Family:
    """Gaussians with full covariance matrices. Rows are stored by column, (..., p, m).

    The constraint's methods run in NumPy too, and there take leading axes of many solutions.
    """

    correlated = True
    """Whether a row's observed cells say anything about its missing ones, within a cluster."""
    most_columns = 500
    bounds_shapes = False
    """Whether it reads `max_shape_ratio`."""
    ignores_units = False
    """Whether rescaling one column changes no assignment."""
    score_scale = 1.0
    """The size of the terms in a score that do not depend on the row, for judging its rounding."""
    empty_cost = 0.0
    """What giving up an empty cluster costs a solution."""
    swap_hope = 2.5
    """How many times its estimate a new cluster may gain, once the others make room."""
    swap_trials = 8
    """The most swaps to try at once. Fewer serve where estimates rank them well."""

    # The constraint

    def variances(self, values: Values, counts: Values, limits: Limits) -> Values:
        """The most likely eigenvalues (k, p) that the family allows, given the clusters' own."""
        raise NotImplementedError

    def n_parameters(self, k: Counts, p: int, limits: Limits) -> Values | float:
        """The covariances' part of ν, which grows as the constraint loosens."""
        raise NotImplementedError

    def decompose(
        self, counts: Values, covariances: Values, limits: Limits
    ) -> tuple[Values, Values]:
        """The most likely eigenvalues and axes of the family's form, with no ratio bounded."""
        return eigh(covariances)

    def ratio(self, values: np.ndarray) -> float:
        """The ratio that the family bounds, from eigenvalues (k, p)."""
        return float(values.max() / values.min())

    def usual_shape_ratio(self, condition: float) -> float:
        """The default `max_shape_ratio`, given the table's own ratio of eigenvalues."""
        return SHAPE_RATIO

    def free_shapes(self, moments: Moments, problem: Problem) -> tuple[Values, Values]:
        """As `decompose`, for rows that are blurred."""
        counts, means, covariances = moments
        identity = self.identity(means.shape[-1]).astype(means.dtype)
        identity = identity.reshape((1,) * counts.ndim + identity.shape)
        blurred = covariances + identity * problem.blur[..., None, None, :]
        return self.decompose(counts, blurred, problem.limits)

    def constrain(self, moments: Moments, problem: Problem, equal_weights: bool) -> Gaussians:
        """The M-step's second half. An empty cluster gets weight 0 and takes no part."""
        xp, (counts, means, _) = namespace(*moments), moments
        weights = counts / counts.sum(axis=-1, keepdims=True)
        if equal_weights:
            weights = (counts > 0) / problem.n_clusters[..., None]
        values, axes = self.free_shapes(moments, problem)
        variances = self.variances(values, counts, problem.limits)
        changed = (xp.abs(variances - values) > _CHANGED * variances) & (counts[..., None] > 0)
        blurs = self.along_axes(problem.blur[..., None, :], axes)
        return Gaussians(
            xp.log(weights).astype(means.dtype),
            means,
            variances,
            axes,
            changed.any(axis=(-2, -1)),
            (blurs / variances).sum(axis=-1) / 2,
        )

    def along_axes(self, variances: Values, axes: Values) -> Values:
        """The variances along a cluster's axes of noise that is independent by column."""
        return (axes**2 * variances[..., None]).sum(axis=-2)

    def check(self, variances: np.ndarray, problem: Problem) -> None:
        """Refuse the variances of a solution whose likelihood has no maximum."""
        if variances.max() < _COLLAPSED:
            raise unbounded(int(problem.n_kept), int(problem.n_clusters))

    # Densities

    def log_peaks(self, clusters: Gaussians) -> Values:
        """log D_j at each cluster's own mean."""
        xp = namespace(*clusters)
        log_volumes = xp.log(2 * math.pi * clusters.variances).sum(axis=-1) / 2
        return clusters.log_weights - log_volumes - clusters.blur_costs

    def comparable(self, squares: Array, observed: Array, p: int) -> Array:
        """For squared distances over some cells, those over all p that are as improbable.

        By Wilson and Hilferty's approximation: the cube root of a χ² is nearly normal.
        """
        own, whole = 2 / (9 * observed), 2 / (9 * p)
        deviates = (jnp.cbrt(squares / observed) - 1 + own) / jnp.sqrt(own)
        return jnp.maximum(p * (1 - whole + deviates * math.sqrt(whole)) ** 3, squares)

    def whiten(self, offsets: Values, variances: Values, axes: Values) -> Values:
        """Offsets from a cluster's mean, in its own deviations."""
        return (axes / namespace(variances).sqrt(variances)[..., None, :]).mT @ offsets

    def of_gaps(
        self, gaps: Array, clusters: Gaussians, members: Array | None
    ) -> tuple[Array, Array]:
        """Unless it is `correlated`, a `Completion`'s log factors and doubt."""
        raise NotImplementedError

    def objective(self, total_score: Array, n_kept: Array) -> Array:
        """What the search compares solutions by."""
        return total_score

    # Second moments

    def identity(self, p: int) -> np.ndarray:
        """The identity matrix, as a cluster's covariance is stored."""
        return np.eye(p)

    def diagonals(self, covariances: Values) -> Values:
        return covariances.diagonal(axis1=-2, axis2=-1)

    def stored(self, matrices: Values) -> Values:
        """Full matrices, as covariances are stored."""
        return matrices

    def matrices(self, clusters: Gaussians) -> Values:
        """The clusters' covariance matrices."""
        return (clusters.axes * clusters.variances[..., None, :]) @ clusters.axes.mT

    def scatter(self, offsets: Values, weights: Values | None = None) -> Values:
        """The sum of the offsets' outer products, as a covariance is stored."""
        return (offsets if weights is None else offsets * weights[..., None, :]) @ offsets.mT

    def times(self, covariances: Values, vectors: Values) -> Values:
        """Each covariance times its vector (..., p)."""
        return (covariances @ vectors[..., None])[..., 0]

    def n_features(self, p: int) -> int:
        return (p + 1) * (p + 2) // 2

    def lift(self, x: Array) -> Array:
        """The features of rows: 1, the columns, and the products that a covariance is made of."""
        padded = jnp.concatenate([jnp.ones_like(x[:1]), x])
        return jnp.concatenate([padded[i : i + 1] * padded[i:] for i in range(len(padded))])

    def coefficients(self, clusters: Gaussians) -> tuple[Array, Array]:
        """What multiplies the columns, and what the products, in each cluster's log density."""
        axes, means = jnp.asarray(clusters.axes), clusters.means
        precisions = (axes / clusters.variances[:, None, :]) @ axes.mT
        i, j = np.triu_indices(means.shape[1])
        halves = np.where(i == j, -0.5, -1).astype(means.dtype)
        return (precisions * means[:, None, :]).sum(axis=2), precisions[:, i, j] * halves[None]

    def covariances(self, products: Array, means: Array) -> Array:
        """From each cluster's averages of the products."""
        p = means.shape[1]
        places = np.zeros((p, p), np.int32)
        places[np.triu_indices(p)] = np.arange(products.shape[1])
        return products[:, np.maximum(places, places.T)] - means[:, :, None] * means[:, None, :]

    # Guidance for the search

    def rows_per_cluster(self, p: int) -> int:
        return _ROWS_PER_COLUMN * p

    def constraint_cost(self, p: int) -> int:
        return _EIGH_COST * p * p

    def finest_variances(self, solution: Start) -> Values:
        """For each cluster, the least variance that its sums must resolve."""
        return solution.clusters.variances.min(axis=-1)

    def variance_range(self, clusters: Gaussians, max_ratio: Values) -> tuple[Values, Values]:
        """About the least and the most variance that one more round cluster would be allowed."""
        xp = namespace(*clusters)
        return extremes(xp.exp(xp.log(clusters.variances).mean(axis=-1, keepdims=True)), clusters)

    def newcomers(
        self, best: Start, log_weights: Values, spreads: Values, max_ratio: Values
    ) -> tuple[Values, Values]:
        """The log peak and the variance of new round clusters, given their rows' mean variance."""
        xp, p = namespace(spreads), best.moments.means.shape[-1]
        least, most = self.variance_range(best.clusters, max_ratio)
        allowed = xp.clip(spreads, least[..., None], most[..., None])
        return log_weights - p / 2 * xp.log(2 * math.pi * allowed), allowed

    def widening_cost(self, variances: Values) -> Values:
        """Twice what a row loses when its cluster gains this much variance along one axis."""
        return namespace(variances).log1p(variances.clip(_NARROWEST - 1))


def extremes(variances: Values, clusters: Gaussians) -> tuple[Values, Values]:
    """The least and the most of (..., k, m) numbers, among the clusters that are not empty."""
    xp, live = namespace(variances), clusters.log_weights[..., None] > -np.inf
    least = xp.where(live, variances, np.inf).min(axis=(-2, -1))
    return least, xp.where(live, variances, 0).max(axis=(-2, -1))
