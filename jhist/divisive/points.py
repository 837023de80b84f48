"""Cut gains where units are points of a Euclidean space, in time linear in their number."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from jhist._device.chunks import chunk_rows, evenly_spaced, pad_rows, portable_length, take_rows
from jhist._device.devices import on_cpu
from jhist._device.primitives import Values, window
from jhist._device.programs import portable, program
from jhist._device.threads import run_all
from jhist._device.transfer import fetch, upload
from jhist.divisive.cuts import Points, Scatter, point_cuts, scatter_of
from jhist.divisive.growth import Arrangement, Span
from jhist.geometry.groups import Groups, group_moments, group_weights
from jhist.geometry.inertia import exact_inertia, inertia_left_out
from jhist.histograms import Histograms
from jhist.histograms.legendre import by_variable, project, widths_of

FIRST_TERMS = 16
MOST_LOSS = 7e-5
"""The share of a cut's gain that its coordinates may leave out."""
WIDEST_WINDOW = 2**17
"""Units that a kernel reads at once. This fills a GPU; more would be wasted on small clusters."""

_LOSS_SAMPLES = (128, 1024, 8192)  # units of each side; a failed check is repeated on more
_BYTES_PER_COORDINATE = 16  # its offset and its running sum


class Candidates(NamedTuple):
    """A cluster's inertia and, for each order, its best cut's gain and the units left of it."""

    inertia: float
    gains: np.ndarray
    left_sizes: np.ndarray


@program("width")
def _scatter(points: Points, orders: Array, where: Array, width: int) -> Scatter:
    column, start, stop = where
    # A slice of a row, unlike the row itself, is not copied.
    offset = column * orders.shape[1]
    return scatter_of(points, orders.ravel(), offset + start, offset + stop, width)


@program("together", "width")
def _cuts(
    points: Points,
    scatter: Scatter,
    tiers: Array,
    orders: Array,
    request: Array,
    together: int,
    width: int,
) -> Array:
    """Rows of gains, left sizes, and the cluster's inertia: one array to fetch."""
    gains, left_sizes = point_cuts(points, scatter, tiers, orders, request, together, width)
    return jnp.stack([gains, left_sizes, jnp.full_like(gains, scatter.inertia.sum())])


class PointCuts:
    """Units as padded coordinates (length, Σ widths), with their padded weights."""

    def __init__(
        self,
        coordinates: Values,
        variable_weights: np.ndarray,
        weights: Values,
        widths: np.ndarray | None = None,
    ) -> None:
        self.widths = np.ones(len(variable_weights), int) if widths is None else widths
        self.factors = np.repeat(variable_weights, self.widths)
        self.points = upload(Points(coordinates, self.factors, weights))

    def _width(self, together: int) -> int:
        length, d = self.points.coordinates.shape
        return min(chunk_rows(length, _BYTES_PER_COORDINATE * together * d), spare_places(length))

    def scatter(self, orders: Values, column: int, span: Span) -> Scatter:
        return _scatter(self.points, orders, np.array([column, *span]), self._width(1))

    def split(self, arrangement: Arrangement, left: Span, right: Span) -> None:
        """Nothing is kept for each cluster."""

    def candidates(
        self, arrangement: Arrangement, tiers: Values, cluster: Span, least: int
    ) -> Candidates:
        orders = upload(arrangement.orders)
        scatter = self.scatter(orders, 0, cluster)
        # A CPU gives each order a core, and a GPU takes them all at once.
        together = 1 if on_cpu() else len(orders)

        def search(column: int) -> Values:
            request, width = np.array([column, *cluster, least]), self._width(together)
            return fetch(_cuts(self.points, scatter, tiers, orders, request, together, width))

        gains, left_sizes, inertia = np.hstack(run_all(search, range(0, len(orders), together)))
        return Candidates(inertia[0], gains, left_sizes.astype(int))

    def own_share(
        self, arrangement: Arrangement, column: int, j: int, left: Span, right: Span
    ) -> float:
        """The share of variable j's own inertia that a cut of an order explains."""
        spans = Span(left.start, right.stop), left, right
        scatters = fetch([self.scatter(arrangement.orders, column, span) for span in spans])
        whole, *sides = (
            by_variable(np.asarray(found.inertia), self.widths)[j] for found in scatters
        )
        return float(1 - sum(sides) / whole) if whole else 0.0

    def pair_sums(self, groups: Groups) -> np.ndarray:
        """Σ g_u g_v d(u, v)² for u in one group and v in another, (k, k)."""
        length = len(self.points.weights)
        count = int(groups.ends[-1])
        order = upload(
            _as_row(take_rows(groups.members, slice(count), length + spare_places(length)))
        )
        spans = map(Span, groups.ends - groups.sizes, groups.ends)
        scatters = fetch([self.scatter(order, 0, span) for span in spans])
        totals, centres, parts = map(np.array, zip(*scatters, strict=True))
        apart = np.array([(centres - centre) ** 2 @ self.factors for centre in centres])
        return sums_over_pairs(totals, parts.sum(axis=1), apart)


