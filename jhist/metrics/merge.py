"""Integrals over the merged knots of every pair of cells, without merging them.

Each stretch between merged knots starts at a knot of one cell, inside a piece of the other. So
the integral is a sum over either cell's own knots of a look-up in the other. The look-up is
shared by a block of cells: one search among all the block's knots selects a table row that
holds the piece of each. Time per pair is linear in the number of bins, whatever n is.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from jhist._device.arithmetic import count_before, running_total, smaller, take
from jhist._device.devices import on_cpu
from jhist.metrics.base import accumulate

_BLOCK = 16  # cells that share a search: a table row then fills two AVX-512 registers


class Pieces(NamedTuple):
    """m sorted knots per cell, and values for the m + 1 pieces around and between them."""

    knots: Float[Array, "m n"]
    values: tuple[Float[Array, "m+1 n"], ...]


class Piece(NamedTuple):
    upper: Array
    values: tuple[Array, ...]


# A place in each table, the knot reached, and the sum.
type _Walk = tuple[Array, Array, Array, Array]
type Term[Sums] = Callable[[Piece, Piece, Array, Array], Sums]
type Add = Callable[[Array, Array], Array]


def integrate[Sums](term: Term[Sums], rows: Pieces, columns: Pieces, add: Add = jnp.add) -> Sums:
    """Sum `term(row's piece, column's piece, start, end)` from each pair's first knot on."""
    top = lax.stop_gradient(jnp.maximum(rows.knots[-1].max(), columns.knots[-1].max()))
    from_rows = _from_own_knots(term, rows, columns, top, add, inclusive=True)
    # A knot that both cells have starts one stretch, not two.
    from_columns = _from_own_knots(
        lambda own, other, *ends: term(other, own, *ends), columns, rows, top, add, inclusive=False
    )
    return jax.tree.map(lambda a, b: add(a, b.T), from_rows, from_columns)


def _with_uppers(pieces: Pieces, top: Array) -> Piece:
    last = jnp.broadcast_to(top, pieces.knots[:1].shape)
    return Piece(jnp.concatenate([pieces.knots, last]), pieces.values)


def _from_own_knots[Sums](
    term: Term[Sums], own: Pieces, other: Pieces, top: Array, add: Add, inclusive: bool
) -> Sums:
    n, m = own.knots.shape[1], other.knots.shape[1]
    block = min(_BLOCK, m)
    mine = jax.tree.map(lambda a: a[1:, :, None], _with_uppers(own, top))

    def against(others: Pieces) -> Sums:
        knots = lax.stop_gradient(others.knots)
        grid = knots.ravel() if block == 1 else jnp.sort(knots.ravel(), stable=False)
        ranks = jax.vmap(lambda k: count_before(k, grid, inclusive=True), 1, 1)(knots)
        ranks = jnp.pad(ranks, [(1, 0), (0, 0)])
        table = jax.tree.map(lambda a: jax.vmap(take, 1, 1)(a, ranks), _with_uppers(others, top))
        places = count_before(grid, own.knots, inclusive=inclusive)

        def stretch(item: tuple[Array, Array, Piece]) -> Sums:
            place, start, piece = item
            found = jax.tree.map(lambda a: take(a, place), table)
            return term(piece, found, start, smaller(piece.upper, found.upper))

        return accumulate(stretch, (places, own.knots[..., None], mine), add)

    def into_blocks(a: Array) -> Array:
        padded = jnp.pad(a, [(0, 0), (0, -m % block)], mode="edge")
        return padded.reshape(len(a), -1, block).swapaxes(0, 1)

    blocks = jax.tree.map(into_blocks, other)
    sums = lax.map(against, blocks) if on_cpu() else jax.vmap(against)(blocks)
    return jax.tree.map(lambda a: a.swapaxes(0, 1).reshape(n, -1)[:, :m], sums)


def as_rows(pieces: Pieces) -> Float[Array, "n m-1 1+values"]:
    """Cell by cell, each inner piece's upper knot and values side by side.

    Pieces of no length are left out, and the rows that this frees end at the last knot.
    """
    inner = jnp.stack([pieces.knots[1:], *(values[1:-1] for values in pieces.values)], axis=-1)
    has_length = pieces.knots[1:] > pieces.knots[:-1]
    m, n = has_length.shape
    places = jnp.where(has_length, running_total(has_length.astype(jnp.int32))[:-1], m)
    blank = jnp.zeros((n, m, inner.shape[-1]), inner.dtype).at[..., 0].set(pieces.knots[-1:].T)
    return blank.at[jnp.arange(n)[None], places].set(inner, mode="drop")


def shortened(pieces: Pieces, most: int) -> Pieces:
    """Cells of which at most this many inner pieces have any length, without the others."""
    uppers, *values = as_rows(pieces)[:, :most].T
    return Pieces(jnp.concatenate([pieces.knots[:1], uppers]), tuple(map(with_ends, values)))


def integrate_pairs(
    term: Term[Array],
    tables: tuple[Array, Array],
    cells: tuple[Array, Array],
    ends: tuple[float, float],
) -> Array:
    """`integrate` for a list of pairs of cells of two `as_rows` tables, between common `ends`.

    No look-up can be shared here, so each pair walks along its own knots, in step with the others.
    """
    width = tables[0].shape[-1]

    def piece_at(table: Array, place: Array) -> Piece:
        upper, *values = (take(table.ravel(), place + column) for column in range(width))
        return Piece(upper, tuple(values))

    def step(state: _Walk) -> _Walk:
        i, j, start, total = state
        u, v = map(piece_at, tables, (i, j))
        end = smaller(u.upper, v.upper)
        i, j = (
            jnp.where((piece.upper <= end) & (end < ends[1]), place + width, place)
            for piece, place in ((u, i), (v, j))
        )
        return i, j, end, total + term(u, v, start, end)

    i, j = (
        cell.astype(jnp.int32 if table.size < 2**31 else jnp.int64) * table[0].size
        for cell, table in zip(cells, tables, strict=True)
    )
    zeros = jnp.zeros(len(i), tables[0].dtype)
    state = i, j, zeros + ends[0], zeros
    return lax.while_loop(lambda state: state[2].min() < ends[1], step, state)[-1]


def with_ends(values: Array, before: float = 0.0, after: float = 0.0) -> Array:
    """Add the pieces before the first knot and after the last to the values of the bins."""
    return jnp.pad(values, [(1, 1), (0, 0)], constant_values=((before, after), (0, 0)))
