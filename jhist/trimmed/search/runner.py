"""Running many starts on the devices in use."""

import functools
from typing import NamedTuple

import jax
import numpy as np
from jax import Array
from jax.sharding import Mesh
from jax.sharding import PartitionSpec as P

from jhist._device.chunks import pad_rows, round_up
from jhist._device.devices import AXIS, on_cpu
from jhist._device.memory import working_bytes
from jhist._device.packing import Packing
from jhist._device.primitives import Values, each, pick
from jhist._device.programs import program
from jhist._device.sharding import local_part, on_every_device, replicate, spread
from jhist._device.transfer import fetch
from jhist.trimmed import concentration
from jhist.trimmed.concentration import Assignment, Rows
from jhist.trimmed.families import Family, Model
from jhist.trimmed.parameters import Gaussians, Limits, Moments, Problem, Start

# Rows carry a leading axis of tables; when they are sharded, it is by blocks.
BY_BLOCKS = P(None, AXIS)
SHARDED_ROWS = Rows(BY_BLOCKS, BY_BLOCKS, P(), BY_BLOCKS, BY_BLOCKS)  # type: ignore[arg-type]

_LIVE_WORKING_SETS = 4  # a GPU has room for this many times its working memory
_MOST_MATRIX_ENTRIES = 2**22  # in one batched eigh, whose workspace grows with the batch


class Request(NamedTuple):
    """A start that has taken `steps` and may go on to `max_steps`, on the rows of one `table`."""

    moments: Moments
    objective: Values
    threshold: Values
    steps: Values
    problem: Problem
    max_steps: Values
    tol: Values
    table: Values


class Plan(NamedTuple):
    """How starts are run: everything that selects a program, but for the rows' shape.

    With `by_rows` each device holds some rows and sees every start; otherwise the reverse. A job
    is `starts_per_job` starts on one table, which a CPU runs in one launch.
    """

    model: Model
    k: int
    p: int
    lifted: bool
    mesh: Mesh
    by_rows: bool
    starts_per_job: int
    gaps: bool = False

    @property
    def axis(self) -> str | None:
        return AXIS if self.by_rows else None

    @property
    def starts(self) -> Packing[Start]:
        return _packings(self.k, self.p, self.model.family)[0]

    @property
    def requests(self) -> Packing[Request]:
        return _packings(self.k, self.p, self.model.family)[1]


@functools.cache
def _packings(k: int, p: int, family: Family) -> tuple[Packing[Start], Packing[Request]]:
    number, whole = np.zeros(()), np.zeros((), np.int32)
    counts, means = np.zeros(k), np.zeros((k, p))
    squares = np.zeros((k, *family.identity(p).shape))
    moments = Moments(counts, means, squares)
    clusters = Gaussians(counts, means, squares[:, 0], squares, np.zeros((), bool), counts)
    start = Start(moments, clusters, objective=number, gain=number, threshold=number, steps=whole)
    problem = Problem(number, number, Limits(number, number, number), blur=np.zeros(p))
    request = Request(moments, number, number, whole, problem, whole, number, whole)
    return Packing(start), Packing(request)


def for_launches[Tree](tree: Tree) -> Tree:
    """A CPU steers in NumPy, and a GPU wants what every launch reads on the device."""
    return tree if on_cpu() else replicate(tree)


def starts_at_once(rows: Rows, plan: Plan) -> int:
    """How many starts fit in a GPU's memory together."""
    _, b, p, m = rows.blocks.shape
    # Scores and labels of all rows, and densities and memberships of one block.
    start_bytes = 8 * (2 * b * m + plan.k * m * (2 if plan.lifted else 2 * p))
    matrices = _MOST_MATRIX_ENTRIES // (plan.k * plan.model.family.identity(p).size)
    return max(min(_LIVE_WORKING_SETS * working_bytes() // start_bytes, matrices), 1)


def run_starts(rows: Rows, plan: Plan, requests: Request) -> Values:
    """Step the requests, which fill whole jobs. Returns packed starts."""
    flat = plan.requests.pack(requests)
    jobs = flat.reshape(-1, plan.starts_per_job, flat.shape[1])
    lanes = 1 if plan.by_rows else plan.mesh.size
    fitting = 1 if on_cpu() else max(starts_at_once(rows, plan) // plan.starts_per_job, 1)
    count = -(-len(jobs) // (lanes * fitting))
    size = round_up(-(-len(jobs) // count), lanes)
    calls = pad_rows(jobs, count * size).reshape(count, size, *jobs.shape[1:])
    found = each(lambda call: _advance(rows, call, plan), calls, label="concentration steps")
    return found.reshape(-1, found.shape[-1])[: len(flat)]


def _rows_of(rows: Rows, table: Array) -> Rows:
    return pick(rows, table if len(rows.n_rows) > 1 else 0)


@program("plan", many_ops=True)
def _advance(rows: Rows, jobs: Array, plan: Plan) -> Values:
    """From packed requests (jobs, starts, numbers) to packed starts."""

    def kernel(rows: Rows, jobs: Array) -> Values:
        def run_job(job: Array) -> Values:
            requests = plan.requests.unpack(job.astype(rows.blocks.dtype))
            step = concentration.stepper(
                _rows_of(rows, requests.table[0]), plan.model, plan.lifted, plan.axis, plan.gaps
            )

            def run_one(request: Request) -> Start:
                start = concentration.begin(
                    request.moments, request.objective, request.threshold, request.steps
                )
                return concentration.iterate(
                    step, start, request.problem, request.max_steps, request.tol
                )

            return plan.starts.pack(jax.vmap(run_one)(requests))

        if len(rows.n_rows) == 1 or len(jobs) == 1:
            return run_job(jobs.reshape(-1, jobs.shape[-1])).reshape(*jobs.shape[:2], -1)
        return jax.vmap(run_job)(jobs)

    specs = ((SHARDED_ROWS, P()), P()) if plan.by_rows else ((P(), P(AXIS)), P(AXIS))
    return on_every_device(spread(kernel, plan.mesh, *specs)(rows, jobs), plan.mesh)


@program("plan", many_ops=True)
def assign_rows(rows: Rows, solution: Array, n_kept: Array, table: Array, plan: Plan) -> Assignment:
    """One table's rows, with their padding, under one packed start."""

    def kernel(rows: Rows, solution: Array, n_kept: Array, table: Array) -> Assignment:
        start = plan.starts.unpack(solution)
        options = plan.model, plan.axis, plan.gaps
        return concentration.assign(
            _rows_of(rows, table), start.clusters, n_kept, start.threshold, *options
        )

    if not plan.by_rows:
        return kernel(rows, solution, n_kept, table)
    outputs = Assignment(P(AXIS), P(AXIS), P(), P(AXIS), P())  # type: ignore[arg-type]
    over_mesh = spread(kernel, plan.mesh, (SHARDED_ROWS, P(), P(), P()), outputs)
    return over_mesh(rows, solution, n_kept, table)


class Runner(NamedTuple):
    """Rows on the devices, and how starts are run on them."""

    rows: Rows
    plan: Plan

    def assign(self, solution: Values, n_kept: Values) -> Assignment:
        """This process's rows of the first table, under one packed start."""
        found = assign_rows(self.rows, solution, np.float64(n_kept), np.int64(0), self.plan)
        by_row = found.ranking, found.kept, found.weights
        ranking, kept, weights = jax.tree.map(local_part, by_row)
        total_score, missing = fetch((found.total_score, found.missing))
        return Assignment(ranking, kept, total_score, weights, missing)

    def centred(self) -> "Runner":
        return Runner(self.rows, self.plan._replace(lifted=False))
