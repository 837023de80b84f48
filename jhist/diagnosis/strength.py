"""How sure each assignment is: its Bayes factor."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from jhist._device.primitives import Values, namespace
from jhist._device.programs import portable
from jhist._device.transfer import Stored
from jhist._state.codec import Storable
from jhist._tables.frames import Table, build_frame, build_row_frame

DOUBTFUL = math.log(3 / 4)


def bayes_factors(kept: Values, best: Values, second: Values, weakest_best: Values) -> Values:
    """Kept rows: second best against best cluster. Trimmed rows: against the weakest kept row."""
    xp = namespace(best)
    return xp.minimum(xp.where(kept, second - best, best - weakest_best), 0)


class Strength(NamedTuple):
    second_best: Values
    bayes_factors: Values


class StoredStrength(NamedTuple):
    """A fit's `Strength`. It is long and seldom read, so it waits on the device."""

    second_best: Stored
    bayes_factors: Stored


@portable()
def strength_of(
    labels: Values,
    first: Values,
    best: Values,
    runner_up: Values,
    second: Values,
    weakest_best: Values,
) -> Strength:
    """From each row's label, and its two best clusters with their log densities."""
    kept = labels >= 0
    second_best = namespace(best).where(kept, runner_up, first).astype(np.int64, copy=False)
    return Strength(second_best, bayes_factors(kept, best, second, weakest_best))


@dataclass(frozen=True)
class Assignments(Storable):
    """Each row's decision and its strength, from a fit's `assignments`.

    Attributes
    ----------
    labels : ndarray of shape (n,)
        The cluster, or -1 if the row is trimmed.
    second_best : ndarray of shape (n,)
        The next best cluster, or -1 if there is none. For a trimmed row, its best.
    bayes_factors : ndarray of shape (n,)
        The log ratio of the second best density to the best, or of a trimmed row's best to the
        weakest kept row's. It is at most 0: the nearer 0, the less sure the decision.
    """

    labels: np.ndarray
    second_best: np.ndarray
    bayes_factors: np.ndarray
    backend: str | None = None
    rows: Table | None = None

    def __repr__(self) -> str:
        counts = len(self.labels), np.sum(self.labels < 0), self.doubtful().sum()
        return "Assignments: {:,} rows, {:,} trimmed, {:,} doubtful".format(*counts)

    def doubtful(self, threshold: float = DOUBTFUL) -> np.ndarray:
        """Which decisions nearly went another way.

        Parameters
        ----------
        threshold : float
            The log Bayes factor from which a decision is doubtful: at most 0, by default log(3/4).

        Returns
        -------
        ndarray of shape (n,)
            A mask of the rows.

        Examples
        --------
        >>> x, _ = jhist.datasets.tclust_example(2, 250, random_state=0)
        >>> fit = jhist.TClust(3, alpha=0.1, random_state=0).fit(x)
        >>> int(fit.assignments().doubtful().sum())
        0
        """
        if not threshold <= 0:
            raise ValueError(
                f"threshold is a log ratio such as log(3/4), at most 0; got {threshold}."
            )
        return self.bayes_factors >= threshold

    def summary(self, threshold: float = DOUBTFUL) -> Table:
        """A row for each cluster, and one for the trimmed rows.

        Parameters
        ----------
        threshold : float
            The log Bayes factor from which a decision is doubtful: at most 0, by default log(3/4).

        Returns
        -------
        frame
            `cluster` (-1 for the trimmed), `size` in rows, `mean_bayes_factor` and `n_doubtful`.

        Examples
        --------
        >>> x, _ = jhist.datasets.tclust_example(2, 250, random_state=0)
        >>> fit = jhist.TClust(3, alpha=0.1, random_state=0).fit(x)
        >>> fit.assignments().summary()["size"].tolist()
        [25, 76, 75, 74]
        """
        clusters, codes, sizes = np.unique(self.labels, return_inverse=True, return_counts=True)
        # A row with nothing observed has no Bayes factor.
        known = self.bayes_factors > -np.inf
        totals = np.bincount(codes, np.where(known, self.bayes_factors, 0))
        columns = {
            "cluster": clusters,
            "size": sizes,
            "mean_bayes_factor": totals / np.bincount(codes, known).clip(1),
            "n_doubtful": np.bincount(codes, self.doubtful(threshold)).astype(int),
        }
        return build_frame(columns, self.backend)

    def to_frame(self, threshold: float = DOUBTFUL) -> Table:
        """A row for each of the input's, with its pandas index or its units' names.

        Parameters
        ----------
        threshold : float
            The log Bayes factor from which a decision is doubtful: at most 0, by default log(3/4).

        Returns
        -------
        frame
            `label`, `second_best`, `bayes_factor` and `doubtful`. Outside pandas, any names are a
            first column, `unit`.

        Examples
        --------
        >>> x, _ = jhist.datasets.tclust_example(2, 250, random_state=0)
        >>> fit = jhist.TClust(3, alpha=0.1, random_state=0).fit(x)
        >>> fit.assignments().to_frame().shape
        (250, 4)
        """
        columns = {"label": self.labels, "second_best": self.second_best}
        columns |= {"bayes_factor": self.bayes_factors, "doubtful": self.doubtful(threshold)}
        return build_row_frame(columns, self.rows, self.backend)
