"""Keeping every core of a CPU busy with cache-sized launches."""

import contextvars
import os
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

from jhist._device.devices import current_mesh, on_cpu, on_mesh
from jhist._device.progress import Progress

Piece = TypeVar("Piece")
R = TypeVar("R")

_MOST_WORKERS = 8  # more would only wait for Python's lock
pool = ThreadPoolExecutor(min(os.cpu_count() or 1, _MOST_WORKERS), thread_name_prefix="jhist")
_in_worker = contextvars.ContextVar("jhist_in_worker", default=False)


def run_all(work: Callable[[Piece], R], pieces: Sequence[Piece], label: str = "working") -> list[R]:
    """`[work(piece) for piece in pieces]`, with progress, and on a CPU a few at a time.

    Cache-sized kernels are too short for XLA to split between cores. An accelerator queues its
    launches itself, and several devices must see them in one order.
    """
    results, mesh = [], current_mesh()
    with Progress(label, len(pieces)) as progress:
        if len(pieces) == 1 or mesh.size > 1 or _in_worker.get() or not on_cpu():
            for piece in pieces:
                results.append(work(piece))
                progress.advance()
            return results

        def in_worker(piece: Piece) -> R:
            _in_worker.set(True)
            with on_mesh(mesh):
                return work(piece)

        pending: deque[Future[R]] = deque()
        try:
            for piece in pieces:
                pending.append(pool.submit(contextvars.copy_context().run, in_worker, piece))
            while pending:
                results.append(pending.popleft().result())
                progress.advance()
        finally:
            for future in pending:
                future.cancel()
    return results
