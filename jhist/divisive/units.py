"""The units that a tree divides, with their weights and their measure."""

import dataclasses
import functools

import numpy as np
from scipy.spatial.distance import pdist, squareform

from jhist._device.chunks import evenly_spaced, pad_rows, padded_length
from jhist._device.memory import has_room
from jhist._device.primitives import Values, namespace
from jhist._device.programs import portable
from jhist._device.transfer import Stored, fetch
from jhist.divisive.points import PointCuts, WassersteinCuts, sums_over_pairs
from jhist.divisive.squares import group_pair_sums
from jhist.geometry.averages import averages
from jhist.geometry.distances import Centres
from jhist.geometry.groups import Groups, group_weights, groups_of, single_group
from jhist.geometry.inertia import ROUNDING, exact_inertia, inertia_about
from jhist.histograms import Histograms
from jhist.histograms.legendre import project, widths_of
from jhist.metrics.comparison import Comparison, is_euclidean
from jhist.metrics.matrix import pairwise
from jhist.metrics.measure import Measure
from jhist.metrics.scaling import scaled_weights, variable_spreads
from jhist.metrics.sweeps import matrix
from jhist.metrics.tiles import MeasuredPairs, Pairs, StoredPairs, check_user_metric

EXACT_UNITS = 1024
"""Up to this many histograms, Wasserstein gains come from all pairs instead of coordinates."""

# Centres have thousands of bins, so that all pairs of many take long. Being smooth, they mostly
# have coordinates that fix each squared distance to within this share.
_MANY_CENTRES, _CENTRE_TERMS, _CLOSE_ENOUGH = 24, 256, 1e-6
_SHARES_SAMPLE = 2048  # units whose pairs give the variables' shares to about a hundredth
_ROUNDED_SHARE = 1e-13  # of a variance, by which its residual may be off


def _squared_gaps(centres: Histograms, weights: np.ndarray) -> np.ndarray:
    """The squared Wasserstein distances between barycentres, (k, k)."""
    # Padded to a common number of bins, so that they need no program of their own.
    centres = centres.with_bins(*Centres(centres).cells)
    if len(centres) > _MANY_CENTRES:
        found = fetch(project(centres, _CENTRE_TERMS))
        seen = pdist(
            found.coordinates, "sqeuclidean", w=weights.repeat(widths_of(centres, _CENTRE_TERMS))
        )
        roundings = _ROUNDED_SHARE * centres.store.variances.host
        rest = np.sqrt((np.abs(found.residuals) + roundings) @ weights)
        first, second = (rest[side] for side in np.triu_indices(len(rest), 1))
        if (2 * first * second <= _CLOSE_ENOUGH * seen).all():
            return squareform(seen + first**2 + second**2)
    return np.asarray(pairwise(centres, variable_weights=weights)) ** 2


@portable()
def _without_weightless(labels: Values | int, weights: Values) -> Values:
    return namespace(weights).where(weights > 0, labels, -1)


@portable()
def _column_inertia(x: Values, weights: Values) -> Values:
    # Offsets from one of the rows make a constant column's inertia exactly 0.
    offsets = x - x[weights.argmax()]
    return weights @ (offsets - weights @ offsets) ** 2


@portable()
def _column_means(x: Values) -> Values:
    return x.mean(axis=0)


