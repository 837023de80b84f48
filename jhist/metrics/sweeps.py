"""Filling a whole matrix of dissimilarities, tile by tile."""

import math

import jax
import jax.numpy as jnp
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import DTypeLike

from jhist._device import memory
from jhist._device.devices import on_cpu
from jhist._device.primitives import Values, namespace
from jhist._device.programs import program
from jhist._device.transfer import fetch, filled, upload
from jhist.histograms import Histograms
from jhist.metrics.comparison import Comparison, require_finite
from jhist.metrics.tiles import Band, Form, MeasuredPairs, check_user_metric, sweep

_ALTERNATIVES = (
    "Use jhist.nearest_neighbors or jhist.embed, which need no matrix, compare with fewer units "
    "through pairwise(a, b), or shrink it with output='condensed' and dtype='float32'."
)
_STRIP = 64  # rows transposed at once: wider strips evict one another from the cache
_SAFE_EXPONENT = 0.4  # spans below this power of the largest float can be squared and summed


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
                require_finite(values.astype(dtype, copy=False), pairs.comparison.gaps)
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
        require_finite(out, pairs.comparison.gaps)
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
