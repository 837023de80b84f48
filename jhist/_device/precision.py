"""64-bit arithmetic for the length of a call, with no global setting touched."""

import functools
from collections.abc import Generator
from contextlib import contextmanager, nullcontext

import jax
import numpy as np

from jhist._device.devices import home_device, on_cpu, refuse_if_forked

# Adding these needs all 53 bits of a float64, and its whole range of exponents.
_PROBE = np.array([1.0, 1e300, 1e-290])
_LAST_BITS = np.spacing(_PROBE)


@contextmanager
def float64() -> Generator[None]:
    """Allow float64, keep TF32 out of float32 products, and step outside the user's mesh."""
    refuse_if_forked()
    outside_mesh = nullcontext() if jax.sharding.get_abstract_mesh().empty else jax.set_mesh(None)
    with outside_mesh, jax.enable_x64(True), jax.default_matmul_precision("highest"):
        if not (on_cpu() or has_float64(home_device())):
            raise RuntimeError(
                f"jhist computes in float64, which this {home_device().device_kind} lacks or only "
                'imitates. Run the call inside `with jhist.use_devices("cpu"):`, or use '
                "jhist.kernels, which follow the input's dtype."
            )
        yield


@functools.cache
def has_float64(device: jax.Device) -> bool:
    try:
        sums = np.asarray(jax.lax.add(*jax.device_put((_PROBE, _LAST_BITS), device)))
    except jax.errors.JaxRuntimeError as error:
        if "RESOURCE_EXHAUSTED" in str(error):
            raise
        return False
    return np.array_equal(sums, _PROBE + _LAST_BITS)
