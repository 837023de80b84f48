"""The tree that both divisive methods grow. Split i turns one node into nodes 2i + 1 and 2i + 2."""

from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np

from jhist._runtime.progress import Progress
from jhist.divisive.splinter import TIED


class Question(NamedTuple):
    """Is `column` at most `threshold`? The units on either side have `below` and `above`."""

    column: int
    threshold: float
    below: float
    above: float


class Division(NamedTuple):
    """A way to split a cluster that has the given inertia.

    The `criterion` sends new units left or right: a `Question`, or the two sides' inertias.
    """

    inertia: float
    gain: float
    left: np.ndarray
    right: np.ndarray
    criterion: Any


class Method(Protocol):
    """A search for divisions. What stands for a cluster is the method's own affair."""

    root: Any

    def best(self, cluster: Any) -> Division | float: ...
    def children(self, cluster: Any, division: Division) -> list[Any]: ...


@dataclass(frozen=True)
class Tree:
    """`parents[i]` is the node that split i divides; `leaves` holds each unit's last node."""

    parents: np.ndarray
    gains: np.ndarray
    sizes: np.ndarray
    criteria: list[Any]
    leaves: np.ndarray
    inertia: float

    @property
    def n_clusters(self) -> int:
        return len(self.parents) + 1

    def clusters(self, k: int) -> list[int]:
        """The nodes of the partition into k, from left to right."""
        nodes = [0]
        for i, parent in enumerate(self.parents[: k - 1].tolist()):
            place = nodes.index(parent)
            nodes[place : place + 1] = [2 * i + 1, 2 * i + 2]
        return nodes

    def numbering(self, k: int) -> np.ndarray:
        """For each node at or below the partition into k, its cluster's label."""
        labels = np.full(2 * self.n_clusters - 1, -1)
        labels[self.clusters(k)] = np.arange(k)
        for i in range(k - 1, self.n_clusters - 1):
            labels[2 * i + 1 : 2 * i + 3] = labels[self.parents[i]]
        return labels

    def path(self, node: int) -> list[tuple[int, bool]]:
        """The splits that lead to a node from the root, and whether it lies left of each."""
        steps = []
        while node:
            split = (node - 1) // 2
            steps.append((split, node % 2 == 1))
            node = int(self.parents[split])
        return steps[::-1]

    def descend(self, n: int, goes_left: Any) -> np.ndarray:
        """The leaf of each of n units. `goes_left(split, units)` gives a mask."""
        groups = {0: np.arange(n)}
        for i, parent in enumerate(self.parents.tolist()):
            units = groups.pop(parent)
            left = goes_left(i, units)
            groups[2 * i + 1], groups[2 * i + 2] = units[left], units[~left]
        leaves = np.zeros(n, int)
        for node, units in groups.items():
            leaves[units] = node
        return leaves

    def heights(self) -> np.ndarray:
        """The inertia left just before each split, which falls whatever the order of the gains."""
        last = max(self.inertia - self.gains.sum(), 0)
        return last + np.cumsum(self.gains[::-1])[::-1]

    def linkage(self, leaves: np.ndarray) -> np.ndarray:
        """A SciPy linkage of items in the given leaves. Those of one leaf join at height 0."""
        rows, top, made = [np.zeros((0, 4))], {}, len(leaves)
        order = np.argsort(leaves, kind="stable")
        for items in np.split(order, np.flatnonzero(np.diff(leaves[order])) + 1):
            node, counts = leaves[items[0]], np.ones(len(items))
            # Pair by pair, since SciPy draws a dendrogram by recursion.
            while (pairs := len(items) // 2) > 0:
                joined = counts[: 2 * pairs].reshape(-1, 2).sum(axis=1)
                rows.append(
                    np.column_stack([items[: 2 * pairs].reshape(-1, 2), 0 * joined, joined])
                )
                items = np.append(made + np.arange(pairs), items[2 * pairs :])
                counts, made = np.append(joined, counts[2 * pairs :]), made + pairs
            top[node] = items[0], counts[0]
        for i, height in reversed(list(enumerate(self.heights()))):
            (left, left_count), (right, right_count) = top[2 * i + 1], top[2 * i + 2]
            rows.append(np.array([[left, right, height, left_count + right_count]]))
            top[self.parents[i]], made = (made, left_count + right_count), made + 1
        return np.concatenate(rows)


def grow(method: Method, n: int, n_clusters: int) -> Tree:
    """Make the split of largest gain, again and again. Equal gains go to the older cluster."""
    first = method.best(method.root)
    waiting = {0: (method.root, first)} if isinstance(first, Division) else {}
    parents: list[int] = []
    gains, sizes, criteria = [], [], []
    leaves = np.zeros(n, int)
    with Progress("splits", n_clusters - 1) as progress:
        while waiting and len(parents) < n_clusters - 1:
            top = max(division.gain for _, division in waiting.values())
            node = next(node for node, (_, d) in waiting.items() if d.gain >= top * (1 - TIED))
            cluster, division = waiting.pop(node)
            left = 2 * len(parents) + 1
            leaves[division.left], leaves[division.right] = left, left + 1
            parents.append(node)
            gains.append(division.gain)
            sizes.append((len(division.left), len(division.right)))
            criteria.append(division.criterion)
            if len(parents) < n_clusters - 1:
                for side, child in enumerate(method.children(cluster, division)):
                    if isinstance(found := method.best(child), Division):
                        waiting[left + side] = child, found
            progress.advance()
    inertia = first.inertia if isinstance(first, Division) else first
    return Tree(
        np.array(parents, int),
        np.array(gains),
        np.array(sizes, int).reshape(-1, 2),
        criteria,
        leaves,
        float(inertia),
    )
