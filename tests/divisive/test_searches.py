import json

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import references
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from references import RAGGED_SETS, load_histograms, partition, smooth
from sklearn.tree import DecisionTreeRegressor

import jhist
from jhist import Histograms, MonotheticClustering, PolytheticClustering
from jhist.divisive import units

IRIS = jhist.datasets.iris_histograms()
BOTH = pytest.mark.parametrize("estimator", [MonotheticClustering, PolytheticClustering])


def spread_gap(u, v):
    return jnp.abs(jhist.kernels.variance(u) - jhist.kernels.variance(v))


def gains(tree):
    return [split.gain for split in tree.splits_]


@pytest.mark.parametrize("metric", ["wasserstein", "gowda_diday", "cdf", spread_gap])
@settings(max_examples=6)
@given(st.integers(0, 10**6), st.booleans(), st.sampled_from([1, 2]))
def test_both_searches_match_brute_force(metric, seed, double, least):
    h, g = smooth(seed, 16), np.random.default_rng(seed).dirichlet(np.ones(16))
    d = jhist.pairwise(h, metric=metric, variable_weights=[1, 2])
    values = np.hstack([h.mean(), h.std()]) if double else h.mean()
    mono = {"double": double, "min_cluster_size": least}
    cases = [
        (
            MonotheticClustering,
            mono,
            {"variables": h},
            lambda m: references.best_cut(d, values, m, g, least),
        ),
        (PolytheticClustering, {}, {}, lambda m: references.best_splinter(d, m, g)),
    ]
    for estimator, options, beside, best in cases:
        expected_gains, clusters = references.divide(best, 16, 4)
        direct = estimator(4, metric, variable_weights=[1, 2], **options).fit(
            h, sample_weight=5 * g
        )
        precomputed = estimator(4, "precomputed", **options).fit(d, sample_weight=g, **beside)
        for tree in direct, precomputed:
            assert partition(tree.labels_) == clusters
            assert_allclose(gains(tree), expected_gains)
        assert_array_equal(direct.predict(h), direct.labels_)


def test_the_iris_trees():
    ichino, carvalho, gowda = (
        MonotheticClustering(3, name).fit(IRIS)
        for name in ("ichino_yaguchi", "de_carvalho", "gowda_diday")
    )
    assert ichino.splits_[0][:2] == ("petal_length", pytest.approx(3.356, abs=5e-4))
    assert ichino.labels_.tolist() == [0, 0, 0, 1, 1, 2, 2, 2]
    assert carvalho.labels_at(2).tolist() == gowda.labels_at(2).tolist() == [0, 0, 1, 1, 1, 1, 1, 1]
    assert gowda.splits_[0].variable == "petal_width"


def test_the_tree_of_divclust(reference_data):
    expected = json.loads((reference_data / "points" / "divclust_iris.json").read_text())
    tree = MonotheticClustering(8, scale=True).fit(
        pd.read_csv(reference_data / "points" / "iris.csv")
    )
    assert partition(tree.labels_) == partition(np.array(expected["labels"]))
    for split, theirs in zip(tree.splits_, expected["splits"], strict=True):
        assert (split.variable, list(split.sizes)) == (theirs["variable"], theirs["sizes"])
        assert_allclose([split.threshold, split.gain], [theirs["threshold"], theirs["gain"]])


def test_points_give_scikit_learns_tree_with_no_compilation_per_split(compilations):
    x = np.random.default_rng(0).normal(size=(40_000, 3)).astype(np.float32) * [1, 2, 3]
    MonotheticClustering(2).fit(x)
    compilations.clear()
    tree = MonotheticClustering(12).fit(x)
    assert not compilations
    assert partition(tree.labels_) == partition(
        DecisionTreeRegressor(max_leaf_nodes=12).fit(x, x).apply(x)
    )


def test_tiles_agree_with_running_sums_when_outliers_are_peeled_off(compilations):
    x = np.random.default_rng(0).normal(size=(1200, 2))
    x[:3] *= [[1e6], [1e3], [30]]
    d, expected = jhist.pairwise(x), MonotheticClustering(9).fit(x)
    compilations.clear()
    tree = MonotheticClustering(9, "precomputed").fit(d, variables=x)
    assert len(compilations) <= 2
    assert_array_equal(tree.labels_, expected.labels_)
    assert_allclose(gains(tree), gains(expected), rtol=1e-9)


