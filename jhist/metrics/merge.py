"""Integrals over the merged knots of every pair of cells, without merging them.

Each stretch between merged knots starts at a knot of one cell, inside a piece of the other. So
the integral is a sum over either cell's own knots of a look-up in the other. The look-up is
shared by a block of cells: one search among all the block's knots selects a table row that
holds the piece of each. Time per pair is linear in the number of bins, whatever n is.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from jhist._runtime.arithmetic import count_before, smaller, take
from jhist.metrics.base import accumulate

_BLOCK = 16


class Pieces(NamedTuple):
    """m sorted knots per cell, and values for the m + 1 pieces around and between them."""

    knots: Float[Array, "m n"]
    values: tuple[Float[Array, "m+1 n"], ...]


class Piece(NamedTuple):
    upper: Array
    values: tuple[Array, ...]


Term = Callable[[Piece, Piece, Array, Array], Any]


def integrate(term: Term, rows: Pieces, columns: Pieces) -> Any:
    """Sum `term(row's piece, column's piece, start, end)` from each pair's first knot on."""
    top = lax.stop_gradient(jnp.maximum(rows.knots[-1].max(), columns.knots[-1].max()))
    from_rows = _from_own_knots(term, rows, columns, top, inclusive=True)
    # A knot that both cells have starts one stretch, not two.
    from_columns = _from_own_knots(
        lambda own, other, *ends: term(other, own, *ends), columns, rows, top, inclusive=False
    )
    return jax.tree.map(lambda a, b: a + b.T, from_rows, from_columns)


def _with_uppers(pieces: Pieces, top: Array) -> Piece:
    last = jnp.broadcast_to(top, pieces.knots[:1].shape)
    return Piece(jnp.concatenate([pieces.knots, last]), pieces.values)


def _from_own_knots(term: Term, own: Pieces, other: Pieces, top: Array, inclusive: bool) -> Any:
    n, m = own.knots.shape[1], other.knots.shape[1]
    block = min(_BLOCK, m)
    mine = jax.tree.map(lambda a: a[1:, :, None], _with_uppers(own, top))

    def against(others: Pieces) -> Any:
        knots = lax.stop_gradient(others.knots)
        grid = jnp.sort(knots.ravel(), stable=False)
        ranks = jax.vmap(lambda k: count_before(k, grid, inclusive=True), 1, 1)(knots)
        ranks = jnp.pad(ranks, [(1, 0), (0, 0)])
        table = jax.tree.map(lambda a: jax.vmap(take, 1, 1)(a, ranks), _with_uppers(others, top))
        places = count_before(grid, own.knots, inclusive=inclusive)

        def stretch(item: tuple[Array, Array, Piece]) -> Any:
            place, start, piece = item
            found = jax.tree.map(lambda a: take(a, place), table)
            return term(piece, found, start, smaller(piece.upper, found.upper))

        return accumulate(stretch, (places, own.knots[..., None], mine))

    def into_blocks(a: Array) -> Array:
        padded = jnp.pad(a, [(0, 0), (0, -m % block)], mode="edge")
        return padded.reshape(len(a), -1, block).swapaxes(0, 1)

    blocks = jax.tree.map(into_blocks, other)
    sums = lax.platform_dependent(
        blocks, cpu=lambda b: lax.map(against, b), default=jax.vmap(against)
    )
    return jax.tree.map(lambda a: a.swapaxes(0, 1).reshape(n, -1)[:, :m], sums)


def with_ends(values: Array, before: float = 0.0, after: float = 0.0) -> Array:
    """Add the pieces before the first knot and after the last to the values of the bins."""
    return jnp.pad(values, [(1, 1), (0, 0)], constant_values=((before, after), (0, 0)))
