"""Dissimilarity matrices, and the parts of a Wasserstein distance."""

__lazy_modules__ = ["pandas"]

from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import DTypeLike

from jhist._device import memory
from jhist._device.arithmetic import ratio
from jhist._device.primitives import Values, namespace
from jhist._device.programs import portable
from jhist._device.transfer import fetch, fetch_owned, upload
from jhist._state.codec import as_pickle
from jhist._tables.checks import check_choice
from jhist._tables.frames import Table, as_text, build_frame, row_index
from jhist.histograms import Histograms, cells
from jhist.histograms.cells import Bins
from jhist.metrics.comparison import Comparison, VariableWeights, read_pair
from jhist.metrics.names import MetricLike
from jhist.metrics.scaling import compared
from jhist.metrics.sweeps import matrix


def pairwise(
    a: Histograms | Table,
    b: Histograms | Table = None,
    metric: MetricLike = "wasserstein",
    *,
    order: float | None = None,
    variable_weights: VariableWeights = None,
    scale: bool = False,
    per_variable: bool = False,
    output: str = "numpy",
    dtype: DTypeLike = np.float64,
) -> Values | Table:
    """Compute the dissimilarities between all units of one table, or between two tables.

    Units with missing cells are compared on the variables that both have, scaled up to all, and get
    NaN if there is none. A matrix over 80% of the memory that would hold it is refused, as are
    values whose widest variable spans less than 1e-140.

    Parameters
    ----------
    a : Histograms, array or dataframe
        n units. An ordinary table counts as point masses, for which "wasserstein" is the Euclidean
        distance and may be called "euclidean".
    b : Histograms, array or dataframe, optional
        m units with the same variables. By default, `a`.
    metric : str, Metric or callable, default "wasserstein"
        An object of `jhist.metrics`, a JAX function of two `Cell`s, or a name: "wasserstein",
        "wasserstein_1" (or "earth_movers"), "cdf", "kolmogorov_smirnov", "total_variation",
        "hellinger", "jensen_shannon", "gowda_diday", "ichino_yaguchi", "de_carvalho", "jaccard",
        "dice", "sokal_sneath", "kulczynski" or "ochiai".
    order : float, optional
        The q, from 1 to infinity, with which variables combine as (Σ wⱼ dⱼ^q)^(1/q). The default is
        1 for "wasserstein_1", "cdf", "kolmogorov_smirnov", "total_variation" and "gowda_diday", and
        otherwise 2.
    variable_weights : sequence or dict, optional
        The wⱼ, in the order of `a`'s variables or by name. Those not named weigh 1.
    scale : bool, default False
        First divide each variable's distances by their typical size in these tables.
    per_variable : bool, default False
        Give each variable's own unweighted and unscaled matrix, along a first axis of length p.
    output : {"numpy", "condensed", "frame", "device"}, default "numpy"
        An array, SciPy's condensed form (with no `b`), a frame labelled with the units' names (not
        with `per_variable`), or a JAX array left on the device.
    dtype : {"float64", "float32"}, default "float64"
        The type of the result. float32 is also that of the arithmetic, if the values allow it.

    Returns
    -------
    ndarray, dataframe or jax.Array
        (n, m), or (n (n - 1) / 2,) if condensed.

    Examples
    --------
    >>> h = jhist.datasets.iris_histograms()
    >>> jhist.pairwise(h).shape
    (8, 8)
    >>> jhist.pairwise(h[[0, 3, 7]], output="frame").round(2)
          1     4     8
    1  0.00  3.37  4.62
    4  3.37  0.00  1.43
    8  4.62  1.43  0.00
    """
    output = check_choice("output", output, ("numpy", "condensed", "frame", "device"))
    dtype = np.dtype(check_choice("dtype", np.dtype(dtype).name, ("float64", "float32")))
    if output == "condensed" and b is not None:
        raise ValueError("output='condensed' is for one table compared with itself.")
    if output == "frame" and per_variable:
        raise ValueError(
            "output='frame' holds one matrix: select a variable, or drop per_variable."
        )
    tables = read_pair(a, b)
    comparison = compared(tables, metric, order, variable_weights, scale, dtype)
    values = matrix(
        comparison,
        *tables,
        form="per_variable" if per_variable else "plain",
        output=output,
        dtype=dtype,
    )
    if output == "device":
        return upload(values)
    values = fetch_owned(values)
    if output == "frame":
        return _labelled(values, tables[0], tables[-1], a, a if b is None else b)
    return values


