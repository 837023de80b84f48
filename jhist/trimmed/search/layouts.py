"""The blocks, the arithmetic and the precision in which rows are stepped on."""

import numpy as np

from jhist._device.chunks import bucket
from jhist._device.devices import current_mesh, on_cpu
from jhist._device.memory import working_bytes
from jhist._device.sharding import gather
from jhist.trimmed.families import Family, Model
from jhist.trimmed.parameters import Start
from jhist.trimmed.search.data import Data, lay_out
from jhist.trimmed.search.effort import STARTS_PER_JOB
from jhist.trimmed.search.runner import Plan, Runner

# Lifting pays up to more features for each column when many starts share the lifted rows.
_LIFT_UP_TO, _LIFT_ALONE_UP_TO = 66, 10
# How far a cluster may reach from the centre, as a squared distance over its least variance, for
# lifted sums to keep 6 digits in float64, and in float32 the 3 that rank starts.
_MOST_REACH, _MOST_FLOAT32_REACH = 1e10, 1e4
_FLOAT32_FARTHEST = 1e6  # standard units; beyond it a row's products could overflow
_FLOAT32_STEP_COST = 2**21  # multiplications from which it repays a second program for all rows
# Features that stay in a CPU's last cache are not worth slicing into blocks.
_ONE_BLOCK_BYTES, _ONE_SAMPLE_BLOCK_BYTES = 2**23, 2**24
_LEAST_SAMPLE_BLOCK, _LEAST_BLOCK, _MOST_BLOCK = 256, 512, 2**20
# That a step touches for each row: so much for each column, or for each cluster if those are many.
_BYTES_PER_COLUMN, _BYTES_PER_DENSITY = 160, 48


def runner_on_all(data: Data, model: Model, k: int, starts_per_job: int = 1) -> Runner:
    """All rows, sharded if there are several devices, for a few starts at a time."""
    mesh = current_mesh()
    by_rows = data.shared or (mesh.size > 1 and not mesh.is_multi_process)
    by_cluster = _BYTES_PER_DENSITY * starts_per_job if on_cpu() else 8 * data.p
    row_bytes = max(_BYTES_PER_COLUMN * (data.p + 2), k * by_cluster)
    block = min(bucket(working_bytes() // row_bytes, least=_LEAST_BLOCK), _MOST_BLOCK)
    features = model.family.n_features(data.p)
    lifted = features <= _LIFT_ALONE_UP_TO * data.p and not data.gaps
    if 8 * data.n * (features + k * data.p) <= _ONE_BLOCK_BYTES:
        block = max(block, bucket(data.n))
    plan = Plan(model, k, data.p, lifted, mesh, by_rows, starts_per_job, data.gaps)
    return Runner(lay_out(data, block, by_rows), plan)


def runner_on_sample(sample: Data, model: Model, k: int, dtype: type) -> Runner:
    """The sample, for many starts at a time."""
    features = model.family.n_features(sample.p)
    size = np.dtype(dtype).itemsize
    sliced = features if size * features * sample.n > _ONE_SAMPLE_BLOCK_BYTES else 0
    row_bytes = size * (STARTS_PER_JOB * k + sliced)
    block = bucket(working_bytes() // row_bytes, least=_LEAST_SAMPLE_BLOCK)
    lifted = features <= _LIFT_UP_TO * sample.p
    plan = Plan(model, k, sample.p, lifted, current_mesh(), sample.shared, STARTS_PER_JOB)
    return Runner(lay_out(sample, block, sample.shared, dtype), plan)


def suits_float32(data: Data, sample: Data, model: Model, k: int) -> bool:
    """Whether starts should be ranked in float32, before the best go on in float64."""
    products = k * sample.n * model.family.n_features(sample.p)
    if sample.n == data.n and products < _FLOAT32_STEP_COST:
        return False
    ends = [end for table in sample.tables for end in (table.min(axis=0), table.max(axis=0))]
    farthest = gather(np.abs(sample.standard.apply(np.array(ends))), sample.shared).max()
    return bool(farthest < _FLOAT32_FARTHEST)


def _resolves(best: Start, family: Family, reach: np.ndarray, most: float) -> bool:
    resolved = (reach < most * family.finest_variances(best)) | (best.moments.counts == 0)
    return bool(np.isfinite(np.asarray(best.objective)).all() and resolved.all())


def lifting_resolves(best: Start, family: Family) -> bool:
    """Whether lifted float64 sums keep their digits for these solutions."""
    return _resolves(best, family, np.square(best.moments.means).sum(axis=-1), _MOST_REACH)


def float32_resolves(best: Start, family: Family) -> bool:
    """Whether float32 does, which also cannot tell a flat cluster's axes apart."""
    widest = family.diagonals(best.moments.covariances).max(axis=-1)
    reach = np.square(best.moments.means).sum(axis=-1) + widest
    return _resolves(best, family, reach, _MOST_FLOAT32_REACH)
