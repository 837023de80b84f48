"""The units that a tree divides, with their weights and their measure."""

import dataclasses
import functools
from typing import Any

import numpy as np

from jhist._runtime.frames import (
    as_text,
    backend_of,
    object_array,
    open_frame,
    reordering,
    row_names,
)
from jhist._runtime.tables import read_table
from jhist._runtime.tiling import slices
from jhist.divisive.points import FIRST_TERMS, PointCuts, WassersteinCuts
from jhist.divisive.squares import GivenSquares, MeasuredSquares, Squares, pair_sums
from jhist.geometry.averages import wasserstein_means
from jhist.histograms import Histograms
from jhist.metrics.base import Measure
from jhist.metrics.comparison import Comparison, is_euclidean

EXACT_UNITS = 1024
"""Up to this many histograms, Wasserstein gains come from all pairs instead of coordinates."""


def unit_names(table: Any) -> np.ndarray:
    """The names that labelled weights and matrices are matched to; none for a plain array."""
    return table.units if isinstance(table, Histograms) else object_array(row_names(table) or [])


def read_matrix(matrix: Any, names: np.ndarray, *, square: bool) -> Any:
    """A precomputed matrix as an array. Labelled columns (and rows) take the order of `names`."""
    if len(getattr(matrix, "shape", ())) == 1:
        raise ValueError(
            "A precomputed matrix has two axes. Use scipy's squareform on a condensed one."
        )
    if not backend_of(matrix):
        return matrix
    frame = open_frame(matrix)
    frame = frame.drop("unit") if frame.columns[0] == "unit" else frame
    d, order = (
        read_table(frame.to_native()),
        reordering([*map(as_text, frame.columns)], [*map(as_text, names)]),
    )
    if order is None:
        return d
    return d[np.ix_(order, order)] if square and len(d) == len(order) else d[:, order]


def check_matrix(d: np.ndarray, *, square: bool = True) -> np.ndarray:
    if d.min() < 0:
        raise ValueError("Negative values in data: precomputed dissimilarities are at least 0.")
    if not square:
        return d
    if d.shape[0] != d.shape[1]:
        raise ValueError(f"A precomputed matrix must be square, got shape {d.shape}.")
    noise = 1e-6 * d.max()
    if np.diag(d).max() > noise or any(
        np.abs(d[rows] - d[:, rows].T).max() > noise for rows in slices(len(d), 256)
    ):
        raise ValueError("A precomputed matrix must be symmetric, with zeros on its diagonal.")
    return d


@dataclasses.dataclass
class Units:
    """`data` is Histograms, an ordinary table or, with no `measure`, a precomputed matrix."""

    data: Any
    weights: np.ndarray
    measure: Measure | None
    variable_weights: np.ndarray

    @property
    def precomputed(self) -> bool:
        return self.measure is None

    @property
    def euclidean(self) -> bool:
        return self.measure is not None and is_euclidean(self.measure)

    @property
    def in_coordinates(self) -> bool:
        return self.euclidean and not (
            isinstance(self.data, Histograms) and len(self.data) <= EXACT_UNITS
        )

    @property
    def histograms(self) -> Histograms:
        return self.data if isinstance(self.data, Histograms) else Histograms.from_points(self.data)

    @functools.cached_property
    def comparison(self) -> Comparison:
        assert self.measure is not None
        h = self.histograms
        comparison = Comparison.of(
            [h], self.measure.metric, self.measure.order, self.variable_weights
        )
        comparison.check_user_metric(h)
        return comparison

    def squares(self) -> Squares:
        return (
            GivenSquares(self.data)
            if self.precomputed
            else MeasuredSquares(self.histograms, self.comparison)
        )

    def point_cuts(self, terms: int) -> PointCuts:
        if isinstance(self.data, Histograms):
            return WassersteinCuts(self.data, terms, self.variable_weights, self.weights)
        return PointCuts(self.data[..., None], self.variable_weights, self.weights)

    def pair_sums(self, groups: list[np.ndarray]) -> np.ndarray:
        """Σ g_u g_v d(u, v)² for u in one group and v in another, (k, k)."""
        if not self.in_coordinates:
            return pair_sums(self.squares(), groups, self.weights)
        exact = None
        if isinstance(self.data, Histograms):
            exact = (
                wasserstein_means(self.data, groups, self.weights).inertia @ self.variable_weights
            )
        return self.point_cuts(2 * FIRST_TERMS).pair_sums(groups, exact)

    def scaled(self) -> "Units":
        """With every variable's own dissimilarity rescaled to an inertia of 1."""
        if self.measure is None:
            raise ValueError("scale=True has no meaning for a precomputed matrix.")
        everyone = [np.flatnonzero(self.weights)]
        if not self.euclidean:
            squares = MeasuredSquares(self.histograms, self.comparison)
            parts = [squares.of_variable(j) for j in range(self.data.shape[1])]
            inertia = np.array(
                [pair_sums(part, everyone, self.weights).item() / 2 for part in parts]
            )
        elif isinstance(self.data, Histograms):
            inertia = wasserstein_means(self.data, everyone, self.weights).inertia[0]
            # Identical cells leave a rounding of their variance, which must not be magnified.
            inertia[inertia <= 1e-12 * (self.data.std() ** 2).mean(axis=0)] = 0
        else:
            offsets = self.data - self.data[everyone[0][0]]
            inertia = self.weights @ (offsets - self.weights @ offsets) ** 2
        if self.measure.order == np.inf:
            raise ValueError("scale=True works through variable weights, which order=inf ignores.")
        factors = np.where(inertia > 0, inertia, 1) ** (-self.measure.order / 2)
        return dataclasses.replace(self, variable_weights=self.variable_weights * factors)
