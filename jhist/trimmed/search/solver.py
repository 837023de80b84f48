"""The search for the best solution of many problems at once.

Rounds explore on a sample of rows, until each problem has gone long enough without gain. Its best
solutions then converge on all rows. The host steers from two numbers a start.
"""

from contextlib import nullcontext
from typing import NamedTuple, TypeVar

import numpy as np
from threadpoolctl import threadpool_limits

from jhist._device.chunks import pad_rows, round_up
from jhist._device.devices import on_cpu
from jhist._device.draws import Draws
from jhist._device.primitives import Values, namespace, pick, put
from jhist._device.programs import fused, portable
from jhist._device.progress import Progress
from jhist._device.sharding import replicate
from jhist._device.transfer import fetch, filled
from jhist.trimmed.concentration import Rows
from jhist.trimmed.families import Model
from jhist.trimmed.parameters import Moments, Start
from jhist.trimmed.search.data import Data
from jhist.trimmed.search.effort import effort_for
from jhist.trimmed.search.layouts import (
    float32_resolves,
    lifting_resolves,
    runner_on_all,
    runner_on_sample,
    suits_float32,
)
from jhist.trimmed.search.neighbourhoods import Pool, pool_of
from jhist.trimmed.search.proposals import Proposer
from jhist.trimmed.search.rounds import ELITE, Cells, Starts, play_round, requests_for
from jhist.trimmed.search.runner import Plan, run_starts

Tree = TypeVar("Tree")

_THREADED_LAPACK = 32  # columns from which LAPACK starts threads that would fight with ours
# A sample can hold more outliers than its share, and one kept by force would ruin every solution.
# So it keeps this many standard errors fewer rows; a lone problem also tries a few more.
_SAMPLE_SHIFTS = np.array([-4, 2])
_EASY_AGREEMENT = 1 / 8  # when this share of fresh starts agree, little is likely to be hidden
_FINALISTS = 2  # from each cell
_CLOSE = 0.02  # for each row kept: about what a cluster that the sample barely holds is worth
_HOPE = 30  # a finalist goes on if this many more gains like its last would put it first
# Steps in one launch: few, so that losers are dropped and an interrupt is felt.
_BURST_NUMBERS, _LEAST_BURST, _MOST_BURST, _MOST_SMALL_BURST = 2e7, 2, 8, 50
_POLISH_NUMBERS, _LEAST_POLISH, _MOST_POLISH = 1_500_000, 4, 12
_GPU_SHRINKING = 4  # a GPU's batch shrinks by this factor, since each size is another program
_GPU_LEAST_BATCH = 16


class Settings(NamedTuple):
    n_init: int = 0
    max_iter: int = 300
    tol: float = 1e-9


def _for_launches(tree: Tree) -> Tree:
    """A CPU steers in NumPy, and a GPU wants what every launch reads on the device."""
    return tree if on_cpu() else replicate(tree)


