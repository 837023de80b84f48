"""Rules that choose bins for raw values, and count the values in them."""

import heapq
from collections.abc import Mapping
from numbers import Integral
from typing import Any

import numpy as np

from jhist._runtime.arithmetic import count_before
from jhist._runtime.checks import check_count
from jhist._runtime.frames import find_name
from jhist._runtime.precision import program
from jhist._runtime.tiling import chunk_rows, map_chunks, pad_rows
from jhist.histograms.validation import as_numbers

MOST_BINS = 100_000
_SKETCH = 20_000

_bin_numbers = program(lambda last_values, x: count_before(last_values, x, inclusive=False))


def by_variable(bins: Any, variables: list[Any]) -> list[Any]:
    """Expand `bins` to a count or an array of edges for each variable."""
    if isinstance(bins, Mapping):
        given = {find_name(name, variables, "variable"): value for name, value in bins.items()}
        if missing := [name for name in variables if name not in given]:
            raise ValueError(f"bins has no entry for {missing}.")
        bins = [given[name] for name in variables]
    elif np.ndim(bins if np.isscalar(bins) else bins[0]) == 0:
        bins = [bins] * len(variables)
    if len(bins) != len(variables):
        raise ValueError(f"Got {len(bins)} lists of edges for {len(variables)} variables.")
    return [_checked(value, name) for value, name in zip(bins, variables, strict=True)]


def _checked(bins: Any, variable: Any) -> int | np.ndarray:
    if isinstance(bins, Integral) or np.isscalar(bins):
        return check_count("bins", bins, most=MOST_BINS)
    edges = as_numbers("bins", bins)
    if edges.ndim != 1 or len(edges) < 2 or not np.isfinite(edges).all():
        raise ValueError(f"Variable {variable!r} needs two or more finite edges, got {bins}.")
    if (np.diff(edges) < 0).any():
        raise ValueError(f"The edges of variable {variable!r} must not fall, got {bins}.")
    return edges


def last_values(edges: np.ndarray) -> np.ndarray:
    """The largest value that each bin but the last holds.

    Bins are closed on the left. A bin of zero width holds its own point, and the bin that
    reaches the last edge holds that edge.
    """
    lower, upper = edges[:-2], edges[1:-1]
    # XLA reads subnormal numbers as zero.
    just_under = np.where(upper == 0, -np.finfo(float).tiny, np.nextafter(upper, -np.inf))
    return np.where(lower == upper, upper, just_under)


def bin_numbers(edges: np.ndarray, values: np.ndarray) -> np.ndarray:
    """The bin of each value, with values outside the edges in the end bins."""
    limits, size = last_values(edges), chunk_rows(len(values), 12)
    if not len(limits) or not len(values):
        return np.zeros(len(values), np.int32)
    return map_chunks(
        lambda rows: _bin_numbers(limits, pad_rows(values[rows], size)), len(values), size
    )


