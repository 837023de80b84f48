"""The kernel of polythetic clustering: grow a splinter group, one unit at a time."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import lax
from jax.typing import ArrayLike
from jaxtyping import Array, Float, Int

from jhist._device.arithmetic import ratio
from jhist._device.devices import on_cpu

TIED = 1e-10
"""Gains this close, relative to their size, are equal."""

_MOVE_SCALE = 1e-3  # of the cluster's inertia: the size against which two moves are tied
# Each turn of a loop costs a GPU as much as a move, so it does more in one.
_GPU_ROWS_PER_TURN, _GPU_MOVES_PER_TURN = 256, 8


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


class _State(NamedTuple):
    """The two groups, and the `unit` that moves next if that is `wanted`."""

    unit: Array
    wanted: Array
    staying: Array
    main: _Side
    group: _Side


def _pulls(d: Array, weights: Array, members: Array, count: Array) -> tuple[Array, Array]:
    """Each unit's Σ weight · d and Σ weight · d² to the first `count` members."""
    together = 1 if on_cpu() else _GPU_ROWS_PER_TURN

    def add_rows(turn: Array, sums: tuple[Array, Array]) -> tuple[Array, Array]:
        places = turn * together + jnp.arange(together)
        units = members.at[places].get(mode="clip")
        rows = d[units[0]][None] if together == 1 else d[units]
        weighted = jnp.where(places < count, weights[units], 0)[:, None] * rows
        return sums[0] + weighted.sum(axis=0), sums[1] + (weighted * rows).sum(axis=0)

    zeros = jnp.zeros_like(weights)
    return lax.fori_loop(0, -(-count // together), add_rows, (zeros, zeros))


def _first_best(merit: Array, allowed: Array, scale: Array | None = None) -> tuple[Array, Array]:
    """The first of the allowed units that are tied for the highest merit, and that merit."""
    merit = jnp.where(allowed, merit, -jnp.inf)
    top = merit.max()
    close = merit >= top - TIED * (jnp.abs(top) if scale is None else scale)
    return jnp.where(close, jnp.arange(len(merit), dtype=jnp.int32), len(merit)).min(), top


def splinter(
    d: Float[Array, "n n"],
    weights: Float[Array, " n"],
    members: Int[Array, " n"],
    count: ArrayLike,
    sizes: ArrayLike = 1,
    least: ArrayLike = 1,
) -> Splinter:
    """Split one cluster by growing a splinter group: the polythetic search.

    Ties go to the first row.

    Parameters
    ----------
    d : array of shape (n, n)
        Symmetric dissimilarities, not squared.
    weights : array of shape (n,)
        The units' weights. A tree's sum to 1.
    members : int array of shape (n,)
        The cluster's units, and then any padding.
    count : int
        How many of `members` are the cluster.
    sizes : int or int array of shape (n,)
        The number of units that each row stands for.
    least : int
        The search aims at groups of this many units or more.

    Returns
    -------
    Splinter
        A named tuple: `moved` (n,) marks the splinter group, and `inertia` (3,) is that of the
        whole cluster, of the main group and of the splinter group.

    Examples
    --------
    >>> x = np.array([0.0, 1.0, 2.0, 10.0, 11.0])
    >>> jhist.kernels.splinter(abs(x - x[:, None]), np.ones(5), np.arange(5), 5).moved.tolist()
    [False, False, False, True, True]
    """
    d, weights, members = map(jnp.asarray, (d, weights, members))
    sizes = jnp.broadcast_to(jnp.asarray(sizes, jnp.int32), weights.shape)
    plain, pull = _pulls(d, weights, members, jnp.asarray(count))
    inside = jnp.zeros(len(d), bool).at[members].max(jnp.arange(len(members)) < count)
    weight = jnp.where(inside, weights, 0).sum()
    pairs = jnp.where(inside, weights * pull, 0).sum() / 2
    size = jnp.where(inside, sizes, 0).sum(dtype=jnp.int32)
    whole = pairs / weight
    scale = _MOVE_SCALE * whole

    def shifted(side: _Side, unit: Array, sign: Array) -> _Side:
        g = sign.astype(weights.dtype) * weights[unit]
        pull, size = side.pull + g * d[unit] ** 2, side.size + sign * sizes[unit]
        return _Side(pull, side.pairs + g * side.pull[unit], side.weight + g, size)

    def move(state: _State) -> _State:
        sign = state.wanted.astype(jnp.int32)
        main, group = shifted(state.main, state.unit, -sign), shifted(state.group, state.unit, sign)
        staying = state.staying & ~(state.wanted & (jnp.arange(len(d)) == state.unit))
        now = ratio(main.pairs, main.weight) + group.pairs / group.weight
        after = ratio(main.pairs - weights * main.pull, main.weight - weights)
        after += (group.pairs + weights * group.pull) / (group.weight + weights)
        unit, drop = _first_best(now - after, staying & (main.size - sizes >= least), scale)
        forced = (group.size < least) & (drop > -jnp.inf)
        return _State(unit, state.wanted & ((drop > TIED * scale) | forced), staying, main, group)

    def turn(state: _State) -> _State:
        for _ in range(0 if on_cpu() else _GPU_MOVES_PER_TURN - 1):
            state = lax.optimization_barrier(move(state))
        return move(state)

    seed, merit = _first_best(ratio(plain, weight - weights), inside & (size - sizes >= least))
    zeros = jnp.zeros_like(weights)
    main, group = _Side(pull, pairs, weight, size), _Side(zeros, zeros[0], zeros[0], jnp.int32(0))
    start = _State(seed, (merit > 0) & (size >= 2 * least), inside, main, group)
    end = lax.while_loop(lambda state: state.wanted, turn, start)
    parts = [jnp.maximum(ratio(side.pairs, side.weight), 0) for side in (end.main, end.group)]
    return Splinter(inside & ~end.staying, jnp.stack([whole, *parts]))
