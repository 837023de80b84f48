"""The MonotheticClustering estimator."""

from typing import cast

import numpy as np
from numpy.typing import ArrayLike

from jhist._device.primitives import Values, namespace
from jhist._device.programs import portable
from jhist._tables.arrays import read_table
from jhist._tables.frames import Table
from jhist.divisive.base import DivisiveEstimator, Split
from jhist.divisive.matrices import read_matrix
from jhist.divisive.questions import QuestionSearch
from jhist.divisive.subjects import columns_of, subjects_for
from jhist.divisive.tree import Branches, Question, descend
from jhist.histograms import Histograms
from jhist.histograms.clusterer import unit_names
from jhist.histograms.summaries import percentile
from jhist.metrics.comparison import VariableWeights
from jhist.metrics.names import MetricLike

_SHOWN_DIGITS = range(4, 18)  # 17 tell any two floats apart


@portable()
def _answered(values: Values, branches: Branches, columns: Values, thresholds: Values) -> Values:
    units = namespace(values).arange(values.shape[1])
    return descend(branches, len(units), lambda i: values[columns[i], units] <= thresholds[i])


class MonotheticClustering(DivisiveEstimator):
    """Divisive clustering in which every split is a question about one variable.

    Takes `Histograms` or an ordinary table. `print` the fitted estimator to see its tree.
    Questions about unordered categories are about one's share. A missing histogram is taken from
    the nearest unit that has it, and an ordinary table must be whole. Time is linear in n under the
    Wasserstein distance, and otherwise quadratic.

    A fitted tree keeps its training data, for `validity`, `prototypes` and plots. Its pickle holds
    that data too.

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
    double : bool
        Also ask about each histogram's standard deviation.
    quantiles : sequence of float
        Also ask about the histograms' quantiles at these levels, up to 100 of them: 0.95 gives
        questions such as "p95(latency) <= 300".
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
    >>> tree = jhist.MonotheticClustering(3).fit(jhist.datasets.iris_histograms())
    >>> tree.labels_.tolist()
    [0, 0, 1, 2, 2, 2, 2, 2]
    >>> tree.explained_inertia_.round(2).tolist()
    [0.0, 0.77, 0.88]
    """

    _why_no_more = "are alike on every variable that can be cut"

    def __init__(
        self,
        n_clusters: int = 2,
        metric: MetricLike = "wasserstein",
        *,
        order: float | None = None,
        variable_weights: VariableWeights = None,
        double: bool = False,
        quantiles: ArrayLike = (),
        scale: bool | str = False,
        min_cluster_size: int = 1,
    ) -> None:
        self.n_clusters = n_clusters
        self.metric = metric
        self.order = order
        self.variable_weights = variable_weights
        self.double = double
        self.quantiles = quantiles
        self.scale = scale
        self.min_cluster_size = min_cluster_size

    def fit(
        self,
        X: Histograms | Table,
        y: object = None,
        sample_weight: ArrayLike | None = None,
        *,
        variables: Histograms | Table = None,
    ) -> "MonotheticClustering":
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
        variables : Histograms or table, optional
            With metric="precomputed", what to ask questions of. `predict` then takes more of it.

        Returns
        -------
        MonotheticClustering
            This estimator, fitted.

        Examples
        --------
        >>> h = jhist.datasets.iris_histograms()
        >>> tree = jhist.MonotheticClustering(3, "precomputed")
        >>> tree.fit(jhist.pairwise(h), variables=h).labels_.tolist()
        [0, 0, 1, 2, 2, 2, 2, 2]
        """
        if self._precomputed != (variables is not None):
            raise ValueError("metric='precomputed' and fit(matrix, variables=table) go together.")
        table = self._read_whole(X if variables is None else variables)
        names = unit_names(X if variables is None else variables)
        data = table if variables is None else read_table(read_matrix(X, names, square=True))
        units = self._bind(data, sample_weight, names)
        if len(table) != len(units):
            raise ValueError(f"The matrix has {len(units)} units, but variables has {len(table)}.")
        self.subjects_ = subjects_for(table, bool(self.double), self.quantiles)
        self._grow(QuestionSearch(units, table, self.subjects_, self.min_cluster_size), table)
        return self

    @property
    def _questions(self) -> list[Question]:
        return cast(list[Question], self.tree_.criteria)

    def _leaves_of(self, table: Histograms | Values) -> Values:
        asked = np.array([question.column for question in self._questions], int)
        used, columns = np.unique(asked, return_inverse=True)
        thresholds = np.array([question.threshold for question in self._questions])
        values = columns_of(table, [self.subjects_[i] for i in used] or self.subjects_[:1]).values
        return _answered(values, self.tree_.branches(), columns, thresholds)

    def _split(self, i: int) -> Split:
        question, category = self._questions[i], None
        j, statistic, level = self.subjects_[question.column]
        if statistic == "quantile":
            statistic = percentile(level)
        elif statistic == "share" and self.schema_.kinds and (levels := self.schema_.kinds[j]):
            category = levels.names[int(level)]
        variable, plain = self.schema_.names.tolist()[j], super()._split(i)
        return Split(variable, question.threshold, plain.gain, plain.sizes, statistic, category)

    def _subject(self, split: int) -> str:
        variable, *_, statistic, category = self.splits_[split]
        name = variable if self.schema_.names.dtype == object else f"x{variable}"
        name = name if category is None else f"{name} = {category}"
        return str(name) if statistic == "value" else f"{statistic}({name})"

    def condition(self, split: int, left: bool) -> str:
        """Internal. One answer to a split's question, such as "mean(delay) <= 4.5"."""
        return f"{self._subject(split)} {'<=' if left else '>'} {_short(self._questions[split])}"

    def rules(self, n_clusters: int | None = None) -> list[str]:
        """Each cluster's conditions, with those on one statistic of a variable merged.

        Parameters
        ----------
        n_clusters : int, optional
            Stop the tree at this many clusters. By default it has all.

        Returns
        -------
        list of str
            By label. Thresholds are rounded no further than separates the same fitted units.

        Examples
        --------
        >>> tree = jhist.MonotheticClustering(3).fit(jhist.datasets.iris_histograms())
        >>> tree.rules(2)
        ['mean(petal_length) <= 3.356', 'mean(petal_length) > 3.356']
        """
        k = self._checked(n_clusters)
        return [self._rule(node) for node in self.tree_.clusters(k)]

    def _rules(self, k: int) -> list[str]:
        return self.rules(k)

    def _rule(self, node: int) -> str:
        # A later question on the same side of the same column is always the tighter one.
        bounds: dict[int, dict[bool, int]] = {}
        for split, left in self.tree_.path(node):
            bounds.setdefault(self._questions[split].column, {})[left] = split
        parts = []
        for sides in bounds.values():
            lower = f"{_short(self._questions[sides[False]])} < " if len(sides) == 2 else ""
            parts.append(lower + self.condition(sides[max(sides)], max(sides)))
        return " and ".join(parts) or "all units"


def _short(question: Question) -> str:
    """The threshold in as few digits, from 4, as still separate the same units."""
    texts = (
        np.format_float_positional(question.threshold, digits, fractional=False, trim="-")
        for digits in _SHOWN_DIGITS
    )
    return next(text for text in texts if question.below <= float(text) < question.above)
