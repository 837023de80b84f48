"""Cutting work into pieces of a few fixed shapes, so that programs are compiled once."""

from collections.abc import Callable, Sequence

import jax
import numpy as np

from jhist._device.devices import on_cpu
from jhist._device.memory import aligned_zeros, working_bytes
from jhist._device.primitives import Scalar, Values, join, namespace, padded_span
from jhist._device.programs import portable
from jhist._device.threads import run_all
from jhist._device.transfer import fetch

_SIZES_PER_DOUBLING = 4  # pads by a quarter at most
_LEAST_ROWS = 64  # all smaller tables share one program
_SHORT_LENGTHS = (2**9, 2**12, 2**15)  # a GPU takes no longer over these than over fewer rows


def bucket(n: int, steps: int = 1, least: int = 16) -> int:
    """Round up to one of `steps` sizes per doubling."""
    if n <= least:
        return least
    doubling = 1 << (int(n - 1).bit_length() - 1)
    return round_up(int(n), max(doubling // steps, 1))


def round_up(n: int, multiple: int) -> int:
    return -(-n // multiple) * multiple


def padded_length(n: int) -> int:
    """The length to pad n rows to, so that tables of nearby sizes share programs."""
    return bucket(n, _SIZES_PER_DOUBLING, _LEAST_ROWS)


def portable_length(n: int) -> int:
    """As `padded_length`, for a `portable` kernel: NumPy compiles nothing, and needs no padding."""
    if on_cpu():
        return n
    return next((length for length in _SHORT_LENGTHS if n <= length), padded_length(n))


def chunk_rows(n: int, bytes_per_row: int) -> int:
    """A number of rows that fills the working memory, or covers all n."""
    fitting = bucket(working_bytes() // (2 * bytes_per_row) + 1)
    return min(fitting, bucket(n, least=_LEAST_ROWS) if on_cpu() else padded_length(n))


def slices(n: int, size: int) -> list[slice]:
    return [slice(start, min(start + size, n)) for start in range(0, n, size)]


def evenly_spaced(n: int, most: int) -> np.ndarray:
    """Up to `most` of the numbers below n, with the first and the last."""
    return np.linspace(0, n - 1, min(n, most)).astype(int)


def pad_rows(array: Values, size: int, fill: float | None = None) -> Values:
    """Lengthen the first axis with `fill`, or with copies of the last row."""
    if len(array) == size:
        return array
    if isinstance(array, jax.Array):
        return _pad(array, size, fill)
    padded = np.empty((size, *array.shape[1:]), array.dtype)
    padded[: len(array)] = array
    padded[len(array) :] = array[-1] if fill is None else fill
    return padded


@portable("size")
def _pad(array: Values, size: int, fill: float | None) -> Values:
    xp = namespace(array)
    last = array[-1:] if fill is None else xp.full_like(array[-1:], fill)
    return xp.concatenate([array, xp.repeat(last, size - len(array), axis=0)])


def take_rows(array: Values, rows: slice | Values, size: int | None = None) -> Values:
    """Rows by a plain slice or by number, padded to `size` with copies of the last."""
    if isinstance(array, np.ndarray):
        chosen = array[rows if isinstance(rows, slice) else fetch(rows)]
        return pad_rows(chosen, size or len(chosen))
    if not isinstance(rows, slice):
        return _gather(array, pad_rows(rows, size or len(rows)))
    start, stop, _ = rows.indices(len(array))
    size = size or stop - start
    return array if stop - start == size == len(array) else _window(array, start, stop, size)


def listed(positions: Values, count: Scalar) -> Values | None:
    """The first `count` positions, with copies of the last as padding; None if there are none."""
    length = int(fetch(count))
    return take_rows(positions, slice(length), portable_length(length)) if length else None


@portable()
def _gather(array: Values, rows: Values) -> Values:
    return array[rows]


@portable("size")
def _window(array: Values, start: int, stop: int, size: int) -> Values:
    return array[padded_span(start, stop, size)[0]]


def map_rows[Tree](
    work: Callable[[slice], Tree],
    n: int,
    size: int,
    *,
    fetched: bool = False,
    length: int | None = None,
) -> Tree:
    """Stack `work(rows)` over slices of `size` rows, dropping any padding that it returns.

    The arrays stay on an accelerator unless `fetched`. `length` pads them with zeros.
    """
    pieces = slices(n, size)
    if fetched or on_cpu():
        return _stack_on_host(work, pieces, length or n)
    # Waiting keeps the chunks of a streamed table from piling up on the device.
    finish = jax.block_until_ready if len(pieces) > 1 else lambda parts: parts
    return _stacked(run_all(lambda rows: finish(work(rows)), pieces), n, length or n)


@portable("n", "length")
def _stacked[Tree](parts: list[Tree], n: int, length: int) -> Tree:
    return jax.tree.map(lambda array: pad_rows(array[:n], length, fill=0), join(parts))


def _stack_on_host[Tree](
    work: Callable[[slice], Tree], pieces: Sequence[slice], length: int
) -> Tree:
    head = fetch(work(pieces[0]))
    stacks = jax.tree.map(lambda a: aligned_zeros((length, *a.shape[1:]), a.dtype), head)

    def write(rows: slice, parts: Tree) -> None:
        for stack, part in zip(jax.tree.leaves(stacks), jax.tree.leaves(parts), strict=True):
            stack[rows] = part[: rows.stop - rows.start]

    write(pieces[0], head)
    run_all(lambda rows: write(rows, fetch(work(rows))), pieces[1:])
    return stacks
