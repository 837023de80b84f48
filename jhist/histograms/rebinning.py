"""Moving a table's mass to other edges."""

import numpy as np

from jhist._device.primitives import Values, namespace
from jhist._device.programs import portable
from jhist._tables.frames import Name
from jhist.histograms import cells, validation
from jhist.histograms.cells import Bins
from jhist.histograms.levels import Kinds
from jhist.histograms.readers.binning import BinsLike, by_variable, last_values
from jhist.histograms.store import Store

_SLIVER = 1e-12  # the most mass that a spread bin has between two neighbouring floats


def rebinned(store: Store, edges: BinsLike, variables: list[Name], kinds: Kinds) -> Store:
    """On shared edges. Unordered categories keep theirs."""
    categories = [levels if levels and not levels.ordered else None for levels in kinds]
    chosen = []
    for bins, variable, low, high, has_mass in zip(
        by_variable(edges, variables, categories),
        variables,
        *store.support(),
        store.seen(),
        strict=True,
    ):
        row = np.linspace(low, high, bins + 1) if isinstance(bins, int) else bins
        if has_mass and (row[0] > low or row[-1] < high):
            raise ValueError(
                f"Variable {variable!r} has mass from {low} to {high}, outside the new "
                f"edges ({row[0]} to {row[-1]}). Widen them."
            )
        chosen.append(row)
    grid = np.asarray(cells.stack_edges([*chosen]))
    validation.check_size(store.n, store.p, grid.shape[1])
    below = store.evaluate(cells.cdf, np.array([last_values(row) for row in grid]))
    counts = store.counts.resident
    return Store(Bins(grid, weights_between(below, grid, counts), counts), store.presence())


@portable()
def weights_between(below: Values, grid: Values, counts: Values) -> Values:
    """Weights on a grid, from each cell's mass up to the `last_values` of its bins."""
    xp = namespace(below)
    masses = xp.maximum(xp.diff(below, prepend=0.0, append=1.0), 0)
    # A bin of zero width takes point masses only.
    masses = xp.where((xp.diff(grid) == 0) & (masses < _SLIVER), 0, masses)
    return masses * counts[..., None]
