"""Plots of the histograms themselves, unit by unit."""

import numpy as np
from matplotlib.axes import Axes

from jhist._tables.checks import check_flag
from jhist._tables.frames import Name
from jhist.histograms import Histograms
from jhist.plot import spans, style, ticks
from jhist.plot.bars import Bars
from jhist.plot.spans import Span

_FINEST_BIN, _MOST_UNEVEN_BINS = 1 / 300, 48  # of the axis; beyond either, bars turn to noise
_EVEN_BINS = 40
_PYRAMIDS_ACROSS = 4


def even_bins(h: Histograms, span: Span) -> tuple[np.ndarray, np.ndarray]:
    """Edges that are even on the page, and each unit's density there, for one variable."""
    grid = span.grid(_EVEN_BINS)
    return grid, np.diff(h.cdf(grid)[:, 0]) / np.diff(span.scale.forward(grid))


def draw_cell(ax: Axes, cell: Histograms, span: Span, colour: str, sideways: int = 0) -> None:
    """One histogram, with areas on the page in proportion to mass, on a log axis too.

    Point masses and very fine bins are shown on an even grid.
    """
    edges, masses = (part[0, 0] for part in cell.cells())
    if span.scale == ticks.LOG:
        # Empty bins may reach zero, which such an axis cannot hold.
        edges = np.where(edges > 0, edges, min(span.low, edges[edges > 0].min(initial=np.inf)))
    widths, own = np.diff(span.scale.forward(edges)), np.diff(edges)
    finest = np.ptp(span.scale.forward(span.limits)) * _FINEST_BIN
    uneven = np.count_nonzero(own) > _MOST_UNEVEN_BINS and not np.allclose(own[own > 0], own.max())
    if uneven or (widths[masses > 0] < finest).any():
        edges, (density,) = even_bins(cell, span)
    else:
        density = np.divide(masses, widths, out=np.zeros_like(masses), where=widths > 0)
    ax.stairs(
        density * (sideways or 1),
        edges,
        fill=True,
        color=colour,
        orientation="horizontal" if sideways else "vertical",
    )


def draw_table(
    h: Histograms,
    bars: list[Bars | None],
    logs: np.ndarray,
    names: list[str],
    colours: list[str],
    ax: style.AxesLike,
) -> np.ndarray:
    """Variables that have `bars` are drawn as those."""
    # Names take room from the panels, and upright names of categories too.
    upright = any(own and own.names for own in bars)
    axes = style.axes_grid(ax, *h.shape, (2.3, 0.85), margins=(1.2, 0.7 + upright), sharex="col")
    ranges, missing = spans.spans(h, logs), h.missing
    for (u, j), one in np.ndenumerate(axes):
        if own := bars[j]:
            own.draw(one, own.shares[u], colours[u])
            one.set_ylim(0, 1.05 * np.nanmax(own.shares, initial=1e-9))
            own.label(one)
        else:
            draw_cell(one, h[u, j], ranges[j], colours[u])
            ranges[j].scale.apply(one.xaxis)
            one.set_xlim(ranges[j].limits)
        if missing[u, j]:
            one.text(0.5, 0.5, "missing", transform=one.transAxes, ha="center", color=style.TRIMMED)
        one.set_yticks([])
        if j == 0:
            one.set_ylabel(names[u], rotation=0, ha="right", va="center")
        if u == 0:
            one.set_title(style.wrapped(h.variables[j]), size="medium")
    return axes


def histograms(
    h: Histograms, *, variables: Name = None, log: bool | Name = False, ax: style.AxesLike = None
) -> np.ndarray:
    """A table of each unit's densities. Categories and variables of few values are bars.

    Parameters
    ----------
    h : Histograms
        At most 144 cells are drawn, so select the units first.
    variables : name or list of names, optional
        The variables to draw. By default all.
    log : bool, name or list of names
        Log axes for all variables, or for these. They may hold zeros and negative values.
    ax : array of Axes, optional
        Where to draw. By default on a new figure.

    Returns
    -------
    ndarray of Axes
        A row for each unit, and a column for each variable.

    Examples
    --------
    >>> h = jhist.datasets.iris_histograms()
    >>> axes = jhist.plot.histograms(h[:3], variables=h.variables[:2])
    """
    style.require(h, Histograms, "Histograms")
    columns, logs = spans.choice(h.variables, variables, log)
    h = h[:, columns]
    shown = h[: style.MOST_PANELS]
    names = [style.wrapped(unit) for unit in shown.units]
    bars = [Bars.of(shown, j, own) for j, own in enumerate(logs)]
    return draw_table(h, bars, logs, names, [style.colour(0)] * len(names), ax)


def pyramids(
    h: Histograms,
    left: Name = 0,
    right: Name = 1,
    *,
    variables: Name = None,
    log: bool = False,
    ax: style.AxesLike = None,
) -> np.ndarray:
    """Two variables back to back, such as the ages of men and of women.

    Parameters
    ----------
    h : Histograms
        The units to draw.
    left, right : name or position
        The variable on each side.
    variables : list of two names, optional
        The two sides, in place of `left` and `right`.
    log : bool
        A log axis for the values. It may hold zeros and negative values.
    ax : array of Axes, optional
        Where to draw. By default on a new figure.

    Returns
    -------
    ndarray of Axes
        One for each unit.

    Examples
    --------
    >>> h = jhist.datasets.iris_histograms()
    >>> axes = jhist.plot.pyramids(h[:2])
    """
    style.require(h, Histograms, "Histograms")
    if variables is not None:
        chosen = spans.choice(h.variables, variables)[0]
        if len(chosen) != 2:
            raise ValueError(f"A pyramid takes two variables, got {len(chosen)}.")
        left, right = chosen
    pair = h[:, left], h[:, right]
    for side in pair:
        side.require_numbers("A pyramid")
    columns = len(h) if ax is not None else min(len(h), _PYRAMIDS_ACROSS)
    rows = -(-len(h) // columns)
    axes = style.axes_grid(ax, rows, columns, (2.8, 3.0), sharex=True, sharey=True).ravel()
    levels = np.vstack([spans.quantiles(side)[0] for side in pair])
    span = spans.span_of(levels, check_flag("log", log), whole=True)
    for u, one in enumerate(axes[: len(h)]):
        for i, side in enumerate(pair):
            draw_cell(one, side[u], span, style.colour(i), sideways=2 * i - 1)
            # A legend skips labels that start with an underscore.
            one.patches[-1].set_label(" " + style.shortened(side.variables[0]))
        span.scale.apply(one.yaxis)
        ticks.of_numbers(one.xaxis)
        one.xaxis.set_major_formatter(lambda x, _: f"{abs(x):.3g}")
        one.set(xlabel="density", ylim=span.limits)
        one.set_title(style.wrapped(h.units[u]), size="medium")
    widest = max(np.abs(one.dataLim.intervalx).max() for one in axes[: len(h)]) or 1
    for u, one in enumerate(axes):
        one.set(xlim=(-1.05 * widest, 1.05 * widest), visible=u < len(h))
    style.legend(axes[0], loc="upper left")
    return axes[: len(h)]
