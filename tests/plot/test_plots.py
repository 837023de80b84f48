import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from references import blobs, smooth

import jhist
from jhist import plot
from jhist.diagnosis.projections import directions

ODD = r"$\oops$ <b>"
PLAIN = smooth(0, 60)
H = jhist.Histograms(PLAIN.edges, PLAIN.weights, [f"{ODD}{u}" for u in range(60)], [ODD, "y"])


def test_tree_plots():
    tree = jhist.MonotheticClustering(4, variable_weights=[9, 1]).fit(H)
    ax = plt.subplots()[1]
    assert plot.dendrogram(tree, ax=ax) is ax
    assert sum("oops" in text.get_text() and "≤" in text.get_text() for text in ax.texts) >= 1
    assert plot.profiles(tree).shape == (4, 2) and plot.validity(tree).shape == (3,)
    order = np.argsort(tree.labels_, kind="stable")
    np.testing.assert_allclose(
        plot.heatmap(tree).images[0].get_array(), jhist.pairwise(H[order], variable_weights=[9, 1])
    )
    assert len(plot.dendrogram(jhist.PolytheticClustering(3).fit(H)).texts) == 2
    assert plot.profiles(jhist.MonotheticClustering(3).fit(blobs(0)[0]), variables=[1]).shape == (
        3,
        1,
    )


def test_histogram_plots():
    assert plot.histograms(H[:3]).shape == (3, 2)
    assert [len(ax.patches) for ax in plot.pyramids(H[:5], ODD, "y")] == [2] * 5
    for kind in "quantile", "density":
        first, _ = plot.bundles(H, np.arange(60) % 3 - 1, kind=kind)
        assert [text.get_text() for text in first.get_legend().texts][0] == "trimmed (20)"
    with pytest.raises(ValueError, match="unreadable"):
        plot.histograms(smooth(0, 500))


@pytest.mark.parametrize(
    ("p", "projection"),
    [
        (1, "principal"),
        (2, "principal"),
        (3, "principal"),
        (3, "discriminant"),
        (3, "bhattacharyya"),
    ],
)
def test_assignment_plots(p, projection):
    frame = pd.DataFrame(blobs(0, p=p)[0], columns=[ODD, "b", "c"][:p])
    fit = jhist.TClust(3, random_state=0).fit(frame)
    left, _, right = plot.assignment_panel(fit, frame, projection=projection)
    dots = [line for line in left.lines if line.get_marker() == "o"]
    assert [len(line.get_xdata()) for line in dots] == [*fit.sizes_, 12]
    assert dots[-1].get_markerfacecolor() == "none" and len(left.lines) == 7
    assert ("oops" if p < 3 else projection) in left.get_xlabel().lower()
    assert right.get_title().endswith(f": {fit.assignments().doubtful().sum()}")


def test_curves_mark_the_suggestion():
    curves = jhist.ctl_curves(blobs(0)[0], [1, 2, 3], [0, 0.05, 0.1], random_state=0)
    assert plot.ctl_curves(curves).lines[-1].get_xdata() == [curves.suggest().alpha]
    assert len(plot.ic_curves(jhist.ic_curves(blobs(0)[0], [1, 2, 3], [1, 8])).lines) == 4


def test_curves_mark_where_the_constraint_binds():
    curves = jhist.ic_curves(blobs(0)[0], [1, 2, 3], [1, 1000], random_state=0)
    assert 0 < curves.constraint_binding.sum() < 6
    marked = np.vstack([marks.get_offsets() for marks in plot.ic_curves(curves).collections])
    np.testing.assert_array_equal(marked[:, 1], curves.bic[curves.constraint_binding])


def test_projections_find_what_separates_the_clusters():
    rng, labels = np.random.default_rng(0), np.arange(4000) % 2
    x = rng.normal(size=(4000, 3)) * np.where(labels[:, None], [9, 1, 1], [9, 1, 0.1]) + labels[
        :, None
    ] * [0, 5, 0]
    axes = {
        name: np.abs(directions(x, labels, name)).argmax(axis=0).tolist()
        for name in ("principal", "discriminant", "bhattacharyya")
    }
    assert (
        axes["principal"] == [0, 1]
        and axes["discriminant"][0] == 1
        and axes["bhattacharyya"] == [1, 2]
    )


@pytest.mark.parametrize("p", [1, 2])
def test_outlines_hold_95_percent_of_each_gaussian(p):
    x = blobs(0, p=p)[0]
    fit = jhist.TClust(3, random_state=0).fit(x)
    outlines = [line for line in plot.clusters(fit, x).lines if line.get_marker() != "o"]
    consistent = fit.covariances_ * fit.tails().consistency()[:, None, None]
    for line, mean, covariance in zip(outlines, fit.means_, consistent, strict=True):
        offsets = line.get_xydata()[:, :p] - mean
        squares = np.sum(offsets @ np.linalg.inv(covariance) * offsets, axis=1)
        np.testing.assert_allclose(squares, {1: 1.96**2, 2: -2 * np.log(0.05)}[p], rtol=1e-4)


def drawn_mean(patch):
    density, edges, _ = patch.get_data()
    return np.average((edges[1:] + edges[:-1]) / 2, weights=abs(density) * np.diff(edges))


def test_pyramids_and_profiles_draw_the_right_histograms():
    left, right = plot.pyramids(H[:1], "y", ODD)[0].patches
    assert left.get_data().values.max() <= 0 <= right.get_data().values.min()
    np.testing.assert_allclose([drawn_mean(right), drawn_mean(left)], H.mean()[0])
    weights = np.exp(H.mean()[:, 0] / 2)
    tree = jhist.MonotheticClustering(2).fit(H, sample_weight=weights)
    (ax,) = plot.profiles(tree, 1, variables=[ODD]).flat
    assert drawn_mean(ax.patches[0]) == pytest.approx(np.average(H.mean()[:, 0], 0, weights), 0.02)


def test_plots_of_bayes_factors_take_a_threshold():
    x = blobs(0)[0]
    fit = jhist.TClust(3, random_state=0).fit(x)
    _, middle, right = plot.assignment_panel(fit, x, threshold=-60)
    assert middle.lines[-1].get_xdata()[0] == -60
    assert right.get_title().endswith(f": {np.sum(fit.bayes_factors_ >= -60)}")
