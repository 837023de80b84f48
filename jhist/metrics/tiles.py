"""Dissimilarities of many pairs, a tile at a time. Tiles stay on the device."""

import dataclasses
import math
from collections.abc import Callable
from itertools import product
from typing import Literal, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.sharding import Mesh
from jax.sharding import PartitionSpec as P

from jhist._device.chunks import bucket, evenly_spaced, round_up, slices, take_rows
from jhist._device.devices import AXIS, current_mesh, on_cpu
from jhist._device.memory import working_bytes
from jhist._device.primitives import Values, namespace, padded_span, put
from jhist._device.programs import portable, program
from jhist._device.sharding import local_part, on_every_device, replicate, spread
from jhist._device.threads import run_all
from jhist._device.transfer import fetch, filled
from jhist.histograms import Cell, Histograms
from jhist.histograms.cells import Bins, with_own_edges
from jhist.histograms.store import Index, Store
from jhist.metrics.base import Metric, Prepared, Scale
from jhist.metrics.comparison import Comparison, require_finite
from jhist.metrics.cumulative import Wasserstein
from jhist.metrics.measure import Measure, Side

Form = Literal["plain", "squared", "per_variable"]

_BYTES_PER_PAIR = 16  # a float64 and one temporary
_BUSY_DEPTH = 4  # times as much, where a measure or a reduction keeps several sums a pair
_LEAST_SIDE = 64
_PATCH_SIDE = 2048  # a GPU fills a tile in patches that fit its cache, and skips those not needed
_LEAST_SPARSE = 64  # bins; with fewer, leaving out the empty ones does not pay for its programs
_WIDTHS_PER_DOUBLING = 4
_SYMMETRY_SAMPLE, _SYMMETRY_TOLERANCE = 32, 1e-6


class Band(NamedTuple):
    """Units along one side of a tile, padded to `size`.

    `place` is their position in the sweep, and `units` their rows of the table.
    """

    place: slice
    units: slice | Values
    size: int

    @property
    def length(self) -> int:
        return self.place.stop - self.place.start

    def numbers(self) -> Values:
        """The units' numbers, padded with copies of the last."""
        if not isinstance(self.units, slice):
            return self.units
        return padded_span(self.units.start, self.units.stop, self.size)[0]


def bands_of(n: int, size: int, units: Values | None = None, start: int = 0) -> list[Band]:
    """Bands of the first n units, or of n entries of `units` from `start` on."""
    if units is None:
        return [Band(place, place, size) for place in slices(n, size)]
    return [
        Band(place, take_rows(units, slice(start + place.start, start + place.stop), size), size)
        for place in slices(n, size)
    ]


class Pairs(Protocol):
    """A source of tiles. `sides` are the height and the width that suit a long sweep."""

    sides: list[int]

    def prepare(self, band: Band, side: int) -> Prepared:
        """What `tile` needs of a band of rows (side 0) or of columns (side 1)."""

    def tile(self, rows: Prepared, columns: Prepared, extent: tuple[int, int, bool]) -> Values:
        """A padded tile. `extent` is its height, its width, and whether it is on the diagonal."""


type Visit = Callable[[Band, Band, Values], None]


def sweep(pairs: Pairs, rows: list[Band], columns: list[Band] | None, visit: Visit) -> None:
    """Call `visit(rows, columns, padded tile)` over all pairs of bands, or the upper triangle.

    One thread visits all the tiles of a band of rows, from left to right.
    """
    across = rows if columns is None else columns
    prepared = run_all(lambda band: pairs.prepare(band, 1), across)

    def sweep_band(i: int) -> None:
        mine = prepared[i] if columns is None else pairs.prepare(rows[i], 0)
        for j in range(i if columns is None else 0, len(across)):
            extent = rows[i].length, across[j].length, columns is None and i == j
            visit(rows[i], across[j], pairs.tile(mine, prepared[j], extent))

    run_all(sweep_band, range(len(rows)), "dissimilarities")


