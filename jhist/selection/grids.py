"""Fitting TClust on a whole grid of k against α or the constraint's ratio, in one search."""

import copy
from dataclasses import dataclass
from itertools import pairwise

import jax
import numpy as np
from numpy.typing import ArrayLike

from jhist._device.primitives import pick
from jhist._device.transfer import Stored, private_floats
from jhist._tables.checks import check_count
from jhist._tables.frames import Table, build_frame
from jhist.histograms import Histograms
from jhist.selection.summaries import Summaries, summarise
from jhist.trimmed.base import MOST_CLUSTERS
from jhist.trimmed.degeneracy import check_enough_points, check_solution
from jhist.trimmed.families import Model
from jhist.trimmed.fit import Solution
from jhist.trimmed.parameters import Problem, Start
from jhist.trimmed.processes import own_rows
from jhist.trimmed.scaling import Standard
from jhist.trimmed.search.data import Data
from jhist.trimmed.search.layouts import runner_on_all
from jhist.trimmed.search.rounds import Cells
from jhist.trimmed.search.solver import Search
from jhist.trimmed.tclust import TClust

MOST_CELLS = 5_000
_TABLES = (
    "log_likelihood",
    "bic",
    "min_weight",
    "constraint_binding",
    "n_doubtful",
    "outlier_share",
)


@dataclass(frozen=True)
class GridRecord:
    """The rows of a grid, and each cell's problem and solution, (k values, other values, ...).

    `template` has read the table, and has the options that all cells share.
    """

    template: TClust
    model: Model
    x: Stored
    histograms: Histograms | None
    standard: Standard
    problems: Problem
    solutions: Start


