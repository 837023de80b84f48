"""Nearest neighbours, which under the Wasserstein distance need few exact distances.

The distance between Legendre coordinates never exceeds the Wasserstein distance. So one matrix
product gives each unit a shortlist, and only the candidates whose bound is under the distance of
the k-th nearest so far are measured. A unit whose shortlist proves too short is compared with all.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from jhist._device.chunks import (
    chunk_rows,
    evenly_spaced,
    map_rows,
    padded_length,
    portable_length,
    take_rows,
)
from jhist._device.devices import on_cpu
from jhist._device.memory import has_room
from jhist._device.primitives import Values, namespace, positions_of, put, smallest
from jhist._device.programs import portable, program
from jhist._device.transfer import fetch, fetch_owned, upload
from jhist._tables.checks import check_count
from jhist._tables.frames import Table
from jhist.geometry.legendre import legendre_coordinates
from jhist.histograms import Cell, Histograms
from jhist.histograms.cells import Bins, with_own_edges
from jhist.metrics.comparison import (
    Comparison,
    VariableWeights,
    is_euclidean,
    read_pair,
    require_finite,
)
from jhist.metrics.cumulative import quantile_table, squared_wasserstein
from jhist.metrics.names import MetricLike
from jhist.metrics.reductions import Neighbors, nearest_first, nearest_of_all
from jhist.metrics.tiles import MeasuredPairs, shifted_cells

_TERMS = 32  # with these, hardly more than k bounds lie under the k-th distance
_SPARE = 12  # a shortlist holds 2k candidates and this many more
_LEAST_SAVING = 16  # a measured pair costs about this many pairs of a tile
_CENTRE_SAMPLE = 256
_LEAST_QUERIES = 128  # rows of a matrix product that repay reading the other table
_BYTES_PER_WALK = 512  # of one pair of cells, so that a CPU's chunk stays in its nearest caches
_BYTES_PER_BIN = 24  # in a `quantile_table`
_NEVER = 1e30  # the bound of padding, where real bounds are at most 4


def nearest_neighbors(
    a: Histograms | Table,
    b: Histograms | Table = None,
    n_neighbors: int = 5,
    *,
    metric: MetricLike = "wasserstein",
    order: float | None = None,
    variable_weights: VariableWeights = None,
) -> Neighbors:
    """For each unit of `a`, the nearest units of `b`, or the nearest others of `a`.

    The full matrix is never stored, and the result is exact. Options are those of `pairwise`.
    """
    tables = read_pair(a, b)
    comparison = Comparison.of(tables, metric, order, variable_weights)
    k = check_count("n_neighbors", n_neighbors, most=len(tables[-1]) - (b is None))
    size = sum(_BYTES_PER_BIN * h.store.n * h.store.p * (h.store.s + 1) for h in tables)
    worthwhile = len(tables[-1]) > _LEAST_SAVING * (2 * k + _SPARE)
    if is_euclidean(comparison.measure) and worthwhile and (on_cpu() or has_room(size)):
        found = _pruned(comparison, tables, k)
    else:
        pairs = MeasuredPairs(comparison, *tables, form="plain")
        found = nearest_of_all(pairs, k, b is None, len(tables[0]))
    return Neighbors(*map(fetch_owned, found))


class _Units(NamedTuple):
    """A table as weighted coordinates and as a `quantile_table`, both padded."""

    points: Values
    pieces: Values


def _pruned(comparison: Comparison, tables: list[Histograms], k: int) -> Neighbors:
    n, m, skip_self = len(tables[0]), len(tables[-1]), len(tables) == 1
    terms = min(_TERMS, 2 * max(h.n_bins for h in tables))
    described = [upload(_describe(comparison, h, terms)) for h in tables]
    mine, theirs = described[0], described[-1]
    bounds, candidates = _shortlists(mine.points, theirs.points, n, m, 2 * k + _SPARE, skip_self)

    def measure(rows: Values, columns: Values, count: int) -> Values:
        size = chunk_rows(n * k, _BYTES_PER_WALK * len(comparison.weights))

        def work(some: slice) -> Values:
            pairs = take_rows(rows, some, size), take_rows(columns, some, size)
            return _squared(mine.pieces, theirs.pieces, *pairs, comparison.weights)

        return map_rows(work, count, size)

    first = measure(*_first_pairs(candidates, k), n * k)
    require_finite(first)
    squares, places, count = _doubtful(first, bounds)
    if count := int(fetch(count)):
        places = take_rows(places, slice(count), portable_length(count))
        squares = _with_more(squares, places, measure(*_pairs_at(places, candidates), len(places)))
    found, unsettled, count = _settle(squares, candidates, bounds, k)
    if count := int(fetch(count)):
        unsettled = take_rows(unsettled, slice(count))
        pairs = MeasuredPairs(comparison, *tables, form="plain")
        found = _with_rows(found, unsettled, nearest_of_all(pairs, k, skip_self, count, unsettled))
    return found


def _describe(comparison: Comparison, h: Histograms, terms: int) -> _Units:
    def work(bins: Bins) -> _Units:
        cells = shifted_cells(bins, comparison.origin, None, np.dtype(float))
        return _described(cells, comparison.weights, terms)

    return h.store.map(work, terms // 4, length=padded_length(len(h)))


@program("terms")
def _described(cells: Cell, weights: Array, terms: int) -> _Units:
    points = legendre_coordinates(cells, terms) * jnp.sqrt(weights)[:, None]
    return _Units(points.reshape(len(points), -1), quantile_table(with_own_edges(cells)))


def _shortlists(
    mine: Values, theirs: Values, n: int, m: int, length: int, skip_self: bool
) -> tuple[Values, Values]:
    """Each unit's least lower bounds on squared distances, rising, and whom they are to."""
    centre = np.median(fetch(take_rows(theirs, evenly_spaced(m, _CENTRE_SAMPLE))), axis=0)
    queries, others, unit = _in_float32(mine, theirs, m, centre)
    others, size = upload(others), max(chunk_rows(n, 2 * len(theirs)), _LEAST_QUERIES)

    def work(rows: slice) -> tuple[Array, Array]:
        own = np.arange(rows.start, rows.start + size) if skip_self else None
        return _least_bounds(take_rows(queries, rows, size), others, own, unit, length)

    return map_rows(work, n, size)


