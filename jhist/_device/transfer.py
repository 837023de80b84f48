"""Every move of data between the host and a device."""

import math
from collections.abc import Callable

import jax
import numpy as np
from jax.sharding import make_single_device_sharding
from numpy.typing import DTypeLike

from jhist._device.devices import home_device, on_cpu
from jhist._device.memory import has_room
from jhist._device.precision import float64
from jhist._device.primitives import Values, namespace
from jhist._device.programs import portable, program
from jhist._device.threads import in_threads

SMALL_BYTES = 2**16
"""Below this, NumPy is done with an array before a launch would have begun."""
_PIECE_BYTES = 2**24
"""Larger arrays travel in pieces of about this size, several at once: 6 to 9 times as fast."""
_MOST_PIECES = 64  # of an upload, each an argument of the program that joins them


def _piece_count(array: Values) -> int:
    return 1 if on_cpu() else -(-array.nbytes // _PIECE_BYTES)


def fetch[Tree](tree: Tree) -> Tree:
    """Arrays as NumPy. On a CPU that copies nothing."""

    def move(array: object) -> object:
        if not isinstance(array, jax.Array):
            return array
        in_pieces = _piece_count(array) > 1 and _is_home(array)
        return _fetch_in_pieces(array) if in_pieces else np.asarray(array)

    if not on_cpu():
        for leaf in jax.tree.leaves(tree):
            if isinstance(leaf, jax.Array) and leaf.nbytes <= _PIECE_BYTES:
                leaf.copy_to_host_async()
    return jax.tree.map(move, tree)


def _fetch_in_pieces(array: jax.Array) -> np.ndarray:
    """Through pinned memory, which a GPU writes at full speed, and from there on all cores."""
    out, size = np.empty(array.size, array.dtype), -(-array.size // _piece_count(array))
    pinned = array.sharding.with_memory_kind("pinned_host")

    def copy(start: int) -> None:
        # The last piece may overlap the one before, so that all have one shape.
        start = min(start, array.size - size)
        with float64():
            out[start : start + size] = np.asarray(
                jax.device_put(_piece(array, start, size), pinned)
            )

    list(in_threads(copy, range(0, array.size, size)))
    return out.reshape(array.shape)


@program("size")
def _piece(array: jax.Array, start: int, size: int) -> jax.Array:
    return jax.lax.dynamic_slice_in_dim(array.ravel(), start, size)


@program()
def _joined(pieces: list[jax.Array]) -> jax.Array:
    return jax.numpy.concatenate(pieces)


def fetch_owned(array: Values) -> np.ndarray:
    """A result that the user may write to. What JAX hands over is read-only."""
    return np.require(fetch(array), requirements="W")


def _is_home(array: object) -> bool:
    return (
        isinstance(array, jax.Array)
        and array.sharding == make_single_device_sharding(home_device())
        and jax.typeof(array).sharding.mesh.empty
    )


def upload[Tree](tree: Tree) -> Tree:
    """Arrays on the home device, however they were sharded."""

    def move_if_special(array: Values) -> Values:
        if isinstance(array, jax.Array):
            # Given a bare device, JAX would leave the array's old mesh in its type.
            home = make_single_device_sharding(home_device())
            return array if _is_home(array) else jax.device_put(array, home)
        if isinstance(array, np.ndarray) and (count := min(_piece_count(array), _MOST_PIECES)) > 1:
            return _joined(jax.device_put(np.array_split(array, count)))
        return array

    with float64():
        # Naming the device would commit arrays to it, and JAX compiles again for those.
        return jax.device_put(jax.tree.map(move_if_special, tree))


def place(array: Values) -> Values:
    """The array where kernels should read it: on an accelerator that has room, or in NumPy."""
    if on_cpu() or array.nbytes < SMALL_BYTES:
        return fetch(array)
    return upload(array) if _is_home(array) or has_room(array.nbytes) else fetch(array)


@portable()
def private_floats(array: Values) -> Values:
    """A float64 copy, which the caller's later edits cannot reach."""
    if namespace(array) is np:
        return np.array(array, np.float64, order="C")
    return jax.numpy.array(array, np.float64)


def filled(shape: tuple[int, ...], value: float, dtype: DTypeLike = np.float64) -> Values:
    """An array of one value, made where kernels will read it."""
    dtype = np.dtype(dtype)
    if on_cpu() or math.prod(shape) * dtype.itemsize < SMALL_BYTES:
        return np.full(shape, value, dtype)
    return _filled(value, shape, dtype)


@program("shape", "dtype")
def _filled(value: float, shape: tuple[int, ...], dtype: np.dtype) -> jax.Array:
    return jax.numpy.full(shape, value, dtype)


class Stored:
    """An array that never changes, and crosses to or from a device at most once.

    It pickles as NumPy.
    """

    def __init__(self, array: Values) -> None:
        self.shape: tuple[int, ...] = array.shape
        self._device = array if isinstance(array, jax.Array) else None
        self._host = None if isinstance(array, jax.Array) else _read_only(array)

    @property
    def host(self) -> np.ndarray:
        if self._host is None:
            self._host = _read_only(np.asarray(fetch(self._device)))
        return self._host

    @property
    def resident(self) -> Values:
        """As `place` gives it."""
        if self._device is not None and _is_home(self._device) and not on_cpu():
            return self._device
        placed = place(self.host)
        if isinstance(placed, jax.Array):
            self._device = placed
        return placed

    def to_fields(self) -> dict[str, np.ndarray]:
        return {"array": self.host}

    @classmethod
    def from_fields(cls, fields: dict[str, np.ndarray]) -> "Stored":
        return cls(fields["array"])

    def __reduce__(self) -> tuple[Callable[..., "Stored"], tuple[np.ndarray]]:
        return Stored, (self.host,)


def _read_only(array: np.ndarray) -> np.ndarray:
    array.flags.writeable = False
    return array
