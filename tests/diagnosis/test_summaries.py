import re

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from references import towns

import jhist

ESTIMATORS = {
    "TClust": lambda k: jhist.TClust(k, 0.01, random_state=0),
    "AutoTClust": lambda k: jhist.AutoTClust(k, 0.01, constraint="diagonal", random_state=0),
    "TrimmedKMeans": lambda k: jhist.TrimmedKMeans(k, 0.01, scale=True, random_state=0),
    "Monothetic": lambda k: jhist.MonotheticClustering(k, scale=True),
    "Polythetic": lambda k: jhist.PolytheticClustering(k, scale=True),
}


def shops(odd=True):
    """120 ordinary, 80 dear and 50 large ones, and perhaps three that open for 60 hours."""
    x = np.random.default_rng(0).normal([50, 2000, 10], [2, 100, 1], (250, 3))
    x[120:200, 0] += 30
    x[200:, 1] += 1500
    x[:3, 2] += [52 * odd, 51 * odd, 50 * odd]
    return pd.DataFrame(x, [f"shop {i}" for i in range(250)], ["<b>$price$", "area", "hours"])


def with_noise(table, n):
    noise = np.random.default_rng(1).uniform([0, 0, 0], [130, 5000, 25], (n, 3))
    return np.vstack([table, noise])


@pytest.mark.parametrize("name", ESTIMATORS)
def test_centres_and_spreads_are_those_of_the_clusters_rows(name):
    table = shops(odd=name in ("TClust", "AutoTClust", "TrimmedKMeans"))
    fit = ESTIMATORS[name](3).fit(table)
    summary, members = fit.summary(), table[fit.labels_ >= 0].groupby(fit.labels_[fit.labels_ >= 0])
    found = summary.variables.pivot(index="cluster", columns="variable")
    assert_allclose(found.centre[table.columns], members.mean(), rtol=1e-6)
    assert_allclose(found.spread[table.columns], members.std(ddof=0), rtol=1e-4)
    assert_allclose(found.share[table.columns].iloc[0], fit.variable_shares_)
    traits = summary.clusters.sort_values("size").set_apart_by.tolist()
    assert traits[0].startswith("high area") and traits[1].startswith("high <b>$price$")
    assert name == "TClust" or not summary.doubts
    if (fit.labels_ < 0).any():
        assert "3 rows (1.2%), namely 'shop 0', 'shop 1', 'shop 2'" in summary.notes[0]
    html = summary._repr_html_()
    assert "&lt;b&gt;<span>$</span>price" in html and "<b>$" not in html


@pytest.mark.parametrize("name", ESTIMATORS)
@pytest.mark.slow
def test_histograms_are_described_by_their_barycentres(name):
    summary = ESTIMATORS[name](3).fit(towns(0, 41, gaps=True)).summary()
    traits = "; ".join(summary.clusters.set_apart_by)
    assert "high income" in traits and "more status = single" in traits
    incomes = summary.variables.query("variable == 'income'")
    assert_allclose(sorted(incomes.centre), [100, 100, 150], atol=2)
    assert_allclose(incomes.spread, 20, atol=2)


@pytest.mark.parametrize(
    ("estimator", "table", "doubt"),
    [
        (jhist.TrimmedKMeans(3, random_state=0), shops(), "'area' alone has 100%"),
        (jhist.TrimmedKMeans(2, 0, scale=True), shops(False)[:120], "are close"),
        (jhist.MonotheticClustering(4, scale=True), shops(), "3 members or fewer"),
        (jhist.MonotheticClustering(4), shops(False), "last split explains only"),
        (jhist.TClust(3, 0.2, random_state=0), shops(), "ordinary ones are trimmed"),
        (jhist.TClust(3, 0.01, random_state=0), with_noise(shops(), 20), "more than α"),
        (jhist.TClust(3, 0.01, 1, random_state=0), shops(), "The constraint shapes"),
        (jhist.TClust(2, random_state=0), np.exp(shops(False) / [1, 50, 1]), "Long tails in"),
        (jhist.TClust(2, 0.3, random_state=0), shops()[:30], "only 30 rows.*30% that are trimmed"),
    ],
)
@pytest.mark.slow
def test_what_should_raise_doubt_is_named(estimator, table, doubt):
    assert re.search(doubt, " ".join(estimator.fit(table).summary().doubts))


@pytest.mark.parametrize("name", ["TClust", "TrimmedKMeans"])
@pytest.mark.slow
def test_a_column_that_a_cluster_lacks_is_not_described(name):
    table = shops(False)
    table.iloc[200:, 2] = np.nan
    hours = ESTIMATORS[name](3).fit(table).summary().variables.query("variable == 'hours'")
    assert hours.centre.isna().tolist() == [False, False, True]


