"""The concentration step, written for one start. Everything else maps it."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.typing import ArrayLike
from jaxtyping import Array, Float

from jhist._device.arithmetic import ratio
from jhist._device.primitives import Values, largest, namespace, pick
from jhist.trimmed.arithmetic import Densities, Lifted, Memberships, centred
from jhist.trimmed.families import Model
from jhist.trimmed.parameters import Gaussians, Limits, Moments, Problem, Start
from jhist.trimmed.threshold import keep, total

type Step = Callable[[Start, Problem], Start]

FIRST_THRESHOLD = -5.0
"""A typical weak score in standard units, for a start that has no threshold of its own yet."""

_PATIENT_STEPS = 30  # with gaps, after which a loss is taken for a cycle
_LIFT_ONCE_BYTES = 2**26  # larger features are cheaper to make again than to read from memory


class Rows(NamedTuple):
    """`n_rows` rows as `blocks` (b, p, m).

    `handicaps` (b, m) come off each row's score: infinite for padding, and otherwise 0.
    `weights` (b, m), if there are any, add up to `n_rows`. A row's covariance is its cluster's
    over its entry in `precisions` (b, m), and its score is that of a row of precision 1 as far out.
    """

    blocks: Values
    handicaps: Values
    n_rows: Values
    weights: Values | None = None
    precisions: Values | None = None


def plain_rows(x: Float[Array, "n p"]) -> Rows:
    return Rows(x.T[None], jnp.zeros((1, len(x)), x.dtype), jnp.asarray(len(x)))


class Ranking(NamedTuple):
    """For each row, its two best clusters with their log D_j, and the score that trims it."""

    label: Values
    best: Values
    runner_up: Values
    second: Values
    score: Values


def rank_clusters(log_densities: Values, mixture: bool) -> Ranking:
    """From (k, m). The first of equals wins, and a lone cluster's runner-up is -1."""
    xp, (best, label) = namespace(log_densities), largest(log_densities)
    numbers = xp.arange(len(log_densities), dtype=np.int32)[:, None]
    second, runner_up = largest(xp.where(numbers == label[None], -np.inf, log_densities))
    runner_up = xp.where(second > -np.inf, runner_up, -1)
    score = best + xp.log(xp.exp(log_densities - best[None]).sum(axis=0)) if mixture else best
    return Ranking(label, best, runner_up, second, score)


def rank_rows(densities: Densities, mixture: bool) -> Ranking:
    """On one scale for rows with and without gaps."""
    ranked, extra = rank_clusters(densities.logs, mixture), densities.allowances
    if extra is None:
        return ranked
    return ranked._replace(
        best=ranked.best + extra, second=ranked.second + extra, score=ranked.score + extra
    )


def _flat[R](blocks: R) -> R:
    return jax.tree.map(jnp.ravel, blocks)


def _own_scores(scores: Values, allowances: Values | None) -> Values:
    return scores if allowances is None else scores - allowances


def _each_block[R](function: Callable[..., R], *arrays: Values | None) -> R:
    if len(jax.tree.leaves(arrays)[0]) > 1:
        return lax.map(lambda block: function(*block), arrays)
    return pick(function(*pick(arrays, 0)), None)


def stepper(
    rows: Rows, model: Model, lifted: bool, axis: str | None = None, gaps: bool = False
) -> Step:
    """The concentration step on these rows, which may be sharded over the devices of `axis`."""
    family, (b, p, m) = model.family, rows.blocks.shape
    arithmetic = Lifted(family) if lifted else centred(family, gaps)
    once = b == 1 or rows.blocks.dtype.itemsize * b * m * family.n_features(p) <= _LIFT_ONCE_BYTES
    blocks = jax.vmap(arithmetic.features)(jnp.asarray(rows.blocks)) if once else rows.blocks

    def features(block: Array) -> Array:
        return block if once else arithmetic.features(block)

    def step(start: Start, problem: Problem) -> Start:
        clusters = family.constrain(start.moments, problem, model.equal_weights)
        densities = arithmetic.densities(clusters)

        def score(
            block: Array, handicaps: Array, precisions: Array | None
        ) -> tuple[Values, Values, Values | None]:
            found = densities(features(block), precisions)
            ranked = rank_rows(found, model.mixture)
            return ranked.score - handicaps, ranked.label, found.allowances

        scores, labels, allowances = _flat(
            _each_block(score, blocks, rows.handicaps, rows.precisions)
        )
        kept = keep(scores, rows.weights, problem.n_kept, rows.n_rows, start.threshold, axis)
        # Without the barrier XLA ranks the clusters again for each membership.
        labels = lax.optimization_barrier(jnp.where(kept.mask, labels, -1).reshape(b, m))
        weights = None if kept.weights is None else kept.weights.reshape(b, m)

        def add_up[Sums](
            statistic: Callable[[Array, Memberships], Sums], weights: Values | None = weights
        ) -> Sums:
            def of_block(
                block: Array, labels: Array, weights: Array | None, precisions: Array | None
            ) -> Sums:
                x, shares = features(block), None
                if model.mixture:
                    shares = jax.nn.softmax(densities(x, precisions).logs, axis=0)
                return statistic(x, Memberships(labels, len(clusters.means), shares, weights))

            sums = _each_block(of_block, blocks, labels, weights, rows.precisions)
            return total(jax.tree.map(lambda a: a.sum(axis=0), sums), axis)

        if rows.precisions is None:
            moments = arithmetic.moments(add_up, clusters)
        else:
            pulls = rows.precisions if weights is None else weights * rows.precisions
            pulled, means, covariances = arithmetic.moments(
                lambda statistic: add_up(statistic, pulls), clusters
            )
            counts = add_up(lambda x, member: member.matrix(x).sum(axis=1))
            moments = Moments(counts, means, covariances * ratio(pulled, counts)[:, None, None])
        total_score = total(kept.sum_of(_own_scores(scores, allowances)), axis)
        objective = family.objective(total_score, jnp.asarray(problem.n_kept))
        # A start that broke down simply loses.
        sound = jnp.isfinite(objective) & (moments.counts.sum() > problem.n_kept - 0.5)
        objective = jnp.where(sound, objective, -jnp.inf)
        gain = jnp.where(sound, objective - start.objective, 0)
        if gaps:
            # Keeping another row in place of one with other gaps can lower the objective.
            gain = jnp.where(start.steps < _PATIENT_STEPS, jnp.abs(gain), gain)
        return Start(moments, clusters, objective, gain, kept.threshold, start.steps + 1)

    return step


