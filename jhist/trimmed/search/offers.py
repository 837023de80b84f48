"""From a survey, what new clusters would gain and what giving up present ones would cost."""

from typing import NamedTuple

import numpy as np

from jhist._device.devices import on_cpu
from jhist._device.primitives import Values, each, join, namespace, pick
from jhist._device.programs import fused
from jhist.trimmed.families import Model
from jhist.trimmed.parameters import Moments, Problem, Start
from jhist.trimmed.search.newcomers import Growth, entropy, split_parts, without_rivals
from jhist.trimmed.search.runner import Plan
from jhist.trimmed.search.survey import Survey

_LEAST_OFFERS = 8


class Offers(NamedTuple):
    """Newcomers by falling gain, and the cost of giving up each present cluster.

    Newcomers that would take the same rows as a better one gain -inf. Clusters that are
    `independent` can be given up together: none of them would take over another's rows.
    """

    newcomers: Moments
    gains: Values
    costs: Values
    independent: Values


@fused("plan")
def offers_from(surveys: Survey, solutions: Values, problems: Problem, plan: Plan) -> Offers:
    """For each cell's packed solution."""

    def of_cell(cell: tuple[Survey, Values, Problem]) -> Offers:
        survey, solution, problem = cell
        with np.errstate(all="ignore"):
            return _offers(survey, plan.starts.unpack(solution), problem, plan.model)

    together = 1 if on_cpu() else len(solutions)
    return each(of_cell, (surveys, solutions, problems), together, "cells")


def _offers(survey: Survey, best: Start, problem: Problem, model: Model) -> Offers:
    xp, grown = namespace(), Growth(survey.weak, best, problem, model).newcomers()
    moments, gains, homes = join([grown, split_parts(survey.even, best, model)])
    gains = xp.where(gains > 0, gains, -np.inf)
    gains = without_rivals(gains, (homes[:, None] == homes) & (homes >= 0))
    order = xp.argsort(-gains)[: max(len(survey.losses), _LEAST_OFFERS)]
    return Offers(*pick((moments, gains), order), *_costs(survey.losses, best, problem, model))


def _costs(losses: Values, best: Start, problem: Problem, model: Model) -> tuple[Values, Values]:
    """For each cluster, the less of what dropping it and merging it with another would cost."""
    xp, family, (counts, means, _) = namespace(), model.family, best.moments
    numbers, live = xp.arange(len(counts)), counts > 0
    gaps = means.T[None] - means[:, :, None]
    gaps = family.whiten(gaps, best.clusters.variances, best.clusters.axes)
    apart = xp.einsum("kpm,kpm->km", gaps, gaps)
    both = counts[:, None] + counts
    share = counts[:, None] / both
    merging = both / 2 * family.widening_cost(share * (1 - share) * (apart + apart.T) / 2)
    if not model.equal_weights:
        # The weight that is freed goes to the other clusters.
        merging, losses = merging - both * entropy(share), losses - counts
    merging = xp.where(live[:, None] & live & (numbers[:, None] != numbers), merging, np.inf)
    costs = xp.where(live, xp.minimum(losses, merging.min(axis=1)).clip(0), family.empty_cost)
    costs = xp.where(numbers < problem.n_clusters, costs, np.inf)
    partners = (merging.argmin(axis=1)[:, None] == numbers) & (merging < np.inf)
    return costs, without_rivals(-costs, partners) > -np.inf
