"""From a list of bins to a table of cells."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple, Protocol, Self

import numpy as np

from jhist._tables.frames import Names, object_array
from jhist.histograms.levels import Kinds, category_counts
from jhist.histograms.ragged import stacked, width_classes
from jhist.histograms.readers.densities import as_masses
from jhist.histograms.store import Store
from jhist.histograms.validation import as_names, cell_name, check_size, units_to_keep

# Edges that should meet may miss by these shares of their size and of the narrower bin. They may
# overlap by the last share of it, as printed ones do.
_FLOAT32, _COMPUTED, _PRINTED = 2 * float(np.finfo(np.float32).eps), 1e-6, 0.02
_FLOAT64 = 8 * np.finfo(float).eps


class Built(Protocol):
    """What the readers need of `Histograms`."""

    store: Store
    units: np.ndarray

    @property
    def missing(self) -> np.ndarray: ...
    def replaced(self, **fields: object) -> Self: ...
    def with_sample_sizes(self, sample_sizes: Any) -> Self: ...
    def __getitem__(self, key: object) -> Self: ...


class Empty(NamedTuple):
    """What becomes of units that have a cell with no mass."""

    drop: bool
    keep: bool


def build[Result: Built](
    cls: Callable[..., Result],
    bins: list[np.ndarray],
    units: Names,
    variables: Names,
    empty: Empty,
    *,
    density: bool | None,
    named: tuple[bool, bool] = (True, True),
    **options: Any,
) -> Result:
    """A table from four columns: cell number, lower, upper and weight."""
    (cell, lower, upper, weight), (n, p) = bins, (len(units), len(variables))
    with np.errstate(invalid="ignore"):
        weight = as_masses(
            cell,
            upper - lower,
            weight,
            density,
            lambda i: cell_name(units[i // p], variables[i % p]),
        )
    rest = lower, upper, weight
    kinds, names = options.get("kinds"), object_array(list(units))
    widths = np.bincount(cell, minlength=n * p).reshape(n, p).max(axis=1).clip(1)
    classes = width_classes(widths, np.full(n, p))

    def of_units(rows: np.ndarray, **choice: bool) -> Result:
        places = np.full(n, -1)
        places[rows] = np.arange(len(rows))
        own = slice(None) if len(rows) == n else places[cell // p] >= 0
        cells = cell if len(rows) == n else places[cell[own] // p] * p + cell[own] % p
        edges, weights = _packed([cells, *(c[own] for c in rest)], names[rows], variables, kinds)
        given = names[rows] if named[0] else None, variables if named[1] else None
        return cls(edges, weights, *given, **choice, **options)

    if not classes.any():
        return of_units(np.arange(n), drop_empty=empty.drop, keep_empty=empty.keep)
    sets = [np.flatnonzero(classes == i) for i in range(classes.max() + 1)]
    parts = [of_units(rows, keep_empty=True) for rows in sets]
    store = stacked([part.store for part in parts], np.argsort(np.concatenate(sets)))
    whole = parts[0].replaced(store=store, units=as_names("units", names if named[0] else None, n))
    if not whole.missing.any():
        return whole
    u, j = np.argwhere(whole.missing)[0].tolist()
    return whole[units_to_keep(whole.missing, cell_name(units[u], variables[j]), *empty)]


def _packed(
    bins: Iterable[np.ndarray], units: Names, variables: Names, kinds: Kinds | None
) -> tuple[np.ndarray, np.ndarray]:
    cell, lower, upper, weight = bins
    n, p = len(units), len(variables)
    order = np.lexsort((upper, lower, cell))
    cell, lower, upper, weight = cell[order], lower[order], upper[order], weight[order]

    def refuse(faulty: np.ndarray, cause: str) -> None:
        if faulty.any():
            i = faulty.argmax()
            where = cell_name(units[cell[i] // p], variables[cell[i] % p])
            raise ValueError(f"{where}: the bin from {lower[i]} to {upper[i]} {cause}.")

    refuse(~np.isfinite(lower) | ~np.isfinite(upper), "has a NaN (missing) or infinite edge")
    refuse(upper < lower, "is reversed")
    first = np.diff(cell, prepend=-1) > 0
    space = np.where(first, 0, lower - np.roll(upper, 1))
    narrower = np.minimum(upper - lower, np.roll(upper - lower, 1))
    printed = np.maximum(_PRINTED * narrower, _FLOAT64 * np.abs(lower))
    refuse(space < -printed, "overlaps the one before it, or is listed twice")
    rounding = np.minimum(np.maximum(_FLOAT32 * np.abs(lower), _COMPUTED * narrower), printed)

    gap = space > rounding
    slot = np.cumsum(1 + gap)
    slot -= np.maximum.accumulate(np.where(first, slot, 0))
    counts = category_counts(kinds or (None,) * p)
    # A category's bin is the same in every unit, whichever others the unit lists.
    slot = np.where(counts[cell % p] > 0, lower, slot).astype(int) if counts.any() else slot
    s = max(slot.max() + 1, counts.max())
    check_size(n, p, s)
    edges, weights = np.full((n * p, s + 1), -np.inf), np.zeros((n * p, s))
    edges[cell, slot + 1], weights[cell, slot] = upper, weight
    edges[cell, slot] = lower
    edges[np.isinf(edges[:, 0])] = 0
    edges = np.maximum.accumulate(edges, axis=1).reshape(n, p, -1)
    edges[:, counts > 0] = np.minimum(np.arange(s + 1), counts[counts > 0, None])
    return edges, weights.reshape(n, p, s)
