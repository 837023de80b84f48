"""The inertia of trimmed k-means for every k and α, from one search."""

import copy
import dataclasses
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from jhist._device.primitives import pick, stack
from jhist._tables.frames import Table, build_frame
from jhist.diagnosis.summary import Summary
from jhist.histograms import Histograms
from jhist.selection import advice
from jhist.selection.criterion import Judge, Shape
from jhist.selection.grids import Axes, solution_on
from jhist.selection.partitions import MOST_ROWS
from jhist.trimmed.families import CONSTRAINTS
from jhist.trimmed.kmeans import TrimmedKMeans
from jhist.trimmed.parameters import Gaussians, Problem
from jhist.trimmed.processes import own_rows
from jhist.trimmed.search.data import sample_of
from jhist.trimmed.search.rounds import Cells
from jhist.trimmed.search.solver import Search
from jhist.trimmed.tclust import TClust

# Partitions are judged on up to so many principal axes. One with under this share of what the most
# clusters leave unexplained means nothing to k-means.
_MOST_AXES, _LEAST_AXIS = 12, 0.1
_INNER_SHARE = 0.75  # of the rows, which count in full towards those axes
_JUDGED_AS = Shape("eigenvalue", 12)


class KMeansCurves(Axes):
    """`TrimmedKMeans` fits for every k and α, from `kmeans_curves`.

    Attributes
    ----------
    n_clusters, alpha : ndarray
        The grid's values, in the order given.
    inertia : ndarray
        A row for each k and a column for each α. For histograms it is that of their coordinates, a
        little under the exact one.
    """

    def __init__(
        self,
        X: Histograms | Table,
        template: TrimmedKMeans,
        n_clusters: ArrayLike,
        alpha: ArrayLike,
        sample_weight: ArrayLike | None = None,
    ) -> None:
        super().__init__(X, template, n_clusters, "alpha", alpha)
        if template.adaptive:
            raise ValueError("Curves need the same distance in every cell, so not adaptive=True.")
        # A copy, because `model` reads the table again later.
        table = own_rows(X)[0]
        table = table if isinstance(table, Histograms) else copy.deepcopy(table)
        self.template, self.read = template, template.prepare(table, sample_weight)
        data, sample, model, settings, rng = self.task = template.task(self.read)
        listed = [self.estimator(template, i, j).problem(data) for i, j in np.ndindex(self.shape)]
        problems = stack(listed)
        cells = Cells(problems, np.zeros(len(listed), int), self.neighbours())
        best = Search(data, sample, model, cells, settings, rng).solve().best
        own = np.arange(len(listed)).reshape(self.shape)
        self.solutions, self.n_kept = pick((best, problems.n_kept), own)
        unit = 2 * data.standard.unit[0] ** 2 * data.weight_unit
        self.inertia = np.exp(-self.solutions.objective / self.n_kept) * unit

    @property
    def alpha(self) -> np.ndarray:
        """The grid's shares of trimming, one for each column of `inertia`."""
        return self.values

    def model(self, n_clusters: int, alpha: float) -> TrimmedKMeans:
        """The fit of one cell, with no new search.

        Parameters
        ----------
        n_clusters : int
            One of the grid's.
        alpha : float
            One of the grid's.

        Returns
        -------
        TrimmedKMeans
            Fitted to the grid's rows.

        Examples
        --------
        >>> x, _ = jhist.datasets.tclust_example(2, 250, random_state=0)
        >>> curves = jhist.kmeans_curves(x, [2, 3], [0.05, 0.1], random_state=0)
        >>> curves.model(3, 0.1).sizes_.tolist()
        [80, 73, 72]
        """
        i, j = self.cell(n_clusters, alpha)
        slots = int(self.n_clusters.max())
        best, n_kept = pick((self.solutions, self.n_kept), (i, j))
        solution = solution_on(self.task.data, self.task.model, slots, best, n_kept)
        return self.estimator(self.template, i, j).finish(self.read, self.task, solution)

    def suggest(self) -> advice.Suggestion:
        """A k and an α, by `AutoTClust`'s reasoning about the grid's partitions.

        Returns
        -------
        Suggestion
            `n_clusters` and `alpha`, with a `reason`, `alternatives` and `doubts`.

        Examples
        --------
        >>> x, _ = jhist.datasets.tclust_example(2, 250, random_state=0)
        >>> curves = jhist.kmeans_curves(x, [2, 3], [0.05, 0.1], random_state=0)
        >>> curves.suggest().n_clusters
        3
        """
        judge, means = self._on_principal_axes()
        family = _JUDGED_AS.family

        def clusters(i: int, j: int) -> Gaussians:
            """Gaussians with the shapes of the cell's clusters."""
            counts, p = self.solutions.moments.counts[i, j], means.shape[-1]
            ones, live = np.ones((len(counts), p)), np.where(counts > 0, 0, -np.inf)
            spheres = Gaussians(live, means[i, j], ones, ones[:, None], np.array(False), 0 * counts)
            found = judge.partition(
                spheres, CONSTRAINTS["spherical"], len(counts), self.alpha[j], True
            )
            problem = Problem(
                np.zeros(()), np.array(len(counts)), judge.limits(_JUDGED_AS), judge.blur
            )
            return family.constrain(found.moments, problem, equal_weights=False)

        return advice.from_solutions(judge, self, clusters, family)

    def summary(self) -> Summary:
        """The summary of the fit that `suggest` chooses.

        Returns
        -------
        Summary
            With the reasons for the choice as its first note.

        Examples
        --------
        >>> x, _ = jhist.datasets.tclust_example(2, 250, random_state=0)
        >>> curves = jhist.kmeans_curves(x, [2, 3], [0.05, 0.1], random_state=0)
        >>> curves.summary().clusters["size"].tolist()
        [84, 79, 74]
        """
        choice = self.suggest()
        fit = self.model(choice.n_clusters, choice.alpha)
        return self.summary_of(fit, choice.reason, choice.doubts)

    def _on_principal_axes(self) -> tuple[Judge, np.ndarray]:
        """A judge of some rows on a few axes, and every cell's centres there in its units."""
        sample = sample_of(self.task.data, MOST_ROWS, np.random.default_rng(0)).filled()
        rows = np.asarray(sample.standard.apply(sample.tables[0]))
        # Far rows are drawn in, so that they do not choose the axes.
        lengths = np.linalg.norm(rows, axis=1, keepdims=True)
        inner = rows / np.maximum(lengths / (np.quantile(lengths, _INNER_SHARE) or 1), 1)
        _, sizes, axes = np.linalg.svd(inner - inner.mean(axis=0), full_matrices=False)
        unexplained = (2 * np.exp(-self.solutions.objective / self.n_kept) / self.n_kept).min()
        least = min(_LEAST_AXIS * unexplained * len(rows), sizes[0] ** 2)
        axes = axes[sizes**2 >= max(least, np.finfo(float).eps * sizes[0] ** 2)][:_MOST_AXES].T
        template = TClust(1, 0, constraint="diagonal", scale=False, random_state=0)
        weights = None if sample.weights is None else sample.weights.values * sample.weight_unit
        task = template.prepare(rows @ axes, weights)
        data = dataclasses.replace(task.data, precisions=sample.precisions)
        means = data.standard.apply(self.solutions.clusters.means @ axes)
        return Judge(template, data, task.rng), np.asarray(means)

    def to_frame(self, backend: str | None = None) -> Table:
        """A row for each cell.

        Parameters
        ----------
        backend : str, optional
            The frame's library, such as "polars". By default it is the input's, or else pandas.

        Returns
        -------
        frame
            `n_clusters`, `alpha` and `inertia`.

        Examples
        --------
        >>> x, _ = jhist.datasets.tclust_example(2, 250, random_state=0)
        >>> curves = jhist.kmeans_curves(x, [2, 3], [0.05, 0.1], random_state=0)
        >>> curves.to_frame().shape
        (4, 3)
        """
        columns = self.columns() | {"inertia": self.inertia.ravel()}
        return build_frame(columns, backend or self.template.schema_.backend)

    def __repr__(self) -> str:
        return self.as_text("Trimmed inertia", self.inertia)


