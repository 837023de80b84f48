"""Plots of the histograms themselves."""

from typing import TYPE_CHECKING, Any

import numpy as np

from jhist._tables.checks import check_choice
from jhist._tables.frames import Name, in_order_of
from jhist.geometry.barycenters import barycenter
from jhist.histograms import Histograms
from jhist.plot import style
from jhist.plot.bars import Bars, mean_shares

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_CURVES = 400
_FINEST_BIN, _MOST_UNEVEN_BINS = 1 / 300, 48  # of the axis; beyond either, bars turn to noise
_EVEN_BINS = 40


def ranges(h: Histograms) -> np.ndarray:
    """Each variable's (low, high), leaving out tails so long that they would hide the bulk."""
    levels = h[style.thinned(np.arange(len(h)), 2000)].quantile([0, 0.02, 0.98, 1])
    levels[:, np.isnan(levels).all(axis=(0, 2))] = 0
    low, high = (np.nanquantile(levels[..., i], q, axis=0) for i, q in ((1, 0.02), (2, 0.98)))
    margin = 0.25 * (high - low)
    low, high = (
        np.maximum(low - margin, np.nanmin(levels[..., 0], axis=0)),
        np.minimum(high + margin, np.nanmax(levels[..., 3], axis=0)),
    )
    pad = np.where(high > low, 0.02 * (high - low), 0.5)
    return np.column_stack([low - pad, high + pad])


def _even_bins(h: Histograms, j: int, limits: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    grid = np.linspace(limits[0], limits[1], _EVEN_BINS + 1)
    return grid, np.diff(h[:, j].cdf(grid)[:, 0]) / np.diff(grid)


def draw_cell(
    ax: "Axes", cell: Histograms, limits: np.ndarray, colour: str, sideways: int = 0
) -> None:
    """One histogram as a density. Point masses and very fine bins are shown on an even grid."""
    edges, masses = (part[0, 0] for part in cell.cells())
    widths = np.diff(edges)
    finest = (limits[1] - limits[0]) * _FINEST_BIN
    uneven = np.count_nonzero(widths) > _MOST_UNEVEN_BINS and not np.allclose(
        widths[widths > 0], widths.max()
    )
    if uneven or (widths[masses > 0] < finest).any():
        edges, (density,) = _even_bins(cell, 0, limits)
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
    h: Histograms, bars: list[Bars | None], names: list[str], colours: list[str], ax: style.AxesLike
) -> np.ndarray:
    """Variables that have `bars` are drawn as those."""
    axes, limits, missing = (
        style.axes_grid(ax, *h.shape, (2.3, 0.85), sharex="col"),
        ranges(h),
        h.missing,
    )
    for (u, j), one in np.ndenumerate(axes):
        if own := bars[j]:
            one.bar(own.places, np.nan_to_num(own.shares[u]), own.width, color=colours[u])
            one.set_ylim(0, 1.05 * np.nanmax(own.shares, initial=1e-9))
            own.label(one)
        else:
            draw_cell(one, h[u, j], limits[j], colours[u])
            one.set_xlim(limits[j])
        if missing[u, j]:
            one.text(0.5, 0.5, "missing", transform=one.transAxes, ha="center", color=style.TRIMMED)
        one.set_yticks([])
        if j == 0:
            one.set_ylabel(names[u], rotation=0, ha="right", va="center")
        if u == 0:
            one.set_title(style.literal(h.variables[j]), size="medium")
    return axes


def histograms(h: Histograms, *, ax: style.AxesLike = None) -> np.ndarray:
    """A table of densities: a row of axes for each unit, a column for each variable."""
    names = [style.literal(unit) for unit in h.units[: style.MOST_PANELS]]
    shown = h[: style.MOST_PANELS]
    bars = [Bars.of(shown, j) for j in range(h.shape[1])]
    return draw_table(h, bars, names, [style.colour(0)] * len(names), ax)


