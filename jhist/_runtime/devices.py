"""Which devices a call uses, and how a kernel is spread over them."""

import functools
import platform
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from importlib.metadata import version
from typing import Any

import jax
import numpy as np
import psutil
from jax.sharding import Mesh, NamedSharding, PartitionSpec

AXIS = "devices"
_chosen: ContextVar[tuple[Any, ...] | None] = ContextVar("jhist_devices", default=None)


@contextmanager
def use_devices(devices: Mesh | Sequence[Any] | str) -> Iterator[None]:
    """Run the jhist calls inside a `with` block on these devices.

    `devices` is a list of JAX devices, a mesh, or a platform name such as "cpu". Outside such a
    block jhist uses every device of this process on JAX's default platform.
    """
    if isinstance(devices, str):
        devices = jax.local_devices(backend=devices)
    chosen = tuple(np.ravel(devices.devices if isinstance(devices, Mesh) else np.array(devices)))
    if not chosen or not all(isinstance(device, jax.Device) for device in chosen):
        raise ValueError(f"Expected JAX devices, a mesh or a platform name, got {devices!r}.")
    token = _chosen.set(chosen)
    try:
        with jax.default_device(mesh_of(chosen).local_devices[0]):
            yield
    finally:
        _chosen.reset(token)


@functools.cache
def mesh_of(devices: tuple[Any, ...]) -> Mesh:
    return Mesh(np.array(devices), (AXIS,))


def default_device() -> Any:
    """JAX's own setting in this thread: a device, a platform name or None."""
    return jax.config.jax_default_device  # type: ignore[attr-defined]


def current_mesh() -> Mesh:
    """The devices in use, along one axis."""
    default = default_device()
    if isinstance(default, jax.Device):
        return mesh_of(_chosen.get() or (default,))
    return mesh_of(_chosen.get() or tuple(jax.local_devices(backend=default)))


def on_cpu() -> bool:
    return bool(current_mesh().devices.flat[0].platform == "cpu")


def host_memory() -> int:
    return int(psutil.virtual_memory().total)


def device_memory() -> int:
    """Bytes free on one device."""
    stats = current_mesh().local_devices[0].memory_stats()
    return int(stats["bytes_limit"] - stats["bytes_in_use"]) if stats else host_memory()


def working_bytes() -> int:
    """What one kernel call should touch: a CPU's cache, or a slice of a GPU's free memory."""
    if on_cpu():
        return 2**22
    # A power of two, so that small changes in free memory compile nothing.
    return min(2**30, 1 << (device_memory() // 16).bit_length() - 1)


def require_memory(size: float, available: int, what: str, remedy: str) -> None:
    if size > 0.8 * available:
        raise MemoryError(
            f"{what} needs {size / 1e9:,.1f} GB, too much for the {available / 1e9:,.1f} GB of "
            f"memory here. {remedy}"
        )


def aligned_zeros(shape: tuple[int, ...], dtype: Any) -> np.ndarray:
    """An array on a 64-byte boundary, which JAX's CPU device can use without a copy."""
    size = int(np.prod(shape)) * np.dtype(dtype).itemsize
    raw = np.zeros(size + 64, np.uint8)
    start = -raw.ctypes.data % 64
    return raw[start : start + size].view(dtype).reshape(shape)


def replicate(tree: Any) -> Any:
    """Put arrays on every device in use, once, for many kernel calls."""
    mesh = current_mesh()
    with jax.enable_x64(True):
        if mesh.size == 1:
            return jax.device_put(tree, mesh.devices.flat[0])
        return jax.device_put(tree, NamedSharding(mesh, PartitionSpec()))


def spread(kernel: Callable[..., Any], mesh: Mesh, inputs: Any, outputs: Any) -> Callable[..., Any]:
    """Split a kernel over the mesh by the given partition specs."""
    if mesh.size == 1:
        return kernel
    return jax.shard_map(kernel, mesh=mesh, in_specs=inputs, out_specs=outputs, check_vma=False)


def readable(tree: Any, mesh: Mesh) -> Any:
    """Inside a kernel, copy results to every process so that each can read them."""
    if not mesh.is_multi_process:
        return tree
    return jax.lax.with_sharding_constraint(tree, NamedSharding(mesh, PartitionSpec()))


def describe_devices() -> str:
    """The devices in use, in words, such as "1 × cpu"."""
    mesh = current_mesh()
    return f"{mesh.size} × {mesh.devices.flat[0].device_kind}"


def show_versions() -> None:
    """Print the devices in use and the versions that matter in a bug report."""
    from jhist import __version__

    print(f"{'devices':<14}{describe_devices()}\n{'python':<14}{platform.python_version()}")
    print(f"{'jhist':<14}{__version__}")
    for package in ("jax", "jaxlib", "numpy", "scikit-learn", "narwhals"):
        print(f"{package:<14}{version(package)}")
