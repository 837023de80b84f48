"""How far from its cluster an ordinary new row lies, and so which rows are outliers.

A fit's own rows lie nearer to its clusters than new ones do, trimming shrinks the clusters, and a
constraint bends them. So the law of a squared distance is not taken to be χ². It is a gamma law
that is fitted to the distances of rows that are held out in turn.
"""

import dataclasses
import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import numpy as np
from scipy.special import bdtrc, chdtr, chdtri, gammaincc, gammainccinv, gammaincinv

from jhist._device.arithmetic import ratio
from jhist._device.chunks import bucket
from jhist._device.primitives import Values, namespace, pick, sort
from jhist._device.programs import portable
from jhist._device.sharding import gather
from jhist._device.transfer import Stored, fetch
from jhist.trimmed.arithmetic import Densities
from jhist.trimmed.concentration import Ranking
from jhist.trimmed.fit import Fit, Judged
from jhist.trimmed.parameters import Moments, Problem
from jhist.trimmed.processes import common_median
from jhist.trimmed.search.data import Cases
from jhist.trimmed.training import Training
from jhist.trimmed.weights import say_of_rows, spread_rows

_MOST_ROWS = 8192  # fix a level of 5% to within a twentieth of itself
_FOLDS = 16  # so that the clusters that judge a row have nearly all their rows
_LEAST_SHAPE, _SHAPES_TRIED = 0.5, 64  # a χ² of one degree has the longest tail allowed
_BORROWED_ROWS = 10  # a small cluster's scale leans on the others'
_TINY = 1e-12

# An excess of p-values under one of these levels counts if it is this many times what is expected,
# since the law is only an estimate, and if chance is this unlikely to give one of them.
_EXCESS_LEVELS, _BY_CHANCE, _LEAST_EXCESS = np.array([1e-2, 1e-3, 1e-4]), 1e-3, 1.0
_FAR_CHANCE = 1e-4  # that a clean table has a row so far out that it counts by itself
_MOST_SHARE = 0.5
_LEAST_LEVEL = 0.01  # over the number of rows: a fit that trims nothing still flags a far new row


class _Reach(NamedTuple):
    """Rows down to the p-value `least` are ordinary. Their median and `upper` quantile fix a law.

    The rows and the law are found in turn, for at most so many `rounds`.
    """

    least: float
    upper: float
    rounds: int


# The core is safe from dense noise. Real clusters have longer tails, which new rows are allowed.
_CORE, _WHOLE = _Reach(0.005, 0.9, 12), _Reach(0.0001, 0.95, 2)


class Law(NamedTuple):
    """An ordinary row's squared distance is its cluster's scale times a gamma variate.

    `kept_shares` say how many of each cluster's ordinary rows the fit keeps.
    """

    scales: np.ndarray
    shape: float
    kept_shares: np.ndarray

    def limits(self, level: np.ndarray | float) -> np.ndarray:
        """The squared distances (..., k) that this share of ordinary rows exceeds."""
        return np.multiply.outer(gammainccinv(self.shape, level), self.scales)


class Learnt(NamedTuple):
    """All that judging new rows takes from a fit's own: laws, hashes, and the rows' worth."""

    laws: tuple[Law, Law]
    keys: Stored
    evidence: float


class _HeldOut(NamedTuple):
    labels: np.ndarray
    squares: np.ndarray
    weights: np.ndarray
    kept: np.ndarray


