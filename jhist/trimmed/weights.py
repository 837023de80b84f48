"""Weights of rows."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from jhist._device.primitives import Values, namespace
from jhist._device.programs import portable
from jhist._device.sharding import gather
from jhist._device.transfer import fetch
from jhist._tables.checks import check_weights
from jhist._tables.columns import by_weight

_MOST_COUNTED = 2**50  # sums of larger whole numbers are rounded
# A weight over this many usual ones counts by this root of its excess. The lightest rows, which
# hold so little between them, have no say in what is usual.
_HEAVY, _ROOT, _NEGLIGIBLE = 3.0, 3, 1e-3
_LATTICE_GAP = 1.5  # least gaps; on a lattice the usual gap is one step, and the next is two


class RowWeights(NamedTuple):
    """This process's `values`, which average 1 over all processes' rows.

    The user's are `unit` times as large. If those are `whole` they count repeated rows. `evidence`
    is the number of rows that they are worth: their sum if so, and otherwise Kish's effective size.
    """

    values: np.ndarray
    unit: float
    whole: bool
    evidence: float


@portable()
def _observed(x: Values) -> tuple[Values, Values]:
    """The rows, and the columns, that have any cell."""
    present = ~namespace(x).isnan(x)
    return present.any(axis=1), present.any(axis=0)


def read_weights(
    sample_weight: ArrayLike | None, x: Values, gaps: bool, names: np.ndarray, shared: bool
) -> RowWeights | None:
    """None if all rows count once. A row with nothing observed weighs nothing."""
    if not gather(np.array(gaps or sample_weight is not None), shared).any():
        return None
    weights = check_weights("sample_weight", fetch(sample_weight), len(x))
    if gaps:
        rows, columns = fetch(_observed(x))
        if not (seen := gather(columns, shared).any(axis=0)).all():
            raise ValueError(f"Column {names.tolist()[seen.argmin()]!r} is empty. Leave it out.")
        weights *= rows
    if gather((weights == 1).all(), shared).all():
        return None
    largest = gather(weights.max(), shared).max()
    if not largest:
        raise ValueError("Every row that has a positive sample_weight is empty.")
    shares = weights / largest
    own = [len(x), weights.sum(), shares.sum(), shares @ shares, np.count_nonzero(weights % 1)]
    n, total, size, squares, fractions = gather(np.array(own), shared).sum(axis=0)
    whole = not fractions and total < _MOST_COUNTED
    return RowWeights(
        weights / (total / n), total / n, whole, total if whole else size**2 / squares
    )


def row_identities(rows: np.ndarray) -> np.ndarray:
    """Numbers that copies of a row share."""
    return np.unique(np.nan_to_num(rows, nan=np.inf), axis=0, return_inverse=True)[1]


def on_lattice(rows: np.ndarray) -> bool:
    """Whether all columns are so coarse that rows can agree by chance."""
    gaps = (np.diff(np.unique(column[~np.isnan(column)])) for column in rows.T)
    return all(not len(own) or np.median(own) < _LATTICE_GAP * own.min() for own in gaps)


def damped(weights: np.ndarray) -> np.ndarray:
    """With the heaviest drawn in, so that a few rows do not decide what the others look like."""
    ordered = np.sort(weights)
    limit = _HEAVY * np.median(ordered[np.cumsum(ordered) > _NEGLIGIBLE * ordered.sum()])
    return np.minimum(weights, limit * (weights / limit) ** (1 / _ROOT))


def say_of_rows(rows: np.ndarray, weights: np.ndarray, whole: bool) -> np.ndarray:
    """The weights by which a few rows tell the shape of their groups.

    Copies of a row are damped together. Counts on a lattice are true frequencies, and stay.
    """
    if on_lattice(rows):
        return weights if whole else damped(weights)
    identities = row_identities(rows)
    totals = np.bincount(identities, weights)
    return weights * (damped(totals) / np.where(totals > 0, totals, 1))[identities]


def spread_rows(n: int, weights: RowWeights | None, count: int, start: float = 0.5) -> np.ndarray:
    """Up to `count` of n rows, evenly spaced by weight. A heavy row may come several times."""
    return by_weight(n, None if weights is None else weights.values, count, start)
