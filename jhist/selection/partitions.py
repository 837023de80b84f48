"""What a partition of the rows is worth, under every family of covariances.

`AutoTClust` and `suggest()` both choose by this. It runs on a sample of bounded size, on the host.
"""

import math
from collections.abc import Collection, Iterable
from typing import NamedTuple

import numpy as np

from jhist._device.primitives import Values, pick, stack
from jhist.trimmed.families import CONSTRAINTS, Family, Model
from jhist.trimmed.gaussian import log_background
from jhist.trimmed.parameters import Gaussians, Limits, Moments, Problem
from jhist.trimmed.search.data import Data, sample_of
from jhist.trimmed.tclust import TClust

MOST_ROWS = 4096
"""Enough to see a cluster of 1% of a table."""

# A parameter costs this share of the information criterion's price, which in a small wide table
# hides real groups. Each cluster also costs what a search among partitions gains by chance.
_INFORMATION_SHARE, _CLUSTER_PRICE = 0.75, 5.0
# Real groups are not Gaussian, so that in a large table more clusters and freer shapes always gain
# something. So a parameter must gain this much more for each row, a division this share of its
# entropy, and a ratio beyond the table's own this much for each row and factor of e.
_PARAMETER_MARGIN, _DIVISION_MARGIN, _LOOSENESS_MARGIN = 0.001, 0.05, 0.05

# The outliers' density is level out to this mean squared deviation, so that it claims no cluster.
_FLAT_WITHIN = 4.0
_LEAST_OUTLIERS, _MOST_OUTLIERS, _OUTLIER_ROUNDS = 0.005, 0.35, 3
_RATIOS = {
    "spherical": (1, 8, 64),
    "diagonal": (4, 32),
    "common": (1,),
    "low_rank": (12, 100),
    "eigenvalue": (4, 12, 50, 400, 4000),
    "determinant": (1, 12, 1000),
}
_RANKS = (1, 3, 6, 12)
USUAL_CONSTRAINTS = ("spherical", "diagonal", "common", "low_rank", "eigenvalue")


class Shape(NamedTuple):
    """A family of covariances with its numbers. `rank` is 0 where the family has none."""

    constraint: str
    max_ratio: float
    rank: int = 0

    def __str__(self) -> str:
        rank = f" of rank {self.rank}" if self.rank else ""
        ratio = f" with ratio {self.max_ratio:g}" if len(_RATIOS[self.constraint]) > 1 else ""
        return f"{self.constraint}{rank}{ratio}"

    @property
    def family(self) -> Family:
        return CONSTRAINTS[self.constraint]


def shapes_for(
    constraints: Collection[str], p: int, ratios: list[float] | None = None
) -> list[Shape]:
    """From the simplest on. A rank is tried only if it leaves most axes short."""
    ranks = [rank for rank in _RANKS if 2 * rank < p] or [1] * ("eigenvalue" not in constraints)
    return [
        Shape(name, float(ratio), rank)
        for name, usual in _RATIOS.items()
        if name in constraints
        for rank in (ranks if name == "low_rank" else [0])
        for ratio in (ratios if ratios and len(usual) > 1 else usual)
    ]


def log_densities(rows: np.ndarray, clusters: Gaussians, family: Family) -> np.ndarray:
    """log D_j (k, n) of standard rows."""
    live = clusters.log_weights > -np.inf
    own, logs = clusters.chosen(live), np.full((len(live), len(rows)), -np.inf)
    whitened = family.whiten(rows.T - own.means[..., None], own.variances, own.axes)
    logs[live] = family.log_peaks(own)[:, None] - np.einsum("kpm,kpm->km", whitened, whitened) / 2
    return logs


class Partition(NamedTuple):
    """Clusters that have rows, with full covariances, from a solution of at most `n_clusters`.

    `alpha` is the share of outliers. `rest` is the part of its worth that no family changes.
    `overlap` is what a row's log density gains on average if clusters may share it.
    """

    n_clusters: int
    alpha: float
    moments: Moments
    rest: float
    overlap: float


