"""From a variable's headers to its bins. They are read as a set, by their numbers and order."""

import math
import re
from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from jhist._tables.checks import check_choice
from jhist._tables.frames import Name, find_name, preview
from jhist.histograms.readers.headers import Header, has_number, parse, words_of
from jhist.histograms.validation import as_numbers

# These settle an open end wherever it stands. In any other language, its place among the rest does.
_BELOW = {"<", "≤", "lt", "le", "under", "below", "less", "fewer", "younger", "most", "to"}
_ABOVE = {">", "≥", "+", "gt", "ge", "over", "above", "more", "older", "least", "plus"}
_EXCLUDING = {"<", "under", "below", "less"}
_AGES = {"age", "ages", "aged", "y", "yr", "yrs", "year", "years"}
_PERIODS = {"ms", "sec", "min", "hou", "day", "wee", "mon", "yea"}  # by their first three letters
_MOST_COUNTED = (
    20  # single values; a table of counts that lists more is rare, and one of ages usual
)
_RISES_BY_CHANCE = 60  # steps between neighbouring columns that might never fall in plain counts
_USE_EDGES = "Give the bins in edges=, or leave columns out with ignore=."


class Options(NamedTuple):
    """As `from_wide` describes them."""

    lower: float | None = None
    upper: float | None = None
    edges: ArrayLike | Mapping[Name, tuple[float, float]] | None = None
    decimal: str | None = None
    values: str | None = None
    cumulative: bool | None = None


class _Bin(NamedTuple):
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


class Reading(NamedTuple):
    """Each header's bin. If they are `cumulative`, counts run up (1) or down (-1) the bins."""

    headers: list[Name]
    lowers: np.ndarray
    uppers: np.ndarray
    cumulative: int = 0

    def counts(self, table: np.ndarray, units: Sequence[Name]) -> np.ndarray:
        """In each bin, from a table with a row for each unit and a column for each header."""
        if not self.cumulative:
            return table
        order = np.lexsort((self.lowers, self.uppers))[:: self.cumulative]
        counts = np.zeros_like(table)
        counts[:, order] = np.diff(table[:, order], prepend=0)
        if (counts < 0).any():
            row, column = np.argwhere(counts < 0)[0]
            raise ValueError(
                f"Unit {units[row]!r}: the cumulative counts fall at {self.headers[column]!r}. If "
                "each column counts only its own bin, pass cumulative=False."
            )
        return counts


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


def _bins(headers: list[Header], decimal: str) -> list[_Bin] | None:
    """With open ends infinite, and ends as they are written. None if a number has another form."""
    bins = []
    for header in headers:
        if (numbers := header.numbers(decimal)) is None:
            return None
        first, last = numbers[0], numbers[-1]
        bins.append(_Bin(first.value, last.value, (first.step, last.step), header))
    if all(one.low > one.high for one in bins if len(one.header.written) == 2):
        bins = [one._replace(low=one.high, high=one.low, steps=one.steps[::-1]) for one in bins]
    # "-5" beside "5-9" is no negative number.
    least = min((one.low for one in bins if not one.single), default=math.inf)
    for i, one in enumerate(bins):
        if one.single and one.low < 0 <= least + one.low <= one.steps[0]:
            bins[i] = one._replace(low=-math.inf, high=-one.low)
    return _with_open_ends(bins, headers)


def _with_open_ends(bins: list[_Bin], headers: list[Header]) -> list[_Bin]:
    order, found = sorted(range(len(bins)), key=lambda i: sum(bins[i][:2])), list(bins)
    # Two that have one number keep the table's order, which may be falling.
    falling = sum(bins[0][:2]) > sum(bins[-1][:2])
    order = sorted(order, key=lambda i: (sum(bins[i][:2]), -i if falling else i))
    has_ranges = not all(one.single for one in bins)
    for i, one in enumerate(bins):
        if not (one.single and one.closed) or len(one.header.written) > 1:
            continue
        words = set(one.header.before + one.header.after)
        words -= set.intersection(*(set(own.before) for own in headers)) if has_ranges else set()
        above = (
            words & _ABOVE
            or "up" in one.header.after
            or (has_ranges and "from" in one.header.before and i == order[-1])
        )
        side = -1 if words & _BELOW else 1 if above else 0
        if not side and len(bins) > 1 and _says_more(one.header, headers):
            side = -1 if i == order[0] else 1 if i == order[-1] else 0
            if not side and has_ranges:
                raise ValueError(
                    f"Cannot read the header {one.header.name!r} as a bin. {_USE_EDGES}"
                )
        found[i] = (
            one._replace(low=-math.inf)
            if side < 0
            else one._replace(high=math.inf)
            if side
            else one
        )
    return found


