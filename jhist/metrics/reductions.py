"""Sweeps that reduce each tile on the device, and so never hold a matrix."""

import threading
from typing import NamedTuple

import numpy as np

from jhist._device.chunks import take_rows
from jhist._device.devices import on_cpu
from jhist._device.primitives import (
    Values,
    join,
    namespace,
    padded_span,
    pick,
    positions_of,
    put,
    smallest,
    sum_by_run,
)
from jhist._device.programs import portable
from jhist._device.transfer import fetch
from jhist._state.codec import as_pickle
from jhist.metrics.comparison import require_finite
from jhist.metrics.tiles import Band, MeasuredPairs, Pairs, bands_of, sweep


class Totals:
    """Sums for each unit of some bands, added to tile by tile from any thread."""

    def __init__(self) -> None:
        self._sums: dict[int, Values] = {}
        self._lock = threading.Lock()

    def add(self, band: Band, part: Values) -> None:
        # A CPU's thread waits for its part here, and not while it holds the lock.
        part = fetch(part) if on_cpu() else part
        with self._lock:
            before = self._sums.get(band.place.start)
            self._sums[band.place.start] = part if before is None else _total([before, part])

    def parts(self) -> list[Values]:
        """Band by band, with the last one's padding."""
        return [self._sums[start] for start in sorted(self._sums)]


@portable("n")
def joined[Tree](parts: list[Tree], n: int) -> Tree:
    """The first n rows of some padded bands."""
    return pick(join(parts), slice(n))


class Members(NamedTuple):
    """The weights of a band's units, 0 for its padding, and the group that each is in."""

    weights: Values
    groups: Values


def members_of(band: Band, weights: Values, ends: np.ndarray) -> Members:
    """For a sweep over units in order of group, where group j stops at position `ends[j]`."""
    own = take_rows(weights, band.units, band.size)
    return _members(own, band.place.start, band.place.stop, ends)


@portable()
def _members(weights: Values, start: int, stop: int, ends: Values) -> Members:
    xp, (places, real) = namespace(weights), padded_span(start, stop, len(weights))
    return Members(xp.where(real, weights, 0), xp.searchsorted(ends, places, side="right"))


@portable("k")
def pulls_in(tile: Values, columns: Members, k: int) -> Values:
    """Each row's weighted sum over the columns of each of k groups."""
    if k == 1:
        return tile @ columns.weights[:, None]
    return sum_by_run((tile * columns.weights).T, columns.groups, k).T


def pair_sums(pairs: Pairs, bands: list[Band], weights: Values, ends: np.ndarray) -> np.ndarray:
    """Σ g_u g_v d(u, v)² for u in one group and v in another, (k, k). See `members_of`."""
    members, totals = [members_of(band, weights, ends) for band in bands], Totals()

    def add(rows: Band, columns: Band, tile: Values) -> None:
        mine, theirs = (members[band.place.start // band.size] for band in (rows, columns))
        # A tile on the diagonal holds each pair twice.
        share = 0.5 if rows is columns else 1.0
        totals.add(rows, _between_groups(tile, mine, theirs, share, len(ends)))

    sweep(pairs, bands, None, add)
    upper = np.asarray(fetch(_total(totals.parts())))
    return upper + upper.T


@portable("k")
def _between_groups(tile: Values, rows: Members, columns: Members, share: float, k: int) -> Values:
    return share * sum_by_run(pulls_in(tile, columns, k) * rows.weights[:, None], rows.groups, k)


@portable()
def _total(parts: list[Values]) -> Values:
    return sum(parts[1:], parts[0])


class Neighbors(NamedTuple):
    """Each unit's nearest neighbours, nearest first.

    Attributes
    ----------
    distances : ndarray (n, n_neighbors)
        The dissimilarities.
    indices : ndarray (n, n_neighbors)
        The neighbours' positions in their table.
    """

    distances: Values
    indices: Values

    def __reduce__(self) -> tuple[object, ...]:
        return as_pickle(self)


def nearest_of_all(pairs: MeasuredPairs, k: int, skip_self: bool, units: Values) -> Neighbors:
    """The k nearest columns of some rows, from all their pairs."""
    n = len(units)
    rows = bands_of(n, pairs.sides[0], units)
    best: dict[int, Neighbors] = {}
    worst = Totals()

    def keep_nearest(band: Band, columns: Band, tile: Values) -> None:
        if not columns.place.start:
            shape = band.size, k
            best[band.place.start] = Neighbors(np.full(shape, np.inf), np.full(shape, -1))
        own = band.numbers() if skip_self else None
        best[band.place.start], largest = _with_nearer(
            best[band.place.start], tile, own, columns.place.start, columns.place.stop
        )
        worst.add(band, largest)

    sweep(pairs, rows, pairs.bands(1), keep_nearest)
    require_finite(_total(worst.parts()), pairs.comparison.gaps)
    return joined([best[band.place.start] for band in rows], n)


@portable()
def _with_nearer(
    best: Neighbors, tile: Values, own: Values | None, start: int, stop: int
) -> tuple[Neighbors, Values]:
    """Merge in the columns from `start` to `stop`. Also returns the tile's largest value."""
    xp, k = namespace(tile), best.distances.shape[1]
    numbers = start + xp.arange(tile.shape[1])
    barred = numbers >= stop if own is None else (numbers >= stop) | (numbers == own[:, None])
    values = xp.where(barred | xp.isnan(tile), np.inf, tile)
    # After the first tiles few rows have anything nearer.
    rows = positions_of(values.min(axis=1) < best.distances[:, -1], len(values))
    values = values[rows]
    chosen = smallest(values, min(k, values.shape[1]))
    found = Neighbors(xp.take_along_axis(values, chosen, 1), numbers[chosen])
    merged = nearest_first(join([pick(best, rows), found], axis=1), k)
    return with_rows(best, rows, merged), tile.max()


def with_rows(found: Neighbors, rows: Values, others: Neighbors) -> Neighbors:
    return Neighbors(*(put(old, rows, new) for old, new in zip(found, others, strict=True)))


def nearest_first(candidates: Neighbors, k: int) -> Neighbors:
    """The k nearest of each row's candidates. Candidates at equal distances go by index."""
    xp = namespace(*candidates)
    order = xp.lexsort((candidates.indices, candidates.distances), axis=1)[:, :k]
    return Neighbors(*(xp.take_along_axis(part, order, 1) for part in candidates))
