"""The concentration step, written for one start. Everything else maps it."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from jhist.trimmed.arithmetic import Centred, Lifted
from jhist.trimmed.constraints import Gaussians, Model, Moments, Problem, constrain
from jhist.trimmed.selection import keep_best, total

_LIFT_ONCE_BYTES = 2**26


class Rows(NamedTuple):
    """`count` rows as `blocks` (b, p, m).

    `handicaps` (b, m) come off each row's score: infinite for padding, and for histograms half
    the squared distance that their coordinates leave out.
    """

    blocks: Any
    handicaps: Any
    count: Any


class Start(NamedTuple):
    """A start between steps: the last clusters, their objective, and the moments that follow."""

    moments: Moments
    clusters: Gaussians
    objective: Any
    gain: Any
    threshold: Any
    steps: Any


class Assignment(NamedTuple):
    """For each row, its two best clusters with their log D_j, and the score that trims it."""

    label: Any
    best: Any
    runner_up: Any
    second: Any
    score: Any


def rank_clusters(log_densities: Float[Array, "k m"], model: Model) -> Assignment:
    """The first of equals wins. Unrolled, as XLA fuses this far better than an `argmax`."""
    best = log_densities[0]
    second, label = jnp.full_like(best, -jnp.inf), jnp.zeros(best.shape, jnp.int32)
    runner_up = label - 1
    for j in range(1, len(log_densities)):
        value = log_densities[j]
        wins, places = value > best, value > second
        runner_up = jnp.where(wins, label, jnp.where(places, j, runner_up))
        second = jnp.where(wins, best, jnp.where(places, value, second))
        label, best = jnp.where(wins, j, label), jnp.where(wins, value, best)
    score = jax.nn.logsumexp(log_densities, axis=0) if model.mixture else best
    return Assignment(label, best, runner_up, second, score)


def _each_block(function: Callable[..., Any], *arrays: Array) -> Any:
    if len(arrays[0]) > 1:
        return lax.map(lambda block: function(*block), arrays)
    return jax.tree.map(lambda a: a[None], function(*(array[0] for array in arrays)))


def stepper(
    rows: Rows, model: Model, lifted: bool, axis: str | None = None
) -> Callable[..., Start]:
    """The concentration step on these rows, as a function (start, problem) -> start."""
    arithmetic = Lifted if lifted else Centred
    b, p, m = rows.blocks.shape
    once = b == 1 or 4 * b * m * (p + 1) * (4 if model.spherical else p + 2) <= _LIFT_ONCE_BYTES
    blocks = jax.vmap(lambda x: arithmetic.features(x, model))(rows.blocks) if once else rows.blocks

    def features(block: Array) -> Array:
        return block if once else arithmetic.features(block, model)

    def step(start: Start, problem: Problem) -> Start:
        clusters = constrain(start.moments, problem, model)
        log_densities = arithmetic.log_densities(clusters, model)

        def score(block: Array, handicaps: Array) -> tuple[Array, Array]:
            ranked = rank_clusters(log_densities(features(block)), model)
            return ranked.score - handicaps, ranked.label

        scores, labels = _each_block(score, blocks, rows.handicaps)
        kept, threshold = keep_best(
            scores.ravel(), problem.n_kept, rows.count, start.threshold, axis
        )
        kept = kept.reshape(b, m)
        labels = lax.optimization_barrier(jnp.where(kept, labels, -1))

        def add_up(statistic: Callable[[Array, Array], Any]) -> Any:
            def of_block(block: Array, labels: Array) -> Any:
                if model.mixture:
                    shares = jax.nn.softmax(log_densities(features(block)), axis=0)
                    return statistic(features(block), jnp.where(labels[None] >= 0, shares, 0))
                numbers = jnp.arange(len(clusters.means), dtype=jnp.int32)[:, None]
                return statistic(features(block), (labels[None] == numbers).astype(block.dtype))

            sums = _each_block(of_block, blocks, labels)
            return total(jax.tree.map(lambda a: a.sum(axis=0), sums), axis)

        moments = arithmetic.moments(add_up, p, model)
        objective = total(jnp.where(kept, scores, 0).sum(), axis)
        if model.spherical:
            # On a log scale, gains in inertia compare as gains in likelihood do.
            objective = -problem.n_kept * jnp.log(jnp.maximum(-objective, 1e-30))
        # A start that broke down simply loses.
        sound = jnp.isfinite(objective) & (moments.counts.sum() > problem.n_kept - 0.5)
        objective = jnp.where(sound, objective, -jnp.inf)
        gain = jnp.where(sound, objective - start.objective, 0)
        return Start(moments, clusters, objective, gain, threshold, start.steps + 1)

    return step


def begin(moments: Moments, objective: Any = -jnp.inf, threshold: Any = -5.0) -> Start:
    """A start that has taken no step yet."""
    counts, means, covariances = moments
    blank = Gaussians(counts, means, covariances[:, 0], covariances, jnp.asarray(False))
    numbers = (jnp.asarray(x, means.dtype) for x in (objective, jnp.inf, threshold))
    return Start(moments, blank, *numbers, jnp.int32(0))  # type: ignore[call-arg]


def iterate(
    step: Callable[..., Start], start: Start, problem: Problem, max_steps: Any, tol: Any
) -> Start:
    """Step until the objective gains no more than `tol` for each row kept."""
    return lax.while_loop(
        lambda s: (s.steps < max_steps) & (s.gain > tol * problem.n_kept),
        lambda s: step(s, problem),
        start,
    )


def concentrate(
    x: Float[Array, "n p"],
    moments: Moments,
    n_kept: Any,
    max_ratio: Any = 12.0,
    *,
    model: Model = Model(),  # noqa: B008
    max_steps: Any = 100,
    tol: Any = 0.0,
) -> Start:
    """Run TCLUST's concentration steps from one start, as a pure JAX function.

    `vmap` it over `moments` for many starts, or over `n_kept` and `max_ratio` for a grid. A
    start that breaks down comes back with an objective of -inf.
    """
    rows = Rows(x.T[None], jnp.zeros((1, len(x)), x.dtype), len(x))
    moments = Moments(*(jnp.asarray(part, x.dtype) for part in moments))
    problem = Problem(n_kept, len(moments.counts), max_ratio)
    return iterate(stepper(rows, model, lifted=False), begin(moments), problem, max_steps, tol)


def assign(
    rows: Rows, clusters: Gaussians, n_kept: Any, guess: Any, model: Model, axis: str | None = None
) -> tuple[Assignment, Array, Array]:
    """Every row's assignment in centred arithmetic, which rows are kept, and their total score."""
    log_densities = Centred.log_densities(clusters, model)
    ranked = _each_block(lambda block: rank_clusters(log_densities(block), model), rows.blocks)
    ranked = jax.tree.map(jnp.ravel, ranked._replace(score=ranked.score - rows.handicaps))
    kept, _ = keep_best(ranked.score, n_kept, rows.count, guess, axis)
    return ranked, kept, total(jnp.where(kept, ranked.score, 0).sum(), axis)