def _is_short(this: _Bin, following: _Bin) -> bool:
    """Whether a bin stops one last digit before the next, as 0-4 does before 5-9."""
    excluding = this.header.exact or set(this.header.between) & _EXCLUDING
    step = min(this.steps[1], following.steps[0])
    return (
        not excluding and step > 0 and math.isclose(following.low - this.high, step, rel_tol=1e-4)
    )


def _faults(bins: list[_Bin]) -> tuple[int, int]:
    """How many bins are reversed or overlap, and how many gaps there are."""
    pairs = list(pairwise(sorted(bins, key=lambda one: one[:2])))
    overlaps = sum(a.high > b.low or a[:2] == b[:2] for a, b in pairs)
    gaps = sum(
        a.high < b.low and not _is_short(a, b) and not (a.single and b.single) for a, b in pairs
    )
    places = np.diff([one.high if math.isfinite(one.high) else one.low for one in bins])
    disorder = min((places < 0).sum(), (places > 0).sum())
    return overlaps + sum(one.low > one.high for one in bins), gaps + int(disorder)


def _likeliest(headers: list[Header], decimal: str | None) -> list[_Bin]:
    marks = ".," if decimal is None else check_choice("decimal", decimal, [".", ","])
    readings = [bins for mark in marks if (bins := _bins(headers, mark))]
    if not readings:
        guilty = [own.name for own in headers if own.numbers(marks[0]) is None]
        raise ValueError(f"Cannot read the numbers in {preview(guilty)}. {_USE_EDGES}")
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
            raise ValueError(f"Cannot read the header {own.name!r} as one bin. {_USE_EDGES}")
    periods = {w[:3] for own in headers for w in own.between + own.after} & _PERIODS
    if len(periods - set.intersection(*({w[:3] for w in own.after} for own in headers))) > 1:
        raise ValueError(f"The headers {preview(texts)} mix units of time. {_USE_EDGES}")
    # R turns the header 5-9 into X5.9.
    parts = [re.fullmatch(r"\D+(\d+)\.(\d+)\D*", text) for text in texts]
    pairs = [(a, b) for a, b in pairwise(parts) if a and b]
    if pairs and all(0 <= int(b[1]) - int(a[2]) <= 1 < int(a[2]) - int(a[1]) for a, b in pairs):
        raise ValueError(f"{pairs[0][0][0]!r} could be a range or a decimal number. {_USE_EDGES}")


def _check_order(ordered: list[_Bin]) -> None:
    for one in ordered:
        if one.low > one.high:
            raise ValueError(f"The bin {one.header.name!r} is reversed. {_USE_EDGES}")
    for a, b in pairwise(ordered):
        if a.high > b.low or a[:2] == b[:2]:
            raise ValueError(
                f"The bins {a.header.name!r} and {b.header.name!r} overlap. {_USE_EDGES}"
            )
    if any(one.closed and not one.single for one in ordered):
        beside = [a.high == b.low or _is_short(a, b) for a, b in pairwise(ordered)]
        for one, before, after in zip(ordered, [False, *beside], [*beside, False], strict=True):
            if one.single and one.low and not (before or after):
                raise ValueError(
                    f"The header {one.header.name!r} is a single number, apart from all the "
                    f"ranges. {_USE_EDGES}"
                )


