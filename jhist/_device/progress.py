"""A progress bar that appears only once work has lasted a while."""

__lazy_modules__ = ["tqdm"]

import sys
import threading
import time
from contextvars import ContextVar

from tqdm import tqdm

QUIET_SECONDS = 4.0

_outermost: "ContextVar[Progress]" = ContextVar("outermost")


def _is_watched() -> bool:
    """In a terminal or a notebook, and not in a log."""
    return type(sys.stderr).__module__.startswith("ipykernel") or bool(
        sys.stderr and sys.stderr.isatty()
    )


class Progress:
    """Counts steps of work inside a `with` block. `TQDM_DISABLE=1` hides the bar.

    Blocks inside another only keep its bar's clock running: a notebook cannot redraw several bars.
    """

    def __init__(self, label: str, total: int | None = None) -> None:
        self._label, self._total, self._done = label, total, 0
        self._start = time.monotonic()
        self._bar: tqdm | None = None
        self._drawing = threading.Lock()

    def advance(self) -> None:
        self._done += 1
        _outermost.get()._draw()

    def _draw(self) -> None:
        with self._drawing:
            if self._bar is not None:
                self._bar.update(self._done - self._bar.n)
            elif time.monotonic() - self._start > QUIET_SECONDS and _is_watched():
                self._bar = tqdm(
                    desc=self._label, total=self._total, initial=self._done, leave=False, miniters=0
                )

    def __enter__(self) -> "Progress":
        self._token = _outermost.set(_outermost.get(self))
        return self

    def __exit__(self, *_: object) -> None:
        _outermost.reset(self._token)
        if self._bar is not None:
            self._bar.close()
