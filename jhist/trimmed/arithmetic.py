"""Three ways to get log densities and moments from a block of rows, stored (p, m).

`Lifted` maps each row to its family's features, after which both are one matrix product for all
starts and clusters. `Centred` subtracts each cluster's mean first: it is slower, but keeps its
digits when clusters are tight and far apart, and its memory when p is large. `Marginal` is
centred too, for rows with missing cells.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jhist._device.devices import on_cpu
from jhist._device.primitives import Values
from jhist.trimmed.families import Family
from jhist.trimmed.gaps import complete
from jhist.trimmed.parameters import Gaussians, Moments

_SCATTER_FROM = 16  # clusters, from which a CPU adds rows up one by one sooner than by a product


class Memberships(NamedTuple):
    """Each row's `labels` among k clusters (-1 if trimmed), and in a mixture its `shares`."""

    labels: Array
    k: int
    shares: Array | None = None
    weights: Array | None = None

    def matrix(self, like: Array) -> Float[Array, "k m"]:
        if self.shares is not None:
            members = jnp.where(self.labels[None] >= 0, self.shares, 0)
        else:
            members = self.labels[None] == jnp.arange(self.k, dtype=jnp.int32)[:, None]
        members = members.astype(like.dtype)
        return members if self.weights is None else members * self.weights[None]

    def sums(self, features: Float[Array, "f m"]) -> Float[Array, "k f"]:
        many = self.k > _SCATTER_FROM + len(features) // 2
        if many and on_cpu() and self.shares is None:
            weighted = features if self.weights is None else features * self.weights[None]
            return jax.ops.segment_sum(weighted.T, self.labels, self.k)
        return self.matrix(features) @ features.T


class Densities(NamedTuple):
    """Each cluster's log D_j at each row (k, m), and if centred the squared distances.

    A row with gaps has the density of its observed cells. Adding its `allowances` makes that
    comparable with a whole row's.
    """

    logs: Values
    squares: Values | None = None
    allowances: Values | None = None


class Summation(Protocol):
    """Adds a function of (features, memberships) over all blocks and devices."""

    def __call__[Sums](self, statistic: Callable[[Array, Memberships], Sums]) -> Sums: ...


type OfRows = Callable[[Array, Values | None], Densities]
"""From rows' features, and perhaps the precisions that multiply their squared distances."""


def _squares(
    offsets: Array, clusters: Gaussians, family: Family, precisions: Values | None
) -> Float[Array, "k m"]:
    whitened = family.whiten(offsets, clusters.variances, clusters.axes)
    squares = jnp.einsum("kpm,kpm->km", whitened, whitened)
    return squares if precisions is None else squares * precisions[None]


def _divisor(counts: Array) -> Array:
    return jnp.where(counts > 0, counts, 1)[:, None]


@dataclass(frozen=True)
class Centred:
    family: Family

    def features(self, x: Array) -> Array:
        return x

    def densities(self, clusters: Gaussians) -> OfRows:
        peaks = jnp.asarray(self.family.log_peaks(clusters))[:, None]

        def of_rows(x: Array, precisions: Values | None) -> Densities:
            offsets = x[None] - clusters.means[:, :, None]
            squares = _squares(offsets, clusters, self.family, precisions)
            return Densities(peaks - squares / 2, squares)

        return of_rows

    def moments(self, add_up: Summation, clusters: Gaussians) -> Moments:
        counts, sums = add_up(lambda x, member: (member.matrix(x).sum(axis=1), member.sums(x)))
        means = sums / _divisor(counts)
        scatter = add_up(
            lambda x, member: self.family.scatter(x[None] - means[:, :, None], member.matrix(x))
        )
        return Moments(counts, means, scatter / _divisor(counts)[..., None])


@dataclass(frozen=True)
class Marginal(Centred):
    def densities(self, clusters: Gaussians) -> OfRows:
        family, peaks = self.family, jnp.asarray(self.family.log_peaks(clusters))[:, None]

        def of_rows(x: Array, precisions: Values | None) -> Densities:
            offsets, log_factors, _ = complete(x, clusters, family, None)
            squares = _squares(offsets, clusters, family, precisions)
            observed = (~jnp.isnan(x)).sum(axis=0)
            logs = peaks + log_factors - squares / 2
            whole = family.comparable(squares, jnp.maximum(observed, 1)[None], len(x))
            each = jnp.where(observed[None] < len(x), (squares - whole) / 2 - log_factors, 0)
            own = jnp.take_along_axis(each, logs.argmax(axis=0)[None], 0)[0]
            return Densities(logs, squares, jnp.where(observed > 0, own, -jnp.inf))

        return of_rows

    def moments(self, add_up: Summation, clusters: Gaussians) -> Moments:
        def sums(x: Array, member: Memberships) -> tuple[Array, Array, Values]:
            members = member.matrix(x)
            offsets, _, doubt = complete(x, clusters, self.family, members)
            scatter = self.family.scatter(offsets, members) + doubt
            return members.sum(axis=1), (offsets * members[:, None]).sum(axis=2), scatter

        counts, offsets, scatter = add_up(sums)
        shifts = offsets / _divisor(counts)
        covariances = scatter / _divisor(counts)[..., None] - self.family.scatter(shifts[..., None])
        return Moments(counts, clusters.means + shifts, covariances)


def centred(family: Family, gaps: bool) -> Centred:
    return Marginal(family) if gaps else Centred(family)


@dataclass(frozen=True)
class Lifted:
    family: Family

    def features(self, x: Array) -> Array:
        return self.family.lift(x)

    def densities(self, clusters: Gaussians) -> OfRows:
        linear, quadratic = self.family.coefficients(clusters)
        peaks = self.family.log_peaks(clusters)
        constant = -(linear * clusters.means).sum(axis=1) / 2

        def of_rows(features: Array, precisions: Values | None) -> Densities:
            first = constant + peaks if precisions is None else constant
            logs = jnp.concatenate([first[:, None], linear, quadratic], axis=1) @ features
            return Densities(
                logs if precisions is None else peaks[:, None] + logs * precisions[None]
            )

        return of_rows

    def moments(self, add_up: Summation, clusters: Gaussians) -> Moments:
        sums = add_up(lambda features, member: member.sums(features))
        p = clusters.means.shape[1]
        counts = sums[:, 0]
        averages = sums / _divisor(counts)
        means = averages[:, 1 : p + 1]
        return Moments(counts, means, self.family.covariances(averages[:, p + 1 :], means))
