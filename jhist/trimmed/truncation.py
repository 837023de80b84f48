"""Eigenvalues, and the most likely ones whose ratio is bounded."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.custom_batching import sequential_vmap
from jax.typing import ArrayLike
from jaxtyping import Array, Float

from jhist._device.arithmetic import ratio
from jhist._device.devices import on_cpu
from jhist._device.primitives import Values, namespace

# Up to so many breakpoints, XLA tries them all sooner than it sorts them.
_CPU_AT_ONCE, _GPU_AT_ONCE = 128, 1024


def truncate_eigenvalues(
    values: Float[Values, "... k p"], counts: Float[Values, "... k"], max_ratio: ArrayLike
) -> Float[Values, "... k p"]:
    """The most likely eigenvalues whose ratio is bounded.

    It clips to [m, max_ratio · m], for the m that minimises Σ counts · (log t + values / t).
    That sum falls with m while more is clipped from above than from below, and then rises. The
    balance is linear between the breakpoints `values` and `values / max_ratio`, so the last of
    those before it turns gives the exact minimum.

    Parameters
    ----------
    values : array of shape (..., k, p)
        The eigenvalues of each cluster's covariance.
    counts : array of shape (..., k)
        The clusters' sizes.
    max_ratio : float
        The bound on the largest of all over the smallest, at least 1.

    Returns
    -------
    array of shape (..., k, p)
        The clipped eigenvalues.

    Examples
    --------
    >>> jhist.kernels.truncate_eigenvalues(np.array([[1.0, 100.0]]), np.ones(1), 4.0).tolist()
    [[13.0, 52.0]]
    """
    xp = namespace(values, counts, max_ratio)
    values, flat = xp.maximum(values, 0), (*values.shape[:-2], -1)
    weights = xp.broadcast_to(counts[..., None], values.shape).reshape(flat).astype(values.dtype)
    raw, max_ratio = values.reshape(flat), xp.asarray(max_ratio)[..., None]
    scaled = (raw / max_ratio).astype(values.dtype)

    def still_falls(m: Values) -> Values:
        under, over = m[..., None] - raw[..., None, :], scaled[..., None, :] - m[..., None]
        excess = xp.where(under > 0, under, 0) - xp.where(over > 0, over, 0)
        return (weights[..., None, :] * excess).sum(axis=-1) <= 0

    breakpoints = xp.concatenate([raw, scaled], axis=-1)
    if xp is np or breakpoints.shape[-1] > (_CPU_AT_ONCE if on_cpu() else _GPU_AT_ONCE):
        below = _last_where(still_falls, xp.sort(breakpoints, axis=-1))
    else:
        below = xp.where(still_falls(breakpoints), breakpoints, 0).max(axis=-1, keepdims=True)
    # Where nothing need be clipped, that is the smallest value, and is the answer.
    raised, lowered = weights * (raw <= below), weights * (scaled > below)
    m = ratio((raised * raw + lowered * scaled).sum(axis=-1), (raised + lowered).sum(axis=-1))
    m = xp.maximum(m, jnp.finfo(values.dtype).eps ** 3)[..., None, None]
    return xp.clip(values, m, (max_ratio[..., None] * m).astype(values.dtype))


def _last_where(holds: Callable[[Values], Values], ordered: Values) -> Values:
    """By halving, for a condition that holds of the first entry and then fails for good."""
    xp, last = namespace(ordered), ordered.shape[-1] - 1
    place = xp.zeros((*ordered.shape[:-1], 1), np.int32)
    for bit in reversed(range(last.bit_length())):
        trial = xp.minimum(place + 2**bit, last)
        place = xp.where(holds(xp.take_along_axis(ordered, trial, -1)), trial, place)
    return xp.take_along_axis(ordered, place, -1)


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


def eigh(matrices: Float[Values, "k p p"]) -> tuple[Values, Values]:
    def whole(a: Array) -> tuple[Array, Array]:
        values, vectors = jnp.linalg.eigh(a, symmetrize_input=False)
        return values, vectors

    if isinstance(matrices, np.ndarray):
        return np.linalg.eigh(matrices)
    if matrices.shape[-1] == 2:
        return _eigh_in_the_plane(matrices)
    # On a CPU a batched eigh waits for the thread pool that it is itself running on, so that
    # two at once can deadlock. A single matrix is decomposed in place.
    one_by_one = jax.vmap(sequential_vmap(whole))
    return lax.platform_dependent(matrices, cpu=one_by_one, default=whole)
