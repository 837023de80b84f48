import os
from contextlib import nullcontext
from pathlib import Path

import jax
import pytest
from hypothesis import settings
from traffic import gpu_settings

from jhist._device import cache
from jhist._device.live import live

os.environ.setdefault("MPLBACKEND", "agg")
settings.register_profile("jhist", derandomize=True, deadline=None, max_examples=20, database=None)
settings.load_profile("jhist")


@pytest.fixture(scope="session")
def reference_data():
    """Results computed by other software, which are not part of this repository."""
    default = Path(__file__).parents[2] / "shared" / "data"
    folder = Path(os.environ.get("JHIST_REFERENCE_DATA", default))
    if not folder.is_dir():
        pytest.skip("no reference data: set JHIST_REFERENCE_DATA")
    return folder


@pytest.fixture
def compilations():
    """A list that grows by one with each XLA compilation."""
    seen = []

    def listen(event, _seconds, **_):
        if event.endswith("backend_compile_duration"):
            seen.append(event)

    jax.monitoring.register_event_duration_secs_listener(listen)
    yield seen
    jax.monitoring.unregister_event_duration_listener(listen)


@pytest.fixture
def quick_compiler():
    """For a GPU's settings on a CPU: hundreds of programs, each run once on a few rows."""
    jax.config.update("jax_disable_most_optimizations", True)
    yield
    jax.config.update("jax_disable_most_optimizations", False)


@pytest.fixture(scope="session", autouse=True)
def _programs_folder(tmp_path_factory):
    """One for each run, which its workers share."""
    base = tmp_path_factory.getbasetemp()
    base = base.parent if "PYTEST_XDIST_WORKER" in os.environ else base
    os.environ.setdefault(cache.VARIABLE, str(base / "programs"))


@pytest.fixture(autouse=True)
def _patched_code_is_not_stored(request):
    """A patched constant changes a program, but not the source that it is stored under."""
    if {"monkeypatch", "compilations"} & set(request.fixturenames):
        request.getfixturevalue("monkeypatch").setenv(cache.VARIABLE, "off")


@pytest.fixture(scope="module", autouse=True)
def _release_programs():
    yield
    live.clear()
    jax.clear_caches()


def pytest_addoption(parser):
    parser.addoption("--gpu-settings", action="store_true", help="use a GPU's settings on a CPU")


@pytest.fixture(scope="session", autouse=True)
def _settings(request):
    with gpu_settings() if request.config.getoption("--gpu-settings") else nullcontext():
        yield
