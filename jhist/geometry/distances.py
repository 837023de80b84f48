"""Exact Wasserstein distances from many units to a few centres of many bins.

A squared distance is the two variances less twice a covariance, which each of a unit's bins looks
up in running integrals of the centre. Where that difference has too few digits left, the two
quantile functions are compared knot by knot, which takes as many steps as the centre has bins.
"""

import functools
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jhist._device.arithmetic import ratio, take
from jhist._device.chunks import bucket, chunk_rows, listed, map_rows, slices, take_rows
from jhist._device.devices import on_cpu
from jhist._device.primitives import (
    Values,
    choose,
    each,
    join,
    largest,
    namespace,
    pick,
    positions_of,
    put,
)
from jhist._device.programs import portable, program
from jhist._device.transfer import fetch, filled, upload
from jhist.histograms import Cell, Histograms, cells
from jhist.histograms.cells import Bins, pad_bins, with_own_edges
from jhist.metrics.cumulative import quantile_table, squared_wasserstein

_LEAST_BINS = 1024  # centres are padded to this, so that most tables need one program
_ROUNDING = 32 * np.finfo(float).eps  # of running sums over a centre's bins
_MOST_ERROR = 1e-8  # as a share of a squared distance, by a cautious estimate
_BYTES_PER_KNOT = 48
_MOST_BOUNDS = 2**24  # pairs of a unit and a centre whose lower bounds are held at once


class _Integrals(NamedTuple):
    """At each knot of each centre's cells, (k, p, knots).

    `heights` is the quantile function less its mean, `slopes` its slope from there on, `once` its
    integral from level 0, and `twice` the integral of that.
    """

    levels: Values
    heights: Values
    slopes: Values
    once: Values
    twice: Values


def _integrals(centres: Cell) -> _Integrals:
    heights, masses = centres.edges - cells.mean(centres)[..., None], np.asarray(centres.masses)
    start, rise = heights[..., :-1], np.diff(heights)

    def running(terms: np.ndarray) -> np.ndarray:
        return np.pad(np.cumsum(terms, axis=-1), [(0, 0), (0, 0), (1, 0)])

    once = running(masses * (start + rise / 2))
    twice = running(masses * (once[..., :-1] + masses * (start / 2 + rise / 6)))
    slopes = pad_bins(ratio(rise, masses), masses.shape[-1] + 1, "constant")
    return _Integrals(running(masses), heights, slopes, once, twice)


class Nearest(NamedTuple):
    """Each unit's nearest centre, and its squared distance to it."""

    labels: Values
    squares: Values


