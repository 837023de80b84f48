"""Where the search looks next: fresh starts, and changes to the best solutions so far.

Everything here works on moments, a few numbers per cluster, and so runs on the host. Random
directions are differences of the data's own neighbourhoods, so rotating the data rotates them.
"""

from typing import Any

import numpy as np

from jhist.trimmed.arithmetic import log_peaks
from jhist.trimmed.batches import join, pick
from jhist.trimmed.concentration import Start
from jhist.trimmed.constraints import Model, Moments

_POOL_ROWS = 2048


def neighbourhoods(x: np.ndarray, rows: int, model: Model, rng: np.random.Generator) -> Moments:
    """Moments of the nodes of random trees that halve the data: candidate clusters of every size.

    Trees cover about `rows` rows each, and small data gets several of them.
    """
    n, p = x.shape
    leaf = max(min(4 if rows < 512 else 8, rows // 4), 1)
    leaf = leaf if model.spherical else max(leaf, min(p // 2, rows // 4))
    depth = (rows // leaf).bit_length() - 1
    size, trees = (rows >> depth) << depth, -(-_POOL_ROWS // 2 // max(rows, 64))
    nodes = x[np.array([np.resize(rng.permutation(n), size) for _ in range(trees)])]
    for _ in range(depth):
        each = np.arange(len(nodes))[:, None]
        ends = nodes[each, rng.integers(nodes.shape[1], size=(len(nodes), 2))]
        along = (nodes @ (ends[:, 0] - ends[:, 1])[..., None])[..., 0]
        nodes = nodes[each, np.argsort(along, axis=1)].reshape(2 * len(nodes), -1, p)

    def scatter(offsets: np.ndarray) -> np.ndarray:
        if model.spherical:
            return np.einsum("nmp,nmp->n", offsets, offsets)[:, None, None] / offsets[0].size
        return offsets.mT @ offsets / offsets.shape[1]

    means = nodes.mean(axis=1)
    levels = [
        Moments(np.full(len(nodes), 1.0 * nodes.shape[1]), means, scatter(nodes - means[:, None]))
    ]
    for _ in range(depth - 1):
        counts, means, covariances = levels[-1]
        halves = (means[::2] - means[1::2]) / 2
        within = (covariances[::2] + covariances[1::2]) / 2
        levels.append(
            Moments(2 * counts[::2], means[1::2] + halves, within + scatter(halves[:, None]))
        )
    pool = join(levels)
    # A share of the typical shape keeps small neighbourhoods from being flat.
    sizes = _mean_variance(pool.covariances)[:, None, None]
    typical = np.mean(pool.covariances / np.maximum(sizes, 1e-300), axis=0)
    share = np.minimum(0.5, 0.25 * p / pool.counts)[:, None, None]
    return pool._replace(covariances=(1 - share) * pool.covariances + share * sizes * typical)


def _mean_variance(covariances: np.ndarray) -> np.ndarray:
    return np.einsum("...ii->...", covariances) / covariances.shape[-1]


class Proposer:
    """Makes starts (N, k, ...) from pools of neighbourhoods (data sets, M, ...)."""

    def __init__(self, pools: Moments, model: Model, rng: np.random.Generator) -> None:
        self.pools, self.model, self.rng = pools, model, rng
        self.size = pools.counts.shape[1]

    def fresh(self, dataset: np.ndarray, n_clusters: np.ndarray, k: int) -> Moments:
        """Neighbourhoods of one size a start, far ones preferred as in k-means++."""
        rng, n, tries = self.rng, len(dataset), 8
        counts = self.pools.counts[0]
        by_size, sizes = np.argsort(counts, kind="stable"), np.sort(counts)
        levels = np.unique(sizes)
        largest = np.searchsorted(levels, levels[-1] * 2 / n_clusters, "right").clip(1)
        first = np.searchsorted(sizes, levels[rng.integers(largest)])
        # Drawn from that size and all larger ones, of which there are as many again.
        nodes = by_size[rng.integers(first[:, None, None], self.size, (n, k, tries))]
        places = self.pools.means[dataset[:, None, None], nodes]
        each, chosen = np.arange(n), np.zeros((n, k), int)
        nearest, greed = np.full((n, k, tries), np.inf), rng.integers(3, size=(n, 1))
        for j in range(1, k):
            offsets = places[:, j:] - places[each, j - 1, chosen[:, j - 1], None, None]
            nearest[:, j:] = np.minimum(
                nearest[:, j:], np.einsum("nktp,nktp->nkt", offsets, offsets)
            )
            pull = greed * np.log(nearest[:, j] + 1e-300)
            chosen[:, j] = np.argmax(pull + rng.gumbel(size=(n, tries)), axis=1)
        starts = pick(
            self.pools, (dataset[:, None], np.take_along_axis(nodes, chosen[..., None], 2)[..., 0])
        )
        return starts._replace(counts=1.0 * (np.arange(k) < n_clusters[:, None]))

    def promising(self, best: Start, dataset: np.ndarray, max_ratio: np.ndarray) -> np.ndarray:
        """For each solution, neighbourhoods in order of what a cluster there might gain."""
        tried = self.size if self.size > 512 else min(self.size, 128)
        nodes = self.rng.permutation(self.size)[:tried]
        index = dataset[:, None], nodes
        counts, means = self.pools.counts[index], self.pools.means[index]
        spread = _mean_variance(self.pools.covariances)[index]
        log_weights, centres, variances, axes, _ = best.clusters
        p = means.shape[-1]
        log_scales = np.log(variances).mean(axis=-1)
        peaks = log_peaks(best.clusters, self.model)
        explained = np.broadcast_to(best.threshold[:, None], counts.shape)
        for j in range(centres.shape[1]):
            offsets = means - centres[:, j, None]
            if not self.model.spherical:
                offsets = offsets @ (axes[:, j] / np.sqrt(variances[:, j, None]))
            blur = p * spread * np.mean(1 / variances[:, j], axis=-1, keepdims=True)
            distances = np.einsum("cmp,cmp->cm", offsets, offsets) + blur
            explained = np.maximum(explained, peaks[:, j, None] - distances / 2)
        own = -p * spread / 2
        if not self.model.spherical:
            live = log_weights > -np.inf
            least = np.exp(np.where(live, log_scales, np.inf).min(axis=1))
            if self.model.constraint == "eigenvalue":
                least = np.where(live, variances[..., -1], 0).max(axis=1) / max_ratio
            allowed = np.maximum(spread, least[:, None])
            share = counts / best.moments.counts.sum(axis=1, keepdims=True).clip(1)
            own = own / allowed - p / 2 * np.log(2 * np.pi * allowed) + np.log(share)
        return nodes[np.argsort(np.sqrt(counts) * (explained - own), axis=1)]

    def changed(
        self,
        parents: Moments,
        donors: Moments,
        sites: Any,
        dataset: np.ndarray,
        n_clusters: np.ndarray,
    ) -> Moments:
        """Change each parent in one of four ways.

        Its weakest cluster may move to one of `sites`, take half of another cluster, or give
        way to a cluster of the donor; or all its clusters are shaken.
        """
        rng, (n, k) = self.rng, parents.counts.shape
        each, weakest = np.arange(n), n_clusters - 1
        strength = parents.counts ** rng.integers(1, 3, (n, 1)) * rng.exponential(size=(n, k))
        counts, means, covariances = pick(parents, (each[:, None], np.argsort(-strength, axis=1)))
        counts *= np.arange(k) < n_clusters[:, None]
        relocate, split, cross, shake = np.arange(4)[:, None] == rng.choice(
            4, n, p=[0.3, 0.2, 0.1, 0.4]
        )
        shake |= split & (n_clusters == 1)
        split &= ~shake

        given = np.argmax(donors.counts * rng.random((n, k)) ** 4, axis=1)
        for moved, new in (
            (relocate, pick(self.pools, (dataset, sites))),
            (cross, pick(donors, (each, given))),
        ):
            for mine, theirs in zip((counts, means, covariances), new, strict=True):
                mine[moved, weakest[moved]] = theirs[moved]
        counts[relocate, weakest[relocate]] *= 2 ** rng.uniform(0, 3, relocate.sum())

        steps, stretches = self._directions(covariances, dataset)
        rows, other, last = each[split], rng.integers(np.maximum(weakest, 1))[split], weakest[split]
        step = 0.8 * steps[0, rows, other]
        counts[rows, last] = counts[rows, other] = counts[rows, other] / 2
        means[rows, last], means[rows, other] = means[rows, other] + step, means[rows, other] - step
        narrowed = covariances[rows, other] - 0.64 * stretches[0, rows, other]
        covariances[rows, last] = covariances[rows, other] = narrowed

        return self._shake(Moments(counts, means, covariances), steps, stretches, shake[:, None])

    def shaken(self, parents: Moments, dataset: np.ndarray) -> Moments:
        return self._shake(parents, *self._directions(parents.covariances, dataset), 1)

    def _shake(self, moments: Moments, steps: Any, stretches: Any, chosen: Any) -> Moments:
        counts, means, covariances = moments
        # Small clusters are less sure of themselves, and are shaken harder.
        force = chosen * 2 ** self.rng.uniform(0, 3.5, (len(counts), 1)) / np.sqrt(counts + 1)
        force = np.minimum(force * self.rng.exponential(size=counts.shape), 0.9)
        return Moments(
            counts * np.exp(force * self.rng.standard_normal(counts.shape)),
            means + force[..., None] * steps[0],
            covariances + force[..., None, None] * (stretches[1] - stretches[2]),
        )

    def _directions(
        self, covariances: np.ndarray, dataset: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Three random steps of one deviation for each cluster, and their outer products."""
        nodes = self.rng.integers(self.size, size=(2, 3, *covariances.shape[:2]))
        ends = self.pools.means[dataset[:, None], nodes]
        z = ends[0] - ends[1]
        z /= np.abs(z).max(axis=-1, keepdims=True) + 1e-300
        steps = (
            covariances[..., 0] * z
            if self.model.spherical
            else np.einsum("nkpq,tnkq->tnkp", covariances, z)
        )
        lengths = np.einsum("...p,...p->...", steps, z)[..., None]
        steps /= np.sqrt(np.where(lengths > 1e-200, lengths, np.inf))
        if self.model.spherical:
            return steps, np.mean(steps**2, axis=-1)[..., None, None]
        return steps, steps[..., :, None] * steps[..., None, :]
