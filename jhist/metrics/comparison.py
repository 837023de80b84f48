"""A measure bound to tables, evaluated tile by tile."""

import dataclasses
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh
from jax.sharding import PartitionSpec as P

from jhist._runtime import devices
from jhist._runtime.checks import check_weights
from jhist._runtime.frames import find_name
from jhist._runtime.precision import program
from jhist._runtime.tiling import bucket, round_up, run_all, slices
from jhist.histograms import Cell, Histograms
from jhist.metrics.base import Layout, Measure, Metric, Scale, scale_of
from jhist.metrics.cumulative import Wasserstein
from jhist.metrics.names import MetricLike, as_measure


def as_histograms(data: Any) -> Histograms:
    """Histograms as they are; an ordinary table as point masses."""
    return data if isinstance(data, Histograms) else Histograms.from_points(data)


def variable_weights_of(weights: Any, variables: np.ndarray) -> np.ndarray:
    """Weights in the table's order. A dict names variables, and the rest weigh 1."""
    if isinstance(weights, Mapping) or hasattr(weights, "to_dict"):
        names = variables.tolist()
        given = {find_name(name, names, "variable"): w for name, w in dict(weights).items()}
        weights = [given.get(name, 1.0) for name in names]
    return check_weights("variable_weights", weights, len(variables))


def shares_masses(*tables: Histograms) -> bool:
    first = tables[0].cells(slice(1)).masses
    return all(table.n_bins == tables[0].n_bins for table in tables) and all(
        np.allclose(table.cells(rows).masses, first, rtol=1e-14, atol=0)
        for table in tables
        for rows in [slice(2), *slices(len(table), 2**14)]
    )


def layout_of(metric: Metric, *tables: Histograms) -> Layout:
    """Only what the metric can use, so that other differences compile nothing."""
    if isinstance(metric, Wasserstein):
        return Layout(shared_masses=shares_masses(*tables))
    atoms = []
    for table in tables:
        weights = table.weights.max(axis=0) if table.shared_edges else table.weights
        atoms.append((np.diff(table.edges) == 0) & (weights > 0))
    if all(t.shared_edges and np.array_equal(t.edges, tables[0].edges) for t in tables):
        # Bin by bin comparison needs the point masses of one place to be in one bin.
        places = zip(tables[0].edges[:, 1:], np.any(atoms, axis=0), strict=True)
        if all(len(set(edges[held])) == held.sum() for edges, held in places):
            return Layout(shared_edges=True)
    return Layout(point_masses=any(held.any() for held in atoms))


def tile(
    rows: Any, columns: Any, scales: Scale, weights: Any, measure: Measure, mesh: Mesh, form: str
) -> Any:
    """Prepared rows against prepared columns, the rows spread over the mesh.

    `form` is "plain", "squared" or "per_variable".
    """

    def kernel(rows: Any, columns: Any, scales: Scale, weights: Any) -> Any:
        if form == "per_variable":
            return measure.per_variable(rows, columns, scales)
        return measure.combined(rows, columns, scales, weights, 2.0 if form == "squared" else 1.0)

    by_unit = jax.tree.map(lambda a: P(*[None] * (a.ndim - 1), devices.AXIS), rows)
    output = P(None, devices.AXIS) if form == "per_variable" else P(devices.AXIS)
    spread = devices.spread(kernel, mesh, (by_unit, P(), P(), P()), output)
    return devices.readable(spread(rows, columns, scales, weights), mesh)


_tile_program = program(tile, "measure", "mesh", "form")
_prepare_program = program(lambda table, measure: measure.prepare(table), "measure")


