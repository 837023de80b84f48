"""How a metric's variables combine, with categories among them and cells that may be missing."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float

from jhist._device.arithmetic import power, ratio
from jhist._device.primitives import Values, pick
from jhist.histograms.cells import Cell
from jhist.metrics.base import Layout, Metric, Prepared, Scale
from jhist.metrics.cumulative import Wasserstein
from jhist.metrics.densities import ShareDistance, TotalVariation


class Side(NamedTuple):
    """Units as a measure reads them: a prepared part for each kind of variable, (q, ..., n)."""

    parts: list[Prepared]
    present: Bool[Array, "p n"] | None


class _Kind(NamedTuple):
    """The `variables` that one metric compares. If they are categories, they have these `bins`."""

    metric: Metric
    layout: Layout
    variables: np.ndarray | slice
    bins: int | None = None


@dataclass(frozen=True)
class Measure:
    """A metric over all variables: everything that selects a compiled program.

    If any variable is unordered categories, `categories` has their number for each, or 0.
    """

    metric: Metric
    order: float
    layout: Layout = Layout()
    categories: tuple[int, ...] = ()

    def _kinds(self) -> Iterator[_Kind]:
        counts = np.array(self.categories, int)
        if not counts.any():
            yield _Kind(self.metric, self.layout, slice(None))
            return
        if not counts.all():
            yield _Kind(self.metric, self.layout, np.flatnonzero(counts == 0))
        usual = ShareDistance() if type(self.metric) is Wasserstein else TotalVariation()
        metric = self.metric.of_categories() or usual
        yield _Kind(metric, Layout(shared_edges=True), np.flatnonzero(counts), int(counts.max()))

    def prepare(self, table: Cell, present: Values | None = None) -> Side:
        """From cells (n, p, ...), and which of them are present."""
        parts = []
        for metric, layout, variables, bins in self._kinds():
            edges, masses = pick(table, np.s_[:, variables])
            own = Cell(edges[..., : bins and bins + 1], masses[..., :bins])
            parts.append(jax.vmap(partial(metric.prepare, layout=layout), 1)(own))
        return Side(parts, None if present is None else jnp.asarray(present).T)

    def per_variable(self, rows: Side, columns: Side, scales: Scale) -> Float[Array, "p n m"]:
        """NaN where either cell is missing."""

        def of_kind(kind: _Kind, *sides: Prepared) -> Array:
            compare = partial(kind.metric.compare, layout=kind.layout)
            values = lax.map(lambda one: compare(*one), (*sides, pick(scales, kind.variables)))
            return power(values, 1 / kind.metric.exponent)

        values = jnp.concatenate(list(map(of_kind, self._kinds(), rows.parts, columns.parts)))
        if any(self.categories):
            values = values[np.argsort(np.argsort(np.array(self.categories) > 0, kind="stable"))]
        if rows.present is None or columns.present is None:
            return values
        return jnp.where(rows.present[:, :, None] & columns.present[:, None], values, jnp.nan)

    def combined(
        self,
        rows: Side,
        columns: Side,
        scales: Scale,
        weights: Array,
        exponent: float = 1.0,
        unrelated: Array | float = math.nan,
    ) -> Float[Array, "n m"]:
        """The weighted Minkowski combination, to the power `exponent`.

        A pair is compared on the variables that both have, scaled up to their whole number. With
        none, it is `unrelated` apart.
        """
        q, summed = self.order, self.order in (1, 2)
        shape = [jax.tree.leaves(side)[0].shape[-1] for side in (rows, columns)]
        total = jnp.zeros(shape, weights.dtype)
        for kind, *sides in zip(self._kinds(), rows.parts, columns.parts, strict=True):
            each = pick((scales, weights, rows.present, columns.present), kind.variables)
            total, _ = lax.scan(partial(self._include, kind), total, (*sides, *each))
        total = power(total, exponent / q if summed else exponent)
        if rows.present is None or columns.present is None:
            return total
        counted = (weights > 0).astype(total.dtype)
        common = (rows.present * counted[:, None]).T @ columns.present.astype(total.dtype)
        factor = ratio(counted.sum(), common) ** (exponent / q)
        return jnp.where(common > 0, total * factor, unrelated**exponent)

    def _include(self, kind: _Kind, total: Array, variable: tuple) -> tuple[Array, None]:
        rows, columns, scale, weight, in_rows, in_columns = variable
        q, given = self.order, kind.metric.exponent
        value = kind.metric.compare(rows, columns, scale, kind.layout)
        if in_rows is not None:
            value = jnp.where(in_rows[:, None] & in_columns[None], value, 0)
        if q in (1, 2):
            return total + weight * power(value, q / given), None
        # Dividing by the larger term keeps high orders from overflowing.
        value = power(value, 1 / given) * (weight > 0)
        top = jnp.maximum(total, value)
        if q == math.inf:
            return top, None
        parts = power(ratio(total, top), q) + weight * power(ratio(value, top), q)
        return top * power(parts, 1 / q), None
