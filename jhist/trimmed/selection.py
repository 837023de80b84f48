"""Keeping exactly the h best rows, by counting and never by sorting.

Counts add up across devices, so the same search serves rows that are sharded.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float

_GUESSES = 10


class _Bracket(NamedTuple):
    """The threshold lies in [low, high): `at_low` scores reach low and `at_high` reach high."""

    low: Array
    high: Array
    at_low: Array
    at_high: Array


def total(x: Any, axis: str | None) -> Any:
    """Add up over the devices that share the rows, if any."""
    return x if axis is None else lax.psum(x, axis)


def keep_best(
    scores: Float[Array, " n"], n_kept: Any, n_rows: Any, guess: Any, axis: str | None = None
) -> tuple[Bool[Array, " n"], Array]:
    """Mark the `n_kept` largest scores, ties going to earlier rows, and return a threshold.

    `n_rows` of the scores are finite and the rest are -inf. A `guess` near the threshold,
    such as the last step's, saves passes.
    """
    largest = jnp.asarray(jnp.finfo(scores.dtype).max, scores.dtype)
    n_kept, n_rows = jnp.asarray(n_kept, jnp.int32), jnp.asarray(n_rows, jnp.int32)

    def count(mask: Array) -> Array:
        return total(mask.sum(dtype=jnp.int32), axis)

    def narrow(b: _Bracket, probe: Array) -> _Bracket:
        reached = count(scores >= probe)
        raised, lowered = (probe, b.high, reached, b.at_high), (b.low, probe, b.at_low, reached)
        return _Bracket(
            *(jnp.where(reached >= n_kept, *x) for x in zip(raised, lowered, strict=True))
        )

    def interpolate(state: tuple[_Bracket, Array, Array]) -> tuple[_Bracket, Array, Array]:
        # The number trimmed grows about exponentially with the threshold.
        b, probe, step = state
        b = narrow(b, probe)
        wanted = (n_rows - n_kept).astype(scores.dtype) + 0.5
        under, over = (jnp.log((n_rows - at + 0.5) / wanted) for at in (b.at_low, b.at_high))
        outward = probe - jnp.where(b.high == largest, under, over) * 2.0 * 4.0**step
        inward = b.low + (b.high - b.low) * jnp.clip(under / (under - over), 0.1, 0.9)
        return b, jnp.where((b.low > -largest) & (b.high < largest), inward, outward), step + 1

    state = _Bracket(-largest, largest, n_rows, jnp.int32(0)), guess, jnp.zeros_like(largest)
    b = lax.while_loop(lambda s: (s[0].at_low != n_kept) & (s[2] < _GUESSES), interpolate, state)[0]

    # What guessing leaves is mostly ties: close in on the scores that are really there.
    place = jnp.arange(len(scores), dtype=jnp.int32)
    end = len(scores)
    if axis is not None:
        place, end = place + end * lax.axis_index(axis), end * lax.axis_size(axis)

    def halve(state: tuple[_Bracket, Array]) -> tuple[_Bracket, Array]:
        b, _ = state
        first = jnp.where(scores >= b.low, scores, largest).min()
        last = jnp.where(scores < b.high, scores, -largest).max()
        if axis is not None:
            first, last = lax.pmin(first, axis), lax.pmax(last, axis)
        middle = jnp.sinh((jnp.arcsinh(first) + jnp.arcsinh(last)) / 2)
        return narrow(b, jnp.where((first < middle) & (middle < last), middle, last)), first < last

    b, _ = lax.while_loop(lambda s: (s[0].at_low != n_kept) & s[1], halve, (b, jnp.asarray(True)))

    def kept_before(stop: Array) -> Array:
        return (scores >= b.high) | (scores >= b.low) & (place < stop)

    def shorten(ends: tuple[Array, Array]) -> tuple[Array, Array]:
        middle = ends[0] + (ends[1] - ends[0]) // 2
        enough = count(kept_before(middle)) >= n_kept
        return jnp.where(enough, ends[0], middle), jnp.where(enough, middle, ends[1])

    ends = jnp.where(b.at_low == n_kept, end, 0).astype(jnp.int32), jnp.int32(end)
    _, stop = lax.while_loop(lambda ends: ends[1] - ends[0] > 1, shorten, ends)
    return kept_before(stop), b.low
