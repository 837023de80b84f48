"""Classification trimmed likelihood curves, and information criteria by k and ratio."""

from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from jhist._device.primitives import pick
from jhist._device.progress import Progress
from jhist._tables.checks import Seed, check_count, check_number, random_generator
from jhist._tables.frames import Table
from jhist.diagnosis.doubts import at_the_end
from jhist.diagnosis.summary import Summary
from jhist.histograms import Histograms
from jhist.selection import advice
from jhist.selection.bootstrap import Bootstrap, simulated_gains
from jhist.selection.grids import Grid
from jhist.trimmed.tclust import TClust


class CTLCurves(Grid):
    """Fits for every `n_clusters` and `alpha`. `Grid` lists the tables."""

    @property
    def alpha(self) -> np.ndarray:
        return self.values

    def model(self, n_clusters: int, alpha: float) -> TClust:
        """The fitted TClust of one cell, with no refit."""
        return self.model_at(n_clusters, alpha)

    def suggest(self) -> advice.Suggestion:
        """A k and an α, with a sentence of reasons and other sensible pairs."""
        return advice.suggest(self)

    def summary(self) -> Summary:
        """The summary of the fit that `suggest` chooses, with its reasons."""
        choice = self.suggest()
        fit = self.model(choice.n_clusters, choice.alpha)
        return self.summary_of(fit, choice.reason, choice.doubts)

    def bootstrap(
        self,
        alpha: float | None = None,
        n_samples: int = 60,
        *,
        level: float = 0.02,
        random_state: Seed = None,
    ) -> Bootstrap:
        """Test each k against the next by simulating from its fit, at the suggested α by default.

        A p-value is (1 + simulated rises in L that reach the observed one) / (1 + n_samples).
        """
        alpha = self.suggest().alpha if alpha is None else alpha
        j, rng = self._place("alpha", alpha, self.alpha), random_generator(random_state)
        check_count("n_samples", n_samples, most=100_000)
        if check_number("level", level, 0, 1) <= 1 / (n_samples + 1):
            raise ValueError(
                f"{n_samples} samples can never give p < {level}. Raise n_samples or level."
            )
        p_values, by_k = {}, np.argsort(self.n_clusters)
        record = self.record
        data, settings = record.training.data, record.template.settings()
        if data.gaps or data.weights is not None or record.problems.blur.any():
            raise ValueError(
                "The bootstrap simulates whole rows of equal weight and continuous values, so it "
                "cannot test curves with missing cells, sample weights or coarse columns. Use "
                "suggest() or jhist.stability, or scale=False for coarse columns."
            )
        n, model = data.n, record.template.model()
        with Progress("bootstrap", len(by_k) - 1) as progress:
            for fewer, more in pairwise(by_k):
                clusters = pick(record.solutions.clusters, (fewer, j))
                pair = pick(record.problems, ([fewer, more], j))
                gains = simulated_gains(clusters, n, pair, model, settings, n_samples, rng)
                observed = self.log_likelihood[more, j] - self.log_likelihood[fewer, j]
                reached = int(np.sum(gains >= observed - settings.tol * n))
                p_values[int(self.n_clusters[fewer])] = (1 + reached) / (1 + n_samples)
                progress.advance()
        accepted = [k for k, p in p_values.items() if p >= level]
        return Bootstrap(min(accepted, default=int(self.n_clusters.max())), float(alpha), p_values)

    def __repr__(self) -> str:
        return self.as_text("Trimmed log-likelihoods", self.log_likelihood)


class ICCurves(Grid):
    """Fits for every `n_clusters` and `max_ratio`. `Grid` lists the tables."""

    @property
    def max_ratio(self) -> np.ndarray:
        return self.values

    def model(self, n_clusters: int, max_ratio: float) -> TClust:
        """The fitted TClust of one cell, with no refit."""
        return self.model_at(n_clusters, max_ratio)

    def best(self) -> TClust:
        """The fitted TClust with the lowest information criterion."""
        i, j = np.unravel_index(self.bic.argmin(), self.bic.shape)
        return self.model(self.n_clusters[i], self.max_ratio[j])

    def summary(self) -> Summary:
        """The summary of the `best` fit."""
        fit = self.best()
        last = len(self.n_clusters) > 1 and fit.n_clusters == self.n_clusters.max()
        doubts = [at_the_end(f"k = {fit.n_clusters}")] if last else []
        return self.summary_of(fit, "It has the lowest information criterion.", doubts)

    def __repr__(self) -> str:
        return self.as_text("Information criterion (lower is better)", self.bic)


def ctl_curves(
    X: Histograms | Table,
    n_clusters: ArrayLike = (1, 2, 3, 4, 5),
    alpha: ArrayLike = (0, 0.025, 0.05, 0.075, 0.1, 0.15, 0.2),
    max_ratio: float = 50.0,
    *,
    sample_weight: ArrayLike | None = None,
    **options: Any,
) -> CTLCurves:
    """Fit TClust for every k and α in one batched search. `options` go to `TClust`."""
    template = TClust(max_ratio=max_ratio, **options)
    return CTLCurves(X, template, n_clusters, "alpha", alpha, sample_weight)


def ic_curves(
    X: Histograms | Table,
    n_clusters: ArrayLike = (1, 2, 3, 4, 5),
    max_ratio: ArrayLike = (1, 2, 4, 8, 16, 32, 64, 128),
    alpha: float = 0.05,
    *,
    sample_weight: ArrayLike | None = None,
    **options: Any,
) -> ICCurves:
    """Fit TClust for every k and ratio, to compare information criteria."""
    template = TClust(alpha=alpha, **options)
    return ICCurves(X, template, n_clusters, "max_ratio", max_ratio, sample_weight)
