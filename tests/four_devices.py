"""Four simulated devices against one."""

import sys
from contextlib import nullcontext
from pathlib import Path

import jax
import numpy as np
from jax.sharding import NamedSharding, PartitionSpec
from references import blobs, smooth
from scenarios import SCENARIOS, assert_same

import jhist

sys.path.append(str(Path(__file__).parents[1] / "benchmarks"))
from traffic import gpu_settings  # noqa: E402

jax.config.update("jax_num_cpu_devices", 4)
devices = jax.devices("cpu")
mesh = jax.make_mesh((2, 2), ("a", "b"), devices=devices)

# The scenarios that spread their work.
for name in "wasserstein", "overlap", "monothetic tiles", "tclust", "curves":
    print(name, flush=True)
    with jhist.use_devices(devices[3:]):
        alone = SCENARIOS[name]()
    with jhist.use_devices(mesh):
        assert jhist.describe_devices() == "4 × cpu"
        assert_same(SCENARIOS[name](), alone)


def on_arrays(x, edges, weights):
    h = jhist.Histograms(edges, weights)
    fit = jhist.TClust(3, random_state=0).fit(x)
    return fit.log_likelihood_, fit.predict(x), jhist.pairwise(h), jhist.barycenter(h).std()


h = smooth(0, 36)
arrays = [a.astype(np.float32) for a in (blobs(0, n=6000)[0], h.edges, h.weights)]
sharded = jax.device_put(arrays, NamedSharding(mesh, PartitionSpec("a", "b")))
expected = on_arrays(*arrays)
for settings in nullcontext, gpu_settings:
    print("sharded arrays", settings.__name__, flush=True)
    with settings():
        assert_same(on_arrays(*sharded), expected)
        with jax.set_mesh(mesh):
            assert_same(on_arrays(*sharded), expected)

with jax.set_mesh(mesh):
    best = jhist.kernels.tclust(sharded[0], jax.random.key(0), 3, n_starts=16)
np.testing.assert_array_equal(best.labels, expected[1])
