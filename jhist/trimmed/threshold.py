"""Keeping exactly the h best rows, by counting and never by sorting.

Counts add up across devices, so the same search serves rows that are sharded.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.typing import ArrayLike
from jaxtyping import Array, Bool, Float

from jhist._device.devices import on_cpu
from jhist._device.primitives import Values

_GUESSES = 20  # passes before turning to the scores that are really there, which costs more
_FIRST_STRIDE, _STRIDE_GROWTH = 2.0, 4.0  # of steps outward, until the threshold is passed
_INSIDE = 0.1  # of a bracket; a guess stays this far from its ends, so that it always shrinks
_SUM_ROUNDINGS = 64  # that a sum of weights may be off by
_FEW_ROWS = 4  # in a bracket; looking at them beats guessing where they lie
# A GPU counts at 8 levels in the time of one. The first lie around the guess.
_AROUND_GUESS = np.array([-16, -2, -0.25, -0.02, 0.02, 0.25, 2, 16])


class _Bracket(NamedTuple):
    """The threshold lies in [low, high): `at_low` scores reach low and `at_high` reach high."""

    low: Array
    high: Array
    at_low: Array
    at_high: Array


def total[Tree](x: Tree, axis: str | None) -> Tree:
    """Add up over the devices that share the rows, if any."""
    return x if axis is None else lax.psum(x, axis)


class _Search:
    def __init__(
        self, scores: Array, n_kept: ArrayLike, n_rows: ArrayLike, axis: str | None
    ) -> None:
        self.scores, self.axis = scores, axis
        self.n_kept, self.n_rows = jnp.asarray(n_kept, jnp.int32), jnp.asarray(n_rows, jnp.int32)
        self.largest = jnp.asarray(jnp.finfo(scores.dtype).max, scores.dtype)

    def count(self, mask: Array) -> Array:
        return total(mask.sum(axis=-1, dtype=jnp.int32), self.axis)

    def settled(self, b: _Bracket) -> Array:
        return b.at_low == self.n_kept

    def close_enough(self, b: _Bracket) -> Array:
        """Whether guessing has done what it can."""
        return self.settled(b)

    def narrow(self, b: _Bracket, probes: Array) -> _Bracket:
        """By counting at each of some levels inside the bracket."""
        reached = self.count(self.scores[None] >= probes[:, None])
        enough = reached >= self.n_kept
        return _Bracket(
            jnp.where(enough, probes, b.low).max(),
            jnp.where(enough, b.high, probes).min(),
            jnp.where(enough, reached, b.at_low).min(),
            jnp.where(enough, b.at_high, reached).max(),
        )

    def next_probes(self, b: _Bracket, stride: Array) -> Array:
        """Inside the bracket or, while one of its ends is unknown, outward from the other."""
        if on_cpu():
            # The number trimmed grows about exponentially with the threshold.
            wanted = (self.n_rows - self.n_kept).astype(stride.dtype) + 0.5
            under, over = (
                jnp.log((self.n_rows - at + 0.5) / wanted) for at in (b.at_low, b.at_high)
            )
            shares = jnp.clip(under / (under - over), _INSIDE, 1 - _INSIDE)[None]
            up, down = -under[None], over[None]
        else:
            levels = jnp.arange(1, len(_AROUND_GUESS) + 1, dtype=stride.dtype)
            shares = levels / (len(levels) + 1)
            up = down = _STRIDE_GROWTH**levels
        outward = jnp.where(b.high == self.largest, b.low + up * stride, b.high - down * stride)
        closed = (b.low > -self.largest) & (b.high < self.largest)
        return jnp.where(closed, b.low + (b.high - b.low) * shares, outward)

    def by_guessing(self, guess: Array) -> _Bracket:
        def step(state: tuple[_Bracket, Array, Array]) -> tuple[_Bracket, Array, Array]:
            b, probes, passes = state
            b = self.narrow(b, probes)
            return b, self.next_probes(b, _FIRST_STRIDE * _STRIDE_GROWTH**passes), passes + 1

        def unsettled(state: tuple[_Bracket, Array, Array]) -> Array:
            return ~self.close_enough(state[0]) & (state[2] < _GUESSES)

        everything = _Bracket(-self.largest, self.largest, self.n_rows, 0 * self.n_rows)
        offsets = np.zeros(1) if on_cpu() else _AROUND_GUESS
        probes = (guess[None] + offsets).astype(self.scores.dtype)
        no_passes = jnp.zeros_like(self.largest)
        return lax.while_loop(unsettled, step, (everything, probes, no_passes))[0]

    def by_halving(self, b: _Bracket) -> _Bracket:
        """What guessing leaves is mostly ties: close in on the scores that are really there."""

        def step(state: tuple[_Bracket, Array]) -> tuple[_Bracket, Array]:
            b, scores = state[0], self.scores
            first = jnp.where(scores >= b.low, scores, self.largest).min()
            last = jnp.where(scores < b.high, scores, -self.largest).max()
            if self.axis is not None:
                first, last = lax.pmin(first, self.axis), lax.pmax(last, self.axis)
            middle = jnp.sinh((jnp.arcsinh(first) + jnp.arcsinh(last)) / 2)
            probe = jnp.where((first < middle) & (middle < last), middle, last)
            return self.narrow(b, probe[None]), first < last

        def unsettled(state: tuple[_Bracket, Array]) -> Array:
            return ~self.settled(state[0]) & state[1]

        return lax.while_loop(unsettled, step, (b, jnp.asarray(True)))[0]

    def with_ties_broken(self, b: _Bracket) -> Array:
        """The rows above the bracket, and as many of the first ones inside it as are needed."""
        place, end = jnp.arange(len(self.scores), dtype=jnp.int32), len(self.scores)
        if self.axis is not None:
            place, end = place + end * lax.axis_index(self.axis), end * lax.axis_size(self.axis)

        def kept_before(stop: Array) -> Array:
            return (self.scores >= b.high) | (self.scores >= b.low) & (place < stop)

        def shorten(ends: tuple[Array, Array]) -> tuple[Array, Array]:
            middle = ends[0] + (ends[1] - ends[0]) // 2
            enough = self.count(kept_before(middle)) >= self.n_kept
            return jnp.where(enough, ends[0], middle), jnp.where(enough, middle, ends[1])

        ends = jnp.where(self.settled(b), end, 0).astype(jnp.int32), jnp.int32(end)
        return kept_before(lax.while_loop(lambda ends: ends[1] - ends[0] > 1, shorten, ends)[1])


class _WeightedSearch(_Search):
    """Counts weights, which average 1. Their sum seldom meets `n_kept` exactly."""

    def __init__(
        self, scores: Array, weights: Array, n_kept: ArrayLike, n_rows: ArrayLike, axis: str | None
    ) -> None:
        super().__init__(scores, 0, 0, axis)
        self.weights, self.n_rows = weights, jnp.asarray(n_rows, weights.dtype)
        rounding = _SUM_ROUNDINGS * jnp.finfo(weights.dtype).eps
        self.n_kept = jnp.asarray(n_kept * (1 - rounding), weights.dtype)

    def count(self, mask: Array) -> Array:
        weights = self.weights.reshape((1,) * (mask.ndim - 1) + self.weights.shape)
        return total(jnp.where(mask, weights, 0).sum(axis=-1), self.axis)

    def close_enough(self, b: _Bracket) -> Array:
        return b.at_low - b.at_high <= _FEW_ROWS

    def settled(self, b: _Bracket) -> Array:
        inside = (self.scores >= b.low) & (self.scores < b.high) & (self.weights > 0)
        return super().count(inside) <= 1


def keep_best(
    scores: Float[Values, " n"],
    n_kept: ArrayLike,
    n_rows: ArrayLike,
    guess: ArrayLike,
    axis: str | None = None,
) -> tuple[Bool[Array, " n"], Array]:
    """Mark the `n_kept` largest scores, ties going to earlier rows, and return a threshold.

    `n_rows` of the scores are finite and the rest are -inf. A `guess` near the threshold,
    such as the last step's, saves passes.
    """
    search = _Search(jnp.asarray(scores), n_kept, n_rows, axis)
    bracket = search.by_halving(search.by_guessing(jnp.asarray(guess)))
    return search.with_ties_broken(bracket), bracket.low


class Kept(NamedTuple):
    """The rows that are kept, and for weighted rows how much of each."""

    mask: Array
    weights: Array | None
    threshold: Array

    def sum_of(self, values: Values) -> Array:
        """Over the last axis."""
        values = jnp.where(self.mask, values, 0)
        return (values if self.weights is None else values * self.weights).sum(axis=-1)


def keep(
    scores: Values,
    weights: Values | None,
    n_kept: ArrayLike,
    n_rows: ArrayLike,
    guess: ArrayLike,
    axis: str | None = None,
) -> Kept:
    """As `keep_best`, for rows that may have weights. Then the weakest is kept only in part."""
    if weights is None:
        mask, threshold = keep_best(scores, n_kept, n_rows, guess, axis)
        return Kept(mask, None, threshold)
    scores, weights = jnp.asarray(scores), jnp.ravel(weights)
    search = _WeightedSearch(scores, weights, n_kept, n_rows, axis)
    bracket = search.by_halving(search.by_guessing(jnp.asarray(guess)))
    mask = search.with_ties_broken(bracket)
    weakest = jnp.where(mask & (weights > 0), scores, jnp.inf).min()
    weakest = weakest if axis is None else lax.pmin(weakest, axis)
    mask &= scores >= weakest
    last = mask & (scores == weakest)
    spare = (search.count(mask) - n_kept) / search.count(last)
    return Kept(mask, weights * jnp.where(last, 1 - spare, mask), weakest)
