"""Each family of covariances against its definition."""

import numpy as np
import pytest
import references
from numpy.testing import assert_allclose, assert_array_equal
from references import blobs
from sklearn.datasets import load_wine
from sklearn.metrics import adjusted_rand_score
from sklearn.mixture import GaussianMixture

from jhist import TClust
from jhist._device.programs import program
from jhist.trimmed.truncation import truncate_eigenvalues

X, TRUTH = blobs(0, p=5)
X[:, :2] += 2 * np.random.default_rng(0).normal(size=(240, 1))


def own_covariances(fit, x=X):
    return np.array([np.cov(x[fit.labels_ == j].T, bias=True) for j in range(fit.n_clusters)])


def low_rank(covariance):
    values, axes = np.linalg.eigh(covariance)
    values[:3] = values[:3].mean()
    return axes * values @ axes.T


@pytest.mark.parametrize(
    ("options", "form", "count"),
    [
        ({"constraint": "spherical"}, lambda c: np.eye(5) * np.trace(c) / 5, 3),
        ({"constraint": "diagonal"}, lambda c: np.diag(np.diag(c)), 15),
        ({"constraint": "low_rank", "rank": 2}, low_rank, 3 * (4 + 3 + 3)),
    ],
)
@pytest.mark.slow
def test_a_slack_family_is_its_closed_form_and_a_tight_one_is_bounded(options, form, count):
    slack = TClust(3, max_ratio=1e9, random_state=0, **options).fit(X)
    assert adjusted_rand_score(TRUTH, slack.labels_) == 1 and not slack.constraint_binding_
    assert_allclose(slack.covariances_, [form(c) for c in own_covariances(slack)], atol=1e-9)
    assert_allclose(slack.n_parameters_, 15 + 2 + count)
    values = np.linalg.eigvalsh(slack.covariances_)
    tight = TClust(3, max_ratio=1.2, random_state=0, **options).fit(X)
    for fit in slack, tight:
        assert_allclose(fit.unconstrained_ratio_, values.max() / values.min())
        assert_allclose(fit.log_likelihood_, references.objective(X, fit))
    bounded = np.linalg.eigvalsh(tight.covariances_)
    assert tight.constraint_binding_ and bounded.max() / bounded.min() == pytest.approx(1.2)
    assert tight.n_parameters_ < slack.n_parameters_ - 1


def test_an_untrimmed_diagonal_mixture_is_scikit_learns():
    x = X[12:] / 4 + np.random.default_rng(1).normal(size=(228, 5))
    ours = TClust(3, 0, 1e6, constraint="diagonal", assignment="mixture", tol=1e-13, random_state=0)
    theirs = GaussianMixture(
        3, covariance_type="diag", reg_covar=0, tol=1e-13, means_init=ours.fit(x).means_
    )
    assert_allclose(ours.log_likelihood_, 228 * theirs.fit(x).score(x))


def test_many_eigenvalues_and_numpy_give_the_same_truncation():
    rng = np.random.default_rng(0)
    values, counts = rng.lognormal(0, 2, (4, 3)), np.array([5.0, 0, 40, 9])
    few = np.asarray(program()(truncate_eigenvalues)(values, counts, 7.0))
    many = np.asarray(program()(truncate_eigenvalues)(np.tile(values, 50), counts, 7.0))
    assert_allclose(many, np.tile(few, 50))
    batch = truncate_eigenvalues(np.stack([values] * 2), np.stack([counts] * 2), np.array([7, 1e9]))
    assert_allclose(batch[0], few)
    assert_allclose(batch[1, counts > 0], values[counts > 0])


def test_the_bound_on_shapes():
    fit = TClust(3, 0.05, 2, constraint="determinant", max_shape_ratio=3, random_state=0).fit(X)
    values, own = np.linalg.eigvalsh(fit.covariances_), np.linalg.det(own_covariances(fit))
    assert_allclose(values[:, -1] / values[:, 0], 3)
    assert_allclose(np.ptp(np.log(values).sum(axis=1)), np.log(2))
    assert_allclose(fit.unconstrained_ratio_, own.max() / own.min())
    assert_allclose(fit.n_parameters_, 17 + 30 + 2 * (1 - 2**-0.2) + 1 + 3 * 4 * 2 / 3)
    assert TClust(3, constraint="determinant", scale=False).fit(X).max_shape_ratio_ == 1e10
    with pytest.raises(ValueError, match="max_shape_ratio is for"):
        TClust(max_shape_ratio=3).fit(X)


def test_top_coded_incomes_leave_age_a_sane_deviation():
    rng = np.random.default_rng(0)
    x = np.column_stack([rng.normal(45, 12, 240), rng.lognormal(10.8, 0.7, 240).clip(0, 80_000)])
    fit = TClust(3, constraint="determinant", random_state=0).fit(x)
    assert np.sqrt(fit.covariances_[:, 0, 0]).max() < 24


def test_a_singular_pooled_covariance_is_fitted():
    x, truth = load_wine(return_X_y=True)
    x = np.column_stack([x, x[:, 0] + x[:, 1], np.ones(len(x))])
    fit = TClust(3, constraint="common", random_state=0).fit(x)
    assert adjusted_rand_score(truth, fit.predict(x, level=0)) > 0.85 and fit.constraint_binding_


def test_a_wide_table_is_fitted_by_the_small_families():
    x, truth = blobs(0, n=120, p=600, k=2)
    assert_array_equal(
        TClust(2, constraint="diagonal", random_state=0).fit(x).labels_ < 0, truth < 0
    )
