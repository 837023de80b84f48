"""Rows with missing cells: what each cluster expects there, given the cells observed."""

__lazy_modules__ = ["sklearn.impute"]

import math
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from sklearn.impute import KNNImputer

from jhist._device.chunks import bucket, evenly_spaced, pad_rows
from jhist._device.memory import working_bytes
from jhist._device.primitives import Values, namespace
from jhist._device.programs import portable, program
from jhist._device.transfer import fetch
from jhist.trimmed.families import Family
from jhist.trimmed.parameters import Gaussians

# A row costs the cube of its number of gaps. So rows go in batches of like numbers, each padded
# to the next of these.
_GAP_COUNTS = (2, 6, 16, 48, 144)
_LEAST_BATCH, _LEAST_BATCHES = 32, 8
_DONORS, _FULLEST_SHARE = 1024, 0.4
_FARTHEST = 1e6  # in a column's typical offsets; squares of more would swamp all other columns


class Completion(NamedTuple):
    """Rows under each cluster.

    `offsets` (k, p, m) from its mean have conditional means in the gaps. `log_factors` (k, m) turn
    the log density there into that of the observed cells. `doubt` is the members' summed
    conditional covariance.
    """

    offsets: Array
    log_factors: Array
    doubt: Array


def complete(x: Array, clusters: Gaussians, family: Family, members: Array | None) -> Completion:
    """For rows (p, m) with NaN in their gaps. `members` (k, m) weigh them in `doubt`."""
    gaps = jnp.isnan(x)
    offsets = jnp.where(gaps[None], 0, x[None] - clusters.means[:, :, None])
    if family.correlated:
        return _correlated(offsets, gaps, clusters, members)
    return Completion(offsets, *family.of_gaps(gaps.astype(x.dtype), clusters, members))


