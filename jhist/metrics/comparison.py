"""A measure bound to tables: the scales and the shortcuts that it takes from them."""

import dataclasses
import warnings
from collections.abc import Mapping
from dataclasses import dataclass

import jax
import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from jhist._device.primitives import Values, namespace
from jhist._device.programs import portable
from jhist._device.transfer import fetch
from jhist._tables.checks import check_weights
from jhist._tables.frames import Name, Table, find_name
from jhist.histograms import Histograms, as_histograms
from jhist.histograms.cells import Bins, Cell
from jhist.histograms.container import in_common
from jhist.histograms.store import all_set
from jhist.metrics.base import FromFunction, Layout, Metric, Scale, scale_of
from jhist.metrics.cumulative import Wasserstein
from jhist.metrics.measure import Measure
from jhist.metrics.names import MetricLike, as_measure

type VariableWeights = ArrayLike | Mapping[Name, float] | None

_LEAST_SPAN = 1e-140
_FLOAT32_RANGE = 1e-12, 1e12  # of sizes whose differences float32 can square, weigh and add up
_SAME_MASS = 1e-14  # relative; what dividing equal weights by their sum can differ by


def variable_weights_of(weights: VariableWeights, variables: np.ndarray) -> np.ndarray:
    """Weights in the table's order. A dict names variables, and the rest weigh 1."""
    if isinstance(weights, Mapping) or hasattr(weights, "to_dict"):
        names = variables.tolist()
        named = dict(weights).items()  # type: ignore[arg-type]
        given = {find_name(name, names, "variable"): weight for name, weight in named}
        weights = [given.get(name, 1.0) for name in names]
    return check_weights("variable_weights", weights, len(variables))


@portable()
def _has_masses(bins: Bins, masses: Values) -> Values:
    xp = namespace(*bins)
    return xp.isclose(bins.cells().masses, masses, rtol=_SAME_MASS, atol=0).all(axis=(1, 2))


def _share_masses(*tables: Histograms) -> bool:
    if any(part.s != tables[0].n_bins for table in tables for part in table.store.parts):
        return False
    # Two units nearly always settle it.
    first = fetch(tables[0].store.take(slice(2))).cells().masses
    return np.allclose(first[-1], first[0], rtol=_SAME_MASS, atol=0) and all(
        fetch(all_set(table.store.map(lambda bins: _has_masses(bins, first[0]))))
        for table in tables
    )


@portable()
def _point_masses(bins: Bins) -> Values:
    """Which bins (p, s) are a point mass in some unit."""
    empty_width = namespace(*bins).diff(bins.edges) == 0
    if bins.edges.ndim == 2:
        return empty_width & (bins.weights.max(axis=0) > 0)
    return (empty_width & (bins.weights > 0)).any(axis=0)


def _layout_of(metric: Metric, *tables: Histograms) -> Layout:
    """Only what the metric can use, so that other differences compile nothing."""
    if type(metric) is Wasserstein:
        return Layout(shared_masses=_share_masses(*tables))
    atoms = fetch([_point_masses(part.bins) for table in tables for part in table.store.parts])
    if all(t.shared_edges and np.array_equal(t.edges, tables[0].edges) for t in tables):
        # Bin by bin comparison needs the point masses of one place to be in one bin.
        places = zip(tables[0].edges[:, 1:], np.any(atoms, axis=0), strict=True)
        if all(len(set(edges[held])) == held.sum() for edges, held in places):
            return Layout(shared_edges=True)
    return Layout(point_masses=any(held.any() for held in atoms))


@portable("seen")
def _scales_and_lows(tables: list[Values], seen: tuple[tuple[bool, ...], ...]) -> Values:
    """Each variable's span, largest spread and first edge, (3, p), in the tables that have it."""
    xp, found = namespace(*tables), []
    for j in range(tables[0].shape[-2]):
        having = [table for table, own in zip(tables, seen, strict=True) if own[j]]
        edges = [table[..., j, :] for table in having or tables]
        low = xp.stack([row[..., 0].min() for row in edges]).min()
        found.append(xp.stack([*scale_of(*edges), low]))
    return xp.stack(found, axis=1)


@portable()
def _least_size(edges: Values, origin: Values) -> Values:
    sizes = namespace(edges).abs(edges - origin[:, None])
    return namespace(sizes).where(sizes > 0, sizes, 1).min()


def _suits_float32(
    edges: list[Values], origin: np.ndarray, span: Values, weights: np.ndarray
) -> bool:
    least = np.array(fetch([_least_size(own, origin) for own in edges]))
    sizes = np.concatenate([least, span, weights, span * np.sqrt(weights)])
    return bool(((sizes == 0) | (sizes.clip(*_FLOAT32_RANGE) == sizes)).all())


