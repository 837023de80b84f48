"""Kernels that weigh every cut of every variable at once, from running sums."""

import math
from typing import NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int

from jhist._device.arithmetic import ratio, take
from jhist._device.primitives import Values, namespace
from jhist.divisive.splinter import TIED

_STRIDE = 32  # short runs advance side by side, which is several times quicker than one `cumsum`


class Points(NamedTuple):
    """Weighted units as `coordinates` (n, d), whose squared gaps count by `factors` (d,)."""

    coordinates: Values
    factors: Values
    weights: Values


def best_cuts(
    gains: Values, tiers: Values, left_sizes: Values, size: Values, least: Values
) -> tuple[Values, Values]:
    """For each order, the best gain among allowed cuts, and how many units lie left of it.

    Cut i has `gains[:, i]`, and leaves `left_sizes[i]` of `size` units on its left. It must part
    `tiers[:, i]` from a higher one: equal values share a tier. Of tied cuts the lowest wins.
    """
    xp = namespace(gains)
    allowed = (tiers[:, 1:] > tiers[:, :-1]) & (left_sizes >= least) & (size - left_sizes >= least)
    gains = xp.where(allowed, gains, 0)
    top = gains.max(axis=1)
    return top, xp.where(gains >= top[:, None] * (1 - TIED), left_sizes, size).min(axis=1)


def _runs(rows: Int[Array, "c m"]) -> Int[Array, "stride c runs"]:
    return rows.reshape(len(rows), -1, math.gcd(rows.shape[1], _STRIDE)).transpose(2, 0, 1)


def _running_norms(
    points: Points,
    centre: Float[Values, " d"],
    orders: Int[Array, "c m"],
    carried: tuple[Float[Array, "c d"], Float[Array, " c"]],
) -> tuple[Float[Array, "c m"], Float[Array, "c m"], tuple[Array, Array]]:
    """‖Σ weight · (point - centre)‖² and Σ weight after each unit, and the sums to carry on."""
    runs = _runs(orders)
    weights = take(points.weights, runs)
    scales = jnp.sqrt(points.factors)[None, None, None]
    offsets = weights[..., None] * (
        (take(points.coordinates, runs) - centre[None, None, None]) * scales
    )
    totals = offsets.sum(axis=0), weights.sum(axis=0)
    ends = [
        jnp.cumsum(part, axis=1) + old[:, None] for part, old in zip(totals, carried, strict=True)
    ]

    def advance(
        sums: tuple[Array, Array], unit: tuple[Array, Array]
    ) -> tuple[tuple[Array, Array], tuple[Array, Array]]:
        vectors, weight = sums[0] + unit[0], sums[1] + unit[1]
        return (vectors, weight), (jnp.einsum("crd,crd->cr", vectors, vectors), weight)

    _, found = lax.scan(advance, (ends[0] - totals[0], ends[1] - totals[1]), (offsets, weights))
    norms, left = (part.transpose(1, 2, 0).reshape(orders.shape) for part in found)
    return norms, left, (ends[0][:, -1], ends[1][:, -1])


def _nothing_carried(c: int, centre: Values) -> tuple[Array, Array]:
    return jnp.zeros((c, len(centre)), centre.dtype), jnp.zeros(c, centre.dtype)


def euclidean_cut_gains(
    points: Float[Array, "n d"], weights: Float[Array, " n"], orders: Int[Array, "c n"]
) -> Float[Array, "c n-1"]:
    """The gain of cutting each order after each of its units: the monothetic search.

    Parameters
    ----------
    points : array of shape (n, d)
        The units, in a Euclidean space.
    weights : array of shape (n,)
        The units' weights. A tree's sum to 1.
    orders : int array of shape (c, n)
        Permutations of the units, such as the `argsort` of each variable.

    Returns
    -------
    array of shape (c, n - 1)
        The fall in the weighted sum of squares. Cuts between equal values are not ruled out.

    Examples
    --------
    >>> points = np.array([[0.0], [1.0], [10.0], [11.0]])
    >>> gains = jhist.kernels.euclidean_cut_gains(points, np.ones(4), np.argsort(points.T))
    >>> [round(gain, 1) for gain in gains[0].tolist()]
    [40.3, 100.0, 40.3]
    """
    points, weights, orders = map(jnp.asarray, (points, weights, orders))
    centre = weights @ points / weights.sum()
    units = Points(points, jnp.ones_like(centre), weights)
    norms, left, _ = _running_norms(units, centre, orders, _nothing_carried(len(orders), centre))
    return (ratio(norms, left) + ratio(norms, weights.sum() - left))[:, :-1]


