"""Dissimilarity matrices, and the parts of a Wasserstein distance."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import DTypeLike

from jhist._device import memory
from jhist._device.arithmetic import ratio
from jhist._device.devices import on_cpu
from jhist._device.primitives import Values, namespace
from jhist._device.programs import portable, program
from jhist._device.transfer import fetch, fetch_owned, filled, upload
from jhist._tables.checks import check_choice
from jhist._tables.frames import Table, as_text, build_frame, row_index
from jhist.histograms import Histograms
from jhist.metrics.comparison import (
    Comparison,
    VariableWeights,
    read_pair,
    require_finite,
)
from jhist.metrics.names import MetricLike
from jhist.metrics.tiles import Band, Form, MeasuredPairs, check_user_metric, sweep

_ALTERNATIVES = (
    "Use jhist.nearest_neighbors or jhist.embed, which need no matrix, compare with fewer units "
    "through pairwise(a, b), or shrink it with output='condensed' and dtype='float32'."
)
_STRIP = 64  # rows transposed at once: wider strips evict one another from the cache
_SAFE_EXPONENT = 0.4  # spans below this power of the largest float can be squared and summed


def pairwise(
    a: Histograms | Table,
    b: Histograms | Table = None,
    metric: MetricLike = "wasserstein",
    *,
    order: float | None = None,
    variable_weights: VariableWeights = None,
    per_variable: bool = False,
    output: str = "numpy",
    dtype: DTypeLike = np.float64,
) -> Values | Table:
    """Dissimilarities between all units of `a`, (n, n), or between `a` and `b`, (n, m).

    Parameters
    ----------
    a, b : Histograms, or ordinary tables (read as point masses)
    metric : a name, a `jhist.metrics` object, or a JAX function of two cells
    order : float >= 1 or inf, optional
        The Minkowski order that combines variables. Each measure has its default.
    variable_weights : sequence, or dict by name
    per_variable : bool
        Return each variable's own unweighted matrix, (p, n, m).
    output : {"numpy", "condensed", "frame", "device"}
        SciPy's condensed form, a labelled dataframe, or a JAX array left on the device.
    dtype : float64 or float32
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
    comparison = Comparison.of(tables, metric, order, variable_weights, dtype)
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
    return (
        _labelled(values, tables[0], tables[-1], a, a if b is None else b)
        if output == "frame"
        else values
    )