def _labelled(values: np.ndarray, a: Histograms, b: Histograms, *given: Table) -> Table:
    if a.backend in (None, "pandas"):
        own = zip(map(row_index, given), (a, b), strict=True)
        axes = [h.units.tolist() if index is None else index for index, h in own]
        return pd.DataFrame(values, *axes, copy=False)
    columns = {"unit": a.units} | dict(zip(map(as_text, b.units), values.T, strict=True))
    if len(columns) <= len(b):
        raise ValueError("A labelled matrix needs distinct unit names, none of them 'unit'.")
    return build_frame(columns, a.backend)


class Decomposition(NamedTuple):
    """The parts of each variable's squared Wasserstein distances, which add up to them.

    Attributes
    ----------
    position : ndarray (p, n, m)
        The squared difference of the means.
    size : ndarray (p, n, m)
        The squared difference of the standard deviations.
    shape : ndarray (p, n, m)
        The rest.
    """

    position: Values
    size: Values
    shape: Values

    def __reduce__(self) -> tuple[object, ...]:
        return as_pickle(self)


def wasserstein_decomposition(a: Histograms | Table, b: Histograms | Table = None) -> Decomposition:
    """Split squared Wasserstein distances into the parts due to mean, deviation and the rest.

    Parameters
    ----------
    a : Histograms, array or dataframe
        n units, with no unordered categories.
    b : Histograms, array or dataframe, optional
        m units with the same variables. By default, `a`.

    Returns
    -------
    Decomposition
        A named tuple of `position`, `size` and `shape`, each (p, n, m) and NaN for missing cells.

    Examples
    --------
    >>> h = jhist.Histograms([[0, 10, 20]], [[[3, 1]], [[1, 3]]], ["A", "B"], ["age"])
    >>> parts = jhist.wasserstein_decomposition(h)
    >>> [round(float(part[0, 0, 1]), 2) for part in parts]
    [25.0, 0.0, 4.63]
    """
    tables = read_pair(a, b)
    sides = tables[0], tables[-1]
    tables[0].require_numbers("The decomposition")
    # The three parts, and the distances that they come from.
    size = 4 * 8 * sides[0].shape[1] * len(sides[0]) * len(sides[1])
    memory.require_memory(size, memory.host_memory(), "The decomposition", "Compare fewer units.")
    # Between cells in standard units only shape is left, so nothing large need be taken away.
    shapes = [_standardised(table) for table in tables]
    distances = matrix(Comparison.of(shapes, "wasserstein"), *shapes, form="per_variable")
    means = [side.store.means.resident for side in sides]
    variances = [side.store.variances.resident for side in sides]
    arguments = distances, means, variances
    parts = _parts(*(arguments if memory.has_room(size) else fetch(arguments)))
    return Decomposition(*map(fetch_owned, parts))


def _standardised(h: Histograms) -> Histograms:
    return h.replaced(store=h.store.rebuilt(_in_standard_units))


@portable()
def _in_standard_units(bins: Bins) -> Bins:
    means, variances = cells.mean(bins.cells()), cells.variance(bins.cells())
    deviations = namespace(variances).sqrt(variances)
    return bins._replace(edges=ratio(bins.edges - means[..., None], deviations[..., None]))


@portable()
def _parts(distances: Values, means: list[Values], variances: list[Values]) -> Decomposition:
    xp = namespace(distances)

    def squared_gaps(mine: Values, theirs: Values) -> Values:
        # A missing cell has NaN for its distances.
        return (mine.T[:, :, None] - theirs.T[:, None, :]) ** 2 + 0 * distances

    mine, theirs = map(xp.sqrt, variances)
    shape = mine.T[:, :, None] * theirs.T[:, None, :] * distances**2
    return Decomposition(squared_gaps(*means), squared_gaps(mine, theirs), shape)
