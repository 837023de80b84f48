"""How widely, and how coarsely, the values of a column are spread."""

from typing import NamedTuple

import numpy as np

from jhist._device.chunks import evenly_spaced

MOST_ROWS = 4096  # give a spread to about 1%
CLIPPED = 0.03  # at each end, so that a few outliers do not widen a spread
# Values this many central widths outside the central 60% count for nothing, however many they are.
_FENCE, _CENTRAL = 4.0, np.array([0.2, 0.8])
_TWENTIETHS = np.arange(1, 20) / 20
_USUAL_VALUE, _DOMINANT_VALUE = 1 / 2, 2 / 3  # shares of rows that one value may hold
_COARSE = 1.1  # a step in spreads: a column of three even values is coarse, and one of four is not
_USUAL_STEP = 0.75  # the quantile of the other values' distances from such a value
# A column is on a grid when values that are each this common hold this much of it.
_COMMON_VALUE, _LEAST_COPIES, _ON_GRID = 0.05, 3, 0.8
LEAST_UNIT = 0.5  # steps: an even binary column's spread, so that a rare value is not magnified


class _Tally(NamedTuple):
    """Distinct values in rising order, and how many rows hold each."""

    values: np.ndarray
    counts: np.ndarray

    def quantiles(self, levels: np.ndarray | float) -> np.ndarray:
        running = np.cumsum(self.counts)
        return self.values[np.searchsorted(running, (levels + 1e-12) * running[-1])]


def _tally(column: np.ndarray, weights: np.ndarray | None) -> _Tally:
    present = ~np.isnan(column)
    if weights is None:
        return _Tally(*np.unique(column[present], return_counts=True))
    present &= weights > 0
    values, codes = np.unique(column[present], return_inverse=True)
    return _Tally(values, np.bincount(codes, weights[present]))


def _spread(tally: _Tally) -> float:
    """A standard deviation that outliers do not inflate."""
    low, high = tally.quantiles(_CENTRAL)
    if high > low:
        inside = abs(tally.values - (low / 2 + high / 2)) <= (_FENCE + 0.5) * (high - low)
        tally = _Tally(tally.values[inside], tally.counts[inside])
    low, high = tally.quantiles(np.array([CLIPPED, 1 - CLIPPED]))
    if low == high:
        return 0.0
    shares, places = tally.counts / tally.counts.sum(), (tally.values.clip(low, high) - low)
    places /= high - low
    return float((high - low) * np.sqrt(shares @ (places - shares @ places) ** 2))


def _step(tally: _Tally) -> float:
    """The usual distance between the values of a coarse column, and otherwise 0."""
    (values, counts), total = tally, tally.counts.sum()
    if counts.max() >= max(_USUAL_VALUE * total, _LEAST_COPIES):
        offsets = abs(values - values[counts.argmax()])
        order = np.argsort(offsets)[1:]
        return float(_Tally(offsets[order], counts[order]).quantiles(_USUAL_STEP))
    common = counts >= max(_COMMON_VALUE * total, _LEAST_COPIES)
    if common.sum() > 1 and counts[common].sum() >= _ON_GRID * total:
        return float(np.median(np.diff(values[common])))
    return 0.0


class Description(NamedTuple):
    """`densest` is the least width that holds a fifth of a column's values.

    A `coarse` column has very few values, or is mostly one.
    """

    spread: float = 0.0
    densest: float = 0.0
    step: float = 0.0
    coarse: bool = False


def _described(tally: _Tally) -> Description:
    if len(tally.values) < 2:
        return Description()
    spread, step, top = _spread(tally), _step(tally), tally.counts.max() / tally.counts.sum()
    marks = tally.quantiles(_TWENTIETHS)
    coarse = step > 0 and (top > _DOMINANT_VALUE or step > _COARSE * spread)
    return Description(spread, (marks[4:] - marks[:-4]).min(), step, coarse)


def describe(rows: np.ndarray, weights: np.ndarray | None) -> np.ndarray:
    """A `Description` of each column, (p, 4)."""
    with np.errstate(over="ignore"):
        return np.array([_described(_tally(column, weights)) for column in rows.T])


def column_units(rows: np.ndarray, weights: np.ndarray | None) -> np.ndarray:
    """What makes the columns comparable when it divides them, and 1 for a constant one."""
    spreads, _, steps, _ = describe(rows, weights).T
    units = np.maximum(spreads, LEAST_UNIT * steps)
    return np.where(units > 0, units, 1)


def by_weight(n: int, weights: np.ndarray | None, count: int, start: float = 0.5) -> np.ndarray:
    """Up to `count` of n rows, evenly spaced by weight. A heavy row may come several times."""
    if weights is None:
        return evenly_spaced(n, count)
    running = np.cumsum(weights)
    places = (np.arange(count) + start) / count * running[-1]
    return np.minimum(np.searchsorted(running, places, side="right"), n - 1)


def typical(n: int, weights: np.ndarray | None) -> tuple[np.ndarray, np.ndarray | None]:
    """All rows with their weights or, of a large table, always the same sample."""
    if n <= MOST_ROWS:
        return np.arange(n), weights
    if weights is not None:
        return by_weight(n, weights, MOST_ROWS), None
    # Not evenly spaced, since rows may come in cycles.
    return np.sort(np.random.default_rng(0).choice(n, MOST_ROWS, False, shuffle=False)), None
