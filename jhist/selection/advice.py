"""Reading k and α off the trimmed likelihood curves."""

from dataclasses import dataclass

import numpy as np

from jhist.selection.grids import Grid

# The gain in proportion to n that hard assignment hands to a cluster placed where two cross.
_LEAST_GAIN_PER_ROW = 0.015


@dataclass(frozen=True)
class Suggestion:
    """A k and an α, why, and other sensible (n_clusters, alpha) pairs."""

    n_clusters: int
    alpha: float
    reason: str
    alternatives: tuple[tuple[int, float], ...]

    def __repr__(self) -> str:
        others = "; ".join(f"k = {k} with α = {alpha:g}" for k, alpha in self.alternatives)
        also = f"\nAlso sensible: {others}." if others else ""
        return f"n_clusters={self.n_clusters}, alpha={self.alpha:g}\n{self.reason}{also}"


def suggest(curves: Grid) -> Suggestion:
    """The fewest clusters that no more clusters improve on, once their outliers are trimmed."""
    by_k, by_alpha = np.argsort(curves.n_clusters), np.argsort(curves.values)
    ks, alphas = curves.n_clusters[by_k], curves.values[by_alpha]
    likelihood, shares, n_kept, parameters = (
        table[np.ix_(by_k, by_alpha)]
        for table in (
            curves.log_likelihood,
            curves.outlier_share,
            curves.n_kept,
            curves.n_parameters,
        )
    )
    # A cluster must pay for its parameters, and for that gain.
    price = parameters * np.log(n_kept) / 2 + _LEAST_GAIN_PER_ROW * n_kept * ks[:, None]
    worth = likelihood - price

    def trimming(i: int) -> tuple[int, float]:
        """Walk down from the most robust fit, while a smaller α still covers the outliers."""
        j = len(alphas) - 1
        while (enough := int(np.searchsorted(alphas, shares[i, j]))) < j:
            j = max(enough, j // 2)
        return j, float(shares[i, j])

    levels = [trimming(i) for i in range(len(ks))]
    settled = [i for i, (j, _) in enumerate(levels) if worth[i:, j].argmax() == 0]
    i = settled[0]
    j, share = levels[i]
    k, alpha = int(ks[i]), float(alphas[j])
    reason = f"With k = {k}, " + (
        f"about {share:.1%} of the rows lie outside the clusters" if share else "no rows stand out"
    )
    reason += (
        f", which α = {alpha:g} covers; "
        if share <= alpha
        else ", more than this grid trims, so try larger α; "
    )
    if i + 1 < len(ks):
        gain, needed = (table[i + 1, j] - table[i, j] for table in (likelihood, price))
        reason += f"k = {ks[i + 1]} raises L there by {gain:.1f}, "
        reason += f"short of the {needed:.1f} that would justify it."
    else:
        reason += "it is the largest k on this grid, so try larger ones too."
    others = {
        int(ks[best]): float(alphas[column])
        for column, best in reversed(list(enumerate(worth.argmax(axis=0))))
    }
    pairs = [(other, level) for other, level in sorted(others.items()) if other != k]
    pairs += [(k, float(alphas[j + 1]))] if j + 1 < len(alphas) else []
    return Suggestion(k, alpha, reason, tuple(pairs))
