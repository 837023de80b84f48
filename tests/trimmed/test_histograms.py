"""Real records, units of very different sizes, long tails, and what k-means explains."""

import numpy as np
import pandas as pd
import pytest
from labelled_records import record_sets
from numpy.testing import assert_allclose, assert_array_equal
from references import blobs, smooth
from sklearn.metrics import adjusted_rand_score

import jhist
from jhist import AutoTClust, Histograms, TClust, TrimmedKMeans

GROUPS = np.arange(200) % 2


def uneven(seed):
    """Units of 5 to 50,000 records from two populations. The first six are large, and odd."""
    rng, edges = np.random.default_rng(seed), np.linspace(-5, 7, 49)
    sizes = np.r_[[20_000] * 6, np.exp(rng.uniform(np.log(5), np.log(50_000), 194))].astype(int)
    means, deviations = 1.5 * GROUPS, np.ones(200)
    means[:3], deviations[3:6] = [-0.4, 1.9, 0.4], [1.3, 0.7, 0.8]
    values = map(rng.normal, means, deviations, sizes)
    return Histograms([edges], [[np.histogram(own, edges)[0]] for own in values])


@pytest.mark.parametrize("method", [TClust, TrimmedKMeans, AutoTClust])
@pytest.mark.slow
def test_small_units_are_placed_and_large_odd_ones_trimmed(method):
    for seed in range(3):
        h = uneven(seed)
        fit = method(2, random_state=0).fit(h)
        kept = fit.labels_ >= 0
        assert adjusted_rand_score(GROUPS[kept], fit.labels_[kept]) > 0.9
        assert not kept[:6].any() and kept[h.counts[:, 0] < 50].mean() > 0.85
        assert_array_equal(fit.predict(h), fit.labels_)
        assert_allclose(np.sort(fit.cluster_centers_.mean()[:, 0]), [0, 1.5], atol=0.01)


def test_the_fit_is_the_best_under_its_own_precisions():
    h = uneven(0)
    fit = TClust(2, max_ratio=1e6, random_state=0).fit(h)
    x, sizes = fit.columns(h), h.counts[:, 0]
    precisions = sizes / (sizes + fit.noise_records_)
    precisions /= precisions.mean()
    for j in range(2):
        own = fit.labels_ == j
        offsets = x[own] - np.average(x[own], 0, precisions[own])
        assert_allclose(fit.means_[j], x[own][0] - offsets[0], atol=1e-9)
        covariance = offsets.T * precisions[own] @ offsets / own.sum()
        assert_allclose(fit.covariances_[j], covariance, atol=1e-12)
        squares = (offsets @ np.linalg.inv(covariance) * offsets).sum(axis=1) * precisions[own]
        assert_allclose(fit.mahalanobis(h)[own, j] ** 2, squares, rtol=1e-6)
    new = uneven(5)[6:]
    flagged, small = fit.p_values(new) < 0.1, new.counts[:, 0] < 500
    assert 0.03 < flagged[small].mean() < 0.25 and flagged[~small].mean() < 0.25
    assert jhist.stability(fit, 4, alpha=[0.1], max_ratio=[12], random_state=0).jaccard.min() > 0.9
    assert "sampling noise" in fit.scaling_remarks()[-1]


def test_masses_and_survey_weights_are_not_counts():
    h = uneven(0)
    plain = TClust(2, sampling_noise=False, random_state=0).fit(h)
    factors = np.random.default_rng(0).lognormal(0, 3, (200, 1, 1))
    for weights in h.masses, h.masses * factors, np.rint(1e12 * h.masses * factors):
        fit = TClust(2, random_state=0).fit(h.with_bins(h.edges, weights))
        assert fit.noise_records_ == 0
        assert_array_equal(fit.labels_, plain.labels_)
    unit = np.arange(200).repeat(40)
    values = np.random.default_rng(0).normal(1.5 * GROUPS[unit])
    survey = pd.DataFrame({"g": unit, "x": values, "w": 1 + unit**2})
    assert TClust(2).fit(Histograms.from_samples(survey, "g", weights="w")).noise_records_ == 0


