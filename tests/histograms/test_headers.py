"""Headers as offices and monitoring systems write them."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from jhist import Histograms


def wide(headers, counts=None, **options):
    headers = headers.split("|") if isinstance(headers, str) else headers
    rows = np.atleast_2d(np.resize([7, 3, 9], len(headers)) if counts is None else counts)
    return Histograms.from_wide(pd.DataFrame(rows, columns=headers), **options)


def bins_of(h):
    return [end for ends in h.headers["value"].values() for end in ends]


AGES = [
    "under 15|15-64|65+",
    "Y_LT15|Y15-64|Y_GE65",
    "Y_LE14|Y15-64|Y_GT64",
    "unter 15 Jahre|15 bis unter 65 Jahre|65 Jahre und älter",
    "bis 14|15 bis 64 Jahre|ab 65",
    "Moins de 15 ans|De 15 à 64 ans|65 ans ou plus",
    "Menos de 15 años|De 15 a 64 años|65 y más años",
    "fino a 14 anni|da 15 a 64 anni|65 anni e oltre",
    "0 tot 15 jaar|15 tot 65 jaar|65 jaar of ouder",
    "до 15 лет|15–64 года|65 лет и старше",
    "15歳未満|15～64歳|65歳以上",
    "-14|15-64|65-",
    "age_0_14|age_15_64|age_65_plus",
    "Aged 14 years and under|Aged 15 to 64 years|Aged 65 years and over",
    "2021 Census: 0-14|2021 Census: 15-64|2021 Census: 65+",
    "0-14 (2021)|15-64 (2021)|65+ (2021)",
    "|".join(f"B01001 Estimate!!Total:!!{end}" for end in ("Under 15", "15 to 64", "65 and up")),
    "(-Inf,15)|[15,65)|[65, Inf)",
    "[0;15[|[15;65[|[65;100]",
    "from 0 to 14|from 15 to 64|from 65",
    "<=14|15..64|>=65",
    " 00 – 14 |15\xa0–\xa064|65 AND OVER",
    "under 15 m2|15 to 64 m2|65 m2 or more",
    "< 15 °C|15 °C – 65 °C|> 65 °C",
    "M_LT15|M15-64|M_GE65",
    "0-|15-|65-",
    "age0_14|age15_64|age65_",
    "<15|15-65|65<",
    "no more than 14|15-64|not less than 65",
    "0-14|15-64|65+ [1]",
    "PM2.5 0-15|PM2.5 15-65|PM2.5 >65",
]


@pytest.mark.parametrize("headers", AGES)
def test_one_set_of_bins_in_many_spellings(headers):
    h = wide(headers, lower=0, upper=100)
    assert h.edges.tolist() == [[0, 15, 65, 100]] and h.weights.tolist() == [[[7, 3, 9]]]
    backwards = wide(headers.split("|")[::-1], [9, 3, 7], lower=0, upper=100)
    assert backwards == h


@pytest.mark.parametrize(
    ("headers", "options", "edges"),
    [
        ("<$10k|$10-25k|25k to 1m", {"lower": 0}, [0, 1e4, 25e3, 1e6]),
        ("500-1k|1k-2.5k", {}, [500, 1000, 2500]),
        ("10k-14k|15k-19k", {}, [1e4, 15e3, 2e4]),
        ("1-2 km|2-5 km", {}, [1, 2, 5]),
        ("0-5m|5-10m", {}, [0, 5, 10]),
        ("$1 million to $2 million|$2 million or more", {"upper": 5e6}, [1e6, 2e6, 5e6]),
        ("$1,000 to $1,999|$2,000 to $4,999", {}, [1000, 2000, 5000]),
        ("500 - 999|1.000 - 1.999|2.000 - 2.999", {}, [500, 1000, 2000, 3000]),
        ("1.000 - 1.999|2.000 - 2.999", {"decimal": ","}, [1000, 2000, 3000]),
        ("1.000 - 1.999|2.000 - 2.999", {"decimal": "."}, [1, 2, 3]),
        ("1 000 à 9 999 €|10 000 à 19 999 €", {}, [1e3, 1e4, 2e4]),
        ("1'000-4'999|5'000-9'999", {}, [1e3, 5e3, 1e4]),
        ("50,000-99,999|1,00,000-1,99,999", {}, [5e4, 1e5, 2e5]),
        ("0,25-0,5|0,5-1,25", {}, [0.25, 0.5, 1.25]),
        ("0,125-0,250|0,250-0,500", {}, [0.125, 0.25, 0.5]),
        ("1.000,5-2.000,5|2.000,5-3.000", {}, [1000.5, 2000.5, 3000]),
        ("(100,200]|(200,300]", {}, [100, 200, 300]),
        ("(1e+03,2e+03]|(2e+03,1e+04]", {}, [1e3, 2e3, 1e4]),
        ("[0,5; 1,5)|[1,5; 2)", {}, [0.5, 1.5, 2]),
        ("-10--5|−5 – 0|0 to +5", {}, [-10, -5, 0, 5]),
        ("-10 bis -5 °C|-5 bis 0 °C", {}, [-10, -5, 0]),
        ("-$200 to -$100|-$100 to $0", {}, [-200, -100, 0]),
        (">2 mm|2-0.5 mm|0.5-0.063 mm|<0.063 mm", {"lower": 0, "upper": 8}, [0, 0.063, 0.5, 2, 8]),
        ("0-4|5-9|10-14.9|15+", {"upper": 20}, [0, 5, 10, 15, 20]),
        ("M_LT1|M1-2|M3-5|M6-11", {"lower": 0}, [0, 1, 3, 6, 12]),
        ("KM0-1|KM2-4", {}, [0, 2, 5]),
        ("$250M-$1B|$1B-$5B", {}, [25e7, 1e9, 5e9]),
        ("500 Tsd. bis 1 Mio.|1 Mio. bis 1 Mrd.", {}, [5e5, 1e6, 1e9]),
        ("1900-09|1910-19", {}, [1900, 1910, 1920]),
        ("minus 10 to minus 5|minus 5 to 0", {}, [-10, -5, 0]),
        ("0|5|10|15+", {"values": "ages", "upper": 30}, [0, 5, 10, 15, 30]),
        ("0|5|10", {"values": "ages"}, [0, 5, 10, 15]),
        ("<5|5-9|10+", {"edges": {"<5": (0, 5), "10+": (10, 20)}}, [0, 5, 10, 20]),
        ("None|Some|All", {"edges": {"None": (0, 1), "Some": (1, 2), "All": (2, 3)}}, [0, 1, 2, 3]),
        (
            "unter 500 €|500 bis unter 1.000 €|1.000 bis unter 1.500 €|1.500 € und mehr",
            {"lower": 0, "upper": 9000},
            [0, 500, 1000, 1500, 9000],
        ),
        ("0-0.9|1-1.9", {}, [0, 1, 2]),
        ("0|1-4|5-9", {}, [0, 1, 5, 10]),
        ("under 1|1 year|2 years|3 years and over", {"lower": 0, "upper": 9}, [0, 1, 2, 3, 9]),
        ("1|2|3+", {"values": "ages", "upper": 9}, [1, 2, 3, 9]),
        ("1|2|3", {"values": "ages"}, [1, 2, 3, 4]),
        ("<5|<10|<20", {"lower": 0}, [0, 5, 10, 20]),
        ("small|medium|large", {"edges": [0, 1, 5, 20]}, [0, 1, 5, 20]),
        ("coarse|fine", {"edges": [4, 2, 1]}, [1, 2, 4]),
        ("none to speak of|5-9|10-14", {"edges": {"none to speak of": (0, 5)}}, [0, 5, 10, 15]),
    ],
)
def test_numbers_in_other_forms(headers, options, edges):
    assert_allclose(wide(headers, **options).edges[0], edges)


@pytest.mark.parametrize(
    ("headers", "options", "bins"),
    [
        ("1 person|2 people|3 people", {}, [1, 1, 2, 2, 3, 3]),
        ("1 Stern|2 Sterne", {}, [1, 1, 2, 2]),
        ("0|0.1|0.2", {}, [0, 0, 0.1, 0.1, 0.2, 0.2]),
        ([0.125, 1.125, 2], {}, [0.125, 0.125, 1.125, 1.125, 2, 2]),
        ("1|2|3+", {"values": "counts", "upper": 5}, [1, 1, 2, 2, 3, 5]),
        ("1|2|3-4|more than 4", {"values": "counts", "upper": 5}, [1, 1, 2, 2, 3, 4, 5, 5]),
        (
            "1 Person|2 Personen|3 und mehr Personen",
            {"values": "counts", "upper": 3},
            [1, 1, 2, 2, 3, 3],
        ),
        ("1 Very poor|2 Fair|3 Very good", {}, [1, 1, 2, 2, 3, 3]),
        ("1 (least deprived)|2|3 (most deprived)", {}, [1, 1, 2, 2, 3, 3]),
        ("0|0-5|5-10", {}, [0, 0, 0, 5, 5, 10]),
        ("0-4|5-9|20-24", {}, [0, 5, 5, 10, 20, 25]),
    ],
)
def test_single_values_and_gaps(headers, options, bins):
    assert bins_of(wide(headers, **options)) == bins


@pytest.mark.parametrize(
    ("headers", "cause"),
    [
        ("1.000 - 1.999|2.000 - 4.999", "decimal=','"),
        ("1|2|3+", "values='counts'"),
        ("0|1|2|3-4", "values='counts'"),
        ("bin_1|bin_2|bin_3", "only number the bins"),
        ("B19001_002E|B19001_003E", "only number the bins"),
        ("X0.4|X5.9|X10.14", "range or a decimal"),
        ("0-4|5-9|1999", "'1999' is a single number"),
        ("0-4|9-May|10-14|15-19", "'9-May'"),
        ("0-4|5-9|14-10", "'14-10' is reversed"),
        ("0-9|5-14", "'0-9' and '5-14' overlap"),
        ("0-4|0-9|0-14", "overlap"),
        ("0-1 hours|2-3 days", "units of time"),
        ("0-4|5-9|0-4.1|5-9.1", "'0-4' stands twice"),
        ("1|2|1.1|2.1", "'1' stands twice"),
        ("10ms|250ms|1s|5s", "mix the units"),
        ("2 mm|1 mm|500 µm", "mix the units"),
        ("500ms-1s|1s-2s", "mix the units"),
        ("3 mois|6 mois|1 an|2 ans", "out of order"),
        ("10-50 lakh|50-99 lakh|1 crore y más", "out of order"),
        ("Under 20|20s|30s|40+", "values='ages'"),
        ("1 room|2 or 3 rooms|4 or 5 rooms", "values='counts'"),
        ("1-1½|1½-2", "Cannot read the numbers"),
        ("10²-10³|10³-10⁴", "Cannot read the numbers"),
        ("0-4-9|10-14", "'0-4-9' as one bin"),
        ("0-4|5-9|unknown", "unknown.*ignore="),
    ],
)
def test_what_is_in_doubt_is_refused_with_the_way_out(headers, cause):
    with pytest.raises(ValueError, match=cause):
        wide(headers, lower=0, upper=5000)


def test_cumulative_buckets():
    plain = wide("0-0.5|0.5-1|1-2.5", [[6, 3, 1], [0, 0, 4]])
    running = [[6, 9, 10, 10], [0, 0, 4, 4]]
    assert wide("0.5|1|2.5|+Inf", running) == plain
    assert wide([0.5, 1, 2.5, np.inf], running) == plain
    assert wide("0.5|1|2.5|+Inf", running, ignore="+Inf") == plain
    assert wide([f'http2_bucket{{le="{le}"}}' for le in (0.5, 1.0, 2.5, "+Inf")], running) == plain
    assert wide("≤0.5|≤1|≤2.5", np.array(running)[:, :3], cumulative=True) == plain
    assert wide("0+|0.5+|1+", [[10, 4, 1], [4, 4, 4]], cumulative=True, upper=2.5) == plain
    for edges in ({"+Inf": (2.5, 3)}, [0, 0.5, 1, 2.5, 3]):
        assert wide("0.5|1|2.5|+Inf", running, edges=edges).mean().tolist() == plain.mean().tolist()
    assert wide("1|+Inf", [3, 4], upper=9).mean().item() == (3 * 0.5 + 5) / 4
    for headers, counts, cause in (
        ("1|+Inf", [3, 4], "'\\+Inf' has an open end.*upper="),
        ("1|2|+Inf", [3, 2, 4], "fall at '2'.*cumulative=False"),
        ("<1|<2|<4", [3, 5, 9], "running totals"),
        ("0.5|1|2", [20, 70, 100], "running totals"),
    ):
        with pytest.raises(ValueError, match=cause):
            wide(headers, counts, lower=0)
    assert wide("1|2|3", [1, 5, 20]).mean().item() == 71 / 26


def test_the_printed_table_shows_how_headers_were_read():
    h = wide("<$5k|$5-15k", lower=0)
    assert "'<$5k' → [0, 5000); '$5-15k' → [5000, 15000)" in repr(h[0])
    assert "&lt;<span>$</span>5k" in h._repr_html_()
    assert "Headers" not in repr(h.transform("log1p"))
    assert "… 76 more" in repr(wide([f"{age}-{age + 1}" for age in range(100)]))