@dataclass(frozen=True)
class Comparison:
    """A measure with the scales, weights and origin that it takes from its tables."""

    measure: Measure
    scales: Scale
    weights: np.ndarray
    origin: np.ndarray
    dtype: Any = np.float64

    @staticmethod
    def of(
        tables: list[Histograms],
        metric: MetricLike,
        order: float | None = None,
        variable_weights: Any = None,
        dtype: Any = np.float64,
    ) -> "Comparison":
        measure = as_measure(metric, order)
        edges = [[t.edges[..., j, :] for t in tables] for j in range(tables[0].shape[1])]
        scales = Scale(*np.array([scale_of(*variable) for variable in edges]).T)
        low = np.array([min(e[..., 0].min() for e in variable) for variable in edges])
        # Built-in measures ignore a shift, so data far from 0 is moved next to it.
        origin = np.clip(0, low, low + scales.span) * is_built_in(measure.metric)
        weights = variable_weights_of(variable_weights, tables[0].variables)
        return Comparison(measure, scales, weights, origin, dtype).for_tables(*tables)

    def for_tables(self, *tables: Histograms) -> "Comparison":
        """The same measure and scales, on the quickest path that these tables allow."""
        layout = layout_of(self.measure.metric, *tables)
        return dataclasses.replace(self, measure=dataclasses.replace(self.measure, layout=layout))

    def of_variable(self, j: int) -> "Comparison":
        one = slice(j, j + 1)
        scales = Scale(*(values[one] for values in self.scales))
        return dataclasses.replace(self, scales=scales, weights=np.ones(1), origin=self.origin[one])

    def tile_size(self, h: Histograms, depth: int = 1) -> int:
        """Units along one side of a tile that holds `depth` numbers a pair."""
        if not is_built_in(self.measure.metric):
            depth *= h.n_bins
        elif devices.on_cpu() == (
            self.measure.layout.shared_edges or self.measure.layout.shared_masses
        ):
            # Unrolled sums want a tile in a CPU's cache; look-ups on a GPU keep more a pair.
            depth *= 4
        side = bucket(int((devices.working_bytes() / (16 * depth)) ** 0.5), least=64)
        return round_up(min(side, bucket(len(h))), devices.current_mesh().size)

    def prepare(self, h: Histograms, rows: Any, size: int) -> Any:
        edges, masses = h.cells(rows, size)
        edges = edges - self.origin[:, None]
        if self.measure.layout.shared_masses:
            # Masses that agree to rounding must agree exactly, for equal units to be 0 apart.
            masses = np.broadcast_to(h.cells(slice(1)).masses, masses.shape)
        table = Cell(edges.astype(self.dtype, copy=False), masses.astype(self.dtype, copy=False))
        return _prepare_program(table, self.measure)

    def constants(self) -> tuple[Any, Any]:
        """The scales and weights, on the devices."""
        cast = jax.tree.map(lambda a: a.astype(self.dtype), (self.scales, self.weights))
        return devices.replicate(cast)

    def sweep(
        self,
        a: Histograms,
        b: Histograms | None,
        visit: Callable[[slice, slice, Any], None],
        form: str = "plain",
        side: int | None = None,
    ) -> None:
        """Call `visit(rows, columns, padded tile)` over a × b, or a's upper triangle.

        One thread visits all the tiles of a band of rows, from left to right. A fixed `side` lets
        tables of many sizes share one program.
        """
        other = a if b is None else b
        depth = a.shape[1] if form == "per_variable" else 1
        height, width = (side or self.tile_size(h, depth) for h in (a, other))
        bands = slices(len(other), width)
        prepared = run_all(lambda band: self.prepare(other, band, width), bands)
        constants, mesh = self.constants(), devices.current_mesh()

        def sweep_band(rows: slice) -> None:
            first = rows.start // height if b is None else 0
            mine = prepared[first] if b is None else self.prepare(a, rows, height)
            for columns, theirs in zip(bands[first:], prepared[first:], strict=True):
                values = _tile_program(mine, theirs, *constants, self.measure, mesh, form)
                visit(rows, columns, values)

        run_all(sweep_band, slices(len(a), height), "dissimilarities")

    def check_user_metric(self, h: Histograms) -> None:
        """Work on one triangle would silently misread a measure that is not symmetric."""
        if is_built_in(self.measure.metric):
            return

        def check(rows: slice, columns: slice, values: Any) -> None:
            values = np.asarray(values)
            require_finite(values)
            if not np.allclose(values, values.T, atol=1e-6 * np.abs(values).max()):
                raise ValueError(
                    "The metric is not symmetric: d(u, v) differs from d(v, u). Average the two "
                    "directions, or call pairwise(h, h) to get both."
                )

        self.sweep(h[np.linspace(0, len(h) - 1, min(len(h), 32)).astype(int)], None, check)


def is_euclidean(measure: Measure) -> bool:
    """Whether units are points of a Euclidean space, where inertia comes from means."""
    return isinstance(measure.metric, Wasserstein) and measure.order == 2


def is_built_in(metric: Metric) -> bool:
    return type(metric).compare is not Metric.compare


def require_finite(values: Any) -> None:
    if not np.isfinite(values).all():
        raise ValueError(
            "The metric returned NaN or infinity. If it is your own, check how it treats empty "
            "bins and point masses; otherwise rescale the data, whose squares overflow."
        )
