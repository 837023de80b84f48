"""Joining stores, so that a few units of very many bins do not widen all the others."""

import functools
from collections.abc import Callable, Iterator

import jax
import numpy as np

from jhist._device.chunks import pad_rows, take_rows
from jhist._device.primitives import Values, join, namespace
from jhist._device.programs import portable
from jhist._device.transfer import Stored, fetch
from jhist.histograms.cells import Bins, Cell, pad_bins, with_own_edges
from jhist.histograms.store import Index, Store
from jhist.histograms.validation import check_size

# Units are kept apart where padding would take this many times the room, and over this many bins.
_MOST_PADDING, _FEW_BINS = 4, 2**18


def width_classes(widths: np.ndarray, cells: np.ndarray) -> np.ndarray:
    """Numbers for groups of `cells` of these `widths`. Those that share one are stored together."""
    if widths.max() * cells.sum() <= max(_MOST_PADDING * widths @ cells, _FEW_BINS):
        return np.zeros(len(widths), int)
    usual = np.quantile(widths, 0.5, weights=cells, method="inverted_cdf")
    steps = np.rint(np.log(np.maximum(widths / usual, 1)) / np.log(_MOST_PADDING))
    return np.unique(steps, return_inverse=True)[1]


class Ragged(Store):
    """Parts of different widths. Unit u is row `order[u]` of the parts, one after another.

    Only `edges`, `weights` and `bins` pad all the units to the widest.
    """

    shared_edges = False

    def __init__(self, parts: list[Store], order: np.ndarray) -> None:
        self._parts, self.order = parts, order
        self.n, self.p, self.s = len(order), parts[0].p, max(part.s for part in parts)
        starts = np.cumsum([0] + [part.n for part in parts])
        self._owners = np.searchsorted(starts, order, side="right") - 1
        self._places = order - starts[self._owners]
        self.counts = Stored(self._in_order([part.counts.resident for part in parts]))
        present = _presence(parts, axis=0)
        self.present = None if present is None else Stored(take_rows(present, order))

    @property
    def parts(self) -> list[Store]:
        return self._parts

    @functools.cached_property
    def bins(self) -> Bins:
        check_size(self.n, self.p, self.s)
        return self.take(slice(None))

    @functools.cached_property
    def edges(self) -> Stored:  # type: ignore[override]
        return Stored(self.bins.edges)

    @functools.cached_property
    def weights(self) -> Stored:  # type: ignore[override]
        return Stored(self.bins.weights)

    def _in_order[Tree](self, results: list[Tree]) -> Tree:
        return jax.tree.map(lambda whole: take_rows(whole, self.order), _stacked(results))

    def split(self, rows: Index) -> Iterator[tuple[int, np.ndarray, np.ndarray]]:
        owners, places = self._owners[fetch(rows)], self._places[fetch(rows)]
        for owner in np.unique(owners).tolist():
            yield owner, np.flatnonzero(owners == owner), places[owners == owner]

    def take(self, rows: Index, size: int | None = None) -> Bins:
        numbers = np.arange(*rows.indices(self.n)) if isinstance(rows, slice) else fetch(rows)
        return self.select(pad_rows(numbers, size or len(numbers)), slice(None))

    def select(self, rows: Index, columns: Index) -> Bins:
        owners, positions, places = zip(*self.split(rows), strict=True)
        found = [self.parts[i].select(own, columns) for i, own in zip(owners, places, strict=True)]
        if len(found) == 1:
            return found[0]
        order = np.argsort(np.concatenate(positions))
        return jax.tree.map(lambda whole: take_rows(whole, order), _joined(found, 0, False))

    def subset(self, rows: Index, columns: Index) -> Store:
        owners, positions, places = zip(*self.split(rows), strict=True)
        found = [self.parts[i].subset(own, columns) for i, own in zip(owners, places, strict=True)]
        return stacked(found, np.argsort(np.concatenate(positions)))

    def map[Tree](
        self,
        work: Callable[[Bins], Tree],
        width: int = 0,
        *,
        fetched: bool = False,
        length: int | None = None,
    ) -> Tree:
        found = self._in_order([part.map(work, width, fetched=fetched) for part in self.parts])
        return jax.tree.map(lambda whole: pad_rows(whole, length or self.n, fill=0), found)

    def rebuilt(self, change: Callable[[Bins], Bins]) -> Store:
        return Ragged([part.rebuilt(change) for part in self.parts], self.order)