@dataclasses.dataclass
class Units:
    """`data` is Histograms, an ordinary table or, with no `measure`, a precomputed matrix.

    The `weights` sum to 1, and `n_weighted` of them are positive.
    """

    data: Histograms | Stored
    weights: Stored
    n_weighted: int
    measure: Measure | None
    variable_weights: np.ndarray

    def __len__(self) -> int:
        return self.weights.shape[0]

    @property
    def precomputed(self) -> bool:
        return self.measure is None

    @property
    def euclidean(self) -> bool:
        return self.measure is not None and is_euclidean(self.measure)

    @property
    def in_coordinates(self) -> bool:
        few_histograms = isinstance(self.data, Histograms) and len(self) <= EXACT_UNITS
        return self.euclidean and not few_histograms

    @property
    def histograms(self) -> Histograms:
        data = self.data
        return data if isinstance(data, Histograms) else Histograms.from_points(data.resident)

    @functools.cached_property
    def comparison(self) -> Comparison:
        assert self.measure is not None
        h, metric, order = self.histograms, self.measure.metric, self.measure.order
        comparison = Comparison.of([h], metric, order, self.variable_weights)
        check_user_metric(comparison, h)
        return comparison

    def padded_weights(self) -> Values:
        return pad_rows(self.weights.resident, padded_length(len(self)), fill=0)

    def groups(self, labels: Values | int, k: int) -> Groups:
        """The units that have weight, under each label."""
        return groups_of(_without_weightless(labels, self.weights.resident), k)

    def everyone(self) -> Groups:
        return single_group(len(self)) if self.n_weighted == len(self) else self.groups(0, 1)

    def matrix(self) -> Values:
        """All the dissimilarities."""
        if self.precomputed and isinstance(self.data, Stored):
            return self.data.resident
        return matrix(self.comparison, self.histograms)

    def measured_pairs(self) -> MeasuredPairs:
        return MeasuredPairs(self.comparison, self.histograms)

    def pairs(self, reused: bool = False) -> Pairs:
        """Tiles of squared dissimilarities. A GPU with room stores those that are `reused`."""
        if self.precomputed or (reused and has_room(8 * len(self) ** 2)):
            return StoredPairs(self.matrix())
        return self.measured_pairs()

    def point_cuts(self, terms: int) -> PointCuts:
        weights = self.padded_weights()
        if isinstance(self.data, Histograms):
            return WassersteinCuts(self.data, terms, self.variable_weights, weights)
        return PointCuts(pad_rows(self.data.resident, len(weights)), self.variable_weights, weights)

    def pair_sums(self, groups: Groups) -> np.ndarray:
        """Σ g_u g_v d(u, v)² for u in one group and v in another, (k, k)."""
        if not self.in_coordinates:
            return group_pair_sums(self.pairs(), groups, self.weights.resident)
        if isinstance(self.data, Stored):
            return self.point_cuts(1).pair_sums(groups)
        h, weights = self.data, self.weights.resident
        found = averages(h, groups, weights)
        inertia = inertia_about(found, h, groups, weights) @ self.variable_weights
        apart = _squared_gaps(found.table(h), self.variable_weights)
        return sums_over_pairs(group_weights(groups, weights), inertia, apart)

    def inertia_within(self, groups: Groups) -> float:
        weights = self.weights.resident
        if self.in_coordinates and isinstance(self.data, Histograms):
            return float(
                exact_inertia(self.data, groups, weights).sum(axis=0) @ self.variable_weights
            )
        return float((np.diag(self.pair_sums(groups)) / (2 * group_weights(groups, weights))).sum())

    def scaled(self, by_inertia: bool, sample_weight: np.ndarray | None) -> "Units":
        """With each variable's dissimilarity divided by its spread, or given an inertia of 1.

        An ordinary table gets the second, as in DIVCLUS-T.
        """
        if self.measure is None:
            raise ValueError("scale has no meaning for a precomputed matrix.")
        if by_inertia or not isinstance(self.data, Histograms):
            inertia = self._inertia_by_variable()
            spreads = np.sqrt(np.where(inertia > 0, inertia, 1))
        else:
            comparison = None if self.euclidean else self.comparison
            spreads = variable_spreads([self.data], sample_weight, comparison)
        weights = scaled_weights(self.variable_weights, spreads, self.measure.order)
        return dataclasses.replace(self, variable_weights=weights)

    def variable_shares(self) -> np.ndarray:
        """Of the variables' own inertias, under their weights."""
        if self.measure is None:
            raise AttributeError("A precomputed matrix has no variables to share it out among.")
        units = self
        if not self.euclidean and len(self) > _SHARES_SAMPLE:
            rows = np.flatnonzero(self.weights.host)[evenly_spaced(self.n_weighted, _SHARES_SAMPLE)]
            weights = Stored(self.weights.host[rows])
            units = Units(
                self.histograms[rows], weights, len(rows), self.measure, self.variable_weights
            )
            vars(units)["comparison"] = self.comparison.for_tables(units.histograms)
        factors = (self.variable_weights > 0) * self.variable_weights ** (2 / self.measure.order)
        parts = units._inertia_by_variable() * factors
        return parts / (parts.sum() or 1)

    def _inertia_by_variable(self) -> np.ndarray:
        weights = self.weights.resident
        if not self.euclidean:
            pairs, everyone = self.measured_pairs(), self.everyone()
            parts = map(pairs.of_variable, range(len(self.variable_weights)))
            return np.array([group_pair_sums(part, everyone, weights).item() / 2 for part in parts])
        if isinstance(self.data, Stored):
            return np.asarray(fetch(_column_inertia(self.data.resident, weights)))
        inertia = exact_inertia(self.data, self.everyone(), weights)[0]
        variances = fetch(_column_means(self.data.store.variances.resident))
        return np.where(inertia > ROUNDING * variances, inertia, 0)
