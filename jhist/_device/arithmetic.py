"""Small array functions that vectorise well and keep gradients finite."""

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from jhist._device.devices import on_cpu
from jhist._device.primitives import Values, namespace


def smaller(a: Array, b: Array) -> Array:
    """One instruction, where `jnp.minimum` spends several on NaN."""
    return jnp.where(a < b, a, b)


def positive(x: Array) -> Array:
    """Clip below at 0."""
    return jnp.where(x > 0, x, 0)


def ratio(top: ArrayLike, bottom: ArrayLike) -> Array:
    """`top / bottom`, and 0 where the bottom is not positive."""
    xp = namespace(top, bottom)
    defined = xp.greater(bottom, 0)
    return xp.where(defined, top / xp.where(defined, bottom, 1), 0)


def power(x: Values, exponent: float) -> Array:
    """`x ** exponent` for x >= 0, with gradient 0 at 0. NaN stays NaN."""
    if exponent in (1, 2):
        return jnp.asarray(x if exponent == 1 else x * x)
    base = jnp.where(x <= 0, 1, x)
    return jnp.where(x <= 0, 0, jnp.sqrt(base) if exponent == 0.5 else base**exponent)


def root(x: Values) -> Array:
    """The square root, with negative rounding residue read as 0."""
    return power(x, 0.5)


def take(values: Values, index: Values) -> Array:
    """`values[index]` for indices known to be in range."""
    return jnp.asarray(values).at[index].get(mode="promise_in_bounds", wrap_negative_indices=False)


def take_each(values: Values, index: Values) -> Values:
    """Entries of one row of values, or of each of many rows along the last axis."""
    if namespace(values, index) is np:
        values, index = np.asarray(values), np.asarray(index)
        return values[index] if values.ndim == 1 else np.take_along_axis(values, index, -1)
    if values.ndim == 1:
        return take(values, index)
    return jnp.take_along_axis(values, index, -1, mode="promise_in_bounds")


def count_before(knots: Values, x: Values, *, inclusive: bool) -> Values:
    """How many sorted knots lie below x (or at it), by a binary search that XLA can fuse."""
    xp = namespace(knots, x)
    before = xp.less_equal if inclusive else xp.less
    index, length = xp.zeros(np.shape(x), np.int32), knots.shape[-1] + 1
    while length > 1:
        half = length // 2
        index = xp.where(before(take_each(knots, index + (half - 1)), x), index + half, index)
        length -= half
    return index


def running_total(x: Values) -> Values:
    """Sums of the first 0, 1, ..., len(x) rows, none of them negative.

    A zero row repeats its predecessor exactly, which the blocked order of `jnp.cumsum` does not
    promise.
    """
    if namespace(x) is np:
        return np.concatenate([np.zeros_like(x[:1]), np.cumsum(x, axis=0)])
    zeros = jnp.zeros_like(x[0])
    if on_cpu():
        last, sums = lax.scan(lambda total, row: (total + row, total), zeros, x)
        return jnp.concatenate([sums, last[None]])
    sums = jnp.cumsum(x, axis=0)
    mended = lax.stop_gradient(lax.cummax(jnp.where(x > 0, sums, 0)))
    # The last term is exactly 0, and carries the gradient.
    return jnp.concatenate([zeros[None], mended + (sums - lax.stop_gradient(sums))])
