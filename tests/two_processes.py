"""One of two processes on loopback. Arguments: the coordinator's port and this process's number."""

import sys

import jax
import numpy as np
from jax.sharding import NamedSharding, PartitionSpec
from references import blobs, smooth
from scenarios import assert_same

import jhist

address, rank = f"127.0.0.1:{sys.argv[1]}", int(sys.argv[2])
jax.config.update("jax_platforms", "cpu")
jax.distributed.initialize(
    address, 2, rank, coordinator_bind_address=address, initialization_timeout=60
)
mesh = jax.make_mesh((2,), ("rows",))

for n, cut in (400, 200), (9001, 3000):
    x, truth = blobs(0, n=n)
    # Sorted, so that neither process sees every cluster.
    x = x[np.argsort(truth, kind="stable")]
    mine = slice(cut) if rank == 0 else slice(cut, n)
    rows = jhist.ProcessRows(x[mine])
    if 2 * cut == n:
        with jax.enable_x64(True):
            rows = jax.make_array_from_process_local_data(
                NamedSharding(mesh, PartitionSpec("rows")), x[mine]
            )
    for estimator, objective in (
        (jhist.TClust, "log_likelihood_"),
        (jhist.TrimmedKMeans, "inertia_"),
    ):
        alone = estimator(3, random_state=0).fit(x)
        together = estimator(3).fit(rows)
        assert_same(
            [getattr(together, objective), together.labels_],
            [getattr(alone, objective), alone.labels_[mine]],
        )

x, weights = blobs(0, n=400)[0], np.arange(400) % 2
x[30:200:7, 0] = np.nan
mine = slice(200) if rank == 0 else slice(200, None)
estimator = jhist.TClust(3, 0.05, scale=False, tol=0, random_state=0)
alone = estimator.fit(x, sample_weight=weights).log_likelihood_
estimator.fit(jhist.ProcessRows(x[mine]), sample_weight=weights[mine])
assert_same([estimator.log_likelihood_], [alone])
assert 0.045 < estimator.reweighted().contamination_ < 0.07


def in_three_groups(n):
    """Sorted, so that neither process sees every cluster."""
    h, groups = smooth(0, n), np.sort(np.arange(n) % 7 % 3)
    return h.with_bins(h.edges + 60 * groups[:, None, None], h.weights)


h = in_three_groups(210)
mine = slice(80) if rank == 0 else slice(80, None)
for estimator, objective in (
    (jhist.TClust(3, scale=False, n_terms=1, random_state=0), "log_likelihood_"),
    (jhist.TrimmedKMeans(3, adaptive=True, random_state=0), "inertia_"),
):
    results = []
    for table, own in (h, mine), (jhist.ProcessRows(h[mine]), slice(None)):
        fit = estimator.fit(table)
        centres = fit.cluster_centers_.quantile([0, 0.3, 1])
        results.append([getattr(fit, objective), fit.labels_[own], centres])
    assert_same(*results)


def on_the_same_data():
    h = smooth(0, 37)
    curves = jhist.ctl_curves(blobs(0)[0], [1, 3], [0.05, 0.06], random_state=0)
    return jhist.pairwise(h), jhist.MonotheticClustering(3).fit(h).labels_, curves.log_likelihood


alone = on_the_same_data()
with jhist.use_devices(mesh):
    assert_same(on_the_same_data(), alone)
jax.distributed.shutdown()
