"""The PolytheticClustering estimator."""

from typing import Any

import numpy as np

from jhist._runtime import devices
from jhist._runtime.frames import object_array
from jhist._runtime.precision import program
from jhist._runtime.tables import column_names
from jhist._runtime.tiling import map_chunks, pad_rows
from jhist.divisive.base import DivisiveEstimator
from jhist.divisive.splinter import splinter
from jhist.divisive.tree import Division
from jhist.divisive.units import check_matrix, read_matrix, unit_names
from jhist.metrics.comparison import as_histograms, require_finite
from jhist.metrics.matrix import matrix

_splinter_program = program(splinter)


class _SplinterSearch:
    """A cluster is an array of unit numbers. The first of some duplicates stands for them all."""

    def __init__(self, d: np.ndarray, weights: np.ndarray, least: int) -> None:
        self.n, self.least, self.root = len(d), least, np.flatnonzero(weights)
        present = weights > 0
        first = map_chunks(lambda rows: ((d[rows] == 0) & present).argmax(axis=1), self.n, 256)
        # A caller's matrix may have rounding on its diagonal, and no zero in a row.
        first = np.where(d[np.arange(self.n), first] == 0, first, self.n).clip(
            max=np.arange(self.n)
        )
        while (first != first[first]).any():
            first = first[first]
        self.first = first
        totals, sizes = (np.bincount(first, values, self.n) for values in (weights, present))
        self._d, self._weights, self._sizes = devices.replicate((d, totals, sizes))

    def children(self, members: np.ndarray, division: Division) -> list[np.ndarray]:
        return [division.left, division.right]

    def best(self, members: np.ndarray) -> Division | float:
        rows = members[self.first[members] == members]
        found = _splinter_program(
            self._d, self._weights, pad_rows(rows, self.n), len(rows), self._sizes, self.least
        )
        moved, (whole, *parts) = (
            np.asarray(found.moved)[self.first[members]],
            np.asarray(found.inertia),
        )
        sides, gain = (members[~moved], members[moved]), whole - sum(parts)
        if min(map(len, sides)) < self.least or not gain > 1e-12 * whole:
            return float(whole)
        return Division(whole, gain, *sides, tuple(parts))


class PolytheticClustering(DivisiveEstimator):
    """Divisive clustering by splinter groups, which uses all variables at once.

    Stores the n × n matrix while it fits. Parameters and attributes are those of
    `MonotheticClustering`, less `double`. Each split's splinter group is its right side.

    `predict` sends a new unit, at each split, to the side whose inertia it would raise less.
    With metric="precomputed" it takes dissimilarities to the fitted units, (m, n).
    """

    _why_no_more = "are duplicates, or no splinter group lowers their inertia"

    def __init__(
        self,
        n_clusters: int = 2,
        metric: Any = "wasserstein",
        *,
        order: float | None = None,
        variable_weights: Any = None,
        scale: bool = False,
        min_cluster_size: int = 1,
    ) -> None:
        self.n_clusters = n_clusters
        self.metric = metric
        self.order = order
        self.variable_weights = variable_weights
        self.scale = scale
        self.min_cluster_size = min_cluster_size

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> "PolytheticClustering":
        """Grow the tree."""
        self._unit_names = unit_names(X)
        if self._precomputed:
            self._unit_names = object_array(
                [name for name in column_names(X) or [] if name != "unit"]
            )
        table = self._read(X, reset=True)
        devices.require_memory(
            8.0 * len(table) ** 2,
            min(devices.host_memory(), devices.device_memory()),
            f"Polythetic clustering of {len(table):,} units",
            "Use MonotheticClustering, which stores no matrix, or fit a sample of the units.",
        )
        units = self._bind(table, sample_weight, self._unit_names)
        d = units.data if units.precomputed else matrix(units.comparison, units.histograms)
        self._grow(_SplinterSearch(d, units.weights, self.min_cluster_size))
        self._place_weightless(table)
        return self

    def _read(self, X: Any, *, reset: bool) -> Any:
        if self._precomputed and hasattr(self, "_unit_names"):
            X = read_matrix(X, self._unit_names, square=reset)
        return super()._read(X, reset=reset)

    def _condition(self, split: int, left: bool) -> str:
        return "main group" if left else "splinter group"

    def _leaves_of(self, table: Any) -> np.ndarray:
        tree, units = self._tree, self._units
        groups = self._groups()
        order = np.concatenate(groups)
        g, nodes = (
            units.weights[order],
            np.repeat(tree.clusters(tree.n_clusters), list(map(len, groups))),
        )
        pulls, twins = np.zeros((len(table), 2 * tree.n_clusters - 1)), np.full(len(table), -1)

        def add(rows: slice, columns: slice, tile: Any) -> None:
            squares = np.asarray(tile)[: len(twins[rows]), : len(g[columns])]
            starts = np.flatnonzero(np.diff(nodes[columns], prepend=-1))
            pulls[rows, nodes[columns][starts]] += np.add.reduceat(
                squares * g[columns], starts, axis=1
            )
            same = np.flatnonzero(squares.min(axis=1) == 0)
            twins[rows.start + same] = nodes[columns][squares[same].argmin(axis=1)]

        if units.precomputed:
            add(
                slice(0, None),
                slice(None),
                check_matrix(np.asarray(table), square=False)[:, order] ** 2,
            )
        else:
            new, fitted = as_histograms(table), units.histograms[order]
            units.comparison.for_tables(new, fitted).sweep(new, fitted, add, "squared")
        require_finite(pulls)
        totals = np.bincount(nodes, g, minlength=pulls.shape[1])
        for i, parent in reversed(list(enumerate(tree.parents))):
            pulls[:, parent] = pulls[:, 2 * i + 1] + pulls[:, 2 * i + 2]
            totals[parent] = totals[2 * i + 1] + totals[2 * i + 2]

        def goes_left(i: int, some: np.ndarray) -> np.ndarray:
            sides = [2 * i + 1, 2 * i + 2]
            rise = (pulls[some[:, None], sides] - tree.criteria[i]) / totals[sides]
            return rise[:, 0] <= rise[:, 1]

        # A duplicate of a fitted unit is never separated from it.
        return np.where(twins >= 0, twins, tree.descend(len(table), goes_left))
