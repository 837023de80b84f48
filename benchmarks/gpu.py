"""Times the GPU cases, says how busy the GPU was, and checks each answer against the CPU's."""

import argparse
import os
import statistics
import sys
import tempfile
from collections import Counter
from pathlib import Path

os.environ["TQDM_DISABLE"] = "1"

import jax
from gpu_cases import CASES
from harness import timed
from traffic import counting

import jhist

REPEATS = 5


def operations(call):
    """Seconds that the GPU spent in each kind of kernel or copy, and their number."""
    seconds, count = Counter(), 0
    options = jax.profiler.ProfileOptions()
    options.python_tracer_level = 0
    with tempfile.TemporaryDirectory() as folder:
        with jax.profiler.trace(folder, profiler_options=options):
            call()
        profile = jax.profiler.ProfileData.from_file(str(next(Path(folder).rglob("*.xplane.pb"))))
        for plane in profile.planes:
            streams = [line for line in plane.lines if line.name.startswith("Stream")]
            for stream in streams if "GPU" in plane.name else ():
                for event in stream.events:
                    seconds[event.name] += event.duration_ns / 1e9
                    count += 1
    return seconds, count


def run(name, case, check):
    """Print the case's row, and return whether its answer is the CPU's."""
    data = case.make(case.n)
    with jhist.use_devices("gpu"):
        first = timed(lambda: case.call(data))
        warm = statistics.median(timed(lambda: case.call(data)).seconds for _ in range(REPEATS))
        seconds, count = operations(lambda: case.call(data))
        with counting() as traffic:
            case.call(data)
    agreed, remark = True, ""
    if check:
        with jhist.use_devices("cpu"):
            agreed, remark = case.agree(first.answer, case.call(data))
    verdict = ("" if warm <= case.target else "MISSED. ") + ("" if agreed else "DISAGREE. ")
    times = f"{first.seconds:.2g} | {warm:.3g} | {case.target:g} | {seconds.total() / warm:.0%}"
    print(
        f"| {name} | {times} | {traffic.launches.total()} | {count:,} | {verdict}{remark} |",
        flush=True,
    )
    return agreed


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="run the cases whose names contain any of these")
    parser.add_argument("--unchecked", action="store_true", help="skip the CPU, which is slow")
    arguments = parser.parse_args()
    chosen = [name for name in CASES if any(word in name for word in arguments.names or [""])]
    if not chosen:
        parser.error(f"no case matches. The cases are: {'; '.join(CASES)}")
    os.environ.setdefault("JHIST_CACHE_DIR", "off")
    jhist.show_versions()
    print(
        "\n| case | first call, s | warm, s | target, s | busy | launches | operations | answer |"
    )
    print("|---" * 8 + "|", flush=True)
    sys.exit(not all([run(name, CASES[name], not arguments.unchecked) for name in chosen]))
