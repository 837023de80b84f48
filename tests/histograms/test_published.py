"""Totals, indexes, densities and names, as real tables have them."""

import datetime
import io
import unicodedata

import boost_histogram as bh
import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose

import jhist
from jhist import Histograms

CLEAN = "area,0-4,5-9\nElm,80,120\nOak,10,30\nAsh,5,0\n"


def csv(text, **options):
    return pd.read_csv(io.StringIO(text), **options)


@pytest.mark.parametrize(
    "text",
    [
        CLEAN + "Total,95,150\n",
        CLEAN + " GRAND TOTAL: ,950,1500\n",
        CLEAN + "All,95,150\n,,\n",
        "area,Total:,0-4,5-9\nElm,200,80,120\nOak,41,10,30\nAsh,5,5,0\n",
        "area,0-4,5-9,Razem\nElm,80,120,200\nOak,10,30,40\nAsh,5,0,5\n",
        ",area,0-4,5-9,\n0,Elm,80,120,\n1,Oak,10,30,\n2,Ash,5,0,\n",
        ",0-4,5-9\nElm,80,120\nOak,10,30\nAsh,5,0\n",
    ],
)
@pytest.mark.parametrize("read", [csv, lambda text: pl.read_csv(text.encode())])
def test_totals_and_indexes_are_neither_units_nor_bins(text, read):
    assert Histograms.from_wide(read(text)) == Histograms.from_wide(csv(CLEAN))


def test_what_is_not_plainly_a_total():
    assert len(Histograms.from_wide(csv(CLEAN + "ALL,1,2\n"))) == 4
    with pytest.warns(UserWarning, match="'Woods'.*sum of the others"):
        assert len(Histograms.from_wide(csv(CLEAN + "Woods,95,151\nYew,0,1\n"))) == 4
    shares = csv("area,Total,0-4,5-9\nElm,1234,40,60\nOak,77,25,75\n")
    assert Histograms.from_wide(shares).counts.tolist() == [[100], [100]]
    unknown = csv("area,0-4,5-9,not stated,Total\nElm,10,20,15,45\n")
    assert Histograms.from_wide(unknown, ignore="not stated").counts.item() == 30
    answers = pd.DataFrame({"All": [5, 1], "Some": [2, 1], "None": [1, 4]}, index=["a", "b"])
    assert Histograms.from_crosstab(answers).categories == {"value": ("All", "Some", "None")}
    margins = pd.crosstab([*"aabb"], [*"xyxx"], margins=True, normalize="index")
    assert Histograms.from_crosstab(margins).units.tolist() == ["a", "b"]
    numbered = pl.DataFrame({"u": [101, 102], "p": [1, 2], "q": [3, 4]})
    with pytest.raises(ValueError, match="unit='u' or unit=\\[\\]"):
        Histograms.from_crosstab(numbered)
    assert Histograms.from_crosstab(numbered, unit=[]).n_bins == 3


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("area,Total,0-4,5-9\nElm,3.500,900,2.600\n", "'Elm'.*902.6.*'Total' is 3.5"),
        ("area,0-4,5-9\nElm,7,1\nOak,n.a.,1\n", "'0-4'.*row 1 is 'n.a.'"),
        ("area,0-4,5-9\nElm,7,1\nOak,3,\n", "'Oak', column '5-9'"),
        ("area,1,2\nElm,7,1\nElm ,3,1\n", "'Elm' is listed twice"),
        ("area,code,0-4\nElm,E1,1\n", "'area', 'code'.*unit="),
    ],
)
def test_errors_point_at_the_cell(text, cause):
    with pytest.raises(ValueError, match=cause):
        Histograms.from_wide(csv(text))


