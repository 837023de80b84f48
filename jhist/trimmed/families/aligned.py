"""Families whose clusters lie along the columns, and need no matrices."""

import math

import jax.numpy as jnp
import numpy as np
from jax import Array

from jhist._device.primitives import Values, namespace
from jhist.trimmed.families.base import Counts, Family, resolvable
from jhist.trimmed.families.rotated import BoundedEigenvalues, bounded_count
from jhist.trimmed.parameters import Gaussians, Limits, Moments, Problem, Start
from jhist.trimmed.truncation import truncate_eigenvalues

_ROWS_PER_CLUSTER = 100  # that a sample should give a cluster, to rank its centres


class _Aligned(Family):
    """A covariance is stored as one row of variances, and `axes` hold nothing."""

    correlated = False

    def diagonals(self, covariances: Values) -> Values:
        return covariances[..., 0, :]

    def times(self, covariances: Values, vectors: Values) -> Values:
        return covariances[..., 0, :] * vectors

    def matrices(self, clusters: Gaussians) -> Values:
        variances, p = clusters.variances[..., None], clusters.means.shape[-1]
        return variances * np.eye(p, dtype=variances.dtype)[(None,) * (variances.ndim - 2)]

    def rows_per_cluster(self, p: int) -> int:
        return _ROWS_PER_CLUSTER

    def constraint_cost(self, p: int) -> int:
        return 0


class Diagonal(_Aligned, BoundedEigenvalues):
    """Each cluster has its own variance in each column, and the ratio of them all is bounded."""

    most_columns = 2000

    def decompose(
        self, counts: Values, covariances: Values, limits: Limits
    ) -> tuple[Values, Values]:
        return covariances[..., 0, :], namespace(covariances).ones_like(covariances)

    def n_parameters(self, k: Counts, p: int, limits: Limits) -> Values | float:
        return bounded_count(k * p, limits.max_ratio)

    def along_axes(self, variances: Values, axes: Values) -> Values:
        return variances

    def whiten(self, offsets: Values, variances: Values, axes: Values) -> Values:
        return offsets / namespace(variances).sqrt(variances)[..., None]

    def of_gaps(
        self, gaps: Array, clusters: Gaussians, members: Array | None
    ) -> tuple[Array, Array]:
        variances = jnp.asarray(clusters.variances)
        doubt = variances * (0 if members is None else members @ gaps.T)
        return jnp.log(2 * math.pi * variances) @ gaps / 2, doubt[:, None]

    def identity(self, p: int) -> np.ndarray:
        return np.ones((1, p))

    def stored(self, matrices: Values) -> Values:
        return matrices.diagonal(axis1=-2, axis2=-1)[..., None, :]

    def scatter(self, offsets: Values, weights: Values | None = None) -> Values:
        weighted = offsets if weights is None else offsets * weights[..., None, :]
        return (weighted * offsets).sum(axis=-1)[..., None, :]

    def n_features(self, p: int) -> int:
        return 2 * p + 1

    def lift(self, x: Array) -> Array:
        return jnp.concatenate([jnp.ones_like(x[:1]), x, x * x])

    def coefficients(self, clusters: Gaussians) -> tuple[Array, Array]:
        precisions = 1 / jnp.asarray(clusters.variances)
        return precisions * clusters.means, -precisions / 2

    def covariances(self, products: Array, means: Array) -> Array:
        return (products - means * means)[:, None]


class Spherical(Diagonal):
    """Each cluster has one variance, and their ratio is bounded."""

    def decompose(
        self, counts: Values, covariances: Values, limits: Limits
    ) -> tuple[Values, Values]:
        values, axes = super().decompose(counts, covariances, limits)
        return values.mean(axis=-1, keepdims=True) * axes[..., 0, :], axes

    def variances(self, values: Values, counts: Values, limits: Limits) -> Values:
        own = truncate_eigenvalues(values[..., :1], counts, resolvable(limits.max_ratio, values))
        return namespace(values).broadcast_to(own, values.shape)

    def n_parameters(self, k: Counts, p: int, limits: Limits) -> Values | float:
        return bounded_count(k, limits.max_ratio)


class KMeans(_Aligned):
    """Trimmed k-means: equal unit spheres, so that a score is minus half a squared distance."""

    score_scale = 0.0
    empty_cost = -np.inf
    swap_hope, swap_trials = 4.0, 2
    _LEAST_INERTIA = 1e-30  # keeps the logarithm finite when all rows lie on their centres

    def constrain(self, moments: Moments, problem: Problem, equal_weights: bool) -> Gaussians:
        counts, means, covariances = moments
        ones = jnp.ones_like(covariances)
        log_weights = jnp.log((counts > 0).astype(means.dtype))
        return Gaussians(log_weights, means, ones[:, 0], ones, jnp.asarray(False), 0 * counts)

    def check(self, variances: np.ndarray, problem: Problem) -> None:
        """Inertia always has a minimum."""

    def log_peaks(self, clusters: Gaussians) -> Values:
        return clusters.log_weights

    def whiten(self, offsets: Values, variances: Values, axes: Values) -> Values:
        return offsets

    def objective(self, total_score: Array, n_kept: Array) -> Array:
        """On a log scale, gains in inertia compare as gains in likelihood do."""
        return -n_kept * jnp.log(jnp.maximum(-total_score, self._LEAST_INERTIA))

    def comparable(self, squares: Array, observed: Array, p: int) -> Array:
        return squares * (p / observed)

    def of_gaps(
        self, gaps: Array, clusters: Gaussians, members: Array | None
    ) -> tuple[Array, Array]:
        return jnp.zeros_like(gaps[:1]), jnp.zeros_like(clusters.axes)

    def identity(self, p: int) -> np.ndarray:
        return np.ones((1, 1))

    def scatter(self, offsets: Values, weights: Values | None = None) -> Values:
        squares = (
            namespace(offsets).einsum("...pm,...pm->...m", offsets, offsets) / offsets.shape[-2]
        )
        return (squares if weights is None else squares * weights).sum(axis=-1)[..., None, None]

    def n_features(self, p: int) -> int:
        return p + 2

    def lift(self, x: Array) -> Array:
        return jnp.concatenate([jnp.ones_like(x[:1]), x, (x * x).sum(axis=0, keepdims=True)])

    def coefficients(self, clusters: Gaussians) -> tuple[Array, Array]:
        return jnp.asarray(clusters.means), jnp.full_like(clusters.means[:, :1], -0.5)

    def covariances(self, products: Array, means: Array) -> Array:
        inertia = jnp.maximum(products[:, 0] - (means * means).sum(axis=1), 0)
        return inertia[:, None, None] / means.shape[1]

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
