"""Cut gains where units are points of a Euclidean space, in time linear in their number."""

import numpy as np

from jhist._runtime import devices
from jhist._runtime.precision import program
from jhist._runtime.tiling import chunk_rows, pad_rows, run_all, slices
from jhist.divisive.cuts import moments_about, running_norms, side_weights
from jhist.geometry.averages import inertia_left_out, wasserstein_means
from jhist.geometry.legendre import project
from jhist.histograms import Histograms

_norms_program = program(running_norms)
_moments_program = program(moments_about)

FIRST_TERMS = 16
MOST_LOSS = 7e-5
"""The share of a cut's gain that its coordinates may leave out."""


class PointCuts:
    """Units as coordinates (n, p, terms). One more unit, of no weight, pads the chunks."""

    def __init__(
        self, coordinates: np.ndarray, variable_weights: np.ndarray, weights: np.ndarray
    ) -> None:
        n, self.p, self.terms = coordinates.shape
        self.weights, self.variable_weights = weights, variable_weights
        self.points = devices.aligned_zeros((n + 1, self.p * self.terms), float)
        scaled = self.points[:n].reshape(coordinates.shape)
        np.subtract(coordinates, np.median(coordinates[:: max(n // 64, 1)], axis=0), out=scaled)
        scaled *= np.sqrt(variable_weights)[:, None]
        self._on_device = devices.replicate((self.points, np.append(weights, 0)))

    def _chunks(self, orders: np.ndarray, size: int) -> list[np.ndarray]:
        blank = len(self.weights)
        return [
            pad_rows(orders[..., part].T, size, blank).T for part in slices(orders.shape[-1], size)
        ]

    def moments(self, members: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The members' centre, and their inertia on each variable."""
        pivot, size = (
            self.points[members[len(members) // 2]],
            chunk_rows(len(self.weights), 8 * self.points.shape[1]),
        )
        parts = run_all(
            lambda chunk: np.asarray(_moments_program(*self._on_device, chunk, pivot)),
            self._chunks(members, size),
        )
        (first, second), total = np.sum(parts, axis=0), self.weights[members].sum()
        inertia = np.maximum(second - first**2 / total, 0).reshape(self.p, -1).sum(axis=1)
        return pivot + first / total, inertia

    def enter(self, members: np.ndarray) -> None:
        """Nothing is kept for each cluster."""

    def divide(self, left: np.ndarray, right: np.ndarray) -> None:
        """Nothing is kept for each cluster."""

    def gains(self, orders: np.ndarray) -> tuple[float, np.ndarray]:
        """The cluster's inertia, and the gain of each cut (c, m - 1) of its ordered units."""
        centre, inertia = self.moments(orders[0])
        # A CPU gives each order a core, and a GPU takes them all at once.
        together = 1 if devices.on_cpu() else len(orders)
        size = chunk_rows(len(self.weights), 16 * together * len(centre))

        def sweep(some: slice) -> np.ndarray:
            carried, parts = devices.replicate(np.zeros((together, len(centre)))), []
            for chunk in self._chunks(orders[some], size):
                norms, carried = _norms_program(*self._on_device, chunk, centre, carried)
                parts.append(norms)
            return np.hstack(parts)[:, : orders.shape[1] - 1]

        norms = np.vstack(run_all(sweep, slices(len(orders), together)))
        even = self.weights[orders[0]]
        left, right = side_weights(even[None] if even.min() == even.max() else self.weights[orders])
        return inertia.sum(), norms * (1 / left + 1 / right)

    def own_share(self, j: int, left: np.ndarray, right: np.ndarray) -> float:
        """The share of variable j's own inertia that a cut explains."""
        whole, *sides = (
            self.moments(members)[1][j] for members in (np.append(left, right), left, right)
        )
        return 1 - sum(sides) / whole if whole else 0.0

    def pair_sums(self, groups: list[np.ndarray], inertia: np.ndarray | None = None) -> np.ndarray:
        """Σ g_u g_v d(u, v)² for u in one group and v in another, (k, k)."""
        centres, parts = map(np.array, zip(*map(self.moments, groups), strict=True))
        totals = np.array([self.weights[members].sum() for members in groups])
        within = np.outer(parts.sum(axis=1) if inertia is None else inertia, totals)
        apart = np.array([((centres - centre) ** 2).sum(axis=1) for centre in centres])
        return within + within.T + np.outer(totals, totals) * apart


class WassersteinCuts(PointCuts):
    """Histograms by their first Legendre coordinates, with a check on what those leave out."""

    def __init__(
        self, h: Histograms, terms: int, variable_weights: np.ndarray, weights: np.ndarray
    ) -> None:
        coordinates, residuals = project(h, terms)
        super().__init__(coordinates, variable_weights, weights)
        self.h, self.left_out = h, inertia_left_out(h, residuals, terms, weights) @ variable_weights

    def gains(self, orders: np.ndarray) -> tuple[float, np.ndarray]:
        inertia, gains = super().gains(orders)
        return inertia + self.left_out * self.weights[orders[0]].sum(), gains

    def loss(self, left: np.ndarray, right: np.ndarray) -> float:
        """By what share a cut's exact gain exceeds its gain in coordinates.

        Measured on a sample of each side, less what sampling noise adds on average. A failed
        check is repeated on more units.
        """
        for most in (128, 1024, 8192):
            sides = [
                side[np.linspace(0, len(side) - 1, min(len(side), most)).astype(int)]
                for side in (left, right)
            ]
            both = np.concatenate(sides)
            groups = [np.arange(len(both)), *np.split(np.arange(len(both)), [len(sides[0])])]
            whole, *parts = (
                wasserstein_means(self.h[both], groups, self.weights[both]).inertia
                @ self.variable_weights
            )
            exact = (whole - sum(parts)) * sum(1 / self.weights[side].sum() for side in sides)
            centres = []
            for side, everyone, inertia in zip(sides, (left, right), parts, strict=True):
                g, points = self.weights[side], self.points[side]
                centres.append(np.average(points, 0, g))
                unseen = (inertia - g @ ((points - centres[-1]) ** 2).sum(axis=1)) / g.sum()
                exact -= unseen * (1 - len(side) / len(everyone)) * (g @ g) / g.sum() ** 2
            seen = np.sum((centres[0] - centres[1]) ** 2)
            loss = exact / seen - 1 if seen else 0.0
            if abs(loss) <= MOST_LOSS or max(len(left), len(right)) <= most:
                break
        return max(loss, 0.0)
