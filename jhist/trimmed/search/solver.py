"""The search for the best solution of many problems at once.

Rounds explore on a sample of rows, until each problem has gone long enough without gain. Its best
solutions then converge on all rows, where clusters may be swapped for better ones. The host steers
from two numbers a start.
"""

from contextlib import nullcontext
from typing import NamedTuple

import numpy as np

from jhist._device import memory
from jhist._device.chunks import round_up
from jhist._device.devices import on_cpu
from jhist._device.draws import Draws
from jhist._device.primitives import Values, choose, pick, put
from jhist._device.programs import portable
from jhist._device.progress import Progress
from jhist._device.threads import one_blas_thread
from jhist._device.transfer import fetch, filled
from jhist.trimmed.concentration import FIRST_THRESHOLD
from jhist.trimmed.families import Model
from jhist.trimmed.parameters import Moments, Start
from jhist.trimmed.search.data import Data
from jhist.trimmed.search.effort import MANY_CLUSTERS, Effort, effort_for
from jhist.trimmed.search.finishing import Finisher
from jhist.trimmed.search.layouts import (
    float32_resolves,
    lifting_resolves,
    runner_on_all,
    runner_on_sample,
    suits_float32,
)
from jhist.trimmed.search.neighbourhoods import Pool, pool_of
from jhist.trimmed.search.proposals import Proposer
from jhist.trimmed.search.rounds import ELITE, Cells, play_round
from jhist.trimmed.search.runner import for_launches
from jhist.trimmed.search.swaps import Swapped, Swapper

# A sample can hold more outliers than its share, and one kept by force would ruin every solution.
# So it keeps this many standard errors fewer rows; a lone problem also tries a few more.
_SAMPLE_SHIFTS = np.array([-4, 2])
_EASY_AGREEMENT = 1 / 8  # when this share of fresh starts agree, little is likely to be hidden
_FINALISTS = 2  # from each cell
_CLOSE = 0.02  # for each row kept: about what a cluster that the sample barely holds is worth
_POLISH_NUMBERS, _LEAST_POLISH, _MOST_POLISH = 1_500_000, 4, 12
_MOST_POLISHINGS, _FEW_ROWS_PER_COLUMN = 4, 5
_COPIES = 4  # of each start, as it is proposed, packed, stepped and unpacked
_ROUGH_TOL = 1e-4  # many clusters settle slowly, and need not while some will still be swapped


class Settings(NamedTuple):
    """Where a search only has to rank problems, it may have `most_rounds` and no `swaps`."""

    n_init: int = 0
    max_iter: int = 300
    tol: float = 1e-9
    most_rounds: int | None = None
    swaps: bool = True


