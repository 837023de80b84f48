"""From a survey, what new clusters would gain and what giving up present ones would cost."""

from typing import NamedTuple

import numpy as np

from jhist._device.devices import on_cpu
from jhist._device.primitives import Values, each, join, namespace, pick, repeat, smallest
from jhist._device.programs import fused
from jhist.trimmed.families import Model
from jhist.trimmed.parameters import Moments, Problem, Start
from jhist.trimmed.search.runner import Plan
from jhist.trimmed.search.survey import Drawn, Survey

_LEAST_OFFERS = 8
_NEIGHBOURS = 5  # weak rows that a new cluster starts from
_MOST_SEEDS = 1024
_LEAST_GROWN, _MOST_GROWN = 24, 128  # from the densest seeds, and as many again from the rest
_GROWTH_STEPS = 3
_AXIS_STEPS = 8  # of the power method; a cluster made of two has one clearly longest axis
_OUTER_CUT = 1.2  # deviations from the mean, for a small cluster at the side of a large one
_SPLIT_CHARGE = 0.88  # of what two weights cost, since a better cut than these may exist
_LEAST_TO_SPLIT = 24  # rows drawn from a cluster, below which its shape is mostly chance
_ROUNDING = 16 * np.finfo(float).eps
_TINY = 1e-300


class Newcomers(NamedTuple):
    """Possible clusters and their gains. `homes` are the clusters that they take rows from."""

    moments: Moments
    gains: Values
    homes: Values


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
    xp, grown = namespace(), _grown(survey.weak, best, problem, model)
    moments, gains, homes = join([grown, _parts(survey.even, best, model)])
    gains = xp.where(gains > 0, gains, -np.inf)
    gains = _without_rivals(gains, (homes[:, None] == homes) & (homes >= 0))
    order = xp.argsort(-gains)[: max(len(survey.losses), _LEAST_OFFERS)]
    return Offers(*pick((moments, gains), order), *_costs(survey.losses, best, problem, model))