def test_a_long_table_with_labels_or_one_variable():
    wide = Histograms.from_wide(csv(CLEAN))
    long = csv(CLEAN + "Total,95,150\n").assign(Total=lambda f: f["0-4"] + f["5-9"])
    long = long.melt("area", var_name="age", value_name="n").query("n > 0")
    assert Histograms.from_bins(long, unit="area", bin="age", weight="n") == wide
    ends = wide.to_frame().drop(columns="variable")
    assert Histograms.from_bins(ends) == wide
    assert Histograms.from_bins(ends, variable="age").variables.tolist() == ["age"]
    assert Histograms.from_bins(pd.concat([wide.to_frame(), csv("unit,weight\nTotal,245")])) == wide
    short = ends.assign(upper=ends.upper - 1)
    assert Histograms.from_bins(short) == wide
    assert Histograms.from_bins(short, inclusive=False).edges.tolist() == [[0, 4, 5, 9]]
    own = pd.DataFrame(
        {
            "unit": [*"aab"],
            "bin": pd.IntervalIndex.from_tuples([(0, 2), (2, 4), (1, 9)]),
            "weight": 1,
        }
    )
    assert Histograms.from_bins(own).mean().tolist() == [[2], [5]]
    scraped = pd.DataFrame({"unit": "web", "le": ["+Inf", "0.5", "1.125"], "weight": [10, 6, 10]})
    assert Histograms.from_bins(scraped).weights.tolist() == [[[6, 4]]]
    with pytest.raises(ValueError, match="'web'.*'\\+Inf' is listed twice"):
        Histograms.from_bins(pd.concat([scraped, scraped[:1]]))


@pytest.mark.parametrize("rounded", [np.float64, np.float32, lambda x: np.round(x, 3)])
def test_rounding_is_never_an_overlap(rounded):
    centres = np.arange(-30, 30) / 3 + 1 / 6
    ends = {"lower": rounded(centres) - rounded(1 / 6), "upper": rounded(centres) + rounded(1 / 6)}
    h = Histograms.from_bins(pd.DataFrame(ends).assign(unit="a", weight=1))
    assert_allclose([h.mean().item(), h.std().item()], [0, 20 / 12**0.5], atol=1e-3)


@pytest.mark.parametrize("rounded", [np.float64, np.float32, lambda x: np.round(x, 2)])
def test_densities_are_recognised_and_taken_on_request(rounded):
    edges, masses = np.array([0, 1, 4, 10]), np.array([0.5, 0.3, 0.2])
    densities = rounded(masses / np.diff(edges))
    frame = pd.DataFrame(
        {"unit": "a", "lower": edges[:-1], "upper": edges[1:], "weight": densities}
    )
    for read in (
        lambda **options: Histograms.from_histograms([(densities, edges)], **options),
        lambda **options: Histograms.from_bins(frame, **options),
        lambda **options: Histograms.from_wide(
            pd.DataFrame([densities], columns=["0-1", "1-4", "4-10"]), **options
        ),
    ):
        with pytest.raises(ValueError, match="densities.*density=True"):
            read()
        assert_allclose(read(density=True).masses[0, 0], masses, atol=0.02)
        assert_allclose(read(density=False).weights[0, 0], densities)
    assert_allclose(Histograms.from_histograms([(masses, edges / 3)]).masses[0, 0], masses)


def test_discrete_axes_are_points_or_categories():
    def read(axis, *samples):
        return Histograms.from_histograms([bh.Histogram(axis).fill(own) for own in samples])

    assert read(bh.axis.Integer(0, 20), [13, 13]).mean().item() == 13
    assert read(bh.axis.IntCategory([211, 11, 13]), [13, 13], [11, 211]).mean().tolist() == [
        [13],
        [111],
    ]
    assert read(bh.axis.Boolean(), [True, False, True, True]).mean().item() == 0.75
    grown = read(bh.axis.StrCategory([], growth=True), ["b", "a", "a"], ["c", "a"])
    assert_allclose(grown.shares(0)[["a", "b", "c"]], [[2 / 3, 1 / 3, 0], [0.5, 0, 0.5]])


