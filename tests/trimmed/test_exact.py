"""Trimmed k-means on histograms follows exact distances, whatever tails the units share."""

import numpy as np
import pytest
import references
from numpy.testing import assert_allclose, assert_array_equal
from references import awkward, smooth, with_code

import jhist
from jhist import Histograms, TrimmedKMeans
from jhist.geometry.distances import Centres
from jhist.trimmed import exact, space


def long_tailed(n=900):
    """Three groups of counts. The last bin is 50 times as wide as the rest, and nearly empty."""
    shares = np.array([[50, 30, 15, 4, 1], [30, 35, 25, 9, 1], [15, 30, 35, 19, 1]]) / 100
    counts = np.random.default_rng(0).multinomial(3000, shares[np.arange(n) % 3, None].repeat(2, 1))
    return Histograms(np.tile([0, 10, 20, 30, 40, 540], (2, 1)), counts)


@pytest.mark.parametrize("options", [{}, {"scale": True}, {"adaptive": True}])
def test_labels_trimming_and_scores_follow_the_exact_distances(options, monkeypatch):
    # As few coordinates as a large table gets.
    monkeypatch.setattr(space, "_COORDINATE_BUDGET", 0)
    h = long_tailed()
    fit = TrimmedKMeans(3, 0.1, random_state=0, **options).fit(h)
    squares = jhist.pairwise(h, fit.cluster_centers_, variable_weights=fit.variable_weights_) ** 2
    labels, nearest = squares.argmin(axis=1), squares.min(axis=1)
    labels[np.argsort(nearest)[810:]] = -1
    assert_array_equal([fit.labels_, fit.predict(h)], [labels, labels])
    assert_allclose(-fit.score_samples(h), nearest, rtol=1e-9)
    assert_allclose(fit.inertia_, nearest[labels >= 0].sum(), rtol=1e-9)
    assert_array_equal(fit.sizes_, np.sort(np.bincount(labels + 1)[1:])[::-1])
    assert_allclose(fit.cluster_centers_.std(), jhist.barycenter(h, labels=labels).std())


def test_a_large_table_stops_early_with_labels_that_are_still_exact(monkeypatch):
    monkeypatch.setattr(space, "_COORDINATE_BUDGET", 0)
    monkeypatch.setattr(exact, "_LARGE_TABLE", 0)
    monkeypatch.setattr(exact, "_SETTLED_SHARE", 1)
    h = long_tailed()
    fit = TrimmedKMeans(3, 0.1, random_state=0).fit(h)
    assert_array_equal(fit.predict(h), fit.labels_)
    assert fit.converged_


@pytest.mark.parametrize("code", [999_999, 9_999_999_999, -9_999_999_999])
@pytest.mark.slow
def test_a_code_that_all_units_share_changes_nothing(code):
    h = smooth(0, 300)
    plain, coded = (
        TrimmedKMeans(3, random_state=0).fit(table) for table in (h, with_code(h, code))
    )
    assert_array_equal(coded.labels_, plain.labels_)
    assert_allclose(coded.inertia_, 0.9 * plain.inertia_, rtol=1e-6)
    assert_allclose(
        coded.score_samples(with_code(h, code)), 0.9 * plain.score_samples(h), rtol=1e-4
    )


@pytest.mark.parametrize("seed", range(5))
def test_nearest_centres_match_exact_arithmetic(seed):
    h, others = awkward(seed, n=12), awkward(seed + 9, n=3)
    centres, weights = Histograms.concat([others, h[:1]]), np.array([0.5, 3])
    squares = np.zeros((12, 4))
    for u, c, j in np.ndindex(12, 4, 2):
        cells = references.bins_of(h, u, j), references.bins_of(centres, c, j)
        squares[u, c] += weights[j] * references.wasserstein(*cells) ** 2
    labels, found = Centres(centres).nearest(h, weights)
    assert_array_equal(labels, squares.argmin(axis=1))
    assert_allclose(found, squares.min(axis=1), rtol=1e-8, atol=1e-20)


def test_an_offset_of_a_timestamps_size_changes_no_inertia():
    h = smooth(0, 300)
    h = h.with_bins(np.round(8 * h.edges) / 8, h.weights)
    far = h.with_bins(h.edges + 1.7e12, h.weights)
    fits = [TrimmedKMeans(3, random_state=0).fit(table) for table in (h, far)]
    assert_allclose(fits[1].inertia_, fits[0].inertia_, rtol=1e-6)


@pytest.mark.slow
def test_a_cluster_that_coordinates_leave_empty_is_filled(monkeypatch):
    # With one coordinate, units of one mean look the same.
    monkeypatch.setattr(space, "_MOST_TERMS", 1)
    widths = np.repeat([1.0, 3, 9], [6, 5, 4])[:, None, None]
    fit = TrimmedKMeans(3, 0, random_state=0).fit(Histograms(widths * [-1, 1], np.ones((15, 1, 1))))
    assert fit.sizes_.tolist() == [6, 5, 4] and fit.inertia_ < 1e-20
