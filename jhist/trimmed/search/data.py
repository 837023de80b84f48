"""Tables made ready for the search: sampled, standardised and laid out in blocks."""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import jax
import numpy as np
from numpy.typing import DTypeLike

from jhist._device import memory
from jhist._device.chunks import bucket, map_rows, pad_rows, take_rows
from jhist._device.devices import current_mesh, on_cpu
from jhist._device.primitives import Values, namespace, pick
from jhist._device.programs import portable
from jhist._device.sharding import from_parts, gather, replicate
from jhist._device.transfer import fetch
from jhist.trimmed.concentration import Rows
from jhist.trimmed.families import Family
from jhist.trimmed.gaps import filled_in
from jhist.trimmed.processes import common_median
from jhist.trimmed.scaling import Standard, medians, robust_spread
from jhist.trimmed.search.runner import BY_BLOCKS
from jhist.trimmed.weights import RowWeights, say_of_rows, spread_rows

_LEAST_SAMPLE, _USUAL_MOST_SAMPLE = 4096, 16_384
_SAMPLED_ONE_IN = 32  # holds dozens of rows from a cluster of 0.5% of a large table
_NOT_WORTH_SAMPLING = 1.25  # times the sample's size
_PILOT = 1024  # rows that give a centre and a unit, which need only be rough
_LEAST_BLOCK = 128
_FEW_ROWS = 512  # up to here padding costs little, so lengths are powers of two
_BYTES_PER_NUMBER = 24  # while it is laid out: as it came, standardised, and transposed


class Cases(NamedTuple):
    """Rows (n, p) to be judged. Any `precisions` multiply their squared distances."""

    x: Values
    precisions: Values | None = None

    def take(self, rows: slice | Values, size: int | None = None) -> "Cases":
        return jax.tree.map(lambda part: take_rows(part, rows, size), self)


@dataclass(frozen=True)
class Data:
    """This process's rows of equally long tables, (n, p) each, to be fitted side by side.

    `sizes` are every process's numbers of rows. With `gaps`, NaN marks a missing cell. `precisions`
    (tables, n) are as in `Rows`.
    """

    tables: list[Values]
    standard: Standard
    sizes: np.ndarray
    weights: RowWeights | None = None
    gaps: bool = False
    precisions: np.ndarray | None = None

    @property
    def cases(self) -> Cases:
        """The first table."""
        return Cases(self.tables[0], None if self.precisions is None else self.precisions[0])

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

    @property
    def row_weights(self) -> np.ndarray | None:
        return None if self.weights is None else self.weights.values

    @property
    def every_weight(self) -> np.ndarray:
        return np.ones(self.n_local) if self.weights is None else self.weights.values

    @property
    def weight_unit(self) -> float:
        """What a weight of 1 stands for."""
        return 1 if self.weights is None else self.weights.unit

    @property
    def evidence(self) -> float:
        """How many rows the table is worth."""
        return self.n if self.weights is None else self.weights.evidence

    @property
    def counted(self) -> bool:
        """Whether each row stands for a whole number of rows."""
        return self.weights is None or self.weights.whole

    def pulls(self, weights: Values | None) -> Values | None:
        """How much rows of these weights count in their centres."""
        if self.precisions is None:
            return weights
        return self.precisions[0] * (1 if weights is None else fetch(weights))

    def most_alpha(self, k: int) -> float:
        """The share of trimming that leaves a row for each of k clusters."""
        return max(1 - k / (self.evidence if self.counted else self.n), 0)

    def damped(self) -> "Data":
        """A sample in which no few rows outweigh the rest."""
        weights = self.every_weight
        say = say_of_rows(np.asarray(self.tables[0]), weights, self.counted)
        if np.array_equal(say, weights):
            return self
        evidence = say.sum() ** 2 / (say @ say)
        return replace(self, weights=RowWeights(say / say.mean(), 1.0, False, evidence))

    def filled(self) -> "Data":
        """A sample with values from like rows in its gaps."""
        if not self.gaps:
            return self
        return replace(self, tables=[filled_in(np.asarray(x)) for x in self.tables], gaps=False)

    def pilot(self) -> np.ndarray:
        """A few evenly spaced rows of the first table."""
        rows = spread_rows(self.n_local, self.weights, _PILOT)
        return np.asarray(fetch(take_rows(self.tables[0], rows)))


