"""Tick labels that never collide, and linear or logarithmic axes of values."""

from collections.abc import Iterable
from functools import partial
from typing import NamedTuple

import numpy as np
from matplotlib.axis import Axis
from matplotlib.ticker import FuncFormatter, NullLocator
from numpy.typing import ArrayLike

from jhist.plot.fitting import LogLabels, LogTicks, NameTicks, NumberTicks, text_width

_SMALL = 8.5  # points: Matplotlib's "small", rounded up
_ROW_FILL = 0.85  # of an axis, that names may cover before they are turned upright


def of_numbers(*axes: Axis) -> None:
    """Ticks for linear axes."""
    for axis in axes:
        axis.set_major_locator(NumberTicks())


def _text_at(texts: dict[float, str], place: float, _: object) -> str:
    """Not a lambda, so that figures pickle."""
    return texts.get(place, "")


def of_names(
    axis: Axis,
    places: ArrayLike,
    texts: Iterable[str],
    turn: bool = False,
    priority: np.ndarray | None = None,
) -> None:
    """As many of the texts as have room: evenly, or those of highest `priority`.

    With `turn`, they stand upright if they are crowded.
    """
    at = dict(zip(np.asarray(places, float).tolist(), texts, strict=True))
    axis.set_major_locator(NameTicks(list(at), priority))
    axis.set_major_formatter(FuncFormatter(partial(_text_at, at)))
    axis.set_tick_params(labelsize="small")
    if turn:
        needed = len(at) * max(text_width(text, _SMALL) for text in at.values())
        crowded = needed > _ROW_FILL * axis.axes.bbox.width * 72 / axis.axes.figure.dpi
        axis.set_tick_params(labelrotation=90 if crowded else 0)


class Scale(NamedTuple):
    """An axis that is linear within about `width` of zero, and logarithmic beyond.

    So an infinite width makes it linear, and a width of 0 a true log axis.
    """

    width: float = np.inf

    def forward(self, values: ArrayLike) -> np.ndarray:
        """Values as positions, which are evenly spaced on the page."""
        values = np.asarray(values, float)
        if self.width == np.inf:
            return values
        return np.arcsinh(values / self.width) if self.width else np.log(values)

    def inverse(self, positions: ArrayLike) -> np.ndarray:
        positions = np.asarray(positions, float)
        if self.width == np.inf:
            return positions
        return self.width * np.sinh(positions) if self.width else np.exp(positions)

    def apply(self, axis: Axis) -> None:
        if self.width == np.inf:
            of_numbers(axis)
            return
        set_scale = axis.axes.set_xscale if axis is axis.axes.xaxis else axis.axes.set_yscale
        if self.width:
            set_scale("asinh", linear_width=self.width)
        else:
            set_scale("log")
        axis.set_major_locator(LogTicks(self.width))
        axis.set_major_formatter(LogLabels())
        axis.set_minor_locator(NullLocator())


LINEAR, LOG = Scale(), Scale(0)
