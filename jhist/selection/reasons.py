"""Why one candidate won, in words."""

from typing import NamedTuple

from jhist.diagnosis.doubts import at_the_end
from jhist.selection.criterion import Candidate, Shape

# Criteria this near are a toss-up: odds of 20 to 1, and in a large table what chance moves them by.
_CLOSE, _CLOSE_PER_ROOT_ROW = 3.0, 0.25


class Verdict(NamedTuple):
    """`rivals` are the other numbers of clusters, best first. The first may be `close`."""

    shape: Shape
    reasons: tuple[str, ...]
    doubts: tuple[str, ...]
    close: bool
    rivals: tuple[int, ...]


def _against(winner: Candidate, rival: Candidate, name: str) -> str:
    gain, behind = rival.log_likelihood - winner.log_likelihood, winner.worth - rival.worth
    if gain > 0:
        cost = gain + behind
        return f"{name} gains {gain:,.1f} in log-likelihood, short of its cost of {cost:,.1f}."
    saved = round(-gain - behind, 1)
    rest = f"saves only {saved:,.1f}" if saved > 0 else "is no simpler"
    return f"{name} loses {-gain:,.1f} in log-likelihood, and {rest}."


def verdict_on(candidates: list[Candidate], n: float, most: int, shapes: bool = True) -> Verdict:
    """From candidates, best first, of at `most` so many clusters, that were judged on n rows."""
    winner, k = candidates[0], candidates[0].n_clusters
    by_count: dict[int, Candidate] = {}
    for one in candidates:
        by_count.setdefault(one.n_clusters, one)
    rivals, counts = [*by_count][1:], sorted(by_count)
    reasons, doubts = [], []
    if k == 1 and rivals:
        reasons.append("There is no sign of clusters: one group explains the rows best.")
    nearby = counts[max(counts.index(k) - 1, 0) : counts.index(k) + 2]
    for count in sorted({*nearby, *rivals[:1]} - {k}):
        family = by_count[count].shape.constraint
        other = f" ({family})" if shapes and family != winner.shape.constraint else ""
        reasons.append(_against(winner, by_count[count], f"k = {count}{other}"))
    others = [
        one
        for one in candidates
        if one.n_clusters == k and one.shape.constraint != winner.shape.constraint
    ]
    if shapes and others:
        reasons.append(_against(winner, others[0], f"The next family, {others[0].shape},"))
    margin = _CLOSE + _CLOSE_PER_ROOT_ROW * n**0.5
    close = bool(rivals) and winner.worth - by_count[rivals[0]].worth < margin
    if close:
        doubts.append(f"The choice is close: k = {rivals[0]} is nearly as good.")
    if k == most and rivals:
        doubts.append(at_the_end(f"k = {k}"))
    return Verdict(winner.shape, tuple(reasons), tuple(doubts), bool(close), tuple(rivals))
