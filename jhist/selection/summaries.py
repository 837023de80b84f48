"""A few numbers about each cell of a grid, computed on the device."""

import functools
from typing import NamedTuple

import numpy as np
from scipy.special import bdtrc, chdtr, chdtri

from jhist._device.devices import on_cpu
from jhist._device.primitives import Values, each, namespace, repeat
from jhist._device.programs import fused, portable
from jhist._device.transfer import fetch
from jhist.diagnosis.strength import DOUBTFUL, bayes_factors
from jhist.trimmed.concentration import Assignment, Rows
from jhist.trimmed.fit import in_rows, log_likelihood, tally
from jhist.trimmed.parameters import Start
from jhist.trimmed.search.data import Data
from jhist.trimmed.search.runner import Plan, Runner, assign_rows, starts_at_once

_TAIL = 0.01  # the share of a Gaussian's rows that lie beyond the limit
_CORRECTIONS = 6  # of the share and the shrinkage in turn, after which both have settled
_MOST_SHARE = 0.999
_LEAST_SHARE, _BY_CHANCE = 0.003, 0.001  # a share counts if it is over one, at a p under the other
_FAR_CHANCE = 1e-4  # that a clean table has any row beyond the far limit
_SHRINKAGE_POINTS = 2048


class Summaries(NamedTuple):
    """For each cell: L, sizes from large to small, and two judgements."""

    log_likelihood: np.ndarray
    sizes: np.ndarray
    n_doubtful: np.ndarray
    outlier_share: np.ndarray


class _Limits(NamedTuple):
    """Squared distances that few Gaussian rows exceed, and how keeping a share shrinks them."""

    tail: Values
    far: Values
    kept_shares: Values
    shrinkages: Values


class _Counts(NamedTuple):
    total_score: Values
    missing: Values | None
    sizes: Values
    n_doubtful: Values
    excess_share: Values
    n_beyond: Values
    n_far: Values


@functools.lru_cache(maxsize=16)
def _shrinkage_table(p: int) -> tuple[np.ndarray, np.ndarray]:
    # Dense near 1, where the shrinkage is steep.
    shares = 1 - np.linspace(1, 0, _SHRINKAGE_POINTS + 1)[1:] ** 3
    return shares, chdtr(p + 2, chdtri(p, 1 - shares)) / shares


def summarise(runner: Runner, best: Start, n_kept: Values, data: Data) -> Summaries:
    """The outlier share is that of the rows farther out than a fit's Gaussians explain.

    It is 0 where chance could do it, unless some rows are very far out.
    """
    (rows, plan), n, evidence = runner, data.n, round(data.evidence)
    limits = _Limits(
        chdtri(plan.p, _TAIL), chdtri(plan.p, _FAR_CHANCE / evidence), *_shrinkage_table(plan.p)
    )
    found = fetch(_count_all(rows, plan.starts.pack(best), n_kept.astype(float), limits, n, plan))
    share, n_beyond = found.excess_share, np.rint(found.n_beyond * evidence / n)
    real = (share > _LEAST_SHARE) & (bdtrc(n_beyond - 1, evidence, _TAIL) < _BY_CHANCE)
    return Summaries(
        np.asarray(log_likelihood(found.total_score, found.missing, n_kept, data)),
        -np.sort(-in_rows(found.sizes, data)),
        np.asarray(found.n_doubtful),
        np.where(real, share, found.n_far / n),
    )


@fused("plan")
def _count_all(
    rows: Rows, solutions: Values, n_kept: Values, limits: _Limits, n: int, plan: Plan
) -> _Counts:
    def count(cell: tuple[Values, Values]) -> _Counts:
        solution, kept = cell
        peaks = plan.model.family.log_peaks(plan.starts.unpack(solution).clusters)
        return _count(
            assign_rows(rows, solution, kept, np.int64(0), plan), peaks, kept / n, limits, n
        )

    together = 1 if on_cpu() else starts_at_once(rows, plan._replace(lifted=False))
    return each(count, (solutions, n_kept), together, "cells")


@portable()
def _count(
    found: Assignment, peaks: Values, kept_share: Values, limits: _Limits, n: int
) -> _Counts:
    xp, (ranking, kept, total_score, weights, missing) = namespace(peaks), found
    counted, real = tally(found, len(peaks)), ranking.score > -np.inf
    factors = bayes_factors(kept, ranking.best, ranking.second, counted.weakest_best)
    squared = xp.where(real, 2 * (peaks[ranking.label] - ranking.best), 0)

    def count(mask: Values) -> Values:
        return 1.0 * xp.count_nonzero(mask) if weights is None else xp.sum(mask * weights)

    def correct(_: int, state: tuple[Values, Values, Values]) -> tuple[Values, Values, Values]:
        # Trimming clean rows shrinks the covariances, and so stretches the distances.
        clean_kept = kept_share / (1 - state[0])
        shrinkage = xp.interp(clean_kept, limits.kept_shares, limits.shrinkages)
        beyond = count(squared > limits.tail / shrinkage)
        return (
            xp.clip((beyond / n - _TAIL) / (1 - _TAIL), 0, _MOST_SHARE),
            xp.asarray(beyond),
            shrinkage,
        )

    share, beyond, shrinkage = repeat(
        _CORRECTIONS, correct, (xp.zeros(()), xp.zeros(()), xp.ones(()))
    )
    doubtful, far = real & (factors >= DOUBTFUL), squared > limits.far / shrinkage
    return _Counts(
        total_score, missing, counted.sizes, xp.count_nonzero(doubtful), share, beyond, count(far)
    )
