import socket
import subprocess
import sys
from pathlib import Path

import jax
import pytest
from scenarios import SCENARIOS, assert_same
from traffic import gpu_settings

import jhist
from jhist._device import precision, transfer

TESTS = Path(__file__).parents[1]


@pytest.mark.slow
def test_four_devices_give_the_answers_of_one():
    subprocess.run([sys.executable, TESTS / "four_devices.py"], check=True, timeout=900)


@pytest.mark.slow
def test_two_processes_give_the_answers_of_one():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = str(probe.getsockname()[1])
    processes = [
        subprocess.Popen([sys.executable, TESTS / "two_processes.py", port, rank]) for rank in "01"
    ]
    try:
        assert [process.wait(timeout=600) for process in processes] == [0, 0]
    finally:
        for process in processes:
            process.kill()


def test_a_back_end_without_float64_is_named(monkeypatch):
    with jax.enable_x64(True):
        assert precision.has_float64(jax.devices()[0])
    # Like a device that keeps only a float32's digits.
    monkeypatch.setattr(jax.lax, "add", lambda a, b: jax.lax.reduce_precision(a + b, 11, 23))
    monkeypatch.setattr(precision, "has_float64", precision.has_float64.__wrapped__)
    with gpu_settings(), pytest.raises(RuntimeError, match='float64.*use_devices\\("cpu"\\)'):
        jhist.pairwise([[0.0], [1.0]])


@pytest.mark.gpu
@pytest.mark.parametrize("name", SCENARIOS)
def test_a_gpu_gives_the_answers_of_the_cpu(name, monkeypatch):
    monkeypatch.setattr(transfer, "SMALL_BYTES", 0)
    results = []
    for platform in "gpu", "cpu":
        with jhist.use_devices(platform):
            results.append(SCENARIOS[name]())
    assert_same(*results)
