"""Quantile functions in the orthonormal Legendre polynomials on [0, 1]."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float

from jhist._runtime.precision import program
from jhist.histograms import Cell, Histograms
from jhist.histograms.cells import levels, mean, variance


def legendre_coordinates(cells: Cell, n_terms: int) -> Float[Array, "... n_terms"]:
    """The first coefficients of each cell's quantile function, in closed form.

    Integrating by parts twice leaves a sum over bins of width × a divided difference of a
    polynomial. Those differences have their own recurrence, which never divides by a mass, so
    gaps and masses of 1e-12 cost no digits.
    """
    batch, s = cells.masses.shape[:-1], cells.masses.shape[-1]
    x = 2 * levels(cells.masses.reshape(-1, s).T) - 1
    widths = jnp.diff(jnp.broadcast_to(cells.edges, (*batch, s + 1))).reshape(-1, s).T
    a, b = x[:-1], x[1:]
    widths = jnp.where((b == -1) | (a == 1), 0, widths)

    def next_degree(state: Any, n: Array) -> tuple[Any, Array]:
        # Values P_n(b) and differences P_n[a, b], times the widths, for degrees n - 1 and n.
        value_before, value, slope_before, slope = state
        grow, shrink = (2 * n + 1) / (n + 1), n / (n + 1)
        new_slope = grow * (a * slope + value) - shrink * slope_before
        new_value = grow * b * value - shrink * value_before
        return (value, new_value, slope, new_slope), new_slope.sum(axis=0)

    zeros, degrees = jnp.zeros_like(widths), jnp.arange(n_terms + 1, dtype=x.dtype)
    _, sums = lax.scan(next_degree, (zeros, widths, zeros, zeros), degrees, unroll=2)
    odd = 2 * degrees[:, None] + 1
    bin_means = (sums - jnp.pad(sums, [(2, 0), (0, 0)])[:-2]) / odd
    higher = (bin_means[:-2] - bin_means[2:]) / (2 * jnp.sqrt(odd[1:-1]))
    return jnp.concatenate([mean(cells)[..., None], higher.T.reshape(*batch, n_terms - 1)], axis=-1)


def _with_residual(cells: Cell, n_terms: int) -> Array:
    coordinates = legendre_coordinates(cells, n_terms)
    left_out = variance(cells) - (coordinates[..., 1:] ** 2).sum(axis=-1)
    return jnp.concatenate([coordinates, jnp.maximum(left_out, 0)[..., None]], axis=-1)


_project_program = program(_with_residual, "n_terms")


def project(h: Histograms, n_terms: int) -> tuple[np.ndarray, np.ndarray]:
    """Coordinates (n, p, n_terms), and the squared distance (n, p) from each cell to them."""
    both = h.map_cells(lambda cells: _project_program(cells, n_terms), n_terms // 4)
    return both[..., :-1], both[..., -1]


def quantiles_of(coordinates: np.ndarray, t: np.ndarray) -> np.ndarray:
    """Evaluate coordinates (..., n_terms) at levels (m,)."""
    n_terms = coordinates.shape[-1]
    basis = np.polynomial.legendre.legvander(2 * t - 1, n_terms - 1)
    return coordinates @ (basis * np.sqrt(2 * np.arange(n_terms) + 1)).T
