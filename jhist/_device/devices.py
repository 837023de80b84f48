"""Which devices a call uses."""

import functools
import os
import platform
from collections.abc import Generator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from importlib.metadata import version

import jax
import numpy as np
from jax.sharding import Mesh

from jhist._version import __version__

AXIS = "devices"
_chosen: ContextVar[Mesh | None] = ContextVar("jhist_devices", default=None)
_started_in: list[int] = []  # the first is the process that started the devices


@contextmanager
def use_devices(devices: Mesh | Sequence[jax.Device] | str) -> Generator[None]:
    """Run the jhist calls inside a `with` block on these devices.

    Outside such a block jhist uses every device of this process on JAX's default platform.

    Parameters
    ----------
    devices : list of jax.Device, Mesh or str
        The devices, a mesh of them, or a platform name such as "cpu".

    Returns
    -------
    context manager
        It also makes the first of this process's devices JAX's default, inside the block.

    Examples
    --------
    >>> import jax
    >>> with jhist.use_devices(jax.devices("cpu")[:1]):
    ...     jhist.describe_devices()
    '1 × cpu'
    """
    if isinstance(devices, str):
        devices = jax.local_devices(backend=devices)
    chosen = tuple(np.ravel(devices.devices if isinstance(devices, Mesh) else np.array(devices)))
    if not chosen or not all(isinstance(device, jax.Device) for device in chosen):
        raise ValueError(f"Expected JAX devices, a mesh or a platform name, got {devices!r}.")
    mesh = _mesh_of(chosen)
    token = _chosen.set(mesh)
    try:
        with jax.default_device(mesh.local_devices[0]):
            yield
    finally:
        _chosen.reset(token)


def default_device() -> jax.Device | str | None:
    """JAX's own setting in this thread."""
    return jax.config.jax_default_device  # type: ignore[attr-defined]


@functools.cache
def _mesh_of(devices: tuple[jax.Device, ...]) -> Mesh:
    _started_in.append(os.getpid())
    return Mesh(np.array(devices), (AXIS,))


def refuse_if_forked() -> None:
    """A fork copies none of XLA's threads, so a launch would wait for ever."""
    if _started_in and _started_in[0] != os.getpid():
        raise RuntimeError(
            "This process was forked after JAX had started, and JAX cannot run in it. Start "
            'workers with multiprocessing.get_context("spawn"), or use joblib.'
        )


def current_mesh() -> Mesh:
    """The devices in use, along one axis."""
    if (chosen := _chosen.get()) is not None:
        return chosen
    return _default_mesh(default_device())


@functools.cache
def _default_mesh(default: jax.Device | str | None) -> Mesh:
    if isinstance(default, jax.Device):
        return _mesh_of((default,))
    return _mesh_of(tuple(jax.local_devices(backend=default)))


def home_device() -> jax.Device:
    """The device that holds this process's tables, and runs what is not spread."""
    return current_mesh().local_devices[0]


def platform_in_use() -> str:
    return str(home_device().platform)


def on_cpu() -> bool:
    """Whether to use a CPU's primitives and sizes. Either choice is right on any device."""
    return platform_in_use() == "cpu"


def describe_devices() -> str:
    """Say which devices are in use.

    Returns
    -------
    str
        Their number and kind, such as "1 × cpu".

    Examples
    --------
    >>> with jhist.use_devices("cpu"):
    ...     jhist.describe_devices().endswith("× cpu")
    True
    """
    return f"{current_mesh().size} × {home_device().device_kind}"


def show_versions() -> None:
    """Print the devices in use and the versions that matter in a bug report.

    Examples
    --------
    >>> jhist.show_versions()  # doctest: +ELLIPSIS
    devices ...
    jhist ...
    narwhals ...
    """
    print(f"{'devices':<14}{describe_devices()}\n{'python':<14}{platform.python_version()}")
    print(f"{'jhist':<14}{__version__}")
    for package in ("jax", "jaxlib", "numpy", "scikit-learn", "narwhals"):
        print(f"{package:<14}{version(package)}")
