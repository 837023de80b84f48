from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from matplotlib.text import Text
from numpy.testing import assert_allclose
from references import blobs, smooth

import jhist
from jhist import plot
from jhist.diagnosis.projections import directions, explained

ODD = r"$\oops$ <b>"
X = blobs(0, p=3)[0]
FRAME = pd.DataFrame(X * [1, 1e3, 1] + 50, columns=[ODD, "Mass", "c"])
FRAME.index = [f"{ODD} {row}" for row in range(len(X))]


@pytest.fixture(scope="module")
def fit():
    return jhist.TClust(3, random_state=0).fit(FRAME)


def dots(ax):
    return [line.get_xydata() for line in ax.lines if line.get_marker() == "o"]


def outlines(ax):
    return [line.get_xydata() for line in ax.lines if line.get_marker() != "o"]


def cutoffs(ax):
    return np.array([segment[0, 1] for segment in ax.collections[0].get_segments()])


def test_named_variables_are_in_the_data_s_units(fit):
    ax = plot.assignment_panel(fit, FRAME, variables=["C", "mass"])[0]
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("c", "Mass")
    assert_allclose(dots(ax)[1], FRAME[["c", "Mass"]][fit.labels_ == 1])
    covariance = fit.covariances_[1][np.ix_([2, 1], [2, 1])] * fit.tails().consistency()[1]
    offsets = outlines(ax)[1] - fit.means_[1, [2, 1]]
    assert_allclose((offsets @ np.linalg.inv(covariance) * offsets).sum(1), -2 * np.log(0.05))


@pytest.mark.parametrize(
    ("variables", "message"),
    [(["c", "d"], "no variable 'd'"), (FRAME.columns, "pairs"), ([], "empty")],
)
def test_bad_variables_are_refused(fit, variables, message):
    with pytest.raises(ValueError, match=message):
        plot.clusters(fit, FRAME, variables=variables)


@pytest.mark.parametrize("kind", [jhist.TClust, jhist.TrimmedKMeans])
def test_histograms_are_drawn_at_their_means_and_coordinates(kind):
    plain = smooth(0, 60)
    h = jhist.Histograms(plain.edges, plain.weights, [f"u{u}" for u in range(60)], ["a", "b"])
    fit = kind(2, random_state=0).fit(h)
    drawn = dots(plot.clusters(fit, h, variables=["B", "a:Spread"]))[0]
    spreads = jhist.WassersteinCoordinates(4).fit_transform(h)[:, 1]
    assert_allclose(drawn, np.column_stack([h.mean()[:, 1], spreads])[fit.labels_ == 0])
    names = [ax.get_xlabel() for ax in plot.pairs(fit, h)[-1]]
    assert names == ["a:mean", "a:spread", "b:mean", "b:spread"]
    assert {text.get_text() for text in plot.distances(fit, h).texts} == set(
        h.units[fit.labels_ < 0]
    )


def test_ellipses_of_compressed_variables_surround_their_rows():
    rng = np.random.default_rng(0)
    centres = np.exp(rng.normal(size=(300, 2, 1)) * [[2.0], [0.1]])
    h = jhist.Histograms(centres * [0.5, 1, 1.5], np.ones((300, 2, 2)), variables=["a", "b"])
    fit = jhist.TClust(2, compress_tails=True, random_state=0).fit(h)
    assert fit.compressed_.tolist() == ["a"]
    ax = plot.clusters(fit, h, variables=["a", "b"])
    for label, outline in enumerate(outlines(ax)):
        assert_allclose(outline[:-1].mean(axis=0), h.mean()[fit.labels_ == label].mean(axis=0))


def test_projections_are_centred_and_give_their_variance(fit):
    ax = plot.clusters(fit, FRAME)
    assert_allclose(np.vstack(dots(ax)[:3]).mean(axis=0), 0, atol=1e-9)
    assert_allclose(outlines(ax)[0][:-1].mean(axis=0), dots(ax)[0].mean(axis=0), atol=1e-3)
    values = np.linalg.eigvalsh(np.cov((FRAME[fit.labels_ >= 0] / fit.scale_).T))
    assert ax.get_ylabel().endswith(f"({values[1] / values.sum():.0%} of variance)")


def test_explained_variance_is_that_of_a_regression():
    x, labels = X - X.mean(axis=0), (X[:, 0] > np.median(X[:, 0])).astype(int)
    axes = directions(x, labels, "discriminant")
    left = [np.linalg.lstsq(x @ axis[:, None], x)[1].sum() for axis in axes.T]
    assert_allclose(explained(x, axes), 1 - np.array(left) / (x**2).sum())


