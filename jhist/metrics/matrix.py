"""Dissimilarity matrices, nearest neighbours and the parts of a Wasserstein distance."""

import threading
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from jhist._runtime import devices
from jhist._runtime.checks import check_choice, check_count
from jhist._runtime.frames import as_text, build_frame
from jhist._runtime.precision import float64, program
from jhist.histograms import Histograms
from jhist.metrics.comparison import Comparison, as_histograms, is_built_in, require_finite
from jhist.metrics.names import MetricLike

_ALTERNATIVES = (
    "Use jhist.nearest_neighbors or jhist.embed, which need no matrix, compare with fewer units "
    "through pairwise(a, b), or shrink it with output='condensed' and dtype='float32'."
)


def pairwise(
    a: Any,
    b: Any = None,
    metric: MetricLike = "wasserstein",
    *,
    order: float | None = None,
    variable_weights: Any = None,
    per_variable: bool = False,
    output: str = "numpy",
    dtype: Any = np.float64,
) -> Any:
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
    a, b, comparison = _bind(a, b, metric, order, variable_weights, dtype)
    values = matrix(comparison, a, b, "per_variable" if per_variable else "plain", output)
    return _labelled(values, a, a if b is None else b) if output == "frame" else values


def _bind(a: Any, b: Any, *options: Any) -> tuple[Histograms, Histograms | None, Comparison]:
    if isinstance(b, str) or callable(b):
        raise TypeError(f"The second argument is another table. Write metric={b!r}.")
    a = as_histograms(a)
    b = None if b is None else as_histograms(b).aligned(a.variables)
    return a, b, Comparison.of([a] if b is None else [a, b], *options)


