import json
import pickle

import jax.numpy as jnp
import numpy as np
import pandas as pd
import polars as pl
import pytest
import references
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from references import blobs
from scipy.special import softmax
from sklearn.metrics import adjusted_rand_score
from sklearn.mixture import GaussianMixture
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import RobustScaler

from jhist import TClust, TrimmedKMeans

X, TRUTH = blobs(0)


@pytest.fixture(scope="module")
def fit():
    return TClust(3, random_state=0).fit(X)


def test_swiss_bank_notes(reference_data):
    notes = pd.read_csv(reference_data / "points" / "swissbank.csv")
    fit = TClust(n_clusters=2, alpha=0.1, max_ratio=50, random_state=0).fit(notes)
    assert fit.log_likelihood_ == pytest.approx(-496.9406, abs=1e-4)


@pytest.mark.slow
def test_the_default_search_against_r(reference_data):
    reached = 0
    for problem in json.loads((reference_data / "points" / "tclust.json").read_text()):
        x = pd.read_csv(reference_data / "points" / f"{problem.pop('data')}.csv")
        runs, best = problem.pop("default_runs"), problem.pop("best")
        # With equal weights R's objective has 1/h where 1/k belongs, which would flatter ours.
        kept = sum(label >= 0 for label in best["labels"])
        shift = -kept * np.log(sum(best["weights"]))
        ours = np.median(
            [TClust(**problem, random_state=seed).fit(x).log_likelihood_ for seed in range(5)]
        )
        assert ours >= np.median(runs) + shift - 1e-6, problem
        reached += ours >= best["log_likelihood"] + shift - 1e-3
    assert reached == 15


@pytest.mark.parametrize("seed", range(4))
def test_a_tight_cluster_of_half_a_percent_is_found(seed):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(200_000, 3)) + 8 * rng.integers(2, size=(200_000, 1))
    x[-10_000:] = rng.uniform(-15, 25, (10_000, 3))
    x[:1000] = 0.3 * rng.normal(size=(1000, 3)) + [12, -5, 3]
    fit = TClust(3, alpha=0.05, random_state=seed).fit(x)
    assert np.mean(fit.labels_[:1000] == 2) > 0.9 and fit.sizes_[2] < 1100


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"constraint": "determinant"},
        {"constraint": "common", "equal_weights": True},
        {"assignment": "mixture"},
        {"scale": True},
    ],
)
@settings(max_examples=5)
@given(st.integers(0, 10**6))
def test_the_reported_parameters_give_the_reported_objective(options, seed):
    x, truth = blobs(seed)
    fit = TClust(3, random_state=seed, **options).fit(x)
    assert_allclose(fit.log_likelihood_, references.objective(x, fit), rtol=1e-11)
    assert adjusted_rand_score(truth, fit.labels_) > 0.95 and fit.converged_
    assert_array_equal(fit.predict(x), fit.labels_)
    assert_array_equal(np.bincount(fit.labels_[fit.labels_ >= 0]), np.sort(fit.sizes_)[::-1])


@settings(max_examples=8)
@given(st.integers(0, 10**6), st.sampled_from([1e-9, 1, 1e9]), st.sampled_from([0, 1e9]))
def test_shifting_rotating_and_scaling_change_no_label(seed, factor, shift):
    x = blobs(seed, noise=0.02)[0]
    rotation = np.linalg.qr(np.random.default_rng(seed).normal(size=(2, 2)))[0]
    plain, moved = (
        TClust(3, scale=False, random_state=0).fit(a) for a in (x, (x @ rotation + shift) * factor)
    )
    assert_array_equal(plain.labels_, moved.labels_)
    assert_allclose(
        moved.log_likelihood_ + 228 * 2 * np.log(factor), plain.log_likelihood_, rtol=1e-6
    )


def test_an_untrimmed_mixture_is_scikit_learns():
    x = blobs(1, noise=0)[0] / [3, 1] + np.random.default_rng(0).normal(size=(240, 2))
    ours = TClust(3, 0, 1e6, assignment="mixture", init=[[0, 0], [3, -9], [6, -18]], tol=1e-13).fit(
        x
    )
    theirs = GaussianMixture(3, reg_covar=0, tol=1e-13, means_init=ours.means_, random_state=0).fit(
        x
    )
    assert not ours.constraint_binding_
    assert_allclose(ours.log_likelihood_, 240 * theirs.score(x))
    assert_allclose(ours.covariances_, theirs.covariances_, atol=1e-4)


