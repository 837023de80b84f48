"""Ticks and labels that find room when they are drawn, and so at any size of figure.

This file subclasses Matplotlib's classes, so others import it only inside functions.
"""

from collections.abc import Iterator, Sequence
from functools import lru_cache

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axis import Axis
from matplotlib.backend_bases import RendererBase
from matplotlib.font_manager import FontProperties
from matplotlib.text import Annotation, Text
from matplotlib.textpath import text_to_path
from matplotlib.ticker import AutoLocator, FixedLocator, Formatter, Locator
from matplotlib.transforms import Bbox

_GAP_ALONG, _LINE_HEIGHT = 0.7, 1.3  # in font sizes: between labels in a row, and in a stack
_MOST_LOG_TICKS = 9  # about as many as a linear axis gets
_MANTISSAS = (1, 2, 5), (1, 3), (1,)  # of round numbers, from the densest
_LEAST_ROUND = 3  # with fewer round numbers in view, a log axis is nearly linear
_NEAREST_ZERO = 0.5  # of the linear width: round numbers below it would crowd the zero
_PLAIN = 1e-4, 1e7  # numbers between these are written out in full
_DOWNWARD = 3  # times as dear as up: below an outlier lie the cut-off and the cluster
_BESIDE, _STEPS = 9, 8  # points between a dot and its name; lines that a name may move up or down


@lru_cache(maxsize=4096)
def text_width(text: str, size: float) -> float:
    """In points, of the longest line."""
    font, lines = FontProperties(size=size), text.split("\n")
    return max(text_to_path.get_text_width_height_descent(line, font, False)[0] for line in lines)


