"""Seeded inputs for the benchmarks."""

import numpy as np
from scipy.special import ndtr

import jhist


def noisy_clusters(n, p, k, seed=0):
    """Gaussian clusters of unequal size and shape, with 5% uniform noise."""
    rng = np.random.default_rng(seed)
    shares = np.arange(1, k + 1) + 1.0
    labels, x = rng.choice(k, n, p=shares / shares.sum()), np.empty((n, p))
    for j in range(k):
        shape = np.linalg.qr(rng.normal(size=(p, p)))[0] * rng.uniform(0.6, 1.8, p)
        members = labels == j
        x[members] = (
            rng.normal(size=(members.sum(), p)) @ shape.T + rng.normal(size=p) * 9.6 / p**0.5
        )
    noise = rng.random(n) < 0.05
    x[noise] = rng.uniform(x.min(axis=0) - 3, x.max(axis=0) + 3, (noise.sum(), p))
    return x


def shared_edges(n, p=4, bins=32, groups=8, seed=0):
    """Counts of about 500 values a cell, from overlapping groups that differ in mean and spread."""
    rng = np.random.default_rng(seed)
    edges, group = np.linspace(-8, 8, bins + 1), rng.integers(groups, size=n)
    means = rng.normal(size=(groups, p))[group] + 0.4 * rng.normal(size=(n, p))
    spreads = rng.uniform(0.7, 1.6, (groups, p))[group] * rng.lognormal(0, 0.1, (n, p))
    counts = np.empty((n, p, bins))
    for rows in np.array_split(np.arange(n), n // 10_000 + 1):
        below = ndtr((edges - means[rows, :, None]) / spreads[rows, :, None])
        counts[rows] = rng.poisson(500 * np.diff(below))
    return jhist.Histograms(np.tile(edges, (p, 1)), counts)


def own_edges(n, p=1, bins=20, equal_mass=False, seed=0):
    rng = np.random.default_rng(seed)
    edges = np.sort(rng.normal(size=(n, p, bins + 1))) + 0.5 * rng.normal(size=(n, p, 1))
    return jhist.Histograms(
        edges, np.ones((n, p, bins)) if equal_mass else rng.gamma(2, size=(n, p, bins))
    )


def quantile_columns(h, count=32):
    """What a user of scikit-learn would fit: `count` quantiles a variable, from one `np.interp`."""
    n, p, s = h.weights.shape
    t, columns = (np.arange(count) + 0.5) / count, []
    apart = 2.0 * np.arange(n)[:, None]
    for j in range(p):
        levels = np.zeros((n, s + 1))
        np.cumsum(h.weights[:, j] / h.counts[:, j, None], axis=1, out=levels[:, 1:])
        columns.append(np.interp(t + apart, (levels + apart).ravel(), np.tile(h.edges[j], n)))
    return np.hstack(columns)
