"""The parametric bootstrap test of k clusters against more."""

from typing import NamedTuple

import numpy as np
from scipy.special import chdtri

from jhist._runtime.tiling import slices
from jhist.trimmed.constraints import Gaussians, Model, Problem
from jhist.trimmed.data import Data
from jhist.trimmed.search import Cells, Search, Settings


class Bootstrap(NamedTuple):
    """`p_values[k]` tests k against the next k on the grid, at `alpha`.

    `n_clusters` is the smallest k that is not rejected, or the largest on the grid.
    """

    n_clusters: int
    alpha: float
    p_values: dict[int, float]


def simulate(clusters: Gaussians, n: int, n_kept: int, rng: np.random.Generator) -> np.ndarray:
    """Rows from the clusters, then uniform outliers outside all their 99.9% ellipsoids."""
    live = clusters.log_weights > -np.inf
    log_weights, means, variances, axes = (a[live] for a in clusters[:4])
    p, weights = means.shape[1], np.exp(log_weights)
    sizes = rng.multinomial(n_kept, weights / weights.sum())
    factors, whitening = axes * np.sqrt(variances)[:, None], axes / np.sqrt(variances)[:, None]
    parts = [
        m + rng.standard_normal((size, p)) @ f.T
        for m, size, f in zip(means, sizes, factors, strict=True)
    ]
    limit = chdtri(p, 0.001)
    reach = 1.5 * np.sqrt(limit * (factors**2).sum(axis=2))
    while sum(map(len, parts)) < n:
        tries = rng.uniform(
            (means - reach).min(axis=0), (means + reach).max(axis=0), (2 * (n - n_kept), p)
        )
        distances = (((tries - means[:, None]) @ whitening) ** 2).sum(axis=2)
        parts.append(tries[distances.min(axis=0) > limit])
    return np.concatenate(parts)[:n]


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
    gains = []
    together = max(min(count, 2**24 // (n * clusters.means.shape[1])), 1)
    for _ in slices(count, together):
        tables = [simulate(clusters, n, pair.n_kept[0], rng) for _ in range(together)]
        data = Data(tables, model, int(pair.n_clusters[1]), rng, units=np.ones(tables[0].shape[1]))
        cell = np.arange(2 * together)
        cells = Cells(
            Problem(*(np.tile(a, together) for a in pair)), cell // 2, (cell ^ 1)[:, None]
        )
        objective = Search(data, model, cells, settings, rng).solve().objective
        gains.append(objective[1::2] - objective[::2])
    return np.concatenate(gains)[:count].clip(-np.inf if model.equal_weights else 0)
