"""What a measure of two cells is."""

import functools
import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from jhist._device.arithmetic import power
from jhist._device.primitives import Values, namespace
from jhist._state.codec import Storable
from jhist.histograms.cells import Cell
from jhist.histograms.merging import on_common_bins

type Prepared = Any
"""A tree of arrays that a measure chose, each with a last axis of units."""


_TRAITS = ("symmetric", "ignores_shift", "finite")
_MOST_UNROLLED = 40  # bins; longer sums compile slowly, and run no faster than in groups
_BINS_PER_GROUP = 32


class Scale(NamedTuple):
    """What measures divide by to make one variable's dissimilarities free of its unit.

    Attributes
    ----------
    span : array
        Ψ, the variable's last edge minus its first.
    largest_spread : array
        V, the largest standard deviation that a union of two cells can have.

    Examples
    --------
    >>> u, v = jhist.Cell([0, 10], [1]), jhist.Cell([5, 15], [1])
    >>> scale = jhist.metrics.Scale(span=40.0, largest_spread=20.0)
    >>> round(float(jhist.metrics.CDF()(u, v, scale)), 3)
    0.125
    """

    span: Values
    largest_spread: Values


def scale_of(*edges: Values) -> Scale:
    """Find the scale of one variable.

    Parameters
    ----------
    *edges : array
        NumPy or JAX arrays of any shape, which between them hold all its edges.

    Returns
    -------
    Scale
        Its `span` and `largest_spread`, as scalars.

    Examples
    --------
    >>> float(jhist.kernels.scale_of(np.array([0.0, 10, 20]), np.array([5.0, 30])).span)
    30.0
    """
    xp = namespace(*edges)
    flat = xp.concatenate([e.ravel() for e in edges])
    low, high = flat.min(), flat.max()
    first = xp.where(flat > low, flat, high).min() - low
    last = high - xp.where(flat < high, flat, low).max()
    squared = (first**2 + last**2) / 12 + (high - low - (first + last) / 2) ** 2 / 2
    return Scale(high - low, xp.sqrt(xp.where(squared > 0, squared, 1)) * (squared > 0))


class Layout(NamedTuple):
    """What is known of all the cells being compared. The default assumes nothing.

    No cell being prepared has mass in more than `most_held` bins.
    """

    shared_edges: bool = False
    shared_masses: bool = False
    point_masses: bool = True
    most_held: int | None = None


