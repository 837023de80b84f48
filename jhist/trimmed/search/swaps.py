"""Swapping the clusters that a solution needs least for new ones among its worst-explained rows.

Rounds see only a sample, and change one cluster at a time. Swaps draw on the whole table, so they
find a far cluster of a few rows, and they move many clusters at once.
"""

from typing import NamedTuple

import numpy as np

from jhist._device.chunks import bucket
from jhist._device.devices import on_cpu
from jhist._device.primitives import choose, pick, put
from jhist._device.sharding import gather
from jhist.trimmed.concentration import Assignment
from jhist.trimmed.parameters import Start
from jhist.trimmed.search.finishing import Finisher
from jhist.trimmed.search.layouts import lifting_resolves
from jhist.trimmed.search.offers import Offers, offers_from
from jhist.trimmed.search.survey import survey_all, survey_one

# Rows drawn in a survey. A quick one has several from a fiftieth of the trimmed rows. A close one
# follows where some cluster is worth less than `_UNSEEN` for each row that a quick draw stands for.
_QUICK, _LEAST_QUICK, _CLOSE, _PER_CLUSTER = 512, 128, 4096, 8
_UNSEEN = 3
_BUDGET = 2e9  # multiplications in one step of all the trials that may fail
_LEAST_TRIALS = 2  # one for each of two cores
_SECOND_CHANCE = 16  # trials; a budget with room for this many allows a second round of failures
_MOST_ROUNDS, _MOST_GRID_ROUNDS = 30, 2


class Swap(NamedTuple):
    """The numbers of some newcomers, and of as many clusters that make way for them."""

    coming: np.ndarray
    leaving: np.ndarray


def _worthwhile(offers: Offers, hope: float, most: int, singles: int) -> list[Swap]:
    """For one cell, the swaps that would pay if their gains were `hope` times as large.

    First come batches, each half the size of the last, from `most` down. The best `singles` follow.
    """
    hoped, costs = hope * offers.gains[offers.gains > 0], np.asarray(offers.costs)
    cheapest = np.array([j for j in np.argsort(costs) if offers.independent[j]][: len(hoped)], int)
    size, found = min(int(np.sum(hoped[: len(cheapest)] > costs[cheapest])), most), []
    while size > 1:
        found.append(Swap(np.arange(size), cheapest[:size]))
        size //= 2
    margins = np.asarray(hoped[:, None] - costs)
    for pair in np.argsort(-margins, axis=None, kind="stable")[:singles]:
        if margins.flat[pair] > 0:
            found.append(Swap(*np.divmod([pair], len(costs))))
    return found


class Swapped(NamedTuple):
    """Each cell's solution, and for a lone problem perhaps the rows' assignment under it."""

    best: Start
    assignment: Assignment | None


class Swapper:
    """`trials` is the number of starts for each cell that the finisher is compiled for."""

    def __init__(self, finisher: Finisher, trials: int, rng: np.random.Generator) -> None:
        self.finisher, self.rng, self.lone = finisher, rng, finisher.lone
        self.data, self.cells, self.plan = finisher.data, finisher.cells, finisher.runner.plan
        affordable = int(_BUDGET // finisher.step_cost) if self.lone else 1
        self.patience = 2 if affordable >= _SECOND_CHANCE else 1
        self.trials = trials
        if on_cpu():
            per_job = self.plan.starts_per_job if self.lone else 1
            most = self.plan.model.family.swap_trials
            # A job costs the same however few of its places are filled.
            self.trials = max(int(np.clip(affordable, _LEAST_TRIALS, most)), per_job)

    def improve(self, best: Start, tol: float, hope: float) -> Swapped:
        """Try the swaps that would pay if their gains were `hope` times as large as estimated."""
        n_kept = self.cells.problem.n_kept
        most = np.full(len(n_kept), self.plan.k)
        changed = np.ones(len(n_kept), bool)
        for _ in range(_MOST_ROUNDS if self.lone else _MOST_GRID_ROUNDS):
            assignment = self.finisher.assignment(best) if self.lone else None
            offers = self._offers(best, assignment)
            waiting = {
                cell: _worthwhile(pick(offers, cell), hope, most[cell], self.patience * self.trials)
                for cell in np.flatnonzero(changed).tolist()
            }
            changed[:] = False
            while chosen := {
                cell: swaps[: self.trials] for cell, swaps in waiting.items() if swaps
            }:
                found = self._tried(best, offers, chosen, tol)
                better = found.objective > best.objective + tol * n_kept
                best, changed = choose(better, found, best), changed | better
                for cell, tried in chosen.items():
                    # Batches as large as those that failed are not tried again.
                    most[cell] = most[cell] if better[cell] else len(tried[-1].coming)
                    waiting[cell] = [] if better[cell] else waiting[cell][len(tried) :]
            if not changed.any():
                return Swapped(best, assignment)
        return Swapped(best, None)

    def _tried(
        self, best: Start, offers: Offers, chosen: dict[int, list[Swap]], tol: float
    ) -> Start:
        """Each cell's best trial."""
        starts = pick(best, np.repeat(np.arange(len(best.objective)), self.trials))
        going = np.zeros(len(starts.objective), bool)
        for cell, swaps in chosen.items():
            for trial, (coming, leaving) in enumerate(swaps, start=cell * self.trials):
                going[trial] = True
                for own, new in zip(starts.moments, offers.newcomers, strict=True):
                    put(own, (trial, leaving), new[cell, coming])
        finisher = self.finisher
        if not lifting_resolves(starts, self.plan.model.family):
            finisher = Finisher(self.data, finisher.runner.centred(), self.cells, finisher.max_iter)
        packed = finisher.packed(starts.moments, starts.threshold)
        return finisher.converge(packed, tol, going, to_beat=best.objective)

    def _offers(self, best: Start, assignment: Assignment | None) -> Offers:
        n, least = self.data.n, _PER_CLUSTER * self.plan.k
        all_rows = bucket(n, least=_LEAST_QUICK)
        quick = min(bucket(max(_QUICK if n > _CLOSE else _LEAST_QUICK, least)), _CLOSE, all_rows)
        close = min(_CLOSE, all_rows)
        if self.lone and not on_cpu():
            return self._offers_from(close, best, assignment)
        offers = self._offers_from(quick, best, assignment)
        within_reach = offers.costs.min() < offers.gains.max(initial=0) + _UNSEEN * n / quick
        if self.lone and close > 2 * quick and within_reach:
            return self._offers_from(close, best, assignment)
        return offers

    def _offers_from(self, count: int, best: Start, assignment: Assignment | None) -> Offers:
        places = (np.arange(count) + self.rng.random()) / count
        solutions, problems = self.plan.starts.pack(best), self.cells.problem
        if assignment is None:
            survey = survey_all(self.data, self.finisher.runner, self.cells, solutions, places)
        else:
            survey = survey_one(self.data, assignment, problems.n_kept[0], places, self.plan.k)
        # Processes keep their rows to themselves, and all take the offers that promise most.
        every = gather(offers_from(survey, solutions, problems, self.plan), self.data.shared)
        return pick(every, every.gains[:, 0, 0].argmax())
