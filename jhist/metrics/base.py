"""What a measure of two cells is."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, TypeAlias, TypeVar

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from jhist._device.arithmetic import power
from jhist._device.primitives import Values, namespace
from jhist._state.codec import Storable
from jhist.histograms.cells import Cell
from jhist.histograms.merging import on_common_bins

Prepared: TypeAlias = Any
"""A tree of arrays that a measure chose, each with a last axis of units."""

Sums = TypeVar("Sums")

_TRAITS = ("symmetric", "ignores_shift", "finite")
_MOST_UNROLLED = 40  # bins; longer sums compile slowly, and run no faster than in groups
_BINS_PER_GROUP = 32


class Scale(NamedTuple):
    """A variable's `span` Ψ, and V, the `largest_spread` that a union can have."""

    span: Values
    largest_spread: Values


def scale_of(*edges: Values) -> Scale:
    """The scale of one variable, from arrays (NumPy or JAX) that hold all its edges."""
    xp = namespace(*edges)
    flat = xp.concatenate([e.ravel() for e in edges])
    low, high = flat.min(), flat.max()
    first = xp.where(flat > low, flat, high).min() - low
    last = high - xp.where(flat < high, flat, low).max()
    squared = (first**2 + last**2) / 12 + (high - low - (first + last) / 2) ** 2 / 2
    return Scale(high - low, xp.sqrt(xp.where(squared > 0, squared, 1)) * (squared > 0))


class Layout(NamedTuple):
    """What is known of all the cells being compared. The default assumes nothing."""

    shared_edges: bool = False
    shared_masses: bool = False
    point_masses: bool = True


@dataclass(frozen=True)
class Metric(Storable):
    """A dissimilarity between two cells of one variable.

    To add a measure, subclass this as a frozen dataclass and define `between`. Measures that
    can do better on whole tiles define `prepare` and `compare` instead.

    A measure that declares no traits sees the data as it is, and has its results checked. A
    subclass that computes anything differently does not inherit `symmetric`, `ignores_shift` or
    `finite`.
    """

    symmetric: ClassVar[bool] = False
    """d(u, v) is d(v, u), so that this need not be checked."""
    ignores_shift: ClassVar[bool] = False
    """Moving both cells alike changes nothing, so data far from 0 may be moved next to it."""
    finite: ClassVar[bool] = False
    """The result is never NaN or infinite, so that this need not be checked."""
    aligned_bins: ClassVar[bool] = False
    """`between` is to get its two cells on the same edges."""
    default_order: ClassVar[float] = 2.0
    exponent: ClassVar[float] = 1.0
    """`compare` returns the dissimilarity to this power."""

    def __init_subclass__(cls) -> None:
        def first_to_define(*names: str) -> int:
            return next(i for i, base in enumerate(cls.__mro__) if vars(base).keys() & set(names))

        for trait in _TRAITS:
            if first_to_define(trait) > first_to_define(
                "between", "prepare", "compare", "formula", "term"
            ):
                setattr(cls, trait, False)
        if first_to_define("between") < first_to_define("prepare", "compare"):
            # A parent's shortcuts would pass it by.
            for name in ("prepare", "compare", "exponent"):
                setattr(cls, name, getattr(Metric, name))

    def between(self, u: Cell, v: Cell, scale: Scale) -> Float[Array, ""]:
        """The dissimilarity of two cells."""
        raise NotImplementedError(f"{type(self).__name__} must define between(u, v, scale).")

    def of_categories(self) -> "Metric | None":
        """What compares unordered categories, as bins on common edges, if not total variation."""
        return self if self.aligned_bins else None

    def prepare(self, cells: Cell, layout: Layout) -> Prepared:
        """What `compare` needs of n cells, as arrays whose last axis is n."""
        return Cell(cells.edges.T, cells.masses.T)

    def compare(
        self, rows: Prepared, columns: Prepared, scale: Scale, layout: Layout
    ) -> Float[Array, "n m"]:
        """Every prepared row against every prepared column."""

        def of_pair(u: Cell, v: Cell) -> Array:
            if self.aligned_bins and not layout.shared_edges:
                u, v = on_common_bins(u, v)
            return self.between(u, v, scale)

        return jax.vmap(jax.vmap(of_pair, (None, -1)), (-1, None))(rows, columns)

    def __call__(self, u: Cell, v: Cell, scale: Scale | None = None) -> Float[Array, ""]:
        """The dissimilarity of two cells, as a pure JAX function. `scale` defaults to theirs."""
        u, v = as_floats(u, v)
        scale = scale_of(u.edges, v.edges) if scale is None else scale
        rows, columns = (
            self.prepare(Cell(c.edges[None], c.masses[None]), Layout()) for c in (u, v)
        )
        return power(self.compare(rows, columns, scale, Layout())[0, 0], 1 / self.exponent)


