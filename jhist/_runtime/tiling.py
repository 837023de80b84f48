"""Cutting work into pieces of a few fixed shapes, so that programs are compiled once."""

import contextvars
import os
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import jax
import numpy as np

from jhist._runtime.devices import current_mesh, default_device, working_bytes
from jhist._runtime.progress import Progress

_WORKERS = min(os.cpu_count() or 1, 8)
_pool = ThreadPoolExecutor(_WORKERS, thread_name_prefix="jhist")
_in_worker = contextvars.ContextVar("jhist_in_worker", default=False)


def bucket(n: int, steps: int = 1, least: int = 16) -> int:
    """Round up to one of `steps` sizes per doubling."""
    if n <= least:
        return least
    return round_up(n, max((1 << (n - 1).bit_length() - 1) // steps, 1))


def round_up(n: int, multiple: int) -> int:
    return -(-n // multiple) * multiple


def chunk_rows(n: int, bytes_per_row: int) -> int:
    """A power of two of rows that fills the working memory, or covers all n."""
    return min(bucket(n, least=64), bucket(working_bytes() // (2 * bytes_per_row) + 1))


def slices(n: int, size: int) -> list[slice]:
    return [slice(start, min(start + size, n)) for start in range(0, n, size)]


def pad_rows(array: np.ndarray, size: int, fill: float | None = None) -> np.ndarray:
    """Lengthen the first axis with `fill`, or with copies of the last row."""
    if len(array) == size:
        return array
    padded = np.empty((size, *array.shape[1:]), array.dtype)
    padded[: len(array)] = array
    padded[len(array) :] = array[-1] if fill is None else fill
    return padded


def run_all(work: Callable[[Any], Any], pieces: Sequence[Any], label: str = "working") -> list[Any]:
    """`[work(piece) for piece in pieces]`, a few at a time, with progress.

    Cache-sized kernels are too short for XLA to split between cores, and on a GPU one piece's
    transfers overlap another's arithmetic. Several devices must see calls in one order.
    """
    results = []
    mesh, default = current_mesh(), default_device()
    with Progress(label, len(pieces)) as progress:
        if len(pieces) == 1 or mesh.size > 1 or _in_worker.get():
            for piece in pieces:
                results.append(work(piece))
                progress.advance()
            return results

        def in_worker(piece: Any) -> Any:
            _in_worker.set(True)
            with jax.default_device(default):
                return work(piece)

        pending: deque[Future[Any]] = deque()
        try:
            for piece in pieces:
                pending.append(_pool.submit(contextvars.copy_context().run, in_worker, piece))
            while pending:
                results.append(pending.popleft().result())
                progress.advance()
        finally:
            for future in pending:
                future.cancel()
    return results


def map_chunks(
    work: Callable[[slice], Any], n: int, size: int, label: str = "working"
) -> np.ndarray:
    """Stack `work(rows)` over slices of `size` rows, dropping any padding that it returns."""
    first, *rest = slices(n, size)
    head = np.asarray(work(first))
    out = np.empty((n, *head.shape[1:]), head.dtype)
    out[first] = head[: first.stop]

    def fill(rows: slice) -> None:
        out[rows] = np.asarray(work(rows))[: rows.stop - rows.start]

    run_all(fill, rest, label)
    return out
