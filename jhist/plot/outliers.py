"""How far each row of a trimmed fit lies from its cluster."""

from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes

from jhist._device.transfer import fetch
from jhist._tables.checks import check_count
from jhist._tables.frames import Table
from jhist.geometry.distances import Centres
from jhist.histograms import Histograms
from jhist.histograms.clusterer import row_labels
from jhist.plot import scatter, style, ticks
from jhist.plot.fitting import Names
from jhist.plot.views import check_rows, plain_rows
from jhist.trimmed.base import TrimmedEstimator
from jhist.trimmed.gaussian import GaussianClusters
from jhist.trimmed.kmeans import TrimmedKMeans

_MOST_POINTS = 8000  # more only darken the picture
_MOST_NAMES = 100  # more would not find room
_HALF_STRIP = 0.4  # of the space between two clusters
_FAR = 5  # times the farthest kept row: beyond it, a linear axis would flatten the clusters
_HEADROOM = 1.2  # for names and the legend, above the farthest row


class _Distances(NamedTuple):
    """Of all `rows`, NaN for one with no cell, and the `cutoffs` of the clusters."""

    rows: np.ndarray
    cutoffs: np.ndarray
    name: str


def _best_clusters(fit: GaussianClusters) -> np.ndarray:
    # A trimmed row's second choice, after being trimmed, is its best cluster.
    return np.where(fit.labels_ < 0, fit.assignments().second_best, fit.labels_)


def _mahalanobis(fit: GaussianClusters, X: Histograms | Table) -> _Distances:
    """From scores, which allow for missing cells and small units just as the trimming did."""
    record = fit.record_
    logs = fit.score_samples(X) + record.log_volume
    if record.model.mixture:
        with np.errstate(divide="ignore"):
            logs = logs + np.log(fit.predict_proba(X).max(axis=1))
    peaks = np.asarray(record.model.family.log_peaks(record.clusters))
    squares = 2 * (peaks[_best_clusters(fit)] - np.where(np.isfinite(logs), logs, np.nan))
    cutoffs = 2 * (peaks - record.weakest_kept)
    return _Distances(np.sqrt(squares.clip(0)), np.sqrt(cutoffs.clip(0)), "Mahalanobis distance")


def _euclidean(fit: TrimmedKMeans, X: Histograms | Table) -> _Distances:
    squares = -fit.score_samples(X)
    rows = np.sqrt(np.where(np.isfinite(squares), squares, np.nan).clip(0))
    cutoffs = np.full(len(fit.sizes_), np.nanmax(rows[fit.labels_ >= 0]))
    name = "Wasserstein distance" if isinstance(X, Histograms) else "distance"
    return _Distances(rows, cutoffs, name)


def _nearest_centres(fit: TrimmedKMeans, X: Histograms | Table, rows: np.ndarray) -> np.ndarray:
    centres, weights = fit.cluster_centers_, fit.variable_weights_
    if isinstance(centres, Histograms):
        some = X[rows].aligned(fit.schema_.names, fit.schema_.kinds)
        nearest = np.asarray(fetch(Centres(centres).nearest(some, weights).labels))
    else:
        x = plain_rows(fit, X, rows)
        nearest = np.argmin([np.nansum(weights * (x - one) ** 2, axis=1) for one in centres], 0)
    return np.where(fit.labels_[rows] < 0, nearest, fit.labels_[rows])


