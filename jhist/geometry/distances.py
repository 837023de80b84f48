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
    Scalar,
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
from jhist.geometry.shares import shares_of
from jhist.histograms import Cell, Histograms, cells
from jhist.histograms.cells import Bins, pad_bins, with_own_edges
from jhist.histograms.container import in_common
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

    def under(self, precisions: Values | None) -> "Nearest":
        """With each squared distance times its unit's precision."""
        return (
            self if precisions is None else self._replace(squares=_times(self.squares, precisions))
        )


@portable()
def _times(a: Values, b: Values) -> Values:
    return a * b


class Centres:
    def __init__(self, centres: Histograms) -> None:
        self.table = centres
        edges, masses = with_own_edges(fetch(centres.store.bins).cells())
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
        """Under the variables' weights. Only centres that bounds cannot rule out are measured.

        A unit's squares are scaled up from the cells that it has. With none they are infinite.
        """
        centres, h = in_common([self.table, h])
        of_cells: Values = weights[None]
        if h.store.present is not None:
            of_cells = _scaled_up(weights, h.store.present.resident)
        masses = fetch(centres.store.bins).cells().masses
        shares = {
            j: (shares_of(h, j), masses[:, j]) for j in np.flatnonzero(h.category_counts).tolist()
        }
        bands = slices(len(h), max(_MOST_BOUNDS // len(masses), 1))
        return _joined([self._nearest(h, band, of_cells, shares) for band in bands])

    def _nearest(
        self, h: Histograms, band: slice, of_cells: Values, shares: dict[int, tuple[Values, Values]]
    ) -> Nearest:
        moments = [
            take_rows(stored.resident, band) for stored in (h.store.means, h.store.variances)
        ]
        n, weights = band.stop - band.start, _rows_of(of_cells, band)
        known = _known(
            {j: (take_rows(own, band), theirs) for j, (own, theirs) in shares.items()}, weights
        )
        numeric = h.category_counts == 0
        bounds = _bounds(moments, self._moments, weights, numeric, known)
        found = Nearest(filled((n,), 0, np.int32), filled((n,), np.inf))
        while True:
            units, labels, any_left = _next_pairs(bounds, found.squares, band.start)
            if not fetch(any_left):
                return found
            squares = self._measured(h, units, labels, _of_numbers(of_cells, units, numeric))
            bounds, found = _with_pairs(bounds, found, units, labels, squares, band.start, known)

    def _measured(self, h: Histograms, units: Values, labels: Values, weights: Values) -> Values:
        """`weights` are by pair and variable, or one row for all."""
        size, constants = self._chunk(h), (self._integrals, self._moments)

        def work(pairs: slice) -> Values:
            own = take_rows(units, pairs, size)
            moments = [take_rows(m.resident, own) for m in (h.store.means, h.store.variances)]
            theirs = take_rows(labels, pairs, size)
            return _by_integrals(
                h.store.take(own), moments, theirs, *constants, _rows_of(weights, pairs, size)
            )

        squares = map_rows(work, len(units), size)
        if (places := listed(*_unknown(squares))) is None:
            return squares
        walked = self.by_variable(h, take_rows(units, places), take_rows(labels, places))
        return _with_walked(squares, places, walked, _rows_of(weights, places))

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


def _rows_of(weights: Values, rows: slice | Values, size: int | None = None) -> Values:
    return weights if len(weights) == 1 else take_rows(weights, rows, size)


@portable()
def _scaled_up(weights: Values, present: Values) -> Values:
    counted = weights > 0
    return weights * present * ratio(counted.sum(), (present & counted).sum(axis=1, keepdims=True))


@portable()
def _of_numbers(weights: Values, units: Values, numeric: Values) -> Values:
    return (weights if len(weights) == 1 else weights[units]) * numeric


@portable()
def _known(shares: dict[int, tuple[Values, Values]], weights: Values) -> Values | None:
    """(k, n): the parts of the squared distances that are due to categories, if there are any."""

    def of_variable(j: int, own: Values, theirs: Values) -> Values:
        gaps = each(lambda centre: ((own - centre) ** 2).sum(axis=1), theirs[:, : own.shape[1]])
        return weights[:, j] * gaps

    return sum(of_variable(j, *sides) for j, sides in shares.items()) if shares else None  # type: ignore[return-value]


@portable()
def _bounds(
    mine: list[Values],
    theirs: tuple[Values, Values],
    weights: Values,
    numeric: Values,
    known: Values | None,
) -> Values:
    """(k, n): those `known` parts, and the parts that are due to means and deviations."""
    xp = namespace(*mine)
    own, others = (
        xp.concatenate([means, xp.sqrt(variances)], axis=1) for means, variances in (mine, theirs)
    )
    own, factors = own.T.copy(), xp.tile(weights * numeric, 2).T
    bounds = each(
        lambda centre: xp.einsum("dn,dn->n", factors, (own - centre[:, None]) ** 2), others
    )
    return xp.where(weights.any(axis=1), bounds if known is None else bounds + known, np.inf)


@portable()
def _next_pairs(bounds: Values, squares: Values, start: int) -> tuple[Values, Values, Scalar]:
    """The units that a centre not yet measured may be nearer to, and the likeliest such centre."""
    wanted = bounds.min(axis=0) < squares
    rows = positions_of(wanted, len(squares))
    return start + rows, largest(-bounds[:, rows])[1], wanted.any()


@portable()
def _with_pairs(
    bounds: Values,
    found: Nearest,
    units: Values,
    labels: Values,
    squares: Values,
    start: int,
    known: Values | None,
) -> tuple[Values, Nearest]:
    rows = units - start
    squares = squares if known is None else squares + known[labels, rows]
    # Padding repeats the last unit, which may have no cell to measure.
    squares = namespace(squares).where(bounds[labels, rows] < np.inf, squares, np.inf)
    better = choose(squares < found.squares[rows], Nearest(labels, squares), pick(found, rows))
    found = Nearest(*(put(old, rows, new) for old, new in zip(found, better, strict=True)))
    return put(bounds, (labels, rows), np.inf), found


@portable()
def _unknown(squares: Values) -> tuple[Values, Values]:
    unknown = namespace(squares).isnan(squares)
    return positions_of(unknown, len(squares)), unknown.sum()


@portable()
def _with_walked(squares: Values, places: Values, walked: Values, weights: Values) -> Values:
    return put(squares, places, (walked * weights).sum(axis=1))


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
    squares = shifts**2 + variances + 2 * (widths * means).sum(axis=0).reshape(n, p)
    # Far from 0, the means themselves have few digits to spare.
    sizes = variances + jnp.abs(moments[0]) * (jnp.abs(shifts) + jnp.sqrt(variances))
    errors = _ROUNDING * sizes + (widths * errors).sum(axis=0).reshape(n, p)
    squares, error = ((part * weights).sum(axis=1) for part in (squares, errors))
    return jnp.where(error <= _MOST_ERROR * squares, squares, jnp.nan)


_quantile_table = program()(quantile_table)


@program()
def _by_walking(bins: Bins, origin: Array, pieces: Array, labels: Array) -> Array:
    own = quantile_table(with_own_edges(bins._replace(edges=bins.edges - origin).cells()))
    return squared_wasserstein(own, pieces, jnp.arange(len(labels)), labels)
