"""The records that describe one solution. Leading axes, if any, index many solutions."""

from typing import NamedTuple

from jhist._device.primitives import Values


class Problem(NamedTuple):
    """The choices that compile nothing. Clusters past `n_clusters` stay empty."""

    n_kept: Values
    n_clusters: Values
    max_ratio: Values


class Moments(NamedTuple):
    """Sufficient statistics: `counts` (k,), `means` (k, p) and `covariances` (k, p, p).

    Trimmed k-means keeps only each cluster's mean variance, as (k, 1, 1).
    """

    counts: Values
    means: Values
    covariances: Values


class Gaussians(NamedTuple):
    """Constrained clusters: covariance j is `axes[j] @ diag(variances[j]) @ axes[j].T`."""

    log_weights: Values
    means: Values
    variances: Values
    axes: Values
    binding: Values


class Start(NamedTuple):
    """A start between steps: the last clusters, their objective, and the moments that follow."""

    moments: Moments
    clusters: Gaussians
    objective: Values
    gain: Values
    threshold: Values
    steps: Values
