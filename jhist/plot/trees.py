"""Plots of a divisive tree."""

import dataclasses

import numpy as np
from matplotlib.axes import Axes

from jhist._device.transfer import fetch
from jhist._tables.frames import Name
from jhist.divisive.base import DivisiveEstimator
from jhist.geometry.averages import averages
from jhist.geometry.groups import listed_groups
from jhist.histograms import Histograms
from jhist.metrics.sweeps import matrix
from jhist.plot import distributions, spans, style, ticks
from jhist.plot.bars import Bars, mean_shares

_MOST_QUESTIONS = 15
_PROFILE_UNITS, _HEATMAP_UNITS = 5000, 600  # samples that look no different from all units
_POINT_BINS = 20  # for the values of an ordinary table in one cluster
_MOST_NAMED, _NAME_INCHES = 50, 0.165  # units that a heatmap names, and the height of each
_MOST_BORDERS = 30  # between clusters; more would hide the matrix
_BRIGHTEST = 0.995  # the quantile with the last colour, so that one far unit leaves a contrast


def dendrogram(
    tree: DivisiveEstimator, n_clusters: int | None = None, *, ax: style.AxesLike = None
) -> Axes:
    """The tree, with splits in the order made. Units that answer yes go left.

    Each of the first splits shows its question and the share of inertia that it explains.

    Parameters
    ----------
    tree : MonotheticClustering or PolytheticClustering
        A fitted tree.
    n_clusters : int, optional
        Where to cut it. By default at all of its clusters.
    ax : Axes, optional
        Where to draw. By default on a new figure.

    Returns
    -------
    Axes

    Examples
    --------
    >>> tree = jhist.MonotheticClustering(3).fit(jhist.datasets.iris_histograms())
    >>> ax = jhist.plot.dendrogram(tree)
    """
    style.require(tree, DivisiveEstimator, "a divisive tree")
    groups = tree.groups(n_clusters).split()
    k, nodes = len(groups), tree.tree_
    ax = style.one_axes(ax, (min(max(1.3 * k, 5.5), 15), min(2.2 + 0.42 * k, 8)))
    places = {node: (float(label), float(k)) for label, node in enumerate(nodes.clusters(k))}
    for i in reversed(range(k - 1)):
        (left, left_depth), (right, right_depth) = places[2 * i + 1], places[2 * i + 2]
        # In a large tree the splits that carry a question get half of the height.
        many = k - 1 > _MOST_QUESTIONS
        depth = (
            np.interp(i + 1, [1, _MOST_QUESTIONS, k], [1, 0.7 * k, k]) if many and k > 22 else i + 1
        )
        places[nodes.parents[i]] = (left + right) / 2, depth
        ax.plot(
            [left, left, right, right],
            [left_depth, depth, depth, right_depth],
            color="#444444",
            linewidth=1,
        )
        if i < _MOST_QUESTIONS:
            question = (
                tree.condition(i, True).replace("<=", "≤") + "\n"
                if tree.splits_[i].statistic
                else ""
            )
            ax.annotate(
                style.literal(f"{question}{nodes.gains[i] / nodes.inertia:.1%}"),
                places[nodes.parents[i]],
                ha="center",
                va="center",
                size="x-small" if many else "small",
                bbox={"boxstyle": "round", "facecolor": "white", "edgecolor": "#BBBBBB"},
            )
    ax.scatter(
        range(k),
        [k] * k,
        c=[style.colour(label) for label in range(k)],
        s=min(60, 1500 / k),
        zorder=3,
    )
    names = [_leaf_name(label, groups[label], tree.units_.data, k) for label in range(k)]
    ticks.of_names(ax.xaxis, range(k), names)
    ax.set(yticks=[], xlim=(-0.8, k - 0.2), ylim=(1.03 * k + 0.1, 0.4 - 0.03 * k))
    ax.spines[:].set_visible(False)
    ax.tick_params(length=0)
    return ax


