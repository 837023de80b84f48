"""New clusters that a solution could take in: among its weak rows, or split off its clusters."""

from typing import NamedTuple

import numpy as np

from jhist._device.primitives import Values, join, namespace, repeat, smallest
from jhist.trimmed.families import Model
from jhist.trimmed.parameters import Moments, Problem, Start
from jhist.trimmed.search.survey import Drawn

_NEIGHBOURS = 5  # weak rows that a new cluster starts from
_MOST_SEEDS = 1024
_LEAST_GROWN, _MOST_GROWN = 24, 128  # from the densest seeds, and as many again from the rest
_ROWS_PER_GROWN = 64
_GROWTH_STEPS = 3
_AXIS_STEPS = 8  # of the power method; a cluster made of two has one clearly longest axis
_OUTER_CUT = 1.2  # deviations from the mean, for a small cluster at the side of a large one
_SPLIT_CHARGE = 0.88  # of what two weights cost, since a better cut than these may exist
_LEAST_TO_SPLIT = 24  # rows drawn from a cluster, below which its shape is mostly chance
_LEAST_IN_PART = 4  # one far row that happens to be drawn would stand for a large part
_ROUNDING = 16 * np.finfo(float).eps
_TINY = 1e-300


class Newcomers(NamedTuple):
    """Possible clusters and their gains. `homes` are the clusters that they take rows from."""

    moments: Moments
    gains: Values
    homes: Values


class Growth:
    """Grows round clusters among the weak rows."""

    def __init__(self, weak: Drawn, best: Start, problem: Problem, model: Model) -> None:
        self.weak, self.best, self.problem, self.model = weak, best, problem, model
        self.xp, self.p = namespace(), weak.rows.shape[1]
        self.average_size = problem.n_kept / problem.n_clusters
        # A row that counts for nothing is far from everything.
        self.norms = self.xp.where(weak.weights > 0, (weak.rows**2).sum(axis=1), 1 / _TINY)

    def newcomers(self) -> Newcomers:
        xp, (x, weights, homes, floors) = self.xp, self.weak
        seeds, means, spreads = self._seeds()
        # Hopeful at first: as large as an average cluster.
        counts, squares = xp.full(len(seeds), self.average_size), self._squares_to(means)
        for step in range(_GROWTH_STEPS):
            peaks, variances = self._densities(counts, spreads)
            rises = xp.maximum(peaks[:, None] - floors - squares / (2 * variances[:, None]), 0)
            if step < _GROWTH_STEPS - 1:
                shares = (rises > 0) * weights
                counts = shares.sum(axis=1) + _TINY
                means = shares @ x / counts[:, None]
                squares = self._squares_to(means)
                spreads = xp.einsum("cw,cw->c", shares, squares) / (counts * self.p)
        spheres = variances[:, None, None] * self.model.family.identity(self.p)
        return Newcomers(Moments(counts, means, spheres), self._gains(rises, counts), homes[seeds])

    def _seeds(self) -> tuple[Values, Values, Values]:
        """Rows where weak ones crowd, and rows from all over, each with a mean and a variance."""
        xp, (x, weights, _, floors) = self.xp, self.weak
        k = len(self.best.moments.counts)
        count = min(max(2 * k, len(x) // _ROWS_PER_GROWN, _LEAST_GROWN), _MOST_GROWN)
        tried, others = (np.arange(0, len(x), -(-len(x) // most)) for most in (_MOST_SEEDS, count))
        # One product orders each row's neighbours by distance.
        queries = xp.pad(-2 * x[tried], [(0, 0), (0, 1)], constant_values=1)
        near = smallest(queries @ xp.column_stack([x, self.norms]).T, _NEIGHBOURS)
        counts, spreads = weights[near].sum(axis=1), x[near].var(axis=1).mean(axis=1)
        # Neighbours that lie closer than a cluster's rows may are the core of a larger one.
        counts *= (self._densities(counts, spreads)[1] / (spreads + _TINY)) ** (self.p / 2)
        peaks, variances = self._densities(xp.minimum(counts, self.average_size), spreads)
        merits = peaks - self.p * spreads / (2 * variances) - floors[near].mean(axis=1)
        densest = xp.argsort(xp.where(weights[tried] > 0, -merits, np.inf))[:count]
        crowded = xp.asarray(tried)[densest], x[near[densest]].mean(axis=1), spreads[densest]
        return join([crowded, (others, x[others], xp.full(len(others), xp.median(spreads)))])

    def _squares_to(self, means: Values) -> Values:
        sizes = (means * means).sum(axis=1)[:, None] + self.norms
        # Less the rounding, which would keep the rows of a very far cluster apart.
        return self.xp.maximum(sizes * (1 - _ROUNDING) - 2 * means @ self.weak.rows.T, 0)

    def _densities(self, counts: Values, spreads: Values) -> tuple[Values, Values]:
        if self.model.equal_weights:
            counts = self.xp.full_like(counts, self.average_size)
        log_weights = self.xp.log(counts / self.problem.n_kept)
        family, (_, _, limits, blur) = self.model.family, self.problem
        peaks, variances = family.newcomers(
            self.best, log_weights, spreads + blur.mean(), limits.max_ratio
        )
        return peaks - blur.sum() / (2 * variances), variances

    def _gains(self, rises: Values, counts: Values) -> Values:
        """From how far each cluster lifts each weak row above its floor."""
        xp, (_, weights, homes, _) = self.xp, self.weak
        # A lucky draw of one row that stands for many is no evidence.
        gains = rises @ weights - (rises * xp.maximum(weights - 1, 0)).max(axis=1)
        # The other clusters give up some weight.
        gains = xp.nan_to_num(gains if self.model.equal_weights else gains - counts)
        members = 1.0 * (rises > 0)
        gains -= _displaced(self.weak, members @ (weights * (homes < 0)))
        return without_rivals(gains, members @ members.T > members.sum(axis=1) / 2)


def _displaced(weak: Drawn, counts: Values) -> Values:
    """What the weakest kept rows score above the floor. They make way for trimmed ones."""
    xp, order = namespace(), namespace().argsort(weak.floors)
    weights = xp.where(weak.homes < 0, 0, weak.weights)[order]
    excess = weights * (weak.floors[order] - weak.floors.min())
    return xp.interp(counts, xp.cumsum(weights), xp.cumsum(excess))


def entropy(share: Values) -> Values:
    """What a row loses when its cluster's weight is divided into this share and the rest."""
    xp = namespace()
    return -share * xp.log(share) - (1 - share) * xp.log1p(-share)


def split_parts(even: Drawn, best: Start, model: Model) -> Newcomers:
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
            gains -= _SPLIT_CHARGE * entropy(share)
        enough = (drawn[:, 0] >= _LEAST_TO_SPLIT) & (side.sum(axis=1) >= _LEAST_IN_PART)
        gains = xp.where(enough, counts * gains, -np.inf)
        narrowed = covariances - family.scatter(between)
        return Newcomers(Moments(share * counts, means + steps, narrowed), gains, numbers)

    return join([beyond(along > 0), beyond(along > _OUTER_CUT), beyond(along < -_OUTER_CUT)])


def without_rivals(merits: Values, rivals: Values) -> Values:
    """With -inf for each item that has a better rival. The first of equals is the better."""
    xp = namespace()
    ranks = xp.argsort(xp.argsort(-merits, stable=True))
    beaten = ((rivals | rivals.T) & (ranks < ranks[:, None])).any(axis=1)
    return xp.where(beaten, -np.inf, merits)
