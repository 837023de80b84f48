"""Slow, literal versions of the formulas, and seeded inputs. They share no code with jhist."""

import json
from fractions import Fraction
from itertools import pairwise

import numpy as np
import pandas as pd
from scipy.special import logsumexp
from scipy.stats import multivariate_normal

import jhist

RAGGED_SETS = ["age_pyramids", "blood", "blood_brito", "agronomique", "ozone", "china_seasons"]


def load_histograms(folder, name):
    path = folder / "histograms" / name
    h = jhist.Histograms.from_bins(pd.read_csv(path.with_suffix(".csv")))
    return h, json.loads(path.with_suffix(".json").read_text())


def awkward(seed, n=6, p=2, s=5, shared=False):
    """Cells with empty bins, point masses, knots in common and masses of 1e-12."""
    rng = np.random.default_rng(seed)
    shape = (p, s + 1) if shared else (n, p, s + 1)
    edges = np.sort(
        np.where(rng.random(shape) < 0.7, rng.integers(8, size=shape), 8 * rng.random(shape))
    )
    weights = rng.choice([0, 0, 1e-12, 1, 1, 2, 0.37], (n, p, s))
    weights[np.arange(n), :, rng.integers(s, size=n)] += 1
    return jhist.Histograms(edges, weights)


def smooth(seed, n, p=2, s=6):
    rng = np.random.default_rng(seed)
    edges = np.cumsum(rng.gamma(2, size=(n, p, s + 1)), axis=2) + 3 * rng.normal(size=(n, p, 1))
    return jhist.Histograms(edges, rng.gamma(2, size=(n, p, s)))


STATUSES = ["single", "married", "widowed", "$5 <b>"]
RATINGS = ["poor", "fair", "good"]


def people(seed=0, n=90, size=60, gaps=False):
    """Records of every kind. A town's number modulo 3 is its group; two differ only in status."""
    rng = np.random.default_rng(seed)
    town = np.arange(n).repeat(size)
    group = town % 3
    shares = np.array([[0.7, 0.1, 0.1, 0.1], [0.1, 0.7, 0.1, 0.1], [0.1, 0.7, 0.1, 0.1]])
    status = (rng.random((len(town), 1)) > shares.cumsum(axis=1)[group]).sum(axis=1)
    frame = pd.DataFrame(
        {
            "town": town,
            "income": rng.normal(100 + 50 * (group == 2), 20),
            "status": np.array(STATUSES)[status],
            "rating": pd.Categorical.from_codes(rng.binomial(2, 0.2 + 0.3 * group), RATINGS, True),
        }
    )
    if gaps:
        frame.loc[town % 7 == 0, "income"] = np.nan
        frame.loc[town % 7 == 3, "status"] = None
    return frame


def towns(seed=0, n=90, size=60, gaps=False, **options):
    records, columns = people(seed, n, size, gaps), ["income", "status", "rating"]
    return jhist.Histograms.from_samples(records, "town", columns, keep_empty=gaps, **options)


def blobs(seed, n=240, p=2, k=3, noise=0.05):
    rng = np.random.default_rng(seed)
    labels = rng.choice(k, n, p=np.arange(2, k + 2) / np.arange(2, k + 2).sum())
    x = rng.normal(size=(n, p)) * (0.7 + 0.2 * labels[:, None]) + 9.0 * labels[:, None] * (
        -1
    ) ** np.arange(p)
    outliers = int(n * noise)
    x[:outliers] = rng.uniform(40, 80, (outliers, p)) * rng.choice([-1, 1], (outliers, p))
    labels[:outliers] = -1
    return x, labels


def bins_of(h, u, j):
    """(lower, upper, mass) in exact fractions."""
    edges = [Fraction(e) for e in (h.edges[j] if h.shared_edges else h.edges[u, j])]
    weights = [Fraction(w) for w in h.weights[u, j]]
    return [(a, b, w / sum(weights)) for (a, b), w in zip(pairwise(edges), weights, strict=True)]


def mean_and_deviation(bins):
    total = sum(m for _, _, m in bins)
    if not total:
        return 0.0, 0.0
    mean = sum(m * (a + b) / 2 for a, b, m in bins) / total
    squares = sum(
        m * ((a - mean) ** 2 + (a - mean) * (b - mean) + (b - mean) ** 2) / 3 for a, b, m in bins
    )
    return float(mean), float(squares) ** 0.5


def on_common_bins(u, v):
    knots = sorted({e for a, b, _ in u + v for e in (a, b)})

    def mass(bins, low, high):
        if low == high:
            return sum(m for a, b, m in bins if a == b == low)
        return sum(m * (high - low) / (b - a) for a, b, m in bins if a <= low and high <= b)

    return [
        (a, b, mass(u, a, b), mass(v, a, b))
        for a, b in sorted([*pairwise(knots), *zip(knots, knots, strict=True)])
    ]


def wasserstein(u, v):
    def pieces(bins):
        level = 0
        for a, b, m in bins:
            if m:
                yield level, level + m, a, (b - a) / m
            level += m

    total = 0
    for s0, s1, a, p in pieces(u):
        for t0, t1, b, q in pieces(v):
            if (low := max(s0, t0)) < (high := min(s1, t1)):
                d0, d1 = (a + p * (t - s0) - b - q * (t - t0) for t in (low, high))
                total += (high - low) * (d0 * d0 + d0 * d1 + d1 * d1) / 3
    return float(total) ** 0.5