@dataclass(frozen=True)
class Metric(Storable):
    """The base of every dissimilarity between two cells of one variable.

    To add a measure, subclass this as a frozen dataclass, with any options as its fields, and
    define `between`. Measures that can do better on whole tiles define `prepare` and `compare`
    instead. Any measure can be called as `metric(u, v, scale=None)`, a pure JAX function of two
    cells.

    A measure that declares no traits sees the data as it is, and has its results checked. A
    subclass that computes anything differently does not inherit `symmetric`, `ignores_shift` or
    `finite`.

    Attributes
    ----------
    symmetric : bool
        d(u, v) is d(v, u), so that this need not be checked.
    ignores_shift : bool
        Moving both cells alike changes nothing, so data far from 0 may be moved next to it.
    finite : bool
        The result is never NaN or infinite, so that this need not be checked.
    aligned_bins : bool
        `between` is to get its two cells on the same edges.
    default_order : float
        The Minkowski order that combines variables, 2 unless it is set.
    exponent : float
        `compare` returns the dissimilarity to this power.

    Examples
    --------
    >>> from dataclasses import dataclass
    >>> @dataclass(frozen=True)
    ... class MeanGap(jhist.metrics.Metric):
    ...     symmetric = ignores_shift = True
    ...     def between(self, u, v, scale):
    ...         return abs(jhist.kernels.mean(u) - jhist.kernels.mean(v))
    >>> h = jhist.Histograms([[0, 10, 20]], [[[3, 1]], [[1, 3]]], ["A", "B"], ["age"])
    >>> jhist.pairwise(h, metric=MeanGap()).tolist()
    [[0.0, 5.0], [5.0, 0.0]]
    """

    symmetric: ClassVar[bool] = False
    ignores_shift: ClassVar[bool] = False
    finite: ClassVar[bool] = False
    aligned_bins: ClassVar[bool] = False
    default_order: ClassVar[float] = 2.0
    exponent: ClassVar[float] = 1.0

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
        """Compute the dissimilarity of two cells. A subclass defines this in JAX.

        Parameters
        ----------
        u, v : Cell
            One cell each, which may have empty bins and bins of zero width.
        scale : Scale
            That of their variable.

        Returns
        -------
        jax.Array
            One number.
        """
        raise NotImplementedError(f"{type(self).__name__} must define between(u, v, scale).")

    def of_categories(self) -> "Metric | None":
        """Say what compares unordered categories, as bins on common edges.

        Returns
        -------
        Metric or None
            None stands for total variation. A measure with `aligned_bins` gives itself.
        """
        return self if self.aligned_bins else None

    def prepare(self, cells: Cell, layout: Layout) -> Prepared:
        """Compute what `compare` needs of each cell alone.

        Parameters
        ----------
        cells : Cell
            n cells of one variable: edges (n, s + 1) and masses (n, s).
        layout : Layout
            Whether all the cells compared have `shared_edges`, `shared_masses` or any
            `point_masses`.

        Returns
        -------
        tree of arrays
            Each with a last axis of length n.
        """
        return Cell(cells.edges.T, cells.masses.T)

    def compare(
        self, rows: Prepared, columns: Prepared, scale: Scale, layout: Layout
    ) -> Float[Array, "n m"]:
        """Compare every prepared row with every prepared column.

        Parameters
        ----------
        rows, columns : tree of arrays
            What `prepare` gave for n and m cells.
        scale : Scale
            That of their variable.
        layout : Layout
            As `prepare` had it.

        Returns
        -------
        jax.Array (n, m)
            The dissimilarities, to the power `exponent`.
        """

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
    """A measure from a JAX function that needs its two cells on the same edges.

    Cells with different edges are cut at each other's, which may add empty bins of zero width.
    Unordered categories are its bins too. It serves as a decorator.

    Parameters
    ----------
    function : callable
        From two `Cell`s to one number.

    Examples
    --------
    >>> unshared = jhist.metrics.BinByBin(lambda u, v: abs(u.masses - v.masses).sum() / 2)
    >>> h = jhist.Histograms([[0, 10, 20]], [[[3, 1]], [[1, 3]]], ["A", "B"], ["age"])
    >>> jhist.pairwise(h, metric=unshared).tolist()
    [[0.0, 0.5], [0.5, 0.0]]
    """

    aligned_bins = True

    def to_fields(self) -> dict[str, object]:
        """Internal. As a decorator it has taken its function's name, which storage goes by."""
        module = inspect.getmodule(self.function)
        if getattr(module, getattr(self.function, "__qualname__", ""), None) is self:
            self.function.__qualname__ += ".function"
        return {"function": self.function}


def as_floats(*cells: Cell) -> list[Cell]:
    arrays = [[jnp.asarray(part) for part in cell] for cell in cells]
    dtype = jnp.result_type(float, *(part for cell in arrays for part in cell))
    return [Cell(*(part.astype(dtype) for part in cell)) for cell in arrays]


def sum_over_bins[Sums](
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


def accumulate[Sums](
    term: Callable[[Prepared], Sums],
    items: Prepared,
    add: Callable[[Array, Array], Array] = jnp.add,
) -> Sums:
    """Σ_i term(items[i]), one item at a time."""
    shapes = jax.eval_shape(lambda items: term(jax.tree.map(lambda a: a[0], items)), items)
    zeros = jax.tree.map(lambda shape: jnp.zeros(shape.shape, shape.dtype), shapes)

    def include(total: Sums, item: Prepared) -> tuple[Sums, None]:
        return jax.tree.map(add, total, term(item)), None

    return lax.scan(include, zeros, items)[0]
