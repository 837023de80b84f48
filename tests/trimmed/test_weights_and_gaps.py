"""Rows with weights, and rows with missing cells."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from references import blobs, smooth
from scipy.stats import multivariate_normal
from sklearn.datasets import load_wine
from sklearn.metrics import adjusted_rand_score

import jhist
from jhist import TClust, TrimmedKMeans

X, TRUTH = blobs(0, p=3)
COPIES = np.random.default_rng(0).integers(4, size=240)


def with_gaps(x, share, seed=0):
    return np.where(np.random.default_rng(seed).random(x.shape) < share, np.nan, x)


@pytest.mark.parametrize(
    ("estimator", "names"),
    [
        (TClust(3, 0.1, scale=True), ["means_", "covariances_", "bic_", "scale_", "threshold_"]),
        (TClust(3, 0.1, constraint="diagonal", assignment="mixture"), ["weights_", "bic_"]),
        (TrimmedKMeans(3, 0.1, adaptive=True), ["cluster_centers_", "inertia_"]),
    ],
)
def test_whole_weights_are_repeated_rows(estimator, names):
    results = []
    for x, weights in (X, COPIES), (X.repeat(COPIES, axis=0), None):
        fit = estimator.set_params(random_state=0).fit(x, sample_weight=weights)
        results.append([getattr(fit, name) for name in [*names, "sizes_"]])
    for ours, theirs in zip(*results, strict=True):
        assert_allclose(ours, theirs, rtol=1e-6, atol=1e-9)


@pytest.mark.slow
def test_weighted_histograms_are_repeated_ones():
    h, copies = smooth(0, 60, p=1), COPIES[:60]
    repeated = h[np.arange(60).repeat(copies)]
    for estimator in TrimmedKMeans(2, 0, random_state=0), TClust(1, 0):
        weighted = estimator.fit(h, sample_weight=copies).cluster_centers_
        assert_allclose(weighted.std(), estimator.fit(repeated).cluster_centers_.std())
    ours = TrimmedKMeans(2, 0.1, random_state=0).fit(h, sample_weight=copies)
    assert_allclose(ours.inertia_, TrimmedKMeans(2, 0.1, random_state=0).fit(repeated).inertia_)


def test_weighted_curves_are_those_of_repeated_rows():
    ours, theirs = (
        jhist.ctl_curves(x, [2, 3], [0.08, 0.1], sample_weight=weights, random_state=0)
        for x, weights in ((X, COPIES), (X.repeat(COPIES, axis=0), None))
    )
    for name in "log_likelihood", "bic", "sizes", "n_kept":
        assert_allclose(getattr(ours, name)[1], getattr(theirs, name)[1])
    # Up to the row at the threshold.
    assert_allclose(ours.outlier_share[1], theirs.outlier_share[1], atol=3 / COPIES.sum())
    assert_allclose(ours.model(3, 0.1).bic_, ours.bic[1, 1])


@pytest.mark.parametrize("n", [240, 20_000])
def test_alpha_is_a_share_of_the_weight_whatever_its_unit(n):
    x, truth = blobs(0, n=n, p=3)
    weights = np.random.default_rng(0).lognormal(size=n)
    fit, tiny = (
        TClust(3, 0.15, random_state=0).fit(x, sample_weight=f * weights) for f in (1, 1e-9)
    )
    assert_array_equal(fit.labels_, tiny.labels_)
    assert_allclose(fit.sizes_.sum(), 0.85 * weights.sum())
    kept = fit.labels_ >= 0
    weakest = fit.score_samples(x[kept]).argmin()
    assert 0 <= weights[kept].sum() - 0.85 * weights.sum() < weights[kept][weakest]
    assert adjusted_rand_score(truth[kept], fit.labels_[kept]) == 1


def test_rows_of_no_weight_change_nothing_however_far():
    far = np.r_[X, np.full((400, 3), 1e200)]
    fit = TClust(3, random_state=0).fit(far, sample_weight=np.arange(640) < 240)
    assert_allclose(fit.log_likelihood_, TClust(3, random_state=0).fit(X).log_likelihood_)
    assert (fit.labels_[240:] == -1).all()


@pytest.mark.parametrize(
    ("weights", "cause"),
    [(-COPIES, "not negative"), (COPIES[1:], "240 numbers"), (0 * COPIES, "zero everywhere")],
)
def test_bad_weights_name_their_cause(weights, cause):
    with pytest.raises(ValueError, match=cause):
        TClust().fit(X, sample_weight=weights)


def marginals(x, fit):
    """log D_j of each row's observed cells."""

    def log_density(row, mean, covariance):
        seen = ~np.isnan(row)
        return multivariate_normal(mean[seen], covariance[np.ix_(seen, seen)]).logpdf(row[seen])

    clusters = list(zip(fit.means_, fit.covariances_, strict=True))
    return np.log(fit.weights_) + [[log_density(row, *one) for one in clusters] for row in x]


