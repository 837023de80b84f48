"""TCLUST, its curves and trimmed k-means, against R's tclust and scikit-learn."""

import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
from harness import Case, NotInstalled, Timed, growth
from inputs import noisy_clusters, quantile_columns, shared_edges
from sklearn.cluster import KMeans
from sklearn.datasets import make_blobs

import jhist
from jhist.geometry.groups import groups_of
from jhist.geometry.inertia import exact_inertia


def rscript(x, k, function, parallel, limit=None):
    """(seconds in the call, seconds in the process, objectives), or None past the time limit."""
    if (
        not shutil.which("Rscript")
        or subprocess.run(["Rscript", "-e", "library(tclust)"], capture_output=True).returncode
    ):
        raise NotInstalled("Rscript with tclust is not on PATH")
    with tempfile.NamedTemporaryFile() as data:
        x.T.tofile(data.name)
        options = data.name, *x.shape, k, function, str(parallel).upper()
        command = ["Rscript", Path(__file__).with_name("tclust.R"), *map(str, options)]
        # Workers that each start BLAS threads would fight over the cores.
        environment = os.environ | ({"OPENBLAS_NUM_THREADS": "1"} if parallel else {})
        start = time.perf_counter()
        process = subprocess.Popen(
            command, stdout=subprocess.PIPE, text=True, env=environment, start_new_session=True
        )
        try:
            output = process.communicate(timeout=limit)[0]
        except subprocess.TimeoutExpired:
            os.killpg(process.pid, signal.SIGKILL)
            return None
    seconds, *objectives = map(float, output.splitlines()[-1].split())
    return seconds, time.perf_counter() - start, np.array(objectives)


def in_r(x, k, function="tclust", whole_process=False):
    """The faster of serial and parallel. A parallel run that has already lost is stopped."""
    serial = rscript(x, k, function, False)
    runs = [serial, rscript(x, k, function, True, limit=serial[1]) or serial]
    return Timed(min(run[whole_process] for run in runs), np.max([run[2] for run in runs], axis=0))


def no_worse(ours, theirs):
    ahead = float(ours - theirs[0])
    return ahead >= -1e-9 * abs(theirs[0]), f"objective {round(ahead, 3) + 0:+.3f}"


def tclust(n, p, k, target):
    x = noisy_clusters(n, p, k)
    return Case(
        lambda: jhist.TClust(k, random_state=0).fit(x).log_likelihood_,
        lambda: in_r(x, k),
        no_worse,
        target,
    )


def tkmeans():
    x = noisy_clusters(100_000, 5, 4)
    return Case(
        lambda: -jhist.TrimmedKMeans(4, random_state=0).fit(x).inertia_,
        lambda: in_r(x, 4, "tkmeans"),
        no_worse,
        300,
    )


def many_clusters(k, target):
    x = make_blobs(50_000, 10, centers=k, random_state=0)[0]

    def agree(ours, theirs):
        return ours <= theirs * (1 + 1e-9), f"inertia {ours / theirs:.4f} of the baseline's"

    return Case(
        lambda: jhist.TrimmedKMeans(k, 0, random_state=0).fit(x).inertia_,
        lambda: KMeans(k, n_init=10, random_state=0).fit(x).inertia_,
        agree,
        target,
    )


def curves():
    x = noisy_clusters(2000, 2, 3)

    def agree(ours, theirs):
        ahead = ours.ravel() - theirs
        worst = np.min(ahead / np.abs(theirs))
        return worst > -1e-3 and ahead.sum() > 0, f"sum {ahead.sum():+.1f}, worst cell {worst:+.3%}"

    def ours():
        return jhist.ctl_curves(
            x, [1, 2, 3, 4], np.linspace(0, 0.2, 6), random_state=0
        ).log_likelihood

    return Case(ours, lambda: in_r(x, 4, "ctlcurves"), agree, 40)


def whole_process():
    x = noisy_clusters(10_000, 10, 5)
    script = (
        "import sys, numpy, jhist; x = numpy.frombuffer(sys.stdin.buffer.read()).reshape(-1, 10);"
        "print(jhist.TClust(5, random_state=0).fit(x).log_likelihood_)"
    )

    def ours():
        return float(subprocess.check_output([sys.executable, "-c", script], input=x.tobytes()))

    return Case(ours, lambda: in_r(x, 5, whole_process=True), no_worse, 3)


def histogram_kmeans():
    h = shared_edges(200_000)

    def agree(ours, labels):
        share = ours / exact_inertia(h, groups_of(labels, 8)).sum()
        return share <= 1 + 1e-9, f"exact inertia {share:.6f} of the baseline's"

    return Case(
        lambda: jhist.TrimmedKMeans(8, 0, random_state=0).fit(h[:]).inertia_,
        lambda: KMeans(8, n_init=10, random_state=0).fit(quantile_columns(h)).labels_,
        agree,
        2,
    )


CASES = {
    "TClust 200 × 6, k = 2": partial(tclust, 200, 6, 2, 2),
    "TClust 2,000 × 2, k = 3": partial(tclust, 2000, 2, 3, 40),
    "TClust 10,000 × 10, k = 5": partial(tclust, 10_000, 10, 5, 80),
    "TClust 100,000 × 5, k = 4": partial(tclust, 100_000, 5, 4, 500),
    "TClust 5,000 × 30, k = 3": partial(tclust, 5000, 30, 3, 80),
    "TClust 10,000 × 10, whole process": whole_process,
    "TClust 10,000,000 × 5, against a tenth": lambda: growth(
        lambda x: jhist.TClust(4, random_state=0).fit(x).n_iter_,
        noisy_clusters(10**7, 5, 4),
        10,
        12,
        3,
    ),
    "ctl_curves 4 k × 6 α, 2,000 × 2": curves,
    "TrimmedKMeans 100,000 × 5, k = 4": tkmeans,
    **{
        f"TrimmedKMeans 50,000 × 10, k = {k}, α = 0": partial(many_clusters, k, target)
        for k, target in ((8, 3), (30, 2), (100, 2), (500, None))
    },
    "TrimmedKMeans 200,000 histograms": histogram_kmeans,
    "TrimmedKMeans 1,000,000 histograms, against a fifth": lambda: growth(
        lambda h: jhist.TrimmedKMeans(8, 0, random_state=0).fit(h[:]).n_iter_,
        shared_edges(10**6),
        5,
        7,
        8,
    ),
}