@portable("axis")
def _stacked[Tree](parts: list[Tree], axis: int = 0) -> Tree:
    return join(parts, axis)


@portable("axis", "same_edges")
def _joined(parts: list[Bins], axis: int, same_edges: bool) -> Bins:
    xp, s = namespace(), max(part.weights.shape[-1] for part in parts)
    padded = [
        Cell(pad_bins(part.edges, s + 1, "edge"), pad_bins(part.weights, s, "constant"))
        for part in parts
    ]
    weights = xp.concatenate([part.masses for part in padded], axis)
    counts = xp.concatenate([part.counts for part in parts], axis)
    if same_edges:
        return Bins(padded[0].edges, weights, counts)
    if axis == 1 and all(part.edges.ndim == 2 for part in parts):
        return Bins(xp.concatenate([part.edges for part in padded]), weights, counts)
    edges = xp.concatenate([with_own_edges(part).edges for part in padded], axis)
    return Bins(edges, weights, counts)


def _presence(stores: list[Store], axis: int) -> Values | None:
    if all(store.present is None for store in stores):
        return None
    return _stacked([store.presence() for store in stores], axis)


def _dense(stores: list[Store], axis: int) -> Store:
    if len(stores) == 1:
        return stores[0]
    same_edges = axis == 0 and all(
        store.shared_edges and np.array_equal(store.edges.host, stores[0].edges.host)
        for store in stores
    )
    return Store(
        _joined([store.bins for store in stores], axis, same_edges), _presence(stores, axis)
    )


def stacked(stores: list[Store], order: np.ndarray | None = None) -> Store:
    """The units of all the stores, one after another or in the given order."""
    parts = [part for store in stores for part in store.parts]
    classes = width_classes(*np.array([(part.s, part.n * part.p) for part in parts]).T)
    if order is None and len(parts) == len(stores) and not classes.any():
        return _dense(parts, 0)
    # Each part's units, as numbers among all the stores'.
    firsts = np.cumsum([0] + [store.n for store in stores])
    numbers = [first + own for first, s in zip(firsts, stores, strict=False) for own in _units(s)]
    members = [np.flatnonzero(classes == i) for i in range(classes.max() + 1)]
    joined = [_dense([parts[i] for i in own], 0) for own in members]
    rows = np.argsort(np.concatenate([numbers[i] for own in members for i in own]))
    rows = rows if order is None else rows[order]
    return Ragged(joined, rows) if len(joined) > 1 else joined[0].subset(rows, slice(None))


def _units(store: Store) -> Iterator[np.ndarray]:
    for _, positions, places in store.split(slice(None)):
        yield positions[np.argsort(places)]


def alike_rows(stores: list[Store]) -> list[Index]:
    """Sets of units that lie in one part of each of some equally long stores."""
    if all(len(store.parts) == 1 for store in stores):
        return [slice(None)]
    owners = np.zeros((stores[0].n, len(stores)), int)
    for i, store in enumerate(stores):
        for owner, positions, _ in store.split(slice(None)):
            owners[positions, i] = owner
    codes = np.unique(owners, axis=0, return_inverse=True)[1]
    return [np.flatnonzero(codes == code) for code in range(codes.max() + 1)]


def by_parts(stores: list[Store], work: Callable[[list[Store], Index], Store]) -> Store:
    """Stack `work(subsets, their rows)` over the `alike_rows`."""
    sets = alike_rows(stores)
    if isinstance(sets[0], slice):
        return work(stores, sets[0])
    found = [work([store.subset(rows, slice(None)) for store in stores], rows) for rows in sets]
    return stacked(found, np.argsort(np.r_[*sets]))  # type: ignore[bad-index]


def side_by_side(stores: list[Store]) -> Store:
    """The variables of all the stores, which have the same units."""
    return by_parts(stores, lambda subsets, _: _dense(subsets, 1))
