"""The kernel of exact barycentres: weighted means of many quantile functions, in one sort.

A quantile function is a rising broken line: a sum of bends and jumps at its knots. So is their
mean.
"""

from typing import NamedTuple

import numpy as np

from jhist._device.arithmetic import ratio
from jhist._device.primitives import (
    Values,
    namespace,
    positions_of,
    sum_by_group,
    sum_by_key,
    sum_by_run,
)
from jhist._device.programs import portable
from jhist.geometry.groups import group_numbers
from jhist.histograms.cells import Bins
from jhist.metrics.cumulative import TICK_BITS, TICKS

EXACT_BINS = 16_384
"""A mean of more bins than this is thinned."""
MOST_LINES = 4096
"""Means in one launch. They share running sums, which lose a digit for every tenfold more."""

_COARSE = 2.0**30  # sums of whole numbers of these parts of a rise are exact
_STEEP = 1e-9  # a piece of less mass would swamp the sum of slopes, and is a jump


class _Lines(NamedTuple):
    """Lines (m, q) that start at `bases`, and climb by `rises` (m, q, s) between their knots.

    `ticks` (m, q, s + 1) are the knots' levels, as whole numbers up to `TICKS`.
    """

    ticks: Values
    bases: Values
    rises: Values


class _Curves(NamedTuple):
    """The knots of all the means, one mean after another, and then any padding.

    `line` numbers each knot's mean, and `firsts` are where those begin. `heights` (knots, 2) are
    just before and just after each knot, as shares of the mean's whole rise.
    """

    line: Values
    firsts: Values
    xs: Values
    heights: Values
    jumps: Values


class MeanLines(NamedTuple):
    """`points` (x, y) of one mean after another, `lengths` of them each, and then any padding.

    `means` and `variances` are the moments before any thinning.
    """

    points: Values
    lengths: Values
    means: Values
    variances: Values


def _ticks_of_mass(bins: Bins) -> Values:
    xp = namespace(*bins)
    totals = xp.cumsum(bins.weights, axis=-1)
    totals *= TICKS / totals[..., -1:]
    return xp.concatenate([xp.zeros_like(totals[..., :1]), xp.rint(totals)], axis=-1)


def _quantile_functions(bins: Bins) -> _Lines:
    xp, ticks = namespace(*bins), _ticks_of_mass(bins)
    # Empty bins at either end are no part of a quantile function.
    begun = ticks[..., 1:] > 0
    rises = xp.diff(bins.edges) * (begun & (ticks[..., :-1] < TICKS))
    edges = xp.broadcast_to(bins.edges, ticks.shape)
    bases = xp.take_along_axis(edges, begun.argmax(axis=-1)[..., None], -1)[..., 0]
    return _Lines(ticks, bases, rises)