def sample_size(n: int, p: int, k: int, family: Family) -> int:
    """Enough rows to rank starts. Past a fixed size, it no longer grows with n."""
    share = min(n // _SAMPLED_ONE_IN, _USUAL_MOST_SAMPLE)
    return bucket(max(share, _LEAST_SAMPLE, k * family.rows_per_cluster(p)))


def sample_of(data: Data, size: int, rng: np.random.Generator) -> Data:
    """About `size` of the rows, on the host."""
    n, n_local = data.n, data.n_local
    wanted = n if _NOT_WORTH_SAMPLING * size >= n else size
    # A generator of its own, so that processes with more rows do not draw more from `rng`.
    local_rng, count = np.random.default_rng(rng.integers(2**63)), -(-n_local * wanted // n)
    if data.weights is None or wanted == n:
        chosen = np.sort(local_rng.choice(n_local, count, False, shuffle=False))
    else:
        chosen = spread_rows(n_local, data.weights, count, local_rng.random())
    samples = fetch([take_rows(table, chosen) for table in data.tables])
    weights = data.weights if wanted == n else None
    precisions = None if data.precisions is None else data.precisions[:, chosen]
    return Data(
        samples, data.standard, -(-data.sizes * wanted // n), weights, data.gaps, precisions
    )


def with_sample(
    tables: list[Values],
    family: Family,
    k: int,
    rng: np.random.Generator,
    *,
    units: np.ndarray | None = None,
    shared: bool = False,
    weights: RowWeights | None = None,
    gaps: bool = False,
    precisions: np.ndarray | None = None,
) -> tuple[Data, Data]:
    """All the rows and a sample, in standard units. `units` are column scales to work in."""
    p, sizes = tables[0].shape[1], gather(np.array(len(tables[0])), shared)
    data = Data(tables, Standard(np.zeros(p), np.ones(p)), sizes, weights, gaps, precisions)
    sample = sample_of(data, sample_size(data.n, p, k, family), rng).filled()
    pilot = sample.pilot()
    centre = common_median(np.asarray(medians(pilot)), shared)
    if units is None:
        offsets = abs(pilot - centre)
        units = np.asarray(
            robust_spread(offsets if family.ignores_units else offsets.max(axis=1)[:, None])
        )
    standard = Standard(centre, np.broadcast_to(common_median(units, shared), p).copy())
    return replace(data, standard=standard), replace(sample, standard=standard)


def lay_out(data: Data, block: int, by_rows: bool, dtype: DTypeLike = np.float64) -> Rows:
    """Standardised blocks of about `block` rows on the devices, with a leading axis of tables.

    With `by_rows` each device holds some of the rows, and otherwise all.
    """
    lanes = len(current_mesh().local_devices) if by_rows else 1
    needed = math.ceil(data.sizes.max() / lanes)
    length = bucket(needed, steps=4 if needed > _FEW_ROWS else 1, least=_LEAST_BLOCK)
    m = length if length <= 2 * block else math.gcd(length, block)
    memory.require_memory(
        8 * len(data.tables) * length * (data.p + 1),
        memory.device_memory(),
        f"A fit of {data.n_local:,} rows × {data.p:,} columns",
        "Fit a sample of the rows, or spread them over more devices.",
    )
    lane_parts = [_lane(data, lane * length, length // m, m) for lane in range(lanes)]
    parts = [
        (
            blocks,
            handicaps,
            _lane_numbers(data.row_weights, 0, lane * length, handicaps.shape),
            _lane_numbers(data.precisions, 1, lane * length, handicaps.shape),
        )
        for lane, (blocks, handicaps) in enumerate(lane_parts)
    ]
    if dtype != np.float64:
        parts = jax.tree.map(lambda array: array.astype(dtype), parts)
    count = np.full(len(data.tables), data.n, np.int32)
    if not by_rows:
        blocks, handicaps, weights, precisions = parts[0]
        return replicate(Rows(blocks, handicaps, count, weights, precisions))
    whole = jax.tree.map(lambda *own: from_parts([*own], BY_BLOCKS), *parts)
    blocks, handicaps, weights, precisions = whole
    return Rows(blocks, handicaps, replicate(count), weights, precisions)


def _lane_numbers(
    numbers: np.ndarray | None, fill: float, first_row: int, shape: tuple[int, ...]
) -> np.ndarray | None:
    """A number for each row, of one table or of each, laid out as the handicaps are."""
    if numbers is None:
        return None
    length = math.prod(shape[1:])
    own = pad_rows(numbers.T[first_row : first_row + length], length, fill).T
    return np.broadcast_to(own.reshape(-1, *shape[1:]), shape)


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
