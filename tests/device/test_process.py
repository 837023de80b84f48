import os
import stat
import subprocess
import sys
import time

import numpy as np
import pytest

import jhist
from jhist._device import programs, progress, threads


def run(script, **environment):
    return subprocess.check_output(
        [sys.executable, "-c", script], env=os.environ | environment, text=True
    )


def test_importing_loads_no_plotting_starts_no_device_and_sets_nothing():
    script = """
import sys, jax
before = dict(jax.config.values)
import jhist
from jax._src import xla_bridge
print({"matplotlib", "optax", "tqdm"} & set(sys.modules), xla_bridge.backends_are_initialized())
print(all(jax.config.values[name] == value for name, value in before.items()))
"""
    assert run(script).split() == ["set()", "False", "True"]


@pytest.mark.skipif(sys.platform != "linux", reason="moves the cache with XDG_CACHE_HOME")
def test_the_persistent_cache_is_private_and_fills(tmp_path):
    run(
        "import jhist; jhist.enable_compilation_cache(); jhist.pairwise([[0], [1]])",
        XDG_CACHE_HOME=str(tmp_path),
    )
    folder = tmp_path / "jhist" / "compiled"
    assert stat.S_IMODE(folder.stat().st_mode) == 0o700 and any(folder.iterdir())


def test_long_fits_show_progress_and_short_ones_do_not(monkeypatch, capsys):
    x = jhist.datasets.tclust_example(1, 200, 0)[0]
    monkeypatch.setattr(progress, "QUIET_SECONDS", 1e9)
    jhist.TClust().fit(x)
    assert not capsys.readouterr().err
    monkeypatch.setattr(progress, "QUIET_SECONDS", 0)
    jhist.TClust().fit(x)
    assert "searching" in capsys.readouterr().err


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


def test_programs_are_dropped_before_they_grow_too_many(monkeypatch, compilations):
    doubled = programs.program()(lambda x: 2 * x)
    programs.compiled.clear()
    monkeypatch.setattr(programs, "_MOST_MAPPINGS", 2 * programs._MAPPINGS)
    for sizes, count in ([1, 2, 1, 2], 2), ([3, 1], 4):
        assert [np.asarray(doubled(np.ones(n))).sum() for n in sizes] == [2 * n for n in sizes]
        assert len(compilations) == count
