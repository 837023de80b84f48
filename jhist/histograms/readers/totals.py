"""Total rows and columns, which published tables have beside their units and bins."""

import re
import warnings
from collections.abc import Sequence

import numpy as np

from jhist._tables.frames import Name
from jhist.histograms.readers.headers import has_number, words_of

_TOTALS = {"total", "totals", "totale", "totaal", "totalt", "insgesamt", "gesamt", "subtotal"}
# These are also names, so a row needs its numbers to agree.
_PERHAPS = {"all", "sum", "summe", "ensemble", "overall"}
_HINT = re.compile("|".join(_TOTALS | _PERHAPS), re.IGNORECASE)
_OF_TOTALS = {"grand", "row", "ages", "of"}
_LEAST_PARTS = 3  # rows, before one that equals their sum is taken for it whatever its name
# Estimates need not add up exactly: by the first share, or if rounding explains it, by the second.
_SLACK, _ROUNDING_SLACK, _ROUNDED_TO = 0.01, 0.05, (100, 10, 5, 1, 0.1)


def total_columns(names: Sequence[Name]) -> list[Name]:
    """By their headers. Where most end in such a word, it is part of every bin's."""
    known = _TOTALS | _PERHAPS
    words = {name: [w for w in words_of(name) if w not in _OF_TOTALS] or [""] for name in names}
    ending = [name for name in names if words[name][-1] in known]
    numbered = [name for name in ending if has_number(name)]
    plain = [n for n in names if not has_number(n) and {words[n][0], words[n][-1]} & known]
    return plain + (numbered if len(numbered) == 1 and len(names) > 2 else [])


def adds_up(total: np.ndarray, parts: np.ndarray) -> np.ndarray:
    """For each row, whether it does within rounding. A missing total does."""
    step = next((s for s in _ROUNDED_TO if np.allclose(parts / s, np.rint(parts / s))), 0)
    rounding = np.minimum(step * (parts.shape[1] + 1) / 2, _ROUNDING_SLACK * abs(total))
    return ~(abs(parts.sum(axis=1) - total) > np.maximum(_SLACK * abs(total), rounding))


def check_total(
    name: Name, total: np.ndarray, counts: np.ndarray, aside: np.ndarray, units: Sequence[Name]
) -> None:
    """The bins make up the total, perhaps with columns set `aside`, unless they are its shares."""
    right = (
        adds_up(total, counts) | adds_up(total, np.hstack([counts, aside])) | ~counts.any(axis=1)
    )
    # A row of one number throughout is a placeholder, and says nothing of how it was read.
    right |= (counts == total[:, None]).all(axis=1)
    held = counts[counts.any(axis=1)]
    if not (
        right.all() or any(adds_up(np.full(len(held), whole), held).all() for whole in (1, 100))
    ):
        row = right.argmin()
        raise ValueError(
            f"Unit {units[row]!r}: the bins add up to {counts[row].sum():g}, but column {name!r} "
            f"is {total[row]:g}. Check for missing bins and for thousands marks read as decimals, "
            f"or pass ignore=[{name!r}]."
        )


def _called(label: Name, words: set[str]) -> bool:
    parts = label if isinstance(label, tuple) else (label,)
    own = (
        {*words_of(part)} - _OF_TOTALS
        for part in parts
        if isinstance(part, str) and not has_number(part)
    )
    return any(found and found <= words for found in own)


def is_total(label: Name) -> bool:
    return _called(label, _TOTALS)


def total_rows(units: Sequence[Name], counts: np.ndarray) -> np.ndarray:
    """Which rows of one variable are no units. One that is not called so is named in a warning."""
    texts = [
        i
        for i, label in enumerate(units)
        if isinstance(label, str | tuple) and _HINT.search(str(label))
    ]
    found, perhaps = np.zeros((2, len(units)), bool)
    found[texts] = [_called(units[i], _TOTALS) for i in texts]
    perhaps[texts] = [_called(units[i], _PERHAPS) for i in texts]
    others = counts[~(found | perhaps)]
    for row in np.flatnonzero(perhaps).tolist():
        # A margin of a table of shares lies among its rows.
        sums = np.append(others.sum(axis=1), counts[row].sum())
        alike = any(np.allclose(sums, whole, rtol=_SLACK) for whole in (1, 100))
        found[row] = alike or adds_up(counts[row], others.T).all() or isinstance(units[row], tuple)
    rest = np.flatnonzero(~found)
    if len(rest) > _LEAST_PARTS and counts.shape[1] > 1 and not found.any():
        largest = rest[counts[rest].sum(axis=1).argmax()]
        parts = counts[rest[rest != largest]]
        varied = np.ptp(parts, axis=0).any() and counts[largest].all()
        if varied and np.allclose(parts.sum(axis=0), counts[largest], rtol=1e-9):
            warnings.warn(
                f"Left out {units[largest]!r}: it is the sum of the others.", stacklevel=5
            )
            found[largest] = True
    return found & (not found.all())
