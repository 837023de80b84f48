"""What the summary of a tree says about its clusters."""

import numpy as np

from jhist._device.transfer import fetch
from jhist.diagnosis import doubts
from jhist.diagnosis.profiles import Profile, of_barycentres, of_columns
from jhist.divisive.units import Units
from jhist.geometry.averages import averages
from jhist.geometry.groups import Groups, group_moments, group_weights
from jhist.histograms import Histograms

_SLIGHT_GAIN = 0.02  # of the inertia
_WEAK = 0.25  # of the inertia explained; cutting two round dimensions in half explains more


def profiles_of(units: Units, groups: Groups, names: np.ndarray) -> tuple[list[Profile], list[str]]:
    """And for an ordinary table, any doubt that its clusters are apart."""
    if units.precomputed:
        return [], []
    weights = units.weights.resident
    if isinstance(units.data, Histograms):
        return of_barycentres(averages(units.data, groups, weights).table(units.data)), []
    means, squares = map(np.asarray, fetch(group_moments(groups, weights, units.data.resident)))
    variances, factors = squares / group_weights(groups, weights)[:, None], units.variable_weights
    touching = doubts.touching_clusters(means * np.sqrt(factors), variances * factors)
    return of_columns(names, means, np.sqrt(variances)), touching


def weak_splits(explained: np.ndarray) -> list[str]:
    """From the shares of the inertia that 1, 2, ... clusters explain."""
    k = len(explained)
    if k > 1 and explained[-1] < _WEAK:
        return [f"The clusters leave {1 - explained[-1]:.0%} of the inertia unexplained."]
    if k > 1 and (gain := explained[-1] - explained[-2]) < _SLIGHT_GAIN:
        return [
            f"The last split explains only {gain:.1%}, so fewer clusters may do. See validity()."
        ]
    return []
