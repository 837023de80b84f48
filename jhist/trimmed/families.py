"""Families of covariances. Nothing outside this file asks which family it has.

A family with full matrices subclasses `Family` and defines `variances` and `n_parameters`. One
with fewer numbers also says how those are stored, as `Spheres` does.
"""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jhist._device.primitives import Values, namespace
from jhist.trimmed.parameters import Gaussians, Moments, Problem, Start
from jhist.trimmed.truncation import eigh, truncate_eigenvalues

SHAPE_RATIO = 1e10
"""The cap on one cluster's eigenvalue ratio under the determinant constraint."""
WIDEST_RATIO = 1e14
"""Past this ratio a float64 eigenvalue is rounding noise."""

_CHANGED = 1e-9  # relative; an eigenvalue that moves less was only rounded
_COLLAPSED = 1e-28  # a variance in standard units that is only rounding
_ROWS_PER_COLUMN = 25  # that a sample should give a cluster, to rank its covariances
_NARROWEST = 0.02  # the least share of a cluster's variance that each half of it is trusted to keep
_EIGH_COST = 1500  # of one entry of a small matrix, in the multiplications of a matrix product


def _widest(values: Array) -> float:
    return min(WIDEST_RATIO, 0.1 / float(jnp.finfo(values.dtype).eps))


def unbounded(n_kept: int, k: int) -> ValueError:
    return ValueError(
        f"The {n_kept:,} rows to keep can all lie on {k} point(s), because so many rows are "
        "identical or there are so few. The likelihood then has no maximum. Lower alpha or "
        "n_clusters, drop the duplicates, or use TrimmedKMeans."
    )


class Family:
    """Gaussians with full covariance matrices. Rows are stored by column, (..., p, m)."""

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

    def variances(self, values: Array, counts: Array, max_ratio: Array) -> Array:
        """The most likely eigenvalues (k, p) that the family allows, given the clusters' own."""
        raise NotImplementedError

    def n_parameters(self, k: int, p: int, max_ratio: float) -> float:
        """The covariances' part of ν, which grows as the constraint loosens."""
        raise NotImplementedError

    def decompose(self, moments: Moments) -> tuple[Array, Array]:
        return eigh(jnp.asarray(moments.covariances))

    def constrain(self, moments: Moments, problem: Problem, equal_weights: bool) -> Gaussians:
        """The M-step's second half. An empty cluster gets weight 0 and takes no part."""
        counts, means, _ = map(jnp.asarray, moments)
        weights = (counts > 0) / problem.n_clusters if equal_weights else counts / counts.sum()
        values, axes = self.decompose(moments)
        variances = self.variances(values, counts, jnp.asarray(problem.max_ratio))
        changed = (jnp.abs(variances - values) > _CHANGED * variances) & (counts[:, None] > 0)
        log_weights = jnp.log(weights).astype(means.dtype)
        return Gaussians(log_weights, means, variances, axes, changed.any())

    def check(self, variances: np.ndarray, problem: Problem) -> None:
        """Refuse the variances of a solution whose likelihood has no maximum."""
        if variances.max() < _COLLAPSED:
            raise unbounded(int(problem.n_kept), int(problem.n_clusters))

    # Densities

    def log_peaks(self, clusters: Gaussians) -> Values:
        """log D_j at each cluster's own mean."""
        xp = namespace(*clusters)
        return clusters.log_weights - xp.log(2 * math.pi * clusters.variances).sum(axis=-1) / 2

    def whiten(self, offsets: Values, variances: Values, axes: Values) -> Values:
        """Offsets from a cluster's mean, in its own deviations."""
        return (axes / namespace(variances).sqrt(variances)[..., None, :]).mT @ offsets

    def objective(self, total_score: Array, n_kept: Array) -> Array:
        """What the search compares solutions by."""
        return total_score

    # Second moments

    def side(self, p: int) -> int:
        """A cluster's covariance is stored as a square of this side."""
        return p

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
        return _extremes(xp.exp(xp.log(clusters.variances).mean(axis=-1, keepdims=True)), clusters)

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


