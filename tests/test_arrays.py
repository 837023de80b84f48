"""Names, missing values and later edits of the caller's arrays."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal
from references import blobs, smooth

import jhist
from jhist import Histograms, MonotheticClustering, PolytheticClustering, TClust, TrimmedKMeans

X = blobs(0)[0]


@pytest.mark.parametrize(
    "index",
    [
        np.arange(240)[::-1] * 3,
        pd.date_range("2020", periods=240, tz="UTC", name="day"),
        pd.MultiIndex.from_product([["a", "b"], range(120)], names=["site", "visit"]),
    ],
)
def test_frames_about_rows_keep_the_index(index):
    frame = pd.DataFrame(X, index, ["a", "b"])
    fit = TClust(3, random_state=0).fit(frame)
    assert_array_equal(frame.join(fit.assignments().to_frame()).label, fit.labels_)
    some = frame.iloc[7::5]
    assert_array_equal(some.join(fit.assignments(some).to_frame()).label, fit.labels_[7::5])
    pd.testing.assert_index_equal(jhist.pairwise(some, frame, output="frame").index, some.index)


@pytest.mark.parametrize("backend", ["pandas", "polars"])
def test_frames_about_units_keep_their_names(backend):
    plain, names = smooth(0, 240, p=1), [f"u{i}" for i in range(240)]
    h = Histograms(plain.edges, plain.weights, names, backend=backend)
    fit = TClust(3, n_terms=2, random_state=0).fit(h)
    for frame, units in (fit.assignments(), names), (fit.assignments(h[5:9]), names[5:9]):
        frame = frame.to_frame()
        assert list(frame.index if backend == "pandas" else frame["unit"]) == units
    transformer = jhist.WassersteinCoordinates(2).set_output(transform="pandas")
    assert list(transformer.fit_transform(h).index) == names
    assert list(transformer.transform(plain[[7, 3]]).index) == [7, 3]


@pytest.mark.parametrize("names", [[2020, 2021], [0.5, "b"], [1, 0], [("a", 1), ("a", 2)]])
def test_any_name_of_a_column_is_a_name(names):
    frame = pd.DataFrame(X, columns=pd.Index(names, tupleize_cols=False))
    tree = MonotheticClustering(3, variable_weights={names[0]: 7}).fit(frame)
    assert tree.splits_[0].variable in names and str(tree.splits_[0].variable) in tree.rules()[0]
    assert tree.variable_weights_.tolist() == [7, 1]
    assert_array_equal(tree.predict(frame), tree.labels_)
    with pytest.raises(ValueError, match="same order"):
        tree.predict(frame.iloc[:, ::-1])


@pytest.mark.parametrize("kind", [pd.DataFrame, pl.DataFrame, pa.table])
def test_swapped_columns_are_refused_from_any_library(kind):
    a, b = X.T
    tree = MonotheticClustering(2).fit(kind({"a": a, "b": b}))
    assert list(tree.feature_names_in_) == ["a", "b"]
    with pytest.raises(ValueError, match="same order"):
        tree.predict(kind({"b": b, "a": a}))


def test_columns_that_are_only_counted_must_keep_their_order():
    tree = MonotheticClustering(2).fit(pd.DataFrame(X))
    assert tree.rules()[0].startswith("x")
    assert_array_equal(tree.predict(X), tree.labels_)
    with pytest.raises(ValueError, match="order of the fit"):
        tree.predict(pd.DataFrame(X)[[1, 0]])


MASKED = np.ma.masked_equal([[1, 2], [-9999, 3], [4, 5]], -9999)
DAYS = np.array([["2020-01-01"], ["NaT"], ["2020-01-09"]], "datetime64[D]")
OBJECTS = [np.array([[1.0], [gap], [2.0]], object) for gap in (np.datetime64("NaT", "s"), pd.NaT)]


@pytest.mark.parametrize(
    "x", [MASKED, MASKED.astype(float), list(MASKED), DAYS, DAYS - DAYS[0], list(DAYS), *OBJECTS]
)
def test_masked_values_and_nat_are_missing(x):
    with pytest.raises(ValueError, match="NaN, first in row 1"):
        MonotheticClustering().fit(x)
    assert MonotheticClustering().fit(x[::2]).labels_.tolist() == [0, 1]


def test_they_are_missing_in_bins_weights_and_labels_too():
    h, column = smooth(0, 3), MASKED[:, 0]
    for call in (
        lambda: Histograms([[0, 1, 2]], MASKED[:, None]),
        lambda: Histograms([column], np.ones((1, 1, 2))),
        lambda: Histograms.from_histograms([(column, np.arange(4))]),
        lambda: jhist.barycenter(h, weights=abs(column)),
        lambda: jhist.barycenter(h, labels=column),
        lambda: h.cdf(column),
    ):
        with pytest.raises(ValueError, match="NaN|nan|no label|missing"):
            call()


@pytest.mark.parametrize("metric", ["wasserstein", "precomputed"])
def test_later_edits_change_no_tree(metric):
    x, weights = jhist.pairwise(X) if metric == "precomputed" else X.copy(), np.ones(240)
    options = {} if metric == "precomputed" else {"variable_weights": np.array([1.0, 2])}
    tree, new = PolytheticClustering(3, metric, **options).fit(x, sample_weight=weights), x[:9] + 1
    before = tree.validity(), tree.predict(new), tree.variable_weights_.copy()
    for array in x, weights, *options.values():
        array[: len(array) // 2] *= 5
    assert tree.validity().equals(before[0])
    assert_array_equal(tree.predict(new), before[1])
    assert_array_equal(tree.variable_weights_, before[2])


def test_later_edits_change_no_grid_and_no_fit():
    frame = pd.DataFrame(X.copy(), pd.Index(np.arange(240) + 5, name="id"))
    curves = jhist.ctl_curves(frame, [3], [0.05], random_state=0)
    labels = curves.model(3, 0.05).labels_
    frame.iloc[:100], frame.index.name = 0, "other"
    fit = curves.model(3, 0.05)
    fit.assignments().labels[:] = 0
    fit.assignments().to_frame().index.name = "third"
    assert_array_equal(fit.labels_, labels)
    assert fit.assignments().to_frame().index.name == "id"


def test_a_start_is_matched_to_the_columns_by_name():
    frame = pd.DataFrame(X + [0, 100], columns=["a", "b"])
    fit = TClust(3, random_state=0).fit(frame)
    centres = pd.DataFrame(fit.means_, columns=["a", "b"])
    for estimator in TClust(3, init=fit), TClust(3, init=centres), TrimmedKMeans(3, init=centres):
        estimator.fit(frame[["b", "a"]])
        assert_array_equal(estimator.labels_, fit.labels_)
        assert estimator.n_iter_ <= 3
    with pytest.raises(ValueError, match="init has the columns 'a', 'c'"):
        TClust(3, init=centres.rename(columns={"b": "c"})).fit(frame)


def test_a_tree_names_the_first_missing_cell():
    with pytest.raises(ValueError, match="'b' has NaN, first in row 1"):
        jhist.MonotheticClustering().fit(pd.DataFrame({"a": [1, 2, 3], "b": [1, np.nan, np.nan]}))
