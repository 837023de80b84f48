"""Sampling noise: a unit of m records varies 1 + m₀/m times as much as a very large one."""

__lazy_modules__ = ["sklearn.cluster"]

from typing import NamedTuple

import numpy as np
from sklearn.cluster import KMeans

from jhist._device.chunks import evenly_spaced, take_rows
from jhist._device.primitives import Values, namespace
from jhist._device.programs import portable
from jhist._device.threads import one_blas_thread
from jhist._device.transfer import fetch
from jhist.histograms import Histograms
from jhist.trimmed.gaps import filled_in
from jhist.trimmed.processes import common_median

_MOST_UNITS, _LEAST_UNITS = 1024, 20
_SPARE_CLUSTERS, _UNITS_PER_CLUSTER = 2, 8  # of the pilot, whose spare ones take odd units
_PILOTS, _TRIED = 2, 32
_ENDS = [0.05, 0.95]  # the sizes that stand for small and for large units
_LEAST_RATIO = 2.0  # of those two's variances, under which the noise is not worth allowing for
# A squared distance's noise is about a record's variance over m, and up to this many times that.
_MOST_NOISE = 10.0
_LEAST_GAIN = 3.0  # in log-likelihood, over no dependence on size


class SamplingNoise(NamedTuple):
    """At `records`, noise and real variation are equal. Fitted units' precisions average 1."""

    records: float
    factor: float

    def precisions(self, h: Histograms) -> np.ndarray:
        """Units whose sizes are unknown count as average ones."""
        if h.record_counts is None:
            return np.ones(len(h))
        return self.of_sizes(np.asarray(fetch(_unit_sizes(h))))

    def of_sizes(self, sizes: np.ndarray) -> np.ndarray:
        return self.factor * sizes / (sizes + self.records)


def _unit_sizes(h: Histograms) -> Values:
    assert h.record_counts is not None
    return _harmonic_means(h.record_counts.resident, h.store.presence())


@portable()
def _harmonic_means(sizes: Values, present: Values) -> Values:
    inverses = (present / sizes).sum(axis=1)
    return namespace(sizes).where(inverses > 0, present.sum(axis=1) / inverses, 1)


def _misfits(
    squares: np.ndarray, sizes: np.ndarray, tried: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """For each m₀, how far log squares lie from c (1 + m₀/m) on average, and that c."""
    logs = np.log(squares) - np.log1p(tried[:, None] / sizes)
    middles = np.median(logs, axis=1)
    return abs(logs - middles[:, None]).mean(axis=1), np.exp(middles)


def _records(x: np.ndarray, sizes: np.ndarray, k: int, within: float) -> float:
    """m₀, from how the residuals of a rough clustering fall with size. 0 if they do not."""
    small, large = np.quantile(sizes, _ENDS)
    tried = np.append(0, np.geomspace(small, large, _TRIED))
    count = min(k + _SPARE_CLUSTERS, len(np.unique(x, axis=0)) // _UNITS_PER_CLUSTER) or 1
    records = float(np.median(sizes))
    for _ in range(_PILOTS):
        pilot = KMeans(count, n_init=2, random_state=0).fit(x, None, sizes / (sizes + records))
        squares = np.square(x - pilot.cluster_centers_[pilot.labels_]).sum(axis=1)
        apart = squares > np.finfo(float).eps * within
        if apart.sum() < _LEAST_UNITS:
            return 0.0
        misfits, levels = _misfits(squares[apart], sizes[apart], tried)
        # Weights that only look like counts promise less noise than there is.
        misfits[levels * tried > _MOST_NOISE * within] = np.inf
        records = float(tried[misfits.argmin()])
    gain = apart.sum() * np.log(misfits[0] / misfits.min())
    return records if gain > _LEAST_GAIN else 0.0


def noise_of(
    h: Histograms, x: Values, widths: np.ndarray, weights: np.ndarray, k: int, shared: bool
) -> SamplingNoise | None:
    """For about k clusters of units with coordinates x, under the variables' weights."""
    found = np.array([0.0, 1.0])
    if h.record_counts is not None and len(h) >= _LEAST_UNITS:
        rows = evenly_spaced(len(h), _MOST_UNITS)
        sizes = np.asarray(fetch(take_rows(_unit_sizes(h), rows)))
        small, large = np.quantile(sizes, _ENDS)
        if large > _LEAST_RATIO * small:
            found = _estimate(h, x, rows, sizes, np.sqrt(weights).repeat(widths), weights, k)
    records, factor = common_median(found, shared).tolist()
    return SamplingNoise(records, factor) if records else None


def _estimate(
    h: Histograms,
    x: Values,
    rows: np.ndarray,
    sizes: np.ndarray,
    roots: np.ndarray,
    weights: np.ndarray,
    k: int,
) -> np.ndarray:
    points = np.asarray(fetch(take_rows(x, rows))) * roots
    points = filled_in(points) if np.isnan(points).any() else points
    # In an order of their own, so that the order of the units does not matter.
    order = np.lexsort((*points.T[:1], sizes))
    variances = np.asarray(fetch(take_rows(h.store.variances.resident, rows))).mean(axis=0)
    within = np.where(h.category_counts > 0, 1, variances) @ weights
    with one_blas_thread:
        records = _records(points[order], sizes[order], k, within)
    shares = sizes / (sizes + records)
    small, large = np.quantile(shares, _ENDS)
    return np.array([records * (large > _LEAST_RATIO * small), 1 / shares.mean()])
