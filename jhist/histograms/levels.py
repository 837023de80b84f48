"""Variables whose values have names, and matching those names between tables."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jhist._device.primitives import Scalar, Values, namespace, put
from jhist._device.programs import portable
from jhist._device.transfer import fetch
from jhist._tables.frames import Name, preview, spelling
from jhist.histograms.cells import Bins, pad_bins
from jhist.histograms.store import Store

MOST_LEVELS = 1_000


class Levels(NamedTuple):
    """Ordered levels are points at 0, 1, 2, ... Unordered ones are a variable's first bins."""

    names: tuple[str, ...]
    ordered: bool = False

    @property
    def edges(self) -> np.ndarray:
        count = len(self.names)
        return np.arange(count, dtype=float).repeat(2) if self.ordered else np.arange(count + 1.0)

    def with_more(self, others: Sequence[str]) -> tuple["Levels", np.ndarray]:
        """These levels and then any new ones, and the place of each of the others among them."""
        places = {name: i for i, name in enumerate(self.names)}
        # Another spelling stands for a level only if that is not there as it was spelled.
        unmatched = {spelling(name): places[name] for name in places.keys() - set(others)}
        names, found = list(self.names), []
        for name in others:
            found.append(
                places[name] if name in places else unmatched.pop(spelling(name), len(names))
            )
            names += [name] * (found[-1] == len(names))
        return Levels(tuple(names), self.ordered), np.array(found, int)


type Kinds = tuple[Levels | None, ...]
"""Each variable's levels, or None for plain numbers."""


def category_counts(kinds: Kinds) -> np.ndarray:
    """The number of each variable's unordered categories, which is 0 for numbers."""
    return np.array([0 if not own or own.ordered else len(own.names) for own in kinds], int)


def check_level_count(variable: Name, count: int) -> None:
    if count > MOST_LEVELS:
        raise ValueError(
            f"Variable {variable!r} has {count:,} categories, and the limit is {MOST_LEVELS:,}. "
            "Merge the rare ones, or leave it out."
        )


@portable()
def _are_edges(edges: Values, wanted: Values) -> Scalar:
    return (edges == wanted).all()


def check_layout(store: Store, kinds: Kinds, variables: np.ndarray) -> None:
    counts = category_counts(kinds)
    for j in np.flatnonzero(counts).tolist():
        wanted = np.minimum(np.arange(max(store.s, counts[j]) + 1.0), counts[j])
        edges = store.select(slice(None), slice(j, j + 1)).edges
        if store.s < counts[j] or not fetch(_are_edges(edges, wanted)):
            raise ValueError(
                f"Variable {variables[j]!r} has {counts[j]} unordered categories, which are its "
                "bins and cannot be changed. Select the other variables first."
            )


def matched(store: Store, own: Kinds, wanted: Kinds, variables: np.ndarray) -> tuple[Store, Kinds]:
    """With each variable's categories in the wanted order, followed by those that only it has."""
    kinds = list(own)
    differ = (category_counts(own) > 0) != (category_counts(wanted) > 0)
    if differ.any():
        raise ValueError(
            f"Variable {variables[differ.argmax()]!r} is unordered categories in one table, and "
            "numbers in the other."
        )
    for j, (mine, theirs) in enumerate(zip(own, wanted, strict=True)):
        if not mine or not theirs or mine == theirs:
            continue
        levels, places = theirs.with_more(mine.names)
        if not mine.ordered:
            store, kinds[j] = _with_order(store, j, places, len(levels.names)), levels
        elif (places != np.arange(len(places))).any():
            raise ValueError(
                f"Variable {variables[j]!r} has the ordered levels {preview(theirs.names)} in one "
                f"table, and {preview(mine.names)} in the other. Give both the same levels."
            )
    return store, tuple(kinds)


def _with_order(store: Store, j: int, places: np.ndarray, count: int) -> Store:
    return store.rebuilt(lambda bins: _reordered(bins, places, j, count))


@portable("j", "count")
def _reordered(bins: Bins, places: Values, j: int, count: int) -> Bins:
    xp, s = namespace(*bins), max(bins.weights.shape[-1], count)
    own = xp.zeros((len(bins.weights), s))
    own = put(own, np.s_[:, places], bins.weights[:, j, : len(places)])
    edges = pad_bins(bins.edges, s + 1, "edge").copy()
    weights = pad_bins(bins.weights, s, "constant").copy()
    edges = put(edges, np.s_[..., j, :], xp.minimum(xp.arange(s + 1.0), count))
    return Bins(edges, put(weights, np.s_[:, j], own), bins.counts)
