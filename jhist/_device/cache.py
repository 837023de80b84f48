"""Compiled programs on disk. Whatever goes wrong there costs only a compilation."""

import functools
import hashlib
import os
import pickle
import stat
import tempfile
from contextlib import suppress
from pathlib import Path

import jax
import numpy as np
import platformdirs
from jax.experimental import serialize_executable
from jax.experimental.compilation_cache import compilation_cache

VARIABLE = "JHIST_CACHE_DIR"
MOST_BYTES = 2**29
"""Holds the programs of about a thousand shapes."""
_SUFFIX = ".jhist-program"
_DIGEST_BYTES = hashlib.sha256().digest_size


def folder() -> Path | None:
    """Where programs are kept, if anywhere."""
    given = os.environ.get(VARIABLE)
    if given is None:
        return platformdirs.user_cache_path("jhist") / "programs"
    return None if given.strip().casefold() in ("", "0", "off") else Path(given).expanduser()


def _is_private(status: os.stat_result) -> bool:
    """Windows has no such bits, and keeps a user's own folders private."""
    if os.name == "nt":
        return True
    return status.st_uid == os.getuid() and not status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)


def path_for(fingerprint: str) -> Path | None:
    """None if there is no folder that only this user can write to."""
    if (place := folder()) is None:
        return None
    try:
        place.mkdir(mode=0o700, parents=True, exist_ok=True)
        private = _is_private(place.stat())
    except OSError:
        return None
    return place / (hashlib.sha256(fingerprint.encode()).hexdigest() + _SUFFIX) if private else None


def _digest(path: Path, content: bytes) -> bytes:
    return hashlib.sha256(path.name.encode() + content).digest()


def load(path: Path, device: jax.Device) -> jax.stages.Compiled | None:
    try:
        with path.open("rb") as file:
            digest, content = file.read(_DIGEST_BYTES), file.read()
            if not _is_private(os.fstat(file.fileno())) or digest != _digest(path, content):
                return None
        if b"lapack_" in content:
            _set_up_lapack()
        code, inputs, outputs = pickle.loads(content)
        executable = serialize_executable.deserialize_and_load(
            code, inputs, outputs, device.client, [device]
        )
    except (OSError, jax.errors.JaxRuntimeError):
        return None
    with suppress(OSError):
        os.utime(path)
    return executable


@functools.cache
def _set_up_lapack() -> None:
    """JAX does so when it lowers a factorisation. Without it, a loaded one crashes the process."""
    jax.jit(jax.lax.linalg.cholesky).trace(np.eye(2)).lower(lowering_platforms=("cpu",))


def store(path: Path, executable: jax.stages.Compiled) -> None:
    """The file appears whole or not at all, so other processes need no lock."""
    with suppress(OSError, ValueError, NotImplementedError, jax.errors.JaxRuntimeError):
        content = pickle.dumps(serialize_executable.serialize(executable))
        handle, draft = tempfile.mkstemp(_SUFFIX, dir=path.parent)
        try:
            with open(handle, "wb") as file:
                file.write(_digest(path, content) + content)
            os.replace(draft, path)
        finally:
            Path(draft).unlink(missing_ok=True)
        _prune(path.parent)


def _prune(place: Path) -> None:
    """Delete the programs that have gone unused for longest."""
    files = [(path.stat(), path) for path in place.glob(f"*{_SUFFIX}")]
    total = 0
    for status, path in sorted(files, key=lambda file: -file[0].st_mtime):
        total += status.st_size
        if total > MOST_BYTES:
            path.unlink(missing_ok=True)


def enable_compilation_cache() -> Path:
    """Also keep your own JAX programs between processes.

    jhist keeps its own without this, in the user's cache folder or the one that the environment
    variable `JHIST_CACHE_DIR` names ("off" keeps none). This turns on JAX's cache, which covers
    all JAX code in the process, such as your measures and calls of `jhist.kernels`.

    Returns
    -------
    pathlib.Path
        The folder that holds them, which `JHIST_CACHE_DIR` does not move. JAX runs what it finds
        there, so it is readable and writable by its owner alone.

    Examples
    --------
    >>> import jax
    >>> folder = jhist.enable_compilation_cache()  # doctest: +SKIP
    >>> compiled_mean = jax.jit(jhist.kernels.mean)  # later processes find its programs there
    """
    place = platformdirs.user_cache_path("jhist") / "compiled"
    place.mkdir(mode=0o700, parents=True, exist_ok=True)
    place.chmod(0o700)
    compilation_cache.reset_cache()
    jax.config.update("jax_compilation_cache_dir", str(place))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    return place
