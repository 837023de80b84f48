"""Families whose clusters may lie in any direction."""

import numpy as np

from jhist._device.primitives import Values, namespace
from jhist.trimmed.families.base import WIDEST_RATIO, Counts, Family, extremes, resolvable
from jhist.trimmed.parameters import Gaussians, Limits, Problem
from jhist.trimmed.truncation import eigh, truncate_eigenvalues

# A cluster may be this much longer for its width than the whole table is. At 100, one that lies on
# a top code is about as long as the table; and past 10,000 a flat axis outweighs all others.
_LONGER_THAN_TABLE, _LEAST_SHAPE_RATIO, _MOST_SHAPE_RATIO = 25.0, 100.0, 1e4
# A flat axis of a pooled covariance is flat for every cluster, and does less harm.
_POOLED_SHAPE_RATIO = 1e6


def rotations(p: int, rank: Values | int) -> Values | float:
    """The angles that place so many axes among p columns."""
    return rank * (p - (rank + 1) / 2)


def bounded_count(count: Values | int, max_ratio: Values) -> Values:
    """What so many variances count for in ν, when their ratio is bounded."""
    return (count - 1) * (1 - 1 / max_ratio) + 1


class BoundedEigenvalues(Family):
    """The ratio of the largest to the smallest eigenvalue of all clusters is bounded."""

    def variances(self, values: Values, counts: Values, limits: Limits) -> Values:
        return truncate_eigenvalues(values, counts, resolvable(limits.max_ratio, values))

    def n_parameters(self, k: Counts, p: int, limits: Limits) -> Values | float:
        return k * rotations(p, p) + bounded_count(k * p, limits.max_ratio)

    def variance_range(self, clusters: Gaussians, max_ratio: Values) -> tuple[Values, Values]:
        least, most = extremes(clusters.variances, clusters)
        return most / max_ratio, least * max_ratio

    def check(self, variances: np.ndarray, problem: Problem) -> None:
        super().check(variances, problem)
        max_ratio = float(problem.limits.max_ratio)
        if max_ratio > WIDEST_RATIO and variances.max() > WIDEST_RATIO / 2 * variances.min():
            raise ValueError(
                f"max_ratio={max_ratio:g} lets a cluster flatten beyond what float64 resolves. "
                f"Use a max_ratio of at most {WIDEST_RATIO:g}, with scale=True if columns differ "
                "in scale."
            )


class LowRank(BoundedEigenvalues):
    """Each cluster has `rank` long axes, and one variance along all the others."""

    def decompose(
        self, counts: Values, covariances: Values, limits: Limits
    ) -> tuple[Values, Values]:
        xp, (values, axes) = namespace(covariances), eigh(covariances)
        p = values.shape[-1]
        places = np.arange(p).reshape((1,) * counts.ndim + (p,))
        rest = places < xp.maximum(p - limits.rank, 1)[..., None, None]
        return xp.where(rest, values.mean(axis=-1, keepdims=True, where=rest), values), axes

    def n_parameters(self, k: Counts, p: int, limits: Limits) -> Values | float:
        rank = np.minimum(limits.rank, p - 1)
        return k * rotations(p, rank) + bounded_count(k * (rank + 1), limits.max_ratio)


def _capped(values: Values, limits: Limits) -> Values:
    """Each cluster's eigenvalues, with their own ratio bounded."""
    xp, bound = namespace(values), resolvable(limits.max_shape_ratio, values)
    alone = xp.ones_like(values[..., :1])
    return truncate_eigenvalues(values[..., None, :], alone, bound[..., None])[..., 0, :]


class BoundedDeterminants(Family):
    """The ratio of determinants is bounded, and that of each cluster's own eigenvalues."""

    bounds_shapes = True

    def variances(self, values: Values, counts: Values, limits: Limits) -> Values:
        xp, capped = namespace(values), _capped(values, limits)
        scales = xp.exp(xp.log(capped).mean(axis=-1, keepdims=True))
        allowed = xp.minimum(limits.max_ratio ** (1 / values.shape[-1]), WIDEST_RATIO)
        return capped / scales * truncate_eigenvalues(scales, counts, allowed)

    def n_parameters(self, k: Counts, p: int, limits: Limits) -> Values | float:
        shapes = k * (bounded_count(p, limits.max_shape_ratio) - 1)
        return k * rotations(p, p) + bounded_count(k, limits.max_ratio ** (1 / p)) + shapes

    def ratio(self, values: np.ndarray) -> float:
        return float(np.exp(np.ptp(np.log(values).sum(axis=-1))))

    def usual_shape_ratio(self, condition: float) -> float:
        return float(np.clip(_LONGER_THAN_TABLE * condition, _LEAST_SHAPE_RATIO, _MOST_SHAPE_RATIO))


class Pooled(Family):
    """All clusters have one covariance matrix."""

    ignores_units = bounds_shapes = True

    def decompose(
        self, counts: Values, covariances: Values, limits: Limits
    ) -> tuple[Values, Values]:
        xp, k = namespace(covariances), counts.shape[-1]
        shares = counts / counts.sum(axis=-1, keepdims=True)
        values, axes = eigh((shares[..., None, None] * covariances).sum(axis=-3, keepdims=True))
        return xp.repeat(values, k, -2), xp.repeat(axes, k, -3)

    def variances(self, values: Values, counts: Values, limits: Limits) -> Values:
        return namespace(values).broadcast_to(_capped(values[..., :1, :], limits), values.shape)

    def n_parameters(self, k: Counts, p: int, limits: Limits) -> Values | float:
        return rotations(p, p) + bounded_count(p, limits.max_shape_ratio)

    def usual_shape_ratio(self, condition: float) -> float:
        return _POOLED_SHAPE_RATIO
