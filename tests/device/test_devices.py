import importlib
import pkgutil
import socket
import subprocess
import sys
from pathlib import Path

import jax
import pytest
from scenarios import SCENARIOS, assert_same

import jhist
from jhist._device import devices

TESTS = Path(__file__).parents[1]


def all_programs():
    modules = [
        importlib.import_module(found.name)
        for found in pkgutil.walk_packages(jhist.__path__, "jhist.")
    ]
    return {
        value: name
        for module in modules
        for name, value in vars(module).items()
        if hasattr(value, "jitted")
    }


def test_every_kernel_lowers_for_cuda_and_gpu_sized_batches_change_no_answer(monkeypatch):
    expected = {name: scenario() for name, scenario in SCENARIOS.items()}
    programs, lowered = all_programs(), {}

    def recording(program, jitted):
        def call(*args, **kwargs):
            signature = (
                program,
                str(jax.tree.map(lambda a: getattr(a, "shape", None), (args, kwargs))),
            )
            if signature not in lowered:
                traced = jitted.trace(*args, **kwargs)
                lowered[signature] = traced.lower(lowering_platforms=("cuda",)).as_text()
            return jitted(*args, **kwargs)

        return call

    for program in programs:
        monkeypatch.setattr(program, "jitted", recording(program, program.jitted))
    monkeypatch.setattr(devices, "on_cpu", lambda: False)
    for name, scenario in SCENARIOS.items():
        assert_same(scenario(), expected[name])
    assert {programs[program] for program, _ in lowered} == set(programs.values())
    for text in lowered.values():
        assert "callback" not in text and "lapack" not in text
        assert all(
            "HIGHEST" in line for line in text.splitlines() if "stablehlo.dot_general" in line
        )


def test_four_devices_give_the_answers_of_one():
    subprocess.run([sys.executable, TESTS / "scenarios.py"], check=True, timeout=400)


def test_two_processes_give_the_answers_of_one():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = str(probe.getsockname()[1])
    processes = [
        subprocess.Popen([sys.executable, TESTS / "two_processes.py", port, rank]) for rank in "01"
    ]
    try:
        assert [process.wait(timeout=240) for process in processes] == [0, 0]
    finally:
        for process in processes:
            process.kill()


@pytest.mark.gpu
@pytest.mark.parametrize("name", SCENARIOS)
def test_a_gpu_gives_the_answers_of_the_cpu(name):
    results = []
    for platform in "gpu", "cpu":
        with jhist.use_devices(platform):
            results.append(SCENARIOS[name]())
    assert_same(*results)
