"""Memory and mappings of one process, as it meets ever new shapes: `long_run.py [shapes]`."""

import os
import sys
import time

import numpy as np
import psutil

import jhist

os.environ["JHIST_CACHE_DIR"] = "off"
SHAPES, REPORTS = int(sys.argv[1]) if sys.argv[1:] else 2000, 10
SHAPES_PER_FIT = 50  # a fit compiles for as long as dozens of matrices
process, rng, start = psutil.Process(), np.random.default_rng(0), time.monotonic()
print("| shapes | seconds | memory, MB | mappings |\n|---|---|---|---|")
for shape in range(1, SHAPES + 1):
    variables, bins = (1 + part for part in divmod(shape, 50))
    h = jhist.Histograms(
        np.tile(np.arange(bins + 1), (variables, 1)), rng.random((9, variables, bins))
    )
    if shape % SHAPES_PER_FIT:
        jhist.pairwise(h, metric="total_variation")
    else:
        k, columns = divmod(shape // SHAPES_PER_FIT, 10)
        jhist.TClust(2 + 2 * k, random_state=0).fit(rng.normal(size=(120, 1 + columns)))
    if shape % (SHAPES // REPORTS) == 0:
        seconds, memory = time.monotonic() - start, process.memory_info().rss // 10**6
        mappings = len(process.memory_maps(grouped=False))
        print(f"| {shape} | {seconds:.0f} | {memory} | {mappings} |", flush=True)
