"""Cut gains under any measure, from tiles of squared dissimilarities."""

import math

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jhist._device.chunks import round_up
from jhist._device.devices import current_mesh, on_cpu
from jhist._device.primitives import Values, join, namespace, padded_span, put, window
from jhist._device.programs import portable, program
from jhist._device.transfer import fetch, filled, upload
from jhist.divisive.cuts import best_cuts, sums_before
from jhist.divisive.growth import Arrangement, Span
from jhist.divisive.points import Candidates
from jhist.geometry.groups import Groups, group_weights
from jhist.metrics.comparison import require_finite
from jhist.metrics.reductions import Totals, pair_sums
from jhist.metrics.tiles import Band, MeasuredPairs, Pairs, bands_of, sweep

_CPU_SMALL_SIDE, _GPU_SMALL_SIDE = 64, 1024  # tiles that take about as long as their launch
_SMALL_TILE_COST = 4  # for each pair, against a large tile's
_SAFE_REMAINDER = 1e-3  # sums that subtraction has cut to less than this share are taken afresh


def side_for(pairs: Pairs, n: int, m: int) -> int:
    """The cheaper of two tile sizes: small clusters need no large tiles, nor a program each."""
    small = min(_CPU_SMALL_SIDE if on_cpu() else _GPU_SMALL_SIDE, pairs.sides[0])
    sides = round_up(small, current_mesh().size), pairs.sides[0]
    areas = [math.prod(round_up(length, side) for length in (n, m)) for side in sides]
    return sides[0] if _SMALL_TILE_COST * areas[0] < areas[1] else sides[1]


def group_pair_sums(pairs: Pairs, groups: Groups, weights: Values) -> np.ndarray:
    """Σ g_u g_v d(u, v)² for u in one group and v in another, (k, k)."""
    n = int(groups.ends[-1])
    return pair_sums(
        pairs, bands_of(n, side_for(pairs, n, n), groups.members), weights, groups.ends
    )


@portable("length")
def _ranks(orders: Values, span: Values, length: int) -> Values:
    """The place of each of a cluster's units in each order, (c, length)."""
    xp, (units, real) = namespace(orders), window(orders, *span)
    places = padded_span(0, span[1] - span[0], len(real))[0].astype(np.int32)
    rows = xp.arange(len(orders))[:, None]
    return put(xp.zeros((len(orders), length), np.int32), (rows, units), places)


@program()
def _tile_sums(
    squares: Array, ranks: Array, weights: Array, units: tuple[Array, Array], lengths: Array
) -> tuple[Array, Array]:
    row_weights, column_weights = (
        jnp.where(jnp.arange(len(side)) < length, weights[side], 0)
        for side, length in zip(units, lengths, strict=True)
    )
    own_ranks = ranks[:, units[0]], ranks[:, units[1]]
    # Without the barrier XLA gathers ranks and weights again for every pair.
    return sums_before(
        squares, *lax.optimization_barrier((own_ranks, (row_weights, column_weights)))
    )


@portable("taking_away", donate=("sums",))
def _recorded(
    sums: Values, parts: list[Values], members: Values, count: Values, taking_away: bool
) -> tuple[Values, Values]:
    """Write a cluster's sums, or take them away. Also returns the share of them that remains.

    The last column keeps each unit's total as it was last summed afresh.
    """
    xp, found = namespace(sums), join(parts)
    # Padding repeats the last member, and must repeat its sums too.
    places, real = padded_span(0, count, len(members))
    found = found[places]
    if taking_away:
        old = sums[members]
        new = xp.concatenate([old[:, :-1] - found, old[:, -1:]], axis=1)
    else:
        new = xp.concatenate([found, found[:, -1:]], axis=1)
    now, fresh = xp.where(real[:, None], new[:, -2:], 0).sum(axis=0)
    return put(sums, members, new), xp.where(fresh == 0, 1, now / fresh)


