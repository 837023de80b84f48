"""Rows as dots and clusters as ellipses, for all the scatter plots."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from scipy.special import chdtri

from jhist.plot import style
from jhist.plot.views import View

_SMALLEST_DOT, LARGEST_DOT = 1.8, 5  # in points
_INK = 130  # a dot's size times the root of their number, so that they cover a like area
_LEAST_OF_A_CLUSTER = 100  # rows that show its shape
_FAR = 3  # times the range of the kept rows, beyond it
_OUTSIDE = 0.05  # the share of a cluster that lies outside its outline
_HALF_BOX = 0.38  # of the space between strips: just more than their jitter


def sample(labels: np.ndarray, most: int) -> np.ndarray:
    """Rows in proportion to each cluster's size, but enough of the small ones to see."""
    parts = [
        style.thinned(rows, max(most * len(rows) // len(labels), _LEAST_OF_A_CLUSTER))
        for rows in style.members_by_label(labels)
    ]
    return np.concatenate(parts)


def trimmed_last(labels: np.ndarray) -> list[int]:
    """The labels that occur, in the order in which to draw them."""
    return sorted(np.unique(labels).tolist(), key=lambda label: label < 0)


def pinned(points: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, int]:
    """The points, with those that would hide the clusters drawn in, and the number of those."""
    kept = points[labels >= 0]
    low, high = np.fmin.reduce(kept), np.fmax.reduce(kept)
    margin = np.where(high > low, _FAR * (high - low), np.inf)
    low, high = low - margin, high + margin
    far = ((points < low) | (points > high)).any(axis=1)
    return np.where(far[:, None], points.clip(low, high), points), int(far.sum())


def note_pinned(ax: Axes, count: int) -> None:
    if count:
        text = f"{count:,} far point{'s' * (count > 1)} drawn at the border"
        ax.text(0.99, 0.01, text, transform=ax.transAxes, ha="right", size="x-small")


def dot_size(count: int) -> float:
    return float(np.clip(_INK / np.sqrt(count), _SMALLEST_DOT, LARGEST_DOT))


def dots(ax: Axes, points: np.ndarray, label: int, size: float) -> Line2D:
    """In the cluster's colour, or open if they are trimmed."""
    (line,) = ax.plot(*points.T, "o", markersize=size, color=style.colour(label), markeredgewidth=0)
    if label < 0:
        line.set(
            markerfacecolor="none", markeredgewidth=0.75, markersize=max(size, 1.5 * _SMALLEST_DOT)
        )
    return line


def draw_clusters(
    ax: Axes, points: np.ndarray, labels: np.ndarray, size: float, counts: np.ndarray
) -> None:
    """`counts` are of all rows under each label, the trimmed first."""
    for label in trimmed_last(labels):
        name = style.counted(label, counts[label + 1])
        dots(ax, points[labels == label], label, size).set(label=name, alpha=0.75)


def draw_outlines(ax: Axes, view: View, labels: np.ndarray) -> None:
    """Ellipses or, for one column, boxes around the strips."""
    if view.gaussians is None:
        return
    means, covariances = view.gaussians
    for label in np.unique(labels[labels >= 0]):
        if np.isfinite(covariances[label]).all():
            outline = _outline(means[label], covariances[label], label)
            ax.plot(*outline, color="black", linewidth=0.9)


def _outline(centre: np.ndarray, covariance: np.ndarray, strip: int) -> np.ndarray:
    # By correlations, which keeps the digits of a column far narrower than the other.
    spreads = np.sqrt(np.diag(covariance))
    units = np.where(spreads > 0, spreads, 1)
    values, axes = np.linalg.eigh(covariance / np.outer(units, units))
    radii = units[:, None] * axes * np.sqrt(values.clip(0) * chdtri(len(centre), _OUTSIDE))
    if len(centre) == 1:
        across, up = np.array([[-1, 1, 1, -1, -1], [-1, -1, 1, 1, -1]])
        return np.array([centre + radii[0] * across, strip + _HALF_BOX * up])
    angles = np.linspace(0, 2 * np.pi, 120)
    return centre[:, None] + radii @ np.array([np.cos(angles), np.sin(angles)])
