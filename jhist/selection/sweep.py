"""Searching for partitions over numbers of clusters, α and families of covariances at once.

Quick searches under a few shapes propose partitions, and each is priced under every shape. The
leading candidates are then searched under their own.
"""

from itertools import product
from typing import NamedTuple

import numpy as np

from jhist._device.primitives import pick, stack
from jhist._device.progress import Progress
from jhist.selection.criterion import Candidate, Judge, Shape, ranked
from jhist.selection.partitions import Partition, stacked
from jhist.trimmed.families import Model
from jhist.trimmed.parameters import Gaussians, Moments, Problem, Start
from jhist.trimmed.search.data import Data
from jhist.trimmed.search.effort import STARTS_PER_JOB, step_cost
from jhist.trimmed.search.rounds import Cells
from jhist.trimmed.search.solver import Search, Settings

# Round groups, groups of one shape, and free ones: between them they find what the others would.
_SCOUTS = Shape("spherical", 1), Shape("common", 1), Shape("eigenvalue", 12)
_ALPHAS = 0.05, 0.0, 0.25
_LEADERS, _LONE_SEARCHES = 3, 2
_LEAST_ROUNDS, _MOST_ROUNDS = 2, 16
# Budgets count the multiplications in one step of one start, over all cells and rounds. A search
# gets the first, or up to the second if its fewest rounds need that.
_BUDGET, _MOST_BUDGET = 3e7, 3e8
_FEW_COUNTS, _FEW_COUNTS_FACTOR = 2, 3  # with little to choose, each search gets more
# Partitions need only be good enough to compare.
_SCOUTING, _IMPROVING = Settings(max_iter=10, tol=1e-3), Settings(max_iter=25, tol=1e-4)


class _Cell(NamedTuple):
    shape: Shape
    k: int
    alpha: float


