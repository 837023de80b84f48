import numpy as np
import pandas as pd
import pytest
import references
from numpy.testing import assert_allclose, assert_array_equal
from references import partition, smooth
from scipy.cluster import hierarchy

import jhist
from jhist import MonotheticClustering, PolytheticClustering
from jhist.divisive import units


def test_rules_select_their_clusters_and_merge_conditions():
    frame = pd.DataFrame(
        np.random.default_rng(0).normal(size=(300, 2)) * [5, 1], columns=["a", "b"]
    )
    tree = MonotheticClustering(9).fit(frame)
    for k in 4, 9:
        for label, rule in enumerate(tree.rules(k)):
            assert (frame.eval(rule) == (tree.labels_at(k) == label)).all()
            assert rule.count(" and ") <= 1
    assert tree.rules(1) == ["all units"]
    assert "300 units; split 1 explains" in str(tree) and str(tree).count("→ cluster") == 9


def test_the_linkage_holds_every_partition_even_when_a_child_gains_more():
    angles = np.linspace(0, 2 * np.pi, 5)[:4] + np.pi / 4
    corners = np.column_stack([np.cos(angles), np.sin(angles), [5, -5, 5, -5]])
    h = jhist.Histograms(
        np.stack(
            [
                corners[:, :2] - np.array([[1], [9], [1], [9]]),
                corners[:, :2] + np.array([[1], [9], [1], [9]]),
            ],
            -1,
        ),
        np.ones((4, 2, 1)),
    )
    tree = MonotheticClustering(4).fit(h[[0, 1, 2, 3, 0, 1, 2, 3]])
    assert tree.splits_[1].gain > tree.splits_[0].gain
    z = tree.linkage()
    assert hierarchy.is_valid_linkage(z) and hierarchy.is_monotonic(z)
    assert len(hierarchy.dendrogram(z, no_plot=True)["leaves"]) == 8
    assert hierarchy.dendrogram(tree.linkage(of_clusters=True), no_plot=True)["leaves"] == [
        0,
        1,
        2,
        3,
    ]
    for k in range(1, 5):
        assert partition(hierarchy.fcluster(z, k, "maxclust")) == partition(tree.labels_at(k))


@pytest.mark.parametrize(
    ("estimator", "data"),
    [
        (MonotheticClustering, references.blobs(0)[0]),
        (PolytheticClustering, smooth(0, 30)),
        (MonotheticClustering, smooth(0, 1100)),
    ],
)
def test_validity_indexes_match_their_definitions(estimator, data):
    tree, d, g = estimator(5).fit(data), jhist.pairwise(data), np.full(len(data), 1 / len(data))
    table = tree.validity().set_index("n_clusters")
    assert_allclose(table.explained_inertia, tree.explained_inertia_, atol=1e-4)
    for k in range(2, 6):
        groups = [list(members) for members in partition(tree.labels_at(k))]
        within = [references.inertia(d, members, g) for members in groups]
        between = [[references.gain(d, s, t, g) for t in groups if t is not s] for s in groups]
        widest = [within[s] + max(within[:s] + within[s + 1 :]) for s in range(k)]
        assert_allclose(table.dunn[k], np.min(between) / max(within), rtol=1e-4)
        assert_allclose(
            table.davies_bouldin[k], np.mean(widest / np.min(between, axis=1)), rtol=1e-4
        )


def test_prototypes_are_barycentres_and_new_units_find_their_cluster():
    x, truth = references.blobs(0, noise=0)
    x += 20 * np.eye(3)[truth, :2]
    tree = PolytheticClustering(3).fit(x[:200])
    assert partition(tree.predict(x)) == partition(truth)
    assert_allclose(tree.prototypes(), pd.DataFrame(x[:200]).groupby(tree.labels_).mean())
    h = smooth(0, 30)
    tree = MonotheticClustering(3).fit(h)
    assert_allclose(tree.prototypes().edges, jhist.barycenter(h, labels=tree.labels_).edges)


def test_precomputed_matrices_are_checked():
    for matrix, cause in (
        (np.ones((2, 3)), "square"),
        ([[0, 1], [2, 0]], "symmetric"),
        ([[0, -1], [-1, 0]], "Negative"),
    ):
        with pytest.raises(ValueError, match=cause):
            PolytheticClustering(metric="precomputed").fit(matrix)
    with pytest.raises(ValueError, match="variables="):
        MonotheticClustering(metric="precomputed").fit(np.zeros((2, 2)))
    with pytest.raises(MemoryError, match="MonotheticClustering"):
        PolytheticClustering().fit(np.zeros((10**6, 1)))


