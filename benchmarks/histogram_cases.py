"""Dissimilarities, binning and divisive clustering."""

from functools import partial

import jax
import numpy as np
import pandas as pd
from harness import Case, growth
from inputs import noisy_clusters, own_edges, quantile_columns, shared_edges
from scipy.spatial.distance import pdist
from sklearn.metrics import adjusted_rand_score
from sklearn.neighbors import NearestNeighbors
from sklearn.tree import DecisionTreeRegressor

import jhist


def same_distances(ours, theirs):
    error = np.abs(ours - theirs).max()
    return error < 1e-8, f"largest difference {error:.0e}"


def shared(metric, target=1.5):
    h = shared_edges(4096)
    masses = h.masses.reshape(len(h), -1)

    def agree(ours, _):
        # The baseline is another sum, so the check is against jhist's general path.
        cells = h.cells(slice(60))
        with jax.enable_x64(True):
            general = np.asarray(jhist.kernels.dissimilarities(cells, cells, metric))
        return same_distances(ours[:60, :60], general)

    return Case(
        lambda: jhist.pairwise(h, metric=metric), lambda: pdist(masses, "cityblock"), agree, target
    )


def merged(metric, target, n=2048, bins=20):
    h = own_edges(n, bins=bins)

    def baseline():
        import merge_loops

        return merge_loops.pairwise(h, metric)

    return Case(lambda: jhist.pairwise(h, metric=metric), baseline, same_distances, target)


def equal_mass(output):
    h = own_edges(4096, 4, 32, equal_mass=True)
    columns = h.edges[..., 1:].reshape(len(h), -1)

    def agree(ours, _):
        gaps = h.edges[0] - h.edges[1:]
        a, b = gaps[..., 1:], gaps[..., :-1]
        return same_distances(
            ours[0, 1:] if output == "numpy" else ours[: len(gaps)],
            np.sqrt(np.sum(a * a + a * b + b * b, axis=(1, 2)) / 96),
        )

    return Case(lambda: jhist.pairwise(h, output=output), lambda: pdist(columns), agree, 3)


def records():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({name: rng.lognormal(size=10**7) for name in "abcd"})
    frame["key"] = rng.integers(100_000, size=len(frame))
    edges = None

    def baseline():
        # Given the edges that jhist had to find.
        cuts = (
            pd.cut(frame[name], np.append(row[:-1], np.inf), right=False)
            for name, row in zip("abcd", edges, strict=True)
        )
        return [frame.groupby([frame.key, cut], observed=False).size().unstack() for cut in cuts]

    def ours():
        nonlocal edges
        h = jhist.Histograms.from_samples(frame, "key")
        edges = h.edges
        return h

    def agree(h, tables):
        counts = np.stack([table.loc[h.units].to_numpy() for table in tables], axis=1)
        return np.array_equal(counts, h.weights), "same counts"

    return Case(ours, baseline, agree, 2)


def same_partition(least):
    def agree(ours, theirs):
        index = adjusted_rand_score(ours, theirs)
        return index >= least, f"adjusted Rand index {index:.4f}"

    return agree


def tree_labels(values, targets):
    return (
        DecisionTreeRegressor(max_leaf_nodes=8, random_state=0).fit(values, targets).apply(values)
    )


def monothetic_points():
    x = noisy_clusters(10**6, 4, 8).astype(np.float32).astype(float)
    return Case(
        lambda: jhist.MonotheticClustering(8).fit(x).labels_,
        lambda: tree_labels(x, x),
        same_partition(0.9999),
        2,
    )


def monothetic_wasserstein():
    h = shared_edges(200_000)

    def baseline():
        means = h.weights @ ((h.edges[0, 1:] + h.edges[0, :-1]) / 2) / h.counts
        return tree_labels(means, quantile_columns(h))

    # The baseline's 32 quantiles only approximate the distance.
    return Case(
        lambda: jhist.MonotheticClustering(8).fit(h[:]).labels_, baseline, same_partition(0.95), 2
    )


def monothetic_tiles():
    from jhist.metrics.comparison import Comparison
    from jhist.metrics.tiles import MeasuredPairs, sweep

    h = shared_edges(30_000)

    def one_pass():
        pairs = MeasuredPairs(Comparison.of([h], "gowda_diday"), h)
        sweep(pairs, pairs.bands(0), None, lambda rows, columns, tile: tile.block_until_ready())

    return Case(
        lambda: jhist.MonotheticClustering(8, "gowda_diday").fit(h[:]), one_pass, None, 1 / 3, 2
    )


def polythetic():
    h = shared_edges(10_000)
    return Case(
        lambda: jhist.PolytheticClustering(8, "gowda_diday").fit(h),
        lambda: jhist.pairwise(h, metric="gowda_diday").shape,
        None,
        1 / 3,
    )


def neighbors(n):
    h, some = shared_edges(n), np.arange(0, n, n // 50)

    def baseline():
        search = NearestNeighbors(n_neighbors=10, algorithm="brute")
        return search.fit(quantile_columns(h)).kneighbors()[1]

    def agree(ours, theirs):
        exact = np.argsort(jhist.pairwise(h[some], h), axis=1)[:, 1:11]
        missed = np.mean((np.sort(ours) != np.sort(theirs)).any(axis=1))
        return np.array_equal(ours[some], exact), f"exact; the baseline errs for {missed:.0%}"

    return Case(lambda: jhist.nearest_neighbors(h[:], n_neighbors=10).indices, baseline, agree, 1)


def barycenter(make, groups):
    h = make()
    labels = np.arange(len(h)) % groups
    return Case(lambda: jhist.barycenter(h, "gowda_diday", labels=labels), first_target=2)


CASES = {
    **{
        f"pairwise {name}, shared edges": partial(shared, name)
        for name in ("gowda_diday", "ichino_yaguchi", "de_carvalho")
    },
    "pairwise wasserstein, own edges": partial(merged, "wasserstein", 2),
    "pairwise wasserstein, own edges, 3,000 × 150 bins": partial(
        merged, "wasserstein", None, 3000, 150
    ),
    "pairwise wasserstein, equal-mass bins": partial(equal_mass, "numpy"),
    "pairwise wasserstein, equal-mass bins, condensed": partial(equal_mass, "condensed"),
    "pairwise cdf, own edges": partial(merged, "cdf", 1),
    "pairwise de_carvalho, own edges": partial(merged, "de_carvalho", 1),
    "from_samples 10,000,000 × 4": records,
    "Monothetic 1,000,000 points": monothetic_points,
    "Monothetic wasserstein 200,000": monothetic_wasserstein,
    "Monothetic wasserstein 1,000,000, against a fifth": lambda: growth(
        lambda h: jhist.MonotheticClustering(8).fit(h[:]).inertia_, shared_edges(10**6), 5, 7, 8
    ),
    "Monothetic gowda_diday 30,000": monothetic_tiles,
    "Polythetic gowda_diday 10,000": polythetic,
    "nearest_neighbors 6,000": partial(neighbors, 6000),
    "nearest_neighbors 50,000": partial(neighbors, 50_000),
    "barycenter gowda_diday 1,000, shared edges": partial(
        barycenter, lambda: shared_edges(1000), 1
    ),
    "barycenter gowda_diday 1,000, own edges, 3 labels": partial(
        barycenter, lambda: own_edges(1000, 3, 13), 3
    ),
}
