"""Making a table's columns comparable: their spreads, and how coarsely they are recorded."""

from typing import NamedTuple

import numpy as np

from jhist._device.chunks import take_rows
from jhist._device.primitives import Values, namespace
from jhist._device.programs import portable
from jhist._device.sharding import gather
from jhist._device.transfer import fetch
from jhist.trimmed.gaps import filled_in
from jhist.trimmed.scaling import Standard
from jhist.trimmed.weights import RowWeights, damped, spread_rows

_MOST_ROWS = 4096  # give a spread to about 1%
_CLIPPED = 0.03  # at each end, so that a few outliers do not widen a spread
# Values this many central widths outside the central 60% count for nothing, however many they are.
_FENCE, _CENTRAL = 4.0, np.array([0.2, 0.8])
# Spreads within this factor are alike: groups alone make them differ so much, as in the iris data.
_ALIKE = 5.0
# So are spreads within the first of these, if the columns' densest fifths are within the second:
# the wider ones then hold groups that lie far apart.
_ALIKE_IN_GROUPS, _ALIKE_DENSEST = 8.0, 3.0
_TWENTIETHS = np.arange(1, 20) / 20
_USUAL_VALUE, _DOMINANT_VALUE = 1 / 2, 2 / 3  # shares of rows that one value may hold
_COARSE = 1.1  # a step in spreads: a column of three even values is coarse, and one of four is not
_USUAL_STEP = 0.75  # the quantile of the other values' distances from such a value
# A column is on a grid when values that are each this common hold this much of it.
_COMMON_VALUE, _LEAST_COPIES, _ON_GRID = 0.05, 3, 0.8
_LEAST_UNIT = 0.5  # steps: an even binary column's spread, so that a rare value is not magnified


class Scaling(NamedTuple):
    """Which columns a fit uses and, for those, their `units` (None if alike) and `steps`.

    A cell stands for an interval one step wide. So a cluster gains nothing by holding one value of
    a coarse column, where its variance would otherwise be 0.
    """

    used: np.ndarray
    units: np.ndarray | None
    steps: np.ndarray

    @staticmethod
    def given(p: int, units: Values | None = None) -> "Scaling":
        return Scaling(np.ones(p, bool), None if units is None else np.asarray(units), np.zeros(p))

    def blur(self, standard: Standard) -> np.ndarray:
        """The variance of a cell that is uniform over its step, in standard units."""
        return np.square(self.steps / standard.unit) / 12

    def select(self, x: Values) -> Values:
        return x if self.used.all() else _columns(x, np.flatnonzero(self.used))

    def widened(self, values: Values, fill: np.ndarray | float) -> np.ndarray:
        """With `fill` for the unused columns, along the last axis."""
        whole = np.full((*values.shape[:-1], len(self.used)), fill, float)
        whole[..., self.used] = values
        return whole


@portable()
def _columns(x: Values, numbers: Values) -> Values:
    return x[:, numbers]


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
    low, high = tally.quantiles(np.array([_CLIPPED, 1 - _CLIPPED]))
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


class _Description(NamedTuple):
    """`densest` is the least width that holds a fifth of a column's values.

    A `coarse` column has very few values, or is mostly one.
    """

    spread: float = 0.0
    densest: float = 0.0
    step: float = 0.0
    coarse: bool = False


def _described(tally: _Tally) -> _Description:
    if len(tally.values) < 2:
        return _Description()
    spread, step, top = _spread(tally), _step(tally), tally.counts.max() / tally.counts.sum()
    marks = tally.quantiles(_TWENTIETHS)
    coarse = step > 0 and (top > _DOMINANT_VALUE or step > _COARSE * spread)
    return _Description(spread, (marks[4:] - marks[:-4]).min(), step, coarse)


def _are_alike(spreads: np.ndarray, densest: np.ndarray) -> bool:
    in_groups = densest.max() < _ALIKE_DENSEST * densest.min()
    return bool(spreads.max() <= (_ALIKE_IN_GROUPS if in_groups else _ALIKE) * spreads.min())


@portable()
def _ranges(x: Values, weights: Values | None) -> tuple[Values, Values]:
    present = ~namespace(x).isnan(x)
    present = present if weights is None else present & (weights[:, None] > 0)
    return x.min(axis=0, where=present, initial=np.inf), x.max(
        axis=0, where=present, initial=-np.inf
    )


def column_ranges(
    x: Values, weights: RowWeights | None, shared: bool
) -> tuple[np.ndarray, np.ndarray]:
    low, high = gather(_ranges(x, None if weights is None else weights.values), shared)
    return np.min(low, axis=0), np.max(high, axis=0)


def typical_rows(x: Values, weights: RowWeights | None) -> tuple[np.ndarray, np.ndarray | None]:
    """All rows with their weights or, of a large table, always the same sample."""
    if len(x) <= _MOST_ROWS:
        return np.asarray(fetch(x)), None if weights is None else weights.values * weights.unit
    rows = spread_rows(len(x), weights, _MOST_ROWS)
    if weights is None:
        # Not evenly spaced, since rows may come in cycles.
        rows = np.sort(np.random.default_rng(0).choice(len(x), _MOST_ROWS, False, shuffle=False))
    return np.asarray(fetch(take_rows(x, rows))), None


def stand_ins(x: Values, weights: RowWeights | None, gaps: bool) -> Values:
    """Whole rows of equal weight, for statistics that know nothing of gaps or weights."""
    if weights is None and not gaps:
        return x
    count = len(x) if weights is None else round(weights.evidence)
    rows = np.asarray(fetch(take_rows(x, spread_rows(len(x), weights, min(count, _MOST_ROWS)))))
    return filled_in(rows) if gaps else rows


def scaling_of(x: Values, weights: RowWeights | None, always: bool, shared: bool) -> Scaling:
    """Unless `always`, a table whose columns are alike and none coarse is left as it is."""
    rows, copies = typical_rows(x, weights)
    if copies is not None and weights is not None and not weights.whole:
        copies = damped(copies / copies.max())
    with np.errstate(over="ignore"):
        own = np.array([_described(_tally(column, copies)) for column in rows.T])
    spreads, densest, steps, coarse = np.median(gather(own, shared), axis=0).T
    used = np.ones(x.shape[1], bool)
    if (unseen := (spreads == 0) & (steps == 0)).any():
        # The rows not looked at may hold other values.
        low, high = column_ranges(x, weights, shared)
        steps, used = np.where(unseen, high - low, steps), high > low
        coarse = coarse + unseen
    if not used.any():
        return Scaling.given(len(used))
    spreads, steps, coarse = spreads[used], steps[used], coarse[used]
    if not always and not coarse.any() and _are_alike(spreads, densest[used]):
        return Scaling(used, None, 0 * steps)
    return Scaling(used, np.maximum(spreads, _LEAST_UNIT * steps), steps)


def condition_number(rows: np.ndarray) -> float:
    """The ratio of the eigenvalues of some rows, with their ends clipped."""
    clipped = rows.clip(*np.quantile(rows, [_CLIPPED, 1 - _CLIPPED], axis=0))
    values = np.linalg.eigvalsh(np.atleast_2d(np.cov(clipped.T, bias=True)))
    return float(values[-1] / values[0]) if values[0] > 0 else np.inf
