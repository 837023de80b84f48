"""The search misses nothing obvious."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose
from planted import NEAR, shortfalls
from sklearn.cluster import KMeans
from sklearn.datasets import make_blobs
from threadpoolctl import threadpool_info, threadpool_limits

import jhist
from jhist import TClust, TrimmedKMeans
from jhist.trimmed.search.solver import Search


def with_a_far_cluster(seed, size, noise):
    rng = np.random.default_rng(seed)
    centres = np.repeat([[0, 0], [10, 0], [-70, 90]], [30_000, 19_000 - size, size], axis=0)
    x = np.vstack([centres + rng.normal(size=centres.shape), rng.uniform(-25, 25, (noise, 2))])
    return rng.permutation(x)


@pytest.mark.parametrize(
    ("size", "noise", "alpha"), [(150, 2500, 0.045), (150, 2500, 0.048), (8, 0, 0)]
)
def test_a_far_cluster_of_a_few_rows_is_found(size, noise, alpha):
    for seed in range(5):
        fit = TClust(3, alpha, random_state=seed).fit(with_a_far_cluster(seed, size, noise))
        assert_allclose(fit.means_[2], [-70, 90], atol=1.5)


def test_every_cell_of_a_grid_finds_it_too():
    curves = jhist.ctl_curves(with_a_far_cluster(0, 8, 0), [2, 3], [0, 1e-5], random_state=0)
    for alpha in curves.alpha:
        assert_allclose(curves.model(3, alpha).means_[2], [-70, 90], atol=1.5)


@pytest.mark.parametrize("seed", [1004, 1024, 1054, 1074, 1019, 1029, 1049])
@pytest.mark.slow
def test_planted_problems_with_small_clusters_among_noise(seed):
    assert (np.array(shortfalls(seed)) <= NEAR).all()


def test_many_clusters_are_as_good_as_scikit_learns():
    for seed in range(3):
        x = make_blobs(6000, 6, centers=70, random_state=seed)[0]
        theirs = KMeans(70, n_init=10, random_state=seed).fit(x).inertia_
        assert TrimmedKMeans(70, 0, random_state=seed).fit(x).inertia_ <= theirs * (1 + 1e-9)


@pytest.mark.slow
def test_k_means_fills_as_many_clusters_as_there_are_distinct_rows():
    x = np.random.default_rng(0).normal(size=(500, 2))
    for k in 200, 500:
        assert TrimmedKMeans(k, 0, random_state=0).fit(x).sizes_.all()
    far_off = np.vstack([x[:1], 1000 + x[1:200]])
    assert TrimmedKMeans(200, 0, init=far_off).fit(x).sizes_.all()
    with pytest.warns(UserWarning, match="Only 125 clusters hold rows"):
        assert TrimmedKMeans(200, 0, random_state=0).fit(np.tile(x[:125], (4, 1))).inertia_ < 1e-20


def test_overlapping_fits_in_threads_leave_blas_as_they_found_it(monkeypatch):
    def blas_threads():
        return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}

    x, solve = np.random.default_rng(0).normal(size=(100, 40)), Search._solve
    first_inside, both_inside, first_done = (threading.Event() for _ in range(3))

    def overlapping(search, given):
        if first_inside.is_set():
            both_inside.set()
            first_done.wait(60)
        first_inside.set()
        both_inside.wait(60)
        return solve(search, given)

    monkeypatch.setattr(Search, "_solve", overlapping)
    with threadpool_limits(2, "blas"), ThreadPoolExecutor(2) as threads:
        before, first = blas_threads(), threads.submit(TClust(1, init=x[:1]).fit, x)
        first_inside.wait(60)
        second = threads.submit(TClust(1, init=x[:1]).fit, x)
        first.result(), first_done.set(), second.result()
        assert blas_threads() == before


def test_so_is_one_too_far_away_for_the_quick_arithmetic():
    x = with_a_far_cluster(0, 150, 2500)
    x[x[:, 1] > 80] += 1e10
    assert TClust(3, 0.048, random_state=0).fit(x).means_[2].min() > 1e9