def area_between(u, v):
    area = gap = 0
    for a, b, mine, theirs in on_common_bins(u, v):
        before, gap = gap, gap + mine - theirs
        if before * gap < 0:
            area += (b - a) * (before**2 + gap**2) / (2 * abs(gap - before))
        else:
            area += (b - a) * abs(before + gap) / 2
    return float(area)


def measure(name, u, v, all_edges, gamma=0.25):
    e = np.unique(all_edges)
    span = e[-1] - e[0]
    if name in ("wasserstein", "cdf"):
        return wasserstein(u, v) if name == "wasserstein" else area_between(u, v) / (span or 1)
    common = on_common_bins(u, v)
    (mean_u, su), (mean_v, sv) = mean_and_deviation(u), mean_and_deviation(v)
    union, a = (
        mean_and_deviation([(x, y, f(m, n)) for x, y, m, n in common])[1] for f in (max, min)
    )
    b, c = su - a, sv - a

    def over(top, bottom):
        return top / bottom if bottom else 0

    if name == "gowda_diday":
        return over(abs(su - sv) + su + sv - 2 * a, su + sv) + over(abs(mean_u - mean_v), span)
    if name == "ichino_yaguchi":
        largest = ((e[1] - e[0]) ** 2 + (e[-1] - e[-2]) ** 2) / 12 + (
            e[-1] + e[-2] - e[1] - e[0]
        ) ** 2 / 8
        return (union - a + gamma * (2 * a - su - sv)) / largest**0.5
    if name == "de_carvalho":
        delta = union + a - su - sv
        return 1 - (a - delta) / (a + b + c + delta) if union else 0
    if su == sv == 0:
        return float(mean_u != mean_v)
    return (
        1
        - {
            "jaccard": over(a, a + b + c),
            "dice": over(2 * a, 2 * a + b + c),
            "sokal_sneath": over(a, a + 2 * b + 2 * c),
            "kulczynski": (over(a, a + b) + over(a, a + c)) / 2,
            "ochiai": over(a, ((a + b) * (a + c)) ** 0.5),
        }[name]
    )


def per_variable(h, name):
    n, p = h.shape
    cells = [[bins_of(h, u, j) for u in range(n)] for j in range(p)]
    return np.array(
        [
            [[measure(name, u, v, h.edges[..., j, :]) for v in cells[j]] for u in cells[j]]
            for j in range(p)
        ]
    )


def inertia(d, members, g):
    members = list(members)
    return g[members] @ d[np.ix_(members, members)] ** 2 @ g[members] / (2 * g[members].sum())


def gain(d, left, right, g):
    return inertia(d, [*left, *right], g) - inertia(d, left, g) - inertia(d, right, g)


def best_cut(d, values, members, g, least=1):
    cuts = []
    for column in values.T:
        for threshold in np.unique(column[members])[:-1]:
            left = [u for u in members if column[u] <= threshold]
            right = [u for u in members if column[u] > threshold]
            if min(len(left), len(right)) >= least:
                cuts.append((gain(d, left, right, g), left, right))
    return max(cuts, default=(0, [], []))


def best_splinter(d, members, g):
    if len(members) < 2:
        return 0, [], []
    group = [max(members, key=lambda u: d[u, members] @ g[members] / (g[members].sum() - g[u]))]
    main = [u for u in members if u not in group]
    while len(main) > 1:
        after, unit = max((gain(d, [v for v in main if v != u], [*group, u], g), u) for u in main)
        if after <= gain(d, main, group, g):
            break
        main.remove(unit)
        group.append(unit)
    return gain(d, main, group, g), main, group


def divide(best, n, k):
    """The gains in order, and the final clusters as a set of sets."""
    clusters, gains = [list(range(n))], []
    for _ in range(k - 1):
        (top, left, right), chosen = max((best(members), members) for members in clusters)
        clusters.remove(chosen)
        clusters += [left, right]
        gains.append(top)
    return gains, {frozenset(members) for members in clusters}


def partition(labels):
    return {frozenset(np.flatnonzero(labels == label).tolist()) for label in np.unique(labels)}


def log_densities(x, weights, means, covariances):
    parts = zip(weights, means, covariances, strict=True)
    return np.column_stack(
        [np.log(w) + multivariate_normal(m, c).logpdf(x) for w, m, c in parts if w > 0]
    )


def objective(x, fit):
    logs = log_densities(x, fit.weights_, fit.means_, fit.covariances_)
    scores = logsumexp(logs, axis=1) if fit.record_.model.mixture else logs.max(axis=1)
    return np.sort(scores)[-np.sum(fit.labels_ >= 0) :].sum()


def with_code(h, code):
    """Each cell with a tenth of its mass moved to one far value, which leaves 0.9 of any d²."""
    (edges, masses), ends = h.cells(), [(0, 0), (0, 0), (0, 2) if code > 0 else (2, 0)]
    weights = np.pad(0.9 * masses, ends)
    weights[..., -1 if code > 0 else 0] = 0.1
    return h.with_bins(np.pad(edges, ends, constant_values=code), weights)
