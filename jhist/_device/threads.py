"""Keeping every core of a CPU busy with cache-sized launches."""

__lazy_modules__ = ["joblib"]

import contextvars
import functools
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import jax
from joblib import cpu_count
from threadpoolctl import ThreadpoolController

from jhist._device.devices import current_mesh, default_device, on_cpu
from jhist._device.progress import Progress

_MOST_WORKERS = 8  # more would only wait for Python's lock
_in_worker = contextvars.ContextVar("jhist_in_worker", default=False)


@functools.cache
def _pool_of(_process: int) -> ThreadPoolExecutor:
    """A forked process has none of its parent's threads, and so gets a pool of its own."""
    # joblib's count knows a container's quota of cores.
    return ThreadPoolExecutor(min(cpu_count(), _MOST_WORKERS), thread_name_prefix="jhist")


class _OneBlasThread:
    """Limits the process's BLAS for as long as any thread is inside a `with` block."""

    def __init__(self) -> None:
        self._lock, self._inside, self._limit = threading.Lock(), 0, ExitStack()

    @functools.cached_property
    def _libraries(self) -> ThreadpoolController:
        """Finding them takes milliseconds."""
        return ThreadpoolController()

    def __enter__(self) -> None:
        with self._lock:
            if not self._inside:
                self._limit.enter_context(self._libraries.limit(limits=1, user_api="blas"))
            self._inside += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._inside -= 1
            if not self._inside:
                self._limit.close()


one_blas_thread = _OneBlasThread()


def run_all[Piece, R](
    work: Callable[[Piece], R], pieces: Sequence[Piece], label: str = "working"
) -> list[R]:
    """`[work(piece) for piece in pieces]`, with progress, and on a CPU a few at a time.

    Cache-sized kernels are too short for XLA to split between cores. An accelerator queues its
    launches itself, and several devices must see them in one order.
    """
    in_turn = len(pieces) == 1 or current_mesh().size > 1 or not on_cpu()
    results = []
    with Progress(label, len(pieces)) as progress:
        for result in map(work, pieces) if in_turn else in_threads(work, pieces):
            results.append(result)
            progress.advance()
    return results


def in_threads[Piece, R](work: Callable[[Piece], R], pieces: Sequence[Piece]) -> Iterator[R]:
    """`map` on the cores, under this thread's choice of devices."""
    if _in_worker.get():
        return map(work, pieces)
    context, default = contextvars.copy_context(), default_device()

    def in_worker(piece: Piece) -> R:
        _in_worker.set(True)
        with jax.default_device(default):
            return work(piece)

    # An error or an interrupt cancels the pieces that have not begun.
    return _pool_of(os.getpid()).map(lambda piece: context.copy().run(in_worker, piece), pieces)