def distances(
    fit: TrimmedEstimator, X: Histograms | Table, *, n_names: int = 8, ax: style.AxesLike = None
) -> Axes:
    """Each row's distance to its cluster, with the cut-off and the farthest outliers named.

    A cluster's strip has its rows in the table's order, and as open circles the trimmed rows that
    fit it best. `TClust` trims by density, so each cluster has its own cut-off; in a mixture, rows
    between clusters may be kept a little beyond it. Distances allow for missing cells and small
    units as the fit does. If outliers are very far, the axis is logarithmic above the cut-off.

    Parameters
    ----------
    fit : TClust, AutoTClust or TrimmedKMeans
        A fit.
    X : table or Histograms
        The rows that were fitted.
    n_names : int
        How many of the farthest trimmed rows to name, by pandas index, unit name or row number.
    ax : Axes, optional
        Where to draw. By default on a new figure.

    Returns
    -------
    Axes

    Examples
    --------
    >>> x, _ = jhist.datasets.tclust_example(2, 250, random_state=0)
    >>> fit = jhist.TClust(3, random_state=0).fit(x)
    >>> ax = jhist.plot.distances(fit, x, n_names=3)
    """
    style.require(fit, (GaussianClusters, TrimmedKMeans), "a TClust or a TrimmedKMeans")
    check_rows(fit, X)
    n_names = check_count("n_names", n_names, 0, _MOST_NAMES)
    assert isinstance(fit, GaussianClusters | TrimmedKMeans)
    found = _euclidean(fit, X) if isinstance(fit, TrimmedKMeans) else _mahalanobis(fit, X)
    seen = ~np.isnan(found.rows)
    trimmed = np.flatnonzero((fit.labels_ < 0) & seen)
    farthest = trimmed[np.argsort(-found.rows[trimmed], kind="stable")[:_MOST_NAMES]]
    rows = np.union1d(scatter.sample(fit.labels_, _MOST_POINTS), farthest)
    rows = rows[seen[rows]]
    if isinstance(fit, TrimmedKMeans):
        strips = _nearest_centres(fit, X, rows)
    else:
        strips = _best_clusters(fit)[rows]
    points, labels = np.column_stack([_across(strips), found.rows[rows]]), fit.labels_[rows]

    ax, present = style.one_axes(ax, (6.4, 4.2)), np.unique(strips)
    size = scatter.dot_size(len(rows))
    for label in scatter.trimmed_last(labels):
        dots = scatter.dots(ax, points[labels == label], label, size)
        dots.set(alpha=0.75, label="trimmed" if label < 0 else None)
    if len(trimmed):
        ends = present - _HALF_STRIP, present + _HALF_STRIP
        ax.hlines(found.cutoffs[present], *ends, "black", "dashed", linewidth=1, label="cut-off")
    _set_heights(ax, points[:, 1].max(), points[labels >= 0, 1].max())
    ticks.of_names(ax.xaxis, present, map(str, present))
    ax.set(xlabel="cluster", ylabel=found.name, xlim=(present[0] - 0.6, present[-1] + 0.6))
    _name(
        ax,
        points[np.searchsorted(rows, farthest)],
        style.row_names(row_labels(X), farthest[:n_names]),
    )
    style.legend(ax, loc="upper right", ncols=2, markerscale=scatter.LARGEST_DOT / size)
    return ax


def _across(strips: np.ndarray) -> np.ndarray:
    """Each strip's rows, in order, evenly over its width."""
    places = strips.astype(float)
    for rows in style.members_by_label(strips):
        places[rows] += np.linspace(-_HALF_STRIP, _HALF_STRIP, len(rows) + 2)[1:-1]
    return places


def _set_heights(ax: Axes, farthest: float, farthest_kept: float) -> None:
    scale = ticks.Scale(farthest_kept) if farthest > _FAR * farthest_kept > 0 else ticks.LINEAR
    scale.apply(ax.yaxis)
    ax.set_ylim(0, float(scale.inverse(_HEADROOM * scale.forward(farthest))) or 1)


def _name(ax: Axes, points: np.ndarray, names: list[str]) -> None:
    """Name the first points, and keep off the rest."""
    leader = {"arrowstyle": "-", "color": "#999999", "linewidth": 0.6, "shrinkA": 0, "shrinkB": 2}
    labels = [
        ax.annotate(name, (x, y), (0, 0), textcoords="offset points", arrowprops=leader)
        for name, (x, y) in zip(names, points, strict=False)
    ]
    for label in labels:
        label.set(size="small", va="center", in_layout=False)
    ax.add_artist(Names(labels, points[len(names) :]))