@pytest.mark.parametrize("name", RAGGED_SETS)
@pytest.mark.slow
def test_gains_in_coordinates_are_within_1e_4_of_the_exact_best(reference_data, name):
    h = load_histograms(reference_data, name)[0][:, :4]
    exact = MonotheticClustering(5).fit(h)
    # Copies of each unit change no gain, and make the table too large for all pairs.
    copies = h[np.tile(np.arange(len(h)), 2 * units.EXACT_UNITS // len(h))]
    tree = MonotheticClustering(5).fit(copies)
    assert_allclose(gains(tree), gains(exact), rtol=1e-4)
    assert_allclose(tree.total_inertia_, exact.total_inertia_, rtol=1e-4)
    assert_array_equal(tree.labels_[: len(h)], exact.labels_)


def test_a_gain_that_the_first_coordinates_miss_is_not_passed_over():
    signs = np.tile([-1, 1], 300)[:, None]
    edges, wiggle = np.arange(41.0), 0.4 * (-1) ** np.arange(41)
    wiggly, shifted = edges + signs * (wiggle + 0.01), 50 + edges + 0.15 * signs
    h = Histograms(np.vstack([wiggly, shifted])[:, None], np.ones((1200, 1, 40)))
    assert len(h) > units.EXACT_UNITS
    tree = MonotheticClustering(3).fit(h)
    assert_array_equal(tree.labels_, np.r_[np.tile([0, 1], 300), [2] * 600])
    assert_allclose(gains(tree)[1], (0.4**2 / 3 + 0.01**2) / 2, rtol=1e-4)


def test_the_cut_kernel_under_jit():
    x = np.random.default_rng(0).normal(size=(32, 2))
    found = jax.jit(jhist.kernels.euclidean_cut_gains)(x, np.full(32, 1 / 32), np.argsort(x.T))
    assert_allclose(found.max(), MonotheticClustering(2).fit(x).splits_[0].gain, rtol=1e-5)


@BOTH
def test_duplicates_stay_together_and_a_short_tree_says_why(estimator):
    with pytest.warns(UserWarning, match="Only 3 of the 5 clusters"):
        tree = estimator(5, "de_carvalho").fit(IRIS[[0, 3, 0, 6, 3, 0]])
    assert partition(tree.labels_) == {frozenset(s) for s in ([0, 2, 5], [1, 4], [3])}


@BOTH
@pytest.mark.parametrize("x", [[[1.0]], [[2.0, 3.0]] * 4])
def test_tables_that_cannot_be_split(estimator, x):
    with pytest.warns(UserWarning, match="Only 1 of"):
        tree = estimator().fit(x)
    assert not tree.predict(x).any() and len(tree.linkage()) == len(x) - 1
    assert len(tree.validity()) == 1 and len(tree.splits_frame()) == 0 and "cluster 0" in str(tree)


def test_means_that_differ_by_rounding_are_one_value():
    h = Histograms([[[0.1, 0.5]], [[0.2 + 1e-16, 0.4]]], np.ones((2, 1, 1)))
    with pytest.warns(UserWarning, match="alike"):
        MonotheticClustering().fit(h)
    assert MonotheticClustering(double=True).fit(h).rules()[0].startswith("std(x0) <=")


@BOTH
def test_row_order_least_size_and_weightless_units(estimator):
    x, order = references.blobs(0)[0] * [1, 0] + [0, 5], np.random.default_rng(0).permutation(240)
    tree = estimator(5, min_cluster_size=20).fit(x)
    assert np.bincount(tree.labels_).min() >= 20
    assert_array_equal(estimator(5, min_cluster_size=20).fit(x[order]).labels_, tree.labels_[order])
    weighted = estimator(4).fit(x, sample_weight=np.arange(240) >= 40)
    assert_array_equal(weighted.labels_, estimator(4).fit(x[40:]).predict(x))


def test_exact_ties_go_to_the_first_variable_and_the_lowest_cut():
    x = np.array([[0, 0], [1, 1], [2, 2.0]])
    assert MonotheticClustering().fit(x).splits_[0][:2] == (0, 0.5)


@BOTH
@pytest.mark.parametrize("metric", ["wasserstein", "cdf"])
def test_scaling_makes_units_irrelevant(estimator, metric):
    h = smooth(2, 16)
    stretched = h.with_bins(h.edges * np.array([1e3, 1e-2])[:, None], h.weights)
    plain, scaled = (estimator(4, metric, scale=True).fit(table) for table in (h, stretched))
    assert_allclose(gains(plain), gains(scaled))
    moved = stretched.with_bins(stretched.edges * 1.0001, h.weights)
    assert np.mean(scaled.predict(moved) == plain.labels_) > 0.9
