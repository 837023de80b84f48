"""The kernel of polythetic clustering: grow a splinter group, one unit at a time."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int

from jhist._runtime.arithmetic import ratio

TIED = 1e-10
"""Gains this close, relative to their size, are equal."""


class _Side(NamedTuple):
    """A group: each unit's Σ weight · d² to it, that sum over its pairs, its weight and size."""

    pull: Array
    pairs: Array
    weight: Array
    size: Array


class Splinter(NamedTuple):
    """Which units left, and the inertia of the whole cluster, the main group and the splinter."""

    moved: Array
    inertia: Array


def splinter(
    d: Float[Array, "n n"],
    weights: Float[Array, " n"],
    members: Int[Array, " n"],
    count: Any,
    sizes: Any = 1,
    least: Any = 1,
) -> Splinter:
    """Split the cluster of the first `count` members. Ties go to the first row.

    Each row stands for `sizes` units, and the search aims at groups of `least` units or more.
    """
    sizes = jnp.broadcast_to(jnp.asarray(sizes, jnp.int32), weights.shape)

    def add_row(i: Array, sums: tuple[Array, Array]) -> tuple[Array, Array]:
        row = d[members[i]]
        return sums[0] + weights[members[i]] * row, sums[1] + weights[members[i]] * row * row

    zeros = jnp.zeros_like(weights)
    plain, pull = lax.fori_loop(0, count, add_row, (zeros, zeros))
    inside = jnp.zeros(len(d), bool).at[members].max(jnp.arange(len(members)) < count)
    weight, pairs = (
        jnp.where(inside, weights, 0).sum(),
        jnp.where(inside, weights * pull, 0).sum() / 2,
    )
    whole = pairs / weight

    def first_best(merit: Array, allowed: Array, scale: Any = None) -> tuple[Array, Array]:
        merit = jnp.where(allowed, merit, -jnp.inf)
        top = merit.max()
        close = merit >= top - TIED * (jnp.abs(top) if scale is None else scale)
        return jnp.where(close, jnp.arange(len(d), dtype=jnp.int32), len(d)).min(), top

    def shifted(side: _Side, unit: Array, sign: int) -> _Side:
        g = sign * weights[unit]
        pull, size = side.pull + g * d[unit] ** 2, side.size + sign * sizes[unit]
        return _Side(pull, side.pairs + g * side.pull[unit], side.weight + g, size)

    def move(state: tuple[Any, ...]) -> tuple[Any, ...]:
        unit, _, staying, main, group = state
        main, group = shifted(main, unit, -1), shifted(group, unit, 1)
        staying = staying & (jnp.arange(len(d)) != unit)
        now = ratio(main.pairs, main.weight) + group.pairs / group.weight
        after = ratio(main.pairs - weights * main.pull, main.weight - weights)
        after += (group.pairs + weights * group.pull) / (group.weight + weights)
        unit, drop = first_best(now - after, staying & (main.size - sizes >= least), noise)
        wanted = (drop > TIED * noise) | (group.size < least) & (drop > -jnp.inf)
        return unit, wanted, staying, main, group

    size, noise = jnp.where(inside, sizes, 0).sum(dtype=jnp.int32), 1e-3 * whole
    seed, merit = first_best(ratio(plain, weight - weights), inside & (size - sizes >= least))
    main, group = _Side(pull, pairs, weight, size), _Side(zeros, zeros[0], zeros[0], jnp.int32(0))
    state = seed, (merit > 0) & (size >= 2 * least), inside, main, group
    _, _, staying, main, group = lax.while_loop(lambda state: state[1], move, state)
    parts = [jnp.maximum(ratio(side.pairs, side.weight), 0) for side in (main, group)]
    return Splinter(inside & ~staying, jnp.stack([whole, *parts]))
