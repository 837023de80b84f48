"""Kernels that minimise with optax: a centre's masses, and points under the stress."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import lax
from jaxtyping import Array, Float

from jhist._device.arithmetic import root
from jhist._device.primitives import choose
from jhist._device.programs import program
from jhist.histograms import Cell
from jhist.histograms.cells import with_own_edges
from jhist.metrics.base import Scale
from jhist.metrics.measure import Measure, Side

# The point, the memory, the best and its loss.
type _State = tuple[Array, optax.OptState, Array, Array]

_CENTRE_STEPS = 250
_FIRST_RATE = 0.3  # in log masses: a bin can change by a third in one step
_SHORT_MEMORY = 0.95  # the measures have kinks, so old gradients mislead
_BORROWED, _SLIVER = 1e-4, 1e-12  # empty bins get this much, or they could never fill
_MOMENTUM = 0.7


def minimise(
    loss: Callable[[Array], Array],
    starts: Array,
    optimiser: optax.GradientTransformation,
    steps: int,
) -> Array:
    """The best point met on the way down from the best of some starts.

    The first steps only try the starts, so that the loss is compiled once.
    """

    def step(i: Array, state: _State) -> _State:
        x, memory, best, least = state
        value, gradient = jax.value_and_grad(loss)(x)
        best, least = jnp.where(value < least, x, best), jnp.fmin(value, least)
        update, moved = optimiser.update(jnp.nan_to_num(gradient, posinf=0, neginf=0), memory)
        following = jnp.where(i + 1 < len(starts), starts[i + 1], best)
        x, memory = choose(i < len(starts), (following, memory), (x + update, moved))
        return x, memory, best, least

    state = starts[0], optimiser.init(starts[0]), starts[0], jnp.asarray(jnp.inf, starts.dtype)
    return lax.fori_loop(0, len(starts) + steps, step, state)[2]


@program("measure", many_ops=True)
def centre_masses(
    members: Float[Array, "m p s"],
    shares: Float[Array, " m"],
    guesses: Float[Array, "g p s"],
    edges: Float[Array, "p s+1"],
    scales: Scale,
    weights: Float[Array, " p"],
    measure: Measure,
) -> Float[Array, "p s"]:
    """Masses on shared edges that lower Σ shares · d(member, centre)², from the best guess on."""

    def prepare(masses: Array) -> Side:
        return measure.prepare(with_own_edges(Cell(edges, masses)))

    def loss(logits: Array) -> Array:
        centre = prepare(jax.nn.softmax(logits, where=allowed)[None])
        return measure.combined(centre, columns, scales, weights, 2.0)[0] @ shares

    # No mass may hide in the padding after a variable's categories.
    counts = np.array(measure.categories or [0])[:, None]
    allowed = np.broadcast_to(
        (counts == 0) | (np.arange(members.shape[2]) < counts), members.shape[1:]
    )
    columns = prepare(members)
    rates = optax.cosine_decay_schedule(_FIRST_RATE, _CENTRE_STEPS)
    optimiser = optax.adam(rates, b2=_SHORT_MEMORY, eps=1e-30)
    starts = jnp.log(guesses + _BORROWED * guesses.mean(axis=0) + _SLIVER)
    return jax.nn.softmax(minimise(loss, starts, optimiser, _CENTRE_STEPS), where=allowed)


@program("steps")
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
    optimiser = optax.sgd(0.5 / targets.shape[1], momentum=_MOMENTUM, nesterov=True)
    points = minimise(lambda points: errors(points).sum(), start[None], optimiser, steps)
    return points, errors(points)
