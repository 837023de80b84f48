"""Points whose distances approximate a dissimilarity."""

from typing import Any

import numpy as np

from jhist._runtime.checks import check_count, random_generator
from jhist._runtime.tiling import bucket, map_chunks, pad_rows, slices
from jhist.metrics.comparison import Comparison, as_histograms
from jhist.metrics.matrix import matrix
from jhist.metrics.names import MetricLike


class Embedding(np.ndarray):
    """An array of points (n, n_components) that also has a `stress`.

    The stress is √(Σ (distance - d)² / Σ d²) over every pair of a unit and a landmark.
    """

    stress: float

    def __array_wrap__(self, array: np.ndarray, context: Any = None, scalar: bool = False) -> Any:
        return array[()] if scalar else array.view(np.ndarray)

    def __reduce__(self) -> tuple[Any, ...]:
        return _embedding, (np.asarray(self), getattr(self, "stress", np.nan))


def _embedding(points: np.ndarray, stress: float) -> Embedding:
    result = points.view(Embedding)
    result.stress = stress
    return result


def embed(
    h: Any,
    metric: MetricLike = "wasserstein",
    n_components: int = 2,
    *,
    order: float | None = None,
    variable_weights: Any = None,
    n_landmarks: int = 512,
    random_state: Any = 0,
) -> Embedding:
    """Map units to points whose Euclidean distances approximate their dissimilarities.

    Landmarks drawn at random (all units, in a small table) are placed by classical scaling and
    refined on the stress. Every other unit is then placed against them, so time and memory are
    linear in n. The result is an array with a `stress` attribute.
    """
    from jhist.geometry.descent import place_points_program

    h = as_histograms(h)
    d = check_count("n_components", n_components, most=100)
    m = min(len(h), check_count("n_landmarks", n_landmarks, least=d + 1, most=10_000))
    chosen = np.sort(random_generator(random_state).choice(len(h), m, replace=False))
    comparison, landmarks = Comparison.of([h], metric, order, variable_weights), h[chosen]
    targets = matrix(comparison, landmarks)
    unit = targets.max() or 1.0
    targets = targets / unit

    squares = targets**2
    typical = squares.mean(axis=0)
    values, vectors = np.linalg.eigh((typical + typical[:, None] - typical.mean() - squares) / 2)
    useful = np.flatnonzero(values > 1e-12 * values[-1])[::-1][:d]
    inverse = np.zeros((m, d))
    inverse[:, : len(useful)] = vectors[:, useful] / np.sqrt(values[useful])
    anchors, errors = map(
        np.asarray, place_points_program((typical - squares) @ inverse / 2, None, targets, 300)
    )
    if m == len(h):
        return _embedding(anchors * unit, float(np.sqrt(errors.sum() / (squares.sum() or 1))))

    def place(targets: np.ndarray) -> np.ndarray:
        """Each unit's point, its squared error and its sum of squared targets."""
        size = min(bucket(len(h)), 256)

        def work(rows: slice) -> np.ndarray:
            chunk = pad_rows(targets[rows], size)
            start = (typical - chunk**2) @ inverse / 2
            return np.column_stack(
                [*place_points_program(start, anchors, chunk, 25), (chunk**2).sum(1)]
            )

        return map_chunks(work, len(targets), size)

    placed = np.concatenate(
        [place(matrix(comparison, h[rows], landmarks) / unit) for rows in slices(len(h), 2**14)]
    )
    return _embedding(
        placed[:, :d] * unit, float(np.sqrt(placed[:, d].sum() / (placed[:, -1].sum() or 1)))
    )
