"""Tables made ready for the search: standardised, sampled and laid out in blocks."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.experimental.multihost_utils import process_allgather
from jax.sharding import NamedSharding

from jhist._runtime import devices
from jhist._runtime.checks import random_generator
from jhist._runtime.precision import float64
from jhist._runtime.tiling import bucket, run_all, slices
from jhist.trimmed.batches import SHARDED_ROWS, STARTS_PER_JOB
from jhist.trimmed.concentration import Rows
from jhist.trimmed.constraints import Model

FARTHEST = 1e100
"""Standardised values are clipped here, so that their squares stay finite."""


@dataclass(frozen=True)
class ProcessRows:
    """Marks a table as this process's share of rows that are spread over all JAX processes."""

    table: Any


def own_rows(data: Any) -> tuple[Any, bool]:
    """This process's rows, and whether other processes hold more."""
    if isinstance(data, ProcessRows):
        return data.table, jax.process_count() > 1
    if isinstance(data, jax.Array) and not data.is_fully_addressable:
        shards = sorted(data.addressable_shards, key=lambda shard: shard.index[0].start or 0)
        if any(shard.data.shape[1:] != data.shape[1:] for shard in shards):
            raise ValueError("An array that spans processes must be sharded by rows only.")
        if data.is_fully_replicated:
            return shards[0].data, False
        return np.concatenate([s.data for s in shards if s.replica_id == 0]), True
    return data, False


def gather(tree: Any, shared: bool) -> Any:
    """Stack every process's copy of some small arrays."""
    if not shared:
        return jax.tree.map(lambda a: np.asarray(a)[None], tree)
    with float64():
        return process_allgather(tree)


def common_generator(random_state: Any, shared: bool) -> np.random.Generator:
    """Processes that fit together must propose the same starts: all take the first one's seed."""
    return np.random.default_rng(gather(random_generator(random_state).integers(2**63), shared)[0])


def column_units(x: Any) -> np.ndarray:
    """Each column's robust spread about its median."""
    x = np.asarray(x, dtype=float)
    return robust_spread(x - np.median(x, axis=0))


class Standard(NamedTuple):
    """The fit works on (x - centre) / unit."""

    centre: np.ndarray
    unit: np.ndarray

    def apply(self, x: Any) -> Any:
        with np.errstate(over="ignore"):
            return ((x - self.centre) / self.unit).clip(-FARTHEST, FARTHEST)


def robust_spread(offsets: np.ndarray) -> np.ndarray:
    """By column, the median absolute offset scaled as a normal deviation; 1 if all are 0.

    Where most offsets are 0, the median is that of the others.
    """
    spreads = []
    for sizes in np.abs(offsets).T:
        spreads.append(
            np.median(sizes) or (np.median(sizes[sizes > 0]) if sizes.any() else 1 / 1.4826)
        )
    return 1.4826 * np.array(spreads)


