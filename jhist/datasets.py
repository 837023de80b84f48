"""The papers' example data."""

__lazy_modules__ = ["sklearn.datasets"]

import numpy as np
from numpy.typing import ArrayLike
from sklearn.datasets import load_iris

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
    """Give Billard and Kim's table of Fisher's irises, in seven groups of 20 and one of 10.

    Returns
    -------
    Histograms
        8 units named 1 to 8 × 4 variables, each cell binned as R's `hist()` does.

    Examples
    --------
    >>> h = jhist.datasets.iris_histograms()
    >>> h.shape, h.variables.tolist()
    ((8, 4), ['sepal_length', 'sepal_width', 'petal_length', 'petal_width'])
    """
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
    """Draw from one of the mixtures in García-Escudero et al.'s TCLUST slides.

    Parameters
    ----------
    number : {1, 2, 3}
        1 is one cluster and 10% of diffuse points beside it, 2 is three clusters and 10% of diffuse
        points around them, and 3 is Ray and Lindsay's two components with three modes.
    n_samples : int, default 1000
        The number of points.
    random_state : int, Generator or RandomState, optional
        The seed. None draws from NumPy's global generator.

    Returns
    -------
    points : ndarray (n_samples, 2)
        The points.
    components : ndarray (n_samples,)
        Each one's component, from 0. The diffuse one is the last.

    Examples
    --------
    >>> x, components = jhist.datasets.tclust_example(2, random_state=0)
    >>> x.shape, np.unique(components).tolist()
    ((1000, 2), [0, 1, 2, 3])
    """
    weights, means, covariances = _EXAMPLES[check_count("number", number, most=3)]
    rng = random_generator(random_state)
    components = rng.choice(len(weights), check_count("n_samples", n_samples), p=weights)
    factors = np.linalg.cholesky(np.array(covariances, dtype=float))[components]
    noise = np.einsum("nij,nj->ni", factors, rng.standard_normal((n_samples, 2)))
    return np.array(means)[components] + noise, components
