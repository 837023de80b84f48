"""Making a table's columns comparable: their spreads, and how coarsely they are recorded."""

from typing import NamedTuple

import numpy as np

from jhist._device.chunks import take_rows
from jhist._device.primitives import Values, namespace
from jhist._device.programs import portable
from jhist._device.sharding import gather
from jhist._device.transfer import fetch
from jhist._tables.columns import CLIPPED, LEAST_UNIT, MOST_ROWS, describe, typical
from jhist.trimmed.gaps import filled_in
from jhist.trimmed.scaling import Standard
from jhist.trimmed.weights import RowWeights, damped, spread_rows

# Spreads within this factor are alike: groups alone make them differ so much, as in the iris data.
_ALIKE = 5.0
# So are spreads within the first of these, if the columns' densest fifths are within the second:
# the wider ones then hold groups that lie far apart.
_ALIKE_IN_GROUPS, _ALIKE_DENSEST = 8.0, 3.0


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


def _are_alike(spreads: np.ndarray, densest: np.ndarray) -> bool:
    in_groups = densest.max() < _ALIKE_DENSEST * densest.min()
    return bool(spreads.max() <= (_ALIKE_IN_GROUPS if in_groups else _ALIKE) * spreads.min())


@portable()
def _ranges(x: Values, weights: Values | None) -> tuple[Values, Values]:
    present = ~namespace(x).isnan(x)
    present = present if weights is None else present & (weights[:, None] > 0)
    low = x.min(axis=0, where=present, initial=np.inf)
    high = x.max(axis=0, where=present, initial=-np.inf)
    return low, high


def column_ranges(
    x: Values, weights: RowWeights | None, shared: bool
) -> tuple[np.ndarray, np.ndarray]:
    low, high = gather(_ranges(x, None if weights is None else weights.values), shared)
    return np.min(low, axis=0), np.max(high, axis=0)


def stand_ins(x: Values, weights: RowWeights | None, gaps: bool) -> Values:
    """Whole rows of equal weight, for statistics that know nothing of gaps or weights."""
    if weights is None and not gaps:
        return x
    count = len(x) if weights is None else round(weights.evidence)
    rows = np.asarray(fetch(take_rows(x, spread_rows(len(x), weights, min(count, MOST_ROWS)))))
    return filled_in(rows) if gaps else rows


def scaling_of(x: Values, weights: RowWeights | None, always: bool, shared: bool) -> Scaling:
    """Unless `always`, a table whose columns are alike and none coarse is left as it is."""
    rows, copies = typical(len(x), None if weights is None else weights.values * weights.unit)
    if copies is not None and weights is not None and not weights.whole:
        copies = damped(copies / copies.max())
    own = describe(np.asarray(fetch(take_rows(x, rows))), copies)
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
    return Scaling(used, np.maximum(spreads, LEAST_UNIT * steps), steps)


def condition_number(rows: np.ndarray) -> float:
    """The ratio of the eigenvalues of some rows, with their ends clipped."""
    clipped = rows.clip(*np.quantile(rows, [CLIPPED, 1 - CLIPPED], axis=0))
    values = np.linalg.eigvalsh(np.atleast_2d(np.cov(clipped.T, bias=True)))
    return float(values[-1] / values[0]) if values[0] > 0 else np.inf