def test_scores_probabilities_distances_and_criterion(fit):
    logs = references.log_densities(X, fit.weights_, fit.means_, fit.covariances_)
    assert_allclose(fit.score_samples(X), logs.max(axis=1))
    assert_allclose(fit.predict_proba(X), softmax(logs, axis=1), atol=1e-12)
    offsets = X - fit.means_[1]
    assert_allclose(
        fit.mahalanobis(X)[:, 1] ** 2,
        np.sum(offsets @ np.linalg.inv(fit.covariances_[1]) * offsets, 1),
    )
    assert_allclose(
        fit.bic_, -2 * fit.log_likelihood_ + (6 + 2 + 3 + 5 * 11 / 12 + 1) * np.log(228)
    )
    assert_array_equal(fit.predict([[1e30, 0], fit.means_[2]]), [-1, 2])


def test_bayes_factors(fit):
    logs = references.log_densities(X, fit.weights_, fit.means_, fit.covariances_)
    ordered, kept = np.sort(logs, axis=1), fit.labels_ >= 0
    expected = np.where(
        kept, ordered[:, -2] - ordered[:, -1], ordered[:, -1] - ordered[kept, -1].min()
    )
    for judged in fit.assignments(), fit.assignments(X):
        assert_allclose(judged.bayes_factors, expected, atol=1e-8)
        assert_array_equal(
            judged.second_best, np.where(kept, logs.argsort(axis=1)[:, -2], logs.argmax(axis=1))
        )
        assert_array_equal(judged.doubtful(), expected >= np.log(0.75))
    assert_allclose(
        judged.summary().mean_bayes_factor, pd.Series(expected).groupby(fit.labels_).mean()
    )
    assert np.isfinite(fit.assignments([[1e200, 0]]).bayes_factors).all()


def test_spare_clusters_stay_empty_and_come_last():
    x = np.random.default_rng(0).normal(size=(240, 2))
    fit = TClust(3, 0.2, max_ratio=1, random_state=0).fit(x)
    assert fit.weights_.tolist() == [1, 0, 0] and fit.constraint_binding_
    assert np.isfinite(fit.covariances_).all() and not fit.predict_proba(x)[:, 1:].any()
    assert np.isneginf(fit.bayes_factors_[fit.labels_ == 0]).all()


def test_starting_from_a_fit_and_stopping_early(fit):
    assert_allclose(TClust(3, init=fit).fit(X).log_likelihood_, fit.log_likelihood_)
    with pytest.warns(UserWarning, match="max_iter=1"):
        assert not TClust(3, init=X[20:23], max_iter=1).fit(X).converged_


def test_frames_pipelines_pickles_and_seeds(fit):
    for frame in pd.DataFrame(X, columns=["a", "b"]), pl.DataFrame(X, schema=["a", "b"]):
        named = pickle.loads(pickle.dumps(TClust(3, random_state=0).fit(frame)))
        assert list(named.feature_names_in_) == ["a", "b"]
        assert named.log_likelihood_ == fit.log_likelihood_
        assert_array_equal(named.predict(frame), fit.labels_)
        assert type(named.explain_outliers(frame)) is type(frame)
    assert_array_equal(
        make_pipeline(RobustScaler(), TClust(3, random_state=0)).fit_predict(X), fit.labels_
    )
    assert_array_equal(
        TClust(3, random_state=0).fit(jnp.asarray(X)).predict(jnp.asarray(X)), fit.labels_
    )


def test_other_values_and_nearby_sizes_compile_nothing(compilations):
    x = blobs(0, n=6100)[0]
    TClust(3, random_state=0).fit(x[:5900])
    compilations.clear()
    TClust(3, alpha=0.2, max_ratio=3, random_state=5).fit(x)
    assert not compilations


@pytest.mark.parametrize("seed", range(5))
def test_a_sample_with_more_than_its_share_of_outliers_ruins_nothing(seed):
    x, truth = blobs(0, n=6100)
    x[truth < 0] *= 1e6
    assert adjusted_rand_score(truth, TClust(3, random_state=seed).fit(x).labels_) > 0.99


