"""Quantile functions in the orthonormal Legendre polynomials on [0, 1]."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float

from jhist._device.chunks import pad_rows
from jhist._device.devices import on_cpu
from jhist._device.primitives import Values, namespace
from jhist._device.programs import portable, program
from jhist.histograms.cells import Bins, Cell, levels, mean, variance
from jhist.histograms.container import Histograms

USUAL_TERMS = 4

type _Recurrence = tuple[Array, Array, Array, Array]

# A GPU keeps an unrolled recurrence in registers; a CPU only compiles it for longer.
_CPU_UNROLL, _GPU_UNROLL = 2, 17


def legendre_coordinates(cells: Cell, n_terms: int) -> Float[Array, "... n_terms"]:
    """Compute the first Legendre coefficients of each cell's quantile function, in closed form.

    Integrating by parts twice leaves a sum over bins of width × a divided difference of a
    polynomial. Those differences have their own recurrence, which never divides by a mass, so
    gaps and masses of 1e-12 cost no digits.

    Parameters
    ----------
    cells : Cell
        One or many.
    n_terms : int
        The number of coefficients, which is static under `jit`.

    Returns
    -------
    array (..., n_terms)
        The mean, and then scaled L-moments. Distances between these never exceed Wasserstein
        distances, and approach them as `n_terms` grows.

    Examples
    --------
    >>> cell = jhist.Cell(np.array([0.0, 10, 20]), np.array([0.75, 0.25]))
    >>> [round(x, 2) for x in jhist.kernels.legendre_coordinates(cell, 3).tolist()]
    [7.5, 5.05, 1.05]
    """
    batch, s = cells.masses.shape[:-1], cells.masses.shape[-1]
    x = 2 * levels(jnp.asarray(cells.masses).reshape(-1, s).T) - 1
    widths = jnp.diff(jnp.broadcast_to(cells.edges, (*batch, s + 1))).reshape(-1, s).T
    a, b = x[:-1], x[1:]
    widths = jnp.where((b == -1) | (a == 1), 0, widths)

    def next_degree(state: _Recurrence, n: Array) -> tuple[_Recurrence, Array]:
        # Values P_n(b) and differences P_n[a, b], times the widths, for degrees n - 1 and n.
        value_before, value, slope_before, slope = state
        grow, shrink = (2 * n + 1) / (n + 1), n / (n + 1)
        new_slope = grow * (a * slope + value) - shrink * slope_before
        new_value = grow * b * value - shrink * value_before
        return (value, new_value, slope, new_slope), new_slope.sum(axis=0)

    zeros, degrees = jnp.zeros_like(widths), jnp.arange(n_terms + 1, dtype=x.dtype)
    unroll = _CPU_UNROLL if on_cpu() else _GPU_UNROLL
    _, sums = lax.scan(next_degree, (zeros, widths, zeros, zeros), degrees, unroll=unroll)
    odd = 2 * degrees[:, None] + 1
    bin_means = (sums - jnp.pad(sums, [(2, 0), (0, 0)])[:-2]) / odd
    higher = (bin_means[:-2] - bin_means[2:]) / (2 * jnp.sqrt(odd[1:-1]))
    return jnp.concatenate([mean(cells)[..., None], higher.T.reshape(*batch, n_terms - 1)], axis=-1)


class Projection(NamedTuple):
    """`coordinates` (n, Σ widths), and the squared distance (n, p) from each cell to its own."""

    coordinates: Values
    residuals: Values


def widths_of(h: Histograms, n_terms: int) -> np.ndarray:
    """Each variable's number of coordinates. Those of unordered categories are their shares."""
    return np.where(h.category_counts > 0, h.category_counts, n_terms)


def by_variable(values: np.ndarray, widths: np.ndarray) -> np.ndarray:
    """Sums over each variable's coordinates, along the last axis."""
    return np.add.reduceat(values, np.cumsum(widths) - widths, axis=-1)


@program("n_terms", "categories")
def _project(bins: Bins, n_terms: int, categories: tuple[int, ...]) -> Projection:
    cells = bins.cells()
    coordinates = legendre_coordinates(cells, n_terms)
    left_out = jnp.maximum(variance(cells) - (coordinates[..., 1:] ** 2).sum(axis=-1), 0)
    if not any(categories):
        return Projection(coordinates.reshape(len(coordinates), -1), left_out)
    blocks = [
        cells.masses[:, j, :count] if count else coordinates[:, j]
        for j, count in enumerate(categories)
    ]
    return Projection(jnp.hstack(blocks), left_out * (np.array([categories]) == 0))


def project(
    h: Histograms, n_terms: int, length: int | None = None, categories: np.ndarray | None = None
) -> Projection:
    """A table's coordinates, left on the device, with NaN for missing cells.

    `length` pads them with rows of zeros. A fit's `categories` counts leave out any that it lacks.
    """
    counts = h.category_counts if categories is None else categories
    options = n_terms, tuple(counts.tolist())
    found = h.store.map(lambda bins: _project(bins, *options), n_terms // 4, length=length)
    if h.store.present is None:
        return found
    owners = np.arange(len(counts)).repeat(np.where(counts > 0, counts, n_terms))
    return _with_gaps(found, pad_rows(h.store.present.resident, length or len(h), True), owners)


@portable()
def _with_gaps(found: Projection, present: Values, owners: Values) -> Projection:
    coordinates = namespace(*found).where(present[:, owners], found.coordinates, np.nan)
    return Projection(coordinates, found.residuals * present)


def quantiles_of(coordinates: np.ndarray, t: np.ndarray) -> np.ndarray:
    """Evaluate coordinates (..., n_terms) at levels (m,)."""
    n_terms = coordinates.shape[-1]
    basis = np.polynomial.legendre.legvander(2 * t - 1, n_terms - 1)
    return coordinates @ (basis * np.sqrt(2 * np.arange(n_terms) + 1)).T