def _grown(weak: Drawn, best: Start, problem: Problem, model: Model) -> Newcomers:
    """Round clusters, grown among the weak rows."""
    xp, family, (x, weights, homes, floors) = namespace(), model.family, weak
    k, p = best.moments.means.shape
    norms = xp.where(weights > 0, (x * x).sum(axis=1), 1 / _TINY)

    def squares_to(means: Values) -> Values:
        sizes = (means * means).sum(axis=1)[:, None] + norms
        # Less the rounding, which would keep the rows of a very far cluster apart.
        return xp.maximum(sizes * (1 - _ROUNDING) - 2 * means @ x.T, 0)

    def densities(counts: Values, spreads: Values) -> tuple[Values, Values]:
        sizes = 0 * counts + problem.n_kept / problem.n_clusters if model.equal_weights else counts
        return family.newcomers(best, xp.log(sizes / problem.n_kept), spreads, problem.max_ratio)

    # Small clusters start where weak rows crowd, and the others from rows all over.
    count = min(max(2 * k, _LEAST_GROWN), _MOST_GROWN)
    seeds = np.arange(0, len(x), -(-len(x) // _MOST_SEEDS))
    lifted = xp.concatenate([x, norms[:, None]], axis=1)
    near = smallest(
        xp.pad(-2 * x[seeds], [(0, 0), (0, 1)], constant_values=1) @ lifted.T, _NEIGHBOURS
    )
    centres, spreads = x[near].mean(axis=1), x[near].var(axis=1).mean(axis=1)
    peaks, variances = densities(weights[near].sum(axis=1), spreads)
    merits = peaks - p * spreads / (2 * variances) - floors[near].mean(axis=1)
    densest = xp.argsort(xp.where(weights[seeds] > 0, -merits, np.inf))[:count]
    others = np.arange(0, len(x), -(-len(x) // count))
    seeds = xp.concatenate([xp.asarray(seeds)[densest], others])
    means = xp.concatenate([centres[densest], x[others]])

    # Hopeful at first: as large as an average cluster, and as wide as the seeds' neighbourhoods.
    counts = xp.full(len(seeds), problem.n_kept / problem.n_clusters)
    spreads = xp.concatenate([spreads[densest], xp.full(len(others), xp.median(spreads))])
    squares = squares_to(means)
    for step in range(_GROWTH_STEPS):
        peaks, variances = densities(counts, spreads)
        rises = xp.maximum(peaks[:, None] - floors - squares / (2 * variances[:, None]), 0)
        if step < _GROWTH_STEPS - 1:
            shares = (rises > 0) * weights
            counts = shares.sum(axis=1) + _TINY
            means = shares @ x / counts[:, None]
            squares = squares_to(means)
            spreads = xp.einsum("cw,cw->c", shares, squares) / (counts * p)

    # A lucky draw of one row that stands for many is no evidence.
    gains = rises @ weights - (rises * xp.maximum(weights - 1, 0)).max(axis=1)
    # The other clusters give up some weight.
    gains = xp.nan_to_num(gains if model.equal_weights else gains - counts)
    members = 1.0 * (rises > 0)
    gains -= _displaced(weak, members @ (weights * (homes < 0)))
    gains = _without_rivals(gains, members @ members.T > members.sum(axis=1) / 2)
    spheres = variances[:, None, None] * xp.eye(family.side(p))
    return Newcomers(Moments(counts, means, spheres), gains, homes[seeds])


def _displaced(weak: Drawn, counts: Values) -> Values:
    """What the weakest kept rows score above the floor. They make way for trimmed ones."""
    xp, order = namespace(), namespace().argsort(weak.floors)
    weights = xp.where(weak.homes < 0, 0, weak.weights)[order]
    excess = weights * (weak.floors[order] - weak.floors.min())
    return xp.interp(counts, xp.cumsum(weights), xp.cumsum(excess))


def _entropy(share: Values) -> Values:
    xp = namespace()
    return -share * xp.log(share) - (1 - share) * xp.log1p(-share)


def _parts(even: Drawn, best: Start, model: Model) -> Newcomers:
    """The smaller part of each cluster, for each of some cuts across its longest axis."""
    xp, family, (counts, means, covariances) = namespace(), model.family, best.moments
    numbers = xp.arange(len(counts))
    members = (even.homes == numbers[:, None]) & (even.weights > 0)
    drawn = members.sum(axis=1, keepdims=True)

    def longer(_: int, axes: Values) -> Values:
        axes = family.times(covariances, axes)
        return axes / xp.linalg.norm(axes, axis=1, keepdims=True)

    axes = repeat(_AXIS_STEPS, longer, even.rows[members.argmax(axis=1)] - means)
    deviations = xp.sqrt((axes * family.times(covariances, axes)).sum(axis=1, keepdims=True)) * axes
    along = xp.where(members, axes @ even.rows.T, 0)
    along = xp.where(members, along - along.sum(axis=1, keepdims=True) / drawn, 0)
    along /= xp.sqrt((along**2).sum(axis=1, keepdims=True) / drawn)

    def beyond(side: Values) -> Newcomers:
        share = side.sum(axis=1) / drawn[:, 0]
        steps = ((along * side).sum(axis=1) / side.sum(axis=1))[:, None] * deviations
        # The deviation that lies between the two parts, and so no longer inside either.
        between = (xp.sqrt(share / (1 - share))[:, None] * steps)[..., None]
        whitened = family.whiten(between, best.clusters.variances, best.clusters.axes)
        gains = -family.widening_cost(-(whitened**2).sum(axis=(1, 2))) / 2
        if not model.equal_weights:
            gains -= _SPLIT_CHARGE * _entropy(share)
        gains = xp.where(drawn[:, 0] >= _LEAST_TO_SPLIT, counts * gains, -np.inf)
        narrowed = covariances - family.scatter(between)
        return Newcomers(Moments(share * counts, means + steps, narrowed), gains, numbers)

    return join([beyond(along > 0), beyond(along > _OUTER_CUT), beyond(along < -_OUTER_CUT)])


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
        merging, losses = merging - both * _entropy(share), losses - counts
    merging = xp.where(live[:, None] & live & (numbers[:, None] != numbers), merging, np.inf)
    costs = xp.where(live, xp.minimum(losses, merging.min(axis=1)).clip(0), family.empty_cost)
    costs = xp.where(numbers < problem.n_clusters, costs, np.inf)
    partners = (merging.argmin(axis=1)[:, None] == numbers) & (merging < np.inf)
    return costs, _without_rivals(-costs, partners) > -np.inf


def _without_rivals(merits: Values, rivals: Values) -> Values:
    """With -inf for each item that has a better rival. The first of equals is the better."""
    xp = namespace()
    ranks = xp.argsort(xp.argsort(-merits, stable=True))
    beaten = ((rivals | rivals.T) & (ranks < ranks[:, None])).any(axis=1)
    return xp.where(beaten, -np.inf, merits)
