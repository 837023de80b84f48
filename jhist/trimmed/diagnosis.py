"""Problems that have no finite optimum, and messages that say what to do about them."""

import math
from fractions import Fraction
from numbers import Real
from typing import Any

import numpy as np

from jhist.trimmed.concentration import Start
from jhist.trimmed.constraints import WIDEST_RATIO, Model
from jhist.trimmed.data import FARTHEST, Data


def rows_kept(n: int, alpha: Any, k: int) -> int:
    """⌊n(1 - α)⌋ for α as it was typed, so that rounding loses no row."""
    if not isinstance(alpha, Real) or not 0 <= float(alpha) < 1:
        raise ValueError(
            f"alpha is the share of rows to trim and must lie in [0, 1), got {alpha!r}."
        )
    kept = math.floor(n * (1 - Fraction(str(alpha))) + Fraction(n, 10**15))
    if kept < k:
        raise ValueError(
            f"n_clusters={k} is more than the {kept} rows kept of n_samples={n} at alpha={alpha}. "
            "Lower n_clusters or alpha."
        )
    return kept


def _unbounded(n_kept: int, k: int) -> ValueError:
    return ValueError(
        f"The {n_kept:,} rows to keep can all lie on {k} point(s), because so many rows are "
        "identical or there are so few. The likelihood then has no maximum. Lower alpha or "
        "n_clusters, drop the duplicates, or use TrimmedKMeans."
    )


def check_enough_points(data: Data, n_kept: int, k: int) -> None:
    """Refuse at once when the k most repeated rows number `n_kept` or more."""

    def most_repeated(rows: np.ndarray) -> int:
        whole_rows = np.ascontiguousarray(rows + 0.0).view(f"V{8 * data.p}")
        return int(np.sort(np.unique(whole_rows, return_counts=True)[1])[-k:].sum())

    # The same test on one column of the sample is quick, and nearly always rules this out.
    column = data.samples[0][:, 0]
    share = np.sort(np.unique(column, return_counts=True)[1])[-k:].sum() / len(column)
    suspect = not data.shared and share > n_kept / data.n - 0.05
    if suspect and most_repeated(np.asarray(data.tables[0], dtype=float)) >= n_kept:
        raise _unbounded(n_kept, k)


def check_solution(best: Start, model: Model, n_kept: int, k: int, max_ratio: float) -> None:
    live = best.moments.counts > 0
    variances = best.clusters.variances[live]
    reach = np.abs(best.moments.means[live]).max(initial=0) + np.sqrt(
        np.abs(best.moments.covariances).max()
    )
    if not np.isfinite(best.objective) or reach > FARTHEST * 1e-10:
        raise ValueError(
            "Some rows that must be kept are too far from the rest for their squares to be "
            "computed. Remove them, or raise alpha so that they are trimmed."
        )
    if model.spherical:
        return
    if variances.max() < 1e-28:
        raise _unbounded(n_kept, k)
    flat = variances.max() > 0.5 * WIDEST_RATIO * variances.min()
    if flat and model.constraint == "common":
        raise ValueError(
            "The pooled covariance is singular, so the likelihood has no maximum: a column is "
            "constant within clusters, columns are collinear, there are more columns than rows, "
            "or far outliers are kept. Drop such columns (for histograms, lower n_terms), raise "
            "alpha, or use constraint='eigenvalue'."
        )
    if flat and model.constraint == "eigenvalue" and max_ratio > WIDEST_RATIO:
        raise ValueError(
            f"max_ratio={max_ratio:g} lets a cluster flatten beyond what float64 resolves. Use a "
            f"max_ratio of at most {WIDEST_RATIO:g}, with scale=True if columns differ in scale."
        )