def _leaf_name(label: int, members: np.ndarray, data: object, k: int) -> str:
    if k > 12:
        return str(label)
    names = ", ".join(map(str, data.units[members[:6]])) if isinstance(data, Histograms) else ""
    text = names if names and len(members) < 6 and len(names) <= 14 else f"{len(members):,} units"
    return f"cluster {label}\n{style.literal(text)}"


def profiles(
    tree: DivisiveEstimator,
    n_clusters: int | None = None,
    *,
    variables: Name = None,
    log: bool | Name = False,
    ax: style.AxesLike = None,
) -> np.ndarray:
    """Each cluster's typical histograms (Wasserstein barycentres).

    Categories and variables of few values are pooled bars. For an ordinary table, it draws the
    distribution of the cluster's values.

    Parameters
    ----------
    tree : MonotheticClustering or PolytheticClustering
        A fitted tree.
    n_clusters : int, optional
        Where to cut it. By default at all of its clusters.
    variables : name or list of names, optional
        The variables to draw. By default all.
    log : bool, name or list of names
        Log axes for all variables, or for these. They may hold zeros and negative values.
    ax : array of Axes, optional
        Where to draw. By default on a new figure.

    Returns
    -------
    ndarray of Axes
        A row for each cluster, and a column for each variable.

    Examples
    --------
    >>> tree = jhist.MonotheticClustering(3).fit(jhist.datasets.iris_histograms())
    >>> axes = jhist.plot.profiles(tree, log=True)
    """
    style.require(tree, DivisiveEstimator, "a divisive tree")
    if tree.units_.precomputed:
        raise ValueError("A precomputed matrix has no histograms. Use jhist.plot.bundles(h, tree).")
    data, groups = tree.units_.data, tree.groups(n_clusters).split()
    samples = [style.thinned(members, _PROFILE_UNITS) for members in groups]
    columns, logs = spans.choice(tree.schema_.names, variables, log)
    if isinstance(data, Histograms):
        chosen, weights = data[:, columns], tree.units_.weights
        table = averages(chosen, listed_groups(samples), weights.resident).table(chosen)
        bars = _pooled_bars(chosen, samples, weights.host, logs)
    else:
        cells = [
            [_binned(data.host[rows, j], own) for j, own in zip(columns, logs, strict=True)]
            for rows in samples
        ]
        table = Histograms.from_histograms(cells, variables=tree.schema_.names[columns])
        bars: list[Bars | None] = [None] * len(columns)
    names = [f"cluster {label}\n({len(members):,})" for label, members in enumerate(groups)]
    colours = [style.colour(label) for label in range(len(groups))]
    return distributions.draw_table(table, bars, logs, names, colours, ax)


def _binned(values: np.ndarray, log: bool) -> tuple[np.ndarray, np.ndarray]:
    """Counts and edges, with bins that are about even on the page."""
    scale = spans.log_scale(values) if log else ticks.LINEAR
    counts, places = np.histogram(scale.forward(values), _POINT_BINS)
    return counts, scale.inverse(places)


def _pooled_bars(
    h: Histograms, groups: list[np.ndarray], weights: np.ndarray, logs: np.ndarray
) -> list[Bars | None]:
    units, ends = np.concatenate(groups), np.cumsum([len(members) for members in groups])[:-1]

    def pooled(bars: Bars) -> Bars:
        by_group = map(mean_shares, np.split(bars.shares, ends), np.split(weights[units], ends))
        return bars._replace(shares=np.array(list(by_group)))

    some = h[units]
    return [bars and pooled(bars) for bars in (Bars.of(some, j, log) for j, log in enumerate(logs))]


