import pickle

import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from references import awkward, bins_of, smooth
from scipy.spatial.distance import pdist

import jhist
from jhist import Histograms, WassersteinCoordinates

IRIS = jhist.datasets.iris_histograms()


def hellinger(u, v):
    return jnp.sqrt(((jnp.sqrt(u.masses + 1e-12) - jnp.sqrt(v.masses + 1e-12)) ** 2).sum() + 1e-300)


@given(st.integers(0, 10**6))
def test_coordinates_match_quadrature(seed):
    h, (nodes, weights) = awkward(seed), np.polynomial.legendre.leggauss(8)
    expected, level = np.zeros(9), 0.0
    for a, b, mass in np.array(bins_of(h, 0, 0), dtype=float):
        basis = np.polynomial.legendre.legvander(2 * (level + mass * (nodes + 1) / 2) - 1, 8)
        expected += mass / 2 * (weights * (a + (b - a) * (nodes + 1) / 2)) @ basis
        level += mass
    found = WassersteinCoordinates(9).fit(h).transform(h)[0, :9]
    assert_allclose(found, expected * np.sqrt(2 * np.arange(9) + 1), atol=1e-11)


def test_coordinates_retain_what_they_say_and_lead_back():
    exact = np.sum(jhist.pairwise(IRIS, output="condensed") ** 2)
    for n_terms in 2, 40:
        transformer = WassersteinCoordinates(n_terms).set_output(transform="pandas")
        points = transformer.fit_transform(IRIS)
        assert_allclose(transformer.retained_variance_, np.sum(pdist(points) ** 2) / exact)
    assert list(points.columns[:2]) == ["sepal_length:mean", "sepal_length:spread"]
    back = transformer.inverse_transform(points)
    assert_allclose(back.mean(), IRIS.mean())
    assert np.diag(jhist.pairwise(back, IRIS)).max() < 0.15


@given(st.integers(0, 10**6), st.booleans())
def test_the_wasserstein_barycentre_averages_quantiles(seed, shared):
    h, weights = awkward(seed, shared=shared), np.random.default_rng(seed).random(6)
    t = np.random.default_rng(seed).random(50)
    centres = jhist.barycenter(h, weights=weights, labels=[7, 7, -1, 3, 7, 3])
    assert list(centres.units) == [3, 7]
    assert_allclose(
        centres.quantile(t)[1],
        np.average(h.quantile(t)[[0, 1, 4]], 0, weights[[0, 1, 4]]),
        atol=1e-9,
    )


def test_many_small_groups_keep_their_own_scales():
    h, labels = smooth(0, 300), np.arange(300) // 3
    scales = 10.0 ** (labels % 13 - 6)[:, None, None]
    h, t = h.with_bins(h.edges * scales, h.weights), np.linspace(0, 1, 9)
    expected = h.quantile(t).reshape(100, 3, 2, -1).mean(axis=1)
    found = jhist.barycenter(h, labels=labels).quantile(t)
    assert_allclose(found / scales[::3], expected / scales[::3], atol=1e-9)


def test_a_barycentre_of_many_knots_is_thinned_with_little_loss():
    h, t = smooth(0, 5000, p=1), np.linspace(0, 1, 101)
    centre = jhist.barycenter(h)
    assert centre.n_bins <= 1024
    assert_allclose(centre.quantile(t)[0], h.quantile(t).mean(axis=0), atol=1e-3)


@pytest.mark.parametrize(
    ("metric", "h"),
    [
        ("gowda_diday", IRIS),
        ("cdf", awkward(0, n=8)),
        ("de_carvalho", IRIS.rebin(8)),
        (hellinger, IRIS.rebin(8)),
    ],
)
@pytest.mark.slow
def test_other_barycentres_beat_the_medoid_and_the_average(metric, h):
    weights = np.arange(1.0, 9)
    finest = (
        h
        if h.shared_edges
        else h.rebin([np.repeat(np.unique(h.edges[:, j]), 2) for j in range(h.shape[1])])
    )
    average = finest[0].with_bins(finest.edges, np.average(finest.masses, 0, weights)[None])

    def cost(centres):
        return weights @ jhist.pairwise(h, centres, metric) ** 2

    assert cost(jhist.barycenter(h, metric, weights=weights)) < min(cost(h).min(), cost(average))


@pytest.mark.parametrize("n", [40, 900])
def test_a_flat_table_embeds_exactly(n):
    x = np.random.default_rng(0).normal(size=(n, 2))
    points = jhist.embed(x @ [[0.6, 0, 0.8], [0, 1, 0]], n_landmarks=64)
    assert points.stress < 1e-7 and pickle.loads(pickle.dumps(points)).stress == points.stress
    assert_allclose(pdist(points), pdist(x), atol=1e-6)


def test_the_stress_is_reported_and_beats_classical_scaling():
    h = smooth(0, 40)
    d = jhist.pairwise(h, metric="gowda_diday")
    centring, pairs = np.eye(40) - 1 / 40, d[np.triu_indices(40, 1)]
    values, vectors = np.linalg.eigh(-centring @ d**2 @ centring / 2)

    def stress(points):
        return np.linalg.norm(pdist(points) - pairs) / np.linalg.norm(pairs)

    points = jhist.embed(h, metric="gowda_diday")
    assert_allclose(points.stress, stress(points))
    assert points.stress < 0.9 * stress(vectors[:, -2:] * np.sqrt(values[-2:]))
    assert jhist.embed(Histograms([[0, 1]], np.ones((3, 1, 1)))).stress == 0


def test_an_embedding_takes_its_order_weights_dimension_and_seed():
    x = np.random.default_rng(0).normal(size=(40, 2))
    assert_allclose(pdist(jhist.embed(x, variable_weights=[4, 9])), pdist(x * [2, 3]), atol=1e-6)
    line = x[:, :1] * [1, 2]
    points = jhist.embed(line, n_components=1, order=1)
    assert points.shape == (40, 1)
    assert_allclose(pdist(points), pdist(line, "cityblock"), atol=1e-6)
    a, b, c = (jhist.embed(x, order=1, n_landmarks=8, random_state=s).stress for s in (1, 1, 2))
    assert a == b != c


def test_a_searched_barycentre_takes_unit_weights_variable_weights_and_its_order():
    h = IRIS.rebin(8)
    heavy = jhist.barycenter(h, "cdf", weights=[1e-9] * 7 + [1])
    assert jhist.pairwise(h[7], heavy, "cdf").item() < 1e-3
    choices = [{}, {"order": 8}, {"variable_weights": [1, 99, 1, 1]}]
    centres = Histograms.concat([jhist.barycenter(h, "cdf", **options) for options in choices])
    for i, options in enumerate(choices):
        assert np.sum(jhist.pairwise(h, centres, "cdf", **options) ** 2, axis=0).argmin() == i


def test_the_way_back_takes_its_number_of_bins():
    transformer = WassersteinCoordinates(2).fit(IRIS[:, 0])
    back = transformer.inverse_transform([[3, 12**-0.5]], bins=4)
    assert_allclose(back.edges, [np.linspace(2.5, 3.5, 5)])
    assert list(transformer.variables_) == ["sepal_length"] and transformer.n_features_in_ == 1
