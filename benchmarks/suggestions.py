"""How often `suggest()` gives the slides' reading of each example, over 20 seeds."""

import numpy as np

import jhist

ACCEPTABLE = {
    1: lambda k, alpha: k == (1 if alpha >= 0.075 else 2),
    2: lambda k, alpha: (k == 3 and 0.025 <= alpha <= 0.1501) or (k == 4 and alpha < 0.05),
    3: lambda k, alpha: k == 2,
    "one Gaussian": lambda k, alpha: k == 1 and alpha <= 0.025,
}


def right_of_twenty(example, n):
    right = 0
    for seed in range(20):
        if example == "one Gaussian":
            x = np.random.default_rng(seed).normal(size=(n, 2)) * [1, 2]
        else:
            x = jhist.datasets.tclust_example(example, n, seed)[0]
        choice = jhist.ctl_curves(
            x, range(1, 6), np.linspace(0, 0.2, 9), random_state=seed
        ).suggest()
        right += ACCEPTABLE[example](choice.n_clusters, choice.alpha)
    return right


if __name__ == "__main__":
    print("n", *ACCEPTABLE, sep=" | ")
    for n in (200, 1000, 50_000):
        print(
            f"{n:,}",
            *(right_of_twenty(example, n) for example in ACCEPTABLE),
            sep=" | ",
            flush=True,
        )
