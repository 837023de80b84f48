"""Centres under measures that have no closed form: the best of a medoid, an average and a descent."""

import dataclasses

import numpy as np

from jhist._device.chunks import evenly_spaced, pad_rows, padded_length, slices, take_rows
from jhist._device.primitives import Values, argsort, namespace
from jhist._device.programs import portable
from jhist._device.threads import run_all
from jhist._device.transfer import fetch, filled
from jhist.geometry.averages import averages
from jhist.geometry.groups import Groups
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
_GROUPS_PER_LAUNCH = 4
_ALL_MEDOIDS = 4096  # above this, all pairs would cost too much, and only these are tried:
_NEAREST_MEDOIDS = 256


def searched_centres(
    h: Histograms, groups: Groups, weights: Values | None, comparison: Comparison
) -> Histograms:
    """For each group, the best centre found for Σ weights · d(unit, centre)²."""
    weights = filled((len(h),), 1.0) if weights is None else weights
    each = [_group(groups, j) for j in range(len(groups.sizes))]
    mixtures = _mixtures(h, groups, weights)
    medoids, costs = zip(
        *(_medoid(comparison, h, group, weights, mixtures[j]) for j, group in enumerate(each)),
        strict=True,
    )
    starts = [mixtures, h[list(medoids)], averages(h, groups, weights).table(h)]
    rivals = Histograms.concat([mixtures, _descend(comparison, h, each, weights, starts)])
    pairs = MeasuredPairs(comparison.for_tables(rivals, h), rivals, h)
    winners = []
    for j, group in enumerate(each):
        numbers = np.array([j, len(each) + j])
        found = fetch(_costs(pairs, Groups(numbers, np.array([2])), group, weights))
        winners.append(h[medoids[j]] if costs[j] < found.min() else rivals[numbers[found.argmin()]])
    centres = Histograms.concat(winners)
    return h.with_units(*_without_padding(centres), None)


def _without_padding(h: Histograms) -> tuple[np.ndarray, np.ndarray]:
    used = ((np.diff(h.edges) > 0) | (h.weights > 0)).any(axis=(0, 1))
    s = np.flatnonzero(used)[-1] + 1
    return h.edges[..., : s + 1], h.weights[..., :s]


def _group(groups: Groups, j: int) -> Groups:
    size, stop = int(groups.sizes[j]), int(groups.ends[j])
    members = take_rows(groups.members, slice(stop - size, stop), padded_length(size))
    return Groups(members, groups.sizes[j : j + 1])


def _mixtures(h: Histograms, groups: Groups, weights: Values) -> Histograms:
    """Each group's weighted mean of masses, on the table's edges if it has shared ones."""
    found = averages(h, groups, weights, quantiles=False).table(h)
    return (
        h.with_units(h.edges, _on_grid(found.store.bins, h.edges), None)
        if h.shared_edges
        else found
    )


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
        distances = _costs(pairs, group, Groups(np.zeros(1, int), np.ones(1, int)), np.ones(1))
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


def _grid(sample: Bins) -> np.ndarray:
    """Edges for the centre: those that the units share, or an even choice among their own."""
    if sample.edges.ndim == 2:
        return np.asarray(sample.edges)
    grids = []
    for edges, weights in zip(
        sample.edges.swapaxes(0, 1), sample.weights.swapaxes(0, 1), strict=True
    ):
        distinct = np.unique(edges)
        distinct = distinct[evenly_spaced(len(distinct), _GRID_EDGES)]
        points = edges[:, 1:][(np.diff(edges) == 0) & (weights > 0)]
        grids.append(np.sort(np.append(distinct, np.intersect1d(distinct, points))))
    return np.asarray(stack_edges(grids))


def _on_grid(bins: Bins, grid: np.ndarray) -> Values:
    """Masses (n, p, s) on shared edges. What lies beyond them goes to the end bins."""
    return _masses_on(bins, grid, np.array([last_values(row) for row in grid]))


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


def _descend(
    comparison: Comparison,
    h: Histograms,
    groups: list[Groups],
    weights: Values,
    guesses: list[Histograms],
) -> Histograms:
    # Imported here, because optax takes a while to load.
    from jhist.geometry.descent import centre_masses

    size = padded_length(min(max(int(group.sizes[0]) for group in groups), _MEMBERS))
    draws = np.random.default_rng(0).random(size)
    members, shares = map(
        np.array, zip(*fetch([_drawn(group, weights, draws) for group in groups]), strict=True)
    )
    sample = fetch(h.store.take(members.ravel()))
    grid = _grid(sample)
    masses = sample.cells().masses if h.shared_edges else _on_grid(sample, grid)
    masses = masses.reshape(len(groups), size, *masses.shape[1:])
    starts = np.stack(fetch([_on_grid(guess.store.bins, grid) for guess in guesses]), axis=1)
    measure = dataclasses.replace(comparison.measure, layout=Layout(shared_edges=True))
    edges, batch = grid - comparison.origin[:, None], min(len(groups), _GROUPS_PER_LAUNCH)

    def descend(part: slice) -> np.ndarray:
        arrays = (pad_rows(array[part], batch) for array in (masses, shares, starts))
        found = centre_masses(edges, *arrays, comparison.scales, comparison.weights, measure)
        return np.asarray(fetch(found))[: part.stop - part.start]

    found = np.concatenate(run_all(descend, slices(len(groups), batch), "barycentres"))
    return h.with_units(grid, found, None)
