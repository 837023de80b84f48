"""The share of each GPU case's warm time that is spent outside XLA, with a GPU's settings on a CPU.

The inputs are the larger ones of tests/device/test_traffic.py. Arguments select cases by name.
"""

import sys
import time
from unittest import mock

import jax
from gpu_cases import SMALL_CASES
from harness import timed
from traffic import gpu_settings

import jhist
from jhist._device import programs

MOST = 0.1


def seconds_in_and_out(call):
    inside, launch = [], programs.Program.launch

    def waited_for(*args, **kwargs):
        start = time.perf_counter()
        result = jax.block_until_ready(launch(*args, **kwargs))
        inside.append(time.perf_counter() - start)
        return result

    with mock.patch.object(programs.Program, "launch", waited_for):
        total = timed(call).seconds
    return sum(inside), total - sum(inside)


print("| case | n | in XLA, s | outside, s | share |\n" + "|---" * 5 + "|")
for name, case in SMALL_CASES.items():
    if not sys.argv[1:] or any(word in name for word in sys.argv[1:]):
        data = case.make(n := 10 * case.small)
        with jhist.use_devices("cpu"), gpu_settings():
            case.call(data)
            inside, outside = seconds_in_and_out(lambda: case.call(data))  # noqa: B023
        share = outside / (inside + outside)
        verdict = f"{share:.1%}" + (" MISSED" if share > MOST else "")
        print(f"| {name} | {n:,} | {inside:.3g} | {outside:.2g} | {verdict} |", flush=True)
