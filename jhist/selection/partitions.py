"""From a solution to a partition of a sample's rows into clusters and outliers, on the host."""

import math
from typing import NamedTuple

import numpy as np

from jhist._device.arithmetic import ratio
from jhist._device.primitives import Values, pick, stack
from jhist.trimmed.families import Family
from jhist.trimmed.gaps import completion
from jhist.trimmed.gaussian import log_background
from jhist.trimmed.parameters import Gaussians, Moments
from jhist.trimmed.search.data import Data
from jhist.trimmed.weights import on_lattice, row_identities

MOST_ROWS = 4096
"""Enough to see a cluster of 1% of a table."""

# The outliers' density is level out to this mean squared deviation, so that it claims no cluster.
_FLAT_WITHIN = 4.0
_LEAST_OUTLIERS, _MOST_OUTLIERS, _OUTLIER_ROUNDS = 0.005, 0.35, 3
# A cluster needs this many distinct rows, or else two rows and this share of them all.
_LEAST_DISTINCT, _LEAST_SHARE = 5, 0.05
_INNER_SHARE = 0.7  # of the rows, among which no outlier hides that columns are collinear
_REDUNDANT = 1e-5  # of a column's variance, that the others leave unexplained


def log_densities(
    rows: np.ndarray, clusters: Gaussians, family: Family, precisions: Values | None = None
) -> np.ndarray:
    """log D_j (k, n) of standard rows, on their observed cells."""
    live = clusters.log_weights > -np.inf
    own, logs = clusters.chosen(live), np.full((len(live), len(rows)), -np.inf)
    factors: Values | float
    if np.isnan(rows).any():
        offsets, factors = pick(completion(rows, clusters, family)[:2], live)
    else:
        offsets, factors = rows.T - own.means[..., None], 0.0
    whitened = family.whiten(offsets, own.variances, own.axes)
    squares = np.einsum("kpm,kpm->km", whitened, whitened)
    if precisions is not None:
        squares = squares * precisions - (~np.isnan(rows)).sum(axis=1) * np.log(precisions)
    logs[live] = family.log_peaks(own)[:, None] + factors - squares / 2
    return logs


class Partition(NamedTuple):
    """Clusters that have rows, with full covariances, from a solution of at most `n_clusters`.

    `alpha` is the share of outliers, and `heft` their share of the undamped weight. `rest` is the
    part of its worth that no family changes. `overlap` is what a row's log density gains on average
    if clusters may share it.
    """

    n_clusters: int
    alpha: float
    heft: float
    moments: Moments
    rest: float
    overlap: float


def stacked(partitions: list[Partition], k: int) -> Moments:
    """Their moments, each with empty clusters up to k."""

    def padded(moments: Moments) -> Moments:
        places = np.arange(k)
        whole = pick(moments, places.clip(max=len(moments.counts) - 1))
        return whole._replace(counts=whole.counts * (places < len(moments.counts)))

    return stack([padded(one.moments) for one in partitions])


def entropy(sizes: Values) -> Values:
    """Of dividing rows into groups of these sizes, in all."""
    shares = sizes / sizes.sum(axis=-1, keepdims=True)
    return -(sizes * np.log(np.where(shares > 0, shares, 1))).sum(axis=-1)


def _background(rows: np.ndarray, blur: np.ndarray) -> np.ndarray:
    """The log density of outliers: the higher of a broad one and a uniform one on their box."""
    seen, lengths = ~np.isnan(rows), np.sqrt(np.nanmean(rows**2, axis=1))
    # The standard unit of columns that are alike is only rough.
    unit = np.median(lengths[lengths > 0]) if lengths.any() else 1.0
    log_volumes = seen.sum(axis=1) * math.log(unit)
    broad = np.asarray(log_background(rows / unit, _FLAT_WITHIN)) - log_volumes
    low, high = np.fmin.reduce(rows), np.fmax.reduce(rows)
    widths = high - low + np.sqrt(12 * blur)
    return np.maximum(broad, -(seen @ np.log(widths))) if (widths > 0).all() else broad


def _independent_columns(rows: np.ndarray, blur: np.ndarray) -> np.ndarray:
    """All but those that earlier ones determine, such as a total, in which clusters lie flat."""
    lengths, p = np.linalg.norm(rows, axis=1), rows.shape[1]
    inner = rows[lengths <= np.quantile(lengths, _INNER_SHARE)]
    if len(inner) <= 2 * p:
        return np.arange(p)
    padded = np.vstack([inner - inner.mean(axis=0), np.diag(np.sqrt(len(inner) * blur))])
    unexplained = np.diag(np.linalg.qr(padded, mode="r")) ** 2
    return np.flatnonzero(unexplained >= _REDUNDANT * (padded**2).sum(axis=0))


