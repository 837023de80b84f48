"""Outliers among new rows and among a fit's own, at the rates that are promised."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from references import blobs
from scipy.stats import chi2
from sklearn.datasets import load_wine
from sklearn.model_selection import cross_val_predict

from jhist import TClust, plot


def spheres(each, p, seed):
    centres = np.repeat(8 * np.eye(3, p), each, axis=0)
    return np.random.default_rng(seed).normal(size=centres.shape) + centres


@pytest.mark.parametrize("constraint", ["eigenvalue", "diagonal"])
@pytest.mark.slow
def test_ordinary_new_rows_are_flagged_at_the_level_from_a_small_table(constraint):
    new, rates = spheres(1000, 13, 99), []
    for seed in range(16):
        fit = TClust(3, constraint=constraint, random_state=0).fit(spheres(60, 13, seed))
        rates.append([np.mean(fit.predict(new, level) < 0) for level in (None, 0.01, 0.3, 0)])
    assert_allclose(np.mean(rates, axis=0), [0.05, 0.01, 0.3, 0], rtol=0.15, atol=0.012)


@pytest.mark.slow
def test_held_out_wines_are_flagged_at_about_alpha():
    x = np.random.default_rng(0).permutation(load_wine().data)
    assert 0.02 < np.mean(cross_val_predict(TClust(3, random_state=0), x, cv=5) < 0) < 0.1


@pytest.mark.parametrize(("alpha", "noise"), [(0.05, 0), (0.25, 0), (0.05, 0.05), (0.25, 0.15)])
def test_p_values_of_a_large_table_are_those_of_chi_squared(alpha, noise):
    x = blobs(0, n=6100, noise=noise)[0]
    fit, (new, truth) = TClust(3, alpha, random_state=0).fit(x), blobs(1, n=6100, noise=0)
    offsets = (new - 9.0 * truth[:, None] * [1, -1]) / (0.7 + 0.2 * truth[:, None])
    found = fit.p_values(new)
    assert np.abs(found - chi2.sf((offsets**2).sum(axis=1), 2)).mean() < 0.03
    assert_array_equal(fit.predict(new) < 0, found < alpha)
    assert_array_equal(fit.assignments(new).labels, fit.predict(new))
    assert fit.p_values([[1e6, 0]]) < 1e-100 and np.isnan(fit.p_values([[np.nan] * 2]))
    mixed = fit.predict(np.r_[new, x[::-1]])
    assert_array_equal(mixed[6100:], fit.labels_[::-1])


@pytest.mark.parametrize("share", [0, 0.03, 0.12])
def test_reweighting_finds_the_contamination_and_consistent_covariances(share):
    x, truth = blobs(0, n=6100, noise=share)
    generous = TClust(3, 0.25, random_state=0).fit(x)
    fit = generous.reweighted()
    assert fit.contamination_ == fit.alpha == pytest.approx(share, abs=0.004)
    assert (fit.labels_[truth < 0] == -1).all() and generous.alpha == 0.25
    expected = np.multiply.outer(np.square([1.1, 0.9, 0.7]), np.eye(2))
    assert_allclose(fit.covariances_, expected, atol=0.1)
    assert np.trace(generous.covariances_[0]) < 0.7 * np.trace(expected[0])


@pytest.mark.slow
def test_reweighting_a_small_clean_table_trims_nothing():
    fits = (TClust(3, 0.2, random_state=0).fit(spheres(60, 13, seed)) for seed in range(4))
    assert [fit.reweighted().contamination_ for fit in fits] == [0] * 4


def test_reweighting_is_of_the_rows_as_they_were_fitted():
    x = blobs(0)[0]
    fit = TClust(3, 0.25, random_state=0).fit(x)
    x[:] = 0
    assert fit.reweighted().sizes_.sum() in range(224, 229)


@pytest.mark.parametrize(("alpha", "noise"), [(0.2, 0), (0.2, 0.1), (0.05, 0.05)])
def test_drawn_ellipses_cover_95_percent(alpha, noise):
    from matplotlib import pyplot
    from matplotlib.path import Path

    x, truth = blobs(0, n=6100, noise=noise)
    lines = plot.clusters(TClust(3, alpha, random_state=0).fit(x), x).lines
    outlines = [Path(line.get_xydata()) for line in lines if line.get_marker() != "o"]
    covered = [o.contains_points(x[truth == 2 - j]).mean() for j, o in enumerate(outlines)]
    pyplot.close("all")
    assert_allclose(covered, 0.95, atol=0.015)


def test_p_values_do_not_depend_on_the_columns_units():
    x = np.random.default_rng(0).standard_t(5, (250, 2)) * [1, 100]
    tables = x, x * [1000, 0.3]
    ours, other = (TClust(1, scale=True).fit(table).p_values(table) for table in tables)
    np.testing.assert_allclose(ours, other, rtol=1e-6)