def heatmap(
    tree: DivisiveEstimator,
    n_clusters: int | None = None,
    *,
    variables: Name = None,
    ax: style.AxesLike = None,
) -> Axes:
    """Dissimilarities with the units in the tree's order, sampled down to 600.

    Up to 50 units are named.

    Parameters
    ----------
    tree : MonotheticClustering or PolytheticClustering
        A fitted tree.
    n_clusters : int, optional
        Where to cut it. By default at all of its clusters.
    variables : name or list of names, optional
        The variables that the dissimilarities are over, with the tree's weights. By default all.
    ax : Axes, optional
        Where to draw. By default on a new figure.

    Returns
    -------
    Axes

    Examples
    --------
    >>> tree = jhist.MonotheticClustering(3).fit(jhist.datasets.iris_histograms())
    >>> ax = jhist.plot.heatmap(tree)
    """
    style.require(tree, DivisiveEstimator, "a divisive tree")
    order = style.thinned(np.argsort(tree.labels_, kind="stable"), _HEATMAP_UNITS)
    labels = tree.labels_at(n_clusters or tree.n_clusters_)[order]
    d, named = _dissimilarities(tree, order, variables), len(order) <= _MOST_NAMED
    side = max(4.6, named * _NAME_INCHES * len(order))
    ax = style.one_axes(ax, (side + 1 + named, side))
    brightest = np.quantile(d, _BRIGHTEST) or None
    image = ax.imshow(d, cmap="viridis", interpolation="nearest", vmin=0, vmax=brightest)
    ax.figure.colorbar(image, ax=ax, label="dissimilarity")
    present, starts, sizes = np.unique(labels, return_index=True, return_counts=True)
    for start in starts[1:] if len(starts) <= _MOST_BORDERS else []:
        ax.axhline(start - 0.5, color="white", linewidth=0.8)
        ax.axvline(start - 0.5, color="white", linewidth=0.8)
    for axis in ax.xaxis, ax.yaxis:
        ticks.of_names(axis, starts + sizes / 2 - 0.5, map(str, present), priority=sizes)
        axis.set_label_text("cluster")
    if named:
        names = style.row_names(tree.schema_.rows, order)
        ticks.of_names(ax.yaxis, range(len(order)), names)
        ax.set_ylabel("unit")
    return ax


def _dissimilarities(tree: DivisiveEstimator, rows: np.ndarray, variables: Name) -> np.ndarray:
    units, names = tree.units_, tree.schema_.names
    if units.precomputed:
        if variables is not None:
            raise ValueError("A precomputed matrix has no variables to choose from.")
        return np.asarray(fetch(units.matrix()))[np.ix_(rows, rows)]
    chosen = np.isin(np.arange(len(names)), spans.choice(names, variables)[0])
    comparison = dataclasses.replace(units.comparison, weights=units.comparison.weights * chosen)
    return np.asarray(fetch(matrix(comparison, units.histograms[rows])))


def validity(tree: DivisiveEstimator, *, ax: style.AxesLike = None) -> np.ndarray:
    """Explained inertia and the two validity indexes against the number of clusters.

    Parameters
    ----------
    tree : MonotheticClustering or PolytheticClustering
        A fitted tree.
    ax : three Axes, optional
        Where to draw. By default on a new figure.

    Returns
    -------
    ndarray of three Axes

    Examples
    --------
    >>> tree = jhist.MonotheticClustering(3).fit(jhist.datasets.iris_histograms())
    >>> axes = jhist.plot.validity(tree)
    """
    style.require(tree, DivisiveEstimator, "a divisive tree")
    axes, indexes = style.axes_grid(ax, 1, 3, (3.4, 2.7))[0], tree.validity_indexes()
    titles = {
        "explained_inertia": "Explained inertia",
        "dunn": "Dunn-like (higher is better)",
        "davies_bouldin": "Davies-Bouldin-like (lower is better)",
    }
    for one, (name, title) in zip(axes, titles.items(), strict=True):
        one.plot(indexes["n_clusters"], indexes[name], "o-", color=style.colour(0), markersize=4)
        one.set_xlabel("number of clusters")
        one.set_title(title, size="medium")
        ticks.of_numbers(one.xaxis, one.yaxis)
        one.locator_params(axis="x", integer=True)
    return axes
