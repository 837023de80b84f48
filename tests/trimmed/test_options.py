"""Every option and fitted attribute of the trimmed estimators, against an independent value."""

import numpy as np
import pytest
import references
from numpy.testing import assert_allclose, assert_array_equal
from references import blobs, smooth
from scipy.optimize import minimize_scalar
from scipy.special import logsumexp
from scipy.stats import median_abs_deviation, multivariate_t
from sklearn.model_selection import GridSearchCV
from traffic import counting

import jhist
from jhist import TClust, TrimmedKMeans

X, TRUTH = blobs(0)
# Clusters whose volumes differ by a factor of about 100.
UNEVEN = X + 60 * TRUTH[:, None].clip(0) + (TRUTH[:, None] == 2) * (X - [18, -18])


def own_moments(x, labels):
    groups = [x[labels == j] for j in range(labels.max() + 1)]
    sizes, means = np.array([len(g) for g in groups]), np.array([g.mean(0) for g in groups])
    return sizes, means, np.array([np.cov(g.T, bias=True) for g in groups])


def most_likely_within(values, sizes, ratio):
    """The values (k, m) clipped to the interval of this ratio that a scalar search finds."""

    def clipped(log_least):
        return values.clip(np.exp(log_least), ratio * np.exp(log_least))

    def loss(log_least):
        return sizes @ (np.log(clipped(log_least)) + values / clipped(log_least)).sum(axis=1)

    bounds = np.log([values.min(), values.max()])
    return clipped(minimize_scalar(loss, bounds=bounds, options={"xatol": 1e-10}).x)


@pytest.mark.parametrize("constraint", ["eigenvalue", "determinant"])
@pytest.mark.parametrize("ratio", [4, 1e4])
def test_covariances_are_the_most_likely_that_the_ratio_allows(constraint, ratio):
    fit = TClust(3, max_ratio=ratio, constraint=constraint, random_state=0).fit(UNEVEN)
    sizes, means, covariances = own_moments(UNEVEN, fit.labels_)
    assert fit.constraint_binding_ == (ratio == 4)
    if ratio == 4 and constraint == "eigenvalue":
        values, axes = np.linalg.eigh(covariances)
        covariances = (axes * most_likely_within(values, sizes, 4)[:, None]) @ axes.mT
    elif ratio == 4:
        scales = np.sqrt(np.linalg.det(covariances))[:, None]
        covariances *= (most_likely_within(scales, sizes, 2) / scales)[..., None]
    assert_allclose(fit.covariances_, covariances, rtol=1e-5, atol=1e-12)
    assert_allclose([fit.means_, fit.cluster_centers_], [means, means])
    assert_allclose(fit.weights_, sizes / 228)
    assert_array_equal(fit.sizes_, sizes)


def test_a_common_covariance_is_the_pooled_one_and_equal_weights_are_equal():
    fit = TClust(3, constraint="common", equal_weights=True, random_state=0).fit(X)
    sizes, _, covariances = own_moments(X, fit.labels_)
    assert_allclose(fit.covariances_, 3 * [np.average(covariances, axis=0, weights=sizes)])
    assert_allclose(fit.weights_, 1 / 3)
    assert fit.n_parameters_ == 6 + 3


@pytest.mark.parametrize(
    ("constraint", "covariances"),
    [("eigenvalue", 3 + 5 * (1 - 1 / 9) + 1), ("determinant", 3 + 2 * (1 - 1 / 3) + 1 + 3)],
)
def test_the_number_of_parameters(constraint, covariances):
    fit = TClust(3, 0.1, 9, constraint=constraint, random_state=0).fit(X)
    assert_allclose(fit.n_parameters_, 6 + 2 + covariances)
    assert_allclose(fit.bic_, -2 * references.objective(X, fit) + (8 + covariances) * np.log(216))


def test_scaling_applies_the_constraint_in_robust_units():
    x = X * [1, 300]
    spreads = median_abs_deviation(x)
    scaled = TClust(3, max_ratio=1, scale="mad", random_state=0).fit(x)
    by_hand = TClust(3, max_ratio=1, scale=False, random_state=0).fit(x / spreads)
    assert_allclose(
        scaled.covariances_, by_hand.covariances_ * np.outer(spreads, spreads), atol=1e-9
    )
    assert_allclose(scaled.log_likelihood_, by_hand.log_likelihood_ - 228 * np.log(spreads).sum())


