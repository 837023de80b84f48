"""The monothetic search: the best yes-or-no question to ask of a cluster."""

import numpy as np

from jhist._device.chunks import pad_rows
from jhist._device.memory import device_memory
from jhist._device.primitives import Values, argsort, each, namespace, put, window
from jhist._device.programs import portable
from jhist._device.transfer import fetch, upload
from jhist.divisive.growth import NO_GAIN, Arrangement, Division, Span
from jhist.divisive.points import FIRST_TERMS, MOST_LOSS, PointCuts, WassersteinCuts, spare_places
from jhist.divisive.splinter import TIED
from jhist.divisive.squares import TileCuts
from jhist.divisive.subjects import Columns, Subject, columns_of
from jhist.divisive.tree import Question
from jhist.divisive.units import Units
from jhist.histograms import Histograms, cells
from jhist.histograms.merging import combine

_FINER = 4  # times as many coordinates are tried when a cut loses too much
_MOST_TERMS = 1024
_MOST_COORDINATE_BYTES, _COORDINATE_SHARE = 2.5e9, 1 / 8  # and of the device's memory
_COORDINATES_PER_PAIR = 3  # that cost as much as one exact distance
# Point masses make coordinates converge slowly. A finer search of more bins times coordinates than
# this, about a second's work, is not made for a loss far under the sampling error of a gain.
_QUICK_WORK, _HARMLESS_LOSS = 2e9, 5e-3
_MOST_TILED = 30_000  # units of a cluster whose pairs may all be measured instead


@portable()
def _sorted(columns: Columns, weights: Values) -> tuple[Values, Values]:
    """For each column, the units in order and each unit's tier.

    Units of no weight come last, and then spare places. Values a rounding apart share a tier.
    """
    xp, spare = namespace(weights), spare_places(len(weights)) + 1

    def of_column(column: Values) -> tuple[Values, Values]:
        order = argsort(xp.where(weights > 0, columns.values[column], np.inf))
        values, noise = columns.values[column][order], columns.noise(column, order)
        rises = xp.diff(values) > xp.maximum(noise[1:], noise[:-1])
        tiers = put(xp.zeros_like(order), order[1:], xp.cumsum(rises, dtype=np.int32))
        return xp.pad(order, (0, spare)), tiers

    return each(of_column, xp.arange(len(columns.values)))


@portable()
def _at_cut(columns: Columns, orders: Values, cut: Values) -> tuple[Values, Values]:
    """Which units go left; and on each side of the cut a value, its noise and a unit that has it.

    Among histograms of equal value that unit is the narrowest, whatever the order of the rows.
    """
    xp, (column, start, middle, stop) = namespace(orders), cut
    values, order = columns.values[column], orders[column]
    neighbours = xp.stack([order[middle - 1], order[middle]])
    nearest, noise = values[neighbours], columns.noise(column, neighbours)
    if columns.sizes is not None:
        units, _ = window(order, start, stop)
        equal = values[units] == nearest[:, None]
        neighbours = units[xp.where(equal, columns.noise(column, units), np.inf).argmin(axis=1)]
    return values <= nearest[0], xp.stack([nearest, noise, neighbours])


