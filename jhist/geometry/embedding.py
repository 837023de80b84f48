"""Points whose distances approximate a dissimilarity."""

from typing import Any, NamedTuple

import numpy as np

from jhist._device.chunks import chunk_rows, map_rows, slices, take_rows
from jhist._device.primitives import Values
from jhist._device.programs import portable
from jhist._device.transfer import fetch
from jhist._tables.checks import Seed, check_count, random_generator
from jhist._tables.frames import Table
from jhist.histograms import Histograms, as_histograms
from jhist.metrics.comparison import Comparison, VariableWeights
from jhist.metrics.matrix import matrix
from jhist.metrics.names import MetricLike

_MOST_COMPONENTS, _MOST_LANDMARKS = 100, 10_000
_LANDMARK_STEPS = 300
_UNIT_STEPS = 25  # against fixed landmarks, each unit settles far sooner
_NEGLIGIBLE_AXIS = 1e-12  # of the largest eigenvalue
_LEAST_BAND = 2**14  # units whose distances to the landmarks are computed together
_BYTES_PER_TARGET = 32  # the target, its distance, and their gradients


class Embedding(np.ndarray):
    """An array of points (n, n_components) that also has a `stress`.

    The stress is √(Σ (distance - d)² / Σ d²) over every pair of a unit and a landmark.
    """

    stress: float

    def __array_wrap__(
        self, array: np.ndarray, context: object = None, scalar: bool = False
    ) -> Any:
        return array[()] if scalar else array.view(np.ndarray)

    def __reduce__(self) -> tuple[object, ...]:
        return _embedding, (np.asarray(self), getattr(self, "stress", np.nan))


def _embedding(points: np.ndarray, stress: float) -> Embedding:
    result = points.view(Embedding)
    result.stress = stress
    return result


def embed(
    h: Histograms | Table,
    metric: MetricLike = "wasserstein",
    n_components: int = 2,
    *,
    order: float | None = None,
    variable_weights: VariableWeights = None,
    n_landmarks: int = 512,
    random_state: Seed = 0,
) -> Embedding:
    """Map units to points whose Euclidean distances approximate their dissimilarities.

    Landmarks drawn at random (all units, in a small table) are placed by classical scaling and
    refined on the stress. Every other unit is then placed against them, so time and memory are
    linear in n. The result is an array with a `stress` attribute.
    """
    # Imported here, because optax takes a while to load.
    from jhist.geometry.descent import place_points

    h = as_histograms(h)
    d = check_count("n_components", n_components, most=_MOST_COMPONENTS)
    m = min(len(h), check_count("n_landmarks", n_landmarks, least=d + 1, most=_MOST_LANDMARKS))
    chosen = np.sort(random_generator(random_state).choice(len(h), m, replace=False))
    comparison, landmarks = Comparison.of([h], metric, order, variable_weights), h[chosen]
    distances = np.asarray(fetch(matrix(comparison, landmarks)))
    scaling = _classical_scaling(distances, d)
    start, targets = _first_guess(distances, scaling)
    anchors, errors = place_points(start, None, targets, _LANDMARK_STEPS)

    def place(distances: Values) -> _Placed:
        n = len(distances)
        size = chunk_rows(n, _BYTES_PER_TARGET * m)

        def work(rows: slice) -> tuple[Values, Values]:
            start, targets = _first_guess(take_rows(distances, rows, size), scaling)
            return place_points(start, anchors, targets, _UNIT_STEPS)

        return fetch(_summed(*map_rows(work, n, size), distances, scaling.unit))

    if m == len(h):
        bands = [fetch(_summed(anchors, errors, distances, scaling.unit))]
    else:
        size = max(chunk_rows(len(h), _BYTES_PER_TARGET * m), _LEAST_BAND)
        bands = [place(matrix(comparison, h[rows], landmarks)) for rows in slices(len(h), size)]
    points, band_errors, totals = zip(*bands, strict=True)
    stress = np.sqrt(sum(band_errors) / (sum(totals) or 1))
    return _embedding(np.concatenate(points), float(stress))


class _Scaling(NamedTuple):
    """Classical scaling: a point is (typical - squared distances) @ inverse / 2, in `unit`s."""

    unit: float
    typical: np.ndarray
    inverse: np.ndarray


class _Placed(NamedTuple):
    """Points, their sum of squared errors, and the sum of the squared distances that they match."""

    points: Values
    error: Values
    total: Values


def _classical_scaling(distances: np.ndarray, d: int) -> _Scaling:
    unit = float(distances.max() or 1)
    squares = (distances / unit) ** 2
    typical = squares.mean(axis=0)
    values, vectors = np.linalg.eigh((typical + typical[:, None] - typical.mean() - squares) / 2)
    useful = np.flatnonzero(values > _NEGLIGIBLE_AXIS * values[-1])[::-1][:d]
    inverse = np.zeros((len(distances), d))
    inverse[:, : len(useful)] = vectors[:, useful] / np.sqrt(values[useful])
    return _Scaling(unit, typical, inverse)


@portable()
def _first_guess(distances: Values, scaling: _Scaling) -> tuple[Values, Values]:
    """Points by classical scaling, and the distances in its unit."""
    targets = distances / scaling.unit
    return (scaling.typical - targets**2) @ scaling.inverse / 2, targets


@portable()
def _summed(points: Values, errors: Values, distances: Values, unit: float) -> _Placed:
    return _Placed(points * unit, errors.sum(), ((distances / unit) ** 2).sum())
