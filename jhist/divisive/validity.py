"""Indexes that help choose the number of clusters."""

import numpy as np

from jhist.divisive.tree import Tree


def validity_indexes(tree: Tree, sums: np.ndarray, totals: np.ndarray) -> dict[str, np.ndarray]:
    """Explained inertia and the two indexes for k = 1, 2, ..., by undoing the splits in turn.

    `sums` holds Σ g_u g_v d² between the final clusters, and `totals` their weights.
    """
    nodes, sums, totals = tree.clusters(tree.n_clusters), sums.copy(), totals.copy()
    within, dunn, davies_bouldin = np.full((3, tree.n_clusters), np.nan)
    for k in range(tree.n_clusters, 0, -1):
        own = np.diag(sums)
        inertia = own / (2 * totals)
        within[k - 1] = inertia.sum()
        if k == 1:
            break
        both, others = inertia[:, None] + inertia, ~np.eye(k, dtype=bool)
        between = (own[:, None] + own + 2 * sums) / (2 * (totals[:, None] + totals)) - both
        nearest = between.min(axis=1, where=others, initial=np.inf)
        with np.errstate(divide="ignore", invalid="ignore"):
            dunn[k - 1] = nearest.min() / inertia.max()
            davies_bouldin[k - 1] = np.mean(both.max(axis=1, where=others, initial=0) / nearest)
        # The last split's two sides are neighbours.
        i = nodes.index(2 * k - 3)
        nodes[i : i + 2] = [tree.parents[k - 2]]
        starts = np.delete(np.arange(k), i + 1)
        sums = np.add.reduceat(np.add.reduceat(sums, starts, axis=0), starts, axis=1)
        totals = np.add.reduceat(totals, starts)
    return {
        "n_clusters": np.arange(1, tree.n_clusters + 1),
        "explained_inertia": 1 - within / within[0] if within[0] else np.zeros_like(within),
        "dunn": dunn,
        "davies_bouldin": davies_bouldin,
    }
