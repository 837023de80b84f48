"""Measures built on the deviations of two cells' union and intersection."""

from dataclasses import dataclass
from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array

from jhist._device.arithmetic import positive, ratio, root, smaller
from jhist._tables.checks import check_choice, check_number
from jhist.histograms.cells import Cell, centres_and_widths, mean, variance
from jhist.metrics.base import Layout, Metric, Prepared, Scale, sum_over_bins
from jhist.metrics.densities import density_pieces
from jhist.metrics.merge import Piece, Pieces, integrate

_ROUNDINGS = 32  # how many the sums over a pair's bins may be off by


class Overlap(NamedTuple):
    """The deviations S_u, S_v, S∪ and S∩ of a pair, and the shift M_v - M_u."""

    u: Array
    v: Array
    union: Array
    intersection: Array
    shift: Array


@dataclass(frozen=True)
class OverlapMetric(Metric):
    """A measure that is a formula in an `Overlap`."""

    def formula(self, s: Overlap, scale: Scale) -> Array:
        raise NotImplementedError

    def prepare(self, cells: Cell, layout: Layout) -> Prepared:
        edges, masses, means = map(jnp.asarray, (*cells, mean(cells)))
        if layout.shared_edges:
            centres, widths = centres_and_widths(edges - means[:, None])
            bins: Prepared = masses.T, centres.T, (centres**2 + widths**2 / 12).T
        else:
            knots, values = density_pieces(edges.T, masses.T, layout.point_masses)
            bins = Pieces(knots, (*values, jnp.broadcast_to(means, values[0].shape)))
        return means, root(variance(cells)), bins

    def compare(self, rows: Prepared, columns: Prepared, scale: Scale, layout: Layout) -> Array:
        # The intersection's mass and two moments, about the mean of the row's cell.
        if layout.shared_edges:
            mass, first, second = sum_over_bins(_shared_bin, rows[2], columns[2][:1])
        else:
            mass, first, second = integrate(_shared_stretch, rows[2], columns[2])
        u, v, shift = rows[1][:, None], columns[1][None, :], columns[0][None, :] - rows[0][:, None]
        rounding = _ROUNDINGS * jnp.finfo(mass.dtype).eps
        inner = second - ratio(first * first, mass)
        # The union's sums follow, since max(a, b) = a + b - min(a, b).
        outer = u * u + v * v + shift * shift - second - (shift - first) ** 2 / (2 - mass)
        inner = jnp.where(inner > rounding * second, inner, 0)
        value = self.formula(Overlap(u, v, root(outer), root(inner), shift), scale)
        identical = (mass > 1 - rounding) & (jnp.abs(u - v) <= rounding * u)
        return jnp.where(identical, 0, positive(value))


def _shared_bin(u: list[Array], v: list[Array]) -> tuple[Array, Array, Array]:
    mass = smaller(u[0], v[0])
    return mass, mass * u[1], mass * u[2]


def _shared_stretch(u: Piece, v: Piece, start: Array, end: Array) -> tuple[Array, Array, Array]:
    width, offset = end - start, start - u.values[-1]
    mass, centre = smaller(u.values[0], v.values[0]) * width, offset + width / 2
    sums = mass, mass * centre, mass * (centre * centre + width * width / 12)
    if len(u.values) == 2:
        return sums
    atom = jnp.where(u.values[1] == v.values[1], smaller(u.values[2], v.values[2]), 0)
    return sums[0] + atom, sums[1] + atom * offset, sums[2] + atom * offset * offset


@dataclass(frozen=True)
class GowdaDiday(OverlapMetric):
    """The extended Gowda-Diday dissimilarity: differences in size, content and position.

    Its name is "gowda_diday", and its default order 1.

    Examples
    --------
    >>> h = jhist.Histograms([[0, 10, 20]], [[[3, 1]], [[1, 3]]], ["A", "B"], ["age"])
    >>> d = jhist.pairwise(h, metric=jhist.metrics.GowdaDiday())
    >>> round(float(d[0, 1]), 3)
    0.466
    """

    default_order = 1.0
    symmetric = ignores_shift = finite = True

    def formula(self, s: Overlap, scale: Scale) -> Array:
        size_and_content = jnp.abs(s.u - s.v) + s.u + s.v - 2 * s.intersection
        return ratio(size_and_content, s.u + s.v) + jnp.abs(s.shift) * ratio(1, scale.span)


@dataclass(frozen=True)
class IchinoYaguchi(OverlapMetric):
    """The extended Ichino-Yaguchi dissimilarity, S∪ - S∩ + γ (2 S∩ - S_u - S_v).

    The S are the standard deviations of the union, the intersection and the two cells. Its name is
    "ichino_yaguchi", and its default order 2.

    Parameters
    ----------
    gamma : float, default 0.25
        γ, from 0 to 0.5.
    normalize : bool, default True
        Divide by the largest deviation that a union can have on the variable.

    Examples
    --------
    >>> h = jhist.Histograms([[0, 10, 20]], [[[3, 1]], [[1, 3]]], ["A", "B"], ["age"])
    >>> d = jhist.pairwise(h, metric=jhist.metrics.IchinoYaguchi(gamma=0.5, normalize=False))
    >>> round(float(d[0, 1]), 3)
    1.867
    """

    gamma: float = 0.25
    normalize: bool = True
    symmetric = ignores_shift = finite = True

    def __post_init__(self) -> None:
        check_number("gamma", self.gamma, 0, 0.5)

    def formula(self, s: Overlap, scale: Scale) -> Array:
        value = s.union - s.intersection + float(self.gamma) * (2 * s.intersection - s.u - s.v)
        return value * ratio(1, scale.largest_spread) if self.normalize else value


# Similarities in a = S∩ and the deviations u = a + b and v = a + c.
_COMPARISONS = {
    "jaccard": lambda a, u, v: ratio(a, u + v - a),
    "dice": lambda a, u, v: ratio(2 * a, u + v),
    "sokal_sneath": lambda a, u, v: ratio(a, 2 * (u + v) - 3 * a),
    "kulczynski": lambda a, u, v: (ratio(a, u) + ratio(a, v)) / 2,
    "ochiai": lambda a, u, v: ratio(a, root(u) * root(v)),
}


@dataclass(frozen=True)
class DeCarvalho(OverlapMetric):
    """The extended de Carvalho dissimilarity, 2 - (S_u + S_v) / S∪.

    The S are the standard deviations of the two cells and their union. Its name is "de_carvalho",
    and its default order 2.

    Parameters
    ----------
    comparison : {"jaccard", "dice", "sokal_sneath", "kulczynski", "ochiai"}, optional
        Take 1 minus this comparison function of his instead. Each is also a metric's name.

    Examples
    --------
    >>> h = jhist.Histograms([[0, 10, 20]], [[[3, 1]], [[1, 3]]], ["A", "B"], ["age"])
    >>> d = jhist.pairwise(h, metric=jhist.metrics.DeCarvalho())
    >>> round(float(d[0, 1]), 3)
    0.528
    """

    comparison: str | None = None
    symmetric = ignores_shift = finite = True

    def __post_init__(self) -> None:
        if self.comparison is not None:
            name = check_choice("comparison", self.comparison, _COMPARISONS)
            object.__setattr__(self, "comparison", name)

    def formula(self, s: Overlap, scale: Scale) -> Array:
        if self.comparison is None:
            return ratio(2 * s.union - s.u - s.v, s.union)
        return 1 - _COMPARISONS[self.comparison](s.intersection, s.u, s.v)
