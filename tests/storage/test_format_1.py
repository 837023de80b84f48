"""The files that release 0.2.0 wrote, against what it computed from them."""

import json
import pickle
from pathlib import Path

import pytest
from numpy.testing import assert_allclose
from stored_results import answers

import jhist

FOLDER = Path(__file__).with_name("0.2.0")
EXPECTED = json.loads((FOLDER / "expected.json").read_text())


def stored(name):
    return jhist.load(FOLDER / f"{name}.jhist")


def assert_as_stored(name, result):
    found = answers(name, result, stored("points"), stored("histograms"))
    for ours, expected in zip(found, EXPECTED[name], strict=True):
        assert_allclose(ours, expected, rtol=1e-7, atol=1e-9)


@pytest.mark.parametrize("name", EXPECTED)
def test_a_file_answers_as_it_did(name):
    assert_as_stored(name, stored(name))


def test_a_pickle_and_a_fit_without_its_rows():
    assert_as_stored("auto_points", pickle.loads((FOLDER / "auto_points.pkl").read_bytes()))
    assert_as_stored("tclust_points", stored("bare"))
