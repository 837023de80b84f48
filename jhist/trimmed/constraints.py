"""From each cluster's moments to the most likely Gaussians that obey a constraint."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jax.custom_batching import sequential_vmap
from jaxtyping import Array, Float

from jhist._runtime.arithmetic import ratio

CONSTRAINTS = ("eigenvalue", "determinant", "common")
SHAPE_RATIO = 1e10
"""The cap on one cluster's eigenvalue ratio under the determinant constraint."""
WIDEST_RATIO = 1e14
"""Past this ratio a float64 eigenvalue is rounding noise."""


class Model(NamedTuple):
    """The choices that select a compiled program.

    `constraint` is one of `CONSTRAINTS`, or "spherical" for trimmed k-means.
    """

    constraint: str = "eigenvalue"
    equal_weights: bool = False
    mixture: bool = False

    @property
    def spherical(self) -> bool:
        return self.constraint == "spherical"


class Problem(NamedTuple):
    """The choices that compile nothing. Clusters past `n_clusters` stay empty."""

    n_kept: Any
    n_clusters: Any
    max_ratio: Any


class Moments(NamedTuple):
    """Sufficient statistics: `counts` (k,), `means` (k, p) and `covariances` (k, p, p).

    The spherical model keeps only each cluster's mean variance, as (k, 1, 1).
    """

    counts: Any
    means: Any
    covariances: Any


class Gaussians(NamedTuple):
    """Constrained clusters: covariance j is `axes[j] @ diag(variances[j]) @ axes[j].T`."""

    log_weights: Any
    means: Any
    variances: Any
    axes: Any
    binding: Any


def truncate_eigenvalues(
    values: Float[Array, "k p"], counts: Float[Array, " k"], max_ratio: Any
) -> Float[Array, "k p"]:
    """Clip to [m, max_ratio · m], for the m that minimises Σ counts · (log t + values / t).

    Between two breakpoints the best m is the weighted mean of what gets clipped. Following
    those means, inside a shrinking bracket, lands on the exact minimum in a few steps.
    """
    precision = jnp.finfo(values.dtype)
    live, weights = counts[:, None] > 0, jnp.broadcast_to(counts[:, None], values.shape)
    least = jnp.asarray(precision.eps**3, values.dtype)
    values = jnp.maximum(values, 0)
    smallest, largest = jnp.where(live, values, jnp.inf).min(), jnp.where(live, values, 0).max()

    def improve(state: Any) -> Any:
        m, low, high, _, steps = state
        raised, lowered = weights * (values < m), weights * (values > max_ratio * m)
        total, clipped = (raised + lowered).sum(), ((raised + lowered / max_ratio) * values).sum()
        target = jnp.where(total > 0, ratio(clipped, total), m)
        low, high = jnp.where(target > m, m, low), jnp.where(target < m, m, high)
        moving = jnp.abs(target - m) > 8 * precision.eps * m
        inside = (low < target) & (target < high) | ~moving
        return (
            jnp.where(inside, target, jnp.sqrt(low) * jnp.sqrt(high)),
            low,
            high,
            moving,
            steps + 1,
        )

    binding = largest > max_ratio * smallest
    start = jnp.where(binding, largest / (max_ratio + 1), smallest)
    state = start, jnp.minimum(least, start), 2 * largest, binding, jnp.int32(0)
    m = lax.while_loop(lambda state: state[3] & (state[4] < 100), improve, state)[0]
    m = jnp.maximum(m, least)
    return jnp.clip(values, m, max_ratio * m)


def _eigh(matrices: Array) -> tuple[Array, Array]:
    def whole(a: Array) -> tuple[Array, Array]:
        return tuple(jnp.linalg.eigh(a, symmetrize_input=False))

    # On a CPU a batched eigh waits for the thread pool that it is itself running on, so that
    # two at once can deadlock. A single matrix is decomposed in place.
    one_by_one = jax.vmap(sequential_vmap(whole))
    return lax.platform_dependent(matrices, cpu=one_by_one, default=whole)


def constrain(moments: Moments, problem: Problem, model: Model) -> Gaussians:
    """The M-step's second half. An empty cluster gets weight 0 and takes no part."""
    counts, means, covariances = moments
    if model.spherical:
        ones = jnp.ones_like(covariances)
        return Gaussians(jnp.log(1.0 * (counts > 0)), means, ones[:, 0], ones, jnp.asarray(False))
    weights = (counts > 0) / problem.n_clusters if model.equal_weights else counts / counts.sum()
    if model.constraint == "common":
        covariances = jnp.tensordot(counts / counts.sum(), covariances, 1)[None]
    values, axes = _eigh(covariances)
    widest = min(WIDEST_RATIO, 0.1 / float(jnp.finfo(values.dtype).eps))
    if model.constraint == "common":
        variances = truncate_eigenvalues(values, jnp.ones(1, values.dtype), widest)
        values, variances, axes = (jnp.repeat(a, len(counts), 0) for a in (values, variances, axes))
    elif model.constraint == "determinant":
        variances = _limit_determinants(values, counts, problem.max_ratio, min(SHAPE_RATIO, widest))
    else:
        variances = truncate_eigenvalues(values, counts, jnp.minimum(problem.max_ratio, widest))
    changed = (jnp.abs(variances - values) > 1e-9 * variances) & (counts[:, None] > 0)
    return Gaussians(jnp.log(weights).astype(means.dtype), means, variances, axes, changed.any())


def _limit_determinants(values: Array, counts: Array, max_ratio: Any, shape_ratio: float) -> Array:
    one = jnp.ones(1, values.dtype)
    capped = jax.vmap(lambda own: truncate_eigenvalues(own[None], one, shape_ratio)[0])(values)
    scales = jnp.exp(jnp.log(capped).mean(axis=1, keepdims=True))
    allowed = jnp.minimum(max_ratio ** (1 / values.shape[1]), WIDEST_RATIO)
    return capped / scales * truncate_eigenvalues(scales, counts, allowed)
