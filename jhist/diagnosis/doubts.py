"""Reasons to doubt a result that several methods share."""

from itertools import combinations

import numpy as np

from jhist._tables.frames import preview
from jhist.diagnosis.profiles import Profile, variable_labels

_DOMINANT = 0.9
_HANDFUL = 3
# The halves of one Gaussian group lie 2.65 of their own deviations apart.
_TOUCHING = 3.0
_MOST_COMPARED = 30  # clusters, the largest first


def one_variable_decides(shares: np.ndarray, names: np.ndarray, scaled: bool) -> list[str]:
    if len(shares) < 2 or not shares.max() > _DOMINANT:
        return []
    name = variable_labels(names)[shares.argmax()]
    remedy = "" if scaled else " If that is only because of its unit, pass scale=True."
    return [f"{name!r} alone has {shares.max():.0%} of the variance.{remedy}"]


def tiny_clusters(labels: np.ndarray, remedy: str) -> list[str]:
    counts = np.bincount(labels[labels >= 0])
    tiny = np.flatnonzero((counts > 0) & (counts <= _HANDFUL) & (counts < counts.max() / 10))
    if not len(tiny):
        return []
    which = f"Cluster {tiny[0]} has" if len(tiny) == 1 else f"Clusters {preview(tiny)} have"
    return [f"{which} {_HANDFUL} members or fewer, which may be outliers. {remedy}"]


def touching_clusters(means: np.ndarray, covariances: np.ndarray) -> list[str]:
    """For `covariances` (k, p, p). With variances (k, p), distances are Euclidean."""
    gaps = {}
    for a, b in combinations(range(min(len(means), _MOST_COMPARED)), 2):
        line, pooled = means[a] - means[b], (covariances[a] + covariances[b]) / 2
        if pooled.ndim == 2:
            gaps[a, b] = np.sqrt(line @ np.linalg.lstsq(pooled, line)[0])
        elif (variance := line**2 @ pooled) > 0:
            gaps[a, b] = line @ line / np.sqrt(variance)
    close = {pair: gap for pair, gap in gaps.items() if gap < _TOUCHING}
    if not close:
        return []
    a, b = min(close, key=close.__getitem__)
    more = f" So are {len(close) - 1} other pair(s)." if len(close) > 1 else ""
    return [
        f"Clusters {a} and {b} are close, at {close[a, b]:.1f} deviations, as are the halves of "
        f"one group.{more}"
    ]


def skewed_columns(profiles: list[Profile], positive: np.ndarray) -> list[str]:
    """Columns that are never negative, and in some cluster spread wider than their mean."""
    wide = [(profile.spreads > profile.centres).any() for profile in profiles]
    names = [
        profile.name
        for profile, is_skewed in zip(profiles, positive & wide, strict=True)
        if is_skewed
    ]
    if not names:
        return []
    return [
        f"Long tails in {preview(names, 5)} can pass for outliers or hide groups. Try logarithms."
    ]


def at_the_end(choice: str) -> str:
    return f"{choice} is the largest that was tried, so try larger ones too."