class QuestionSearch:
    """Sorts once. Each order then keeps every cluster's units side by side."""

    def __init__(
        self, units: Units, table: Histograms | Values, subjects: list[Subject], least: int
    ) -> None:
        self.units, self.table, self.least, self.p = units, table, least, table.shape[1]
        self.weights = units.padded_weights()
        self.subjects, self.columns = subjects, columns_of(table, subjects, len(self.weights))
        orders, self.tiers = _sorted(self.columns, self.weights)
        self.arrangement = Arrangement(orders, units.n_weighted)
        self.cuts: PointCuts | TileCuts
        if units.in_coordinates:
            self.tiers = upload(self.tiers)
            self.cuts = units.point_cuts(FIRST_TERMS)
        else:
            self.cuts = self._tile_cuts(self.arrangement.root, whole_tree=True)

    def _tile_cuts(self, cluster: Span, whole_tree: bool) -> TileCuts:
        measured = None if self.units.precomputed else self.units.measured_pairs()
        pairs = self.units.pairs(reused=whole_tree)
        return TileCuts(pairs, measured, self.weights, self.arrangement, cluster)

    def best(self, cluster: Span) -> Division:
        if cluster.size < 2:
            return Division(0.0)
        division = self._best_cut(self.cuts, cluster)
        if not isinstance(self.cuts, WassersteinCuts):
            return division
        unseen = (
            self.cuts.left_out(self.units.everyone()) if cluster == self.arrangement.root else 0
        )
        terms = self.cuts.terms

        def check() -> Division:
            # Another cluster's check may have made the coordinates finer since.
            stale = isinstance(self.cuts, WassersteinCuts) and self.cuts.terms != terms
            return self._checked(self._best_cut(self.cuts, cluster) if stale else division, cluster)

        leeway = self.cuts.beyond(self.arrangement, cluster)
        return division._replace(inertia=division.inertia + unseen, check=check, leeway=leeway)

    def _checked(self, division: Division, cluster: Span) -> Division:
        """The same cut if the coordinates hold its gain, and otherwise a better search's."""
        while division.gain and isinstance(self.cuts, WassersteinCuts):
            sides = cluster.split(division.left_size)
            loss = self.cuts.loss(self.arrangement, division.plan, *sides)
            terms = _FINER * self.cuts.terms
            room = self._has_room_for(terms)
            by_terms, by_pairs = terms * len(self.table), _COORDINATES_PER_PAIR * cluster.size**2
            dear = self._bins * (min(by_terms, by_pairs) if room else by_pairs) > _QUICK_WORK
            stuck = not room and cluster.size > _MOST_TILED
            if loss <= (_HARMLESS_LOSS if dear else MOST_LOSS) or stuck:
                return division._replace(gain=division.gain * (1 + loss))
            if not room or by_terms >= by_pairs:
                return self._best_cut(self._tile_cuts(cluster, whole_tree=False), cluster)
            self.cuts = self.units.point_cuts(terms)
            division = self._best_cut(self.cuts, cluster)
        return division

    @property
    def _bins(self) -> int:
        """Of a usual unit."""
        return (
            self.p * self.table.store.parts[0].s if isinstance(self.table, Histograms) else self.p
        )

    def _has_room_for(self, terms: int) -> bool:
        most = min(_MOST_COORDINATE_BYTES, _COORDINATE_SHARE * device_memory())
        return terms <= _MOST_TERMS and 8 * terms * len(self.table) * self.p <= most

    def _best_cut(self, cuts: PointCuts | TileCuts, cluster: Span) -> Division:
        """A division whose plan is the number of the order to cut."""
        inertia, gains, left_sizes = cuts.candidates(
            self.arrangement, self.tiers, cluster, self.least
        )
        if not gains.max() > NO_GAIN * inertia > 0:
            return Division(inertia)
        tied = np.flatnonzero(gains >= gains.max() * (1 - TIED)).tolist()
        column = tied[0]
        # A cut between two units explains all of any variable's inertia.
        if len(tied) > 1 and cluster.size > 2:
            judge = self._plain_cuts() if self.units.precomputed else cuts

            def own_share(column: int) -> float:
                sides, j = cluster.split(left_sizes[column]), self.subjects[column].variable
                return judge.own_share(self.arrangement, column, j, *sides)

            shares = np.array([own_share(column) for column in tied])
            column = tied[np.argmax(shares >= shares.max() - TIED)]
        return Division(inertia, gains[column], int(left_sizes[column]), column)

    def _plain_cuts(self) -> PointCuts:
        """A precomputed matrix has no variables, so ties go by the table's own values."""
        table = self.table
        means = table.store.means.resident if isinstance(table, Histograms) else table
        return PointCuts(pad_rows(means, len(self.weights)), np.ones(self.p), self.weights)

    def split(self, cluster: Span, division: Division, last: bool) -> Question:
        column, (left, right) = division.plan, cluster.split(division.left_size)
        cut = np.array([column, left.start, right.start, right.stop])
        goes_left, neighbours = _at_cut(self.columns, self.arrangement.orders, cut)
        self.arrangement.split(cluster, goes_left)
        if not last:
            self.cuts.split(self.arrangement, left, right)
        return self._question(column, *np.asarray(fetch(neighbours)))

    def _question(
        self, column: int, values: np.ndarray, noise: np.ndarray, units: np.ndarray
    ) -> Question:
        below, above = values
        threshold = min(below + (above - below) / 2, np.nextafter(above, below))
        j, statistic, _ = self.subjects[column]
        if isinstance(self.table, Histograms) and statistic == "mean":
            union = _mean_of_union(self.table, units.astype(int), j)
            if below + noise.max() < union < above - noise.max():
                threshold = union
        return Question(column, float(threshold), float(below), float(above))


def _mean_of_union(h: Histograms, two_units: np.ndarray, j: int) -> float:
    edges, masses = (part[:, None, j : j + 1] for part in h.cells(two_units))
    union = combine(cells.Cell(edges[0], masses[0]), cells.Cell(edges[1], masses[1]), np.maximum)
    return cells.mean(union._replace(masses=union.masses / union.masses.sum())).item()
