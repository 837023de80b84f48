"""Telling densities from counts and masses, however they were rounded."""

from collections.abc import Callable

import numpy as np

_EXACT = 1e-6  # an area this near 1 is no chance
_THREE_FIGURES, _MOST_ROUNDING = 0.006, 0.25  # what rounding may add to an area
_MOST_DECIMALS, _LOOKED_AT = 6, 10_000


def as_masses(
    cell: np.ndarray,
    widths: np.ndarray,
    weights: np.ndarray,
    density: bool | None,
    name: Callable[[int], str],
) -> np.ndarray:
    """The weights of some cells' bins. Densities are refused unless `density` is given."""
    if density is not None:
        if density and (points := (widths == 0) & (weights > 0)).any():
            raise ValueError(f"{name(cell[points.argmax()])}: a single value has no density.")
        return weights * widths if density else weights
    some = weights[:_LOOKED_AT]
    places = (d for d in range(_MOST_DECIMALS) if np.allclose(some, some.round(d), 1e-6, 0))
    half_digit = 10.0 ** -next(places, np.inf) / 2
    if half_digit == 0.5:
        return weights

    def sum_held(values: np.ndarray | int) -> np.ndarray:
        return np.bincount(cell, values * (weights > 0))

    totals, areas, spans = sum_held(weights), sum_held(weights * widths), sum_held(widths)
    squares, held = sum_held(widths**2), sum_held(1)
    # In bins of one width, densities are as good as counts.
    telling = squares * held > spans**2 * (1 + _EXACT)
    errors = abs(areas - 1)
    rounding = np.minimum(_THREE_FIGURES + half_digit * spans, _MOST_ROUNDING)
    dense = telling & (errors <= rounding) & (errors < abs(totals - 1) - _EXACT)
    dense &= (abs(totals - 1) > half_digit * held + _EXACT) | (errors < _EXACT)
    if (dense & (errors < _EXACT)).any() or 2 * dense.sum() > telling.sum():
        raise ValueError(
            f"{name(int(dense.argmax()))}: these look like densities, since their area is 1. Pass "
            "density=True to read them so, or density=False if they are counts or masses."
        )
    return weights
