"""The few operations that differ between NumPy and XLA. `portable` kernels are written on them."""

from collections.abc import Callable
from types import ModuleType
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jhist._device.devices import on_cpu
from jhist._device.programs import tracing
from jhist._device.threads import run_all

type Values = np.ndarray | jax.Array
"""An array where it is best kept: in NumPy on a CPU, and on the device on an accelerator."""
type Scalar = Values | np.generic
"""One number, as a sum of `Values` is."""


_SIGN = np.uint64(1 << 63)
_SELECTION_GROUP = 8  # selecting costs far more for each value than `min` does
_FEW_GROUPS = 32  # up to here, a pass for each group beats a GPU's threads queueing to add


def namespace(*arrays: object) -> ModuleType:
    """`jax.numpy` inside a program or for JAX arrays, and otherwise `numpy`."""
    return jnp if tracing() or any(isinstance(array, jax.Array) for array in arrays) else np


def all_of(mask: Values) -> Values:
    return namespace(mask).all(mask)


def first_of(mask: Values) -> Values:
    """The flat position of the first entry that is set, or -1."""
    return namespace(mask).where(mask.any(), mask.argmax(), -1)


def _as_bits(keys: jax.Array) -> jax.Array:
    """Unsigned integers in the order of the keys: a GPU sorts those ten times as fast."""
    if not jnp.issubdtype(keys.dtype, jnp.floating):
        return keys.astype(jnp.uint32)
    bits = lax.bitcast_convert_type(keys, jnp.uint64)
    return jnp.where(bits >= _SIGN, ~bits, bits | _SIGN)


def sort(keys: Values) -> Values:
    """Sort float64 values along one axis. None may be NaN."""
    if namespace(keys) is np:
        return np.sort(keys)
    bits = lax.sort(_as_bits(jnp.asarray(keys)))
    return lax.bitcast_convert_type(jnp.where(bits >= _SIGN, bits ^ _SIGN, ~bits), jnp.float64)


def argsort(keys: Values) -> Values:
    """The order of float64 keys, or of group numbers. Equal group numbers keep their order."""
    if namespace(keys) is not np:
        return _sorted_places(_as_bits(jnp.asarray(keys)))[1]
    if keys.dtype.kind == "f":
        return np.argsort(keys).astype(np.int32)
    # A plain sort of numbers that carry their place is far quicker than a stable `argsort`.
    return np.sort(keys.astype(np.int64) << 32 | np.arange(len(keys))).astype(np.int32)


def _sorted_places(keys: jax.Array) -> tuple[jax.Array, ...]:
    return lax.sort((keys, jnp.arange(len(keys), dtype=jnp.int32)), num_keys=1)


def smallest(values: Values, k: int) -> Values:
    """The columns of the k smallest values of each row, in any order."""
    xp, (n, m) = namespace(values), values.shape
    groups = m // _SELECTION_GROUP
    if m % _SELECTION_GROUP or groups <= 2 * k:
        return _smallest_of_all(values, k)
    # The k smallest values lie in the k groups with the smallest minima.
    best = smallest(values.reshape(n, _SELECTION_GROUP, groups).min(axis=1), k)
    columns = (best[:, :, None] + groups * xp.arange(_SELECTION_GROUP)).reshape(n, -1)
    among = _smallest_of_all(xp.take_along_axis(values, columns, 1), k)
    return xp.take_along_axis(columns, among, 1)


def _smallest_of_all(values: Values, k: int) -> Values:
    if namespace(values) is np:
        return np.argpartition(values, k - 1, axis=1)[:, :k]
    return lax.top_k(-values, k)[1]


def largest(values: Values) -> tuple[Values, Values]:
    """The largest entry in each column of (k, m), and the first row that has it."""
    xp, k = namespace(values), len(values)
    if on_cpu() or k > _FEW_GROUPS:
        # Two plain reductions are far quicker than one `argmax`.
        top, rows = values.max(axis=0), xp.arange(k, dtype=np.int32)[:, None]
        return top, xp.where(values == top[None], rows, k - 1).min(axis=0)
    # Unrolled, it fuses into one of a GPU's kernels.
    top, row = values[0], xp.zeros(values.shape[1], np.int32)
    for j in range(1, k):
        wins = values[j] > top
        top, row = xp.where(wins, values[j], top), xp.where(wins, j, row)
    return top, row


