"""Counting records into bins, on the device."""

from typing import NamedTuple

import numpy as np

from jhist._device.chunks import pad_rows, portable_length
from jhist._device.primitives import Values, first_of, namespace
from jhist._device.programs import portable
from jhist._device.threads import run_all
from jhist._device.transfer import fetch, place
from jhist._tables.checks import check_choice
from jhist._tables.frames import Name
from jhist.histograms.cells import pad_bins, stack_edges
from jhist.histograms.readers import binning, own_bins
from jhist.histograms.readers.binning import Column
from jhist.histograms.validation import cell_name, check_size

STRATEGIES = ("adaptive", "equal_width", "equal_mass", "sturges")
OUTSIDE = ("raise", "clip", "drop")
_LARGEST = np.finfo(float).max


class Records(NamedTuple):
    """A dataframe's columns. `codes` holds each record's unit number, or -1 to leave it out."""

    codes: np.ndarray
    values: list[np.ndarray]
    weights: np.ndarray | None
    units: np.ndarray
    variables: list[Name]
    backend: str


class _Survey(NamedTuple):
    """The number and the range of the values in use, and the number and first of those beyond."""

    n_used: Values
    low: Values
    high: Values
    n_beyond: Values
    first_beyond: Values


def tabulate(
    data: Records, bins: list[int | np.ndarray], strategy: str, outside: str
) -> tuple[Values, Values]:
    """The edges and the counts (n, p, s), given each variable's edges or number of bins."""
    outside = check_choice("outside", outside, OUTSIDE)
    n, length = len(data.units), portable_length(len(data.codes))
    check_size(n, len(bins), max(b if isinstance(b, int) else len(b) for b in bins))
    n_rows = portable_length(n + 1)
    codes = pad_rows(place(data.codes), length, fill=-1)
    weights = None if data.weights is None else pad_rows(place(data.weights), length, fill=0)

    def one_variable(j: int) -> tuple[Values, Values]:
        chosen = bins[j]
        column = Column(codes, pad_rows(place(data.values[j]), length), weights)
        column, survey = _screened(column, chosen, outside, n_rows - 1)
        clipped = outside == "clip" and not isinstance(chosen, int)
        if survey.n_beyond and outside != "drop" and not clipped:
            raise _outside_error(data, j, survey, chosen)
        if not isinstance(chosen, int):
            return chosen, binning.count_in(chosen, column, n_rows)
        if not survey.n_used:
            raise ValueError(f"Column {data.variables[j]!r} has no values.")
        return _count(column, survey, n_rows, chosen, strategy)

    edges, counts = zip(*run_all(one_variable, range(len(bins)), "binning"), strict=True)
    return _as_table([*edges], [*counts], n)


def _screened(
    column: Column, bins: int | np.ndarray, outside: str, spare: int
) -> tuple[Column, _Survey]:
    low, high = (-_LARGEST, _LARGEST) if isinstance(bins, int) else (bins[0], bins[-1])
    least_code, least, most = fetch(_extremes(column))
    if least_code >= 0 and low <= least and most <= high:
        return column, _Survey(np.array(len(column.values)), least, most, np.array(0), np.array(-1))
    column, survey = _leave_out(column, low, high, outside == "drop", spare)
    return column, fetch(survey)


@portable()
def _extremes(column: Column) -> tuple[Values, Values, Values]:
    return column.units.min(), column.values.min(), column.values.max()


@portable()
def _leave_out(
    column: Column, low: float, high: float, drop_beyond: bool, spare: int
) -> tuple[Column, _Survey]:
    xp, values = namespace(*column), column.values
    used = (column.units >= 0) & ~xp.isnan(values)
    beyond = used & ((values < low) | (values > high))
    used &= ~(beyond & drop_beyond)
    kept = xp.where(used, values, np.inf)
    largest = xp.where(used, values, -np.inf).max()
    survey = _Survey(used.sum(), kept.min(), largest, beyond.sum(), first_of(beyond))
    weights = None if column.weights is None else xp.where(used, column.weights, 0)
    return Column(xp.where(used, column.units, spare), kept, weights), survey


def _outside_error(data: Records, j: int, survey: _Survey, bins: int | np.ndarray) -> ValueError:
    row = int(survey.first_beyond)
    cell = cell_name(data.units[data.codes[row]], data.variables[j])
    where = f"{cell}: row {row} is {data.values[j][row]}"
    if isinstance(bins, int):
        return ValueError(f"{where}. Remove infinite values, or pass outside='drop'.")
    return ValueError(
        f"{where}, one of {int(survey.n_beyond):,} value(s) outside the edges ({bins[0]} to "
        f"{bins[-1]}). Widen the edges, or pass outside='clip' or outside='drop'."
    )


def _count(
    column: Column, survey: _Survey, n: int, count: int, strategy: str
) -> tuple[Values, Values]:
    if strategy == "sturges":
        return own_bins.sturges_bins(column, n)
    if strategy == "equal_mass":
        return own_bins.equal_mass_bins(column, n, count)
    if strategy == "adaptive":
        edges = binning.adaptive_edges(column.values, int(survey.n_used), count)
    else:
        edges = np.linspace(survey.low, survey.high, count + 1)
    return edges, binning.count_in(edges, column, n)


@portable("n")
def _as_table(edges: list[Values], counts: list[Values], n: int) -> tuple[Values, Values]:
    s = max(table.shape[1] for table in counts)
    padded = [pad_bins(table[:n], s, "constant") for table in counts]
    own = [row[:n] if row.ndim == 2 else row for row in edges]
    return stack_edges(own), namespace(*counts).stack(padded, axis=1)
