"""Plots that compare fits, and of their stability."""

import numpy as np
from matplotlib.axes import Axes

from jhist._tables.frames import open_frame
from jhist.plot import style, ticks
from jhist.selection.auto import AutoTClust
from jhist.selection.curves import CTLCurves, ICCurves
from jhist.selection.kmeans_curves import KMeansCurves
from jhist.selection.stability import DISSOLVED, Path, Stability
from jhist.trimmed.families import CONSTRAINTS

_MOST_INSIDE = 4  # entries of a legend that leaves the curves in view
_MARKERS = "osD^vP"  # tell families apart in print without colour


def _lines(
    ax: Axes,
    values: np.ndarray,
    n_clusters: np.ndarray,
    table: np.ndarray,
    binding: np.ndarray | None,
) -> None:
    """A curve for each k, with open markers where the constraint is `binding`."""
    order = np.argsort(values)
    # Curves that meet stay visible, because each is thinner than the one before.
    widths = np.linspace(4, 1, len(n_clusters)) if len(n_clusters) > 1 else [2]
    for rank, i in enumerate(np.argsort(n_clusters)):
        colour, size = style.colour(rank), 3.5 + 1.5 * widths[rank]
        (line,) = ax.plot(values[order], table[i, order], "o-", label=f"k = {n_clusters[i]}")
        line.set(color=colour, linewidth=widths[rank], markersize=size)
        if binding is not None and binding[i].any():
            x, y = values[binding[i]], table[i, binding[i]]
            ax.scatter(x, y, (size - 2) ** 2, "white", linewidths=0, zorder=2.5)
    if binding is not None and binding.any():
        ax.scatter([], [], 50, "white", edgecolors="black", label="constraint binds")
    ticks.of_numbers(ax.xaxis, ax.yaxis)


def _ring(ax: Axes, x: float, y: float, label: str) -> None:
    ax.plot(x, y, "o", markersize=17, markerfacecolor="none", color="black", label=label)
    if len(ax.lines) > _MOST_INSIDE:
        style.legend(ax, markerscale=0.7, loc="upper left", bbox_to_anchor=(1, 1))
    else:
        style.legend(ax, markerscale=0.7)


def ctl_curves(curves: CTLCurves, *, ax: style.AxesLike = None) -> Axes:
    """The trimmed likelihood against α for each k, with the suggestion ringed.

    Open markers are fits in which the constraint binds.

    Parameters
    ----------
    curves : CTLCurves
        A result of `jhist.ctl_curves`.
    ax : Axes, optional
        Where to draw. By default on a new figure.

    Returns
    -------
    Axes

    Examples
    --------
    >>> x, _ = jhist.datasets.tclust_example(2, 250, random_state=0)
    >>> curves = jhist.ctl_curves(x, [1, 2, 3], [0, 0.05, 0.1], random_state=0)
    >>> ax = jhist.plot.ctl_curves(curves)
    """
    style.require(curves, CTLCurves, "a result of jhist.ctl_curves")
    table, name = curves.log_likelihood, "trimmed log-likelihood"
    if (units := curves.record.template.scaling_.units) is not None:
        # In the data's own units, the curves' common slope would hide the gaps between them.
        table, name = table + curves.n_kept * np.log(units).sum(), f"{name}, in scaled units"
    return _along_alpha(curves, table, name, ax)


def kmeans_curves(curves: KMeansCurves, *, ax: style.AxesLike = None) -> Axes:
    """The trimmed inertia against α for each k, with the suggestion ringed.

    Parameters
    ----------
    curves : KMeansCurves
        A result of `jhist.kmeans_curves`.
    ax : Axes, optional
        Where to draw. By default on a new figure.

    Returns
    -------
    Axes

    Examples
    --------
    >>> x, _ = jhist.datasets.tclust_example(2, 250, random_state=0)
    >>> curves = jhist.kmeans_curves(x, [1, 2, 3], [0, 0.05, 0.1], random_state=0)
    >>> ax = jhist.plot.kmeans_curves(curves)
    """
    style.require(curves, KMeansCurves, "a result of jhist.kmeans_curves")
    ax = _along_alpha(curves, curves.inertia, "trimmed inertia", ax)
    # An inertia of zero, but for rounding, has no place on a log axis.
    if curves.inertia.min() > 1e-12 * curves.inertia.max():
        ticks.LOG.apply(ax.yaxis)
    return ax


def _along_alpha(
    curves: CTLCurves | KMeansCurves, table: np.ndarray, name: str, ax: style.AxesLike
) -> Axes:
    ax, choice = style.one_axes(ax), curves.suggest()
    binding = curves.constraint_binding if isinstance(curves, CTLCurves) else None
    _lines(ax, curves.alpha, curves.n_clusters, table, binding)
    value = table[curves.cell(choice.n_clusters, choice.alpha)]
    _ring(ax, choice.alpha, value, f"suggested: k = {choice.n_clusters}, α = {choice.alpha:g}")
    ax.set(xlabel="share trimmed, α", ylabel=name)
    return ax