def test_records_as_they_are_saved():
    names = [unicodedata.normalize(form, "Zürich") for form in ("NFC", "NFD")]
    text = f",town,x,\n0,{names[0]},1,\n5,{names[1]}\xa0,3,\n7,Bern,9,\n8,Total,13,\n"
    h = Histograms.from_samples(csv(text), "town")
    assert h.units.tolist() == [names[0], "Bern"] and h.mean().tolist() == [[2], [9]]
    assert h.select(names[1]).units.tolist() == names[:1]
    assert len(Histograms.from_samples(csv("town,x\nElm,1\nＥｌｍ,2\n"), "town")) == 1
    with pytest.raises(ValueError, match="'x'.*row 1 is '1,200'"):
        Histograms.from_samples(csv('town,x,y\na,7,1\na,"1,200",2\na,9,3\n'), "town")
    with pytest.raises(ValueError, match="';' as its separator"):
        Histograms.from_samples(csv("town;x\na;1\n"), "town")
    with pytest.raises(ValueError, match="'Unnamed: 0' is a saved index"):
        jhist.TClust().fit(csv(pd.DataFrame(np.eye(5)).to_csv()))


INSTANTS = pd.to_datetime([1_700_000_000_000_000_001, 1_700_000_000_000_000_002]).tolist()
KEYS = {
    "string_view": (pa.string_view(), ["b", "a"]),
    "large_string": (pa.large_string(), ["b", "a"]),
    "dictionary": (pa.dictionary(pa.int8(), pa.string()), ["b", "a"]),
    "dictionary of numbers": (pa.dictionary(pa.int8(), pa.int64()), [7, 3]),
    "uint64": (pa.uint64(), [2**64 - 1, 2**64 - 2]),
    "uint8": (pa.uint8(), [255, 0]),
    "int8": (pa.int8(), [127, -128]),
    "nanoseconds": (pa.timestamp("ns"), INSTANTS),
    "date": (pa.date32(), [datetime.date(2020, 1, 2), datetime.date(2020, 1, 1)]),
}


@pytest.mark.parametrize("name", KEYS)
@pytest.mark.parametrize(
    "kind", [pa.table, pl.from_arrow, lambda t: t.to_pandas(types_mapper=pd.ArrowDtype)]
)
@pytest.mark.parametrize("gap", [[], [None]])
def test_keys_keep_their_values_and_types(name, kind, gap):
    dtype, keys = KEYS[name]
    column = pa.array(keys * 2 + gap, dtype)
    table = kind(pa.table({"key": column, "x": [1.0, 2, 3, 4, *gap]}))
    h = Histograms.from_samples(table, "key")
    assert h.units.tolist() == keys and [*map(type, h.units)] == [*map(type, keys)]
    assert h.mean().tolist() == [[2], [3]]
    assert Histograms.from_bins(h.to_frame()) == h


def test_describe_and_labelled_statistics():
    h = Histograms.from_wide(csv(CLEAN), variable="age")
    assert h.describe().loc["Ash", "age"].to_dict() == pytest.approx(
        {"count": 5, "mean": 2.5, "std": 5 / 12**0.5, "min": 0, "max": 5}
        | {f"p{level}": level / 20 for level in (5, 25, 50, 75, 95)}
    )
    assert h.mean("frame").age.to_dict() == {"Elm": 5.5, "Oak": 6.25, "Ash": 2.5}
    assert h.quantile([0.5, 0.999], "frame").columns.tolist() == ["age:p50", "age:p99.9"]
    records = pl.DataFrame({"g": [*"aab"], "x": [1, 3, 5], "c": [*"uuv"]})
    mixed = Histograms.from_samples(records, "g", ["x", "c"])
    assert mixed.describe([]).select("unit", "variable", "top").rows()[1::2] == [
        ("a", "c", "u"),
        ("b", "c", "v"),
    ]
    assert mixed.std("frame").select("unit", "x").rows() == [("a", 1), ("b", 0)]


def as_long(wide):
    return wide.rename_axis("unit").reset_index().melt("unit", var_name="bin", value_name="weight")