@dataclass(frozen=True)
class Comparison:
    """A measure with the scales, weights and origin that it takes from its tables.

    It computes in `dtype`, which is float64 wherever float32 could not hold the squares. Where
    there are `gaps`, two units with no variable in common are `unrelated` apart.
    """

    measure: Measure
    scales: Scale
    weights: np.ndarray
    origin: np.ndarray
    dtype: DTypeLike = np.float64
    gaps: bool = False
    unrelated: float = np.nan

    @staticmethod
    def of(
        tables: list[Histograms],
        metric: MetricLike,
        order: float | None = None,
        variable_weights: VariableWeights = None,
        dtype: DTypeLike = np.float64,
    ) -> "Comparison":
        measure = as_measure(metric, order)
        stores = [part for table in tables for part in table.store.parts]
        edges = [store.bins.edges for store in stores]
        seen = tuple(tuple(store.seen().tolist()) for store in stores)
        span, largest_spread, low = np.asarray(fetch(_scales_and_lows(edges, seen)))
        if 0 < span.max() < _LEAST_SPAN:
            raise ValueError(
                f"The values span less than {_LEAST_SPAN:g}, so their squares would be 0. "
                "Rescale the data."
            )
        origin = np.clip(0, low, low + span) * measure.metric.ignores_shift
        weights = variable_weights_of(variable_weights, tables[0].variables)
        if dtype != np.float64 and not _suits_float32(edges, origin, span, weights):
            dtype = np.float64
        comparison = Comparison(measure, Scale(span, largest_spread), weights, origin, dtype)
        return comparison.for_tables(*tables)

    def for_tables(self, *tables: Histograms) -> "Comparison":
        """The same measure and scales, on the quickest path that these tables allow."""
        layout = _layout_of(self.measure.metric, *tables)
        if not layout.shared_edges:
            _warn_if_blind_to_edges(self.measure.metric, tables)
        counts = tables[0].category_counts
        categories = tuple(counts.tolist()) if counts.any() else ()
        measure = dataclasses.replace(self.measure, layout=layout, categories=categories)
        gaps = any(table.store.present is not None for table in tables)
        return dataclasses.replace(self, measure=measure, gaps=gaps)

    def of_variable(self, j: int) -> "Comparison":
        one = slice(j, j + 1)
        scales = Scale(*(values[one] for values in self.scales))
        measure = dataclasses.replace(self.measure, categories=self.measure.categories[one])
        return Comparison(measure, scales, np.ones(1), self.origin[one], self.dtype)


def _warn_if_blind_to_edges(metric: Metric, tables: tuple[Histograms, ...]) -> None:
    """A function that never reads the edges is most likely comparing masses bin by bin."""
    if type(metric) is not FromFunction or len({table.n_bins for table in tables}) > 1:
        return
    cell = Cell(np.arange(tables[0].n_bins + 1.0), np.ones(tables[0].n_bins))
    program = jax.make_jaxpr(metric.function)(cell, cell).jaxpr
    read = {id(variable) for step in program.eqns for variable in step.invars}
    if not read & {id(edges) for edges in program.invars[::2]}:
        warnings.warn(
            "The metric never reads the cells' edges, which differ from unit to unit. If it "
            "compares masses bin by bin, pass jhist.metrics.BinByBin(function) instead.",
            stacklevel=2,
        )


def read_pair(a: Table, b: Table) -> list[Histograms]:
    """The one or two tables of a call, with their variables in one order."""
    if isinstance(b, str) or callable(b):
        raise TypeError(f"The second argument is another table. Write metric={b!r}.")
    if isinstance(b, int | np.integer):
        raise TypeError(f"The second argument is another table. Name the option that is {b}.")
    return in_common([as_histograms(table) for table in ([a] if b is None else [a, b])])


def is_euclidean(measure: Measure) -> bool:
    """Whether units are points of a Euclidean space, where inertia comes from means."""
    return type(measure.metric) is Wasserstein and measure.order == 2


@portable("gaps")
def _all_finite(values: Values, gaps: bool) -> Values:
    xp = namespace(values)
    return ~xp.isinf(values).any() if gaps else xp.isfinite(values).all()


def require_finite(values: Values, gaps: bool = False) -> None:
    """Where there are `gaps`, NaN is no fault."""
    if not fetch(_all_finite(values, gaps)):
        raise ValueError(
            "The metric returned NaN or infinity. If it is your own, check how it treats empty "
            "bins and point masses; otherwise rescale the data, whose squares overflow."
        )
