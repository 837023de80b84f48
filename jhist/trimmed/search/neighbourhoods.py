"""Candidate clusters of every size, from a sample of rows on the host."""

from typing import NamedTuple

import numpy as np

from jhist._device.primitives import Values, join, pick, stack
from jhist._device.sharding import gather
from jhist.trimmed.families import Family
from jhist.trimmed.parameters import Moments
from jhist.trimmed.search.data import Data

_FOREST_ROWS, _LEAST_TREE_ROWS = 1024, 64  # small data gets several trees, to cover this many
_LEAF, _SMALL_LEAF, _SMALL_DATA = 8, 4, 512
_LEAST_LEAVES = 4
_BORROWED_ROWS, _MOST_BORROWED = 0.25, 0.5  # of the typical shape: rows a column, and a share


class Pool(NamedTuple):
    """Neighbourhoods (tables, m, ...) from small to large.

    They come in a few `sizes`, and `firsts` says where each size begins.
    """

    moments: Moments
    sizes: Values
    firsts: Values


def pool_of(sample: Data, family: Family, rng: np.random.Generator) -> Pool:
    """The neighbourhoods of every process's sample."""
    present = slice(None) if sample.weights is None else sample.weights.values > 0
    rows = int(sample.sizes.max())
    tables = (sample.standard.apply(table[present]) for table in sample.tables)
    own = [_neighbourhoods(np.asarray(x), rows, family, rng) for x in tables]
    every = gather(stack(own), sample.shared)
    moments = pick(every, 0)
    if sample.shared:
        moments = join([pick(every, i) for i in range(len(every.counts))], axis=1)
        moments = pick(moments, np.s_[:, np.argsort(moments.counts[0], kind="stable")])
    return Pool(moments, *np.unique(moments.counts[0], return_index=True))


def _halved(nodes: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Split each node (count, rows, p) across the line through two of its rows.

    So the directions come from the data, and rotating the data rotates them.
    """
    count, rows, p = nodes.shape
    flat, firsts = nodes.reshape(-1, p), rows * np.arange(count)[:, None]
    ends = flat[firsts + rng.integers(rows, size=(count, 2))]
    along = (nodes @ (ends[:, 0] - ends[:, 1])[..., None])[..., 0]
    return flat.take(firsts + np.argsort(along, axis=1), axis=0).reshape(2 * count, -1, p)


def _merged(children: Moments, family: Family) -> Moments:
    counts, means, covariances = children
    halves = (means[::2] - means[1::2]) / 2
    within = (covariances[::2] + covariances[1::2]) / 2
    return Moments(
        2 * counts[::2], means[1::2] + halves, within + family.scatter(halves[..., None])
    )


def _neighbourhoods(x: np.ndarray, rows: int, family: Family, rng: np.random.Generator) -> Moments:
    """The nodes of random trees that halve the data. Each tree covers about `rows` rows."""
    n, p = x.shape
    leaf = max(_SMALL_LEAF if rows < _SMALL_DATA else _LEAF, len(family.identity(p)) // 2)
    leaf = max(min(leaf, rows // _LEAST_LEAVES), 1)
    depth = (rows // leaf).bit_length() - 1
    size, trees = (rows >> depth) << depth, -(-_FOREST_ROWS // max(rows, _LEAST_TREE_ROWS))
    nodes = x[np.array([np.resize(rng.permutation(n), size) for _ in range(trees)])]
    for _ in range(depth):
        nodes = _halved(nodes, rng)
    count, means = nodes.shape[1], nodes.mean(axis=1)
    scatter = family.scatter((nodes - means[:, None]).mT)
    levels = [Moments(np.full(len(nodes), float(count)), means, scatter / count)]
    for _ in range(depth - 1):
        levels.append(_merged(levels[-1], family))
    pool = join(levels)
    # A share of the typical shape keeps small neighbourhoods from being flat.
    sizes, covariances = family.diagonals(pool.covariances).mean(axis=-1), pool.covariances
    typical = np.tensordot(1 / np.maximum(sizes, 1e-300), covariances, 1) / len(sizes)
    share = np.minimum(_MOST_BORROWED, _BORROWED_ROWS * p / pool.counts)
    covariances *= (1 - share)[:, None, None]
    covariances += (share * sizes)[:, None, None] * typical
    return pool
