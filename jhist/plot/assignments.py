"""Plots of a trimmed fit: its clusters, and how sure its decisions are."""

import numpy as np
from matplotlib.axes import Axes

from jhist._device.chunks import evenly_spaced
from jhist._tables.frames import Name, Table
from jhist.diagnosis.strength import DOUBTFUL
from jhist.histograms import Histograms
from jhist.plot import scatter, style, ticks
from jhist.plot.views import View, plane
from jhist.trimmed.base import TrimmedEstimator
from jhist.trimmed.gaussian import GaussianClusters

_MOST_POINTS = 12_000  # more only darken the picture
_MOST_BARS = 400  # for each cluster of a silhouette
_MOST_MEANS = 8  # clusters that have room there for a second line
_MOST_DOUBTFUL = 1500
_NAME_WIDTH = 48  # characters along an axis


def _frame(ax: Axes, view: View, labels: np.ndarray) -> np.ndarray:
    """Set the axes up, and return positions. Far outliers are pinned to the border."""
    points, far = scatter.pinned(view.points, labels)
    ticks.of_numbers(ax.xaxis, ax.yaxis)
    for axis, name in zip((ax.xaxis, ax.yaxis), view.names, strict=False):
        axis.set_label_text(style.wrapped(name, _NAME_WIDTH))
    if points.shape[1] == 1:
        # One column: a strip for each cluster.
        jitter = np.random.default_rng(0).uniform(-0.3, 0.3, len(points))
        points = np.column_stack([points, labels + jitter])
        present = np.unique(labels)
        ticks.of_names(ax.yaxis, present, map(style.cluster_name, present))
    scatter.note_pinned(ax, far)
    return points


def clusters(
    fit: TrimmedEstimator,
    X: Histograms | Table,
    *,
    variables: Name = None,
    projection: str = "principal",
    cluster: int = 0,
    ax: style.AxesLike = None,
) -> Axes:
    """The fitted rows by cluster, with 95% ellipses, and the trimmed rows as open circles.

    Projections are centred, and their labels give the share of the kept rows' variance that each
    explains. Large data is sampled, and a row with missing cells is drawn where its best cluster
    expects it. Trimmed k-means has no ellipses.

    Parameters
    ----------
    fit : TClust, AutoTClust or TrimmedKMeans
        A fit.
    X : table or Histograms
        The rows that were fitted.
    variables : list of two names, optional
        Draw these, in the data's own units. For Histograms a variable stands for its mean, and
        coordinates such as "age:spread" may be named too. One name gives a strip for each cluster.
    projection : "principal", "discriminant" or "bhattacharyya"
        How more than two columns are shown, if no variables are named.
    cluster : int
        The one that Bhattacharyya coordinates set against the rest.
    ax : Axes, optional
        Where to draw. By default on a new figure.

    Returns
    -------
    Axes

    Examples
    --------
    >>> x, _ = jhist.datasets.tclust_example(2, 250, random_state=0)
    >>> fit = jhist.TClust(3, random_state=0).fit(x)
    >>> ax = jhist.plot.clusters(fit, x, variables=[1, 0])
    """
    style.require(fit, TrimmedEstimator, "a TClust or a TrimmedKMeans")
    rows = scatter.sample(fit.labels_, _MOST_POINTS)
    view, labels = plane(fit, X, rows, variables, projection, cluster), fit.labels_[rows]
    ax = style.one_axes(ax)
    points, size = _frame(ax, view, labels), scatter.dot_size(len(rows))
    scatter.draw_clusters(ax, points, labels, size, np.bincount(fit.labels_ + 1))
    scatter.draw_outlines(ax, view, labels)
    style.legend(ax, markerscale=scatter.LARGEST_DOT / size)
    return ax


def silhouette(
    fit: GaussianClusters, *, threshold: float = DOUBTFUL, ax: style.AxesLike = None
) -> Axes:
    """Each cluster's log Bayes factors, sorted. Short bars, right of the line, are doubtful.

    Parameters
    ----------
    fit : TClust or AutoTClust
        A fit.
    threshold : float
        The log Bayes factor from which a decision is doubtful.
    ax : Axes, optional
        Where to draw. By default on a new figure.

    Returns
    -------
    Axes

    Examples
    --------
    >>> x, _ = jhist.datasets.tclust_example(2, 250, random_state=0)
    >>> fit = jhist.TClust(3, random_state=0).fit(x)
    >>> ax = jhist.plot.silhouette(fit)
    """
    style.require(fit, GaussianClusters, "the Bayes factors of a TClust")
    ax, factors = style.one_axes(ax), fit.assignments().bayes_factors
    finite = factors[np.isfinite(factors)]
    floor = min(np.quantile(finite, 0.05) if len(finite) else -10, 4 * threshold)
    top, gap, names = 0.0, 0.02 * len(factors), {}
    for members in style.members_by_label(fit.labels_):
        label, values = fit.labels_[members[0]], np.sort(factors[members])
        shown = evenly_spaced(len(values), _MOST_BARS)
        heights, lengths = (
            top + np.append(shown, len(values)),
            np.maximum(values[np.append(shown, -1)], floor),
        )
        ax.fill_betweenx(heights, lengths, step="post", color=style.colour(label), linewidth=0.3)
        # Rows with no second choice, or with no cells, have no factor.
        known = values[np.isfinite(values)]
        mean = f"\nmean {known.mean():.3g}" if len(known) else ""
        names[top + len(values) / 2] = style.cluster_name(label) + mean
        top += len(values) + gap
    ax.axvline(threshold, color="black", linestyle="--", linewidth=0.9)
    crowded = len(names) > _MOST_MEANS
    texts = [text.split("\n")[0] if crowded else text for text in names.values()]
    sizes = np.unique(fit.labels_, return_counts=True)[1]
    ticks.of_names(ax.yaxis, list(names), texts, priority=sizes)
    ticks.of_numbers(ax.xaxis)
    ax.set(xlim=(floor, 0), ylim=(top, -gap), xlabel="log Bayes factor (cut off at the left)")
    return ax


