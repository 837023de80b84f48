"""Plots of many histograms at once, as a bundle of curves for each cluster."""

from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from numpy.typing import ArrayLike

from jhist._tables.checks import check_choice
from jhist._tables.frames import Name, in_order_of
from jhist.geometry.barycenters import barycenter
from jhist.histograms import Histograms
from jhist.histograms.clusterer import Clusterer
from jhist.plot import spans, style, ticks
from jhist.plot.bars import Bars, mean_shares
from jhist.plot.distributions import even_bins
from jhist.plot.spans import Span

_MOST_CURVES, _MOST_TRIMMED = 300, 12  # more would hide the centres
_CENTRE_UNITS = 2000  # a sample whose barycentre looks no different from the cluster's
_LEVELS = np.linspace(0.005, 0.995, 100)
_PANELS_ACROSS = 4
_NAME_WIDTH = 36  # characters along a panel's side
_HEADROOM = 2.5  # times the centres' highest density: single units have spikes far above it


class _Bundle(NamedTuple):
    """A cluster: a `sample` of its rows, the units `shown`, and its centre unless trimmed."""

    label: int
    name: str
    sample: np.ndarray
    shown: Histograms
    centre: Histograms | None

    @staticmethod
    def of(h: Histograms, members: np.ndarray, label: int, n_groups: int) -> "_Bundle":
        sample = style.thinned(members, _CENTRE_UNITS)
        most = _MOST_TRIMMED if label < 0 else _MOST_CURVES // n_groups + 1
        centre = None if label < 0 else barycenter(h[sample])
        name = style.counted(label, len(members))
        return _Bundle(label, name, sample, h[style.thinned(members, most)], centre)


def bundles(
    h: Histograms,
    labels: Clusterer | ArrayLike,
    *,
    kind: str = "quantile",
    variables: Name = None,
    log: bool | Name = False,
    ax: style.AxesLike = None,
) -> np.ndarray:
    """Each cluster's quantile functions or densities, around its barycentre.

    Trimmed units are dashed, and large clusters are sampled. Categories and variables of few values
    are pooled bars.

    Parameters
    ----------
    h : Histograms
        The units that were clustered.
    labels : array of int, or a fitted estimator
        Each unit's cluster, or -1 if it is trimmed.
    kind : "quantile" or "density"
        The curve that stands for a histogram.
    variables : name or list of names, optional
        The variables to draw. By default all.
    log : bool, name or list of names
        Log axes for all variables, or for these. They may hold zeros and negative values.
    ax : array of Axes, optional
        Where to draw. By default on a new figure.

    Returns
    -------
    ndarray of Axes
        One for each variable.

    Examples
    --------
    >>> h = jhist.datasets.iris_histograms()
    >>> tree = jhist.MonotheticClustering(3).fit(h)
    >>> axes = jhist.plot.bundles(h, tree)
    """
    style.require(h, Histograms, "Histograms")
    kind = check_choice("kind", kind, ("quantile", "density"))
    labels = np.asarray(in_order_of(h.units, getattr(labels, "labels_", labels)))
    if labels.shape != (len(h),) or labels.dtype.kind not in "iu":
        raise ValueError(
            f"labels must be {len(h):,} whole numbers, got {labels.dtype} {labels.shape}."
        )
    columns, logs = spans.choice(h.variables, variables, log)
    h, p = h[:, columns], len(columns)
    across = p if ax is not None else min(p, _PANELS_ACROSS)
    axes = style.axes_grid(ax, -(-p // across), across, (4.0, 3.4)).ravel()
    members = style.members_by_label(labels)
    groups = [_Bundle.of(h, rows, labels[rows[0]], len(members)) for rows in members]
    sampled = h[np.concatenate([group.sample for group in groups])]
    for j, (one, span) in enumerate(zip(axes, spans.spans(h, logs), strict=False)):
        name = style.wrapped(h.variables[j], _NAME_WIDTH)
        ticks.of_numbers(one.xaxis, one.yaxis)
        if bars := Bars.of(sampled, j, logs[j]):
            _draw_bars(one, groups, bars)
            one.set(xlabel=name, ylabel="share")
        elif kind == "quantile":
            _draw_curves(one, groups, j, None)
            span.scale.apply(one.yaxis)
            one.set(xlabel="quantile level", ylabel=name, xlim=(0, 1), ylim=span.limits)
        else:
            _draw_curves(one, groups, j, span)
            span.scale.apply(one.xaxis)
            one.set(xlabel=name, ylabel="density", xlim=span.limits, ylim=(0, _highest(one)))
    for unused in axes[p:]:
        unused.set_visible(False)
    style.legend(axes[0], loc="upper left" if kind == "quantile" else "upper right")
    return axes[:p]


def _highest(ax: Axes) -> float | None:
    """The top of a panel of densities."""
    peak = max((np.nan_to_num(line.get_ydata()).max() for line in ax.lines), default=0)
    return min(_HEADROOM * peak, 1.05 * ax.dataLim.ymax) if peak else None


def _draw_bars(ax: Axes, groups: list[_Bundle], bars: Bars) -> None:
    ends = np.cumsum([len(group.sample) for group in groups])
    pooled = np.array([mean_shares(shares) for shares in np.split(bars.shares, ends[:-1])])
    for slot, group in enumerate(groups):
        bars.draw(ax, pooled[slot], style.colour(group.label), slot, len(groups))
        ax.containers[-1].set_label(group.name)
    bars._replace(shares=pooled).label(ax)


def _curves(h: Histograms, span: Span | None) -> np.ndarray:
    """Of one variable, as (units, points, 2): densities over a span, or else quantiles."""
    if span is None:
        x, y = _LEVELS, h.quantile(_LEVELS)[:, 0]
    else:
        grid, y = even_bins(h, span)
        places = span.scale.forward(grid)
        x = span.scale.inverse((places[1:] + places[:-1]) / 2)
    return np.stack(np.broadcast_arrays(x, y), axis=-1)


def _draw_curves(ax: Axes, groups: list[_Bundle], j: int, span: Span | None) -> None:
    for group in groups:
        colour = style.colour(group.label)
        lines = LineCollection(list(_curves(group.shown[:, j], span)), colors=colour, lw=0.7)
        ax.add_collection(lines)
        if group.centre is None:
            lines.set(linestyle="dashed", alpha=0.7, label=group.name, zorder=2)
            continue
        lines.set(alpha=0.2, zorder=1)
        centre = _curves(group.centre[:, j], span)[0].T
        # All halos lie under all centres, so that centres which meet stay visible.
        ax.plot(*centre, color="white", linewidth=4.5, zorder=3)
        ax.plot(*centre, color=colour, linewidth=2.2, label=group.name, zorder=4)