def bundles(
    h: Histograms, labels: Any, *, kind: str = "quantile", ax: style.AxesLike = None
) -> np.ndarray:
    """Each cluster's quantile functions or densities around its barycentre, by variable.

    `labels` is an array or a fitted estimator. Trimmed units are dashed, and large clusters
    are sampled. `kind` is "quantile" or "density". Variables of few values are pooled bars.
    """
    from matplotlib.collections import LineCollection

    kind = check_choice("kind", kind, ("quantile", "density"))
    labels = np.asarray(in_order_of(h.units, getattr(labels, "labels_", labels)))
    if labels.shape != (len(h),) or labels.dtype.kind not in "iu":
        raise ValueError(
            f"labels must be {len(h):,} whole numbers, got {labels.dtype} {labels.shape}."
        )
    p, limits, groups = h.shape[1], ranges(h), style.members_by_label(labels)
    shape = (1, p) if p <= 4 or ax is not None else (-(-p // 4), 4)
    axes = style.axes_grid(ax, *shape, (4.0, 3.4)).ravel()

    def curves(some: Histograms, j: int) -> np.ndarray:
        if kind == "quantile":
            x = np.linspace(0.005, 0.995, 100)
            y = some[:, j].quantile(x)[:, 0]
        else:
            grid, y = _even_bins(some, j, limits[j])
            x = (grid[1:] + grid[:-1]) / 2
        return np.stack(np.broadcast_arrays(x, y), axis=-1)

    samples = [style.thinned(members, 2000) for members in groups]
    bars = [Bars.of(h[np.concatenate(samples)], j) for j in range(p)]
    ends = np.cumsum([len(sample) for sample in samples])
    for i, members in enumerate(groups):
        label = labels[members[0]]
        shown = h[style.thinned(members, 25 if label < 0 else _MOST_CURVES // len(groups) + 1)]
        centre = barycenter(h[samples[i]]) if label >= 0 else None
        name = f"{style.cluster_name(label)} ({len(members):,})"
        for j, one in enumerate(axes[:p]):
            if own := bars[j]:
                width, shares = (
                    own.width / len(groups),
                    own.shares[ends[i] - len(samples[i]) : ends[i]],
                )
                places = own.places + (i - (len(groups) - 1) / 2) * width
                one.bar(places, mean_shares(shares), width, color=style.colour(label), label=name)
                continue
            look = (
                {"linestyles": "dashed", "alpha": 0.7, "label": name, "zorder": 2}
                if label < 0
                else {"alpha": 0.2, "zorder": 1}
            )
            one.add_collection(
                LineCollection(
                    list(curves(shown, j)), colors=style.colour(label), linewidths=0.7, **look
                )
            )
            if centre is not None:
                line = curves(centre, j)[0].T
                one.plot(*line, color="white", linewidth=4.5, zorder=3)
                one.plot(*line, color=style.colour(label), linewidth=2.5, label=name, zorder=3)
    for j, one in enumerate(axes[:p]):
        name = style.literal(h.variables[j])
        if own := bars[j]:
            one.set(xlabel=name, ylabel="share")
            own.label(one)
        elif kind == "quantile":
            one.set(xlabel="quantile level", ylabel=name, xlim=(0, 1), ylim=limits[j])
        else:
            one.set(xlabel=name, ylabel="density", xlim=limits[j], ylim=(0, None))
    for unused in axes[p:]:
        unused.set_visible(False)
    style.legend(axes[0], loc="upper left" if kind == "quantile" else "upper right")
    return axes[:p]


def pyramids(
    h: Histograms, left: Name = 0, right: Name = 1, *, ax: style.AxesLike = None
) -> np.ndarray:
    """Two variables back to back, such as the ages of men and of women: one axes a unit."""
    pair = h[:, left], h[:, right]
    for side in pair:
        side.require_numbers("A pyramid")
    columns = len(h) if ax is not None else min(len(h), 4)
    axes = style.axes_grid(
        ax, -(-len(h) // columns), columns, (2.8, 3.0), sharex=True, sharey=True
    ).ravel()
    limits = np.array(
        [min(side.edges.min() for side in pair), max(side.edges.max() for side in pair)]
    )
    for u, one in enumerate(axes[: len(h)]):
        for i, side in enumerate(pair):
            draw_cell(one, side[u], limits, style.colour(i), sideways=2 * i - 1)
            one.patches[-1].set_label(" " + style.literal(side.variables[0]))
        one.set_title(style.literal(h.units[u]), size="medium")
        one.xaxis.set_major_formatter(lambda x, _: f"{abs(x):.3g}")
        one.set_xlabel("density")
    widest = max(np.abs(one.dataLim.intervalx).max() for one in axes[: len(h)])
    for u, one in enumerate(axes):
        one.set(xlim=(-1.05 * widest, 1.05 * widest), visible=u < len(h))
    style.legend(axes[0], loc="upper left")
    return axes[: len(h)]
