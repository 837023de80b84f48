"""Baselines: parallel numba loops that merge two cells' knots. Bins must have width and mass."""

import numba
import numpy as np


@numba.njit(inline="always")
def _gap(x, xu, yu, su, i, xv, yv, sv, j):
    return yu[i] + su[i] * (x - xu[i]) - yv[j] - sv[j] * (x - xv[j])


@numba.njit
def _wasserstein(xu, yu, su, xv, yv, sv, _deviations):
    total, at, i, j = 0.0, 0.0, 0, 0
    while i < len(su) and j < len(sv):
        end = min(xu[i + 1], xv[j + 1])
        a, b = _gap(at, xu, yu, su, i, xv, yv, sv, j), _gap(end, xu, yu, su, i, xv, yv, sv, j)
        total += (end - at) * (a * a + a * b + b * b)
        i, j, at = i + (xu[i + 1] <= end), j + (xv[j + 1] <= end), end
    return np.sqrt(total / 3)


@numba.njit
def _cdf(xu, yu, su, xv, yv, sv, _deviations):
    total, at, i, j = 0.0, xu[0], 0, 0
    while i < len(su) and j < len(sv):
        end = min(xu[i + 1], xv[j + 1])
        a, b = _gap(at, xu, yu, su, i, xv, yv, sv, j), _gap(end, xu, yu, su, i, xv, yv, sv, j)
        size = abs(a) + abs(b)
        total += (end - at) * (size if a * b >= 0 else (a * a + b * b) / size)
        i, j, at = i + (xu[i + 1] <= end), j + (xv[j + 1] <= end), end
    return total / 2


@numba.njit
def _de_carvalho(xu, yu, su, xv, yv, sv, deviations):
    mass, first, second, at, i, j = 0.0, 0.0, 0.0, xu[0], 0, 0
    while i < len(su) and j < len(sv):
        end = min(xu[i + 1], xv[j + 1])
        width, centre = end - at, (end + at) / 2
        part = max(su[i], sv[j]) * width
        mass, first = mass + part, first + part * centre
        second += part * (centre * centre + width * width / 12)
        i, j, at = i + (xu[i + 1] <= end), j + (xv[j + 1] <= end), end
    return 2 - deviations / np.sqrt(second - first * first / mass)


@numba.njit(parallel=True)
def _all_pairs(pair, x, y, slopes, deviations):
    n = len(x)
    out = np.zeros((n, n))
    for task in numba.prange(n):
        # Long and short rows alternate, so that the threads share the triangle evenly.
        u = task // 2 if task % 2 else n - 1 - task // 2
        for v in range(u + 1, n):
            both = deviations[u] + deviations[v]
            out[u, v] = out[v, u] = pair(x[u], y[u], slopes[u], x[v], y[v], slopes[v], both)
    return out


def pairwise(h, metric):
    edges = h.edges[:, 0]
    levels = np.pad(np.cumsum(h.masses[:, 0], axis=1), [(0, 0), (1, 0)])
    low, high = edges.min() - 1, edges.max() + 1
    if metric == "wasserstein":
        x, y = levels, edges.copy()
    else:
        x = np.pad(edges, [(0, 0), (1, 1)], constant_values=(low, high))
        y = np.pad(levels, [(0, 0), (1, 1)], mode="edge")
    pair = {"wasserstein": _wasserstein, "cdf": _cdf, "de_carvalho": _de_carvalho}[metric]
    out = _all_pairs(pair, x, y, np.diff(y) / np.diff(x), h.std()[:, 0])
    return out / (high - low - 2) if metric == "cdf" else out
