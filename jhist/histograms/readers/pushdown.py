"""Counting records inside the engine that holds them: DuckDB, lazy Polars, Spark and the like.

Only narwhals's expressions are used. What comes back is counts, and samples of a bounded size.
"""

from collections.abc import Callable
from functools import cached_property, reduce
from operator import and_
from typing import Any

import narwhals as nw
import numpy as np

from jhist._tables.frames import Frame, Name, factorize, find_name, identity, numbers, object_array
from jhist.histograms.cells import as_table, just_under
from jhist.histograms.levels import Levels
from jhist.histograms.readers import columns, counting, resolution
from jhist.histograms.readers.adaptive import Sketch
from jhist.histograms.readers.binning import Column, last_values
from jhist.histograms.readers.counting import Counted, Records
from jhist.histograms.validation import cell_name, check_size

Lazy = nw.LazyFrame[Any]

FEW_RECORDS = 2**16
"""A table of no more is simply collected."""
_ORDERING_RECORDS = 2**20  # among which units come in their order of appearance
# Buckets are this many to a factor of e in the distance from the centre, down to this share of the
# central width.
_BUCKETS, _FINEST = 512, 1e-3
_STAND_INS, _TAIL_STAND_INS = 2**18, 4  # the last so many at each end keep all their buckets
_MOST_SPIKES, _LEAST_SPIKE = 8, 0.005
# Keys that every engine can look for by their Python values.
_LITERAL_TYPES = nw.String, nw.Categorical, nw.Enum, nw.Boolean, nw.Date, nw.Datetime
_VALUE, _BIN = "jhist_value", "jhist_bin"


def _bin_numbers(x: nw.Expr, limits: list[float], first: int) -> nw.Expr:
    """A binary search. Unlike arithmetic, it rounds nowhere, and so is the same in every engine."""
    if not limits:
        return nw.lit(first, nw.Int16 if abs(first) < 2**14 else nw.Int32)
    half = len(limits) // 2
    below = _bin_numbers(x, limits[:half], first)
    above = _bin_numbers(x, limits[half + 1 :], first + half + 1)
    return nw.when(x <= limits[half]).then(below).otherwise(above)


def with_values(head: Frame, lazy: Lazy, names: list[Name]) -> Frame:
    """A table's first records, and later ones for the columns of text that those leave empty."""
    parts = [head]
    for name in (find_name(name, head.columns) for name in names):
        column = head.get_column(name)
        if not column.dtype.is_numeric() and column.null_count() == len(head):
            parts.append(lazy.drop_nulls(name).head(FEW_RECORDS).collect())
    return nw.concat(parts)