class Partitioner:
    """For a small `table` whose cells have this `blur`.

    Densities are over its `columns`. Its rows are worth `n`, which their `weights` add up to.
    Its `shares` are of the weights as they were before damping.
    """

    def __init__(self, table: Data, filled: Data, blur: np.ndarray, undamped: Data) -> None:
        self.blur = blur
        weights = table.every_weight
        self.rows, whole = (
            np.asarray(table.standard.apply(data.tables[0][weights > 0]))
            for data in (table, filled)
        )
        self.precisions = None if table.precisions is None else table.precisions[0, weights > 0]
        self.shares, self.counted = undamped.every_weight[weights > 0] / table.n, undamped.counted
        weights, self.n = weights[weights > 0] / table.n, table.evidence
        self.identities = row_identities(self.rows)
        if not on_lattice(self.rows):
            # Rows of real numbers never agree by chance, so copies are no further evidence.
            self.n = min(self.n, 1 / np.square(np.bincount(self.identities, weights)).sum())
        self.weights, self.columns = weights * self.n, _independent_columns(whole, blur)
        judged = self.rows[:, self.columns]
        # What a row's log density gains by its precision alone, in all columns and in those judged.
        halves = 0 if self.precisions is None else np.log(self.precisions) / 2
        self.sharpness = [halves * (~np.isnan(own)).sum(axis=1) for own in (self.rows, judged)]
        self.background = _background(judged, blur[self.columns])
        self.log_volume = (
            self.weights @ ~np.isnan(judged) @ np.log(table.standard.unit[self.columns])
        )

    def partition(
        self, clusters: Gaussians, family: Family, n_clusters: int, alpha: float, fixed: bool
    ) -> Partition:
        """The rows under a solution at this α. Unless that is `fixed`, it is only a first guess."""
        logs = log_densities(self.rows, clusters, family, self.precisions)
        best, labels = logs.max(axis=0), logs.argmax(axis=0)
        if fixed:
            kept = self._strongest(best - self.sharpness[0], alpha)
        else:
            kept = self._without_specks(self._ordinary(best, alpha), labels)
        members = (labels == np.arange(len(logs))[:, None]) * (kept * self.weights)
        moments, unknown = self._moments(members, clusters, family)
        overlap = np.average(np.log(np.exp(logs - best).sum(axis=0)), weights=kept * self.weights)
        trimmed = self.weights * ~kept
        sizes = np.array([moments.counts.sum(), trimmed.sum()])
        rest = trimmed @ self.background - entropy(sizes) - entropy(moments.counts)
        rest += unknown - self.log_volume + (kept * self.weights) @ self.sharpness[1]
        share = alpha if fixed else sizes[1] / sizes.sum()
        return Partition(n_clusters, share, self.shares @ ~kept, moments, rest, overlap)

    def _strongest(self, scores: np.ndarray, alpha: float) -> np.ndarray:
        order, kept = np.argsort(-scores), np.zeros(len(scores), bool)
        middles = np.cumsum(self.weights[order]) - self.weights[order] / 2
        kept[order] = middles < max((1 - alpha) * self.n, self.weights[order[0]])
        return kept

    def _ordinary(self, scores: np.ndarray, share: float) -> np.ndarray:
        """The rows that their clusters explain better than the background does."""
        margins = scores - self.background
        for _ in range(_OUTLIER_ROUNDS):
            odds = np.clip(share, _LEAST_OUTLIERS, _MOST_OUTLIERS)
            kept = margins > math.log(odds / (1 - odds))
            share = self.weights @ ~kept / self.n
        return kept if share < _MOST_OUTLIERS else self._strongest(margins, _MOST_OUTLIERS)

    def _without_specks(self, kept: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """A few far rows are outliers, however well a cluster of their own would fit them."""
        k, firsts = labels.max() + 1, np.unique(self.identities, return_index=True)[1]
        # Small units that merely lie near some odd large ones do not make those a cluster.
        says = kept[firsts] * (1 if self.precisions is None else self.precisions[firsts])
        totals, squares = (np.bincount(labels[firsts], own, k) for own in (says, says**2))
        distinct = ratio(totals**2, squares)
        sizes = np.bincount(labels, kept * self.shares, k) * self.n
        large = (sizes > max(_LEAST_SHARE * self.n, 1.5)) & (self.counted | (distinct > 1))
        real = (distinct >= _LEAST_DISTINCT) | large
        return kept & real[labels] if real.any() else kept

    def _moments(
        self, members: np.ndarray, clusters: Gaussians, family: Family
    ) -> tuple[Moments, float]:
        """Of the clusters that have members, and the entropy of those rows' missing cells.

        The likelihood of the moments plus that entropy is a close lower bound on the rows'.
        """
        k, (n, p), gaps = len(members), self.rows.shape, np.isnan(self.rows).sum(axis=1)
        rows, doubt, unknown = np.broadcast_to(self.rows, (k, n, p)), np.zeros((k, 1, 1)), 0.0
        if gaps.any():
            found = completion(self.rows, clusters, family, members)
            rows = np.asarray(found.offsets.mT + clusters.means[:, None])
            doubt = np.asarray(found.doubt * (1 if family.correlated else np.eye(p)))
            unknown = float(np.sum(members * (found.log_factors + gaps / 2), where=members > 0))
        pulls = members if self.precisions is None else members * self.precisions

        def of_cluster(j: int) -> Moments:
            own, weights = rows[j, members[j] > 0], pulls[j, members[j] > 0]
            count, mean = members[j].sum(), np.average(own, axis=0, weights=weights)
            return Moments(
                count, mean, ((own - mean).T * weights @ (own - mean) + doubt[j]) / count
            )

        return stack([of_cluster(j) for j in np.flatnonzero(members.any(axis=1)).tolist()]), unknown
