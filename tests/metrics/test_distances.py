"""Hellinger, Jensen-Shannon, total variation and Kolmogorov-Smirnov; pairs by name; scaling."""

import pickle
from itertools import accumulate

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from references import awkward, bins_of, on_common_bins, smooth
from scipy.spatial.distance import jensenshannon
from scipy.stats import ks_2samp, wasserstein_distance
from sklearn.metrics import adjusted_rand_score

import jhist
from jhist import Histograms

FORMULAS = {
    "hellinger": lambda a, b: np.linalg.norm(a**0.5 - b**0.5) / 2**0.5,
    "jensen_shannon": lambda a, b: np.nan_to_num(jensenshannon(a, b)),
    "total_variation": lambda a, b: abs(a - b).sum() / 2,
    "kolmogorov_smirnov": lambda a, b: max(map(abs, accumulate(a - b))),
}


@pytest.mark.filterwarnings("ignore:invalid value")
@pytest.mark.parametrize("name", FORMULAS)
@given(seed=st.integers(0, 10**6), shared=st.booleans())
def test_they_are_exact_on_any_edges(name, seed, shared):
    h = awkward(seed, shared=shared)
    found = jhist.pairwise(h, metric=name, per_variable=True)
    for j, u, v in np.ndindex(found.shape):
        masses = np.array(on_common_bins(bins_of(h, u, j), bins_of(h, v, j)), float).T[2:]
        assert found[j, u, v] ** 2 == pytest.approx(FORMULAS[name](*masses) ** 2, abs=1e-13)
    assert not found[:, range(6), range(6)].any()


def test_they_agree_with_scipy_on_samples():
    values = np.random.default_rng(0).poisson([[3], [5]], (2, 80))
    h = Histograms.from_samples(pd.DataFrame({"g": np.arange(160) // 80, "x": values.ravel()}), "g")
    assert_allclose(jhist.pairwise(h, metric="Wasserstein-1")[0, 1], wasserstein_distance(*values))
    assert_allclose(jhist.pairwise(h, metric="Kolmogorov-Smirnov")[0, 1], ks_2samp(*values)[0])
    bits = jhist.pairwise(h, metric=jhist.metrics.JensenShannon(base=2))
    assert_allclose(bits[0, 1], jensenshannon(*h.masses[:, 0], base=2))
    wide = smooth(0, 5).rebin(100)
    gaps = abs(np.cumsum(wide.masses[:, None] - wide.masses, axis=-1)).max(axis=-1).sum(axis=-1)
    assert_allclose(jhist.pairwise(wide, metric="kolmogorov_smirnov"), gaps, atol=1e-14)


@pytest.mark.parametrize("metric", ["wasserstein", "gowda_diday", "kolmogorov_smirnov"])
@pytest.mark.slow
def test_paired_distances_are_the_entries_of_namesakes(metric):
    a, b = awkward(0, n=4), awkward(1, n=3)
    a, b = (
        a.with_units(a.edges, a.weights, list("wxyz")),
        b.with_units(b.edges, b.weights, list("zqw")),
    )
    matrix = jhist.pairwise(a, b, metric, scale=True)
    expected = [matrix[0, 2], np.nan, np.nan, matrix[3, 0]]
    assert_allclose(jhist.paired(a, b, metric, scale=True), expected)
    frame = jhist.paired(a, b, metric, per_variable=True, output="frame")
    assert_allclose(frame.loc["z"], jhist.pairwise(a, b, metric, per_variable=True)[:, 3, 0])
    with pytest.raises(ValueError, match="No unit has a namesake"):
        jhist.paired(a[1:3], b)


def in_units(h, factors):
    return h.with_bins(h.edges * np.array(factors)[:, None], h.weights)


@pytest.mark.slow
def test_one_rule_scales_every_call():
    h = in_units(smooth(0, 80), [1, 1e4])
    weights = jhist.TrimmedKMeans(2, scale=True, random_state=0).fit(h).variable_weights_
    for tree in jhist.MonotheticClustering, jhist.PolytheticClustering:
        assert_allclose(tree(2, scale=True).fit(h).variable_weights_, weights)
    assert_allclose(jhist.TClust(2, random_state=0).fit(h).scale_, weights.repeat(4) ** -0.5)
    matrix = jhist.pairwise(h, scale=True)
    assert_allclose(matrix, jhist.pairwise(h, variable_weights=weights))
    assert_allclose(matrix, jhist.pairwise(in_units(h, [1e-5, 3]), scale=True))
    assert_allclose(matrix[:30, 30:], jhist.pairwise(h[:30], h[30:], scale=True))
    assert_allclose(jhist.nearest_neighbors(h, scale=True).distances, np.sort(matrix)[:, 1:6])
    assert_allclose(jhist.embed(h, scale=True), jhist.embed(h, variable_weights=weights), atol=1e-6)
    # Units are a little under 1 from the centre on each variable, and so √2 from each other.
    assert 1.9 < np.mean(matrix**2) / 2 < 2.5
    first = jhist.pairwise(h, metric="wasserstein_1", scale=True)
    assert_allclose(
        first, jhist.pairwise(in_units(h, [7, 1e-3]), metric="wasserstein_1", scale=True)
    )


def test_a_few_far_units_do_not_shrink_a_variable():
    h = smooth(0, 200)
    edges = h.edges.copy()
    edges[:6, 0] += 1e7
    plain, spoilt = (
        jhist.pairwise(t, scale=True)[6:, 6:] for t in (h, h.with_bins(edges, h.weights))
    )
    assert_allclose(spoilt, plain, rtol=0.15)
    x = np.random.default_rng(0).normal(size=(200, 2)) * [1, 1000]
    assert_allclose(jhist.pairwise(x, scale=True), jhist.pairwise(x / jhist.TClust().fit(x).scale_))


@pytest.mark.parametrize("rate", [0.0003, 0.003, 0.05])
@pytest.mark.slow
def test_mostly_zero_variables_do_not_take_over(rate):
    rng, unit = np.random.default_rng(0), np.arange(150).repeat(100)
    values = rng.normal(unit[:, None] % 3 * 0.5, size=(len(unit), 20))
    values[:, :3] = rng.lognormal(3, 2, (len(unit), 3)) * (rng.random((len(unit), 3)) < rate)
    h = Histograms.from_samples(pd.DataFrame(values).add_prefix("v").assign(g=unit), "g", bins=32)
    assert jhist.MonotheticClustering(1, scale=True).fit(h).variable_shares_[:3].sum() < 0.3
    fit = jhist.TrimmedKMeans(3, scale=True, random_state=0).fit(h)
    kept = fit.labels_ >= 0
    assert adjusted_rand_score(np.arange(150)[kept] % 3, fit.labels_[kept]) == 1
    assert fit.variable_shares_[:3].sum() < 0.15


def test_an_embedding_places_new_units_on_its_map():
    h = smooth(0, 150)
    points = jhist.embed(h[:100], "hellinger", scale=True, n_landmarks=40)
    assert_allclose(points.place(h[90:100]), points[90:], atol=1e-9)
    flat = np.random.default_rng(0).normal(size=(60, 2))
    drawn = jhist.embed(flat[:40])
    both = np.r_[drawn, drawn.place(flat[40:])]
    assert_allclose(jhist.pairwise(both), jhist.pairwise(flat), atol=1e-6)
    assert_array_equal(pickle.loads(pickle.dumps(drawn)).place(flat[40:]), both[40:])
    with pytest.raises(ValueError, match="whole result"):
        drawn[:5].place(flat)
