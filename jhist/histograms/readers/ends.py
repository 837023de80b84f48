"""Each header's two ends as they are written: which are open, and which marks are decimal."""

import math
import re
from collections import Counter
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from jhist._tables.checks import check_choice
from jhist._tables.frames import Name, preview
from jhist.histograms.readers.headers import Header, parse

# These settle an open end wherever it stands. In any other language, its place among the rest does.
_BELOW = {"<", "≤", "lt", "le", "under", "below", "less", "fewer", "younger", "most", "to"}
_ABOVE = {">", "≥", "+", "gt", "ge", "over", "above", "more", "older", "least", "plus"}
_SIGNS, _JOINING = {"<", "≤", ">", "≥"}, {"and", "or", "up", "-"}
_EXCLUDING = {"<", "under", "below", "less"}
_PERIODS = {"ms", "sec", "min", "hou", "day", "wee", "mon", "yea"}  # by their first three letters
_MEASURES = [
    {"ns", "μs", "ms", "s", "min", "h", "d"},
    {"nm", "μm", "um", "mm", "cm", "m", "km"},
    {"μg", "mg", "g", "kg", "t"},
    {"b", "kb", "mb", "gb", "tb", "kib", "mib", "gib"},
]
USE_EDGES = "Give the bins in edges=, or leave columns out with ignore=."


class Bin(NamedTuple):
    """`steps` are what the last digits of its two ends are worth."""

    low: float
    high: float
    steps: tuple[float, float]
    header: Header

    @property
    def single(self) -> bool:
        return self.low == self.high

    @property
    def closed(self) -> bool:
        return math.isfinite(self.high - self.low)

    @property
    def excludes_high(self) -> bool:
        return self.header.exact or bool(set(self.header.between) & _EXCLUDING)


def _same_word(a: str, b: str) -> bool:
    """Whatever their endings."""
    return a[:3] == b[:3] or a.startswith(b) or b.startswith(a)


def _says_more(header: Header, headers: list[Header]) -> bool:
    """Whether it has words that most of the headers lack, other than another form of one."""

    def is_usual(word: str) -> bool:
        having = sum(any(_same_word(word, w) for w in own.before + own.after) for own in headers)
        return 2 * having > len(headers)

    usual = max(sum(map(is_usual, own.after)) for own in headers)
    return not all(map(is_usual, header.before)) or (
        not all(map(is_usual, header.after)) and len(header.after) > usual - (len(headers) == 2)
    )


def _bins(headers: list[Header], decimal: str) -> list[Bin]:
    """With open ends infinite, and ends as they are written."""
    bins = []
    for header in headers:
        if (numbers := header.numbers(decimal)) is None:
            raise ValueError(f"Cannot read the numbers in {header.name!r}. {USE_EDGES}")
        first, last = numbers[0], numbers[-1]
        bins.append(Bin(first.value, last.value, (first.step, last.step), header))
    if all(one.low > one.high for one in bins if len(one.header.written) == 2):
        bins = [one._replace(low=one.high, high=one.low, steps=one.steps[::-1]) for one in bins]
    # "-5" beside "5-9" is no negative number.
    least = min((one.low for one in bins if not one.single), default=math.inf)
    for i, one in enumerate(bins):
        if one.single and one.low < 0 <= least + one.low <= one.steps[0]:
            bins[i] = one._replace(low=-math.inf, high=-one.low)
    return _with_open_ends(bins, headers)


def _stated_side(header: Header, shared: set[str]) -> int:
    """-1 if its words say that it is open below, 1 if above, and else 0."""
    words = set(header.before + header.after) - shared
    above = words & _ABOVE or "up" in header.after or header.after == ["-"]
    side = -1 if words & _BELOW else 1 if above else 0
    # As in "10 < x" and "no more than 5".
    turned = set(header.after[:1]) & _SIGNS or set(header.before) & {"no", "not"}
    return -side if turned else side


def _is_scale(ordered: list[Bin], headers: list[Header]) -> bool:
    """Whether they are the points of a survey's scale, such as "1 Very poor" to "5 Very good"."""
    numbered = [one[:2] for one in ordered] == [(i + 1, i + 1) for i in range(len(ordered))]
    first = ordered[0].header
    labelled = _says_more(first, headers) and not set(first.after) & _BELOW
    return numbered and labelled and not any(own.before or "+" in own.after for own in headers)


def _with_open_ends(bins: list[Bin], headers: list[Header]) -> list[Bin]:
    # Two that have one number keep the table's order, which may be falling.
    falling = sum(bins[0][:2]) > sum(bins[-1][:2])
    order = sorted(range(len(bins)), key=lambda i: (sum(bins[i][:2]), -i if falling else i))
    if _is_scale([bins[i] for i in order], headers):
        return bins
    has_ranges, found = not all(one.single for one in bins), list(bins)
    shared = set.intersection(*(set(own.before) for own in headers)) if has_ranges else set()
    for i, one in enumerate(bins):
        if not (one.single and one.closed) or len(one.header.written) > 1:
            continue
        side = _stated_side(one.header, shared)
        if not side and has_ranges and "from" in one.header.before and i == order[-1]:
            side = 1
        if not side and len(bins) > 1 and _says_more(one.header, headers):
            side = -1 if i == order[0] else 1 if i == order[-1] else 0
            if not side and has_ranges:
                raise ValueError(
                    f"Cannot read the header {one.header.name!r} as a bin. {USE_EDGES}"
                )
        if side:
            found[i] = one._replace(low=-math.inf) if side < 0 else one._replace(high=math.inf)
    return found


