"""How much memory there is, and how much one launch should use."""

import functools
import math
from contextlib import suppress
from pathlib import Path

import jax
import numpy as np
import psutil
from numpy.typing import DTypeLike

from jhist._device.devices import home_device, on_cpu

_CPU_WORKING_BYTES = 2**22  # stays in the processor's caches
_MOST_WORKING_BYTES = 2**32  # takes a GPU milliseconds to read, so larger launches gain nothing
_WORKING_SHARE = 8  # XLA keeps several temporaries of the working size
_RESIDENT_SHARE = 4  # a table leaves room for what is derived from it
_USABLE_SHARE = 0.8
_ALIGNMENT = 64


@functools.cache
def host_memory() -> int:
    """The machine's, or less inside a container or a batch job."""
    return min([int(psutil.virtual_memory().total), *container_limits()])


def container_limits(root: Path = Path("/")) -> list[int]:
    """The limits of this process's control groups and of those above them, in either version."""
    limits = []
    with suppress(OSError):
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _, controllers, group = line.split(":", 2)
            if controllers and "memory" not in controllers.split(","):
                continue
            own, name = Path(group.lstrip("/")), "limit_in_bytes" if controllers else "max"
            for level in own, *own.parents:
                with suppress(OSError, ValueError):
                    limit = root / "sys/fs/cgroup" / controllers / level / f"memory.{name}"
                    limits.append(int(limit.read_text()))
    return limits


def device_memory() -> int:
    """Bytes free on one device."""
    stats = home_device().memory_stats()
    return int(stats["bytes_limit"] - stats["bytes_in_use"]) if stats else host_memory()


def working_bytes() -> int:
    """What one launch should touch: a CPU's cache, or a slice of a GPU's free memory."""
    if on_cpu():
        return _CPU_WORKING_BYTES
    # A power of two, so that small changes in free memory compile nothing.
    share = max(device_memory() // _WORKING_SHARE, 1)
    return min(_MOST_WORKING_BYTES, 1 << (share.bit_length() - 1))


def has_room(size: float) -> bool:
    """Whether an array of this many bytes should be kept on an accelerator."""
    return not on_cpu() and size * _RESIDENT_SHARE <= device_memory()


def require_memory(size: float, available: int, what: str, remedy: str) -> None:
    if size > _USABLE_SHARE * available:
        raise MemoryError(
            f"{what} needs {size / 1e9:,.1f} GB, too much for the {available / 1e9:,.1f} GB of "
            f"memory here. {remedy}"
        )


def aligned_zeros(shape: tuple[int, ...], dtype: DTypeLike) -> np.ndarray:
    """An array that JAX's CPU device can use without a copy."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    raw = np.zeros(size + _ALIGNMENT, np.uint8)
    start = -raw.ctypes.data % _ALIGNMENT
    return raw[start : start + size].view(dtype).reshape(shape)


def aligned(array: np.ndarray | jax.Array) -> np.ndarray | jax.Array:
    """The array in a form that any number of launches can read without copying it."""
    if not isinstance(array, np.ndarray):
        return array
    copy = aligned_zeros(array.shape, array.dtype)
    copy[...] = array
    return copy
