import boost_histogram as bh
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jhist
from jhist import Histograms

KINDS = pytest.mark.parametrize("kind", [pd.DataFrame, pl.from_pandas, pa.Table.from_pandas])
EDGES = [-10, -1, 0, 0.5, 10]


@pytest.fixture
def records():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"g": rng.choice(list("zab"), 600), "k": rng.integers(2, size=600)})
    frame["x"], frame["y"], frame["w"] = rng.normal(size=600), rng.normal(size=600), rng.random(600)
    frame.loc[::7, "y"] = np.nan
    return frame


@KINDS
def test_records_are_counted_as_numpy_counts_them(records, kind):
    h = Histograms.from_samples(kind(records), ["g", "k"], ["x", "y"], EDGES, weights="w")
    groups = records.groupby(["g", "k"], sort=False)
    assert list(h.units) == [key for key, _ in groups]
    for u, (_, group) in enumerate(groups):
        used = group.dropna()
        assert_allclose(h.weights[u, 1], np.histogram(used.y, EDGES, weights=used.w)[0])


@KINDS
def test_chunks_equal_one_call(records, kind):
    ordered = records.sort_values("g", ignore_index=True)
    chunks = (kind(ordered[i : i + 70]) for i in range(0, 600, 70))
    whole = Histograms.from_samples(ordered, "g", ["x", "y"], EDGES)
    assert Histograms.from_chunks(chunks, "g", ["x", "y"], bins=EDGES) == whole
    assert_array_equal(whole.counts, ordered.groupby("g")[["x", "y"]].count())
    with pytest.raises(ValueError, match="explicit edges"):
        Histograms.from_chunks([ordered], "g", "x", bins=8)


@pytest.mark.parametrize("tail", ["lognormal", "pareto", "sentinel", "zeros", "binary", "constant"])
def test_default_bins_keep_each_units_mean_and_median(tail):
    rng = np.random.default_rng(1)
    unit = rng.integers(4, size=40_000)
    x = {
        "lognormal": rng.lognormal(unit, 1.2),
        "pareto": rng.pareto(2, len(unit)) * (1 + unit),
        "sentinel": np.append(rng.normal(10 + unit[1:]), 1e9),
        "zeros": rng.exponential(1 + unit) * (rng.random(len(unit)) < 0.7),
        "binary": 1.0 * (rng.random(len(unit)) < 0.2),
        "constant": np.full(len(unit), 3.0),
    }[tail]
    frame = pd.DataFrame({"unit": unit, "x": x})
    h, groups = Histograms.from_samples(frame, "unit"), frame.groupby("unit", sort=False).x
    assert_allclose(h.mean()[:, 0], groups.mean(), rtol=0.15)
    assert_allclose(h.quantile(0.5)[:, 0], groups.median(), rtol=0.2)


