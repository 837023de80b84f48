"""The numbers of a table, on the host or a device, and how kernels get at them."""

import functools
from collections.abc import Callable, Iterator

import jax
import numpy as np

from jhist._device.chunks import chunk_rows, map_rows, take_rows
from jhist._device.primitives import Scalar, Values, all_of, namespace
from jhist._device.programs import portable, program
from jhist._device.transfer import Stored, fetch, filled
from jhist.histograms import cells
from jhist.histograms.cells import Bins, Cell, with_own_edges

type Index = slice | Values

_BYTES_PER_NUMBER = 16  # a float64 and one temporary
_LEAST_TRIMMED = 16  # bins; padding in a narrower table is not worth looking for


class Store:
    """Checked bins. They are uploaded once, or go through in chunks if there is no room.

    `present` marks the cells that are not missing, if any is. A missing cell holds a copy of its
    variable's first present one, so that no kernel meets an empty cell.
    """

    present: Stored | None = None

    def __init__(self, bins: Bins, present: Values | None = None) -> None:
        if present is not None and not fetch(all_set(present)):
            bins, self.present = _with_stand_ins(bins, present), Stored(present)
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

    @property
    def parts(self) -> list["Store"]:
        """Stores of one width each, which hold all the units between them."""
        return [self]

    def split(self, rows: Index) -> Iterator[tuple[int, np.ndarray, np.ndarray]]:
        """Each part that holds some of these units, their positions here, and their rows there."""
        numbers = np.arange(self.n)[fetch(rows)]
        yield 0, np.arange(len(numbers)), numbers

    def presence(self) -> Values:
        """Which cells are not missing, (n, p)."""
        return (
            filled((self.n, self.p), True, bool) if self.present is None else self.present.resident
        )

    def given(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Edges, weights and counts on the host, with 0 in missing cells."""
        edges, weights, counts = self.edges.host, self.weights.host, self.counts.host
        if self.present is None:
            return edges, weights, counts
        return edges, weights * self.present.host[..., None], counts * self.present.host

    def held(self) -> np.ndarray:
        """Which bins (p, s) some unit has mass in."""
        return np.asarray(fetch(_held(self.bins.weights, self.presence())))

    @functools.cached_property
    def most_held(self) -> int:
        """The most bins that any cell has mass in."""
        return int(np.max(self.map(_bins_held, fetched=True)))

    def seen(self) -> np.ndarray:
        """Which variables some unit has."""
        if self.present is None:
            return np.ones(self.p, bool)
        return np.asarray(fetch(_any_row(self.present.resident)))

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

    def subset(self, rows: Index, columns: Index) -> "Store":
        """As `select`, less any padding that only the units or variables left out needed."""
        present = None if self.present is None else cells_of(self.present.resident, rows, columns)
        found = Store(self.select(rows, columns), present)
        return found if self.shared_edges and found.p == self.p else found.trimmed()

    def trimmed(self) -> "Store":
        """Without the padding that all cells end in, if that is much."""
        if self.s < _LEAST_TRIMMED or not fetch(_ends_early(self.bins.edges)):
            return self
        used = int(fetch(_bins_used(self.bins)))
        return self.rebuilt(lambda bins: _first_bins(bins, used))

    def rebuilt(self, change: Callable[[Bins], Bins]) -> "Store":
        """The same cells, with other bins."""
        return Store(change(self.bins), None if self.present is None else self.present.resident)

    def support(self) -> tuple[np.ndarray, np.ndarray]:
        """Where each variable's mass begins and ends."""
        low, high = fetch(_least_and_most(*self.map(_ends_of_mass)))
        return np.asarray(low), np.asarray(high)

    def map[Tree](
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
    return np.array_equal(ends[0], ends[1]) and bool(fetch(_equal_to_first(edges)))


@portable()
def _equal_to_first(edges: Values) -> Values:
    return (edges == edges[0]).all()


all_set = portable()(all_of)


@portable()
def _any_row(mask: Values) -> Values:
    return namespace(mask).any(mask, axis=0)


@portable()
def _held(weights: Values, present: Values) -> Values:
    return (weights.max(axis=0, where=present[..., None], initial=0)) > 0


@portable()
def _bins_held(bins: Bins) -> Values:
    return (bins.weights > 0).sum(axis=-1).max(axis=-1)


@portable()
def _with_stand_ins(bins: Bins, present: Values) -> Bins:
    xp, (_, p, s) = namespace(*bins), bins.weights.shape
    first = present.argmax(axis=0), xp.arange(p)
    weights = xp.where(xp.any(present, axis=0)[:, None], bins.weights[first], xp.arange(s) == 0)
    edges = bins.edges
    if edges.ndim == 3:
        edges = xp.where(present[..., None], edges, edges[first])
    return Bins(
        edges,
        xp.where(present[..., None], bins.weights, weights),
        xp.where(present, bins.counts, weights.sum(axis=1)),
    )


@portable()
def _ends_early(edges: Values) -> Scalar:
    return (edges[..., edges.shape[-1] * 3 // 4] == edges[..., -1]).all()


@portable()
def _bins_used(bins: Bins) -> Values:
    xp = namespace(*bins)
    used = ((xp.diff(bins.edges) > 0) | (bins.weights > 0)).any(axis=(0, 1))
    return len(used) - used[::-1].argmax()


@portable("s")
def _first_bins(bins: Bins, s: int) -> Bins:
    return Bins(bins.edges[..., : s + 1].copy(), bins.weights[..., :s].copy(), bins.counts)


@portable()
def _ends_of_mass(bins: Bins) -> tuple[Values, Values]:
    xp, held = namespace(*bins), bins.weights > 0
    low = xp.where(held, bins.edges[..., :-1], np.inf).min(axis=-1)
    return low, xp.where(held, bins.edges[..., 1:], -np.inf).max(axis=-1)


@portable()
def _least_and_most(lows: Values, highs: Values) -> tuple[Values, Values]:
    return lows.min(axis=0), highs.max(axis=0)


def cells_of(values: Values, rows: Index, columns: Index) -> Values:
    """Some of the numbers (n, p) that a table has for its cells."""
    if isinstance(values, np.ndarray):
        return values[fetch(rows)][:, fetch(columns)]
    rows, columns = (
        np.arange(*index.indices(length)) if isinstance(index, slice) else index
        for index, length in zip((rows, columns), values.shape, strict=True)
    )
    return _values_at(values, rows, columns)


@portable()
def _values_at(values: Values, rows: Values, columns: Values) -> Values:
    return values[rows[:, None], columns]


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
