"""Running many starts on the devices in use."""

from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh
from jax.sharding import PartitionSpec as P

from jhist._runtime import devices
from jhist._runtime.precision import program
from jhist._runtime.tiling import bucket, pad_rows, round_up, run_all, slices
from jhist.trimmed import concentration
from jhist.trimmed.concentration import Assignment, Rows, Start
from jhist.trimmed.constraints import Gaussians, Model, Moments, Problem

# Rows carry a leading axis of data sets; when they are sharded, it is by blocks.
SHARDED_ROWS = Rows(P(None, devices.AXIS), P(None, devices.AXIS), P())
STARTS_PER_JOB = 16
_GPU_MATRICES = 4096  # in one batched eigh, whose workspace grows with the batch


def pick(tree: Any, index: Any) -> Any:
    """Index every array of a tree along its leading axes."""
    return jax.tree.map(lambda a: a[index], tree)


def join(trees: list[Any], axis: int = 0) -> Any:
    return jax.tree.map(lambda *parts: np.concatenate(parts, axis), *trees)


def _pack(tree: Any, xp: Any) -> Any:
    """One array (starts, numbers): each array that crosses to a device costs more than a step."""
    return xp.concatenate(
        [a.reshape(len(a), -1) for a in jax.tree.leaves(tree)], axis=1, dtype=float
    )


def _unpack(flat: Any, template: Any) -> Any:
    leaves, structure = jax.tree.flatten(template)
    ends = np.cumsum([leaf.size for leaf in leaves])
    return jax.tree.unflatten(
        structure,
        [
            flat[:, end - leaf.size : end].reshape(-1, *leaf.shape).astype(leaf.dtype)
            for leaf, end in zip(leaves, ends, strict=True)
        ],
    )


def _templates(k: int, p: int, model: Model) -> tuple[Any, Start]:
    """The shapes of one start's request and of its result."""
    q = 1 if model.spherical else p
    number, whole = np.zeros(()), np.zeros((), np.int32)
    moments = Moments(np.zeros(k), np.zeros((k, p)), np.zeros((k, q, q)))
    clusters = Gaussians(*moments[:2], np.zeros((k, q)), moments[2], np.zeros((), bool))
    request = moments, number, number, Problem(whole, number, number), whole, number, whole
    return request, Start(moments, clusters, number, number, number, whole)


def advance(
    rows: Rows, jobs: Any, k: int, model: Model, lifted: bool, mesh: Mesh, by_rows: bool
) -> Any:
    """Concentrate packed requests (jobs, starts, numbers). A job's starts share a data set."""

    def kernel(rows: Rows, jobs: Any) -> Any:
        def run_job(job: Any) -> Any:
            template, _ = _templates(k, rows.blocks.shape[2], model)
            moments, objective, threshold, problem, steps, tol, dataset = _unpack(job, template)
            own = pick(rows, dataset[0] if len(rows.count) > 1 else 0)
            step = concentration.stepper(own, model, lifted, devices.AXIS if by_rows else None)
            starts = jax.vmap(concentration.begin)(moments, objective, threshold)
            run = jax.vmap(lambda *arguments: concentration.iterate(step, *arguments))
            return _pack(run(starts, problem, steps, tol), jax.numpy)

        return run_job(jobs[0])[None] if len(jobs) == 1 else jax.vmap(run_job)(jobs)

    specs = ((SHARDED_ROWS, P()), P()) if by_rows else ((P(), P(devices.AXIS)), P(devices.AXIS))
    return devices.readable(devices.spread(kernel, mesh, *specs)(rows, jobs), mesh)


def assign(rows: Rows, dataset: Any, fit: Any, model: Model, mesh: Mesh, by_rows: bool) -> Any:
    def kernel(rows: Rows, dataset: Any, fit: Any) -> Any:
        own = pick(rows, dataset if len(rows.count) > 1 else 0)
        clusters, n_kept, guess = fit
        axis = devices.AXIS if by_rows else None
        return concentration.assign(own, clusters, n_kept, guess, model, axis)

    if by_rows:
        outputs = P(devices.AXIS), P(devices.AXIS), P()
        return devices.spread(kernel, mesh, (SHARDED_ROWS, P(), P()), outputs)(rows, dataset, fit)
    return kernel(rows, dataset, fit)


_advance_program = program(advance, "k", "model", "lifted", "mesh", "by_rows", many_ops=True)
_assign_program = program(assign, "model", "mesh", "by_rows", many_ops=True)


def _local_rows(array: jax.Array) -> np.ndarray:
    if array.is_fully_addressable or array.is_fully_replicated:
        return np.asarray(array)
    shards = sorted(array.addressable_shards, key=lambda shard: shard.index[0].start)
    return np.concatenate([shard.data for shard in shards])


@dataclass(frozen=True)
class Runner:
    """Rows on the devices, and how starts are run on them.

    With `by_rows` each device holds some rows and sees every start; otherwise the reverse.
    """

    rows: Rows
    model: Model
    lifted: bool
    by_rows: bool
    starts_per_job: int

    def _jobs_per_call(self, jobs: int, k: int) -> int:
        mesh = devices.current_mesh()
        lanes = 1 if self.by_rows else mesh.size
        if devices.on_cpu():
            return lanes
        _, b, p, m = self.rows.blocks.shape
        job_bytes = 8 * self.starts_per_job * (2 * b * m + k * m * (2 if self.lifted else p))
        fitting = min(
            4 * devices.working_bytes() // job_bytes, _GPU_MATRICES // (k * self.starts_per_job)
        )
        return lanes * min(bucket(fitting // 2, least=1), 2 if jobs <= 2 else 64)

    def run(
        self,
        requests: tuple[Moments, Any, Any],
        problem: Problem,
        dataset: np.ndarray,
        steps: int,
        tol: float,
    ) -> Start:
        """Step each (moments, objective, threshold). `dataset` must be sorted."""
        n, k, p = requests[0].means.shape
        flat = _pack((requests, problem, np.full(n, steps), np.full(n, tol), dataset), np)
        # Each data set's starts fill whole jobs, with copies of its last where they fall short.
        groups = np.split(np.arange(n), np.flatnonzero(np.diff(dataset)) + 1)
        slots = np.concatenate([pad_rows(g, round_up(len(g), self.starts_per_job)) for g in groups])
        jobs = flat[slots].reshape(-1, self.starts_per_job, flat.shape[1])
        size, mesh = self._jobs_per_call(len(jobs), k), devices.current_mesh()

        def call(chosen: slice) -> np.ndarray:
            options = k, self.model, self.lifted, mesh, self.by_rows
            return np.asarray(_advance_program(self.rows, pad_rows(jobs[chosen], size), *options))

        results = np.concatenate(run_all(call, slices(len(jobs), size), "concentration steps"))
        results = results.reshape(-1, results.shape[-1])[np.searchsorted(slots, np.arange(n))]
        return _unpack(results, _templates(k, p, self.model)[1])

    def assign(
        self, start: Start, n_kept: int, dataset: int, n: int
    ) -> tuple[Assignment, np.ndarray, float]:
        """This process's n rows under one start's clusters: ranks, kept rows and total score."""
        fit = start.clusters, np.int32(n_kept), start.threshold
        options = self.model, devices.current_mesh(), self.by_rows
        ranked, kept, score = _assign_program(self.rows, np.int32(dataset), fit, *options)
        ranked, kept = jax.tree.map(lambda a: _local_rows(a)[:n], (ranked, kept))
        return ranked, kept, float(score)
