"""The papers' example data."""

import numpy as np
from numpy.typing import ArrayLike

from jhist._tables.checks import Seed, check_count, random_generator
from jhist.histograms import Histograms
from jhist.histograms.readers.binning import Column
from jhist.histograms.readers.own_bins import sturges_bins

__all__ = ["iris_histograms", "tclust_example"]

# Weights, means and covariances of the mixtures in García-Escudero et al.'s slides.
_EXAMPLES: dict[int, tuple[list[float], ArrayLike, list[ArrayLike]]] = {
    1: ([0.9, 0.1], [[0, 0], [5, -5]], [[[4, 1], [1, 1]], 30 * np.eye(2)]),
    2: (
        [0.3, 0.3, 0.3, 0.1],
        [[-5, 5], [5, -5], [5, 5], [0, 0]],
        [[[4, 1], [1, 1]], [[4, -1], [-1, 1]], 4 * np.eye(2), 30 * np.eye(2)],
    ),
    3: ([0.5, 0.5], [[0, 0], [1, 1]], [np.diag([1, 0.05]), np.diag([0.05, 1])]),
}


def iris_histograms() -> Histograms:
    """Billard and Kim's 8 × 4 table: Fisher's irises in seven groups of 20 and one of 10."""
    from sklearn.datasets import load_iris

    names = ["sepal_length", "sepal_width", "petal_length", "petal_width"]
    groups = np.arange(150) // 20
    columns = []
    for name, values in zip(names, load_iris().data.T, strict=True):
        edges, counts = sturges_bins(Column(groups, values, None), 8)
        columns.append(Histograms(edges[:, None], counts[:, None], range(1, 9), [name]))
    return Histograms.concat(columns, axis=1)


def tclust_example(
    number: int, n_samples: int = 1000, random_state: Seed = None
) -> tuple[np.ndarray, np.ndarray]:
    """Points (n, 2) and their components (n,) from example 1, 2 or 3 of the TCLUST slides.

    1. One cluster and 10% of diffuse points beside it.
    2. Three clusters and 10% of diffuse points around them.
    3. Ray and Lindsay's two components with three modes.
    """
    weights, means, covariances = _EXAMPLES[check_count("number", number, most=3)]
    rng = random_generator(random_state)
    components = rng.choice(len(weights), check_count("n_samples", n_samples), p=weights)
    factors = np.linalg.cholesky(np.array(covariances, dtype=float))[components]
    noise = np.einsum("nij,nj->ni", factors, rng.standard_normal((n_samples, 2)))
    return np.array(means)[components] + noise, components
