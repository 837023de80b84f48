"""Eigenvalues, and the most likely ones whose ratio is bounded."""

import jax
import jax.numpy as jnp
from jax import lax
from jax.custom_batching import sequential_vmap
from jax.typing import ArrayLike
from jaxtyping import Array, Float

from jhist._device.arithmetic import positive, ratio

_BREAKPOINTS_AT_ONCE = 1024  # bounds the memory when there are very many eigenvalues


def truncate_eigenvalues(
    values: Float[Array, "k p"], counts: Float[Array, " k"], max_ratio: ArrayLike
) -> Float[Array, "k p"]:
    """Clip to [m, max_ratio · m], for the m that minimises Σ counts · (log t + values / t).

    That sum falls with m while more is clipped from above than from below, and then rises. The
    balance is linear between the breakpoints `values` and `values / max_ratio`, so trying all of
    those at once gives the exact minimum.
    """
    values = jnp.maximum(values, 0)
    weights = jnp.broadcast_to(counts[:, None], values.shape).ravel().astype(values.dtype)
    raw = values.ravel()
    scaled = (raw / max_ratio).astype(values.dtype)

    def excess(m: Array) -> Array:
        return (weights * (positive(m - raw) - positive(scaled - m))).sum()

    breakpoints = jnp.concatenate([raw, scaled])
    if len(breakpoints) > _BREAKPOINTS_AT_ONCE:
        balances = lax.map(excess, breakpoints, batch_size=_BREAKPOINTS_AT_ONCE)
    else:
        balances = jax.vmap(excess)(breakpoints)
    below = jnp.where(balances <= 0, breakpoints, 0).max()
    # Where nothing need be clipped, that is the smallest value, and is the answer.
    raised, lowered = weights * (raw <= below), weights * (scaled > below)
    m = ratio((raised * raw + lowered * scaled).sum(), (raised + lowered).sum())
    m = jnp.maximum(m, jnp.finfo(values.dtype).eps ** 3)
    return jnp.clip(values, m, (max_ratio * m).astype(values.dtype))


def _eigh_in_the_plane(matrices: Float[Array, "k 2 2"]) -> tuple[Array, Array]:
    """In closed form, which spares a library call for each matrix."""
    a, b, c = matrices[:, 0, 0], matrices[:, 1, 0], matrices[:, 1, 1]
    largest = (a + c) / 2 + jnp.hypot((a - c) / 2, b)
    # From the determinant, which keeps its digits when the columns differ in scale.
    smallest = ratio(a, largest) * c - ratio(b, largest) * b
    angle = jnp.arctan2(2 * b, a - c) / 2
    cos, sin = jnp.cos(angle), jnp.sin(angle)
    vectors = jnp.stack([-sin, cos, cos, sin], axis=-1).reshape(matrices.shape)
    return jnp.stack([smallest, largest], axis=-1), vectors


def eigh(matrices: Float[Array, "k p p"]) -> tuple[Array, Array]:
    def whole(a: Array) -> tuple[Array, Array]:
        values, vectors = jnp.linalg.eigh(a, symmetrize_input=False)
        return values, vectors

    if matrices.shape[-1] == 2:
        return _eigh_in_the_plane(matrices)
    # On a CPU a batched eigh waits for the thread pool that it is itself running on, so that
    # two at once can deadlock. A single matrix is decomposed in place.
    one_by_one = jax.vmap(sequential_vmap(whole))
    return lax.platform_dependent(matrices, cpu=one_by_one, default=whole)
