import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import pdist

import jhist
from jhist import Histograms
from jhist.histograms.readers import resolution

DRAWS = {
    "lognormal": lambda rng, shift: rng.lognormal(0.3 * shift, 1.5),
    "pareto": lambda rng, shift: rng.pareto(2 + 0 * shift),
    "zeros": lambda rng, shift: rng.gamma(2, np.exp(shift)) * (rng.random(shift.shape) > 0.4),
    "counts": lambda rng, shift: rng.poisson(60 * np.exp(0.2 * shift)),
    "far from 0": lambda rng, shift: 1e9 + rng.standard_t(3, shift.shape) + 0.2 * shift,
}


def records_of(values):
    return pd.DataFrame({"g": np.arange(len(values)).repeat(values.shape[1]), "x": values.ravel()})


def drawn(name, n=120, size=300):
    rng = np.random.default_rng(1)
    return DRAWS[name](rng, rng.normal(size=(n, 1)).repeat(size, axis=1))


@pytest.mark.parametrize("name", DRAWS)
@pytest.mark.slow
def test_default_bins_keep_distances_within_a_twentieth(name):
    values = drawn(name)
    h = Histograms.from_samples(records_of(values), "g")
    exact = pdist(np.sort(values)) / np.sqrt(values.shape[1])
    assert np.quantile(abs(jhist.pairwise(h, output="condensed") / exact - 1), 0.95) < 0.05
    assert h.shared_edges and h.n_bins <= 512


def test_the_order_of_records_does_not_change_the_edges():
    records = records_of(drawn("lognormal"))
    shuffled = Histograms.from_samples(records.sample(frac=1, random_state=0), "g")
    assert shuffled.select(range(120)) == Histograms.from_samples(records, "g")


def test_default_bins_stay_within_the_memory_budget(monkeypatch):
    monkeypatch.setattr(resolution, "_TABLE_BYTES", 8 * 120 * 50)
    assert Histograms.from_samples(records_of(drawn("pareto")), "g").n_bins == 50
    monkeypatch.setattr(resolution, "_TABLE_BYTES", 8)
    assert Histograms.from_samples(records_of(drawn("pareto")), "g").n_bins == 32


@pytest.mark.parametrize("bins", ["auto", 32])
def test_frequent_values_stay_points(bins):
    values = drawn("zeros").clip(max=5)
    values[:, :15] = 1.25
    h = Histograms.from_samples(records_of(values), "g", bins=bins)
    for point in 0, 1.25, 5:
        assert_allclose(
            h.cdf(point) - h.cdf(point - 1e-12), (values == point).mean(1)[:, None], atol=1e-8
        )


@given(st.integers(0, 10**6), st.integers(1, 40), st.sampled_from([1, 2, 3, 32]), st.booleans())
def test_equal_mass_bins_keep_means_and_stay_in_range(seed, size, bins, weighted):
    rng = np.random.default_rng(seed)
    values = np.vstack(
        [rng.lognormal(0, 3, (2, size)), rng.integers(3, size=(2, size)), -rng.pareto(1, (2, size))]
    )
    weights = rng.gamma(1, size=values.shape) if weighted else np.ones(values.shape)
    records = records_of(values).assign(w=weights.ravel())
    h = Histograms.from_samples(records, "g", "x", bins, strategy="equal_mass", weights="w")
    assert_allclose(h.mean()[:, 0], np.average(values, 1, weights), rtol=1e-8, atol=1e-9)
    assert (h.quantile(0)[:, 0] >= values.min(1) - 1e-9).all()
    assert (h.quantile(1)[:, 0] <= values.max(1) + 1e-9).all()
    assert_allclose(h.masses, 1 / bins)


def test_new_records_go_on_earlier_edges_with_more_bins_at_the_ends():
    old = drawn("zeros")
    january = Histograms.from_samples(records_of(old), "g")
    assert Histograms.from_samples(records_of(old), "g", bins=january) == january
    new = np.c_[old[:, :100], np.tile([-3.0, 900, 2000], (120, 1))]
    february = Histograms.from_samples(records_of(new), "g", bins=january)
    assert np.isin(january.edges, february.edges).all()
    assert_array_equal(february.quantile([0, 1])[:, 0], [[-3, 2000]] * 120)
    assert_allclose(february.mean()[:, 0], new.mean(axis=1), rtol=0.01)
    with pytest.raises(ValueError, match="outside the edges"):
        Histograms.from_samples(records_of(new), "g", bins=january, outside="raise")
    with pytest.raises(ValueError, match="no edges that its units share"):
        own = Histograms.from_samples(records_of(old), "g", strategy="equal_mass")
        Histograms.from_samples(records_of(new), "g", bins=own)