def running_max(x: Values, axis: int = 0) -> Values:
    if namespace(x) is np:
        return np.maximum.accumulate(x, axis=axis)
    return lax.cummax(jnp.asarray(x), axis=axis)


def put(array: Values, index: object, values: object) -> Values:
    """`array[index] = values`, in place where that is possible."""
    if isinstance(array, np.ndarray) and not tracing():
        array[index] = values  # type: ignore[call-overload]
        return array
    return jnp.asarray(array).at[index].set(values)  # type: ignore[arg-type]


def positions_of(mask: Values, most: int) -> Values:
    """Where a mask is set. XLA pads the result to `most` entries, with the last place."""
    if namespace(mask) is np:
        return np.flatnonzero(mask)
    seen = jnp.cumsum(mask, dtype=jnp.int32)
    wanted = jnp.arange(1, most + 1, dtype=jnp.int32)
    return jnp.minimum(jnp.searchsorted(seen, wanted), len(mask) - 1)


def padded_span(start: Values | int, stop: Values | int, length: int) -> tuple[Values, Values]:
    """`length` places from `start` on, and which lie before `stop`. The rest repeat the last."""
    xp = namespace(start, stop)
    places = start + xp.arange(length)
    return xp.minimum(places, stop - 1), places < stop


def window(rows: Values, start: Values, stop: Values) -> tuple[Values, Values]:
    """`rows[..., start:stop]`, and which of its entries are real.

    XLA pads it to the whole length with copies of the last, so that one program serves any span.
    """
    if namespace(rows) is np:
        return rows[..., start:stop], np.ones(stop - start, bool)
    places, real = padded_span(start, stop, rows.shape[-1])
    return rows[..., places], real


def partition(orders: Values, first: Values, start: Values, stop: Values) -> Values:
    """In a span of each row of unit numbers, move the units marked `first` to the front.

    Both sides keep their order. In place where that is possible.
    """
    if namespace(orders) is np:
        for order in np.asarray(orders)[:, start:stop]:
            marked = first[order]
            np.concatenate([order.compress(marked), order.compress(~marked)], out=order)
        return orders
    places = jnp.arange(orders.shape[1], dtype=jnp.int32)
    inside = (start <= places) & (places < stop)
    marked = first[orders] & inside
    seen = jnp.cumsum(marked, axis=1, dtype=jnp.int32)
    moved = jnp.where(marked, start + seen - 1, places + seen[:, -1:] - seen)
    rows, targets = jnp.arange(len(orders))[:, None], jnp.where(inside, moved, places)
    return jnp.zeros_like(orders).at[rows, targets].set(orders, unique_indices=True)


def sum_by_group(values: Values | None, groups: Values, count: int) -> Values:
    """Sums of values (n,) by group number, or with no values the groups' sizes."""
    if namespace(values, groups) is np:
        return np.bincount(groups, values, count)
    values = jnp.ones(len(groups), jnp.int32) if values is None else jnp.asarray(values)
    if count <= _FEW_GROUPS:
        return jnp.where(groups == jnp.arange(count)[:, None], values, 0).sum(axis=1)
    return jax.ops.segment_sum(values, groups, count)


def sum_by_run(values: Values, groups: Values, count: int) -> Values:
    """Sums of the rows of `values` by group number, for numbers that never fall."""
    if namespace(values, groups) is not np:
        return jax.ops.segment_sum(values, groups, count, indices_are_sorted=True)
    starts = np.flatnonzero(np.diff(groups, prepend=-1))
    sums = np.zeros((count, *values.shape[1:]))
    sums[groups[starts]] = np.add.reduceat(values, starts, axis=0)
    return sums


def least_by_group(values: Values, groups: Values, count: int) -> Values:
    """The smallest value of each group, and infinity where there is none."""
    if namespace(values, groups) is not np:
        return jax.ops.segment_min(values, groups, count)
    least = np.full(count, np.inf)
    np.minimum.at(least, groups, values)
    return least


