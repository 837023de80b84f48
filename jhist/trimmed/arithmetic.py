"""Two ways to get log densities and moments from a block of rows, stored (p, m).

`Lifted` maps each row to its family's features, after which both are one matrix product for all
starts and clusters. `Centred` subtracts each cluster's mean first: it is slower, but keeps its
digits when clusters are tight and far apart, and its memory when p is large.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol, TypeVar

import jax.numpy as jnp
from jaxtyping import Array, Float

from jhist.trimmed.families import Family
from jhist.trimmed.parameters import Gaussians, Moments

Sums = TypeVar("Sums")


class Summation(Protocol):
    """Adds a function of (features, memberships) over all blocks and devices."""

    def __call__(self, statistic: Callable[[Array, Array], Sums]) -> Sums: ...


def squared_distances(
    x: Float[Array, "p m"], clusters: Gaussians, family: Family
) -> Float[Array, "k m"]:
    """Squared Mahalanobis distances to each cluster."""
    offsets = family.whiten(x[None] - clusters.means[:, :, None], clusters.variances, clusters.axes)
    return jnp.einsum("kpm,kpm->km", offsets, offsets)


def _divisor(counts: Array) -> Array:
    return jnp.where(counts > 0, counts, 1)[:, None]


@dataclass(frozen=True)
class Centred:
    family: Family

    def features(self, x: Array) -> Array:
        return x

    def log_densities(self, clusters: Gaussians) -> Callable[[Array], Array]:
        peaks = jnp.asarray(self.family.log_peaks(clusters))[:, None]
        return lambda x: peaks - squared_distances(x, clusters, self.family) / 2

    def moments(self, add_up: Summation, p: int) -> Moments:
        counts, sums = add_up(lambda x, member: (member.sum(axis=1), member @ x.T))
        means = sums / _divisor(counts)
        scatter = add_up(lambda x, member: self.family.scatter(x[None] - means[:, :, None], member))
        return Moments(counts, means, scatter / _divisor(counts)[..., None])


@dataclass(frozen=True)
class Lifted:
    family: Family

    def features(self, x: Array) -> Array:
        return self.family.lift(x)

    def log_densities(self, clusters: Gaussians) -> Callable[[Array], Array]:
        linear, quadratic = self.family.coefficients(clusters)
        constant = self.family.log_peaks(clusters) - (linear * clusters.means).sum(axis=1) / 2
        coefficients = jnp.concatenate([constant[:, None], linear, quadratic], axis=1)
        return lambda features: coefficients @ features

    def moments(self, add_up: Summation, p: int) -> Moments:
        sums = add_up(lambda features, member: member @ features.T)
        counts = sums[:, 0]
        averages = sums / _divisor(counts)
        means = averages[:, 1 : p + 1]
        return Moments(counts, means, self.family.covariances(averages[:, p + 1 :], means))
