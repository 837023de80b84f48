"""Quantile functions in the orthonormal Legendre polynomials on [0, 1]."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float

from jhist._device.devices import on_cpu
from jhist._device.primitives import Values
from jhist._device.programs import program
from jhist.histograms import Cell, Histograms
from jhist.histograms.cells import Bins, levels, mean, variance

_Recurrence = tuple[Array, Array, Array, Array]

# A GPU keeps an unrolled recurrence in registers; a CPU only compiles it for longer.
_CPU_UNROLL, _GPU_UNROLL = 2, 17


def legendre_coordinates(cells: Cell, n_terms: int) -> Float[Array, "... n_terms"]:
    """The first coefficients of each cell's quantile function, in closed form.

    Integrating by parts twice leaves a sum over bins of width × a divided difference of a
    polynomial. Those differences have their own recurrence, which never divides by a mass, so
    gaps and masses of 1e-12 cost no digits.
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
    """`coordinates` (n, p · terms), and the squared distance (n, p) from each cell to its own."""

    coordinates: Values
    residuals: Values


@program("n_terms")
def _project(bins: Bins, n_terms: int) -> Projection:
    cells = bins.cells()
    coordinates = legendre_coordinates(cells, n_terms)
    left_out = variance(cells) - (coordinates[..., 1:] ** 2).sum(axis=-1)
    return Projection(coordinates.reshape(len(coordinates), -1), jnp.maximum(left_out, 0))


def project(h: Histograms, n_terms: int, length: int | None = None) -> Projection:
    """A table's coordinates, left on the device. `length` pads them with rows of zeros."""
    return h.store.map(lambda bins: _project(bins, n_terms), n_terms // 4, length=length)


def quantiles_of(coordinates: np.ndarray, t: np.ndarray) -> np.ndarray:
    """Evaluate coordinates (..., n_terms) at levels (m,)."""
    n_terms = coordinates.shape[-1]
    basis = np.polynomial.legendre.legvander(2 * t - 1, n_terms - 1)
    return coordinates @ (basis * np.sqrt(2 * np.arange(n_terms) + 1)).T
