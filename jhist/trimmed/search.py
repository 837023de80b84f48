"""The search for the best solution of many problems at once.

Each problem keeps a few distinct best solutions. A round gives it some starts, each fresh or a
change to one of those solutions (its own, or a neighbouring problem's), and runs a few
concentration steps on a sample of rows. Starts that may still overtake the best go on; the
rest are replaced. A problem stops once it has gone long enough without gain, and its best
solutions then converge on all rows.
"""

import dataclasses
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import numpy as np
from threadpoolctl import threadpool_limits

from jhist._runtime.progress import Progress
from jhist.trimmed.batches import STARTS_PER_JOB, Runner, join, pick
from jhist.trimmed.concentration import Start
from jhist.trimmed.constraints import Model, Moments, Problem
from jhist.trimmed.data import Data, gather
from jhist.trimmed.proposals import Proposer, neighbourhoods

_ELITE = 6
_STEPS_PER_ROUND = 5
# Lifting pays up to more columns when many starts share the lifted rows.
_LIFT_UP_TO_P, _LIFT_ALONE_UP_TO_P = 128, 16
_LIFT_UP_TO_CONDITION = 1e10


class Cells(NamedTuple):
    """Problems, sorted by data set. Each row of `neighbours` lists the cells that may seed it."""

    problem: Problem
    dataset: np.ndarray
    neighbours: np.ndarray


class Settings(NamedTuple):
    n_init: int = 0
    max_iter: int = 300
    tol: float = 1e-9


