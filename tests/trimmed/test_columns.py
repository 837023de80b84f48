"""Column units do not decide the groups, and coarse columns do not take over."""

import numpy as np
import pandas as pd
import pytest
import references
from numpy.testing import assert_allclose, assert_array_equal
from references import blobs
from sklearn.datasets import load_iris, load_wine
from sklearn.metrics import adjusted_rand_score

import jhist
from jhist import TClust

WINES, GRAPES = load_wine(return_X_y=True)
GROUPS = np.arange(240) % 2
NEAR = np.random.default_rng(0).normal(size=(240, 2)) + GROUPS[:, None] * [3.2, 3.2]


def test_wines_are_found_in_any_units():
    factors = 10.0 ** np.random.default_rng(0).integers(-6, 7, 13)
    plain, other = (TClust(3, random_state=0).fit(x) for x in (WINES, WINES * factors))
    assert adjusted_rand_score(GRAPES, plain.predict(WINES, level=0)) > 0.9
    assert_array_equal(plain.labels_, other.labels_)
    assert_allclose(other.scale_, plain.scale_ * factors)
    assert_allclose(plain.log_likelihood_, references.objective(WINES, plain))
    clipped = WINES.clip(*np.quantile(WINES, [0.03, 0.97], axis=0, method="inverted_cdf"))
    assert plain.scaled_ and not plain.resolution_.any()
    assert_allclose(plain.scale_, clipped.std(axis=0))


def test_curves_ignore_units():
    plain, other = (
        jhist.ctl_curves(x, [1, 2], [0, 0.05], random_state=0)
        for x in (NEAR * [1, 100], NEAR * [1e4, 1e-2])
    )
    assert_allclose(plain.log_likelihood, other.log_likelihood)


def test_columns_that_are_alike_are_left_as_they_are():
    x = load_iris().data
    auto, never, always = (TClust(3, scale=s, random_state=0).fit(x) for s in ("auto", False, True))
    assert auto.log_likelihood_ == never.log_likelihood_ != always.log_likelihood_
    assert not auto.scaled_ and always.scaled_ and auto.scale_.tolist() == [1] * 4


def test_a_column_that_is_wide_from_its_groups_is_not_taken_for_another_unit():
    x = np.random.default_rng(0).normal(size=(240, 2))
    assert not TClust(2, random_state=0).fit(x + GROUPS[:, None] * [12, 0]).scaled_
    assert TClust(2, random_state=0).fit(x * [6, 1]).scaled_


def test_many_far_outliers_in_one_column_do_not_flatten_it():
    x, truth = blobs(0, noise=0)
    x = np.column_stack([x[:, 0], np.random.default_rng(0).normal(0, 1000, 240)])
    x[:36, 0], truth[:36] = 1e9 + np.arange(36) * 1e7, -1
    assert adjusted_rand_score(truth, TClust(3, 0.15, random_state=0).fit(x).labels_) == 1


def coarse_columns():
    rng = np.random.default_rng(1)
    yield "binary", rng.integers(2, size=240)
    yield "binary, as wide as the rest", 4 * rng.integers(2, size=240)
    yield "a rare flag", 1000 * (rng.random(240) < 0.04)
    yield "mostly zero", (rng.random(240) < 0.15) * rng.uniform(1, 9, 240)
    yield "three levels", 100 * rng.integers(3, size=240)


@pytest.mark.parametrize("constraint", ["eigenvalue", "determinant", "common", "diagonal"])
@pytest.mark.parametrize("kind", dict(coarse_columns()))
@pytest.mark.slow
def test_a_coarse_column_does_not_take_over(kind, constraint):
    x = np.column_stack([NEAR, dict(coarse_columns())[kind]])
    fit = TClust(2, constraint=constraint, random_state=0).fit(x)
    assert adjusted_rand_score(GROUPS, fit.predict(x, level=0)) > 0.85
    assert (fit.resolution_ > 0).tolist() == [False, False, True]


def test_a_coarse_cell_counts_as_its_interval():
    x = np.column_stack([NEAR, 7 * (np.arange(240) % 3 == 0)])
    fit = TClust(1, 0, 1e6).fit(x)
    covariance = np.cov(x.T, bias=True) + np.diag([0, 0, 49 / 12])
    assert_allclose(fit.covariances_[0], covariance)
    assert_allclose(fit.log_likelihood_, -120 * (np.linalg.slogdet(2 * np.pi * covariance)[1] + 3))


@pytest.mark.parametrize("constraint", ["eigenvalue", "common"])
def test_a_constant_column_changes_nothing(constraint):
    frame = pd.DataFrame({"a": NEAR[:, 0], "year": 2020, "b": NEAR[:, 1]})
    fit, plain = (TClust(2, constraint=constraint, random_state=0).fit(x) for x in (frame, NEAR))
    assert fit.log_likelihood_ == plain.log_likelihood_ and fit.scale_.tolist() == [1, np.inf, 1]
    assert_array_equal(fit.predict(frame), plain.labels_)
    assert_array_equal(fit.means_, np.insert(plain.means_, 1, 2020, axis=1))
    assert_array_equal(fit.covariances_[:, ::2, ::2], plain.covariances_)
    assert set(fit.explain_outliers(frame).variable) == {"a", "b"}
    again = TClust(2, constraint=constraint, init=fit).fit(frame)
    assert_allclose(again.log_likelihood_, fit.log_likelihood_)


def test_a_column_that_varies_only_outside_the_sample_is_used():
    x = np.column_stack([blobs(0, n=40_000)[0], np.zeros(40_000)])
    x[-1, 2] = 5
    assert TClust(3, random_state=0).fit(x).resolution_[2] == 5
