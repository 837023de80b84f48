"""Variables of a few values or categories, which are drawn as bars of their shares."""

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from jhist.histograms import Histograms
from jhist.plot import style

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_POINTS = 40  # beyond which points read better as a density
_MOST_NAMES, _NAME_LENGTH, _LEVEL_CHARACTERS = 12, 14, 24
_FILL, _THINNEST = 0.8, 0.012  # of the least gap between bars, and of their whole range


class Bars(NamedTuple):
    """Each unit's `shares` (n, m) at m `places`, which may have `names`. NaN if it is missing."""

    places: np.ndarray
    shares: np.ndarray
    names: tuple[str, ...] = ()

    @staticmethod
    def of(h: Histograms, j: int) -> "Bars | None":
        """None for a variable that is not of this kind."""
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
        return Bars(places, shares, names if len(names) == len(places) else ())

    @property
    def width(self) -> float:
        gaps = np.diff(self.places)
        return max(_FILL * gaps.min(), _THINNEST * gaps.sum()) if len(gaps) else _FILL

    def label(self, ax: "Axes") -> None:
        ax.set_xlim(self.places[0] - self.width, self.places[-1] + self.width)
        if self.names:
            step = -(-len(self.names) // _MOST_NAMES)
            texts = [_shortened(name) for name in self.names[::step]]
            crowded = len(texts) * max(map(len, texts)) > _LEVEL_CHARACTERS
            look: dict[str, Any] = (
                {"rotation": 45, "ha": "right", "rotation_mode": "anchor"} if crowded else {}
            )
            ax.set_xticks(self.places[::step], map(style.literal, texts), size="small", **look)
        elif (self.places % 1 == 0).all():
            ax.locator_params(axis="x", integer=True)


def _shortened(name: str) -> str:
    return name if len(name) <= _NAME_LENGTH else name[: _NAME_LENGTH - 1] + "…"


def mean_shares(shares: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
    """Of the units that have the variable."""
    return np.ma.filled(np.ma.average(np.ma.masked_invalid(shares), 0, weights), np.nan)