def begin(
    moments: Moments,
    objective: ArrayLike = -np.inf,
    threshold: ArrayLike = FIRST_THRESHOLD,
    steps: ArrayLike = 0,
) -> Start:
    """A start that is to take a step next."""
    counts, means, covariances = moments
    blank = Gaussians(counts, means, covariances[:, 0], covariances, jnp.asarray(False), counts)
    objective, gain, threshold = (
        jnp.asarray(x, means.dtype) for x in (objective, np.inf, threshold)
    )
    return Start(moments, blank, objective, gain, threshold, jnp.asarray(steps, jnp.int32))


def iterate(
    step: Step, start: Start, problem: Problem, max_steps: ArrayLike, tol: ArrayLike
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
    n_kept: ArrayLike,
    max_ratio: ArrayLike = 12.0,
    *,
    model: Model = Model(),  # noqa: B008
    max_steps: ArrayLike = 100,
    tol: ArrayLike = 0.0,
) -> Start:
    """Run TCLUST's concentration steps from one start.

    `vmap` it over `moments` for many starts, or over `n_kept` and `max_ratio` for a grid.

    Parameters
    ----------
    x : array of shape (n, p)
        Rows with no missing cells. The result follows their dtype.
    moments : Moments
        The start.
    n_kept : int
        The number of rows to keep.
    max_ratio : float
        The bound on the ratio of eigenvalues, or of determinants.
    model : Model
        The family of covariances, and the kind of likelihood. It is static under `jit`.
    max_steps : int
        The most steps to take.
    tol : float
        Stop when a step gains no more than this for each row kept.

    Returns
    -------
    Start
        A named tuple. `objective` is the trimmed log-likelihood, or -inf if the start broke down.
        `clusters` reach it, and have `log_weights`, `means`, and their covariances' `variances`
        along `axes`. `moments` are those of their rows, with no constraint. `gain` is the last
        step's, `threshold` parts the kept rows' scores from the others, and `steps` counts them.

    Examples
    --------
    >>> x = np.array([[0.0], [1.0], [2.0], [10.0], [12.0], [99.0]])
    >>> start = jhist.kernels.Moments(np.ones(2), x[[0, 3]], np.ones((2, 1, 1)))
    >>> jhist.kernels.concentrate(x, start, n_kept=5).moments.means.tolist()
    [[1.0], [11.0]]
    """
    x = jnp.asarray(x)
    moments = Moments(*(jnp.asarray(part, x.dtype) for part in moments))
    limits = Limits(*(jnp.asarray(limit, x.dtype) for limit in Limits(jnp.asarray(max_ratio))))
    sizes = jnp.asarray(n_kept), jnp.asarray(len(moments.counts))
    problem = Problem(*sizes, limits, blur=jnp.zeros_like(x[0]))
    step = stepper(plain_rows(x), model, lifted=False)
    return iterate(step, begin(moments), problem, max_steps, tol)


class Assignment(NamedTuple):
    """Every row's ranking, which rows are kept, and their total score.

    Weighted rows have the `weights` that count of them: for a trimmed row, all. Where there are
    gaps, `missing` (p,) is the weight kept that lacks each column.
    """

    ranking: Ranking
    kept: Values
    total_score: Values
    weights: Values | None = None
    missing: Values | None = None


def assign(
    rows: Rows,
    clusters: Gaussians,
    n_kept: ArrayLike,
    guess: ArrayLike,
    model: Model,
    axis: str | None = None,
    gaps: bool = False,
) -> Assignment:
    """In centred arithmetic, which keeps every digit."""
    densities = centred(model.family, gaps).densities(clusters)

    def rank(x: Array, handicaps: Array, precisions: Array | None) -> tuple[Ranking, Values | None]:
        found = densities(x, precisions)
        ranked = rank_rows(found, model.mixture)
        return ranked._replace(score=ranked.score - handicaps), found.allowances

    ranked, allowances = _flat(_each_block(rank, rows.blocks, rows.handicaps, rows.precisions))
    kept = keep(ranked.score, rows.weights, n_kept, rows.n_rows, guess, axis)
    total_score = total(kept.sum_of(_own_scores(ranked.score, allowances)), axis)
    weights = missing = None
    if rows.weights is not None and kept.weights is not None:
        weights = jnp.where(kept.mask, kept.weights, rows.weights.ravel())
    if gaps:
        by_column = jax.vmap(lambda column: kept.sum_of(1.0 * jnp.isnan(column).ravel()), 1)
        missing = total(by_column(rows.blocks), axis)
    return Assignment(ranked, kept.mask, total_score, weights, missing)
