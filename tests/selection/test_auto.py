import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
import references
from numpy.testing import assert_allclose, assert_array_equal
from references import blobs
from sklearn.datasets import load_wine
from sklearn.metrics import adjusted_rand_score
from suggestions import ACCEPTABLE, automatic, right_of

import jhist
from jhist import AutoTClust

X, TRUTH = blobs(0, n=1000)
FIVE = range(1, 6)


def fitted(x, n_clusters=FIVE, sample_weight=None, **options):
    return AutoTClust(n_clusters, random_state=0, **options).fit(x, sample_weight=sample_weight)


@pytest.fixture(scope="module")
def auto():
    return fitted(pd.DataFrame(X, columns=["a", "b"]))


def test_it_finds_the_groups_and_trims_the_outliers(auto):
    frame = pd.DataFrame(X, columns=["a", "b"])
    assert (auto.n_clusters_, auto.constraint_, auto.close_) == (3, "spherical", False)
    assert auto.alpha_ == pytest.approx(0.05, abs=0.005) and auto.rank_ is None
    assert adjusted_rand_score(TRUTH, auto.labels_) > 0.98
    assert_allclose(auto.log_likelihood_, references.objective(X, auto))
    best, copy = auto.best_estimator_, pickle.loads(pickle.dumps(auto))
    assert (best.alpha, best.max_ratio) == (auto.alpha_, auto.max_ratio_)
    assert_array_equal([copy.predict(frame), best.labels_], [auto.labels_] * 2)
    assert_array_equal(auto.predict_proba(frame + 1), best.predict_proba(frame + 1))


def test_it_shows_what_it_compared_and_why_the_winner_won(auto):
    table, summary = auto.candidates_, str(auto.summary())
    assert set(table.n_clusters) == set(FIVE) and table.criterion.is_monotonic_decreasing
    assert set(table.constraint) == {"spherical", "diagonal", "common", "eigenvalue"}
    assert_allclose(table.behind, table.criterion[0] - table.criterion)
    assert table.n_parameters[0] == auto.n_parameters_
    shortfall = table.log_likelihood[0] - table.log_likelihood[table.n_clusters == 2].iloc[0]
    assert f"loses {shortfall:,.1f} in log-likelihood" in summary and "k = 4" in summary
    assert "close" not in summary and "largest" not in summary
    assert "largest that was tried" in fitted(blobs(0, n=1000, k=7)[0]).summary().doubts[0]


def test_the_criterion_of_one_clean_gaussian_is_its_likelihood_less_its_price():
    x = np.random.default_rng(0).normal(size=(1000, 2)) * [1, 100]
    first = fitted(x, 1, alpha=0, constraint="common").candidates_.iloc[0]
    likelihood = -500 * (np.linalg.slogdet(2 * np.pi * np.cov(x.T, bias=True))[1] + 2)
    assert_allclose(first.log_likelihood, likelihood)
    assert_allclose(
        first.criterion, likelihood - 5 * (0.75 * np.log(1000) / 2 + 1 + 5 / 995), rtol=1e-6
    )


@pytest.mark.parametrize("draw", ["normal", "uniform", "laplace"])
def test_one_group_is_called_no_sign_of_clusters(draw):
    auto = fitted(getattr(np.random.default_rng(0), draw)(size=(1000, 2)))
    assert auto.n_clusters_ == 1 and "no sign of clusters" in str(auto.summary())


@pytest.mark.slow
def test_somewhere_between_one_group_and_two_the_choice_is_close():
    x, sides = np.random.default_rng(0).normal(size=(1000, 2)), np.arange(1000)[:, None] % 2
    fits = [fitted(x + sides * [gap, 0]) for gap in np.arange(2, 4.6, 0.1)]
    close = [fit for fit in fits if fit.close_]
    assert [(fit.n_clusters_, fit.close_) for fit in (fits[0], fits[-1])] == [
        (1, False),
        (2, False),
    ]
    assert close and all("The choice is close" in str(fit.summary()) for fit in close)


@pytest.mark.parametrize(
    ("constraint", "factors"),
    [
        ("spherical", [np.eye(2)] * 3),
        ("diagonal", [np.diag([1, 0.3]), np.diag([0.3, 1]), np.eye(2)]),
        ("common", [[[1, 0.8], [0, 0.4]]] * 3),
        ("eigenvalue", [[[1, 0.8], [0, 0.4]], [[1, -0.8], [0, 0.4]], np.eye(2)]),
    ],
)
@pytest.mark.slow
def test_clean_groups_get_their_own_family_and_no_trimming(constraint, factors):
    labels = np.repeat([0, 1, 2], [600, 370, 30])
    noise = np.random.default_rng(0).normal(size=(1000, 1, 2)) @ np.array(factors)[labels]
    auto = fitted(noise[:, 0] + 12 * np.eye(3, 2)[labels])
    assert (auto.constraint_, auto.alpha_) == (constraint, 0)
    assert_array_equal(auto.labels_, labels)


@pytest.mark.parametrize("share", [0.02, 0.1, 0.25])
def test_scattered_noise_is_trimmed_and_is_no_cluster(share):
    x, count = blobs(0, n=1000, noise=0)[0], int(1000 * share)
    x[:count] = np.random.default_rng(1).uniform(-40, 40, (count, 2))
    auto = fitted(x)
    assert auto.n_clusters_ == 3 and auto.alpha_ == pytest.approx(share, rel=0.15)


