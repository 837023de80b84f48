"""Records that stay in their engine, on real DuckDB and Polars over Parquet."""

import duckdb
import narwhals as nw
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from scipy.spatial.distance import pdist

import jhist
from jhist import Histograms
from jhist.histograms.readers import pushdown, resolution

N, UNITS = 120_000, 200
pytestmark = pytest.mark.parametrize(
    "scan", [duckdb.read_parquet, pl.scan_parquet], ids=["DuckDB", "Polars"]
)


@pytest.fixture(scope="module")
def records():
    rng = np.random.default_rng(0)
    key = rng.permutation(np.arange(N) % UNITS)
    return pd.DataFrame(
        {
            "shop": np.char.add("shop ", key.astype(str)),
            "side": key % 2,
            "spend": (rng.lognormal(key / UNITS, 1.2) * (rng.random(N) > 0.3)).clip(max=12),
            "tenths": rng.integers(-20, 30, N) / 10,
            "gappy": np.where(rng.random(N) < 0.2, np.nan, rng.normal(1e6, size=N)).astype(
                "float32"
            ),
            "member": rng.random(N) < 0.2,
            "wait": pd.to_timedelta(rng.integers(1, 10**7, N), "us"),
            "kind": rng.choice(["card", "cash", "Café", None], N),
            "w": rng.integers(4, size=N),
        }
    )


@pytest.fixture(scope="module")
def path(records, tmp_path_factory):
    path = tmp_path_factory.mktemp("records") / "records.parquet"
    records.to_parquet(path)
    return str(path)


@pytest.mark.parametrize("options", [{}, {"weights": "w", "bins": 20}, {"strategy": "equal_width"}])
def test_on_the_same_edges_the_result_is_the_one_in_memory(scan, path, records, options):
    columns, keys = ["spend", "tenths", "gappy", "member", "wait", "kind"], ["side", "shop"]
    table = scan(path)
    if scan is duckdb.read_parquet:  # which reads pandas's durations as numbers
        table = table.project("* REPLACE (to_microseconds(wait) AS wait)")
    h = Histograms.from_samples(table, keys, columns, **options)
    same = Histograms.from_samples(
        records, keys, bins=h, weights=options.get("weights"), outside="raise"
    )
    assert h == same and h.categories == {"kind": ("Café", "card", "cash")}
    assert_allclose(h.sample_sizes, same.sample_sizes)


def test_values_on_edges_and_beyond_them(scan, path, records):
    edges = [*np.arange(-10, 21) / 10, 2.0]
    for outside in "clip", "drop":
        options = {"columns": "tenths", "bins": edges, "outside": outside}
        assert Histograms.from_samples(scan(path), "shop", **options) == Histograms.from_samples(
            records, "shop", **options
        )
    with pytest.raises(ValueError, match="'tenths'.*outside the edges"):
        Histograms.from_samples(scan(path), "shop", "tenths", edges)
    earlier = Histograms.from_samples(
        records[:300].query("tenths.abs() < 1"), "side", ["tenths", "spend"]
    )
    wider = Histograms.from_samples(scan(path), "side", bins=earlier)
    assert_allclose(
        wider.mean(), records.groupby("side", sort=False)[["tenths", "spend"]].mean(), 0.01
    )


def test_chosen_edges_keep_distances_and_points_and_only_counts_come_back(
    scan, path, records, monkeypatch
):
    lengths, collect = [], nw.LazyFrame.collect
    monkeypatch.setattr(
        nw.LazyFrame, "collect", lambda self: lengths.append(len(found := collect(self))) or found
    )
    monkeypatch.setattr("jhist.histograms.readers.records.FEW_RECORDS", 1000)
    monkeypatch.setattr(pushdown, "_ORDERING_RECORDS", 5000)
    monkeypatch.setattr(resolution, "_MOST_RECORDS", 20_000)
    h = Histograms.from_samples(scan(path), "shop", "spend")
    assert max(lengths) < N / 3
    values = np.array([np.sort(own) for _, own in records.groupby("shop", sort=False).spend])
    errors = jhist.pairwise(h, output="condensed") / (pdist(values) / (N / UNITS) ** 0.5) - 1
    assert np.quantile(abs(errors), 0.95) < 0.05
    assert_allclose(h.cdf(0)[:, 0], (values == 0).mean(axis=1))
    assert_allclose(1 - h.cdf(12 - 1e-9)[:, 0], (values == 12).mean(axis=1), atol=1e-9)


def test_faults_far_down_the_file(scan, records, tmp_path):
    frame = records[["shop", "spend", "w"]].astype({"w": float})
    frame.loc[N - 3 :, "shop"], frame.loc[N - 9, "spend"], frame.loc[N - 20, "w"] = None, np.inf, -1
    frame.to_parquet(path := str(tmp_path / "faulty.parquet"))
    with pytest.raises(ValueError, match="infinite values"):
        Histograms.from_samples(scan(path), "shop", "spend")
    with pytest.raises(ValueError, match="weight column 'w'"):
        Histograms.from_samples(scan(path), "shop", "spend", weights="w")
    with pytest.warns(UserWarning, match="3 record"):
        h = Histograms.from_samples(scan(path), "shop", "spend", outside="drop")
    assert h.counts.sum() == N - 4
