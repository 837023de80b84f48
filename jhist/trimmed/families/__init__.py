"""Families of covariances. Nothing outside this folder asks which family it has."""

from typing import NamedTuple

import numpy as np

from jhist._device.primitives import Values
from jhist.trimmed.families.aligned import Diagonal, KMeans, Spherical
from jhist.trimmed.families.base import Counts
from jhist.trimmed.families.base import Family as Family
from jhist.trimmed.families.base import unbounded as unbounded
from jhist.trimmed.families.rotated import BoundedDeterminants, BoundedEigenvalues, LowRank, Pooled
from jhist.trimmed.parameters import Limits

CONSTRAINTS: dict[str, Family] = {
    "eigenvalue": BoundedEigenvalues(),
    "determinant": BoundedDeterminants(),
    "common": Pooled(),
    "low_rank": LowRank(),
    "diagonal": Diagonal(),
    "spherical": Spherical(),
}
_FAMILIES: dict[str, Family] = {**CONSTRAINTS, "k_means": KMeans()}


class Model(NamedTuple):
    """The choices that select a compiled program. It is static under `jit`.

    Attributes
    ----------
    constraint : str
        One of `TClust`'s, or "k_means" for trimmed k-means.
    equal_weights : bool
        Fix every cluster's weight at 1/k.
    mixture : bool
        Score a row by the sum of the clusters' densities instead of the largest.

    Examples
    --------
    >>> jhist.kernels.Model("diagonal", mixture=True)
    Model(constraint='diagonal', equal_weights=False, mixture=True)
    """

    constraint: str = "eigenvalue"
    equal_weights: bool = False
    mixture: bool = False

    @property
    def family(self) -> Family:
        """Internal. What the `constraint` computes."""
        return _FAMILIES[self.constraint]

    def n_parameters(self, k: Counts, p: int, limits: Limits) -> Values:
        """Internal. ν of the information criterion."""
        weights = 0 if self.equal_weights else k - 1
        return np.asarray(k * p + weights + self.family.n_parameters(k, p, limits))
