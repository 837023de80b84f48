import datetime
import pickle

import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from references import (
    RAGGED_SETS,
    awkward,
    bins_of,
    load_histograms,
    mean_and_deviation,
    on_common_bins,
)

import jhist
from jhist import Histograms

IRIS = jhist.datasets.iris_histograms()


def test_first_iris_group_is_table_1_of_billard_and_kim():
    table = {
        "sepal_length": (4.2, 0.2, [0.1, 0.1, 0.15, 0.2, 0.15, 0.15, 0, 0.15]),
        "sepal_width": (2.8, 0.2, [0.2, 0.15, 0.15, 0.15, 0.15, 0.15, 0, 0.05]),
        "petal_length": (1.1, 0.1, [0.1, 0.1, 0.35, 0.3, 0.05, 0.1]),
        "petal_width": (0.1, 0.05, [0.15, 0.5, 0, 0.2, 0, 0.15]),
    }
    for name, (start, step, masses) in table.items():
        bins = IRIS[0, name].to_frame()
        assert_allclose(bins.lower, start + step * np.arange(len(masses)))
        assert_allclose(bins.weight / 20, masses)


def test_iris_groups_have_the_bins_of_r(reference_data):
    import pandas as pd

    expected = Histograms.from_bins(pd.read_csv(reference_data / "histograms" / "iris_groups.csv"))
    assert_allclose(IRIS.edges, expected.edges)
    assert_allclose(IRIS.masses, expected.masses)


@pytest.mark.parametrize("name", RAGGED_SETS)
def test_moments_match_histdawass(reference_data, name):
    h, expected = load_histograms(reference_data, name)
    h = h.select(expected["units"], expected["variables"])
    assert_allclose(h.mean(), expected["mean"], rtol=1e-9)
    assert_allclose(h.std(), expected["std"], rtol=1e-9, atol=1e-9)


@given(st.integers(0, 10**6), st.booleans())
def test_union_and_intersection_match_their_definition(seed, shared):
    h = awkward(seed, shared=shared)
    for combine, choose in (Histograms.union, max), (Histograms.intersection, min):
        common = [on_common_bins(bins_of(h, 0, j), bins_of(h, 1, j)) for j in range(2)]
        cells = [[(a, b, choose(m, n)) for a, b, m, n in bins] for bins in common]
        totals = [float(sum(m for *_, m in bins)) for bins in cells]
        if min(totals) == 0:
            with pytest.raises(ValueError, match="no mass"):
                combine(h[0], h[1])
            continue
        result = combine(h[0], h[1])
        means, deviations = np.transpose([mean_and_deviation(bins) for bins in cells])
        assert_allclose(result.counts[0], totals)
        assert_allclose(result.mean()[0], means, atol=1e-12)
        assert_allclose(result.std()[0] * np.sqrt(totals), deviations, atol=1e-12)


def test_quantiles_and_cdf_with_a_gap_and_a_point_mass():
    h = Histograms([[-1, 0, 1, 2, 2, 4, 5]], [[[0, 1, 0, 1, 2, 0]]])
    assert_allclose(h.quantile([0, 0.125, 0.25, 0.3, 0.5, 0.75, 1])[0, 0], [0, 0.5, 1, 2, 2, 3, 4])
    assert_allclose(h.cdf([-np.inf, 0.5, 1.5, 2, 3, np.inf])[0, 0], [0, 0.125, 0.25, 0.5, 0.75, 1])
    assert h.quantile(0.5).shape == h.cdf(1).shape == (1, 1)


def test_moments_far_from_the_origin():
    h = Histograms(1e8 + np.array([[0.0, 1, 4]]), [[[3, 1]]])
    values = np.interp((np.arange(10**6) + 0.5) / 10**6, [0, 0.75, 1], [0, 1, 4])
    assert_allclose(h.std(), values.std(), rtol=1e-7)
    assert_allclose(
        h.skewness(), np.mean((values - values.mean()) ** 3) / values.std() ** 3, rtol=1e-6
    )


def test_selection_by_position_mask_and_name():
    assert_array_equal(IRIS[[2, 0]].units, [3, 1])
    assert IRIS[IRIS.mean()[:, 2] < 2] == IRIS[:2] == IRIS.select(units=[1, 2])
    assert IRIS[:, ["Petal Width"]] == IRIS[:, -1]
    assert [len(unit) for unit in IRIS[:3]] == [1, 1, 1]
    with pytest.raises(ValueError, match="no variable 'height'"):
        IRIS[:, "height"]


def test_concatenation_aligns_variables_and_bins():
    assert Histograms.concat([IRIS[:3], IRIS[3:, ::-1]]) == IRIS
    assert Histograms.concat([IRIS[:, :1], IRIS[:, 1:]], axis=1) == IRIS
    with pytest.raises(ValueError, match="variables do not match"):
        Histograms.concat([IRIS, IRIS[:, :2]])