def matrix(
    comparison: Comparison,
    a: Histograms,
    b: Histograms | None = None,
    form: str = "plain",
    output: str = "numpy",
) -> Any:
    """Fill a whole matrix from tiles."""
    n, m = len(a), len(a if b is None else b)
    shape = (a.shape[1],) * (form == "per_variable")
    shape += (n * (n - 1) // 2,) if output == "condensed" else (n, m)
    size = np.prod(shape, dtype=float) * np.dtype(comparison.dtype).itemsize
    available = devices.device_memory() if output == "device" else devices.host_memory()
    devices.require_memory(size, available, f"A {n:,} × {m:,} matrix", _ALTERNATIVES)
    if b is None:
        comparison.check_user_metric(a)
    if output == "device":
        return _on_device(comparison, a, b, form, shape)
    out = devices.aligned_zeros(shape, comparison.dtype)
    may_fail = not is_built_in(comparison.measure.metric) or _may_overflow(comparison)

    def write(rows: slice, columns: slice, padded: Any) -> None:
        values = _crop(np.asarray(padded), rows, columns)
        if may_fail:
            require_finite(values)
        if output == "condensed":
            _write_condensed(out, values, rows, columns, n)
        elif b is not None:
            out[..., rows, columns] = values
        elif rows == columns:
            out[..., rows, rows] = _mirrored(values)
        else:
            out[..., rows, columns] = values
            _write_transposed(out[..., columns, rows], values)

    comparison.sweep(a, b, write, form)
    return out


def _may_overflow(comparison: Comparison) -> bool:
    return bool(comparison.scales.span.max() > np.finfo(comparison.dtype).max ** 0.4)


def _crop(padded: Any, rows: slice, columns: slice) -> Any:
    return padded[..., : rows.stop - rows.start, : columns.stop - columns.start]


def _mirrored(square: Any) -> Any:
    xp = square.__array_namespace__()
    return xp.where(xp.tri(square.shape[-1], dtype=bool), square.mT, square)


def _write_transposed(out: np.ndarray, values: np.ndarray) -> None:
    # Narrow strips stay in the cache; rows a power of two apart evict one another.
    for start in range(0, values.shape[-2], 64):
        out[..., start : start + 64] = values[..., start : start + 64, :].mT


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


def _place(out: Any, padded: Any, row: Any, column: Any, extent: Any, mirror: str) -> Any:
    values = padded[..., : extent[0], : extent[1]]
    leading = (np.int64(0),) * (out.ndim - 2)
    values = _mirrored(values) if mirror == "within" else values
    out = jax.lax.dynamic_update_slice(out, values, (*leading, row, column))
    if mirror == "across":
        out = jax.lax.dynamic_update_slice(out, values.mT, (*leading, column, row))
    return out


_place_program = program(_place, "extent", "mirror", donate=(0,))


def _on_device(comparison: Comparison, a: Histograms, b: Any, form: str, shape: Any) -> jax.Array:
    with float64():
        out = jnp.zeros(shape, comparison.dtype)
    lock = threading.Lock()

    def write(rows: slice, columns: slice, padded: Any) -> None:
        nonlocal out
        extent = rows.stop - rows.start, columns.stop - columns.start
        mirror = "none" if b is not None else "within" if rows == columns else "across"
        with lock:
            corner = np.int64(rows.start), np.int64(columns.start)
            out = _place_program(out, padded, *corner, extent, mirror).block_until_ready()

    comparison.sweep(a, b, write, form)
    return out


def _labelled(values: np.ndarray, a: Histograms, b: Histograms) -> Any:
    if a.backend in (None, "pandas"):
        import pandas as pd

        return pd.DataFrame(values, a.units.tolist(), b.units.tolist(), copy=False)
    columns = {"unit": a.units} | dict(zip(map(as_text, b.units), values.T, strict=True))
    if len(columns) <= len(b):
        raise ValueError("A labelled matrix needs distinct unit names, none of them 'unit'.")
    return build_frame(columns, a.backend)


class Neighbors(NamedTuple):
    """`distances` and `indices`, both (n, n_neighbors), nearest first."""

    distances: np.ndarray
    indices: np.ndarray


def nearest_neighbors(
    a: Any,
    b: Any = None,
    n_neighbors: int = 5,
    *,
    metric: MetricLike = "wasserstein",
    order: float | None = None,
    variable_weights: Any = None,
) -> Neighbors:
    """For each unit of `a`, the nearest units of `b`, or the nearest others of `a`.

    The full matrix is never stored. Options are those of `pairwise`.
    """
    a, b, comparison = _bind(a, b, metric, order, variable_weights)
    k = check_count("n_neighbors", n_neighbors, most=len(a) - 1 if b is None else len(b))
    best = Neighbors(np.full((len(a), k), np.inf), np.zeros((len(a), k), int))

    def keep_nearest(rows: slice, columns: slice, padded: Any) -> None:
        values = _crop(np.asarray(padded), rows, columns)
        require_finite(values)
        if b is None and rows == columns:
            values = values + np.diag(np.full(len(values), np.inf))
        # After the first tiles few rows have anything nearer.
        improving = np.flatnonzero(values.min(axis=1) < best.distances[rows, -1])
        values, units = values[improving], rows.start + improving
        indices = np.argpartition(values, min(k, values.shape[1]) - 1, axis=1)[:, :k]
        distances = np.hstack([best.distances[units], np.take_along_axis(values, indices, 1)])
        indices = np.hstack([best.indices[units], indices + columns.start])
        nearest = np.lexsort((indices, distances), axis=1)[:, :k]
        best.distances[units] = np.take_along_axis(distances, nearest, 1)
        best.indices[units] = np.take_along_axis(indices, nearest, 1)

    comparison.sweep(a, a if b is None else b, keep_nearest)
    return best


class Decomposition(NamedTuple):
    """The parts of each variable's squared Wasserstein distance, each (p, n, m)."""

    position: np.ndarray
    size: np.ndarray
    shape: np.ndarray


def wasserstein_decomposition(a: Any, b: Any = None) -> Decomposition:
    """Split squared Wasserstein distances into the parts due to mean, deviation and the rest."""
    a, b, comparison = _bind(a, b, "wasserstein")
    other = a if b is None else b
    size = 32.0 * a.shape[1] * len(a) * len(other)
    devices.require_memory(size, devices.host_memory(), "The decomposition", "Compare fewer units.")
    squared = matrix(comparison, a, b, "per_variable") ** 2
    position, spread = (
        (mine.T[:, :, None] - theirs.T[:, None, :]) ** 2
        for mine, theirs in [(a.mean(), other.mean()), (a.std(), other.std())]
    )
    return Decomposition(position, spread, np.maximum(squared - position - spread, 0))
