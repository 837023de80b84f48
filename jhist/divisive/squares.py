"""Squared dissimilarities between sets of units, tile by tile, and the cut gains they give."""

import math
import threading
from collections.abc import Callable
from typing import Any

import numpy as np

from jhist._runtime.devices import current_mesh
from jhist._runtime.precision import program
from jhist._runtime.tiling import bucket, pad_rows, round_up, run_all, slices
from jhist.divisive.cuts import side_weights, sums_before
from jhist.histograms import Histograms
from jhist.metrics.comparison import Comparison, require_finite

Visit = Callable[[slice, slice, Any], None]

_sums_program = program(sums_before)


_SMALL_SIDE = 64


def _side(largest: int, rows: np.ndarray, columns: np.ndarray | None) -> int:
    """The cheaper of two tile sizes: small clusters need no large tiles, nor a program each."""
    lengths = len(rows), len(rows if columns is None else columns)
    small = round_up(min(_SMALL_SIDE, largest), current_mesh().size)
    areas = [math.prod(round_up(n, side) for n in lengths) for side in (small, largest)]
    return small if 4 * areas[0] < areas[1] else largest


class MeasuredSquares:
    """Computed from histograms when asked for."""

    def __init__(self, h: Histograms, comparison: Comparison) -> None:
        self.h, self.comparison, self.largest = h, comparison, comparison.tile_size(h)

    def sweep(self, rows: np.ndarray, columns: np.ndarray | None, visit: Visit) -> None:
        """As `Comparison.sweep`, over unit numbers."""
        others, side = (
            None if columns is None else self.h[columns],
            _side(self.largest, rows, columns),
        )
        self.comparison.sweep(self.h[rows], others, visit, "squared", side)

    def of_variable(self, j: int) -> "MeasuredSquares":
        return MeasuredSquares(self.h[:, j], self.comparison.of_variable(j))


class GivenSquares:
    """Read from the caller's matrix."""

    def __init__(self, d: np.ndarray) -> None:
        self.d, self.largest = d, min(bucket(len(d)), 512)

    def sweep(self, rows: np.ndarray, columns: np.ndarray | None, visit: Visit) -> None:
        others, side = rows if columns is None else columns, _side(self.largest, rows, columns)

        def sweep_band(band: slice) -> None:
            for part in slices(len(others), side)[band.start // side if columns is None else 0 :]:
                padded = pad_rows(rows[band], side), pad_rows(others[part], side)
                visit(band, part, self.d[np.ix_(*padded)] ** 2)

        run_all(sweep_band, slices(len(rows), side))


Squares = MeasuredSquares | GivenSquares


def pair_sums(squares: Squares, groups: list[np.ndarray], weights: np.ndarray) -> np.ndarray:
    """Σ g_u g_v d(u, v)² for u in one group and v in another, (k, k)."""
    units = np.concatenate(groups)
    group, g = np.repeat(np.arange(len(groups)), list(map(len, groups))), weights[units]
    parts = []

    def add(rows: slice, columns: slice, tile: Any) -> None:
        values = np.asarray(tile)[: len(g[rows]), : len(g[columns])] * g[rows, None] * g[columns]
        starts = [np.flatnonzero(np.diff(group[side], prepend=-1)) for side in (rows, columns)]
        sums = np.add.reduceat(np.add.reduceat(values, starts[1], axis=1), starts[0], axis=0)
        cells = np.ix_(group[rows][starts[0]], group[columns][starts[1]])
        parts.append(((rows.start, columns.start), cells, sums / 2 if rows == columns else sums))

    squares.sweep(units, None, add)
    total = np.zeros((len(groups), len(groups)))
    for _, cells, sums in sorted(parts, key=lambda part: part[0]):
        total[cells] += sums
    return total + total.T


class TileCuts:
    """Gains under any measure, from each unit's sum over its cluster's units ranked before it."""

    def __init__(self, squares: Squares, weights: np.ndarray, orders: np.ndarray) -> None:
        self.squares, self.weights = squares, weights
        self.ranks = np.zeros((len(orders), len(weights)), np.int32)
        np.put_along_axis(self.ranks, orders, np.arange(orders.shape[1]), axis=1)
        self.sums = np.zeros((len(orders) + 1, len(weights)))
        self._exact_totals = np.zeros(len(weights))

    def _sums(self, rows: np.ndarray, columns: np.ndarray | None) -> np.ndarray:
        others, lock = rows if columns is None else columns, threading.Lock()
        sums = np.zeros((len(self.sums), len(rows)))

        def add(band: slice, part: slice, tile: Any) -> None:
            units, side = (rows[band], others[part]), len(tile)
            ranks = tuple(self.ranks[:, pad_rows(some, side)] for some in units)
            weights = tuple(pad_rows(self.weights[some], side, fill=0) for some in units)
            to_rows, to_columns = map(np.asarray, _sums_program(tile, ranks, weights))
            with lock:
                sums[:, band] += to_rows[:, : len(units[0])]
                if columns is None and band != part:
                    sums[:, part] += to_columns[:, : len(units[1])]

        self.squares.sweep(rows, columns, add)
        require_finite(sums)
        return sums

    def enter(self, members: np.ndarray) -> None:
        """Make these units a cluster."""
        self.sums[:, members] = self._sums(members, None)
        self._exact_totals[members] = self.sums[-1, members]

    def divide(self, left: np.ndarray, right: np.ndarray) -> None:
        small, large = sorted((left, right), key=len)
        self.enter(small)
        # Taking a small side away costs fewer pairs than summing the large one again, and is
        # safe while it cancels few digits.
        if 2 * len(small) < len(large):
            self.sums[:, large] -= self._sums(large, small)
            if self.sums[-1, large].sum() > 1e-3 * self._exact_totals[large].sum():
                return
        self.enter(large)

    def gains(self, orders: np.ndarray) -> tuple[float, np.ndarray]:
        """The cluster's inertia, and the gain of each cut (c, m - 1) of its ordered units."""
        g, before = self.weights[orders], np.take_along_axis(self.sums[:-1], orders, 1)
        left, right = side_weights(g)
        inertia = g[0] @ before[0] / g[0].sum()
        within_left = side_weights(g * before)[0] / left
        within_right = side_weights(g * (self.sums[-1, orders] - before))[1] / right
        return inertia, inertia - within_left - within_right

    def own_share(self, j: int, left: np.ndarray, right: np.ndarray) -> float:
        """The share of variable j's own inertia that a cut explains."""
        assert isinstance(self.squares, MeasuredSquares)
        sums = pair_sums(self.squares.of_variable(j), [left, right], self.weights)
        sides = np.array([self.weights[left].sum(), self.weights[right].sum()])
        whole = sums.sum() / sides.sum()
        return 1 - (np.diag(sums) / sides).sum() / whole if whole else 0.0
