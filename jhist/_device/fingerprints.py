"""Text that is equal only where a compiled program can be used again, in any process."""

import functools
import hashlib
import os
import platform
import re
from pathlib import Path
from types import FunctionType

import jax
import jaxlib
import numpy as np
from jax.sharding import Mesh, Sharding
from jax.tree_util import PyTreeDef

from jhist._version import __version__

_PACKAGE = Path(__file__).parents[1]
# Read on import, since an upgrade may replace the files under a running process.
_SOURCE = hashlib.sha256(b"".join(map(Path.read_bytes, sorted(_PACKAGE.rglob("*.py"))))).hexdigest()
_PLAIN = (bool, int, float, str, np.generic, np.dtype, type(None))
_SAYS_NOTHING_OF_PROGRAMS = re.compile(r"cache|log|default_device|traceback")


class Foreign(Exception):
    """A program depends on code that is not jhist's, such as a user's measure."""


def describe(value: object) -> str:
    """For what selects a program: its static arguments, and the form of the others."""
    if type(value) in (tuple, list):
        return f"({','.join(map(describe, value))})"  # type: ignore[call-overload]
    if isinstance(value, _PLAIN):
        return repr(value)
    if isinstance(value, PyTreeDef):
        return describe((value.node_data(), value.children()))
    if isinstance(value, Mesh | Sharding | jax.Device):
        return repr(value) + (str(value.device_ids.tolist()) if isinstance(value, Mesh) else "")
    if isinstance(value, type | FunctionType):
        return _name_of(value)
    name = _name_of(type(value))
    if not (isinstance(value, tuple) or hasattr(value, "__dict__")):
        raise Foreign(name)
    return name + describe([*value] if isinstance(value, tuple) else [*vars(value).items()])


def _name_of(code: type | FunctionType) -> str:
    name = f"{code.__module__}.{code.__qualname__}"
    packages = ("jhist", "builtins", "numpy") if isinstance(code, type) else ("jhist",)
    # A function made inside another holds values that its name does not tell.
    if name.partition(".")[0] not in packages or "<" in name:
        raise Foreign(name)
    return name


def surroundings(device: jax.Device) -> str:
    """All else that a program depends on: sources, settings and hardware."""
    settings = sorted(jax.config.values.items())
    relevant = [pair for pair in settings if not _SAYS_NOTHING_OF_PROGRAMS.search(pair[0])]
    return repr((_machine(device), os.environ.get("XLA_FLAGS"), relevant))


@functools.cache
def _machine(device: jax.Device) -> tuple[object, ...]:
    # An installation of bytecode alone has no sources to tell its releases apart.
    software = __version__, _SOURCE, jax.__version__, jaxlib.__version__, np.__version__
    client = device.client.platform_version, device.client.device_count()
    return software, platform.python_version(), client, device.device_kind, _processor()


def _processor() -> tuple[object, ...]:
    """The nodes of a cluster share one home folder, but not their instructions."""
    listed = Path("/proc/cpuinfo")
    first = listed.read_text().partition("\n\n")[0] if listed.exists() else platform.processor()
    features = re.findall(r"^(?:flags|Features|model name).*", first, re.MULTILINE) or first
    return platform.machine(), features, np.show_config("dicts").get("SIMD Extensions")
