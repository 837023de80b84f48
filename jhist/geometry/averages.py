"""Exact averages of histograms: of their quantile functions, and of their masses.

Both average broken lines, so both are one sort of all the knots. That runs in NumPy, whose
sort is many times quicker than XLA's and whose result has a length that depends on the data.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jhist._runtime.tiling import run_all
from jhist.geometry.legendre import project
from jhist.histograms import Cell, Histograms, cells
from jhist.histograms.bins import pad_bins

EXACT_BINS, THINNED_BINS = 16_384, 1_024
"""An average of more than `EXACT_BINS` bins is handed out thinned to `THINNED_BINS`."""


def _sorted(places: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The places in order of their values, and those values.

    Sorting keys that carry their place in their last bits is several times quicker than
    `argsort`, and leaves a nearly sorted array that a merge sort finishes in one pass.
    """
    chosen, last_bits = values[places], (1 << len(values).bit_length()) - 1
    keys = (chosen - chosen.min()).view(np.int64) & ~last_bits | places
    keys.sort()
    keys &= last_bits
    nearly = values[keys]
    order = np.argsort(nearly, kind="stable")
    return keys[order], nearly[order]


def _mean_line(xs: np.ndarray, ys: np.ndarray, shares: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The weighted mean of rising lines through the points (m, s + 1), level outside them.

    Returns its points in order; a jump is two points at one x.
    """
    runs, rises = np.diff(xs), np.diff(ys)
    rises *= shares[:, None]
    # A steeper piece would swamp the running sum of slopes, and counts as a jump.
    steep = runs <= 1e-9 * (xs[:, -1:] - xs[:, :1])
    runs[steep] = np.inf
    slopes = np.divide(rises, runs, out=runs)
    bends, jumps = np.zeros((2, *xs.shape))
    bends[:, :-1] = slopes
    bends[:, 1:] -= slopes
    np.multiply(rises, steep, out=jumps[:, :-1])
    matters = (bends != 0) | (jumps != 0)
    matters[xs[:, 0].argmin(), 0] = matters[xs[:, -1].argmax(), -1] = True
    order, knots = _sorted(np.flatnonzero(matters), xs.ravel())
    firsts = np.flatnonzero(np.diff(knots, prepend=-np.inf))
    knots = knots[firsts]
    bends, jumps = (np.add.reduceat(a.ravel()[order], firsts) for a in (bends, jumps))
    steps = np.empty((len(knots), 2))
    steps[0, 0], steps[:, 1] = 0, jumps
    steps[1:, 0] = np.maximum(np.cumsum(bends)[:-1], 0) * np.diff(knots)
    distinct = np.ones(steps.shape, bool)
    distinct[:, 1] = jumps > 0
    return np.repeat(knots, 1 + distinct[:, 1]), shares @ ys[:, 0] + np.cumsum(steps[distinct])


def _points(h: Histograms, members: np.ndarray, j: int) -> tuple[np.ndarray, np.ndarray]:
    """Edges and cumulative masses (m, s + 1) of one variable."""
    levels = np.zeros((len(members), h.n_bins + 1))
    np.cumsum(h.weights[members, j], axis=1, out=levels[:, 1:])
    # Levels that differ only by rounding become one knot.
    levels *= 2.0**46 / levels[:, -1:]
    np.rint(levels, out=levels)
    levels *= 2.0**-46
    return np.broadcast_to(
        h.edges[j] if h.shared_edges else h.edges[members, j], levels.shape
    ), levels


def mean_quantile_function(h: Histograms, members: np.ndarray, j: int, shares: np.ndarray) -> Cell:
    """The exact Wasserstein barycentre of some units on one variable; `shares` sum to 1."""
    edges, levels = _points(h, members, j)
    # Empty bins at either end are no part of a quantile function.
    inside = np.count_nonzero(levels == 0, axis=1) - 1, np.count_nonzero(levels < 1, axis=1)
    low, high = (np.take_along_axis(edges, end[:, None], 1) for end in inside)
    levels, edges = _mean_line(levels, np.clip(edges, low, high), shares)
    return Cell(edges, np.diff(levels))


def _mean_distribution(h: Histograms, members: np.ndarray, j: int, shares: np.ndarray) -> Cell:
    if h.shared_edges:
        return Cell(h.edges[j], shares @ (h.weights[members, j] / h.counts[members, j, None]))
    edges, levels = _mean_line(*_points(h, members, j), shares)
    return Cell(edges, np.diff(levels))


def _thinned(cell: Cell) -> Cell:
    """Keep knots evenly along the curve, so that tails and jumps keep their share."""
    if len(cell.masses) <= EXACT_BINS:
        return cell
    edges, levels = cell.edges, np.append(0, np.cumsum(cell.masses))
    along = np.arcsin(np.sqrt(levels / levels[-1])) + (edges - edges[0]) / (edges[-1] - edges[0])
    kept = np.searchsorted(along, np.linspace(0, along[-1], THINNED_BINS + 1)[:-1])
    kept = np.unique(np.append(kept, len(along) - 1))
    return Cell(edges[kept], np.diff(levels[kept]))


class Means(NamedTuple):
    """A centre for each group, and the group's weighted sum of squared distances to it (k, p)."""

    centres: Histograms
    inertia: np.ndarray


def _table(h: Histograms, found: list[Cell]) -> Histograms:
    s, p = max(len(cell.masses) for cell in found), h.shape[1]
    edges = np.array([pad_bins(cell.edges, s + 1, "edge") for cell in found]).reshape(-1, p, s + 1)
    masses = np.array([pad_bins(cell.masses, s, "constant") for cell in found]).reshape(-1, p, s)
    return Histograms(edges, masses, None, h.variables if h.named else None, backend=h.backend)


def wasserstein_means(
    h: Histograms, groups: Sequence[np.ndarray], weights: np.ndarray | None = None
) -> Means:
    """The barycentre of each group of unit numbers, with its exact inertia."""
    unit_weights = np.ones(len(h)) if weights is None else weights
    means, variances = h.mean(), h.std() ** 2

    def one(job: tuple[np.ndarray, int]) -> tuple[Cell, float]:
        members, j = job
        total = unit_weights[members].sum()
        shares = unit_weights[members] / total
        centre = mean_quantile_function(h, members, j, shares)
        offsets = means[members, j] - shares @ means[members, j]
        beyond_position = shares @ variances[members, j] - cells.variance(centre)
        return _thinned(centre), total * (shares @ offsets**2 + max(beyond_position, 0))

    jobs = [(members, j) for members in groups for j in range(h.shape[1])]
    found, inertia = zip(*run_all(one, jobs, "barycentres"), strict=True)
    return Means(_table(h, list(found)), np.reshape(inertia, (len(groups), -1)))


def inertia_left_out(
    h: Histograms, residuals: np.ndarray, n_terms: int, weights: np.ndarray
) -> np.ndarray:
    """By variable, the table's inertia beyond its coordinates, given each cell's residual.

    That is the mean residual less the barycentre's, which a sample of a large table supplies.
    """
    present = np.flatnonzero(weights)
    sample = present[np.linspace(0, len(present) - 1, min(len(present), 4096)).astype(int)]
    centre = wasserstein_means(h[sample], [np.arange(len(sample))], weights[sample]).centres
    return np.maximum(weights @ residuals / weights.sum() - project(centre, n_terms)[1][0], 0)


def plain_averages(h: Histograms, groups: Sequence[np.ndarray], weights: np.ndarray) -> Histograms:
    """Each group's mixture: the weighted mean of its masses."""

    def one(job: tuple[np.ndarray, int]) -> Cell:
        members, j = job
        return _thinned(
            _mean_distribution(h, members, j, weights[members] / weights[members].sum())
        )

    return _table(h, run_all(one, [(members, j) for members in groups for j in range(h.shape[1])]))


def groups_of(labels: np.ndarray) -> list[np.ndarray]:
    """The unit numbers under each label that occurs, in order, without the trimmed (-1)."""
    order = np.argsort(labels, kind="stable")
    order = order[labels[order] >= 0]
    return np.split(order, np.flatnonzero(np.diff(labels[order])) + 1)
