"""The PolytheticClustering estimator."""

from numpy.typing import ArrayLike

from jhist._device import memory
from jhist._device.primitives import Values
from jhist._tables.arrays import column_names
from jhist._tables.frames import Table, object_array
from jhist.divisive.base import DivisiveEstimator
from jhist.divisive.matrices import check_matrix, read_matrix
from jhist.divisive.splinter_search import SplinterSearch, leaves_of
from jhist.histograms import Histograms, as_histograms
from jhist.histograms.clusterer import unit_names
from jhist.histograms.container import in_common
from jhist.metrics.comparison import VariableWeights
from jhist.metrics.names import MetricLike
from jhist.metrics.tiles import MeasuredPairs, Pairs, StoredPairs


class PolytheticClustering(DivisiveEstimator):
    """Divisive clustering by splinter groups, which uses all variables at once.

    Takes `Histograms` or an ordinary table. Each split's splinter group is its right side. A
    missing histogram is taken from the nearest unit that has it, and an ordinary table must be
    whole. The fit stores the n × n matrix, and refuses one over 80% of the memory.

    A fitted tree keeps its training data, for `predict`, `validity`, `prototypes` and plots. Its
    pickle holds that data too.

    Parameters
    ----------
    n_clusters : int
        The clusters to form. If the units allow only fewer, the fit warns.
    metric : str, Metric or callable
        As in `pairwise`, or "precomputed" to fit a matrix. On an ordinary table the default is the
        Euclidean distance.
    order : float, optional
        The power by which variables combine, as in `pairwise`. By default it is the measure's own.
    variable_weights : sequence or dict, optional
        Each variable's weight. Those that a dict does not name weigh 1.
    scale : bool or "inertia"
        First divide each variable's distances by their typical size, as `pairwise` does. With
        "inertia", and for an ordinary table, all get the same inertia instead. Results other than
        inertias and gains stay in the data's own units.
    min_cluster_size : int
        The fewest units on either side of a split.

    Attributes
    ----------
    labels_ : ndarray of shape (n,)
        Clusters, numbered from the left of the tree.
    splits_ : list of Split
        In the order made.
    n_clusters_ : int
        The number of clusters that could be formed.
    explained_inertia_ : ndarray of shape (n_clusters_,)
        The share of the inertia that 1, 2, ... clusters explain.
    inertia_, total_inertia_ : float
        Within the clusters, and before any split, for units whose weights sum to 1.
    variable_weights_, variable_shares_ : ndarray of shape (p,)
        The weights used, scaling included, and each variable's share of the inertia under them.

    Examples
    --------
    >>> tree = jhist.PolytheticClustering(3).fit(jhist.datasets.iris_histograms())
    >>> tree.labels_.tolist()
    [1, 1, 2, 0, 0, 0, 0, 0]
    """

    _why_no_more = "are duplicates, or no splinter group lowers their inertia"

    def __init__(
        self,
        n_clusters: int = 2,
        metric: MetricLike = "wasserstein",
        *,
        order: float | None = None,
        variable_weights: VariableWeights = None,
        scale: bool | str = False,
        min_cluster_size: int = 1,
    ) -> None:
        self.n_clusters = n_clusters
        self.metric = metric
        self.order = order
        self.variable_weights = variable_weights
        self.scale = scale
        self.min_cluster_size = min_cluster_size

    def fit(
        self, X: Histograms | Table, y: object = None, sample_weight: ArrayLike | None = None
    ) -> "PolytheticClustering":
        """Grow the tree.

        Parameters
        ----------
        X : Histograms or table
            The units. With metric="precomputed", their symmetric matrix of dissimilarities.
        y : None
            Ignored.
        sample_weight : array of shape (n,), optional
            The weight of each unit. Those of weight 0 are placed afterwards, as new ones. A pandas
            series with the units' names is matched to them.

        Returns
        -------
        PolytheticClustering
            This estimator, fitted.

        Examples
        --------
        >>> d = jhist.pairwise(jhist.datasets.iris_histograms())
        >>> jhist.PolytheticClustering(3, "precomputed").fit(d).labels_.tolist()
        [1, 1, 2, 0, 0, 0, 0, 0]
        """
        names = unit_names(X)
        if self._precomputed:
            names = object_array([name for name in column_names(X) or [] if name != "unit"])
            X = read_matrix(X, names, square=True)
        table = self._read_whole(X)
        self.unit_names_ = names
        memory.require_memory(
            8.0 * len(table) ** 2,
            min(memory.host_memory(), memory.device_memory()),
            f"Polythetic clustering of {len(table):,} units",
            "Use MonotheticClustering, which stores no matrix, or fit a sample of the units.",
        )
        units = self._bind(table, sample_weight, names)
        self._grow(SplinterSearch(units, self.min_cluster_size), table)
        return self

    def _read(self, X: Histograms | Table) -> Histograms | Values:
        if self._precomputed:
            X = read_matrix(X, self.unit_names_, square=False)
        return super()._read(X)

    def condition(self, split: int, left: bool) -> str:
        """Internal. The name of one side of a split."""
        return "main group" if left else "splinter group"

    def _leaves_of(self, table: Histograms | Values) -> Values:
        units, k = self.units_, self.n_clusters_
        pairs: Pairs
        if units.precomputed and not isinstance(table, Histograms):
            pairs = StoredPairs(check_matrix(table, square=False))
        else:
            fitted, new = in_common([units.histograms, as_histograms(table)])
            pairs = MeasuredPairs(units.comparison.for_tables(new, fitted), new, fitted)
        groups = units.groups(self.tree_.labels(k), k)
        return leaves_of(pairs, len(table), self.tree_, groups, units.weights.resident)
