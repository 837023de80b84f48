import jax
import jax.numpy as jnp
import numpy as np
import pytest
import references
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from references import RAGGED_SETS, awkward, load_histograms, smooth

import jhist
from jhist import Cell, Histograms, metrics

MAIN = ["wasserstein", "cdf", "gowda_diday", "ichino_yaguchi", "de_carvalho"]
OTHERS = ["jaccard", "dice", "sokal_sneath", "kulczynski", "ochiai"]


@pytest.mark.parametrize("name", MAIN + OTHERS)
@settings(max_examples=12)
@given(st.integers(0, 10**6), st.booleans())
def test_measures_match_exact_arithmetic(name, seed, shared):
    h = awkward(seed, shared=shared)[[0, 1, 2, 3, 4, 0]]
    d = jhist.pairwise(h, metric=name, per_variable=True)
    assert_allclose(d, references.per_variable(h, name), rtol=1e-7, atol=1e-7)
    assert_array_equal(d, d.transpose(0, 2, 1))
    assert d.min() == 0 and not d[:, 0, 5].any() and not d[:, range(6), range(6)].any()


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("ichino_yaguchi", [0.5109, 0.7092, 1.0723, 0.3944, 0.7314, 0.4383]),
        ("de_carvalho", [1.7625, 2.7416, 2.8662, 1.4173, 1.9292, 2.0072]),
        ("gowda_diday", [5.5493, 5.7634, 6.9796, 4.3624, 5.3016, 4.2101]),
    ],
)
def test_iris_values(name, expected):
    d = jhist.pairwise(jhist.datasets.iris_histograms(), metric=name)
    assert_allclose(d[::2, ::2][np.triu_indices(4, 1)], expected, atol=5e-5)


@pytest.mark.parametrize("name", RAGGED_SETS)
def test_wasserstein_matches_histdawass(reference_data, name):
    h, expected = load_histograms(reference_data, name)
    h = h.select(expected["units"], expected["variables"])
    assert_allclose(jhist.pairwise(h), expected["wasserstein"], rtol=1e-9)
    parts = jhist.wasserstein_decomposition(h)
    for case in expected["decomposition"]:
        found = [part[case["variable"], *case["units"]] for part in parts]
        assert_allclose(found, [case[name] for name in parts._fields], atol=1e-9 * sum(found))


def test_cases_that_other_software_gets_wrong():
    gap = Histograms([[0, 1, 2, 3]], [[[0.5, 0, 0.5]]])
    assert_allclose(jhist.pairwise(gap, Histograms([[0, 3]], [[[1]]])), 0.288675, atol=1e-6)
    far = Histograms(1e8 + np.array([[[0, 1]], [[1, 2]]]), np.ones((2, 1, 1)))
    assert_allclose(jhist.pairwise(far)[0, 1], 1, rtol=1e-12)


def test_a_tiny_mass_far_out_in_either_tail():
    h = Histograms([[-1e6, 0, 1, 1e6]], [[[0, 1, 0]], [[0, 1, 1e-12]], [[1e-12, 1, 0]]])
    assert_allclose(jhist.pairwise(h), references.per_variable(h, "wasserstein")[0], rtol=1e-9)


@pytest.mark.parametrize("name", MAIN)
def test_an_offset_of_1e8_changes_nothing(name):
    h = smooth(0, 6, s=5)
    moved = h.with_bins(h.edges + 1e8, h.weights)
    assert_allclose(jhist.pairwise(moved, metric=name), jhist.pairwise(h, metric=name), rtol=1e-6)


@pytest.mark.parametrize("name", ["wasserstein", "cdf", "de_carvalho"])
def test_many_bins_on_the_fast_paths(name):
    rng = np.random.default_rng(0)
    if name == "wasserstein":
        h = Histograms(
            np.sort(rng.normal(size=(3, 1, 46))), np.tile(rng.integers(3, size=45), (3, 1, 1))
        )
    else:
        h = Histograms([np.sort(rng.normal(size=46))], rng.integers(3, size=(3, 1, 45)))
    assert_allclose(jhist.pairwise(h, metric=name), references.per_variable(h, name)[0], atol=1e-12)


def test_unnormalised_forms_and_gamma():
    h = Histograms([[0, 1, 3]], [[[1, 0]], [[0, 1]]])
    assert_allclose(jhist.pairwise(h, metric=metrics.CDF(normalize=False))[0, 1], 1.5)
    union, deviations = (2 * 0.75**2 + 5 / 12) ** 0.5, 3 / 12**0.5
    d = jhist.pairwise(h, metric=metrics.IchinoYaguchi(0.4, normalize=False))
    assert_allclose(d[0, 1], union - 0.4 * deviations)
    with pytest.raises(ValueError, match="gamma"):
        metrics.IchinoYaguchi(0.6)


@pytest.mark.parametrize("name", MAIN)
@pytest.mark.slow
def test_kernels_under_jit_vmap_and_grad(name):
    h = awkward(3, n=3)
    edges, masses = (jnp.asarray(part, jnp.float32) for part in h.cells())

    def total(cells):
        return jhist.kernels.dissimilarities(cells, cells, name).sum()

    value, gradient = jax.jit(jax.value_and_grad(total))(Cell(edges, masses))
    assert value.dtype == jnp.float32
    assert_allclose(value, jhist.pairwise(h, metric=name).sum(), rtol=1e-2)
    assert np.isfinite(gradient.edges).all() and np.isfinite(gradient.masses).all()


@pytest.mark.parametrize(
    "metric", [metrics.Wasserstein(), metrics.CDF(False), metrics.DeCarvalho()]
)
@pytest.mark.slow
def test_gradients_of_one_pair_match_finite_differences(metric):
    h = smooth(1, 2, p=1, s=4)
    (start, other_edges), (masses, other_masses) = (part[:, 0] for part in h.cells())
    start = start - start.mean() + other_edges.mean()
    with jax.enable_x64(True):

        def distance(x):
            return metric(Cell(x[:5], jax.nn.softmax(x[5:])), Cell(other_edges, other_masses))

        x, steps = np.append(start, np.log(masses)), 1e-6 * np.eye(9)
        values = jax.jit(jax.vmap(distance))(x + np.vstack([steps, -steps]))
        assert_allclose(jax.jit(jax.grad(distance))(x), (values[:9] - values[9:]) / 2e-6, atol=1e-6)


@pytest.mark.parametrize(
    ("name", "order"),
    [("wasserstein", 2), ("cdf", 1), ("gowda_diday", 1), ("ichino_yaguchi", 2), ("de_carvalho", 2)],
)
def test_variables_combine_at_each_measures_default_order(name, order):
    h = references.smooth(0, 6, s=5)
    expected = np.linalg.norm(references.per_variable(h, name), order, axis=0)
    assert_allclose(jhist.pairwise(h, metric=name), expected, atol=1e-9)
