"""Small array functions that vectorise well and keep gradients finite."""

from typing import Any

import jax.numpy as jnp
from jax import Array, lax


def smaller(a: Any, b: Any) -> Array:
    """One instruction, where `jnp.minimum` spends several on NaN."""
    return jnp.where(a < b, a, b)


def positive(x: Array) -> Array:
    """Clip below at 0."""
    return jnp.where(x > 0, x, 0)


def ratio(top: Any, bottom: Any) -> Array:
    """`top / bottom`, and 0 where the bottom is not positive."""
    defined = bottom > 0
    return jnp.where(defined, top / jnp.where(defined, bottom, 1), 0)


def power(x: Array, exponent: float) -> Array:
    """`x ** exponent` for x >= 0, with gradient 0 at 0. NaN stays NaN."""
    if exponent in (1, 2):
        return x if exponent == 1 else x * x
    base = jnp.where(x <= 0, 1, x)
    return jnp.where(x <= 0, 0, jnp.sqrt(base) if exponent == 0.5 else base**exponent)


def root(x: Array) -> Array:
    """The square root, with negative rounding residue read as 0."""
    return power(x, 0.5)


def take(values: Array, index: Array) -> Array:
    """`values[index]` for indices known to be in range."""
    return values.at[index].get(mode="promise_in_bounds", wrap_negative_indices=False)


def count_before(knots: Array, x: Array, *, inclusive: bool) -> Array:
    """How many sorted knots lie below x (or at it), by a binary search that XLA can fuse."""
    before = jnp.less_equal if inclusive else jnp.less
    index, length = jnp.zeros(jnp.shape(x), jnp.int32), len(knots) + 1
    while length > 1:
        half = length // 2
        index = jnp.where(before(take(knots, index + (half - 1)), x), index + half, index)
        length -= half
    return index


def running_total(x: Array) -> Array:
    """Sums of the first 0, 1, ..., len(x) rows.

    Added in sequence, so that a zero row repeats its predecessor exactly, which the blocked
    order of `jnp.cumsum` does not promise.
    """
    last, sums = lax.scan(lambda total, row: (total + row, total), jnp.zeros_like(x[0]), x)
    return jnp.concatenate([sums, last[None]])