@portable("thinned_bins")
def mean_lines(bins: Bins, weights: Values, sizes: Values, thinned_bins: int) -> MeanLines:
    """The mean quantile function of each group of units on each variable.

    Units come in groups of `sizes`, with `weights` (m, q) or (m, 1). Mean number g · q + j is group
    g's on variable j. With `thinned_bins` of 0, no points are returned.
    """
    xp, (m, q) = namespace(*bins), bins.counts.shape
    groups, real = group_numbers(sizes, m)
    weights = xp.where(real[:, None], weights, 0)
    shares = ratio(weights, sum_by_run(weights, groups, len(sizes))[groups])
    lines = _quantile_functions(bins)
    line, count = groups[:, None] * q + xp.arange(q), len(sizes) * q

    def average(values: Values) -> Values:
        return sum_by_group((shares * values).ravel(), line.ravel(), count)

    # Every mean rises by 1 in the running sums, so that none drowns in its neighbours.
    bases, spans = average(lines.bases), average(xp.einsum("mqs->mq", lines.rises))
    factors = shares / xp.where(spans > 0, spans, 1)[line]
    leads = xp.diff(groups, prepend=-1) > 0
    curves = _add_up(lines._replace(rises=lines.rises * factors[..., None]), line, count, leads)
    middles, spreads = _moments(curves)
    points, lengths = xp.zeros((0, 2)), xp.zeros(count, int)
    if thinned_bins:
        kept, lengths = _points_to_keep(curves, thinned_bins)
        own = xp.minimum(curves.line[kept // 2], count - 1)
        ys = bases[own] + spans[own] * curves.heights.ravel()[kept]
        points = xp.stack([curves.xs[kept // 2], ys], axis=1)
    return MeanLines(points, lengths, bases + spans * middles, spans**2 * spreads)


def _add_up(lines: _Lines, line: Values, count: int, leads: Values) -> _Curves:
    """Sum the lines that have the same number. `leads` marks the first unit of each group."""
    xp, knots = namespace(*lines), lines.ticks.shape[-1]
    runs = xp.diff(lines.ticks) / TICKS
    steep = runs <= _STEEP
    nothing = xp.zeros_like(runs[..., :1])
    slopes = xp.concatenate([nothing, xp.where(steep, 0, lines.rises / runs), nothing], axis=-1)
    bends, jumps = xp.diff(slopes), xp.concatenate([lines.rises * steep, nothing], axis=-1)
    # One unit's first and last knots give every mean its ends.
    ends = leads[:, None, None] & (xp.arange(knots) % (knots - 1) == 0)
    wanted = (bends != 0) | (jumps != 0) | ends
    keys = lines.ticks.astype(np.int64) + (line.astype(np.int64) << TICK_BITS + 1)[..., None]
    places, real, (bends, jumps) = sum_by_key(
        keys.ravel(), wanted.ravel(), bends.ravel(), jumps.ravel()
    )

    xs = lines.ticks.ravel()[places] / TICKS
    line = xp.where(real, line.ravel()[places // knots], count)
    firsts = xp.searchsorted(line, xp.arange(count + 1))
    climbs = xp.maximum(_running_sums(bends, line, firsts), 0) * _runs(xs, line)
    steps = xp.stack([xp.roll(climbs, 1), jumps], axis=1)
    # Summed apart, so that a jump to a far code does not swallow the small steps of any line.
    coarse, lines_twice = xp.rint(steps.ravel() * _COARSE) / _COARSE, xp.repeat(line, 2)
    heights = _running_sums(coarse, lines_twice, 2 * firsts)
    heights += _running_sums(steps.ravel() - coarse, lines_twice, 2 * firsts)
    heights = heights.reshape(-1, 2)
    return _Curves(line, firsts, xs, heights, jumps > 0)


def _runs(xs: Values, line: Values) -> Values:
    """From each knot to the next, and 0 after the last of a line."""
    xp = namespace(xs)
    return xp.where(xp.diff(line, append=-1) == 0, xp.roll(xs, -1) - xs, 0)


def _sums_before(sums: Values, firsts: Values) -> Values:
    return namespace(sums).where(firsts > 0, sums[firsts - 1], 0)


def _running_sums(values: Values, line: Values, firsts: Values) -> Values:
    """Running sums that start again with each line."""
    sums = namespace(values).cumsum(values)
    return sums - _sums_before(sums, firsts)[line]


def _totals(values: Values, firsts: Values) -> Values:
    xp = namespace(values)
    return xp.diff(_sums_before(xp.cumsum(values), firsts))


def _moments(curves: _Curves) -> tuple[Values, Values]:
    """The mean and the variance of each line's height."""
    xp, runs = namespace(curves.xs), _runs(curves.xs, curves.line)
    start, stop = curves.heights[:, 1], xp.roll(curves.heights[:, 0], -1)
    centres, widths = (start + stop) / 2, stop - start
    means = _totals(runs * centres, curves.firsts)
    offsets = centres - xp.append(means, 0)[curves.line]
    return means, _totals(runs * (offsets**2 + widths**2 / 12), curves.firsts)


def _points_to_keep(curves: _Curves, thinned_bins: int) -> tuple[Values, Values]:
    """Places in the flattened heights, and how many each line has.

    Long lines keep points evenly along the curve, so that tails and jumps keep their share.
    """
    xp, count = namespace(curves.xs), len(curves.firsts) - 1
    line, firsts = xp.repeat(curves.line, 2), 2 * curves.firsts
    # A knot has a second point only where the line jumps.
    kept = xp.stack([curves.line < count, curves.jumps], axis=1).ravel()
    too_long = xp.append(_totals(kept, firsts) > EXACT_BINS + 1, False)
    if xp is not np or too_long.any():
        marks = xp.floor(_progress(curves) * (thinned_bins - 1))
        moves = xp.diff(marks, prepend=-1.0)
        at_end = (xp.diff(line, prepend=-1) != 0) | (xp.diff(line, append=-1) != 0)
        # Both ends of a long step are kept: the marks that it skips make room for that.
        marked = (moves > 0) | (xp.roll(moves, -1) > 1) | at_end
        kept = xp.where(too_long[line], marked, kept)
    most = min(len(kept), count * (EXACT_BINS + 1))
    return positions_of(kept, most), _totals(kept, firsts)


def _progress(curves: _Curves) -> Values:
    """How far along its line each point is, from 0 to 1, with the tails stretched."""
    xp = namespace(curves.xs)
    along = xp.arcsin(xp.sqrt(curves.xs))[:, None] + curves.heights.clip(0, 1)
    return (along / (np.pi / 2 + 1)).ravel()
