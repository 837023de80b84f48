"""Kernels on cells: distributions that are uniform inside each bin."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float

from jhist._runtime.arithmetic import count_before, ratio, running_total, take


class Cell(NamedTuple):
    """Sorted `edges` (..., s + 1) and the `masses` (..., s) between them, which sum to 1.

    Leading axes index many cells. A gap is an empty bin, a point mass is a bin of zero width,
    and a cell with few bins is padded with empty bins of zero width.
    """

    edges: Any
    masses: Any


# The moments use operators only, so that they serve NumPy and JAX arrays alike.


def centres_and_widths(edges: Any) -> tuple[Any, Any]:
    widths = edges[..., 1:] - edges[..., :-1]
    return edges[..., :-1] + widths / 2, widths


def mean(cell: Cell) -> Any:
    """The mean of each cell."""
    centres, _ = centres_and_widths(cell.edges)
    rough = (cell.masses * centres).sum(-1)
    # The second pass makes the mean of a single point exact.
    return rough + (cell.masses * (centres - rough[..., None])).sum(-1)


def variance(cell: Cell) -> Any:
    """The variance of each cell."""
    centres, widths = centres_and_widths(cell.edges - mean(cell)[..., None])
    return (cell.masses * (centres**2 + widths**2 / 12)).sum(-1)


def third_moment(cell: Cell) -> Any:
    """The third central moment of each cell."""
    centres, widths = centres_and_widths(cell.edges - mean(cell)[..., None])
    return (cell.masses * centres * (centres**2 + widths**2 / 4)).sum(-1)


def levels(masses: Float[Array, "s ..."]) -> Float[Array, "s+1 ..."]:
    """The cumulative mass at each edge: 0 at the first, exactly 1 after the last mass."""
    totals = running_total(masses)
    return jnp.where(totals < totals[-1], totals / totals[-1], 1)


def quantile(cell: Cell, t: Float[Array, " m"]) -> Float[Array, " m"]:
    """The smallest x with F(x) >= t in one cell; at t = 0, where its mass begins."""
    knots = levels(cell.masses)
    bins = count_before(knots[1:-1], jnp.maximum(t, jnp.finfo(knots.dtype).tiny), inclusive=False)
    return _along(knots, cell.edges, bins, t)


def cdf(cell: Cell, x: Float[Array, " m"]) -> Float[Array, " m"]:
    """The mass at or below x in one cell."""
    bins = count_before(cell.edges[1:-1], x, inclusive=True)
    inside = _along(cell.edges, levels(cell.masses), bins, x)
    return jnp.where(x < cell.edges[0], 0, jnp.where(x >= cell.edges[-1], 1, inside))


def _along(xs: Array, ys: Array, piece: Array, x: Array) -> Array:
    """Interpolate inside the given piece of a broken line."""
    x0, x1, y0, y1 = (take(a, i) for a in (xs, ys) for i in (piece, piece + 1))
    return jnp.where(x >= x1, y1, y0 + ratio(x - x0, x1 - x0) * (y1 - y0))
