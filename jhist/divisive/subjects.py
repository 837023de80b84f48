"""What a monothetic tree may ask about, and each unit's values of that."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from jhist._device.primitives import Values, namespace
from jhist._device.programs import portable
from jhist._tables.checks import check_number, distinct_values
from jhist.geometry.shares import shares_of
from jhist.histograms import Histograms, cells

_ROUNDING = 4 * np.finfo(float).eps  # of a mean, relative to its size and its cell's deviation
_MOST_QUANTILES = 100


class Subject(NamedTuple):
    """A "value", "mean", "std", "quantile" at a `level`, or "share" of the category so numbered."""

    variable: int
    statistic: str
    level: float = 0


def subjects_for(table: Histograms | Values, double: bool, quantiles: ArrayLike) -> list[Subject]:
    """In the order that settles ties."""
    levels = distinct_values("quantiles", quantiles) if np.size(quantiles) else []
    levels = [check_number("Each of quantiles", level, 0, 1) for level in levels]
    if len(levels) > _MOST_QUANTILES:
        raise ValueError(f"quantiles lists at most {_MOST_QUANTILES} levels, got {len(levels)}.")
    if not isinstance(table, Histograms):
        return [Subject(j, "value") for j in range(table.shape[1])]
    counts = table.category_counts.tolist()
    asked = [("mean", 0.0), *[("std", 0.0)] * double, *(("quantile", level) for level in levels)]
    numeric = [Subject(j, *one) for one in asked for j, count in enumerate(counts) if not count]
    return numeric + [
        Subject(j, "share", i) for j, count in enumerate(counts) for i in range(count)
    ]


class Columns(NamedTuple):
    """Each subject's `values` (c, n). For histograms, also the `sizes` (p, n) of their `owners`."""

    values: Values
    sizes: Values | None
    owners: Values

    def noise(self, column: Values, units: Values) -> Values:
        """How much of some units' values may be rounding."""
        own = abs(self.values[column][units])
        if self.sizes is None:
            return _ROUNDING * own
        return _ROUNDING * namespace(own).maximum(self.sizes[self.owners[column]][units], own)


def columns_of(
    table: Histograms | Values, subjects: list[Subject], length: int | None = None
) -> Columns:
    """For units padded to `length`."""
    owners, length = np.array([one.variable for one in subjects], int), length or len(table)
    if not isinstance(table, Histograms):
        return _columns([table], None, owners, owners, length)
    store, p = table.store, table.shape[1]
    levels = sorted({one.level for one in subjects if one.statistic == "quantile"})
    shared_out = sorted({one.variable for one in subjects if one.statistic == "share"})
    blocks = [store.means.resident, _roots(store.variances.resident)]
    blocks += [store.evaluate(cells.quantile, np.tile(levels, (p, 1)))] if levels else []
    blocks += [shares_of(table, j) for j in shared_out]
    # Where each subject is among the blocks' columns, side by side.
    counts = table.category_counts[shared_out]
    firsts = dict(zip(shared_out, p * (2 + len(levels)) + np.cumsum(counts) - counts, strict=True))

    def place(j: int, statistic: str, level: float) -> int:
        if statistic == "quantile":
            return 2 * p + j * len(levels) + levels.index(level)
        return int(firsts[j] + level) if statistic == "share" else j + p * (statistic == "std")

    return _columns(
        blocks, blocks[:2], np.array([place(*one) for one in subjects], int), owners, length
    )


@portable()
def _roots(variances: Values) -> Values:
    return namespace(variances).sqrt(variances)


@portable("length")
def _columns(
    blocks: list[Values], moments: list[Values] | None, places: Values, owners: Values, length: int
) -> Columns:
    xp, n = namespace(*blocks), len(blocks[0])
    padding = [(0, 0), (0, length - n)]
    values = xp.pad(xp.vstack([block.reshape(n, -1).T for block in blocks])[places], padding)
    sizes = None if moments is None else xp.pad((xp.abs(moments[0]) + moments[1]).T.copy(), padding)
    return Columns(values, sizes, owners)
