"""Fitting TClust on a whole grid of k against α or the constraint's ratio, in one search."""

import copy
from typing import Any

import numpy as np

from jhist._runtime.checks import check_count
from jhist._runtime.frames import build_frame
from jhist._runtime.tiling import run_all
from jhist.histograms import Histograms
from jhist.trimmed import advice, strength
from jhist.trimmed.arithmetic import log_peaks
from jhist.trimmed.base import MOST_CLUSTERS
from jhist.trimmed.batches import Runner, pick
from jhist.trimmed.constraints import Problem
from jhist.trimmed.data import own_rows
from jhist.trimmed.diagnosis import check_solution
from jhist.trimmed.search import Cells, Search
from jhist.trimmed.tclust import TClust, n_parameters

MOST_CELLS = 5_000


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

    def __init__(self, X: Any, template: TClust, n_clusters: Any, option: str, values: Any) -> None:
        self.n_clusters = np.array(
            [
                check_count("n_clusters", k, most=MOST_CLUSTERS)
                for k in _distinct("n_clusters", n_clusters)
            ]
        )
        self._option, self._values = option, np.array(_distinct(option, values), dtype=float)
        self._shape = len(self.n_clusters), len(self._values)
        if np.prod(self._shape) > MOST_CELLS:
            raise ValueError(f"A grid holds at most {MOST_CELLS:,} cells, got {self._shape}.")
        if template.init is not None:
            raise ValueError("A grid searches for its own starts, and takes no init.")
        self._template = template.set_params(n_clusters=int(self.n_clusters.max()))
        X, shared = own_rows(X)
        if shared:
            raise ValueError(
                "A grid needs all rows in each process. Its cells spread over devices."
            )
        self._model, self._data, rng = template._prepare(X, shared)
        self._histograms = X if isinstance(X, Histograms) else None
        problems = [self._estimator(i, j)._problem(self._data) for i, j in np.ndindex(self._shape)]
        self._problems = Problem(*map(np.array, zip(*problems, strict=True)))
        cells = Cells(self._problems, np.zeros(len(problems), int), self._neighbours())
        search = Search(self._data, self._model, cells, template._settings(), rng)
        self._best = search.solve()
        for cell, problem in enumerate(problems):
            check_solution(pick(self._best, cell), self._model, *problem)
        self._summarise(search.on_all)
        # `model` reads the rows again, and the caller may have changed them by then.
        self._data.tables = [np.array(table, dtype=float) for table in self._data.tables]

    def _estimator(self, i: int, j: int) -> TClust:
        estimator = copy.copy(self._template)
        estimator.n_clusters = int(self.n_clusters[i])
        setattr(estimator, self._option, float(self._values[j]))
        return estimator

    def _neighbours(self) -> np.ndarray:
        by_k, by_value = np.argsort(self.n_clusters), np.argsort(self._values)
        cells = np.arange(np.prod(self._shape)).reshape(self._shape)[np.ix_(by_k, by_value)]
        around = np.pad(cells, 1, mode="edge")
        found = np.empty((cells.size, 4), int)
        found[cells] = np.stack(
            [around[:-2, 1:-1], around[2:, 1:-1], around[1:-1, :-2], around[1:-1, 2:]], -1
        )
        return found

    def _summarise(self, runner: Runner) -> None:
        data, n_kept = self._data, self._problems.n_kept

        def describe(cell: int) -> tuple[Any, ...]:
            best = pick(self._best, cell)
            ranked, kept, score = runner.assign(best, n_kept[cell], 0, data.n)
            factors = strength.bayes_factors(
                ranked, kept, ranked.best.max(where=~kept, initial=-np.inf)
            )
            squared = 2 * (log_peaks(best.clusters, self._model)[ranked.label] - ranked.best)
            return (
                score - n_kept[cell] * np.log(data.standard.unit).sum(),
                np.sort(np.bincount(ranked.label[kept], minlength=self.n_clusters.max()))[::-1],
                np.count_nonzero(factors >= strength.DOUBTFUL),
                advice.outlier_share(squared, n_kept[cell], data.p),
            )

        found = [
            np.array(a) for a in zip(*run_all(describe, range(len(n_kept)), "cells"), strict=True)
        ]
        source = np.arange(len(n_kept)).reshape(self._shape)
        if not self._model.equal_weights:
            # A solution with fewer clusters is also one with more, the others empty.
            by_k = np.argsort(self.n_clusters)
            for fewer, more in zip(by_k, by_k[1:], strict=False):
                better = found[0][source[fewer]] > found[0][source[more]]
                source[more] = np.where(better, source[fewer], source[more])
        self._best = pick(self._best, source)
        self.log_likelihood, self.sizes, self.n_doubtful, self.outlier_share = pick(found, source)
        self.constraint_binding = self._best.clusters.binding
        weights = -np.sort(-np.exp(self._best.clusters.log_weights), axis=-1)
        self.min_weight = weights[np.arange(self._shape[0]), :, self.n_clusters - 1]
        counts = [
            n_parameters(self._model, k, data.p, c) for _, k, c in zip(*self._problems, strict=True)
        ]
        self.n_kept, self.n_parameters = (
            n_kept.reshape(self._shape),
            np.reshape(counts, self._shape),
        )
        self.bic = -2 * self.log_likelihood + self.n_parameters * np.log(self.n_kept)

    def _place(self, name: str, value: Any, values: np.ndarray) -> int:
        matches = np.flatnonzero(np.isclose(values, value, rtol=1e-9, atol=1e-12))
        if not len(matches):
            raise ValueError(f"{name}={value} is not on the grid, which has {values.tolist()}.")
        return int(matches[0])

    def _model_at(self, n_clusters: int, value: float) -> TClust:
        i = self._place("n_clusters", n_clusters, self.n_clusters)
        j = self._place(self._option, value, self._values)
        rows, by_rows = self._data.all_rows()
        runner = Runner(rows, self._model, False, by_rows, 1)
        return self._estimator(i, j)._finish(
            self._histograms, self._data, runner, pick(self._best, (i, j))
        )

    def to_frame(self, backend: str | None = None) -> Any:
        """A row for each cell."""
        columns: dict[str, Any] = {
            "n_clusters": np.repeat(self.n_clusters, self._shape[1]),
            self._option: np.tile(self._values, self._shape[0]),
        }
        for name in (
            "log_likelihood",
            "bic",
            "min_weight",
            "constraint_binding",
            "n_doubtful",
            "outlier_share",
        ):
            columns[name] = getattr(self, name).ravel()
        sizes = self.sizes.reshape(-1, self.sizes.shape[-1])
        columns |= {f"size_{j}": column for j, column in enumerate(sizes.T)}
        return build_frame(columns, backend or self._template._backend)

    def _as_text(self, title: str, table: np.ndarray) -> str:
        lines = [
            f"k \\ {self._option}".ljust(14) + "".join(f"{value:>12.4g}" for value in self._values)
        ]
        for k, row in zip(self.n_clusters, table, strict=True):
            lines.append(f"{k:<14}" + "".join(f"{value:>12.7g}" for value in row))
        return "\n".join([title, *lines])


def _distinct(name: str, values: Any) -> list[Any]:
    listed = np.atleast_1d(values).tolist()
    if not listed or np.ndim(listed) > 1 or len(set(listed)) < len(listed):
        raise ValueError(f"{name} must list one or more distinct values, got {values!r}.")
    return listed
