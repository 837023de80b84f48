from contextlib import nullcontext

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from references import blobs, log_densities, partition
from traffic import gpu_settings

import jhist
from jhist import kernels
from jhist._device.programs import program
from jhist.trimmed.threshold import keep_best
from jhist.trimmed.truncation import eigh

truncate, keep = program()(kernels.truncate_eigenvalues), program()(keep_best)
concentrate, decompose = program("model")(kernels.concentrate), program()(eigh)


@settings(max_examples=200)
@given(st.integers(0, 10**6), st.sampled_from([1.0, 1.5, 12.0, 1e3, 1e10]))
def test_truncation_is_the_brute_force_minimum(seed, ratio):
    rng = np.random.default_rng(seed)
    values = rng.lognormal(0, rng.choice([0.3, 3, 12]), (4, 3)) * (rng.random((4, 3)) > 0.15)
    values[0, 0], counts = 1, np.append(5.0, rng.integers(50, size=3) * (rng.random(3) > 0.2))
    live = counts > 0

    def cost(t):
        return np.sum(counts[live, None] * (np.log(t[live]) + values[live] / t[live]))

    breaks = np.unique([values, values / ratio])
    tries = np.append(
        breaks[breaks > 0], np.geomspace(breaks[breaks > 0].min() / 100, breaks.max(), 400)
    )
    found = np.asarray(truncate(values, counts, ratio))
    least = min(cost(np.clip(values, m, ratio * m)) for m in tries)
    assert cost(found) <= least + 1e-10 * abs(least)
    assert found.max() <= ratio * found.min() * (1 + 1e-12)


@pytest.mark.parametrize("platform", [nullcontext, gpu_settings])
@settings(max_examples=200)
@given(st.integers(0, 10**6), st.integers(1, 90), st.floats(-1e3, 1e3))
def test_exactly_the_best_rows_are_kept(platform, seed, n_kept, guess):
    rng = np.random.default_rng(seed)
    scores = [
        rng.normal(size=90),
        1.0 * rng.integers(-2, 2, 90),
        -(10 ** rng.uniform(-20, 200, 90)),
        1 + 2e-16 * rng.integers(5, size=90),
    ][seed % 4]
    with platform():
        kept, _ = keep(np.append(scores, [-np.inf] * 6), n_kept, 90, np.float64(guess))
    assert_array_equal(np.flatnonzero(kept), np.sort(np.argsort(-scores, kind="stable")[:n_kept]))


@pytest.mark.parametrize(
    "model",
    [
        kernels.Model(),
        kernels.Model("determinant", True),
        kernels.Model("common"),
        kernels.Model(mixture=True),
    ],
)
@settings(max_examples=10)
@given(st.integers(0, 10**6), st.sampled_from([1.0, 4.0, 100.0]))
def test_the_objective_never_falls_and_the_constraint_holds(model, seed, ratio):
    x = blobs(seed, n=80)[0]
    start = kernels.Moments(np.ones(4), x[10:14], np.tile(np.eye(2), (4, 1, 1)))
    path = [concentrate(x, start, 70, ratio, model=model, max_steps=steps) for steps in range(1, 9)]
    assert np.diff([float(state.objective) for state in path]).min() > -1e-8
    last = jax.tree.map(np.asarray, path[-1].clusters)
    variances = last.variances[last.log_weights > -np.inf]
    limited = {
        "eigenvalue": variances,
        "determinant": variances.prod(axis=1),
        "common": variances[:, 0],
    }
    assert limited[model.constraint].max() <= ratio * limited[model.constraint].min() * (1 + 1e-9)


@pytest.mark.parametrize("n", [90, 9000])
@pytest.mark.slow
def test_the_whole_fit_as_a_kernel_reaches_the_estimators_optimum(n):
    x = blobs(0, n=n)[0]
    fit = jhist.TClust(3, 0.3, 5, random_state=0).fit(x)
    with jax.enable_x64(True):
        best = kernels.tclust(
            x, jax.random.key(0), n_clusters=3, alpha=0.3, max_ratio=5.0, n_starts=32
        )
    best = jax.tree.map(np.asarray, best)
    scores = log_densities(x, best.weights, best.means, best.covariances)
    kept = best.labels >= 0
    assert best.converged and kept.sum() == n * 7 // 10
    assert_array_equal(best.labels[kept], scores.argmax(axis=1)[kept])
    assert_allclose(best.log_likelihood, np.sort(scores.max(axis=1))[-kept.sum() :].sum())
    assert_allclose(best.log_likelihood, fit.log_likelihood_, rtol=5e-3)
    assert (np.diff(np.bincount(best.labels[kept])) <= 0).all()


def test_the_whole_fit_under_the_users_float32_jit_and_vmap():
    x, truth = blobs(0, n=90, noise=0.1)

    def fit(alpha):
        return kernels.tclust(jnp.asarray(x), jax.random.key(0), 3, alpha, n_starts=32)

    best = jax.jit(jax.vmap(fit))(jnp.array([0.1, 0.3]))
    assert best.log_likelihood.dtype == best.means.dtype == jnp.float32
    assert (best.labels >= 0).sum(axis=1).tolist() == [81, 63]
    assert partition(np.asarray(best.labels[0])) == partition(truth)


@given(st.integers(0, 10**6))
def test_eigenvalues_in_the_plane_are_lapacks(seed):
    rng = np.random.default_rng(seed)
    rows = rng.normal(size=(6, 2, 3)) * 10.0 ** rng.integers(-4, 4, (6, 2, 1))
    matrices = np.append(rows @ rows.mT, [np.zeros((2, 2)), np.eye(2), np.diag([1, 4])], axis=0)
    values, vectors = map(np.asarray, decompose(matrices))
    assert_allclose(values, np.linalg.eigvalsh(matrices), rtol=1e-9)
    assert_allclose(vectors * values[:, None] @ vectors.mT, matrices, rtol=1e-6, atol=1e-14)


def test_many_starts_in_the_users_own_float32_jit():
    x = jnp.asarray(blobs(0, n=80)[0], jnp.float32)
    means = jnp.stack([x[10:13], x[20:23], jnp.full((3, 2), jnp.nan)])
    starts = kernels.Moments(jnp.ones((3, 3)), means, jnp.tile(jnp.eye(2), (3, 3, 1, 1)))
    result = jax.jit(jax.vmap(lambda start: kernels.concentrate(x, start, 76)))(starts)
    assert result.objective.dtype == jnp.float32 and result.objective[2] == -jnp.inf
    assert_allclose(result.moments.counts[:2].sum(axis=1), 76)
