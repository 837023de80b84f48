"""The range and scale on which to draw each variable of a table of histograms."""

from typing import NamedTuple

import numpy as np

from jhist._tables.frames import Name
from jhist.histograms import Histograms
from jhist.histograms.indexing import look_up
from jhist.plot import style
from jhist.plot.ticks import LINEAR, LOG, Scale

_UNITS = 2000  # enough to see the range of all
_TAIL = 0.02  # of each cell, and of the units, that may lie outside the bulk
_MARGIN, _PAD = 0.25, 0.02  # of the bulk: shown beyond it if there is data, and left empty
_LEVELS = np.array([0, _TAIL, *np.linspace(0.1, 0.9, 9), 1 - _TAIL, 1])
_NEAR_ZERO = 0.25  # the share of values that a log axis through zero draws about linearly


class Span(NamedTuple):
    low: float
    high: float
    scale: Scale = LINEAR

    @property
    def limits(self) -> tuple[float, float]:
        return self.low, self.high

    def grid(self, n_bins: int) -> np.ndarray:
        """Edges that are evenly spaced on the page."""
        low, high = self.scale.forward(self.limits)
        return self.scale.inverse(np.linspace(low, high, n_bins + 1))


def choice(
    names: np.ndarray, variables: Name, log: bool | Name = False
) -> tuple[np.ndarray, np.ndarray]:
    """The positions of the variables to draw, and which of them get a log axis."""
    columns = np.arange(len(names)) if variables is None else look_up(variables, names, "variable")
    if not len(columns):
        raise ValueError("variables is empty. Name at least one, or leave it out.")
    if log is None or isinstance(log, bool | np.bool_):
        return columns, np.full(len(columns), bool(log))
    return columns, np.isin(columns, look_up(log, names, "variable"))


def quantiles(h: Histograms) -> np.ndarray:
    """Of some units, as `span_of` takes them for each variable: (p, units, levels)."""
    return h[style.thinned(np.arange(len(h)), _UNITS)].quantile(_LEVELS).swapaxes(0, 1)


def log_scale(values: np.ndarray) -> Scale:
    """A log scale that also holds any zeros and negative numbers among the values."""
    if values.min() > 0:
        return LOG
    sizes = np.abs(values[values != 0])
    return Scale(float(np.quantile(sizes, _NEAR_ZERO)) if len(sizes) else 1.0)


def span_of(levels: np.ndarray, log: bool, whole: bool = False) -> Span:
    """Unless `whole`, it leaves out tails so long that they would hide the bulk."""
    levels = levels[~np.isnan(levels).any(axis=1)]
    if not len(levels):
        return Span(-0.5, 0.5)
    scale = log_scale(levels) if log else LINEAR
    places = scale.forward(levels)
    low, high = places.min(), places.max()
    if not whole:
        first, last = np.quantile(places[:, 1], _TAIL), np.quantile(places[:, -2], 1 - _TAIL)
        margin = _MARGIN * (last - first)
        low, high = max(first - margin, low), min(last + margin, high)
    pad = _PAD * (high - low) or 0.5
    low, high = scale.inverse([low - pad, high + pad])
    return Span(low, high, scale)


def spans(h: Histograms, logs: np.ndarray) -> list[Span]:
    return [span_of(levels, log) for levels, log in zip(quantiles(h), logs, strict=True)]
