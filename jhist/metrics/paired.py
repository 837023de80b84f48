"""The distance between each unit and its namesake in another table."""

import jax
import numpy as np
from jax import Array

from jhist._device.chunks import chunk_rows, map_rows, take_rows
from jhist._device.primitives import Values, pick
from jhist._device.programs import program
from jhist._tables.checks import check_choice
from jhist._tables.frames import Table, as_text, build_row_frame, preview
from jhist.histograms import Histograms
from jhist.histograms.indexing import namesakes
from jhist.metrics.base import Scale
from jhist.metrics.comparison import VariableWeights, read_pair, require_finite
from jhist.metrics.measure import Measure, Side
from jhist.metrics.names import MetricLike
from jhist.metrics.scaling import compared
from jhist.metrics.tiles import MeasuredPairs

_BYTES_PER_BIN = 64  # of the arrays that one pair keeps


def paired(
    a: Histograms | Table,
    b: Histograms | Table,
    metric: MetricLike = "wasserstein",
    *,
    order: float | None = None,
    variable_weights: VariableWeights = None,
    scale: bool = False,
    per_variable: bool = False,
    output: str = "numpy",
) -> np.ndarray | Table:
    """Compute the dissimilarity between each unit and its namesake in another table.

    These are the entries that `pairwise(a, b)` has for those pairs, in time linear in their number.

    Parameters
    ----------
    a, b : Histograms, array or dataframe
        Tables with the same variables, in which no unit's name stands twice.
    metric : str, Metric or callable, default "wasserstein"
        As for `pairwise`.
    order : float, optional
        The Minkowski order that combines variables. Each measure has its default.
    variable_weights : sequence or dict, optional
        The variables' weights, in order or by name.
    scale : bool, default False
        First divide each variable's distances by their typical size in these tables.
    per_variable : bool, default False
        Give each variable's own unweighted and unscaled distances.
    output : {"numpy", "frame"}, default "numpy"
        A frame has a row for each unit, and a column `distance` or one for each variable.

    Returns
    -------
    ndarray (n,) or (p, n), or dataframe
        For each unit of `a`, and NaN for those that `b` lacks.

    Examples
    --------
    >>> h = jhist.Histograms([[0, 10, 20]], [[[3, 1]], [[1, 3]]], ["A", "B"], ["age"])
    >>> later = h.with_bins(h.edges + 1, h.weights)
    >>> jhist.paired(h, later["B"]).round(2).tolist()
    [nan, 1.0]
    """
    output = check_choice("output", output, ("numpy", "frame"))
    first, second = tables = read_pair(a, b)
    partners = namesakes(first.units, second.units)[1][1][: len(first)]
    if not (found := partners >= 0).any():
        raise ValueError(
            f"No unit has a namesake: {preview(first.units)} against {preview(second.units)}."
        )
    comparison = compared(tables, metric, order, variable_weights, scale)
    pairs, rows = MeasuredPairs(comparison, first, second), (np.flatnonzero(found), partners[found])
    size = chunk_rows(len(first), _BYTES_PER_BIN * first.shape[1] * (first.n_bins + second.n_bins))

    def work(some: slice) -> Values:
        sides = [
            pairs.prepared(h.store, take_rows(own, some, size))
            for h, own in zip(tables, rows, strict=True)
        ]
        return _of_pairs(
            *sides, comparison.scales, comparison.weights, comparison.measure, per_variable
        )

    measured = np.asarray(map_rows(work, len(rows[0]), size, fetched=True))
    require_finite(measured, comparison.gaps)
    values = np.full((len(first), *measured.shape[1:]), np.nan)
    values[found] = measured
    if output == "numpy":
        return values.T
    names = map(as_text, first.variables) if per_variable else ["distance"]
    columns = dict(zip(names, values.reshape(len(first), -1).T, strict=True))
    return build_row_frame(columns, first.units, first.backend)


@program("measure", "per_variable")
def _of_pairs(
    rows: Side, columns: Side, scales: Scale, weights: Array, measure: Measure, per_variable: bool
) -> Array:
    def of_pair(*units: Side) -> Array:
        u, v = pick(units, np.s_[..., None])
        found = (
            measure.per_variable(u, v, scales)
            if per_variable
            else measure.combined(u, v, scales, weights)
        )
        return found[..., 0, 0]

    return jax.vmap(of_pair, -1)(rows, columns)
