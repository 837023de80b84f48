"""Nearest neighbours, which under the Wasserstein distance need few exact distances.

The distance between Legendre coordinates never exceeds the Wasserstein distance. So one matrix
product gives each unit a shortlist, and only the candidates whose bound is under the distance of
the k-th nearest so far are measured. A shortlist that proves too short is made longer, until
comparing the unit with all others is cheaper.
"""

import functools
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from jhist._device.chunks import (
    chunk_rows,
    evenly_spaced,
    listed,
    map_rows,
    padded_length,
    take_rows,
)
from jhist._device.devices import on_cpu
from jhist._device.memory import has_room
from jhist._device.primitives import Scalar, Values, namespace, positions_of, put, smallest
from jhist._device.programs import portable, program
from jhist._device.transfer import fetch, fetch_owned, upload
from jhist._tables.checks import check_count
from jhist._tables.frames import Table
from jhist.histograms import Cell, Histograms
from jhist.histograms.cells import Bins, with_own_edges
from jhist.histograms.legendre import legendre_coordinates
from jhist.metrics.comparison import (
    Comparison,
    VariableWeights,
    is_euclidean,
    read_pair,
    require_finite,
)
from jhist.metrics.cumulative import quantile_table, squared_wasserstein
from jhist.metrics.names import MetricLike
from jhist.metrics.reductions import Neighbors, nearest_first, nearest_of_all, with_rows
from jhist.metrics.scaling import compared
from jhist.metrics.tiles import MeasuredPairs, shifted_cells

_TERMS = 16  # with these, few more than k bounds lie under the k-th distance
_FIRST_LENGTH, _SPARE = 2, 4  # the first shortlists hold so many times k, and so many more
_LONGER = 8
_LEAST_SAVING = 16  # a pair measured on its own costs about this many pairs of a tile
_CENTRE_SAMPLE = 256
_LEAST_QUERIES = 128  # rows of a matrix product that repay reading the other table
_BYTES_PER_WALK = 256  # of one pair of cells, so that a CPU's chunk stays in its nearest caches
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
    scale: bool = False,
) -> Neighbors:
    """Find each unit's nearest neighbours exactly, without storing the full matrix.

    Parameters
    ----------
    a : Histograms, array or dataframe
        The n units whose neighbours are wanted.
    b : Histograms, array or dataframe, optional
        The units to search among. By default, the other units of `a`.
    n_neighbors : int, default 5
        How many to find for each unit.
    metric : str, Metric or callable, default "wasserstein"
        As for `pairwise`.
    order : float, optional
        The Minkowski order that combines variables. Each measure has its default.
    variable_weights : sequence or dict, optional
        The variables' weights, in order or by name.
    scale : bool, default False
        First divide each variable's distances by their typical size in these tables.

    Returns
    -------
    Neighbors
        A named tuple of `distances` and `indices`, both (n, n_neighbors), nearest first. Where too
        few units have a variable in common with one, it gets -1 at an infinite distance.

    Examples
    --------
    >>> h = jhist.datasets.iris_histograms()
    >>> jhist.nearest_neighbors(h, n_neighbors=1).indices.ravel().tolist()
    [1, 0, 4, 4, 3, 6, 5, 6]
    """
    tables = read_pair(a, b)
    comparison = compared(tables, metric, order, variable_weights, scale)
    k = check_count("n_neighbors", n_neighbors, most=len(tables[-1]) - (b is None))
    size = sum(_BYTES_PER_BIN * h.store.n * h.store.p * (h.store.s + 1) for h in tables)
    plain = not comparison.gaps and all(len(h.store.parts) == 1 for h in tables)
    prunes = is_euclidean(comparison.measure) and plain and (on_cpu() or has_room(size))
    search = _Search(comparison, tables, k)
    everyone = np.arange(len(tables[0]), dtype=np.int32)
    found = search.nearest(everyone, _FIRST_LENGTH * k + _SPARE if prunes else len(tables[-1]))
    return Neighbors(*map(fetch_owned, found))


class _Units(NamedTuple):
    """A table as weighted coordinates, as a `quantile_table`, and as weighted shares, padded."""

    points: Values
    pieces: Values
    shares: Values