def _extremes(variances: Values, clusters: Gaussians) -> tuple[Values, Values]:
    """The least and the most of (..., k, m) numbers, among the clusters that are not empty."""
    xp, live = namespace(variances), clusters.log_weights[..., None] > -np.inf
    least = xp.where(live, variances, np.inf).min(axis=(-2, -1))
    return least, xp.where(live, variances, 0).max(axis=(-2, -1))


def _is_flat(variances: np.ndarray) -> bool:
    return bool(variances.max() > WIDEST_RATIO / 2 * variances.min())


def _rotations(k: int, p: int) -> float:
    return k * p * (p - 1) / 2


class BoundedEigenvalues(Family):
    """The ratio of the largest to the smallest eigenvalue of all clusters is bounded."""

    def variances(self, values: Array, counts: Array, max_ratio: Array) -> Array:
        return truncate_eigenvalues(values, counts, jnp.minimum(max_ratio, _widest(values)))

    def n_parameters(self, k: int, p: int, max_ratio: float) -> float:
        return _rotations(k, p) + (k * p - 1) * (1 - 1 / max_ratio) + 1

    def variance_range(self, clusters: Gaussians, max_ratio: Values) -> tuple[Values, Values]:
        least, most = _extremes(clusters.variances, clusters)
        return most / max_ratio, least * max_ratio

    def check(self, variances: np.ndarray, problem: Problem) -> None:
        super().check(variances, problem)
        if _is_flat(variances) and problem.max_ratio > WIDEST_RATIO:
            raise ValueError(
                f"max_ratio={float(problem.max_ratio):g} lets a cluster flatten beyond what "
                f"float64 resolves. Use a max_ratio of at most {WIDEST_RATIO:g}, with scale=True "
                "if columns differ in scale."
            )


def _capped(values: Array, max_ratio: float) -> Array:
    """Each cluster's eigenvalues, with their own ratio bounded."""
    one = jnp.ones(1, values.dtype)
    return jax.vmap(lambda own: truncate_eigenvalues(own[None], one, max_ratio)[0])(values)


class BoundedDeterminants(Family):
    """The ratio of the largest to the smallest determinant is bounded."""

    def variances(self, values: Array, counts: Array, max_ratio: Array) -> Array:
        capped = _capped(values, min(SHAPE_RATIO, _widest(values)))
        scales = jnp.exp(jnp.log(capped).mean(axis=1, keepdims=True))
        allowed = jnp.minimum(max_ratio ** (1 / values.shape[1]), WIDEST_RATIO)
        return capped / scales * truncate_eigenvalues(scales, counts, allowed)

    def n_parameters(self, k: int, p: int, max_ratio: float) -> float:
        return _rotations(k, p) + (k - 1) * (1 - max_ratio ** (-1 / p)) + 1 + k * (p - 1)


class Pooled(Family):
    """All clusters have one covariance matrix."""

    ignores_units = True

    def decompose(self, moments: Moments) -> tuple[Array, Array]:
        counts = moments.counts
        values, axes = eigh(jnp.tensordot(counts / counts.sum(), moments.covariances, 1)[None])
        return jnp.repeat(values, len(counts), 0), jnp.repeat(axes, len(counts), 0)

    def variances(self, values: Array, counts: Array, max_ratio: Array) -> Array:
        return jnp.broadcast_to(_capped(values[:1], _widest(values)), values.shape)

    def n_parameters(self, k: int, p: int, max_ratio: float) -> float:
        return p * (p + 1) / 2

    def check(self, variances: np.ndarray, problem: Problem) -> None:
        super().check(variances, problem)
        if _is_flat(variances):
            raise ValueError(
                "The pooled covariance is singular, so the likelihood has no maximum: a column is "
                "constant within clusters, columns are collinear, there are more columns than "
                "rows, or far outliers are kept. Drop such columns (for histograms, lower "
                "n_terms), raise alpha, or use constraint='eigenvalue'."
            )


