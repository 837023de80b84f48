"""Shared edges that are narrow where values crowd, follow long tails, and keep frequent values."""

import heapq
from itertools import pairwise

import numpy as np

from jhist._device.chunks import pad_rows, portable_length
from jhist._device.primitives import Values, namespace, sort
from jhist._device.programs import portable
from jhist._device.transfer import fetch

_SKETCH = 20_000  # evenly ranked values that edges are chosen among
_TAIL_SKETCH = 2_000  # more of them at each end, ever denser towards the extreme
# A value may become a point if it would fill half a bin, and must if it fills two or holds this
# share, for up to one bin in so many.
_MAY_FILL, _MUST_FILL, _SPIKE, _BINS_PER_SPIKE = 0.5, 2.0, 0.02, 8
_LEAST_COPIES = 3
_WIDTH_POWER = 1.5  # 1 would be best for means, and 2 for distances between long tails

_sorted = portable()(sort)


@portable()
def _at_ranks(ordered: Values, ranks: Values) -> tuple[Values, Values, Values, Values]:
    """The values at these ranks, the ranks where their runs begin and end, and the next values."""
    xp, values = namespace(ordered), ordered[ranks]
    ends = xp.searchsorted(ordered, values, "right")
    following = ordered[xp.minimum(ends, len(ordered) - 1)]
    return values, xp.searchsorted(ordered, values), ends, following


@portable()
def _ranks_of(ordered: Values, places: Values) -> Values:
    return namespace(ordered).searchsorted(ordered, places)


class Sketch:
    """Some of a column's n finite values, with their ranks. Only this visits the host."""

    def __init__(self, values: Values, n: int) -> None:
        ordered = _sorted(values)
        tail = np.unique(np.geomspace(1, n, _TAIL_SKETCH).astype(int)) - 1
        ranks = np.concatenate([np.arange(0, n, max(n // _SKETCH, 1)), tail, n - 1 - tail])
        found = fetch(_at_ranks(ordered, pad_rows(ranks, portable_length(len(ranks)))))
        distinct = np.unique(found[0], return_index=True)[1]
        self.values, self.begins, self.ends, following = (np.asarray(a)[distinct] for a in found)
        self.n, complete = n, np.array_equal(self.begins[1:], self.ends[:-1])
        self.exact_bins = 2 * len(self.values) - 1 if complete else np.inf
        """The number of bins that gives each value a point of its own."""

        # Candidates lie between neighbouring values, close to either side of a wide gap.
        left, right = self.values[:-1], following[:-1]
        margin = np.minimum(right - left, np.median(right - left) if len(left) else 0) / 2
        self.places = np.unique(
            np.concatenate([self.values[[0, -1]], left + margin, right - margin])
        )
        padded = pad_rows(self.places, portable_length(len(self.places)))
        self.below = np.append(fetch(_ranks_of(ordered, padded))[: len(self.places) - 1], float(n))

    def edges(self, count: int) -> np.ndarray:
        """For at most `count` bins."""
        if self.exact_bins <= count:
            return np.repeat(self.values, 2)
        copies = self.ends - self.begins
        shares = np.where(copies >= _LEAST_COPIES, copies, 0) / self.n
        points = np.flatnonzero(shares >= min(_MAY_FILL / count, _SPIKE))
        plain = ~np.isin(self.places, self.values[points])
        places = np.concatenate([self.places[plain], self.values[points], self.values[points]])
        below = np.concatenate([self.below[plain], self.begins[points], self.ends[points]])
        order = np.lexsort((below, places))
        places, below = places[order], below[order]
        spikes = points[shares[points] >= min(_MUST_FILL / count, _SPIKE)]
        most_spikes = (count + 5) // _BINS_PER_SPIKE  # the first at 3 bins, the fewest that hold it
        spikes = spikes[np.argsort(-shares[spikes], kind="stable")][:most_spikes]
        return _split_greedily(places, below, np.searchsorted(places, self.values[spikes]), count)


def _split_greedily(
    places: np.ndarray, below: np.ndarray, spikes: np.ndarray, count: int
) -> np.ndarray:
    """Split the bin that moves its values most, where that falls most.

    `below` counts the values under each place. A point is two equal places, which go together.
    """
    unit = places[-1] / 2 - places[0] / 2
    scaled = places / unit - places[0] / unit

    def cost(first: int | slice, last: int | slice) -> np.ndarray:
        return (below[last] - below[first]) * (scaled[last] - scaled[first]) ** _WIDTH_POWER

    chosen = sorted({0, len(places) - 1, *spikes.tolist(), *(spikes + 1).tolist()})
    queue = sorted((-cost(first, last), first, last) for first, last in pairwise(chosen))
    while queue and len(chosen) <= count:
        worst, first, last = heapq.heappop(queue)
        if worst == 0 or last - first < 2:
            continue
        inner = slice(first + 1, last)
        low = high = first + 1 + int(np.argmin(cost(first, inner) + cost(inner, last)))
        low -= places[low - 1] == places[low]
        high += places[high + 1] == places[high]
        cuts = {int(low), int(high)} - {first, last}
        if len(chosen) + len(cuts) <= count + 1:
            chosen += cuts
            for start, stop in (first, int(low)), (int(high), last):
                heapq.heappush(queue, (-cost(start, stop), start, stop))
    return places[np.sort(chosen)]
