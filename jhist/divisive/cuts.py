"""Kernels that weigh every cut of every variable at once, from running sums."""

from typing import Any

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int

from jhist._runtime.arithmetic import ratio, take

_STRIDE = 32


def _cumulative(x: Float[Array, "c m d"]) -> Float[Array, "c m d"]:
    """Running sums along m. Short runs are a product with a triangle, far quicker than a scan."""
    c, m, d = x.shape
    if m % _STRIDE:
        return jnp.cumsum(x, axis=1)
    runs = x.reshape(c, -1, _STRIDE, d)
    within = jnp.tri(_STRIDE, dtype=x.dtype) @ runs
    totals = within[:, :, -1]
    return (within + (jnp.cumsum(totals, axis=1) - totals)[:, :, None]).reshape(c, m, d)


def running_norms(
    points: Float[Array, "n d"],
    weights: Float[Array, " n"],
    orders: Int[Array, "c m"],
    centre: Float[Array, " d"],
    carried: Float[Array, "c d"],
) -> tuple[Float[Array, "c m"], Float[Array, "c d"]]:
    """‖Σ weight · (point - centre)‖² after each unit of each order, and the sums to carry on."""
    offsets = take(weights, orders)[..., None] * (take(points, orders) - centre[None, None])
    sums = _cumulative(offsets) + carried[:, None]
    return jnp.einsum("cmd,cmd->cm", sums, sums), sums[:, -1]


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
