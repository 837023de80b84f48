"""From a variable's headers to its bins. They are read as a set, by their numbers and order."""

import math
import re
from collections.abc import Mapping, Sequence
from itertools import pairwise, takewhile
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from jhist._tables.checks import check_choice
from jhist._tables.frames import Name, find_name, preview
from jhist.histograms.readers.ends import USE_EDGES, Bin, is_short, read_ends
from jhist.histograms.readers.headers import has_number, parse, words_of
from jhist.histograms.validation import as_numbers

_AGES = {"age", "ages", "aged", "y", "yr", "yrs", "year", "years"}
_MOST_COUNTED = 20  # single values. A table of counts seldom lists more, and one of ages does
_RISES_BY_CHANCE = 60  # steps between neighbouring columns that might never fall in plain counts


class Options(NamedTuple):
    """As `from_wide` describes them."""

    lower: float | None = None
    upper: float | None = None
    edges: ArrayLike | Mapping[Name, tuple[float, float]] | None = None
    decimal: str | None = None
    values: str | None = None
    cumulative: bool | None = None
    inclusive: bool | None = None


class Overlap(ValueError):
    """Bins that no one unit can have together."""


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
            row, column = np.argwhere(counts < 0)[0].tolist()
            raise ValueError(
                f"Unit {units[row]!r}: the cumulative counts fall at {self.headers[column]!r}. If "
                "each column counts only its own bin, pass cumulative=False."
            )
        return counts


def _check_order(ordered: list[Bin]) -> None:
    for one in ordered:
        if one.low > one.high:
            raise ValueError(f"The bin {one.header.name!r} is reversed. {USE_EDGES}")
    for a, b in pairwise(ordered):
        if a.high > b.low or a[:2] == b[:2]:
            raise Overlap(f"The bins {a.header.name!r} and {b.header.name!r} overlap. {USE_EDGES}")
    if any(one.closed and not one.single for one in ordered):
        beside = [a.high == b.low or is_short(a, b) for a, b in pairwise(ordered)]
        for one, before, after in zip(ordered, [False, *beside], [*beside, False], strict=True):
            if one.single and one.low and not (before or after):
                raise ValueError(
                    f"The header {one.header.name!r} is a single number, apart from all the "
                    f"ranges. {USE_EDGES}"
                )


def _spacing(ordered: list[Bin]) -> float:
    """The step between single numbers such as 0, 5 and 10, or 0 if there is no one step."""
    steps = np.diff([one.low for one in ordered if one.single])
    return float(steps[0]) if len(steps) and np.allclose(steps, steps[0]) else 0.0


def _are_counts(ordered: list[Bin], short: bool, values: str | None, variable: Name) -> bool:
    """Whether a header such as 2 means that very number, and not all up to 3."""
    if values is not None:
        return check_choice("values", values, ("counts", "ages")) == "counts"
    singles = [one.header for one in ordered if one.single]
    named = takewhile(lambda word: word != "per", words_of(variable))
    words = {word for own in singles for word in own.before + own.after} | set(named)
    if len(singles) == len(ordered):
        padded = any(re.match(r"0\d", str(own.written[0])) for own in singles)
        if not words & _AGES and all(own.before and (padded or not own.after) for own in singles):
            raise ValueError(
                f"The numbers in {preview([own.name for own in singles], 3)} may be values or "
                "only number the bins. Pass values='counts' or values='ages', or give edges=."
            )
        return True
    ranges = [one.header for one in ordered if one.closed and not one.single]
    lone = len(singles) == 1 and ranges and not any("or" in own.between for own in ranges)
    spaced = not ranges and _spacing(ordered) > 0
    if (short or spaced) and 0 < len(singles) <= _MOST_COUNTED and not (lone or words & _AGES):
        raise ValueError(
            f"The header {singles[-1].name!r} could be that very number, as in a count of "
            "children, or all up to the next, as in an age. Pass values='counts' or "
            "values='ages'."
        )
    return False


