"""Every CPU benchmark. Arguments select cases by name: `python benchmarks/cpu.py pairwise`."""

import harness
import histogram_cases
import parquet_cases
import trimmed_cases

import jhist

with jhist.use_devices("cpu"):
    harness.main(trimmed_cases.CASES | histogram_cases.CASES | parquet_cases.CASES)