def _law_of(rows: _HeldOut, ordinary: np.ndarray, reach: _Reach, k: int, p: int) -> Law:
    """From a first guess at the `ordinary` rows."""
    (labels, squares, weights, kept), levels = rows, np.array([0.5, reach.upper])
    shapes = np.geomspace(p / 2, _LEAST_SHAPE, _SHAPES_TRIED)
    quantiles = gammaincinv(shapes[:, None], levels * (1 - reach.least))
    order = np.lexsort((squares, labels))
    for _ in range(reach.rounds):
        scales = _typical_squares(labels[order], squares[order], (weights * ordinary)[order], k)
        relative = (squares / scales[labels])[ordinary]
        own = np.quantile(relative, levels, weights=weights[ordinary], method="inverted_cdf")
        own = own.clip(_TINY)
        shape = float(np.interp(own[1] / own[0], quantiles[:, 1] / quantiles[:, 0], shapes))
        scales *= own[1] / gammaincinv(shape, reach.upper * (1 - reach.least))
        before, ordinary = ordinary, squares <= (gammainccinv(shape, reach.least) * scales)[labels]
        if np.array_equal(before, ordinary):
            break
    expected = np.bincount(labels, weights * ordinary, k) / (1 - reach.least)
    shares = (np.bincount(labels, weights * kept, k) + _TINY) / (expected + _TINY)
    return Law(scales, shape, shares.clip(_TINY, 1))


def _typical_squares(
    labels: np.ndarray, squares: np.ndarray, weights: np.ndarray, k: int
) -> np.ndarray:
    """Each cluster's median, drawn towards the others'. The rows are sorted by label and square."""
    sizes = np.bincount(labels, weights, k)
    middles = np.searchsorted(np.cumsum(weights), np.cumsum(sizes) - sizes / 2 + _TINY)
    logs = np.log(squares[middles.clip(max=len(squares) - 1)].clip(_TINY))
    trust = sizes / (sizes + _BORROWED_ROWS * weights.sum() / np.count_nonzero(weights))
    return np.exp(trust * logs + (1 - trust) * np.average(logs, weights=sizes))


