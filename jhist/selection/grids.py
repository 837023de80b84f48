"""Fitting TClust on a whole grid of k against α or the constraint's ratio, in one search."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
from numpy.typing import ArrayLike

from jhist._device.chunks import evenly_spaced
from jhist._device.primitives import Values, pick, stack
from jhist._state.codec import Storable
from jhist._tables.checks import check_count, distinct_values
from jhist._tables.frames import Table, build_frame
from jhist.diagnosis.doubts import at_the_end
from jhist.diagnosis.summary import Summary
from jhist.histograms import Histograms
from jhist.selection.summaries import Summaries, summarise
from jhist.trimmed.base import MOST_CLUSTERS
from jhist.trimmed.degeneracy import check_enough_points, check_solution
from jhist.trimmed.families import Model
from jhist.trimmed.fit import Solution, in_rows, information_criterion
from jhist.trimmed.kmeans import TrimmedKMeans
from jhist.trimmed.parameters import Problem, Start
from jhist.trimmed.processes import own_rows
from jhist.trimmed.search.data import Data
from jhist.trimmed.search.layouts import runner_on_all
from jhist.trimmed.search.rounds import Cells
from jhist.trimmed.search.solver import Search
from jhist.trimmed.tclust import TClust
from jhist.trimmed.training import Training

MOST_CELLS = 5_000
_SHOWN_ROWS, _SHOWN_COLUMNS = 20, 8
_TABLES = (
    "log_likelihood",
    "bic",
    "min_weight",
    "constraint_binding",
    "n_doubtful",
    "outlier_share",
)


def solution_on(data: Data, model: Model, slots: int, best: Start, n_kept: Values) -> Solution:
    """All the rows under one cell's best start, which has room for so many clusters."""
    runner = runner_on_all(data, model, slots)
    return Solution(best, runner.assign(runner.plan.starts.pack(best), n_kept))


@dataclass(frozen=True)
class GridRecord:
    """The rows of a grid, and each cell's problem and solution, (k values, other values, ...).

    `template` has read the table, and has the options that all cells share.
    """

    template: TClust
    training: Training
    problems: Problem
    solutions: Start


class Axes(Storable):
    """Every one of `n_clusters` against every one of the `values` of another option."""

    def __init__(
        self,
        X: object,
        template: TClust | TrimmedKMeans,
        n_clusters: ArrayLike,
        option: str,
        values: ArrayLike,
    ) -> None:
        """Gives the `template` the most clusters."""
        counts = distinct_values("n_clusters", n_clusters)
        self.n_clusters = np.array(
            [check_count("n_clusters", k, most=MOST_CLUSTERS) for k in counts]
        )
        self.option, self.values = option, np.array(distinct_values(option, values), dtype=float)
        if np.prod(self.shape) > MOST_CELLS:
            raise ValueError(f"A grid holds at most {MOST_CELLS:,} cells, got {self.shape}.")
        if template.init is not None:
            raise ValueError("A grid searches for its own starts, and takes no init.")
        if own_rows(X)[1]:
            raise ValueError(
                "A grid needs all rows in each process. Its cells spread over devices."
            )
        template.set_params(n_clusters=max(counts))

    @property
    def shape(self) -> tuple[int, int]:
        """The numbers of rows and columns of each table."""
        return len(self.n_clusters), len(self.values)

    def estimator[Estimator: TClust | TrimmedKMeans](
        self, template: Estimator, i: int, j: int
    ) -> Estimator:
        """Internal. With the options of one cell."""
        estimator = copy.copy(template)
        estimator.n_clusters = int(self.n_clusters[i])
        setattr(estimator, self.option, float(self.values[j]))
        return estimator

    def neighbours(self) -> np.ndarray:
        """Internal. For each cell, those with the next lower and higher k and value, or itself."""
        by_k, by_value = np.argsort(self.n_clusters), np.argsort(self.values)
        cells = by_k[:, None] * len(by_value) + by_value
        around = np.pad(cells, 1, mode="edge")
        sides = [around[:-2, 1:-1], around[2:, 1:-1], around[1:-1, :-2], around[1:-1, 2:]]
        found = np.empty((cells.size, len(sides)), int)
        found[cells] = np.stack(sides, axis=-1)
        return found

    def _place(self, name: str, value: float, values: np.ndarray) -> int:
        matches = np.flatnonzero(np.isclose(values, value, rtol=1e-9, atol=1e-12))
        if not len(matches):
            raise ValueError(f"{name}={value} is not on the grid, which has {values.tolist()}.")
        return int(matches[0])

    def cell(self, n_clusters: int, value: float) -> tuple[int, int]:
        """Internal. The row and the column of these options."""
        i = self._place("n_clusters", n_clusters, self.n_clusters)
        return i, self._place(self.option, value, self.values)

    def columns(self) -> dict[str, np.ndarray]:
        """Internal. Each cell's two options."""
        rows, columns = self.shape
        return {
            "n_clusters": self.n_clusters.repeat(columns),
            self.option: np.tile(self.values, rows),
        }

    def as_text(self, title: str, table: np.ndarray) -> str:
        """Internal. Evenly spaced rows and columns, if there are many."""
        rows, columns = map(evenly_spaced, self.shape, (_SHOWN_ROWS, _SHOWN_COLUMNS))
        header = "".join(f"{value:>12.4g}" for value in self.values[columns])
        lines = [title, f"k \\ {self.option}".ljust(14) + header]
        for k, row in zip(self.n_clusters[rows], table[np.ix_(rows, columns)], strict=True):
            lines.append(f"{k:<14}" + "".join(f"{value:>12.7g}" for value in row))
        if (len(rows), len(columns)) != self.shape:
            lines.append(f"to_frame() has all {table.size:,} cells.")
        return "\n".join(lines)

    def summary_of(
        self, fit: TClust | TrimmedKMeans, reason: str, doubts: Sequence[str]
    ) -> Summary:
        """Internal. That of the cell that is chosen, and why it is."""
        own, value, edges = fit.summary(), getattr(fit, self.option), [*doubts]
        if len(self.values) > 1 and value == self.values.max():
            edges.append(at_the_end(f"{self.option} = {value:g}"))
        title = f"The choice among {np.prod(self.shape):,} fits. {own.title}"
        return replace(own, title=title, notes=[reason, *own.notes], doubts=edges + own.doubts)


