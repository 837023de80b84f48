"""Two ways to get log densities and moments from a block of rows, stored (p, m).

`Lifted` maps each row to [1, x, upper triangle of xxᵀ], after which both are one matrix product
for all starts and clusters. `Centred` subtracts each cluster's mean first: it is slower, but
keeps its digits when clusters are tight and far apart, and its memory when p is large.
"""

import math
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jhist.trimmed.constraints import Gaussians, Model, Moments

# Adds a function of (features, memberships) over all blocks and devices.
Summation = Callable[[Callable[[Array, Array], Any]], Any]


def log_peaks(clusters: Gaussians, model: Model) -> Float[Array, " k"]:
    """log D_j at each cluster's own mean, from NumPy or JAX arrays."""
    if model.spherical:
        return clusters.log_weights
    xp = clusters.variances.__array_namespace__()
    return clusters.log_weights - xp.log(2 * math.pi * clusters.variances).sum(axis=-1) / 2


def squared_distances(
    x: Float[Array, "p m"], clusters: Gaussians, model: Model
) -> Float[Array, "k m"]:
    """Squared Mahalanobis distances to each cluster."""
    offsets = x[None] - clusters.means[:, :, None]
    if not model.spherical:
        offsets = (clusters.axes / jnp.sqrt(clusters.variances)[:, None, :]).mT @ offsets
    return jnp.einsum("kpm,kpm->km", offsets, offsets)


def _divisor(counts: Array) -> Array:
    return jnp.where(counts > 0, counts, 1)[:, None]


class Centred:
    @staticmethod
    def features(x: Array, model: Model) -> Array:
        return x

    @staticmethod
    def log_densities(clusters: Gaussians, model: Model) -> Callable[[Array], Array]:
        peaks = log_peaks(clusters, model)[:, None]
        return lambda x: peaks - squared_distances(x, clusters, model) / 2

    @staticmethod
    def moments(add_up: Summation, p: int, model: Model) -> Moments:
        counts, sums = add_up(lambda x, member: (member.sum(axis=1), member @ x.T))
        means = sums / _divisor(counts)

        def scatter(x: Array, member: Array) -> Array:
            offsets = x[None] - means[:, :, None]
            if model.spherical:
                return (member * (offsets * offsets).mean(axis=1)).sum(axis=1)[:, None, None]
            return (offsets * member[:, None, :]) @ offsets.mT

        return Moments(counts, means, add_up(scatter) / _divisor(counts)[..., None])


class Lifted:
    @staticmethod
    def features(x: Array, model: Model) -> Array:
        if model.spherical:
            return jnp.concatenate([jnp.ones_like(x[:1]), x, (x * x).sum(axis=0, keepdims=True)])
        padded = jnp.concatenate([jnp.ones_like(x[:1]), x])
        i, j = np.triu_indices(len(padded))
        return padded[i] * padded[j]

    @staticmethod
    def log_densities(clusters: Gaussians, model: Model) -> Callable[[Array], Array]:
        means = clusters.means
        if model.spherical:
            linear, quadratic = means, jnp.full_like(means[:, :1], -0.5)
        else:
            precisions = (clusters.axes / clusters.variances[:, None, :]) @ clusters.axes.mT
            i, j = np.triu_indices(means.shape[1])
            linear = (precisions * means[:, None, :]).sum(axis=2)
            quadratic = precisions[:, i, j] * np.where(i == j, -0.5, -1).astype(means.dtype)[None]
        constant = log_peaks(clusters, model) - (linear * means).sum(axis=1) / 2
        coefficients = jnp.concatenate([constant[:, None], linear, quadratic], axis=1)
        return lambda features: coefficients @ features

    @staticmethod
    def moments(add_up: Summation, p: int, model: Model) -> Moments:
        sums = add_up(lambda features, member: member @ features.T)
        counts = sums[:, 0]
        averages = sums / _divisor(counts)
        means = averages[:, 1 : p + 1]
        if model.spherical:
            variances = jnp.maximum(averages[:, -1] - (means * means).sum(axis=1), 0) / p
            return Moments(counts, means, variances[:, None, None])
        places = np.zeros((p, p), np.int32)
        places[np.triu_indices(p)] = np.arange(p + 1, sums.shape[1])
        products = averages[:, np.maximum(places, places.T)]
        return Moments(counts, means, products - means[:, :, None] * means[:, None, :])
