"""What TClust and TrimmedKMeans share: reading data, searching, and judging rows."""

import warnings
from contextlib import nullcontext
from typing import Any, Self

import jax
import numpy as np
from sklearn.exceptions import ConvergenceWarning

from jhist._runtime.checks import check_count, check_number
from jhist._runtime.devices import current_mesh, use_devices
from jhist._runtime.precision import float64, program
from jhist._runtime.tiling import chunk_rows, map_chunks, pad_rows
from jhist.histograms.clusterer import Clusterer
from jhist.trimmed.arithmetic import log_peaks, squared_distances
from jhist.trimmed.batches import Runner, pick
from jhist.trimmed.concentration import Assignment, Start
from jhist.trimmed.constraints import Gaussians, Model, Moments, Problem
from jhist.trimmed.data import Data, gather, own_rows
from jhist.trimmed.diagnosis import check_solution
from jhist.trimmed.search import Cells, Search, Settings

MOST_CLUSTERS = 500

_distances_program = program(
    lambda x, clusters, model: squared_distances(x.T, clusters, model).T, "model"
)


class TrimmedEstimator(Clusterer):
    n_clusters: int
    n_init: Any
    max_iter: int
    tol: float

    def fit(self, X: Any, y: Any = None) -> Self:
        """Search for the best clusters, and the rows to trim."""
        X, shared = own_rows(X)
        # Rows in several processes need the devices of them all.
        narrow = shared and not current_mesh().is_multi_process
        with use_devices(jax.devices()) if narrow else nullcontext():
            self._fit(X, shared)
        return self

    def _fit(self, X: Any, shared: bool) -> None:
        raise NotImplementedError

    def _settings(self) -> Settings:
        n_init = 0 if self.n_init == "auto" else check_count("n_init", self.n_init, most=10**7)
        return Settings(
            n_init, check_count("max_iter", self.max_iter), check_number("tol", self.tol, 0)
        )

    def _search(
        self,
        data: Data,
        model: Model,
        problem: Problem,
        given: Moments | None,
        rng: np.random.Generator,
    ) -> tuple[Runner, Start]:
        alone = np.zeros((1, 1), int)
        cells = Cells(Problem(*(np.array([value]) for value in problem)), alone[0], alone)
        search = Search(data, model, cells, self._settings(), rng)
        best = pick(search.solve(None if given is None else pick(given, None)), 0)
        check_solution(best, model, *problem)
        return search.on_all, best

    def _adopt(
        self, data: Data, runner: Runner, best: Start, n_kept: int
    ) -> tuple[Assignment, np.ndarray, float]:
        """Take a solution as the fit, with clusters renumbered by falling size."""
        ranked, kept, score = runner.assign(best, n_kept, 0, data.n_local)
        k = len(best.clusters.means)
        labels = np.where(kept, ranked.label, k)
        sizes = gather(np.bincount(labels, minlength=k + 1)[:k], data.shared).sum(axis=0)
        # Equal sizes go by first row, which no rotation or seed can change.
        first = np.full(k + 1, len(labels))
        np.minimum.at(first, labels[:4096], np.arange(len(labels[:4096])))
        empty = np.isneginf(best.clusters.log_weights)
        order = np.lexsort((gather(first[:k], data.shared)[0], -sizes, empty))[: self.n_clusters]
        numbers = np.full(k + 1, -1)
        numbers[order] = np.arange(len(order))
        # An empty cluster shows the parameters of the largest, with no weight.
        shown = np.where(empty[order], order[0], order)
        log_weights, means, variances, axes, binding = best.clusters
        self._clusters = Gaussians(
            log_weights[order], means[shown], variances[shown], axes[shown], binding
        )
        self._model, self._standard = runner.model, data.standard
        self._weakest_kept = gather(ranked.score.min(where=kept, initial=np.inf), data.shared).min()
        self.labels_, self.sizes_, self.n_iter_ = numbers[labels], sizes[order], int(best.steps)
        self.converged_ = bool(best.gain <= self.tol * n_kept)
        if not self.converged_:
            message = f"The fit had not converged after max_iter={self.max_iter} steps. Raise it."
            warnings.warn(message, ConvergenceWarning, stacklevel=3)
        return (
            ranked._replace(label=numbers[ranked.label], runner_up=numbers[ranked.runner_up]),
            kept,
            score,
        )

    def _squared_distances(self, x: Any) -> np.ndarray:
        """From rows in the fit's columns to each cluster, in standard units, (n, k)."""
        size = chunk_rows(len(x), 8 * (x.shape[1] + 1) * len(self._clusters.means))

        def work(rows: slice) -> Any:
            with float64():
                chunk = self._standard.apply(x[rows].astype(float))
            padded = chunk if isinstance(chunk, jax.Array) else pad_rows(chunk, size)
            return _distances_program(padded, self._clusters, model=self._model)

        return map_chunks(work, len(x), size)

    def _log_densities(self, x: Any) -> np.ndarray:
        return log_peaks(self._clusters, self._model) - self._squared_distances(x) / 2

    def _is_kept(self, scores: np.ndarray) -> np.ndarray:
        # The weakest row of the fit must pass its own threshold, whatever the rounding.
        return scores >= self._weakest_kept - 1e-11 * (
            abs(self._weakest_kept) + (not self._model.spherical)
        )