@pytest.mark.slow
def test_long_tails_are_drawn_in_and_centres_stay_in_the_datas_units():
    unit, rng = np.arange(200).repeat(80), np.random.default_rng(0)
    records = pd.DataFrame({"g": unit, "cost": rng.lognormal(1.5 * GROUPS[unit], 2.5)})
    h = Histograms.from_samples(records.assign(age=rng.normal(size=len(unit))), "g")
    auto = AutoTClust(2, random_state=0).fit(h)
    assert auto.compressed_.tolist() == ["cost"] and "'cost'" in str(auto.summary())
    assert adjusted_rand_score(GROUPS, auto.predict(h, level=0)) > 0.9
    assert_array_equal(auto.predict(h[::-1]), auto.labels_[::-1])
    assert_allclose(
        auto.cluster_centers_.mean()[0], h.mean()[auto.labels_ == 0].mean(axis=0), 1e-3, 1e-3
    )
    assert not len(TClust(2, random_state=0).fit(h).compressed_)


@pytest.mark.slow
def test_real_records(reference_data):
    scores = []
    for records in record_sets("records").values():
        h = Histograms.from_samples(records.frame, "unit", records.variables)
        scores.append(records.score(TClust(records.k, random_state=0).fit(h).predict(h, level=0)))
    assert np.mean(scores) > 0.83


def test_k_means_weighs_variables_and_explains_its_outliers():
    x, truth = blobs(0, p=3)
    x[:, 2] = np.random.default_rng(0).normal(500, 100, 240)
    frame = pd.DataFrame(x, columns=list("abc"))
    fit = TrimmedKMeans(3, variable_weights={"a": 4, "c": 0}, random_state=0).fit(frame)
    assert adjusted_rand_score(truth, fit.labels_) == 1 and fit.variable_shares_[2] == 0
    assert_allclose(fit.cluster_centers_, frame.groupby(fit.labels_).mean()[1:])
    why = fit.explain_outliers(frame).set_index(["unit", "variable"])
    parts = (x[0] - fit.cluster_centers_[why.nearest_cluster[0, "a"]]) ** 2 * [4, 1, 0]
    assert_allclose(why.share[0].sort_index(), parts / parts.sum())
    assert_allclose(why.distance[0] ** 2, -fit.score_samples(frame)[0])
    assert len(why) == 3 * 12 and fit.explain_outliers(frame[20:]).empty


def test_k_means_names_the_aspect_of_an_odd_histogram():
    edges = np.linspace(0, 1, 5) + np.random.default_rng(0).normal(0, 0.01, (40, 2, 1))
    edges[0, 1] += 3
    edges[1, 0] = np.linspace(-2, 3, 5)
    h = Histograms(edges, np.ones((40, 2, 4)))
    fit = TrimmedKMeans(1, random_state=0).fit(h)
    firsts = fit.explain_outliers(h).groupby("unit").first()
    assert firsts[["variable", "cause"]].values.tolist() == [[1, "position"], [0, "size"]]
    assert_allclose(firsts.distance, [3, 4 / 12**0.5], rtol=0.01)
    assert fit.explain_outliers(h[2:]).empty


@pytest.mark.parametrize("kind", ["points", "histograms"])
def test_k_means_curves(kind):
    x, truth = blobs(0)
    shapes = smooth(0, 240).edges / 40
    table = x if kind == "points" else Histograms(shapes + x[..., None], np.ones((240, 2, 6)))
    curves = jhist.kmeans_curves(table, range(1, 6), [0, 0.05, 0.1], random_state=0)
    choice = curves.suggest()
    assert (choice.n_clusters, choice.alpha) == (3, 0.05)
    fit, alone = curves.model(3, 0.05), TrimmedKMeans(3, random_state=0).fit(table)
    assert adjusted_rand_score(truth, fit.labels_) == 1 and len(fit.cluster_centers_) == 3
    assert_array_equal(fit.predict(table), alone.labels_)
    assert_allclose([curves.inertia[2, 1], fit.inertia_], alone.inertia_, rtol=1e-4)
    assert (np.diff(curves.inertia, axis=0) < 0).all() and (np.diff(curves.inertia) < 0).all()
    assert curves.to_frame().shape == (15, 3) and "Trimmed inertia" in repr(curves)
    with pytest.raises(ValueError, match="adaptive"):
        jhist.kmeans_curves(table, adaptive=True)
