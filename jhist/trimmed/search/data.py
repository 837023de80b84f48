"""Tables made ready for the search: sampled, standardised and laid out in blocks."""

import math
from dataclasses import dataclass

import jax
import numpy as np
from numpy.typing import DTypeLike

from jhist._device import memory
from jhist._device.chunks import bucket, evenly_spaced, map_rows, take_rows
from jhist._device.devices import current_mesh, on_cpu
from jhist._device.primitives import Values, namespace, pick
from jhist._device.programs import portable
from jhist._device.sharding import from_parts, gather, replicate
from jhist._device.transfer import fetch
from jhist.trimmed.concentration import Rows
from jhist.trimmed.families import Family
from jhist.trimmed.processes import common_median
from jhist.trimmed.scaling import Standard, medians, robust_spread
from jhist.trimmed.search.runner import BY_BLOCKS

_LEAST_SAMPLE, _USUAL_MOST_SAMPLE = 4096, 16_384
_SAMPLED_ONE_IN = 32  # holds dozens of rows from a cluster of 0.5% of a large table
_NOT_WORTH_SAMPLING = 1.25  # times the sample's size
_PILOT = 1024  # rows that give a centre and a unit, which need only be rough
_LEAST_BLOCK = 128
_BYTES_PER_NUMBER = 24  # while it is laid out: as it came, standardised, and transposed


@dataclass(frozen=True)
class Data:
    """This process's rows of equally long tables, (n, p) each, to be fitted side by side.

    `sizes` are every process's numbers of rows.
    """

    tables: list[Values]
    standard: Standard
    sizes: np.ndarray

    @property
    def n(self) -> int:
        return int(self.sizes.sum())

    @property
    def n_local(self) -> int:
        return len(self.tables[0])

    @property
    def p(self) -> int:
        return self.tables[0].shape[1]

    @property
    def shared(self) -> bool:
        return len(self.sizes) > 1

    def pilot(self) -> np.ndarray:
        """A few evenly spaced rows of the first table."""
        return np.asarray(fetch(take_rows(self.tables[0], evenly_spaced(self.n_local, _PILOT))))


def sample_size(n: int, p: int, k: int, family: Family) -> int:
    """Enough rows to rank starts. Past a fixed size, it no longer grows with n."""
    share = min(n // _SAMPLED_ONE_IN, _USUAL_MOST_SAMPLE)
    wanted = bucket(max(share, _LEAST_SAMPLE, k * family.rows_per_cluster(p)))
    return n if _NOT_WORTH_SAMPLING * wanted >= n else wanted


def with_sample(
    tables: list[Values],
    family: Family,
    k: int,
    rng: np.random.Generator,
    *,
    units: np.ndarray | None = None,
    shared: bool = False,
) -> tuple[Data, Data]:
    """All the rows, and a sample of them on the host. `units` are column scales to work in."""
    (n_local, p), sizes = tables[0].shape, gather(np.array(len(tables[0])), shared)
    n = int(sizes.sum())
    wanted = sample_size(n, p, k, family)
    # A generator of its own, so that processes with more rows do not draw more from `rng`.
    local_rng = np.random.default_rng(rng.integers(2**63))
    chosen = np.sort(local_rng.choice(n_local, -(-n_local * wanted // n), False, shuffle=False))
    samples = fetch([take_rows(table, chosen) for table in tables])

    pilot = samples[0][evenly_spaced(len(chosen), _PILOT)]
    centre = common_median(np.asarray(medians(pilot)), shared)
    if units is None:
        offsets = abs(pilot - centre)
        units = np.asarray(
            robust_spread(offsets if family.ignores_units else offsets.max(axis=1)[:, None])
        )
    standard = Standard(centre, np.broadcast_to(common_median(units, shared), p).copy())
    sample = Data(samples, standard, -(-sizes * wanted // n))
    return Data(tables, standard, sizes), sample


def lay_out(data: Data, block: int, by_rows: bool, dtype: DTypeLike = np.float64) -> Rows:
    """Standardised blocks of about `block` rows on the devices, with a leading axis of tables.

    With `by_rows` each device holds some of the rows, and otherwise all.
    """
    lanes = len(current_mesh().local_devices) if by_rows else 1
    length = bucket(math.ceil(data.sizes.max() / lanes), steps=4, least=_LEAST_BLOCK)
    m = length if length <= 2 * block else math.gcd(length, block)
    memory.require_memory(
        8 * len(data.tables) * length * (data.p + 1),
        memory.device_memory(),
        f"A fit of {data.n_local:,} rows × {data.p:,} columns",
        "Fit a sample of the rows, or spread them over more devices.",
    )
    parts = [_lane(data, lane * length, length // m, m) for lane in range(lanes)]
    if dtype != np.float64:
        parts = jax.tree.map(lambda array: array.astype(dtype), parts)
    count = np.full(len(data.tables), data.n, np.int32)
    if not by_rows:
        return replicate(Rows(*parts[0], count))
    blocks, handicaps = ([*arrays] for arrays in zip(*parts, strict=True))
    return Rows(
        from_parts(blocks, BY_BLOCKS),
        from_parts(handicaps, BY_BLOCKS),
        replicate(count),
    )


def _lane(data: Data, first_row: int, b: int, m: int) -> tuple[Values, Values]:
    """Blocks (tables, b, p, m) and handicaps (tables, b, m), of the rows from `first_row` on."""
    fits = _BYTES_PER_NUMBER * b * m * data.p <= memory.working_bytes()
    together, n = b if fits and not on_cpu() else 1, data.n_local

    def work(blocks: slice) -> tuple[Values, Values]:
        table, block = divmod(blocks.start, b)
        start, size = first_row + block * m, together * m
        rows = slice(min(start, n - 1), min(start + size, n))
        return _blocks(take_rows(data.tables[table], rows, size), data.standard, n - start, m)

    return _by_table(map_rows(work, len(data.tables) * b, together), b)


@portable("m")
def _blocks(x: Values, standard: Standard, count: int, m: int) -> tuple[Values, Values]:
    """Rows past `count` are padding."""
    xp, by_column = namespace(x), x.reshape(-1, m, x.shape[1]).mT.copy()
    handicaps = xp.where(xp.arange(len(x)) < count, 0.0, np.inf)
    return pick(standard, np.s_[:, None]).apply(by_column), handicaps.reshape(-1, m)


@portable("b")
def _by_table(arrays: tuple[Values, Values], b: int) -> tuple[Values, Values]:
    blocks, handicaps = (array.reshape(-1, b, *array.shape[1:]) for array in arrays)
    return blocks, handicaps