class Candidate(NamedTuple):
    """A partition under a shape. `worth` is its `log_likelihood` less its price."""

    shape: Shape
    partition: Partition
    log_likelihood: float
    n_parameters: float
    worth: float

    @property
    def n_clusters(self) -> int:
        return self.partition.n_clusters


def _background(rows: np.ndarray, blur: np.ndarray) -> np.ndarray:
    """The log density of outliers: the higher of a broad one and a uniform one on their box."""
    p, lengths = rows.shape[1], np.linalg.norm(rows, axis=1)
    # The standard unit of columns that are alike is only rough.
    unit = np.median(lengths[lengths > 0]) / math.sqrt(p) if lengths.any() else 1.0
    broad = np.asarray(log_background(rows / unit, _FLAT_WITHIN * p)) - p * math.log(unit)
    widths = np.ptp(rows, axis=0) + np.sqrt(12 * blur)
    return np.maximum(broad, -np.log(widths).sum()) if widths.all() else broad


class Judge:
    """Judges partitions of a small table without gaps, whose cells have this `blur`."""

    def __init__(self, table: Data, blur: np.ndarray, shape_ratios: dict[str, float]) -> None:
        self.table, self.blur, self.shape_ratios = table, blur, shape_ratios
        weights = np.ones(table.n) if table.weights is None else table.weights.values
        self.n = table.evidence
        self.weights = weights[weights > 0] * (self.n / table.n)
        self.rows = np.asarray(table.standard.apply(table.tables[0][weights > 0]))
        self.background = _background(self.rows, blur)

    def limits(self, shape: Shape) -> Limits:
        numbers = shape.max_ratio, self.shape_ratios[shape.constraint], shape.rank
        return Limits(*(np.array(float(number)) for number in numbers))

    def partition(
        self, clusters: Gaussians, family: Family, n_clusters: int, alpha: float, fixed: bool
    ) -> Partition:
        """The rows under a solution at this α. Unless that is `fixed`, it is only a first guess."""
        logs = log_densities(self.rows, clusters, family)
        best, labels = logs.max(axis=0), logs.argmax(axis=0)
        kept = self._strongest(best, alpha) if fixed else self._ordinary(best, alpha)
        inside = kept * self.weights
        moments = self._moments((labels == np.unique(labels[kept])[:, None]) * inside)
        overlap = np.average(np.log(np.exp(logs - best).sum(axis=0)), weights=inside)
        trimmed = self.weights * ~kept
        sizes = np.array([moments.counts.sum(), trimmed.sum()])
        rest = trimmed @ self.background - _entropy(sizes) - _entropy(moments.counts)
        rest -= self.n * np.log(self.table.standard.unit).sum()
        return Partition(n_clusters, sizes[1] / sizes.sum(), moments, rest, overlap)

    def _strongest(self, scores: np.ndarray, alpha: float) -> np.ndarray:
        order, kept = np.argsort(-scores), np.zeros(len(scores), bool)
        kept[order] = (
            np.cumsum(self.weights[order]) - self.weights[order] / 2 < (1 - alpha) * self.n
        )
        return kept

    def _ordinary(self, scores: np.ndarray, share: float) -> np.ndarray:
        """The rows that their clusters explain better than the background does."""
        margins = scores - self.background
        for _ in range(_OUTLIER_ROUNDS):
            odds = np.clip(share, _LEAST_OUTLIERS, _MOST_OUTLIERS)
            kept = margins > math.log(odds / (1 - odds))
            share = self.weights @ ~kept / self.n
        return kept if share < _MOST_OUTLIERS else self._strongest(margins, _MOST_OUTLIERS)

    def _moments(self, members: np.ndarray) -> Moments:
        def of_cluster(weights: np.ndarray) -> Moments:
            rows, weights = self.rows[weights > 0], weights[weights > 0]
            count = weights.sum()
            mean = weights @ rows / count
            return Moments(count, mean, (rows - mean).T * weights @ (rows - mean) / count)

        return stack([of_cluster(weights) for weights in members])

    def candidates(self, partitions: list[Partition], shapes: list[Shape]) -> list[Candidate]:
        """Every partition under every shape."""
        k, p = max(len(one.moments.counts) for one in partitions), self.table.p
        counts, means, covariances = stacked(partitions, k)
        rests = np.array([one.rest for one in partitions])
        nominal = np.array([one.n_clusters for one in partitions])
        margins = _DIVISION_MARGIN * _entropy(counts) + _CLUSTER_PRICE * (nominal - 1)
        price = _INFORMATION_SHARE * math.log(self.n) / 2 + _PARAMETER_MARGIN * self.n
        found, free = [], {}
        for shape in shapes:
            family, limits = shape.family, self.limits(shape)
            problem = Problem(np.zeros(()), np.array(k), limits, self.blur)
            if (form := (shape.constraint, shape.rank)) not in free:
                moments = Moments(counts, means, family.stored(covariances))
                free[form] = family.free_shapes(moments, problem)[0].clip(0)
            variances = family.variances(free[form], counts, limits)
            costs = (np.log(2 * math.pi * variances) + free[form] / variances).sum(axis=-1) / 2
            # Clusters that lie on points have no likelihood to compare.
            sound = np.where(counts[..., None] > 0, variances, 0).max(axis=(1, 2)) > 1e-20
            likelihoods = np.where(sound, rests - (counts * costs).sum(axis=-1), -np.inf)
            parameters = Model(shape.constraint).n_parameters(nominal, p, limits)
            worths = (
                likelihoods
                - price * parameters
                - margins
                - _optimism(counts, parameters / nominal, p)
            )
            looseness = max(shape.max_ratio / self.shape_ratios["determinant"], 1)
            worths -= _LOOSENESS_MARGIN * self.n * math.log(looseness)
            numbers = zip(
                partitions, likelihoods, parameters, worths.round(6).tolist(), strict=True
            )
            found += [Candidate(shape, *one) for one in numbers if math.isfinite(one[-1])]
        return found