def doubtful(
    fit: GaussianClusters,
    X: Histograms | Table,
    *,
    threshold: float = DOUBTFUL,
    variables: Name = None,
    projection: str = "principal",
    cluster: int = 0,
    ax: style.AxesLike = None,
) -> Axes:
    """The doubtful decisions in colour, over the other rows in grey.

    Parameters
    ----------
    fit : TClust or AutoTClust
        A fit.
    X : table or Histograms
        The rows that were fitted.
    threshold : float
        The log Bayes factor from which a decision is doubtful.
    variables : list of two names, optional
        Draw these, in the data's own units. For Histograms a variable stands for its mean, and
        coordinates such as "age:spread" may be named too. One name gives a strip for each cluster.
    projection : "principal", "discriminant" or "bhattacharyya"
        How more than two columns are shown, if no variables are named.
    cluster : int
        The one that Bhattacharyya coordinates set against the rest.
    ax : Axes, optional
        Where to draw. By default on a new figure.

    Returns
    -------
    Axes

    Examples
    --------
    >>> x, _ = jhist.datasets.tclust_example(2, 250, random_state=0)
    >>> fit = jhist.TClust(3, random_state=0).fit(x)
    >>> ax = jhist.plot.doubtful(fit, x)
    """
    style.require(fit, GaussianClusters, "the Bayes factors of a TClust")
    unsure = np.flatnonzero(fit.assignments().doubtful(threshold))
    background, shown = (
        scatter.sample(fit.labels_, _MOST_POINTS),
        style.thinned(unsure, _MOST_DOUBTFUL),
    )
    view = plane(fit, X, background, variables, projection, cluster, extra=shown)
    ax, labels = style.one_axes(ax), fit.labels_[np.append(background, shown)]
    points, first = _frame(ax, view, labels), len(background)
    scatter.dots(ax, points[:first], 0, scatter.dot_size(first)).set_color("#CCCCCC")
    for label in np.unique(labels[first:]):
        own, size = points[first:][labels[first:] == label], 1.3 * scatter.dot_size(4 * len(shown))
        scatter.dots(ax, own, label, size).set_label(style.cluster_name(label))
    ax.set_title(f"Doubtful decisions: {len(unsure):,}", size="medium")
    style.legend(ax)
    return ax


def assignment_panel(
    fit: GaussianClusters,
    X: Histograms | Table,
    *,
    threshold: float = DOUBTFUL,
    variables: Name = None,
    projection: str = "principal",
    cluster: int = 0,
    ax: style.AxesLike = None,
) -> np.ndarray:
    """`clusters`, `silhouette` and `doubtful` side by side.

    Parameters
    ----------
    fit : TClust or AutoTClust
        A fit.
    X : table or Histograms
        The rows that were fitted.
    threshold : float
        The log Bayes factor from which a decision is doubtful.
    variables : list of two names, optional
        Draw these, in the data's own units. For Histograms a variable stands for its mean, and
        coordinates such as "age:spread" may be named too. One name gives a strip for each cluster.
    projection : "principal", "discriminant" or "bhattacharyya"
        How more than two columns are shown, if no variables are named.
    cluster : int
        The one that Bhattacharyya coordinates set against the rest.
    ax : three Axes, optional
        Where to draw. By default on a new figure.

    Returns
    -------
    ndarray of three Axes

    Examples
    --------
    >>> x, _ = jhist.datasets.tclust_example(2, 250, random_state=0)
    >>> fit = jhist.TClust(3, random_state=0).fit(x)
    >>> axes = jhist.plot.assignment_panel(fit, x)
    """
    style.require(fit, GaussianClusters, "the Bayes factors of a TClust")
    axes = style.axes_grid(ax, 1, 3, (4.2, 3.8))[0]
    clusters(fit, X, variables=variables, projection=projection, cluster=cluster, ax=axes[0])
    silhouette(fit, threshold=threshold, ax=axes[1])
    doubtful(
        fit,
        X,
        threshold=threshold,
        variables=variables,
        projection=projection,
        cluster=cluster,
        ax=axes[2],
    )
    return axes
