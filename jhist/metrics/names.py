"""From what users pass as `metric` to a `Metric`, and all pairs as one pure JAX function."""

from collections.abc import Callable
from dataclasses import fields
from typing import cast

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jhist._tables.checks import check_choice, check_number
from jhist.histograms.cells import Cell, with_own_edges
from jhist.metrics.base import FromFunction, Layout, Metric, Scale, as_floats, scale_of
from jhist.metrics.cumulative import CDF, KolmogorovSmirnov, Wasserstein
from jhist.metrics.densities import Hellinger, JensenShannon, TotalVariation
from jhist.metrics.measure import Measure
from jhist.metrics.overlap import DeCarvalho, GowdaDiday, IchinoYaguchi

_Function = Callable[[Cell, Cell], Array]
type MetricLike = str | Metric | _Function

NAMED: dict[str, Metric] = {
    "wasserstein": Wasserstein(),
    "euclidean": Wasserstein(),
    "wasserstein_1": CDF(normalize=False),
    "earth_movers": CDF(normalize=False),
    "cdf": CDF(),
    "hellinger": Hellinger(),
    "jensen_shannon": JensenShannon(),
    "total_variation": TotalVariation(),
    "kolmogorov_smirnov": KolmogorovSmirnov(),
    "gowda_diday": GowdaDiday(),
    "ichino_yaguchi": IchinoYaguchi(),
    "de_carvalho": DeCarvalho(),
} | {name: DeCarvalho(name) for name in ("jaccard", "dice", "sokal_sneath", "kulczynski", "ochiai")}


def as_measure(metric: MetricLike, order: float | None, layout: Layout | None = None) -> Measure:
    if isinstance(metric, type) and issubclass(metric, Metric):
        metric = metric()
    if not isinstance(metric, Metric):
        metric = (
            FromFunction(cast(_Function, metric))
            if callable(metric)
            else NAMED[check_choice("metric", metric, NAMED)]
        )
    _require_fields(metric)
    order = metric.default_order if order is None else check_number("order", order, 1)
    return Measure(metric, order, layout or Layout())


def _require_fields(metric: Metric) -> None:
    """Measures with equal fields share a program, so one with other options would get its code."""
    if "__dataclass_fields__" in vars(type(metric)):
        return
    if hidden := sorted(vars(metric).keys() - {field.name for field in fields(metric)}):
        raise TypeError(
            f"{type(metric).__name__} has the options {hidden}. Make it a "
            "@dataclass(frozen=True) with those as its fields."
        )


def dissimilarities(
    a: Cell,
    b: Cell,
    metric: MetricLike = "wasserstein",
    *,
    order: float | None = None,
    variable_weights: Float[Array, " p"] | None = None,
    scales: Scale | None = None,
) -> Float[Array, "n m"]:
    """Compute all pairs between two tables of cells, as a pure JAX function.

    It works under `jit`, `vmap` and `grad`, and follows the input's dtype. It knows nothing of
    missing cells or categories.

    Parameters
    ----------
    a, b : Cell
        n and m units: masses (n, p, s), and edges (n, p, s + 1) or (p, s + 1).
    metric : str, Metric or callable, default "wasserstein"
        As for `jhist.pairwise`. It is static under `jit`.
    order : float, optional
        The Minkowski order that combines variables, also static. Each measure has its default.
    variable_weights : array (p,), optional
        By default, all 1.
    scales : Scale, optional
        With arrays (p,). By default, those of the two tables.

    Returns
    -------
    jax.Array (n, m)
        The dissimilarities.

    Examples
    --------
    >>> import jax
    >>> cells = jhist.Cell(np.array([[0.0, 10, 20]]), np.array([[[1.0, 0]], [[0, 1.0]]]))
    >>> jax.jit(jhist.kernels.dissimilarities)(cells, cells).round().tolist()
    [[0.0, 10.0], [10.0, 0.0]]
    """
    measure = as_measure(metric, order)
    a, b = map(with_own_edges, as_floats(a, b))
    scales = jax.vmap(scale_of, 1)(a.edges, b.edges) if scales is None else scales
    weights = jnp.ones(a.masses.shape[1]) if variable_weights is None else variable_weights
    weights = jnp.asarray(weights, a.masses.dtype)
    return measure.combined(measure.prepare(a), measure.prepare(b), scales, weights)
