"""Measures that integrate the gap between two cumulative curves."""

from dataclasses import dataclass

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from jhist._device.arithmetic import positive, ratio, running_total
from jhist._device.primitives import Values
from jhist.histograms.cells import Cell, levels
from jhist.metrics.base import Layout, Metric, Prepared, Scale, sum_over_bins
from jhist.metrics.merge import (
    Piece,
    Pieces,
    as_rows,
    integrate,
    integrate_pairs,
    shortened,
    with_ends,
)

TICK_BITS = 46
TICKS = 2.0**TICK_BITS
"""Levels are whole numbers of these parts of 1, which are a hundred roundings wide."""

_FINE_TAIL = 2.0**-14  # the far tails keep their own levels: a tick would be over 1e-10 of them


def _gap(u: Piece, v: Piece, x: Array) -> Array:
    """u(x) - v(x) for rising lines, each given by its value at its upper end and its slope."""
    # `positive` also stops a fused multiply-add, which would leave equal lines a rounding apart.
    drop_u, drop_v = (positive(line.values[1] * (line.upper - x)) for line in (u, v))
    return (u.values[0] - v.values[0]) - (drop_u - drop_v)


@dataclass(frozen=True)
class Wasserstein(Metric):
    """The exact L2 Wasserstein distance: the L2 distance between quantile functions.

    Its name is "wasserstein", and its default order 2. For unordered categories it is the
    Euclidean distance between shares.

    Examples
    --------
    >>> h = jhist.Histograms([[0, 10, 20]], [[[3, 1]], [[1, 3]]], ["A", "B"], ["age"])
    >>> d = jhist.pairwise(h, metric=jhist.metrics.Wasserstein())
    >>> round(float(d[0, 1]), 3)
    5.443
    """

    exponent = 2.0
    symmetric = ignores_shift = finite = True

    def prepare(self, cells: Cell, layout: Layout) -> Prepared:
        edges, masses = map(jnp.asarray, cells)
        if layout.shared_masses:
            return (equal_mass_coordinates(edges.T, masses[0]),)
        pieces = _quantile_pieces(edges.T, masses.T)
        # One more, as the median's bin is cut in two.
        return pieces if layout.most_held is None else shortened(pieces, layout.most_held + 1)

    def compare(self, rows: Prepared, columns: Prepared, scale: Scale, layout: Layout) -> Array:
        if layout.shared_masses:
            return sum_over_bins(lambda u, v: (u[0] - v[0]) ** 2, rows, columns)
        return integrate(_squared_gap, rows, columns) / 3


def _squared_gap(u: Piece, v: Piece, start: Array, end: Array) -> Array:
    """Three times the integral of (u - v)²."""
    first, last = _gap(u, v, start), _gap(u, v, end)
    return (end - start) * (first * (first + last) + last * last)


def quantile_table(cells: Cell) -> Float[Array, "n p s+1 3"]:
    """What `squared_wasserstein` needs of cells (n, p, ...)."""
    edges, masses = (jnp.reshape(part, (-1, part.shape[-1])).T for part in cells)
    rows = as_rows(_quantile_pieces(edges, masses))
    return rows.reshape(*cells.masses.shape[:2], *rows.shape[1:])


def squared_wasserstein(a: Array, b: Array, rows: Array, columns: Array) -> Float[Array, "pairs p"]:
    """By variable, between the units `rows` of one `quantile_table` and `columns` of another."""
    p = a.shape[1]
    first, second = ((units[:, None] * p + jnp.arange(p)).ravel() for units in (rows, columns))
    tables = a.reshape(-1, *a.shape[2:]), b.reshape(-1, *b.shape[2:])
    return integrate_pairs(_squared_gap, tables, (first, second), (-0.5, 0.5)).reshape(-1, p) / 3


def equal_mass_coordinates(
    edges: Float[Array, "s+1 n"], masses: Float[Array, " s"]
) -> Float[Array, "s+1 n"]:
    """For cells with the same masses, points whose distances are their Wasserstein distances.

    The squared distance is a tridiagonal form in the edges; this applies its Cholesky factor.
    """
    after = jnp.append(masses, 0)

    def eliminate(carried: Array, mass: Array) -> tuple[Array, Array]:
        pivot = carried + mass / 3
        return mass / 3 - ratio((mass / 6) ** 2, pivot), pivot

    _, pivots = lax.scan(eliminate, jnp.zeros((), masses.dtype), after)
    following = ratio(after / 6, pivots)[:, None] * jnp.roll(edges, -1, axis=0)
    return jnp.sqrt(pivots)[:, None] * (edges + following)


def _on_ticks(levels: Array) -> Array:
    """Levels that differ only by rounding become one, so that a jump that cells share cancels."""
    snapped = jnp.where(jnp.abs(levels) > _FINE_TAIL, jnp.rint(levels * TICKS) / TICKS, levels)
    return levels + lax.stop_gradient(snapped - levels)


