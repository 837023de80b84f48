"""The last steps of trimmed k-means on histograms, under exact Wasserstein distances."""

import dataclasses
from typing import NamedTuple

import jax
import numpy as np
from jax import Array
from jax.sharding import Mesh
from jax.sharding import PartitionSpec as P

from jhist._device.chunks import pad_rows, padded_length, slices, take_rows
from jhist._device.devices import AXIS, current_mesh
from jhist._device.primitives import Values, namespace, sum_by_group
from jhist._device.programs import portable, program
from jhist._device.sharding import from_parts, gather, local_part, spread
from jhist.geometry.averages import averages
from jhist.geometry.distances import Centres, Nearest
from jhist.geometry.groups import groups_of
from jhist.geometry.inertia import inertia_about
from jhist.histograms import Histograms
from jhist.trimmed.concentration import Assignment, Ranking
from jhist.trimmed.fit import Fit, by_size
from jhist.trimmed.search.data import Data
from jhist.trimmed.search.solver import Settings
from jhist.trimmed.threshold import keep

# A step on a table this large costs as much as the whole search. Once it moves fewer than this
# share of the units, another would move the centres by far less than their standard errors.
_LARGE_TABLE, _SETTLED_SHARE = 50_000, 0.002


class ExactFit(NamedTuple):
    """`labels` follow the exact distances to the `centres`, under the variables' `weights`."""

    fit: Fit
    labels: Values
    centres: Histograms
    weights: np.ndarray


def adaptive_weights(inertia: np.ndarray, rounding: np.ndarray | float = 0.0) -> np.ndarray:
    """From each variable's inertia, of which up to `rounding` is not real."""
    if (constant := inertia <= rounding).any():
        raise ValueError(
            f"Variable {constant.argmax()} does not vary within the clusters, so its adaptive "
            "weight would be infinite. Leave it out, or pass adaptive=False."
        )
    return np.exp(np.log(inertia).mean()) / inertia


def settled(
    h: Histograms,
    data: Data,
    fit: Fit,
    labels: Values,
    weights: np.ndarray,
    whole: Histograms | None,
    settings: Settings,
) -> ExactFit:
    """Alternate barycentres and nearest centres, from a fit to the `data` of their coordinates.

    Given the table with no cell missing, as `whole`, each step also weighs the variables anew.
    """
    shared, n_kept, inertia = data.shared, fit.sizes.sum() / data.weight_unit, np.inf
    tolerated = _SETTLED_SHARE * data.n if data.n >= _LARGE_TABLE else 0
    members, live, k = labels, int(np.count_nonzero(fit.sizes)), len(fit.sizes)
    own: Values | None = data.row_weights
    for _ in range(settings.max_iter):
        groups = groups_of(members, live)
        found = averages(h, groups, pulls := data.pulls(own), shared=shared)
        centres = found.table(h)
        if whole is not None:
            found = found if whole is h else averages(whole, groups, pulls, shared=shared)
            weights = adaptive_weights(
                inertia_about(found, whole, groups, pulls, shared).sum(axis=0)
            )
        nearest = Centres(centres).nearest(h, weights).under(data.cases.precisions)
        ranking = _as_ranking(nearest, fit.score_unit)
        kept, own = _kept(ranking.score, data, n_kept, fit.weakest_kept)
        moves, scores = gather(_changes(labels, ranking, kept, own), shared)
        before, inertia = inertia, -float(scores.sum())
        assignment = Assignment(ranking, kept, np.array(-inertia), own)
        order, counted, (labels, _) = by_size(data, assignment, np.zeros(k, bool), k)
        fit = dataclasses.replace(
            fit,
            clusters=fit.clusters.chosen(order),
            sizes=np.asarray(counted.sizes),
            weakest_kept=float(counted.weakest_kept),
            weakest_best=float(counted.weakest_kept),
            n_iter=fit.n_iter + 1,
        )
        converged = moves.sum() <= tolerated or before - inertia <= settings.tol * inertia
        members, live = labels, int(np.count_nonzero(fit.sizes))
        if live < k and inertia < before and fit.weakest_kept < 0:
            # The farthest unit that is kept founds a cluster, unless that would empty its own.
            moved, left = _with_founders(labels, ranking.score, fit.weakest_kept, live)
            if gather(left, shared).sum(axis=0).all():
                members, live, converged = moved, live + 1, False
        if converged:
            break
    fit = dataclasses.replace(
        fit, total_score=-inertia * data.weight_unit, converged=fit.converged and bool(converged)
    )
    ordered = centres[order[fit.sizes > 0]]
    return ExactFit(fit, labels, ordered.replaced(units=np.arange(len(ordered))), weights)


@portable("live")
def _with_founders(
    labels: Values, scores: Values, least: float, live: int
) -> tuple[Values, Values]:
    """Labels with the weakest kept units in a cluster of their own, and the clusters' sizes."""
    moved = namespace(labels).where((labels >= 0) & (scores <= least), live, labels)
    return moved, sum_by_group(None, moved + 1, live + 2)[1:]


@portable()
def _as_ranking(nearest: Nearest, score_unit: float) -> Ranking:
    scores = -nearest.squares / score_unit
    return Ranking(nearest.labels, scores, nearest.labels, scores, scores)


def _kept(scores: Values, data: Data, n_kept: float, guess: float) -> tuple[Values, Values | None]:
    """Which of this process's units are among the best of all processes', and their weights."""
    mesh, n, numbers = current_mesh(), len(scores), (float(n_kept), data.n, guess)
    lanes = len(mesh.local_devices) if data.shared else 1
    length = padded_length(-(-int(data.sizes.max()) // lanes))
    weights = None if data.weights is None else pad_rows(data.weights.values, lanes * length, 0)
    padded = pad_rows(scores, lanes * length, fill=-np.inf), weights

    def in_lanes(array: Values) -> Array:
        return from_parts([take_rows(array, rows) for rows in slices(len(array), length)], P(AXIS))

    if data.shared:
        found = jax.tree.map(local_part, _best_of(jax.tree.map(in_lanes, padded), numbers, mesh))
    else:
        found = _best_of(padded, numbers, None)
    return jax.tree.map(lambda array: take_rows(array, slice(n)), found)


type _Rows = tuple[Array, Array | None]


@program("mesh", many_ops=True)
def _best_of(rows: _Rows, numbers: tuple[Array, Array, Array], mesh: Mesh | None) -> _Rows:
    def kernel(rows: _Rows, numbers: tuple[Array, Array, Array]) -> _Rows:
        found = keep(*rows, *numbers, None if mesh is None else AXIS)
        return found.mask, found.weights

    if mesh is not None:
        kernel = spread(kernel, mesh, (P(AXIS), P()), P(AXIS))
    return kernel(rows, numbers)


@portable()
def _changes(
    labels: Values, ranking: Ranking, kept: Values, weights: Values | None
) -> tuple[Values, Values]:
    """How many units have moved, and the total score of those kept."""
    xp = namespace(kept)
    moved, scores = labels != xp.where(kept, ranking.label, -1), xp.where(kept, ranking.score, 0)
    return moved.sum(), (scores if weights is None else scores * weights).sum()
