"""How many records lie behind each cell, where that is known."""

from functools import partial

import numpy as np

from jhist._device.chunks import take_rows
from jhist._device.primitives import Scalar, Values, all_of, join, namespace
from jhist._device.programs import portable
from jhist._device.transfer import Stored, fetch
from jhist._tables.checks import is_auto
from jhist.histograms.cells import Bins
from jhist.histograms.ragged import by_parts
from jhist.histograms.store import Store, all_set
from jhist.histograms.validation import as_placed_numbers

_ROUNDED = 0.03  # by which published shares may miss their whole

type Sizing = Stored | bool | None
"""The numbers themselves, or whether the weights count records. None leaves that to be seen."""


def read(given: object, store: Store) -> Sizing:
    if given is None or isinstance(given, bool | np.bool_):
        return bool(given)
    if is_auto("sample_sizes", given):
        return None
    given = np.full(store.n, given) if np.isscalar(given) else given
    values = as_placed_numbers("sample_sizes", given)  # type: ignore[arg-type]
    if values.shape not in [(store.n,), (store.n, store.p)]:
        raise ValueError(
            f"sample_sizes must have shape {(store.n,)} or {(store.n, store.p)}, "
            f"got {values.shape}."
        )
    values, sound = _by_cell(values, store.presence())
    if not fetch(sound):
        raise ValueError("sample_sizes must be finite and positive, except for missing cells.")
    return Stored(values)


@portable()
def _by_cell(values: Values, present: Values) -> tuple[Values, Scalar]:
    values = namespace(values).where(present, values.reshape(len(present), -1), 1)
    return values, ((values > 0) & (values < np.inf)).all()


@portable()
def _are_whole(weights: Values) -> Values:
    return (namespace(weights).rint(weights) == weights).all(axis=tuple(range(1, weights.ndim)))


def resolved(sizing: Sizing, store: Store) -> Stored | None:
    if sizing is None:
        # One unit nearly always shows that they are not.
        sizing = bool(fetch(_are_whole(store.take(slice(1)).weights))[0]) and bool(
            fetch(all_set(store.map(lambda bins: _are_whole(bins.weights))))
        )
    return store.counts if sizing is True else sizing or None


def joined(tables: list[tuple[Sizing, Store]], axis: int) -> Sizing:
    """For tables that are stacked along an axis."""
    first = tables[0][0]
    if not isinstance(first, Stored) and all(sizing is first for sizing, _ in tables):
        return first
    known = [found.resident for table in tables if (found := resolved(*table))]
    return len(known) == len(tables) and Stored(_joined(known, axis))


@portable("axis")
def _joined(parts: list[Values], axis: int) -> Values:
    return join(parts, axis)


def as_counts(sizing: Sizing, store: Store) -> Store:
    """Shares or percentages that have sample sizes, as the counts that they stand for."""
    if not isinstance(sizing, Stored) or not fetch(_are_shares(store.counts.resident)):
        return store
    return by_parts(
        [store],
        lambda own, rows: own[0].rebuilt(partial(_scaled, sizes=take_rows(sizing.resident, rows))),
    )


@portable()
def _are_shares(counts: Values) -> Values:
    xp = namespace(counts)
    return all_of(xp.abs(counts - 1) < _ROUNDED) | all_of(xp.abs(counts / 100 - 1) < _ROUNDED)


@portable()
def _scaled(bins: Bins, sizes: Values) -> Bins:
    return Bins(bins.edges, bins.weights * (sizes / bins.counts)[..., None], sizes)


def pooled(sizes: list[Stored | None], stores: list[Store], rows: list[np.ndarray]) -> Sizing:
    """For the sum of two tables, whose `rows` are -1 for units that they lack."""
    if all(own is store.counts for own, store in zip(sizes, stores, strict=True)):
        return True
    parts = [
        (own.resident, store.counts.resident, store.presence(), places)
        for own, store, places in zip(sizes, stores, rows, strict=True)
        if own
    ]
    return len(parts) == len(stores) and Stored(_pooled(parts))


@portable()
def _pooled(parts: list[tuple[Values, Values, Values, Values]]) -> Values:
    """Kish's effective size, for which each table's sum of squared weights is count² / size."""
    totals = [(counts * present)[rows] * (rows >= 0)[:, None] for _, counts, present, rows in parts]
    squares = sum(total**2 / part[0][part[3]] for total, part in zip(totals, parts, strict=True))
    return namespace(squares).where(squares > 0, sum(totals) ** 2 / squares, 1)
