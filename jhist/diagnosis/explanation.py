"""What makes a row an outlier: which variables, and for a histogram, which aspect."""

import numpy as np

from jhist._tables.frames import object_array

ASPECTS = ("position", "size", "shape")


def _distance_parts(offsets: np.ndarray, covariance: np.ndarray) -> np.ndarray:
    """Split squared Mahalanobis distances into a non-negative part for each column.

    Whitening by the inverse root of the correlation matrix keeps each part as close to its own
    column as any whitening can. A missing cell has no part.
    """
    if (gaps := np.isnan(offsets)).any():
        parts = np.zeros_like(offsets)
        for seen in np.unique(~gaps, axis=0):
            cells = np.ix_((gaps != seen).all(axis=1), seen)
            parts[cells] = _distance_parts(offsets[cells], covariance[np.ix_(seen, seen)])
        return parts
    deviations = np.sqrt(np.diag(covariance))
    values, vectors = np.linalg.eigh(covariance / np.outer(deviations, deviations))
    whitening = vectors / np.sqrt(np.maximum(values, 1e-16)) @ vectors.T
    return (offsets.clip(-1e100, 1e100) / deviations @ whitening) ** 2


def _aspects(cells: np.ndarray, centre: np.ndarray, covariance: np.ndarray) -> np.ndarray:
    """How unusual each of three moves is that lead from a centre to cells (n, terms).

    The moves shift the centre, stretch it to the cell's deviation, and change what remains.
    """
    moves = np.zeros((3, *cells.shape))
    moves[0, :, 0] = cells[:, 0] - centre[0]
    deviation = np.linalg.norm(centre[1:])
    stretched = (
        np.outer(np.linalg.norm(cells[:, 1:], axis=1) / deviation, centre[1:])
        if deviation
        else cells[:, 1:]
    )
    moves[1, :, 1:], moves[2, :, 1:] = stretched - centre[1:], cells[:, 1:] - stretched
    return _distance_parts(moves, covariance).sum(axis=2).T


def _shares(parts: np.ndarray) -> np.ndarray:
    return parts / np.maximum(parts.sum(axis=-1, keepdims=True), 1e-300)


def explain(
    x: np.ndarray,
    nearest: np.ndarray,
    clusters: tuple[np.ndarray, np.ndarray],
    variables: np.ndarray,
    histograms: bool,
) -> dict[str, np.ndarray]:
    """Columns with an entry for each row and variable. `clusters` holds means and covariances."""
    n, p = len(x), len(variables)
    terms, parts, aspects = x.shape[1] // p, np.zeros((n, p)), np.zeros((n, p, 3))
    for label in np.unique(nearest):
        own, mean, covariance = nearest == label, clusters[0][label], clusters[1][label]
        parts[own] = _distance_parts(x[own] - mean, covariance).reshape(-1, p, terms).sum(axis=2)
        for j in range(p if histograms else 0):
            block = slice(j * terms, (j + 1) * terms)
            aspects[own, j] = _aspects(x[own, block], mean[block], covariance[block, block])
    order = np.argsort(-parts, axis=1, kind="stable")
    shares = np.take_along_axis(_shares(parts), order, 1).ravel()
    columns = {
        "nearest_cluster": np.repeat(nearest, p),
        "mahalanobis": np.repeat(np.sqrt(parts.sum(axis=1)), p),
        "variable": variables[order.ravel()],
        "share": shares,
    }
    if histograms:
        ordered = np.take_along_axis(_shares(aspects), order[..., None], 1).reshape(-1, 3)
        columns |= dict(zip(ASPECTS, ordered.T * shares, strict=True))
        columns["cause"] = object_array(ASPECTS)[ordered.argmax(axis=1)]
    return columns
