"""Three ways for the front to run a kernel. Each takes the names of its static arguments.

| decorator  | on a CPU                      | on an accelerator                    |
|------------|-------------------------------|--------------------------------------|
| `program`  | one XLA program               | one XLA program                      |
| `portable` | NumPy                         | one XLA program, if given its arrays |
| `fused`    | Python, calling those above   | one XLA program                      |

`portable` suits sorts, running sums and scatters, at which NumPy beats XLA's CPU back end, and
light steps that are not worth compiling. Inside a program, all three are plain function calls.
"""

import functools
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, Generic, Protocol, TypeVar

import jax
import numpy as np

from jhist._device.devices import on_cpu
from jhist._device.memory import has_room
from jhist._device.precision import float64

R = TypeVar("R")

_tracing = ContextVar("jhist_tracing", default=False)

# A compiled program holds about so many of the 65,530 memory mappings that Linux allows a process.
_MAPPINGS, _MANY_OPS_MAPPINGS, _MOST_MAPPINGS = 40, 300, 30_000


class _Compiled:
    """The programs that have been compiled. When they grow too many, all are dropped."""

    def __init__(self) -> None:
        self._programs: set[Program[Any]] = set()
        self._mappings = 0

    def add(self, program: "Program[Any]", many_ops: bool) -> None:
        self._programs.add(program)
        self._mappings += _MANY_OPS_MAPPINGS if many_ops else _MAPPINGS

    def make_room(self) -> None:
        if self._mappings > _MOST_MAPPINGS:
            self.clear()

    def clear(self) -> None:
        programs, self._programs, self._mappings = self._programs, set(), 0
        for program in list(programs):
            for jitted in program.jitted.values():
                jitted.clear_cache()  # type: ignore[attr-defined]


compiled = _Compiled()


class Decorator(Protocol):
    """The result takes NumPy arrays wherever the kernel takes JAX's."""

    def __call__(self, kernel: Callable[..., R], /) -> Callable[..., R]: ...


def _compiler_options(many_ops: bool, thin_products: bool) -> dict[str, int | bool]:
    options: dict[str, int | bool] = {
        # XLA stops at 256-bit vectors unless asked; processors without AVX-512 ignore this.
        "xla_cpu_prefer_vector_width": 512,
        # Trying out kernels for matrix products doubles a GPU's first call. cuBLAS needs no trial.
        "xla_gpu_autotune_level": 0,
    }
    if not thin_products:
        options["xla_gpu_enable_triton_gemm"] = False
    if many_ops and jax.__version_info__ < (0, 11):
        # The older code generator, since removed, compiles these in half the time.
        options["xla_cpu_use_fusion_emitters"] = False
    return options


class Program(Generic[R]):
    """A kernel compiled in float64. Every launch goes through `launch`."""

    def __init__(
        self,
        kernel: Callable[..., R],
        static: tuple[str, ...],
        donate: tuple[str, ...] = (),
        many_ops: bool = False,
        thin_products: bool = False,
    ) -> None:
        functools.update_wrapper(self, kernel)
        self.kernel, self._many_ops = kernel, many_ops
        self._options = {
            "static_argnames": static,
            "donate_argnames": donate,
            "compiler_options": _compiler_options(many_ops, thin_products),
        }
        # Kernels choose their primitives while they are traced, so each choice has its own cache.
        self.jitted = {cpu: self._jit() for cpu in (True, False)}

    def _jit(self) -> jax.stages.Wrapped:
        @functools.wraps(self.kernel)
        def traced(*args: Any, **kwargs: Any) -> R:
            compiled.add(self, self._many_ops)
            token = _tracing.set(True)
            try:
                return self.kernel(*args, **kwargs)
            finally:
                _tracing.reset(token)

        return jax.jit(traced, **self._options)  # type: ignore[call-overload]

    def launch(self, *args: Any, **kwargs: Any) -> R:
        compiled.make_room()
        with float64():
            return self.jitted[on_cpu()](*args, **kwargs)

    def __call__(self, *args: Any, **kwargs: Any) -> R:
        return (self.kernel if _tracing.get() else self.launch)(*args, **kwargs)


class _Portable(Program[R]):
    def __call__(self, *args: Any, **kwargs: Any) -> R:
        if _tracing.get():
            return self.kernel(*args, **kwargs)
        leaves = jax.tree.leaves((args, kwargs))
        if any(isinstance(leaf, jax.Array) for leaf in leaves):
            # A table that is too large for the device draws the rest to the host instead.
            on_host = sum(leaf.nbytes for leaf in leaves if isinstance(leaf, np.ndarray))
            if has_room(on_host):
                return self.launch(*args, **kwargs)
            args, kwargs = jax.tree.map(_as_numpy, (args, kwargs))
        # Failure is data here, as it is under XLA.
        with np.errstate(all="ignore"):
            return self.kernel(*args, **kwargs)


def _as_numpy(leaf: object) -> object:
    return np.asarray(leaf) if isinstance(leaf, jax.Array) else leaf


class _Fused(Program[R]):
    def __call__(self, *args: Any, **kwargs: Any) -> R:
        if _tracing.get() or on_cpu():
            with np.errstate(all="ignore"):
                return self.kernel(*args, **kwargs)
        return self.launch(*args, **kwargs)


def program(*static: str, donate: tuple[str, ...] = (), many_ops: bool = False) -> Decorator:
    """`many_ops` marks kernels of many small operations, whose first call is mostly compiling."""
    return lambda kernel: Program(kernel, static, donate, many_ops)


def portable(*static: str, donate: tuple[str, ...] = ()) -> Decorator:
    """For a kernel written on `primitives`, which may overwrite the arguments in `donate`."""
    return lambda kernel: _Portable(kernel, static, donate)


def fused(*static: str, thin_products: bool = False) -> Decorator:
    """For steps that a CPU runs in cache-sized pieces, and a GPU in one launch.

    `thin_products` are sums over millions of rows, which XLA is left to split as it sees fit.
    """
    return lambda kernel: _Fused(kernel, static, thin_products=thin_products)


def tracing() -> bool:
    """Whether the caller is being compiled into a program."""
    return _tracing.get()