def kmeans_curves(
    X: Histograms | Table,
    n_clusters: ArrayLike = (1, 2, 3, 4, 5, 6, 7, 8),
    alpha: ArrayLike = (0, 0.025, 0.05, 0.1, 0.15, 0.2),
    *,
    sample_weight: ArrayLike | None = None,
    **options: Any,
) -> KMeansCurves:
    """Fit `TrimmedKMeans` for every k and α in one search.

    A grid holds up to 5,000 cells.

    Parameters
    ----------
    X : Histograms or table
        The rows. Cells may be missing.
    n_clusters : sequence of int
        The numbers of clusters.
    alpha : sequence of float
        The shares of rows to trim.
    sample_weight : array of shape (n,), optional
        The weight of each row, as in `TClust.fit`.
    **options
        Other parameters of `TrimmedKMeans`, except `init` and `adaptive`.

    Returns
    -------
    KMeansCurves
        The `inertia` with a row for each k, and `suggest()` and `model(k, alpha)`.

    Examples
    --------
    >>> x, _ = jhist.datasets.tclust_example(2, 250, random_state=0)
    >>> curves = jhist.kmeans_curves(x, [2, 3], [0.05, 0.1], random_state=0)
    >>> curves.inertia.round(-2).tolist()
    [[4900.0, 4100.0], [1500.0, 1200.0]]
    """
    return KMeansCurves(X, TrimmedKMeans(**options), n_clusters, alpha, sample_weight)
