"""Two directions in which to view clusters of more than two columns."""

import numpy as np
from scipy.linalg import eigh, null_space

from jhist._tables.checks import check_choice

PROJECTIONS = ("principal", "discriminant", "bhattacharyya")


def _scatter(rows: np.ndarray) -> np.ndarray:
    offsets = rows - rows.mean(axis=0)
    return offsets.T @ offsets / len(rows)


def _regular(covariance: np.ndarray, total: np.ndarray) -> np.ndarray:
    """Invertible even with collinear or constant columns."""
    return covariance + 1e-9 * np.diag(np.where(np.diag(total) > 0, np.diag(total), 1))


def explained(x: np.ndarray, axes: np.ndarray) -> np.ndarray:
    """The share of the rows' variance that a regression on each one of the axes (p, q) explains.

    For a principal component, that is its eigenvalue's share.
    """
    total = _scatter(x)
    covariances = total @ axes
    wholes = (axes * covariances).sum(axis=0) * np.trace(total)
    parts = np.square(covariances).sum(axis=0)
    return np.divide(parts, wholes, out=np.zeros_like(parts), where=wholes > 0).clip(0, 1)


def directions(x: np.ndarray, labels: np.ndarray, projection: str, cluster: int = 0) -> np.ndarray:
    """Columns (p, 2) to multiply rows by, found from the rows kept.

    The largest entry of each is positive, so that a picture does not flip between machines.
    """
    axes = _directions(x, labels, projection, cluster)
    return axes * np.where(axes.max(axis=0) >= -axes.min(axis=0), 1, -1)


def _directions(x: np.ndarray, labels: np.ndarray, projection: str, cluster: int) -> np.ndarray:
    projection = check_choice("projection", projection, PROJECTIONS)
    x, labels = x[labels >= 0], labels[labels >= 0]
    total = _scatter(x)
    if projection == "principal" or not total.any():
        return np.linalg.eigh(total)[1][:, :-3:-1]
    if projection == "discriminant":
        within = sum(np.mean(labels == j) * _scatter(x[labels == j]) for j in np.unique(labels))
        # Where the means span one direction or none, the rest goes to the widest spread.
        spread = 1e-6 * total @ total / np.trace(total)
        return eigh(total - within + spread, _regular(np.asarray(within), total))[1][:, :-3:-1]
    inside = labels == cluster
    if inside.all() or not inside.any():
        raise ValueError(
            f"Bhattacharyya coordinates need rows in cluster {cluster} and in another."
        )
    own, rest = (_regular(_scatter(x[side]), total) for side in (inside, ~inside))
    average, shift = (own + rest) / 2, x[inside].mean(axis=0) - x[~inside].mean(axis=0)
    first, others = np.linalg.solve(average, shift), null_space(shift[None])
    ratios, vectors = eigh(others.T @ rest @ others, others.T @ own @ others)
    both = np.column_stack([first, others @ vectors[:, np.argmax(ratios + 1 / ratios)]])
    return both / np.sqrt(np.maximum(np.diag(both.T @ average @ both), 1e-300))
