"""Problems that have no finite optimum, and messages that say what to do about them."""

import math
from fractions import Fraction
from numbers import Real

import numpy as np

from jhist._device.primitives import Values, namespace, repeat
from jhist._device.programs import portable
from jhist._device.transfer import fetch
from jhist.trimmed.families import Model, unbounded
from jhist.trimmed.parameters import Problem, Start
from jhist.trimmed.scaling import FARTHEST
from jhist.trimmed.search.data import Data

_PILOT_ERROR = 0.05  # over three standard errors of a share of the pilot's rows
_CLIPPED = FARTHEST * 1e-10  # a cluster that reaches this far holds a row that was clipped


def rows_kept(data: Data, alpha: object, k: int) -> float:
    """⌊n(1 - α)⌋ for α as it was typed, so that rounding loses no row.

    For weighted rows it is the weight to keep, in the data's `weight_unit`.
    """
    if not isinstance(alpha, Real) or not 0 <= float(alpha) < 1:
        raise ValueError(
            f"alpha is the share of rows to trim and must lie in [0, 1), got {alpha!r}."
        )
    whole = data.weights is None or data.weights.whole
    n = round(data.evidence) if whole else data.n
    kept = math.floor(n * (1 - Fraction(str(alpha))) + Fraction(n, 10**15))
    if kept < k:
        raise ValueError(
            f"n_clusters={k} is more than the {kept} rows kept of n_samples={n} at alpha={alpha}. "
            "Lower n_clusters or alpha."
        )
    return kept / data.weight_unit if whole else n * (1 - float(alpha))


@portable()
def _count_copies(x: Values, rows: Values) -> Values:
    def add(i: int, count: Values) -> Values:
        return count + (x == rows[i]).all(axis=1).sum()

    return repeat(len(rows), add, namespace(x).zeros((), int))


def check_enough_points(data: Data, sample: Data, problems: Problem) -> None:
    """Refuse at once when the k most repeated rows are as many as a problem keeps."""
    if data.n == 1:
        raise ValueError("A covariance needs more than one sample, and the table has one row.")
    if data.shared or data.weights is not None or problems.blur.any():
        return
    pilot, (n_kept, k, *_) = sample.pilot(), problems
    least_share = n_kept / data.n - _PILOT_ERROR

    def suspects(counts: np.ndarray) -> np.ndarray:
        shares = np.cumsum(np.sort(counts)[::-1]) / len(pilot)
        return np.flatnonzero(shares[np.minimum(k, len(shares)) - 1] > least_share)

    # The same test on one column is quick, and nearly always rules this out.
    if not len(suspects(np.unique(pilot[:, 0], return_counts=True)[1])):
        return
    rows, counts = np.unique(pilot + 0.0, axis=0, return_counts=True)
    for i in suspects(counts):
        if fetch(_count_copies(data.tables[0], rows[np.argsort(-counts)[: k[i]]])) >= n_kept[i]:
            raise unbounded(int(n_kept[i]), int(k[i]))


def check_solution(best: Start, model: Model, problem: Problem) -> None:
    counts, means, covariances = map(np.asarray, best.moments)
    reach = np.abs(means[counts > 0]).max(initial=0) + np.sqrt(np.abs(covariances).max())
    if not np.isfinite(float(best.objective)) or reach > _CLIPPED:
        raise ValueError(
            "Some rows that must be kept are too far from the rest for their squares to be "
            "computed. Remove them, or raise alpha so that they are trimmed."
        )
    model.family.check(np.asarray(best.clusters.variances[counts > 0]), problem)
