import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from references import smooth
from scipy.spatial.distance import cdist, squareform

import jhist
from jhist import Histograms

IRIS = jhist.datasets.iris_histograms()
POINTS = np.random.default_rng(0).normal(size=(700, 3))


def mean_gap(u, v):
    return jnp.abs(jhist.kernels.mean(u) - jhist.kernels.mean(v))


@pytest.mark.parametrize("order", [1, 2, 3.5, 400, np.inf])
def test_minkowski_orders_and_weights(order):
    h, weights = IRIS.with_bins(IRIS.edges * 1e6, IRIS.weights), np.array([1, 0, 2.5, 0.5])
    parts = jhist.pairwise(h, per_variable=True)[weights > 0]
    top = parts.max(axis=0) + np.eye(8)
    expected = (
        top
        * np.tensordot(weights[weights > 0], (parts / top) ** order, 1) ** (1 / order)
        * (1 - np.eye(8))
    )
    assert_allclose(jhist.pairwise(h, order=order, variable_weights=weights), expected)


def test_every_output_form_across_several_tiles():
    expected = cdist(POINTS, POINTS)
    d = jhist.pairwise(POINTS)
    assert_allclose(d, expected, atol=1e-13)
    assert_array_equal(jhist.pairwise(POINTS, output="condensed"), squareform(d))
    on_device = jhist.pairwise(POINTS, output="device")
    assert isinstance(on_device, jax.Array)
    assert_array_equal(np.asarray(on_device), d)
    single = jhist.pairwise(POINTS + 1e6, POINTS[:9] + 1e6, dtype="float32")
    assert single.dtype == np.float32
    assert_allclose(single, expected[:, :9], atol=1e-5)
    assert not jax.config.jax_enable_x64


def test_own_edges_across_tiles_agree_with_single_pairs():
    h, some = smooth(0, 530), [0, 511, 512, 529]
    assert_allclose(jhist.pairwise(h)[np.ix_(some, some)], jhist.pairwise(h[some]), rtol=1e-12)


@pytest.mark.slow
def test_mostly_empty_bins_give_the_same_wasserstein_distances():
    rng = np.random.default_rng(0)
    # Up to 16 bins are held, which leaves no room to spare. Some are point masses.
    held = rng.random((40, 2, 200)).argsort() < rng.integers(1, 17, (40, 2, 1))
    edges = np.sort(rng.integers(0, 300, (2, 201)))
    h = Histograms(edges, held * rng.integers(1, 4, held.shape))
    with jax.enable_x64(True):
        expected = np.asarray(jhist.kernels.dissimilarities(h.cells(), h.cells()))
    assert_allclose(jhist.pairwise(h), expected, rtol=1e-12)
    full = Histograms(edges, np.ones((1, 2, 200)))
    both = Histograms.concat([full, h.replaced(units=h.units + 1)])
    assert_allclose(jhist.pairwise(full, h), jhist.pairwise(both)[:1, 1:], rtol=1e-12)


def test_labelled_frames():
    assert jhist.pairwise(IRIS, output="frame").loc[1, 3] == jhist.pairwise(IRIS)[0, 2]
    polars = Histograms.from_bins(IRIS.to_frame("polars"))
    assert jhist.pairwise(polars, output="frame").columns[:2] == ["unit", "1"]


def test_two_tables_share_their_scales_and_match_variables_by_name():
    whole = jhist.pairwise(IRIS, metric="ichino_yaguchi", variable_weights={"petal_width": 3})
    part = jhist.pairwise(IRIS[:3], IRIS[3:, ::-1], "Ichino-Yaguchi", variable_weights=[1, 1, 1, 3])
    assert_allclose(part, whole[:3, 3:])
    with pytest.raises(ValueError, match="variables do not match"):
        jhist.pairwise(IRIS, IRIS[:, :2])


def test_nearest_neighbours():
    d = cdist(POINTS, POINTS)
    found = jhist.nearest_neighbors(POINTS, n_neighbors=4)
    assert_array_equal(found.indices, np.argsort(d, axis=1)[:, 1:5])
    assert_allclose(found.distances, np.sort(d, axis=1)[:, 1:5])
    assert_array_equal(
        jhist.nearest_neighbors(POINTS[:5], POINTS, 600).indices, np.argsort(d[:5])[:, :600]
    )


def test_the_users_own_function():
    assert_allclose(
        jhist.pairwise(IRIS, metric=mean_gap), cdist(IRIS.mean(), IRIS.mean()), atol=1e-12
    )
    with pytest.raises(ValueError, match="not symmetric"):
        jhist.pairwise(IRIS, metric=lambda u, v: u.edges[0] + 0 * v.edges[0])
    with pytest.raises(ValueError, match="NaN"):
        jhist.pairwise(IRIS, metric=lambda u, v: (u.masses * jnp.log(u.masses * v.masses)).sum())


def test_a_matrix_too_large_is_refused_with_its_size():
    with pytest.raises(MemoryError, match="8,000.0 GB.*nearest_neighbors"):
        jhist.pairwise(np.zeros((10**6, 1)))


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"metric": "cosine"}, "metric must be one of"),
        ({"order": 0.5}, "order"),
        ({"variable_weights": [1, -1, 1, 1]}, "negative"),
    ],
)
def test_bad_options(options, cause):
    with pytest.raises(ValueError, match=cause):
        jhist.pairwise(IRIS, **options)
