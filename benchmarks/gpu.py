"""The GPU benchmarks. Arguments select cases by name."""

import os

# Each case runs in a process of its own, and PyTorch needs memory too.
os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"

import harness
import numpy as np
from inputs import noisy_clusters, shared_edges

import jhist


def tclust():
    x = noisy_clusters(10**6, 10, 5)
    return harness.Case(lambda: jhist.TClust(5, random_state=0).fit(x), target=0.25)


def curves():
    x, alphas = noisy_clusters(100_000, 5, 4), np.linspace(0, 0.19, 20)
    return harness.Case(lambda: jhist.ctl_curves(x, range(1, 11), alphas, random_state=0), target=3)


def overlap():
    h = shared_edges(50_000)
    masses = h.masses.reshape(len(h), -1).astype(np.float32)

    def ours():
        jhist.pairwise(
            h, metric="gowda_diday", dtype="float32", output="device"
        ).block_until_ready()

    def baseline():
        import torch

        on_device = torch.from_numpy(masses).cuda()
        # In bands, to keep each call's pair count within 32 bits.
        for band in on_device.split(10_000):
            torch.cdist(band, on_device, p=1)
        torch.cuda.synchronize()

    return harness.Case(ours, baseline, target=2)


def monothetic():
    h = shared_edges(10**6)
    return harness.Case(lambda: jhist.MonotheticClustering(8).fit(h[:]), target=1)


with jhist.use_devices("gpu"):
    harness.main(
        {
            "TClust 1,000,000 × 10, k = 5": tclust,
            "ctl_curves 10 k × 20 α, 100,000 × 5": curves,
            "pairwise gowda_diday 50,000, float32": overlap,
            "Monothetic wasserstein 1,000,000": monothetic,
        }
    )
