"""What all the rows say of a solution: which are explained worst, and which clusters are needed."""

from typing import NamedTuple

import numpy as np

from jhist._device.chunks import take_rows
from jhist._device.devices import on_cpu
from jhist._device.primitives import Values, each, namespace, pick, sum_by_group
from jhist._device.programs import fused, portable
from jhist._device.sharding import gather
from jhist._device.transfer import fetch
from jhist.trimmed.concentration import Assignment, Rows
from jhist.trimmed.gaps import filled_in
from jhist.trimmed.search.data import Data
from jhist.trimmed.search.rounds import Cells
from jhist.trimmed.search.runner import Plan, Runner, assign_rows, starts_at_once

_MOST_PULL = 4  # a far outlier is drawn up to this many times as often as a row at the threshold
_LEAST_PULL = 1e-300  # so that something is drawn when all rows score alike


class Drawn(NamedTuple):
    """Rows, or at first their numbers, each standing for `weights` rows of the table.

    `homes` are their clusters, and -1 if they are trimmed. A new cluster gains by as much as it
    scores a row above its `floor`.
    """

    rows: Values
    weights: Values
    homes: Values
    floors: Values


class Survey(NamedTuple):
    """Rows drawn by how badly they are explained, and rows drawn evenly.

    `losses` are what each cluster's rows would lose without it.
    """

    weak: Drawn
    even: Drawn
    losses: Values


def survey_one(data: Data, found: Assignment, n_kept: Values, places: np.ndarray, k: int) -> Survey:
    """From a lone problem's assignment, as a batch of one. `places` are spread over [0, 1)."""
    survey = fetch(_survey(found, n_kept < data.n, data.n_local, places, k))
    return _with_rows(pick(survey, None), data, np.zeros(1, int))


def survey_all(
    data: Data, runner: Runner, cells: Cells, solutions: Values, places: np.ndarray
) -> Survey:
    """Of each cell's packed solution."""
    each_cell = solutions, cells.problem.n_kept.astype(float), cells.table
    survey = fetch(_survey_all(runner.rows, each_cell, data.n, places, runner.plan))
    return _with_rows(survey, data, cells.table)


@fused("plan")
def _survey_all(
    rows: Rows, cells: tuple[Values, Values, Values], n: int, places: Values, plan: Plan
) -> Survey:
    def of_cell(cell: tuple[Values, Values, Values]) -> Survey:
        solution, n_kept, table = cell
        found = assign_rows(rows, solution, n_kept, table, plan)
        return _survey(found, n_kept < n, n, places, plan.k)

    together = 1 if on_cpu() else starts_at_once(rows, plan._replace(lifted=False))
    return each(of_cell, cells, together, "cells")


@portable("k")
def _survey(found: Assignment, trims: Values, n: int, places: Values, k: int) -> Survey:
    xp, (label, best, _, second, score), kept = namespace(places), found.ranking, found.kept
    own = found.weights
    counted = kept if own is None else kept & (own > 0)
    typical = xp.where(counted, score, 0).sum() / xp.maximum(counted.sum(), 1)
    threshold = xp.where(trims, xp.where(kept, score, typical).min(), -np.inf)

    def drawn(rows: Values, weights: Values) -> Drawn:
        # A row that is drawn several times counts once, for itself alone.
        weights = xp.maximum(weights, 1 if own is None else own[rows])
        weights = xp.where(xp.diff(rows, prepend=-1) > 0, weights, 0)
        homes = xp.where(kept[rows], label[rows], -1)
        return Drawn(rows, weights, homes, xp.maximum(score[rows], threshold))

    def in_proportion(pull: Values) -> Drawn:
        # Padding comes last, and is never reached.
        running = xp.cumsum(pull if own is None else xp.where(own > 0, pull * own, 0))
        rows = xp.minimum(xp.searchsorted(running, places * running[n - 1], side="right"), n - 1)
        return drawn(rows, running[n - 1] / (len(places) * pull[rows]))

    most = _MOST_PULL * (typical - threshold) + _LEAST_PULL
    weak = in_proportion(xp.clip(typical - score, _LEAST_PULL, most))
    losses = xp.where(kept, best - xp.maximum(second, threshold), 0)
    if own is None:
        even = drawn((places * n).astype(int), xp.full(len(places), n / len(places)))
    else:
        even, losses = in_proportion(xp.ones_like(own)), losses * own
    return Survey(weak, even, sum_by_group(losses, label, k))


def _with_rows(survey: Survey, data: Data, tables: Values) -> Survey:
    """With rows in standard units in place of their numbers. A process's own stand for all."""

    def with_rows(drawn: Drawn) -> Drawn:
        parts = [take_rows(x, drawn.rows[tables == i].ravel()) for i, x in enumerate(data.tables)]
        rows = np.concatenate(fetch(parts))
        rows = (filled_in(rows) if data.gaps else rows).reshape(*drawn.rows.shape, data.p)
        weights = drawn.weights * (data.n / data.n_local)
        return drawn._replace(rows=data.standard.apply(rows), weights=weights)

    losses = gather(survey.losses, data.shared).sum(axis=0)
    return Survey(with_rows(survey.weak), with_rows(survey.even), losses)
