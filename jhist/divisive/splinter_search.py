"""The polythetic search, and the placing of new units in its tree."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from jhist._device.arithmetic import take
from jhist._device.chunks import chunk_rows, map_rows, take_rows
from jhist._device.primitives import (
    Values,
    argsort,
    namespace,
    positions_of,
    repeat,
    sum_by_group,
    window,
)
from jhist._device.programs import portable, program
from jhist._device.transfer import fetch, upload
from jhist.divisive.growth import NO_GAIN, Arrangement, Division, Span
from jhist.divisive.splinter import splinter
from jhist.divisive.tree import Branches, Tree, descend
from jhist.divisive.units import Units
from jhist.geometry.groups import Groups, group_weights
from jhist.metrics.comparison import require_finite
from jhist.metrics.reductions import Members, Totals, joined, members_of, pulls_in
from jhist.metrics.tiles import Band, Pairs, bands_of, sweep


class _Duplicates(NamedTuple):
    """The `first` of some duplicates stands for them all, with their `weights` and `sizes`."""

    first: Values
    weights: Values
    sizes: Values


@portable()
def _first_twins(rows: Values, weights: Values) -> Values:
    """The first weighted unit at distance 0 from each row, or one past the last."""
    twins = (rows == 0) & (weights > 0)
    # A caller's matrix may have rounding on its diagonal, and no zero in a row.
    return namespace(rows).where(twins.any(axis=1), twins.argmax(axis=1), len(weights))


@portable()
def _duplicates(twins: Values, weights: Values) -> tuple[_Duplicates, Values]:
    """Also returns the units as one order, those of no weight last."""
    xp, n = namespace(twins), len(weights)
    first = xp.minimum(twins, xp.arange(n))
    # Each pass halves the longest chain of twins.
    first = repeat(n.bit_length(), lambda _, first: first[first], first)
    totals, sizes = (sum_by_group(values, first, n) for values in (weights, 1.0 * (weights > 0)))
    return _Duplicates(first, totals, sizes), argsort((weights == 0).astype(np.int32))[None]


@program()
def _divided(
    d: Array, duplicates: _Duplicates, orders: Array, request: Array
) -> tuple[Array, Array]:
    """Which units stay; and how many do, with the inertia of the whole and of the two sides."""
    start, stop, least = request
    units, real = window(orders[0], start, stop)
    standing = real & (duplicates.first[units] == units)
    members = take(units, positions_of(standing, len(units)))
    found = splinter(
        d, jnp.asarray(duplicates.weights), members, standing.sum(), duplicates.sizes, least
    )
    stays = ~found.moved[duplicates.first]
    return stays, jnp.append((stays[units] & real).sum(), found.inertia)


class SplinterSearch:
    def __init__(self, units: Units, least: int) -> None:
        d, weights = units.matrix(), units.weights.resident
        size = chunk_rows(len(units), len(units))
        self.d, self.least = upload(d), least
        twins = map_rows(
            lambda rows: _first_twins(take_rows(d, rows, size), weights), len(units), size
        )
        duplicates, orders = _duplicates(twins, weights)
        self.duplicates = upload(duplicates)
        self.arrangement = Arrangement(orders, units.n_weighted)

    def best(self, cluster: Span) -> Division:
        """A division whose plan is the mask of the units that stay, and the two sides' inertias."""
        request = np.array([*cluster, self.least])
        stays, numbers = _divided(self.d, self.duplicates, self.arrangement.orders, request)
        staying, whole, main, group = np.asarray(fetch(numbers)).tolist()
        gain = whole - main - group
        if min(staying, cluster.size - staying) < self.least or not gain > NO_GAIN * whole:
            return Division(whole)
        return Division(whole, gain, int(staying), (stays, (main, group)))

    def split(self, cluster: Span, division: Division, last: bool) -> tuple[float, float]:
        stays, inertias = division.plan
        self.arrangement.split(cluster, stays)
        return inertias


def leaves_of(pairs: Pairs, n: int, tree: Tree, groups: Groups, weights: Values) -> Values:
    """The leaves of the n rows of `pairs`, whose columns are the fitted units."""
    k, totals = tree.n_clusters, Totals()
    rows = bands_of(n, pairs.sides[0])
    columns = bands_of(int(groups.ends[-1]), pairs.sides[1], groups.members)
    members = [members_of(band, weights, groups.ends) for band in columns]

    def add(down: Band, across: Band, tile: Values) -> None:
        totals.add(down, _pulls_and_twins(tile, members[across.place.start // across.size], k))

    sweep(pairs, rows, columns, add)
    found = joined(totals.parts(), n)
    require_finite(found)
    nodes = np.array(tree.clusters(k))
    # Which final clusters lie under each node.
    under = np.zeros((2 * k - 1, k))
    under[nodes, np.arange(k)] = 1
    for i in reversed(range(k - 1)):
        under[tree.parents[i]] = under[2 * i + 1] + under[2 * i + 2]
    inertias = np.append(0, np.ravel(tree.criteria))
    return _placed(
        found, tree.branches(), nodes, under, under @ group_weights(groups, weights), inertias
    )


@portable("k")
def _pulls_and_twins(tile: Values, columns: Members, k: int) -> Values:
    """Each row's Σ weight · d² to each cluster, and then a mark on one that holds its duplicate."""
    xp = namespace(tile)
    nearest, has_twin = columns.groups[tile.argmin(axis=1)], tile.min(axis=1) == 0
    marks = (nearest[:, None] == xp.arange(k)) & has_twin[:, None]
    return xp.concatenate([pulls_in(tile, columns, k), marks], axis=1)


@portable()
def _placed(
    found: Values,
    branches: Branches,
    nodes: Values,
    under: Values,
    weights: Values,
    inertias: Values,
) -> Values:
    xp = namespace(found)
    pulls, twins = xp.split(found, 2, axis=1)
    # How much each unit would raise each node's inertia, for a small weight of its own.
    rises, units = (pulls @ under.T - inertias) / weights, xp.arange(len(found))
    leaves = descend(
        branches, len(found), lambda i: rises[units, 2 * i + 1] <= rises[units, 2 * i + 2]
    )
    # A duplicate of a fitted unit is never separated from it.
    return xp.where(twins.any(axis=1), nodes[twins.argmax(axis=1)], leaves)
