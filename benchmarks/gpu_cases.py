"""The calls that a GPU is timed on, from NumPy input to NumPy results. Tests run them small."""

from collections.abc import Callable
from functools import cache, lru_cache, partial
from typing import NamedTuple

import numpy as np
import pandas as pd
from inputs import noisy_clusters, own_edges, shared_edges
from sklearn.metrics import adjusted_rand_score

import jhist
from jhist import Histograms, MonotheticClustering, PolytheticClustering, TClust, TrimmedKMeans


class Case(NamedTuple):
    """`call(make(n))` should take at most `target` seconds.

    It returns a tuple of its results. `agree(the GPU's, the CPU's)` gives a verdict and a remark.
    `small` is the least n that takes the same path as `n`.
    """

    make: Callable
    call: Callable
    agree: Callable
    n: int
    small: int
    target: float


@cache
def points(p, k):
    return partial(noisy_clusters, p=p, k=k)


def _arrays(make, n):
    with jhist.use_devices("cpu"):
        h = make(n)
    return h.edges, h.weights


# The table is built inside each timed call, so that its upload and its checks count.
counts = lru_cache(2)(partial(_arrays, shared_edges))
ragged = partial(_arrays, own_edges)


def records(n):
    rng = np.random.default_rng(0)
    columns = {name: rng.normal(size=n) for name in "abcd"}
    return pd.DataFrame({"key": rng.integers(n // 100, size=n)} | columns)


def as_table(data):
    return Histograms(*data) if isinstance(data, tuple) else data


@cache
def trimmed(estimator, k):
    def call(data):
        fit = estimator(k, random_state=0).fit(as_table(data))
        objective = fit.log_likelihood_ if estimator is TClust else -fit.inertia_
        centres = fit.cluster_centers_
        if isinstance(centres, Histograms):
            return objective, fit.labels_, centres.edges, centres.weights
        return objective, fit.labels_, centres

    return call


def curves(x, ks=10, alphas=20):
    grid = jhist.ctl_curves(x, range(1, ks + 1), np.linspace(0, 0.19, alphas), random_state=0)
    return (grid.log_likelihood.sum(),)


def tree(estimator, metric="wasserstein"):
    return lambda data: (estimator(8, metric).fit(as_table(data)).labels_,)


def pairwise(data):
    return (jhist.pairwise(as_table(data)),)


def left_on_the_device(data):
    d = jhist.pairwise(as_table(data), metric="gowda_diday", dtype="float32", output="device")
    return (np.asarray(d[-8:]),)


def neighbors(data):
    return tuple(jhist.nearest_neighbors(as_table(data), n_neighbors=10))


def from_samples(frame):
    h = Histograms.from_samples(frame, "key")
    return h.edges, h.weights


def barycenter(data):
    centre = jhist.barycenter(as_table(data))
    return centre.edges, centre.weights


def as_high(ours, theirs):
    """The two searches draw different starts, so they may end at neighbouring optima."""
    ahead = (ours[0] - theirs[0]) / abs(theirs[0])
    return ahead > -1e-4, f"objective {ahead:+.1e} of the CPU's"


def same_partition(ours, theirs):
    return np.array_equal(
        *ours, *theirs
    ), f"adjusted Rand index {adjusted_rand_score(*ours, *theirs):.6f}"


def same_numbers(ours, theirs, tolerance=1e-9):
    error = max(np.abs(a - b).max() for a, b in zip(ours, theirs, strict=True))
    return error <= tolerance, f"largest difference {error:.0e}"


def same_centre(ours, theirs):
    """Rounding can move the knots that thinning keeps."""
    distance = jhist.pairwise(Histograms(*ours), Histograms(*theirs)).item()
    return distance < 1e-4, f"{distance:.0e} from the CPU's"


MONOTHETIC, GOWDA = tree(MonotheticClustering), "gowda_diday"
CASES = {
    "TClust 10,000 × 10, k = 5": Case(
        points(10, 5), trimmed(TClust, 5), as_high, 10**4, 6000, 0.03
    ),
    "TClust 1,000,000 × 10": Case(points(10, 5), trimmed(TClust, 5), as_high, 10**6, 6000, 0.07),
    "TClust 10,000,000 × 10": Case(points(10, 5), trimmed(TClust, 5), as_high, 10**7, 6000, 0.4),
    "TClust 20,000 × 64, k = 4": Case(
        points(64, 4), trimmed(TClust, 4), as_high, 20_000, 11_000, 0.15
    ),
    "ctl_curves 10 k × 20 α, 100,000 × 5": Case(points(5, 4), curves, as_high, 10**5, 6000, 0.8),
    "TrimmedKMeans 1,000,000 × 7, k = 30": Case(
        points(7, 30), trimmed(TrimmedKMeans, 30), as_high, 10**6, 6000, 0.2
    ),
    "TrimmedKMeans 300,000 histograms, k = 8": Case(
        counts, trimmed(TrimmedKMeans, 8), as_high, 300_000, 6000, 0.3
    ),
    "TClust 300,000 histograms, k = 8": Case(
        counts, trimmed(TClust, 8), as_high, 300_000, 6000, 0.3
    ),
    "Monothetic 1,000,000 × 4 points": Case(
        points(4, 8), MONOTHETIC, same_partition, 10**6, 10_000, 0.07
    ),
    "Monothetic 300,000 histograms": Case(counts, MONOTHETIC, same_partition, 300_000, 10_000, 0.2),
    "Monothetic 1,000,000 histograms": Case(
        counts, MONOTHETIC, same_partition, 10**6, 10_000, 0.45
    ),
    "barycenter 1,000,000": Case(counts, barycenter, same_centre, 10**6, 3000, 0.3),
    "Monothetic Gowda-Diday 30,000": Case(
        counts, tree(MonotheticClustering, GOWDA), same_partition, 30_000, 200, 0.9
    ),
    "Polythetic Gowda-Diday 10,000": Case(
        counts, tree(PolytheticClustering, GOWDA), same_partition, 10**4, 200, 0.5
    ),
    "pairwise own edges 10,000": Case(ragged, pairwise, same_numbers, 10**4, 200, 0.6),
    "pairwise Gowda-Diday 50,000, float32, left on the device": Case(
        counts, left_on_the_device, partial(same_numbers, tolerance=1e-3), 50_000, 200, 0.3
    ),
    "nearest_neighbors 100,000": Case(counts, neighbors, same_numbers, 10**5, 1000, 1),
    "from_samples 10,000,000 × 4": Case(records, from_samples, same_numbers, 10**7, 100_000, 0.4),
}

# For a CPU with a GPU's settings: cases that differ only in size come once, and the grid is small.
_DISTINCT = {(case.make, case.call): name for name, case in CASES.items()}.values()
SMALL_CASES = {
    name: case._replace(call=partial(curves, ks=3, alphas=2)) if case.call is curves else case
    for name, case in CASES.items()
    if name in _DISTINCT
}
