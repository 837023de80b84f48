"""TCLUST from many random starts, as one pure JAX function."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.sharding import NamedSharding, PartitionSpec
from jax.typing import ArrayLike
from jaxtyping import Array, Float, PRNGKeyArray

from jhist._device.devices import on_cpu
from jhist._device.primitives import namespace, pick
from jhist.trimmed.concentration import assign, concentrate, plain_rows
from jhist.trimmed.families import Model
from jhist.trimmed.parameters import Moments, Start

_SAMPLE = 4096  # rows that starts are ranked on
_SAMPLE_ERRORS = 4  # a sample may hold this many standard errors more outliers than its share
_FIRST_STEPS = 5
_FINALISTS = 8
_CPU_STARTS, _GPU_STARTS = 16, 256  # at once: a CPU's cache, and enough to fill a GPU
_ROUNDINGS = 4  # that n · α may be off by


class TClustResult(NamedTuple):
    """The best fit that `tclust` found. Clusters are numbered by falling size.

    Attributes
    ----------
    log_likelihood : array of shape ()
        The trimmed log-likelihood, or -inf if every start broke down.
    labels : int array of shape (n,)
        Each row's cluster, and -1 if it is trimmed.
    weights, means, covariances : array
        The clusters' parameters: (k,), (k, p) and (k, p, p).
    converged : bool array of shape ()
        Whether the last step gained nothing.

    Examples
    --------
    >>> import jax
    >>> x, _ = jhist.datasets.tclust_example(2, 250, random_state=0)
    >>> best = jhist.kernels.tclust(x, jax.random.key(0), n_clusters=3)
    >>> best.covariances.shape, bool(best.converged)
    ((3, 2, 2), True)
    """

    log_likelihood: Array
    labels: Array
    weights: Array
    means: Array
    covariances: Array
    converged: Array


def tclust(
    x: Float[Array, "n p"],
    key: PRNGKeyArray,
    n_clusters: int,
    alpha: ArrayLike = 0.05,
    max_ratio: ArrayLike = 12.0,
    *,
    n_starts: int = 256,
    model: Model = Model(),  # noqa: B008
    max_steps: ArrayLike = 100,
) -> TClustResult:
    """Fit TCLUST from many random starts.

    Each start takes a few steps on a sample of rows, and the best go on to converge on all rows.
    `TClust` searches harder, and finds small clusters that this can miss.

    Parameters
    ----------
    x : array of shape (n, p)
        Rows with no missing cells. They are not scaled, and the result follows their dtype.
    key : JAX random key
        For the starts and the sample.
    n_clusters : int
        The number of clusters. It is static under `jit`.
    alpha : float
        The share of rows to trim. `vmap` may range over it.
    max_ratio : float
        The bound on the ratio of eigenvalues, or of determinants. `vmap` may range over it.
    n_starts : int
        The number of starts. It is static under `jit`.
    model : Model
        The family of covariances, and the kind of likelihood. It is static under `jit`.
    max_steps : int
        The most steps on all rows.

    Returns
    -------
    TClustResult
        `log_likelihood`, `labels`, `weights`, `means`, `covariances` and `converged`.

    Examples
    --------
    >>> import jax
    >>> x, _ = jhist.datasets.tclust_example(2, 250, random_state=0)
    >>> best = jhist.kernels.tclust(x, jax.random.key(0), n_clusters=3)
    >>> int((best.labels < 0).sum())
    13
    """
    x = jnp.asarray(x, jnp.result_type(x, float))
    xp = namespace(alpha)
    share = xp.asarray(alpha) * 1.0
    trimmed = xp.ceil(len(x) * share * (1 - _ROUNDINGS * xp.finfo(share.dtype).eps))
    n_kept = len(x) - trimmed.astype(np.int32)
    fit: Callable[..., TClustResult] = functools.partial(
        _tclust, k=n_clusters, n_starts=n_starts, model=model
    )
    if (mesh := jax.typeof(x).sharding.mesh).explicit_axes:
        # The steps say nothing of sharding, so XLA is left to choose it.
        fit = jax.sharding.auto_axes(fit, out_sharding=NamedSharding(mesh, PartitionSpec()))
    with jax.default_matmul_precision("highest"):
        return fit(x, key, n_kept, max_ratio, max_steps)


@functools.partial(jax.jit, static_argnames=("k", "n_starts", "model"))
def _tclust(
    x: Array,
    key: Array,
    n_kept: Array,
    max_ratio: Array,
    max_steps: Array,
    k: int,
    n_starts: int,
    model: Model,
) -> TClustResult:
    sample_key, start_key = jax.random.split(key)
    sample, sample_kept = _sample(x, sample_key, n_kept)
    # In standard units, variances stay far from the least that the dtype can hold.
    centre = jnp.median(sample, axis=0)
    unit = jnp.median(jnp.abs(sample - centre[None]).max(axis=1))
    unit = jnp.where(unit > 0, unit, 1)
    x, sample = ((rows - centre[None]) / unit for rows in (x, sample))

    def run(rows: Array, kept: Array, starts: Moments, steps: ArrayLike, most: int) -> Start:
        """The `most` best of the starts, after their steps."""
        found = lax.map(
            lambda start: concentrate(rows, start, kept, max_ratio, model=model, max_steps=steps),
            starts,
            batch_size=_CPU_STARTS if on_cpu() else _GPU_STARTS,
        )
        return pick(found, lax.top_k(found.objective, min(most, len(found.objective)))[1])

    starts = _random_starts(sample, start_key, n_starts, k, model)
    finalists = run(sample, sample_kept, starts, _FIRST_STEPS, _FINALISTS)
    best = pick(run(x, n_kept, finalists.moments, max_steps, 1), 0)
    ranking, kept, score, *_ = assign(plain_rows(x), best.clusters, n_kept, best.threshold, model)
    order = jnp.argsort(-best.moments.counts)
    clusters = best.clusters.chosen(order)
    log_likelihood = score - n_kept * x.shape[1] * jnp.log(unit)
    return TClustResult(
        jnp.where(jnp.isfinite(best.objective), log_likelihood, -jnp.inf),
        jnp.where(kept, jnp.argsort(order)[ranking.label], -1),
        jnp.exp(clusters.log_weights),
        centre[None] + unit * clusters.means,
        jnp.asarray(model.family.matrices(clusters)) * unit**2,
        jnp.less_equal(best.gain, 0),
    )


def _sample(x: Array, key: Array, n_kept: Array) -> tuple[Array, Array]:
    """Rows to rank starts on, and how many of them to keep."""
    if len(x) <= _SAMPLE:
        return x, n_kept
    share = n_kept.astype(x.dtype) / len(x)
    share -= _SAMPLE_ERRORS * jnp.sqrt(share * (1 - share) / _SAMPLE)
    rows = jax.random.randint(key, (_SAMPLE,), 0, len(x), jnp.int32)
    return x[rows], (share * _SAMPLE).astype(n_kept.dtype)


def _random_starts(x: Array, key: Array, n_starts: int, k: int, model: Model) -> Moments:
    """Equal unit spheres around random rows."""
    identity = jnp.asarray(model.family.identity(x.shape[1]), x.dtype)
    rows = jax.random.randint(key, (n_starts, k), 0, len(x), jnp.int32)
    spheres = jnp.broadcast_to(identity, (n_starts, k, *identity.shape))
    return Moments(jnp.ones((n_starts, k), x.dtype), x[rows], spheres)
