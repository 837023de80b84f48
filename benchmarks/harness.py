"""Times jhist beside a baseline, each case in a fresh process so that first calls are real."""

import compileall
import json
import os
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass

import psutil

import jhist


@dataclass
class Case:
    """`agree(ours, theirs)` says whether the answers match, and may add a remark.

    `target` is the least baseline time over jhist's, or with no baseline the most seconds.
    `first_target` is the most seconds for the first call.
    """

    ours: Callable
    baseline: Callable | None = None
    agree: Callable | None = None
    target: float | None = None
    memory_target: float | None = None
    first_target: float | None = None


@dataclass
class Timed:
    """From a baseline that holds its own clock."""

    seconds: float
    answer: object


class NotInstalled(Exception):
    """A baseline is missing, and is skipped."""


def growth(fit, large, times, most, memory):
    """The baseline is jhist itself on a part of the input."""
    small = large[: len(large) // times]
    return Case(lambda: fit(large), lambda: fit(small), None, 1 / most, memory)


def timed(call):
    start = time.perf_counter()
    answer = call()
    return answer if isinstance(answer, Timed) else Timed(time.perf_counter() - start, answer)


def warm(call, first):
    """The median of as many repeats as fit in about three seconds."""
    runs = [timed(call).seconds]
    while sum(runs) < 3 and len(runs) < 9:
        runs.append(timed(call).seconds)
    return Timed(statistics.median(runs), first.answer)


def with_peak_memory(call):
    """The call's timing, and the most memory in GB that the process held during it."""
    process, done, seen = psutil.Process(), threading.Event(), []

    def watch():
        while not done.wait(0.005):
            seen.append(process.memory_info().rss)

    watcher = threading.Thread(target=watch, daemon=True)
    watcher.start()
    result = timed(call)
    done.set()
    watcher.join()
    return result, max([*seen, process.memory_info().rss]) / 1e9


def measure(case):
    first, peak = with_peak_memory(case.ours)
    ours = warm(case.ours, first)
    row = {"first": first.seconds, "warm": ours.seconds, "peak": peak, "target": case.target}
    row["met"] = case.target is None or ours.seconds <= case.target
    if case.baseline:
        try:
            theirs = timed(case.baseline)
        except (NotInstalled, ImportError) as missing:
            return row | {"met": True, "target": None, "remark": f"baseline skipped: {missing}"}
        theirs = warm(case.baseline, theirs) if theirs.seconds < 5 else theirs
        row |= {"baseline": theirs.seconds, "ratio": theirs.seconds / ours.seconds}
        row["met"] = case.target is None or row["ratio"] >= case.target
        if case.agree:
            agreed, row["remark"] = case.agree(ours.answer, theirs.answer)
            row["agreed"] = bool(agreed)
    row["met"] &= case.memory_target is None or peak <= case.memory_target
    if case.first_target:
        row |= {"met": first.seconds <= case.first_target, "target": case.first_target}
        row["remark"] = "the target is for the first call"
    return row


def as_line(name, row):
    ratio = f"{row['ratio']:.3g}×" if "ratio" in row else ""
    target = f"{row['target']:.3g}{'×' if ratio else ' s'}" if row["target"] else ""
    verdict = ("" if row["met"] else "MISSED. ") + ("" if row.get("agreed", True) else "DISAGREE. ")
    baseline = f"{row['baseline']:.3g}" if ratio else ""
    cells = [
        name,
        *(f"{row[key]:.3g}" for key in ("first", "again", "warm")),
        baseline,
        ratio,
        target,
    ]
    return "| " + " | ".join([*cells, f"{row['peak']:.2f}", verdict + row.get("remark", "")]) + " |"


def in_process(mode, name, programs):
    """`programs` is the folder of compiled programs."""
    command, own = [sys.executable, sys.argv[0], mode, name], {"JHIST_CACHE_DIR": programs}
    return json.loads(subprocess.check_output(command, env=os.environ | own).splitlines()[-1])


def main(cases):
    """Run the cases whose names contain any argument, or all. Fails if answers disagree."""
    if sys.argv[1:2] == ["--one"]:
        print(json.dumps(measure(cases[sys.argv[2]]())))
        return
    if sys.argv[1:2] == ["--first"]:
        print(json.dumps({"again": timed(cases[sys.argv[2]]().ours).seconds}))
        return
    # As pip does on installing, so that no first call compiles Python.
    compileall.compile_dir(jhist.__path__[0], quiet=1)
    jhist.show_versions()
    header = "case", "very first, s", "first, s", "warm, s", "baseline, s", "ratio", "target"
    print("\n|", " | ".join(header), "| peak, GB | answers |")
    print("|---" * 9 + "|", flush=True)
    agreed = True
    for name in cases:
        if not sys.argv[1:] or any(word in name for word in sys.argv[1:]):
            with tempfile.TemporaryDirectory() as programs:
                row = in_process("--one", name, programs) | in_process("--first", name, programs)
            agreed &= row.get("agreed", True)
            print(as_line(name, row), flush=True)
    sys.exit(not agreed)
