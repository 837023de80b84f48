"""What the two divisive estimators share: their options, and every view of the tree."""

import warnings
from typing import Any, NamedTuple

import numpy as np
from sklearn.utils.validation import check_is_fitted

from jhist._runtime.checks import check_count, check_weights
from jhist._runtime.frames import build_frame, in_order_of
from jhist.divisive.tree import Method, Tree, grow
from jhist.divisive.units import Units, check_matrix
from jhist.divisive.validity import validity_indexes
from jhist.geometry.averages import groups_of
from jhist.geometry.barycenters import centres
from jhist.histograms import Histograms
from jhist.histograms.clusterer import Clusterer
from jhist.metrics.comparison import variable_weights_of
from jhist.metrics.names import as_measure


class Split(NamedTuple):
    """One split. Units go left where the `statistic` of `variable` is at most `threshold`.

    Those three are None in a polythetic tree.
    """

    variable: Any
    threshold: float | None
    gain: float
    sizes: tuple[int, int]
    statistic: str | None


class DivisiveEstimator(Clusterer):
    n_clusters: int
    metric: Any
    order: float | None
    variable_weights: Any
    scale: bool
    min_cluster_size: int
    _why_no_more: str

    @property
    def _precomputed(self) -> bool:
        return isinstance(self.metric, str) and self.metric.strip().casefold() == "precomputed"

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = tags.input_tags.positive_only = self._precomputed
        return tags

    def _bind(self, data: Any, sample_weight: Any, names: Any) -> Units:
        check_count("n_clusters", self.n_clusters)
        check_count("min_cluster_size", self.min_cluster_size)
        weights = check_weights("sample_weight", in_order_of(names, sample_weight), len(data))
        if self._precomputed:
            if isinstance(data, Histograms) or self.variable_weights is not None:
                raise ValueError("metric='precomputed' takes a matrix, and no variable_weights.")
            units = Units(
                check_matrix(np.asarray(data, dtype=float)),
                weights / weights.sum(),
                None,
                np.ones(0),
            )
        else:
            # A copy, because validity and prototypes read the table again later.
            data = data if isinstance(data, Histograms) else np.array(data, dtype=float)
            measure = as_measure(self.metric, self.order)
            units = Units(
                data,
                weights / weights.sum(),
                measure,
                variable_weights_of(self.variable_weights, self._names),
            )
        self._units = units.scaled() if self.scale else units
        self.variable_weights_ = self._units.variable_weights
        return self._units

    def _grow(self, method: Method) -> Tree:
        self._tree = tree = grow(method, len(self._units.weights), self.n_clusters)
        if not np.isfinite(tree.inertia):
            raise ValueError("The squared dissimilarities overflow. Rescale the data.")
        self.n_clusters_ = tree.n_clusters
        self.splits_ = [self._split(i) for i in range(tree.n_clusters - 1)]
        self.total_inertia_, self.inertia_ = tree.inertia, max(tree.inertia - tree.gains.sum(), 0.0)
        self.explained_inertia_ = np.append(0, np.cumsum(tree.gains)) / (tree.inertia or 1)
        self.labels_ = tree.numbering(tree.n_clusters)[tree.leaves]
        if tree.n_clusters < self.n_clusters:
            limit = f", or too few for min_cluster_size={self.min_cluster_size}" * (
                self.min_cluster_size > 1
            )
            warnings.warn(
                f"Only {tree.n_clusters} of the {self.n_clusters} clusters could be formed: "
                f"in each, the units {self._why_no_more}{limit}.",
                stacklevel=3,
            )
        return tree

    def _place_weightless(self, table: Any) -> None:
        """Units of no weight take no part in the search, and are then placed as new ones."""
        weightless = np.flatnonzero(self._units.weights == 0)
        if len(weightless):
            self._tree.leaves[weightless] = self._leaves_of(table[weightless])
            self.labels_ = self.labels_at(self.n_clusters_)

    def _split(self, i: int) -> Split:
        return Split(
            None, None, float(self._tree.gains[i]), tuple(self._tree.sizes[i].tolist()), None
        )

    def _leaves_of(self, table: Any) -> np.ndarray:
        raise NotImplementedError

    def _condition(self, split: int, left: bool) -> str:
        raise NotImplementedError

    def _numbering(self, n_clusters: int | None) -> np.ndarray:
        check_is_fitted(self)
        k = self.n_clusters_ if n_clusters is None else n_clusters
        return self._tree.numbering(check_count("n_clusters", k, most=self.n_clusters_))

    def labels_at(self, n_clusters: int) -> np.ndarray:
        """The labels after the first `n_clusters - 1` splits."""
        return self._numbering(n_clusters)[self._tree.leaves]

    def predict(self, X: Any, n_clusters: int | None = None) -> np.ndarray:
        """The cluster of each new unit, in the full tree or in that of a smaller `n_clusters`."""
        return self._numbering(n_clusters)[self._leaves_of(self._read(X, reset=False))]

    def linkage(self, *, of_clusters: bool = False) -> np.ndarray:
        """A SciPy linkage of the units or clusters. A split's height is the inertia before it."""
        check_is_fitted(self)
        tree = self._tree
        return tree.linkage(
            np.array(tree.clusters(tree.n_clusters)) if of_clusters else tree.leaves
        )

    def splits_frame(self, backend: str | None = None) -> Any:
        """A row for each split, in the order made."""
        check_is_fitted(self)
        columns: dict[str, Any] = {"n_clusters": np.arange(2, self.n_clusters_ + 1)}
        for name in ("variable", "statistic", "threshold"):
            if self.splits_ and getattr(self.splits_[0], name) is not None:
                columns[name] = [getattr(split, name) for split in self.splits_]
        columns |= {"left_size": self._tree.sizes[:, 0], "right_size": self._tree.sizes[:, 1]}
        columns |= {"gain": self._tree.gains, "explained_inertia": self.explained_inertia_[1:]}
        return build_frame(columns, backend or self._backend)

    def _groups(self, n_clusters: int | None = None) -> list[np.ndarray]:
        return groups_of(
            np.where(self._units.weights > 0, self._numbering(n_clusters)[self._tree.leaves], -1)
        )

    def validity(self, backend: str | None = None) -> Any:
        """For each k: explained inertia, Dunn-like (high is good) and Davies-Bouldin-like (low)."""
        return build_frame(self._validity(), backend or self._backend)

    def _validity(self) -> dict[str, np.ndarray]:
        groups = self._groups()
        totals = np.array([self._units.weights[members].sum() for members in groups])
        return validity_indexes(self._tree, self._units.pair_sums(groups), totals)

    def prototypes(self, n_clusters: int | None = None) -> Any:
        """Each cluster's barycentre under the tree's measure; for an ordinary table, its mean."""
        groups, units = self._groups(n_clusters), self._units
        if units.precomputed:
            raise ValueError(
                "A precomputed matrix has no histograms to average. Use jhist.barycenter."
            )
        if units.euclidean and not isinstance(units.data, Histograms):
            return np.array([np.average(units.data[g], 0, units.weights[g]) for g in groups])
        return centres(units.histograms, groups, units.weights, units.comparison)

    def __str__(self) -> str:
        """The fitted tree: questions, sizes and the share of inertia that each split explains."""
        if not self.__sklearn_is_fitted__():
            return repr(self)
        tree, labels = self._tree, self._numbering(None)
        split_of = {parent: i for i, parent in enumerate(tree.parents.tolist())}
        lines = [
            f"{type(self).__name__}: {tree.n_clusters} clusters explain "
            f"{self.explained_inertia_[-1]:.1%} of the inertia"
        ]
        stack = [(0, "", "", f"{np.count_nonzero(self._units.weights):,} units")]
        while stack:
            node, branch, indent, text = stack.pop()
            if node not in split_of:
                lines.append(f"{branch}{text} → cluster {labels[node]}")
                continue
            i = split_of[node]
            lines.append(
                f"{branch}{text}; split {i + 1} explains {tree.gains[i] / tree.inertia:.1%}"
            )
            for side, fork, rail in (1, "└─ ", "   "), (0, "├─ ", "│  "):
                size = tree.sizes[i, side]
                text = f"{self._condition(i, side == 0)}: {size:,} unit{'s' * int(size > 1)}"
                stack.append((2 * i + 1 + side, indent + fork, indent + rail, text))
        return "\n".join(lines)
