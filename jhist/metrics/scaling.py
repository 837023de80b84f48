"""The one rule by which `scale=True` makes variables comparable."""

import dataclasses
from collections.abc import Sequence

import numpy as np
from numpy.typing import DTypeLike

from jhist._device.chunks import evenly_spaced, take_rows
from jhist._device.primitives import Values
from jhist._device.transfer import fetch
from jhist._tables.checks import check_flag
from jhist._tables.columns import column_units, typical
from jhist.histograms import Histograms, as_histograms
from jhist.histograms.container import in_common
from jhist.histograms.legendre import USUAL_TERMS, project, widths_of
from jhist.metrics.comparison import Comparison, VariableWeights
from jhist.metrics.cumulative import Wasserstein
from jhist.metrics.names import MetricLike
from jhist.metrics.sweeps import matrix

_CLIPPED_AT = 0.95
# Where that quantile is over so many medians the tail is no accident, and the clip is raised by the
# excess, up to this factor.
_USUAL_REACH, _MOST_RAISE = 4.0, 10.0
# A variable with this much of its mass in one bin or point is all tail, and is not clipped.
_MOSTLY, _MOSTLY_SAMPLE = 2 / 3, 128
_LEAST_SHARE = 0.1  # a variable on which fewer units differ is not magnified further
# Rounding, as a share of a cell's size: of a coordinate, and of the root of a residual.
_ROUNDING, _ROOT_ROUNDING = 1e-13, 1e-7
_CANDIDATES = 32  # for the median unit, under measures that have no coordinates


def _quantiles(values: np.ndarray, weights: np.ndarray, levels: list[float]) -> np.ndarray:
    # Just past each level, so that rounding in the weights does not choose between two values.
    return np.quantile(values, np.add(levels, 1e-9), 0, weights=weights, method="inverted_cdf")


def _mostly_one_value(h: Histograms) -> np.ndarray:
    edges, masses = map(np.asarray, h.cells(evenly_spaced(len(h), _MOSTLY_SAMPLE)))
    places = np.take_along_axis(edges, masses.argmax(axis=2)[..., None], 2)[..., 0]
    there = masses.max(axis=2) * (places == np.quantile(places, 0.5, axis=0, method="lower"))
    return there.sum(axis=0) > _MOSTLY * masses.sum(axis=(0, 2))


def _spread(distances: np.ndarray, weights: np.ndarray, unclipped: bool) -> float:
    """The clipped root mean square of the distances that are not 0."""
    if not (own := weights * (distances > 0)).any():
        return 0.0
    middle, high = _quantiles(distances, own, [0.5, _CLIPPED_AT])
    cap = high * np.clip(high / (_USUAL_REACH * middle), 1, _MOST_RAISE)
    cap = distances[own > 0].max() if unclipped else cap
    square = np.average(np.minimum(distances / cap, 1) ** 2, weights=own)
    return float(cap * np.sqrt(square * max(own.sum() / weights.sum(), _LEAST_SHARE)))


def _by_coordinates(h: Histograms, weights: np.ndarray) -> np.ndarray:
    """Wasserstein distances (n, p) from the median unit. A far tail counts by its size alone."""
    x, residuals = map(np.asarray, fetch(project(h, USUAL_TERMS)))
    blocks = np.split(x, np.cumsum(widths_of(h, USUAL_TERMS))[:-1], axis=1)
    distances = np.zeros(h.shape)
    for j in np.flatnonzero(weights.any(axis=0)):
        own = np.nan_to_num(np.column_stack([blocks[j], np.sqrt(residuals[:, j])]))
        median = _quantiles(own, weights[:, j], [0.5])[0]
        gaps, size = own - median, np.linalg.norm(median)
        gaps[:, -1] *= abs(gaps[:, -1]) > _ROOT_ROUNDING * np.linalg.norm(median[1:])
        found = np.linalg.norm(gaps, axis=1)
        distances[:, j] = np.where(found > _ROUNDING * size, found, 0)
    return distances