@pytest.mark.parametrize("constraint", ["eigenvalue", "diagonal"])
@pytest.mark.slow
def test_densities_are_the_marginals_of_the_observed_cells(constraint):
    whole, truth = blobs(0, p=9)
    x = with_gaps(whole, np.random.default_rng(1).uniform(0, 0.6, (240, 1)))
    x = x * 10.0 ** np.arange(9)
    fit = TClust(3, 0.1, constraint=constraint, random_state=0).fit(x)
    logs, kept = marginals(x / 10.0 ** np.arange(9), _in_plain_units(fit)), fit.labels_ >= 0
    logs -= (~np.isnan(x) @ np.log(10.0 ** np.arange(9)))[:, None]
    assert_allclose(fit.log_likelihood_, logs.max(axis=1)[kept].sum())
    assert_array_equal(fit.labels_[kept], logs.argmax(axis=1)[kept])
    assert_array_equal(fit.predict(x), fit.labels_)
    assert adjusted_rand_score(truth[kept], fit.labels_[kept]) == 1 and kept.sum() == 216
    curves = jhist.ctl_curves(x, [3], [0.1], 12, constraint=constraint, random_state=0)
    assert_allclose(curves.log_likelihood[0, 0], curves.model(3, 0.1).log_likelihood_)
    shares = fit.explain_outliers(x).groupby("unit").share.sum()
    assert_allclose(shares, np.ones(24))


def _in_plain_units(fit):
    units = 10.0 ** np.arange(9)
    parts = {
        "means_": fit.means_ / units,
        "covariances_": fit.covariances_ / np.outer(units, units),
    }
    return type("Clusters", (), parts | {"weights_": fit.weights_})


def test_one_gaussian_is_the_known_maximum_for_a_column_missing_at_random():
    a, noise = np.random.default_rng(0).normal(size=(2, 240))
    b, seen = a + 0.5 * noise, a < 0.5
    fit = TClust(1, 0, 1e6, tol=1e-14).fit(np.column_stack([a, np.where(seen, b, np.nan)]))
    slope, intercept = np.polyfit(a[seen], b[seen], 1)
    left = np.var(b[seen] - slope * a[seen])
    assert_allclose(fit.means_[0], [a.mean(), intercept + slope * a.mean()], atol=1e-5)
    assert_allclose(fit.covariances_[0, 1], [slope * a.var(), left + slope**2 * a.var()], atol=1e-5)


@pytest.mark.slow
def test_rows_are_not_trimmed_or_spared_for_having_gaps():
    x = with_gaps(blobs(0, n=6000, p=4, noise=0)[0], 0.2)
    fit, gaps = TClust(3, 0.1, random_state=0).fit(x), np.isnan(x).sum(axis=1)
    assert_allclose([np.mean(fit.labels_[gaps == g] < 0) for g in range(3)], 0.1, atol=0.03)
    new = with_gaps(blobs(1, n=6000, p=4, noise=0)[0], 0.2, 1)
    assert np.mean(fit.predict(new) < 0) == pytest.approx(0.1, abs=0.02)


def test_gaps_in_a_small_table_leave_new_rows_flagged_at_alpha():
    new, rates = blobs(99, n=2000, p=3, noise=0)[0], []
    for seed in range(6):
        fit = TClust(3, random_state=0).fit(with_gaps(blobs(seed, p=3, noise=0)[0], 0.1))
        rates.append(np.mean(fit.predict(new) < 0))
    assert np.mean(rates) == pytest.approx(0.05, abs=0.015)
    assert np.isnan(fit.mahalanobis([[np.nan] * 3])).all()


def test_the_criterion_does_not_depend_on_the_unit_of_weights():
    weighted = [TClust(3, random_state=0).fit(X, None, np.full(240, w)) for w in (1, 1e-3, 1e18)]
    assert_allclose([fit.bic_ for fit in weighted], weighted[0].bic_)


def test_k_means_uses_the_observed_cells():
    x = with_gaps(X, 0.1)
    fit = TrimmedKMeans(3, 0.05, tol=1e-14, random_state=0).fit(x)
    kept = fit.labels_ >= 0
    centres = [np.nanmean(x[fit.labels_ == j], axis=0) for j in range(3)]
    assert_allclose(fit.cluster_centers_, centres, atol=1e-6)
    squares = (x - fit.cluster_centers_[fit.labels_])[kept] ** 2
    assert_allclose(fit.inertia_, np.nansum(squares))
    assert_allclose(-fit.score_samples(x[kept]), 3 * np.nanmean(squares, axis=1))
    adaptive = TrimmedKMeans(3, adaptive=True, random_state=0).fit(x * [1, 10, 100])
    assert_allclose(adaptive.variable_weights_, [100, 1, 0.01], rtol=0.3)


@pytest.mark.parametrize("estimator", [TClust, TrimmedKMeans])
def test_an_empty_row_gets_no_cluster_and_uses_up_no_trimming(estimator):
    x = np.r_[np.full((16, 3), np.nan), X]
    for table in pd.DataFrame(x).astype("Float64"), pl.DataFrame(x, nan_to_null=True):
        fit = estimator(3, random_state=0).fit(table)
        assert_array_equal(fit.labels_[16:], estimator(3, random_state=0).fit(X).labels_)
        assert (fit.labels_[:16] == -1).all() and (fit.predict(table[:16]) == -1).all()
    with pytest.raises(ValueError, match="Column 1 is empty"):
        estimator().fit(X * [1, np.nan, 1])
    with pytest.raises(ValueError, match="infinite.*row 16"):
        estimator().fit(x * [1, np.inf, 1])


@pytest.mark.slow
def test_wines_are_found_with_a_tenth_of_their_cells_missing():
    x, truth = load_wine(return_X_y=True)
    x = with_gaps(x, 0.1)
    assert adjusted_rand_score(truth, TClust(3, random_state=0).fit(x).predict(x, level=0)) > 0.85
