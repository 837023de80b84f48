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
_MOST_LOOKED_AT = 100  # rows named like totals, each against all. More are subtotals, by name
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


def are_shares(counts: np.ndarray) -> bool:
    """Whether every row that holds anything adds up to 1, or every one to 100."""
    held = counts[counts.any(axis=1)]
    return any(adds_up(np.full(len(held), whole), held).all() for whole in (1, 100))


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
    if not (right.all() or are_shares(counts)):
        row = int(right.argmin())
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


def is_called_total(label: Name) -> bool:
    """Whether it has no other word than one that may mean a total."""
    return _called(label, _TOTALS | _PERHAPS)


def _siblings(units: Sequence[Name], row: int) -> np.ndarray:
    """The rows that a total's several keys cover."""
    if not isinstance(label := units[row], tuple):
        return np.ones(len(units), bool)
    fixed = [i for i, part in enumerate(label) if str(part) and not _HINT.search(str(part))]
    return np.array([all(own[i] == label[i] for i in fixed) for own in units])


def _is_total_row(units: Sequence[Name], counts: np.ndarray, row: int, plain: np.ndarray) -> bool:
    """For a row whose name hints at it. The `plain` rows have no such name."""
    label, own = units[row], counts[row]
    if not len(parts := counts[plain & _siblings(units, row)]):
        return is_total(label)
    if adds_up(own, parts.T).all() and (len(parts) > 1 or is_called_total(label)):
        return True
    sums = np.append(parts.sum(axis=1), own.sum())
    if np.allclose(sums, own.sum(), rtol=_SLACK):
        # A margin of a table of shares lies among its rows, and stands first or last.
        among = (parts.min(axis=0) <= own).all() and (own <= parts.max(axis=0)).all()
        at_end = row in (0, len(units) - 1) or isinstance(label, tuple)
        return is_total(label) or (is_called_total(label) and among and at_end)
    # The table may list only some of what its total counts.
    return _called(label, {"subtotal"}) or (is_total(label) and own.sum() >= sums.max())


def total_rows(units: Sequence[Name], counts: np.ndarray) -> np.ndarray:
    """Which rows of one variable are no units. One that is not called so is named in a warning."""
    texts = (isinstance(label, str | tuple) and _HINT.search(str(label)) for label in units)
    hinted = [i for i, hint in enumerate(texts) if hint and _has_word(units[i])]
    found, plain = np.zeros(len(units), bool), np.ones(len(units), bool)
    plain[hinted] = False
    # A country beside its regions may stand there as well as a total.
    if (whole := _sum_of_others(counts, plain)) is not None:
        warnings.warn(f"Left out {units[whole]!r}: it is the sum of the others.", stacklevel=5)
        found[whole], plain[whole] = True, False
    if len(hinted) > _MOST_LOOKED_AT:
        found[hinted] = [is_total(units[row]) for row in hinted]
    else:
        found[hinted] = [_is_total_row(units, counts, row, plain) for row in hinted]
    return found & (not found.all())


def _has_word(label: Name) -> bool:
    return bool({*words_of(label)} & (_TOTALS | _PERHAPS))


def _sum_of_others(counts: np.ndarray, among: np.ndarray) -> int | None:
    rows = np.flatnonzero(among)
    if len(rows) <= _LEAST_PARTS:
        return None
    largest = int(rows[counts[rows].sum(axis=1).argmax()])
    parts = counts[rows[rows != largest]]
    telling = np.ptp(parts, axis=0).any() and np.count_nonzero(counts[largest]) > 1
    return largest if telling and np.allclose(parts.sum(axis=0), counts[largest], 1e-9) else None
