"""The front's way into JAX: 64-bit for the length of a call, and no global setting touched."""

import functools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import jax


@contextmanager
def float64() -> Iterator[None]:
    """Allow float64, and keep TF32 out of float32 products."""
    with jax.enable_x64(True), jax.default_matmul_precision("highest"):
        yield


def program(
    kernel: Callable[..., Any], *static: str, donate: tuple[int, ...] = (), many_ops: bool = False
) -> Any:
    """Compile a kernel for the front. `static` names the arguments that select a program.

    `many_ops` marks kernels of many small operations, whose first call is mostly compilation.
    """
    # XLA stops at 256-bit vectors unless asked; processors without AVX-512 ignore this.
    options: dict[str, Any] = {"xla_cpu_prefer_vector_width": 512}
    if many_ops and jax.__version_info__ < (0, 11):
        # The older code generator, since removed, compiles these in half the time.
        options["xla_cpu_use_fusion_emitters"] = False
    jitted = jax.jit(
        kernel,
        static_argnames=static,
        donate_argnums=donate,
        compiler_options=options,
    )

    @functools.wraps(kernel)
    def run(*args: Any, **kwargs: Any) -> Any:
        with float64():
            return run.jitted(*args, **kwargs)  # type: ignore[attr-defined]

    run.jitted = jitted  # type: ignore[attr-defined]
    return run