class Engine:
    """A lazy table, with its first records as `head`. `read` makes `Records` of any rows."""

    def __init__(
        self,
        lazy: Lazy,
        keys: list[Name],
        weights: Name,
        head: Records,
        read: Callable[[Frame], Records],
    ) -> None:
        self.keys, self.weights, self.head, self.read = keys, weights, head, read
        self.lazy = lazy.select(
            *dict.fromkeys([*keys, *head.variables, *([] if weights is None else [weights])])
        )
        self.sizes = self._sizes()
        first = factorize(lazy.select(keys).head(_ORDERING_RECORDS).collect(), keys)[1]
        labels = factorize(self.sizes, keys)[1]
        names: dict[Name, Name] = {}
        for label in (*first, *labels):
            names.setdefault(identity(label), label)
        self.places = {key: i for i, key in enumerate(names)}
        self.units, self.size_codes = object_array([*names.values()]), self._codes(self.sizes)
        self.lost = 0
        """The records that have a value but no key."""

    def _sizes(self) -> Frame:
        """Each unit's number of records. Its weights are checked on the way."""
        sums = [nw.len().alias(_VALUE)]
        lazy = self.lazy
        if self.weights is not None:
            w = nw.col(self.weights).cast(nw.Float64)
            sound = (w.is_finite() & (w >= 0)).fill_null(False)
            lazy = lazy.with_columns((~sound).cast(nw.Int64).alias(_BIN))
            sums.append(nw.col(_BIN).sum())
        sizes = lazy.group_by(self.keys).agg(*sums).sort(self.keys).collect()
        codes, labels = factorize(sizes, self.keys)
        if self.weights is not None and (bad := (numbers(sizes, _BIN) > 0) & (codes >= 0)).any():
            raise ValueError(
                f"Unit {labels[codes[bad.argmax()]]!r}: weight column {self.weights!r} has a value "
                "that is missing, infinite or negative."
            )
        return sizes

    def _codes(self, frame: Frame) -> np.ndarray:
        codes, labels = factorize(frame, self.keys)
        return np.array([*(self.places[identity(label)] for label in labels), -1], int)[codes]

    def _weighted(self) -> Lazy:
        return self.lazy if self.weights is None else self.lazy.filter(nw.col(self.weights) > 0)

    def _ticks(self, name: Name) -> float:
        """In a duration's second, or else 1. Engines divide inexactly, so they keep the ticks."""
        dtype = self.lazy.collect_schema()[name]
        return (1e9 if dtype.time_unit == "ns" else 1e6) if isinstance(dtype, nw.Duration) else 1

    def _numbers(self, name: Name) -> Lazy:
        """The records that have this variable, with it as `_VALUE`."""
        x = nw.col(name)
        if (ticks := self._ticks(name)) > 1:
            x = x.dt.total_nanoseconds() if ticks == 1e9 else x.dt.total_microseconds()
        found = self._weighted().with_columns(x.cast(nw.Float64).alias(_VALUE))
        return found.filter(~nw.col(_VALUE).is_nan())

    def _tallied(self, records: Lazy, by: Name) -> tuple[Frame, np.ndarray, np.ndarray]:
        """By unit and value of `by`: the unit's number, and sums of weights and their squares."""
        sums = [nw.len().alias("jhist_n")]
        if self.weights is not None:
            w = nw.col(self.weights).cast(nw.Float64)
            records = records.with_columns(jhist_w=w, jhist_ww=w * w)
            sums += [nw.col("jhist_w", "jhist_ww").sum()]
        found = records.group_by(list(dict.fromkeys([*self.keys, by]))).agg(*sums).collect()
        codes = self._codes(found)
        names = ["jhist_n"] if self.weights is None else ["jhist_w", "jhist_ww"]
        keyless = (codes < 0) & ~found.get_column(by).is_null().to_numpy()
        self.lost = max(self.lost, int(numbers(found, "jhist_n")[keyless].sum()))
        return found, codes, np.array([numbers(found, name) for name in names])

    def _table(
        self, codes: np.ndarray, bins: np.ndarray, sums: np.ndarray, s: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """Counts (n, s) and sums by unit, from the entries that have a unit and a bin."""
        n, used = len(self.units), (codes >= 0) & (bins >= 0) & (bins < s)
        counts = np.bincount(codes[used] * s + bins[used].astype(int), sums[0, used], n * s)
        return counts.reshape(n, s), np.array(
            [np.bincount(codes[used], own[used], n) for own in sums]
        )

    @cached_property
    def _probed(self) -> tuple[Records, resolution.Probe | None]:
        """The records of a few whole units."""
        chosen = resolution.probed_units(self.units, int(numbers(self.sizes, _VALUE).sum()))
        if not len(chosen):
            return self.head, None
        dtypes = [self.lazy.collect_schema()[key] for key in self.keys]
        if not all(dtype.is_numeric() or dtype in _LITERAL_TYPES for dtype in dtypes):
            return self.head, resolution.Probe.of(
                self.head.codes, len(self.head.codes), self.head.units
            )
        own = self.sizes.filter(np.isin(self.size_codes, chosen).tolist())
        wanted = reduce(
            and_, (nw.col(key).is_in(own.get_column(key).unique().to_list()) for key in self.keys)
        )
        data = self.read(self.lazy.filter(wanted).head(resolution.MOST_PROBED).collect())
        return data, resolution.Probe.of(data.codes, len(data.codes), data.units)

    def _stand_ins(self, j: int, outside: str) -> np.ndarray:
        """Values that are spread as all of a variable's are, from counts in fine buckets."""
        name, x = self.head.variables[j], nw.col(_VALUE)
        seen = np.concatenate([self.head.values[j], self._probed[0].values[j]])
        seen = np.rint(seen * ticks) if (ticks := self._ticks(name)) > 1 else seen
        seen = seen[np.isfinite(seen)] if np.isfinite(seen).any() else np.zeros(1)
        low, centre, high = np.quantile(seen, [0.25, 0.5, 0.75]).tolist()
        values, copies = np.unique(seen, return_counts=True)
        most = np.argsort(-copies)[:_MOST_SPIKES]
        spikes = {0.0, *values[most[copies[most] > _LEAST_SPIKE * len(seen)]].tolist()}
        finest = _FINEST * (high - low or float(np.ptp(seen)) or abs(centre) or 1.0)
        bucket = (((x - centre).abs() / finest + 1).log() * _BUCKETS).floor()
        # A frequent value gets a bucket of its own.
        bucket = bucket + x.is_in(sorted(spikes)).cast(nw.Float64) / 2
        keyed = (
            self._numbers(name)
            .drop_nulls(self.keys)
            .select(x, nw.when(x < centre).then(-1 - bucket).otherwise(bucket).alias(_BIN))
        )
        found = (
            keyed.group_by(_BIN).agg(low=x.min(), high=x.max(), n=nw.len()).sort("low").collect()
        )
        lows, highs, counts = (numbers(found, column) for column in ("low", "high", "n"))
        if not (finite := np.isfinite(lows) & np.isfinite(highs)).all() and outside != "drop":
            raise ValueError(
                f"Column {name!r} has infinite values. Remove them, or pass outside='drop'."
            )
        if not finite.any():
            raise ValueError(f"Column {name!r} has no values.")
        return _spread_over(lows[finite] / ticks, highs[finite] / ticks, counts[finite])

    def _chosen_edges(self, j: int, count: int, strategy: str, outside: str) -> np.ndarray:
        values = self._stand_ins(j, outside)
        if strategy == "equal_width":
            return np.linspace(values.min(), values.max(), count + 1)
        sketch = Sketch(values, len(values))
        if strategy == "adaptive":
            return sketch.edges(count)
        data, probe = self._probed
        column = Column(
            data.codes, np.where(np.isfinite(data.values[j]), data.values[j], np.inf), data.weights
        )
        return resolution.fine_enough(sketch, column, probe, count)

    def _counted(
        self, j: int, edges: np.ndarray, outside: str
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        name, s = self.head.variables[j], len(edges) - 1
        limits = np.concatenate([just_under(edges[:1]), last_values(edges), edges[-1:]])
        if (ticks := self._ticks(name)) > 1:
            nearest = np.rint(limits * ticks)
            limits = nearest - (nearest / ticks > limits)
        binned = self._numbers(name).with_columns(
            _bin_numbers(nw.col(_VALUE), limits.tolist(), -1).alias(_BIN)
        )
        found, codes, sums = self._tallied(binned, _BIN)
        bins = numbers(found, _BIN)
        beyond = ((bins < 0) | (bins == s)) & (codes >= 0)
        between = counting.are_points(edges) and (bins % 2 == 1).any()
        if outside == "widen" and (beyond.any() or between):
            values = self._stand_ins(j, outside)
            return self._counted(
                j, counting.widened(edges, values, values.min(), values.max()), "raise"
            )
        if outside == "raise" and beyond.any():
            raise ValueError(
                f"{cell_name(self.units[codes[beyond.argmax()]], name)}: there are values "
                f"outside the edges ({edges[0]} to {edges[-1]}). Widen the edges, or pass "
                "outside='widen', 'clip' or 'drop'."
            )
        return edges, *self._table(
            codes, bins.clip(0, s - 1) if outside == "clip" else bins, sums, s
        )

    def tabulate(
        self,
        bins: list[int | np.ndarray],
        strategy: str,
        outside: str,
        known: dict[Name, Levels | None],
    ) -> tuple[Records, Counted]:
        """As `counting.tabulate`. The records that come with it have only their names."""
        n, kinds, parts = len(self.units), list(self.head.kinds), []
        check_size(n, len(bins), max(b if isinstance(b, int) else len(b) for b in bins))
        for j, (name, own) in enumerate(zip(self.head.variables, bins, strict=True)):
            if before := kinds[j]:
                found, codes, sums = self._tallied(self._weighted(), name)
                values, levels = columns.read(found, name, not before.ordered, known)
                kinds[j], edges = levels, (levels or before).edges
                places = values * (1 + before.ordered)  # a gap follows each ordered level
                parts.append((edges, *self._table(codes, places, sums, len(edges) - 1)))
            elif isinstance(own, int):
                parts.append(
                    self._counted(j, self._chosen_edges(j, own, strategy, outside), "drop")
                )
            else:
                parts.append(self._counted(j, own, outside))
        grids, counts, totals = map(list, zip(*parts, strict=True))
        by_cell = None if self.weights is None else np.stack(totals, axis=-1)
        names = self.head._replace(units=self.units, kinds=tuple(kinds))
        return names, Counted(*as_table(grids, counts, n), by_cell)


def _spread_over(lows: np.ndarray, highs: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Evenly ranked values from buckets, and the ends of those in the tails or, if few, of all."""
    ends = np.cumsum(counts)
    step = max(ends[-1] / _STAND_INS, 1)
    ranks = np.arange(step / 2, ends[-1], step)
    own = np.searchsorted(ends, ranks)
    even = highs[own] - (highs - lows)[own] * (ends[own] - ranks) / counts[own]
    far = np.minimum(ends - counts, ends[-1] - ends) < _TAIL_STAND_INS * step
    far |= len(counts) <= resolution.MOST_BINS
    return np.concatenate([even, lows[far], highs[far & (highs > lows)]])
