"""Launches and bytes fetched under a GPU's settings, for every call that a GPU is timed on."""

import numpy as np
import pytest
from gpu_cases import SMALL_CASES
from traffic import counting, gpu_settings

import jhist
from jhist.trimmed.base import TrimmedEstimator
from jhist.trimmed.search import effort
from jhist.trimmed.search.solver import Settings

# How long a fit takes to converge, and how many cuts are tied, depends on the data.
SPARE_LAUNCHES, SPARE_BYTES = 30, 4096


def measure(make, call, n):
    """Launches, and the bytes fetched beyond the result."""
    data = make(n)
    with gpu_settings(), counting() as traffic:
        result = call(data)
    return traffic.launches, traffic.fetched - sum(np.asarray(part).nbytes for part in result)


@pytest.mark.filterwarnings("ignore:The fit had not converged")
@pytest.mark.parametrize("name", SMALL_CASES)
@pytest.mark.slow
def test_ten_times_the_units_take_no_more_launches_and_fetch_only_their_result(name, monkeypatch):
    # Two rounds and a few steps keep a GPU's search short on a CPU.
    monkeypatch.setattr(effort, "_MOST_PATIENCES", 1)
    monkeypatch.setattr(TrimmedEstimator, "settings", lambda self: Settings(max_iter=3))
    make, call, *_, n, _ = SMALL_CASES[name]
    (few, extra), (many, more) = (measure(make, call, size) for size in (n, 10 * n))
    assert many.total() <= few.total() + SPARE_LAUNCHES
    assert many["play_round"] <= 2 and many["_tile"] <= few["_tile"]
    # Less than one byte for each further unit.
    assert more - extra < 9 * n + SPARE_BYTES


def test_a_gpu_searches_wider():
    family = jhist.kernels.Model().family
    for n, p, k, cells in (500, 2, 3, 1), (10**6, 10, 5, 2), (20_000, 64, 4, 2), (2000, 2, 5, 35):
        options = n, min(n, 4096), p, k, family, cells
        on_cpu = effort.effort_for(*options)
        with gpu_settings():
            on_gpu = effort.effort_for(*options)
        assert on_gpu.width > on_cpu.width
        assert on_gpu.width * on_gpu.patience >= 2 * on_cpu.width * on_cpu.patience
