"""Rules that bin each unit on its own. Both return edges (n, s + 1) and counts (n, s)."""

from typing import NamedTuple

import numpy as np

from jhist._device.arithmetic import ratio
from jhist._device.primitives import (
    Values,
    argsort,
    least_by_group,
    namespace,
    running_max,
    sum_by_group,
)
from jhist._device.programs import portable
from jhist._device.transfer import fetch
from jhist.histograms.readers.binning import Column, tally

_ROUND_DIGITS = np.array([1, 2, 5, 10])
_ROUNDING_UP_AT = np.array([1.4, 2.8, 7])  # R's documented bias toward larger units
_FUZZ = 1e-7  # of a bin's width; as in R, a value this close to an edge is on it
_ROUNDING = 1e-12  # of a cell's range
_POWERS_OF_TEN = 10.0 ** np.arange(309)  # looked up, since a GPU's `pow` is not exact


@portable("n", "count")
def equal_mass_bins(column: Column, n: int, count: int) -> tuple[Values, Values]:
    """Each unit's own quantiles as edges, moved as little as keeps its mean."""
    xp = namespace(*column)
    if column.weights is None:
        order = argsort(column.values)
    else:  # equal values go by weight, so that the order of the records does not matter
        order = xp.lexsort((column.weights, column.values))
    order = order[argsort(column.units[order])]
    units, values = column.units[order], xp.nan_to_num(column.values[order], posinf=0)
    weights = xp.ones(len(order)) if column.weights is None else column.weights[order]
    sizes, totals = sum_by_group(None, units, n), sum_by_group(weights, units, n)
    # Every unit's weights average 1, so that no unit drowns in the running sum of the others.
    shares = weights * (sizes / xp.where(totals > 0, totals, 1))[units]
    place = xp.cumsum(shares) - shares / 2
    last = xp.cumsum(sizes)[:, None] - 1
    first = xp.minimum(last - sizes[:, None] + 1, last)
    starts = last - sizes[:, None] + 1
    wanted = starts + np.linspace(0, 1, count + 1) * sizes[:, None]
    wanted = wanted.clip(place[first], place[last])
    edges = running_max(xp.clip(xp.interp(wanted, place, values), values[first], values[last]), 1)

    # The means of all of a unit's records, and of those that fill its first and its last bin.
    size, offsets = xp.maximum(sizes, 1)[units], values - edges[units, 0]
    below = (place - starts[units, 0] - shares / 2) / size
    above = below + shares / size
    parts = (
        above - below,
        (1 / count - below).clip(0, above - below),
        (above - 1 + 1 / count).clip(0, above - below),
    )
    mean, low, high = (sum_by_group(part * offsets, units, n)[:, None] for part in parts)
    own = _keeping_means(edges - edges[:, :1], mean, low * count, high * count)
    # Edges that have not moved keep every digit.
    moved = xp.where(own == edges - edges[:, :1], edges, edges[:, :1] + own)
    return running_max(moved, axis=1), xp.repeat(totals[:, None] / count, count, axis=1)


def _keeping_means(edges: Values, mean: Values, low: Values, high: Values) -> Values:
    """Edges of equal-mass bins that have this `mean`, with end bins of about these means.

    A long tail would otherwise be spread evenly up to its extreme.
    """
    xp, count = namespace(edges), edges.shape[1] - 1
    least, inner, most = edges[:, :1], edges[:, 1:-1], edges[:, -1:]

    def mean_of(edges: Values) -> Values:
        return (edges[:, 1:] + edges[:, :-1]).mean(axis=1, keepdims=True) / 2

    if count > 1:
        ends = 2 * low - inner[:, :1], 2 * high - inner[:, -1:]
        for _ in range(2):
            first, last = ends[0].clip(least, inner[:, :1]), ends[1].clip(inner[:, -1:], most)
            edges = xp.concatenate([first, inner, last], axis=1)
            # The end bins make up for the others, each by its width.
            widths = inner[:, :1] - first, last - inner[:, -1:]
            shortfall = 2 * count * (mean - mean_of(edges)) * ratio(1.0, widths[0] + widths[1])
            ends = first + shortfall * widths[0], last + shortfall * widths[1]
    # What they cannot make up, all edges do by sliding towards their neighbours.
    shortfall = mean - mean_of(edges)
    padded = xp.concatenate([least, edges[:, 1:-1], most], axis=1)
    up, down = xp.concatenate([padded[:, 1:], most], 1), xp.concatenate([least, padded[:, :-1]], 1)
    goal = xp.where(shortfall > 0, up, down)
    share = ratio(xp.abs(shortfall), xp.abs(mean_of(goal) - mean_of(edges))).clip(0, 1)
    return edges + xp.where(xp.abs(shortfall) > _ROUNDING * most, share, 0) * (goal - edges)


class _RoundBins(NamedTuple):
    """For each unit, `counts` bins of width digit × 10^exponent, from `start` widths on."""

    digit: Values
    exponent: Values
    start: Values
    counts: Values
    low: Values
    single: Values


def _times_ten_to(values: Values, exponent: Values) -> Values:
    # Dividing by a power of ten gives 0.3 where multiplying gives 0.30000000000000004.
    powers = namespace(exponent).asarray(_POWERS_OF_TEN)
    most = len(powers) - 1
    return values * powers[exponent.clip(0, most)] / powers[(-exponent).clip(0, most)]


@portable("n")
def _round_bins(column: Column, n: int) -> tuple[_RoundBins, Values]:
    xp = namespace(*column)
    sizes = sum_by_group(None, column.units, n)
    low = least_by_group(column.values, column.units, n)
    high = -least_by_group(-column.values, column.units, n)
    low, high = (xp.where(xp.isfinite(end), end, 0) for end in (low, high))
    single = high == low
    # Sturges's ⌈log₂ size⌉ + 1, from the bits, where a logarithm could round past a whole number.
    classes = xp.frexp(xp.maximum(sizes, 1) - 1.0)[1] + 1
    ideal = xp.where(single, 1, high - low) / classes
    exponent = xp.floor(xp.log10(ideal)).astype(np.int32)
    leading = _times_ten_to(ideal, -exponent)
    digit = xp.asarray(_ROUND_DIGITS)[xp.searchsorted(_ROUNDING_UP_AT, leading)]
    step = _times_ten_to(digit, exponent)
    start = xp.floor(low / step + _FUZZ)
    counts = xp.where(single, 1, xp.maximum(xp.ceil(high / step - _FUZZ) - start, 1)).astype(int)
    return _RoundBins(digit, exponent, start, counts, low, single), counts.max()


@portable("s")
def _count_in_round_bins(column: Column, bins: _RoundBins, s: int) -> tuple[Values, Values]:
    xp, units = namespace(*column), column.units
    digit, exponent, start, counts, low, single = bins
    multiples = start[:, None] + xp.minimum(xp.arange(s + 1), counts[:, None])
    edges = _times_ten_to(multiples * digit[:, None], exponent[:, None])
    steps = xp.ceil(column.values / _times_ten_to(digit, exponent)[units] - _FUZZ)
    numbers = xp.clip(steps - start[units] - 1, 0, counts[units] - 1).astype(np.int32)
    return xp.where(single[:, None], low[:, None], edges), tally(column, numbers, len(low), s)


def sturges_bins(column: Column, n: int) -> tuple[Values, Values]:
    """Each unit's bins as R's `hist()` draws them: round edges, closed on the right."""
    bins, most = _round_bins(column, n)
    return _count_in_round_bins(column, bins, int(fetch(most)))
