"""The MonotheticClustering estimator."""

from typing import Any

import numpy as np

from jhist._runtime.tables import read_table
from jhist.divisive.base import DivisiveEstimator, Split
from jhist.divisive.questions import QuestionSearch, cutting_values
from jhist.divisive.tree import Question
from jhist.divisive.units import read_matrix, unit_names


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
        metric: Any = "wasserstein",
        *,
        order: float | None = None,
        variable_weights: Any = None,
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
        self, X: Any, y: Any = None, sample_weight: Any = None, *, variables: Any = None
    ) -> "MonotheticClustering":
        """Grow the tree.

        With metric="precomputed", X is the matrix, and `variables` the table or Histograms to
        ask questions of. `predict` then takes new rows of that table.
        """
        if self._precomputed != (variables is not None):
            raise ValueError("metric='precomputed' and fit(matrix, variables=table) go together.")
        table = self._read(X if variables is None else variables, reset=True)
        names = unit_names(X if variables is None else variables)
        data = table if variables is None else read_table(read_matrix(X, names, square=True))
        units = self._bind(data, sample_weight, names)
        if len(table) != len(units.weights):
            raise ValueError(
                f"The matrix has {len(units.weights)} units, but variables has {len(table)}."
            )
        self._double = bool(self.double)
        self._grow(QuestionSearch(units, table, self._double, self.min_cluster_size))
        self._place_weightless(table)
        return self

    def _leaves_of(self, table: Any) -> np.ndarray:
        values, questions = cutting_values(table, self._double), self._tree.criteria
        return self._tree.descend(
            len(table),
            lambda i, units: values[questions[i].column, units] <= questions[i].threshold,
        )

    def _split(self, i: int) -> Split:
        question = self._tree.criteria[i]
        deviation, j = divmod(question.column, self.n_features_in_)
        statistic = "std" if deviation else "value" if self._variables is None else "mean"
        variable = self._names.tolist()[j]
        return (
            super()
            ._split(i)
            ._replace(variable=variable, threshold=question.threshold, statistic=statistic)
        )

    def _subject(self, split: int) -> str:
        variable, statistic = self.splits_[split].variable, self.splits_[split].statistic
        name = variable if self._names.dtype == object else f"x{variable}"
        return str(name) if statistic == "value" else f"{statistic}({name})"

    def _condition(self, split: int, left: bool) -> str:
        return (
            f"{self._subject(split)} {'<=' if left else '>'} {_short(self._tree.criteria[split])}"
        )

    def rules(self, n_clusters: int | None = None) -> list[str]:
        """Each cluster's conditions, by label, with those on one variable merged."""
        k = self._numbering(n_clusters).max() + 1
        return [self._rule(node) for node in self._tree.clusters(k)]

    def _rule(self, node: int) -> str:
        # A later question on the same side of the same column is always the tighter one.
        bounds: dict[int, dict[bool, int]] = {}
        for split, left in self._tree.path(node):
            bounds.setdefault(self._tree.criteria[split].column, {})[left] = split
        parts = []
        for sides in bounds.values():
            lower = f"{_short(self._tree.criteria[sides[False]])} < " if len(sides) == 2 else ""
            parts.append(lower + self._condition(sides[max(sides)], max(sides)))
        return " and ".join(parts) or "all units"


def _short(question: Question) -> str:
    """The threshold in as few digits, from 4, as still separate the same units."""
    texts = (
        np.format_float_positional(question.threshold, digits, fractional=False, trim="-")
        for digits in range(4, 18)
    )
    return next(text for text in texts if question.below <= float(text) < question.above)
