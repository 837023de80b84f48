"""Kernels on cells: distributions that are uniform inside each bin."""

from collections.abc import Sequence
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jhist._device.arithmetic import count_before, ratio, running_total, take_each
from jhist._device.primitives import Values, namespace
from jhist._device.programs import portable


class Cell(NamedTuple):
    """One histogram or many, as kernels and measures take them.

    Leading axes index many cells. A gap is an empty bin, a point mass is a bin of zero width,
    and a cell with few bins is padded with empty bins of zero width.

    Attributes
    ----------
    edges : array (..., s + 1)
        Sorted bin edges.
    masses : array (..., s)
        The masses between them, which sum to 1.

    Examples
    --------
    >>> cell = jhist.Cell(np.array([0.0, 10, 20]), np.array([0.75, 0.25]))
    >>> float(jhist.kernels.mean(cell))
    7.5
    """

    edges: Values
    masses: Values


class Bins(NamedTuple):
    """Some units of a table as it is stored: `weights` (n, p, s) with their sums `counts` (n, p).

    `edges` are (n, p, s + 1), or (p, s + 1) if the units share them.
    """

    edges: Values
    weights: Values
    counts: Values

    def cells(self) -> Cell:
        """With the edges as they are, which broadcast against the masses."""
        return Cell(self.edges, self.weights / self.counts[..., None])


def with_own_edges(cells: Cell) -> Cell:
    """Repeat shared edges for every cell."""
    shape = (*cells.masses.shape[:-1], cells.edges.shape[-1])
    return Cell(namespace(*cells).broadcast_to(cells.edges, shape), cells.masses)


def pad_bins(array: Values, length: int, mode: str) -> Values:
    """Lengthen the last axis: mode "edge" for edges, "constant" for weights."""
    if array.shape[-1] == length:
        return array
    widths = [(0, 0)] * (array.ndim - 1) + [(0, length - array.shape[-1])]
    return namespace(array).pad(array, widths, mode)


def just_under(values: np.ndarray) -> np.ndarray:
    """The next smaller numbers, skipping the subnormal ones that XLA reads as zero."""
    return np.where(values == 0, -np.finfo(float).tiny, np.nextafter(values, -np.inf))


def stack_edges(edges: Sequence[Values]) -> Values:
    """Join each variable's edges, shared (s + 1,) or by unit (n, s + 1), into one array."""
    xp, length = namespace(*edges), max(row.shape[-1] for row in edges)
    return xp.stack(xp.broadcast_arrays(*(pad_bins(row, length, "edge") for row in edges)), -2)


@portable("n")
def as_table(edges: list[Values], weights: list[Values], n: int) -> tuple[Values, Values]:
    """From each variable's edges and weights, those of a table of their first n units."""
    s = max(table.shape[1] for table in weights)
    padded = [pad_bins(table[:n], s, "constant") for table in weights]
    own = [row[:n] if row.ndim == 2 else row for row in edges]
    return stack_edges(own), namespace(*weights).stack(padded, axis=1)


# The moments use operators only, so that they serve NumPy and JAX arrays alike.


def centres_and_widths(edges: Values) -> tuple[Values, Values]:
    widths = edges[..., 1:] - edges[..., :-1]
    return edges[..., :-1] + widths / 2, widths


def mean(cell: Cell) -> Values:
    """Compute the mean of each cell.

    Parameters
    ----------
    cell : Cell
        One or many, in NumPy or JAX arrays.

    Returns
    -------
    array
        One number a cell, in the shape of the leading axes.

    Examples
    --------
    >>> cell = jhist.Cell(np.array([0.0, 10, 20]), np.array([0.75, 0.25]))
    >>> float(jhist.kernels.mean(cell))
    7.5
    """
    centres, _ = centres_and_widths(cell.edges)
    rough = (cell.masses * centres).sum(-1)
    # The second pass makes the mean of a single point exact.
    return rough + (cell.masses * (centres - rough[..., None])).sum(-1)


def variance(cell: Cell) -> Values:
    """Compute the variance of each cell, with the spread inside its bins.

    Parameters
    ----------
    cell : Cell
        One or many, in NumPy or JAX arrays.

    Returns
    -------
    array
        One number a cell, in the shape of the leading axes.

    Examples
    --------
    >>> cell = jhist.Cell(np.array([0.0, 10, 20]), np.array([0.75, 0.25]))
    >>> round(float(jhist.kernels.variance(cell)), 2)
    27.08
    """
    centres, widths = centres_and_widths(cell.edges - mean(cell)[..., None])
    return (cell.masses * (centres**2 + widths**2 / 12)).sum(-1)


def third_moment(cell: Cell) -> Values:
    """The third central moment of each cell."""
    centres, widths = centres_and_widths(cell.edges - mean(cell)[..., None])
    return (cell.masses * centres * (centres**2 + widths**2 / 4)).sum(-1)


def levels(masses: Float[Values, "s ..."]) -> Float[Array, "s+1 ..."]:
    """The cumulative mass at each edge: 0 at the first, exactly 1 after the last mass."""
    totals = running_total(masses)
    return namespace(totals).where(totals < totals[-1], totals / totals[-1], 1)


def quantile(cell: Cell, t: Float[Array, " m"]) -> Float[Array, " m"]:
    """Find the smallest x with F(x) >= t in one cell.

    Parameters
    ----------
    cell : Cell
        One cell. Use `jax.vmap` for many.
    t : array (m,)
        Levels from 0 to 1. Level 0 gives where the mass begins.

    Returns
    -------
    array (m,)
        The quantiles.

    Examples
    --------
    >>> cell = jhist.Cell(np.array([0.0, 10, 20]), np.array([0.75, 0.25]))
    >>> jhist.kernels.quantile(cell, np.array([0.375, 0.875])).tolist()
    [5.0, 15.0]
    """
    knots = levels(jnp.asarray(cell.masses))
    bins = count_before(knots[1:-1], jnp.maximum(t, jnp.finfo(knots.dtype).tiny), inclusive=False)
    return _along(knots, cell.edges, bins, t)


def cdf(cell: Cell, x: Float[Array, "... m"]) -> Float[Array, "... m"]:
    """Compute the mass at or below x.

    Parameters
    ----------
    cell : Cell
        One cell, or many that each have their own edges.
    x : array (..., m)
        Each cell's values.

    Returns
    -------
    array (..., m)
        Masses from 0 to 1.

    Examples
    --------
    >>> cell = jhist.Cell(np.array([0.0, 10, 20]), np.array([0.75, 0.25]))
    >>> jhist.kernels.cdf(cell, np.array([5.0, 15.0])).tolist()
    [0.375, 0.875]
    """
    xp, edges = namespace(*cell, x), cell.edges
    bins = count_before(edges[..., 1:-1], x, inclusive=True)
    inside = _along(edges, levels(cell.masses.T).T, bins, x)
    first, last = (edges[0], edges[-1]) if edges.ndim == 1 else (edges[..., :1], edges[..., -1:])
    return xp.where(x < first, 0, xp.where(x >= last, 1, inside))


def _along(xs: Values, ys: Values, piece: Values, x: Values) -> Array:
    """Interpolate inside the given piece of a broken line."""
    x0, x1, y0, y1 = (take_each(a, i) for a in (xs, ys) for i in (piece, piece + 1))
    return namespace(x0, y0).where(x >= x1, y1, y0 + ratio(x - x0, x1 - x0) * (y1 - y0))