def _by_measure(h: Histograms, weights: np.ndarray, like: Comparison) -> np.ndarray:
    """Distances (n, p) from the most central of a few units."""
    held = np.flatnonzero(weights.any(axis=1))
    # A variable that few units have needs a candidate too.
    some = h[np.union1d(held[evenly_spaced(len(held), _CANDIDATES)], weights.argmax(axis=0))]
    table = np.asarray(fetch(matrix(like.for_tables(h, some), h, some, form="per_variable")))
    distances = np.zeros(h.shape)
    for j in np.flatnonzero(weights.any(axis=0)):
        own = np.nan_to_num(table[j][:, ~some.missing[:, j]])
        distances[:, j] = own[:, _quantiles(own, weights[:, j], [0.5])[0].argmin()]
    return distances


def _as_points(h: Histograms) -> np.ndarray | None:
    edges = h.cells().edges if h.n_bins == 1 else None
    return None if edges is None or np.diff(edges).any() else h.mean()


def variable_spreads(
    tables: Sequence[Histograms | Values],
    weights: np.ndarray | None = None,
    comparison: Comparison | None = None,
) -> np.ndarray:
    """How far units typically lie from the median one, by variable, and 1 where none does.

    The distance is the `comparison`'s, or else Wasserstein's. `weights` are those of one table.
    """
    samples, own = [], []
    for table in tables:
        rows, copies = typical(len(table), weights)
        samples.append(
            table[rows] if isinstance(table, Histograms) else fetch(take_rows(table, rows))
        )
        own.append(np.ones(len(rows)) if copies is None else copies)
    in_wasserstein = comparison is None or type(comparison.measure.metric) is Wasserstein
    if in_wasserstein and isinstance(samples[0], np.ndarray):
        return column_units(samples[0], own[0])
    h = Histograms.concat(in_common(list(map(as_histograms, samples))))
    if in_wasserstein and (points := _as_points(h)) is not None:
        return column_units(points, np.concatenate(own))
    cells = np.concatenate(own)[:, None] * ~h.missing
    if comparison is None or in_wasserstein:
        distances = _by_coordinates(h, cells)
    else:
        distances = _by_measure(h, cells, comparison)
    spreads = np.array(list(map(_spread, distances.T, cells.T, _mostly_one_value(h))))
    if in_wasserstein and not spreads.all():
        # The units not looked at may differ.
        low, high = tables[0].store.support()  # type: ignore[union-attr]
        spreads = np.where(spreads > 0, spreads, high - low)
    return np.where(spreads > 0, spreads, 1)


def scaled_weights(weights: np.ndarray, spreads: np.ndarray, order: float) -> np.ndarray:
    """The variables' weights that also divide their distances by their spreads."""
    if order == np.inf:
        raise ValueError("scale=True works through variable weights, which order=inf ignores.")
    with np.errstate(over="ignore"):
        found = weights * spreads**-order
    if not np.isfinite(found).all() or (found == 0).sum() > (weights == 0).sum():
        raise ValueError(
            f"The variables' spreads to the power {order:g} overflow. Rescale the data."
        )
    return found


def compared(
    tables: list[Histograms],
    metric: MetricLike,
    order: float | None,
    variable_weights: VariableWeights,
    scale: bool,
    dtype: DTypeLike = np.float64,
) -> Comparison:
    """From the options that all calls on dissimilarities share."""
    comparison = Comparison.of(tables, metric, order, variable_weights, dtype)
    if not check_flag("scale", scale):
        return comparison
    spreads = variable_spreads(tables, None, comparison)
    weights = scaled_weights(comparison.weights, spreads, comparison.measure.order)
    return Comparison.of(tables, metric, order, weights, dtype)


def always_defined(comparison: Comparison, h: Histograms) -> Comparison:
    """With units that have no variable in common as far apart as two typical ones."""
    if not comparison.gaps or not np.isnan(comparison.unrelated):
        return comparison
    apart, q = np.sqrt(2) * variable_spreads([h], None, comparison), comparison.measure.order
    unrelated = np.linalg.norm(apart * comparison.weights ** (1 / q), q)
    return dataclasses.replace(comparison, unrelated=float(unrelated))
