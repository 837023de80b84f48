"""Kernels that weigh every cut of every variable at once, from running sums."""

import math
from typing import Any

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int

from jhist._runtime.arithmetic import ratio, take

_STRIDE = 32


def running_norms(
    points: Float[Array, "n d"],
    weights: Float[Array, " n"],
    orders: Int[Array, "c m"],
    centre: Float[Array, " d"],
    carried: Float[Array, "c d"],
) -> tuple[Float[Array, "c m"], Float[Array, "c d"]]:
    """‖Σ weight · (point - centre)‖² after each unit of each order, and the sums to carry on."""
    # Short runs advance side by side, which is several times quicker than one `cumsum`.
    c, m = orders.shape
    runs = orders.reshape(c, -1, math.gcd(m, _STRIDE)).transpose(2, 0, 1)
    offsets = take(weights, runs)[..., None] * (take(points, runs) - centre[None, None, None])
    totals = offsets.sum(axis=0)
    ends = jnp.cumsum(totals, axis=1) + carried[:, None]

    def advance(sums: Array, offset: Array) -> tuple[Array, Array]:
        sums += offset
        return sums, jnp.einsum("crd,crd->cr", sums, sums)

    _, norms = lax.scan(advance, ends - totals, offsets)
    return norms.transpose(1, 2, 0).reshape(c, m), ends[:, -1]


def side_weights(weights: Any) -> tuple[Any, Any]:
    """The weight left and right of each cut, from ordered weights (c, m) in NumPy or JAX."""
    return weights.cumsum(axis=1)[:, :-1], weights[:, ::-1].cumsum(axis=1)[:, -2::-1]


def euclidean_cut_gains(
    points: Float[Array, "n d"], weights: Float[Array, " n"], orders: Int[Array, "c n"]
) -> Float[Array, "c n-1"]:
    """The gain of cutting each order after each of its units, as a pure JAX function."""
    centre = weights @ points / weights.sum()
    zeros = jnp.zeros((len(orders), points.shape[1]), points.dtype)
    norms = running_norms(points, weights, orders, centre, zeros)[0][:, :-1]
    left, right = side_weights(weights[orders])
    return ratio(norms, left) + ratio(norms, right)


def moments_about(
    points: Float[Array, "n d"],
    weights: Float[Array, " n"],
    members: Int[Array, " m"],
    pivot: Array,
) -> Float[Array, "2 d"]:
    """Weighted sums of the members' offsets from a pivot, and of their squares."""
    offsets, g = take(points, members) - pivot[None], take(weights, members)
    return jnp.stack([g @ offsets, g @ (offsets * offsets)])


def sums_before(
    squares: Float[Array, "n m"], ranks: tuple[Array, Array], weights: tuple[Array, Array]
) -> tuple[Float[Array, "c+1 n"], Float[Array, "c+1 m"]]:
    """What a tile adds to each row's and each column's Σ weight · d².

    There is one sum over the units ranked before it for each of c rankings, then one over all.
    """
    row_weights, column_weights = weights

    def both_ways(tile: Array) -> tuple[Array, Array]:
        return tile @ column_weights, row_weights @ tile

    def of_ranking(ranks: tuple[Array, Array]) -> tuple[Array, Array]:
        return both_ways(jnp.where(ranks[1][None] < ranks[0][:, None], squares, 0))

    (before, after), (row_totals, column_totals) = lax.map(of_ranking, ranks), both_ways(squares)
    return jnp.vstack([before, row_totals]), jnp.vstack(
        [column_totals[None] - after, column_totals]
    )
