"""Times every public call on tiny, typical and ten times typical input, in untuned shapes.

Arguments select calls by name. "First" includes whatever that call still had to compile.
"""

import io
import os
import pickle
import sys
import tempfile
import warnings
from functools import cache

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import polars as pl
from harness import timed
from inputs import noisy_clusters, own_edges, shared_edges

import jhist
from jhist import (
    Histograms,
    MonotheticClustering,
    PolytheticClustering,
    TClust,
    TrimmedKMeans,
    plot,
)

ragged = cache(lambda n: own_edges(n, 3, 13))
many_variables = cache(lambda n: own_edges(n, 60, 7))
many_bins = cache(lambda n: shared_edges(n, 2, 700))
points = cache(lambda n: noisy_clusters(n, 7, 6))
gappy = cache(lambda n: np.where(np.random.default_rng(0).random((n, 7)) < 0.1, np.nan, points(n)))
wide_points = cache(lambda n: noisy_clusters(n, 70, 3))
pandas_points = cache(lambda n: pd.DataFrame(points(n), columns=list("abcdefg")))
polars_points = cache(lambda n: pl.DataFrame(points(n), schema=list("abcdefg")))
long_table = cache(lambda n: ragged(n).to_frame())
counted = cache(
    lambda n: [(w[0], e[0]) for w, e in zip(ragged(n).weights, ragged(n).edges, strict=True)]
)
wide_table = cache(
    lambda n: pd.DataFrame(np.ones((n, 21)), columns=[f"{a}-{a + 4}" for a in range(0, 105, 5)])
)
pandas_records = cache(
    lambda n: pandas_points(n).assign(key=[f"u{i % (n // 40)}" for i in range(n)])
)
polars_records = cache(
    lambda n: polars_points(n).with_columns(key=pl.Series(pandas_records(n).key.tolist()))
)


@cache
def survey_records(n):
    """Units of 5 to 500 records, with numbers, categories and levels. A tenth lack the first."""
    rng = np.random.default_rng(0)
    key = np.arange(n).repeat(np.geomspace(5, 500, n).astype(int)[rng.permutation(n)])
    group = key % 4
    frame = pd.DataFrame({"key": key, "a": rng.lognormal(group / 3), "b": rng.normal(group % 2)})
    frame["c"] = pd.Categorical.from_codes(rng.binomial(11, 0.3 + group / 10), list("abcdefghijkl"))
    frame["d"] = pd.Categorical.from_codes(rng.binomial(2, 0.2 + group / 5), list("xyz"), True)
    return frame.assign(a=frame.a.where(key % 10 > 0))


def survey_table(records, **options):
    return Histograms.from_samples(records, "key", list("abcd"), keep_empty=True, **options)


