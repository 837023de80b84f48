"""JAX's persistent compilation cache, on request."""

from pathlib import Path

import jax
import platformdirs
from jax.experimental.compilation_cache import compilation_cache


def enable_compilation_cache() -> Path:
    """Keep compiled programs between processes, and return the folder that holds them.

    The setting covers all JAX code in this process. JAX runs what it finds in the folder, so
    the folder is readable and writable by its owner alone.
    """
    folder = platformdirs.user_cache_path("jhist") / "compiled"
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    folder.chmod(0o700)
    compilation_cache.reset_cache()
    jax.config.update("jax_compilation_cache_dir", str(folder))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    return folder
