"""Rules that bin each unit on its own. Both return edges (n, s + 1) and counts (n, s)."""

from typing import NamedTuple

import numpy as np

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
_POWERS_OF_TEN = 10.0 ** np.arange(309)  # looked up, since a GPU's `pow` is not exact


@portable("n", "count")
def equal_mass_bins(column: Column, n: int, count: int) -> tuple[Values, Values]:
    """Each unit's own quantiles as edges; with equal weights, those of `numpy.quantile`."""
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
    wanted = place[first] + np.linspace(0, 1, count + 1) * (place[last] - place[first])
    edges = xp.clip(xp.interp(wanted, place, values), values[first], values[last])
    return running_max(edges, axis=1), xp.repeat(totals[:, None] / count, count, axis=1)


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
