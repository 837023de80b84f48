"""Plots of a divisive tree."""

from typing import TYPE_CHECKING

import numpy as np

from jhist._device.transfer import fetch
from jhist._tables.frames import Name
from jhist.divisive.base import DivisiveEstimator
from jhist.geometry.averages import averages
from jhist.geometry.groups import listed_groups
from jhist.histograms import Histograms
from jhist.metrics.sweeps import matrix
from jhist.plot import distributions, style
from jhist.plot.bars import Bars, mean_shares

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_QUESTIONS = 15
_PROFILE_UNITS, _HEATMAP_UNITS = 5000, 600  # samples that look no different from all units


def dendrogram(
    tree: DivisiveEstimator, n_clusters: int | None = None, *, ax: style.AxesLike = None
) -> "Axes":
    """The tree, with splits in the order made. Units that answer yes go left.

    Each of the first splits shows its question and the share of inertia that it explains.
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
    step, data = -(-k // 25), tree.units_.data
    names = [_leaf_name(label, groups[label], data, k) for label in range(0, k, step)]
    ax.set_xticks(range(0, k, step), names, size="small")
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
    ax: style.AxesLike = None,
) -> np.ndarray:
    """Each cluster's typical histograms (Wasserstein barycentres): a row of axes a cluster.

    Categories and variables of few values are pooled bars. For an ordinary table, the distribution
    of the cluster's values.
    """
    style.require(tree, DivisiveEstimator, "a divisive tree")
    if tree.units_.precomputed:
        raise ValueError("A precomputed matrix has no histograms. Use jhist.plot.bundles(h, tree).")
    data, groups = tree.units_.data, tree.groups(n_clusters).split()
    samples = [style.thinned(members, _PROFILE_UNITS) for members in groups]
    if isinstance(data, Histograms):
        data, weights = data.select(variables=variables), tree.units_.weights
        table = averages(data, listed_groups(samples), weights.resident).table(data)
        bars = _pooled_bars(data, samples, weights.host)
    else:
        cells = [
            [np.histogram(column, 20) for column in data.host[members].T] for members in samples
        ]
        table = Histograms.from_histograms(cells, variables=tree.schema_.names).select(
            variables=variables
        )
        bars = [None] * table.shape[1]
    names = [f"cluster {label}\n({len(members):,})" for label, members in enumerate(groups)]
    colours = [style.colour(label) for label in range(len(groups))]
    return distributions.draw_table(table, bars, names, colours, ax)


def _pooled_bars(h: Histograms, groups: list[np.ndarray], weights: np.ndarray) -> list[Bars | None]:
    units, ends = np.concatenate(groups), np.cumsum([len(members) for members in groups])[:-1]

    def pooled(bars: Bars) -> Bars:
        by_group = map(mean_shares, np.split(bars.shares, ends), np.split(weights[units], ends))
        return bars._replace(shares=np.array(list(by_group)))

    some = h[units]
    return [bars and pooled(bars) for bars in (Bars.of(some, j) for j in range(h.shape[1]))]


def heatmap(
    tree: DivisiveEstimator, n_clusters: int | None = None, *, ax: style.AxesLike = None
) -> "Axes":
    """Dissimilarities with the units in the tree's order, sampled down to 600."""
    style.require(tree, DivisiveEstimator, "a divisive tree")
    ax, units, labels = (
        style.one_axes(ax, (5.6, 4.6)),
        tree.units_,
        tree.labels_at(n_clusters or tree.n_clusters_),
    )
    order = style.thinned(np.argsort(tree.labels_, kind="stable"), _HEATMAP_UNITS)
    if units.precomputed:
        d = fetch(units.matrix())[np.ix_(order, order)]
    else:
        d = fetch(matrix(units.comparison, units.histograms[order]))
    image = ax.imshow(
        d, cmap="viridis", interpolation="nearest", vmin=0, vmax=np.quantile(d, 0.995) or None
    )
    ax.figure.colorbar(image, ax=ax, label="dissimilarity")
    present, starts, sizes = np.unique(labels[order], return_index=True, return_counts=True)
    for start in starts[1:] if len(starts) <= 30 else []:
        ax.axhline(start - 0.5, color="white", linewidth=0.8)
        ax.axvline(start - 0.5, color="white", linewidth=0.8)
    roomy = sizes > len(order) / 50
    ticks, names = (starts + sizes / 2 - 0.5)[roomy], present[roomy]
    ax.set(
        xticks=ticks,
        xticklabels=names,
        xlabel="cluster",
        yticks=ticks,
        yticklabels=names,
        ylabel="cluster",
    )
    if isinstance(units.data, Histograms) and len(order) <= 30:
        ax.set(
            yticks=range(len(order)),
            yticklabels=map(style.literal, units.data.units[order]),
            ylabel="unit",
        )
    return ax


def validity(tree: DivisiveEstimator, *, ax: style.AxesLike = None) -> np.ndarray:
    """Explained inertia and the two validity indexes against k, on three axes."""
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
        one.locator_params(axis="x", integer=True)
    return axes
