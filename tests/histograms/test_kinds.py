"""Categories, ordered levels, durations and missing cells, from the table to the fits."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from references import RATINGS, STATUSES, people, towns
from scipy.spatial.distance import cdist, jensenshannon
from sklearn.metrics import adjusted_rand_score

import jhist
from jhist import Histograms, MonotheticClustering, PolytheticClustering, TClust, TrimmedKMeans

RECORDS, TOWNS, GAPPY, GROUPS = people(), towns(), towns(gaps=True), np.arange(90) % 3
SHARES = pd.crosstab(RECORDS.town, RECORDS.status, normalize="index")
ESTIMATORS = {
    "monothetic": lambda: MonotheticClustering(3, scale=True),
    "polythetic": lambda: PolytheticClustering(3, "hellinger"),
    "k-means": lambda: TrimmedKMeans(3, scale=True, random_state=0),
    "adaptive": lambda: TrimmedKMeans(3, adaptive=True, random_state=0),
    "tclust": lambda: TClust(3, random_state=0),
    "auto": lambda: jhist.AutoTClust([2, 3, 4], random_state=0),
}


def backed_by_arrow(frame):
    return pa.Table.from_pandas(frame).to_pandas(types_mapper=pd.ArrowDtype)


def as_polars(frame):
    return pl.from_pandas(frame).with_columns(
        pl.col("rating").cast(pl.String).cast(pl.Enum(RATINGS))
    )


@pytest.mark.parametrize("kind", [pd.DataFrame, as_polars, pa.Table.from_pandas, backed_by_arrow])
def test_columns_of_every_type_become_variables(kind):
    frame = RECORDS.assign(
        rich=RECORDS.income > 120, wait=pd.to_timedelta(RECORDS.town * 1.5, "min")
    )
    frame.loc[::50, ["wait", "rating"]] = None
    with pytest.warns(UserWarning, match=r"Left out \['status'\].*categories"):
        h = Histograms.from_samples(kind(frame), "town")
    assert h.variables.tolist() == ["income", "rating", "rich", "wait"]
    numbers = frame.assign(rating=frame.rating.cat.codes.replace(-1, np.nan), wait=frame.town * 90)
    assert_allclose(h.mean()[:, 1:3], numbers.groupby("town")[["rating", "rich"]].mean())
    assert_allclose(h.mean()[:, 3], np.arange(90) * 90, atol=50)
    named = Histograms.from_samples(kind(frame), "town", ["status"])
    assert named.categories == {"status": tuple(sorted(STATUSES))}
    assert_allclose(named.masses[:, 0], SHARES)


def test_numbers_as_text_are_refused_unless_they_are_called_categories():
    frame = pd.DataFrame({"g": [0, 0, 1], "x": ["1,200", "7", "n/a"], "region": [3, 11, 3]})
    with pytest.raises(ValueError, match="holds text"):
        Histograms.from_samples(frame, "g", ["x"])
    h = Histograms.from_samples(frame[["g", "region"]], "g", categorical="region")
    assert h.shares("region").to_dict("list") == {"3": [0.5, 1], "11": [0.5, 0]}
    many = pd.DataFrame({"g": 0, "id": [f"id{i}" for i in range(1001)]})
    with pytest.raises(ValueError, match="1,001 categories"):
        Histograms.from_samples(many, "g", "id")


def test_a_crosstab_chunks_and_a_long_table_give_the_table_of_the_records():
    status = TOWNS[:, "status"]
    for margins in False, True:
        crosstab = pd.crosstab(RECORDS.town, RECORDS.status, margins=margins)
        assert Histograms.from_crosstab(crosstab) == status
    ordered = RECORDS.sort_values("status", kind="stable", ascending=False)
    chunks = [ordered[start : start + 700] for start in range(0, len(ordered), 700)]
    assert Histograms.from_chunks(chunks, "town", "status").select(range(90)) == status
    assert_allclose(TOWNS.shares("status"), SHARES)
    assert_allclose(TOWNS.shares("rating"), pd.crosstab(RECORDS.town, RECORDS.rating, normalize=0))
    for h in TOWNS, GAPPY:
        for backend in "pandas", "polars":
            back = Histograms.from_bins(h.to_frame(backend), keep_empty=True)
            assert back.categories == h.categories
            assert_allclose(jhist.paired(back, h), 0, atol=1e-9)
            assert_array_equal(back.counts, h.counts)
        assert pickle.loads(pickle.dumps(h)) == h


def test_categories_have_no_moments_and_keep_their_bins():
    assert np.isnan(TOWNS.mean()).tolist() == [[False, True, False]] * 90
    assert "single 7" in repr(TOWNS) and "missing" in repr(GAPPY)
    assert (
        "<b>"
        not in TOWNS.with_bins(
            TOWNS.edges, TOWNS.weights[::-1] + 1000 * (np.arange(TOWNS.n_bins) == 0)
        )._repr_html_()
    )
    for h in (
        TOWNS.rebin(5),
        TOWNS.transform("asinh"),
        Histograms.concat([TOWNS[:9], TOWNS[9:].rebin(9)]),
    ):
        assert_allclose(h.shares("status"), SHARES, atol=1e-15)
    for call in (
        lambda: TOWNS.transform("sqrt", "status"),
        lambda: TOWNS.union(TOWNS),
        lambda: jhist.wasserstein_decomposition(TOWNS),
        lambda: TOWNS.with_bins(TOWNS.edges * 2, TOWNS.weights),
        lambda: jhist.pairwise(TOWNS[:, "status"], Histograms([[0, 1]], [[[1]]])),
    ):
        with pytest.raises(ValueError, match="unordered categories"):
            call()


@pytest.mark.slow
def test_measures_compare_shares_whatever_the_order_of_the_categories():
    renamed = RECORDS.assign(
        status=pd.Categorical(RECORDS.status.str.upper(), [s.upper() for s in STATUSES])
    )
    other = Histograms.from_samples(
        renamed, "town", bins=TOWNS[:, ::2], columns=["rating", "income"]
    )
    other = Histograms.concat([other, Histograms.from_samples(renamed, "town", "status")], axis=1)
    expected = {
        "wasserstein": cdist(SHARES, SHARES),
        "hellinger": cdist(SHARES**0.5, SHARES**0.5) / 2**0.5,
        "jensen_shannon": cdist(SHARES, SHARES, jensenshannon),
        "gowda_diday": cdist(SHARES, SHARES, "cityblock") / 2,
    }
    for metric, wanted in expected.items():
        each = jhist.pairwise(TOWNS, other, metric, per_variable=True)
        assert_allclose(each[1], wanted, atol=1e-7)
        assert_allclose(each[0], jhist.pairwise(TOWNS[:, 0], metric=metric), atol=1e-7)
    each = jhist.pairwise(TOWNS, per_variable=True)
    whole = jhist.pairwise(TOWNS, variable_weights=[1, 900, 4])
    assert_allclose(whole**2, np.tensordot([1, 900, 4], each**2, 1), atol=1e-9)
    nearest = jhist.nearest_neighbors(TOWNS, n_neighbors=1, variable_weights=[1, 900, 4])
    assert_allclose(nearest.distances[:, 0], np.sort(whole)[:, 1])


@pytest.mark.parametrize("order", [1, 2, 3, np.inf])
def test_missing_cells_leave_the_variables_that_both_have(order):
    assert_array_equal(GAPPY.missing, np.arange(90)[:, None] % 7 == [0, 3, -1])
    assert_array_equal(np.isnan(GAPPY.std()[:, 0]), GAPPY.missing[:, 0])
    assert not GAPPY.weights[GAPPY.missing].any() and not GAPPY.counts[GAPPY.missing].any()
    h = GAPPY[:, :2]
    each = jhist.pairwise(h, per_variable=True)
    assert_array_equal(np.isnan(each), h.missing.T[:, None] | h.missing.T[:, :, None])
    common = (~np.isnan(each)).sum(axis=0)
    sums = np.linalg.norm(np.nan_to_num(each), order, axis=0) * (2 / common.clip(1)) ** (1 / order)
    assert_allclose(jhist.pairwise(h, order=order), np.where(common, sums, np.nan), atol=1e-9)


@pytest.mark.slow
def test_missing_cells_in_the_other_calls():
    with pytest.raises(ValueError, match="drop_empty.*keep_empty"):
        Histograms.from_samples(people(gaps=True), "town", "income")
    h = GAPPY[:, :2]
    found, matrix = jhist.nearest_neighbors(h[:1], h[[3, 5]], 2), jhist.pairwise(h)
    assert found.indices.tolist() == [[1, -1]]
    assert_allclose(found.distances, [[matrix[0, 5], np.inf]])
    assert_allclose(
        jhist.paired(h, h.replaced(units=h.units[::-1].copy())), matrix[:, ::-1].diagonal()
    )
    centres = jhist.barycenter(GAPPY, labels=np.arange(90) % 7 > 0)
    assert centres.missing.tolist() == [[True, False, False], [False] * 3]
    assert_allclose(jhist.barycenter(GAPPY).mean()[0, 0], np.nanmean(GAPPY.mean()[:, 0]))
    assert_allclose(jhist.barycenter(GAPPY).shares("status").iloc[0], GAPPY.shares("status").mean())
    searched = jhist.barycenter(GAPPY[::3].rebin(8), "hellinger").shares("status")
    assert_allclose(searched.iloc[0], SHARES[::3].mean(), atol=0.03)
    assert np.isfinite(jhist.embed(h)).all()
    line = jhist.embed(GAPPY[:, 0], n_components=1)
    assert_array_equal(np.isnan(line), GAPPY.missing[:, :1])
    assert line.stress < 0.1
    transformer = jhist.WassersteinCoordinates(2)
    assert_array_equal(np.isnan(transformer.fit_transform(h)), h.missing[:, [0, 0, 1, 1, 1, 1]])
    assert transformer.get_feature_names_out()[3] == "status:married"
    with pytest.raises(ValueError, match="'income' is missing in every unit"):
        TClust(2).fit(GAPPY[::7])


@pytest.mark.parametrize("name", ESTIMATORS)
@pytest.mark.parametrize("h", [TOWNS, GAPPY], ids=["whole", "gaps"])
@pytest.mark.slow
def test_every_method_finds_groups_that_differ_in_categories(name, h):
    fit = ESTIMATORS[name]().fit(h)
    kept = fit.labels_ >= 0
    assert kept.mean() > 0.9 and adjusted_rand_score(GROUPS[kept], fit.labels_[kept]) > 0.95
    assert_array_equal(fit.predict(h), fit.labels_)
    assert_array_equal(fit.predict(h[:1, ::-1]), fit.labels_[:1])
    assert fit.variable_shares_.sum() == pytest.approx(1) and fit.variable_shares_.min() > 0.1
    new = towns(1, 21, gaps=True)
    labels = pickle.loads(pickle.dumps(fit)).predict(new)
    usual = np.array([np.bincount(fit.labels_[kept & (g == GROUPS)]).argmax() for g in range(3)])
    assert np.mean(labels == usual[GROUPS[:21]]) > 0.8


@pytest.mark.parametrize("n", [90, 1200])
@pytest.mark.slow
def test_a_tree_asks_about_a_share(n):
    h = towns(n=n)
    tree = MonotheticClustering(3, variable_weights={"status": 1e4, "rating": 0}).fit(h)
    share, income = sorted(tree.splits_, key=lambda split: split.statistic, reverse=True)
    assert share.category in ("married", "single") and income.category is None
    assert f"share(status = {share.category}) <= 0." in str(tree) and 0.3 < share.threshold < 0.5
    squares = jhist.pairwise(h, variable_weights=tree.variable_weights_) ** 2
    within = sum(squares[np.ix_(own, own)].sum() / own.sum() for own in tree.labels_ == np.c_[:3])
    assert_allclose(
        [tree.total_inertia_, tree.inertia_], [squares.mean() / 2, within / 2 / n], 2e-3
    )
    assert_allclose(
        tree.prototypes().shares("status"), h.shares("status").groupby(tree.labels_).mean()
    )
    assert tree.validity().dunn.idxmax() == 2 and "category" in tree.splits_frame()


def test_k_means_measures_categories_and_gaps_as_pairwise_does():
    fit = TrimmedKMeans(3, scale=True, random_state=0).fit(GAPPY)
    squares = (
        jhist.pairwise(GAPPY, fit.cluster_centers_, variable_weights=fit.variable_weights_) ** 2
    )
    assert_allclose(-fit.score_samples(GAPPY), squares.min(axis=1))
    assert_allclose(fit.inertia_, squares.min(axis=1)[fit.labels_ >= 0].sum())


@pytest.mark.parametrize("name", ["k-means", "tclust"])
@pytest.mark.slow
def test_a_new_category_makes_an_outlier_and_an_empty_unit_gets_no_cluster(name):
    records = people(1, 3).assign(status=lambda f: f.status.where(f.town > 0, "divorced"))
    records.loc[records.town == 2, ["income", "status", "rating"]] = None
    new = Histograms.from_samples(records, "town", bins=TOWNS, keep_empty=True)
    assert new.categories["status"][-1] == "divorced"
    fit = ESTIMATORS[name]().fit(TOWNS)
    assert (fit.predict(new) < 0).tolist() == [True, False, True]
    why = fit.explain_outliers(new)
    assert why.unit.tolist() == [0] * 3 and why.variable[0] == "status" and why.share[0] > 0.8
    assert why.cause[0] == "categories"
    assert ESTIMATORS[name]().fit(Histograms.concat([new, TOWNS])).labels_[2] == -1


def test_categories_that_the_first_chunk_lacks_are_named():
    full = pd.DataFrame({"town": ["A", "B"], "status": ["single", "married"], "age": [1.0, 2.0]})
    chunks, options = [full.assign(status=None), full], ("town", ["status", "age"])
    with pytest.raises(ValueError, match="'status' is empty in the first chunk"):
        Histograms.from_chunks(chunks, *options, bins={"age": [0, 3]})
    h = Histograms.from_chunks([full.assign(age=np.nan), full], *options, bins={"Age": [0, 3]})
    assert h.counts.tolist() == [[2, 1], [2, 1]]