def _side_for(depth: int) -> int:
    """The side of a tile that holds `depth` numbers a pair."""
    return bucket(math.isqrt(working_bytes() // (_BYTES_PER_PAIR * depth)), least=_LEAST_SIDE)


class _Blocks(NamedTuple):
    """A band whose units differ much in their numbers of bins: some positions, and those units."""

    size: int
    blocks: list[tuple[np.ndarray, Side]]

    @staticmethod
    def of(band: "_Blocks | Side") -> "_Blocks":
        if isinstance(band, _Blocks):
            return band
        size = jax.tree.leaves(band)[0].shape[-1]
        return _Blocks(size, [(np.arange(size), band)])


@portable(donate=("out",))
def _with_block(out: Values, block: Values, down: Values, across: Values) -> Values:
    return put(out, np.s_[..., down[:, None], across], block[..., : len(down), : len(across)])


class MeasuredPairs:
    """Tiles computed from histograms: those of `a` down, and of `b` or `a` again across."""

    def __init__(
        self,
        comparison: Comparison,
        a: Histograms,
        b: Histograms | None = None,
        form: Form = "squared",
    ) -> None:
        self.comparison, self.form, self.tables = comparison, form, (a, a if b is None else b)
        constants = comparison.scales, comparison.weights, np.array(comparison.unrelated)
        self._constants = replicate(jax.tree.map(lambda c: c.astype(comparison.dtype), constants))
        # Masses that agree to rounding must agree exactly, for equal units to be 0 apart.
        self._masses = None
        if comparison.measure.layout.shared_masses:
            self._masses = fetch(a.store.take(slice(1))).cells().masses
        self.sides = [self._side(table) for table in self.tables]

    def _side(self, h: Histograms) -> int:
        measure, depth = self.comparison.measure, h.shape[1] if self.form == "per_variable" else 1
        if type(measure.metric).compare is Metric.compare:
            depth *= h.store.parts[0].s
        elif measure.layout.shared_edges or measure.layout.shared_masses or not on_cpu():
            depth *= _BUSY_DEPTH
        return round_up(min(_side_for(depth), bucket(len(h))), current_mesh().size)

    def bands(self, side: int) -> list[Band]:
        """All the rows (side 0), or all the columns (side 1)."""
        return bands_of(len(self.tables[side]), self.sides[side])

    def prepare(self, band: Band, side: int) -> Prepared:
        store = self.tables[side].store
        if len(store.parts) == 1:
            return self.prepared(store, band.units, band.size)
        blocks = []
        for part, positions, rows in store.split(np.asarray(fetch(band.numbers()))[: band.length]):
            size = min(round_up(bucket(len(rows)), current_mesh().size), band.size)
            blocks.append((positions, self.prepared(store.parts[part], rows, size)))
        return _Blocks(band.size, blocks)

    def prepared(self, store: Store, units: Index, size: int | None = None) -> Side:
        """Some units of either table, padded to `size`."""
        bins, comparison = store.take(units, size), self.comparison
        cells = shifted_cells(bins, comparison.origin, self._masses, np.dtype(comparison.dtype))
        present = take_rows(store.presence(), units, size) if comparison.gaps else None
        prepared = _prepare(cells, present, _fitted_to(comparison.measure, store))
        return prepared if current_mesh().size == 1 else replicate(prepared)

    def tile(self, rows: Prepared, columns: Prepared, extent: tuple[int, int, bool]) -> Values:
        if isinstance(rows, Side) and isinstance(columns, Side):
            options = self.comparison.measure, current_mesh(), self.form
            return local_part(_tile(rows, columns, np.array(extent), *self._constants, *options))
        rows, columns = _Blocks.of(rows), _Blocks.of(columns)
        leading = self.tables[0].shape[1:] if self.form == "per_variable" else ()
        out = filled((*leading, rows.size, columns.size), 0, self.comparison.dtype)
        for (down, mine), (across, theirs) in product(rows.blocks, columns.blocks):
            block = self.tile(mine, theirs, (len(down), len(across), False))
            out = _with_block(out, fetch(block) if on_cpu() else block, down, across)
        return out

    def of_variable(self, j: int) -> "MeasuredPairs":
        return MeasuredPairs(self.comparison.of_variable(j), self.tables[0][:, j])


def _fitted_to(measure: Measure, store: Store) -> Measure:
    """Quantile functions skip empty bins, which are most of the fine bins of a small unit."""
    if type(measure.metric) is not Wasserstein or store.s < _LEAST_SPARSE:
        return measure
    most = bucket(store.most_held, _WIDTHS_PER_DOUBLING)
    layout = measure.layout._replace(most_held=most if most < store.s else None)
    return dataclasses.replace(measure, layout=layout)


@portable("dtype")
def shifted_cells(bins: Bins, origin: Values, masses: Values | None, dtype: np.dtype) -> Cell:
    """Cells as a measure sees them: moved by `origin`, and perhaps all with the given masses."""
    xp, cells = namespace(*bins), bins.cells()
    masses = cells.masses if masses is None else xp.broadcast_to(masses, cells.masses.shape)
    return Cell(xp.asarray(cells.edges - origin[:, None], dtype), xp.asarray(masses, dtype))


@program("measure")
def _prepare(cells: Cell, present: Array | None, measure: Measure) -> Side:
    return measure.prepare(with_own_edges(cells), present)


@program("measure", "mesh", "form")
def _tile(
    rows: Prepared,
    columns: Prepared,
    extent: Array,
    scales: Scale,
    weights: Array,
    unrelated: Array,
    measure: Measure,
    mesh: Mesh,
    form: Form,
) -> Array:
    """Prepared rows against prepared columns, the rows spread over the mesh."""

    def kernel(rows: Prepared, columns: Prepared, constants: tuple[Scale, Array, Array]) -> Array:
        scales, weights, unrelated = constants
        if form == "per_variable":
            return measure.per_variable(rows, columns, scales)
        return measure.combined(
            rows, columns, scales, weights, 2.0 if form == "squared" else 1.0, unrelated
        )

    by_unit = jax.tree.map(lambda a: P(*[None] * (a.ndim - 1), AXIS), rows)
    output = P(None, AXIS) if form == "per_variable" else P(AXIS)
    over_mesh = spread(kernel, mesh, (by_unit, P(), P()), output)

    def compare(rows: Prepared, columns: Prepared) -> Array:
        return on_every_device(over_mesh(rows, columns, (scales, weights, unrelated)), mesh)

    shape = jax.eval_shape(compare, rows, columns).shape if not on_cpu() else (0, 0)
    if mesh.size > 1 or min(shape[-2:]) <= _PATCH_SIDE:
        return compare(rows, columns)
    return _in_patches(compare, rows, columns, extent, jnp.zeros(shape, weights.dtype))


def _in_patches(
    compare: Callable[[Prepared, Prepared], Array],
    rows: Prepared,
    columns: Prepared,
    extent: Array,
    out: Array,
) -> Array:
    """Fill what is not padding. On the diagonal, fill the upper patches and mirror them."""
    height, width, diagonal = extent[0], extent[1], extent[2] > 0
    leading = (jnp.zeros_like(height),) * (out.ndim - 2)

    def part(prepared: Prepared, start: Array) -> Prepared:
        return jax.tree.map(lambda a: lax.dynamic_slice_in_dim(a, start, _PATCH_SIDE, -1), prepared)

    def fill(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        top, left, out = state
        patch = compare(part(rows, top), part(columns, left))
        # Off the diagonal this lands on the patch's own place, and is overwritten.
        mirrored = jnp.where(diagonal, left, top), jnp.where(diagonal, top, left)
        out = lax.dynamic_update_slice(out, patch.mT, (*leading, *mirrored))
        out = lax.dynamic_update_slice(out, patch, (*leading, top, left))
        row_ends = left + _PATCH_SIDE >= width
        top += row_ends * _PATCH_SIDE
        return top, jnp.where(row_ends, diagonal * top, left + _PATCH_SIDE), out

    corner = jnp.zeros_like(height)
    return lax.while_loop(lambda state: state[0] < height, fill, (corner, corner, out))[2]


class StoredPairs:
    """Squared tiles read from a matrix of dissimilarities."""

    def __init__(self, d: Values) -> None:
        most = _side_for(1 if on_cpu() else _BUSY_DEPTH)
        self.d, self.sides = d, [min(bucket(length), most) for length in d.shape]

    def prepare(self, band: Band, side: int) -> Values:
        return band.numbers() if isinstance(self.d, jax.Array) else fetch(band.numbers())

    def tile(self, rows: Values, columns: Values, extent: tuple[int, int, bool]) -> Values:
        return _squares_at(self.d, rows, columns)


@portable()
def _squares_at(d: Values, rows: Values, columns: Values) -> Values:
    return d[rows[:, None], columns] ** 2


def check_user_metric(comparison: Comparison, h: Histograms) -> None:
    """Work on one triangle would silently misread a measure that is not symmetric."""
    if comparison.measure.metric.symmetric:
        return

    def check(rows: Band, columns: Band, tile: Values) -> None:
        values = fetch(tile)
        require_finite(values)
        if not np.allclose(values, values.T, atol=_SYMMETRY_TOLERANCE * np.abs(values).max()):
            raise ValueError(
                "The metric is not symmetric: d(u, v) differs from d(v, u). Average the two "
                "directions, or call pairwise(h, h) to get both."
            )

    comparison = dataclasses.replace(comparison, unrelated=0.0)
    pairs = MeasuredPairs(comparison, h[evenly_spaced(len(h), _SYMMETRY_SAMPLE)], form="plain")
    sweep(pairs, pairs.bands(0), None, check)
