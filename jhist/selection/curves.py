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
    """`TClust` fits for every k and α, from `ctl_curves`.

    Each table has a row for each k and a column for each α.

    Attributes
    ----------
    n_clusters, alpha : ndarray
        The grid's values, in the order given.
    log_likelihood, bic : ndarray
        The objective L, and the criterion -2L + ν log h, of which lower is better.
    n_parameters, n_kept : ndarray
        ν, and the number h of rows kept.
    sizes : ndarray
        The rows, or the weight, in each cluster: largest first, on a third axis.
    min_weight : ndarray
        The smallest cluster's weight, which is 0 where one stays empty.
    constraint_binding : ndarray
        Whether the constraint changed the covariances.
    n_doubtful : ndarray
        The decisions whose log Bayes factor is log(3/4) or more.
    outlier_share : ndarray
        The share of rows that lie farther out than the fit's clusters explain.
    """

    @property
    def alpha(self) -> np.ndarray:
        """The grid's shares of trimming, one for each column of a table."""
        return self.values

    def model(self, n_clusters: int, alpha: float) -> TClust:
        """The fit of one cell, with no new search.

        Parameters
        ----------
        n_clusters : int
            One of the grid's.
        alpha : float
            One of the grid's.

        Returns
        -------
        TClust
            Fitted to the grid's rows.

        Examples
        --------
        >>> x, _ = jhist.datasets.tclust_example(2, 250, random_state=0)
        >>> curves = jhist.ctl_curves(x, [2, 3], [0.05, 0.1], random_state=0)
        >>> curves.model(3, 0.1).sizes_.tolist()
        [76, 75, 74]
        """
        return self.model_at(n_clusters, alpha)

    def suggest(self) -> advice.Suggestion:
        """A k and an α, by `AutoTClust`'s reasoning about the grid's partitions.

        It takes up to 500 columns.

        Returns
        -------
        Suggestion
            `n_clusters` and `alpha`, with a `reason`, `alternatives` and `doubts`.

        Examples
        --------
        >>> x, _ = jhist.datasets.tclust_example(2, 250, random_state=0)
        >>> curves = jhist.ctl_curves(x, [2, 3], [0.05, 0.1], random_state=0)
        >>> choice = curves.suggest()
        >>> choice.n_clusters, choice.alpha
        (3, 0.05)
        """
        return advice.suggest(self)

    def summary(self) -> Summary:
        """The summary of the fit that `suggest` chooses.

        Returns
        -------
        Summary
            With the reasons for the choice as its first note.

        Examples
        --------
        >>> x, _ = jhist.datasets.tclust_example(2, 250, random_state=0)
        >>> curves = jhist.ctl_curves(x, [2, 3], [0.05, 0.1], random_state=0)
        >>> curves.summary().clusters["size"].tolist()
        [82, 81, 74]
        """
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
        """Test each k against the next, by simulating tables from its fit.

        A p-value is (1 + simulated rises in L that reach the observed one) / (1 + n_samples).
        Curves with sample weights, missing cells or coarse columns cannot be tested.

        Parameters
        ----------
        alpha : float, optional
            One of the grid's. By default it is the suggested one.
        n_samples : int
            The tables to simulate for each k.
        level : float
            A k is rejected if its p-value is under this, which must exceed 1 / (1 + n_samples).
        random_state : int, Generator or RandomState, optional
            By default it draws from NumPy's global generator.

        Returns
        -------
        Bootstrap
            `p_values` by k, and the smallest `n_clusters` that is not rejected.

        Examples
        --------
        >>> x, _ = jhist.datasets.tclust_example(2, 250, random_state=0)
        >>> curves = jhist.ctl_curves(x, [2, 3], [0.05, 0.1], random_state=0)
        >>> curves.bootstrap(0.1, n_samples=10, level=0.1, random_state=0).n_clusters
        3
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
    """`TClust` fits for every k and ratio, from `ic_curves`.

    Each table has a row for each k and a column for each ratio.

    Attributes
    ----------
    n_clusters, max_ratio : ndarray
        The grid's values, in the order given.
    log_likelihood, bic : ndarray
        The objective L, and the criterion -2L + ν log h, of which lower is better.
    n_parameters, n_kept : ndarray
        ν, and the number h of rows kept.
    sizes : ndarray
        The rows, or the weight, in each cluster: largest first, on a third axis.
    min_weight : ndarray
        The smallest cluster's weight, which is 0 where one stays empty.
    constraint_binding : ndarray
        Whether the constraint changed the covariances.
    n_doubtful : ndarray
        The decisions whose log Bayes factor is log(3/4) or more.
    outlier_share : ndarray
        The share of rows that lie farther out than the fit's clusters explain.
    """

    @property
    def max_ratio(self) -> np.ndarray:
        """The grid's ratios, one for each column of a table."""
        return self.values

    def model(self, n_clusters: int, max_ratio: float) -> TClust:
        """The fit of one cell, with no new search.

        Parameters
        ----------
        n_clusters : int
            One of the grid's.
        max_ratio : float
            One of the grid's.

        Returns
        -------
        TClust
            Fitted to the grid's rows.

        Examples
        --------
        >>> x, _ = jhist.datasets.tclust_example(2, 250, random_state=0)
        >>> curves = jhist.ic_curves(x, [2, 3], [4, 50], alpha=0.1, random_state=0)
        >>> curves.model(3, 50).sizes_.tolist()
        [76, 75, 74]
        """
        return self.model_at(n_clusters, max_ratio)

    def best(self) -> TClust:
        """The fit with the lowest information criterion.

        Returns
        -------
        TClust
            Fitted to the grid's rows.

        Examples
        --------
        >>> x, _ = jhist.datasets.tclust_example(2, 250, random_state=0)
        >>> curves = jhist.ic_curves(x, [2, 3], [4, 50], alpha=0.1, random_state=0)
        >>> best = curves.best()
        >>> best.n_clusters, best.max_ratio
        (3, 50.0)
        """
        i, j = np.unravel_index(self.bic.argmin(), self.bic.shape)
        return self.model(self.n_clusters[i], self.max_ratio[j])

    def summary(self) -> Summary:
        """The summary of the `best` fit.

        Returns
        -------
        Summary
            With a doubt if the choice is the largest k or ratio that was tried.

        Examples
        --------
        >>> x, _ = jhist.datasets.tclust_example(2, 250, random_state=0)
        >>> curves = jhist.ic_curves(x, [2, 3], [4, 50], alpha=0.1, random_state=0)
        >>> curves.summary().clusters["size"].tolist()
        [76, 75, 74]
        """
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
    """Fit `TClust` for every k and α in one search: the trimmed likelihood curves.

    A good k is the smallest whose curve nearly meets the next, and a good α is where the steep
    rise ends. A grid holds up to 5,000 cells.

    Parameters
    ----------
    X : Histograms or table
        The rows. Cells may be missing.
    n_clusters : sequence of int
        The numbers of clusters.
    alpha : sequence of float
        The shares of rows to trim.
    max_ratio : float
        The bound on the ratio of eigenvalues, or of determinants, in every cell.
    sample_weight : array of shape (n,), optional
        The weight of each row, as in `TClust.fit`.
    **options
        Other parameters of `TClust`, except `init`.

    Returns
    -------
    CTLCurves
        Tables with a row for each k, and `suggest()`, `model(k, alpha)` and `bootstrap()`.

    Examples
    --------
    >>> x, _ = jhist.datasets.tclust_example(2, 250, random_state=0)
    >>> curves = jhist.ctl_curves(x, [2, 3], [0.05, 0.1], random_state=0)
    >>> curves.log_likelihood.shape, curves.suggest().n_clusters
    ((2, 2), 3)
    """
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
    """Fit `TClust` for every k and ratio in one search, to compare information criteria.

    A grid holds up to 5,000 cells.

    Parameters
    ----------
    X : Histograms or table
        The rows. Cells may be missing.
    n_clusters : sequence of int
        The numbers of clusters.
    max_ratio : sequence of float
        The bounds on the ratio of eigenvalues, or of determinants.
    alpha : float
        The share of rows to trim in every cell.
    sample_weight : array of shape (n,), optional
        The weight of each row, as in `TClust.fit`.
    **options
        Other parameters of `TClust`, except `init`.

    Returns
    -------
    ICCurves
        Tables with a row for each k, and `best()` and `model(k, max_ratio)`.

    Examples
    --------
    >>> x, _ = jhist.datasets.tclust_example(2, 250, random_state=0)
    >>> curves = jhist.ic_curves(x, [2, 3], [4, 50], alpha=0.1, random_state=0)
    >>> curves.bic.shape, curves.best().n_clusters
    ((2, 2), 3)
    """
    template = TClust(alpha=alpha, **options)
    return ICCurves(X, template, n_clusters, "max_ratio", max_ratio, sample_weight)