def test_own_bins_for_each_unit(records):
    h = Histograms.from_samples(records, "g", "y", 4, strategy="equal_mass")
    for u, unit in enumerate(h.units):
        values = records.y[records.g == unit].dropna()
        assert_allclose(h.edges[u, 0, 1:-1], np.quantile(values, [0.25, 0.5, 0.75], method="hazen"))
        assert_allclose(h.mean()[u], values.mean())
    from sklearn.datasets import load_iris

    iris = load_iris(as_frame=True).data.assign(group=np.arange(150) // 20)
    assert_array_equal(
        Histograms.from_samples(iris, "group", bins="sturges").edges,
        jhist.datasets.iris_histograms().edges,
    )


def test_values_on_edges_and_outside_them():
    frame = pd.DataFrame({"g": "a", "x": [-1, 0, 0, 1, 2, 3]})
    with pytest.raises(ValueError, match="'a', variable 'x'.*2 value.*outside"):
        Histograms.from_samples(frame, "g", bins=[0, 1, 2])
    for outside, counts in ("clip", [3, 3]), ("drop", [2, 2]):
        assert (
            Histograms.from_samples(frame, "g", bins=[0, 1, 2], outside=outside)
            .weights.ravel()
            .tolist()
            == counts
        )
    assert Histograms.from_samples(frame, "g", bins=[-1, 0, 0, 3]).weights.ravel().tolist() == [
        1,
        2,
        3,
    ]


@KINDS
def test_missing_keys_cells_and_text_are_reported(kind):
    frame = pd.DataFrame(
        {"g": ["a", " a ", "b", None], "x": [1, 2, np.nan, 4], "t": ["1", "2", "3", "4"]}
    )
    with pytest.warns(UserWarning, match="1 record"):
        with pytest.raises(ValueError, match="Unit 'b', variable 'x'.*drop_empty"):
            Histograms.from_samples(kind(frame), "g", "x")
        assert Histograms.from_samples(kind(frame), "G", "x", drop_empty=True).counts.tolist() == [
            [2]
        ]
    with pytest.raises(ValueError, match="'t' holds text"):
        Histograms.from_samples(kind(frame[:3]), "g", "t")


@KINDS
def test_a_long_table_as_people_save_it(kind):
    iris = jhist.datasets.iris_histograms()
    frame = (
        iris.to_frame()
        .sample(frac=1, random_state=0)
        .set_index(2 * np.arange(len(iris.to_frame())))
    )
    frame = frame.reindex(range(2 * len(frame)))
    frame.columns = [" Unit", "VARIABLE ", "Lower", "to", "Weight"]
    h = Histograms.from_bins(kind(frame), upper="To")
    assert h.select(iris.units, iris.variables) == iris


@pytest.mark.parametrize(
    ("bins", "cause"),
    [
        ([(0, 2), (1, 3)], "overlaps"),
        ([(0, 1), (0, 1)], "overlaps"),
        ([(0, 1), (3, 2)], "reversed"),
        ([(0, 1), (1, np.inf)], "infinite"),
    ],
)
def test_bad_bins_are_named(bins, cause):
    frame = pd.DataFrame(bins, columns=["lower", "upper"]).assign(unit="u", variable="v", weight=1)
    with pytest.raises(ValueError, match=f"Unit 'u', variable 'v'.*{cause}"):
        Histograms.from_bins(frame)


def test_a_gap_holds_nothing():
    frame = pd.DataFrame({"lower": [2, 0], "upper": [3, 1]}).assign(
        unit="u", variable="v", weight=1
    )
    assert Histograms.from_bins(frame).weights.ravel().tolist() == [1, 0, 1]


@pytest.mark.parametrize(
    ("headers", "edges"),
    [
        (["0-4", "5–9", "10 to 14"], [0, 5, 10, 15]),
        (["Under 5 years", "5 - 9", "10+"], [-20, 5, 10, 99_000]),
        (["[0, 5)", "[5,100)", "(100, 200]"], [0, 5, 100, 200]),
        (["0-5", "5-10", "10-20"], [0, 5, 10, 20]),
        (["0", "1-4", "Ages 5 and over"], [0, 1, 5, 99_000]),
        (["<= 4", "5-9", "over 9"], [-20, 5, 10, 99_000]),
        (
            ["Less than $10,000", "$10,000 to $14,999", "$15,000 or more"],
            [-20, 10_000, 15_000, 99_000],
        ),
        (["-10 to -5", "-5-0", "0 to under 2.5"], [-10, -5, 0, 2.5]),
        (["0.0-0.9", "1.0-1.9", "2.0-2.9"], [0, 1, 2, 3]),
        (pd.interval_range(0, 3), [0, 1, 2, 3]),
        (["0-0.99", "1-1.99", "2-5"], [0, 1, 2, 5.01]),
    ],
)
def test_headers_of_wide_tables(headers, edges):
    frame = pd.DataFrame([[1, 2, 3], [4, 5, 6]], ["a", "b"], headers)
    h = Histograms.from_wide(frame, lower=-20, upper=99_000)
    assert_array_equal(h.edges, [edges])
    assert list(h.units) == ["a", "b"] and h.weights[1, 0].tolist() == [4, 5, 6]


@KINDS
def test_a_wide_table_with_variables_totals_and_an_empty_row(kind):
    rows = [["X", "m", 3, 1, 2], [None] * 5, ["X", "f", 7, 3, 4]]
    frame = pd.DataFrame(rows, columns=["Country", "Sex", "Total", "5-9", "0-4"])
    h = Histograms.from_wide(kind(frame), variable="sex")
    assert list(h.variables) == ["m", "f"] and h.weights.tolist() == [[[2, 1], [4, 3]]]


@pytest.mark.parametrize(
    ("headers", "cause"),
    [
        (["0-4", "5-9", "10+"], "'10\\+' has an open end.*upper="),
        (["0-4", "5-10", "10-15"], "ambiguous"),
        (["0-4", "5-9", "area"], "area"),
    ],
)
def test_headers_that_cannot_be_read(headers, cause):
    with pytest.raises(ValueError, match=cause):
        Histograms.from_wide(pd.DataFrame([[1, 2, 3]], columns=headers))


def test_numpy_and_boost_histograms():
    values = np.random.default_rng(0).normal(size=200)
    boost = bh.Histogram(bh.axis.Variable(EDGES)).fill(values)
    h = Histograms.from_histograms({"a": {"x": np.histogram(values, EDGES)}, "b": {"x": boost}})
    assert h.shared_edges and list(h.variables) == ["x"]
    assert_array_equal(h.weights[0], h.weights[1])
    assert Histograms.from_histograms([np.histogram(values, 3), np.histogram(values, 5)]).shape == (
        2,
        1,
    )
    assert Histograms.from_histograms([[np.histogram(values, 3), boost]] * 2).shape == (2, 2)
    boost.fill([99, 99])
    with pytest.raises(ValueError, match="flow bins hold 0 below and 2 above"):
        Histograms.from_histograms([boost])
    assert Histograms.from_histograms([boost], outside="clip").counts == 202
    with pytest.raises(ValueError, match="densities"):
        Histograms.from_histograms([np.histogram(values, EDGES, density=True)])


def test_weighted_equal_mass_bins_do_not_depend_on_the_order_of_tied_records():
    records = pd.DataFrame({"k": 0, "v": [0.0, 0, 1, 1, 2, 2], "w": [1.0, 9, 9, 1, 1, 5]})
    forward, backward = (
        Histograms.from_samples(rows, "k", ["v"], 4, strategy="equal_mass", weights="w")
        for rows in (records, records[::-1])
    )
    assert forward == backward


@pytest.mark.parametrize("outside", ["clip", "drop"])
def test_chunks_take_weights_and_values_outside(records, outside):
    chunks = records[:250], records[250:]
    h = Histograms.from_chunks(chunks, "g", "x", bins=[-1, 0, 1], weights="w", outside=outside)
    for unit, weights in zip(h.units, h.weights[:, 0], strict=True):
        own = records[records.g == unit]
        x = own.x.clip(-1, 1) if outside == "clip" else own.x
        assert_allclose(weights, np.histogram(x, [-1, 0, 1], weights=own.w)[0])


def test_equal_widths_span_the_values(records):
    h = Histograms.from_samples(records.assign(g=0), "g", "x", 7, strategy="equal_width")
    counts, edges = np.histogram(records.x, 7)
    assert_allclose(h.edges[0], edges)
    assert_array_equal(h.weights[0, 0], counts)


def test_every_reader_can_name_its_columns_and_drop_empty_units():
    expected = Histograms([[0, 5, 10]], [[[1, 2]]], ["a"], ["age"])
    long = pd.DataFrame({"u": list("aabb"), "v": "age", "lo": [0, 5] * 2, "w": [1, 2, 0, 0]})
    wide = pd.DataFrame({"u": ["a", "b"], "note": ["x", "y"], "0-5": [1, 0], "5-10": [2, 0]})
    records = pd.DataFrame({"u": list("aaab"), "age": [1, 6, 7, np.nan]})
    cells = [([1, 2], [0, 5, 10]), ([0, 0], [0, 5, 10])]
    names = {"unit": "u", "variable": "v", "lower": "lo", "upper": "hi", "weight": "w"}
    for h in (
        Histograms.from_bins(long.assign(hi=long.lo + 5), **names, drop_empty=True),
        Histograms.from_wide(wide, unit="u", variable="age", ignore=["note"], drop_empty=True),
        Histograms.from_chunks([records], "u", bins=[0, 5, 10], drop_empty=True),
        Histograms.from_histograms(cells, ["a", "b"], ["age"], drop_empty=True),
    ):
        assert h == expected


@pytest.mark.parametrize(("number", "mean"), [(1, [0.5, -0.5]), (2, [1.5, 1.5]), (3, [0.5, 0.5])])
def test_the_slides_examples_have_their_mixtures_means(number, mean):
    x, components = jhist.datasets.tclust_example(number, 100_000, random_state=0)
    assert_allclose(x.mean(axis=0), mean, atol=0.05)
    first = np.diag([1, 0.05]) if number == 3 else [[4, 1], [1, 1]]
    assert_allclose(np.cov(x[components == 0].T), first, atol=0.1)