@pytest.mark.parametrize("example", ACCEPTABLE)
@pytest.mark.slow
def test_the_slides_examples(example):
    assert right_of(10, example, 1000, automatic) >= 9


def test_options_fix_what_they_name():
    auto = fitted(X, 5, alpha=0.1, max_ratio=[2, 7], constraint=["Eigenvalue", "determinant"])
    assert (auto.n_clusters_, auto.alpha_, auto.sizes_.sum()) == (5, 0.1, 900)
    listed = auto.candidates_[["n_clusters", "alpha", "constraint", "max_ratio"]]
    assert sorted(listed.itertuples(index=False)) == [
        (5, 0.1, name, ratio) for name in ("determinant", "eigenvalue") for ratio in (2, 7)
    ]
    for options in {"alpha": "some"}, {"constraint": "round"}, {"max_ratio": [0.5]}:
        with pytest.raises(ValueError, match=next(iter(options))):
            fitted(X, **options)
    with pytest.raises(ValueError, match="at most 500 columns"):
        fitted(np.random.default_rng(0).normal(size=(20, 501)))


@pytest.mark.slow
def test_weights_gaps_polars_and_a_large_table():
    x, truth = blobs(0, n=9000, k=4, noise=0.01)
    x[::7, 0] = np.nan
    auto = fitted(pl.DataFrame(x), sample_weight=truth != 3)
    assert auto.n_clusters_ == 3 and isinstance(auto.candidates_, pl.DataFrame)
    assert adjusted_rand_score(np.where(truth == 3, -1, truth), auto.labels_) > 0.99


def three(n=300, p=4):
    labels = np.arange(n) % 3
    return np.random.default_rng(0).normal(size=(n, p)) + 8 * np.eye(3, p)[labels], labels


def awkward_tables():
    (x, labels), rng, last = three(), np.random.default_rng(1), np.arange(4) == 3
    yield "a total", np.column_stack([x[:, :3], x[:, 0] + x[:, 1]]), None
    yield "three levels", np.column_stack([x[:, :3], rng.integers(3, size=300)]), None
    yield "rounded", x.round(), None
    yield "gaps", np.where(rng.random(x.shape) < 0.1, np.nan, x), None
    yield "a group lacks a column", np.where((labels[:, None] == 0) & last, np.nan, x), None
    yield "a sparse column", np.where((np.arange(300)[:, None] > 20) & last, np.nan, x), None
    yield "a far row", np.r_[x[:-1], [[1e9] * 4]], None
    yield "a sentinel in several rows", np.r_[x[:-6], [[999] * 4] * 6], None
    yield "copies", x, rng.integers(1, 5, 300)
    yield "huge weights", x, np.full(300, 1e18)


@pytest.mark.parametrize("case", [case for case, *_ in awkward_tables()])
@pytest.mark.slow
def test_what_is_no_group_makes_no_cluster(case):
    x, weights = next(parts for name, *parts in awkward_tables() if name == case)
    auto = fitted(x, sample_weight=weights)
    assert auto.n_clusters_ == 3 and auto.sizes_.all() and auto.alpha_ < 0.04
    assert adjusted_rand_score(three()[1][:294], auto.predict(x[:294], level=0)) > 0.9
    assert (auto.labels_[np.nanmax(x, axis=1) > 100] == -1).all()


@pytest.mark.parametrize("whole", [False, True])
@pytest.mark.slow
def test_a_few_heavy_rows_neither_make_clusters_nor_push_others_out(whole):
    x, labels = three()
    for seed in range(4):
        weights = np.random.default_rng(seed).lognormal(0, 2, 300)
        auto = fitted(x, sample_weight=np.ceil(100 * weights) if whole else weights)
        assert adjusted_rand_score(labels, auto.predict(x, level=0)) > 0.85
        assert (auto.labels_ < 0).sum() <= 3
        if not whole:
            assert_array_equal(np.bincount(auto.labels_), [100] * 3)
            means = [np.average(x, 0, weights * (auto.labels_ == j)) for j in range(3)]
            assert_allclose(auto.means_, means, atol=1e-6)


@pytest.mark.slow
def test_many_copies_of_one_row_are_a_cluster_and_hide_no_other():
    x, labels = three()
    auto = fitted(np.r_[x, [[-9.0] * 4] * 150])
    assert adjusted_rand_score(np.r_[labels, [3] * 150], auto.labels_) > 0.97


@pytest.mark.slow
def test_more_columns_than_rows():
    x, labels = three(60, 70)
    x -= 2 * np.eye(3, 70)[labels]
    assert_array_equal(fitted(x).predict(x, level=0), labels)
    assert fitted(x - 6 * np.eye(3, 70)[labels]).n_clusters_ == 1


@pytest.mark.slow
def test_wines_in_their_own_units():
    x, truth = load_wine(return_X_y=True)
    auto = fitted(x)
    assert auto.n_clusters_ == 3 and adjusted_rand_score(truth, auto.predict(x, level=0)) > 0.8
    assert "divided by their spreads" in str(auto.summary())


@pytest.mark.slow
def test_histograms():
    groups = np.arange(120) % 3
    values = np.random.default_rng(0).normal(size=(120, 200))
    values = values * np.array([1, 1, 2])[groups, None] + np.array([0, 1, 0])[groups, None]
    records = pd.DataFrame({"unit": np.arange(120).repeat(200), "x": values.ravel()})
    auto = fitted(jhist.Histograms.from_samples(records, "unit"))
    assert adjusted_rand_score(groups, auto.labels_) > 0.95 and len(auto.cluster_centers_) == 3
