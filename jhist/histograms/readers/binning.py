"""Edges that all units share: reading them from `bins`, and counting in them."""

from collections.abc import Mapping, Sequence
from numbers import Integral
from typing import Any, NamedTuple

import jax
import numpy as np

from jhist._device.arithmetic import count_before
from jhist._device.chunks import chunk_rows, map_rows, take_rows
from jhist._device.primitives import Values, sum_by_group
from jhist._device.programs import portable, program
from jhist._tables.checks import check_count
from jhist._tables.frames import Name, find_name
from jhist.histograms.cells import just_under
from jhist.histograms.levels import Levels
from jhist.histograms.validation import as_numbers

type BinsLike = Any
"""A number of bins, a list of edges, or one of those for each variable in a list or dict."""

MOST_BINS = 100_000
_BYTES_PER_VALUE = 12  # a float64 and its bin number


class Column(NamedTuple):
    """One variable's records, with each one's unit number and perhaps its weight.

    A record that is left out has an infinite value, and belongs to a spare last unit.
    """

    units: Values
    values: Values
    weights: Values | None


def by_variable(
    bins: BinsLike, variables: list[Name], kinds: Sequence[Levels | None]
) -> list[int | np.ndarray]:
    """Expand `bins` to a count or edges for each variable. Those with levels have their own."""
    numeric = [name for name, levels in zip(variables, kinds, strict=True) if not levels]
    given = iter(_expanded(bins, numeric) if numeric else [])
    return [levels.edges if levels else next(given) for levels in kinds]


def _expanded(bins: BinsLike, variables: list[Name]) -> list[int | np.ndarray]:
    if isinstance(bins, Mapping):
        given = {find_name(name, variables, "variable"): value for name, value in bins.items()}
        if missing := [name for name in variables if name not in given]:
            raise ValueError(f"bins has no entry for {missing}.")
        bins = [given[name] for name in variables]
    elif not np.iterable(bins) or np.ndim(next(iter(bins), 0)) == 0:
        bins = [bins] * len(variables)
    if len(bins := list(bins)) != len(variables):
        raise ValueError(f"Got {len(bins)} lists of edges for {len(variables)} variables.")
    return [_checked(value, name) for value, name in zip(bins, variables, strict=True)]


def _checked(bins: BinsLike, variable: Name) -> int | np.ndarray:
    if bins is None or isinstance(bins, Integral) or np.isscalar(bins):
        return check_count("bins", bins, most=MOST_BINS)
    edges = as_numbers("bins", bins)
    if edges.ndim != 1 or len(edges) < 2 or not np.isfinite(edges).all():
        raise ValueError(f"Variable {variable!r} needs two or more finite edges, got {bins}.")
    if (np.diff(edges) < 0).any():
        raise ValueError(f"The edges of variable {variable!r} must not fall, got {bins}.")
    return edges


def last_values(edges: np.ndarray) -> np.ndarray:
    """The largest value that each bin but the last holds.

    Bins are closed on the left. A bin of zero width holds its own point, and the bin that
    reaches the last edge holds that edge.
    """
    lower, upper = edges[:-2], edges[1:-1]
    return np.where(lower == upper, upper, just_under(upper))


@program()
def _bin_numbers(limits: jax.Array, values: jax.Array) -> Values:
    return count_before(limits, values, inclusive=False)


def count_in(edges: np.ndarray, column: Column, n: int) -> Values:
    """The counts (n, s) of n units, with values outside the edges in the end bins."""
    limits, size = last_values(edges), chunk_rows(len(column.values), _BYTES_PER_VALUE)
    bins = map_rows(
        lambda rows: _bin_numbers(limits, take_rows(column.values, rows, size)),
        len(column.values),
        size,
    )
    return tally(column, bins, n, len(edges) - 1)


@portable("n", "s")
def tally(column: Column, bins: Values, n: int, s: int) -> Values:
    places = column.units.astype(np.int64)
    places *= s
    places += bins
    return sum_by_group(column.weights, places, n * s).reshape(n, s)
