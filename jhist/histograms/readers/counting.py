"""Counting records into bins, on the device."""

from typing import NamedTuple

import numpy as np

from jhist._device.chunks import pad_rows, portable_length
from jhist._device.primitives import Scalar, Values, first_of, namespace, sum_by_group
from jhist._device.programs import portable
from jhist._device.threads import run_all
from jhist._device.transfer import fetch, place
from jhist._tables.frames import Name
from jhist.histograms.cells import as_table
from jhist.histograms.levels import Kinds
from jhist.histograms.readers import binning, own_bins, resolution
from jhist.histograms.readers.adaptive import Sketch
from jhist.histograms.readers.binning import Column
from jhist.histograms.validation import cell_name, check_size

STRATEGIES = ("adaptive", "equal_width", "equal_mass", "sturges")
OUTSIDE = ("raise", "clip", "drop")
_WIDENING_BINS = 8  # at most, for the values beyond one end
_BETWEEN_POINTS = 64
_LARGEST = np.finfo(float).max


class Records(NamedTuple):
    """A dataframe's columns. `codes` holds each record's unit number, or -1 to leave it out."""

    codes: np.ndarray
    values: list[np.ndarray]
    weights: np.ndarray | None
    units: np.ndarray
    variables: list[Name]
    kinds: Kinds
    backend: str


class _Survey(NamedTuple):
    """The number and the range of the values in use, and the number and first of those beyond."""

    n_used: Values
    low: Values
    high: Values
    n_beyond: Values
    first_beyond: Values


class Counted(NamedTuple):
    """With survey weights, `sums` (2, n, p) are those of the weights and of their squares."""

    edges: Values
    weights: Values
    sums: Values | None


def tabulate(data: Records, bins: list[int | np.ndarray], strategy: str, outside: str) -> Counted:
    """Given each variable's edges or number of bins. The strategy "auto" takes that for a limit."""
    n, length = len(data.units), portable_length(len(data.codes))
    check_size(n, len(bins), max(b if isinstance(b, int) else len(b) for b in bins))
    n_rows = portable_length(n + 1)
    codes = pad_rows(place(data.codes), length, fill=-1)
    weights = None if data.weights is None else pad_rows(place(data.weights), length, fill=0)
    probe = resolution.Probe.of(codes, len(data.codes), data.units) if strategy == "auto" else None

    def one_variable(j: int) -> tuple[Values, Values, Values | None]:
        chosen = bins[j]
        column = Column(codes, pad_rows(place(data.values[j]), length), weights)
        # Edges that may be widened refuse only what no number of bins can hold.
        limits = 0 if outside == "widen" else chosen
        column, survey = _screened(column, limits, outside, n_rows - 1)
        clipped = outside == "clip" and not isinstance(limits, int)
        if survey.n_beyond and outside != "drop" and not clipped:
            raise _outside_error(data, j, survey, limits)
        sums = None if weights is None else _weight_sums(column, n_rows)
        if not isinstance(chosen, int):
            edges = chosen
            if outside == "widen" and survey.n_used:
                edges = widened(chosen, column.values, survey.low, survey.high)
            return edges, binning.count_in(edges, column, n_rows), sums
        if not survey.n_used:
            raise ValueError(f"Column {data.variables[j]!r} has no values.")
        return *_count(column, survey, n_rows, chosen, strategy, probe), sums

    edges, counts, sums = zip(*run_all(one_variable, range(len(bins)), "binning"), strict=True)
    return Counted(
        *as_table([*edges], [*counts], n), None if weights is None else _by_cell([*sums], n)
    )


@portable("n")
def _weight_sums(column: Column, n: int) -> Values:
    assert column.weights is not None
    sums = [sum_by_group(column.weights**power, column.units, n) for power in (1, 2)]
    return namespace(*sums).stack(sums)


@portable("n")
def _by_cell(sums: list[Values], n: int) -> Values:
    return namespace(*sums).stack(sums, axis=-1)[:, :n]


@portable()
def _between(values: Values, low: float, high: float) -> tuple[Values, Scalar]:
    inside = (low < values) & (values < high)
    return namespace(values).where(inside, values, np.inf), inside.sum()


@portable()
def _off_points(values: Values, points: Values) -> tuple[Values, Values]:
    xp = namespace(values)
    nearest = points[xp.minimum(xp.searchsorted(points, values), len(points) - 1)]
    off = (nearest != values) & (values < np.inf)
    return xp.where(off, values, np.inf), off.sum()


def are_points(edges: np.ndarray) -> bool:
    return np.array_equal(edges[::2], edges[1::2])


def widened(edges: np.ndarray, column: Values, least: Values, most: Values) -> np.ndarray:
    """With a few more bins at an end that values lie beyond. The old bins stay as they are.

    Edges that are all points also get bins for the values between those.
    """
    if are_points(edges):
        values, off = _off_points(column, edges)
        if not (count := int(fetch(off))):
            return edges
        return np.sort(np.append(edges, Sketch(values, count).edges(_BETWEEN_POINTS)))

    def more(low: float, high: float) -> np.ndarray:
        values, count = _between(column, low, high)
        return Sketch(values, int(fetch(count))).edges(_WIDENING_BINS)

    def closed(own: np.ndarray) -> np.ndarray:
        """A value on the last edge would otherwise fall in the gap that follows."""
        return own if own[-2] == own[-1] else np.append(own, own[-1])

    if least < edges[0]:
        edges = np.append(closed(more(-np.inf, edges[0])), edges)
    if most > edges[-1]:
        edges = np.append(closed(edges), more(edges[-1], np.inf))
    return edges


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
        f"{bins[-1]}). Widen the edges, or pass outside='widen', 'clip' or 'drop'."
    )


def _count(
    column: Column,
    survey: _Survey,
    n: int,
    count: int,
    strategy: str,
    probe: resolution.Probe | None,
) -> tuple[Values, Values]:
    if strategy == "sturges":
        return own_bins.sturges_bins(column, n)
    if strategy == "equal_mass":
        return own_bins.equal_mass_bins(column, n, count)
    if strategy == "equal_width":
        edges = np.linspace(survey.low, survey.high, count + 1)
    elif strategy == "adaptive":
        edges = Sketch(column.values, int(survey.n_used)).edges(count)
    else:
        edges = resolution.fine_enough(
            Sketch(column.values, int(survey.n_used)), column, probe, count
        )
    return edges, binning.count_in(edges, column, n)
