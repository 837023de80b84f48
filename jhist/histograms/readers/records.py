"""Histograms from raw records, in one call or chunk by chunk."""

import warnings
from collections.abc import Callable, Iterable
from typing import TypeVar

import numpy as np

from jhist._device.transfer import fetch
from jhist._tables.checks import check_choice
from jhist._tables.frames import Name, Table, factorize, find_name, is_numeric, numbers, open_frame
from jhist.histograms.readers import binning
from jhist.histograms.readers.binning import BinsLike
from jhist.histograms.readers.counting import STRATEGIES, Records, tabulate

Result = TypeVar("Result")

_DEFAULT_BINS = 32


def from_samples(
    cls: Callable[..., Result],
    records: Table,
    by: Name,
    columns: Name = None,
    bins: BinsLike = _DEFAULT_BINS,
    *,
    strategy: str = "adaptive",
    weights: Name = None,
    outside: str = "raise",
    drop_empty: bool = False,
) -> Result:
    """Summarise raw records: one unit for each value of the key or keys `by`.

    Parameters
    ----------
    records : pandas, polars or pyarrow table
    columns : names, optional
        By default, every numeric column other than the keys and weights. Missing values are
        left out variable by variable, and `counts` tells how many were used.
    bins : int, edges, dict of those by column, or "sturges"
    strategy : {"adaptive", "equal_width", "equal_mass", "sturges"}
        How a number of bins is placed. The first two give all units the same edges; "adaptive"
        follows crowded values and long tails. The others bin each unit on its own, at its
        quantiles or as R's `hist()` does.
    weights : column name, optional
        Survey weights.
    outside : {"raise", "clip", "drop"}
        What becomes of values beyond explicit edges. "clip" counts them in the end bins.
    drop_empty : bool
        Leave out units that have no value for some variable.
    """
    if isinstance(bins, str):
        bins, strategy = _DEFAULT_BINS, check_choice("bins, as a name,", bins, STRATEGIES)
    strategy = check_choice("strategy", strategy, STRATEGIES)
    data = _read(records, by, columns, weights)
    if not len(data.units):
        raise ValueError(f"The table has no rows with a value for {by!r}.")
    edges, counts = tabulate(data, binning.by_variable(bins, data.variables), strategy, outside)
    backend = data.backend
    return cls(edges, counts, data.units, data.variables, drop_empty=drop_empty, backend=backend)


def from_chunks(
    cls: Callable[..., Result],
    chunks: Iterable[Table],
    by: Name,
    columns: Name = None,
    *,
    bins: BinsLike,
    weights: Name = None,
    outside: str = "raise",
    drop_empty: bool = False,
) -> Result:
    """`from_samples` over tables that arrive one at a time. `bins` must be explicit edges."""
    position: dict[Name, int] = {}
    totals: np.ndarray = np.zeros((0, 0, 0))
    for chunk in chunks:
        data = _read(chunk, by, columns, weights)
        if not len(data.units):
            continue
        columns = columns if position else data.variables
        chosen = binning.by_variable(bins, data.variables)
        if any(isinstance(entry, int) for entry in chosen):
            raise ValueError("Chunks need explicit edges in bins: a count depends on all values.")
        edges, counts = fetch(tabulate(data, chosen, "adaptive", outside))
        rows = [position.setdefault(unit, len(position)) for unit in data.units]
        if len(position) > len(totals):
            grown = np.zeros((2 * len(position), *counts.shape[1:]))
            grown[: len(totals)] = totals.reshape(-1, *counts.shape[1:])
            totals = grown
        totals[rows] += counts
    if not position:
        raise ValueError(f"The chunks have no rows with a value for {by!r}.")
    backend = data.backend
    totals = totals[: len(position)]
    return cls(edges, totals, list(position), columns, drop_empty=drop_empty, backend=backend)


def _as_list(names: Name) -> list[Name]:
    return [names] if np.isscalar(names) else list(names)


def _read(records: Table, by: Name, columns: Name, weights: Name) -> Records:
    frame = open_frame(records)
    keys = [find_name(key, frame.columns) for key in _as_list(by)]
    weights = None if weights is None else find_name(weights, frame.columns)
    if columns is None:
        others = [name for name in frame.columns if name not in (*keys, weights)]
        columns = [name for name in others if is_numeric(frame.get_column(name))]
        if skipped := [name for name in others if name not in columns]:
            warnings.warn(
                f"Left out {skipped}: not numbers. Name the columns to use.", stacklevel=3
            )
    variables = [find_name(name, frame.columns) for name in _as_list(columns)]
    if not variables:
        raise ValueError("There is no numeric column to summarise.")
    codes, units = factorize(frame, keys)
    if (keyless := codes < 0).any():
        lost = np.any([~np.isnan(numbers(frame, name)[keyless]) for name in variables], axis=0)
        if lost.any():
            warnings.warn(f"Left out {lost.sum():,} record(s) with no {by!r}.", stacklevel=3)
    if weights is not None:
        name, weights = weights, numbers(frame, weights)
        if (bad := ~(np.isfinite(weights) & (weights >= 0)) & ~keyless).any():
            row = bad.argmax()
            raise ValueError(
                f"Unit {units[codes[row]]!r}: weight column {name!r} is {weights[row]} in row "
                f"{row}. Weights must be present, finite and not negative."
            )
        codes = np.where(weights > 0, codes, -1)
    values = [numbers(frame, name) for name in variables]
    return Records(codes, values, weights, units, variables, frame.implementation.value)