def adaptive_edges(values: np.ndarray, count: int) -> np.ndarray:
    """Shared edges that are narrow where values crowd and still follow a long tail.

    Splits the bin with the largest mass × width, which bounds how far binning moves a mean,
    where that product falls most. A variable with few distinct values gets a point for each.
    """
    ordered = np.sort(values)
    n = len(ordered)
    tail = np.unique(np.geomspace(1, n, 2_000).astype(int)) - 1
    ranks = np.concatenate([np.arange(0, n, max(n // _SKETCH, 1)), tail, n - 1 - tail])
    sketch = np.unique(ordered[ranks])
    ends = np.searchsorted(ordered, sketch, "right")
    complete = np.array_equal(np.searchsorted(ordered, sketch[1:]), ends[:-1])
    if complete and 2 * len(sketch) - 1 <= count:
        return np.repeat(sketch, 2)

    # Candidates lie between neighbouring values, close to either side of a wide gap.
    left, right = ordered[ends[:-1] - 1], ordered[ends[:-1]]
    margin = np.minimum(right - left, np.median(right - left)) / 2
    places = np.unique(np.concatenate([ordered[[0, -1]], left + margin, right - margin]))
    below = np.searchsorted(ordered, places).astype(float)
    below[-1] = n

    def cost(first: Any, last: Any) -> Any:
        return (below[last] - below[first]) * (places[last] - places[first])

    chosen, queue = [0, len(places) - 1], [(0.0, 0, len(places) - 1)]
    while queue and len(chosen) <= count:
        _, first, last = heapq.heappop(queue)
        inner = np.arange(first + 1, last)
        if len(inner):
            cut = inner[np.argmin(cost(first, inner) + cost(inner, last))]
            chosen.append(cut)
            for part in (first, cut), (cut, last):
                heapq.heappush(queue, (-cost(*part), *part))
    return places[np.sort(chosen)]


def equal_mass_bins(
    units: np.ndarray, values: np.ndarray, weights: np.ndarray, n: int, count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Each unit's own quantiles as edges; with equal weights, those of `numpy.quantile`."""
    order = np.argsort(values)
    order = order[np.argsort(units[order] * len(order) + np.arange(len(order)))]
    units, values, weights = units[order], values[order], weights[order]
    sizes, totals = np.bincount(units, minlength=n), np.bincount(units, weights, minlength=n)
    present = sizes > 0
    last = (np.cumsum(sizes) - 1)[present, None]
    first = last - sizes[present, None] + 1
    # Every unit's weights average 1, so that no unit drowns in the running sum of the others.
    shares = weights * (sizes / np.where(present, totals, 1))[units]
    place = np.cumsum(shares) - shares / 2
    wanted = place[first] + np.linspace(0, 1, count + 1) * (place[last] - place[first])
    edges = np.zeros((n, count + 1))
    edges[present] = np.clip(np.interp(wanted, place, values), values[first], values[last])
    return np.maximum.accumulate(edges, axis=1), np.repeat(totals[:, None] / count, count, axis=1)


def sturges_bins(
    units: np.ndarray, values: np.ndarray, weights: np.ndarray, n: int
) -> tuple[np.ndarray, np.ndarray]:
    """Each unit's bins as R's `hist()` draws them: round edges, closed on the right."""
    sizes = np.bincount(units, minlength=n)
    low, high = np.full(n, np.inf), np.full(n, -np.inf)
    np.minimum.at(low, units, values)
    np.maximum.at(high, units, values)
    low, high = np.where(sizes > 0, low, 0), np.where(sizes > 0, high, 0)
    single = high == low
    ideal = np.where(single, 1, high - low) / np.ceil(np.log2(np.maximum(sizes, 1)) + 1)
    exponent = np.floor(np.log10(ideal))
    # The ratios at which R's documented bias toward larger units picks 2, 5 and 10.
    digit = np.array([1, 2, 5, 10])[np.searchsorted([1.4, 2.8, 7], ideal / 10**exponent)]
    step, fuzz = digit * 10**exponent, 1e-7
    start = np.floor(low / step + fuzz)
    counts = np.where(single, 1, np.maximum(np.ceil(high / step - fuzz) - start, 1)).astype(int)
    s = counts.max()
    multiples = (start[:, None] + np.minimum(np.arange(s + 1), counts[:, None])) * digit[:, None]
    # Dividing by a power of ten gives 0.3 where multiplying gives 0.30000000000000004.
    edges = (
        multiples * 10 ** np.maximum(exponent, 0)[:, None] / 10 ** np.maximum(-exponent, 0)[:, None]
    )
    bins = np.clip(np.ceil(values / step[units] - fuzz) - start[units] - 1, 0, counts[units] - 1)
    table = np.bincount(units * s + bins.astype(int), weights, minlength=n * s)
    return np.where(single[:, None], low[:, None], edges), table.reshape(n, s)
