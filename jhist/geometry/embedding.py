"""Points whose distances approximate a dissimilarity."""

__lazy_modules__ = ["jhist.geometry.descent"]  # optax takes a while to load

from typing import Any, NamedTuple

import numpy as np

from jhist._device.chunks import chunk_rows, evenly_spaced, map_rows, slices, take_rows
from jhist._device.primitives import Values
from jhist._device.programs import portable
from jhist._device.transfer import fetch
from jhist._state.codec import as_pickle
from jhist._tables.checks import Seed, check_count, random_generator
from jhist._tables.frames import Table
from jhist.geometry.descent import place_points
from jhist.histograms import Histograms, as_histograms
from jhist.histograms.container import in_common
from jhist.metrics.comparison import Comparison, VariableWeights
from jhist.metrics.names import MetricLike
from jhist.metrics.scaling import always_defined, compared
from jhist.metrics.sweeps import matrix

_MOST_COMPONENTS, _MOST_LANDMARKS = 100, 10_000
_LANDMARK_STEPS = 300
_UNIT_STEPS = 25  # against fixed landmarks, each unit settles far sooner
_NEGLIGIBLE_AXIS = 1e-12  # of the largest eigenvalue
_BAND = 2**23  # distances to the landmarks that are computed together
_MOST_JOINT = 1024  # landmarks that are placed together, which takes cubic time
_BYTES_PER_TARGET = 32  # the target, its distance, and their gradients


class Embedding(np.ndarray):
    """An array of points (n, n_components), as `embed` gives it, that can `place` more.

    Attributes
    ----------
    stress : float
        √(Σ (distance - d)² / Σ d²) over every pair of a unit and a landmark. A part or a copy of
        the array does not have it.

    Examples
    --------
    >>> jhist.embed(jhist.datasets.iris_histograms()).stress < 0.1
    True
    """

    stress: float
    atlas: "Atlas | None" = None

    def place(self, h: Histograms | Table) -> "Embedding":
        """Put new units on this map, which stays as it is.

        Parameters
        ----------
        h : Histograms, array or dataframe
            Units with the same variables.

        Returns
        -------
        Embedding
            Their points, with their own `stress`.

        Examples
        --------
        >>> h = jhist.datasets.iris_histograms()
        >>> jhist.embed(h[:6]).place(h[6:]).shape
        (2, 2)
        """
        if self.atlas is None:
            raise ValueError(
                "Only a whole result of embed places new units: not a part or a copy of one, nor "
                "one that jhist 0.1.0 stored. Call embed again."
            )
        return self.atlas.place(as_histograms(h))

    def __array_wrap__(
        self, array: np.ndarray, context: object = None, scalar: bool = False
    ) -> Any:
        return array[()] if scalar else array.view(np.ndarray)

    def to_fields(self) -> dict[str, object]:
        """Internal. For storage."""
        stress = getattr(self, "stress", np.nan)
        return {"points": np.asarray(self), "stress": stress, "atlas": self.atlas}

    @staticmethod
    def from_fields(fields: dict[str, Any]) -> "Embedding":
        """Internal. The embedding that `to_fields` took apart."""
        return _embedding(**fields)

    def __deepcopy__(self, memo: object) -> "Embedding":
        return self.from_fields(self.to_fields() | {"points": np.array(self)})

    def __reduce__(self) -> tuple[object, ...]:
        return as_pickle(self)


def _embedding(points: np.ndarray, stress: float, atlas: "Atlas | None" = None) -> Embedding:
    result = points.view(Embedding)
    result.stress, result.atlas = stress, atlas
    return result


def embed(
    h: Histograms | Table,
    metric: MetricLike = "wasserstein",
    n_components: int = 2,
    *,
    order: float | None = None,
    variable_weights: VariableWeights = None,
    scale: bool = False,
    n_landmarks: int = 512,
    random_state: Seed = 0,
) -> Embedding:
    """Map units to points whose Euclidean distances approximate their dissimilarities.

    Landmarks are drawn at random, and up to 1,024 of them placed by classical scaling and refined
    on the stress. Every other unit is then placed against them, so time and memory are linear in n.

    Parameters
    ----------
    h : Histograms, array or dataframe
        The n units. Missing cells are left out, and a unit with no cell gets NaN.
    metric : str, Metric or callable, default "wasserstein"
        As for `pairwise`.
    n_components : int, default 2
        The number of dimensions, up to 100.
    order : float, optional
        The Minkowski order that combines variables. Each measure has its default.
    variable_weights : sequence or dict, optional
        The variables' weights, in order or by name.
    scale : bool, default False
        First divide each variable's distances by their typical size in this table.
    n_landmarks : int, default 512
        The most landmarks to draw, from `n_components + 1` to 10,000.
    random_state : int, Generator, RandomState or None, default 0
        The seed for the landmarks. None draws from NumPy's global generator.

    Returns
    -------
    Embedding
        An array (n, n_components) that has a `stress`, and can `place` new units.

    Examples
    --------
    >>> points = jhist.embed(jhist.datasets.iris_histograms())
    >>> points.shape, points.stress < 0.1
    ((8, 2), True)
    """
    h = as_histograms(h)
    d = check_count("n_components", n_components, most=_MOST_COMPONENTS)
    # A unit with no cell has no place.
    seen = np.flatnonzero(~h.missing.all(axis=1)) if h.store.present else np.arange(len(h))
    m = min(len(seen), check_count("n_landmarks", n_landmarks, least=d + 1, most=_MOST_LANDMARKS))
    chosen = seen[np.sort(random_generator(random_state).choice(len(seen), m, replace=False))]
    comparison = always_defined(compared([h], metric, order, variable_weights, scale), h)
    landmarks = h[chosen]
    joint = evenly_spaced(m, _MOST_JOINT)
    atlas, drawn = _jointly(landmarks[joint], comparison, d)
    if len(joint) < m:
        atlas = atlas.extended(landmarks, joint)
    return drawn if len(joint) == len(h) else atlas.place(h)


