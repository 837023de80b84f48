"""Centres under measures with no closed form: the best of a medoid, an average and a descent."""

__lazy_modules__ = ["jhist.geometry.descent"]  # optax takes a while to load

import dataclasses
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from jhist._device.chunks import chunk_rows, evenly_spaced, padded_length, take_rows
from jhist._device.primitives import Values, argsort, namespace
from jhist._device.programs import portable
from jhist._device.threads import run_all
from jhist._device.transfer import fetch, filled
from jhist.geometry.averages import averages
from jhist.geometry.descent import centre_masses
from jhist.geometry.donors import completed
from jhist.geometry.groups import Groups, listed_groups, single_group
from jhist.histograms import Histograms, cells
from jhist.histograms.cells import Bins, stack_edges, with_own_edges
from jhist.histograms.readers.binning import last_values
from jhist.histograms.rebinning import weights_between
from jhist.metrics.base import Layout
from jhist.metrics.comparison import Comparison
from jhist.metrics.reductions import Totals, joined, members_of, pulls_in
from jhist.metrics.tiles import Band, MeasuredPairs, bands_of, sweep

_GRID_EDGES = 129  # where units have their own edges; finer grids gain little and cost in step
_MEMBERS = 1024  # the descent draws this many from a larger group
_BYTES_PER_EDGE = 32  # while a unit is put on the grid
_ALL_MEDOIDS = 4096  # above this, all pairs would cost too much, and only these are tried:
_NEAREST_MEDOIDS = 256


def searched_centres(
    h: Histograms, groups: Groups, weights: Values | None, comparison: Comparison
) -> Histograms:
    """For each group, the best centre found for Σ weights · d(unit, centre)²."""
    if h.store.present is not None:
        h = completed(h)
        comparison = comparison.for_tables(h)
    weights = filled((len(h),), 1.0) if weights is None else weights
    k = len(groups.sizes)
    each = [_group(groups, j) for j in range(k)]
    sample, shares = _samples(h, each, weights)
    grid = _grid(sample, h.category_counts)
    mixtures = h.with_units(grid, [_mixture(h, group, weights, grid) for group in each], None)
    guesses = [mixtures, averages(h, groups, weights).table(h)]
    descents = [partial(_descend, comparison, sample, shares, grid, guesses, j) for j in range(k)]
    searches = [partial(_medoid, comparison, h, each[j], weights, mixtures[j]) for j in range(k)]
    # Side by side, so that their programs also compile side by side.
    jobs: list[Callable[[], Any]] = [*descents, *searches]
    results = run_all(lambda job: job(), jobs, "barycentres")
    descended = h.with_units(grid, np.array(results[:k]), None)
    medoids, costs = zip(*results[k:], strict=True)
    rivals = Histograms.concat([mixtures, descended])
    pairs = MeasuredPairs(comparison.for_tables(rivals, h), rivals, h)
    if h.shared_edges:
        # Tiles of the medoids' shape are compiled already.
        pairs.sides[0] = pairs.sides[1]
    winners = []
    for j, group in enumerate(each):
        numbers = np.array([j, k + j])
        found = fetch(_costs(pairs, listed_groups([numbers]), group, weights))
        winners.append(h[medoids[j]] if costs[j] < found.min() else rivals[numbers[found.argmin()]])
    centres = Histograms.concat(winners)
    return centres.replaced(units=np.arange(k), sizing=False)


def _group(groups: Groups, j: int) -> Groups:
    size, stop = int(groups.sizes[j]), int(groups.ends[j])
    members = take_rows(groups.members, slice(stop - size, stop), padded_length(size))
    return Groups(members, groups.sizes[j : j + 1])


def _mixture(h: Histograms, group: Groups, weights: Values, grid: np.ndarray) -> np.ndarray:
    """A group's weighted mean of masses on the grid, (p, s)."""
    n = int(group.sizes[0])

    def of_band(band: Band) -> np.ndarray:
        masses = _on_grid(h.store.take(band.units), grid)
        return np.asarray(
            fetch(_weighted_sum(masses, members_of(band, weights, group.ends).weights))
        )

    bands = bands_of(n, chunk_rows(n, _BYTES_PER_EDGE * grid.size), group.members)
    total = np.sum(run_all(of_band, bands), axis=0)
    return total / total.sum(axis=1, keepdims=True)


@portable()
def _weighted_sum(masses: Values, weights: Values) -> Values:
    return namespace(masses).tensordot(weights, masses, 1)


def _costs(pairs: MeasuredPairs, candidates: Groups, group: Groups, weights: Values) -> Values:
    """Σ weights · d(member, candidate)² for each candidate."""
    count, totals = int(candidates.sizes[0]), Totals()
    height, width = pairs.sides

    def add(rows: Band, columns: Band, tile: Values) -> None:
        totals.add(rows, pulls_in(tile, members_of(columns, weights, group.ends), 1))

    columns = bands_of(int(group.sizes[0]), width, group.members)
    sweep(pairs, bands_of(count, height, candidates.members), columns, add)
    return _failures_last(joined(totals.parts(), count))


