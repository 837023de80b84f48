"""Plots of fits over a grid, and of their stability."""

from typing import TYPE_CHECKING, Any

import numpy as np

from jhist.plot import style
from jhist.selection.curves import CTLCurves, ICCurves
from jhist.selection.kmeans_curves import KMeansCurves
from jhist.selection.stability import DISSOLVED, Path, Stability

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def _lines(ax: "Axes", values: np.ndarray, n_clusters: np.ndarray, table: np.ndarray) -> None:
    order = np.argsort(values)
    # Curves that meet stay visible, because each is thinner than the one before.
    widths = np.linspace(4, 1, len(n_clusters)) if len(n_clusters) > 1 else [2]
    for rank, i in enumerate(np.argsort(n_clusters)):
        look: dict[str, Any] = {
            "color": style.colour(rank),
            "linewidth": widths[rank],
            "markersize": 2 + 1.5 * widths[rank],
        }
        ax.plot(values[order], table[i, order], "o-", label=f"k = {n_clusters[i]}", **look)


def _ring(ax: "Axes", x: float, y: float, label: str) -> None:
    ax.plot(x, y, "o", markersize=17, markerfacecolor="none", color="black", label=label)
    style.legend(ax, markerscale=0.7)


def ctl_curves(curves: CTLCurves, *, ax: style.AxesLike = None) -> "Axes":
    """The trimmed likelihood against α for each k, with the suggestion ringed."""
    style.require(curves, CTLCurves, "a result of jhist.ctl_curves")
    return _along_alpha(curves, curves.log_likelihood, "trimmed log-likelihood", ax)


def kmeans_curves(curves: KMeansCurves, *, ax: style.AxesLike = None) -> "Axes":
    """The trimmed inertia against α for each k, with the suggestion ringed."""
    style.require(curves, KMeansCurves, "a result of jhist.kmeans_curves")
    ax = _along_alpha(curves, curves.inertia, "trimmed inertia", ax)
    ax.set_yscale("log" if curves.inertia.min() > 1e-12 * curves.inertia.max() else "linear")
    return ax


def _along_alpha(
    curves: CTLCurves | KMeansCurves, table: np.ndarray, name: str, ax: style.AxesLike
) -> "Axes":
    ax, choice = style.one_axes(ax), curves.suggest()
    _lines(ax, curves.alpha, curves.n_clusters, table)
    value = table[curves.cell(choice.n_clusters, choice.alpha)]
    _ring(ax, choice.alpha, value, f"suggested: k = {choice.n_clusters}, α = {choice.alpha:g}")
    ax.set(xlabel="share trimmed, α", ylabel=name)
    return ax


def ic_curves(curves: ICCurves, *, ax: style.AxesLike = None) -> "Axes":
    """The information criterion against `max_ratio` for each k, with the lowest ringed."""
    style.require(curves, ICCurves, "a result of jhist.ic_curves")
    ax = style.one_axes(ax)
    _lines(ax, curves.max_ratio, curves.n_clusters, curves.bic)
    i, j = np.unravel_index(curves.bic.argmin(), curves.bic.shape)
    label = f"lowest: k = {curves.n_clusters[i]}, ratio {curves.max_ratio[j]:g}"
    _ring(ax, curves.max_ratio[j], curves.bic[i, j], label)
    ax.set(xscale="log", xlabel="max_ratio", ylabel="information criterion")
    return ax


def _path(ax: "Axes", path: Path) -> None:
    for cluster, line in enumerate(path.jaccard.T):
        ax.plot(path.values, line, "o-", color=style.colour(cluster), markersize=4, linewidth=1.2)
    ax.plot(path.values, path.agreement, color="black", linewidth=2, label="whole partition (ARI)")
    ax.axvline(path.own, color="grey", linestyle=":", label="the fit")


def stability(result: Stability, *, ax: style.AxesLike = None) -> np.ndarray:
    """Each cluster's Jaccard index over the resamples, along α and along the ratio: three axes.

    Below the dashed line a cluster has dissolved.
    """
    style.require(result, Stability, "a result of jhist.stability")
    axes = style.axes_grid(ax, 1, 3, (3.6, 3.4), sharey=True)[0]
    jitter = np.random.default_rng(0).uniform(-0.25, 0.25, len(result.resamples))
    for cluster, values in enumerate(result.resamples.T):
        axes[0].plot(cluster + jitter, values, ".", color=style.colour(cluster), alpha=0.5)
        axes[0].hlines(values.mean(), cluster - 0.35, cluster + 0.35, color="black")
    axes[0].locator_params(axis="x", integer=True, min_n_ticks=1)
    axes[0].set(xlabel="cluster", ylabel="Jaccard index with the fit", title="Resamples")
    _path(axes[1], result.alpha)
    _path(axes[2], result.max_ratio)
    axes[1].set(xlabel="share trimmed, α", title="Along α")
    axes[2].set(xlabel="max_ratio", xscale="log", title="Along the ratio")
    for one in axes:
        one.axhline(DISSOLVED, color="grey", linestyle="--", linewidth=0.8)
        one.set_ylim(0, 1.03)
    style.legend(axes[2], loc="lower right")
    return axes
