"""Moving a table's mass to other edges."""

import numpy as np

from jhist._device.primitives import Values, namespace
from jhist._device.programs import portable
from jhist._device.transfer import fetch
from jhist._tables.frames import Name
from jhist.histograms import cells, validation
from jhist.histograms.readers.binning import BinsLike, by_variable, last_values
from jhist.histograms.store import Store

_SLIVER = 1e-12  # the most mass that a spread bin has between two neighbouring floats


def rebinned(store: Store, edges: BinsLike, variables: list[Name]) -> tuple[np.ndarray, Values]:
    """Shared edges, and the weights on them."""
    ends = store.evaluate(cells.quantile, np.tile([0.0, 1.0], (store.p, 1)))
    chosen = []
    for bins, variable, low, high in zip(
        by_variable(edges, variables), variables, *fetch(_support(ends)), strict=True
    ):
        row = np.linspace(low, high, bins + 1) if isinstance(bins, int) else bins
        if row[0] > low or row[-1] < high:
            raise ValueError(
                f"Variable {variable!r} has mass from {low} to {high}, outside the new "
                f"edges ({row[0]} to {row[-1]}). Widen them."
            )
        chosen.append(row)
    grid = np.asarray(cells.stack_edges([*chosen]))
    validation.check_size(store.n, store.p, grid.shape[1])
    below = store.evaluate(cells.cdf, np.array([last_values(row) for row in grid]))
    return grid, weights_between(below, grid, store.counts.resident)


@portable()
def _support(ends: Values) -> tuple[Values, Values]:
    return ends[..., 0].min(axis=0), ends[..., 1].max(axis=0)


@portable()
def weights_between(below: Values, grid: Values, counts: Values) -> Values:
    """Weights on a grid, from each cell's mass up to the `last_values` of its bins."""
    xp = namespace(below)
    masses = xp.maximum(xp.diff(below, prepend=0.0, append=1.0), 0)
    # A bin of zero width takes point masses only.
    masses = xp.where((xp.diff(grid) == 0) & (masses < _SLIVER), 0, masses)
    return masses * counts[..., None]
