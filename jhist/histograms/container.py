"""The `Histograms` table."""

from collections.abc import Callable, Iterable
from typing import Any, ClassVar, TypeAlias

import jax
import numpy as np
from numpy.typing import ArrayLike

from jhist._device.primitives import Values, namespace
from jhist._device.programs import portable
from jhist._device.transfer import fetch
from jhist._tables.arrays import column_names, read_table
from jhist._tables.checks import unmasked
from jhist._tables.frames import Name, Names, Table, backend_of, build_frame, preview, row_names
from jhist.histograms import cells, display, indexing, merging, validation
from jhist.histograms.cells import Bins, Cell, pad_bins, with_own_edges
from jhist.histograms.readers import long, objects, records, wide
from jhist.histograms.readers.binning import BinsLike
from jhist.histograms.rebinning import rebinned
from jhist.histograms.store import Index, Store

_Reader: TypeAlias = "classmethod[Histograms, ..., Histograms]"


class Histograms:
    """An immutable table of n units × p variables whose cells are histograms.

    Takes NumPy or JAX arrays. On a GPU the table lives on the device, and its arrays are fetched
    only when they are read.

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
    edges, weights, units, variables : read-only NumPy arrays
    counts : array (n, p)
        The total weight of each cell: for raw records, the number of values used.
    """

    from_samples: ClassVar[_Reader] = classmethod(records.from_samples)
    from_chunks: ClassVar[_Reader] = classmethod(records.from_chunks)
    from_bins: ClassVar[_Reader] = classmethod(long.from_bins)
    from_wide: ClassVar[_Reader] = classmethod(wide.from_wide)
    from_histograms: ClassVar[_Reader] = classmethod(objects.from_histograms)
    __repr__ = display.as_text
    _repr_html_ = display.as_html

    store: Store
    units: np.ndarray
    variables: np.ndarray
    backend: str | None

    def __init__(
        self,
        edges: ArrayLike,
        weights: ArrayLike,
        units: Names | None = None,
        variables: Names | None = None,
        *,
        drop_empty: bool = False,
        backend: str | None = None,
    ) -> None:
        edges = validation.as_placed_numbers("edges", edges)
        weights = validation.as_placed_numbers("weights", weights)
        validation.check_shapes(edges, weights)
        rows = validation.as_names("units", units, weights.shape[0])
        columns = validation.as_names("variables", variables, weights.shape[1])
        counts, first_empty = validation.checked_counts(
            edges, weights, lambda u, j: validation.cell_name(rows[u], columns[j])
        )
        store = Store(Bins(edges, weights, counts))
        if first_empty:
            full = store.counts.host.all(axis=1)
            if not (drop_empty and full.any()):
                remedy = "Pass drop_empty=True to leave out" if full.any() else "That is so for all"
                raise ValueError(
                    f"{first_empty}: the cell is missing or has no mass. "
                    f"{remedy} the {np.sum(~full):,} unit(s) with such a cell."
                )
            store, rows = Store(store.take(np.flatnonzero(full))), rows[full]
        self._fill(store, rows, columns, backend)

    def _fill(
        self, store: Store, units: np.ndarray, variables: np.ndarray, backend: str | None
    ) -> None:
        units.flags.writeable = variables.flags.writeable = False
        vars(self).update(store=store, units=units, variables=variables, backend=backend)

    @classmethod
    def from_points(cls, table: Table) -> "Histograms":
        """An ordinary n × p table as point masses."""
        edges, weights = _point_masses(read_table(table))
        return cls(edges, weights, row_names(table), column_names(table), backend=backend_of(table))

    def __getstate__(self) -> dict[str, object]:
        kept = ("edges", "weights", "counts", "units", "variables", "backend")
        return {name: getattr(self, name) for name in kept}

    def __setstate__(self, state: dict[str, Any]) -> None:
        store = Store(Bins(state["edges"], state["weights"], state["counts"]))
        self._fill(store, state["units"], state["variables"], state["backend"])

    def __setattr__(self, name: str, value: object) -> None:
        raise AttributeError("Histograms are immutable: build a new table instead.")

    def __len__(self) -> int:
        return self.store.n

    def __array__(self, *args: object, **kwargs: object) -> np.ndarray:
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
    def edges(self) -> np.ndarray:
        """(p, s + 1) if all units share them, and otherwise (n, p, s + 1)."""
        return self.store.edges.host

    @property
    def weights(self) -> np.ndarray:
        """The counts or masses as they were given, (n, p, s)."""
        return self.store.weights.host

    @property
    def counts(self) -> np.ndarray:
        """The total weight of each cell, (n, p)."""
        return self.store.counts.host

    @property
    def masses(self) -> np.ndarray:
        """The weights scaled to sum to 1 in each cell, (n, p, s)."""
        return self.weights / self.counts[..., None]

    @property
    def shape(self) -> tuple[int, int]:
        """(units, variables)."""
        return self.store.n, self.store.p

    @property
    def n_bins(self) -> int:
        """The length of the bin axis, padding included."""
        return self.store.s

    @property
    def shared_edges(self) -> bool:
        """Whether all units have the same edges."""
        return self.store.shared_edges

    @property
    def named(self) -> bool:
        """Whether the variables were given names."""
        return bool(self.variables.dtype == object)

    def cells(self, rows: Index = slice(None)) -> Cell:
        """Edges (n, p, s + 1) and masses (n, p, s) in NumPy, as `jhist.kernels` take them."""
        return with_own_edges(fetch(self.store.select(rows, slice(None))).cells())

    def to_frame(self, backend: str | None = None) -> Table:
        """One row per bin, as `from_bins` reads it back.

        `backend` is "pandas", "polars" or "pyarrow": by default the kind that the data came in.
        """
        columns = long.unpack(self.edges, self.weights, self.units, self.variables)
        return build_frame(columns, backend or self.backend)

    def mean(self) -> np.ndarray:
        """The mean of each cell, (n, p)."""
        return self.store.means.host.copy()

    def std(self) -> np.ndarray:
        """The standard deviation of each cell, (n, p)."""
        return np.sqrt(self.store.variances.host)

    def skewness(self) -> np.ndarray:
        """The skewness of each cell, (n, p); 0 for a single point."""
        third = self.store.statistic(cells.third_moment)
        return np.array(fetch(_skewness(third, self.store.variances.resident)))

    def quantile(self, t: ArrayLike) -> np.ndarray:
        """Quantiles at levels in [0, 1]: (n, p) for one level, (n, p, m) for m."""
        t = np.asarray(unmasked(t), dtype=float)
        if not np.all((t >= 0) & (t <= 1)):
            raise ValueError(f"Quantile levels must lie in [0, 1], got {t}.")
        return self._at(cells.quantile, t)

    def cdf(self, x: ArrayLike) -> np.ndarray:
        """The mass at or below x: (n, p) for one value, (n, p, m) for m, or for (p, m)."""
        x = np.asarray(unmasked(x), dtype=float)
        if np.isnan(x).any():
            raise ValueError("cdf was asked for the mass below NaN.")
        return self._at(cells.cdf, x)

    def _at(self, function: Callable[..., jax.Array], points: np.ndarray) -> np.ndarray:
        grid = np.broadcast_to(points, (self.shape[1], np.atleast_1d(points).shape[-1]))
        values = np.asarray(self.store.evaluate(function, grid, fetched=True))
        return values if points.ndim else values[..., 0]

    def __getitem__(self, key: Any) -> "Histograms":
        """`h[units]` or `h[units, variables]`, each by position, slice, mask or name.

        Whole numbers are positions here; `select` reads them as names.
        """
        rows, columns = key if isinstance(key, tuple) else (key, slice(None))
        return self._take(
            indexing.positions(rows, self.units, "unit"),
            indexing.positions(columns, self.variables, "variable"),
        )

    def select(self, units: Name = None, variables: Name = None) -> "Histograms":
        """Choose units and variables by name."""
        rows = columns = slice(None)
        return self._take(
            rows if units is None else indexing.look_up(units, self.units, "unit"),
            columns
            if variables is None
            else indexing.look_up(variables, self.variables, "variable"),
        )

    def _take(self, rows: slice | np.ndarray, columns: slice | np.ndarray) -> "Histograms":
        units, variables = self.units[rows], self.variables[columns]
        if not (len(units) and len(variables)):
            raise IndexError("The selection is empty: a table needs a unit and a variable.")
        taken = object.__new__(Histograms)
        taken._fill(Store(self.store.select(rows, columns)), units, variables, self.backend)
        return taken

    def aligned(self, variables: Names) -> "Histograms":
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
        same_edges = axis == 0 and all(
            part.shared_edges and np.array_equal(part.edges, first.edges) for part in parts
        )
        edges, weights = _joined([part.store.bins for part in parts], axis, same_edges)
        names = [first.units, first.variables if first.named else None]
        stacked = [(part.units, part.variables)[axis] for part in parts]
        names[axis] = np.concatenate(stacked) if any(n.dtype == object for n in stacked) else None
        return Histograms(edges, weights, *names, backend=first.backend)

    def rebin(self, edges: BinsLike = 32) -> "Histograms":
        """Move every unit to common edges, keeping all mass.

        `edges` is a number of equal bins, one list of edges, or a dict of lists by variable.
        """
        return self.with_bins(*rebinned(self.store, edges, list(self.variables)))

    def with_bins(self, edges: ArrayLike, weights: ArrayLike) -> "Histograms":
        """A table with these names and other bins."""
        return self.with_units(edges, weights, self.units)

    def with_units(
        self, edges: ArrayLike, weights: ArrayLike, units: Names | None, drop_empty: bool = False
    ) -> "Histograms":
        """A table of other units, with these variables."""
        variables = self.variables if self.named else None
        return Histograms(
            edges, weights, units, variables, drop_empty=drop_empty, backend=self.backend
        )

    def union(self, other: "Histograms") -> "Histograms":
        """Unit by unit, the larger mass on common bins. `counts` holds the unscaled totals."""
        return self.with_bins(*self._combined(other, np.maximum))

    def intersection(self, other: "Histograms", *, drop_empty: bool = False) -> "Histograms":
        """Unit by unit, the smaller mass on common bins. `counts` holds the unscaled totals."""
        edges, weights = self._combined(other, np.minimum)
        if not (drop_empty or weights.any(axis=2).all()):
            u, j = np.argwhere(~weights.any(axis=2))[0]
            raise ValueError(
                f"{validation.cell_name(self.units[u], self.variables[j])}: the cells do not "
                "overlap, so their intersection has no mass. drop_empty=True leaves such units out."
            )
        return self.with_units(edges, weights, self.units, drop_empty)

    def _combined(self, other: "Histograms", choose: np.ufunc) -> Cell:
        if len(other) not in (1, len(self)):
            raise ValueError(f"The other table must have 1 or {len(self)} units, got {len(other)}.")
        partners = np.arange(len(self)) % len(other)
        return merging.combine(self.cells(), other.aligned(self.variables).cells(partners), choose)


def as_histograms(data: Histograms | Table) -> Histograms:
    """Histograms as they are; an ordinary table as point masses."""
    return data if isinstance(data, Histograms) else Histograms.from_points(data)


@portable()
def _point_masses(values: Values) -> tuple[Values, Values]:
    xp = namespace(values)
    return xp.stack([values, values], axis=-1), xp.ones((*values.shape, 1))


@portable()
def _skewness(third_moments: Values, variances: Values) -> Values:
    cubed = variances**1.5
    return namespace(cubed).where(cubed > 0, third_moments / cubed, 0)


@portable("axis", "same_edges")
def _joined(parts: list[Bins], axis: int, same_edges: bool) -> tuple[Values, Values]:
    xp, s = namespace(), max(part.weights.shape[-1] for part in parts)
    padded = [
        Cell(pad_bins(part.edges, s + 1, "edge"), pad_bins(part.weights, s, "constant"))
        for part in parts
    ]
    weights = xp.concatenate([part.masses for part in padded], axis)
    if same_edges:
        return padded[0].edges, weights
    return xp.concatenate([with_own_edges(part).edges for part in padded], axis), weights
