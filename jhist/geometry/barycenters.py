"""The centre of a set of histograms, under any measure."""

import numpy as np
from numpy.typing import ArrayLike

from jhist._device.transfer import place
from jhist._tables.checks import check_weights, unmasked
from jhist._tables.frames import Table, in_order_of
from jhist.geometry.averages import averages
from jhist.geometry.centres import searched_centres
from jhist.geometry.groups import Groups, groups_of, single_group
from jhist.histograms import Histograms, as_histograms
from jhist.histograms.validation import as_names
from jhist.metrics.comparison import Comparison, VariableWeights, is_euclidean, variable_weights_of
from jhist.metrics.names import MetricLike, as_measure


def barycenter(
    h: Histograms | Table,
    metric: MetricLike = "wasserstein",
    *,
    weights: ArrayLike | None = None,
    labels: ArrayLike | None = None,
    order: float | None = None,
    variable_weights: VariableWeights = None,
) -> Histograms:
    """Find the histograms that minimise Σ weights · d(unit, centre)².

    Under the Wasserstein distance of order 2 the centre is the mean quantile function of the cells
    present, and pools categories. It is exact, unless it has over 16,384 bins and is thinned to
    1,024. Under other measures it comes from gradient descent, and is never worse than the medoid
    or the plain average. A missing cell is then taken from the nearest unit that has it.

    Parameters
    ----------
    h : Histograms, array or dataframe
        The n units.
    metric : str, Metric or callable, default "wasserstein"
        As for `pairwise`.
    weights : array (n,), optional
        The units' weights. A pandas series that is indexed by their names is matched by name.
    labels : array (n,), optional
        The units' groups, matched as `weights` are. The label -1 is left out.
    order : float, optional
        The Minkowski order that combines variables. Each measure has its default.
    variable_weights : sequence or dict, optional
        The variables' weights, in order or by name.

    Returns
    -------
    Histograms
        One unit, or one for each label, in sorted order and named after it.

    Examples
    --------
    >>> h = jhist.Histograms([[0, 10, 20]], [[[3, 1]], [[1, 3]]], ["A", "B"], ["age"])
    >>> jhist.barycenter(h).mean().round(2).tolist()
    [[10.0]]
    >>> iris = jhist.datasets.iris_histograms()
    >>> jhist.barycenter(iris, labels=[0, 0, -1, 1, 1, 2, 2, 2]).units.tolist()
    [0, 1, 2]
    """
    h = as_histograms(h)
    if weights is not None:
        weights = check_weights("weights", in_order_of(h.units, weights), len(h))
    if labels is None and weights is None:
        names, groups = np.zeros(1, int), single_group(len(h))
    else:
        names, groups = _labelled_groups(h, labels, weights)
    variable_weights = variable_weights_of(variable_weights, h.variables)
    own = None if weights is None else place(weights)
    if is_euclidean(as_measure(metric, order)):
        found = averages(h, groups, own).table(h)
    else:
        found = searched_centres(
            h, groups, own, Comparison.of([h], metric, order, variable_weights)
        )
    return found.replaced(units=as_names("units", names, len(names)))


def _labelled_groups(
    h: Histograms, labels: ArrayLike | None, weights: np.ndarray | None
) -> tuple[np.ndarray, Groups]:
    """The labels other than -1 in sorted order, and the units that have weight under each."""
    labels = (
        np.zeros(len(h), int)
        if labels is None
        else np.asarray(unmasked(in_order_of(h.units, labels)))
    )
    if labels.shape != (len(h),):
        raise ValueError(f"labels must hold {len(h)} entries, got shape {labels.shape}.")
    missing = labels != labels
    if labels.dtype == object:
        missing |= np.equal(labels, np.array(None))
    if missing.any():
        raise ValueError(f"Unit {h.units[missing.argmax()]} has no label. Leave such units out.")
    if labels.dtype == object and any(isinstance(label, str) for label in labels):
        labels = labels.astype(str)
    names, codes = np.unique(labels, return_inverse=True)
    # Among text, NumPy has turned -1 into text too.
    used = np.array([name not in (-1, "-1") for name in names.tolist()])
    if not used.any():
        raise ValueError("There is no weight to average: every label is -1.")
    codes = np.where(used, np.cumsum(used) - 1, -1)[codes]
    codes = codes if weights is None else np.where(weights > 0, codes, -1)
    groups = groups_of(place(codes), int(used.sum()))
    if not groups.sizes.all():
        name = names[used][groups.sizes.argmin()]
        raise ValueError(f"There is no weight to average under label {name}.")
    return names[used], groups