class Scatter(NamedTuple):
    """A cluster's weight, its centre (d,), and its inertia along each coordinate (d,)."""

    weight: Values
    centre: Values
    inertia: Values


def scatter_of(
    points: Points, order: Int[Array, " length"], start: Array, stop: Array, width: int
) -> Scatter:
    """Of the units at a span of an order, which has room for a window of `width` after it."""
    # Offsets from a typical unit keep their digits when the cluster is far from 0.
    pivot = points.coordinates[order[(start + stop) // 2]]

    def add_window(i: Array, sums: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        first = start + i * width
        real = first + jnp.arange(width) < stop
        units = lax.dynamic_slice_in_dim(order, first, width)
        offsets = jnp.where(real[:, None], take(points.coordinates, units) - pivot[None], 0)
        g = jnp.where(real, take(points.weights, units), 0)
        return sums[0] + g.sum(), sums[1] + g @ offsets, sums[2] + g @ (offsets * offsets)

    zeros = jnp.zeros_like(pivot)
    total, first, second = lax.fori_loop(
        0, -((start - stop) // width), add_window, (zeros[0], zeros, zeros)
    )
    inertia = jnp.maximum(second - first**2 / total, 0) * points.factors
    return Scatter(total, pivot + first / total, inertia)


def point_cuts(
    points: Points,
    scatter: Scatter,
    tiers: Int[Array, "c n"],
    orders: Int[Array, "c length"],
    request: Int[Array, " 4"],
    together: int,
    width: int,
) -> tuple[Array, Array]:
    """`best_cuts` of some orders, window by window, so that time follows the cluster's size.

    `request` holds the first of `together` orders, the span's start and stop, and the least size.
    """
    column, start, stop, least = request
    row_starts = (column + jnp.arange(together))[:, None] * tiers.shape[1]

    def add_window(i: Array, state: tuple) -> tuple:
        carried, (top, place) = state
        units = lax.dynamic_slice(orders, (column, start + i * width), (together, width + 1))
        norms, left, carried = _running_norms(points, scatter.centre, units[:, :-1], carried)
        gains = ratio(norms, left) + ratio(norms, scatter.weight - left)
        # Without the barrier XLA gathers each tier again for every use.
        own = lax.optimization_barrier(take(tiers.ravel(), row_starts + units))
        left_sizes = i * width + 1 + jnp.arange(width)
        new_top, new_place = best_cuts(gains, own, left_sizes, stop - start, least)
        better = new_top * (1 - TIED) > top
        return carried, (jnp.where(better, new_top, top), jnp.where(better, new_place, place))

    nothing = jnp.zeros(together), jnp.zeros(together, request.dtype)
    state = _nothing_carried(together, scatter.centre), nothing
    return lax.fori_loop(0, -((start - stop) // width), add_window, state)[1]


def sums_before(
    squares: Float[Array, "n m"], ranks: tuple[Array, Array], weights: tuple[Array, Array]
) -> tuple[Float[Array, "n c+1"], Float[Array, "m c+1"]]:
    """What a tile adds to each row's and each column's Σ weight · d².

    There is one sum over the units ranked before it for each of c rankings, then one over all.
    """
    row_weights, column_weights = weights

    def both_ways(tile: Array) -> tuple[Array, Array]:
        return tile @ column_weights, row_weights @ tile

    def of_ranking(ranks: tuple[Array, Array]) -> tuple[Array, Array]:
        return both_ways(jnp.where(ranks[1][None] < ranks[0][:, None], squares, 0))

    (before, after), (row_totals, column_totals) = lax.map(of_ranking, ranks), both_ways(squares)
    to_rows = jnp.vstack([before, row_totals])
    to_columns = jnp.vstack([column_totals[None] - after, column_totals])
    return to_rows.T, to_columns.T