def test_new_units_go_to_the_side_whose_inertia_they_raise_less():
    # In a Euclidean space that is the side with the nearer mean, however wide it is.
    x = np.append(np.linspace(-12, 12, 40), 60 + np.linspace(-1, 1, 20))[:, None]
    tree, new = PolytheticClustering(2).fit(x), np.linspace(25.05, 34.95, 100)[:, None]
    assert (tree.predict(new) == (new[:, 0] > 30)).all()
    assert (tree.predict(new, n_clusters=1) == 0).all()


@pytest.mark.parametrize("estimator", [MonotheticClustering, PolytheticClustering])
def test_totals_and_splits_under_an_order_and_all_kinds_of_weights(estimator):
    h, g = smooth(0, 30), np.arange(1, 31) / 465
    parts = references.per_variable(h, "cdf")
    d = (2 * parts[0] ** 3 + 0.5 * parts[1] ** 3) ** (1 / 3)
    tree = estimator(4, "cdf", order=3, variable_weights=[2, 0.5]).fit(h, sample_weight=7 * g)
    within = np.array(
        [
            sum(references.inertia(d, members, g) for members in partition(tree.labels_at(k)))
            for k in range(1, 5)
        ]
    )
    frame = tree.splits_frame()
    assert_allclose([tree.total_inertia_, tree.inertia_], within[[0, -1]])
    assert_allclose(tree.explained_inertia_, 1 - within / within[0], atol=1e-12)
    assert_allclose(frame.gain, -np.diff(within))
    assert_allclose(tree.linkage(of_clusters=True)[::-1, 2], within[:-1])
    assert [frame.left_size[0], frame.right_size[0]] == np.bincount(tree.labels_at(2)).tolist()
    assert tree.n_clusters_ == 4 and tree.variable_weights_.tolist() == [2, 0.5]


def test_scaling_weighs_each_column_by_its_inverse_variance():
    x = references.blobs(0)[0] * [1, 30]
    tree = MonotheticClustering(2, scale=True).fit(x)
    assert_allclose([*tree.variable_weights_, tree.total_inertia_], [*1 / x.var(axis=0), 2])
    column = x[:, tree.splits_[0].variable]
    middle = (column[tree.labels_ == 0].max() + column[tree.labels_ == 1].min()) / 2
    assert_allclose(tree.splits_[0].threshold, middle)


def test_prototypes_take_the_units_weights_and_a_number_of_clusters():
    h, g = smooth(0, 30), np.arange(1.0, 31)
    for data in h, h.mean():
        tree = MonotheticClustering(3).fit(data, sample_weight=g)
        found, labels = tree.prototypes(2), tree.labels_at(2)
        expected = [np.average(h.mean(), 0, g * (labels == j)) for j in range(2)]
        assert_allclose(found.mean() if data is h else found, expected)


def test_validity_of_many_clusters_is_that_of_exact_distances(monkeypatch):
    monkeypatch.setattr(units, "_CLOSE_ENOUGH", np.inf)
    tree = MonotheticClustering(30).fit(references.smooth(0, 1500, p=1))
    quick = tree.validity()
    monkeypatch.setattr(units, "_CLOSE_ENOUGH", 0)
    assert_allclose(quick, tree.validity(), rtol=1e-4)


@pytest.mark.parametrize("n", [60, 1100])
@pytest.mark.slow
def test_a_tree_asks_about_chosen_quantiles(n):
    slow, rng = np.arange(n) % 2 == 1, np.random.default_rng(0)
    # Both kinds have the same means, and the slow kind has a tail.
    weights = np.where(slow[:, None], [92, 0, 0, 8], [0, 100, 0, 0])[:, None]
    edges = (
        np.array([0, 100, 164, 500, 580])
        + rng.normal(0, 3, (n, 1, 1))
        - 42.8 * ~slow[:, None, None]
    )
    h = jhist.Histograms(edges, weights, variables=["latency"])
    tree = MonotheticClustering(2, quantiles=[0.95, 0.999]).fit(h)
    assert_array_equal(tree.labels_, slow)
    assert tree.rules()[1].startswith("p95(latency) > 3") and tree.splits_[0].statistic == "p95"
    assert_array_equal(tree.predict(h[::-1]), slow[::-1])
    with pytest.raises(ValueError, match="quantiles must be a number from 0 to 1"):
        MonotheticClustering(quantiles=[95]).fit(h)