@portable()
def _failures_last(costs: Values) -> Values:
    return namespace(costs).nan_to_num(costs[:, 0], nan=np.inf, posinf=np.inf)


def _medoid(
    comparison: Comparison, h: Histograms, group: Groups, weights: Values, mixture: Histograms
) -> tuple[int, float]:
    """The member with the least cost, and that cost."""
    candidates = group
    if group.sizes[0] > _ALL_MEDOIDS:
        pairs = MeasuredPairs(comparison.for_tables(h, mixture), h, mixture)
        distances = _costs(pairs, group, single_group(1), np.ones(1))
        candidates = Groups(_nearest(distances, group.members), np.array([_NEAREST_MEDOIDS]))
    costs = _costs(MeasuredPairs(comparison, h), candidates, group, weights)
    unit, cost = fetch(_least(costs, candidates.members))
    return int(unit), float(cost)


@portable()
def _nearest(distances: Values, members: Values) -> Values:
    return members[argsort(distances)[:_NEAREST_MEDOIDS]]


@portable()
def _least(costs: Values, members: Values) -> tuple[Values, Values]:
    return members[costs.argmin()], costs.min()


def _grid(sample: Bins, categories: np.ndarray) -> np.ndarray:
    """Edges for the centre: those that the units share, or an even choice among their own."""
    if sample.edges.ndim == 2:
        return np.asarray(sample.edges)
    grids = []
    for edges, weights, count in zip(
        sample.edges.swapaxes(0, 1), sample.weights.swapaxes(0, 1), categories, strict=True
    ):
        distinct = np.unique(edges)
        distinct = distinct[evenly_spaced(len(distinct), max(_GRID_EDGES, count + 1))]
        points = edges[:, 1:][(np.diff(edges) == 0) & (weights > 0)]
        grids.append(np.sort(np.append(distinct, np.intersect1d(distinct, points))))
    return np.asarray(stack_edges(grids))


def _on_grid(bins: Bins, grid: np.ndarray) -> Values:
    """Masses (n, p, s) on shared edges. What lies beyond them goes to the end bins."""
    if bins.edges.ndim == 2 and np.array_equal(fetch(bins.edges), grid):
        return _masses(bins)
    return _masses_on(bins, grid, np.array([last_values(row) for row in grid]))


_masses = portable()(lambda bins: bins.cells().masses)


@portable()
def _masses_on(bins: Bins, grid: Values, limits: Values) -> Values:
    xp, table = namespace(*bins), with_own_edges(bins.cells())
    below = cells.cdf(table, xp.broadcast_to(limits, (len(bins.counts), *limits.shape)))
    return weights_between(below, grid, xp.ones_like(bins.counts))


@portable()
def _drawn(group: Groups, weights: Values, draws: Values) -> tuple[Values, Values]:
    """The members and their shares; of a group larger than `draws`, that many drawn by weight."""
    xp, size, places = namespace(weights), group.sizes[0], namespace(weights).arange(len(draws))
    own = xp.where(xp.arange(len(group.members)) < size, weights[group.members], 0)
    own /= own.sum()
    is_large = size > len(draws)
    chosen = xp.minimum(
        xp.where(is_large, xp.searchsorted(xp.cumsum(own), draws), places), size - 1
    )
    return group.members[chosen], xp.where(is_large, 1 / len(draws), own[chosen] * (places < size))


def _samples(h: Histograms, groups: list[Groups], weights: Values) -> tuple[Bins, np.ndarray]:
    """Equally many members of each group, one group after another, and their shares (k, size)."""
    size = padded_length(min(max(int(group.sizes[0]) for group in groups), _MEMBERS))
    draws = np.random.default_rng(0).random(size)
    members, shares = zip(*fetch([_drawn(group, weights, draws) for group in groups]), strict=True)
    return fetch(h.store.take(np.concatenate(members))), np.array(shares)


def _descend(
    comparison: Comparison,
    sample: Bins,
    shares: np.ndarray,
    grid: np.ndarray,
    guesses: list[Histograms],
    j: int,
) -> np.ndarray:
    """Group j's masses on the grid, by gradient descent from the best guess or a central member."""
    rows = slice(j * shares.shape[1], (j + 1) * shares.shape[1])
    edges = sample.edges if sample.edges.ndim == 2 else sample.edges[rows]
    own = Bins(edges, sample.weights[rows], sample.counts[rows])
    members = np.asarray(_on_grid(own, grid))
    starts = fetch([_on_grid(guess.store.take(slice(j, j + 1)), grid)[0] for guess in guesses])
    central = members[np.abs(members - starts[0]).sum(axis=(1, 2)).argmin()]
    measure = dataclasses.replace(comparison.measure, layout=Layout(shared_edges=True))
    constants = grid - comparison.origin[:, None], comparison.scales, comparison.weights
    found = centre_masses(members, shares[j], np.stack([*starts, central]), *constants, measure)
    return np.asarray(fetch(found))
