"""Rising functions of a table's values. They move the edges, and each bin keeps its mass."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from jhist._device.primitives import Values, first_of, namespace, put
from jhist._device.programs import portable
from jhist._device.transfer import fetch, place
from jhist._tables.checks import check_choice
from jhist._tables.frames import Name
from jhist.histograms.store import Store

type Rising = str | Callable[[np.ndarray], np.ndarray]

_NAMED = {"log": "log", "log1p": "log1p", "sqrt": "sqrt", "asinh": "arcsinh"}


def transformed(store: Store, functions: dict[int, Rising], variables: np.ndarray) -> Store:
    """With a function applied to each of some variables."""
    low, high = store.support()

    def new_edges(edges: Values) -> Values:
        moved = _copied(edges)
        for j, function in functions.items():
            own = _applied(function, _column(edges, j, -np.inf, np.inf))
            if fetch(_faults(own))[0] >= 0:
                # Only the edges of bins that hold mass need to be in its domain.
                own = _applied(function, _column(edges, j, low[j], high[j]))
            _check(fetch(_faults(own)), function, variables.tolist()[j], low[j], high[j])
            moved = _with_column(moved, j, own)
        return moved

    return store.rebuilt(lambda bins: bins._replace(edges=new_edges(bins.edges)))


def _applied(function: Rising, edges: Values) -> Values:
    if not callable(function):
        return _named(edges, _NAMED[check_choice("The function, as a name,", function, _NAMED)])
    with np.errstate(all="ignore"):
        found = np.array(function(np.array(fetch(edges))), float)
    if found.shape != edges.shape:
        raise ValueError(f"The function must keep an array's shape, but gave {found.shape}.")
    return place(found)


def _check(
    faults: tuple[Values, Values], function: Rising, name: Name, low: float, high: float
) -> None:
    infinite, falling = faults
    called = repr(function) if isinstance(function, str) else "the function"
    if infinite >= 0:
        raise ValueError(
            f"Variable {name!r} has mass from {low:g} to {high:g}, where {called} is not always "
            "finite. 'log1p' takes zeros, and 'asinh' takes any number."
        )
    if falling >= 0:
        raise ValueError(
            f"Variable {name!r}: {called} must rise from {low:g} to {high:g}, but falls."
        )


@portable()
def _copied(edges: Values) -> Values:
    return edges.copy()


@portable()
def _column(edges: Values, j: int, low: float, high: float) -> Values:
    return edges[..., j, :].clip(low, high)


@portable("name")
def _named(edges: Values, name: str) -> Values:
    return getattr(namespace(edges), name)(edges)


@portable()
def _faults(edges: Values) -> tuple[Values, Values]:
    return first_of(~namespace(edges).isfinite(edges)), first_of(edges[..., 1:] < edges[..., :-1])


@portable(donate=("edges",))
def _with_column(edges: Values, j: int, column: Values) -> Values:
    return put(edges, np.s_[..., j, :], column)


class Compression(NamedTuple):
    """Draws long tails in: x becomes c + w asinh((x - c) / w), which near c is x itself.

    Variables of infinite width stay as they are.
    """

    centres: np.ndarray
    widths: np.ndarray

    def apply(self, store: Store) -> Store:
        return store.rebuilt(lambda bins: bins._replace(edges=_compressed(bins.edges, self)))


@portable()
def _compressed(edges: Values, compression: Compression) -> Values:
    xp, (centres, widths) = namespace(edges), (part[:, None] for part in compression)
    return xp.where(
        widths < np.inf, centres + widths * xp.arcsinh((edges - centres) / widths), edges
    )
