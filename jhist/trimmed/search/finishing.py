"""Running a few starts of each cell on all rows, until they settle or fall behind."""

import numpy as np

from jhist._device.chunks import pad_rows, round_up, take_rows
from jhist._device.devices import on_cpu
from jhist._device.primitives import Values, namespace, put
from jhist._device.programs import fused
from jhist._device.progress import Progress
from jhist._device.transfer import fetch
from jhist.trimmed.concentration import Assignment, Rows
from jhist.trimmed.parameters import Moments, Start
from jhist.trimmed.search.data import Data
from jhist.trimmed.search.effort import step_cost
from jhist.trimmed.search.rounds import Cells, Starts, requests_for
from jhist.trimmed.search.runner import Plan, Runner, for_launches, run_starts

_HOPE = 30  # a start goes on if this many more gains like its last would put it first
# Steps in one launch: few, so that losers are dropped and an interrupt is felt.
_BURST_NUMBERS, _LEAST_BURST, _MOST_BURST = 2e7, 2, 8
_FIRST_TRIAL_BURST = 3  # after which most trials have plainly failed
_GPU_SHRINKING = 4  # a GPU's batch shrinks by this factor, since each size is another program
_GPU_LEAST_BATCH = 16


class Finisher:
    def __init__(self, data: Data, runner: Runner, cells: Cells, max_iter: int) -> None:
        self.data, self.runner, self.cells, self.max_iter = data, runner, cells, max_iter
        self.lone, self.packing = len(cells.table) == 1, runner.plan.starts
        self.step_cost = step_cost(data.n, data.p, runner.plan.k, runner.plan.model.family)

    def packed(self, moments: Moments, threshold: Values | float) -> Values:
        """Starts that have taken no step."""
        blank = self.packing.unpack(np.zeros((len(moments.counts), self.packing.width)))
        objective, threshold = blank.objective - np.inf, blank.threshold + threshold
        return self.packing.pack(
            blank._replace(moments=moments, objective=objective, threshold=threshold)
        )

    def assignment(self, best: Start) -> Assignment:
        """This process's rows under a lone problem's solution."""
        return self.runner.assign(self.packing.pack(best)[0], self.cells.problem.n_kept[0])

    def converge(
        self,
        starts: Values,
        tol: float,
        going: np.ndarray | None = None,
        to_beat: Values | None = None,
    ) -> Start:
        """Run packed starts, equally many for each cell, and return each cell's best.

        Only those that are `going` run, and only while they may reach their cell's `to_beat`.
        """
        (rows, plan), count = self.runner, len(self.cells.table)
        each = len(starts) // count
        cell, taken = np.repeat(np.arange(count), each), 0
        state, cells = for_launches((starts, self.cells))
        going = entered = np.ones(len(cell), bool) if going is None else going
        burst = self._burst if to_beat is None else min(self._burst, _FIRST_TRIAL_BURST)
        with Progress("converging") as progress:
            while going.any() and taken < self.max_iter:
                slots = self._slots(np.flatnonzero(going), cell)
                numbers = np.array([taken, min(taken + burst, self.max_iter), tol])
                state, report = _step_on(rows, cells, state, slots, numbers, plan)
                objective, gain = np.asarray(fetch(report))
                leader = objective.reshape(count, each).max(axis=1)
                leader = leader if to_beat is None else np.maximum(leader, to_beat)
                # With gaps a leader can fall back, so a start that was dropped may go on again.
                going = entered & (gain > tol * self.cells.problem.n_kept[cell])
                going &= objective + _HOPE * gain >= leader[cell]
                if to_beat is not None and not self.lone:
                    # A grid can afford only the trials that lead at once.
                    going &= objective >= leader[cell]
                taken, burst = taken + burst, self._burst
                progress.advance()
        winners = each * np.arange(count) + objective.reshape(count, each).argmax(axis=1)
        return self.packing.unpack(fetch(take_rows(state, winners)))

    def _slots(self, going: np.ndarray, cell: np.ndarray) -> np.ndarray:
        """The starts in whole jobs of one table, with copies where they fall short."""
        per_job, tables = self.runner.plan.starts_per_job, self.cells.table[cell[going]]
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
        return int(np.clip(affordable, _LEAST_BURST, _MOST_BURST))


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