def sample_size(n: int, p: int, k: int, model: Model) -> int:
    """Enough rows to rank starts, and to hold dozens from a cluster of 0.5% of a large table."""
    wanted = max(min(n // 32, 16_384), 4_096, k * (100 if model.spherical else 25 * p))
    return n if 1.25 * bucket(wanted) >= n else bucket(wanted)


class Data:
    """Equally long tables, (n, p) each, to be fitted side by side.

    `units` are column scales that the fit should work in. `residuals` are squared distances that
    the columns leave out. With `shared`, other processes hold further rows of the same tables.
    """

    def __init__(
        self,
        tables: list[Any],
        model: Model,
        k: int,
        rng: np.random.Generator,
        *,
        units: np.ndarray | None = None,
        residuals: np.ndarray | None = None,
        shared: bool = False,
    ) -> None:
        self.tables, self.shared, self.residuals = tables, shared, residuals
        self.n_local, self.p = tables[0].shape
        self.n_features = self.p + 2 if model.spherical else (self.p + 1) * (self.p + 2) // 2
        self._numbers_per_row = STARTS_PER_JOB * k + self.n_features
        self._sizes = gather(self.n_local, shared)
        self.n = int(self._sizes.sum())
        self.n_sample = sample_size(self.n, self.p, k, model)
        self._sample_sizes = -(-self._sizes * self.n_sample // self.n)
        self.n_sample, own = (
            int(self._sample_sizes.sum()),
            -(-self.n_local * self.n_sample // self.n),
        )
        # A generator of its own, so that processes with more rows do not draw more from `rng`.
        self.local_rng = np.random.default_rng(rng.integers(2**63))
        self._chosen = np.sort(
            self.local_rng.choice(self.n_local, own, replace=False, shuffle=False)
        )
        with float64():
            samples = [np.asarray(table[self._chosen], dtype=float) for table in tables]
        centre = np.median(gather(np.median(samples[0], axis=0), shared), axis=0)
        offsets = samples[0] - centre
        if model.constraint != "common":
            # Only a pooled covariance is indifferent to each column's unit.
            offsets = np.abs(offsets).max(axis=1, keepdims=True)
        spread = robust_spread(offsets) if units is None else units
        spread = np.median(gather(spread, shared), axis=0)
        self.standard = Standard(centre, np.broadcast_to(spread, self.p).copy())
        self.samples = [self.standard.apply(sample) for sample in samples]

    @property
    def sampled(self) -> bool:
        return self.n_sample < self.n

    def sample_rows(self) -> Rows:
        residuals = None if self.residuals is None else self.residuals[self._chosen]
        block = bucket(devices.working_bytes() // (8 * self._numbers_per_row), least=256)
        return self._rows(self.samples, None, residuals, self._sample_sizes, self.shared, block)

    def all_rows(self) -> tuple[Rows, bool]:
        """Every row, and whether they are sharded over the devices."""
        if not self.sampled:
            return self.sample_rows(), self.shared
        mesh = devices.current_mesh()
        by_rows = self.shared or mesh.size > 1 and not mesh.is_multi_process
        block = bucket(devices.working_bytes() // (160 * (self.p + 2)), least=512)
        return self._rows(
            self.tables, self.standard, self.residuals, self._sizes, by_rows, block
        ), by_rows

    def _rows(
        self,
        tables: list[Any],
        standard: Any,
        residuals: Any,
        sizes: Any,
        by_rows: bool,
        block: int,
    ) -> Rows:
        mesh = devices.current_mesh()
        lanes = len(mesh.local_devices) if by_rows else 1
        each = bucket(math.ceil(sizes.max() / lanes), steps=4, least=128)
        m = each if each <= 2 * block else math.gcd(each, block)
        padded, n = lanes * each, len(tables[0])
        handicaps = np.full(padded, np.inf)
        handicaps[:n] = 0 if residuals is None else residuals / (2 * self.standard.unit[0] ** 2)
        handicaps = np.broadcast_to(handicaps.reshape(-1, m), (len(tables), padded // m, m))
        with float64():
            blocks = _blocks(tables, standard or Standard(np.zeros(1), np.ones(1)), padded, m)
            rows = Rows(blocks, handicaps, np.full(len(tables), sizes.sum(), np.int32))
            if not by_rows:
                return devices.replicate(rows)
            place = (
                jax.make_array_from_process_local_data
                if self.shared
                else lambda s, a: jax.device_put(a, s)
            )
            return Rows(
                *(place(NamedSharding(mesh, s), a) for s, a in zip(SHARDED_ROWS, rows, strict=True))
            )


def _blocks(tables: list[Any], standard: Standard, padded: int, m: int) -> Any:
    """Standardised (tables, blocks, p, m). A JAX array is laid out where it lies."""
    n, p = tables[0].shape
    if isinstance(tables[0], jax.Array):
        x = standard.apply(jax.numpy.stack(tables).astype(float))
        return jax.numpy.pad(x, [(0, 0), (0, padded - n), (0, 0)]).reshape(len(x), -1, m, p).mT
    blocks = devices.aligned_zeros((len(tables), padded // m, p, m), float)
    turned = Standard(*(a[:, None] for a in standard))

    def fill_block(job: tuple[int, slice]) -> None:
        t, rows = job
        out = blocks[t, rows.start // m, :, : rows.stop - rows.start]
        out[...] = tables[t][rows].T
        out[...] = turned.apply(out)

    run_all(fill_block, [(t, rows) for t in range(len(tables)) for rows in slices(n, m)])
    return blocks