@given(st.integers(0, 10**6))
def test_rebinning_on_finer_edges_changes_nothing(seed):
    h = awkward(seed)
    finer = h.rebin([np.repeat(np.unique(h.edges[:, j]), 2) for j in range(2)])
    assert finer.shared_edges
    assert_allclose(finer.mean(), h.mean(), atol=1e-10)
    assert_allclose(finer.std() ** 2, h.std() ** 2, atol=1e-10)


def test_rebinning_loses_no_mass():
    assert_allclose(IRIS.rebin(5).counts, IRIS.counts)
    with pytest.raises(ValueError, match="sepal_length.*outside"):
        IRIS.rebin([0, 1, 2])


@pytest.mark.parametrize("backend", ["pandas", "polars", "pyarrow"])
def test_round_trips_are_lossless(backend):
    frame = IRIS.to_frame(backend)
    back = Histograms.from_bins(frame)
    assert back == IRIS == pickle.loads(pickle.dumps(IRIS))
    assert type(back.to_frame()) is type(frame)


def test_tables_are_immutable_and_own_their_arrays():
    weights = np.ones((1, 1, 2))
    h = Histograms([[0, 1, 2]], weights)
    weights[0, 0, 0] = 9
    assert h.mean() == 1
    with pytest.raises(ValueError, match="read-only"):
        pickle.loads(pickle.dumps(h)).weights[0] = 2
    with pytest.raises(AttributeError, match="immutable"):
        h.units = ["a"]


def test_jax_arrays_make_the_same_table():
    edges, weights = jnp.array([[0.0, 1, 4]]), jnp.array([[[3, 1]], [[1, 1]]])
    h = Histograms(edges, weights)
    weights.delete()
    assert h == Histograms([[0, 1, 4]], [[[3, 1]], [[1, 1]]]) and h.weights.dtype == np.float64
    with pytest.raises(ValueError, match="Unit 1, variable 0: a weight is negative"):
        Histograms(edges, jnp.array([[[3, 1]], [[2, -1]]]))


def test_displays_keep_text_as_text():
    h = Histograms([[0, 1]], [[[1]]], ["<b>$1</b>"], ["a<c"])
    assert "<b>$1</b>" in repr(h) and "0.5 ± 0.289" in repr(h)
    assert "<b>" not in h._repr_html_() and "a&lt;c" in h._repr_html_()


@pytest.mark.parametrize(
    ("edges", "weights", "cause"),
    [
        ([0, 2, 1], [1, 1], "reversed"),
        ([0, 1, np.inf], [1, 1], "infinite"),
        ([0, np.nan, 2], [1, 1], "NaN"),
        ([0, 1, 2], [2, -1], "negative"),
        ([0, 1, 2], [np.nan, 1], "NaN"),
        ([0, 1, 2], [0, 0], "no mass.*drop_empty"),
    ],
)
def test_a_bad_cell_is_named(edges, weights, cause):
    with pytest.raises(ValueError, match=f"Unit 'b', variable 'x'.*{cause}"):
        Histograms([[[0, 1, 2]], [edges]], [[[1, 1]], [weights]], ["a", "b"], ["x"])


def test_bad_shapes_and_text_are_refused():
    with pytest.raises(ValueError, match="edges must have shape"):
        Histograms([[0, 1]], [[[1, 1]]])
    with pytest.raises(ValueError, match="text"):
        Histograms([["0", "1"]], [[[1]]])


def test_one_date_selects_its_unit():
    days = [datetime.date(2020, 1, day) for day in (1, 2)]
    h = Histograms([[0, 1]], np.ones((2, 1, 1)), days)
    assert h.select(units=days[1]).units.tolist() == days[1:]


def test_numpys_booleans_say_whether_weights_are_counts():
    h = jhist.datasets.iris_histograms()
    assert_array_equal(h.with_sample_sizes(np.True_).sample_sizes, h.counts)
    assert h.with_sample_sizes(np.False_).sample_sizes is None


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda h: Histograms.concat([]), "takes a list"),
        (lambda h: Histograms.concat(h, h), "takes a list"),
        (lambda h: h.cdf(np.ones((3, 2))), "each of the 4 variables"),
        (lambda h: h.rebin(None), "whole number"),
        (lambda h: h.rebin([]), "two or more finite edges"),
        (lambda h: Histograms.from_samples(h.to_frame(), None, "weight"), "by must name"),
    ],
)
def test_mistaken_arguments_are_named(call, cause):
    with pytest.raises((TypeError, ValueError), match=cause):
        call(jhist.datasets.iris_histograms())
