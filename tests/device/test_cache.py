"""Compiled programs on disk."""

import errno
import os
import stat
import subprocess
import sys

import jax
import numpy as np
import pytest

import jhist
from jhist._device import cache, fingerprints
from jhist._device.live import live

POINTS = np.array([[0.0, 0.0], [3.0, 4.0]])
FIT = """
import jax, jhist
seen = []
jax.monitoring.register_event_duration_secs_listener(lambda event, *_, **__: seen.append(event))
fit = jhist.TClust(2, random_state=0).fit(jhist.datasets.tclust_example(1, 100, 0)[0])
print(fit.log_likelihood_, sum("backend_compile" in event for event in seen))
"""


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv(cache.VARIABLE, str(tmp_path / "programs"))
    return tmp_path / "programs"


@pytest.fixture
def compiles(folder, compilations):
    """Whether a call does, in a process that has no program yet. Its answer must be right."""

    def call(metric="wasserstein"):
        live.clear()
        count = len(compilations)
        assert jhist.pairwise(POINTS, metric=metric)[0, 1] == 5
        return len(compilations) > count

    return call


def test_a_second_process_compiles_nothing_and_gets_the_same_fit(folder):
    first, second = (subprocess.check_output([sys.executable, "-c", FIT]).split() for _ in range(2))
    assert first[0] == second[0] and int(first[1]) > 0 == int(second[1])
    modes = {stat.S_IMODE(path.stat().st_mode) for path in folder.iterdir()}
    assert os.name == "nt" or (stat.S_IMODE(folder.stat().st_mode), modes) == (0o700, {0o600})


@pytest.mark.slow
def test_eight_processes_at_once(folder, compiles):
    script = f"import jhist, numpy; print(jhist.pairwise(numpy.array({POINTS.tolist()}))[0, 1])"
    processes = [subprocess.Popen([sys.executable, "-c", script], stdout=-1) for _ in range(8)]
    assert [float(process.communicate()[0]) for process in processes] == [5] * 8
    assert not compiles()


def test_beside_jaxs_own_cache(folder, tmp_path):
    """A program that came out of that one would be stored without its code."""
    theirs = {"JAX_COMPILATION_CACHE_DIR": str(tmp_path / "jax")}
    theirs["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0"
    script = "import jhist, numpy; print(jhist.pairwise(numpy.eye(2), metric='cdf')[0, 1])"
    answers = {
        subprocess.check_output([sys.executable, "-c", script], env=os.environ | theirs | own)
        for own in ({cache.VARIABLE: "off"}, {}, {})
    }
    assert len(answers) == 1


@pytest.mark.parametrize(
    "spoil", [lambda b: b"", lambda b: b[:-9], lambda b: b[:99] + b"?" + b[100:]]
)
def test_a_damaged_entry_is_replaced(folder, compiles, spoil):
    assert compiles()
    for path in folder.iterdir():
        path.write_bytes(spoil(path.read_bytes()))
    assert compiles() and not compiles()


@pytest.mark.skipif(os.name == "nt", reason="has no such bits")
def test_what_others_can_write_to_is_not_read(folder, compiles, monkeypatch):
    assert compiles() and not compiles()
    folder.chmod(0o770)
    assert compiles()
    folder.chmod(0o700)
    for path in folder.iterdir():
        path.chmod(0o606)
    assert compiles() and not compiles()
    monkeypatch.setattr(os, "getuid", lambda: folder.stat().st_uid + 1)
    assert compiles()


@pytest.mark.parametrize(
    ("call", "code"), [("mkdir", errno.EROFS), ("open", errno.EACCES), ("replace", errno.ENOSPC)]
)
def test_a_read_only_home_or_a_full_disk_costs_a_compilation(
    folder, compiles, monkeypatch, call, code
):
    works = getattr(os, call)

    def fails(path, *args, **kwargs):
        if str(folder) in str(path):
            raise OSError(code, os.strerror(code))
        return works(path, *args, **kwargs)

    monkeypatch.setattr(os, call, fails)
    assert compiles() and compiles()
    assert not list(folder.glob("*"))


def test_the_variable_turns_it_off(folder, compiles, monkeypatch):
    assert compiles()
    monkeypatch.setenv(cache.VARIABLE, "Off")
    assert compiles() and cache.folder() is None


def test_the_folder_is_bounded_and_other_files_stay(folder, compiles, monkeypatch):
    compiles()
    size, notes = sum(path.stat().st_size for path in folder.iterdir()), folder / "notes.txt"
    notes.write_text("mine")
    monkeypatch.setattr(cache, "MOST_BYTES", size := 3 * size // 2)
    jhist.pairwise(np.eye(3))
    assert 4 < sum(path.stat().st_size for path in folder.iterdir()) <= size + 4 and notes.exists()


def test_other_source_settings_or_processors_compile_again(compiles, monkeypatch):
    assert compiles() and not compiles()
    changes = [
        (fingerprints, "_SOURCE", "edited"),
        (jax, "__version__", "99"),
        (fingerprints, "_processor", lambda: ("another",)),
    ]
    for change in changes:
        with monkeypatch.context() as patch:
            patch.setattr(fingerprints, "_machine", fingerprints._machine.__wrapped__)
            patch.setattr(*change)
            assert compiles()
    with jax.threefry_partitionable(False):
        assert compiles()
    monkeypatch.setenv("XLA_FLAGS", "--xla_cpu_enable_fast_math=false")
    assert compiles()


def test_a_users_measure_is_not_stored(compiles):
    def gap(u, v):
        return abs(u.edges[0] - v.edges[0])

    assert compiles(gap) and compiles(gap)
