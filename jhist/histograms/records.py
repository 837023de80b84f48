"""Histograms from raw records, in one call or chunk by chunk."""

import warnings
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from jhist._runtime.checks import check_choice
from jhist._runtime.frames import Frame, factorize, find_name, is_numeric, numbers, open_frame
from jhist._runtime.tiling import run_all
from jhist.histograms import binning
from jhist.histograms.bins import pad_bins, stack_edges
from jhist.histograms.validation import cell_name, check_size

if TYPE_CHECKING:
    from jhist.histograms.container import Histograms

STRATEGIES = ("adaptive", "equal_width", "equal_mass", "sturges")
OUTSIDE = ("raise", "clip", "drop")


class _Records(NamedTuple):
    frame: Frame
    codes: np.ndarray
    units: np.ndarray
    variables: list[Any]
    weights: np.ndarray | None


def from_samples(
    cls: type["Histograms"],
    records: Any,
    by: Any,
    columns: Any = None,
    bins: Any = 32,
    *,
    strategy: str = "adaptive",
    weights: Any = None,
    outside: str = "raise",
    drop_empty: bool = False,
) -> "Histograms":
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
        bins, strategy = 32, check_choice("bins, as a name,", bins, STRATEGIES)
    strategy = check_choice("strategy", strategy, STRATEGIES)
    data = _read(records, by, columns, weights)
    if not len(data.units):
        raise ValueError(f"The table has no rows with a value for {by!r}.")
    edges, counts = _tabulate(data, binning.by_variable(bins, data.variables), strategy, outside)
    backend = data.frame.implementation.value
    return cls(edges, counts, data.units, data.variables, drop_empty=drop_empty, backend=backend)


def from_chunks(
    cls: type["Histograms"],
    chunks: Iterable[Any],
    by: Any,
    columns: Any = None,
    *,
    bins: Any,
    weights: Any = None,
    outside: str = "raise",
    drop_empty: bool = False,
) -> "Histograms":
    """`from_samples` over tables that arrive one at a time. `bins` must be explicit edges."""
    position: dict[Any, int] = {}
    totals: np.ndarray = np.zeros((0, 0, 0))
    for chunk in chunks:
        data = _read(chunk, by, columns, weights)
        if not len(data.units):
            continue
        columns = columns if position else data.variables
        chosen = binning.by_variable(bins, data.variables)
        if any(isinstance(entry, int) for entry in chosen):
            raise ValueError("Chunks need explicit edges in bins: a count depends on all values.")
        edges, counts = _tabulate(data, chosen, "adaptive", outside)
        rows = [position.setdefault(unit, len(position)) for unit in data.units]
        if len(position) > len(totals):
            grown = np.zeros((2 * len(position), *counts.shape[1:]))
            grown[: len(totals)] = totals.reshape(-1, *counts.shape[1:])
            totals = grown
        totals[rows] += counts
    if not position:
        raise ValueError(f"The chunks have no rows with a value for {by!r}.")
    backend = data.frame.implementation.value
    totals = totals[: len(position)]
    return cls(edges, totals, list(position), columns, drop_empty=drop_empty, backend=backend)


def _as_list(names: Any) -> list[Any]:
    return [names] if np.isscalar(names) else list(names)


def _read(records: Any, by: Any, columns: Any, weights: Any) -> _Records:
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
    return _Records(frame, codes, units, variables, weights)


def _tabulate(
    data: _Records, bins: list[Any], strategy: str, outside: str
) -> tuple[np.ndarray, np.ndarray]:
    outside = check_choice("outside", outside, OUTSIDE)
    n = len(data.units)
    check_size(n, len(bins), max(b if isinstance(b, int) else len(b) for b in bins))
    columns = [numbers(data.frame, name) for name in data.variables]
    keyed = data.codes >= 0

    def one_variable(j: int) -> tuple[np.ndarray, np.ndarray]:
        values, codes, weights, chosen = columns[j], data.codes, data.weights, bins[j]
        used = keyed & ~np.isnan(values)
        explicit = not isinstance(chosen, int)
        beyond = (values < chosen[0]) | (values > chosen[-1]) if explicit else np.isinf(values)
        beyond &= used
        if outside == "drop":
            used &= ~beyond
        elif beyond.any() and not (explicit and outside == "clip"):
            _refuse_outside(data, j, values, beyond, chosen)
        if not used.all():
            values, codes = values[used], codes[used]
            weights = None if weights is None else weights[used]
        if not explicit and not len(values):
            raise ValueError(f"Column {data.variables[j]!r} has no values.")
        return _count(codes, values, weights, n, chosen, strategy)

    edges, counts = zip(*run_all(one_variable, range(len(bins)), "binning"), strict=True)
    s = max(table.shape[1] for table in counts)
    return stack_edges(edges), np.stack([pad_bins(table, s, "constant") for table in counts], 1)


def _refuse_outside(data: _Records, j: int, values: Any, beyond: np.ndarray, bins: Any) -> None:
    row = beyond.argmax()
    where = (
        f"{cell_name(data.units[data.codes[row]], data.variables[j])}: row {row} is {values[row]}"
    )
    if isinstance(bins, int):
        raise ValueError(f"{where}. Remove infinite values, or pass outside='drop'.")
    raise ValueError(
        f"{where}, one of {beyond.sum():,} value(s) outside the edges ({bins[0]} to {bins[-1]}). "
        "Widen the edges, or pass outside='clip' or outside='drop'."
    )


def _count(
    codes: np.ndarray, values: np.ndarray, weights: Any, n: int, bins: Any, strategy: str
) -> tuple[np.ndarray, np.ndarray]:
    if isinstance(bins, int):
        if strategy in ("equal_mass", "sturges"):
            weights = np.ones(len(values)) if weights is None else weights
            if strategy == "sturges":
                return binning.sturges_bins(codes, values, weights, n)
            return binning.equal_mass_bins(codes, values, weights, n, bins)
        if strategy == "adaptive":
            bins = binning.adaptive_edges(values, bins)
        else:
            bins = np.linspace(values.min(), values.max(), bins + 1)
    s = len(bins) - 1
    flat = codes * s
    flat += binning.bin_numbers(bins, values)
    return bins, np.bincount(flat, weights, minlength=n * s).reshape(n, s)
