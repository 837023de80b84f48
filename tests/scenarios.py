"""One call of every algorithm, for comparing devices. Sizes divide evenly by nothing."""

import numpy as np
from references import awkward, blobs, smooth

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
    return *_trimmed(fit), fit.bayes_factors_, fit.score_samples(x)


def _records():
    import pandas as pd

    frame = pd.DataFrame({"g": np.arange(999) % 7, "x": blobs(0, n=999)[0][:, 0]})
    h = jhist.Histograms.from_samples(frame, "g")
    return h.weights, h.quantile([0.1, 0.5])


def _overlap():
    h = smooth(0, 41).rebin(12)
    return (np.asarray(jhist.pairwise(h, metric="gowda_diday", output="device")),)


def _mixture():
    fit = jhist.TClust(3, constraint="determinant", assignment="mixture", random_state=0)
    return _trimmed(fit.fit(blobs(0, n=241)[0]))


SCENARIOS = {
    "records": _records,
    "wasserstein": lambda: (jhist.pairwise(awkward(0, n=37), per_variable=True),),
    "cdf": lambda: (jhist.pairwise(awkward(0, n=37), awkward(1, n=5), "cdf"),),
    "overlap": _overlap,
    "monothetic tiles": lambda: _tree(
        jhist.MonotheticClustering(4, "de_carvalho").fit(smooth(0, 37))
    ),
    "monothetic coordinates": lambda: _tree(jhist.MonotheticClustering(4).fit(smooth(0, 1201))),
    "polythetic": lambda: _tree(jhist.PolytheticClustering(4).fit(blobs(0, n=241)[0])),
    "tclust": _sampled,
    "tclust mixture": _mixture,
    "tclust wide": _wide,
    "trimmed k-means": lambda: _trimmed(
        jhist.TrimmedKMeans(3, random_state=0).fit(blobs(0, n=241)[0])
    ),
    "curves": lambda: (
        jhist.ctl_curves(
            blobs(0, n=241)[0], [1, 2, 3], [0.05, 0.06, 0.07], random_state=0
        ).log_likelihood,
    ),
    "barycentre": lambda: (jhist.barycenter(smooth(0, 9).rebin(6), "cdf").mean().round(1),),
    "embedding": lambda: (jhist.embed(smooth(0, 37), "cdf").stress,),
}


def assert_same(ours, theirs):
    for mine, other in zip(ours, theirs, strict=True):
        np.testing.assert_allclose(mine, other, rtol=1e-7, atol=1e-7)


if __name__ == "__main__":
    import jax

    jax.config.update("jax_num_cpu_devices", 4)
    for name, scenario in SCENARIOS.items():
        print(name, flush=True)
        with jhist.use_devices(jax.devices("cpu")[3:]):
            alone = scenario()
        with jhist.use_devices(jax.make_mesh((2, 2), ("a", "b"), devices=jax.devices("cpu"))):
            assert jhist.describe_devices() == "4 × cpu"
            assert_same(scenario(), alone)