def test_k_means_scales_each_column_by_its_robust_spread():
    x = X * [1, 300]
    spreads = median_abs_deviation(x, scale="normal")
    fit = TrimmedKMeans(3, scale="mad", random_state=0).fit(x)
    sizes, means, covariances = own_moments(x / spreads, fit.labels_)
    assert_allclose(fit.variable_weights_, spreads**-2, rtol=1e-5)
    assert_allclose(fit.cluster_centers_, means * spreads)
    assert_allclose(fit.inertia_, sizes @ np.trace(covariances, axis1=1, axis2=2), rtol=1e-5)
    assert references.partition(fit.labels_) == references.partition(TRUTH)
    assert_array_equal(fit.predict(x), fit.labels_)


def test_adaptive_weights_even_out_the_columns_inertias():
    fit = TrimmedKMeans(3, adaptive=True, random_state=0).fit(X * [1, 300])
    sizes, _, covariances = own_moments(X * [1, 300], fit.labels_)
    within = sizes @ np.diagonal(covariances, axis1=1, axis2=2)
    assert_allclose(fit.variable_weights_, np.sqrt(within.prod()) / within)
    assert_allclose(fit.inertia_, 2 * np.sqrt(within.prod()))


@pytest.mark.parametrize("assignment", ["hard", "mixture"])
def test_the_threshold_and_the_bayes_factors_of_trimmed_rows(assignment):
    x = X * [1, 0.3] / 50
    fit = TClust(3, 0.2, assignment=assignment, random_state=0).fit(x)
    logs, kept = (
        references.log_densities(x, fit.weights_, fit.means_, fit.covariances_),
        fit.labels_ >= 0,
    )
    best = logs.max(axis=1)
    scores = logsumexp(logs, axis=1) if assignment == "mixture" else best
    assert_allclose(fit.threshold_, np.sort(scores)[48])
    assert_allclose(fit.score_samples(x), scores)
    assert_allclose(fit.bayes_factors_[~kept], (best[~kept] - best[kept].min()).clip(max=0))
    assert not fit.assignments().doubtful()[TRUTH < 0].any()


def test_the_score_is_a_density_that_covers_the_outliers_too():
    fit = TClust(3, 0.1, random_state=0).fit(X)
    centre = np.median(X, axis=0)
    unit = 1.4826 * np.median(np.abs(X - centre).max(axis=1))
    clusters = logsumexp(references.log_densities(X, fit.weights_, fit.means_, fit.covariances_), 1)
    rest = multivariate_t(centre, unit**2 * np.eye(2), df=1).logpdf(X)
    assert_allclose(fit.score(X), np.log(0.9 * np.exp(clusters) + 0.1 * np.exp(rest)).mean())


@pytest.mark.parametrize("noise", [0, 0.1])
def test_a_grid_search_finds_the_share_of_outliers(noise):
    x = np.random.default_rng(0).permutation(blobs(1, n=480, noise=noise)[0])
    search = GridSearchCV(TClust(3, random_state=0), {"alpha": [0, 0.12, 0.3]}, cv=2, refit=False)
    assert search.fit(x).best_params_["alpha"] == (0.12 if noise else 0)


def lloyd(x, centres, n_kept, steps):
    """The labels and the inertia at each step."""
    for _ in range(steps):
        squares = ((x[:, None] - centres) ** 2).sum(axis=2)
        labels, nearest = squares.argmin(axis=1), squares.min(axis=1)
        labels[np.argsort(nearest)[n_kept:]] = -1
        yield labels, nearest[labels >= 0].sum()
        centres = own_moments(x, labels)[1]


@pytest.mark.filterwarnings("ignore:The fit had not converged")
@pytest.mark.parametrize(("max_iter", "tol"), [(2, 1e-9), (300, 0.01), (300, 1e-9)])
def test_steps_from_given_centres_stop_as_told(max_iter, tol):
    x = np.random.default_rng(1).normal(size=(240, 2))
    steps = list(lloyd(x, x[:3], 228, 60))
    settled = 2 + np.argmax(-np.diff(np.log([inertia for _, inertia in steps])) <= tol)
    fit = TrimmedKMeans(3, init=x[:3], max_iter=max_iter, tol=tol).fit(x)
    assert (fit.n_iter_, fit.converged_) == (min(settled, max_iter), settled <= max_iter)
    labels, inertia = steps[fit.n_iter_ - 1]
    assert references.partition(fit.labels_) == references.partition(labels)
    assert_allclose(fit.inertia_, inertia)


