"""Plots of fits over a grid."""

from typing import TYPE_CHECKING, Any

import numpy as np

from jhist.plot import style
from jhist.selection.curves import CTLCurves, ICCurves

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
    ax, choice = style.one_axes(ax), curves.suggest()
    _lines(ax, curves.alpha, curves.n_clusters, curves.log_likelihood)
    value = curves.log_likelihood[
        curves.n_clusters == choice.n_clusters, curves.alpha == choice.alpha
    ]
    _ring(
        ax, choice.alpha, value.item(), f"suggested: k = {choice.n_clusters}, α = {choice.alpha:g}"
    )
    ax.set(xlabel="share trimmed, α", ylabel="trimmed log-likelihood")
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