def judge_of(template: TClust, data: Data, rng: np.random.Generator) -> Judge:
    """For the table that `template` has read."""
    table = sample_of(data, MOST_ROWS, rng)
    ratios = {name: template.usual_shape_ratio(one, table) for name, one in CONSTRAINTS.items()}
    return Judge(table, template.scaling_.blur(data.standard), ratios)


def stacked(partitions: list[Partition], k: int) -> Moments:
    """Their moments, each with empty clusters up to k."""

    def padded(moments: Moments) -> Moments:
        places = np.arange(k)
        whole = pick(moments, places.clip(max=len(moments.counts) - 1))
        return whole._replace(counts=whole.counts * (places < len(moments.counts)))

    return stack([padded(one.moments) for one in partitions])


def _optimism(counts: Values, each: Values, p: int) -> Values:
    """What clusters with few rows for their parameters gain by chance, as in corrected AIC."""
    needed = 2 * each[:, None] / p  # about p + 3 rows for a full covariance
    excess = needed / np.maximum(counts - needed, needed)
    return each * np.where(counts > 0, excess, 0).sum(axis=1)


def _entropy(sizes: Values) -> Values:
    """Of dividing rows into groups of these sizes, in all."""
    shares = sizes / sizes.sum(axis=-1, keepdims=True)
    return -(sizes * np.log(np.where(shares > 0, shares, 1))).sum(axis=-1)


def ranked(candidates: Iterable[Candidate]) -> list[Candidate]:
    """The best for each shape and number of clusters, best first. The simpler of equals wins."""
    best: dict[tuple[Shape, int], Candidate] = {}
    for one in sorted(candidates, key=lambda one: (-one.worth, one.n_parameters)):
        best.setdefault((one.shape, one.n_clusters), one)
    return list(best.values())
