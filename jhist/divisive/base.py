"""What the two divisive estimators share: their options, and every view of the tree."""

import dataclasses
import warnings
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from jhist._device.chunks import take_rows
from jhist._device.primitives import Values, put
from jhist._device.programs import portable
from jhist._device.transfer import Stored, fetch_owned, filled, private_floats
from jhist._state.codec import as_pickle
from jhist._tables.checks import check_choice, check_count, check_weights
from jhist._tables.frames import Name, Table, build_frame, in_order_of
from jhist._tables.text import count_of, printable
from jhist.diagnosis import doubts
from jhist.diagnosis.summary import SCALED, Summary
from jhist.divisive.description import profiles_of, weak_splits
from jhist.divisive.growth import Method, grow
from jhist.divisive.matrices import check_matrix
from jhist.divisive.tree import Tree
from jhist.divisive.units import Units
from jhist.divisive.validity import validity_indexes
from jhist.geometry.averages import averages
from jhist.geometry.centres import searched_centres
from jhist.geometry.donors import Donors
from jhist.geometry.groups import Groups, group_moments, group_weights
from jhist.histograms import Histograms
from jhist.histograms.clusterer import Clusterer, weights_by_name
from jhist.metrics.comparison import VariableWeights, variable_weights_of
from jhist.metrics.names import MetricLike, as_measure

# Where the gains leave less than this share of the inertia, what is left is summed afresh: they
# are exact but for rounding or, from Wasserstein coordinates, good to four digits.
_SAFE_REMAINDER, _SAFE_APPROXIMATE = 1e-5, 0.05
_SHOWN = 20  # clusters, when a tree is printed


class Split(NamedTuple):
    """One split of a tree, as listed in `splits_`.

    Units go left where the `statistic` of `variable` is at most `threshold`.

    Attributes
    ----------
    variable : name or None
        The variable asked about: its position if it has no name, and None in a polythetic tree.
    threshold : float or None
        In the data's own units. None in a polythetic tree.
    gain : float
        The fall in inertia.
    sizes : tuple of int
        The units of positive weight on the left and on the right.
    statistic : str or None
        "value" in an ordinary table. For histograms "mean", "std", a percentile such as "p95", or
        the "share" of a category. None in a polythetic tree.
    category : str or None
        The category whose share is asked about.
    """

    variable: Name
    threshold: float | None
    gain: float
    sizes: tuple[int, int]
    statistic: str | None
    category: str | None = None

    def __reduce__(self) -> tuple[object, ...]:
        return as_pickle(self)


@portable()
def _with_leaves(leaves: Values, units: Values, theirs: Values) -> Values:
    return put(leaves.copy(), units, theirs.astype(leaves.dtype))