def test_a_cluster_between_two_others_is_only_fairly_low():
    x = np.repeat([0.0, 10, 100], [50, 50, 150]) + np.random.default_rng(0).normal(size=250)
    words = jhist.MonotheticClustering(3).fit(x[:, None]).summary().clusters.set_apart_by
    assert words.tolist() == ["low x0", "fairly low x0", "high x0"]


def test_a_grid_summarises_its_choice():
    for grid in (
        jhist.ctl_curves(shops(), [2, 3], [0, 0.02, 0.1], random_state=0),
        jhist.kmeans_curves(shops(), [2, 3], [0, 0.02, 0.1], scale=True, random_state=0),
        jhist.ic_curves(shops(), [2, 3], [1, 4, 16], random_state=0),
    ):
        summary = grid.summary()
        assert "6 fits" in summary.title and len(summary.clusters) == 3
        assert "k = 3 is the largest that was tried" in " ".join(summary.doubts)


def test_one_cluster_a_matrix_and_other_frames():
    table = pl.from_pandas(shops(False))
    assert jhist.MonotheticClustering(1).fit(table).summary().variables.shape == (3, 5)
    tree = jhist.PolytheticClustering(2, "precomputed").fit(jhist.pairwise(table.to_numpy()))
    assert sorted(tree.summary().clusters["size"]) == [50, 200] and "200" in str(tree.summary())


@pytest.mark.slow
def test_nothing_prints_at_length():
    x = np.random.default_rng(0).normal(size=(900, 40))
    tree, fit = jhist.MonotheticClustering(200).fit(x), jhist.TClust(2, n_init=1).fit(x[:250, :3])
    for result in tree, tree.summary(), fit.assignments():
        assert len(str(result).splitlines()) <= 45
    assert len(tree.as_text().splitlines()) == 400 and len(tree.summary().clusters) == 200


@pytest.mark.parametrize("name", ["TClust", "TrimmedKMeans"])
@pytest.mark.slow
def test_outliers_come_with_observed_and_expected_values(name):
    table = shops()
    first = ESTIMATORS[name](3).fit(table).explain_outliers(table).iloc[0]
    assert first.variable == "hours" and first.observed == table.hours.iloc[0]
    assert first.expected == pytest.approx(table.hours[3:120].mean())
    h = towns(0, 41, gaps=True)
    fit = ESTIMATORS[name](3).fit(h)
    why = fit.explain_outliers(h).set_index("variable")
    income, status, centres = why.loc["income"], why.loc["status"], fit.cluster_centers_
    assert_allclose(income.observed, h.mean("frame").income[income.unit])
    assert_allclose(income.expected_std, centres.std()[income.nearest_cluster, 0])
    assert_allclose(
        status.expected, centres.shares("status")[status.category][status.nearest_cluster]
    )
    assert not len(fit.explain_outliers(h[fit.labels_ >= 0]))


@pytest.mark.parametrize("name", ["TrimmedKMeans", "Monothetic"])
def test_rounding_in_a_constant_column_is_neither_a_spread_nor_a_trait(name):
    summary = ESTIMATORS[name](3).fit(shops(False).assign(hours=0.1)).summary()
    assert not summary.variables.query("variable == 'hours'").spread.any()
    assert "hours" not in " ".join(summary.clusters.set_apart_by)
    assert "divided by their spreads" in " ".join(summary.notes)


@pytest.mark.slow
def test_an_empty_row_is_not_among_the_farthest():
    table = shops()
    table.iloc[10:15] = np.nan
    trimmed = ESTIMATORS["TClust"](3).fit(table).summary().notes[0]
    assert "3 rows (1.2%), namely 'shop 0', 'shop 1', 'shop 2'." in trimmed


def test_a_tree_of_one_cluster_reads_well():
    summary = jhist.MonotheticClustering(1, scale="false").fit(shops()).summary()
    assert "1 cluster explains" in summary.title and not summary.notes


@pytest.mark.parametrize("name", ["TClust", "TrimmedKMeans", "Monothetic"])
def test_a_series_of_weights_is_matched_by_name(name):
    table = shops()
    weights = pd.Series(np.linspace(0.1, 3, len(table)), table.index)
    fit, other = (ESTIMATORS[name](3).fit(table, sample_weight=w) for w in (weights, weights[::-1]))
    assert fit.summary().variables.equals(other.summary().variables)
    assert fit.score(table, sample_weight=weights[::-1]) == fit.score(table, None, weights.values)


@pytest.mark.parametrize("name", ["TClust", "TrimmedKMeans"])
def test_a_column_that_is_constant_in_each_cluster_shows_no_rounding(name):
    table = shops(False).assign(hours=lambda shops: 0.3 * (shops.area > 2750))
    assert "e-" not in str(ESTIMATORS[name](3).fit(table).summary())


def test_scaling_is_not_advised_twice():
    fit = jhist.TrimmedKMeans(3, scale=True, variable_weights={"area": 100}, random_state=0)
    doubts = " ".join(fit.fit(shops()).summary().doubts)
    assert "'area' alone" in doubts and "scale=True" not in doubts
