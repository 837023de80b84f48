"""Reading k and α off the trimmed likelihood curves."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from jhist._device.chunks import evenly_spaced
from jhist._device.primitives import pick
from jhist._state.codec import Storable
from jhist._tables.text import printable
from jhist.selection.criterion import USUAL_CONSTRAINTS, Judge, ranked, shapes_for
from jhist.selection.grids import Axes, Grid
from jhist.selection.reasons import verdict_on
from jhist.trimmed.families import Family
from jhist.trimmed.parameters import Gaussians

_MOST_ALPHAS = 9  # cells at nearby α hold the same partition
_ALTERNATIVES = 2


@dataclass(frozen=True)
class Suggestion(Storable):
    """A k and an α for a table, and why. Printing it gives all of this in words.

    Attributes
    ----------
    n_clusters : int
        The k whose partition is worth most, by `AutoTClust`'s criterion.
    alpha : float
        The least α on the grid that covers its outliers, or the largest if none does.
    reason : str
        A few sentences on the choice.
    alternatives : tuple of (int, float)
        Up to two other pairs of k and α, best first.
    doubts : tuple of str
        Whether the choice is close, or k is the largest that was tried.
    """

    n_clusters: int
    alpha: float
    reason: str
    alternatives: tuple[tuple[int, float], ...]
    doubts: tuple[str, ...] = ()

    def __repr__(self) -> str:
        others = "; ".join(f"k = {k} with α = {alpha:g}" for k, alpha in self.alternatives)
        reasons = " ".join([self.reason, *self.doubts])
        also = f"\nNext best: {others}." if others else ""
        return printable(f"n_clusters={self.n_clusters}, alpha={self.alpha:g}\n{reasons}{also}")


def suggest(curves: Grid) -> Suggestion:
    record = curves.record
    return from_solutions(
        Judge(record.template, record.training.data, np.random.default_rng(0)),
        curves,
        lambda i, j: pick(record.solutions.clusters, (i, j)),
        record.template.model().family,
        lambda k, alpha: curves.model_at(k, alpha).tails().contamination(),
    )


def from_solutions(
    judge: Judge,
    curves: Axes,
    clusters: Callable[[int, int], Gaussians],
    family: Family,
    contamination: Callable[[int, float], float] | None = None,
) -> Suggestion:
    """The k whose partition is worth most, and the least α that covers its outliers.

    Those are the partition's own, unless the `contamination` of a cell's fit can be asked for.
    """
    ks, alphas = curves.n_clusters.tolist(), np.sort(curves.values)
    columns = np.argsort(curves.values)[evenly_spaced(len(alphas), _MOST_ALPHAS)]
    partitions = [
        judge.partition(clusters(i, j), family, k, curves.values[j], False)
        for i, k in enumerate(ks)
        for j in columns
    ]
    shapes = shapes_for(USUAL_CONSTRAINTS, judge.n, judge.table.p)
    candidates = ranked(judge.candidates(partitions, shapes))
    verdict = verdict_on(candidates, judge.n, max(ks), shapes=False)

    def covering(share: float) -> float:
        return float(alphas[min(int(np.searchsorted(alphas, share - 1e-9)), len(alphas) - 1)])

    def first_guess(k: int) -> float:
        return covering(next(one.partition.alpha for one in candidates if one.n_clusters == k))

    k = candidates[0].n_clusters
    share = contamination(k, first_guess(k)) if contamination else candidates[0].partition.alpha
    alpha = covering(share)
    reason = f"With k = {k}, about {share:.1%} of the rows lie outside the clusters, "
    if not share:
        reason = f"With k = {k}, no rows stand out."
    elif share <= alpha + 1e-9:
        reason += f"which α = {alpha:g} covers."
    else:
        reason += "more than this grid trims, so try larger α."
    others = tuple((other, first_guess(other)) for other in verdict.rivals[:_ALTERNATIVES])
    return Suggestion(k, alpha, " ".join([reason, *verdict.reasons]), others, verdict.doubts)
