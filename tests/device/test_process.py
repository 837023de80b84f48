import io
import os
import stat
import subprocess
import sys
import time
from pathlib import Path

import jax
import numpy as np
import pytest

import jhist
from jhist._device import live, memory, programs, progress, threads


def run(script, **environment):
    return subprocess.check_output(
        [sys.executable, "-c", script], env=os.environ | environment, text=True
    )


def test_importing_loads_little_starts_no_device_and_sets_nothing():
    script = """
import sys, jax
before = dict(jax.config.values)
import jhist
from jax._src import xla_bridge
print(xla_bridge.backends_are_initialized())
print(all(jax.config.values[name] == value for name, value in before.items()))
jhist.pairwise(jax.numpy.eye(2))
print({"matplotlib", "optax", "pandas", "sklearn", "tqdm"} & set(sys.modules))
print(all(getattr(jhist, name) for name in jhist.__all__))
"""
    assert run(script).split() == ["False", "True", "set()", "True"]


@pytest.mark.skipif(sys.platform != "linux", reason="moves the cache with XDG_CACHE_HOME")
def test_the_cache_for_the_users_programs_is_private_and_fills(tmp_path):
    run(
        "import jax, jhist; jhist.enable_compilation_cache(); jax.jit(abs)(1.0)",
        XDG_CACHE_HOME=str(tmp_path),
    )
    folder = tmp_path / "jhist" / "compiled"
    assert stat.S_IMODE(folder.stat().st_mode) == 0o700 and any(folder.iterdir())


@pytest.mark.slow
def test_long_fits_show_progress_and_short_ones_do_not(monkeypatch, capsys):
    x = jhist.datasets.tclust_example(1, 200, 0)[0]
    monkeypatch.setattr(progress, "QUIET_SECONDS", 1e9)
    jhist.TClust().fit(x)
    assert not capsys.readouterr().err
    monkeypatch.setattr(progress, "QUIET_SECONDS", 0)
    jhist.TClust().fit(x)
    assert not capsys.readouterr().err, "a log gets no bar"
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    jhist.TClust().fit(x)
    assert "searching" in capsys.readouterr().err
    jhist.AutoTClust(2).fit(x)
    shown = capsys.readouterr().err
    assert "comparing" in shown and "\n" not in shown, "one bar at a time"


def test_an_interrupt_drops_the_work_not_yet_started():
    started = []

    def work(piece):
        started.append(piece)
        time.sleep(0.01)
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        threads.run_all(work, range(10_000))
    time.sleep(0.1)
    assert len(started) < 5000


def test_versions_name_the_device(capsys):
    with jhist.use_devices("cpu"):
        jhist.show_versions()
    assert "× cpu" in capsys.readouterr().out


def test_the_programs_unused_for_longest_are_dropped_and_the_users_are_not(
    monkeypatch, compilations
):
    doubled, theirs = programs.program()(lambda x: 2 * x), jax.jit(lambda x: x + 1)
    theirs(0)
    monkeypatch.setattr(live, "MOST_MAPPINGS", 2 * programs._MAPPINGS)
    for sizes, count in ([1, 2, 1], 3), ([3, 1], 4), ([2], 5):
        assert [np.asarray(doubled(np.ones(n))).sum() for n in sizes] == [2 * n for n in sizes]
        assert int(theirs(0)) == 1 and len(compilations) == count
    assert len(live.live) == 2


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_dropped_programs_give_their_mappings_back(monkeypatch):
    sines = programs.program()(lambda x: jax.numpy.sin(x).sum())
    monkeypatch.setattr(live, "MOST_MAPPINGS", 3 * programs._MAPPINGS)

    def mappings_after(sizes):
        for n in sizes:
            sines(np.ones(n)).block_until_ready()
        return len(Path("/proc/self/maps").read_text().splitlines())

    before = mappings_after(range(2, 12))
    assert mappings_after(range(12, 52)) < before + 40


def test_small_tables_share_programs_between_nearby_sizes_and_k(compilations):
    x = jhist.datasets.tclust_example(2, 250, 0)[0]
    jhist.TClust(5, random_state=0).fit(x)
    count = len(compilations)
    assert len(jhist.TClust(6, random_state=0).fit(x[:140]).sizes_) == 6
    assert len(compilations) == count


@pytest.mark.skipif(sys.platform != "linux", reason="forks")
def test_a_forked_child_works_or_names_the_remedy():
    script = """
import os, signal, numpy as np, jhist
from jhist._device import threads

def in_child():
    if child := os.fork():
        return os.waitpid(child, 0)
    signal.alarm(60)
    print(threads.run_all(abs, [-1, -2]), flush=True)
    try:
        print(jhist.pairwise(np.eye(2))[0, 0], flush=True)
    except RuntimeError as error:
        print("spawn" in str(error), flush=True)
    os._exit(0)

in_child()
threads.run_all(abs, range(9)), jhist.pairwise(np.eye(2))
in_child()
"""
    assert run(script).splitlines() == ["[1, 2]", "0.0", "[1, 2]", "True"]


@pytest.mark.parametrize(
    ("groups", "files"),
    [
        ("0::/job/step", {"job/step/memory.max": "max", "job/memory.max": "5000"}),
        ("3:cpu:/\n4:memory:/docker/abc", {"memory/memory.limit_in_bytes": "5000"}),
    ],
)
def test_a_containers_memory_limit_is_found(tmp_path, groups, files):
    files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in {"proc/self/cgroup": groups, **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert memory.container_limits(tmp_path) == [5000]
    assert memory.container_limits(tmp_path / "none") == []


def test_a_search_that_cannot_fit_is_refused(monkeypatch):
    monkeypatch.setattr(memory, "host_memory", lambda: 2**30)
    with pytest.raises(MemoryError, match="500 clusters in 200 columns"):
        jhist.TClust(500, scale=False).fit(np.random.default_rng(0).normal(size=(1000, 200)))


@pytest.mark.parametrize("encoding", ["ascii", "cp1252", "cp437"])
def test_any_console_can_print_results(monkeypatch, encoding):
    iris = jhist.datasets.iris_histograms()
    h = jhist.Histograms(iris.edges, iris.weights, variables=[*"長幅花葉"])
    tree, console = jhist.MonotheticClustering(3).fit(h), io.TextIOWrapper(io.BytesIO(), encoding)
    monkeypatch.setattr(sys, "stdout", console)
    print(h, tree, flush=True)
    assert b"-> cluster 2" in console.buffer.getvalue()
