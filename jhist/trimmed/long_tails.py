"""Finding the variables whose far tails would decide the distances between units."""

import numpy as np

from jhist._device.chunks import evenly_spaced
from jhist.histograms import Histograms
from jhist.histograms.cells import centres_and_widths
from jhist.histograms.transforms import Compression
from jhist.trimmed.processes import common_median

_MOST_UNITS = 512
_FAR = 0.99
_LONG = 16.0  # median offsets; that quantile is 3.8 for a normal variable, and 8 for an exponential
_WIDTH = 1.5  # median offsets, within which values hardly move: one normal deviation


def compression_of(h: Histograms, shared: bool) -> Compression | None:
    """For the variables of plain numbers whose pooled distributions have long tails, if any has."""
    found = np.array([np.zeros(h.shape[1]), np.full(h.shape[1], np.inf)])
    edges, masses = h.cells(evenly_spaced(len(h), _MOST_UNITS))
    for j in [j for j, levels in enumerate(h.kinds) if levels is None]:
        held = masses[:, j] > 0
        values, weights = centres_and_widths(edges[:, j])[0][held], masses[:, j][held]
        if not held.any():
            continue
        centre = np.quantile(values, 0.5, weights=weights, method="inverted_cdf")
        if (apart := values != centre).any():
            offsets, levels = abs(values[apart] - centre), [0.5, _FAR]
            usual, far = np.quantile(offsets, levels, weights=weights[apart], method="inverted_cdf")
            found[:, j] = centre, _WIDTH * usual if far > _LONG * usual else np.inf
    centres, widths = common_median(found, shared)
    return Compression(centres, widths) if (widths < np.inf).any() else None
