"""How sure each assignment is: its Bayes factor."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from jhist._runtime.frames import build_frame
from jhist.trimmed.concentration import Assignment

DOUBTFUL = math.log(3 / 4)


def bayes_factors(ranked: Assignment, kept: np.ndarray, strongest_trimmed: float) -> np.ndarray:
    """Kept rows: second best against best cluster. Trimmed rows: against the strongest of them."""
    with np.errstate(invalid="ignore"):
        factors = np.where(kept, ranked.second - ranked.best, ranked.best - strongest_trimmed)
    return np.minimum(factors, 0)


@dataclass(frozen=True)
class Assignments:
    """Each row's decision and its strength.

    Attributes
    ----------
    labels : the cluster, or -1 if trimmed
    second_best : the next best cluster (-1 if there is none); for a trimmed row, its best
    bayes_factors : log ratios, at most 0; the nearer 0, the less sure the decision
    """

    labels: np.ndarray
    second_best: np.ndarray
    bayes_factors: np.ndarray
    backend: str | None = None

    def doubtful(self, threshold: float = DOUBTFUL) -> np.ndarray:
        """A mask of the decisions whose log Bayes factor reaches `threshold`."""
        if not threshold <= 0:
            raise ValueError(
                f"threshold is a log ratio such as log(3/4), at most 0; got {threshold}."
            )
        return self.bayes_factors >= threshold

    def summary(self, threshold: float = DOUBTFUL) -> Any:
        """A row per cluster, and -1 for the trimmed: size, mean Bayes factor, doubtful count."""
        clusters, codes, sizes = np.unique(self.labels, return_inverse=True, return_counts=True)
        columns = {
            "cluster": clusters,
            "size": sizes,
            "mean_bayes_factor": np.bincount(codes, self.bayes_factors) / sizes,
            "n_doubtful": np.bincount(codes, self.doubtful(threshold)).astype(int),
        }
        return build_frame(columns, self.backend)

    def to_frame(self, threshold: float = DOUBTFUL) -> Any:
        columns = {"label": self.labels, "second_best": self.second_best}
        columns |= {"bayes_factor": self.bayes_factors, "doubtful": self.doubtful(threshold)}
        return build_frame(columns, self.backend)
