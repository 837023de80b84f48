"""Reading k and α off the trimmed likelihood curves."""

from dataclasses import dataclass

import numpy as np

from jhist._device.chunks import evenly_spaced
from jhist._device.primitives import pick
from jhist.selection.criterion import USUAL_CONSTRAINTS, Judge, ranked, shapes_for
from jhist.selection.grids import Grid
from jhist.selection.reasons import verdict_on

_MOST_ALPHAS = 9  # cells at nearby α hold the same partition
_ALTERNATIVES = 2


@dataclass(frozen=True)
class Suggestion:
    """A k and an α, why, and other sensible (n_clusters, alpha) pairs."""

    n_clusters: int
    alpha: float
    reason: str
    alternatives: tuple[tuple[int, float], ...]

    def __repr__(self) -> str:
        others = "; ".join(f"k = {k} with α = {alpha:g}" for k, alpha in self.alternatives)
        also = f"\nNext best: {others}." if others else ""
        return f"n_clusters={self.n_clusters}, alpha={self.alpha:g}\n{self.reason}{also}"


def suggest(curves: Grid) -> Suggestion:
    """The k whose partition is worth most, and the least α that covers its outliers."""
    record, ks, alphas = curves.record, curves.n_clusters.tolist(), np.sort(curves.values)
    family, data = record.template.model().family, record.training.data
    judge = Judge(record.template, data, np.random.default_rng(0))
    columns = np.argsort(curves.values)[evenly_spaced(len(alphas), _MOST_ALPHAS)]
    partitions = [
        judge.partition(pick(record.solutions.clusters, (i, j)), family, k, curves.values[j], False)
        for i, k in enumerate(ks)
        for j in columns
    ]
    shapes = shapes_for(USUAL_CONSTRAINTS, judge.n, data.p)
    candidates = ranked(judge.candidates(partitions, shapes))
    verdict = verdict_on(candidates, judge.n, max(ks), shapes=False)

    def covering(share: float) -> float:
        return float(alphas[min(int(np.searchsorted(alphas, share - 1e-9)), len(alphas) - 1)])

    def first_guess(k: int) -> float:
        return covering(next(one.partition.alpha for one in candidates if one.n_clusters == k))

    k = candidates[0].n_clusters
    share = curves.model_at(k, first_guess(k)).tails().contamination()
    alpha = covering(share)
    reason = f"With k = {k}, about {share:.1%} of the rows lie outside the clusters, "
    if not share:
        reason = f"With k = {k}, no rows stand out."
    elif share <= alpha + 1e-9:
        reason += f"which α = {alpha:g} covers."
    else:
        reason += "more than this grid trims, so try larger α."
    others = tuple((other, first_guess(other)) for other in verdict.rivals[:_ALTERNATIVES])
    return Suggestion(k, alpha, " ".join([reason, *verdict.reasons]), others)