def sum_by_key(
    keys: Values, wanted: Values, *columns: Values
) -> tuple[Values, Values, list[Values]]:
    """For each distinct wanted int64 key, in rising order: a place that has it, and column sums.

    Returns the places, a mask of those that count, and the sums. NumPy returns only those that
    count, and XLA pads with sums of 0.
    """
    if namespace(keys) is np:
        order, ordered = _order_of(np.asarray(keys), np.flatnonzero(wanted))
        firsts = np.flatnonzero(np.diff(ordered, prepend=-1))
        sums = [np.add.reduceat(column[order], firsts) for column in columns]
        return order[firsts], np.ones(len(firsts), bool), [*sums]
    n, unwanted = len(keys), ~np.uint64(0)
    sorted_keys, places = _sorted_places(jnp.where(wanted, keys.astype(jnp.uint64), unwanted))
    counts = sorted_keys != unwanted
    is_first = jnp.append(True, sorted_keys[1:] != sorted_keys[:-1]) & counts
    numbers = jnp.cumsum(is_first, dtype=jnp.int32) - 1
    # Scatters drop what is out of range.
    runs = jnp.where(counts, numbers, n)
    first_places = jnp.zeros_like(places).at[jnp.where(is_first, numbers, n)].set(places)
    totals = [jax.ops.segment_sum(column[places], runs, n) for column in columns]
    return first_places, jnp.arange(n) <= numbers[-1], [*totals]


def _order_of(keys: np.ndarray, places: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The places in the order of their keys, and those keys.

    Sorting keys that carry their place in their last bits is several times quicker than
    `argsort`, and leaves a nearly sorted array that a merge sort finishes in one pass.
    """
    tagged, last_bits = keys[places], (1 << len(keys).bit_length()) - 1
    tagged <<= 63 - max(int(tagged.max()).bit_length(), 1)
    tagged &= ~last_bits
    tagged |= places
    tagged.sort()
    tagged &= last_bits
    nearly = keys[tagged]
    if (nearly[1:] >= nearly[:-1]).all():
        return tagged, nearly
    order = np.argsort(nearly, kind="stable")
    return tagged[order], nearly[order]


def repeat[Tree](count: object, body: Callable[[Any, Tree], Tree], state: Tree) -> Tree:
    """`state = body(i, state)` for i from 0 to count - 1."""
    if tracing():
        return lax.fori_loop(0, count, body, state)
    for i in range(count):  # type: ignore[call-overload]
        state = body(i, state)
    return state


def either[R](condition: object, if_true: Callable[[], R], if_false: Callable[[], R]) -> R:
    if tracing():
        return lax.cond(condition, if_true, if_false)
    return if_true() if condition else if_false()


def each[Tree, R](
    function: Callable[[Tree], R], items: Tree, together: int = 1, label: str = "working"
) -> R:
    """Stack `function` over the leading axis of a tree of arrays.

    A program maps `together` items at once, and a CPU gives them to its threads.
    """
    count = len(jax.tree.leaves(items)[0])
    if not tracing():
        results = run_all(
            lambda i: jax.tree.map(np.asarray, function(pick(items, i))), range(count), label
        )
        return stack(results)
    if count == 1:
        return pick(function(pick(items, 0)), None)
    if together == 1:
        return lax.map(function, items)
    # Equal batches, since a remainder would be compiled as a second copy of the function.
    batches = -(-count // together)
    size = -(-count // batches)
    index = np.minimum(np.arange(batches * size), count - 1).reshape(batches, size)
    batched = each(jax.vmap(function), pick(items, index))
    return jax.tree.map(lambda a: a.reshape(-1, *a.shape[2:])[:count], batched)


def pick[Tree](tree: Tree, index: object) -> Tree:
    """Index every array of a tree along its leading axes."""
    return jax.tree.map(lambda a: a[index], tree)


def choose[Tree](mask: Values, chosen: Tree, others: Tree) -> Tree:
    """`where` over trees of arrays, with a mask for their leading axes."""
    xp = namespace(mask)

    def where(a: Values, b: Values) -> Values:
        return xp.where(mask.reshape(mask.shape + (1,) * (b.ndim - mask.ndim)), a, b)

    return jax.tree.map(where, chosen, others)


def stack[Tree](trees: list[Tree]) -> Tree:
    """Trees of NumPy arrays as one, with a new leading axis."""
    return jax.tree.map(lambda *parts: np.array(parts), *trees)


def join[Tree](trees: list[Tree], axis: int = 0) -> Tree:
    """Concatenate trees of arrays."""
    return jax.tree.map(lambda *parts: namespace(*parts).concatenate(parts, axis), *trees)
