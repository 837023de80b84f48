"""The parametric bootstrap test of k clusters against more."""

from typing import NamedTuple

import numpy as np
from scipy.special import chdtri

from jhist._device.chunks import slices
from jhist._device.draws import Draws
from jhist._device.primitives import Values, namespace, pick, repeat
from jhist._device.programs import fused
from jhist._device.transfer import fetch
from jhist._state.codec import as_pickle
from jhist.trimmed.families import Model
from jhist.trimmed.parameters import Gaussians, Problem
from jhist.trimmed.search.data import with_sample
from jhist.trimmed.search.rounds import Cells
from jhist.trimmed.search.solver import Search, Settings

_OUTSIDE = 0.001  # outliers lie beyond the ellipsoids that leave out this share of each cluster
_BOX = 1.5  # and inside a box this many times as wide
_NUMBERS_AT_ONCE = 2**24  # in the simulated tables that are searched together


class Bootstrap(NamedTuple):
    """The result of `CTLCurves.bootstrap`.

    Attributes
    ----------
    n_clusters : int
        The smallest k that is not rejected, or the largest on the grid.
    alpha : float
        The α at which the tests were made.
    p_values : dict of int to float
        For each k but the largest, its test against the next k on the grid.
    """

    n_clusters: int
    alpha: float
    p_values: dict[int, float]

    def __reduce__(self) -> tuple[object, ...]:
        return as_pickle(self)


class _Clusters(NamedTuple):
    """Clusters that have weight: rows are `means + factors @ z`, and `whitening` undoes that."""

    cumulative_weights: Values
    means: Values
    factors: Values
    whitening: Values
    limit: Values


def _live(clusters: Gaussians) -> _Clusters:
    log_weights, means, variances, axes = pick(clusters[:4], clusters.log_weights > -np.inf)
    deviations, totals = np.sqrt(variances)[:, None], np.cumsum(np.exp(log_weights))
    limit = chdtri(means.shape[1], _OUTSIDE)
    return _Clusters(totals / totals[-1], means, axes * deviations, axes / deviations, limit)


@fused("n")
def _clean_rows(clusters: _Clusters, seed: int, n: int) -> Values:
    xp, draws, (k, p) = namespace(), Draws(seed), clusters.means.shape
    labels = xp.searchsorted(clusters.cumulative_weights, draws.uniform(n), side="right")
    noise = draws.normal((n, p))

    def add_cluster(j: int, rows: Values) -> Values:
        return xp.where(
            labels[:, None] == j, clusters.means[j] + noise @ clusters.factors[j].T, rows
        )

    return repeat(k, add_cluster, noise)


@fused("n")
def _redrawn(
    clusters: _Clusters, outliers: Values | None, seed: int, n: int
) -> tuple[Values, Values]:
    """Draw anew in the box the outliers that are NaN. Those that land in a cluster stay NaN."""
    xp, (k, p) = namespace(), clusters.means.shape
    reach = _BOX * xp.sqrt(clusters.limit * (clusters.factors**2).sum(axis=2))
    low, high = (clusters.means - reach).min(axis=0), (clusters.means + reach).max(axis=0)
    tries = low + (high - low) * Draws(seed).uniform((n, p))

    def add_cluster(j: int, outside: Values) -> Values:
        offsets = (tries - clusters.means[j]) @ clusters.whitening[j]
        return outside & ((offsets**2).sum(axis=1) > clusters.limit)

    found = xp.where(repeat(k, add_cluster, xp.ones(n, bool))[:, None], tries, np.nan)
    if outliers is not None:
        found = xp.where(xp.isnan(outliers), found, outliers)
    return found, xp.isnan(found).any()


@fused()
def _stacked(clean: Values, outliers: Values) -> Values:
    return namespace().concatenate([clean, outliers])


def simulate(clusters: Gaussians, n: int, n_kept: int, rng: np.random.Generator) -> Values:
    """Rows from the clusters, then uniform outliers outside all their 99.9% ellipsoids."""
    live, outliers, unfinished = _live(clusters), None, True
    while unfinished:
        outliers, missing = _redrawn(live, outliers, rng.integers(2**63), n - n_kept)
        unfinished = bool(fetch(missing))
    return _stacked(_clean_rows(live, rng.integers(2**63), n_kept), outliers)


def simulated_gains(
    clusters: Gaussians,
    n: int,
    pair: Problem,
    model: Model,
    settings: Settings,
    count: int,
    rng: np.random.Generator,
) -> np.ndarray:
    """The rise in L from the first problem of `pair` to the second, on `count` simulated tables."""
    gains, p = [], clusters.means.shape[1]
    together = max(min(count, _NUMBERS_AT_ONCE // (n * p)), 1)
    table, side = np.divmod(np.arange(2 * together), 2)
    cells = Cells(pick(pair, side), table, neighbours=(2 * table + 1 - side)[:, None])
    for _ in slices(count, together):
        tables = [simulate(clusters, n, int(pair.n_kept[0]), rng) for _ in range(together)]
        data, sample = with_sample(
            tables, model.family, int(pair.n_clusters[1]), rng, units=np.ones(p)
        )
        objective = Search(data, sample, model, cells, settings, rng).solve().best.objective
        gains.append(objective[1::2] - objective[::2])
    return np.concatenate(gains)[:count].clip(-np.inf if model.equal_weights else 0)