def test_groups_that_float32_cannot_see_are_found_in_a_large_table():
    rng, truth = np.random.default_rng(0), np.arange(6100) % 3 // 2
    wide = rng.normal(size=6100)
    x = np.column_stack([wide, wide + 1e-5 * (rng.normal(size=6100) + 12 * truth)])
    fit = TClust(2, 0, constraint="determinant", scale=False, n_init=200, random_state=0).fit(x)
    assert_array_equal(fit.labels_, truth)


def test_rounding_loses_no_row():
    assert np.sum(TClust(3, alpha=0.3).fit(X[:90]).labels_ >= 0) == 63


def awkward_tables():
    rng = np.random.default_rng(0)
    yield "most rows identical", np.where(np.arange(240)[:, None] < 170, 1.0, X)
    yield "a constant column", X * [1, 0]
    yield "collinear columns", X[:, :1] * [1, 2]
    yield "one column", X[:, :1]
    yield "more columns than rows", rng.normal(size=(20, 45))
    yield "ties", rng.integers(3, size=(240, 2))
    yield "unequal scales", X * [1e-4, 1e4]
    yield "outliers at 1e30", np.where(TRUTH[:, None] < 0, 1e30 * X, X)
    yield "outliers at 1e300", np.where(TRUTH[:, None] < 0, 1e300 * X, X)
    yield "tight and far apart", X + 1e8 * TRUTH[:, None]
    yield "float32", X.astype(np.float32)


@pytest.mark.parametrize(
    ("case", "x"), list(awkward_tables()), ids=lambda value: value if isinstance(value, str) else ""
)
@pytest.mark.slow
def test_hard_input_gives_a_right_result(case, x):
    fit, scaled = (TClust(3, scale=scale, random_state=0).fit(x) for scale in (False, True))
    means = TrimmedKMeans(3, random_state=0).fit(x)
    assert np.isfinite(scaled.log_likelihood_) and (scaled.predict(x, level=0) >= 0).all()
    kept = fit.labels_ >= 0
    assert kept.sum() == np.sum(means.labels_ >= 0) == len(x) * 19 // 20
    assert_allclose(
        fit.log_likelihood_, references.objective(x[kept].astype(float), fit), rtol=1e-7
    )
    values = np.linalg.eigvalsh(fit.covariances_)
    assert values.max() <= 12.000001 * values.min() and not np.isnan(fit.bayes_factors_).any()
    offsets = (x - means.cluster_centers_[means.labels_])[means.labels_ >= 0]
    assert_allclose(means.inertia_, np.sum(offsets**2), rtol=1e-7)
    if case.startswith(("outliers", "tight", "float32")):
        assert (
            adjusted_rand_score(TRUTH, fit.labels_)
            == adjusted_rand_score(TRUTH, scaled.labels_)
            == adjusted_rand_score(TRUTH, means.labels_)
            == 1
        )


@pytest.mark.parametrize("options", [{"scale": True}, {"constraint": "common"}])
def test_column_units_do_not_matter_once_scaled_or_pooled(options):
    plain, stretched = (TClust(3, random_state=0, **options).fit(x) for x in (X, X * [1e-4, 1e4]))
    assert_array_equal(plain.labels_, stretched.predict(X * [1e-4, 1e4]))


@pytest.mark.parametrize(
    ("x", "options", "cause"),
    [
        (np.ones((50, 2)), {}, "identical.*Lower alpha"),
        (np.where(np.arange(240)[:, None] < 230, 1.0, X), {"scale": False}, "identical"),
        (X[:3], {"n_clusters": 3}, "more than the 2 rows kept"),
        (X * [1, 0], {"max_ratio": np.inf, "scale": False}, "max_ratio"),
        (np.where(TRUTH[:, None] < 0, 1e300 * X, X), {"alpha": 0}, "too far"),
        (np.array([[1, 2], [np.inf, 3]]), {}, "Column 0 has an infinite.*row 1"),
        (pd.DataFrame({"a": [1, 2], "b": ["x", "y"]}), {}, "'b' holds text"),
        (X, {"alpha": 1}, r"alpha.*\[0, 1\)"),
        (X, {"alpha": -0.1}, r"alpha.*\[0, 1\)"),
        (X, {"max_ratio": 0.5}, "max_ratio.*at least 1"),
        (np.ones((4, 501)), {}, "at most 500 columns"),
    ],
)
def test_impossible_input_names_its_cause(x, options, cause):
    with pytest.raises(ValueError, match=cause):
        TClust(**{"n_clusters": 3} | options).fit(x)
