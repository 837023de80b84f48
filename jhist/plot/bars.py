"""Variables of a few values or categories, which are drawn as bars of their shares."""

from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes

from jhist.histograms import Histograms
from jhist.plot import style, ticks
from jhist.plot.spans import log_scale

_MOST_POINTS = 40  # beyond which points read better as a density
_NAME_LENGTH = 16  # characters: longer names, upright, would be taller than their bars
_FILL, _THINNEST = 0.8, 0.012  # of the least gap between bars, and of their whole range


class Bars(NamedTuple):
    """Each unit's `shares` (n, m) at m `places`, which may have `names`. NaN if it is missing."""

    places: np.ndarray
    shares: np.ndarray
    names: tuple[str, ...] = ()
    scale: ticks.Scale = ticks.LINEAR

    @staticmethod
    def of(h: Histograms, j: int, log: bool = False) -> "Bars | None":
        """None for a variable that is not of this kind. Named levels have no log axis."""
        one, levels = h[:, j], h.kinds[j]
        edges, masses = (part[:, 0] for part in one.cells())
        masses = np.where(one.missing, np.nan, masses)
        names = levels.names if levels else ()
        if one.category_counts[0]:
            return Bars(np.arange(len(names)), masses[:, : len(names)], names)
        units, bins = np.nonzero(masses > 0)
        values = edges[units, bins]
        places = np.union1d(values, np.arange(len(names)))
        if (edges[units, bins + 1] > values).any() or not 0 < len(places) <= max(
            _MOST_POINTS, len(names)
        ):
            return None
        shares = np.where(one.missing, np.nan, np.zeros(len(places)))
        np.add.at(shares, (units, np.searchsorted(places, values)), masses[units, bins])
        if len(names) == len(places):
            return Bars(places, shares, names)
        return Bars(places, shares, scale=log_scale(places) if log else ticks.LINEAR)

    @property
    def width(self) -> float:
        """Of a bar, in the scale's positions."""
        gaps = np.diff(self.scale.forward(self.places))
        return max(_FILL * gaps.min(), _THINNEST * gaps.sum()) if len(gaps) else _FILL

    def draw(
        self, ax: Axes, shares: np.ndarray, colour: str, slot: int = 0, n_slots: int = 1
    ) -> None:
        """One of several sets of bars that stand side by side."""
        width = self.width / n_slots
        starts = self.scale.forward(self.places) + (slot - n_slots / 2) * width
        left, right = self.scale.inverse([starts, starts + width])
        ax.bar(left, np.nan_to_num(shares), right - left, align="edge", color=colour)

    def label(self, ax: Axes) -> None:
        self.scale.apply(ax.xaxis)
        first, last = self.scale.forward(self.places[[0, -1]])
        ax.set_xlim(*self.scale.inverse([first - self.width, last + self.width]))
        if self.names:
            texts = [style.shortened(name, _NAME_LENGTH) for name in self.names]
            # If not all have room, the tallest bars are those that a reader asks about.
            tallest = np.nan_to_num(self.shares).max(axis=0)
            ticks.of_names(ax.xaxis, self.places, texts, turn=True, priority=tallest)
        elif (self.places % 1 == 0).all():
            ax.locator_params(axis="x", integer=True)


def mean_shares(shares: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
    """Of the units that have the variable."""
    return np.ma.filled(np.ma.average(np.ma.masked_invalid(shares), 0, weights), np.nan)