class Search:
    def __init__(
        self,
        data: Data,
        sample: Data,
        model: Model,
        cells: Cells,
        settings: Settings,
        rng: np.random.Generator,
    ) -> None:
        self.data, self.sample, self.model = data, sample, model
        self.cells, self.settings, self.rng = cells, settings, rng
        self.k, self.sampled = int(cells.problem.n_clusters.max()), sample.n < data.n
        self.lone = len(cells.table) == 1
        self.rough = suits_float32(data, sample, model, self.k)
        self.on_sample = runner_on_sample(
            sample, model, self.k, np.float32 if self.rough else float
        )
        self.on_all = self.on_sample
        if self.sampled or self.rough:
            # Starts that share a launch share the reading of the rows, but also their core.
            many = self._polishes or not self.lone
            self.on_all = runner_on_all(data, model, self.k, 2 if many else 1)
        self.packing = self.on_all.plan.starts

    def solve(self, given: Moments | None = None) -> Start:
        """The best solution of each cell, or where its `given` start leads.

        Where the quick arithmetic proves too coarse for the solution, the search is run again.
        """
        threaded = self.data.p > _THREADED_LAPACK and on_cpu()
        with threadpool_limits(1, "blas") if threaded else nullcontext():
            best = self._solve(given)
            if given is None and self._left_float32(best):
                best = self._solve(given)
            if self.on_sample.plan.lifted and not lifting_resolves(best, self.model.family):
                self.on_sample, self.on_all = self.on_sample.centred(), self.on_all.centred()
                best = self._solve(given)
        return best

    def _solve(self, given: Moments | None) -> Start:
        if given is not None:
            return self._converge(self._packed(given, 0.0))
        # A generator of its own, since processes draw according to their numbers of rows.
        local_rng = np.random.default_rng(self.rng.integers(2**63))
        pool = pool_of(self.sample, self.model.family, local_rng)
        finalists = self._finalists(pool)
        if not (self.sampled or self.rough):
            best = self.packing.unpack(fetch(finalists))
            if (best.gain <= self.settings.tol * self.cells.problem.n_kept).all():
                return best
        return self._polished(pool, self._converge(finalists))

    def _packed(self, moments: Moments, threshold: float) -> Values:
        """Starts that have taken no step."""
        blank = self.packing.unpack(np.zeros((len(moments.counts), self.packing.width)))
        return self.packing.pack(
            blank._replace(moments=moments, threshold=blank.threshold + threshold)
        )

    def _left_float32(self, best: Start) -> bool:
        """Go over to float64 if these solutions need it."""
        if not self.rough or float32_resolves(best, self.model.family):
            return False
        self.rough, self.on_sample = False, runner_on_sample(self.sample, self.model, self.k, float)
        return True

    def _fetched(self, starts: Values, *index: np.ndarray | int) -> Start:
        return self.packing.unpack(fetch(_chosen(starts, *index)))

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
        effort = effort_for(self.data.n, self.sample.n, plan.p, self.k, self.model.family, count)
        least_rounds = -(-self.settings.n_init // effort.width)
        population = filled((count, ELITE + effort.width, self.packing.width), 0.0)
        population, *constants = _for_launches((population, pool, cells))
        best, last_gain = np.full(count, -np.inf), np.zeros(count)
        going = np.ones(count, bool)
        with Progress("searching") as progress:
            for number in range(1, max(least_rounds, effort.most_rounds) + 1):
                # A GPU keeps every cell in the round: fewer would need another program.
                active = np.flatnonzero(going) if on_cpu() else np.arange(count)
                numbers = np.array([number, self.rng.integers(2**52), self.settings.tol])
                population, report = play_round(rows, *constants, population, active, numbers, plan)
                objectives, agreement = np.asarray(fetch(report))
                gained = objectives > best[active] + effort.notable * cells.problem.n_kept[active]
                best[active], last_gain[active[gained]] = objectives, number
                if number == 1:
                    if self.rough and self._left_float32(self._fetched(population, active, 0)):
                        return self._explore(pool, cells)
                    easy = agreement >= _EASY_AGREEMENT
                    last_gain[easy] = 0
                going &= number < np.maximum(effort.rounds(easy, last_gain), least_rounds)
                progress.advance()
                # A lone problem's second cell is a precaution, and stops with the first.
                if not going[: len(self.cells.table)].any():
                    break
        return population

    def _converge(self, finalists: Values) -> Start:
        """Run packed starts on all rows, equally many for each cell, and return its best."""
        (rows, plan), count, (_, max_iter, tol) = self.on_all, len(self.cells.table), self.settings
        each = len(finalists) // count
        cell = np.repeat(np.arange(count), each)
        burst = self._burst
        state, cells = _for_launches((finalists, self.cells))
        going = np.ones(len(cell), bool)
        with Progress("converging") as progress:
            for taken in range(0, max_iter, burst):
                slots = self._slots(np.flatnonzero(going), cell)
                numbers = np.array([taken, min(taken + burst, max_iter), tol])
                state, report = _step_on(rows, cells, state, slots, numbers, plan)
                objective, gain = np.asarray(fetch(report))
                leader = objective.reshape(count, each).max(axis=1)[cell]
                going &= gain > tol * self.cells.problem.n_kept[cell]
                going &= objective + _HOPE * gain >= leader
                progress.advance()
                if not going.any():
                    break
        winners = each * np.arange(count) + objective.reshape(count, each).argmax(axis=1)
        return self._fetched(state, winners)

    def _slots(self, going: np.ndarray, cell: np.ndarray) -> np.ndarray:
        """The starts in whole jobs of one table, with copies where they fall short."""
        per_job, tables = self.on_all.plan.starts_per_job, self.cells.table[cell[going]]
        groups = np.split(going, np.flatnonzero(np.diff(tables)) + 1)
        slots = np.concatenate([pad_rows(group, round_up(len(group), per_job)) for group in groups])
        if on_cpu():
            return slots
        size = round_up(len(cell) // len(self.data.tables), per_job) * len(self.data.tables)
        while size // _GPU_SHRINKING >= max(len(slots), _GPU_LEAST_BATCH):
            size = round_up(size // _GPU_SHRINKING, per_job)
        return np.asarray(pad_rows(slots, size))

    @property
    def _burst(self) -> int:
        affordable = _BURST_NUMBERS // (self.data.n * self.data.p) if on_cpu() else _MOST_BURST
        most = _MOST_BURST if self.sampled else _MOST_SMALL_BURST
        return int(np.clip(affordable, _LEAST_BURST, most))

    @property
    def _polishes(self) -> int:
        """A sample cannot rank optima a few rows apart, so shake on all rows if that is cheap."""
        tries = min(_POLISH_NUMBERS // (self.data.n * self.data.p), _MOST_POLISH)
        return round_up(tries, 2) if self.sampled and self.lone and tries >= _LEAST_POLISH else 0

    def _polished(self, pool: Pool, best: Start) -> Start:
        if not self._polishes:
            return best
        proposer = Proposer(pool, self.model.family, Draws(int(self.rng.integers(2**63))))
        first = np.zeros(self._polishes, int)
        with np.errstate(all="ignore"):
            shaken = proposer.shaken(pick(best.moments, first), first)
        found = self._converge(self._packed(shaken, float(best.threshold[0])))
        return found if found.objective[0] > best.objective[0] else best


@portable()
def _chosen(starts: Values, *index: Values) -> Values:
    return starts[index]


@fused("plan", thin_products=True)
def _step_on(
    rows: Rows, cells: Cells, state: Values, slots: Values, numbers: Values, plan: Plan
) -> tuple[Values, Values]:
    """Step some of the packed starts, and report the objective and the gain of all.

    `numbers` holds the steps that they have taken, the most that they may, and the tolerance.
    """
    xp, (taken, max_steps, tol) = namespace(), numbers
    own, cell = plan.starts.unpack(state[slots]), slots // (len(state) // len(cells.table))
    # An objective from the sample says nothing of all rows.
    starts = Starts(own.moments, xp.where(taken > 0, own.objective, -np.inf), own.threshold)
    found = run_starts(rows, plan, requests_for(starts, cells, cell, taken, max_steps, tol))
    state = put(state, slots, found)
    now = plan.starts.unpack(state)
    return state, xp.stack([now.objective, now.gain])
