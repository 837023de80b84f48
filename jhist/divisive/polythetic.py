"""The PolytheticClustering estimator."""

from numpy.typing import ArrayLike

from jhist._device import memory
from jhist._device.primitives import Values
from jhist._tables.arrays import column_names
from jhist._tables.frames import Table, object_array
from jhist.divisive.base import DivisiveEstimator
from jhist.divisive.matrices import check_matrix, read_matrix
from jhist.divisive.splinter_search import SplinterSearch, leaves_of
from jhist.divisive.units import unit_names
from jhist.histograms import Histograms, as_histograms
from jhist.histograms.container import in_common
from jhist.metrics.comparison import VariableWeights
from jhist.metrics.names import MetricLike
from jhist.metrics.tiles import MeasuredPairs, Pairs, StoredPairs


class PolytheticClustering(DivisiveEstimator):
    """Divisive clustering by splinter groups, which uses all variables at once.

    Stores the n × n matrix while it fits. Parameters and attributes are those of
    `MonotheticClustering`, less `double` and `quantiles`.
    Each split's splinter group is its right side.

    `predict` sends a new unit, at each split, to the side whose inertia it would raise less.
    With metric="precomputed" it takes dissimilarities to the fitted units, (m, n).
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
        """Grow the tree."""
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
        """The name of one side of a split."""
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
