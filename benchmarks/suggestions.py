"""How often `suggest()` and `AutoTClust` read the slides' examples right, over 20 seeds."""

import numpy as np

import jhist

ACCEPTABLE = {
    1: lambda k, alpha: k == (1 if alpha >= 0.075 else 2),
    2: lambda k, alpha: (k == 3 and 0.025 <= alpha <= 0.1501) or (k == 4 and alpha < 0.05),
    3: lambda k, alpha: k == 2,
    "one Gaussian": lambda k, alpha: k == 1 and alpha <= 0.025,
}


def suggested(x, seed):
    choice = jhist.ctl_curves(x, range(1, 6), np.linspace(0, 0.2, 9), random_state=seed).suggest()
    return choice.n_clusters, choice.alpha


def automatic(x, seed):
    auto = jhist.AutoTClust(range(1, 6), random_state=seed).fit(x)
    return auto.n_clusters_, auto.alpha_


def right_of(seeds, example, n, choose):
    right = 0
    for seed in range(seeds):
        if example == "one Gaussian":
            x = np.random.default_rng(seed).normal(size=(n, 2)) * [1, 2]
        else:
            x = jhist.datasets.tclust_example(example, n, seed)[0]
        right += ACCEPTABLE[example](*choose(x, seed))
    return right


if __name__ == "__main__":
    print("choice", "n", *ACCEPTABLE, sep=" | ")
    for choose in suggested, automatic:
        for n in (200, 1000, 50_000):
            counts = (right_of(20, example, n, choose) for example in ACCEPTABLE)
            print(choose.__name__, f"{n:,}", *counts, sep=" | ", flush=True)
