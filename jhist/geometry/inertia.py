"""The inertia of groups of histograms about their Wasserstein barycentres."""

import numpy as np

from jhist._device.primitives import Values
from jhist._device.programs import portable
from jhist._device.sharding import gather
from jhist._device.transfer import fetch
from jhist.geometry.averages import Averages, averages
from jhist.geometry.distances import Centres
from jhist.geometry.groups import Groups, group_moments, group_numbers, group_weights, weighted_sums
from jhist.geometry.shares import pooled_shares
from jhist.histograms import Histograms
from jhist.histograms.legendre import Projection, by_variable

ROUNDING = 1e-24
"""As a share of the cells' variance, the inertia that cells which differ by rounding can show."""

_SAFE_REMAINDER = 1e-6  # of the variances; an inertia that subtraction leaves under it is measured
_LEFT_OUT_SAMPLE = 4096  # units whose barycentre is as smooth as the whole table's
_MOST_CORRECTION = 0.01  # of the inertia; a sample that is further off is not typical


@portable()
def _spreads(
    groups: Groups, weights: Values | None, means: Values, variances: Values, centres: Values
) -> tuple[Values, Values]:
    """Each group's sums of the squared gaps from its centre's mean, and of the variances."""
    offsets = means[groups.members] - centres[_labels_of(groups)]
    own = variances[groups.members]
    return weighted_sums(groups, weights, offsets**2), weighted_sums(groups, weights, own)


@portable()
def _labels_of(groups: Groups) -> Values:
    return group_numbers(groups.sizes, len(groups.members))[0]


_summed = portable()(weighted_sums)


def inertia_about(
    centres: Averages,
    h: Histograms,
    groups: Groups,
    weights: Values | None = None,
    shared: bool = False,
) -> np.ndarray:
    """Each group's weighted sum of squared distances to its barycentre, by variable (k, p).

    That is the units' variances less the barycentre's, unless a tail that they share swamps it.
    No cell may be missing.
    """
    moments = h.store.means.resident, h.store.variances.resident
    sums = *_spreads(groups, weights, *moments, centres.means), group_weights(groups, weights)
    position, variances, totals, sizes = (
        np.asarray(part).sum(axis=0) for part in gather((*sums, groups.sizes), shared)
    )
    several = sizes[:, None] > 1
    inertia = several * (position + np.maximum(variances - totals[:, None] * centres.variances, 0))
    swamped = inertia.sum(axis=0) < _SAFE_REMAINDER * (several * variances).sum(axis=0)
    if (swamped := swamped & (h.category_counts == 0)).any():
        inertia[:, swamped] = several * _measured(h[:, swamped], groups, weights, shared)
    for j in np.flatnonzero(h.category_counts).tolist():
        inertia[:, j] = pooled_shares(h, j, groups, weights, shared).inertia
    return inertia


def _measured(h: Histograms, groups: Groups, weights: Values | None, shared: bool) -> np.ndarray:
    centres = Centres(averages(h, groups, weights, shared=shared).table(h))
    squares = centres.by_variable(h, groups.members, _labels_of(groups))
    return np.asarray(gather(_summed(groups, weights, squares), shared)).sum(axis=0)


def exact_inertia(
    h: Histograms, groups: Groups, weights: Values | None = None, shared: bool = False
) -> np.ndarray:
    """As `inertia_about`, where the barycentres themselves are not wanted."""
    centres = averages(h, groups, weights, thinned_bins=0, shared=shared)
    return inertia_about(centres, h, groups, weights, shared)


def inertia_left_out(
    h: Histograms,
    projection: Projection,
    widths: np.ndarray,
    everyone: Groups,
    weights: Values | None = None,
) -> np.ndarray:
    """By variable, the inertia of one group beyond its coordinates, for a total weight of 1.

    That is the mean residual less the barycentre's, which a sample of a large table supplies.
    """

    def inertia_of(some: Groups) -> tuple[np.ndarray, np.ndarray]:
        """In all, and beyond the coordinates."""
        seen = np.asarray(fetch(group_moments(some, weights, projection.coordinates)[1]))
        whole, total = exact_inertia(h, some, weights)[0], group_weights(some, weights)
        return whole / total, (whole - by_variable(seen[0], widths)) / total

    sample = everyone.sample(_LEFT_OUT_SAMPLE)
    whole, unseen = inertia_of(sample)
    if sample.sizes[0] == everyone.sizes[0]:
        return np.maximum(unseen, 0)
    of_sample, of_all = (
        fetch(group_moments(some, weights, projection.residuals)[0])[0]
        for some in (sample, everyone)
    )
    doubt = abs(of_all - of_sample) + _SAFE_REMAINDER**2 * of_all
    if doubt.sum() > _MOST_CORRECTION * whole.sum():
        return np.maximum(inertia_of(everyone)[1], 0)
    return np.maximum(unseen + of_all - of_sample, 0)