@dataclass(frozen=True)
class FromFunction(Metric):
    """The user's JAX function of two cells."""

    function: Callable[[Cell, Cell], Array]

    def between(self, u: Cell, v: Cell, scale: Scale) -> Array:
        value = jnp.asarray(self.function(u, v), u.masses.dtype)
        if value.shape:
            raise ValueError(f"A metric must return one number, got shape {value.shape}.")
        return value


@dataclass(frozen=True)
class BinByBin(FromFunction):
    """A JAX function of two cells that needs them on the same edges. Serves as a decorator.

    Cells with different edges are cut at each other's, which may add empty bins of zero width.
    """

    aligned_bins = True


def as_floats(*cells: Cell) -> list[Cell]:
    arrays = [[jnp.asarray(part) for part in cell] for cell in cells]
    dtype = jnp.result_type(float, *(part for cell in arrays for part in cell))
    return [Cell(*(part.astype(dtype) for part in cell)) for cell in arrays]


def sum_over_bins(
    term: Callable[..., Sums], rows: Prepared, columns: Prepared, largest: bool = False
) -> Sums:
    """Σ_k term(rows[k], columns[k]) on a tile, for cells whose bins line up.

    Unrolled, so that XLA keeps the sums in registers. `term` must be 0 on zeros. With `largest`,
    the largest term takes the place of the sum.
    """
    add, total = (jnp.maximum, jnp.max) if largest else (jnp.add, jnp.sum)

    def unrolled(rows: Prepared, columns: Prepared) -> Sums:
        terms = (
            term([a[k, :, None] for a in rows], [a[k, None, :] for a in columns])
            for k in range(len(rows[0]))
        )
        return functools.reduce(lambda a, b: jax.tree.map(add, a, b), terms)

    if rows[0].shape[1] == 1:
        # One row gains nothing from unrolling, and its gradient would be slow to compile.
        return jax.tree.map(lambda a: total(a, axis=0, keepdims=True), term(rows, columns))
    s = len(rows[0])
    if s <= _MOST_UNROLLED:
        return unrolled(rows, columns)
    groups = -(-s // _BINS_PER_GROUP)
    grouped = jax.tree.map(
        lambda a: jnp.pad(a, [(0, -s % groups), (0, 0)]).reshape(groups, -1, a.shape[-1]),
        (rows, columns),
    )
    return accumulate(lambda group: unrolled(*group), grouped, add)


def accumulate(
    term: Callable[[Prepared], Sums],
    items: Prepared,
    add: Callable[[Array, Array], Array] = jnp.add,
) -> Sums:
    """Σ_i term(items[i]), one item at a time."""
    shapes = jax.eval_shape(lambda items: term(jax.tree.map(lambda a: a[0], items)), items)
    zeros = jax.tree.map(lambda shape: jnp.zeros(shape.shape, shape.dtype), shapes)
    return lax.scan(lambda total, item: (jax.tree.map(add, total, term(item)), None), zeros, items)[
        0
    ]
