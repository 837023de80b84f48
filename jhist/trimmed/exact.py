"""The last steps of trimmed k-means on histograms, under exact Wasserstein distances."""

import dataclasses
from typing import NamedTuple

import numpy as np
from jax import Array
from jax.sharding import Mesh
from jax.sharding import PartitionSpec as P

from jhist._device.chunks import pad_rows, padded_length, take_rows
from jhist._device.devices import AXIS, current_mesh
from jhist._device.primitives import Values, namespace, pick, sum_by_group
from jhist._device.programs import portable, program
from jhist._device.sharding import from_parts, gather, local_part, spread
from jhist.geometry.averages import averages
from jhist.geometry.distances import Centres, Nearest
from jhist.geometry.groups import groups_of
from jhist.geometry.inertia import inertia_about
from jhist.histograms import Histograms
from jhist.trimmed.concentration import Ranking
from jhist.trimmed.fit import Fit, tally
from jhist.trimmed.parameters import Gaussians
from jhist.trimmed.search.solver import Settings
from jhist.trimmed.threshold import keep_best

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
    fit: Fit,
    labels: Values,
    weights: np.ndarray,
    adaptive: bool,
    settings: Settings,
    shared: bool,
) -> ExactFit:
    """Alternate barycentres and nearest centres, from a fit in coordinates.

    If `adaptive`, each step also weighs the variables anew.
    """
    sizes, n_kept, inertia = gather(np.array(len(h)), shared), int(fit.sizes.sum()), np.inf
    tolerated = _SETTLED_SHARE * sizes.sum() if sizes.sum() >= _LARGE_TABLE else 0
    members, live = labels, int(np.count_nonzero(fit.sizes))
    for _ in range(settings.max_iter):
        groups = groups_of(members, live)
        found = averages(h, groups, shared=shared)
        centres = found.table(h)
        if adaptive:
            weights = adaptive_weights(inertia_about(found, h, groups, shared=shared).sum(axis=0))
        nearest = Centres(centres).nearest(h, weights)
        ranking = _as_ranking(nearest, fit.score_unit)
        kept = _kept(ranking.score, sizes, n_kept, fit.weakest_kept)
        moves, scores = gather(_changes(labels, ranking, kept), shared)
        fit, order, labels = _renumbered(fit, ranking, kept, shared)
        before, inertia = inertia, -float(scores.sum())
        converged = moves.sum() <= tolerated or before - inertia <= settings.tol * inertia
        members, live = labels, int(np.count_nonzero(fit.sizes))
        if live < len(fit.sizes) and inertia < before and fit.weakest_kept < 0:
            # The farthest unit that is kept founds a cluster, unless that would empty its own.
            moved, left = _with_founders(labels, ranking.score, fit.weakest_kept, live)
            if gather(left, shared).sum(axis=0).all():
                members, live, converged = moved, live + 1, False
        if converged:
            break
    fit = dataclasses.replace(
        fit, total_score=-inertia, converged=fit.converged and bool(converged)
    )
    ordered = h.with_units(*centres.cells(order[fit.sizes > 0]), None)
    return ExactFit(fit, labels, ordered, weights)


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


def _kept(scores: Values, sizes: np.ndarray, n_kept: int, guess: float) -> Values:
    """Which of this process's units are among the best of all processes', which have `sizes`."""
    mesh, numbers = current_mesh(), (n_kept, int(sizes.sum()), guess)
    lanes = len(mesh.local_devices) if len(sizes) > 1 else 1
    length = padded_length(-(-int(sizes.max()) // lanes))
    padded = pad_rows(scores, lanes * length, fill=-np.inf)
    if len(sizes) == 1:
        return take_rows(_best_of(padded, *numbers, None), slice(len(scores)))
    parts = [take_rows(padded, slice(i * length, (i + 1) * length)) for i in range(lanes)]
    return local_part(_best_of(from_parts(parts, P(AXIS)), *numbers, mesh))[: len(scores)]


@program("mesh", many_ops=True)
def _best_of(scores: Array, n_kept: Array, n: Array, guess: Array, mesh: Mesh | None) -> Array:
    def kernel(scores: Array, n_kept: Array, n: Array, guess: Array) -> Array:
        return keep_best(scores, n_kept, n, guess, None if mesh is None else AXIS)[0]

    if mesh is not None:
        kernel = spread(kernel, mesh, (P(AXIS), P(), P(), P()), P(AXIS))
    return kernel(scores, n_kept, n, guess)


@portable()
def _changes(labels: Values, ranking: Ranking, kept: Values) -> tuple[Values, Values]:
    """How many units have moved, and the total score of those kept."""
    xp = namespace(kept)
    moved = labels != xp.where(kept, ranking.label, -1)
    return moved.sum(), xp.where(kept, ranking.score, 0).sum()


def _renumbered(
    fit: Fit, ranking: Ranking, kept: Values, shared: bool
) -> tuple[Fit, np.ndarray, Values]:
    """The fit with its clusters by falling size again, their old numbers, and the new labels."""
    counted = gather(tally(ranking, kept, len(fit.sizes)), shared)
    sizes, weakest = counted.sizes.sum(axis=0), float(counted.weakest_kept.min())
    order = np.lexsort((counted.first_rows[0], -sizes))
    fit = dataclasses.replace(
        fit,
        clusters=Gaussians(*pick(fit.clusters[:4], order), fit.clusters.binding),
        sizes=np.asarray(sizes[order]),
        weakest_kept=weakest,
        weakest_best=weakest,
        n_iter=fit.n_iter + 1,
    )
    return fit, order, _labels(ranking, kept, np.argsort(order))


@portable()
def _labels(ranking: Ranking, kept: Values, numbers: Values) -> Values:
    return namespace(kept).where(kept, numbers[ranking.label], -1)
