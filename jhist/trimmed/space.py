"""The Euclidean space that trimmed k-means works in."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from jhist._device.chunks import take_rows
from jhist._device.primitives import Values
from jhist._device.programs import portable
from jhist._device.transfer import fetch

# Small tables can afford coordinates so fine that they leave next to nothing out.
_COORDINATE_BUDGET, _LEAST_TERMS, _MOST_TERMS = 2**21, 16, 512
_MOST_PLAIN_COLUMNS = 128  # more coordinates than this are turned to their principal axes
_AXES_SAMPLE = 1024
_NEGLIGIBLE = 1e-9  # the share of the rows' directions that those axes may leave out


def terms_for(n: int, p: int) -> int:
    return int(np.clip(_COORDINATE_BUDGET // (n * p), _LEAST_TERMS, _MOST_TERMS))


class Basis(NamedTuple):
    centre: np.ndarray
    axes: np.ndarray


@dataclass(frozen=True)
class Space:
    """`n_terms` coordinates a variable, under the variables' `weights`, perhaps in a `basis`.

    Where some are categories, `widths` has each variable's number of coordinates.
    """

    n_terms: int
    weights: np.ndarray
    basis: Basis | None = None
    widths: np.ndarray | None = None

    def turned(self, x: Values, rng: np.random.Generator, shared: bool) -> "Space":
        """To the principal axes of these coordinates, if they are many."""
        n, d = x.shape
        # Processes would need each other's rows to agree on axes.
        if self.n_terms == 1 or d <= _MOST_PLAIN_COLUMNS or shared:
            return self
        rows = np.arange(n) if n <= _AXES_SAMPLE else rng.choice(n, _AXES_SAMPLE, replace=False)
        sample = np.asarray(self.locate(fetch(take_rows(x, rows))))
        return replace(self, basis=_principal_axes(sample))

    def locate(self, x: Values) -> Values:
        """Coordinates in the columns that the search uses."""
        if (self.weights != 1).any():
            x = _scaled(
                x,
                np.sqrt(self.weights).repeat(self.n_terms if self.widths is None else self.widths),
            )
        return x if self.basis is None else _in_basis(x, self.basis)


@portable()
def _scaled(x: Values, factors: Values) -> Values:
    return x * factors


@portable()
def _in_basis(x: Values, basis: Basis) -> Values:
    return (x - basis.centre) @ basis.axes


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
