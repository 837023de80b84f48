"""What a GPU would run, run on a CPU."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from references import smooth
from scenarios import SCENARIOS, assert_same
from traffic import counting, gpu_settings

import jhist
from jhist._device import devices, memory, programs, transfer
from jhist.metrics import tiles

pytestmark = pytest.mark.usefixtures("quick_compiler")


@pytest.mark.parametrize("name", SCENARIOS)
@pytest.mark.slow
def test_the_answers_are_the_cpus_and_every_program_lowers_for_cuda(name, monkeypatch):
    expected, launch, lowered = SCENARIOS[name](), programs.Program.launch, {}

    def recording(program, *args, **kwargs):
        if program not in lowered:
            with programs.float64():
                traced = program.trace(program.bind(*args, **kwargs))
                lowered[program] = traced.lower(lowering_platforms=("cuda",)).as_text()
        return launch(program, *args, **kwargs)

    monkeypatch.setattr(programs.Program, "launch", recording)
    with gpu_settings():
        assert_same(SCENARIOS[name](), expected)
    assert lowered
    for text in lowered.values():
        assert "callback" not in text and "lapack" not in text
        products = [line for line in text.splitlines() if "stablehlo.dot_general" in line]
        assert all("HIGHEST" in line for line in products)


def test_small_tables_that_stay_on_the_host_get_the_cpus_answers(monkeypatch):
    def answers():
        h = jhist.datasets.iris_histograms()
        tree = jhist.MonotheticClustering(3, scale=True).fit(h, sample_weight=np.arange(len(h)))
        return tree.labels_, np.asarray(tree.validity(), float), tree.prototypes().mean()

    expected = answers()
    monkeypatch.setattr(devices, "platform_in_use", lambda: "gpu")
    for found, wanted in zip(answers(), expected, strict=True):
        assert_allclose(found, wanted)


@pytest.mark.slow
def test_a_table_is_uploaded_once_and_bayes_factors_wait_until_they_are_read():
    h = smooth(0, 2000, s=60)
    with gpu_settings(), counting() as traffic:
        h.mean(), jhist.WassersteinCoordinates(2).fit(h), jhist.pairwise(h, h[:2])
        assert 1 <= traffic.uploaded / (h.edges.nbytes + h.weights.nbytes) < 1.1
        fit = jhist.TClust(1, n_terms=1, init=[[0, 0]]).fit(h)
        before = traffic.fetched
        assert np.isneginf(fit.bayes_factors_[fit.labels_ == 0]).all()
        assert traffic.fetched - before == fit.bayes_factors_.nbytes


@pytest.mark.slow
def test_a_table_larger_than_the_device_goes_through_in_chunks(monkeypatch):
    whole = smooth(0, 1500, p=1, s=160)
    counts = np.random.default_rng(0).multinomial(200, whole.masses)
    whole = whole.with_bins(whole.edges + 100 * (np.arange(1500) % 2)[:, None, None], counts)
    room = (whole.edges.nbytes + whole.weights.nbytes) // 2

    def results():
        h = jhist.Histograms(whole.edges, whole.weights)
        tree = jhist.MonotheticClustering(2).fit(h)
        return h.std(), jhist.pairwise(h, h[:1]), tree.labels_, jhist.barycenter(h).std()

    expected, launch = results(), programs.Program.launch

    def within_room(program, *args, **kwargs):
        arrays = jax.tree.leaves((args, kwargs))
        assert sum(getattr(array, "nbytes", 0) for array in arrays) < room
        return launch(program, *args, **kwargs)

    monkeypatch.setattr(memory, "device_memory", lambda: room)
    monkeypatch.setattr(programs.Program, "launch", within_room)
    with gpu_settings():
        assert_same(results(), expected)


def test_large_arrays_travel_in_pieces(monkeypatch):
    monkeypatch.setattr(transfer, "_PIECE_BYTES", 1000)
    array = np.random.default_rng(0).normal(size=(333, 7))
    with gpu_settings(), counting() as traffic:
        assert_array_equal(transfer.fetch(transfer.upload(array)), array)
    assert traffic.launches["_joined"] == 1 and traffic.launches["_piece"] > 1


def test_tiles_filled_in_patches_leave_no_pair_out(monkeypatch):
    x = np.random.default_rng(0).normal(size=(150, 3))
    expected = (
        jhist.pairwise(x),
        jhist.pairwise(x, x[:70]),
        jhist.MonotheticClustering(3, "cdf").fit(x),
    )
    monkeypatch.setattr(tiles, "_PATCH_SIDE", 16)
    # Tiles of 128, and no room for the tree to store its matrix.
    monkeypatch.setattr(tiles, "_side_for", lambda depth: 128)
    monkeypatch.setattr("jhist.divisive.units.has_room", lambda size: False)
    with gpu_settings():
        assert_allclose(jhist.pairwise(x), expected[0])
        assert_allclose(jhist.pairwise(x, x[:70]), expected[1])
        assert_array_equal(jhist.MonotheticClustering(3, "cdf").fit(x).labels_, expected[2].labels_)