def _are_counts(ordered: list[_Bin], short: bool, values: str | None, variable: Name) -> bool:
    """Whether a header such as 2 means that very number, and not all up to 3."""
    if values is not None:
        return check_choice("values", values, ("counts", "ages")) == "counts"
    singles = [one.header for one in ordered if one.single]
    words = {word for own in singles for word in own.before + own.after} | set(words_of(variable))
    if len(singles) == len(ordered):
        padded = any(re.match(r"0\d", str(own.written[0])) for own in singles)
        if not words & _AGES and all(own.before and (padded or not own.after) for own in singles):
            raise ValueError(
                f"The numbers in {preview([own.name for own in singles], 3)} may be values or "
                "only number the bins. Pass values='counts' or values='ages', or give edges=."
            )
        return True
    lone = len(singles) == 1 and any(one.closed and not one.single for one in ordered)
    if short and 0 < len(singles) <= _MOST_COUNTED and not (lone or words & _AGES):
        raise ValueError(
            f"The header {singles[-1].name!r} could be that very number, as in a count of "
            "children, or all up to the next, as in an age. Pass values='counts' or "
            "values='ages'."
        )
    return False


def _tiled(ordered: list[_Bin], values: str | None, variable: Name) -> list[_Bin]:
    """0-4 before 5-9 ends at 5, and then so do the bins that have no neighbour to say so."""
    _check_order(ordered)
    pairs = list(pairwise(ordered))
    short = [(a, b.low - a.high) for a, b in pairs if _is_short(a, b)]
    touching = [a for a, b in pairs if a.high == b.low and a.closed and b.closed and not a.single]
    like = [
        a
        for a in touching
        for b, _ in short
        if a.header[4:5] == b.header[4:5] and not a.header.exact
    ]
    if like and min(step for _, step in short) <= min(step for one in like for step in one.steps):
        raise ValueError(
            f"The headers are ambiguous: {short[0][0].header.name!r} stops short of the next bin, "
            f"but {like[0].header.name!r} meets it. Give the bins in edges=."
        )
    short = [] if like else short
    if _are_counts(ordered, bool(short), values, variable):
        return _as_counts(ordered, short[0][1] if short else 0)
    step = (
        short[0][1] if short else float(values is not None and all(one.single for one in ordered))
    )
    found: list[_Bin] = []
    for one, following in zip(ordered, [*ordered[1:], None], strict=True):
        high = one.high
        if step and following and _is_short(one, following):
            high, step = following.low, following.low - one.high
        elif one.closed and not (one.header.exact or set(one.header.between) & _EXCLUDING):
            meets = following and following.closed and following.low == high
            high = high if meets else round(high + step, 12)
        found.append(
            one._replace(low=max(one.low, found[-1].high) if found else one.low, high=high)
        )
    return found


def _as_counts(ordered: list[_Bin], step: float) -> list[_Bin]:
    """Under 2 ends at 1, and over 4 begins at 5."""
    found = list(ordered)
    if len(found) > 1 and not found[0].closed and found[0].high == found[1].low:
        found[0] = found[0]._replace(high=found[0].high - step)
    if len(found) > 1 and not found[-1].closed and found[-1].low == found[-2].high:
        found[-1] = found[-1]._replace(low=found[-1].low + step)
    return found


def _limits(bins: list[_Bin], table: np.ndarray, cumulative: bool | None) -> tuple[int, bool]:
    """1 if headers are upper limits, -1 if lower ones, or else 0; and whether counts run on."""
    below, above = (
        sum(one[end] == limit and not one.single for one in bins)
        for end, limit in ((0, -math.inf), (1, math.inf))
    )
    if any(one.closed and not one.single for one in bins):
        if cumulative:
            raise ValueError("Cumulative counts need one limit in each header, not a range.")
        return 0, False
    side = 1 if below > 1 else -1 if above > 1 else 0
    endless = any(one.low == math.inf for one in bins)
    places = [one.low if math.isfinite(one.low) else one.high for one in bins]
    steps = np.diff(table[:, np.argsort(places, kind="stable")]) * (side or 1)
    rising = bool((steps >= 0).all() and steps.any())
    if cumulative is not None:
        return side or int(cumulative or endless), cumulative
    if endless or all("le" in one.header.before for one in bins):
        return 1, True
    whole = np.isin(table.max(axis=1), (1, 100)).all() and steps.shape[1] > 1
    if rising and (side or whole or steps.size >= _RISES_BY_CHANCE):
        raise ValueError(
            f"The counts under {preview([one.header.name for one in bins], 3)} never fall, so they "
            "may be running totals. Pass cumulative=True or cumulative=False."
        )
    return side, False


