"""Completing a table: a missing cell is taken from the nearest unit that has it."""

from dataclasses import dataclass

import numpy as np

from jhist._device.chunks import chunk_rows, evenly_spaced, map_rows, take_rows
from jhist._device.primitives import Values, each, namespace
from jhist._device.programs import portable
from jhist._device.transfer import fetch
from jhist.histograms import Histograms
from jhist.histograms.cells import Bins, pad_bins
from jhist.histograms.container import in_common
from jhist.histograms.legendre import USUAL_TERMS, project, widths_of
from jhist.histograms.ragged import by_parts
from jhist.histograms.store import Index, Store
from jhist.metrics.scaling import variable_spreads

_LOOKED_AT, _MOST_DONORS, _FEW_DONORS = 4096, 256, 16
_FARTHEST = 1e6  # spreads; the squares of more would swamp all other variables
_BYTES_PER_PAIR = 32


@dataclass(frozen=True)
class Donors:
    """A few units of a `table`. Nearness is in coordinates, with the variables scaled."""

    table: Histograms

    @staticmethod
    def of(h: Histograms, weights: np.ndarray | None = None) -> "Donors":
        """The fullest units that have weight, and some that have what those lack."""
        usable = np.arange(len(h)) if weights is None else np.flatnonzero(weights)
        if len(h.store.parts) > 1:
            # A unit of very many bins would widen all that it gives to.
            narrow = next(h.store.split(slice(None)))[1]
            usable = np.intersect1d(usable, narrow) if np.isin(usable, narrow).any() else usable
        some = usable[evenly_spaced(len(usable), _LOOKED_AT)]
        gaps = h[some].missing.sum(axis=1)
        fullest = some[gaps <= np.sort(gaps)[min(_MOST_DONORS, len(some) // 2)]]
        chosen = fullest[evenly_spaced(len(fullest), _MOST_DONORS)]
        for j in np.flatnonzero((~h[chosen].missing).sum(axis=0) < min(_FEW_DONORS, len(chosen))):
            having = np.flatnonzero(~h.missing[:, j])
            chosen = np.union1d(chosen, having[evenly_spaced(len(having), _FEW_DONORS)])
        return Donors(h[chosen])

    def completed(self, h: Histograms) -> Histograms:
        """The same for a unit whatever table it comes in."""
        if h.store.present is None:
            return h
        table, h = in_common([self.table, h])
        widths = widths_of(table, USUAL_TERMS)
        theirs = np.asarray(fetch(project(table, USUAL_TERMS).coordinates))
        standard = np.nanmedian(theirs, axis=0), np.repeat(variable_spreads([self.table]), widths)
        constants = theirs, ~table.missing, *standard, np.repeat(1 / widths, widths)
        x = project(h, USUAL_TERMS).coordinates
        size = chunk_rows(len(h), _BYTES_PER_PAIR * len(table))
        nearest = map_rows(
            lambda rows: _nearest(take_rows(x, rows, size), *constants), len(h), size
        )

        def fill(stores: list[Store], rows: Index) -> Store:
            own, given = stores[0].bins, table.store.bins
            shared = own.edges.ndim == 2 and np.array_equal(*fetch((own.edges, given.edges)))
            return Store(
                _filled(own, stores[0].presence(), given, take_rows(nearest, rows), shared)
            )

        return h.replaced(store=by_parts([h.store], fill), sizing=h.record_counts or False)


@portable()
def _nearest(
    x: Values, theirs: Values, present: Values, centre: Values, unit: Values, shares: Values
) -> Values:
    """For each row and variable, the donor that has it and is nearest on those they share."""
    xp = namespace(x)
    a, b = (xp.nan_to_num((own - centre) / unit).clip(-_FARTHEST, _FARTHEST) for own in (x, theirs))
    in_a, in_b = (1.0 * ~xp.isnan(own) for own in (x, theirs))
    common = (in_a * shares) @ in_b.T
    squares = (a * a) @ in_b.T + in_a @ (b * b).T - 2 * a @ b.T
    # With nothing in common, the donor nearest the median unit is the best guess.
    squares = xp.where(common > 0, squares / common, _FARTHEST + (b * b).sum(axis=1))
    return each(lambda has: xp.where(has, squares, np.inf).argmin(axis=1), present.T).T


@portable("shared")
def _filled(own: Bins, present: Values, given: Bins, nearest: Values, shared: bool) -> Bins:
    xp, s = namespace(*own), max(own.weights.shape[-1], given.weights.shape[-1])
    cells, here = (nearest, xp.arange(present.shape[1])), present[..., None]
    edges = own.edges
    if not shared:
        theirs = pad_bins(
            given.edges if given.edges.ndim == 2 else given.edges[cells], s + 1, "edge"
        )
        edges = xp.where(here, pad_bins(edges, s + 1, "edge"), theirs)
    mine, theirs = (pad_bins(w, s, "constant") for w in (own.weights, given.weights[cells]))
    return Bins(
        edges, xp.where(here, mine, theirs), xp.where(present, own.counts, given.counts[cells])
    )


def completed(h: Histograms, weights: np.ndarray | None = None) -> Histograms:
    """From its own units."""
    if h.store.present is None:
        return h
    h.require_every_variable()
    return Donors.of(h, weights).completed(h)