@pytest.mark.filterwarnings("ignore:The fit had not converged")
def test_a_given_start_is_used_whole():
    start = {"means": X[20:23], "covariances": [np.diag([s, 2]) for s in (1, 3, 5)]}
    fit = TClust(3, init=start | {"weights": [5, 3, 2]}, max_iter=1).fit(X)
    logs = references.log_densities(X, [0.5, 0.3, 0.2], *start.values())
    assert_allclose(fit.log_likelihood_, np.sort(logs.max(axis=1))[12:].sum())


@pytest.mark.parametrize("estimator", [TClust, TrimmedKMeans])
def test_n_init_is_the_least_number_of_starts(estimator):
    def starts(n_init):
        with counting() as traffic:
            estimator(3, n_init=n_init, random_state=0).fit(X)
        return 16 * traffic.launches["_advance"]

    assert starts("auto") < 1600 <= starts(1600)


@pytest.mark.filterwarnings("ignore:The fit had not converged")
def test_seeds_decide_the_search_and_none_follows_numpy():
    x = np.random.default_rng(0).random((240, 2))

    def centres(random_state, numpy_seed=0):
        np.random.seed(numpy_seed)  # noqa: NPY002
        return TrimmedKMeans(70, random_state=random_state).fit(x).cluster_centers_.tolist()

    assert centres(1, 5) == centres(1, 6) != centres(2)
    assert centres(None, 5) == centres(None, 5) != centres(None, 6)
    assert centres(np.random.default_rng(3)) == centres(np.random.default_rng(3))


def test_histograms_are_fitted_in_as_many_coordinates_as_asked():
    h = smooth(0, 240, p=1)
    fit = TClust(3, n_terms=2, scale=False, random_state=0).fit(h)
    x = jhist.WassersteinCoordinates(2).fit_transform(h)
    assert list(fit.coordinate_names_) == ["0:mean", "0:spread"] and fit.n_features_in_ == 1
    assert_allclose(fit.log_likelihood_, references.objective(x, fit))
    assert_allclose(fit.cluster_centers_.mean()[:, 0], own_moments(x, fit.labels_)[1][:, 0])
    for scale, units in (False, 1), ("mad", median_abs_deviation(x)):
        round_in_units = TClust(3, max_ratio=1, n_terms=2, scale=scale, random_state=0).fit(h)
        assert_allclose(*np.diag(round_in_units.covariances_[0]) / units**2)


def test_adaptive_weights_refuse_a_variable_that_varies_only_by_rounding():
    h = smooth(0, 60)
    shared = h.with_bins(*(np.stack([a[:, 0], 0 * a[:, 1] + a[0, 1]], 1) for a in h.cells()))
    for data in np.column_stack([X[:, 0], 0.1 + 0.7 * TRUTH]), shared:
        with pytest.raises(ValueError, match="Variable 1 does not vary"):
            TrimmedKMeans(3, adaptive=True, random_state=0).fit(data)


def test_assignments_take_a_threshold_for_doubt():
    fit = TClust(3, random_state=0).fit(X)
    judged, expected = fit.assignments(), fit.bayes_factors_ >= -60
    assert 0 < expected.sum() < 240
    assert_array_equal([judged.doubtful(-60), judged.to_frame(-60).doubtful], [expected, expected])
    assert_array_equal(judged.summary(-60).n_doubtful, np.bincount(fit.labels_ + 1, expected))


def test_an_explanation_splits_the_distance_by_variable_and_aspect():
    h = smooth(0, 240)
    fit = TClust(1, max_ratio=1, n_terms=2, scale=False, random_state=0).fit(h)
    # A round cluster's parts are the squared offsets.
    offsets = jhist.WassersteinCoordinates(2).fit_transform(h) - fit.means_
    parts = offsets.reshape(240, 2, 2) ** 2 / fit.covariances_[0, 0, 0]
    frame = fit.explain_outliers(h)
    own = parts[frame.unit.astype(int), frame.variable]
    totals = parts.sum(axis=(1, 2))[frame.unit.astype(int)]
    assert_allclose(frame.mahalanobis**2, totals)
    assert_allclose(frame[["position", "size"]], own / totals[:, None], atol=1e-9)
    assert_array_equal(frame.cause == "size", own[:, 1] > own[:, 0])
    assert set(frame.variable[::2]) == {0, 1} and (frame.share[::2] >= 0.5).all()
