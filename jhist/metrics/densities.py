"""Measures that add up a function of two cells' masses, place by place."""

import math
from dataclasses import dataclass

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array

from jhist._device.arithmetic import positive, ratio, root
from jhist._tables.checks import check_number
from jhist.histograms.cells import Cell
from jhist.metrics.base import Layout, Metric, Prepared, Scale, sum_over_bins
from jhist.metrics.merge import Piece, Pieces, integrate, with_ends

_ROUNDINGS = 32  # how many a sum over a pair's point masses may be off by


def density_pieces(edges: Array, masses: Array, point_masses: bool) -> Pieces:
    """Per piece: its density, then perhaps its lower knot and the point mass there."""
    widths = jnp.diff(edges, axis=0)
    densities = with_ends(ratio(masses, widths))
    if not point_masses:
        return Pieces(edges, (densities,))

    def hand_on(held: Array, bin_: tuple[Array, Array]) -> tuple[Array, Array]:
        mass, width = bin_
        return jnp.where(width > 0, 0, held + mass), jnp.where(width > 0, held, 0)

    last, atoms = lax.scan(hand_on, jnp.zeros_like(masses[0]), (masses, widths))
    atoms = jnp.concatenate([jnp.zeros_like(last)[None], atoms, last[None]])
    return Pieces(edges, (densities, jnp.concatenate([edges[:1], edges]), atoms))


@dataclass(frozen=True)
class DensityMetric(Metric):
    """Σ `term`(a, b) over masses, for a term that doubles when both of them do."""

    def coded(self, masses: Array) -> Array:
        """Masses as `term` takes them. 0 stays 0."""
        return masses

    def term(self, a: Array, b: Array) -> Array:
        raise NotImplementedError

    def of_categories(self) -> Metric:
        return self

    def prepare(self, cells: Cell, layout: Layout) -> Prepared:
        edges, masses = (jnp.asarray(part).T for part in cells)
        if layout.shared_edges:
            return (self.coded(masses),)
        knots, (densities, *points) = density_pieces(edges, masses, layout.point_masses)
        if not points:
            return Pieces(knots, (self.coded(densities),)), None
        atoms = self.coded(points[1])
        alone = self.term(atoms, jnp.zeros_like(atoms))
        return Pieces(knots, (self.coded(densities), points[0], atoms, alone)), alone.sum(axis=0)

    def compare(self, rows: Prepared, columns: Prepared, scale: Scale, layout: Layout) -> Array:
        if layout.shared_edges:
            return positive(sum_over_bins(lambda u, v: self.term(u[0], v[0]), rows, columns))
        total = integrate(self._of_stretch, rows[0], columns[0])
        if not layout.point_masses:
            return positive(total)
        # Every point mass counts as if it were alone. Those that meet have been corrected for.
        alone = rows[1][:, None] + columns[1][None]
        total += alone
        return jnp.where(total > _ROUNDINGS * jnp.finfo(total.dtype).eps * alone, total, 0)

    def _of_stretch(self, u: Piece, v: Piece, start: Array, end: Array) -> Array:
        spread = (end - start) * self.term(u.values[0], v.values[0])
        if len(u.values) == 1:
            return spread
        together = self.term(u.values[2], v.values[2]) - u.values[3] - v.values[3]
        return spread + jnp.where(u.values[1] == v.values[1], together, 0)


@dataclass(frozen=True)
class TotalVariation(DensityMetric):
    """Half the area between two densities: the mass that they do not share, from 0 to 1.

    Its name is "total_variation", and its default order 1.

    Examples
    --------
    >>> h = jhist.Histograms([[0, 10, 20]], [[[3, 1]], [[1, 3]]], ["A", "B"], ["age"])
    >>> d = jhist.pairwise(h, metric=jhist.metrics.TotalVariation())
    >>> round(float(d[0, 1]), 3)
    0.5
    """

    default_order = 1.0
    symmetric = ignores_shift = finite = True

    def term(self, a: Array, b: Array) -> Array:
        return jnp.abs(a - b) / 2


@dataclass(frozen=True)
class Hellinger(DensityMetric):
    """The Hellinger distance between two densities, (½ ∫ (√f - √g)²)^½, from 0 to 1.

    Its name is "hellinger", and its default order 2.

    Examples
    --------
    >>> h = jhist.Histograms([[0, 10, 20]], [[[3, 1]], [[1, 3]]], ["A", "B"], ["age"])
    >>> d = jhist.pairwise(h, metric=jhist.metrics.Hellinger())
    >>> round(float(d[0, 1]), 3)
    0.366
    """

    exponent = 2.0
    symmetric = ignores_shift = finite = True

    def coded(self, masses: Array) -> Array:
        return root(masses)

    def term(self, a: Array, b: Array) -> Array:
        return (a - b) ** 2 / 2


@dataclass(frozen=True)
class JensenShannon(DensityMetric):
    """The root of the Jensen-Shannon divergence, as in SciPy.

    Its name is "jensen_shannon", and its default order 2.

    Parameters
    ----------
    base : float, default e
        That of the logarithm, over 1. With 2 the distance is at most 1.

    Examples
    --------
    >>> h = jhist.Histograms([[0, 10, 20]], [[[3, 1]], [[1, 3]]], ["A", "B"], ["age"])
    >>> d = jhist.pairwise(h, metric=jhist.metrics.JensenShannon(base=2))
    >>> round(float(d[0, 1]), 3)
    0.434
    """

    base: float = math.e
    exponent = 2.0
    symmetric = ignores_shift = finite = True

    def __post_init__(self) -> None:
        if check_number("base", self.base, 1) == 1:
            raise ValueError("base must be a number over 1, got 1.")

    def term(self, a: Array, b: Array) -> Array:
        def part(own: Array) -> Array:
            return own * jnp.log(jnp.where(own > 0, ratio(2 * own, a + b), 1))

        return (part(a) + part(b)) / (2 * math.log(self.base))


@dataclass(frozen=True)
class ShareDistance(Metric):
    """The Euclidean distance between shares, which for categories stands in for Wasserstein's."""

    exponent = 2.0
    symmetric = ignores_shift = finite = True

    def prepare(self, cells: Cell, layout: Layout) -> Prepared:
        return (cells.masses.T,)

    def compare(self, rows: Prepared, columns: Prepared, scale: Scale, layout: Layout) -> Array:
        return sum_over_bins(lambda u, v: (u[0] - v[0]) ** 2, rows, columns)
