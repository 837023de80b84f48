"""`from_samples` on a Parquet file that is too large for memory, through DuckDB and lazy Polars."""

import tempfile
from functools import partial
from pathlib import Path

import numpy as np
from harness import Case

import jhist

RECORDS, UNITS, GROUP_ROWS, VARIABLES = 10**8, 10_000, 10**6, ["spend", "age"]
FILE = Path(tempfile.gettempdir()) / f"jhist-records-{RECORDS}.parquet"


def written():
    """The file is kept for the next run."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    if not FILE.exists():
        rng, partial_file = np.random.default_rng(0), FILE.with_suffix(".part")
        schema = pa.schema({"key": pa.int32()} | dict.fromkeys(VARIABLES, pa.float32()))
        with pq.ParquetWriter(partial_file, schema) as writer:
            for _ in range(RECORDS // GROUP_ROWS):
                key = rng.integers(UNITS, size=GROUP_ROWS)
                values = rng.lognormal(key % 97 / 97), rng.normal(30 + key % 31, 12)
                writer.write_table(pa.table([key, *values], schema.names).cast(schema, safe=False))
        partial_file.rename(FILE)
    return str(FILE)


def searching(name, edges, first=0):
    """SQL for a value's bin among the inner edges. DuckDB has no function for that."""
    if not edges:
        return str(first)
    half = len(edges) // 2
    sides = (
        searching(name, edges[:half], first),
        searching(name, edges[half + 1 :], first + half + 1),
    )
    return (
        f"CASE WHEN {name}::DOUBLE < '{edges[half]!r}'::DOUBLE THEN {sides[0]} ELSE {sides[1]} END"
    )


def in_duckdb(table, name, edges):
    counted = table.aggregate(f"key, {searching(name, edges)} AS bin, count(*) AS n")
    return counted.fetchnumpy().values()


def in_polars(table, name, edges):
    import polars as pl

    bins = pl.lit(pl.Series(edges)).search_sorted(pl.col(name).cast(pl.Float64), "right")
    counted = table.group_by("key", bin=bins).len().collect(engine="streaming")
    return [column.to_numpy() for column in counted]


def pushed_down(engine):
    import duckdb
    import polars as pl

    scan, count = {
        "DuckDB": (duckdb.read_parquet, in_duckdb),
        "Polars": (pl.scan_parquet, in_polars),
    }[engine]
    table, edges = scan(written()), []

    def ours():
        h = jhist.Histograms.from_samples(table, "key")
        edges[:] = [np.unique(row)[1:-1].tolist() for row in h.edges]
        return h

    def agree(h, answers):
        counts = np.zeros_like(h.weights)
        for j, (key, bins, n) in enumerate(answers):
            counts[key, j, bins] = n
        return np.array_equal(
            counts[h.units.astype(int)], h.weights
        ), f"same counts, {h.n_bins} bins"

    return Case(ours, lambda: list(map(partial(count, table), VARIABLES, edges)), agree, 0.4, 2)


CASES = {
    f"from_samples 100,000,000 × 2 in {engine}": partial(pushed_down, engine)
    for engine in ("DuckDB", "Polars")
}