def sums_over_pairs(totals: np.ndarray, inertia: np.ndarray, apart: np.ndarray) -> np.ndarray:
    """`pair_sums` from the groups' weights and inertias, and their centres' squared distances."""
    within = np.outer(inertia, totals)
    return within + within.T + np.outer(totals, totals) * apart


def spare_places(length: int) -> int:
    """How far orders of this length reach beyond it, so that no window runs off their end."""
    return min(length, WIDEST_WINDOW)


@portable()
def _as_row(order: Values) -> Values:
    return order[None]


@portable()
def _units_at(orders: Values, column: Values, places: Values) -> Values:
    return orders[column, places]


@portable()
def _summed_over(orders: Values, span: Values, weights: Values, rows: Values) -> Values:
    units, inside = window(orders[0], span[0], span[1])
    return (weights[units] * inside) @ rows[units]


@portable()
def _squared(weights: Values) -> Values:
    return weights**2


class WassersteinCuts(PointCuts):
    """Histograms by their first Legendre coordinates, with a check on what those leave out."""

    def __init__(
        self,
        h: Histograms,
        terms: int,
        variable_weights: np.ndarray,
        weights: Values,
    ) -> None:
        self.projection = projection = project(h, terms, length=len(weights))
        super().__init__(projection.coordinates, variable_weights, weights, widths_of(h, terms))
        self.h, self.variable_weights, self.terms = h, variable_weights, terms
        self.weights, self.squared_weights = weights, _squared(weights)

    def left_out(self, everyone: Groups) -> float:
        """The inertia of all the units beyond their coordinates."""
        beyond = inertia_left_out(self.h, self.projection, self.widths, everyone, self.weights)
        return float(beyond @ self.variable_weights)

    def beyond(self, arrangement: Arrangement, cluster: Span) -> float:
        """A cluster's squared distances to its coordinates, which bound what any gain lacks."""
        residuals = self.projection.residuals
        sums = _summed_over(arrangement.orders, np.array(cluster), self.weights, residuals)
        return float(fetch(sums) @ self.variable_weights)

    def loss(self, arrangement: Arrangement, column: int, left: Span, right: Span) -> float:
        """By what share a cut's exact gain exceeds its gain in coordinates."""
        for most in _LOSS_SAMPLES:
            places = [side.start + evenly_spaced(side.size, most) for side in (left, right)]
            sizes = np.array([len(places[0]), len(places[1]), len(places[0]) + len(places[1])])
            listed = pad_rows(np.concatenate(2 * places), portable_length(int(sizes.sum())))
            sample = Groups(_units_at(arrangement.orders, column, listed), sizes)
            loss = self._loss_on(sample, sizes[:2] / [left.size, right.size])
            if abs(loss) <= MOST_LOSS or max(left.size, right.size) <= most:
                break
        return max(loss, 0.0)

    def _loss_on(self, sample: Groups, sampled_shares: np.ndarray) -> float:
        """From samples of the left side, of the right side and of both.

        A gain is in proportion to the squared gap between the two sides' barycentres.
        """
        means, squares = fetch(group_moments(sample, self.weights, self.points.coordinates))
        seen_gap = (means[0] - means[1]) ** 2 @ self.factors
        if not seen_gap:
            return 0.0
        totals = group_weights(sample, self.weights)[:2]
        *sides, both = exact_inertia(self.h, sample, self.weights) @ self.variable_weights
        exact_gap = (both - sum(sides)) * (1 / totals).sum()
        # Sampling moves each barycentre in the directions that the coordinates do not see, too.
        unseen_variances = (np.array(sides) - squares[:2] @ self.factors) / totals
        effective_sizes = totals**2 / group_weights(sample, self.squared_weights)[:2]
        noise = (unseen_variances * (1 - sampled_shares) / effective_sizes).sum()
        return float((exact_gap - noise) / seen_gap - 1)
