"""Growing a tree: the host chooses the next split, and the units stay on the device."""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import numpy as np

from jhist._device.chunks import portable_length
from jhist._device.memory import aligned
from jhist._device.primitives import Values, namespace, padded_span, partition, put
from jhist._device.programs import portable
from jhist._device.progress import Progress
from jhist._device.transfer import Stored
from jhist.divisive.splinter import TIED
from jhist.divisive.tree import Criterion, Tree
from jhist.geometry.groups import Groups

NO_GAIN = 1e-12
"""A split that gains less than this share of its cluster's inertia gains only rounding."""


class Span(NamedTuple):
    """A cluster: the places from `start` to `stop` in each order of an `Arrangement`."""

    start: int
    stop: int

    @property
    def size(self) -> int:
        return self.stop - self.start

    def split(self, left_size: int) -> tuple["Span", "Span"]:
        return Span(self.start, self.start + left_size), Span(self.start + left_size, self.stop)


class Arrangement:
    """Unit numbers in one or more `orders` (c, length), each cluster's side by side.

    The units that have weight come first, as the `root`. What follows them is never split.
    """

    def __init__(self, orders: Values, n_weighted: int) -> None:
        self.orders, self.root = aligned(orders), Span(0, n_weighted)

    def split(self, cluster: Span, goes_left: Values) -> None:
        self.orders = _partitioned(self.orders, goes_left, np.array(cluster))

    def groups(self, column: int, *spans: Span) -> Groups:
        """The units of neighbouring spans, in one of the orders."""
        start, stop = spans[0].start, spans[-1].stop
        where = np.array([column, start, stop])
        members = _members(self.orders, where, portable_length(stop - start))
        return Groups(members, np.array([span.size for span in spans]))

    def leaves(self, clusters: dict[int, Span], n: int) -> Values:
        """The node of each of the n units. Those of no weight get any."""
        nodes = sorted(clusters, key=clusters.__getitem__)
        starts = np.array([clusters[node].start for node in nodes])
        return _leaves(self.orders, starts, np.array(nodes), self.root.stop, n)


@portable(donate=("orders",))
def _partitioned(orders: Values, goes_left: Values, span: Values) -> Values:
    return partition(orders, goes_left, span[0], span[1])


@portable("length")
def _members(orders: Values, where: Values, length: int) -> Values:
    column, start, stop = where
    return orders[column][padded_span(start, stop, length)[0]]


@portable("n")
def _leaves(orders: Values, starts: Values, nodes: Values, n_weighted: int, n: int) -> Values:
    xp = namespace(orders)
    places = xp.arange(n)
    # Past the weighted units the order holds padding, which goes to a spare last place.
    units = xp.where(places < n_weighted, orders[0, :n], n)
    by_place = nodes[xp.searchsorted(starts, places, side="right") - 1]
    return put(xp.zeros(n + 1, np.int32), units, by_place.astype(np.int32))[:n]


class Division(NamedTuple):
    """A cluster's inertia, and the `gain` of its best split: 0 if it has none.

    `left_size` units go left. `plan` is whatever else the method needs to make the split. Where it
    has a `check`, that gives the final division, whose gain is higher by at most `leeway`.
    """

    inertia: float
    gain: float = 0.0
    left_size: int = 0
    plan: Any = None
    check: "Callable[[], Division] | None" = None
    leeway: float = 0.0


class Method(Protocol):
    """A search for divisions."""

    arrangement: Arrangement

    def best(self, cluster: Span) -> Division: ...

    def split(self, cluster: Span, division: Division, last: bool) -> Criterion:
        """Rearrange the cluster's units. Unless it is the `last` split, its sides are searched."""


def _top_gain(waiting: dict[int, Division]) -> float:
    """After checking the divisions that may reach it. Many final leaves never need their check."""
    while True:
        top = max(found.gain for found in waiting.values())
        contenders = [
            (found.gain, node, found.check)
            for node, found in waiting.items()
            if found.check and found.gain + found.leeway >= top * (1 - TIED)
        ]
        if not contenders:
            return top
        _, node, check = max(contenders)
        waiting[node] = check()


def grow(method: Method, n: int, n_clusters: int) -> Tree:
    """Make the split of largest gain, again and again. Equal gains go to the older cluster."""
    clusters = {0: method.arrangement.root}
    waiting = {0: method.best(clusters[0])}
    inertia = waiting[0].inertia
    parents, gains, sizes, criteria = [], [], [], []
    with Progress("splits", n_clusters - 1) as progress:
        for i in range(n_clusters - 1):
            top = _top_gain(waiting)
            if not top > 0:
                break
            node = next(node for node, found in waiting.items() if found.gain >= top * (1 - TIED))
            cluster, division, last = clusters.pop(node), waiting.pop(node), i == n_clusters - 2
            sides = cluster.split(division.left_size)
            criteria.append(method.split(cluster, division, last))
            parents.append(node)
            gains.append(division.gain)
            sizes.append([side.size for side in sides])
            for child, side in enumerate(sides, start=2 * i + 1):
                clusters[child] = side
                waiting[child] = Division(0.0) if last or side.size < 2 else method.best(side)
            progress.advance()
    leaves = Stored(method.arrangement.leaves(clusters, n))
    table = np.array(sizes, int).reshape(-1, 2)
    totals = float(inertia), max(float(inertia - sum(gains)), 0.0)
    return Tree(np.array(parents, int), np.array(gains), table, criteria, leaves, *totals)
