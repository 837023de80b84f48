"""A user's measure sees the data as it is, and is checked, unless it declares otherwise."""

from dataclasses import dataclass

import jax.numpy as jnp
import numpy as np
import pytest
import references
from numpy.testing import assert_allclose
from references import awkward, smooth

import jhist
from jhist.kernels import mean
from jhist.metrics import BinByBin, GowdaDiday, Metric, Wasserstein

POINTS = np.array([[100.0], [200.0], [800.0]])


@dataclass(frozen=True)
class MeanOfRow(Metric):
    def prepare(self, cells, layout):
        return mean(cells)

    def compare(self, rows, columns, scale, layout):
        return rows[:, None] + 0 * columns[None]


def test_a_measure_on_whole_tiles_is_neither_shifted_nor_trusted():
    assert_allclose(jhist.pairwise(POINTS, POINTS, MeanOfRow())[:, :1], POINTS)
    with pytest.raises(ValueError, match="not symmetric"):
        jhist.pairwise(POINTS, metric=MeanOfRow())

    class Broken(MeanOfRow):
        def prepare(self, cells, layout):
            return jnp.log(150 - mean(cells))

    with pytest.raises(ValueError, match="NaN"):
        jhist.pairwise(POINTS, POINTS, Broken())


def test_declared_traits_are_believed():
    class Declared(MeanOfRow):
        symmetric = ignores_shift = True

    assert_allclose(jhist.pairwise(POINTS, POINTS, Declared())[:, :1], POINTS - 100)
    assert_allclose(jhist.pairwise(POINTS, metric=Declared())[1, 2], 100)


def test_a_changed_built_in_measure_is_not_taken_for_it():
    class Logs:
        def between(self, u, v, scale):
            return abs(jnp.log2(mean(u) / mean(v)))

    class LogGap(Logs, Wasserstein):
        pass

    class Lopsided(GowdaDiday):
        def formula(self, s, scale):
            return s.shift

    assert_allclose(jhist.pairwise(POINTS, metric=LogGap())[0], [0, 1, 3])
    assert_allclose(jhist.MonotheticClustering(2, LogGap()).fit(POINTS).total_inertia_, 14 / 9)
    with pytest.raises(ValueError, match="not symmetric"):
        jhist.pairwise(POINTS, metric=Lopsided())


def hellinger(u, v):
    return jnp.sqrt(((jnp.sqrt(u.masses) - jnp.sqrt(v.masses)) ** 2).sum() / 2)


@pytest.mark.parametrize("shared", [False, True])
@pytest.mark.parametrize("seed", range(3))
def test_a_function_of_bins_gets_aligned_ones(seed, shared):
    h = awkward(seed, p=1, shared=shared)
    cells, expected = [references.bins_of(h, u, 0) for u in range(6)], np.zeros((6, 6))
    for u, v in np.ndindex(6, 6):
        masses = np.array(references.on_common_bins(cells[u], cells[v]), float)[:, 2:]
        expected[u, v] = np.linalg.norm(np.diff(np.sqrt(masses))) / np.sqrt(2)
    assert_allclose(jhist.pairwise(h, metric=BinByBin(hellinger)), expected, atol=1e-12)


def test_a_function_that_ignores_unaligned_edges_draws_a_warning():
    h = smooth(0, 6)
    with pytest.warns(UserWarning, match="BinByBin"):
        jhist.pairwise(h, metric=hellinger)
    jhist.pairwise(h.rebin(6), metric=hellinger)


def test_options_that_are_no_fields_are_refused():
    class Scaled(Metric):
        def __init__(self, factor):
            self.factor = factor

        def between(self, u, v, scale):
            return self.factor * abs(mean(u) - mean(v))

    # Scaled(1) equals Scaled(2), and so would lend it its compiled program.
    with pytest.raises(TypeError, match=r"\['factor'\].*dataclass"):
        jhist.pairwise(POINTS, metric=Scaled(2))
