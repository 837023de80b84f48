"""Where the search looks next: fresh starts, and changes to the best solutions so far.

Everything here works on moments, a few numbers a cluster, in NumPy or inside a program. Random
directions are differences of the data's own neighbourhoods, so rotating the data rotates them.
"""

import numpy as np

from jhist._device.draws import Draws
from jhist._device.primitives import Values, choose, namespace, pick, put, repeat
from jhist.trimmed.families import Family
from jhist.trimmed.parameters import Moments, Start
from jhist.trimmed.search.neighbourhoods import Pool

_TRIES = 8  # neighbourhoods drawn for each cluster of a fresh start
_GREEDS = 3  # a start prefers far ones by their squared distance to a power below this
_FEW_SITES, _SMALL_POOL = 128, 512  # a small pool's many trees overlap, so some sites stand for all
_MOVE_SHARES = np.array([0.3, 0.2, 0.1, 0.4])  # relocate, split, borrow, shake
_DONOR_LUCK = 4  # the power of a uniform draw against a donor's sizes: small clusters get a turn
_RELOCATED_DOUBLINGS = 3  # a neighbourhood may be the core of a cluster up to 8 times its size
_HALF_OFFSET = 0.8  # deviations from a Gaussian's mean to that of its half
_SHAKE_DOUBLINGS = 3.5  # shakes range from 1 to 11 standard errors of a cluster's mean
_HARDEST_SHAKE = 0.9  # of a deviation; under 1, a covariance stays positive
_BORROWED_ROWS = 10  # for each column
_TINY = 1e-300


