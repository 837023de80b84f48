"""One call of every algorithm, for comparing devices. Sizes divide evenly by nothing."""

import numpy as np
import pandas as pd
from references import awkward, blobs, people, smooth, towns

import jhist


def _trimmed(fit):
    return fit.labels_, getattr(fit, "log_likelihood_", None) or fit.inertia_


def _tree(tree):
    return tree.labels_, [split.gain for split in tree.splits_]


def _wide():
    # Above 32 × 32 a GPU's batched eigh takes another path.
    return _trimmed(jhist.TClust(2, random_state=0).fit(blobs(0, n=1501, p=41, k=2)[0]))


def _sampled():
    x = blobs(0, n=9001)[0]
    fit = jhist.TClust(3, random_state=0).fit(x)
    return (
        *_trimmed(fit),
        fit.bayes_factors_,
        fit.score(x),
        fit.predict_proba(x),
        fit.mahalanobis(x),
    )


def _records():
    x = blobs(0, n=999)[0]
    frame = pd.DataFrame({"g": np.arange(999) % 7, "x": x[:, 0], "y": x[:, 1]})
    frame.loc[::9, "y"] = np.nan
    strategies = "adaptive", "equal_mass", "sturges"
    tables = [jhist.Histograms.from_samples(frame, "g", strategy=name) for name in strategies]
    return *(h.weights for h in tables), *(h.edges for h in tables)


def _table():
    h = smooth(0, 41)
    both = jhist.Histograms.concat([h[::2, ::-1], h[[3, 3]]])
    return h.quantile([0.1, 0.5]), h.skewness(), both.weights, h[[3, 3]].edges


def _overlap():
    h = smooth(0, 41).rebin(12)
    return (np.asarray(jhist.pairwise(h, metric="gowda_diday", output="device")),)


def _neighbors():
    # The far unit leaves float32 nothing of the others' bounds, so their shortlists fall short.
    h, x = smooth(0, 301), np.append(blobs(0, n=300)[0], [[1e30, 0]], axis=0)
    return *jhist.nearest_neighbors(h, n_neighbors=2), jhist.nearest_neighbors(x[:99], x, 2)[0]


def _monothetic():
    h, weights = smooth(0, 1201), np.arange(1201) % 5
    tree = jhist.MonotheticClustering(4, scale=True).fit(h, sample_weight=weights)
    return *_tree(tree), tree.validity().dunn[1:], tree.prototypes().std()


def _polythetic():
    x = blobs(0, n=241)[0]
    tree = jhist.PolytheticClustering(4, scale=True).fit(pd.DataFrame(x))
    given = jhist.PolytheticClustering(4, "precomputed").fit(jhist.pairwise(x))
    return *_tree(tree), tree.predict(x + 0.1), tree.prototypes(), given.labels_


def _histogram_means():
    h = smooth(0, 101, p=1)
    fit = jhist.TrimmedKMeans(2, adaptive=True, init=h[:2]).fit(h)
    return *_trimmed(fit), fit.score_samples(h), fit.cluster_centers_.mean()


def _curves():
    curves = jhist.ctl_curves(blobs(0, n=241)[0], [1, 2, 3], [0.05, 0.06, 0.07], random_state=0)
    return curves.log_likelihood, curves.outlier_share, curves.n_doubtful, curves.sizes


def _mixture():
    fit = jhist.TClust(3, constraint="determinant", assignment="mixture", random_state=0)
    return _trimmed(fit.fit(blobs(0, n=241)[0]))


def _weights_and_gaps():
    x, weights = blobs(0, n=241, p=3)[0] * [1, 100, 1], np.arange(241) % 3
    x[20::7, 0] = np.nan
    fit = jhist.TClust(3, 0.05, tol=0, random_state=0).fit(x, sample_weight=weights)
    return *_trimmed(fit), fit.predict(x), fit.reweighted().labels_


def _automatic():
    auto = jhist.AutoTClust([2, 3], constraint="spherical", random_state=0).fit(blobs(0, n=241)[0])
    return *_trimmed(auto), auto.alpha_


def _kinds():
    h = towns(0, 41, gaps=True)
    later = jhist.Histograms.from_samples(people(1, 47), "town", bins=h)
    tree = jhist.MonotheticClustering(3, quantiles=[0.9], scale=True).fit(h)
    means = jhist.TrimmedKMeans(3, scale=True, init=later[:3]).fit(h)
    distances = jhist.pairwise(h, metric="hellinger", scale=True), jhist.paired(h, later)
    return *distances, h.pool(later).transform("asinh").mean(), *_tree(tree), *_trimmed(means)


def _uneven():
    sizes, wide = np.geomspace(5, 5000, 61).astype(int), smooth(1, 1, p=1, s=9000)
    units = np.arange(61).repeat(sizes)
    values = np.random.default_rng(0).normal(units % 2 * 3)
    h = jhist.Histograms.from_samples(pd.DataFrame({"g": units, "x": values}), "g", bins=8)
    fit, ragged = jhist.TClust(2, tol=0, random_state=0).fit(h), jhist.Histograms.concat([h, wide])
    return (
        *_trimmed(fit),
        fit.mahalanobis(h),
        jhist.pairwise(ragged),
        jhist.barycenter(ragged).std(),
    )


SCENARIOS = {
    "kinds of variable": _kinds,
    "uneven units": _uneven,
    "records": _records,
    "table": _table,
    "neighbours": _neighbors,
    "decomposition": lambda: jhist.wasserstein_decomposition(smooth(0, 9, s=1)),
    "wasserstein": lambda: (jhist.pairwise(awkward(0, n=37), per_variable=True),),
    "cdf": lambda: (jhist.pairwise(awkward(0, n=37), awkward(1, n=5), "cdf"),),
    "overlap": _overlap,
    "monothetic tiles": lambda: _tree(
        jhist.MonotheticClustering(4, "de_carvalho").fit(smooth(0, 37))
    ),
    "monothetic coordinates": _monothetic,
    "polythetic": _polythetic,
    "tclust": _sampled,
    "tclust mixture": _mixture,
    "tclust weights and gaps": _weights_and_gaps,
    "automatic": _automatic,
    "tclust wide": _wide,
    "trimmed k-means": _histogram_means,
    "curves": _curves,
    "barycentre": lambda: (jhist.barycenter(smooth(0, 9).rebin(6), "cdf").mean().round(1),),
    "embedding": lambda: (jhist.embed(smooth(0, 37), "cdf", n_landmarks=16).stress,),
}


def assert_same(ours, theirs):
    for mine, other in zip(ours, theirs, strict=True):
        np.testing.assert_allclose(mine, other, rtol=1e-7, atol=1e-7)