@portable()
def _in_float32(
    mine: Values, theirs: Values, m: int, centre: Values
) -> tuple[Values, Values, Values]:
    """Rows whose products are bounds on squared distances in float32, and the unit of those."""
    xp, offsets = namespace(mine, theirs), [mine - centre, theirs - centre]
    norms = [xp.einsum("nd,nd->n", x, x)[:, None] for x in offsets]
    unit = xp.maximum(xp.maximum(norms[0].max(), norms[1].max()), np.finfo(float).tiny)
    # Each norm is lowered by more than the roundings of a product of this length can add.
    slack = 2 * (mine.shape[1] + 4) * float(np.finfo(np.float32).eps)
    a, b = (norm / unit * (1 - slack) - 1 / _NEVER for norm in norms)
    b = xp.where(xp.arange(len(b))[:, None] < m, b, _NEVER)
    queries = [offsets[0] / xp.sqrt(unit), a, xp.ones_like(a)]
    others = [offsets[1] * (-2 / xp.sqrt(unit)), xp.ones_like(b), b]
    return *(xp.concatenate(side, axis=1, dtype=np.float32) for side in (queries, others)), unit


@program("length")
def _least_bounds(
    queries: Array, others: Array, own: Array | None, unit: Array, length: int
) -> tuple[Array, Array]:
    products = queries @ others.T
    columns = jnp.asarray(smallest(products, length + (own is not None)))
    if own is not None:
        after_self = jnp.cumsum(columns == own[:, None], axis=1)[:, :-1] > 0
        columns = jnp.where(after_self, columns[:, 1:], columns[:, :-1])
    return jnp.maximum(jnp.take_along_axis(products, columns, 1), 0) * unit, columns


@program()
def _squared(mine: Array, theirs: Array, rows: Array, columns: Array, weights: Array) -> Array:
    return squared_wasserstein(mine, theirs, rows, columns) @ weights


@portable("k")
def _first_pairs(candidates: Values, k: int) -> tuple[Values, Values]:
    xp = namespace(candidates)
    return xp.repeat(xp.arange(len(candidates), dtype=np.int32), k), candidates[:, :k].ravel()


@portable()
def _doubtful(first: Values, bounds: Values) -> tuple[Values, Values, Values]:
    """A table of the squares known, and the places in it (with their number) that may be nearer."""
    xp, first = namespace(first), first.reshape(len(bounds), -1)
    unknown = bounds.shape[1] - first.shape[1]
    squares = xp.pad(first, [(0, 0), (0, unknown)], constant_values=np.inf)
    wanted = (xp.isinf(squares) & (bounds < first.max(axis=1, keepdims=True))).ravel()
    return squares, positions_of(wanted, len(bounds) * unknown), wanted.sum()


@portable()
def _pairs_at(places: Values, candidates: Values) -> tuple[Values, Values]:
    return (places // candidates.shape[1]).astype(np.int32), candidates.ravel()[places]


@portable()
def _with_more(squares: Values, places: Values, more: Values) -> Values:
    return put(squares.ravel(), places, more).reshape(squares.shape)


@portable("k")
def _settle(
    squares: Values, candidates: Values, bounds: Values, k: int
) -> tuple[Neighbors, Values, Values]:
    """The nearest on each shortlist, and the rows (with their number) that may have nearer ones."""
    nearest = nearest_first(Neighbors(squares, candidates.astype(np.int64)), k)
    unsettled = bounds[:, -1] < nearest.distances[:, -1]
    found = nearest._replace(distances=namespace(squares).sqrt(nearest.distances))
    return found, positions_of(unsettled, len(bounds)), unsettled.sum()


@portable()
def _with_rows(found: Neighbors, rows: Values, others: Neighbors) -> Neighbors:
    return Neighbors(*(put(old, rows, new) for old, new in zip(found, others, strict=True)))
