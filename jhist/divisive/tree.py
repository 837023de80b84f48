"""The tree that both divisive methods grow. Split i turns one node into nodes 2i + 1 and 2i + 2."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from jhist._device.primitives import Values, namespace, repeat
from jhist._device.programs import portable
from jhist._device.transfer import Stored


class Question(NamedTuple):
    """Is `column` at most `threshold`? The units on either side have `below` and `above`."""

    column: int
    threshold: float
    below: float
    above: float


type Criterion = Question | tuple[float, float]
"""What sends new units left or right: a question, or the two sides' inertias."""


@dataclass(frozen=True)
class Tree:
    """`parents[i]` is the node that split i divides; `leaves` holds each unit's last node.

    `inertia` is that of all the units, and `within` what is left of it after every split.
    """

    parents: np.ndarray
    gains: np.ndarray
    sizes: np.ndarray
    criteria: list[Criterion]
    leaves: Stored
    inertia: float
    within: float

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

    def labels(self, k: int, leaves: Values | None = None) -> Values:
        """The labels of the fitted units, or of units in the given leaves, among k clusters."""
        return _looked_up(self.numbering(k), self.leaves.resident if leaves is None else leaves)

    def branches(self) -> "Branches":
        n_nodes = 2 * self.n_clusters - 1
        splits, depths = np.full(n_nodes, -1), np.zeros(n_nodes, int)
        for i, parent in enumerate(self.parents):
            splits[parent], depths[2 * i + 1 : 2 * i + 3] = i, depths[parent] + 1
        return Branches(splits, depths.max())

    def heights(self) -> np.ndarray:
        """The inertia left just before each split, which falls whatever the order of the gains."""
        return self.within + np.cumsum(self.gains[::-1])[::-1]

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


@portable()
def _looked_up(table: Values, index: Values) -> Values:
    return table[index]


class Branches(NamedTuple):
    """The split that divides each node, or -1, and the most splits on any path."""

    splits: Values
    depth: Values


def descend(branches: Branches, n: int, goes_left: Callable[[Values], Values]) -> Values:
    """In a kernel, the leaf of each of n units. `goes_left` is given each unit's next split."""
    xp = namespace(branches.splits)

    def one_level(_: int, nodes: Values) -> Values:
        splits = branches.splits[nodes]
        return xp.where(splits < 0, nodes, 2 * splits + 2 - goes_left(splits))

    leaves = xp.zeros(n, np.int64)
    return repeat(branches.depth, one_level, leaves) if len(branches.splits) > 1 else leaves
