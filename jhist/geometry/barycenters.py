"""The centre of a set of histograms, under any measure."""

import dataclasses
from typing import Any

import numpy as np

from jhist._runtime.checks import check_weights
from jhist._runtime.frames import in_order_of
from jhist._runtime.tiling import bucket, pad_rows, run_all, slices
from jhist.geometry.averages import groups_of, plain_averages, wasserstein_means
from jhist.histograms import Histograms
from jhist.metrics.base import Layout
from jhist.metrics.comparison import Comparison, as_histograms, is_euclidean
from jhist.metrics.names import MetricLike

_GRID_EDGES = 129
_MEMBERS = 1024
_MEDOID_CANDIDATES = 4096


def barycenter(
    h: Any,
    metric: MetricLike = "wasserstein",
    *,
    weights: Any = None,
    labels: Any = None,
    order: float | None = None,
    variable_weights: Any = None,
) -> Histograms:
    """The histograms that minimise Σ weights · d(unit, centre)², as a table of one unit.

    With `labels`, one unit for each label in sorted order; the label -1 is left out. Under the
    Wasserstein distance the centre is exact. Under other measures it comes from gradient
    descent, and is never worse than the medoid or the plain average.
    """
    h = as_histograms(h)
    weights = check_weights("weights", in_order_of(h.units, weights), len(h))
    labels = np.zeros(len(h), int) if labels is None else np.asarray(in_order_of(h.units, labels))
    if labels.shape != (len(h),):
        raise ValueError(f"labels must hold {len(h)} entries, got shape {labels.shape}.")
    if (missing := (labels != labels) | np.equal(labels.astype(object), np.array(None))).any():
        raise ValueError(f"Unit {h.units[missing.argmax()]} has no label. Leave such units out.")
    names, codes = np.unique(labels, return_inverse=True)
    used = np.array([name != -1 for name in names.tolist()])
    weightless = used & (np.bincount(codes, weights) == 0)
    if weightless.any() or not used.any():
        raise ValueError(f"There is no weight to average under label {names[weightless.argmax()]}.")
    groups = groups_of(np.where(used[codes] & (weights > 0), codes, -1))
    found = centres(h, groups, weights, Comparison.of([h], metric, order, variable_weights))
    variables = h.variables if h.named else None
    return Histograms(found.edges, found.weights, names[used], variables, backend=h.backend)


def centres(
    h: Histograms, groups: list[np.ndarray], weights: np.ndarray, comparison: Comparison
) -> Histograms:
    """The barycentre of each group of unit numbers."""
    if is_euclidean(comparison.measure):
        return wasserstein_means(h, groups, weights).centres
    averages = plain_averages(h, groups, weights)
    medoids = h[[_medoid(comparison, h, g, weights, averages[i]) for i, g in enumerate(groups)]]
    starts = [averages, medoids, wasserstein_means(h, groups, weights).centres]
    guesses = [averages, medoids, _descend(comparison, h, groups, weights, starts)]
    winners = []
    for i, members in enumerate(groups):
        rivals = Histograms.concat([guess[i] for guess in guesses])
        winners.append(
            guesses[_costs(comparison, rivals, h[members], weights[members]).argmin()][i]
        )
    joined = Histograms.concat(winners)
    return Histograms(
        joined.edges, joined.weights, None, h.variables if h.named else None, backend=h.backend
    )


def _costs(
    comparison: Comparison, candidates: Histograms, members: Histograms, weights: np.ndarray
) -> np.ndarray:
    """Σ weights · d(member, candidate)² for each candidate."""
    costs = np.zeros(len(candidates))

    def add(rows: slice, columns: slice, tile: Any) -> None:
        costs[rows] += (
            np.asarray(tile)[: len(costs[rows]), : len(weights[columns])] @ weights[columns]
        )

    comparison.for_tables(candidates, members).sweep(candidates, members, add, "squared")
    return np.where(np.isnan(costs), np.inf, costs)


def _medoid(
    comparison: Comparison,
    h: Histograms,
    members: np.ndarray,
    weights: np.ndarray,
    average: Histograms,
) -> int:
    candidates = members
    if len(members) > _MEDOID_CANDIDATES:
        # All pairs would cost the square of the size: try those nearest the average.
        candidates = members[np.argsort(_costs(comparison, h[members], average, np.ones(1)))[:256]]
    return int(candidates[_costs(comparison, h[candidates], h[members], weights[members]).argmin()])


def _grid(h: Histograms) -> list[np.ndarray]:
    """Edges for the centre: all the table's own, or an even choice among them."""
    if h.shared_edges:
        return list(h.edges)
    grids = []
    for j in range(h.shape[1]):
        edges = h.edges[:, j]
        distinct = np.unique(edges)
        if len(distinct) > _GRID_EDGES:
            distinct = distinct[np.linspace(0, len(distinct) - 1, _GRID_EDGES).astype(int)]
        holds_point = (np.diff(edges) == 0) & (h.weights[:, j] > 0)
        points = edges[:, 1:][holds_point]
        grids.append(np.sort(np.append(distinct, np.intersect1d(distinct, points))))
    return grids


def _descend(
    comparison: Comparison,
    h: Histograms,
    groups: list[np.ndarray],
    weights: np.ndarray,
    guesses: list[Histograms],
) -> Histograms:
    from jhist.geometry.descent import centre_masses_program

    grid, rng = _grid(h), np.random.default_rng(0)
    size = bucket(min(max(map(len, groups)), _MEMBERS))
    members, shares = [], []
    for group in groups:
        share = weights[group] / weights[group].sum()
        if len(group) > size:
            group, share = rng.choice(group, size, p=share), np.full(size, 1 / size)
        members.append(pad_rows(group, size))
        shares.append(pad_rows(share, size, fill=0))
    starts = np.stack([_on_grid(guess, grid).masses for guess in guesses], axis=1)
    table = _on_grid(h[np.concatenate(members)], grid)
    masses = table.masses.reshape(len(groups), size, *table.weights.shape[1:])
    measure = dataclasses.replace(comparison.measure, layout=Layout(shared_edges=True))
    edges, batch = table.edges - comparison.origin[:, None], min(len(groups), 4)

    def descend(part: slice) -> np.ndarray:
        arrays = (pad_rows(a[part], batch) for a in (masses, np.array(shares), starts))
        found = centre_masses_program(
            edges, *arrays, comparison.scales, comparison.weights, measure
        )
        return np.asarray(found)[: part.stop - part.start]

    found = np.concatenate(run_all(descend, slices(len(groups), batch), "barycentres"))
    return Histograms(table.edges, found, None, h.variables if h.named else None)


def _on_grid(h: Histograms, grid: list[np.ndarray]) -> Histograms:
    # Clipped, because an average's edges can stray past the table's by rounding.
    low, high = np.array([edges[[0, -1]] for edges in grid]).T[..., None]
    return h.with_bins(np.clip(h.edges, low, high), h.weights).rebin(grid)
