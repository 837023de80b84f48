"""How many bins keep the Wasserstein distances between units, as measured on a few of them."""

__lazy_modules__ = ["scipy.spatial.distance"]

import zlib
from typing import NamedTuple

import numpy as np
from scipy.spatial.distance import pdist

from jhist._device.chunks import bucket, portable_length, take_rows
from jhist._device.primitives import Values, namespace, positions_of
from jhist._device.programs import portable
from jhist._device.transfer import fetch
from jhist.histograms.readers.adaptive import Sketch
from jhist.histograms.readers.binning import Column, last_values

_LEAST_BINS, MOST_BINS, _TABLE_BYTES = 32, 1024, 2**29
# 95% of all distances are to be within 5%. A few units can only estimate that, so they get less.
_LEVEL, _MOST_ERROR = 0.95, 0.03
_MOST_UNITS, _LEAST_UNITS, _MOST_RECORDS = 48, 4, 2**18
MOST_PROBED = 2 * _MOST_RECORDS
_UNMEASURED_BINS = 512  # where units are too few or too large to measure, and so are cheap to store
_EVEN_LEVELS, _TAIL_LEVELS = 256, 64


def most_bins(cells: int) -> int:
    return int(np.clip(_TABLE_BYTES // (8 * cells), _LEAST_BINS, MOST_BINS))


@portable("most")
def _records_of(codes: Values, wanted: Values, most: int) -> tuple[Values, Values]:
    chosen = wanted[codes]
    return positions_of(chosen, most), namespace(codes).count_nonzero(chosen)


def probed_units(units: np.ndarray, n_records: int) -> np.ndarray:
    """Chosen by name, so that the order of the records does not matter. There may be none."""
    count = min(len(units), _MOST_UNITS, _MOST_RECORDS * len(units) // n_records)
    keys = [zlib.crc32(str(name).encode(errors="replace")) for name in units.tolist()]
    return np.argsort(keys)[: count if count >= _LEAST_UNITS else 0]


class Probe(NamedTuple):
    """The `rows` of some units' records, unit after unit, and where each unit's end."""

    rows: np.ndarray
    ends: np.ndarray

    @staticmethod
    def of(codes: Values, n_records: int, units: np.ndarray) -> "Probe | None":
        if not len(chosen := probed_units(units, n_records)):
            return None
        wanted = np.zeros(portable_length(len(units) + 1), bool)
        wanted[chosen] = True
        most = min(MOST_PROBED, len(codes))
        positions, found = _records_of(codes, wanted, most)
        length = min(int(fetch(found)), most)
        padded = take_rows(positions, slice(length), portable_length(length))
        rows, own = (np.asarray(a)[:length] for a in fetch((padded, take_rows(codes, padded))))
        order = np.argsort(own, kind="stable")
        return Probe(rows[order], np.flatnonzero(np.diff(own[order])) + 1) if length else None


class _Sample(NamedTuple):
    """One unit's sorted values, and the share of its weight before each and after the last."""

    values: np.ndarray
    levels: np.ndarray

    def quantiles(self, t: np.ndarray) -> np.ndarray:
        return self.values[np.searchsorted(self.levels[1:-1], t)]

    def binned_quantiles(self, t: np.ndarray, edges: np.ndarray, limits: np.ndarray) -> np.ndarray:
        inner = self.levels[np.searchsorted(self.values, limits, side="right")]
        return np.interp(t, np.concatenate([[0], inner, [1]]), edges)


def _samples(column: Column, probe: Probe) -> list[_Sample]:
    count, size = len(probe.rows), portable_length(len(probe.rows))
    values = fetch(take_rows(column.values, probe.rows, size))[:count]
    weights = np.ones(count)
    if column.weights is not None:
        weights = np.asarray(fetch(take_rows(column.weights, probe.rows, size)))[:count]
    found = []
    for own, own_weights in zip(
        np.split(values, probe.ends), np.split(weights, probe.ends), strict=True
    ):
        order = np.argsort(own)[: np.count_nonzero(own < np.inf)]
        if len(order):
            running = np.append(0, np.cumsum(own_weights[order]))
            found.append(_Sample(np.asarray(own[order]), running / running[-1]))
    return found


def fine_enough(sketch: Sketch, column: Column, probe: Probe | None, most: int) -> np.ndarray:
    """The edges of about as few bins as will do, and of `most` if none will."""
    samples = [] if probe is None or sketch.exact_bins <= _LEAST_BINS else _samples(column, probe)
    if len(samples) < _LEAST_UNITS:
        return sketch.edges(min(_UNMEASURED_BINS, most))
    finest = 1 / (2 * max(len(sample.values) for sample in samples) + _EVEN_LEVELS)
    tail = np.geomspace(finest, _TAIL_LEVELS / 4 / _EVEN_LEVELS, _TAIL_LEVELS)
    knots = np.unique(np.concatenate([np.linspace(0, 1, _EVEN_LEVELS + 1), tail, 1 - tail]))
    t, unit = (knots[1:] + knots[:-1]) / 2, sketch.values[-1] / 2 - sketch.values[0] / 2

    def distances(quantiles: list[np.ndarray]) -> np.ndarray:
        return pdist(np.array(quantiles) / unit * np.sqrt(np.diff(knots)))

    exact, count = distances([sample.quantiles(t) for sample in samples]), _LEAST_BINS
    while True:
        edges = sketch.edges(min(count, most))
        limits = last_values(edges)
        binned = distances([sample.binned_quantiles(t, edges, limits) for sample in samples])
        errors = abs(binned - exact) / np.where(exact > 0, exact, np.inf)
        excess = np.quantile(errors, _LEVEL) / _MOST_ERROR
        if excess <= 1 or count >= most:
            return edges
        # The error falls about as fast as the bins multiply.
        count *= min(bucket(int(np.ceil(excess**0.5)), least=2), 4)