def test_pairs_choose_the_variables_that_separate():
    x, truth = blobs(0, noise=0)
    noise = np.random.default_rng(0).normal(size=(len(x), 6))
    wide = np.column_stack([np.ones(len(x)), noise, x])
    tree = jhist.MonotheticClustering(3).fit(wide)
    axes = plot.pairs(tree, wide)
    names = [ax.get_xlabel() for ax in axes[-1]]
    assert axes.shape == (5, 5) and "x0" not in names and {"x7", "x8"} <= set(names)
    ax = plot.pairs(tree, wide, [7, "X8"])[1, 0]
    assert_allclose(dots(ax)[2], wide[tree.labels_ == 2][:, [7, 8]])


def test_distances_lie_on_the_right_side_of_the_cutoff(fit):
    ax, true = plot.distances(fit, FRAME), fit.mahalanobis(FRAME)
    *kept, trimmed = dots(ax)
    for label, points in enumerate(kept):
        assert_allclose(points[:, 1], true[fit.labels_ == label, label], rtol=1e-6)
        assert points[:, 1].max() <= cutoffs(ax)[label] + 1e-9
    assert (trimmed[:, 1] > cutoffs(ax)[trimmed[:, 0].round().astype(int)]).all()
    farthest = FRAME.index[fit.labels_ < 0][np.argsort(-trimmed[:, 1])[:8]]
    assert [text.get_text().replace(r"\$", "$") for text in ax.texts] == list(farthest)


def test_distances_of_a_mixture_are_mahalanobis():
    fit = jhist.TClust(3, assignment="mixture", random_state=0).fit(X)
    expected = fit.mahalanobis(X)[fit.labels_ == 0, 0]
    assert_allclose(dots(plot.distances(fit, X))[0][:, 1], expected, rtol=1e-6)


def test_names_of_coinciding_outliers_do_not_overlap():
    x = np.vstack([X, np.full((8, 3), 1e3)])
    fit = jhist.TrimmedKMeans(3, 0.1, init=X[:3]).fit(x)
    ax = plot.distances(fit, x)
    nearest = np.linalg.norm(x[:, None] - fit.cluster_centers_, axis=2).min(axis=1)
    assert_allclose(dots(ax)[-1][:, 1], nearest[fit.labels_ < 0])
    assert_allclose(cutoffs(ax), nearest[fit.labels_ >= 0].max())
    for size in (6, 4), (4, 3):
        ax.figure.set_size_inches(size)
        ax.figure.canvas.draw()
        boxes = [Text.get_window_extent(text) for text in ax.texts if text.get_visible()]
        boxes.append(ax.get_legend().get_window_extent())
        assert len(boxes) == 9 and not any(a.overlaps(b) for a, b in combinations(boxes, 2))


@pytest.mark.parametrize("kind", [jhist.TClust, jhist.TrimmedKMeans])
@pytest.mark.parametrize("case", ["gaps", "constant", "one column", "one untrimmed cluster"])
@pytest.mark.slow
def test_awkward_tables_are_drawn_whole(kind, case):
    x = X[:, :1] if case == "one column" else X.copy()
    if case == "gaps":
        x[::7, 1] = np.nan
    if case == "constant":
        x[:, 0] = 7
    fit = (kind(1, 0) if "cluster" in case else kind(3, random_state=0)).fit(x)
    for ax in plot.clusters(fit, x), plot.clusters(fit, x, variables=[0]), plot.distances(fit, x):
        points = np.vstack(dots(ax))
        assert len(points) == len(x) and np.isfinite(points).all()
    assert len(plot.pairs(fit, x)) == x.shape[1] - (case == "constant")


def test_the_comparison_rings_the_winner():
    auto = jhist.AutoTClust([1, 2, 3], random_state=0).fit(X)
    *curves, ring = plot.comparison(auto).lines
    best = auto.candidates_.groupby(["constraint", "n_clusters"]).criterion.max()
    assert {curve.get_label() for curve in curves} == set(auto.candidates_.constraint)
    for curve in curves:
        assert_allclose(curve.get_ydata(), best[curve.get_label()])
    assert ring.get_xydata().tolist() == [[auto.n_clusters_, best.max()]]
    with pytest.raises(TypeError, match="AutoTClust"):
        plot.comparison(auto.best_estimator_)
