"""Unordered categories as points: a cell is its shares, and a group's centre is their mean."""

from typing import NamedTuple

import numpy as np

from jhist._device.primitives import Values
from jhist._device.programs import portable
from jhist._device.sharding import gather
from jhist.geometry.groups import Groups, group_moments, group_weights
from jhist.histograms import Histograms
from jhist.histograms.cells import Bins


@portable("j", "count")
def _shares(bins: Bins, j: int, count: int) -> Values:
    return bins.weights[:, j, :count] / bins.counts[:, j, None]


def shares_of(h: Histograms, j: int) -> Values:
    """(n, categories), for variable j."""
    count = int(h.category_counts[j])
    return h.store.map(lambda bins: _shares(bins, j, count))


class Pooled(NamedTuple):
    """Each group's mean `shares` (k, categories), and its `inertia` about them."""

    shares: np.ndarray
    inertia: np.ndarray


def pooled_shares(
    h: Histograms, j: int, groups: Groups, weights: Values | None, shared: bool
) -> Pooled:
    own = *group_moments(groups, weights, shares_of(h, j)), group_weights(groups, weights)[:, None]
    means, squares, totals = map(np.asarray, gather(own, shared))
    whole = totals.sum(axis=0)
    shares = (totals * means).sum(axis=0) / np.where(whole > 0, whole, 1)
    return Pooled(shares, (squares + totals * (means - shares) ** 2).sum(axis=(0, 2)))
