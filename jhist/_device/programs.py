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
import inspect
import uuid
from collections.abc import Callable, Hashable
from contextlib import suppress
from contextvars import ContextVar
from typing import Any, NamedTuple, Protocol

import jax
import numpy as np
from jax.tree_util import PyTreeDef

from jhist._device import cache, fingerprints
from jhist._device.devices import current_mesh, home_device, on_cpu
from jhist._device.live import live
from jhist._device.memory import has_room
from jhist._device.precision import float64

_tracing = ContextVar("jhist_tracing", default=False)

_MAPPINGS, _MANY_OPS_MAPPINGS = 40, 300  # about how many memory mappings a program holds


class Decorator(Protocol):
    """The result takes NumPy arrays wherever the kernel takes JAX's."""

    def __call__[R](self, kernel: Callable[..., R], /) -> Callable[..., R]: ...


def _compiler_options(thin_products: bool) -> dict[str, int | bool]:
    options: dict[str, int | bool] = {
        # XLA stops at 256-bit vectors unless asked; processors without AVX-512 ignore this.
        "xla_cpu_prefer_vector_width": 512,
        # Trying out kernels for matrix products doubles a GPU's first call. cuBLAS needs no trial.
        "xla_gpu_autotune_level": 0,
    }
    if not thin_products:
        options["xla_gpu_enable_triton_gemm"] = False
    return options


class Call(NamedTuple):
    """A kernel's arguments by name: the `static` ones, and the others as `leaves` of a tree."""

    static: tuple[tuple[str, Hashable], ...]
    structure: PyTreeDef
    leaves: list[Any]


def _form_of(leaf: object) -> Hashable:
    """What a program fixes of one of its arguments."""
    if isinstance(leaf, np.ndarray | np.generic):
        return leaf.shape, leaf.dtype, False, None
    if not isinstance(leaf, jax.Array):
        return type(leaf).__name__
    return leaf.shape, leaf.dtype, leaf.weak_type, leaf.sharding if leaf.committed else None  # type: ignore[attr-defined]


class Program[R]:
    """A kernel compiled in float64. Every launch goes through `launch`.

    It finds its own executables, because those of `jax.jit` can be neither bounded nor stored.
    """

    def __init__(
        self,
        kernel: Callable[..., R],
        static: tuple[str, ...],
        donate: tuple[str, ...] = (),
        many_ops: bool = False,
        thin_products: bool = False,
    ) -> None:
        functools.update_wrapper(self, kernel)
        self.kernel, self._static, self._donate = kernel, static, donate
        self._names = tuple(inspect.signature(kernel).parameters)
        self._options = _compiler_options(thin_products)
        self._mappings = _MANY_OPS_MAPPINGS if many_ops else _MAPPINGS

    def bind(self, *args: Any, **kwargs: Any) -> Call:
        given = dict(zip(self._names[: len(args)], args, strict=True), **kwargs)
        static = tuple((name, given.pop(name)) for name in self._static if name in given)
        leaves, structure = jax.tree.flatten(given)
        return Call(static, structure, leaves)

    def trace(self, call: Call, suffix: str = "") -> jax.stages.Traced:
        static, structure = dict(call.static), call.structure

        def traced(*leaves: Any) -> R:
            token = _tracing.set(True)
            try:
                return self.kernel(**jax.tree.unflatten(structure, leaves), **static)
            finally:
                _tracing.reset(token)

        traced.__name__ = self.kernel.__name__ + suffix
        numbers = jax.tree.unflatten(structure, range(len(call.leaves)))
        donated = jax.tree.leaves([numbers[name] for name in self._donate])
        jitted = jax.jit(traced, donate_argnums=donated, compiler_options=self._options)  # type: ignore[call-overload]
        return jitted.trace(*call.leaves)

    def _executable(self, call: Call, form: Hashable) -> jax.stages.Compiled:
        """From disk if it is there. Programs over several devices are not stored."""
        device, path = home_device(), None
        with suppress(fingerprints.Foreign):
            own = fingerprints.describe((self.kernel, form))
            path = cache.path_for(own + fingerprints.surroundings(device))
        spread = current_mesh().size > 1 or any(
            isinstance(leaf, jax.Array) and leaf.devices() != {device} for leaf in call.leaves
        )
        if path is None or spread:
            return self.trace(call).lower().compile()
        if (executable := cache.load(path, device)) is None:
            # A new name keeps it from coming out of JAX's own cache, whose programs are stored
            # without their machine code.
            executable = self.trace(call, f"_{uuid.uuid4().hex}").lower().compile()
            cache.store(path, executable)
        return executable

    def launch(self, *args: Any, **kwargs: Any) -> R:
        call = self.bind(*args, **kwargs)
        # Kernels choose their primitives by the devices while they are traced.
        setting = on_cpu(), current_mesh()
        form = setting, call.static, call.structure, tuple(map(_form_of, call.leaves))
        with float64():
            executable = live.get(
                (self, form), lambda: self._executable(call, form), self._mappings
            )
            return executable(*call.leaves)

    def __call__(self, *args: Any, **kwargs: Any) -> R:
        return (self.kernel if _tracing.get() else self.launch)(*args, **kwargs)


class _Portable[R](Program[R]):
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


class _Fused[R](Program[R]):
    def __call__(self, *args: Any, **kwargs: Any) -> R:
        if _tracing.get() or on_cpu():
            with np.errstate(all="ignore"):
                return self.kernel(*args, **kwargs)
        return self.launch(*args, **kwargs)


def program(*static: str, donate: tuple[str, ...] = (), many_ops: bool = False) -> Decorator:
    """`many_ops` marks kernels of many small operations, which hold many memory mappings."""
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
