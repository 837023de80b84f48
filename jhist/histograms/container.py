"""The `Histograms` table."""

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import jax
import numpy as np

from jhist._runtime.frames import (
    backend_of,
    find_name,
    in_order_of,
    object_array,
    preview,
    row_names,
)
from jhist._runtime.precision import program
from jhist._runtime.tables import column_names, read_table
from jhist._runtime.tiling import chunk_rows, map_chunks, pad_rows
from jhist.histograms import binning, bins, cells, display, objects, records, validation, wide
from jhist.histograms.cells import Cell


def _evaluate(table: Cell, points: Any, function: Callable[..., Any]) -> Any:
    edges = jax.numpy.broadcast_to(table.edges, (*table.masses.shape[:2], table.edges.shape[-1]))
    return jax.vmap(jax.vmap(function), (0, None))(Cell(edges, table.masses), points)


_evaluate_program = program(_evaluate, "function")


class Histograms:
    """An immutable table of n units × p variables whose cells are histograms.

    Parameters
    ----------
    edges : array (p, s + 1) shared by all units, or (n, p, s + 1)
        Sorted bin edges. A repeated edge makes a bin of zero width, which is a point mass.
    weights : array (n, p, s)
        Counts or masses, never densities.
    units, variables : sequences of names, optional
    drop_empty : bool
        Leave out the units that have a cell with no mass, instead of refusing them.

    Attributes
    ----------
    edges, weights, units, variables : read-only arrays
    counts : array (n, p)
        The total weight of each cell: for raw records, the number of values used.
    """

    from_samples = classmethod(records.from_samples)
    from_chunks = classmethod(records.from_chunks)
    from_bins = classmethod(bins.from_bins)
    from_wide = classmethod(wide.from_wide)
    from_histograms = classmethod(objects.from_histograms)
    to_frame = bins.to_frame
    __repr__ = display.as_text
    _repr_html_ = display.as_html

    edges: np.ndarray
    weights: np.ndarray
    counts: np.ndarray
    units: np.ndarray
    variables: np.ndarray
    backend: str | None

    def __init__(
        self,
        edges: Any,
        weights: Any,
        units: Any = None,
        variables: Any = None,
        *,
        drop_empty: bool = False,
        backend: str | None = None,
    ) -> None:
        edges = validation.as_numbers("edges", edges)
        weights = validation.as_numbers("weights", weights)
        validation.check_shapes(edges, weights)
        units = validation.as_names("units", units, weights.shape[0])
        variables = validation.as_names("variables", variables, weights.shape[1])
        counts = np.einsum("nps->np", weights)

        def name(unit: int, variable: int) -> str:
            return validation.cell_name(units[unit], variables[variable])

        validation.check_values(edges, weights, counts, name)
        full = counts.all(axis=1)
        if not full.all():
            if not (drop_empty and full.any()):
                remedy = "Pass drop_empty=True to leave out" if full.any() else "That is so for all"
                raise ValueError(
                    f"{name(*np.argwhere(counts == 0)[0])}: the cell is missing or has no mass. "
                    f"{remedy} the {np.sum(~full):,} unit(s) with such a cell."
                )
            edges = edges[full] if edges.ndim == 3 else edges
            weights, counts, units = weights[full], counts[full], units[full]
        self.__setstate__(
            {"edges": edges, "weights": weights, "counts": counts}
            | {"units": units, "variables": variables, "backend": backend}
        )

    @classmethod
    def from_points(cls, table: Any) -> "Histograms":
        """An ordinary n × p table as point masses."""
        values = np.asarray(read_table(table), dtype=float)
        edges, names = np.stack([values, values], axis=-1), (row_names(table), column_names(table))
        return cls(edges, np.ones((*values.shape, 1)), *names, backend=backend_of(table))

    def __getstate__(self) -> dict[str, Any]:
        kept = ("edges", "weights", "counts", "units", "variables", "backend")
        return {name: getattr(self, name) for name in kept}

    def __setstate__(self, state: dict[str, Any]) -> None:
        edges = state["edges"]
        if edges.ndim == 3 and (edges[-1] == edges[0]).all() and (edges == edges[0]).all():
            state = state | {"edges": edges[0].copy()}
        for value in state.values():
            if isinstance(value, np.ndarray):
                value.flags.writeable = False
        vars(self).update(state)

    def __setattr__(self, name: str, value: Any) -> None:
        raise AttributeError("Histograms are immutable: build a new table instead.")

    def __len__(self) -> int:
        return len(self.weights)

    def __array__(self, *args: Any, **kwargs: Any) -> np.ndarray:
        raise TypeError(
            "Histograms are not an array. For columns of numbers use h.mean(), h.quantile(t) or "
            "jhist.WassersteinCoordinates()."
        )

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Histograms) and all(
            np.array_equal(getattr(self, name), getattr(other, name))
            for name in ("edges", "weights", "units", "variables")
        )

    @property
    def shape(self) -> tuple[int, int]:
        """(units, variables)."""
        return self.counts.shape  # type: ignore[return-value]

    @property
    def n_bins(self) -> int:
        """The length of the bin axis, padding included."""
        return int(self.weights.shape[2])

    @property
    def shared_edges(self) -> bool:
        """Whether all units have the same edges."""
        return self.edges.ndim == 2

    @property
    def named(self) -> bool:
        """Whether the variables were given names."""
        return bool(self.variables.dtype == object)

    @property
    def masses(self) -> np.ndarray:
        """The weights scaled to sum to 1 in each cell, (n, p, s)."""
        return self.weights / self.counts[..., None]

    def cells(self, rows: Any = slice(None), size: int | None = None) -> Cell:
        """Edges (n, p, s + 1) and masses (n, p, s), as the kernels take them.

        `size` pads the chosen rows with copies of the last.
        """
        masses = self.weights[rows] / self.counts[rows][..., None]
        masses = pad_rows(masses, size or len(masses))
        if self.shared_edges:
            return Cell(np.broadcast_to(self.edges, (len(masses), *self.edges.shape)), masses)
        return Cell(pad_rows(self.edges[rows], len(masses)), masses)

    def map_cells(self, function: Callable[[Cell], Any], width: int = 0) -> np.ndarray:
        """Stack `function(cells)` over padded chunks of units; `width` is its output per cell."""
        size = chunk_rows(len(self), 16 * self.shape[1] * (self.n_bins + width))

        def work(rows: slice) -> Any:
            chunk = self.cells(rows, size)
            return function(chunk._replace(edges=self.edges) if self.shared_edges else chunk)

        return map_chunks(work, len(self), size)

    @functools.cached_property
    def _means(self) -> np.ndarray:
        return self.map_cells(cells.mean)

    @functools.cached_property
    def _variances(self) -> np.ndarray:
        return self.map_cells(cells.variance)

    def mean(self) -> np.ndarray:
        """The mean of each cell, (n, p)."""
        return self._means.copy()

    def std(self) -> np.ndarray:
        """The standard deviation of each cell, (n, p)."""
        return np.sqrt(self._variances)

    def skewness(self) -> np.ndarray:
        """The skewness of each cell, (n, p); 0 for a single point."""
        cubed = self.std() ** 3
        third = self.map_cells(cells.third_moment)
        return np.divide(third, cubed, out=np.zeros_like(cubed), where=cubed > 0)

    def quantile(self, t: Any) -> np.ndarray:
        """Quantiles at levels in [0, 1]: (n, p) for one level, (n, p, m) for m."""
        t = np.asarray(t, dtype=float)
        if not np.all((t >= 0) & (t <= 1)):
            raise ValueError(f"Quantile levels must lie in [0, 1], got {t}.")
        return self._at(cells.quantile, t)

    def cdf(self, x: Any) -> np.ndarray:
        """The mass at or below x: (n, p) for one value, (n, p, m) for m, or for (p, m)."""
        x = np.asarray(x, dtype=float)
        if np.isnan(x).any():
            raise ValueError("cdf was asked for the mass below NaN.")
        return self._at(cells.cdf, x)

    def _at(self, function: Callable[..., Any], points: np.ndarray) -> np.ndarray:
        grid = np.broadcast_to(points, (self.shape[1], np.atleast_1d(points).shape[-1]))
        values = self.map_cells(lambda c: _evaluate_program(c, grid, function), grid.shape[1])
        return values if points.ndim else values[..., 0]

    def __getitem__(self, key: Any) -> "Histograms":
        """`h[units]` or `h[units, variables]`, each by position, slice, mask or name.

        Whole numbers are positions here; `select` reads them as names.
        """
        rows, columns = key if isinstance(key, tuple) else (key, slice(None))
        return self._take(
            _positions(rows, self.units, "unit"), _positions(columns, self.variables, "variable")
        )

    def select(self, units: Any = None, variables: Any = None) -> "Histograms":
        """Choose units and variables by name."""
        return self._take(
            slice(None) if units is None else _look_up(units, self.units, "unit"),
            slice(None) if variables is None else _look_up(variables, self.variables, "variable"),
        )

    def _take(self, rows: Any, columns: Any) -> "Histograms":
        state = {
            "edges": self.edges[columns] if self.shared_edges else self.edges[rows][:, columns],
            "weights": self.weights[rows][:, columns],
            "counts": self.counts[rows][:, columns],
            "units": self.units[rows],
            "variables": self.variables[columns],
            "backend": self.backend,
        }
        if not state["counts"].size:
            raise IndexError("The selection is empty: a table needs a unit and a variable.")
        taken = object.__new__(Histograms)
        taken.__setstate__(state)
        return taken

    def aligned(self, variables: Sequence[Any] | np.ndarray) -> "Histograms":
        """This table with its variables in the order of another's. They must be the same ones."""
        mine, theirs = list(self.variables), list(variables)
        by_position = not self.named or np.asarray(variables).dtype.kind == "i"
        if mine == theirs or (by_position and len(mine) == len(theirs)):
            return self
        if set(mine) != set(theirs):
            raise ValueError(
                f"The tables' variables do not match: {preview(theirs)} against {preview(mine)}."
            )
        return self.select(variables=theirs)

    @staticmethod
    def concat(tables: Iterable["Histograms"], axis: int = 0) -> "Histograms":
        """Stack the units of tables with the same variables, or with `axis=1` the reverse."""
        first, *rest = tables
        if axis not in (0, 1):
            raise ValueError(f"axis must be 0 (units) or 1 (variables), got {axis!r}.")
        if axis == 0:
            rest = [table.aligned(first.variables) for table in rest]
        elif any(not np.array_equal(table.units, first.units) for table in rest):
            raise ValueError("Joining variables needs the same units in the same order.")
        parts = [first, *rest]
        s = max(part.n_bins for part in parts)
        edges = [bins.pad_bins(part.edges, s + 1, "edge") for part in parts]
        if axis == 0 and all(e.ndim == 2 and np.array_equal(e, edges[0]) for e in edges):
            joined = edges[0]
        else:
            own = [np.broadcast_to(e, (*t.shape, s + 1)) for e, t in zip(edges, parts, strict=True)]
            joined = np.concatenate(own, axis)
        names: list[Any] = [first.units, first.variables if first.named else None]
        stacked = [(part.units, part.variables)[axis] for part in parts]
        names[axis] = np.concatenate(stacked) if any(n.dtype == object for n in stacked) else None
        weights = np.concatenate([bins.pad_bins(t.weights, s, "constant") for t in parts], axis)
        return Histograms(joined, weights, *names, backend=first.backend)

    def rebin(self, edges: Any = 32) -> "Histograms":
        """Move every unit to common edges, keeping all mass.

        `edges` is a number of equal bins, one list of edges, or a dict of lists by variable.
        """
        support = self.quantile([0, 1])
        low, high = support[..., 0].min(0), support[..., 1].max(0)
        chosen = binning.by_variable(edges, list(self.variables))
        for j, variable in enumerate(self.variables):
            if isinstance(chosen[j], int):
                chosen[j] = np.linspace(low[j], high[j], chosen[j] + 1)
            if chosen[j][0] > low[j] or chosen[j][-1] < high[j]:
                raise ValueError(
                    f"Variable {variable!r} has mass from {low[j]} to {high[j]}, outside the new "
                    f"edges ({chosen[j][0]} to {chosen[j][-1]}). Widen them."
                )
        grid = bins.stack_edges(chosen)
        validation.check_size(*self.shape, grid.shape[1])
        below = self.cdf([binning.last_values(row) for row in grid])
        masses = np.maximum(np.diff(below, prepend=0, append=1), 0)
        # A bin of zero width takes point masses only, not the sliver between two floats.
        masses[(np.diff(grid) == 0) & (masses < 1e-12)] = 0
        return self.with_bins(grid, masses * self.counts[..., None])

    def with_bins(self, edges: Any, weights: Any) -> "Histograms":
        """A table with these names and other bins."""
        variables = self.variables if self.named else None
        return Histograms(edges, weights, self.units, variables, backend=self.backend)

    def union(self, other: "Histograms") -> "Histograms":
        """Unit by unit, the larger mass on common bins. `counts` holds the unscaled totals."""
        return self.with_bins(*bins.combine(self, other.aligned(self.variables), np.maximum))

    def intersection(self, other: "Histograms", *, drop_empty: bool = False) -> "Histograms":
        """Unit by unit, the smaller mass on common bins. `counts` holds the unscaled totals."""
        edges, weights = bins.combine(self, other.aligned(self.variables), np.minimum)
        if not (drop_empty or weights.any(axis=2).all()):
            u, j = np.argwhere(~weights.any(axis=2))[0]
            raise ValueError(
                f"{validation.cell_name(self.units[u], self.variables[j])}: the cells do not "
                "overlap, so their intersection has no mass. drop_empty=True leaves such units out."
            )
        names = self.units, self.variables if self.named else None
        return Histograms(edges, weights, *names, drop_empty=drop_empty, backend=self.backend)


def _positions(key: Any, names: np.ndarray, kind: str) -> Any:
    if isinstance(key, slice):
        return key
    array = object_array(key) if _holds_tuples(key) else np.atleast_1d(np.asarray(key))
    if array.dtype == bool:
        if array.shape != names.shape:
            raise IndexError(f"The mask has shape {array.shape}, for {len(names)} {kind}s.")
        return np.atleast_1d(np.asarray(in_order_of(names, key)))
    if array.dtype.kind in "biu" or not array.size:
        return array if array.size else array.astype(int)
    return _look_up(array.tolist(), names, kind)


def _holds_tuples(key: Any) -> bool:
    return isinstance(key, list) and bool(key) and isinstance(key[0], tuple)


def _look_up(wanted: Any, names: np.ndarray, kind: str) -> np.ndarray:
    wanted = [wanted] if np.isscalar(wanted) or isinstance(wanted, tuple) else wanted
    places: dict[Any, list[int]] = {}
    for index, name in enumerate(names.tolist()):
        places.setdefault(name, []).append(index)
    found = (name if name in places else find_name(name, list(places), kind) for name in wanted)
    return np.array([index for name in found for index in places[name]], dtype=int)
