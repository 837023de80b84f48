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
from jhist.divisive.questions import QuestionSearch, cutting_columns
from jhist.divisive.tree import Branches, Question, descend
from jhist.divisive.units import unit_names
from jhist.histograms import Histograms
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

    Parameters
    ----------
    n_clusters : int
    metric : a name, a `jhist.metrics` object, a JAX function of two cells, or "precomputed"
        On an ordinary table the default is the Euclidean distance.
    order, variable_weights : as in `pairwise`
    double : bool
        Also ask about each histogram's standard deviation.
    scale : bool
        Give every variable the same inertia first. Thresholds stay in the data's own units.
    min_cluster_size : int

    Attributes
    ----------
    labels_ : clusters numbered from the left of the tree
    splits_ : in the order made, each with `variable`, `threshold`, `gain`, `sizes`, `statistic`
    n_clusters_ : the number of clusters that could be formed
    explained_inertia_ : the share explained by 1, 2, ... clusters
    inertia_, total_inertia_ : within the clusters, and before any split
    variable_weights_ : the weights used, scaling included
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
        scale: bool = False,
        min_cluster_size: int = 1,
    ) -> None:
        self.n_clusters = n_clusters
        self.metric = metric
        self.order = order
        self.variable_weights = variable_weights
        self.double = double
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

        With metric="precomputed", X is the matrix, and `variables` the table or Histograms to
        ask questions of. `predict` then takes new rows of that table.
        """
        if self._precomputed != (variables is not None):
            raise ValueError("metric='precomputed' and fit(matrix, variables=table) go together.")
        table = self._read_first(X if variables is None else variables)
        names = unit_names(X if variables is None else variables)
        data = table if variables is None else read_table(read_matrix(X, names, square=True))
        units = self._bind(data, sample_weight, names)
        if len(table) != len(units):
            raise ValueError(f"The matrix has {len(units)} units, but variables has {len(table)}.")
        self._grow(QuestionSearch(units, table, bool(self.double), self.min_cluster_size), table)
        return self

    @property
    def _questions(self) -> list[Question]:
        return cast(list[Question], self.tree_.criteria)

    def _leaves_of(self, table: Histograms | Values) -> Values:
        columns = np.array([question.column for question in self._questions], int)
        thresholds = np.array([question.threshold for question in self._questions])
        values = cutting_columns(table, double=bool((columns >= table.shape[1]).any())).values
        return _answered(values, self.tree_.branches(), columns, thresholds)

    def _split(self, i: int) -> Split:
        question, plain = self._questions[i], super()._split(i)
        deviation, j = divmod(question.column, self.n_features_in_)
        statistic = "std" if deviation else "mean" if self.schema_.histograms else "value"
        variable = self.schema_.names.tolist()[j]
        return plain._replace(variable=variable, threshold=question.threshold, statistic=statistic)

    def _subject(self, split: int) -> str:
        variable, statistic = self.splits_[split].variable, self.splits_[split].statistic
        name = variable if self.schema_.names.dtype == object else f"x{variable}"
        return str(name) if statistic == "value" else f"{statistic}({name})"

    def condition(self, split: int, left: bool) -> str:
        """One answer to a split's question, such as "mean(delay) <= 4.5"."""
        return f"{self._subject(split)} {'<=' if left else '>'} {_short(self._questions[split])}"

    def rules(self, n_clusters: int | None = None) -> list[str]:
        """Each cluster's conditions, by label, with those on one variable merged."""
        k = self._checked(n_clusters)
        return [self._rule(node) for node in self.tree_.clusters(k)]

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
