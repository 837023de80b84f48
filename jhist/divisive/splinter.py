"""The kernel of polythetic clustering: grow a splinter group, one unit at a time."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int

from jhist._runtime.arithmetic import ratio

TIED = 1e-10
"""Gains this close, relative to their size, are equal."""


class _Side(NamedTuple):
    """A group: each unit's Σ weight · d² to it, that sum over its own pairs, its weight, its size."""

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
    least: Any = 1,
) -> Splinter:
    """Split the cluster of the first `count` members into groups of `least` units or more.

    Ties go to the first row. A unit's duplicates follow it at once.
    """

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

    def move(state: tuple[Any, ...]) -> tuple[Any, ...]:
        unit, _, staying, follows, main, group = state
        row, g = d[unit], weights[unit]
        main, group = (
            _Side(
                s.pull + sign * g * row * row,
                s.pairs + sign * g * s.pull[unit],
                s.weight + sign * g,
                s.size + sign,
            )
            for s, sign in ((main, -1), (group, 1))
        )
        staying = staying & (jnp.arange(len(d)) != unit)
        follows = (follows | (row == 0)) & staying
        now = main.pairs / main.weight + group.pairs / group.weight
        after = ratio(main.pairs - weights * main.pull, main.weight - weights)
        after += (group.pairs + weights * group.pull) / (group.weight + weights)
        unit, drop = first_best(
            jnp.where(follows, 4 * whole + jnp.abs(now), now - after), staying, 1e-3 * whole
        )
        wanted = (drop > 1e-3 * TIED * whole) | (group.size < least)
        return (
            unit,
            wanted & ((main.size > least) | follows[unit] & (main.size > 1)),
            staying,
            follows,
            main,
            group,
        )

    seed, _ = first_best(ratio(plain, weight - weights), inside)
    main = _Side(pull, pairs, weight, jnp.asarray(count, jnp.int32))
    group = _Side(zeros, zeros[0], zeros[0], jnp.int32(0))
    state = seed, (whole > 0) & (count >= 2 * least), inside, jnp.zeros_like(inside), main, group
    _, _, staying, _, main, group = lax.while_loop(lambda state: state[1], move, state)
    parts = [jnp.maximum(ratio(side.pairs, side.weight), 0) for side in (main, group)]
    return Splinter(inside & ~staying, jnp.stack([whole, *parts]))