class Sweep:
    """`alpha` is None where it is to be estimated."""

    def __init__(
        self,
        judge: Judge,
        counts: list[int],
        shapes: list[Shape],
        alpha: float | None,
        rng: np.random.Generator,
    ) -> None:
        self.judge, self.counts, self.shapes = judge, sorted(counts), shapes
        self.alpha, self.rng, self.k = alpha, rng, max(counts)
        self.budget = _BUDGET * (_FEW_COUNTS_FACTOR if len(counts) <= _FEW_COUNTS else 1)
        self.candidates: list[Candidate] = []

    def run(self) -> list[Candidate]:
        """The best partition found for each shape and number of clusters, best first."""
        with Progress("comparing", len(_SCOUTS) + 1) as progress:
            for shape in _SCOUTS:
                self._scout(shape)
                progress.advance()
            if not self.candidates:
                return []
            self._improve(self._leaders())
            progress.advance()
            searched = set()
            for _ in range(_LONE_SEARCHES):
                leader = self.candidates[0]
                if (key := (leader.shape, leader.n_clusters)) not in searched:
                    self._improve([leader])
                searched.add(key)
        return self.candidates

    def _cost(self, shape: Shape) -> int:
        table, family = self.judge.table, shape.family
        constraining = self.k * family.constraint_cost(table.p)
        return step_cost(table.n, table.p, self.k, family) + constraining

    def _rounds(self, cost: int) -> int:
        """For a search of which one round costs so much. It may be none."""
        if cost * _LEAST_ROUNDS > _MOST_BUDGET:
            return 0
        return int(np.clip(self.budget // cost, _LEAST_ROUNDS, _MOST_ROUNDS))

    def _scout(self, shape: Shape) -> None:
        cost = self._cost(shape) * len(self.counts)
        alphas = list(_ALPHAS) if self.alpha is None else [self.alpha]
        if self.candidates and cost * len(alphas) * _LEAST_ROUNDS > self.budget:
            alphas = [self.candidates[0].partition.alpha]
        rounds = self._rounds(cost * len(alphas))
        if rounds or shape == _SCOUTS[0]:
            cells = [_Cell(shape, k, alpha) for alpha, k in product(alphas, self.counts)]
            settings = _SCOUTING._replace(
                most_rounds=max(rounds, _LEAST_ROUNDS), swaps=shape == _SCOUTS[0]
            )
            self._admit(cells, self._search(cells, settings, self.judge.table).solve().best)

    def _leaders(self) -> list[Candidate]:
        """The best in different families or numbers, and the first with a cluster less or more."""
        distinct: dict[tuple[str, int], Candidate] = {}
        for one in self.candidates:
            if len(distinct) < _LEADERS:
                distinct.setdefault((one.shape.constraint, one.n_clusters), one)
        first, leaders = self.candidates[0], [*distinct.values()]
        place = self.counts.index(first.n_clusters)
        for k in {*self.counts[max(place - 1, 0) : place + 2]} - {first.n_clusters}:
            largest = pick(first.partition.moments, np.argsort(-first.partition.moments.counts)[:k])
            resized = first.partition._replace(n_clusters=k, moments=largest)
            leaders.append(first._replace(partition=resized))
        return sorted(leaders, key=lambda one: one.n_clusters)

    def _improve(self, leaders: list[Candidate]) -> None:
        rounds = self._rounds(sum(self._cost(one.shape) for one in leaders))
        for constraint in dict.fromkeys(one.shape.constraint for one in leaders):
            own = [one for one in leaders if one.shape.constraint == constraint]
            cells = [_Cell(one.shape, one.n_clusters, one.partition.alpha) for one in own]
            settings = _IMPROVING._replace(
                n_init=rounds // 2 * STARTS_PER_JOB, most_rounds=rounds or 1
            )
            # Ending on the observed cells is far dearer, if some are missing.
            data = self.judge.sample if rounds >= _MOST_ROUNDS // 2 else self.judge.table
            search = self._search(cells, settings, data)
            starts = starts_from(own, self.k)
            self._admit(cells, (search.solve_from(starts) if rounds else search.solve(starts)).best)

    def _search(self, cells: list[_Cell], settings: Settings, data: Data) -> Search:
        """Of cells in one family. Those that are listed side by side seed each other."""
        judge, table, numbers = self.judge, self.judge.table, np.arange(len(cells))
        # Rounding must not lose a row.
        kept = [max(np.floor(table.n * (1 - alpha) + 1e-9), k) for _, k, alpha in cells]
        problems = [
            Problem(np.array(n_kept), np.array(k), judge.limits(shape), judge.blur)
            for n_kept, (shape, k, _) in zip(kept, cells, strict=True)
        ]
        neighbours = (numbers[:, None] + [-1, 1]).clip(0, len(cells) - 1)
        batch = Cells(stack(problems), 0 * numbers, neighbours)
        model = Model(cells[0].shape.constraint)
        return Search(data, table, model, batch, settings, self.rng, self.k)

    def _admit(self, cells: list[_Cell], best: Start) -> None:
        partitions = [
            partition
            for i, cell in enumerate(cells)
            if np.isfinite(float(best.objective[i]))
            for partition in self._partitions(pick(best.clusters, i), cell)
        ]
        if partitions:
            self.candidates = ranked(
                self.candidates + self.judge.candidates(partitions, self.shapes)
            )

    def _partitions(self, clusters: Gaussians, cell: _Cell) -> list[Partition]:
        """Under its own number of clusters, and under the least that holds it."""
        fixed = self.alpha is not None
        found = self.judge.partition(clusters, cell.shape.family, cell.k, cell.alpha, fixed)
        live = len(found.moments.counts)
        least = min(count for count in self.counts if count >= live)
        return [found._replace(n_clusters=k) for k in {least, cell.k}]


def starts_from(candidates: list[Candidate], k: int) -> Moments:
    """For candidates of one family."""
    moments = stacked([one.partition for one in candidates], k)
    return moments._replace(covariances=candidates[0].shape.family.stored(moments.covariances))
