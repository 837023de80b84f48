"""Running with a GPU's settings on a CPU, and counting what crosses to and from the device."""

from collections import Counter
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from unittest import mock

import jax
import numpy as np

from jhist._device import devices, programs, transfer


@contextmanager
def gpu_settings():
    """Take a GPU's primitives and sizes, whatever the device, and upload even small arrays."""
    with (
        mock.patch.object(devices, "platform_in_use", lambda: "gpu"),
        mock.patch.object(transfer, "SMALL_BYTES", 0),
    ):
        yield


@dataclass
class Traffic:
    """Launches by kernel name, and bytes."""

    launches: Counter = field(default_factory=Counter)
    fetched: int = 0
    uploaded: int = 0


def _bytes_in(tree, kind):
    return sum(leaf.nbytes for leaf in jax.tree.leaves(tree) if isinstance(leaf, kind))


@contextmanager
def counting():
    """Count launches, every JAX array that NumPy is given, and every NumPy array that JAX is."""
    traffic = Traffic()
    launch, device_put = programs.Program.launch, jax.device_put

    def counted_launch(program, *args, **kwargs):
        traffic.launches[program.__name__] += 1
        traffic.uploaded += _bytes_in((args, kwargs), np.ndarray)
        return launch(program, *args, **kwargs)

    def counted_put(tree, *args, **kwargs):
        traffic.uploaded += _bytes_in(tree, np.ndarray)
        return device_put(tree, *args, **kwargs)

    def counted_conversion(convert):
        def counted(value, *args, **kwargs):
            if isinstance(value, jax.Array) and not isinstance(value, jax.core.Tracer):
                traffic.fetched += value.nbytes
            return convert(value, *args, **kwargs)

        return counted

    with ExitStack() as patches:
        patches.enter_context(mock.patch.object(programs.Program, "launch", counted_launch))
        patches.enter_context(mock.patch.object(jax, "device_put", counted_put))
        for name in ("asarray", "array"):
            patches.enter_context(
                mock.patch.object(np, name, counted_conversion(getattr(np, name)))
            )
        yield traffic
