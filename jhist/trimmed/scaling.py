"""Robust centres and spreads, and the standard units that a fit works in."""

from typing import NamedTuple

import numpy as np

from jhist._device.primitives import Values, each, namespace, sort
from jhist._device.programs import portable

FARTHEST = 1e100
"""Standardised values are clipped here, so that their squares stay finite."""

_NORMAL_DEVIATIONS = 1.4826  # in one median absolute deviation
_LEAST_SHARE = 0.01  # of a variable's spread; a coordinate that varies less may be only rounding


class Standard(NamedTuple):
    """The fit works on (x - centre) / unit."""

    centre: Values
    unit: Values

    def apply(self, x: Values) -> Values:
        with np.errstate(over="ignore"):
            return ((x - self.centre) / self.unit).clip(-FARTHEST, FARTHEST)


def _sorted_columns(x: Values) -> Values:
    """As rows, (p, n)."""
    return np.sort(x.T) if namespace(x) is np else each(sort, x.T)


def _middles(ordered: Values, first: Values | int = 0) -> Values:
    """The median of each sorted row, from its entry `first` on."""
    rows, last = namespace(ordered).arange(len(ordered)), ordered.shape[1] - 1
    return ordered[rows, (first + last) // 2] / 2 + ordered[rows, (first + last + 1) // 2] / 2


def medians(x: Values) -> Values:
    return _middles(_sorted_columns(x))


def robust_spread(offsets: Values) -> Values:
    """By column, the median absolute offset scaled as a normal deviation; 1 if all are 0.

    Where most offsets are 0, the median is that of the others.
    """
    xp, sizes = namespace(offsets), _sorted_columns(namespace(offsets).abs(offsets))
    usual = _middles(sizes)
    zeros = xp.minimum((sizes == 0).sum(axis=1), len(offsets) - 1)
    spreads = _NORMAL_DEVIATIONS * xp.where(usual > 0, usual, _middles(sizes, zeros))
    return xp.where(spreads > 0, spreads, 1)


@portable("p")
def median_spreads(x: Values, p: int) -> Values:
    """The robust spread of each of p variables, whose columns lie side by side."""
    offsets = (x - medians(x)).reshape(len(x), p, -1)
    if offsets.shape[2] == 1:
        return robust_spread(offsets[..., 0])
    return robust_spread(namespace(x).linalg.norm(offsets, axis=2))


@portable("n_terms")
def coordinate_spreads(x: Values, n_terms: int) -> Values:
    """The robust spread of each coordinate, kept from magnifying one that is only rounding."""
    xp, offsets = namespace(x), namespace(x).abs(x - medians(x))
    whole = robust_spread(offsets.reshape(len(x), -1, n_terms).max(axis=2))
    return xp.maximum(
        _NORMAL_DEVIATIONS * medians(offsets), _LEAST_SHARE * xp.repeat(whole, n_terms)
    )