@dataclass
class Search:
    data: Data
    model: Model
    cells: Cells
    settings: Settings
    rng: np.random.Generator

    def __post_init__(self) -> None:
        data = self.data
        lifted = self.model.spherical or data.p <= _LIFT_UP_TO_P
        self.k = int(self.cells.problem.n_clusters.max())
        self.on_sample = Runner(data.sample_rows(), self.model, lifted, data.shared, STARTS_PER_JOB)
        self.on_all = self.on_sample
        if data.sampled:
            rows, by_rows = data.all_rows()
            lifted = self.model.spherical or data.p <= _LIFT_ALONE_UP_TO_P
            self.on_all = Runner(rows, self.model, lifted, by_rows, 2 if self._cheap else 1)

    @property
    def _cheap(self) -> bool:
        """Whether steps on all rows cost so little that more solutions can take them."""
        return self.data.n * self.data.p < 4e6

    def solve(self, given: Moments | None = None) -> Start:
        """The best solution of each cell, or where its `given` start leads."""
        # On wide data LAPACK starts threads of its own, which would fight with ours.
        with threadpool_limits(1, "blas") if self.data.p > 32 else nullcontext():
            return self._solve(given)

    def _solve(self, given: Moments | None) -> Start:
        if given is None:
            proposer = self._proposer()
            finalists = self._finalists(proposer)
            best = pick(finalists, np.s_[:, 0])
            unsettled = best.gain > self.settings.tol * self.cells.problem.n_kept
            if self.data.sampled or unsettled.any():
                best = self._converge(finalists.moments, finalists.threshold)
                best = self._polish(proposer, best)
        else:
            best = self._converge(pick(given, np.s_[:, None]), np.zeros((len(given.counts), 1)))
        if self.on_sample.lifted and not self._lift_kept_its_digits(best):
            self.on_sample = dataclasses.replace(self.on_sample, lifted=False)
            self.on_all = dataclasses.replace(self.on_all, lifted=False)
            return self._solve(given)
        return best

    def _lift_kept_its_digits(self, best: Start) -> bool:
        counts, means, covariances = best.moments
        variances = best.clusters.variances.min(axis=-1)
        if self.model.spherical:
            variances = np.average(covariances[..., 0, 0], 1, counts + 1e-300, keepdims=True)
        reach = (means**2).sum(axis=-1) * (counts > 0)
        return bool(
            np.isfinite(best.objective).all() and (reach < _LIFT_UP_TO_CONDITION * variances).all()
        )

    def _converge(self, moments: Moments, thresholds: np.ndarray) -> Start:
        """Run starts (cells, finalists, ...) on all rows, and return the best of each cell."""
        count, finalists = thresholds.shape
        cell = np.repeat(np.arange(count), finalists)
        moments, thresholds = jax.tree.map(
            lambda a: a.reshape(-1, *a.shape[2:]), (moments, thresholds)
        )
        requests = moments, np.full(len(cell), -np.inf), thresholds
        # Calls stay short, so that an interrupt is felt and losers are dropped.
        burst = int(np.clip(2e7 // (self.data.n * self.data.p), 2, 8 if self.data.sampled else 50))
        (_, max_iter, tol), taken = self.settings, 0
        going, state = np.arange(len(cell)), None
        with Progress("converging") as progress:
            while len(going) and taken < max_iter:
                steps = min(burst, max_iter - taken)
                problem, dataset = pick(self.cells[:2], cell[going])
                result = self.on_all.run(requests, problem, dataset, steps, tol)
                state = _put(state, going, result._replace(steps=result.steps + taken))
                leader = np.repeat(state.objective.reshape(count, -1).max(axis=1), finalists)[going]
                hopeful = result.objective + 30 * result.gain >= leader
                going = going[hopeful & (result.gain > tol * problem.n_kept)]
                requests = pick((state.moments, state.objective, state.threshold), going)
                taken += steps
                progress.advance()
        assert state is not None
        winner = state.objective.reshape(count, -1).argmax(axis=1)
        return pick(state, np.arange(count) * finalists + winner)

    def _polish(self, proposer: Proposer, best: Start) -> Start:
        """A sample cannot rank optima a few rows apart, so shake on all rows if that is cheap."""
        tries = min(1_500_000 // (self.data.n * self.data.p), 12)
        if not self.data.sampled or len(best.objective) > 1 or tries < 4:
            return best
        copies = pick(best, np.zeros(tries, int))
        shaken = proposer.shaken(copies.moments, np.zeros(tries, int))
        found = self._converge(pick(shaken, None), copies.threshold[None])
        return found if found.objective[0] > best.objective[0] else best

    def _proposer(self) -> Proposer:
        data = self.data
        rows = int(gather(len(data.samples[0]), data.shared).max())
        pools = [neighbourhoods(x, rows, self.model, data.local_rng) for x in data.samples]
        every = gather(jax.tree.map(lambda *parts: np.stack(parts), *pools), data.shared)
        return Proposer(
            join([pick(every, i) for i in range(len(every.counts))], 1), self.model, self.rng
        )

    def _finalists(self, proposer: Proposer) -> Start:
        """Solutions (cells, finalists, ...) worth running on all rows."""
        data, cells = self.data, self.cells
        if not data.sampled:
            return pick(self._explore(proposer, cells), np.s_[:, :1])
        # A sample can hold more outliers than its share, and one kept by force would ruin every
        # solution. So it is trimmed a few standard errors more; a lone problem, also a few less.
        lone, share = len(cells.dataset) == 1, cells.problem.n_kept / data.n
        error = np.sqrt(share * (1 - share) * (1 / data.n_sample - 1 / data.n))
        share = share + error * np.array([-4, 2] if lone else [-4])
        if lone:
            cells = pick(cells, [0, 0])._replace(neighbours=np.array([[1], [0]]))
        n_kept = np.clip(share * data.n_sample, self.k, data.n_sample).astype(int)
        elite = self._explore(
            proposer, cells._replace(problem=cells.problem._replace(n_kept=n_kept))
        )
        if not lone:
            return pick(elite, np.s_[:, :2])
        each = 2 if self._cheap else 1
        return pick(elite, ([[0, 1] * each], np.arange(2 * each)[None] // 2))

    def _explore(self, proposer: Proposer, cells: Cells) -> Start:
        """Each cell's best distinct solutions on the sample."""
        data, (problem, dataset, _), count = self.data, cells, len(cells.dataset)
        width = STARTS_PER_JOB * (2 if count == 1 else 1)
        # On a sample, gains smaller than its noise say nothing of the whole.
        notable = problem.n_kept * (3e-4 if data.sampled else 1e-7 if count == 1 else 5e-5)
        usual, most = _rounds(data, self.model, self.k, count)
        patience = np.full(count, usual)
        least = -(-self.settings.n_init // width)
        active, last_gain = np.arange(count), np.zeros(count)
        elite: Any = None
        walkers: Any = None
        with Progress("searching") as progress:
            for round_ in range(1, max(least, most) + 1):
                cell = np.repeat(active, width)
                requests = self._propose(proposer, cells, elite, walkers, cell, round_)
                result = self.on_sample.run(
                    requests,
                    pick(problem, cell),
                    dataset[cell],
                    _STEPS_PER_ROUND,
                    self.settings.tol,
                )
                walkers = jax.tree.map(lambda a: a.reshape(-1, width, *a.shape[1:]), result)
                before = elite.objective[active, 0] if elite else -np.inf
                rivals = join([pick(elite, active), walkers], 1) if elite else walkers
                elite = _put(elite, active, _distinct_best(rivals))
                last_gain[active[elite.objective[active, 0] > before + notable[active]]] = round_
                if round_ == 1:
                    # When many fresh starts agree, little is likely to be hidden.
                    agree = (
                        walkers.objective > elite.objective[:, :1] - 1e-5 * problem.n_kept[:, None]
                    )
                    easy = agree.mean(axis=1) >= 1 / 8
                    patience[easy], last_gain[easy] = max(usual // 4, 2 + (count <= 2)), 0
                # A late gain is the sign of a rugged problem, and buys a longer search.
                going = (round_ < patience[active] + 2 * last_gain[active]) | (round_ < least)
                active, walkers = active[going], pick(walkers, going)
                progress.advance()
                # A lone problem's second cell is a precaution, and stops with the first.
                if not len(active) or active[0] >= len(self.cells.dataset):
                    break
        return elite

    def _propose(
        self,
        proposer: Proposer,
        cells: Cells,
        elite: Any,
        walkers: Any,
        cell: np.ndarray,
        round_: int,
    ) -> tuple[Moments, np.ndarray, np.ndarray]:
        rng, n, active = self.rng, len(cell), np.unique(cell)
        problem, dataset, neighbours = cells
        n_clusters = problem.n_clusters[cell]
        if elite is None:
            return (
                proposer.fresh(dataset[cell], n_clusters, self.k),
                np.full(n, -np.inf),
                np.full(n, -5.0),
            )
        best = pick(elite, (active, 0))
        sites = proposer.promising(best, dataset[active], problem.max_ratio[active])
        # Log-uniform ranks favour the first few, and still reach the last.
        rank = (sites.shape[1] ** rng.random(n)).astype(int) - 1
        sites = sites[np.searchsorted(active, cell), rank]
        source = np.where(
            rng.random(n) < 0.3, neighbours[cell, rng.integers(neighbours.shape[1], size=n)], cell
        )
        parent = np.minimum(rng.geometric(0.5, n), _ELITE) - 1
        parents, donors = (
            pick(elite.moments, (source, parent)),
            pick(elite.moments, (cell, rng.integers(_ELITE, size=n))),
        )
        moments = proposer.changed(parents, donors, sites, dataset[cell], n_clusters)
        fresh = np.flatnonzero(rng.random(n) < max(0.15, 1 / round_))
        _put(moments, fresh, proposer.fresh(dataset[cell[fresh]], n_clusters[fresh], self.k))
        requests = moments, np.full(n, -np.inf), elite.threshold[cell, 0]

        walkers = jax.tree.map(lambda a: a.reshape(n, *a.shape[2:]), walkers)
        moving = walkers.gain > self.settings.tol * problem.n_kept[cell]
        hopeful = moving & (walkers.objective + 8 * walkers.gain > elite.objective[cell, 0])
        return _put(
            requests,
            hopeful,
            pick((walkers.moments, walkers.objective, walkers.threshold), hopeful),
        )


def _rounds(data: Data, model: Model, k: int, cells: int) -> tuple[int, int]:
    """The rounds to go on for without any gain, and the most in all.

    Small data has many optima and cheap rounds. The count of operations, not the clock, sets
    the budget, so that a seed gives one result.
    """
    decomposing = 0 if model.spherical else 1500 * data.p**2
    affordable = int(1e9 // (k * (data.n_sample * (data.n_features + 20) + decomposing)))
    patience = (
        2
        if cells > 1 or data.sampled
        else min(36 if data.n < 1000 else 9, max(affordable // 16, 3))
    )
    return patience, int(np.clip(affordable, 10, 8 * patience))


def _put(tree: Any, index: Any, values: Any) -> Any:
    """Write `values` into `tree` at `index`. The first values written are the whole tree."""
    if tree is None:
        return values
    for mine, theirs in zip(jax.tree.leaves(tree), jax.tree.leaves(values), strict=True):
        mine[index] = theirs
    return tree


def _distinct_best(rivals: Start) -> Start:
    """The best of each cell's solutions (cells, solutions, ...), near twins counted once."""
    order = np.argsort(-rivals.objective, axis=1, kind="stable")
    each = np.arange(len(order))[:, None]
    sizes = np.sort(rivals.moments.counts[each, order], axis=-1)
    apart = np.abs(sizes[:, :, None] - sizes[:, None]).sum(axis=-1)
    twin = np.tril(apart <= 0.005 * sizes[:, :1, None].sum(axis=-1), -1).any(axis=-1)
    return pick(rivals, (each, order[each, np.argsort(twin, axis=1, kind="stable")[:, :_ELITE]]))
