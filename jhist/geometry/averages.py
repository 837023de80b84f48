"""Wasserstein barycentres of groups of histograms."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from jhist._device.chunks import bucket, pad_rows, portable_length, slices, take_rows
from jhist._device.devices import on_cpu
from jhist._device.memory import working_bytes
from jhist._device.primitives import Values
from jhist._device.programs import portable
from jhist._device.sharding import gather
from jhist._device.threads import run_all
from jhist._device.transfer import fetch
from jhist.geometry.groups import Groups, group_weights, listed_groups
from jhist.geometry.lines import EXACT_BINS, MOST_LINES, mean_lines
from jhist.geometry.shares import pooled_shares
from jhist.histograms import Cell, Histograms
from jhist.histograms.cells import pad_bins
from jhist.histograms.store import cells_of

THINNED_BINS = 1_024
"""The bins that an average of more than `EXACT_BINS` is handed out with."""

_BYTES_PER_KNOT = 64  # of the arrays that are live during the sort
_MOST_HOST_KNOTS = 2**26  # about 4 GB of them


class Averages(NamedTuple):
    """For each group and variable (k, p): a cell, and its mean and variance before any thinning."""

    cells: list[Cell]
    means: np.ndarray
    variances: np.ndarray

    def table(self, like: Histograms) -> Histograms:
        edges, masses = _stacked(self.cells, like.shape[1])
        return like.with_units(edges, masses, None).replaced(sizing=False)


def _stacked(found: list[Cell], p: int, s: int | None = None) -> tuple[np.ndarray, np.ndarray]:
    s = s or max(len(cell.masses) for cell in found)
    edges = np.array([pad_bins(cell.edges, s + 1, "edge") for cell in found])
    masses = np.array([pad_bins(cell.masses, s, "constant") for cell in found])
    return edges.reshape(-1, p, s + 1), masses.reshape(-1, p, s)


def _most_cells(h: Histograms) -> tuple[int, int]:
    """How many cells one launch should sort, and how many it can."""
    usual = max(working_bytes() // (_BYTES_PER_KNOT * (h.n_bins + 1)), 2)
    return usual, max(_MOST_HOST_KNOTS // (h.n_bins + 1), 2) if on_cpu() else usual


def _jobs(sizes: np.ndarray, p: int, most_cells: int) -> Iterator[tuple[slice, slice]]:
    """Runs of groups and of variables that fill a launch. A large group goes alone."""
    ends, first = np.cumsum(sizes), 0
    while first < len(sizes):
        before = ends[first] - sizes[first]
        fitting = int(np.searchsorted(ends, before + most_cells, side="right"))
        last = min(max(fitting, first + 1), first + MOST_LINES)
        together = min(most_cells // (ends[last - 1] - before), MOST_LINES // (last - first))
        for variables in slices(p, int(max(together, 1))):
            yield slice(first, last), variables
        first = last


def _average(h: Histograms, groups: Groups, weights: Values | None, thinned_bins: int) -> Averages:
    """For groups that each fit in one launch, none of them empty."""
    (k, p), ends = (len(groups.sizes), h.shape[1]), groups.ends
    found: dict[int, Cell] = {}
    means, variances = np.zeros((2, k, p))
    most_cells = _most_cells(h)[0]

    def work(job: tuple[slice, slice]) -> None:
        some, variables = job
        sizes, stop = groups.sizes[some], int(ends[some.stop - 1])
        count = int(sizes.sum())
        # Padding is not free where cells have very many bins.
        room = max(bucket(count, least=1), most_cells // (variables.stop - variables.start))
        length = min(portable_length(count), room)
        members = take_rows(groups.members, slice(stop - count, stop), length)
        own = (
            np.ones((len(members), 1))
            if weights is None
            else _of_cells(weights, members, variables)
        )
        padded = sizes if on_cpu() else pad_rows(sizes, bucket(len(sizes), least=4), fill=0)
        lines = mean_lines(h.store.select(members, variables), own, padded, thinned_bins)
        numbers = np.arange(k * p).reshape(k, p)[job].ravel()
        lengths, *moments = (np.asarray(a)[: len(numbers)] for a in fetch(lines[1:]))
        means.flat[numbers], variances.flat[numbers] = moments
        if thinned_bins:
            total = int(lengths.sum())
            points = fetch(take_rows(lines.points, slice(total), portable_length(total)))
            for number, line in zip(numbers, np.split(points, np.cumsum(lengths)), strict=False):
                found[int(number)] = _as_cell(np.asarray(line))

    run_all(work, list(_jobs(groups.sizes, p, most_cells)), "barycentres")
    return Averages([found[number] for number in sorted(found)], means, variances)


def _of_cells(weights: Values, members: Values, variables: slice) -> Values:
    return cells_of(weights, members, variables if weights.shape[1] > 1 else slice(None))


@portable()
def _cell_weights(weights: Values | None, present: Values | None) -> Values:
    by_unit = 1.0 if weights is None else weights[:, None]
    return by_unit * (1.0 if present is None else present)  # type: ignore[return-value]


@portable()
def _column(weights: Values, j: int) -> Values:
    return weights[:, j % weights.shape[1]]


def _as_cell(points: np.ndarray) -> Cell:
    # A running sum that is added up in blocks can fall by a rounding.
    levels, edges = np.maximum.accumulate(points).T
    return Cell(edges, np.diff(levels))


def averages(
    h: Histograms,
    groups: Groups,
    weights: Values | None = None,
    *,
    thinned_bins: int = THINNED_BINS,
    shared: bool = False,
) -> Averages:
    """Each group's Wasserstein barycentre, of the cells that it has. Categories are pooled.

    With `thinned_bins` of 0 only the moments are wanted.
    """
    present = h.store.present and h.store.present.resident
    if gather(np.array(present is not None), shared).any():
        present = h.store.presence()
    if weights is not None or present is not None:
        weights = _cell_weights(weights, present)
    found = _of_numbers(h, groups, weights, thinned_bins, shared)
    if not thinned_bins:
        return found
    p = h.shape[1]
    for j in np.flatnonzero(h.category_counts).tolist():
        own = None if weights is None else _column(weights, j)
        shares = pooled_shares(h, j, groups, own, shared).shares
        found.cells[j::p] = [Cell(np.arange(len(row) + 1.0), row) for row in shares]
    if present is not None:
        totals = gather(group_weights(groups, weights), shared).sum(axis=0).ravel()
        for i in np.flatnonzero(totals == 0).tolist():
            found.cells[i] = found.cells[i]._replace(masses=0 * found.cells[i].masses)
    return found


def _of_numbers(
    h: Histograms, groups: Groups, weights: Values | None, thinned_bins: int, shared: bool
) -> Averages:
    """A group that is too large for one launch is the average of the averages of its pieces.

    So is one that is `shared` with other processes, or whose units differ much in their bins.
    """
    parts = [(h, groups, weights)] if len(h.store.parts) == 1 else [*_by_part(h, groups, weights)]
    if not shared and len(parts) == 1 and groups.sizes.max() <= _most_cells(parts[0][0])[1]:
        return _average(*parts[0], thinned_bins)
    found: list[Cell] = []
    p, owners = h.shape[1], []
    totals: list[Values] = [np.zeros((0, p))]
    for part, own, own_weights in parts:
        most = _most_cells(part)[1]
        cuts = [(j, piece) for j, size in enumerate(own.sizes) for piece in slices(size, most)]
        if cuts:
            pieces = Groups(own.members, np.array([cut.stop - cut.start for _, cut in cuts]))
            found += _average(part, pieces, own_weights, EXACT_BINS).cells
            owners += [j for j, _ in cuts]
            totals.append(group_weights(pieces, own_weights).reshape(len(cuts), -1) * np.ones(p))
    every = _of_all_processes(found, p, np.array(owners, int), np.concatenate(totals), shared)
    merged = listed_groups([np.flatnonzero(every[1] == j) for j in range(len(groups.sizes))])
    return _average(every[0], merged, every[2], thinned_bins)


def _by_part(
    h: Histograms, groups: Groups, weights: Values | None
) -> Iterator[tuple[Histograms, Groups, Values | None]]:
    """The units of each width, as a table of their own with its groups and weights."""
    members = np.concatenate(groups.split())
    labels = np.arange(len(groups.sizes)).repeat(groups.sizes)
    for _, positions, _ in h.store.split(members):
        units = members[positions]
        sizes = np.bincount(labels[positions], minlength=len(groups.sizes))
        own = Groups(np.arange(len(units)), sizes)
        yield h[units], own, None if weights is None else take_rows(weights, units)


def _of_all_processes(
    found: list[Cell], p: int, owners: np.ndarray, totals: np.ndarray, shared: bool
) -> tuple[Histograms, np.ndarray, np.ndarray]:
    """Every process's pieces, with their groups and weights. Padding is in group -1."""
    own_shape = np.array([len(owners), max((len(cell.masses) for cell in found), default=1)])
    count, s = (int(sizes.max()) for sizes in gather(own_shape, shared).T)
    blanks = [Cell(np.zeros(2), np.ones(1))] * (count * p - len(found))
    padded = pad_rows(owners, count, fill=-1), pad_rows(totals, count, fill=0)
    edges, masses, owners, totals = map(
        np.concatenate, gather((*_stacked(found + blanks, p, s), *padded), shared)
    )
    return Histograms(edges, masses), owners, totals
