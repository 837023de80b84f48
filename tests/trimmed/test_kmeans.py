import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from references import RAGGED_SETS, blobs, load_histograms, smooth
from scipy.stats import skewnorm
from sklearn.cluster import KMeans
from sklearn.metrics import adjusted_rand_score

import jhist
from jhist import TClust, TrimmedKMeans


def shapes(seed, differ, n=400):
    """Three groups with one mean, and 10% of units that belong to none."""
    rng = np.random.default_rng(seed)
    truth, cells = np.where(np.arange(n) < n // 10, -1, rng.integers(3, size=n)), []
    for group in np.repeat(truth, 2):
        skew = [-8, 0, 8][group] if differ == "skew" else 0
        values = skewnorm.rvs(skew, size=1000, random_state=rng)
        values = (values - skewnorm.mean(skew)) / skewnorm.std(skew)
        values *= [1, 1.5, 2.2][group] if differ == "spread" else 1
        if group < 0:
            values = values * rng.uniform(0.2, 5) + rng.choice([-1, 1]) * rng.uniform(1, 4)
        cells.append(np.histogram(values, 24))
    return jhist.Histograms.from_histograms([cells[i : i + 2] for i in range(0, 2 * n, 2)]), truth


def test_it_is_k_means_when_nothing_is_trimmed_and_tclust_on_spheres():
    x = blobs(0, noise=0)[0]
    assert_allclose(
        TrimmedKMeans(3, 0, random_state=0).fit(x).inertia_,
        KMeans(3, n_init=10, random_state=0).fit(x).inertia_,
    )
    fit = TrimmedKMeans(3, 0.1, random_state=0).fit(x)
    assert_array_equal(
        fit.labels_, TClust(3, 0.1, 1, equal_weights=True, random_state=0).fit(x).labels_
    )
    assert_array_equal(fit.predict(x), fit.labels_)
    assert_allclose(-fit.score_samples(x)[fit.labels_ >= 0].sum(), fit.inertia_)
    assert_array_equal(TrimmedKMeans(3, 0.1, init=fit.cluster_centers_).fit(x).labels_, fit.labels_)


def test_identical_rows_make_one_cluster():
    with pytest.warns(UserWarning, match="Only 1 cluster"):
        fit = TrimmedKMeans(3).fit(np.full((40, 2), 7.0))
    assert fit.inertia_ == 0 and (fit.cluster_centers_ == 7).all()


@pytest.mark.parametrize("name", RAGGED_SETS)
@pytest.mark.slow
def test_the_best_known_inertia_is_reached(reference_data, name):
    h, expected = load_histograms(reference_data, name)
    for k, known in expected["kmeans_inertia"].items():
        assert TrimmedKMeans(int(k), 0, random_state=0).fit(h).inertia_ <= known["best_known"] * (
            1 + 1e-6
        )


@pytest.mark.parametrize("options", [{}, {"adaptive": True}])
@pytest.mark.slow
def test_inertia_is_the_distance_to_the_reported_barycentres(options):
    h = smooth(0, 200)
    h = h.with_bins(h.edges * np.array([1, 30])[:, None], h.weights)
    fit = TrimmedKMeans(3, random_state=0, **options).fit(h)
    kept = np.flatnonzero(fit.labels_ >= 0)
    within = np.sum(
        jhist.pairwise(h, fit.cluster_centers_, per_variable=True)[:, kept, fit.labels_[kept]] ** 2,
        axis=1,
    )
    assert_allclose(fit.inertia_, within @ fit.variable_weights_, rtol=1e-10)
    assert_allclose(fit.variable_weights_, np.sqrt(within.prod()) / within if options else 1)
    assert_array_equal(fit.predict(h), fit.labels_)


@pytest.mark.parametrize("differ", ["spread", "skew"])
@pytest.mark.parametrize("estimator", [TClust, TrimmedKMeans])
@pytest.mark.slow
def test_groups_that_share_a_mean_are_told_apart(estimator, differ):
    h, truth = shapes(0, differ)
    fit = estimator(3, alpha=0.1, random_state=0).fit(h)
    assert adjusted_rand_score(truth, fit.labels_) >= 0.95
    assert fit.cluster_centers_.shape == (3, 2)


def test_each_outlier_is_explained_by_its_own_oddity():
    h = shapes(1, "spread")[0][40:]
    edges, middle = h.edges.copy(), h.mean()
    edges[0, 0] += 5
    edges[1, 1] = (edges[1, 1] - middle[1, 1]) * 5
    edges[2, 1] = np.where(edges[2, 1] > 0, 1.7, 0.3) * edges[2, 1]
    edges[2, 1] -= h.with_bins(edges, h.weights).mean()[2, 1]
    odd = jhist.Histograms(edges, h.weights, variables=["a", "b"])
    top = (
        TClust(3, alpha=0.01, random_state=0).fit(odd).explain_outliers(odd).groupby("unit").first()
    )
    assert top.variable[:3].tolist() == ["a", "b", "b"]
    assert top.cause[:3].tolist() == ["position", "size", "shape"]


def test_age_pyramids_group_by_age(reference_data):
    h = load_histograms(reference_data, "age_pyramids")[0]
    fit = TClust(n_clusters=3, alpha=0.05, random_state=0).fit(h)
    assert np.diff(np.sort(fit.cluster_centers_.mean()[:, 0])).min() > 5
    assert {"Qatar", "United Arab Emirates"} <= set(h.units[fit.labels_ < 0])
