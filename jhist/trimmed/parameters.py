"""The records that describe one solution. Leading axes, if any, index many solutions."""

from typing import NamedTuple

import numpy as np

from jhist._device.primitives import Values

SHAPE_RATIO = 1e10
"""R's bound on one cluster's eigenvalue ratio under the determinant constraint."""
USUAL_RANK = 3


class Limits(NamedTuple):
    """The numbers that constrain covariances. Each family reads those that it needs."""

    max_ratio: Values
    max_shape_ratio: Values = np.array(SHAPE_RATIO)
    rank: Values = np.array(float(USUAL_RANK))


class Problem(NamedTuple):
    """The choices that compile nothing. Clusters past `n_clusters` stay empty.

    With row weights, `n_kept` is the weight to keep. `blur` (p,) is the variance over which each
    column's cells are spread.
    """

    n_kept: Values
    n_clusters: Values
    limits: Limits
    blur: Values


class Moments(NamedTuple):
    """Clusters as their sufficient statistics, such as a start for `concentrate`.

    Attributes
    ----------
    counts : array of shape (k,)
        The clusters' sizes. In a start only their proportions matter, and 0 leaves one empty.
    means : array of shape (k, p)
        The clusters' means.
    covariances : array of shape (k, p, p)
        Diagonal and spherical families keep (k, 1, p), and trimmed k-means (k, 1, 1).

    Examples
    --------
    >>> spheres = np.stack([np.eye(2), np.eye(2)])
    >>> start = jhist.kernels.Moments(np.ones(2), np.array([[5.0, 5.0], [5.0, -5.0]]), spheres)
    >>> start.covariances.shape
    (2, 2, 2)
    """

    counts: Values
    means: Values
    covariances: Values


class Gaussians(NamedTuple):
    """Constrained clusters: covariance j is `axes[j] @ diag(variances[j]) @ axes[j].T`.

    `blur_costs` are what a row's log density loses on average when its cells are spread.
    """

    log_weights: Values
    means: Values
    variances: Values
    axes: Values
    binding: Values
    blur_costs: Values = np.zeros(())

    def chosen(self, order: Values) -> "Gaussians":
        """Some of one solution's clusters."""
        return Gaussians(*(part[order] if part.ndim else part for part in self))


class Start(NamedTuple):
    """A start between steps: the last clusters, their objective, and the moments that follow."""

    moments: Moments
    clusters: Gaussians
    objective: Values
    gain: Values
    threshold: Values
    steps: Values