@dataclasses.dataclass(frozen=True)
class Tails:
    """For a fit at this `alpha`, whose clusters have these `moments`. Nothing is computed early."""

    fit: Fit
    training: Training
    moments: Moments
    problem: Problem
    alpha: float
    learnt: Learnt | None = None

    def with_learnt(self) -> "Tails":
        """A copy that judges rows without its `training`."""
        learnt = Learnt(self._laws, self._fitted_keys, self.evidence)
        return dataclasses.replace(self, learnt=learnt)

    @property
    def evidence(self) -> float:
        """How many rows the fit's table is worth."""
        return (self.learnt or self.training.data).evidence

    @functools.cached_property
    def _laws(self) -> tuple[Law, Law]:
        if self.learnt:
            return self.learnt.laws
        data, rows, k = self.training.data, self._held_out, len(self.fit.sizes)
        core = _law_of(rows, rows.kept, _CORE, k, data.p)
        within = rows.squares <= core.limits(_WHOLE.least)[rows.labels]
        laws = core, _law_of(rows, within, _WHOLE, k, data.p)
        return jax.tree.map(lambda part: common_median(np.asarray(part), data.shared), laws)

    @property
    def core(self) -> Law:
        """The law that tells the fit's own outliers from its clusters."""
        return self._laws[0]

    @property
    def law(self) -> Law:
        """The law of ordinary new rows."""
        return self._laws[1]

    @functools.cached_property
    def _held_out(self) -> _HeldOut:
        data, fit = self.training.data, self.fit
        rows: np.ndarray = np.arange(data.n_local)
        weights: np.ndarray = np.ones(data.n_local)
        if data.n_local > _MOST_ROWS:
            rows = spread_rows(data.n_local, data.weights, _MOST_ROWS)
            weights = weights[:_MOST_ROWS]
        elif data.weights is not None:
            rows = np.flatnonzero(data.weights.values)
            weights = data.weights.values[rows]
        cases = fetch(data.cases.take(rows))
        x = np.asarray(cases.x)
        # Copies of a row are held out together, and the order of the rows does not matter.
        _, firsts, codes = np.unique(_keys(x), return_index=True, return_inverse=True)
        say = np.bincount(codes, say_of_rows(x, weights, data.counted))
        x, cases, weights = x[firsts], cases.take(firsts), np.bincount(codes, weights)
        labels, scores = map(
            np.asarray, fit.judge(cases, lambda own: (own.labels, own.ranking.score))
        )
        standard = np.asarray(fit.standard.apply(fit.completed(x)))
        members = (labels == np.arange(len(fit.sizes))[:, None]) * weights
        pulls = members if cases.precisions is None else members * np.asarray(cases.precisions)
        pulled = self.moments.counts * pulls.sum(axis=1) / members.sum(axis=1).clip(_TINY)
        # Dealt by score, so that the folds do not depend on the columns' units.
        order = np.argsort(scores, kind="stable")
        folds = [order[first::_FOLDS] for first in range(min(_FOLDS, len(x)))]
        nearest, squares = np.zeros(len(x), int), np.zeros(len(x))
        for fold in folds:
            others = self._without(standard[fold], members[:, fold], pulls[:, fold], pulled)
            # Folds of one length share a program.
            found = distances(others, cases.take(fold, bucket(len(folds[0]))))
            nearest[fold], squares[fold] = pick(found, slice(len(fold)))
        return _HeldOut(nearest, squares, say, labels >= 0)

    def _without(
        self, x: np.ndarray, members: np.ndarray, pulls: np.ndarray, pulled: Values
    ) -> Fit:
        """The fit after one more step, in which some of its rows take no part.

        `pulls` are their memberships (k, m) times their precisions, and `pulled` all rows' sums.
        """
        (counts, means, covariances), model = self.moments, self.fit.model
        # A cluster stays whole if it would keep too little to be estimated.
        leaving = (members.sum(axis=1) < counts / 2) & (pulls.sum(axis=1) < pulled / 2)
        pulls, left = pulls * leaving[:, None], counts - members.sum(axis=1) * leaving
        offsets = np.where(pulls[:, None] > 0, x.T - means[..., None], 0)
        pull_left = (pulled - pulls.sum(axis=1))[:, None]
        shifts = -ratio((offsets * pulls[:, None]).sum(axis=2), pull_left)
        scatter = counts[:, None, None] * covariances - model.family.scatter(offsets, pulls)
        scatter -= model.family.scatter(shifts[..., None], pull_left)
        covariances = ratio(scatter, left[:, None, None])
        with np.errstate(all="ignore"):
            moments = Moments(left, means + shifts, covariances)
            clusters = model.family.constrain(moments, self.problem, model.equal_weights)
        return dataclasses.replace(self.fit, clusters=clusters)

    def consistency(self) -> np.ndarray:
        """What multiplies each covariance to undo the shrinking that trimming causes."""
        p, shares = len(self.fit.standard.unit), self.core.kept_shares
        return shares / chdtr(p + 2, chdtri(p, 1 - shares))

    def p_values(self, cases: Cases) -> np.ndarray:
        labels, squares = map(np.asarray, distances(self.fit, cases))
        found = gammaincc(self.law.shape, squares / self.law.scales[labels])
        return np.where(np.isinf(squares), np.nan, found)

    @functools.cached_property
    def _fitted_keys(self) -> Stored:
        if self.learnt:
            return self.learnt.keys
        data = self.training.data
        return Stored(_sorted_keys(data.tables[0], data.row_weights))

    def judge[R](self, cases: Cases, keep: Callable[[Judged], R], level: float | None = None) -> R:
        """Flag rows whose p-value is under `level`.

        By default that is α, and the rows of the fit, not being new, keep their labels.
        """
        fit, fitted = self.fit, self._fitted_keys.resident if level is None else None
        if level is None:
            level = max(self.alpha, _LEAST_LEVEL / self.evidence)
        options = fit.model.family.log_peaks(fit.clusters), self.law.limits(level), fitted
        return fit.map_densities(
            cases, lambda found, rows: keep(_screened(fit.verdicts(found), rows.x, *options))
        )

    def contamination(self) -> float:
        """The share of the fit's rows that are not from its clusters."""
        data, n = self.training.data, self.training.data.evidence
        # Ellipsoids of twice the volume of the first level's.
        wider = gammainccinv(self.core.shape, _EXCESS_LEVELS[0]) * 2 ** (2 / data.p)
        levels = np.append(_EXCESS_LEVELS, [gammaincc(self.core.shape, wider), _FAR_CHANCE / n])
        shares, tested = self._shares_beyond(levels), slice(len(_EXCESS_LEVELS))
        excess = (shares - levels) / (1 - levels)
        beyond_wider, far = excess[-2], shares[-1]
        large = excess[tested] > _LEAST_EXCESS * _EXCESS_LEVELS
        # Copies of a row are no further evidence.
        distinct = float(common_median(np.array(len(self._held_out.kept)), data.shared))
        trials = round(n * min(distinct / min(n / len(data.sizes), _MOST_ROWS), 1))
        chances = bdtrc(np.rint(shares[tested] * trials) - 1, trials, _EXCESS_LEVELS)
        if not far and not (large & (chances < _BY_CHANCE)).any():
            return 0.0
        # About as much noise hides inside the ellipsoids as lies in the equal volume around them.
        hidden = large[0] * max(excess[0] - beyond_wider, 0)
        return float(min(excess[tested][large].max(initial=far) + hidden, _MOST_SHARE))

    def _shares_beyond(self, levels: np.ndarray) -> np.ndarray:
        data = self.training.data
        rows = distances(self.fit, data.cases, fetched=False)
        beyond = _count_beyond(*rows, self.core.limits(levels), data.row_weights)
        return np.sum(gather(beyond, data.shared), axis=0) / data.n