class Search:
    def __init__(
        self,
        data: Data,
        sample: Data,
        model: Model,
        cells: Cells,
        settings: Settings,
        rng: np.random.Generator,
        least_slots: int = 1,
    ) -> None:
        """Searches with the same `least_slots` for clusters share their programs."""
        self.data, self.sample, self.model = data, sample, model
        self.cells, self.settings, self.rng = cells, settings, rng
        self.k = max(int(cells.problem.n_clusters.max()), least_slots)
        self.sampled = sample.n < data.n
        self.lone = len(cells.table) == 1
        self.rough = self._plays_rounds and suits_float32(data, sample, model, self.k)
        self.on_sample = runner_on_sample(
            sample, model, self.k, np.float32 if self.rough else float
        )
        self.on_all = self.on_sample
        if not self._rounds_are_exact:
            # Starts that share a launch share the reading of the rows, but also their core.
            many = (self.sampled and self._polishes) or not self.lone
            self.on_all = runner_on_all(data, model, self.k, 2 if many else 1)
        self.packing = self.on_all.plan.starts
        self.seeds: Values | None = None
        starts = ELITE + self._effort(len(cells.table)).width if self._plays_rounds else _FINALISTS
        memory.require_memory(
            8 * _COPIES * len(cells.table) * starts * self.packing.width,
            memory.device_memory(),
            f"A search for {self.k} clusters in {data.p:,} columns",
            "Use fewer of either, a smaller grid, or constraint='diagonal'.",
        )

    def solve_from(self, seeds: Moments) -> Swapped:
        """As `solve`, with a start for each cell that joins the search. It is for small tables."""
        onward = self.solve(seeds).best
        self.seeds = self.packing.pack(onward)
        found = self.solve().best
        return Swapped(choose(onward.objective > found.objective, onward, found), None)

    def solve(self, given: Moments | None = None) -> Swapped:
        """The best solution of each cell, or where its `given` start leads.

        Where the quick arithmetic proves too coarse for the solution, the search is run again.
        """
        # BLAS's own threads would fight with ours.
        with one_blas_thread if on_cpu() else nullcontext():
            found = self._solve(given)
            if self.on_sample.plan.lifted and not lifting_resolves(found.best, self.model.family):
                self.on_sample, self.on_all = self.on_sample.centred(), self.on_all.centred()
                self._leave_float32()
                found = self._solve(given)
        return found

    @property
    def finisher(self) -> Finisher:
        return Finisher(self.data, self.on_all, self.cells, self.settings.max_iter)

    def _solve(self, given: Moments | None) -> Swapped:
        finisher, tol, family = self.finisher, self.settings.tol, self.model.family
        if given is not None:
            best = finisher.converge(finisher.packed(given, 0.0), tol)
            if family.empty_cost >= 0 or best.moments.counts.all():
                return Swapped(best, None)
            return Swapper(finisher, 1, self.rng).improve(best, tol, hope=0)
        # A generator of its own, since processes draw according to their numbers of rows.
        pool = pool_of(self.sample, family, np.random.default_rng(self.rng.integers(2**63)))
        finalists = self._finalists(pool) if self._plays_rounds else self._fresh(pool)
        first_tol = max(tol, _ROUGH_TOL) if self.k > MANY_CLUSTERS else tol
        exact = self.packing.unpack(fetch(finalists)) if self._rounds_are_exact else None
        if exact is not None and self._settled(exact, first_tol):
            best = exact
        else:
            best = finisher.converge(finalists, first_tol)
        if self._left_float32(best):
            return self._solve(given)
        if not self.settings.swaps:
            return Swapped(best, None)
        swapper = Swapper(finisher, len(finalists) // len(self.cells.table), self.rng)
        # A grid has many cells with spare clusters, where hopeful swaps cost much and gain little.
        found = swapper.improve(best, first_tol, family.swap_hope if self.lone else 1.0)
        if first_tol > tol and not self._settled(found.best, tol):
            return Swapped(finisher.converge(self.packing.pack(found.best), tol), None)
        # Rounds on all rows have shaken their best solution enough.
        unshaken = self.sampled or self.data.gaps or found.best.objective[0] > best.objective[0]
        return self._polished(pool, found) if unshaken and self._polishes else found

    def _settled(self, best: Start, tol: float) -> bool:
        return bool((best.gain <= tol * self.cells.problem.n_kept).all())

    def _left_float32(self, best: Start) -> bool:
        """Go over to float64 if these solutions need it."""
        if not self.rough or float32_resolves(best, self.model.family):
            return False
        self._leave_float32()
        return True

    def _leave_float32(self) -> None:
        if self.rough:
            rows = runner_on_sample(self.sample, self.model, self.k, float).rows
            self.rough, self.on_sample = False, self.on_sample._replace(rows=rows)

    def _effort(self, cells: int) -> Effort:
        sizes = self.data.n, self.sample.n, self.data.p, self.k
        effort, most = effort_for(*sizes, self.model.family, cells), self.settings.most_rounds
        return effort if most is None else effort._replace(most_rounds=most)

    @property
    def _plays_rounds(self) -> bool:
        """A lone problem with very many clusters is left to swaps."""
        return not self.lone or self.settings.n_init > 0 or self._effort(1).most_rounds > 0

    @property
    def _rounds_are_exact(self) -> bool:
        return self._plays_rounds and not (self.sampled or self.rough or self.data.gaps)

    def _proposer(self, pool: Pool) -> Proposer:
        return Proposer(pool, self.model.family, Draws(int(self.rng.integers(2**63))))

    def _fresh(self, pool: Pool) -> Values:
        first = np.zeros(_FINALISTS, int)
        starts = self._proposer(pool).fresh(first, first + self.k, self.k)
        return self.finisher.packed(starts, FIRST_THRESHOLD)

    def _finalists(self, pool: Pool) -> Values:
        """Packed solutions that are worth running on all rows, the same number for each cell."""
        cells, count = self.cells, len(self.cells.table)
        if not self.sampled:
            return _chosen(self._explore(pool, cells), np.arange(count), np.zeros(count, int))
        share = cells.problem.n_kept / self.data.n
        error = np.sqrt(share * (1 - share) * (1 / self.sample.n - 1 / self.data.n))
        shares = share + error * (_SAMPLE_SHIFTS if self.lone else _SAMPLE_SHIFTS[0])
        n_kept = np.clip(shares * self.sample.n, self.k, self.sample.n).astype(int)
        if self.lone:
            cells = pick(cells, [0, 0])._replace(neighbours=np.array([[1], [0]]))
        population = self._explore(
            pool, cells._replace(problem=cells.problem._replace(n_kept=n_kept))
        )
        # A GPU takes as many as will be polished, so that one program serves both.
        each = _FINALISTS if on_cpu() else max(self._polishes // len(n_kept), _FINALISTS)
        cell, rank = np.divmod(np.arange(len(n_kept) * each), each)
        if self.lone and on_cpu():
            # A CPU pays for each one, and leaves out those that are far behind.
            objective = self.packing.unpack(population).objective
            close = objective[cell, rank] >= objective[cell, 0] - _CLOSE * n_kept[cell]
            cell, rank = cell[close], rank[close]
        return _chosen(population, cell, rank)

    def _explore(self, pool: Pool, cells: Cells) -> Values:
        """Play rounds on the sample, and return the population."""
        (rows, plan), count = self.on_sample, len(cells.table)
        effort = self._effort(count)
        least_rounds = -(-self.settings.n_init // effort.width)
        population = filled((count, ELITE + effort.width, self.packing.width), 0.0)
        population, *constants = for_launches((population, pool, cells))
        best, last_gain = np.full(count, -np.inf), np.zeros(count)
        going = np.ones(count, bool)
        with Progress("searching") as progress:
            for number in range(1, max(least_rounds, effort.most_rounds, 1) + 1):
                # A GPU keeps every cell in the round: fewer would need another program.
                active = np.flatnonzero(going) if on_cpu() else np.arange(count)
                numbers = np.array([number, self.rng.integers(2**52), self.settings.tol])
                population, report = play_round(rows, *constants, population, active, numbers, plan)
                objectives, agreement = np.asarray(fetch(report))
                gained = objectives > best[active] + effort.notable * cells.problem.n_kept[active]
                best[active], last_gain[active[gained]] = objectives, number
                if number == 1:
                    if self.rough and self._left_float32(self._leaders(population)):
                        return self._explore(pool, cells)
                    easy = agreement >= _EASY_AGREEMENT
                    last_gain[easy] = 0
                    if self.seeds is not None:
                        population = _among_elite(population, self.seeds)
                going &= number < np.maximum(effort.rounds(easy, last_gain), least_rounds)
                progress.advance()
                # A lone problem's second cell is a precaution, and stops with the first.
                if not going[: len(self.cells.table)].any():
                    break
        return population

    def _leaders(self, population: Values) -> Start:
        return self.packing.unpack(fetch(_chosen(population, np.arange(len(population)), 0)))

    @property
    def _polishes(self) -> int:
        """A sample cannot rank optima a few rows apart, so shake on all rows if that is cheap."""
        tries = min(_POLISH_NUMBERS // (self.data.n * self.data.p), _MOST_POLISH)
        suits = self.lone and self.k <= MANY_CLUSTERS
        return round_up(tries, 2) if suits and tries >= _LEAST_POLISH else 0

    def _polished(self, pool: Pool, found: Swapped) -> Swapped:
        finisher, tol, first = self.finisher, self.settings.tol, np.zeros(self._polishes, int)
        for _ in range(_MOST_POLISHINGS):
            best = found.best
            with np.errstate(all="ignore"):
                shaken = self._proposer(pool).shaken(pick(best.moments, first), first)
            rival = finisher.converge(finisher.packed(shaken, best.threshold), tol)
            if rival.objective[0] > best.objective[0] + tol * self.cells.problem.n_kept[0]:
                found = Swapped(rival, None)
            # A cluster of few rows for its columns has many optima, each a row or two apart.
            sizes = found.best.moments.counts
            if sizes[sizes > 0].min(initial=np.inf) > _FEW_ROWS_PER_COLUMN * self.data.p:
                break
        return found


@portable()
def _among_elite(population: Values, seeds: Values) -> Values:
    """The next round ranks them."""
    return put(population, np.s_[:, ELITE - 1], seeds)


@portable()
def _chosen(starts: Values, cell: Values, rank: Values | int) -> Values:
    return starts[cell, rank]