def ic_curves(curves: ICCurves, *, ax: style.AxesLike = None) -> Axes:
    """The information criterion against `max_ratio` for each k, with the lowest ringed.

    Open markers are fits in which the constraint binds.

    Parameters
    ----------
    curves : ICCurves
        A result of `jhist.ic_curves`.
    ax : Axes, optional
        Where to draw. By default on a new figure.

    Returns
    -------
    Axes

    Examples
    --------
    >>> x, _ = jhist.datasets.tclust_example(2, 250, random_state=0)
    >>> curves = jhist.ic_curves(x, [1, 2, 3], [1, 8, 64], random_state=0)
    >>> ax = jhist.plot.ic_curves(curves)
    """
    style.require(curves, ICCurves, "a result of jhist.ic_curves")
    ax = style.one_axes(ax)
    _lines(ax, curves.max_ratio, curves.n_clusters, curves.bic, curves.constraint_binding)
    i, j = np.unravel_index(curves.bic.argmin(), curves.bic.shape)
    label = f"lowest: k = {curves.n_clusters[i]}, ratio {curves.max_ratio[j]:g}"
    _ring(ax, curves.max_ratio[j], curves.bic[i, j], label)
    ticks.LOG.apply(ax.xaxis)
    ax.set(xlabel="max_ratio", ylabel="information criterion")
    return ax


def comparison(auto: AutoTClust, *, ax: style.AxesLike = None) -> Axes:
    """What `AutoTClust` compared: its criterion against k for each family, with the winner ringed.

    Each point is the best of the family's ratios and ranks in `candidates_`. Higher is better.

    Parameters
    ----------
    auto : AutoTClust
        A fit.
    ax : Axes, optional
        Where to draw. By default on a new figure.

    Returns
    -------
    Axes

    Examples
    --------
    >>> x, _ = jhist.datasets.tclust_example(2, 250, random_state=0)
    >>> ax = jhist.plot.comparison(jhist.AutoTClust([1, 2, 3], random_state=0).fit(x))
    """
    style.require(auto, AutoTClust, "an AutoTClust")
    ax, frame = style.one_axes(ax), open_frame(auto.candidates_)
    counts, families, criteria = (
        frame.get_column(name).to_numpy() for name in ("n_clusters", "constraint", "criterion")
    )
    for i, family in enumerate(CONSTRAINTS):
        own = families == family
        if own.any():
            tried = np.unique(counts[own])
            best = [criteria[own & (counts == k)].max() for k in tried]
            marker = _MARKERS[i % len(_MARKERS)]
            ax.plot(tried, best, marker=marker, markersize=5, color=style.colour(i), label=family)
    winner = criteria.argmax()
    _ring(ax, counts[winner], criteria[winner], f"chosen: k = {counts[winner]}, {families[winner]}")
    ticks.of_numbers(ax.xaxis, ax.yaxis)
    ax.locator_params(axis="x", integer=True, min_n_ticks=1)
    ax.set(xlabel="number of clusters, k", ylabel="criterion (higher is better)")
    return ax


def _path(ax: Axes, path: Path) -> None:
    for cluster, line in enumerate(path.jaccard.T):
        ax.plot(path.values, line, "o-", color=style.colour(cluster), markersize=4, linewidth=1.2)
    ax.plot(path.values, path.agreement, color="black", linewidth=2, label="whole partition (ARI)")
    ax.axvline(path.own, color="grey", linestyle=":", label="the fit")


def stability(result: Stability, *, ax: style.AxesLike = None) -> np.ndarray:
    """Each cluster's Jaccard index over the resamples, along α and along the ratio.

    Below the dashed line a cluster has dissolved.

    Parameters
    ----------
    result : Stability
        A result of `jhist.stability`.
    ax : three Axes, optional
        Where to draw. By default on a new figure.

    Returns
    -------
    ndarray of three Axes

    Examples
    --------
    >>> x, _ = jhist.datasets.tclust_example(2, 250, random_state=0)
    >>> fit = jhist.TClust(3, random_state=0).fit(x)
    >>> axes = jhist.plot.stability(jhist.stability(fit, n_samples=5, random_state=0))
    """
    style.require(result, Stability, "a result of jhist.stability")
    axes = style.axes_grid(ax, 1, 3, (3.6, 3.4), sharey=True)[0]
    jitter = np.random.default_rng(0).uniform(-0.25, 0.25, len(result.resamples))
    for cluster, values in enumerate(result.resamples.T):
        axes[0].plot(cluster + jitter, values, ".", color=style.colour(cluster), alpha=0.5)
        axes[0].hlines(values.mean(), cluster - 0.35, cluster + 0.35, color="black")
    ticks.of_numbers(axes[0].xaxis, axes[1].xaxis)
    axes[0].locator_params(axis="x", integer=True, min_n_ticks=1)
    axes[0].set(xlabel="cluster", ylabel="Jaccard index with the fit", title="Resamples")
    _path(axes[1], result.alpha)
    _path(axes[2], result.max_ratio)
    axes[1].set(xlabel="share trimmed, α", title="Along α")
    ticks.LOG.apply(axes[2].xaxis)
    axes[2].set(xlabel="max_ratio", title="Along the ratio")
    for one in axes:
        one.axhline(DISSOLVED, color="grey", linestyle="--", linewidth=0.8)
        one.set_ylim(0, 1.03)
    style.legend(axes[2], loc="lower right")
    return axes
