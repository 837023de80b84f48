"""Edges that all units share: reading them from `bins`, choosing them, and counting in them."""

import heapq
from collections.abc import Mapping
from numbers import Integral
from typing import Any, NamedTuple, TypeAlias

import jax
import numpy as np

from jhist._device.arithmetic import count_before
from jhist._device.chunks import chunk_rows, map_rows, pad_rows, portable_length, take_rows
from jhist._device.primitives import Values, namespace, sort, sum_by_group
from jhist._device.programs import portable, program
from jhist._device.transfer import fetch
from jhist._tables.checks import check_count
from jhist._tables.frames import Name, find_name
from jhist.histograms.validation import as_numbers

BinsLike: TypeAlias = Any
"""A number of bins, a list of edges, or one of those for each variable in a list or dict."""

MOST_BINS = 100_000
_SKETCH = 20_000  # evenly ranked values that edges are chosen among
_TAIL_SKETCH = 2_000  # more of them at each end, ever denser towards the extreme
_BYTES_PER_VALUE = 12  # a float64 and its bin number


class Column(NamedTuple):
    """One variable's records, with each one's unit number and perhaps its weight.

    A record that is left out has an infinite value, and belongs to a spare last unit.
    """

    units: Values
    values: Values
    weights: Values | None


def by_variable(bins: BinsLike, variables: list[Name]) -> list[int | np.ndarray]:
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


def _checked(bins: BinsLike, variable: Name) -> int | np.ndarray:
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


@program()
def _bin_numbers(limits: jax.Array, values: jax.Array) -> Values:
    return count_before(limits, values, inclusive=False)


def count_in(edges: np.ndarray, column: Column, n: int) -> Values:
    """The counts (n, s) of n units, with values outside the edges in the end bins."""
    limits, size = last_values(edges), chunk_rows(len(column.values), _BYTES_PER_VALUE)
    bins = map_rows(
        lambda rows: _bin_numbers(limits, take_rows(column.values, rows, size)),
        len(column.values),
        size,
    )
    return tally(column, bins, n, len(edges) - 1)


@portable("n", "s")
def tally(column: Column, bins: Values, n: int, s: int) -> Values:
    places = column.units.astype(np.int64)
    places *= s
    places += bins
    return sum_by_group(column.weights, places, n * s).reshape(n, s)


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


def adaptive_edges(values: Values, n: int, count: int) -> np.ndarray:
    """Shared edges that are narrow where the n finite values crowd, and still follow a long tail.

    A variable with few distinct values gets a point for each. Only a sketch visits the host.
    """
    ordered = _sorted(values)
    tail = np.unique(np.geomspace(1, n, _TAIL_SKETCH).astype(int)) - 1
    ranks = np.concatenate([np.arange(0, n, max(n // _SKETCH, 1)), tail, n - 1 - tail])
    found = fetch(_at_ranks(ordered, pad_rows(ranks, portable_length(len(ranks)))))
    distinct = np.unique(found[0], return_index=True)[1]
    sketch, begins, ends, following = (np.asarray(column)[distinct] for column in found)
    complete = np.array_equal(begins[1:], ends[:-1])
    if complete and 2 * len(sketch) - 1 <= count:
        return np.repeat(sketch, 2)

    # Candidates lie between neighbouring values, close to either side of a wide gap.
    left, right = sketch[:-1], following[:-1]
    margin = np.minimum(right - left, np.median(right - left)) / 2
    places = np.unique(np.concatenate([sketch[[0, -1]], left + margin, right - margin]))
    below = fetch(_ranks_of(ordered, pad_rows(places, portable_length(len(places)))))
    return _split_greedily(places, np.append(below[: len(places) - 1], float(n)), count)


def _split_greedily(places: np.ndarray, below: np.ndarray, count: int) -> np.ndarray:
    """Split the bin with the largest mass × width, where that product falls most.

    The product bounds how far binning moves a mean. `below` counts the values under each place.
    """

    def cost(first: int | np.ndarray, last: int | np.ndarray) -> np.ndarray:
        return (below[last] - below[first]) * (places[last] - places[first])

    chosen, queue = [0, len(places) - 1], [(0.0, 0, len(places) - 1)]
    while queue and len(chosen) <= count:
        _, first, last = heapq.heappop(queue)
        inner = np.arange(first + 1, last)
        if len(inner):
            cut = int(inner[np.argmin(cost(first, inner) + cost(inner, last))])
            chosen.append(cut)
            for start, stop in (first, cut), (cut, last):
                heapq.heappush(queue, (-float(cost(start, stop)), start, stop))
    return places[np.sort(chosen)]
