"""How often the default search reaches the objective of a fit that starts from the truth.

Arguments are the first seed and the number of problems. Each seed plants a problem of its own.
"""

import os
import sys
import warnings

import numpy as np

import jhist

# Rows, columns and clusters. Problems share these few sizes, and so their compiled programs.
SIZES = [
    (300, 2, 3),
    (1000, 5, 6),
    (4000, 3, 10),
    (6000, 20, 3),
    (12_000, 2, 20),
    (20_000, 8, 5),
    (50_000, 2, 4),
    (100_000, 3, 3),
    (60_000, 12, 4),
    (30_000, 4, 8),
]
NEAR = 1, 1e-4  # in L, and as a share of the inertia: the same optimum but for a row or two


def plant(seed):
    """Rows, their true labels (-1 for noise), and the share to trim."""
    rng = np.random.default_rng(seed)
    n, p, k = SIZES[seed % len(SIZES)]
    noise = rng.choice([0, 0.02, 0.05, 0.15])
    shares = rng.dirichlet(np.full(k, rng.choice([1.5, 10])))
    centres = rng.normal(size=(k, p)) * rng.uniform(5, 12) * k ** (1 / p) / p**0.5
    for j in range(rng.integers(3 if k > 3 else 2)):
        shares[j] = np.exp(rng.uniform(np.log(0.0005), np.log(0.02)))
        centres[j] *= rng.choice([1, 3, 10, 100])
    sizes = np.maximum((n * (1 - noise) * shares / shares.sum()).astype(int), 2 * p + 4)
    sizes[sizes.argmax()] += round(n * (1 - noise)) - sizes.sum()
    labels = np.append(np.repeat(np.arange(k), sizes), np.full(n - sizes.sum(), -1))
    x = rng.standard_t(rng.choice([6, 1000]), size=(n, p))
    for j in range(k):
        shape = np.linalg.qr(rng.normal(size=(p, p)))[0] * rng.uniform(0.5, 1.6, p)
        x[labels == j] = x[labels == j] @ shape.T + centres[j]
    reach = rng.choice([1, 3]) * np.quantile(np.abs(x), 0.95)
    x[labels < 0] = rng.uniform(-reach, reach, (np.sum(labels < 0), p))
    order = rng.permutation(n)
    return x[order], labels[order], noise


def shortfalls(seed):
    """How far the default TClust and TrimmedKMeans end below the truth's fits."""
    x, labels, alpha = plant(seed)
    groups = [x[labels == j] for j in range(labels.max() + 1)]
    truth = {
        "means": [group.mean(axis=0) for group in groups],
        "covariances": [np.cov(group.T) for group in groups],
        "weights": [len(group) for group in groups],
    }
    planted, found = (
        jhist.TClust(len(groups), alpha, init=init, random_state=seed).fit(x).log_likelihood_
        for init in (truth, None)
    )
    least, inertia = (
        jhist.TrimmedKMeans(len(groups), alpha, init=init, random_state=seed).fit(x).inertia_
        for init in (truth["means"], None)
    )
    return planted - found, inertia / least - 1


if __name__ == "__main__":
    os.environ["TQDM_DISABLE"] = "1"
    warnings.simplefilter("ignore")
    first, count = map(int, sys.argv[1:] or (0, 100))
    missed = np.zeros(2, int)
    for seed in range(first, first + count):
        gaps = np.array(shortfalls(seed))
        missed += gaps > NEAR
        if (gaps > NEAR).any():
            size = SIZES[seed % len(SIZES)]
            print(f"seed {seed}, {size}: short by {gaps[0]:.1f} and {gaps[1]:.1e}", flush=True)
    print(f"Of {count}, TClust reached {count - missed[0]} and TrimmedKMeans {count - missed[1]}.")