@portable()
def _cuts(sums: Values, weights: Values, tiers: Values, orders: Values, request: Values) -> Values:
    """Rows of gains, left sizes and the cluster's inertia: one array to fetch."""
    xp, (start, stop, least) = namespace(sums), request
    (units, real), rows = window(orders, start, stop), xp.arange(len(orders))[:, None]
    g, before = xp.where(real, weights[units], 0), sums[units, rows]
    after = sums[units, len(orders)] - before

    def left_of(values: Values) -> Values:
        return xp.cumsum(values, axis=1)[:, :-1]

    def right_of(values: Values) -> Values:
        return xp.cumsum(values[:, ::-1], axis=1)[:, -2::-1]

    inertia = g[0] @ before[0] / g[0].sum()
    gains = inertia - left_of(g * before) / left_of(g) - right_of(g * after) / right_of(g)
    top, left_sizes = best_cuts(
        gains, tiers[rows, units], xp.arange(1, len(real)), stop - start, least
    )
    return xp.stack([top, left_sizes, xp.full_like(top, inertia)])


class TileCuts:
    """Gains from each unit's sum over the units of its cluster that are ranked before it.

    `measured` gives each variable's own dissimilarities, which break ties.
    """

    def __init__(
        self,
        pairs: Pairs,
        measured: MeasuredPairs | None,
        weights: Values,
        arrangement: Arrangement,
        cluster: Span,
    ) -> None:
        self.pairs, self.measured, self.weights = pairs, measured, weights
        ranks = _ranks(arrangement.orders, np.array(cluster), len(weights))
        self._constants = upload((ranks, weights))
        self.sums = filled((len(weights), len(ranks) + 2), 0.0)
        self._sum(arrangement.groups(0, cluster), None)

    def _sum(self, rows: Groups, columns: Groups | None) -> float:
        """Sum a cluster afresh, or take its sums over `columns` away. Returns the share left."""
        n, m = int(rows.sizes[0]), int((columns or rows).sizes[0])
        side, totals = side_for(self.pairs, n, m), Totals()

        def add(down: Band, across: Band, tile: Values) -> None:
            units, lengths = (down.units, across.units), np.array([down.length, across.length])
            to_rows, to_columns = _tile_sums(tile, *self._constants, units, lengths)
            totals.add(down, to_rows)
            if columns is None and down is not across:
                totals.add(across, to_columns)

        across = None if columns is None else bands_of(m, side, columns.members)
        sweep(self.pairs, bands_of(n, side, rows.members), across, add)
        self.sums, left = _recorded(self.sums, totals.parts(), rows.members, n, columns is not None)
        require_finite(share := fetch(left))
        return float(share)

    def split(self, arrangement: Arrangement, left: Span, right: Span) -> None:
        sides = sorted((left, right), key=lambda side: side.size)
        small, large = (arrangement.groups(0, side) for side in sides)
        self._sum(small, None)
        # Taking a small side away costs fewer pairs than summing the large one again.
        if 2 * sides[0].size >= sides[1].size or self._sum(large, small) < _SAFE_REMAINDER:
            self._sum(large, None)

    def candidates(
        self, arrangement: Arrangement, tiers: Values, cluster: Span, least: int
    ) -> Candidates:
        request = np.array([*cluster, least])
        found = _cuts(self.sums, self.weights, tiers, arrangement.orders, request)
        gains, left_sizes, inertia = np.asarray(fetch(found))
        return Candidates(inertia[0], gains, left_sizes.astype(int))

    def own_share(
        self, arrangement: Arrangement, column: int, j: int, left: Span, right: Span
    ) -> float:
        """The share of variable j's own inertia that a cut of an order explains."""
        assert self.measured is not None
        groups = arrangement.groups(column, left, right)
        pairs = self.measured.of_variable(j)
        sums = group_pair_sums(pairs, groups, self.weights)
        sides = group_weights(groups, self.weights)
        whole = sums.sum() / sides.sum()
        return float(1 - (np.diag(sums) / sides).sum() / whole) if whole else 0.0