@pytest.mark.parametrize("strategy", ["adaptive", "equal_mass"])
def test_pooling_adds_the_counts_of_namesakes(strategy):
    first, second = records_of(drawn("zeros", 6, 50)), records_of(drawn("counts", 6, 20))
    tables = [
        Histograms.from_samples(records, "g", bins=9, strategy=strategy)
        for records in (first, second.assign(g=8 - second.g))
    ]
    pooled, points = tables[0].pool(tables[1]), np.r_[np.linspace(-1, 99, 300), 0, 60]
    assert pooled.units.tolist() == [0, 1, 2, 3, 4, 5, 8, 7, 6]
    assert pooled.shared_edges == (strategy == "adaptive")
    expected = np.zeros((9, 1, len(points)))
    for table in tables:
        expected[table.units.astype(int)] += table.cdf(points) * table.counts[..., None]
    in_order = pooled.select(range(9))
    assert_allclose(in_order.cdf(points) * in_order.counts[..., None], expected, atol=1e-9)
    assert_allclose(in_order.sample_sizes[:, 0], [50] * 3 + [70] * 3 + [20] * 3)
    with pytest.raises(ValueError, match="has 0 twice"):
        tables[0][[0, 0]].pool(tables[1])


def test_pooling_two_months_on_one_set_of_edges_is_binning_them_together():
    records = records_of(drawn("zeros")).assign(w=np.random.default_rng(0).random(36_000))
    whole = Histograms.from_samples(records, "g", weights="w")
    halves = [Histograms.from_samples(records[i::2], "g", bins=whole, weights="w") for i in (0, 1)]
    pooled = halves[0].pool(halves[1])
    assert_array_equal(pooled.edges, whole.edges)
    assert_allclose(pooled.weights, whole.weights)
    assert_allclose(pooled.sample_sizes, whole.sample_sizes)


def test_new_values_between_earlier_points_keep_their_places():
    earlier = Histograms.from_samples(records_of(np.array([[0, 10], [0, 0]])), "g")
    later = Histograms.from_samples(records_of(np.array([[1, 1], [9, 12]])), "g", bins=earlier)
    assert later.mean().tolist() == [[1], [10.5]]
    assert earlier.pool(later).mean().tolist() == [[3], [5.25]]


def test_percentages_pool_by_their_sample_sizes():
    a, b = (
        Histograms([[0, 1, 2]], [[w]], sample_sizes=n)
        for w, n in (([90, 10], 1000), ([10, 90], 10))
    )
    assert_allclose(a.pool(b).weights, [[[901, 109]]])
    assert_allclose(a.pool(b).sample_sizes, 1010)


def test_only_numbers_of_records_are_sample_sizes():
    records = records_of(drawn("counts", 4, 10))
    h = Histograms.from_samples(records, "g")
    for same in h.rebin(7), h.transform("log"), Histograms.from_bins(h.to_frame()), h[:, :]:
        assert_allclose(same.sample_sizes, 10)
    assert Histograms(h.edges, h.masses).sample_sizes is None
    assert Histograms(h.edges, h.weights, sample_sizes=False).sample_sizes is None
    assert Histograms.concat([h, Histograms(h.edges, h.masses)]).sample_sizes is None
    survey = records.assign(w=1000 * np.tile([1, 3], 20))
    edges = [0, 500]
    for table in (
        Histograms.from_samples(survey, "g", weights="w"),
        Histograms.from_chunks([survey[:15], survey[15:]], "g", bins=edges, weights="w"),
    ):
        assert_allclose(table.sample_sizes, 20**2 / 50)
        assert_allclose(Histograms.from_bins(table.to_frame()).sample_sizes, 20**2 / 50)
    assert Histograms.from_bins(h.with_sample_sizes(False).to_frame()).sample_sizes is None
    assert_array_equal(h.with_sample_sizes([5, 6, 7, 8])[::-2].sample_sizes, [[8], [6]])
    with pytest.raises(ValueError, match="finite and positive"):
        h.with_sample_sizes([5, 6, 0, 8])


def test_a_transform_moves_quantiles_and_keeps_masses():
    h = Histograms([[-5, 1, 10, 100], [0, 1, 4, 9]], [[[0, 1, 1], [1, 1, 2]]], variables=["a", "b"])
    assert_allclose(
        h.transform("log", "a").quantile([0, 0.5, 1]), [[np.log([1, 10, 100]), [0, 4, 9]]]
    )
    mixed = h.transform({"A": np.log10, "b": "SQRT"})
    assert_allclose(mixed.quantile([0, 0.5, 1]), [[[0, 1, 2], [0, 2, 3]]])
    assert_array_equal(mixed.weights, h.weights)
    assert_allclose(h.transform("asinh").edges, np.arcsinh(h.edges))
    assert_allclose(h.transform("log1p").quantile(1), np.log([[101, 10]]))
    for function, cause in (
        ("log", "'b' has mass from 0 to 9.*log1p"),
        (np.negative, "must rise"),
        ("exp", "one of"),
    ):
        with pytest.raises(ValueError, match=cause):
            h.transform(function)
