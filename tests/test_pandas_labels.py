"""Labelled pandas input is matched by its labels, and results keep them."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from references import blobs

import jhist
from jhist import Histograms, MonotheticClustering, PolytheticClustering

IRIS = jhist.datasets.iris_histograms()


def test_series_indexed_by_units_may_come_in_any_order():
    values = np.arange(1.0, 9)
    series = pd.Series(values, IRIS.units)[::-1]
    assert IRIS[series > 6] == IRIS[6:]
    assert jhist.barycenter(IRIS, weights=series, labels=series > 2) == jhist.barycenter(
        IRIS, weights=values, labels=values > 2
    )
    trees = [MonotheticClustering().fit(IRIS, sample_weight=w) for w in (series, values)]
    assert trees[0].splits_ == trees[1].splits_
    with pytest.raises(ValueError, match="Unit 8 has no label"):
        jhist.barycenter(IRIS, labels=["a"] * 7 + [None])


@pytest.mark.parametrize("kind", [list, pd.Series])
def test_a_trimmed_unit_is_left_out_among_named_groups(kind):
    labels = ["b", "b", -1, "a", "a", "a", "a", "a"]
    centres = jhist.barycenter(IRIS, labels=kind(labels))
    assert centres.units.tolist() == ["a", "b"]
    assert np.allclose(centres.mean(), [IRIS[3:].mean().mean(axis=0), IRIS[:2].mean().mean(axis=0)])


def test_an_argument_of_the_wrong_kind_is_named():
    with pytest.raises(TypeError, match="Name the option that is 3"):
        jhist.nearest_neighbors(IRIS, 3)
    with pytest.raises(TypeError, match="pool takes Histograms, got DataFrame"):
        IRIS.pool(IRIS.to_frame())


@pytest.mark.parametrize("backend", ["pandas", "polars"])
def test_labelled_matrices_are_matched_to_units(backend):
    h = Histograms.from_bins(IRIS.to_frame(backend))
    matrix, shuffled = jhist.pairwise(h, output="frame"), h[[3, 0, 4, 1, 5, 2, 6, 7]]
    tree = MonotheticClustering(3, "precomputed").fit(matrix, variables=shuffled)
    assert_allclose(tree.inertia_, MonotheticClustering(3).fit(h).inertia_)
    tree = PolytheticClustering(3, "precomputed").fit(matrix)
    assert_array_equal(tree.predict(jhist.pairwise(h, shuffled, output="frame")), tree.labels_)


def test_the_index_of_an_ordinary_table_names_its_rows():
    x, truth = blobs(0)
    frame = pd.DataFrame(x, 5 * np.arange(240) + 7)
    assert_array_equal(jhist.pairwise(frame, output="frame").index, frame.index)
    odd = jhist.TClust(3, random_state=0).fit(frame).explain_outliers(frame)
    assert_array_equal(odd.unit.unique(), frame.index[truth < 0])


def test_a_crosstab_keeps_its_dates_and_reads_ratings_as_points():
    dates = pd.to_datetime(["2020-01-01", "2021-01-01"]).as_unit("ns")
    for ratings in [1, 2, 3], [1.0, 2.0, 3.0]:
        h = Histograms.from_wide(pd.DataFrame(np.ones((2, 3)), dates, ratings))
        assert list(h.units) == list(dates)
        assert_allclose(h.mean(), 2)