def is_short(this: Bin, following: Bin) -> bool:
    """Whether a bin stops one last digit before the next, as 0-4 does before 5-9."""
    step = min(this.steps[1], following.steps[0])
    apart = math.isclose(following.low - this.high, step, rel_tol=1e-4)
    return step > 0 and apart and not this.excludes_high


def _disorder(bins: list[Bin]) -> int:
    """How many steps from one header to the next go against the rest."""
    steps = np.diff([one.high if math.isfinite(one.high) else one.low for one in bins])
    return int(min((steps < 0).sum(), (steps > 0).sum()))


def _faults(bins: list[Bin]) -> tuple[int, int]:
    """How many bins are reversed or overlap, and how many gaps there are."""
    pairs = list(pairwise(sorted(bins, key=lambda one: one[:2])))
    overlaps = sum(a.high > b.low or a[:2] == b[:2] for a, b in pairs)
    gaps = sum(
        a.high < b.low and not is_short(a, b) and not (a.single and b.single) for a, b in pairs
    )
    return overlaps + sum(one.low > one.high for one in bins), gaps + _disorder(bins)


def _likeliest(headers: list[Header], decimal: str | None) -> list[Bin]:
    marks = ".," if decimal is None else check_choice("decimal", decimal, [".", ","])
    readings, errors = [], []
    for mark in marks:
        try:
            readings.append(_bins(headers, mark))
        except ValueError as error:
            errors.append(error)
    if not readings:
        raise errors[0]
    best, *others = sorted(readings, key=_faults)
    if others and _faults(others[0]) == _faults(best):
        differing = [a.header for a, b in zip(best, others[0], strict=True) if a[:2] != b[:2]]
        # A comma before three digits is taken for thousands, as everywhere in English.
        if dotted := [own.name for own in differing if "." in "".join(map(str, own.written))]:
            raise ValueError(
                f"In {dotted[0]!r} the point could mark decimals or thousands. Pass decimal='.' "
                "for the first, or decimal=',' for the second."
            )
    return best


def _check_headers(headers: list[Header]) -> None:
    texts = [str(own.name) for own in headers]
    for own in headers:
        if len(own.written) not in (1, 2):
            raise ValueError(f"Cannot read the header {own.name!r} as one bin. {USE_EDGES}")
    periods = {w[:3] for own in headers for w in own.between + own.after} & _PERIODS
    if len(periods - set.intersection(*({w[:3] for w in own.after} for own in headers))) > 1:
        raise ValueError(f"The headers {preview(texts)} mix units of time. {USE_EDGES}")
    units = {word for own in headers for word in own.between[:1] + own.after[:1]}
    for mixed in (sorted(units & measure) for measure in _MEASURES):
        if len(mixed) > 1:
            raise ValueError(f"The headers {preview(texts)} mix the units {mixed}. {USE_EDGES}")
    # R turns the header 5-9 into X5.9.
    parts = [re.fullmatch(r"\D+(\d+)\.(\d+)\D*", text) for text in texts]
    pairs = [(a, b) for a, b in pairwise(parts) if a and b]
    if pairs and all(0 <= int(b[1]) - int(a[2]) <= 1 < int(a[2]) - int(a[1]) for a, b in pairs):
        raise ValueError(f"{pairs[0][0][0]!r} could be a range or a decimal number. {USE_EDGES}")


def _check_measures(bins: list[Bin]) -> None:
    """Where the word after the numbers changes and they start again, it is another unit."""
    words = [[w for w in one.header.after if w not in _BELOW | _ABOVE | _JOINING] for one in bins]
    firsts = Counter(own[0] for own, one in zip(words, bins, strict=True) if own and one.closed)
    if (
        not firsts
        or not _disorder(bins)
        or _is_scale(sorted(bins, key=lambda one: one[:2]), [one.header for one in bins])
    ):
        return
    usual = firsts.most_common(1)[0][0]
    for own, one in zip(words, bins, strict=True):
        if own and not any(_same_word(word, usual) for word in own):
            raise ValueError(
                f"The header {one.header.name!r} is out of order, and not in {usual!r} as others "
                f"are. {USE_EDGES}"
            )


def read_ends(names: list[Name], decimal: str | None) -> list[Bin]:
    """In the headers' order."""
    _check_headers(headers := parse(names))
    _check_measures(bins := _likeliest(headers, decimal))
    return bins
