"""The numbers of a table, on the host or a device, and how kernels get at them."""

import functools
from collections.abc import Callable
from typing import TypeVar

import jax
import numpy as np

from jhist._device.chunks import chunk_rows, map_rows, take_rows
from jhist._device.primitives import Values, namespace
from jhist._device.programs import portable, program
from jhist._device.transfer import Stored, fetch
from jhist.histograms import cells
from jhist.histograms.cells import Bins, Cell, with_own_edges

Tree = TypeVar("Tree")
Index = slice | Values

_BYTES_PER_NUMBER = 16  # a float64 and one temporary


class Store:
    """Checked bins. They are uploaded once, or go through in chunks if there is no room."""

    def __init__(self, bins: Bins) -> None:
        edges = bins.edges
        if edges.ndim == 3 and _all_alike(edges):
            edges = np.array(fetch(take_rows(edges, slice(1)))[0])
        self.edges, self.weights, self.counts = map(Stored, (edges, bins.weights, bins.counts))
        self.shared_edges = edges.ndim == 2
        self.n, self.p, self.s = map(int, bins.weights.shape)

    @property
    def bins(self) -> Bins:
        """The whole table, all of it on one side if it is too large for the device."""
        weights = self.weights.resident
        if isinstance(weights, np.ndarray):
            return Bins(self.edges.host, weights, self.counts.host)
        return Bins(self.edges.resident, weights, self.counts.resident)

    def take(self, rows: Index, size: int | None = None) -> Bins:
        """Some units, by a plain slice or by number, padded to `size` with copies of the last."""
        edges, weights, counts = self.bins
        return Bins(
            edges if self.shared_edges else take_rows(edges, rows, size),
            take_rows(weights, rows, size),
            take_rows(counts, rows, size),
        )

    def select(self, rows: Index, columns: Index) -> Bins:
        """Units and variables by any slice, or by number."""
        bins = self.bins
        if isinstance(bins.weights, np.ndarray):
            return _cells_at(bins, *fetch((rows, columns)))
        if all(isinstance(index, slice) and index == slice(None) for index in (rows, columns)):
            return bins
        rows = np.arange(*rows.indices(self.n)) if isinstance(rows, slice) else rows
        columns = np.arange(*columns.indices(self.p)) if isinstance(columns, slice) else columns
        return _cells_at(bins, rows, columns)

    def map(
        self,
        work: Callable[[Bins], Tree],
        width: int = 0,
        *,
        fetched: bool = False,
        length: int | None = None,
    ) -> Tree:
        """`map_rows` of `work(bins)`, which needs room for `width` more numbers a cell."""
        size = chunk_rows(self.n, _BYTES_PER_NUMBER * self.p * (self.s + width))
        return map_rows(
            lambda rows: work(self.take(rows, size)), self.n, size, fetched=fetched, length=length
        )

    def statistic(self, function: Callable[[Cell], Values]) -> Values:
        """A moment of every cell, (n, p)."""
        return self.map(lambda bins: _statistic(bins, function))

    @functools.cached_property
    def means(self) -> Stored:
        return Stored(self.statistic(cells.mean))

    @functools.cached_property
    def variances(self) -> Stored:
        return Stored(self.statistic(cells.variance))

    def evaluate(
        self, function: Callable[..., jax.Array], points: np.ndarray, *, fetched: bool = False
    ) -> Values:
        """`cells.quantile` or `cells.cdf` of every cell at its variable's points (p, m)."""
        return self.map(
            lambda bins: _evaluate(bins, points, function), points.shape[1], fetched=fetched
        )


def _all_alike(edges: Values) -> bool:
    # The last unit nearly always settles it.
    ends = fetch(take_rows(edges, np.array([0, len(edges) - 1])))
    return np.array_equal(*ends) and bool(fetch(_equal_to_first(edges)))


@portable()
def _equal_to_first(edges: Values) -> Values:
    return (edges == edges[0]).all()


@portable()
def _cells_at(bins: Bins, rows: Index, columns: Index) -> Bins:
    xp = namespace(*bins)
    by_number = not (isinstance(rows, slice) or isinstance(columns, slice))
    index = xp.ix_(rows, columns) if by_number else (rows, columns)
    edges = bins.edges[columns] if bins.edges.ndim == 2 else bins.edges[index]
    return Bins(edges, bins.weights[index], bins.counts[index])


@portable("function")
def _statistic(bins: Bins, function: Callable[[Cell], Values]) -> Values:
    return function(bins.cells())


@program("function")
def _evaluate(bins: Bins, points: jax.Array, function: Callable[..., jax.Array]) -> jax.Array:
    return jax.vmap(jax.vmap(function), (0, None))(with_own_edges(bins.cells()), points)
