"""The monothetic search: the best yes-or-no question to ask of a cluster."""

from typing import Any, NamedTuple

import numpy as np

from jhist._runtime.devices import host_memory
from jhist._runtime.tiling import run_all
from jhist.divisive.points import FIRST_TERMS, MOST_LOSS, PointCuts, WassersteinCuts
from jhist.divisive.splinter import TIED
from jhist.divisive.squares import TileCuts
from jhist.divisive.tree import Division, Question
from jhist.divisive.units import Units
from jhist.histograms import Histograms

_ROUNDING = 4 * np.finfo(float).eps
_MOST_TILED = 30_000


def cutting_values(table: Any, double: bool) -> np.ndarray:
    """What questions ask about, (c, n): each variable's mean, then perhaps its deviation."""
    if not isinstance(table, Histograms):
        return np.asarray(table, dtype=float).T
    return np.hstack([table.mean(), table.std()] if double else [table.mean()]).T


class _Cut(NamedTuple):
    inertia: float
    gain: float
    column: int
    left: np.ndarray
    right: np.ndarray


class QuestionSearch:
    """Sorts once. A cluster is then its units in each column's order, (c, m)."""

    def __init__(self, units: Units, table: Any, double: bool, least: int) -> None:
        self.units, self.table, self.least, self.p = units, table, least, table.shape[1]
        self.values = np.ascontiguousarray(cutting_values(table, double))
        sizes = np.abs(self.values[: self.p]) + (
            table.std().T if isinstance(table, Histograms) else 0
        )
        self.noise = np.resize(_ROUNDING * sizes, self.values.shape)
        present = np.flatnonzero(units.weights)
        self.root = np.array(
            run_all(lambda row: present[np.argsort(row[present])], list(self.values)), np.int32
        )
        self._is_left = np.zeros(len(table), bool)
        self.cuts: PointCuts | TileCuts
        if units.in_coordinates:
            self.cuts = units.point_cuts(FIRST_TERMS)
        else:
            self.cuts = TileCuts(units.squares(), units.weights, self.root)
        self.cuts.enter(self.root[0])

    def children(self, orders: np.ndarray, division: Division) -> list[np.ndarray]:
        self.cuts.divide(division.left, division.right)
        self._is_left[division.left], self._is_left[division.right] = True, False
        is_left = self._is_left[orders].ravel()
        return [
            orders.ravel().compress(side).reshape(len(orders), -1) for side in (is_left, ~is_left)
        ]

    def best(self, orders: np.ndarray) -> Division | float:
        """The cluster's best division, or just its inertia if it has none."""
        if orders.shape[1] < 2:
            return 0.0
        cut = self._best_cut(self.cuts, orders)
        while isinstance(cut, _Cut) and isinstance(self.cuts, WassersteinCuts):
            loss, m = self.cuts.loss(cut.left, cut.right), orders.shape[1]
            finer = 4 * self.cuts.terms * len(self.table)
            room = finer * self.p * 8 <= min(2.5e9, host_memory() / 8) and self.cuts.terms < 1024
            if loss <= MOST_LOSS or (not room and m > _MOST_TILED):
                cut = cut._replace(gain=cut.gain * (1 + loss))
                break
            if room and finer < 3 * m * m:
                self.cuts = self.units.point_cuts(4 * self.cuts.terms)
                cut = self._best_cut(self.cuts, orders)
                continue
            exact = TileCuts(self.units.squares(), self.units.weights, orders)
            exact.enter(orders[0])
            cut = self._best_cut(exact, orders)
            break
        if not isinstance(cut, _Cut):
            return cut
        return Division(cut.inertia, cut.gain, cut.left, cut.right, self._question(cut))

    def _best_cut(self, cuts: PointCuts | TileCuts, orders: np.ndarray) -> _Cut | float:
        inertia, gains = cuts.gains(orders)
        for row, values, noise, order in zip(gains, self.values, self.noise, orders, strict=True):
            steps = np.diff(values[order])
            close = np.flatnonzero(steps <= noise.max())
            row[close[steps[close] <= np.maximum(noise[order[close]], noise[order[close + 1]])]] = 0
        gains[:, : self.least - 1] = gains[:, max(orders.shape[1] - self.least, 0) :] = 0
        top = gains.max()
        if not top > 1e-12 * inertia > 0:
            return inertia
        tied = [
            _Cut(inertia, gains[j, i], int(j), orders[j, : i + 1], orders[j, i + 1 :])
            for j, i in zip(
                *np.divmod(np.flatnonzero(gains >= top * (1 - TIED)), gains.shape[1]), strict=True
            )
        ]
        if len(tied) == 1:
            return tied[0]
        if self.units.precomputed:
            cuts = PointCuts(
                self.values[: self.p].T[..., None], np.ones(self.p), self.units.weights
            )
        shares = np.array(
            [cuts.own_share(cut.column % self.p, cut.left, cut.right) for cut in tied]
        )
        return tied[int(np.argmax(shares >= shares.max() - TIED))]

    def _question(self, cut: _Cut) -> Question:
        values, j = self.values[cut.column], cut.column % self.p
        below, above = values[cut.left[-1]], values[cut.right[0]]
        threshold = min(below + (above - below) / 2, np.nextafter(above, below))
        if isinstance(self.table, Histograms) and cut.column < self.p:
            u, v = (
                self._neighbour(side, values, at, j)
                for side, at in ((cut.left, below), (cut.right, above))
            )
            union, margin = (
                u.union(v).mean().item(),
                self.noise[j, [cut.left[-1], cut.right[0]]].max(),
            )
            threshold = union if below + margin < union < above - margin else threshold
        return Question(cut.column, float(threshold), float(below), float(above))

    def _neighbour(self, side: np.ndarray, values: np.ndarray, at: float, j: int) -> Histograms:
        """The cell next to a cut. Among equal means the narrowest, whatever the row order."""
        equal = side[values[side] == at]
        return self.table[equal[self.noise[j, equal].argmin()], j]
