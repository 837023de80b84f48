import pickle

import numpy as np
import pytest
import references
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import chi2
from suggestions import ACCEPTABLE, right_of, suggested

import jhist
from jhist.datasets import tclust_example
from jhist.selection.bootstrap import simulate
from jhist.trimmed.parameters import Gaussians

X = tclust_example(2, 1000, random_state=0)[0]


@pytest.fixture(scope="module")
def curves():
    return jhist.ctl_curves(X, [3, 1, 2, 5, 4], [0.1, 0, 0.05], random_state=0)


def test_every_cell_is_a_real_fit_and_curves_never_cross(curves):
    assert np.diff(curves.log_likelihood[np.argsort(curves.n_clusters)], axis=0).min() >= 0
    for row in curves.to_frame().itertuples():
        fit = curves.model(row.n_clusters, row.alpha)
        assert fit.means_.shape == (row.n_clusters, 2)
        assert_allclose([fit.log_likelihood_, references.objective(X, fit)], row.log_likelihood)
        assert_allclose(
            [row.min_weight, row.bic, row.size_0], [fit.weights_.min(), fit.bic_, fit.sizes_[0]]
        )
        assert (row.n_doubtful, row.constraint_binding) == (
            fit.assignments().doubtful().sum(),
            fit.constraint_binding_,
        )
    with pytest.raises(ValueError, match="not on the grid"):
        curves.model(3, 0.07)
    assert_array_equal(
        pickle.loads(pickle.dumps(curves)).model(4, 0.05).labels_, curves.model(4, 0.05).labels_
    )


def test_more_alphas_compile_nothing(curves, compilations):
    jhist.ctl_curves(X, range(1, 6), np.linspace(0, 0.3, 13))
    assert not compilations


@pytest.mark.parametrize("example", ACCEPTABLE)
@pytest.mark.slow
def test_suggestions_on_the_slides_examples(example):
    assert right_of(20, example, 1000, suggested) >= 18


@pytest.mark.slow
def test_the_bootstrap_rejects_too_few_clusters(curves):
    result = curves.bootstrap(0.1, random_state=0)
    assert result.n_clusters == 3
    assert result.p_values[1] == result.p_values[2] == 1 / 61 and result.p_values[3] > 0.02


def test_information_criteria_choose_k():
    curves = jhist.ic_curves(
        references.blobs(0, n=1000)[0], range(1, 6), [1, 4, 64], random_state=0
    )
    assert curves.best().n_clusters == 3 and curves.best().bic_ == pytest.approx(curves.bic.min())


def test_curves_of_histograms_under_another_constraint():
    h = references.smooth(0, 120, p=1)
    curves = jhist.ctl_curves(h, [1, 2], [0, 0.1], constraint="determinant", random_state=0)
    fit = curves.model(2, 0.1)
    assert_array_equal(fit.predict(h), fit.labels_)
    assert isinstance(fit.cluster_centers_, jhist.Histograms)


def test_the_bootstrap_simulates_the_fit_and_outliers_beyond_it():
    axes = np.linalg.qr(np.random.default_rng(0).normal(size=(2, 3, 3)))[0]
    means, variances = np.array([[0, 0, 0], [90, 0, 0.0]]), np.array([[0.1, 1, 9], [1, 2, 4]])
    clusters = Gaussians(np.log([0.7, 0.3]), means, variances, axes, False)
    x = np.asarray(simulate(clusters, 41_000, 40_000, np.random.default_rng(0)))
    clean, outliers = x[:40_000], x[40_000:]
    for j, share in enumerate([0.7, 0.3]):
        covariance, own = axes[j] * variances[j] @ axes[j].T, clean[(clean[:, 0] > 45) == j]
        assert len(own) / 40_000 == pytest.approx(share, abs=0.01)
        assert_allclose(np.cov(own.T), covariance, atol=0.2)
        offsets = outliers - means[j]
        assert np.sum(offsets @ np.linalg.inv(covariance) * offsets, 1).min() > chi2.ppf(0.999, 3)


def test_the_bootstrap_takes_its_level_and_its_number_of_samples():
    curves = jhist.ctl_curves(references.blobs(0)[0], [2, 3], [0.05], random_state=0)
    result = curves.bootstrap(n_samples=4, level=0.3, random_state=0)
    assert result == (3, 0.05, {2: 1 / 5})
    with pytest.raises(ValueError, match="can never give"):
        curves.bootstrap(n_samples=4, level=0.2)


def test_a_grid_takes_its_ratio_and_estimates_the_share_of_outliers():
    x = references.blobs(0, n=1000, noise=0.08)[0]
    curves = jhist.ctl_curves(x, [3, 5], [0.1, 0.2], 1, random_state=0)
    assert np.ptp(np.linalg.eigvalsh(curves.model(3, 0.1).covariances_)) < 1e-12
    assert_allclose(curves.outlier_share[0], 0.08, atol=0.025)
    assert curves.n_kept[0].tolist() == [900, 800] and curves.suggest().alpha <= 0.2
    criteria = jhist.ic_curves(x, [3, 5], [1, 8], 0.1, random_state=0)
    assert_allclose(criteria.bic[0, 0], -2 * curves.log_likelihood[0, 0] + 12 * np.log(900))


def test_three_clean_spheres_in_many_columns_are_three_and_lose_no_row():
    x = np.random.default_rng(0).normal(size=(180, 13)) + np.repeat(8 * np.eye(3, 13), 60, axis=0)
    choice = jhist.ctl_curves(x, [1, 2, 3, 4], [0, 0.05, 0.1], random_state=0).suggest()
    assert (choice.n_clusters, choice.alpha) == (3, 0)
    assert "no rows stand out" in choice.reason and "k = 4 loses" in choice.reason