class Centres:
    def __init__(self, centres: Histograms) -> None:
        edges, masses = centres.cells()
        s = bucket(centres.n_bins, least=_LEAST_BINS)
        self.cells = Cell(pad_bins(edges, s + 1, "edge"), pad_bins(masses, s, "constant"))

    @functools.cached_property
    def _moments(self) -> tuple[Values, Values]:
        return cells.mean(self.cells), cells.variance(self.cells)

    @functools.cached_property
    def _integrals(self) -> _Integrals:
        return upload(_integrals(self.cells))

    @functools.cached_property
    def _origin(self) -> np.ndarray:
        """For each variable, the point of the centres' range that is nearest to 0."""
        low, high = self.cells.edges.min(axis=(0, 2)), self.cells.edges.max(axis=(0, 2))
        return np.clip(0, low, high)[:, None]

    @functools.cached_property
    def _pieces(self) -> Values:
        return _quantile_table(self.cells._replace(edges=self.cells.edges - self._origin))

    def nearest(self, h: Histograms, weights: np.ndarray) -> Nearest:
        """Under the variables' weights. Only centres that bounds cannot rule out are measured."""
        bands = slices(len(h), max(_MOST_BOUNDS // len(self.cells.masses), 1))
        return _joined([self._nearest(h, band, weights) for band in bands])

    def _nearest(self, h: Histograms, band: slice, weights: np.ndarray) -> Nearest:
        moments = [
            take_rows(stored.resident, band) for stored in (h.store.means, h.store.variances)
        ]
        bounds, n = _bounds(moments, self._moments, weights), band.stop - band.start
        found = Nearest(filled((n,), 0, np.int32), filled((n,), np.inf))
        while True:
            units, labels, any_left = _next_pairs(bounds, found.squares, band.start)
            if not fetch(any_left):
                return found
            squares = self._measured(h, units, labels, weights)
            bounds, found = _with_pairs(bounds, found, units, labels, squares, band.start)

    def _measured(
        self, h: Histograms, units: Values, labels: Values, weights: np.ndarray
    ) -> Values:
        size, constants = self._chunk(h), (self._integrals, self._moments, weights)

        def work(pairs: slice) -> Values:
            own = take_rows(units, pairs, size)
            moments = [take_rows(m.resident, own) for m in (h.store.means, h.store.variances)]
            theirs = take_rows(labels, pairs, size)
            return _by_integrals(h.store.take(own), moments, theirs, *constants)

        squares = map_rows(work, len(units), size)
        if (places := listed(*_unknown(squares))) is None:
            return squares
        walked = self.by_variable(h, take_rows(units, places), take_rows(labels, places))
        return _with_walked(squares, places, walked, weights)

    def by_variable(self, h: Histograms, units: Values, labels: Values) -> Values:
        """The squared distances (pairs, p) from some units to some centres, knot by knot."""
        size, pieces = min(self._chunk(h), bucket(len(units))), self._pieces

        def work(pairs: slice) -> Values:
            bins = h.store.take(take_rows(units, pairs, size))
            return _by_walking(bins, self._origin, pieces, take_rows(labels, pairs, size))

        return map_rows(work, len(units), size)

    @staticmethod
    def _chunk(h: Histograms) -> int:
        return chunk_rows(len(h), _BYTES_PER_KNOT * h.shape[1] * (h.n_bins + 1))


@portable()
def _joined(bands: list[Nearest]) -> Nearest:
    return join(bands)


@portable()
def _bounds(mine: list[Values], theirs: tuple[Values, Values], weights: Values) -> Values:
    """(k, n): the parts of the squared distances that are due to means and deviations."""
    xp = namespace(*mine)
    own, others = (
        xp.concatenate([means, xp.sqrt(variances)], axis=1) for means, variances in (mine, theirs)
    )
    own, factors = own.T.copy(), xp.tile(weights, 2)
    return each(lambda centre: factors @ (own - centre[:, None]) ** 2, others)


@portable()
def _next_pairs(bounds: Values, squares: Values, start: int) -> tuple[Values, Values, Values]:
    """The units that a centre not yet measured may be nearer to, and the likeliest such centre."""
    wanted = bounds.min(axis=0) < squares
    rows = positions_of(wanted, len(squares))
    return start + rows, largest(-bounds[:, rows])[1], wanted.any()


@portable()
def _with_pairs(
    bounds: Values, found: Nearest, units: Values, labels: Values, squares: Values, start: int
) -> tuple[Values, Nearest]:
    rows = units - start
    better = choose(squares < found.squares[rows], Nearest(labels, squares), pick(found, rows))
    found = Nearest(*(put(old, rows, new) for old, new in zip(found, better, strict=True)))
    return put(bounds, (labels, rows), np.inf), found


@portable()
def _unknown(squares: Values) -> tuple[Values, Values]:
    unknown = namespace(squares).isnan(squares)
    return positions_of(unknown, len(squares)), unknown.sum()


@portable()
def _with_walked(squares: Values, places: Values, walked: Values, weights: Values) -> Values:
    return put(squares, places, walked @ weights)


def _last_knots_below(knots: Values, firsts: Array, count: int, levels: Array) -> Array:
    """For levels (m, cells), among `count` knots from each cell's first. That is a power of 2."""

    def halve(step: Array, places: Array) -> Array:
        middles = places + (count >> (step + 1)).astype(jnp.int32)
        return jnp.where(take(knots, middles) < levels, middles, places)

    # A loop, or a CPU would repeat the search so far inside every later look-up.
    places = jnp.broadcast_to(firsts, levels.shape)
    return lax.fori_loop(0, count.bit_length() - 1, halve, places, unroll=not on_cpu())


@program(many_ops=True)
def _by_integrals(
    bins: Bins,
    moments: list[Array],
    labels: Array,
    integrals: _Integrals,
    their_moments: tuple[Array, Array],
    weights: Array,
) -> Array:
    """Each unit's weighted squared distance to its centre, or NaN where that is not certain."""
    (n, p, s), knots = bins.weights.shape, integrals.levels.shape[-1]
    edges, masses = with_own_edges(bins.cells())
    levels = cells.levels(jnp.asarray(masses).reshape(-1, s).T)
    firsts = ((labels[:, None] * p + jnp.arange(p)).ravel() * knots).astype(jnp.int32)
    flat = _Integrals(*(jnp.ravel(part) for part in integrals))
    places = _last_knots_below(flat.levels, firsts, knots - 1, levels)
    start, height, slope, once, twice = (take(part, places) for part in flat)
    past = levels - start
    twice += past * (once + past * (height / 2 + past * slope / 6))
    once += past * (height + past * slope / 2)
    height += past * slope

    # By parts, the covariance is minus the sum over bins of width × the mean of `once`. That is
    # convex, which closely bounds its mean over a bin too thin for a difference to keep digits.
    masses, widths = jnp.diff(levels, axis=0), jnp.diff(edges).reshape(-1, s).T
    widths = jnp.where((levels[1:] > 0) & (levels[:-1] < 1), widths, 0)
    most, leeway = (once[1:] + once[:-1]) / 2, masses * jnp.diff(height, axis=0) / 8
    means = jnp.clip(ratio(jnp.diff(twice, axis=0), masses), most - leeway, most)
    errors = jnp.minimum(ratio(_ROUNDING * jnp.abs(twice[1:]), masses), leeway)
    variances = moments[1] + their_moments[1][labels]
    shifts = moments[0] - their_moments[0][labels]
    squares = (shifts**2 + variances + 2 * (widths * means).sum(axis=0).reshape(n, p)) @ weights
    # Far from 0, the means themselves have few digits to spare.
    sizes = variances + jnp.abs(moments[0]) * (jnp.abs(shifts) + jnp.sqrt(variances))
    error = (_ROUNDING * sizes + (widths * errors).sum(axis=0).reshape(n, p)) @ weights
    return jnp.where(error <= _MOST_ERROR * squares, squares, jnp.nan)


_quantile_table = program()(quantile_table)


@program()
def _by_walking(bins: Bins, origin: Array, pieces: Array, labels: Array) -> Array:
    own = quantile_table(with_own_edges(bins._replace(edges=bins.edges - origin).cells()))
    return squared_wasserstein(own, pieces, jnp.arange(len(labels)), labels)
