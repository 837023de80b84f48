"""A matrix of scatter plots, one for each pair of variables."""

import numpy as np
from matplotlib.axes import Axes

from jhist._tables.frames import Name, Table
from jhist.divisive.base import DivisiveEstimator
from jhist.histograms import Histograms
from jhist.plot import scatter, style, ticks
from jhist.plot.views import Variables
from jhist.trimmed.base import TrimmedEstimator

_USUAL_VARIABLES = 5  # whose panels are still legible across a page
_MOST_POINTS = 3000  # for panels a third as wide as a whole plot
_BINS = 24  # smooth for a cluster of a hundred rows
_PANEL_INCHES, _LEAST_INCHES = 1.8, 4.6
_NAME_WIDTH = 18  # characters along a panel
_PAD = 0.06  # of the range, on each side


def pairs(
    fit: TrimmedEstimator | DivisiveEstimator,
    X: Histograms | Table,
    variables: Name = None,
    *,
    ax: style.AxesLike = None,
) -> np.ndarray:
    """Each pair of variables by cluster, in the data's own units.

    Trimmed rows are open circles, and Gaussian clusters have 95% ellipses. The diagonal has each
    cluster's histogram. Large data is sampled.

    Parameters
    ----------
    fit : TClust, AutoTClust, TrimmedKMeans or a divisive tree
        A fit.
    X : table or Histograms
        The rows that were fitted.
    variables : list of names, optional
        Up to 12. For Histograms a variable stands for its mean, and coordinates such as
        "age:spread" may be named too. By default, the five that best separate the clusters.
    ax : square array of Axes, optional
        Where to draw. By default on a new figure.

    Returns
    -------
    ndarray of Axes
        A row and a column for each variable. Those above the diagonal are left blank.

    Examples
    --------
    >>> x, _ = jhist.datasets.tclust_example(2, 250, random_state=0)
    >>> fit = jhist.TClust(3, random_state=0).fit(x)
    >>> axes = jhist.plot.pairs(fit, x)
    """
    style.require(fit, (TrimmedEstimator, DivisiveEstimator), "a trimmed fit or a divisive tree")
    if isinstance(fit, DivisiveEstimator) and fit.units_.precomputed:
        raise ValueError("A tree of a precomputed matrix has no variables to draw.")
    rows = scatter.sample(fit.labels_, _MOST_POINTS)
    table, labels = Variables.of(fit, X, rows), fit.labels_[rows]
    chosen = _telling(table, labels) if variables is None else table.positions(variables)
    view, q = table.view(chosen), len(chosen)
    side = max(_PANEL_INCHES, _LEAST_INCHES / q)
    axes = style.axes_grid(ax, q, q, (side, side))
    points, far = scatter.pinned(view.points, labels)
    limits = [_limits(column) for column in points.T]
    sizes, dot = np.bincount(fit.labels_ + 1), scatter.dot_size(len(rows) * 2 * q)
    for (i, j), one in np.ndenumerate(axes):
        if j > i:
            one.set_axis_off()
            continue
        ticks.of_numbers(one.xaxis, one.yaxis)
        if j == i:
            _draw_margin(one, points[:, j], labels, sizes, limits[j])
        else:
            scatter.draw_clusters(one, points[:, [j, i]], labels, dot, sizes)
            scatter.draw_outlines(one, view.take([j, i]), labels)
            one.set_ylim(limits[i])
        one.set_xlim(limits[j])
        _label(one, view.names[j] if i == q - 1 else None, view.names[i] if j == 0 < i else None)
    handles, names = axes[-1, 0].get_legend_handles_labels()
    if len(names) <= style.MOST_IN_LEGEND:
        corner = axes[0, -1].legend(
            handles,
            names,
            loc="upper right",
            fontsize="small",
            markerscale=scatter.LARGEST_DOT / dot,
        )
        corner.set_in_layout(False)
    scatter.note_pinned(axes[0, -1], far)
    return axes


def _telling(table: Variables, labels: np.ndarray) -> list[int]:
    """The columns in which the clusters explain most of the variance, in the table's order."""
    kept = np.ma.masked_invalid(table.values[labels >= 0][:, table.usual])
    groups = style.members_by_label(labels[labels >= 0])
    offsets = kept - kept.mean(axis=0)
    between = sum(
        (offsets[g].sum(axis=0) ** 2 / offsets[g].count(axis=0)).filled(0) for g in groups
    )
    varies = np.ma.filled(kept.max(axis=0) > kept.min(axis=0), False)
    # Rounded, so that with one cluster all tie and the first are taken.
    shares = np.ma.filled(between / (offsets**2).sum(axis=0), 0).round(9)
    order = [j for j in np.argsort(-shares, kind="stable") if varies[j]] or [0]
    return table.usual[sorted(order[:_USUAL_VARIABLES])].tolist()


def _limits(values: np.ndarray) -> tuple[float, float]:
    seen = values[~np.isnan(values)]
    low, high = (seen.min(), seen.max()) if len(seen) else (0, 0)
    pad = _PAD * (high - low) or max(0.5, _PAD * abs(high))
    return low - pad, high + pad


def _draw_margin(
    ax: Axes,
    values: np.ndarray,
    labels: np.ndarray,
    sizes: np.ndarray,
    limits: tuple[float, float],
) -> None:
    """Each cluster's histogram, scaled up from the sample to the cluster's size."""
    for label in scatter.trimmed_last(labels):
        own, size, colour = values[labels == label], sizes[label + 1], style.colour(label)
        counts, edges = np.histogram(own[~np.isnan(own)], _BINS, limits)
        heights, name = counts * size / len(own), style.counted(label, size)
        if label >= 0:
            ax.stairs(heights, edges, fill=True, color=colour, alpha=0.35)
        ax.stairs(heights, edges, color=colour, linewidth=0.8, label=name)
    ax.set_yticks([])
    ax.spines["left"].set_visible(False)


def _label(ax: Axes, below: str | None, beside: str | None) -> None:
    """Only the outer panels have names and numbers."""
    ax.tick_params(labelsize="small", labelbottom=below is not None, labelleft=beside is not None)
    for axis, name in (ax.xaxis, below), (ax.yaxis, beside):
        axis.set_label_text(style.wrapped(name or "", _NAME_WIDTH))
        axis.get_offset_text().set(visible=name is not None, size="small")
