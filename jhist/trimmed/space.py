"""The Euclidean space that trimmed k-means works in."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from jhist._device.chunks import take_rows
from jhist._device.primitives import Values, namespace
from jhist._device.programs import portable
from jhist._device.transfer import fetch
from jhist.geometry.legendre import project
from jhist.histograms import Histograms

# Small tables can afford coordinates so fine that they leave next to nothing out.
_COORDINATE_BUDGET, _LEAST_TERMS, _MOST_TERMS = 2**21, 16, 512
_MOST_PLAIN_COLUMNS = 128  # more coordinates than this are turned to their principal axes
_AXES_SAMPLE = 1024
_NEGLIGIBLE = 1e-9  # the share of the rows' directions that those axes may leave out


class Parts(NamedTuple):
    """`coordinates` (n, d), and any squared distances that they leave out, (n, p) or (n,)."""

    coordinates: Values
    residuals: Values | None


def terms_for(n: int, p: int) -> int:
    return int(np.clip(_COORDINATE_BUDGET // (n * p), _LEAST_TERMS, _MOST_TERMS))


def parts_of(table: Histograms | Values, n_terms: int) -> Parts:
    return Parts(*project(table, n_terms)) if isinstance(table, Histograms) else Parts(table, None)


class Basis(NamedTuple):
    centre: np.ndarray
    axes: np.ndarray


@dataclass(frozen=True)
class Space:
    """`n_terms` coordinates a variable, under the variables' `weights`, perhaps in a `basis`."""

    n_terms: int
    weights: np.ndarray
    basis: Basis | None = None

    @staticmethod
    def of(parts: Parts, weights: np.ndarray, rng: np.random.Generator, shared: bool) -> "Space":
        n, d = parts.coordinates.shape
        plain = Space(d // len(weights), weights)
        # Processes would need each other's rows to agree on axes.
        if parts.residuals is None or d <= _MOST_PLAIN_COLUMNS or shared:
            return plain
        rows = np.arange(n) if n <= _AXES_SAMPLE else rng.choice(n, _AXES_SAMPLE, replace=False)
        sample = plain.locate(Parts(fetch(take_rows(parts.coordinates, rows)), None)).coordinates
        return Space(plain.n_terms, weights, _principal_axes(np.asarray(sample)))

    def locate(self, parts: Parts) -> Parts:
        """Rows in the columns that the search uses, with one residual each."""
        coordinates, residuals = parts
        if (self.weights != 1).any():
            coordinates = _scaled(coordinates, np.repeat(np.sqrt(self.weights), self.n_terms))
        if residuals is not None:
            residuals = _summed(residuals, self.weights)
        if self.basis is None:
            return Parts(coordinates, residuals)
        return _in_basis(Parts(coordinates, residuals), self.basis)


@portable()
def _scaled(coordinates: Values, factors: Values) -> Values:
    return coordinates * factors


@portable()
def _summed(residuals: Values, weights: Values) -> Values:
    return residuals @ weights


@portable()
def _in_basis(parts: Parts, basis: Basis) -> Parts:
    offsets = parts.coordinates - basis.centre
    x = offsets @ basis.axes
    if parts.residuals is None:
        return Parts(x, None)
    lost = offsets - x @ basis.axes.T
    return Parts(x, parts.residuals + namespace(x).einsum("nd,nd->n", lost, lost))


def _principal_axes(sample: np.ndarray) -> Basis:
    centre = np.median(sample, axis=0)
    # Rows count alike, or one far outlier would leave no axis for the rest.
    directions = sample - centre
    lengths = np.linalg.norm(directions, axis=1, keepdims=True)
    directions /= np.where(lengths > 0, lengths, 1)
    wide = len(sample) <= sample.shape[1]
    values, vectors = np.linalg.eigh(
        directions @ directions.T if wide else directions.T @ directions
    )
    useful = vectors[:, np.cumsum(values) >= _NEGLIGIBLE * values.sum()]
    return Basis(centre, np.linalg.qr(directions.T @ useful)[0] if wide else useful)
