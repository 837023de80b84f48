"""Two ways to get log densities and moments from a block of rows, stored (p, m).

`Lifted` maps each row to its family's features, after which both are one matrix product for all
starts and clusters. `Centred` subtracts each cluster's mean first: it is slower, but keeps its
digits when clusters are tight and far apart, and its memory when p is large.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, Protocol, TypeVar

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jhist._device.devices import on_cpu
from jhist.trimmed.families import Family
from jhist.trimmed.parameters import Gaussians, Moments

Sums = TypeVar("Sums")

_SCATTER_FROM = 16  # clusters, from which a CPU adds rows up one by one sooner than by a product


class Memberships(NamedTuple):
    """Each row's `labels` among k clusters (-1 if trimmed), and in a mixture its `shares`."""

    labels: Array
    k: int
    shares: Array | None = None

    def matrix(self, like: Array) -> Float[Array, "k m"]:
        if self.shares is not None:
            return jnp.where(self.labels[None] >= 0, self.shares, 0)
        return (self.labels[None] == jnp.arange(self.k, dtype=jnp.int32)[:, None]).astype(
            like.dtype
        )

    def sums(self, features: Float[Array, "f m"]) -> Float[Array, "k f"]:
        many = self.k > _SCATTER_FROM + len(features) // 2
        if many and on_cpu() and self.shares is None:
            return jax.ops.segment_sum(features.T, self.labels, self.k)
        return self.matrix(features) @ features.T


class Summation(Protocol):
    """Adds a function of (features, memberships) over all blocks and devices."""

    def __call__(self, statistic: Callable[[Array, Memberships], Sums]) -> Sums: ...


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
        counts, sums = add_up(lambda x, member: (member.matrix(x).sum(axis=1), member.sums(x)))
        means = sums / _divisor(counts)
        scatter = add_up(
            lambda x, member: self.family.scatter(x[None] - means[:, :, None], member.matrix(x))
        )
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
        sums = add_up(lambda features, member: member.sums(features))
        counts = sums[:, 0]
        averages = sums / _divisor(counts)
        means = averages[:, 1 : p + 1]
        return Moments(counts, means, self.family.covariances(averages[:, p + 1 :], means))