class Spheres(Family):
    """Trimmed k-means: equal unit spheres, so that a score is minus half a squared distance."""

    score_scale = 0.0
    empty_cost = -np.inf
    swap_hope, swap_trials = 4.0, 2
    _ROWS_PER_CLUSTER = 100
    _LEAST_INERTIA = 1e-30  # keeps the logarithm finite when all rows lie on their centres

    def constrain(self, moments: Moments, problem: Problem, equal_weights: bool) -> Gaussians:
        counts, means, covariances = moments
        ones = jnp.ones_like(covariances)
        log_weights = jnp.log((counts > 0).astype(means.dtype))
        return Gaussians(log_weights, means, ones[:, 0], ones, jnp.asarray(False))

    def check(self, variances: np.ndarray, problem: Problem) -> None:
        """Inertia always has a minimum."""

    def log_peaks(self, clusters: Gaussians) -> Values:
        return clusters.log_weights

    def whiten(self, offsets: Values, variances: Values, axes: Values) -> Values:
        return offsets

    def objective(self, total_score: Array, n_kept: Array) -> Array:
        """On a log scale, gains in inertia compare as gains in likelihood do."""
        return -n_kept * jnp.log(jnp.maximum(-total_score, self._LEAST_INERTIA))

    def side(self, p: int) -> int:
        return 1

    def scatter(self, offsets: Values, weights: Values | None = None) -> Values:
        squares = (
            namespace(offsets).einsum("...pm,...pm->...m", offsets, offsets) / offsets.shape[-2]
        )
        return (squares if weights is None else squares * weights).sum(axis=-1)[..., None, None]

    def times(self, covariances: Values, vectors: Values) -> Values:
        return covariances[..., 0] * vectors

    def n_features(self, p: int) -> int:
        return p + 2

    def lift(self, x: Array) -> Array:
        return jnp.concatenate([jnp.ones_like(x[:1]), x, (x * x).sum(axis=0, keepdims=True)])

    def coefficients(self, clusters: Gaussians) -> tuple[Array, Array]:
        return jnp.asarray(clusters.means), jnp.full_like(clusters.means[:, :1], -0.5)

    def covariances(self, products: Array, means: Array) -> Array:
        inertia = jnp.maximum(products[:, 0] - (means * means).sum(axis=1), 0)
        return inertia[:, None, None] / means.shape[1]

    def rows_per_cluster(self, p: int) -> int:
        return self._ROWS_PER_CLUSTER

    def constraint_cost(self, p: int) -> int:
        return 0

    def finest_variances(self, solution: Start) -> Values:
        counts, _, covariances = solution.moments
        pooled = (counts * covariances[..., 0, 0]).sum(axis=-1, keepdims=True)
        return pooled / counts.sum(axis=-1, keepdims=True).clip(1)

    def newcomers(
        self, best: Start, log_weights: Values, spreads: Values, max_ratio: Values
    ) -> tuple[Values, Values]:
        xp = namespace(spreads)
        return xp.zeros_like(spreads), xp.ones_like(spreads)

    def widening_cost(self, variances: Values) -> Values:
        return variances


CONSTRAINTS = {
    "eigenvalue": BoundedEigenvalues(),
    "determinant": BoundedDeterminants(),
    "common": Pooled(),
}
_FAMILIES: dict[str, Family] = {**CONSTRAINTS, "spherical": Spheres()}


class Model(NamedTuple):
    """The choices that select a compiled program.

    `constraint` is "eigenvalue", "determinant", "common", or "spherical" for trimmed k-means.
    """

    constraint: str = "eigenvalue"
    equal_weights: bool = False
    mixture: bool = False

    @property
    def family(self) -> Family:
        return _FAMILIES[self.constraint]

    def n_parameters(self, k: int, p: int, max_ratio: float) -> float:
        """ν of the information criterion."""
        weights = 0 if self.equal_weights else k - 1
        return k * p + weights + self.family.n_parameters(k, p, max_ratio)
