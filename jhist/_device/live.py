"""The compiled programs that are in memory. Those unused for longest make room for new ones."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from concurrent.futures import Future
from typing import NamedTuple

import jax

MOST_MAPPINGS = 12_000
"""Of the 65,530 memory mappings that Linux allows a process. A sweep needs about 2,000."""


class _Entry(NamedTuple):
    executable: "Future[jax.stages.Compiled]"
    mappings: int


class Live:
    def __init__(self) -> None:
        self._entries: OrderedDict[Hashable, _Entry] = OrderedDict()
        self._lock, self._mappings = threading.Lock(), 0

    def __len__(self) -> int:
        return len(self._entries)

    def get(
        self, key: Hashable, make: Callable[[], jax.stages.Compiled], mappings: int
    ) -> jax.stages.Compiled:
        """Of the threads that ask for a new program, one makes it and the others wait."""
        with self._lock:
            known = self._entries.get(key)
            entry = known or self._add(key, mappings)
            self._entries.move_to_end(key)
        if known is None:
            try:
                entry.executable.set_result(make())
            except BaseException as error:
                self._drop(key)
                entry.executable.set_exception(error)
                raise
        return entry.executable.result()

    def _add(self, key: Hashable, mappings: int) -> _Entry:
        self._mappings += mappings
        while self._entries and self._mappings > MOST_MAPPINGS:
            self._mappings -= self._entries.popitem(last=False)[1].mappings
        self._entries[key] = entry = _Entry(Future(), mappings)
        return entry

    def _drop(self, key: Hashable) -> None:
        with self._lock:
            if entry := self._entries.pop(key, None):
                self._mappings -= entry.mappings

    def clear(self) -> None:
        for key in list(self._entries):
            self._drop(key)


live = Live()
