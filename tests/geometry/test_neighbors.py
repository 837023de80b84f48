import numpy as np
import pytest
from numpy.testing import assert_allclose
from references import awkward, smooth
from traffic import counting

import jhist


def tables():
    h = smooth(0, 1400, s=5)
    yield "smooth", h
    yield "gaps, point masses and ties", awkward(0, n=1400)
    yield "copies", h[np.arange(1400) % 100]
    yield "far from 0", h.with_bins(h.edges + 1e9, h.weights)
    yield (
        "two far groups",
        h.with_bins(h.edges + 1e6 * (np.arange(1400) % 2)[:, None, None], h.weights),
    )
    yield "tiny", h.with_bins(h.edges * 1e-30, h.weights)
    edges = h.edges.copy()
    edges[:, :, -1] = 9_999_999
    yield "a top code", h.with_bins(edges, h.weights)
    yield "points on a lattice", jhist.Histograms.from_points(h.mean().round())


@pytest.mark.parametrize(
    ("case", "h"), list(tables()), ids=lambda v: v if isinstance(v, str) else ""
)
def test_pruning_changes_no_neighbour(case, h):
    d = jhist.pairwise(h, variable_weights=[1, 3])
    across = jhist.nearest_neighbors(h[:1300], h, 3, variable_weights=[1, 3])
    within = jhist.nearest_neighbors(h, n_neighbors=3, variable_weights=[1, 3])
    for found, exact in (across, d[:1300]), (within, d + np.diag(np.full(len(d), np.inf))):
        assert_allclose(found.distances, np.sort(exact)[:, :3], rtol=1e-9)
        assert_allclose(np.take_along_axis(exact, found.indices, 1), found.distances, rtol=1e-9)
        assert (np.diff(np.sort(found.indices)) > 0).all()


def test_smooth_histograms_need_no_sweep_of_all_pairs():
    with counting() as traffic:
        jhist.nearest_neighbors(smooth(0, 1400, s=5), n_neighbors=3)
    assert traffic.launches["_squared"] and not traffic.launches["_tile"]


@pytest.mark.parametrize(
    "options", [{"variable_weights": [400, 0.01]}, {"order": 1}, {"metric": "cdf"}]
)
def test_neighbours_under_any_weights_order_and_measure(options):
    h = smooth(0, 1400, s=5)
    found = jhist.nearest_neighbors(h[:1300], h, 3, **options).distances
    assert_allclose(found, np.sort(jhist.pairwise(h[:1300], h, **options))[:, :3], rtol=1e-9)