def _tiled(ordered: list[Bin], values: str | None, variable: Name) -> list[Bin]:
    """0-4 before 5-9 ends at 5, and then so do the bins that have no neighbour to say so."""
    _check_order(ordered)
    pairs = list(pairwise(ordered))
    short = [(a, b.low - a.high) for a, b in pairs if is_short(a, b)]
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
    has_ranges = any(one.closed and not one.single for one in ordered)
    step = short[0][1] if short else 0.0 if has_ranges else _spacing(ordered) or 1.0
    found: list[Bin] = []
    for one, following in zip(ordered, [*ordered[1:], None], strict=True):
        high = one.high
        if step and following and is_short(one, following):
            high, step = following.low, following.low - one.high
        elif one.closed and not one.excludes_high:
            meets = following and following.closed and following.low == high
            high = high if meets else round(high + step, 12)
        found.append(
            one._replace(low=max(one.low, found[-1].high) if found else one.low, high=high)
        )
    return found


def _as_counts(ordered: list[Bin], step: float) -> list[Bin]:
    """Under 2 ends at 1, and over 4 begins at 5."""
    found = list(ordered)
    if len(found) > 1 and not found[0].closed and found[0].high == found[1].low:
        found[0] = found[0]._replace(high=found[0].high - step)
    if len(found) > 1 and not found[-1].closed and found[-1].low == found[-2].high:
        found[-1] = found[-1]._replace(low=found[-1].low + step)
    return found


def _limits(bins: list[Bin], table: np.ndarray, cumulative: bool | None) -> tuple[int, bool]:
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


def _from_limits(bins: list[Bin], side: int) -> list[Bin]:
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
    cumulative = _has_endless(names) if options.cumulative is None else options.cumulative
    return Reading(names, pairs[0], pairs[1], int(cumulative))


def _has_endless(names: Sequence[Name]) -> bool:
    """A bucket that holds everything shows what the others are, even if it is left out."""
    return any(words_of(name) in (["inf"], ["+", "inf"]) for name in names)


def _read(names: list[Name], table: np.ndarray, options: Options, variable: Name) -> Reading:
    bins = read_ends(names, options.decimal)
    side, adds_up = _limits(bins, table, options.cumulative)
    found = sorted(bins, key=lambda one: one[:2])
    if side:
        found = _from_limits(bins, side)
    elif options.inclusive is False:
        _check_order(found)
    else:
        found = _tiled(found, options.values, variable)
    lowers, uppers = np.array([one[:2] for one in found]).T
    return Reading([one.header.name for one in found], lowers, uppers, side * adds_up)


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
    rest = [name for name in names if name not in ends]
    if unread := [name for name in rest if not has_number(name)]:
        raise ValueError(
            f"Cannot read the headers {unread} as bins such as '0-4', '[0, 5)', 'under 5' or "
            "'100+'. Name such columns in unit=, variable= or ignore=, or give their edges=."
        )
    if options.cumulative is None and _has_endless([*ignored, *ends]):
        options = options._replace(cumulative=True)

    def read(some: list[Name]) -> Reading:
        return _read(some, table[:, [names.index(name) for name in some]], options, variable)

    cumulative = int(bool(options.cumulative))
    if rest:
        try:
            # Headers that have their edges given still tell how the others are meant.
            found = read([name for name in names if has_number(name)])
        except ValueError:
            if not ends:
                raise
            found = read(rest)
        for name, low, high in zip(found.headers, found.lowers, found.uppers, strict=True):
            ends.setdefault(name, (low, high))
        cumulative = found.cumulative
    lowers, uppers = np.array([ends[name] for name in names]).T
    return Reading(names, lowers, uppers, cumulative)


def exact_ends(names: list[Name], options: Options) -> np.ndarray | None:
    """(2, m) for closed intervals such as [0, 5), which need no neighbours to be read."""
    headers = parse(names)
    if options.edges is not None or not all(own.exact and len(own.written) == 2 for own in headers):
        return None
    ends = np.array([one[:2] for one in read_ends(names, options.decimal or ".")]).T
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