def distances(fit: Fit, cases: Cases, fetched: bool = True) -> tuple[Values, Values]:
    """Each row's best cluster and its squared distance, as for a row without gaps."""
    peaks = fit.model.family.log_peaks(fit.clusters)

    def work(found: Densities, _: Cases) -> tuple[Values, Values]:
        return _nearest(fit.verdicts(found).ranking, peaks)

    return fit.map_densities(cases, work, fetched=fetched)


@portable()
def _nearest(ranking: Ranking, peaks: Values) -> tuple[Values, Values]:
    return ranking.label, (2 * (peaks[ranking.label] - ranking.best)).clip(0)


@portable()
def _count_beyond(
    labels: Values, squares: Values, limits: Values, weights: Values | None
) -> Values:
    beyond = squares > limits[:, labels]
    return (beyond if weights is None else beyond * weights).sum(axis=1)


def _keys(x: Values) -> Values:
    """A number for each row that depends on all its bits, and on nothing else."""
    xp = namespace(x)
    bits = xp.where(xp.isnan(x), np.inf, xp.where(x == 0, 0, x)).view(np.uint64)
    odd = np.random.default_rng(0).integers(2**63, size=x.shape[1], dtype=np.uint64) * 2 + 1
    return (((bits ^ bits >> 32) * odd).sum(axis=1) >> 11).astype(float)


@portable()
def _sorted_keys(x: Values, weights: Values | None) -> Values:
    return sort(_keys(x) if weights is None else namespace(x).where(weights > 0, _keys(x), -1))


@portable()
def _screened(
    judged: Judged, x: Values, peaks: Values, limits: Values, fitted: Values | None
) -> Judged:
    xp, (nearest, squares) = namespace(peaks, *judged.ranking), _nearest(judged.ranking, peaks)
    labels = xp.where((squares <= limits[nearest]) & (squares < np.inf), nearest, -1)
    if fitted is not None:
        # Only rows on which the two rules differ need looking up.
        keys = xp.where(labels != judged.labels, _keys(x), 0)
        places = xp.minimum(xp.searchsorted(fitted, keys), len(fitted) - 1)
        labels = xp.where(fitted[places] == keys, judged.labels, labels)
    return judged._replace(labels=labels.astype(np.int64))
