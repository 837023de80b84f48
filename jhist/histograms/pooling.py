"""Adding up the counts of two tables, unit by unit."""

from typing import NamedTuple

import numpy as np

from jhist._device.primitives import Values, namespace, sum_by_run
from jhist._device.programs import portable
from jhist.histograms.cells import Bins, Cell, as_table, with_own_edges
from jhist.histograms.merging import combine
from jhist.histograms.ragged import by_parts, stacked
from jhist.histograms.store import Store
from jhist.histograms.validation import check_size


def pooled(stores: list[Store], rows: list[np.ndarray]) -> Store:
    """Unit i is row `rows[0][i]` of one store plus row `rows[1][i]` of another. -1 is none."""
    if all(store.shared_edges for store in stores):
        return _on_merged_edges(stores, rows)
    first, second = (own >= 0 for own in rows)
    kinds = first & second, first & ~second, ~first & second
    pieces = []
    for units in (np.flatnonzero(kind) for kind in kinds if kind.any()):
        own = [(store, places[units]) for store, places in zip(stores, rows, strict=True)]
        subsets = [store.subset(places, slice(None)) for store, places in own if places[0] >= 0]
        pieces.append(by_parts(subsets, lambda parts, _: _on_own_edges(parts)))
    return stacked(pieces, np.argsort(np.concatenate([np.flatnonzero(kind) for kind in kinds])))


class _Links(NamedTuple):
    """The `shares` of old bins that go to new ones, in the order of the new."""

    old: Values
    new: Values
    shares: Values


def _merged_edges(a: np.ndarray, b: np.ndarray, held: list[np.ndarray]) -> np.ndarray:
    """All the edges of one variable, with a bin of zero width at each point that is `held`."""
    points = [
        edges[1:][(np.diff(edges) == 0) & own] for edges, own in zip((a, b), held, strict=True)
    ]
    return np.sort(np.concatenate([np.union1d(a, b), np.union1d(*points)]))


def _links(old: np.ndarray, new: np.ndarray) -> _Links:
    wide = np.flatnonzero((np.diff(new) > 0) & (new[:-1] >= old[0]) & (new[1:] <= old[-1]))
    sources = np.searchsorted(old, new[wide], side="right") - 1
    points = np.flatnonzero(np.diff(old) == 0)
    # A point that is not held has no bin of its own, and no mass to put in the one that it gets.
    homes = np.minimum(np.searchsorted(new, old[points]), len(new) - 2)
    shares = np.append(np.diff(new)[wide] / np.diff(old)[sources], np.ones(len(points)))
    order = np.argsort(np.append(wide, homes), kind="stable")
    return _Links(np.append(sources, points)[order], np.append(wide, homes)[order], shares[order])


@portable("s")
def _moved(weights: Values, present: Values, rows: Values, j: int, links: _Links, s: int) -> Values:
    counted = present[rows, j] & (rows >= 0)
    parts = weights[:, j][rows][:, links.old] * links.shares * counted[:, None]
    return sum_by_run(parts.T, links.new, s).T


@portable()
def _added(a: Values, b: Values) -> Values:
    return a + b


def _on_merged_edges(stores: list[Store], rows: list[np.ndarray]) -> Store:
    sides = [(store.bins.weights, store.presence()) for store in stores]
    held, grids, sums = [store.held() for store in stores], [], []
    for j, (a, b) in enumerate(zip(*(store.edges.host for store in stores), strict=True)):
        grid = a if np.array_equal(a, b) else _merged_edges(a, b, [own[j] for own in held])
        s = len(grid) - 1
        check_size(len(rows[0]), stores[0].p, s)
        whole = _Links(np.arange(s), np.arange(s), np.ones(s))
        parts = [
            _moved(*side, own, j, whole if grid is a else _links(old, grid), s)
            for side, own, old in zip(sides, rows, (a, b), strict=True)
        ]
        grids.append(grid)
        sums.append(_added(*parts))
    return _store_of(*as_table(grids, sums, len(rows[0])))


@portable()
def _counted(edges: Values, weights: Values) -> tuple[Bins, Values]:
    counts = weights.sum(axis=-1)
    return Bins(edges, weights, counts), counts > 0


def _store_of(edges: Values, weights: Values) -> Store:
    return Store(*_counted(edges, weights))


@portable()
def _summed(a: Bins, b: Bins, present: list[Values]) -> Cell:
    """With the bins that have neither width nor mass moved to the end."""
    xp = namespace(*a, *b)
    cells = (
        with_own_edges(Cell(bins.edges, bins.weights * own[..., None]))
        for bins, own in zip((a, b), present, strict=True)
    )
    edges, weights = combine(next(cells), next(cells), xp.add)
    idle = (xp.diff(edges) == 0) & (weights == 0)
    order = xp.argsort(idle, axis=-1, stable=True)
    uppers = xp.take_along_axis(xp.where(idle, edges[..., -1:], edges[..., 1:]), order, -1)
    return Cell(
        xp.concatenate([edges[..., :1], uppers], -1), xp.take_along_axis(weights, order, -1)
    )


def _on_own_edges(stores: list[Store]) -> Store:
    if len(stores) == 1:
        return stores[0]
    a, b = stores
    check_size(a.n, a.p, a.s + b.s)
    return _store_of(*_summed(a.bins, b.bins, [a.presence(), b.presence()])).trimmed()