def _laid_out(axis: Axis, ticks: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The centres of the ticks' labels along the axis, and the room that they need, in points."""
    ax, label = axis.axes, axis.get_major_ticks(1)[0].label1
    horizontal, size = axis is ax.xaxis, float(label.get_fontsize())
    scale = axis.get_transform()
    ends = scale.transform(np.asarray(axis.get_view_interval()))
    pixels = ax.bbox.width if horizontal else ax.bbox.height
    centres = (scale.transform(ticks) - ends[0]) / np.diff(ends) * pixels * 72 / ax.figure.dpi
    texts = axis.get_major_formatter().format_ticks(list(ticks))
    if horizontal == (label.get_rotation() == 0):
        extents = np.array([text_width(text, size) + _GAP_ALONG * size for text in texts])
    else:
        extents = np.array([(text.count("\n") + 1) * _LINE_HEIGHT * size for text in texts])
    return centres, extents


def _have_room(axis: Axis, ticks: np.ndarray) -> bool:
    """Whether the labels of these rising ticks would stay apart."""
    if len(ticks) < 2:
        return True
    centres, extents = _laid_out(axis, ticks)
    return bool((np.abs(np.diff(centres)) >= (extents[1:] + extents[:-1]) / 2).all())


def _with_room(axis: Axis, ticks: Sequence[float]) -> list[float]:
    """Every tick, or every second, or third, ... Zero stays, if it is among them."""
    values = np.asarray(ticks, float)
    anchor = int(np.argmax(values == 0))
    for step in range(1, len(values)):
        if _have_room(axis, some := values[anchor % step :: step]):
            return list(some)
    return list(values[anchor : anchor + 1])


def _axis_of(locator: Locator) -> Axis:
    assert isinstance(locator.axis, Axis)
    return locator.axis


class NumberTicks(AutoLocator):
    """Matplotlib's own ticks, less any that its guess at their width lets collide."""

    def __call__(self) -> list[float]:
        axis = _axis_of(self)
        low, high = sorted(axis.get_view_interval())
        slack = 1e-9 * (high - low)
        inside = [tick for tick in super().__call__() if low - slack <= tick <= high + slack]
        return _with_room(axis, inside)


class NameTicks(FixedLocator):
    """As many of the given ticks as have room: evenly, or those of highest `priority`."""

    def __init__(self, places: list[float], priority: np.ndarray | None) -> None:
        super().__init__(places)
        self.priority = priority

    def __call__(self) -> list[float]:
        axis, places = _axis_of(self), super().__call__()
        if self.priority is None:
            return _with_room(axis, places)
        values = np.asarray(places)
        centres, extents = _laid_out(axis, values)
        free, chosen = np.ones(len(values), bool), []
        for i in np.argsort(-self.priority, kind="stable"):
            if free[i]:
                chosen.append(values[i])
                free &= np.abs(centres - centres[i]) >= (extents + extents[i]) / 2
        return sorted(chosen)


class LogLabels(Formatter):
    """Numbers in full or, if any would be long, all with exponents."""

    exponents = False

    def set_locs(self, locs: list[float]) -> None:
        self.exponents = any(tick and not _PLAIN[0] <= abs(tick) < _PLAIN[1] for tick in locs)

    def __call__(self, x: float, pos: int | None = None) -> str:
        if self.exponents and x:
            text = np.format_float_scientific(x, 6, trim="-", exp_digits=1).replace("+", "")
        else:
            text = f"{x:,.10g}"
        return self.fix_minus(text)


class LogTicks(NumberTicks):
    """Round numbers on a log axis, or on one that is linear within `width` of zero."""

    def __init__(self, width: float) -> None:
        super().__init__()
        self.width = width

    def _choices(self, low: float, high: float) -> Iterator[np.ndarray]:
        least, most = _NEAREST_ZERO * self.width or low, max(abs(low), abs(high), self.width)
        powers = np.arange(np.floor(np.log10(least)), np.ceil(np.log10(most)) + 1)
        spacings = [(mantissas, 1) for mantissas in _MANTISSAS]
        spacings += [((1,), step) for step in range(2, len(powers) + 1)]
        for mantissas, step in spacings:
            sizes = np.outer(10 ** powers[::step], mantissas).ravel()
            sizes = sizes[sizes >= least]
            ticks = np.concatenate([-sizes[::-1], [0], sizes])
            yield ticks[(low <= ticks) & (ticks <= high)]

    def __call__(self) -> list[float]:
        axis = _axis_of(self)
        choices = list(self._choices(*sorted(axis.get_view_interval())))
        if len(choices[0]) < _LEAST_ROUND:
            return super().__call__()
        for ticks in choices:
            if len(ticks) <= _MOST_LOG_TICKS and _have_room(axis, ticks):
                return list(ticks)
        return _with_room(axis, list(choices[-1]))


class Names(Artist):
    """Moves each of some labels to the nearest free place beside its point. It draws nothing.

    The first labels choose first, and one that finds no place is hidden. They keep off the
    `others` points (m, 2) where they can.
    """

    def __init__(self, labels: list[Annotation], others: np.ndarray) -> None:
        super().__init__()
        self.labels, self.others = labels, others
        self.set(zorder=0, in_layout=False)

    def draw(self, renderer: RendererBase) -> None:
        assert self.axes is not None
        radius = np.asarray(renderer.points_to_pixels(_BESIDE / 2))
        dots = [self.axes.transData.transform(label.xy) for label in self.labels]
        taken = [Bbox(np.array([dot - radius, dot + radius])) for dot in dots]
        if legend := self.axes.get_legend():
            taken.append(legend.get_window_extent(renderer))
        others = [
            Bbox(np.array([dot - radius / 2, dot + radius / 2]))
            for dot in self.axes.transData.transform(self.others)
        ]
        for label in self.labels:
            label.set_visible(True)
            box = self._place(label, renderer, taken + others) or self._place(
                label, renderer, taken
            )
            label.set_visible(box is not None)
            taken += [box] if box else []

    def _place(self, label: Annotation, renderer: RendererBase, taken: list[Bbox]) -> Bbox | None:
        """Leave the label in the first free place, and give its extent there."""
        assert self.axes is not None
        for box in self._places(label, renderer):
            inside = all(self.axes.bbox.contains(*corner) for corner in box.get_points())
            if inside and not box.count_overlaps(taken):
                return box
        return None

    @staticmethod
    def _places(label: Annotation, renderer: RendererBase) -> Iterator[Bbox]:
        """Move the label to each place in turn, and give its extent there."""
        line = _LINE_HEIGHT * float(label.get_fontsize())
        for lines in sorted(range(-_STEPS, _STEPS + 1), key=lambda up: max(up, -_DOWNWARD * up)):
            for side, alignment in (1, "left"), (-1, "right"):
                label.set(position=(side * _BESIDE, lines * line), ha=alignment)
                label.update_positions(renderer)
                # Without its leader, which an annotation's own extent includes.
                yield Text.get_window_extent(label, renderer).padded(1)
