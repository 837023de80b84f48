"""A progress bar that appears only once work has lasted a while."""

import sys
import time
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tqdm import tqdm

QUIET_SECONDS = 4.0


def _is_watched() -> bool:
    """In a terminal or a notebook, and not in a log."""
    return type(sys.stderr).__module__.startswith("ipykernel") or bool(
        sys.stderr and sys.stderr.isatty()
    )


class Progress:
    """Counts steps of work inside a `with` block. `TQDM_DISABLE=1` hides the bar."""

    def __init__(self, label: str, total: int | None = None) -> None:
        self._label, self._total, self._done = label, total, 0
        self._start = time.monotonic()
        self._bar: tqdm | None = None

    def advance(self) -> None:
        self._done += 1
        if self._bar is not None:
            self._bar.update()
        elif time.monotonic() - self._start > QUIET_SECONDS and _is_watched():
            from tqdm import tqdm

            self._bar = tqdm(desc=self._label, total=self._total, initial=self._done, leave=False)

    def __enter__(self) -> "Progress":
        return self

    def __exit__(self, *_: object) -> None:
        if self._bar is not None:
            self._bar.close()