def _jointly(landmarks: Histograms, comparison: Comparison, d: int) -> tuple["Atlas", Embedding]:
    distances = np.array(fetch(matrix(comparison.for_tables(landmarks), landmarks)))
    np.fill_diagonal(distances, 0)
    scaling = _classical_scaling(distances, d)
    start, targets = _first_guess(distances, scaling)
    anchors, errors = place_points(start, None, targets, _LANDMARK_STEPS)
    atlas = Atlas(landmarks, np.asarray(fetch(anchors)), comparison, scaling)
    return atlas, atlas.drawn([fetch(_summed(anchors, errors, distances, scaling.unit))])


class Atlas(NamedTuple):
    """What fixes a map: the `landmarks`, their points, and how distances to them are measured."""

    landmarks: Histograms
    anchors: np.ndarray
    comparison: Comparison
    scaling: "ClassicalScaling"

    def extended(self, landmarks: Histograms, own: np.ndarray) -> "Atlas":
        """With more landmarks. Its `own` among them stay put, and alone give first guesses."""
        unit, m = self.scaling.unit, len(landmarks)
        anchors, typical = np.asarray(self.place(landmarks)) / unit, np.zeros(m)
        inverse = np.zeros_like(anchors)
        anchors[own], typical[own], inverse[own] = self.anchors, *self.scaling[1:]
        return Atlas(landmarks, anchors, self.comparison, ClassicalScaling(unit, typical, inverse))

    def place(self, h: Histograms) -> Embedding:
        if h.store.present and (empty := h.missing.all(axis=1)).any():
            points, stress = np.full((len(h), self.anchors.shape[1]), np.nan), 0.0
            if not empty.all():
                points[~empty] = placed = self.place(h[~empty])
                stress = placed.stress
            return _embedding(points, stress, self)
        landmarks, h = in_common([self.landmarks, h])
        comparison = always_defined(self.comparison.for_tables(h, landmarks), landmarks)
        size = max(chunk_rows(len(h), _BYTES_PER_TARGET * len(landmarks)), _BAND // len(landmarks))
        bands = (matrix(comparison, h[rows], landmarks) for rows in slices(len(h), size))
        return self.drawn([self._placed(band) for band in bands])

    def _placed(self, distances: Values) -> "_Placed":
        n, m = distances.shape
        size = chunk_rows(n, _BYTES_PER_TARGET * m)

        def work(rows: slice) -> tuple[Values, Values]:
            start, targets = _first_guess(take_rows(distances, rows, size), self.scaling)
            return place_points(start, self.anchors, targets, _UNIT_STEPS)

        return fetch(_summed(*map_rows(work, n, size), distances, self.scaling.unit))

    def drawn(self, bands: list["_Placed"]) -> Embedding:
        points, errors, totals = zip(*bands, strict=True)
        stress = np.sqrt(sum(errors) / (sum(totals) or 1))
        return _embedding(np.concatenate(points), float(stress), self)


class ClassicalScaling(NamedTuple):
    """Classical scaling: a point is (typical - squared distances) @ inverse / 2, in `unit`s."""

    unit: float
    typical: np.ndarray
    inverse: np.ndarray


class _Placed(NamedTuple):
    """Points, their sum of squared errors, and the sum of the squared distances that they match."""

    points: Values
    error: Values
    total: Values


def _classical_scaling(distances: np.ndarray, d: int) -> ClassicalScaling:
    unit = float(distances.max() or 1)
    squares = (distances / unit) ** 2
    typical = squares.mean(axis=0)
    values, vectors = np.linalg.eigh((typical + typical[:, None] - typical.mean() - squares) / 2)
    useful = np.flatnonzero(values > _NEGLIGIBLE_AXIS * values[-1])[::-1][:d]
    inverse = np.zeros((len(distances), d))
    inverse[:, : len(useful)] = vectors[:, useful] / np.sqrt(values[useful])
    return ClassicalScaling(unit, typical, inverse)


@portable()
def _first_guess(distances: Values, scaling: ClassicalScaling) -> tuple[Values, Values]:
    """Points by classical scaling, and the distances in its unit."""
    targets = distances / scaling.unit
    return (scaling.typical - targets**2) @ scaling.inverse / 2, targets


@portable()
def _summed(points: Values, errors: Values, distances: Values, unit: float) -> _Placed:
    return _Placed(points * unit, errors.sum(), ((distances / unit) ** 2).sum())