class Grid(Axes):
    """TClust fits for every `n_clusters` against every value of one other option."""

    def __init__(
        self,
        X: Histograms | Table,
        template: TClust,
        n_clusters: ArrayLike,
        option: str,
        values: ArrayLike,
        sample_weight: ArrayLike | None = None,
    ) -> None:
        super().__init__(X, template, n_clusters, option, values)
        X, shape = own_rows(X)[0], self.shape
        data, sample, model, settings, rng = template.prepare(X, sample_weight)
        estimators = [self.estimator(template, i, j) for i, j in np.ndindex(shape)]
        listed = [estimator.problem(data) for estimator in estimators]
        problems = stack(listed)
        check_enough_points(data, sample, problems)
        cells = Cells(problems, np.zeros(len(listed), int), self.neighbours())
        search = Search(data, sample, model, cells, settings, rng)
        best = search.solve().best
        for cell, problem in enumerate(listed):
            check_solution(pick(best, cell), model, problem)
        summaries = summarise(search.on_all, best, problems.n_kept, data)

        own = np.arange(len(listed)).reshape(shape)
        source = own if model.equal_weights else self._never_falling(summaries.log_likelihood)
        training = Training.of(data, X)
        self.record = GridRecord(template, training, pick(problems, own), pick(best, source))
        self.n_parameters = np.array([one.count_parameters(data.p) for one in estimators])[own]
        self._fill_tables(pick(summaries, source))

    def _never_falling(self, scores: np.ndarray) -> np.ndarray:
        """The cell whose solution each takes: one with fewer clusters serves, the others empty."""
        source = np.arange(len(scores)).reshape(len(self.n_clusters), -1)
        for fewer, more in pairwise(np.argsort(self.n_clusters)):
            better = scores[source[fewer]] > scores[source[more]]
            source[more] = np.where(better, source[fewer], source[more])
        return source

    def _fill_tables(self, summaries: Summaries) -> None:
        record = self.record
        self.log_likelihood, self.sizes, self.n_doubtful, self.outlier_share = summaries
        self.n_kept = in_rows(record.problems.n_kept, record.training.data)
        self.constraint_binding = np.asarray(record.solutions.clusters.binding)
        weights = -np.sort(-np.exp(record.solutions.clusters.log_weights), axis=-1)
        self.min_weight = weights[np.arange(len(weights)), :, self.n_clusters - 1]
        self.bic = information_criterion(
            self.log_likelihood, self.n_parameters, record.problems.n_kept, record.training.data
        )

    def model_at(self, n_clusters: int, value: float) -> TClust:
        """Internal. The fitted TClust of one cell, with no refit."""
        (i, j), record = self.cell(n_clusters, value), self.record
        model, slots = record.template.model(), int(self.n_clusters.max())
        best, n_kept = pick((record.solutions, record.problems.n_kept), (i, j))
        solution = solution_on(record.training.data, model, slots, best, n_kept)
        estimator = self.estimator(record.template, i, j)
        return estimator.finish(record.training, solution)

    def to_frame(self, backend: str | None = None) -> Table:
        """A row for each cell.

        Parameters
        ----------
        backend : str, optional
            The frame's library, such as "polars". By default it is the input's, or else pandas.

        Returns
        -------
        frame
            The cell's two options, its entry in each table, and `size_0`, `size_1`, ...

        Examples
        --------
        >>> x, _ = jhist.datasets.tclust_example(2, 250, random_state=0)
        >>> curves = jhist.ctl_curves(x, [2, 3], [0.05, 0.1], random_state=0)
        >>> curves.to_frame()["n_clusters"].tolist()
        [2, 2, 3, 3]
        """
        columns = self.columns() | {name: getattr(self, name).ravel() for name in _TABLES}
        sizes = self.sizes.reshape(-1, self.sizes.shape[-1])
        columns |= {f"size_{j}": column for j, column in enumerate(sizes.T)}
        return build_frame(columns, backend or self.record.template.schema_.backend)
