"""Far codes, such as 9999999999 for "unknown", cost no digits of what is not far."""

import numpy as np
import pytest
import references
from numpy.testing import assert_allclose
from references import blobs, partition, smooth, with_code

import jhist
from jhist import Histograms, MonotheticClustering, PolytheticClustering

CODE = 9_999_999_999


def inertia_of(d, labels):
    g = np.full(len(d), 1 / len(d))
    return sum(references.inertia(d, members, g) for members in partition(labels))


@pytest.mark.parametrize("estimator", [MonotheticClustering, PolytheticClustering])
@pytest.mark.parametrize("k", [2, 4])
def test_a_sentinel_row_leaves_a_trees_inertia_and_heights(estimator, k):
    x = blobs(0, noise=0)[0]
    plain = estimator(k - 1).fit(x[1:])
    x[0, 1] = CODE
    tree = estimator(k).fit(x)
    assert partition(tree.labels_[1:]) == partition(plain.labels_)
    assert_allclose(tree.inertia_, inertia_of(jhist.pairwise(x), tree.labels_))
    heights = [t.linkage(of_clusters=True)[: k - 2, 2] for t in (tree, plain)]
    assert_allclose(heights[0], heights[1] * 239 / 240)


@pytest.mark.parametrize("n", [60, 1100, 4200])
@pytest.mark.slow
def test_one_unit_with_a_far_bin_leaves_the_rest_of_the_tree(n):
    h = smooth(0, n, p=1)
    coded = Histograms.concat([h[:1], with_code(h[:1], CODE), h[1:]])
    tree, plain = MonotheticClustering(4).fit(coded), MonotheticClustering(3).fit(h)
    assert partition(np.delete(tree.labels_, 1)) == partition(plain.labels_)
    assert_allclose(tree.inertia_, plain.inertia_ * n / (n + 1), rtol=1e-3)
    far = jhist.pairwise(coded[1], h).mean() ** 2
    assert_allclose(tree.total_inertia_, far * n / (n + 1) ** 2, rtol=1e-5)


@pytest.mark.parametrize("n", [60, 4200])
@pytest.mark.parametrize("code", [CODE, -CODE])
@pytest.mark.slow
def test_a_code_that_all_units_share_leaves_a_tree(n, code):
    h = smooth(0, n, p=1)
    plain, tree = (MonotheticClustering(3).fit(table) for table in (h, with_code(h, code)))
    assert partition(tree.labels_) == partition(plain.labels_)
    totals = np.array([[t.inertia_, t.total_inertia_] for t in (tree, plain)])
    assert_allclose(totals[0], 0.9 * totals[1], rtol=1e-3)
    assert_allclose(tree.validity().dunn, plain.validity().dunn, rtol=1e-3)
    robust = [MonotheticClustering(1, scale=True).fit(t) for t in (h, with_code(h, code))]
    assert_allclose(robust[1].variable_weights_, robust[0].variable_weights_ / 0.9, rtol=0.15)
    scaled = MonotheticClustering(1, scale="inertia").fit(with_code(h, code))
    assert_allclose(scaled.variable_weights_, 1 / totals[0, 1], rtol=1e-3)


@pytest.mark.parametrize("code", [CODE, -CODE])
@pytest.mark.slow
def test_it_leaves_distances_and_barycentres(code):
    h, labels = smooth(0, 600, p=8), np.arange(600) % 4
    coded = with_code(h, code)
    centres = [jhist.barycenter(table, labels=labels) for table in (coded, h)]
    for ours, theirs in (coded[:9], h[:9]), centres:
        found, plain = jhist.pairwise(coded[:9], ours), jhist.pairwise(h[:9], theirs)
        assert_allclose(found, np.sqrt(0.9) * plain, rtol=1e-5)
    retained = jhist.WassersteinCoordinates(1).fit(coded).retained_variance_
    assert_allclose(retained, 0.9 * jhist.WassersteinCoordinates(1).fit(h).retained_variance_, 1e-5)


def test_the_shape_part_survives_a_far_shift_and_a_huge_stretch():
    h = smooth(0, 5)
    shape = jhist.wasserstein_decomposition(h, h).shape
    moved, stretched = (h.with_bins(edges, h.weights) for edges in (h.edges + 1e8, h.edges * 1e9))
    assert_allclose(jhist.wasserstein_decomposition(h, moved).shape, shape, atol=1e-6)
    assert_allclose(jhist.wasserstein_decomposition(h, stretched).shape / 1e9, shape, atol=1e-9)


@pytest.mark.parametrize("metric", ["wasserstein", "cdf", "gowda_diday"])
def test_float32_results_of_very_small_and_very_large_values(metric):
    h = smooth(0, 9)
    for factors in [1e-20, 1e-20], [1e-25, 1], [1e25, 1e25]:
        table = h.with_bins(h.edges * np.array(factors)[:, None], h.weights)
        found = jhist.pairwise(table, metric=metric, per_variable=True, dtype="float32")
        assert found.dtype == np.float32
        assert_allclose(found, jhist.pairwise(table, metric=metric, per_variable=True), rtol=1e-6)


def test_sizes_that_no_square_can_hold_are_refused():
    with pytest.raises(ValueError, match="span less than"):
        jhist.pairwise([[0], [1e-200]])
    with pytest.raises(ValueError, match="rescale"):
        jhist.pairwise([[0], [1e60]], dtype="float32")