class _Search:
    """Among the last of the tables, for units of the first."""

    def __init__(self, comparison: Comparison, tables: list[Histograms], k: int) -> None:
        self.comparison, self.tables, self.k = comparison, tables, k
        self.n, self.m, self.skip_self = len(tables[0]), len(tables[-1]), len(tables) == 1

    def nearest(self, units: Values, length: int) -> Neighbors:
        """From shortlists of this length, or longer."""
        if _LEAST_SAVING * length >= self.m:
            pairs = MeasuredPairs(self.comparison, self.tables[0], self.tables[-1], "plain")
            return nearest_of_all(pairs, self.k, self.skip_self, units)
        bounds, candidates = self._shortlists(units, length)
        first = self._measure(*_first_pairs(units, candidates, self.k))
        require_finite(first)
        squares, doubtful = _doubtful(first, bounds)
        if (places := listed(*doubtful)) is not None:
            squares = _with_more(
                squares, places, self._measure(*_pairs_at(places, units, candidates))
            )
        found, unsettled = _settle(squares, candidates, bounds, self.k)
        if (rows := listed(*unsettled)) is not None:
            found = _with_rows(found, rows, self.nearest(take_rows(units, rows), _LONGER * length))
        return found

    @functools.cached_property
    def _described(self) -> list[_Units]:
        terms = min(_TERMS, 2 * max(h.n_bins for h in self.tables))
        return [_describe(self.comparison, h, terms) for h in self.tables]

    @functools.cached_property
    def _pieces(self) -> list[tuple[Values, Values]]:
        return upload([(table.pieces, table.shares) for table in self._described])

    @functools.cached_property
    def _factors(self) -> tuple[Values, Values, Values]:
        mine, theirs = self._described[0].points, self._described[-1].points
        centre = np.median(fetch(take_rows(theirs, evenly_spaced(self.m, _CENTRE_SAMPLE))), axis=0)
        queries, others, unit = _in_float32(mine, theirs, self.m, centre)
        return queries, upload(others), unit

    def _shortlists(self, units: Values, length: int) -> tuple[Values, Values]:
        """Each unit's least lower bounds on squared distances, rising, and whom they are to."""
        queries, others, unit = self._factors
        size = max(chunk_rows(self.n, 4 * len(others)), _LEAST_QUERIES)

        def work(rows: slice) -> tuple[Values, Values]:
            own = take_rows(units, rows, size)
            products = _products(take_rows(queries, own), others)
            return _least_bounds(products, own if self.skip_self else None, unit, length)

        return map_rows(work, len(units), size)

    def _measure(self, rows: Values, columns: Values) -> Values:
        """The exact squared distances of a list of pairs."""
        weights = self.comparison.weights * (self.tables[0].category_counts == 0)
        mine, theirs = self._pieces[0], self._pieces[-1]
        size = chunk_rows(self.n * self.k, _BYTES_PER_WALK * len(weights))

        def work(some: slice) -> Values:
            pairs = take_rows(rows, some, size), take_rows(columns, some, size)
            return _squared(mine, theirs, *pairs, weights)

        return map_rows(work, len(rows), size)


def _describe(comparison: Comparison, h: Histograms, terms: int) -> _Units:
    def work(bins: Bins) -> _Units:
        cells = shifted_cells(bins, comparison.origin, None, np.dtype(float))
        return _described(cells, comparison.weights, terms, comparison.measure.categories)

    return h.store.map(work, terms // 4, length=padded_length(len(h)))


@program("terms", "categories")
def _described(cells: Cell, weights: Array, terms: int, categories: tuple[int, ...]) -> _Units:
    roots, numeric = jnp.sqrt(weights), np.array(categories or [0]) == 0
    points = legendre_coordinates(cells, terms) * (roots * numeric)[None, :, None]
    blocks = [cells.masses[:, j, :count] * roots[j] for j, count in enumerate(categories) if count]
    shares = jnp.hstack([points[:, 0, :0], *blocks])
    points = jnp.hstack([points.reshape(len(points), -1), shares])
    return _Units(points, quantile_table(with_own_edges(cells)), shares)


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


@program()
def _products(queries: Array, others: Array) -> Array:
    return queries @ others.T


@portable("length")
def _least_bounds(
    products: Values, own: Values | None, unit: Values, length: int
) -> tuple[Values, Values]:
    xp = namespace(products)
    columns = smallest(products, length + (own is not None))
    bounds = xp.take_along_axis(products, columns, 1)
    if own is not None:
        bounds = xp.where(columns == own[:, None], np.inf, bounds)
    order = xp.argsort(bounds, axis=1)[:, :length]
    bounds, columns = (xp.take_along_axis(part, order, 1) for part in (bounds, columns))
    return xp.maximum(bounds, 0).astype(float) * unit, columns.astype(np.int32)


@program()
def _squared(
    mine: list[Array], theirs: list[Array], rows: Array, columns: Array, weights: Array
) -> Array:
    """Each side is its `pieces` and its `shares`."""
    of_shares = jnp.square(mine[1][rows] - theirs[1][columns]).sum(axis=1)
    return squared_wasserstein(mine[0], theirs[0], rows, columns) @ weights + of_shares


@portable("k")
def _first_pairs(units: Values, candidates: Values, k: int) -> tuple[Values, Values]:
    return namespace(candidates).repeat(units, k), candidates[:, :k].ravel()


@portable()
def _doubtful(first: Values, bounds: Values) -> tuple[Values, tuple[Values, Values]]:
    """A table of the squares known, and the places in it (with their number) that may be nearer."""
    xp, first = namespace(first), first.reshape(len(bounds), -1)
    unknown = bounds.shape[1] - first.shape[1]
    squares = xp.pad(first, [(0, 0), (0, unknown)], constant_values=np.inf)
    wanted = (xp.isinf(squares) & (bounds < first.max(axis=1, keepdims=True))).ravel()
    return squares, (positions_of(wanted, len(bounds) * unknown), wanted.sum())


@portable()
def _pairs_at(places: Values, units: Values, candidates: Values) -> tuple[Values, Values]:
    return units[places // candidates.shape[1]], candidates.ravel()[places]


@portable()
def _with_more(squares: Values, places: Values, more: Values) -> Values:
    return put(squares.ravel(), places, more).reshape(squares.shape)


@portable("k")
def _settle(
    squares: Values, candidates: Values, bounds: Values, k: int
) -> tuple[Neighbors, tuple[Values, Scalar]]:
    """The nearest on each shortlist, and the rows (with their number) that may have nearer ones."""
    nearest = nearest_first(Neighbors(squares, candidates.astype(np.int64)), k)
    unsettled = bounds[:, -1] < nearest.distances[:, -1]
    found = nearest._replace(distances=namespace(squares).sqrt(nearest.distances))
    return found, (positions_of(unsettled, len(bounds)), unsettled.sum())


_with_rows = portable()(with_rows)
