"""How well default fits find known groups: the mean adjusted Rand index over a folder's tables.

Every row counts under its most likely cluster, trimmed or not. To choose k, the range is 1 to
max(9, k + 5). mclust runs if `Rscript` with it is on the PATH, and its time is compared too.
"""

import argparse
import os
import shutil
import subprocess
import tempfile
import warnings
from functools import partial
from itertools import product
from pathlib import Path

os.environ["TQDM_DISABLE"] = "1"

import numpy as np
import pandas as pd
from harness import Timed, timed
from labelled import tables
from labelled_records import record_sets
from sklearn.cluster import KMeans
from sklearn.mixture import GaussianMixture
from sklearn.preprocessing import scale

import jhist

MISSING_SHARE = 0.1


def counts_for(table):
    return range(1, max(9, table.k + 5) + 1)


def varying(x):
    return x[:, np.ptp(x, axis=0) > 0]


def in_other_units(x):
    return x * 10.0 ** np.random.default_rng(0).integers(-3, 4, x.shape[1])


def with_gaps(x):
    return np.where(np.random.default_rng(0).random(x.shape) < MISSING_SHARE, np.nan, x)


def likeliest(fit, x):
    return fit.predict_proba(x).argmax(axis=1)


def tclust(table, change=lambda x: x):
    x = change(table.x)
    return likeliest(jhist.TClust(table.k, random_state=0).fit(x), x)


def auto(table, choose=False, change=lambda x: x):
    x, counts = change(table.x), counts_for(table) if choose else table.k
    return likeliest(jhist.AutoTClust(counts, random_state=0).fit(x), x)


def suggested(table):
    curves = jhist.ctl_curves(table.x, counts_for(table), random_state=0)
    choice = curves.suggest()
    return likeliest(curves.model(choice.n_clusters, choice.alpha), table.x)


def scikit_learn(table, estimator, n_init):
    return estimator(table.k, n_init=n_init, random_state=0).fit_predict(scale(varying(table.x)))


def mclust(table, choose=False):
    x, counts = varying(table.x), counts_for(table) if choose else [table.k]
    with tempfile.NamedTemporaryFile() as file:
        x.T.tofile(file.name)
        script, sizes = Path(__file__).with_name("mclust.R"), [*x.shape, counts[0], counts[-1]]
        output = subprocess.check_output(
            ["Rscript", script, file.name, *map(str, sizes)], text=True
        )
    seconds, *labels = output.splitlines()[-1].split()
    return Timed(float(seconds), np.array(labels))


METHODS = {
    "TClust": tclust,
    "TClust, other units": partial(tclust, change=in_other_units),
    "TClust, gaps": partial(tclust, change=with_gaps),
    "AutoTClust": auto,
    "AutoTClust, other units": partial(auto, change=in_other_units),
    "AutoTClust, gaps": partial(auto, change=with_gaps),
    "AutoTClust choosing": partial(auto, choose=True),
    "suggest": suggested,
    "KMeans": partial(scikit_learn, estimator=KMeans, n_init=10),
    "GaussianMixture": partial(scikit_learn, estimator=GaussianMixture, n_init=5),
    "mclust": mclust,
    "mclust choosing": partial(mclust, choose=True),
}
RECORDS = "records", "other records"
TIMED = "AutoTClust choosing", "mclust choosing"


def likeliest_of_units(estimator, records, **options):
    h = jhist.Histograms.from_samples(records.frame, "unit", records.variables)
    fit = estimator(records.k, random_state=0, **options).fit(h)
    if estimator is not jhist.TrimmedKMeans:
        return likeliest(fit, h)
    return jhist.pairwise(h, fit.cluster_centers_, variable_weights=fit.variable_weights_).argmin(1)


ON_RECORDS = {
    "TClust": partial(likeliest_of_units, jhist.TClust),
    "AutoTClust": partial(likeliest_of_units, jhist.AutoTClust),
    "TrimmedKMeans, scaled": partial(likeliest_of_units, jhist.TrimmedKMeans, scale=True),
    "KMeans": lambda records: KMeans(records.k, n_init=10, random_state=0).fit_predict(
        scale(records.quantiles())
    ),
}


def measured_on_records(folder, methods):
    for (name, records), method in product(record_sets(folder).items(), methods):
        score = records.score(ON_RECORDS[method](records))
        print(f"{name}, {method}: {score:.3f}", flush=True)
        yield folder, method, "clean", score, np.nan, np.nan


def measured(name, table, methods, rows):
    for method in methods:
        first = timed(partial(METHODS[method], table))
        again = method == TIMED[0] and rows == "clean"
        warm = timed(partial(METHODS[method], table)) if again else first
        score = table.score(first.answer)
        print(f"{name}, {rows}, {method}: {score:.3f} in {warm.seconds:.2f} s", flush=True)
        yield method, rows, score, first.seconds, warm.seconds


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folders", nargs="+", default=["real", "made", "other", *RECORDS])
    parser.add_argument(
        "--methods", nargs="+", default=list(METHODS | ON_RECORDS), choices=METHODS | ON_RECORDS
    )
    parser.add_argument("--rows", nargs="+", default=["clean", "added"])
    arguments = parser.parse_args()
    methods = [m for m in arguments.methods if "mclust" not in m or shutil.which("Rscript")]
    warnings.simplefilter("ignore")
    found = []
    for folder in arguments.folders:
        if folder in RECORDS:
            found += measured_on_records(folder, [m for m in methods if m in ON_RECORDS])
            continue
        for (name, table), rows in product(tables(folder).items(), arguments.rows):
            own, usable = (
                table.clean() if rows == "clean" else table,
                [m for m in methods if m in METHODS],
            )
            found += [(folder, *result) for result in measured(name, own, usable, rows)]
    results = pd.DataFrame(found, columns=["folder", "method", "rows", "score", "first", "warm"])
    print(
        results.pivot_table("score", "method", ["folder", "rows"], sort=False).round(3).to_string()
    )
    compared = results[results.method.isin(TIMED) & (results.rows == "clean")]
    print("\nSeconds:", compared.groupby("method")[["first", "warm"]].sum().round(1), sep="\n")