@pytest.mark.filterwarnings("ignore:Left out 'UK'")
@pytest.mark.parametrize(
    ("rows", "kept"),
    [
        ({"AML": [20, 30, 50], "ALL": [10, 10, 80], "CLL": [90, 5, 5]}, 3),
        ({"AML": [20, 30, 50], "CLL": [90, 5, 5], "ALL": [10, 10, 80]}, 3),
        ({"Shell": [10, 20, 30], "BP": [1, 2, 3], "Total": [5, 7, 9]}, 3),
        ({"a": [100, 20, 0], "b": [1, 200, 0], "Total population": [101, 221, 0]}, 2),
        ({"a": [1, 2, 0], "b": [4, 2, 0], "c": [1, 5, 0], "UK": [6, 9, 0], "Total": [6, 9, 0]}, 3),
    ],
)
def test_a_name_alone_does_not_make_a_total(rows, kept):
    table = pd.DataFrame.from_dict(rows, "index", columns=["0-4", "5-9", "10-14"])
    for h in (Histograms.from_wide(table), Histograms.from_bins(as_long(table))):
        assert h.units.tolist() == list(rows)[:kept]


def test_margins_are_told_from_categories_by_their_numbers():
    def categories(table):
        return Histograms.from_crosstab(pd.DataFrame(table, index=["a", "b"])).categories["value"]

    assert categories({"Yes": [30, 60], "No": [70, 40], "Total": [55, 80]}) == ("Yes", "No")
    assert len(categories({"Not at all": [30, 50], "A little": [3, 4], "A lot": [20, 30]})) == 3
    records = [*"aabbbc"], [*"xyxxyy"]
    with pytest.warns(UserWarning, match="合計"):
        h = Histograms.from_crosstab(pd.crosstab(*records, margins=True, margins_name="合計"))
    assert h == Histograms.from_crosstab(pd.crosstab(*records))
    with pytest.raises(ValueError, match="Normalise by rows"):
        Histograms.from_crosstab(pd.crosstab(*records, margins=True, normalize="columns"))


def test_labels_in_a_long_table_take_every_option():
    table = pd.DataFrame({"unit": "a", "bin": ["5-9", "0-4", "unknown"], "weight": [3, 1, 8]})
    h = Histograms.from_bins(table.assign(sample_size=500), ignore="Unknown", inclusive=False)
    assert h.edges.ravel().tolist() == [0, 4, 5, 9] and h.sample_sizes.item() == 500
    words = pd.DataFrame(
        {"unit": [*"aabb"], "bin": ["high", "low", "low", "high"], "weight": [1, 0, 1, 0]}
    )
    with pytest.raises(ValueError, match="different orders"):
        Histograms.from_bins(words, edges=[0, 2, 4])
    words["bin"] = pd.Categorical(words["bin"], ["low", "high"], ordered=True)
    assert Histograms.from_bins(words, edges=[0, 2, 4]).mean().ravel().tolist() == [3, 1]
    narrow = pd.DataFrame(
        {"unit": "a", "lower": [10, 15, 20], "upper": [14.9, 19.9, 24.9], "weight": 1}
    )
    assert Histograms.from_bins(narrow.astype({"upper": "float32"})).mean().item() == 17.5


def test_units_may_each_have_their_own_labels():
    ages = pd.DataFrame({"unit": [*"aabb"], "bin": ["0-4", "5-9", "0-1", "2-9"], "weight": 1})
    assert Histograms.from_bins(ages).mean().ravel().tolist() == [5, 3.5]
    buckets = pd.DataFrame({"unit": [*"aabb"], "le": [1, 2, 2, 4], "weight": [1, 2, 1, 2]})
    assert Histograms.from_bins(buckets).mean().ravel().tolist() == [1, 2]


def test_rare_types_and_a_column_that_begins_empty():
    rows = duckdb.sql(
        "select ('00000000-0000-0000-0000-00000000000' || (range % 4))::uuid k, sin(range) x, "
        "range + 2305843009213693953 big, if(range > 70000, 'late', null) note from range(72000)"
    )
    h = Histograms.from_samples(rows, by="k", columns=["x", "big", "note"])
    assert h.counts.sum(axis=0).tolist() == [72000, 72000, 1999]
