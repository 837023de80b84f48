"""Kernels that minimise with optax: a centre's masses, and points under the stress."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jax import lax
from jaxtyping import Array, Float

from jhist._runtime.arithmetic import root
from jhist._runtime.precision import program
from jhist.histograms import Cell
from jhist.metrics.base import Measure, Scale


def minimise(
    loss: Callable[[Array], Array], start: Array, optimiser: Any, steps: int
) -> tuple[Array, Array]:
    """The best point met, the start included, and its loss."""

    def step(_: Any, state: Any) -> Any:
        x, memory, best, least = state
        value, gradient = jax.value_and_grad(loss)(x)
        best, least = jnp.where(value < least, x, best), jnp.fmin(value, least)
        update, memory = optimiser.update(jnp.nan_to_num(gradient, posinf=0, neginf=0), memory)
        return x + update, memory, best, least

    state = start, optimiser.init(start), start, jnp.asarray(jnp.inf, start.dtype)
    return lax.fori_loop(0, steps, step, state)[2:]


def centre_masses(
    edges: Float[Array, "p s+1"],
    members: Float[Array, "k m p s"],
    shares: Float[Array, "k m"],
    guesses: Float[Array, "k g p s"],
    scales: Scale,
    weights: Float[Array, " p"],
    measure: Measure,
) -> Float[Array, "k p s"]:
    """For each cluster, masses on shared edges that lower Σ shares · d(member, centre)²."""
    steps = 250
    optimiser = optax.adam(optax.cosine_decay_schedule(0.3, steps), b2=0.95, eps=1e-30)

    def prepare(masses: Array) -> Any:
        return measure.prepare(Cell(jnp.broadcast_to(edges, (len(masses), *edges.shape)), masses))

    def one_cluster(members: Array, shares: Array, guesses: Array) -> Array:
        columns = prepare(members)

        def loss(logits: Array) -> Array:
            centre = prepare(jax.nn.softmax(logits)[None])
            return measure.combined(centre, columns, scales, weights, 2.0)[0] @ shares

        # Empty bins get a sliver, or they could never fill.
        starts = jnp.log(guesses + 1e-4 * guesses.mean(axis=0) + 1e-12)
        found, losses = jax.vmap(lambda start: minimise(loss, start, optimiser, steps))(starts)
        return jax.nn.softmax(found[losses.argmin()])

    return jax.vmap(one_cluster)(members, shares, guesses)


def place_points(
    start: Float[Array, "n d"],
    anchors: Float[Array, "m d"] | None,
    targets: Float[Array, "n m"],
    steps: int,
) -> tuple[Float[Array, "n d"], Float[Array, " n"]]:
    """Move points until their distances to the anchors (or to each other) match the targets.

    Returns the points and each one's sum of squared errors.
    """

    def errors(points: Array) -> Array:
        others = lax.stop_gradient(points) if anchors is None else anchors
        squares = sum((a[:, None] - b[None]) ** 2 for a, b in zip(points.T, others.T, strict=True))
        return ((root(squares) - targets) ** 2).sum(axis=1)  # type: ignore[arg-type]

    # At this rate a plain step is the majorisation step of SMACOF.
    optimiser = optax.sgd(0.5 / targets.shape[1], momentum=0.7, nesterov=True)
    points, _ = minimise(lambda points: errors(points).sum(), start, optimiser, steps)
    return points, errors(points)


centre_masses_program = program(centre_masses, "measure")
place_points_program = program(place_points, "steps")