mixed = cache(lambda n: survey_table(survey_records(n)))
uneven = cache(lambda n: mixed(n)[:, "b"])
two_months = cache(lambda n: (survey_records(n).assign(b=lambda f: 2 * f.b), mixed(n)))
two_tables = cache(lambda n: (mixed(n), survey_table(two_months(n)[0], bins=mixed(n))))
crosstab = cache(lambda n: pd.crosstab(survey_records(n).key, survey_records(n).c))
one_wide = cache(lambda n: Histograms.concat([own_edges(n, 1, 13), own_edges(1, 1, 5000)]))
mapped = cache(lambda n: (jhist.embed(ragged(120)), ragged(n)))
fitted_means = cache(
    lambda n: (TrimmedKMeans(4, scale=True, random_state=0).fit(mixed(n)), mixed(n))
)
fitted = cache(lambda n: (TClust(6, random_state=0).fit(points(n)), points(n)))
fitted_histograms = cache(lambda n: (TClust(3, random_state=0).fit(ragged(n)), ragged(n)))
tree = cache(lambda n: MonotheticClustering(min(200, n // 4)).fit(ragged(n)))
polythetic = cache(lambda n: (PolytheticClustering(9).fit(ragged(n)), ragged(n)))
curves = cache(lambda n: jhist.ctl_curves(points(n), [1, 2, 3], [0.05, 0.1], random_state=0))


def drawn(draw):
    def call(data):
        draw(data)
        plt.savefig(io.BytesIO())
        plt.close("all")

    return call


def mean_gap(u, v):
    return abs(jhist.kernels.mean(u) - jhist.kernels.mean(v))


def samples(**options):
    return lambda records: Histograms.from_samples(records, "key", list("abc"), **options)


def saved_and_loaded(result):
    with tempfile.TemporaryDirectory() as folder:
        jhist.save(result, f"{folder}/result.jhist")
        return jhist.load(f"{folder}/result.jhist")


# Name: input, typical n, call. Calls over all pairs should grow a hundredfold, the rest tenfold.
CALLS = {
    "from_samples pandas": (pandas_records, 200_000, samples()),
    "from_samples polars": (polars_records, 200_000, samples()),
    "from_samples equal_mass": (pandas_records, 200_000, samples(strategy="equal_mass")),
    "from_samples sturges": (polars_records, 200_000, samples(bins="sturges")),
    "from_chunks": (
        pandas_records,
        200_000,
        lambda r: Histograms.from_chunks([r] * 3, "key", "a", bins=range(-99, 99)),
    ),
    "from_bins": (long_table, 5000, Histograms.from_bins),
    "from_wide": (wide_table, 5000, Histograms.from_wide),
    "from_histograms": (counted, 5000, Histograms.from_histograms),
    "from_samples, every kind": (survey_records, 2000, survey_table),
    "from_samples, earlier edges": (two_months, 2000, lambda b: survey_table(b[0], bins=b[1])),
    "from_crosstab": (crosstab, 2000, Histograms.from_crosstab),
    "pool": (two_tables, 2000, lambda both: both[0].pool(both[1])),
    "pool, own edges": (ragged, 5000, lambda h: h.pool(h[::-1].replaced(units=h.units))),
    "transform": (ragged, 5000, lambda h: h.transform("asinh")),
    "paired, every kind": (two_tables, 2000, lambda both: jhist.paired(*both, scale=True)),
    "paired hellinger, own edges": (ragged, 5000, lambda h: jhist.paired(h, h, "hellinger")),
    "pairs: pairwise, every kind": (mixed, 300, lambda h: jhist.pairwise(h, scale=True)),
    "pairs: pairwise hellinger": (many_bins, 300, lambda h: jhist.pairwise(h, metric="hellinger")),
    "pairs: pairwise jensen_shannon": (
        ragged,
        400,
        lambda h: jhist.pairwise(h, None, "jensen_shannon"),
    ),
    "pairs: pairwise total_variation": (
        ragged,
        400,
        lambda h: jhist.pairwise(h, None, "total_variation"),
    ),
    "pairs: pairwise kolmogorov_smirnov": (
        ragged,
        400,
        lambda h: jhist.pairwise(h, None, "kolmogorov_smirnov"),
    ),
    "pairs: pairwise, one wide unit": (one_wide, 400, jhist.pairwise),
    "Monothetic, every kind, quantiles": (
        mixed,
        2000,
        MonotheticClustering(6, quantiles=[0.5, 0.95], scale=True).fit,
    ),
    "Monothetic, one wide unit": (one_wide, 2000, MonotheticClustering(6).fit),
    "TClust, uneven units": (uneven, 2000, TClust(2, random_state=0).fit),
    "TClust, every kind": (mixed, 2000, TClust(4, random_state=0).fit),
    "AutoTClust, every kind": (mixed, 2000, jhist.AutoTClust(random_state=0).fit),
    "TrimmedKMeans, every kind": (mixed, 2000, TrimmedKMeans(4, scale=True, random_state=0).fit),
    "TrimmedKMeans explain_outliers": (fitted_means, 2000, lambda b: b[0].explain_outliers(b[1])),
    "kmeans_curves, suggest": (
        points,
        5000,
        lambda x: jhist.kmeans_curves(x, random_state=0).suggest(),
    ),
    "place on a map": (mapped, 3000, lambda both: both[0].place(both[1])),
    "to_frame": (ragged, 5000, lambda h: h.to_frame("polars")),
    "moments, many bins": (many_bins, 2000, lambda h: h[:].skewness()),
    "quantile and cdf": (
        ragged,
        5000,
        lambda h: (h.quantile(np.linspace(0, 1, 50)), h.cdf([0, 1])),
    ),
    "rebin": (ragged, 5000, lambda h: h.rebin(40)),
    "union": (ragged, 5000, lambda h: h.union(h[::-1])),
    "concat, pickle, display": (
        ragged,
        5000,
        lambda h: (pickle.dumps(Histograms.concat([h, h])), repr(h)),
    ),
    "pairs: pairwise, many variables": (many_variables, 150, lambda h: jhist.pairwise(h, order=3)),
    "pairs: pairwise, many bins": (many_bins, 300, lambda h: jhist.pairwise(h, metric="jaccard")),
    "pairs: pairwise, own function": (ragged, 400, lambda h: jhist.pairwise(h, metric=mean_gap)),
    "pairs: pairwise, polars points": (polars_points, 500, jhist.pairwise),
    "pairs: decomposition": (ragged, 300, jhist.wasserstein_decomposition),
    "pairs: nearest_neighbors": (ragged, 500, jhist.nearest_neighbors),
    "pairwise against 5": (ragged, 5000, lambda h: jhist.pairwise(h, h[:5])),
    "Monothetic, 200 clusters": (
        ragged,
        5000,
        lambda h: MonotheticClustering(min(200, len(h) // 4)).fit(h),
    ),
    "Monothetic, many variables": (many_variables, 1500, MonotheticClustering(5, double=True).fit),
    "Monothetic, pandas points": (pandas_points, 50_000, MonotheticClustering(30, scale=True).fit),
    "pairs: Monothetic cdf, 50 clusters": (ragged, 400, MonotheticClustering(50, "cdf").fit),
    "pairs: Polythetic, 50 clusters": (ragged, 400, PolytheticClustering(50).fit),
    "pairs: Polythetic predict": (polythetic, 400, lambda both: both[0].predict(both[1])),
    "tree rules, print, linkage": (
        tree,
        5000,
        lambda t: (t.rules(), str(t), t.linkage(), t.splits_frame()),
    ),
    "tree validity, prototypes": (tree, 5000, lambda t: (t.validity(), t.prototypes())),
    "TClust pandas": (pandas_points, 30_000, TClust(6, random_state=0).fit),
    "TClust, k = 30": (polars_points, 10_000, TClust(30, random_state=0).fit),
    "TClust, 70 columns": (wide_points, 3000, TClust(3, random_state=0).fit),
    "TClust mixture": (points, 30_000, TClust(6, assignment="mixture", random_state=0).fit),
    "TClust histograms": (ragged, 5000, TClust(4, random_state=0).fit),
    "TClust, weights": (
        points,
        30_000,
        lambda x: TClust(6, random_state=0).fit(x, None, x[:, 0] ** 2),
    ),
    "TClust, 10% of cells missing": (gappy, 30_000, TClust(6, random_state=0).fit),
    "TClust diagonal, 70 columns": (
        wide_points,
        3000,
        TClust(3, constraint="diagonal", random_state=0).fit,
    ),
    "TClust reweighted": (fitted, 30_000, lambda both: both[0].reweighted()),
    "AutoTClust": (pandas_points, 30_000, jhist.AutoTClust(random_state=0).fit),
    "AutoTClust histograms": (ragged, 5000, jhist.AutoTClust(random_state=0).fit),
    "stability": (fitted, 3000, lambda both: jhist.stability(both[0], random_state=0)),
    "TClust predictions": (
        fitted,
        30_000,
        lambda b: (b[0].predict(b[1]), b[0].predict_proba(b[1]), b[0].assignments(b[1])),
    ),
    "TClust explain_outliers": (
        fitted_histograms,
        5000,
        lambda both: both[0].explain_outliers(both[1]),
    ),
    "pairs: pairwise, default bins": (uneven, 300, jhist.pairwise),
    "Monothetic, default bins": (mixed, 3000, MonotheticClustering(4, scale=True).fit),
    "TrimmedKMeans, k = 30": (points, 30_000, TrimmedKMeans(30, random_state=0).fit),
    "TrimmedKMeans, many variables": (many_variables, 1500, TrimmedKMeans(5, random_state=0).fit),
    "TrimmedKMeans adaptive": (ragged, 5000, TrimmedKMeans(5, adaptive=True, random_state=0).fit),
    "ctl_curves, suggest": (points, 5000, lambda x: jhist.ctl_curves(x, random_state=0).suggest()),
    "ic_curves": (points, 5000, lambda x: jhist.ic_curves(x, [2, 5], random_state=0).best()),
    "bootstrap": (curves, 500, lambda c: c.bootstrap(0.05, random_state=0)),
    "WassersteinCoordinates": (many_bins, 2000, jhist.WassersteinCoordinates(6).fit_transform),
    "barycenter": (ragged, 5000, jhist.barycenter),
    "barycenter gowda_diday": (
        ragged,
        1000,
        lambda h: jhist.barycenter(h, "gowda_diday", labels=np.arange(len(h)) % 3),
    ),
    "embed": (ragged, 3000, lambda h: jhist.embed(h, "cdf")),
    "plot.dendrogram": (tree, 5000, drawn(plot.dendrogram)),
    "plot.profiles": (tree, 5000, drawn(lambda t: plot.profiles(t, 6))),
    "plot.heatmap": (tree, 5000, drawn(plot.heatmap)),
    "plot.validity": (tree, 5000, drawn(plot.validity)),
    "plot.ctl_curves": (curves, 500, drawn(plot.ctl_curves)),
    "plot.assignment_panel": (fitted, 100_000, drawn(lambda both: plot.assignment_panel(*both))),
    "plot.pairs, distances": (
        fitted,
        100_000,
        drawn(lambda both: (plot.pairs(*both), plot.distances(*both))),
    ),
    "TClust summary": (fitted, 100_000, lambda both: repr(both[0].summary())),
    "tree summary": (tree, 5000, lambda t: repr(t.summary())),
    "save and load": (fitted_histograms, 5000, saved_and_loaded),
    "plot.bundles": (fitted_histograms, 5000, drawn(lambda both: plot.bundles(both[1], both[0]))),
    "plot.histograms, pyramids": (
        ragged,
        5000,
        drawn(lambda h: (plot.histograms(h[:6]), plot.pyramids(h[:6]))),
    ),
}

programs = tempfile.TemporaryDirectory()
os.environ |= {"TQDM_DISABLE": "1", "JHIST_CACHE_DIR": programs.name}
warnings.simplefilter("ignore")
plt.switch_backend("agg")
print("| call | typical n | n = 120: first, warm | typical | ten times | growth |")
print("|---" * 6 + "|")
for name, (make, typical, call) in CALLS.items():
    if not sys.argv[1:] or any(word in name for word in sys.argv[1:]):
        times = []
        for n in (120, typical, 10 * typical):
            data = make(n)
            times.append([timed(lambda: call(data)).seconds for _ in range(2)])  # noqa: B023
        cells = " | ".join(f"{first:.2g}, {warm:.2g}" for first, warm in times)
        print(f"| {name} | {typical:,} | {cells} | {times[2][1] / times[1][1]:.2g}× |", flush=True)