class Proposer:
    """Makes n starts (n, k, ...). `tables` (n,) and `n_clusters` (n,) say what each is for."""

    def __init__(self, pool: Pool, family: Family, draws: Draws) -> None:
        self.pool, self.family, self.draws, self.xp = pool, family, draws, namespace()
        self.size = pool.moments.counts.shape[1]

    def fresh(self, tables: Values, n_clusters: Values, k: int) -> Moments:
        """Neighbourhoods of about one size a start, far ones preferred as in k-means++."""
        xp, draws, (moments, sizes, firsts) = self.xp, self.draws, self.pool
        n, starts = len(tables), xp.arange(len(tables))
        small_enough = (sizes <= 2 * sizes[-1] / n_clusters[:, None]).sum(axis=1).clip(1)
        # Drawn from one size and all larger ones, of which there are as many again.
        first = firsts[draws.integers(small_enough, n)][:, None]
        nodes = first + draws.integers(self.size - first, (k, n, _TRIES))
        places = moments.means[tables[:, None], nodes]
        greed, luck = draws.integers(_GREEDS, (n, 1)), -xp.log(draws.exponential((k, n, _TRIES)))

        def add_cluster(j: int, state: tuple[Values, Values]) -> tuple[Values, Values]:
            chosen, nearest = state
            offsets = places - places[j - 1, starts, chosen[j - 1]][:, None]
            nearest = xp.minimum(nearest, xp.einsum("kntp,kntp->knt", offsets, offsets))
            pull = greed * xp.log(nearest[j] + _TINY)
            return put(chosen, j, (pull + luck[j]).argmax(axis=1)), nearest

        state = xp.zeros((k, n), int), xp.full((k, n, _TRIES), np.inf)
        chosen, _ = repeat(k - 1, lambda j, state: add_cluster(j + 1, state), state)
        found = pick(moments, (tables[:, None], nodes[xp.arange(k), starts[:, None], chosen.T]))
        return found._replace(counts=1.0 * (xp.arange(k) < n_clusters[:, None]))

    def promising(self, best: Start, tables: Values, max_ratio: Values) -> Values:
        """For each solution, neighbourhoods in order of what a cluster there might gain."""
        xp, family, moments = self.xp, self.family, self.pool.moments
        nodes = xp.arange(self.size)
        if _FEW_SITES < self.size <= _SMALL_POOL:
            nodes = xp.argsort(self.draws.uniform(self.size))[:_FEW_SITES]
        spreads = family.diagonals(moments.covariances).mean(axis=-1)
        counts, spreads = (a[:, nodes][tables] for a in (moments.counts, spreads))
        means = moments.means[:, nodes].mT[tables]
        _, centres, variances, axes = best.clusters[:4]
        peaks = family.log_peaks(best.clusters)
        # A neighbourhood's rows lie farther from a cluster than its mean does.
        blurs = centres.shape[-1] * (1 / variances).mean(axis=-1)

        def add_cluster(j: int, explained: Values) -> Values:
            offsets = family.whiten(means - centres[:, j, :, None], variances[:, j], axes[:, j])
            distances = xp.einsum("cpm,cpm->cm", offsets, offsets) + spreads * blurs[:, j, None]
            return xp.maximum(explained, peaks[:, j, None] - distances / 2)

        trimmed = xp.broadcast_to(best.threshold[:, None], counts.shape)
        explained = repeat(centres.shape[1], add_cluster, trimmed)
        shares = counts / best.moments.counts.sum(axis=-1, keepdims=True).clip(1)
        new_peaks, allowed = family.newcomers(best, xp.log(shares), spreads, max_ratio)
        gains = new_peaks - centres.shape[-1] * spreads / (2 * allowed) - explained
        return nodes[xp.argsort(-xp.sqrt(counts) * gains, axis=1)]

    def changed(
        self, parents: Moments, donors: Moments, sites: Values, tables: Values, n_clusters: Values
    ) -> Moments:
        """Change each parent in one of four ways.

        Its weakest cluster may move to one of `sites`, take half of another cluster, or give
        way to a cluster of the donor; or all its clusters are shaken.
        """
        xp, draws, (n, k) = self.xp, self.draws, parents.counts.shape
        move = (draws.uniform((n, 1)) > np.cumsum(_MOVE_SHARES)[:-1]).sum(axis=1)
        relocate, borrow, split = move == 0, move == 2, (move == 1) & (n_clusters > 1)
        shake = ~(relocate | split | borrow)
        parents = self._weakest_last(parents, n_clusters)
        steps = self._steps(parents.covariances, tables)

        starts, clusters = xp.arange(n), xp.arange(k)
        site = pick(self.pool.moments, (tables, sites))
        site = site._replace(counts=site.counts * 2 ** (_RELOCATED_DOUBLINGS * draws.uniform(n)))
        given = (donors.counts * draws.uniform((n, k)) ** _DONOR_LUCK).argmax(axis=1)
        divided = draws.integers(xp.maximum(n_clusters - 1, 1), n)
        halves = self._halves(pick(parents, (starts, divided)), steps[0, starts, divided])
        newcomer = choose(relocate, site, choose(borrow, pick(donors, (starts, given)), halves[0]))

        found = self._shaken(parents, steps, shake[:, None])
        for place, wanted, new in (n_clusters - 1, ~shake, newcomer), (divided, split, halves[1]):
            found = choose(
                (clusters == place[:, None]) & wanted[:, None], pick(new, np.s_[:, None]), found
            )
        return found

    def shaken(self, parents: Moments, tables: Values) -> Moments:
        """Every second parent first has its small clusters take on some of the pooled shape.

        A covariance from few rows fits just those rows, and so keeps all others out.
        """
        counts, means, covariances = parents
        pooled = np.einsum("nk,nkij->nij", counts / counts.sum(axis=1, keepdims=True), covariances)
        borrowed = _BORROWED_ROWS * means.shape[-1] * (np.arange(len(counts)) % 2)[:, None]
        share = (borrowed / (borrowed + counts + _TINY))[..., None, None]
        parents = Moments(counts, means, covariances + share * (pooled[:, None] - covariances))
        return self._shaken(parents, self._steps(parents.covariances, tables), 1)

    def _weakest_last(self, parents: Moments, n_clusters: Values) -> Moments:
        """In a random order that favours large clusters, with any beyond `n_clusters` emptied."""
        xp, (n, k) = self.xp, parents.counts.shape
        favour = parents.counts ** (1 + self.draws.integers(2, (n, 1)))
        order = xp.argsort(-favour * self.draws.exponential((n, k)), axis=1)
        ordered = pick(parents, (xp.arange(n)[:, None], order))
        return ordered._replace(counts=ordered.counts * (xp.arange(k) < n_clusters[:, None]))

    def _halves(self, clusters: Moments, steps: Values) -> tuple[Moments, Moments]:
        counts, means, covariances = clusters
        offsets = _HALF_OFFSET * steps
        narrowed = covariances - self.family.scatter(offsets[..., None])
        half = Moments(counts / 2, means + offsets, narrowed)
        return half, half._replace(means=means - offsets)

    def _shaken(self, moments: Moments, steps: Values, chosen: Values | int) -> Moments:
        """Shift by the first step, stretch along the second and squeeze along the third."""
        xp, draws, (counts, means, covariances) = self.xp, self.draws, moments
        # Small clusters are less sure of themselves, and are shaken harder.
        force = (
            chosen * 2 ** (_SHAKE_DOUBLINGS * draws.uniform((len(counts), 1))) / xp.sqrt(counts + 1)
        )
        force = xp.minimum(force * draws.exponential(counts.shape), _HARDEST_SHAKE)
        change = self.family.scatter(
            xp.moveaxis(steps[1:], 0, -1), force[..., None] * np.array([1, -1])
        )
        return Moments(
            counts * xp.exp(force * draws.normal(counts.shape)),
            means + force[..., None] * steps[0],
            covariances + change,
        )

    def _steps(self, covariances: Values, tables: Values) -> Values:
        """Three random steps of one deviation for each cluster, (3, n, k, p)."""
        xp, nodes = self.xp, self.draws.integers(self.size, (2, 3, *covariances.shape[:2]))
        ends = self.pool.moments.means[tables[:, None], nodes]
        directions = ends[0] - ends[1]
        directions /= (
            xp.sqrt(xp.einsum("...p,...p->...", directions, directions))[..., None] + _TINY
        )
        steps = self.family.times(covariances, directions)
        lengths = xp.einsum("...p,...p->...", steps, directions)[..., None]
        return steps / xp.sqrt(xp.where(lengths > _TINY, lengths, np.inf))
