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
from jhist._device.sharding import gather, local_part
from jhist.trimmed.arithmetic import squared_distances
from jhist.trimmed.concentration import Ranking, rank_clusters
from jhist.trimmed.families import Model
from jhist.trimmed.parameters import Gaussians, Start
from jhist.trimmed.scaling import Standard
from jhist.trimmed.search.data import Data
from jhist.trimmed.search.runner import Runner, assign_rows

R = TypeVar("R")

_FIRST_ROWS = 4096  # clusters of equal size are ordered by their first row among these
_ROUNDING = 1e-11  # of a score; the weakest row of a fit must pass its own threshold


@dataclass(frozen=True)
class Fit:
    """Clusters by falling size. They and the scores are in the units of `standard`.

    An empty cluster has no weight, and the other parameters of the largest.
    """

    model: Model
    standard: Standard
    clusters: Gaussians
    sizes: np.ndarray
    total_score: float
    weakest_kept: float
    strongest_trimmed: float
    n_iter: int
    converged: bool

    @property
    def log_volume(self) -> float:
        """What a log density loses in going from standard units to the data's own."""
        return float(np.log(self.standard.unit).sum())

    @property
    def means(self) -> np.ndarray:
        return np.asarray(self.standard.centre + self.standard.unit * self.clusters.means)

    @property
    def covariances(self) -> np.ndarray:
        axes, unit = self.clusters.axes, self.standard.unit
        found = (axes * self.clusters.variances[:, None, :]) @ axes.mT
        return np.asarray((found + found.mT) / 2 * np.outer(unit, unit))

    def map_distances(
        self, x: Values, work: Callable[[Values, slice], R], *, fetched: bool = True
    ) -> R:
        """Stack `work(squared distances (k, m) to each cluster, rows)` over chunks of x."""
        size = chunk_rows(len(x), 8 * (x.shape[1] + 1) * len(self.sizes))

        def of_chunk(rows: slice) -> R:
            return work(
                _distances(take_rows(x, rows, size), self.standard, self.clusters, self.model), rows
            )

        return map_rows(of_chunk, len(x), size, fetched=fetched)

    def judge(
        self,
        x: Values,
        residuals: Values | None,
        keep: Callable[["Judged"], R],
        *,
        fetched: bool = True,
    ) -> R:
        """What `keep` takes from the verdicts on new rows. `residuals` are as in `Data`."""
        peaks = self.model.family.log_peaks(self.clusters)
        least = self.weakest_kept - _ROUNDING * (
            abs(self.weakest_kept) + self.model.family.score_scale
        )
        numbers = np.array([least, 1 / (2 * self.standard.unit[0] ** 2)])

        def work(squares: Values, rows: slice) -> R:
            own = None if residuals is None else take_rows(residuals, rows, squares.shape[1])
            return keep(_judged(squares, own, peaks, numbers, self.model.mixture))

        return self.map_distances(x, work, fetched=fetched)


class Judged(NamedTuple):
    """Rows under a fit's numbering. `labels` are -1 for those that it trims."""

    labels: Values
    ranking: Ranking


@program("model")
def _distances(x: Array, standard: Standard, clusters: Gaussians, model: Model) -> Array:
    return squared_distances(jax.numpy.asarray(standard.apply(x)).T, clusters, model.family)


@portable("mixture")
def _judged(
    squares: Values, residuals: Values | None, peaks: Values, numbers: Values, mixture: bool
) -> Judged:
    least, residual_cost = numbers
    ranking = rank_clusters(peaks[:, None] - squares / 2, mixture)
    if residuals is not None:
        ranking = ranking._replace(score=ranking.score - residual_cost * residuals)
    labels = namespace(squares).where(ranking.score >= least, ranking.label, -1)
    return Judged(labels.astype(np.int64), ranking)


class Tally(NamedTuple):
    """Each cluster's size and first row, the weakest score kept and the strongest trimmed."""

    sizes: Values
    first_rows: Values
    weakest_kept: Values
    strongest_trimmed: Values


@portable("k")
def tally(ranking: Ranking, kept: Values, k: int) -> Tally:
    xp = namespace(kept)
    labels = xp.where(kept, ranking.label, k)
    first = labels[:_FIRST_ROWS]
    # Padding has a score of -inf.
    trimmed = ~kept & (ranking.score > -np.inf)
    return Tally(
        sum_by_group(None, labels, k + 1)[:k],
        least_by_group(xp.arange(len(first), dtype=float), first, k + 1)[:k],
        ranking.score.min(where=kept, initial=np.inf),
        ranking.best.max(where=trimmed, initial=-np.inf),
    )


@portable("n")
def _renumbered(ranking: Ranking, kept: Values, numbers: Values, n: int) -> Judged:
    """`numbers` ends with -1, for the runner-up of a lone cluster."""
    ranking, kept = pick((ranking, kept), slice(n))
    label = numbers[ranking.label]
    labels = namespace(kept).where(kept, label, -1)
    return Judged(labels, ranking._replace(label=label, runner_up=numbers[ranking.runner_up]))


def adopt(
    data: Data, runner: Runner, best: Start, n_kept: int, k: int, tol: float
) -> tuple[Fit, Judged]:
    """A solution as a fit of k clusters, and its verdicts on this process's rows."""
    rows, plan = runner
    found = assign_rows(rows, plan.starts.pack(best), np.int32(n_kept), plan)
    ranking, kept = jax.tree.map(local_part, (found.ranking, found.kept))
    counted, scores = gather((tally(ranking, kept, plan.k), found.total_score), data.shared)
    sizes, empty = counted.sizes.sum(axis=0), np.isneginf(best.clusters.log_weights)
    # Equal sizes go by first row, which no rotation or seed can change.
    order = np.lexsort((counted.first_rows[0], -sizes, empty))[:k]
    numbers = np.full(plan.k + 1, -1)
    numbers[order] = np.arange(k)
    log_weights, means, variances, axes, binding = best.clusters
    shown = np.where(empty[order], order[0], order)
    weakest = float(counted.weakest_kept.min())
    fit = Fit(
        plan.model,
        data.standard,
        Gaussians(log_weights[order], means[shown], variances[shown], axes[shown], binding),
        np.asarray(sizes[order]),
        total_score=float(scores[0]),
        weakest_kept=weakest,
        strongest_trimmed=float(counted.strongest_trimmed.max()) if n_kept < data.n else weakest,
        n_iter=int(best.steps),
        converged=bool(best.gain <= tol * n_kept),
    )
    return fit, _renumbered(ranking, kept, numbers, data.n_local)
