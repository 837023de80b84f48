"""From what users pass as `metric` to a `Metric`, and all pairs as one pure JAX function."""

from collections.abc import Callable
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
MetricLike = str | Metric | _Function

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
    order = metric.default_order if order is None else check_number("order", order, 1)
    return Measure(metric, order, layout or Layout())


def dissimilarities(
    a: Cell,
    b: Cell,
    metric: MetricLike = "wasserstein",
    *,
    order: float | None = None,
    variable_weights: Float[Array, " p"] | None = None,
    scales: Scale | None = None,
) -> Float[Array, "n m"]:
    """All pairs between tables of cells: masses (n, p, s), edges (n, p, s + 1) or (p, s + 1).

    A pure JAX function for use under `jit`, `vmap` and `grad`. `scales` holds arrays (p,), and
    defaults to those of the two tables.
    """
    measure = as_measure(metric, order)
    a, b = map(with_own_edges, as_floats(a, b))
    scales = jax.vmap(scale_of, 1)(a.edges, b.edges) if scales is None else scales
    weights = jnp.ones(a.masses.shape[1]) if variable_weights is None else variable_weights
    weights = jnp.asarray(weights, a.masses.dtype)
    return measure.combined(measure.prepare(a), measure.prepare(b), scales, weights)