class Grid:
    """TClust fits for every `n_clusters` against every value of one other option.

    Each table has a row for each `n_clusters` and a column for each value.

    Attributes
    ----------
    log_likelihood, bic : tables of L and of -2L + ν log h
    sizes : rows in each cluster, largest first, on a third axis
    min_weight : the smallest weight, which is 0 where a cluster stays empty
    constraint_binding, n_doubtful : whether the constraint binds; decisions at log(3/4) or more
    outlier_share : the share of rows that the fit suggests are not from its clusters
    """

    def __init__(
        self,
        X: Histograms | Table,
        template: TClust,
        n_clusters: ArrayLike,
        option: str,
        values: ArrayLike,
    ) -> None:
        counts = _distinct("n_clusters", n_clusters)
        self.n_clusters = np.array(
            [check_count("n_clusters", k, most=MOST_CLUSTERS) for k in counts]
        )
        self.option, self.values = option, np.array(_distinct(option, values), dtype=float)
        shape = len(self.n_clusters), len(self.values)
        if np.prod(shape) > MOST_CELLS:
            raise ValueError(f"A grid holds at most {MOST_CELLS:,} cells, got {shape}.")
        if template.init is not None:
            raise ValueError("A grid searches for its own starts, and takes no init.")
        X, shared = own_rows(X)
        if shared:
            raise ValueError(
                "A grid needs all rows in each process. Its cells spread over devices."
            )
        data, sample, model, settings, rng = template.set_params(n_clusters=max(counts)).prepare(X)
        listed = [self._estimator(template, i, j).problem(data.n) for i, j in np.ndindex(shape)]
        problems = jax.tree.map(lambda *numbers: np.array(numbers), *listed)
        check_enough_points(data, sample, problems)
        cells = Cells(problems, np.zeros(len(listed), int), self._neighbours())
        search = Search(data, sample, model, cells, settings, rng)
        best = search.solve().best
        for cell, problem in enumerate(listed):
            check_solution(pick(best, cell), model, problem)
        summaries = summarise(search.on_all, best, problems.n_kept, data.n)

        own = np.arange(len(listed)).reshape(shape)
        source = own if model.equal_weights else self._never_falling(summaries.total_score)
        self.record = GridRecord(
            template,
            model,
            # `model` reads the rows again, and the caller may have changed them by then.
            Stored(private_floats(data.tables[0])),
            X if isinstance(X, Histograms) else None,
            data.standard,
            pick(problems, own),
            pick(best, source),
        )
        self._fill_tables(pick(summaries, source))

    def _estimator(self, template: TClust, i: int, j: int) -> TClust:
        estimator = copy.copy(template)
        estimator.n_clusters = int(self.n_clusters[i])
        setattr(estimator, self.option, float(self.values[j]))
        return estimator

    def _neighbours(self) -> np.ndarray:
        """For each cell, those with the next smaller and larger k and value, or itself."""
        by_k, by_value = np.argsort(self.n_clusters), np.argsort(self.values)
        cells = by_k[:, None] * len(by_value) + by_value
        around = np.pad(cells, 1, mode="edge")
        sides = [around[:-2, 1:-1], around[2:, 1:-1], around[1:-1, :-2], around[1:-1, 2:]]
        found = np.empty((cells.size, len(sides)), int)
        found[cells] = np.stack(sides, axis=-1)
        return found

    def _never_falling(self, scores: np.ndarray) -> np.ndarray:
        """The cell whose solution each takes: one with fewer clusters serves, the others empty."""
        source = np.arange(len(scores)).reshape(len(self.n_clusters), -1)
        for fewer, more in pairwise(np.argsort(self.n_clusters)):
            better = scores[source[fewer]] > scores[source[more]]
            source[more] = np.where(better, source[fewer], source[more])
        return source

    def _fill_tables(self, summaries: Summaries) -> None:
        record, (n_kept, n_clusters, max_ratio) = self.record, self.record.problems
        total_score, self.sizes, self.n_doubtful, self.outlier_share = summaries
        self.n_kept = np.asarray(n_kept)
        self.log_likelihood = total_score - self.n_kept * np.log(record.standard.unit).sum()
        self.constraint_binding = np.asarray(record.solutions.clusters.binding)
        weights = -np.sort(-np.exp(record.solutions.clusters.log_weights), axis=-1)
        self.min_weight = weights[np.arange(len(weights)), :, self.n_clusters - 1]
        count = np.vectorize(record.model.n_parameters, otypes=[float])
        self.n_parameters = count(n_clusters, record.x.shape[1], max_ratio)
        self.bic = -2 * self.log_likelihood + self.n_parameters * np.log(self.n_kept)

    def _place(self, name: str, value: float, values: np.ndarray) -> int:
        matches = np.flatnonzero(np.isclose(values, value, rtol=1e-9, atol=1e-12))
        if not len(matches):
            raise ValueError(f"{name}={value} is not on the grid, which has {values.tolist()}.")
        return int(matches[0])

    def _model_at(self, n_clusters: int, value: float) -> TClust:
        i = self._place("n_clusters", n_clusters, self.n_clusters)
        j, record = self._place(self.option, value, self.values), self.record
        data = Data([record.x.resident], record.standard, np.array(record.x.shape[:1]))
        runner = runner_on_all(data, record.model, int(self.n_clusters.max()))
        best, n_kept = pick((record.solutions, record.problems.n_kept), (i, j))
        solution = Solution(best, runner.assign(runner.plan.starts.pack(best), n_kept))
        estimator = self._estimator(record.template, i, j)
        return estimator.finish(record.histograms, data, record.model, solution)

    def to_frame(self, backend: str | None = None) -> Table:
        """A row for each cell."""
        columns: dict[str, np.ndarray] = {
            "n_clusters": np.repeat(self.n_clusters, self.bic.shape[1]),
            self.option: np.tile(self.values, self.bic.shape[0]),
        }
        columns |= {name: getattr(self, name).ravel() for name in _TABLES}
        sizes = self.sizes.reshape(-1, self.sizes.shape[-1])
        columns |= {f"size_{j}": column for j, column in enumerate(sizes.T)}
        return build_frame(columns, backend or self.record.template.schema_.backend)

    def _as_text(self, title: str, table: np.ndarray) -> str:
        lines = [
            f"k \\ {self.option}".ljust(14) + "".join(f"{value:>12.4g}" for value in self.values)
        ]
        for k, row in zip(self.n_clusters, table, strict=True):
            lines.append(f"{k:<14}" + "".join(f"{value:>12.7g}" for value in row))
        return "\n".join([title, *lines])


def _distinct(name: str, values: ArrayLike) -> list[float]:
    listed = np.atleast_1d(values).tolist()
    if not listed or np.ndim(listed) > 1 or len(set(listed)) < len(listed):
        raise ValueError(f"{name} must list one or more distinct values, got {values!r}.")
    return listed
