"""What a partition of the rows is worth, under every family of covariances.

`AutoTClust` and `suggest()` both choose by this.
"""

import math
from collections.abc import Collection, Iterable
from typing import NamedTuple

import numpy as np

from jhist._device.primitives import Values
from jhist.selection.partitions import MOST_ROWS, Partition, Partitioner, entropy, stacked
from jhist.trimmed.families import CONSTRAINTS, Family, Model
from jhist.trimmed.parameters import Limits, Moments, Problem
from jhist.trimmed.search.data import Data, sample_of
from jhist.trimmed.tclust import TClust

# A parameter costs this share of the information criterion's price, which in a small wide table
# hides real groups. Each cluster also costs what a search among partitions gains by chance.
_INFORMATION_SHARE, _CLUSTER_PRICE = 0.75, 5.0
# Real groups are not Gaussian, so that in a large table more clusters and freer shapes always gain
# something. So a parameter must gain this much more for each row, a division this share of its
# entropy, and a ratio beyond the table's own this much for each row and factor of e.
_PARAMETER_MARGIN, _DIVISION_MARGIN, _LOOSENESS_MARGIN = 0.001, 0.05, 0.05

_COLLAPSED = 1e-20  # clusters with no variance above this lie on points, and have no likelihood
_ROWS_PER_COLUMN = 2  # under which the best pooled covariance is nearly flat, whatever the rows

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
    constraints: Collection[str], n: float, p: int, ratios: list[float] | None = None
) -> list[Shape]:
    """Those that suit a table, from the simplest on."""
    names = [name for name in _RATIOS if name in constraints]
    if n < _ROWS_PER_COLUMN * p and len(names) > 1:
        names = [name for name in names if name != "common"]
    # A rank is worth trying if it leaves most axes short.
    ranks = [rank for rank in _RANKS if 2 * rank < p] or [1] * ("eigenvalue" not in names)
    return [
        Shape(name, float(ratio), rank)
        for name in names
        for rank in (ranks if name == "low_rank" else [0])
        for ratio in (ratios if ratios and len(_RATIOS[name]) > 1 else _RATIOS[name])
    ]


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


class Judge(Partitioner):
    """Prices partitions of a sample of the `data` that a template has read.

    Its `table` is that `sample` with its gaps filled, for searching.
    """

    def __init__(self, template: TClust, data: Data, rng: np.random.Generator) -> None:
        if data.p > Family.most_columns:
            raise ValueError(
                f"Families of covariances are compared on at most {Family.most_columns} columns, "
                f"got {data.p:,}. Reduce them, or fit TClust with constraint='diagonal'."
            )
        drawn = sample_of(data, MOST_ROWS, rng)
        self.sample = sample = drawn.damped()
        self.table = sample.filled()
        scaling = template.scaling_._replace(steps=template.coarse_steps(sample))
        super().__init__(sample, self.table, scaling.blur(data.standard), drawn)
        self.shape_ratios = {
            name: template.usual_shape_ratio(family, self.table)
            for name, family in CONSTRAINTS.items()
        }

    def limits(self, shape: Shape) -> Limits:
        numbers = shape.max_ratio, self.shape_ratios[shape.constraint], shape.rank
        return Limits(*(np.array(float(number)) for number in numbers))

    def candidates(self, partitions: list[Partition], shapes: list[Shape]) -> list[Candidate]:
        """Every partition under every shape."""
        k, columns = max(len(one.moments.counts) for one in partitions), self.columns
        counts, means, covariances = stacked(partitions, k)
        means, covariances = means[..., columns], covariances[..., columns[:, None], columns]
        rests = np.array([one.rest for one in partitions])
        n_clusters = np.array([one.n_clusters for one in partitions])
        found, free = [], {}
        for shape in shapes:
            family, limits = shape.family, self.limits(shape)
            if (form := (shape.constraint, shape.rank)) not in free:
                moments = Moments(counts, means, family.stored(covariances))
                problem = Problem(np.zeros(()), np.array(k), limits, self.blur[columns])
                free[form] = family.free_shapes(moments, problem)[0].clip(0)
            variances = family.variances(free[form], counts, limits)
            costs = (np.log(2 * math.pi * variances) + free[form] / variances).sum(axis=-1) / 2
            likelihoods = rests - (counts * costs).sum(axis=-1)
            parameters = Model(shape.constraint).n_parameters(n_clusters, len(columns), limits)
            # Rounded, so that shapes which give one fit are equal.
            worths = (likelihoods - self._prices(shape, counts, n_clusters, parameters)).round(6)
            sound = np.isfinite(worths) & (variances.max(axis=(1, 2)) > _COLLAPSED)
            found += [
                Candidate(shape, partitions[i], likelihoods[i], float(parameters[i]), worths[i])
                for i in np.flatnonzero(sound)
            ]
        return found

    def _prices(self, shape: Shape, counts: Values, k: np.ndarray, parameters: Values) -> Values:
        information = _INFORMATION_SHARE * parameters * math.log(self.n) / 2
        chance = _CLUSTER_PRICE * (k - 1) + _optimism(counts, parameters / k, len(self.columns))
        looseness = math.log(max(shape.max_ratio / self.shape_ratios["determinant"], 1))
        margins = self.n * (_PARAMETER_MARGIN * parameters + _LOOSENESS_MARGIN * looseness)
        return information + chance + margins + _DIVISION_MARGIN * entropy(counts)


def _optimism(counts: Values, each: Values, p: int) -> Values:
    """What clusters with few rows for their parameters gain by chance, as in corrected AIC."""
    needed = 2 * each[:, None] / p  # about p + 3 rows for a full covariance
    excess = needed / np.maximum(counts - needed, needed)
    return each * np.where(counts > 0, excess, 0).sum(axis=1)


def ranked(candidates: Iterable[Candidate]) -> list[Candidate]:
    """The best for each shape and number of clusters, best first. The simpler of equals wins."""
    best: dict[tuple[Shape, int], Candidate] = {}
    for one in sorted(candidates, key=lambda one: (-one.worth, one.n_parameters)):
        best.setdefault((one.shape, one.n_clusters), one)
    return list(best.values())