def _correlated(
    offsets: Array, gaps: Array, clusters: Gaussians, members: Array | None
) -> Completion:
    (k, p, m), axes = offsets.shape, jnp.asarray(clusters.axes)
    precisions = (axes / clusters.variances[:, None, :]) @ axes.mT
    widths = [count for count in _GAP_COUNTS if count < p] + [p]
    fitting = min(working_bytes() // (8 * k * p * p), m // _LEAST_BATCHES)
    size = math.gcd(m, bucket(fitting, least=_LEAST_BATCH))
    order = jnp.argsort(gaps.sum(axis=0, dtype=jnp.int32))

    def add_batch(doubt: Array, rows: Array) -> tuple[Array, tuple[Array, Array]]:
        own, weights = gaps[:, rows], None if members is None else members[:, rows]
        most = own.sum(axis=0).max()
        branches = [_Batch(width, precisions, own, most, weights) for width in widths]
        found = lax.switch((most > np.array(widths)).sum(), branches, offsets[..., rows])
        return doubt + found.doubt, (found.offsets, found.log_factors)

    doubt, parts = lax.scan(add_batch, jnp.zeros_like(precisions), order.reshape(-1, size))
    back = jnp.zeros_like(order).at[order].set(jnp.arange(m, dtype=order.dtype))
    offsets, log_factors = (
        jnp.moveaxis(part, 0, -2).reshape(*part.shape[1:-1], m)[..., back] for part in parts
    )
    return Completion(offsets, log_factors, doubt)


class _Batch:
    """Completes rows that have at `most` so many gaps, which is no more than `width`."""

    def __init__(
        self, width: int, precisions: Array, gaps: Array, most: Array, members: Array | None
    ) -> None:
        self.width, self.precisions, self.gaps = width, precisions, gaps
        self.most, self.members = most, members

    def __call__(self, offsets: Array) -> Completion:
        p, slots = len(self.gaps), jnp.arange(self.width)[:, None, None]
        seen = jnp.cumsum(self.gaps, axis=0)
        # Each row's gaps by column number, (width, m), padded with p.
        columns = (seen[None] <= slots).sum(axis=1)
        pairs = np.s_[:, columns[:, None], columns[None]]
        among_gaps = self.precisions.at[pairs].get(mode="fill", fill_value=0)
        covariances, log_factors = _inverted(among_gaps, columns < p, self.most)

        chosen = (columns[:, None] == jnp.arange(p)[None, :, None]).astype(offsets.dtype)
        pulls = ((self.precisions @ offsets)[:, None] * chosen[None]).sum(axis=2)
        expected = -(covariances * pulls[:, None]).sum(axis=2)
        offsets += (expected[:, :, None] * chosen[None]).sum(axis=1)
        doubt = jnp.zeros_like(self.precisions)
        if self.members is not None:
            doubt = doubt.at[pairs].add(covariances * self.members[:, None, None], mode="drop")
        return Completion(offsets, log_factors, doubt)


def _inverted(matrices: Array, real: Array, most: Array) -> tuple[Array, Array]:
    """By sweeping, the inverses of (k, q, q, m) precisions and the log volumes of those.

    Rows and columns that are not `real` (q, m) are zero, and stay so.
    """
    places = jnp.arange(matrices.shape[1])

    def sweep(i: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        a, log_volumes = state
        line, here = a[:, i], (places == i)[None, :, None]
        pivot = jnp.where(real[i][None], line[:, i], 1)
        swept = jnp.where(here, -1.0 * real[i][None, None], line) / pivot[:, None]
        a = a - line[:, :, None] * swept[:, None]
        a = jnp.where(here[:, None], swept[:, :, None], a)
        a = jnp.where(here[:, :, None], swept[:, None], a)
        return a, log_volumes + jnp.where(real[i][None], jnp.log(2 * math.pi / pivot) / 2, 0)

    swept, log_volumes = lax.fori_loop(0, most, sweep, (matrices, 0 * matrices[:, 0, 0]))
    return -swept, log_volumes


_complete = program("family", many_ops=True)(complete)


def completion(
    rows: np.ndarray, clusters: Gaussians, family: Family, members: np.ndarray | None = None
) -> Completion:
    """As `complete`, for a few standard rows (n, p) on the host."""
    n, length = len(rows), bucket(len(rows), least=_LEAST_BATCH * _LEAST_BATCHES)
    weights = np.zeros((len(clusters.means), length))
    weights[:, :n] = 0 if members is None else members
    offsets, factors, doubt = fetch(_complete(pad_rows(rows, length).T, clusters, family, weights))
    return Completion(offsets[..., :n], factors[..., :n], doubt)


@portable()
def has_gaps(x: Values) -> Values:
    return namespace(x).isnan(x).any()


def _donors(gaps: np.ndarray) -> np.ndarray:
    """The most complete rows, since one with gaps of its own can seem near to any other."""
    counts = gaps.sum(axis=1)
    fullest = counts <= np.quantile(counts, _FULLEST_SHARE)
    # Rows that have what those all lack are needed too.
    rows = np.flatnonzero(fullest | ~gaps[:, gaps[fullest].all(axis=0)].all(axis=1))
    return rows[evenly_spaced(len(rows), _DONORS)]


def filled_in(x: np.ndarray) -> np.ndarray:
    """With each gap taken from the nearest row that has the cell, for proposing starts.

    Unlike means, such values lie where rows do.
    """
    gaps = np.ma.masked_invalid(x)
    centre = np.ma.median(gaps, axis=0).filled(0)
    unit = np.ma.median(np.ma.masked_equal(abs(gaps - centre), 0), axis=0).filled(1)
    scaled = ((x - centre) / unit).clip(-_FARTHEST, _FARTHEST)
    imputer = KNNImputer(n_neighbors=1, keep_empty_features=True)
    found = imputer.fit(scaled[_donors(np.isnan(x))]).transform(scaled)
    return np.where(np.isnan(x), centre + unit * found, x)
