"""Precomputed matrices: matching their labels to the units, and checking them."""

import numpy as np

from jhist._device.chunks import chunk_rows, map_rows
from jhist._device.primitives import Values, namespace, padded_span
from jhist._device.programs import portable
from jhist._device.transfer import fetch
from jhist._tables.arrays import read_table
from jhist._tables.frames import Table, as_text, backend_of, open_frame, reordering

_NOISE = 1e-6  # of the largest entry; a matrix saved in float32 is still symmetric to this


def read_matrix(matrix: Table, names: np.ndarray, *, square: bool) -> Table:
    """A precomputed matrix as an array. Labelled columns (and rows) take the order of `names`."""
    if len(getattr(matrix, "shape", ())) == 1:
        raise ValueError(
            "A precomputed matrix has two axes. Use scipy's squareform on a condensed one."
        )
    if not backend_of(matrix):
        return matrix
    frame = open_frame(matrix)
    frame = frame.drop("unit") if frame.columns[0] == "unit" else frame
    order = reordering([*map(as_text, frame.columns)], [*map(as_text, names)])
    if order is not None:
        rows = order if square and len(frame) == len(order) else slice(None)
        frame = frame[rows, order.tolist()]
    return read_table(frame.to_native())


@portable()
def _range_of(d: Values) -> tuple[Values, Values]:
    return d.min(), d.max()


@portable("size")
def _asymmetry(d: Values, start: int, size: int) -> Values:
    """For `size` rows, the largest gap from their columns, or from 0 on the diagonal."""
    xp = namespace(d)
    rows, _ = padded_span(start, len(d), size)
    return xp.maximum(abs(d[rows] - d[:, rows].T).max(axis=1), d[rows, rows])


def check_matrix(d: Values, *, square: bool = True) -> Values:
    least, most = fetch(_range_of(d))
    if least < 0:
        raise ValueError("Negative values in data: precomputed dissimilarities are at least 0.")
    if not square:
        return d
    if d.shape[0] != d.shape[1]:
        raise ValueError(f"A precomputed matrix must be square, got shape {d.shape}.")
    size = chunk_rows(len(d), d.dtype.itemsize * len(d))
    gaps = map_rows(lambda rows: _asymmetry(d, rows.start, size), len(d), size)
    if fetch(_range_of(gaps))[1] > _NOISE * most:
        raise ValueError("A precomputed matrix must be symmetric, with zeros on its diagonal.")
    return d