def matrix(
    comparison: Comparison,
    a: Histograms,
    b: Histograms | None = None,
    *,
    form: Form = "plain",
    output: str = "numpy",
    dtype: DTypeLike = np.float64,
) -> Values:
    """A whole matrix: on an accelerator if there is room or `output` is "device", else in NumPy."""
    n, m = len(a), len(a if b is None else b)
    leading = (a.shape[1],) if form == "per_variable" else ()
    shape = (*leading, n * (n - 1) // 2) if output == "condensed" else (*leading, n, m)
    size = math.prod(shape) * np.dtype(dtype).itemsize
    available = memory.device_memory() if output == "device" else memory.host_memory()
    memory.require_memory(size, available, f"A {n:,} × {m:,} matrix", _ALTERNATIVES)
    if b is None:
        check_user_metric(comparison, a)
    pairs = MeasuredPairs(comparison, a, b, form)
    on_device = not on_cpu() if output == "device" else memory.has_room(size)
    if on_device and output != "condensed":
        return _fill_on_device(pairs, b is None, shape, dtype)
    return _fill_on_host(pairs, b is None, shape, dtype, output == "condensed")


def _may_fail(comparison: Comparison, dtype: DTypeLike) -> bool:
    too_wide = comparison.scales.span.max() > float(jnp.finfo(dtype).max) ** _SAFE_EXPONENT
    return bool(too_wide) or not comparison.measure.metric.finite


def _mirrored(square: Values) -> Values:
    xp = namespace(square)
    return xp.where(xp.tri(square.shape[-1], dtype=bool), square.mT, square)


def _fill_on_host(
    pairs: MeasuredPairs, symmetric: bool, shape: tuple[int, ...], dtype: DTypeLike, condensed: bool
) -> np.ndarray:
    out = memory.aligned_zeros(shape, dtype)
    may_fail = _may_fail(pairs.comparison, dtype)

    def write(down: Band, across: Band, tile: Values) -> None:
        rows, columns = down.place, across.place
        values = np.asarray(fetch(tile))[..., : down.length, : across.length]
        if may_fail:
            with np.errstate(over="ignore"):
                require_finite(values.astype(dtype, copy=False))
        if condensed:
            _write_condensed(out, values, rows, columns, len(pairs.tables[0]))
        elif symmetric and rows == columns:
            out[..., rows, rows] = _mirrored(values)
        else:
            out[..., rows, columns] = values
            if symmetric:
                _write_transposed(out[..., columns, rows], values)

    sweep(pairs, pairs.bands(0), None if symmetric else pairs.bands(1), write)
    return out


def _write_transposed(out: np.ndarray, values: np.ndarray) -> None:
    for start in range(0, values.shape[-2], _STRIP):
        out[..., start : start + _STRIP] = values[..., start : start + _STRIP, :].mT


def _write_condensed(
    out: np.ndarray, values: np.ndarray, rows: slice, columns: slice, n: int
) -> None:
    i = np.arange(rows.start, rows.stop)
    starts = i * n - i * (i + 1) // 2 - i - 1 + columns.start
    if rows == columns:
        for row, start in enumerate(starts.tolist()):
            out[..., start + row + 1 : start + len(i)] = values[..., row, row + 1 :]
    else:
        windows = sliding_window_view(out, values.shape[-1], axis=-1, writeable=True)
        windows[..., starts, :] = values


def _fill_on_device(
    pairs: MeasuredPairs, symmetric: bool, shape: tuple[int, ...], dtype: DTypeLike
) -> Values:
    out = upload(filled(shape, 0, dtype))

    def write(rows: Band, columns: Band, tile: Values) -> None:
        nonlocal out
        mirror = "none" if not symmetric else "within" if rows is columns else "across"
        corner, extent = (rows.place.start, columns.place.start), (rows.length, columns.length)
        out = _with_tile(out, tile, corner, extent, mirror)

    sweep(pairs, pairs.bands(0), None if symmetric else pairs.bands(1), write)
    if _may_fail(pairs.comparison, dtype):
        require_finite(out)
    return out


@program("extent", "mirror", donate=("out",))
def _with_tile(
    out: jax.Array, tile: jax.Array, corner: tuple[int, int], extent: tuple[int, int], mirror: str
) -> jax.Array:
    values, leading = tile[..., : extent[0], : extent[1]].astype(out.dtype), (0,) * (out.ndim - 2)
    if mirror == "across":
        out = jax.lax.dynamic_update_slice(out, values.mT, (*leading, *corner[::-1]))
    own = _mirrored(values) if mirror == "within" else values
    return jax.lax.dynamic_update_slice(out, own, (*leading, *corner))


def _labelled(values: np.ndarray, a: Histograms, b: Histograms, *given: Table) -> Table:
    if a.backend in (None, "pandas"):
        import pandas as pd

        own = zip(map(row_index, given), (a, b), strict=True)
        axes = [h.units.tolist() if index is None else index for index, h in own]
        return pd.DataFrame(values, *axes, copy=False)
    columns = {"unit": a.units} | dict(zip(map(as_text, b.units), values.T, strict=True))
    if len(columns) <= len(b):
        raise ValueError("A labelled matrix needs distinct unit names, none of them 'unit'.")
    return build_frame(columns, a.backend)


class Decomposition(NamedTuple):
    """The parts of each variable's squared Wasserstein distance, each (p, n, m)."""

    position: Values
    size: Values
    shape: Values


def wasserstein_decomposition(a: Histograms | Table, b: Histograms | Table = None) -> Decomposition:
    """Split squared Wasserstein distances into the parts due to mean, deviation and the rest."""
    tables = read_pair(a, b)
    sides = tables[0], tables[-1]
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
    edges, weights, _ = h.store.bins
    moments = h.store.means.resident, h.store.variances.resident
    return h.with_bins(_standard_edges(edges, *moments), weights)


@portable()
def _standard_edges(edges: Values, means: Values, variances: Values) -> Values:
    return ratio(edges - means[..., None], namespace(variances).sqrt(variances)[..., None])


@portable()
def _parts(distances: Values, means: list[Values], variances: list[Values]) -> Decomposition:
    xp = namespace(distances)

    def squared_gaps(mine: Values, theirs: Values) -> Values:
        return (mine.T[:, :, None] - theirs.T[:, None, :]) ** 2

    mine, theirs = map(xp.sqrt, variances)
    shape = mine.T[:, :, None] * theirs.T[:, None, :] * distances**2
    return Decomposition(squared_gaps(*means), squared_gaps(mine, theirs), shape)