class DivisiveEstimator(Clusterer):
    """A fit is the records `tree_` and `units_`, which every view and plot reads."""

    n_clusters: int
    metric: MetricLike
    order: float | None
    variable_weights: VariableWeights
    scale: bool | str
    min_cluster_size: int
    tree_: Tree
    units_: Units
    donors_: Donors | None = None
    _why_no_more: str

    @property
    def _precomputed(self) -> bool:
        return isinstance(self.metric, str) and self.metric.strip().casefold() == "precomputed"

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = tags.input_tags.positive_only = self._precomputed
        return tags

    def _read_whole(self, X: Histograms | Table) -> Histograms | Values:
        """The table of a new fit, with its missing cells taken from the nearest units."""
        table = self._read_first(X)
        if not isinstance(table, Histograms):
            return table
        table.require_every_variable()
        if table.store.present is not None or self._precomputed:
            self.donors_ = Donors.of(table)
        return self._completed(table)

    def _completed(self, table: Histograms | Values) -> Histograms | Values:
        if not isinstance(table, Histograms) or table.store.present is None:
            return table
        return (self.donors_ or Donors.of(self.units_.histograms)).completed(table)

    @property
    def variable_shares_(self) -> np.ndarray:
        """Each variable's share of the inertia, after weighting and scaling."""
        return self.units_.variable_shares()

    def _scale(self) -> str:
        return check_choice("scale", self.scale, ("true", "false", "inertia"))

    def _bind(
        self, data: Histograms | Values, sample_weight: ArrayLike | None, names: np.ndarray
    ) -> Units:
        check_count("n_clusters", self.n_clusters)
        check_count("min_cluster_size", self.min_cluster_size)
        scale = self._scale()
        n = n_weighted = len(data)
        if sample_weight is None:
            given, weights = None, filled((n,), 1 / n)
        else:
            given = check_weights("sample_weight", in_order_of(names, sample_weight), n)
            weights, n_weighted = given / given.sum(), int(np.count_nonzero(given))
        measure, variable_weights = None, np.ones(0)
        if not self._precomputed:
            measure = as_measure(self.metric, self.order)
            variable_weights = variable_weights_of(self.variable_weights, self.schema_.names)
        elif isinstance(data, Histograms) or self.variable_weights is not None:
            raise ValueError("metric='precomputed' takes a matrix, and no variable_weights.")
        else:
            check_matrix(data)
        # A copy, because validity and prototypes read the table again later.
        kept = data if isinstance(data, Histograms) else Stored(private_floats(data))
        units = Units(kept, Stored(weights), n_weighted, measure, variable_weights)
        self.units_ = units if scale == "false" else units.scaled(scale == "inertia", given)
        self.variable_weights_ = self.units_.variable_weights
        return self.units_

    def _grow(self, method: Method, table: Histograms | Values) -> None:
        self.tree_ = tree = grow(method, len(self.units_), self.n_clusters)
        if not np.isfinite(tree.inertia):
            raise ValueError("The squared dissimilarities overflow. Rescale the data.")
        self.n_clusters_ = tree.n_clusters
        approximate = self.units_.in_coordinates and isinstance(self.units_.data, Histograms)
        if tree.within < (_SAFE_APPROXIMATE if approximate else _SAFE_REMAINDER) * tree.inertia:
            groups = self.units_.groups(tree.labels(tree.n_clusters), tree.n_clusters)
            self.tree_ = tree = dataclasses.replace(tree, within=self.units_.inertia_within(groups))
        self.splits_ = [self._split(i) for i in range(tree.n_clusters - 1)]
        self.total_inertia_, self.inertia_ = tree.inertia, tree.within
        self.explained_inertia_ = np.append(0, np.cumsum(tree.gains)) / (tree.inertia or 1)
        if self.units_.n_weighted < len(self.units_):
            self._place_weightless(table)
        self.labels_ = fetch_owned(self.tree_.labels(tree.n_clusters))
        if tree.n_clusters < self.n_clusters:
            least = self.min_cluster_size
            limit = f", or too few for min_cluster_size={least}" if least > 1 else ""
            warnings.warn(
                f"Only {tree.n_clusters} of the {self.n_clusters} clusters could be formed: "
                f"in each, the units {self._why_no_more}{limit}.",
                stacklevel=3,
            )

    def _place_weightless(self, table: Histograms | Values) -> None:
        """Units of no weight take no part in the search, and are then placed as new ones."""
        units = np.flatnonzero(self.units_.weights.host == 0)
        theirs = self._leaves_of(
            table[units] if isinstance(table, Histograms) else take_rows(table, units)
        )
        leaves = _with_leaves(self.tree_.leaves.resident, units, theirs)
        self.tree_ = dataclasses.replace(self.tree_, leaves=Stored(leaves))

    def _split(self, i: int) -> Split:
        left, right = self.tree_.sizes[i].tolist()
        return Split(None, None, float(self.tree_.gains[i]), (left, right), None)

    def _leaves_of(self, table: Histograms | Values) -> Values:
        raise NotImplementedError

    def condition(self, split: int, left: bool) -> str:
        """Internal. What the units on one side of a split have in common, in words."""
        raise NotImplementedError

    def _checked(self, n_clusters: int | None) -> int:
        check_is_fitted(self)
        k = self.n_clusters_ if n_clusters is None else n_clusters
        return check_count("n_clusters", k, most=self.n_clusters_)

    def labels_at(self, n_clusters: int) -> np.ndarray:
        """The fitted units' clusters after the first `n_clusters - 1` splits.

        Parameters
        ----------
        n_clusters : int
            From 1 to `n_clusters_`.

        Returns
        -------
        ndarray of shape (n,)
            Clusters, numbered from the left of the tree.

        Examples
        --------
        >>> tree = jhist.MonotheticClustering(3).fit(jhist.datasets.iris_histograms())
        >>> tree.labels_at(2).tolist()
        [0, 0, 0, 1, 1, 1, 1, 1]
        """
        k = self._checked(n_clusters)
        return fetch_owned(self.tree_.labels(k))

    def groups(self, n_clusters: int | None = None) -> Groups:
        """Internal. The units that have weight, by cluster."""
        k = self._checked(n_clusters)
        return self.units_.groups(self.tree_.labels(k), k)

    def predict(self, X: Histograms | Table, n_clusters: int | None = None) -> np.ndarray:
        """The cluster of each new unit.

        A monothetic tree asks its questions. A polythetic one sends the unit, at each split, to
        the side whose inertia it would raise less.

        Parameters
        ----------
        X : Histograms or table
            With the variables of the fit. A precomputed polythetic tree takes the dissimilarities
            to the fitted units, (m, n).
        n_clusters : int, optional
            Stop the tree at this many clusters. By default it has all.

        Returns
        -------
        ndarray of shape (m,)
            Clusters, numbered from the left of the tree.

        Examples
        --------
        >>> h = jhist.datasets.iris_histograms()
        >>> jhist.MonotheticClustering(3).fit(h).predict(h[:4]).tolist()
        [0, 0, 1, 2]
        """
        k = self._checked(n_clusters)
        return fetch_owned(self.tree_.labels(k, self._leaves_of(self._completed(self._read(X)))))

    def score(
        self, X: Histograms | Table, y: object = None, sample_weight: ArrayLike | None = None
    ) -> float:
        """The share of these units' own inertia that their predicted clusters explain.

        Parameters
        ----------
        X : Histograms or table
            With the variables of the fit. A precomputed tree cannot score.
        y : None
            Ignored.
        sample_weight : array of shape (m,), optional
            The weight of each row. A pandas series with the rows' names is matched to them.

        Returns
        -------
        float
            Higher is better, and more clusters never lower it.

        Examples
        --------
        >>> h = jhist.datasets.iris_histograms()
        >>> round(jhist.MonotheticClustering(3).fit(h).score(h), 2)
        0.88
        """
        table = self._completed(self._read(X))
        if self.units_.precomputed:
            raise ValueError(
                "A precomputed tree has no measure to score new units by. Pass scoring=."
            )
        weights = check_weights("sample_weight", weights_by_name(X, sample_weight), len(table))
        own = dataclasses.replace(
            self.units_,
            data=table if isinstance(table, Histograms) else Stored(private_floats(table)),
            weights=Stored(weights / weights.sum()),
            n_weighted=int(np.count_nonzero(weights)),
        )
        if not own.euclidean:
            vars(own)["comparison"] = self.units_.comparison.for_tables(own.histograms)
        labels = self.tree_.labels(self.n_clusters_, self._leaves_of(table))
        groups = own.groups(labels, self.n_clusters_)
        total = own.inertia_within(own.everyone())
        within = own.inertia_within(groups._replace(sizes=groups.sizes[groups.sizes > 0]))
        return 1 - within / total if total > 0 else 0.0

    def linkage(self, *, of_clusters: bool = False) -> np.ndarray:
        """The tree as a linkage, for `scipy.cluster.hierarchy`.

        Parameters
        ----------
        of_clusters : bool
            Make the clusters its leaves. Otherwise the units are, and those of one cluster join at
            height 0.

        Returns
        -------
        ndarray of shape (leaves - 1, 4)
            A split's height is the inertia that was left just before it.

        Examples
        --------
        >>> tree = jhist.MonotheticClustering(3).fit(jhist.datasets.iris_histograms())
        >>> tree.linkage().shape, tree.linkage(of_clusters=True).shape
        ((7, 4), (2, 4))
        """
        check_is_fitted(self)
        tree = self.tree_
        leaves = np.array(tree.clusters(tree.n_clusters)) if of_clusters else tree.leaves.host
        return tree.linkage(leaves)

    def splits_frame(self, backend: str | None = None) -> Table:
        """A row for each split, in the order made.

        Parameters
        ----------
        backend : str, optional
            The frame's library, such as "polars". By default it is the input's, or else pandas.

        Returns
        -------
        frame
            `n_clusters` after the split, `left_size`, `right_size`, `gain`, and the
            `explained_inertia` so far. A monothetic tree adds `variable`, `statistic`, `threshold`
            and, if it asks about one, `category`.

        Examples
        --------
        >>> tree = jhist.MonotheticClustering(3).fit(jhist.datasets.iris_histograms())
        >>> tree.splits_frame()["explained_inertia"].round(2).tolist()
        [0.77, 0.88]
        """
        check_is_fitted(self)
        columns: dict[str, object] = {"n_clusters": np.arange(2, self.n_clusters_ + 1)}
        for name in ("variable", "statistic", "category", "threshold"):
            if any(getattr(split, name) is not None for split in self.splits_):
                columns[name] = [getattr(split, name) for split in self.splits_]
        columns |= {"left_size": self.tree_.sizes[:, 0], "right_size": self.tree_.sizes[:, 1]}
        columns |= {"gain": self.tree_.gains, "explained_inertia": self.explained_inertia_[1:]}
        return build_frame(columns, backend or self.schema_.backend)

    def validity(self, backend: str | None = None) -> Table:
        """Indexes for choosing the number of clusters, for each k up to `n_clusters_`.

        Parameters
        ----------
        backend : str, optional
            The frame's library, such as "polars". By default it is the input's, or else pandas.

        Returns
        -------
        frame
            `n_clusters`, `explained_inertia`, `dunn` (high is good) and `davies_bouldin` (low is
            good). The last two are NaN for one cluster.

        Examples
        --------
        >>> tree = jhist.MonotheticClustering(3).fit(jhist.datasets.iris_histograms())
        >>> tree.validity()["dunn"].round(1).tolist()
        [nan, 6.4, 0.9]
        """
        return build_frame(self.validity_indexes(), backend or self.schema_.backend)

    def validity_indexes(self) -> dict[str, np.ndarray]:
        """Internal. The columns of `validity`, as arrays."""
        groups = self.groups()
        totals = group_weights(groups, self.units_.weights.resident)
        return validity_indexes(self.tree_, self.units_.pair_sums(groups), totals)

    def prototypes(self, n_clusters: int | None = None) -> Histograms | np.ndarray:
        """Each cluster's barycentre under the tree's measure.

        Parameters
        ----------
        n_clusters : int, optional
            Stop the tree at this many clusters. By default it has all.

        Returns
        -------
        Histograms or ndarray of shape (k, p)
            A unit for each cluster. An ordinary table under the Euclidean distance gives its
            clusters' means. A precomputed tree has none.

        Examples
        --------
        >>> tree = jhist.MonotheticClustering(3).fit(jhist.datasets.iris_histograms())
        >>> tree.prototypes().mean()[:, 0].round(1).tolist()
        [5.0, 5.4, 6.3]
        """
        groups, units = self.groups(n_clusters), self.units_
        weights = units.weights.resident
        if units.precomputed:
            raise ValueError(
                "A precomputed matrix has no histograms to average. Use jhist.barycenter."
            )
        if not units.euclidean:
            return searched_centres(units.histograms, groups, weights, units.comparison)
        if isinstance(units.data, Histograms):
            return averages(units.data, groups, weights).table(units.data)
        return fetch_owned(group_moments(groups, weights, units.data.resident)[0])

    def _title(self, k: int) -> str:
        subject = "1 cluster explains" if k == 1 else f"{k} clusters explain"
        share = self.explained_inertia_[k - 1]
        return f"{type(self).__name__}: {subject} {share:.1%} of the inertia"

    def _rules(self, k: int) -> list[str] | None:
        return None

    def summary(self, n_clusters: int | None = None) -> Summary:
        """The clusters, their rules, what sets them apart, and any doubts.

        Parameters
        ----------
        n_clusters : int, optional
            Stop the tree at this many clusters. By default it has all.

        Returns
        -------
        Summary
            To print, or to show in a notebook. Its sizes count the units of positive weight.

        Examples
        --------
        >>> tree = jhist.MonotheticClustering(3).fit(jhist.datasets.iris_histograms())
        >>> tree.summary().title
        'MonotheticClustering: 3 clusters explain 87.9% of the inertia'
        """
        k, names = self._checked(n_clusters), self.schema_.names
        groups, notes = self.groups(k), []
        profiles, found = profiles_of(self.units_, groups, names)
        shares = self.variable_shares_ if profiles else np.zeros(0)
        if n_clusters is None and k < self.n_clusters:
            found.append(f"Only {k} of the {self.n_clusters} clusters could be formed.")
        found += weak_splits(self.explained_inertia_[:k])
        found += doubts.tiny_clusters(self.labels_at(k), "min_cluster_size forbids such clusters.")
        scaled = self._scale() != "false"
        found += doubts.one_variable_decides(shares, names, scaled)
        if scaled:
            notes.append(SCALED)
        if self.donors_ and profiles:
            notes.append("Missing cells were taken from the nearest units that have them.")
        backend, rules = self.schema_.backend, self._rules(k)
        return Summary(
            self._title(k),
            groups.sizes,
            profiles,
            shares,
            notes,
            found,
            backend,
            self.schema_.histograms,
            rules,
        )

    def __str__(self) -> str:
        if not self.__sklearn_is_fitted__():
            return repr(self)
        if self.n_clusters_ <= _SHOWN:
            return self.as_text()
        return f"{self.as_text(_SHOWN)}\nas_text() shows all {self.n_clusters_:,} clusters."

    def as_text(self, n_clusters: int | None = None) -> str:
        """The tree in text, as `print` shows it for up to 20 clusters.

        Parameters
        ----------
        n_clusters : int, optional
            Stop the tree at this many clusters. By default it has all.

        Returns
        -------
        str
            The questions, the sizes, and the share of the inertia that each split explains.

        Examples
        --------
        >>> tree = jhist.MonotheticClustering(3).fit(jhist.datasets.iris_histograms())
        >>> tree.as_text(2).splitlines()[0]
        'MonotheticClustering: 2 clusters explain 77.0% of the inertia'
        """
        k = self._checked(n_clusters)
        tree, labels = self.tree_, self.tree_.numbering(k)
        split_of = {parent: i for i, parent in enumerate(tree.parents[: k - 1].tolist())}
        lines, stack = [self._title(k)], [(0, "", "", f"{self.units_.n_weighted:,} units")]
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
                text = f"{self.condition(i, side == 0)}: {count_of(size, 'unit')}"
                stack.append((2 * i + 1 + side, indent + fork, indent + rail, text))
        return printable("\n".join(lines))
