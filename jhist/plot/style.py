"""Colours, labels and axes that all plots share."""

__lazy_modules__ = ["matplotlib.pyplot"]

import textwrap
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from sklearn.utils.validation import check_is_fitted

from jhist._tables.frames import Name, Table, as_text
from jhist.geometry.groups import groups_of

type AxesLike = Any
"""One axes, an array or list of them, or None for new ones."""

# Okabe and Ito's palette, then colours from Tol's muted one: both suit colour-blind readers.
_COLOURS = (
    "#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00",
    "#332288", "#999933", "#882255", "#44AA99", "#DDCC77", "#AA4499",
)  # fmt: skip
TRIMMED = "#444444"
MOST_PANELS = 144
MOST_IN_LEGEND = 13
_NAME_LENGTH = 22  # characters that fit across a small panel
_TITLE_LINES = 3  # beyond which a title would crowd out its panel


def colour(label: int) -> str:
    return TRIMMED if label < 0 else _COLOURS[label % len(_COLOURS)]


def cluster_name(label: int) -> str:
    return "trimmed" if label < 0 else f"cluster {label}"


def counted(label: int, size: int) -> str:
    return f"{cluster_name(label)} ({size:,})"


def literal(text: object) -> str:
    """The user's text, safe from being read as mathematics."""
    return str(text).replace("$", r"\$")


def shortened(name: Name, most: int = _NAME_LENGTH) -> str:
    """A name on one line. It loses its middle, since long names often start alike."""
    text = " ".join(as_text(name).split())
    if len(text) > most:
        text = text[: most // 2] + "…" + text[len(text) - (most - 1) // 2 :]
    return literal(text)


def wrapped(name: Name, width: int = _NAME_LENGTH) -> str:
    """A name on a few lines."""
    lines = textwrap.wrap(as_text(name), width)
    if len(lines) > _TITLE_LINES:
        lines = [*lines[: _TITLE_LINES - 1], "…" + lines[-1]]
    return literal("\n".join(lines))


def row_names(names: Table | None, rows: np.ndarray) -> list[str]:
    """Of some rows, from a pandas index or the units' names, or else their numbers."""
    return [shortened(row if names is None else names[row]) for row in rows.tolist()]


def require(given: object, kind: type | tuple[type, ...], description: str) -> None:
    if not isinstance(given, kind):
        raise TypeError(f"This plot is of {description}, got {type(given).__name__}.")
    if hasattr(given, "fit"):
        check_is_fitted(given)


def axes_grid(
    ax: AxesLike,
    rows: int,
    columns: int,
    size: tuple[float, float],
    margins: tuple[float, float] = (0.6, 0.5),
    **shared: Any,
) -> np.ndarray:
    """The caller's axes as a (rows, columns) array, or new ones, each of the given size."""
    if ax is not None:
        given = np.asarray(ax, dtype=object)
        if given.size != rows * columns:
            raise ValueError(f"This plot needs {rows} × {columns} axes, got {given.size}.")
        return given.reshape(rows, columns)
    if rows * columns > MOST_PANELS:
        raise ValueError(
            f"{rows} × {columns} panels would be unreadable. Select at most {MOST_PANELS}, through "
            "fewer units, clusters or variables."
        )
    figsize = size[0] * columns + margins[0], size[1] * rows + margins[1]
    _, grid = plt.subplots(
        rows, columns, figsize=figsize, squeeze=False, layout="constrained", **shared
    )
    for one in grid.flat:
        one.spines[["top", "right"]].set_visible(False)
    return grid


def one_axes(ax: AxesLike, size: tuple[float, float] = (5.8, 4.2)) -> Axes:
    return axes_grid(ax, 1, 1, size)[0, 0]


def legend(ax: Axes, **options: Any) -> None:
    if 0 < len(ax.get_legend_handles_labels()[1]) <= MOST_IN_LEGEND:
        ax.legend(fontsize="small", framealpha=0.8, **options)


def members_by_label(labels: np.ndarray) -> list[np.ndarray]:
    """The rows under each label that occurs, the trimmed first."""
    names, codes = np.unique(labels, return_inverse=True)
    return groups_of(codes, len(names)).split()


def thinned(rows: np.ndarray, most: int) -> np.ndarray:
    """At most `most` of the rows, always the same ones, in order."""
    if len(rows) <= most:
        return rows
    return rows[np.sort(np.random.default_rng(0).choice(len(rows), most, replace=False))]
