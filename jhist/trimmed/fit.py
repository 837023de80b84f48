"""A trimmed fit as a plain record, and what it says about rows."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

import jax
import numpy as np
from jax import Array

from jhist._device.chunks import chunk_rows, map_rows, take_rows
from jhist._device.primitives import Values, least_by_group, namespace, pick, sum_by_group
from jhist._device.programs import portable, program
from jhist._device.sharding import gather
from jhist.trimmed.arithmetic import squared_distances
from jhist.trimmed.concentration import Assignment, Ranking, rank_clusters
from jhist.trimmed.families import Model
from jhist.trimmed.parameters import Gaussians, Start
from jhist.trimmed.scaling import Standard
from jhist.trimmed.search.data import Data

R = TypeVar("R")

_FIRST_ROWS = 4096  # clusters of equal size are ordered by their first row among these
_ROUNDING = 1e-11  # of a score; the weakest row of a fit must pass its own threshold


@dataclass(frozen=True)
class Fit:
    """Clusters by falling size. They and the scores are in the units of `standard`.

    An empty cluster has no weight, and the other parameters of the largest. `weakest_kept` is the
    least score of a kept row, and `weakest_best` the least log D_j of such a row's own cluster.
    """

    model: Model
    standard: Standard
    clusters: Gaussians
    sizes: np.ndarray
    total_score: float
    weakest_kept: float
    weakest_best: float
    n_iter: int
    converged: bool

    @property
    def log_volume(self) -> float:
        """What a log density loses in going from standard units to the data's own."""
        return float(np.log(self.standard.unit).sum())

    @property
    def score_unit(self) -> float:
        """For trimmed k-means, the squared distance that lowers a score by 1."""
        return 2 * float(self.standard.unit[0]) ** 2

    @property
    def least_score(self) -> float:
        """What a new row must reach to be kept."""
        return self.weakest_kept - _ROUNDING * (
            abs(self.weakest_kept) + self.model.family.score_scale
        )

    @property
    def means(self) -> np.ndarray:
        return np.asarray(self.standard.centre + self.standard.unit * self.clusters.means)

    @property
    def covariances(self) -> np.ndarray:
        axes, unit = self.clusters.axes, self.standard.unit
        found = (axes * self.clusters.variances[:, None, :]) @ axes.mT
        return np.asarray((found + found.mT) / 2 * np.outer(unit, unit))

    def map_distances(self, x: Values, work: Callable[[Values], R], *, fetched: bool = True) -> R:
        """Stack `work(squared distances (k, m) to each cluster)` over chunks of x."""
        size = chunk_rows(len(x), 8 * (x.shape[1] + 1) * len(self.sizes))

        def of_chunk(rows: slice) -> R:
            return work(
                _distances(take_rows(x, rows, size), self.standard, self.clusters, self.model)
            )

        return map_rows(of_chunk, len(x), size, fetched=fetched)

    def judge(self, x: Values, keep: Callable[["Judged"], R]) -> R:
        """What `keep` takes from the verdicts on new rows."""
        options = self.model.family.log_peaks(self.clusters), self.least_score, self.model.mixture
        return self.map_distances(x, lambda squares: keep(_judged(squares, *options)))


class Judged(NamedTuple):
    """Rows under a fit's numbering. `labels` are -1 for those that it trims."""

    labels: Values
    ranking: Ranking


@program("model")
def _distances(x: Array, standard: Standard, clusters: Gaussians, model: Model) -> Array:
    return squared_distances(jax.numpy.asarray(standard.apply(x)).T, clusters, model.family)


@portable("mixture")
def _judged(squares: Values, peaks: Values, least: float, mixture: bool) -> Judged:
    ranking = rank_clusters(peaks[:, None] - squares / 2, mixture)
    labels = namespace(squares).where(ranking.score >= least, ranking.label, -1)
    return Judged(labels.astype(np.int64), ranking)


class Solution(NamedTuple):
    """What a search found, and this process's rows under it."""

    best: Start
    assignment: Assignment


class Tally(NamedTuple):
    """Each cluster's size and first row, and `Fit`'s two numbers on the weakest rows kept."""

    sizes: Values
    first_rows: Values
    weakest_kept: Values
    weakest_best: Values


@portable("k")
def tally(ranking: Ranking, kept: Values, k: int) -> Tally:
    xp = namespace(kept)
    labels = xp.where(kept, ranking.label, k)
    first = labels[:_FIRST_ROWS]
    return Tally(
        sum_by_group(None, labels, k + 1)[:k],
        least_by_group(xp.arange(len(first), dtype=float), first, k + 1)[:k],
        ranking.score.min(where=kept, initial=np.inf),
        ranking.best.min(where=kept, initial=np.inf),
    )


@portable("n")
def _renumbered(ranking: Ranking, kept: Values, numbers: Values, n: int) -> Judged:
    """`numbers` ends with -1, for the runner-up of a lone cluster."""
    ranking, kept = pick((ranking, kept), slice(n))
    label = numbers[ranking.label]
    labels = namespace(kept).where(kept, label, -1)
    return Judged(labels, ranking._replace(label=label, runner_up=numbers[ranking.runner_up]))


def adopt(
    data: Data, model: Model, solution: Solution, n_kept: int, k: int, tol: float
) -> tuple[Fit, Judged]:
    """A solution as a fit of k clusters, and its verdicts on this process's rows."""
    best, (ranking, kept, total_score) = solution
    slots = len(best.moments.counts)
    counted = gather(tally(ranking, kept, slots), data.shared)
    sizes, empty = counted.sizes.sum(axis=0), np.isneginf(best.clusters.log_weights)
    # Equal sizes go by first row, which no rotation or seed can change.
    order = np.lexsort((counted.first_rows[0], -sizes, empty))[:k]
    numbers = np.full(slots + 1, -1)
    numbers[order] = np.arange(k)
    log_weights, means, variances, axes, binding = best.clusters
    shown = np.where(empty[order], order[0], order)
    fit = Fit(
        model,
        data.standard,
        Gaussians(log_weights[order], means[shown], variances[shown], axes[shown], binding),
        np.asarray(sizes[order]),
        total_score=float(total_score),
        weakest_kept=float(counted.weakest_kept.min()),
        weakest_best=float(counted.weakest_best.min()),
        n_iter=int(best.steps),
        converged=bool(best.gain <= tol * n_kept),
    )
    return fit, _renumbered(ranking, kept, numbers, data.n_local)
