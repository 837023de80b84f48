"""What makes a row an outlier: which variables, and for a histogram, which aspect."""

import numpy as np

from jhist._device.chunks import take_rows
from jhist._device.primitives import Values
from jhist._device.transfer import fetch
from jhist._tables.frames import object_array
from jhist.geometry.distances import Centres
from jhist.geometry.shares import shares_of
from jhist.histograms import Histograms
from jhist.histograms.container import in_common
from jhist.histograms.legendre import by_variable

ASPECTS = ("position", "size", "shape")

_LEAST_EIGENVALUE = 1e-16  # of a correlation matrix; less is only rounding
_FARTHEST = 1e100  # offsets are clipped here, so that their squares stay finite
_TINY = 1e-300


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
    whitening = vectors / np.sqrt(np.maximum(values, _LEAST_EIGENVALUE)) @ vectors.T
    return (offsets.clip(-_FARTHEST, _FARTHEST) / deviations @ whitening) ** 2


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
    return parts / np.maximum(parts.sum(axis=-1, keepdims=True), _TINY)


def mahalanobis_parts(
    x: np.ndarray,
    nearest: np.ndarray,
    clusters: tuple[np.ndarray, np.ndarray],
    widths: np.ndarray,
    numeric: np.ndarray | None,
) -> tuple[np.ndarray, np.ndarray | None]:
    """By variable (n, p) and, for histograms, by aspect (n, p, 3). Categories have only a shape.

    `clusters` holds means and covariances. `numeric` marks the other variables of histograms.
    """
    ends, parts = np.cumsum(widths), np.zeros((len(x), len(widths)))
    aspects = np.tile([0.0, 0, 1], (*parts.shape, 1))
    for label in np.unique(nearest):
        own, mean, covariance = nearest == label, clusters[0][label], clusters[1][label]
        parts[own] = by_variable(_distance_parts(x[own] - mean, covariance), widths)
        whole = np.where(np.isnan(x[own]), mean, x[own])
        for j in [] if numeric is None else np.flatnonzero(numeric):
            block = slice(ends[j] - widths[j], ends[j])
            aspects[own, j] = _aspects(whole[:, block], mean[block], covariance[block, block])
    return parts, None if numeric is None else aspects


def wasserstein_parts(
    h: Histograms, nearest: np.ndarray, centres: Histograms
) -> tuple[np.ndarray, np.ndarray]:
    """Each unit's squared distance to its centre, by variable (n, p) and by aspect (n, p, 3)."""
    centres, h = in_common([centres, h])
    squares = np.array(fetch(Centres(centres).by_variable(h, np.arange(len(h)), nearest)))
    for j in np.flatnonzero(h.category_counts).tolist():
        mine, theirs = (np.asarray(fetch(shares_of(table, j))) for table in (h, centres))
        squares[:, j] = np.square(mine - theirs[nearest]).sum(axis=1)
    squares *= ~h.missing
    gaps = h.mean() - centres.mean()[nearest], h.std() - centres.std()[nearest]
    position, size = np.nan_to_num(gaps) ** 2
    return squares, np.dstack([position, size, np.maximum(squares - position - size, 0)])


def side_by_side(
    table: Histograms | Values,
    rows: np.ndarray,
    centres: Histograms | np.ndarray,
    nearest: np.ndarray,
) -> dict[str, np.ndarray]:
    """What some rows hold and what their centres do, (n, p) each.

    For histograms those are means and deviations, or the shares of the category that differs most.
    """
    if not (isinstance(table, Histograms) and isinstance(centres, Histograms)):
        observed = np.asarray(fetch(take_rows(table, rows))) if len(rows) else centres[nearest]  # type: ignore[arg-type]
        return {"observed": observed, "expected": centres[nearest]}  # type: ignore[dict-item]
    # A table cannot be empty.
    centres, h = in_common([centres, table[rows if len(rows) else [0]]])
    own = np.arange(len(rows))
    found = {"observed": h.mean()[own], "expected": centres.mean()[nearest]}
    found |= {"observed_std": h.std()[own], "expected_std": centres.std()[nearest]}
    for j, levels in enumerate(h.kinds):
        if levels and not levels.ordered:
            mine, theirs = (np.asarray(fetch(shares_of(one, j))) for one in (h, centres))
            most = abs(mine[own] - theirs[nearest]).argmax(axis=1)
            found["observed"][:, j] = np.where(h.missing[own, j], np.nan, mine[own, most])
            found["expected"][:, j] = theirs[nearest, most]
            names = found.setdefault("category", np.full((len(rows), h.shape[1]), "", object))
            names[:, j] = object_array(levels.names)[most]
    return found


def explanation(
    parts: np.ndarray,
    aspects: np.ndarray | None,
    nearest: np.ndarray,
    variables: np.ndarray,
    distance: str,
    categorical: np.ndarray,
    values: dict[str, np.ndarray],
) -> dict[str, np.ndarray]:
    """Columns with an entry for each row and variable, largest share first."""
    order, p = np.argsort(-parts, axis=1, kind="stable"), len(variables)
    shares = np.take_along_axis(_shares(parts), order, 1).ravel()
    columns = {
        "nearest_cluster": np.repeat(nearest, p),
        distance: np.repeat(np.sqrt(parts.sum(axis=1)), p),
        "variable": variables[order.ravel()],
        "share": shares,
    }
    if aspects is not None:
        ordered = np.take_along_axis(_shares(aspects), order[..., None], 1).reshape(-1, 3)
        columns |= dict(zip(ASPECTS, ordered.T * shares, strict=True))
        columns["cause"] = object_array(ASPECTS)[ordered.argmax(axis=1)]
        columns["cause"][categorical[order.ravel()]] = "categories"
    return columns | {
        name: np.take_along_axis(own, order, 1).ravel() for name, own in values.items()
    }