def _quantile_pieces(edges: Float[Array, "s+1 n"], masses: Float[Array, "s n"]) -> Pieces:
    """The quantile function, with levels t above 1/2 moved to t - 1.

    Both tails then lie next to 0, where floats are dense enough for a mass of 1e-12 and less.
    The median's bin is cut in two: its upper part comes first and its lower part last.
    """
    s = len(masses)
    below, above = running_total(masses), running_total(masses[::-1])[::-1]
    median = jnp.sum(below[1:-1] <= 0.5, axis=0, keepdims=True, dtype=jnp.int32)
    turned = median + jnp.arange(s + 1, dtype=jnp.int32)[:, None]

    def at(values: Values, bins: Array) -> Array:
        return jnp.take_along_axis(values, bins, axis=0, mode="promise_in_bounds")

    bins = jnp.where(turned < s, turned, turned - s)
    uppers = jnp.clip(jnp.where(turned < s, -at(above, bins + 1), at(below, bins + 1)), -0.5, 0.5)
    uppers = _on_ticks(uppers)
    knots = jnp.concatenate(
        [jnp.full_like(uppers[:1], -0.5), uppers[:-1], jnp.full_like(uppers[:1], 0.5)]
    )
    low, high = at(edges, bins), at(edges, bins + 1)
    share = jnp.minimum(ratio(0.5 - at(below, median), at(masses, median)), 1)
    middle = low[:1] + share * (high[:1] - low[:1])
    low, high = jnp.concatenate([middle, low[1:]]), jnp.concatenate([high[:-1], middle])
    lengths = jnp.diff(knots, axis=0)
    # Shorter pieces weigh nothing, and their slopes could overflow.
    slopes = ratio(high - low, jnp.where(lengths > jnp.finfo(knots.dtype).eps ** 3, lengths, 0))
    return Pieces(knots, (with_ends(high), with_ends(slopes)))


@dataclass(frozen=True)
class CDF(Metric):
    """The exact area between two distribution functions.

    Its name is "cdf", and its default order 1.

    Parameters
    ----------
    normalize : bool, default True
        Divide by the variable's span. With False it is the 1-Wasserstein distance, whose names are
        "wasserstein_1" and "earth_movers".

    Examples
    --------
    >>> h = jhist.Histograms([[0, 10, 20]], [[[3, 1]], [[1, 3]]], ["A", "B"], ["age"])
    >>> d = jhist.pairwise(h, metric=jhist.metrics.CDF(normalize=False))
    >>> round(float(d[0, 1]), 3)
    5.0
    """

    normalize: bool = True
    default_order = 1.0
    symmetric = ignores_shift = finite = True

    def prepare(self, cells: Cell, layout: Layout) -> Prepared:
        edges, heights = jnp.asarray(cells.edges).T, levels(jnp.asarray(cells.masses).T)
        widths = jnp.diff(edges, axis=0)
        if layout.shared_edges:
            return heights[:-1], heights[1:], widths
        slopes = ratio(jnp.diff(heights, axis=0), widths)
        return Pieces(edges, (with_ends(heights[1:], after=1), with_ends(slopes)))

    def compare(self, rows: Prepared, columns: Prepared, scale: Scale, layout: Layout) -> Array:
        if layout.shared_edges:
            area = sum_over_bins(
                lambda u, v: u[2] * _mean_size(u[0] - v[0], u[1] - v[1]), rows, columns
            )
        else:
            area = integrate(
                lambda u, v, start, end: (
                    (end - start) * _mean_size(_gap(u, v, start), _gap(u, v, end))
                ),
                rows,
                columns,
            )
        return ratio(area, scale.span) if self.normalize else area


@dataclass(frozen=True)
class KolmogorovSmirnov(Metric):
    """The largest gap between two distribution functions, from 0 to 1.

    Its name is "kolmogorov_smirnov", and its default order 1.

    Examples
    --------
    >>> h = jhist.Histograms([[0, 10, 20]], [[[3, 1]], [[1, 3]]], ["A", "B"], ["age"])
    >>> d = jhist.pairwise(h, metric=jhist.metrics.KolmogorovSmirnov())
    >>> round(float(d[0, 1]), 3)
    0.5
    """

    default_order = 1.0
    symmetric = ignores_shift = finite = True

    def prepare(self, cells: Cell, layout: Layout) -> Prepared:
        prepared = CDF().prepare(cells, layout)
        return prepared[1:2] if layout.shared_edges else prepared

    def compare(self, rows: Prepared, columns: Prepared, scale: Scale, layout: Layout) -> Array:
        if layout.shared_edges:
            return sum_over_bins(lambda u, v: jnp.abs(u[0] - v[0]), rows, columns, largest=True)
        return integrate(_largest_gap, rows, columns, jnp.maximum)


def _largest_gap(u: Piece, v: Piece, start: Array, end: Array) -> Array:
    """A stretch of no length lies inside a jump, where neither function has a value."""
    ends = jnp.maximum(jnp.abs(_gap(u, v, start)), jnp.abs(_gap(u, v, end)))
    return jnp.where(end > start, ends, 0)


def _mean_size(first: Array, last: Array) -> Array:
    """The mean absolute value of a line from `first` to `last`, which may cross zero."""
    total = jnp.abs(first) + jnp.abs(last)
    return total / 2 - positive(-first * last) / (total + jnp.finfo(total.dtype).eps ** 2)
