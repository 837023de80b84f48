"""One round of the search, for all starts and cells. On a GPU it is one launch.

Each cell keeps its few best distinct solutions, the elite. A round gives it some starts, each
fresh or a change to one of those solutions (its own, or a neighbouring cell's), and runs a few
concentration steps. Starts that may still overtake the best walk on; the rest are replaced.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from jhist._device.draws import Draws
from jhist._device.primitives import Values, choose, either, namespace, pick, positions_of, put
from jhist._device.programs import fused
from jhist.trimmed.concentration import FIRST_THRESHOLD, Rows
from jhist.trimmed.parameters import Moments, Problem
from jhist.trimmed.search.neighbourhoods import Pool
from jhist.trimmed.search.proposals import Proposer
from jhist.trimmed.search.runner import Plan, Request, run_starts

ELITE = 6

_STEPS_PER_ROUND = 5
_FROM_NEIGHBOURS = 0.3  # the share of parents that come from a neighbouring cell
_LEAST_FRESH = 0.15  # the share of fresh starts falls as 1 / round, down to this
_HOPE = 8  # a start walks on if this many more gains like its last would put it first
_TWINS = 0.005  # solutions whose cluster sizes differ by less than this share of rows count once
_AGREEMENT = 1e-5  # for each row kept; objectives this close are the same optimum


class Cells(NamedTuple):
    """Problems, sorted by their `table`. Each row of `neighbours` lists cells that may seed it."""

    problem: Problem
    table: Values
    neighbours: Values


class Starts(NamedTuple):
    """Starts to step from, each with the objective reached and a guess at its threshold."""

    moments: Moments
    objective: Values
    threshold: Values


def requests_for(
    starts: Starts,
    cells: Cells,
    cell: Values,
    steps: ArrayLike,
    max_steps: ArrayLike,
    tol: ArrayLike,
) -> Request:
    xp = namespace(cell)
    steps, max_steps, tol = (xp.full(len(cell), value) for value in (steps, max_steps, tol))
    return Request(*starts, steps, pick(cells.problem, cell), max_steps, tol, cells.table[cell])


@fused("plan")
def play_round(
    rows: Rows,
    pool: Pool,
    cells: Cells,
    population: Values,
    active: Values,
    numbers: Values,
    plan: Plan,
) -> tuple[Values, Values]:
    """Advance the `active` cells of a population (cells, ELITE + width) of packed starts.

    `numbers` holds the round's number, its seed and the tolerance. Returns the population and,
    for the active cells, the best objective and the share of this round's starts that reach it.
    """
    xp, (number, seed, tol) = namespace(), numbers
    cell = xp.repeat(active, population.shape[1] - ELITE)
    proposer = Proposer(pool, plan.model.family, Draws(seed.astype(np.int64)))
    fresh, is_fresh = _fresh_starts(proposer, cells, cell, number, plan.k)
    unknown = xp.full(len(cell), -np.inf)
    starts = either(
        number == 1,
        lambda: Starts(fresh, unknown, xp.full(len(cell), FIRST_THRESHOLD, float)),
        lambda: _later_starts(proposer, cells, population, active, fresh, is_fresh, tol, plan),
    )
    found = run_starts(rows, plan, requests_for(starts, cells, cell, 0, _STEPS_PER_ROUND, tol))
    # In place, since a wide grid's population takes hundreds of megabytes.
    walkers = found.reshape(len(active), -1, found.shape[1])
    population = put(population, np.s_[active, ELITE:], walkers)
    rivals = plan.starts.unpack(population)
    places = _distinct_best(rivals.objective[active], rivals.moments.counts[active], number > 1)
    population = put(population, np.s_[active, :ELITE], population[active[:, None], places])
    objectives = plan.starts.unpack(population).objective[active]
    agree = (
        objectives[:, ELITE:] > objectives[:, :1] - _AGREEMENT * cells.problem.n_kept[active, None]
    )
    return population, xp.stack([objectives[:, 0], agree.mean(axis=1)])


def _fresh_starts(
    proposer: Proposer, cells: Cells, cell: Values, number: Values, k: int
) -> tuple[Moments, Values]:
    """A start for each place that is to be fresh, repeated in between, and those places."""
    xp, n = namespace(), len(cell)
    is_fresh = proposer.draws.uniform(n) < xp.maximum(_LEAST_FRESH, 1 / number)
    is_fresh |= xp.arange(n) == 0
    some = cell[positions_of(is_fresh, n)]
    found = proposer.fresh(cells.table[some], cells.problem.n_clusters[some], k)
    return pick(found, xp.cumsum(is_fresh) - 1), is_fresh


def _later_starts(
    proposer: Proposer,
    cells: Cells,
    population: Values,
    active: Values,
    fresh: Moments,
    is_fresh: Values,
    tol: Values,
    plan: Plan,
) -> Starts:
    xp, draws, (problem, tables, neighbours) = namespace(), proposer.draws, cells
    n, width = len(is_fresh), population.shape[1] - ELITE
    place = xp.arange(n) // width
    cell, elite = active[place], plan.starts.unpack(population[:, :ELITE])
    best = plan.starts.unpack(population[active, 0])

    sites = proposer.promising(best, tables[active], problem.limits.max_ratio[active])
    # Log-uniform ranks favour the first few, and still reach the last.
    sites = sites[place, (sites.shape[1] ** draws.uniform(n)).astype(int) - 1]
    neighbour = neighbours[cell, draws.integers(neighbours.shape[1], n)]
    source = xp.where(draws.uniform(n) < _FROM_NEIGHBOURS, neighbour, cell)
    # Each of the elite is a parent half as often as the one before it.
    rank = xp.minimum(draws.exponential(n) / np.log(2), ELITE - 1).astype(int)
    parents = pick(elite.moments, (source, rank))
    donors = pick(elite.moments, (cell, draws.integers(ELITE, n)))
    changed = proposer.changed(parents, donors, sites, tables[cell], problem.n_clusters[cell])
    new = Starts(choose(is_fresh, fresh, changed), xp.full(n, -np.inf), best.threshold[place])

    walkers = plan.starts.unpack(population[active, ELITE:].reshape(n, -1))
    moving = walkers.gain > tol * problem.n_kept[cell]
    hopeful = moving & (walkers.objective + _HOPE * walkers.gain > best.objective[place])
    return choose(hopeful, Starts(walkers.moments, walkers.objective, walkers.threshold), new)


def _distinct_best(objectives: Values, counts: Values, has_elite: Values) -> Values:
    """The places of the best of each cell's elite and walkers, near twins counted once."""
    xp = namespace()
    cells, places = xp.arange(len(objectives))[:, None], xp.arange(objectives.shape[1])
    # Before the first round the elite's places hold nothing, and come after everything.
    vacant = (places < ELITE) & ~has_elite
    order = xp.argsort(xp.where(vacant, np.nan, -objectives), axis=1, stable=True)
    sizes = xp.sort(counts[cells, order], axis=-1)
    apart = abs(sizes[:, :, None] - sizes[:, None]).sum(axis=-1)
    close = apart <= _TWINS * sizes[:, :1, None].sum(axis=-1)
    is_twin = (close & (places[:, None] > places)).any(axis=-1) | vacant[order]
    return order[cells, xp.argsort(is_twin, axis=1, stable=True)[:, :ELITE]]
