"""A trimmed fit as a plain record, and what it says about rows."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import jax
import numpy as np

from jhist._device.chunks import chunk_rows, map_rows
from jhist._device.primitives import Values, least_by_group, namespace, pick, sum_by_group
from jhist._device.programs import portable, program
from jhist._device.sharding import gather
from jhist._device.transfer import fetch
from jhist.trimmed.arithmetic import Densities, centred
from jhist.trimmed.concentration import Assignment, Ranking, rank_rows
from jhist.trimmed.families import Model
from jhist.trimmed.gaps import completion, has_gaps
from jhist.trimmed.parameters import Gaussians, Problem, Start
from jhist.trimmed.scaling import Standard
from jhist.trimmed.search.data import Cases, Data

_FIRST_ROWS = 4096  # clusters of equal size are ordered by their first row among these
_ROUNDING = 1e-11  # of a score; the weakest row of a fit must pass its own threshold


@dataclass(frozen=True)
class Fit:
    """Clusters by falling size. They and the scores are in the units of `standard`.

    An empty cluster has no weight, and the other parameters of the largest. `weakest_kept` is the
    least score of a kept row, and `weakest_best` the least log D_j of such a row's own cluster.
    For weighted rows, `sizes` and `total_score` are in the user's weights.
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
        found, unit = self.model.family.matrices(self.clusters), self.standard.unit
        return np.asarray((found + found.mT) / 2 * np.outer(unit, unit))

    def map_densities[R](
        self, cases: Cases, work: Callable[[Densities, Cases], R], *, fetched: bool = True
    ) -> R:
        """Stack `work(their densities, the rows)` over chunks of the rows."""
        x = cases.x
        size = chunk_rows(len(x), 8 * (x.shape[1] + 1) * len(self.sizes))
        options = self.standard, self.clusters, self.model, bool(fetch(has_gaps(x)))

        def of_chunk(rows: slice) -> R:
            chunk = cases.take(rows, size)
            return work(_densities(chunk, *options), chunk)

        return map_rows(of_chunk, len(x), size, fetched=fetched)

    def completed(self, x: np.ndarray) -> np.ndarray:
        """A few rows, with their gaps as their best clusters expect them."""
        if not np.isnan(x).any():
            return x
        labels = self.judge(Cases(x), lambda judged: judged.ranking.label)
        found = completion(np.asarray(self.standard.apply(x)), self.clusters, self.model.family)
        offsets = found.offsets[labels, :, np.arange(len(x))]
        return np.where(np.isnan(x), self.means[labels] + self.standard.unit * offsets, x)

    def judge[R](self, cases: Cases, keep: Callable[["Judged"], R]) -> R:
        """What `keep` takes from the verdicts on rows, by the fit's own threshold."""
        return self.map_densities(cases, lambda found, _: keep(self.verdicts(found)))

    def verdicts(self, densities: Densities) -> "Judged":
        return _judged(densities, self.least_score, self.model.mixture)


class Judged(NamedTuple):
    """Rows under a fit's numbering. `labels` are -1 for those that it trims."""

    labels: Values
    ranking: Ranking


@program("model", "gaps")
def _densities(
    cases: Cases, standard: Standard, clusters: Gaussians, model: Model, gaps: bool
) -> Densities:
    rows = jax.numpy.asarray(standard.apply(cases.x)).T
    return centred(model.family, gaps).densities(clusters)(rows, cases.precisions)


@portable("mixture")
def _judged(densities: Densities, least: float, mixture: bool) -> Judged:
    ranking = rank_rows(densities, mixture)
    labels = namespace(densities.logs).where(ranking.score >= least, ranking.label, -1)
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
def tally(found: Assignment, k: int) -> Tally:
    xp, ranking, kept = namespace(found.kept), found.ranking, found.kept
    labels = xp.where(kept, ranking.label, k)
    first = labels[:_FIRST_ROWS]
    return Tally(
        sum_by_group(found.weights, labels, k + 1)[:k],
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


def in_rows(sizes: Values, data: Data) -> np.ndarray:
    """Sums of a table's weights, in the user's own: whole numbers if those are."""
    sizes = np.asarray(sizes) * data.weight_unit
    return np.rint(sizes).astype(int) if data.counted else sizes


def log_likelihood(
    total_score: Values, missing: Values | None, n_kept: Values, data: Data
) -> Values:
    """L in the data's own units and weights, from what an `Assignment` holds."""
    log_units = np.log(data.standard.unit)
    unseen = 0 if missing is None else missing @ log_units
    return (total_score - n_kept * log_units.sum() + unseen) * data.weight_unit


def information_criterion(
    likelihood: Values | float, n_parameters: Values | float, n_kept: Values, data: Data
) -> np.ndarray:
    """-2L + ν log h, with weights that are not counts scaled to the rows that they are worth."""
    worth = data.evidence / data.n
    return np.asarray(
        -2 * likelihood * worth / data.weight_unit + n_parameters * np.log(n_kept * worth)
    )


class Numbered(NamedTuple):
    """The old numbers of a solution's clusters, by falling size, and its rows under the new."""

    order: np.ndarray
    tally: Tally
    judged: Judged


def by_size(data: Data, found: Assignment, empty: np.ndarray, k: int) -> Numbered:
    """For the first k clusters. Those marked `empty` come last."""
    counted = gather(tally(found, len(empty)), data.shared)
    sizes = in_rows(counted.sizes.sum(axis=0), data)
    # Equal sizes go by first row, which no rotation or seed can change.
    order = np.lexsort((counted.first_rows[0], -sizes, empty))[:k]
    numbers = np.full(len(empty) + 1, -1)
    numbers[order] = np.arange(k)
    weakest = counted.weakest_kept.min(), counted.weakest_best.min()
    return Numbered(
        order,
        Tally(sizes[order], counted.first_rows[0, order], *weakest),
        _renumbered(found.ranking, found.kept, numbers, data.n_local),
    )


def adopt(
    data: Data, model: Model, solution: Solution, problem: Problem, tol: float
) -> tuple[Fit, Numbered]:
    """A solution as a fit, and its verdicts on this process's rows."""
    best, found = solution
    empty = np.isneginf(best.clusters.log_weights)
    numbered = by_size(data, found, empty, int(problem.n_clusters))
    order, counted, _ = numbered
    shown = best.clusters.chosen(np.where(empty[order], order[0], order))
    fit = Fit(
        model,
        data.standard,
        shown._replace(log_weights=best.clusters.log_weights[order]),
        np.asarray(counted.sizes),
        total_score=float(found.total_score) * data.weight_unit,
        weakest_kept=float(counted.weakest_kept),
        weakest_best=float(counted.weakest_best),
        n_iter=int(best.steps),
        converged=bool(best.gain <= tol * problem.n_kept),
    )
    return fit, numbered