def _from_limits(bins: list[_Bin], side: int) -> list[_Bin]:
    """Each bin reaches back to the limit before its own."""
    if side < 0:
        mirrored = _from_limits([one._replace(low=-one.high, high=-one.low) for one in bins], 1)
        return [one._replace(low=-one.high, high=-one.low) for one in mirrored]
    ordered = sorted(bins, key=lambda one: one.high)
    lows = [-math.inf, *(one.high for one in ordered[:-1])]
    return [one._replace(low=low) for one, low in zip(ordered, lows, strict=True)]


def _given(names: list[Name], options: Options) -> Reading:
    edges = as_numbers("edges", options.edges)  # type: ignore[arg-type]
    if edges.shape != (len(names) + 1,):
        raise ValueError(
            f"edges must hold {len(names) + 1} numbers for the columns {preview(names)}, got "
            f"{edges.size}. Leave other columns out with ignore=."
        )
    pairs = np.sort([edges[:-1], edges[1:]], axis=0)
    return Reading(names, pairs[0], pairs[1], int(bool(options.cumulative)))


def read_bins(
    names: list[Name],
    table: np.ndarray,
    options: Options,
    variable: Name,
    ignored: Sequence[Name] = (),
) -> Reading:
    """`table` has a column for each header. It only shows whether counts may be running totals."""
    if options.edges is not None and not isinstance(options.edges, Mapping):
        return _given(names, options)
    ends = {
        find_name(name, names): tuple(map(float, own))
        for name, own in (options.edges or {}).items()
    }
    rest, cumulative = [name for name in names if name not in ends], 0
    if unread := [name for name in rest if not has_number(name)]:
        raise ValueError(
            f"Cannot read the headers {unread} as bins such as '0-4', '[0, 5)', 'under 5' or "
            "'100+'. Name such columns in unit=, variable= or ignore=, or give their edges=."
        )
    if rest:
        _check_headers(headers := parse(rest))
        bins = _likeliest(headers, options.decimal)
        # A bucket that holds everything shows what the others are, even if it is left out.
        endless = any(words_of(name) in (["inf"], ["+", "inf"]) for name in ignored)
        given = True if endless and options.cumulative is None else options.cumulative
        side, adds_up = _limits(bins, table[:, [names.index(name) for name in rest]], given)
        ordered = sorted(bins, key=lambda one: one[:2])
        found = _from_limits(bins, side) if side else _tiled(ordered, options.values, variable)
        ends |= {one.header.name: one[:2] for one in found}
        cumulative = side * adds_up
    lowers, uppers = np.array([ends[name] for name in names]).T
    return Reading(names, lowers, uppers, cumulative)


def exact_ends(names: list[Name], options: Options) -> np.ndarray | None:
    """(2, m) for closed intervals such as [0, 5), which need no neighbours to be read."""
    headers = parse(names)
    if options.edges is not None or not all(own.exact and len(own.written) == 2 for own in headers):
        return None
    ends = np.array([one[:2] for one in _likeliest(headers, options.decimal or ".")]).T
    return ends if np.isfinite(ends).all() else None


def bounded(reading: Reading, counts: np.ndarray, options: Options) -> Reading:
    """With open ends at their bounds. Buckets of positive limits begin at 0, as in Prometheus."""
    lowers, uppers = reading.lowers.copy(), reading.uppers.copy()
    lower = 0 if options.lower is None and reading.cumulative > 0 <= uppers.min() else options.lower
    for ends, others, bound, option in (
        (lowers, uppers, lower, "lower"),
        (uppers, lowers, options.upper, "upper"),
    ):
        for i in np.flatnonzero(np.isinf(ends)).tolist():
            if bound is None and (counts[:, i].any() or not reading.cumulative):
                raise ValueError(
                    f"The bin {reading.headers[i]!r} has an open end. Give its bound in {option}=."
                )
            ends[i] = others[i] if bound is None else bound
            if lowers[i] > uppers[i]:
                raise ValueError(f"{option}={bound} makes the bin {reading.headers[i]!r} reversed.")
    return reading._replace(lowers=lowers, uppers=uppers)
