"""The `Histograms` table."""

import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, ClassVar, TypeAlias

import jax
import numpy as np
from numpy.typing import ArrayLike

from jhist._device.primitives import Values, namespace
from jhist._device.programs import portable
from jhist._device.transfer import Stored, fetch
from jhist._state.codec import Storable
from jhist._tables.arrays import column_names, read_table
from jhist._tables.checks import check_choice, unmasked
from jhist._tables.frames import (
    Name,
    Names,
    Table,
    backend_of,
    build_frame,
    build_row_frame,
    in_order_of,
    object_array,
    preview,
    row_names,
)
from jhist.histograms import (
    cells,
    display,
    indexing,
    levels,
    merging,
    ragged,
    sizes,
    summaries,
    validation,
)
from jhist.histograms.cells import Bins, Cell, with_own_edges
from jhist.histograms.levels import Kinds
from jhist.histograms.pooling import pooled
from jhist.histograms.readers import long, objects, records, wide
from jhist.histograms.readers.binning import BinsLike
from jhist.histograms.rebinning import rebinned
from jhist.histograms.store import Index, Store, cells_of
from jhist.histograms.transforms import Rising, transformed

_FIELDS = "store", "units", "variables", "backend", "kinds", "sizing", "headers"
_Reader: TypeAlias = "classmethod[Histograms, ..., Histograms]"


class Histograms(Storable):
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
    drop_empty, keep_empty : bool
        A cell with no mass is refused, unless its unit is left out or it is kept as missing.
    sample_sizes : "auto", bool or array (n,) or (n, p)
        The number of records behind each cell. True says that the weights count records, False
        that they do not, and "auto" that they do if all are whole numbers.

    Attributes
    ----------
    edges, weights, units, variables : read-only NumPy arrays
    counts : array (n, p)
        The total weight of each cell: for raw records, the number of values used.
    headers : dict by variable
        For a table that had its bins in headers or labels, the two edges that each was read as.
    """

    from_samples: ClassVar[_Reader] = classmethod(records.from_samples)
    from_chunks: ClassVar[_Reader] = classmethod(records.from_chunks)
    from_bins: ClassVar[_Reader] = classmethod(long.from_bins)
    from_wide: ClassVar[_Reader] = classmethod(wide.from_wide)
    from_crosstab: ClassVar[_Reader] = classmethod(wide.from_crosstab)
    from_histograms: ClassVar[_Reader] = classmethod(objects.from_histograms)
    __repr__ = display.as_text
    _repr_html_ = display.as_html

    store: Store
    units: np.ndarray
    variables: np.ndarray
    backend: str | None
    kinds: Kinds
    sizing: sizes.Sizing
    headers: dict[Name, dict[Name, tuple[float, float]]]

    def __init__(
        self,
        edges: ArrayLike,
        weights: ArrayLike,
        units: Names | None = None,
        variables: Names | None = None,
        *,
        drop_empty: bool = False,
        keep_empty: bool = False,
        sample_sizes: ArrayLike | bool | str = "auto",
        backend: str | None = None,
        kinds: Kinds | None = None,
    ) -> None:
        edges = validation.as_placed_numbers("edges", edges)
        weights = validation.as_placed_numbers("weights", weights)
        validation.check_shapes(edges, weights)
        rows = validation.as_names("units", units, weights.shape[0])
        columns = validation.as_names("variables", variables, weights.shape[1])
        counts, first_empty = validation.checked_counts(
            edges, weights, lambda u, j: validation.cell_name(rows[u], columns[j])
        )
        store = Store(Bins(edges, weights, counts), _positive(counts) if first_empty else None)
        kinds = kinds or (None,) * store.p
        levels.check_layout(store, kinds, columns)
        self._fill(store, rows, columns, backend, kinds, sizes.read(sample_sizes, store), {})
        if first_empty:
            kept = validation.units_to_keep(self.missing, first_empty, drop_empty, keep_empty)
            self._fill(*(getattr(self._take(kept, slice(None)), name) for name in _FIELDS))

    def _fill(self, *fields: object) -> None:
        vars(self).update(zip(_FIELDS, fields, strict=True))
        self.units.flags.writeable = self.variables.flags.writeable = False

    def replaced(self, **fields: object) -> "Histograms":
        """Internal. A table with some fields changed, and nothing checked."""
        new = object.__new__(Histograms)
        fields.setdefault("headers", {} if "store" in fields else self.headers)
        new._fill(*(fields.get(name, getattr(self, name)) for name in _FIELDS))
        return new

    @classmethod
    def from_points(cls, table: Table) -> "Histograms":
        """An ordinary n × p table as point masses."""
        edges, weights = _point_masses(read_table(table))
        return cls(edges, weights, row_names(table), column_names(table), backend=backend_of(table))

    def to_fields(self) -> dict[str, object]:
        """For storage: plain arrays and names."""
        parts = [part.given() for part in self.store.parts]
        state: dict[str, object] = dict(zip(Bins._fields, parts[0], strict=True))
        if isinstance(self.store, ragged.Ragged):
            state |= {"wider": parts[1:], "order": self.store.order}
        sizing = self.sizing.host if isinstance(self.sizing, Stored) else self.sizing
        state |= {
            "kinds": [own and tuple(own) for own in self.kinds],
            "sizing": sizing,
            "headers": self.headers,
        }
        return state | {"units": self.units, "variables": self.variables, "backend": self.backend}

    @classmethod
    def from_fields(cls, fields: dict[str, Any]) -> "Histograms":
        new = object.__new__(cls)
        new.__setstate__(fields)
        return new

    def __setstate__(self, state: dict[str, Any]) -> None:
        """The pickles of 0.1.0 call this too, with none of the later keys."""
        arrays = [[state[name] for name in Bins._fields], *state.get("wider", [])]
        parts = [Store(Bins(*own), own[-1] > 0) for own in arrays]
        store = ragged.Ragged(parts, state["order"]) if "order" in state else parts[0]
        kinds = tuple(own and levels.Levels(*own) for own in state.get("kinds", [None] * store.p))
        sizing = state.get("sizing")
        sizing = Stored(sizing) if isinstance(sizing, np.ndarray) else sizing
        self._fill(
            store,
            state["units"],
            state["variables"],
            state["backend"],
            kinds,
            sizing,
            state.get("headers", {}),
        )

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
        if not isinstance(other, Histograms) or self.shape != other.shape:
            return False
        sets = ragged.alike_rows([self.store, other.store])
        pairs = [(self, other)] if len(sets) == 1 else [(self[own], other[own]) for own in sets]
        return self.categories == other.categories and all(
            np.array_equal(getattr(a, name), getattr(b, name))
            for a, b in pairs
            for name in ("units", "variables", "edges", "weights")
        )

    @property
    def edges(self) -> np.ndarray:
        """(p, s + 1) if all units share them, and otherwise (n, p, s + 1)."""
        return self.store.edges.host

    @property
    def weights(self) -> np.ndarray:
        """The counts or masses as they were given, (n, p, s)."""
        return self.store.given()[1]

    @property
    def counts(self) -> np.ndarray:
        """The total weight of each cell, (n, p). It is 0 if the cell is missing."""
        return self._where_present(self.store.counts.host, 0)

    @property
    def missing(self) -> np.ndarray:
        """Which cells are missing, (n, p)."""
        present = self.store.present
        return np.zeros(self.shape, bool) if present is None else ~present.host

    @functools.cached_property
    def record_counts(self) -> Stored | None:
        """Internal. `sample_sizes` where kernels read them."""
        return sizes.resolved(self.sizing, self.store)

    @property
    def sample_sizes(self) -> np.ndarray | None:
        """The number of records behind each cell, (n, p), or None if that is unknown.

        Records with survey weights count by Kish's effective number.
        """
        return (
            None if self.record_counts is None else self._where_present(self.record_counts.host, 0)
        )

    def with_sample_sizes(self, sample_sizes: ArrayLike | bool | str) -> "Histograms":
        """This table with other `sample_sizes`, given as to the constructor."""
        return self.replaced(sizing=sizes.read(in_order_of(self.units, sample_sizes), self.store))

    @property
    def categories(self) -> dict[Name, tuple[str, ...]]:
        """The variables that are unordered categories, each with their names."""
        named = zip(self.variables.tolist(), self.kinds, strict=True)
        return {name: own.names for name, own in named if own and not own.ordered}

    @property
    def category_counts(self) -> np.ndarray:
        """The number of each variable's unordered categories, which is 0 for numbers."""
        return levels.category_counts(self.kinds)

    def shares(self, variable: Name) -> Table:
        """A frame of each unit's shares in one variable's categories or ordered levels."""
        one = self.select(variables=variable)
        if (own := one.kinds[0]) is None:
            raise ValueError(f"Variable {variable!r} is numbers, which have no shares. Use cdf.")
        below = one.replaced(kinds=(None,)).cdf(
            np.arange(len(own.names)) + (0.5 if own.ordered else 1)
        )
        shares = np.diff(below[:, 0], prepend=0)
        return build_row_frame(
            dict(zip(own.names, shares.T, strict=True)), self.units, self.backend
        )

    def _where_present(self, values: np.ndarray, fill: float) -> np.ndarray:
        if self.store.present is None:
            return values
        return np.where(self.store.present.host.T, values.T, fill).T

    def _of_numbers(self, statistics: Values) -> np.ndarray:
        """With NaN for missing cells and for unordered categories."""
        values = np.require(
            self._where_present(np.asarray(fetch(statistics)), np.nan), requirements="W"
        )
        values[:, self.category_counts > 0] = np.nan
        return values

    @property
    def masses(self) -> np.ndarray:
        """The weights scaled to sum to 1 in each cell, (n, p, s)."""
        return self.weights / self.store.counts.host[..., None]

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
        edges, masses = with_own_edges(fetch(self.store.select(rows, slice(None))).cells())
        if self.store.present is not None:
            masses = masses * self.store.present.host[fetch(rows)][..., None]
        return Cell(edges, masses)

    def to_frame(self, backend: str | None = None) -> Table:
        """One row per bin, as `from_bins` reads it back.

        `backend` is "pandas", "polars" or "pyarrow": by default the kind that the data came in.
        """
        columns = long.unpack(
            self.store, self.units, self.variables, self.kinds, self._unusual_sizes()
        )
        return build_frame(columns, backend or self.backend)

    def _unusual_sizes(self) -> np.ndarray | None:
        """The sample sizes, with NaN for unknown ones, unless the weights alone would tell them."""
        own, plain = self.sample_sizes, self.replaced(sizing=None).sample_sizes
        if own is None or plain is None:
            return own if plain is None else np.full(self.shape, np.nan)
        return None if np.array_equal(own, plain) else own

    def mean(self, output: str = "numpy") -> np.ndarray | Table:
        """The mean of each cell, (n, p), or with `output="frame"` a labelled frame.

        Statistics are NaN for missing cells and for categories.
        """
        return self._as(output, self._of_numbers(self.store.means.host))

    def std(self, output: str = "numpy") -> np.ndarray | Table:
        """The standard deviation of each cell, as `mean` gives it."""
        return self._as(output, self._of_numbers(np.sqrt(self.store.variances.host)))

    def skewness(self, output: str = "numpy") -> np.ndarray | Table:
        """The skewness of each cell, as `mean` gives it; 0 for a single point."""
        third = self.store.statistic(cells.third_moment)
        return self._as(output, self._of_numbers(_skewness(third, self.store.variances.resident)))

    def quantile(self, t: ArrayLike, output: str = "numpy") -> np.ndarray | Table:
        """Quantiles at levels in [0, 1]: (n, p) for one level, (n, p, m) for m.

        With `output="frame"` and several levels, columns are named like "income:p95".
        """
        t = np.asarray(unmasked(t), dtype=float)
        if not np.all((t >= 0) & (t <= 1)):
            raise ValueError(f"Quantile levels must lie in [0, 1], got {t}.")
        return self._as(
            output, self._at(cells.quantile, t), [*map(summaries.percentile, t.ravel())]
        )

    def cdf(self, x: ArrayLike) -> np.ndarray:
        """The mass at or below x: (n, p) for one value, (n, p, m) for m, or for (p, m)."""
        x = np.asarray(unmasked(x), dtype=float)
        if np.isnan(x).any():
            raise ValueError("cdf was asked for the mass below NaN.")
        return self._at(cells.cdf, x)

    def _at(self, function: Callable[..., jax.Array], points: np.ndarray) -> np.ndarray:
        grid = np.broadcast_to(points, (self.shape[1], np.atleast_1d(points).shape[-1]))
        values = self._of_numbers(self.store.evaluate(function, grid, fetched=True))
        return values if points.ndim else values[..., 0]

    def _as(self, output: str, values: np.ndarray, parts: Sequence[str] = ()) -> np.ndarray | Table:
        if check_choice("output", output, ("numpy", "frame")) == "numpy":
            return values
        return summaries.by_unit(values, self.units, self.variables, parts, self.backend)

    def describe(self, quantiles: ArrayLike = (0.05, 0.25, 0.5, 0.75, 0.95)) -> Table:
        """A frame with a row for each cell: its count, mean, deviation, ends and quantiles.

        pandas indexes it by unit and variable. Unordered categories have their commonest as `top`.
        """
        levels = np.atleast_1d(quantiles).tolist()
        names = ["min", *map(summaries.percentile, levels), "max"]
        columns = {"count": self.counts, "mean": self.mean(), "std": self.std()}
        columns |= dict(zip(names, np.moveaxis(self.quantile([0, *levels, 1]), 2, 0), strict=True))
        if self.categories:
            columns["top"] = np.full(self.shape, None)
            for j in np.flatnonzero(self.category_counts).tolist():
                one = self[:, j]
                tops = object_array(one.categories[one.variables.tolist()[0]])[
                    one.weights[:, 0].argmax(axis=1)
                ]
                columns["top"][:, j] = np.where(one.missing[:, 0], None, tops)
        return summaries.by_cell(columns, self.units, self.variables, self.backend)

    def __getitem__(self, key: Any) -> "Histograms":
        """`h[units]` or `h[units, variables]`, each by position, slice, mask or name.

        Whole numbers are positions here; `select` reads them as names.
        """
        rows, columns = key if isinstance(key, tuple) else (key, slice(None))
        rows, columns = (slice(None) if own is ... else own for own in (rows, columns))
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
        sizing = self.sizing
        if isinstance(sizing, Stored):
            sizing = Stored(cells_of(sizing.resident, rows, columns))
        kinds = tuple(object_array(self.kinds)[columns])
        store, names = self.store.subset(rows, columns), variables.tolist()
        headers = {name: own for name, own in self.headers.items() if name in names}
        return self.replaced(
            store=store,
            units=units,
            variables=variables,
            kinds=kinds,
            sizing=sizing,
            headers=headers,
        )

    def aligned(self, variables: Names, kinds: Kinds | None = None) -> "Histograms":
        """This table with its variables, and their categories, in the order of another's.

        The variables must be the same ones. Categories that the other lacks come last.
        """
        h, mine, theirs = self, list(self.variables), list(variables)
        by_position = not self.named or np.asarray(variables).dtype.kind == "i"
        if mine != theirs and not (by_position and len(mine) == len(theirs)):
            if set(mine) != set(theirs):
                raise ValueError(
                    "The tables' variables do not match: "
                    f"{preview(theirs)} against {preview(mine)}."
                )
            h = self.select(variables=theirs)
        if kinds is None or kinds == h.kinds:
            return h
        store, kinds = levels.matched(h.store, h.kinds, kinds, h.variables)
        return h.replaced(store=store, kinds=kinds)

    @staticmethod
    def concat(tables: Iterable["Histograms"], axis: int = 0) -> "Histograms":
        """Stack the units of tables with the same variables, or with `axis=1` the reverse."""
        first, *rest = parts = list(tables)
        if axis not in (0, 1):
            raise ValueError(f"axis must be 0 (units) or 1 (variables), got {axis!r}.")
        if axis == 1 and any(not np.array_equal(table.units, first.units) for table in rest):
            raise ValueError("Joining variables needs the same units in the same order.")
        parts = parts if axis else in_common(parts)
        stores, kind = [part.store for part in parts], ("units", "variables")[axis]
        names = np.concatenate([getattr(part, kind) for part in parts])
        return parts[0].replaced(
            store=ragged.side_by_side(stores) if axis else ragged.stacked(stores),
            kinds=sum((part.kinds for part in parts), ()) if axis else parts[0].kinds,
            sizing=sizes.joined([(part.sizing, part.store) for part in parts], axis),
            **{
                kind: validation.as_names(
                    kind, names if names.dtype == object else None, len(names)
                )
            },
        )

    def pool(self, other: "Histograms") -> "Histograms":
        """The counts of both tables, added up for units of the same name, on all their edges.

        Units that only one table has are kept too, this table's first. Percentages that have
        sample sizes count as that many records.
        """
        tables = [
            h.replaced(store=sizes.as_counts(h.sizing, h.store)) for h in in_common([self, other])
        ]
        units, rows = indexing.namesakes(self.units, other.units)
        sizing = sizes.pooled(
            [table.record_counts for table in tables], [table.store for table in tables], rows
        )
        store = pooled([table.store for table in tables], rows)
        return tables[0].replaced(store=store, units=units, sizing=sizing)

    def rebin(self, edges: BinsLike = 32) -> "Histograms":
        """Move every unit to common edges, keeping all mass. Categories stay as they are.

        `edges` is a number of equal bins, one list of edges, or a dict of lists by variable.
        """
        store = rebinned(self.store, edges, list(self.variables), self.kinds)
        return self.replaced(store=store, sizing=self.record_counts or False)

    def transform(
        self, function: Rising | Mapping[Name, Rising], variables: Name = None
    ) -> "Histograms":
        """The table of a rising function of the values. Edges move, and bins keep their masses.

        Parameters
        ----------
        function : "log", "log1p", "sqrt", "asinh", a function of arrays, or a dict by variable
        variables : names, optional
            Those to transform. By default, all but categories and ordered levels.
        """
        if not isinstance(function, Mapping):
            plain = self.variables[[own is None for own in self.kinds]]
            chosen = plain if variables is None else self.select(variables=variables).variables
            function = dict.fromkeys(chosen.tolist(), function)
        functions = {
            int(indexing.look_up([name], self.variables, "variable")[0]): own
            for name, own in function.items()
        }
        self.require_numbers("A transform", list(functions))
        kinds = tuple(None if j in functions else own for j, own in enumerate(self.kinds))
        return self.replaced(store=transformed(self.store, functions, self.variables), kinds=kinds)

    def require_numbers(self, what: str, columns: list[int] | slice = slice(None)) -> None:
        """Internal. Refuse unordered categories among these variables."""
        if names := self.variables[columns][self.category_counts[columns] > 0].tolist():
            raise ValueError(
                f"{what} needs numbers, but {preview(names)} holds unordered categories. Select "
                "the other variables."
            )

    def require_every_variable(self) -> None:
        """Internal. Refuse a variable that no unit has."""
        if self.store.present is not None and not (seen := self.store.seen()).all():
            name = self.variables.tolist()[seen.argmin()]
            raise ValueError(f"Variable {name!r} is missing in every unit. Leave it out.")

    def with_bins(self, edges: ArrayLike, weights: ArrayLike) -> "Histograms":
        """A table with these names and other bins."""
        return self.with_units(edges, weights, self.units)

    def with_units(
        self,
        edges: ArrayLike,
        weights: ArrayLike,
        units: Names | None,
        drop_empty: bool = False,
    ) -> "Histograms":
        """A table of other units, with these variables. It may miss cells if this one does."""
        return Histograms(
            edges,
            weights,
            units,
            self.variables if self.named else None,
            drop_empty=drop_empty,
            keep_empty=self.store.present is not None and not drop_empty,
            backend=self.backend,
            kinds=self.kinds,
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
        self.require_numbers("A union or an intersection")
        other, partners = (
            other.aligned(self.variables, self.kinds),
            np.arange(len(self)) % len(other),
        )
        return merging.combine(self.cells(), other.cells(partners), choose)


def in_common(tables: list[Histograms]) -> list[Histograms]:
    """With the first one's order of variables, and with all the categories that any has."""
    variables, kinds, found = tables[0].variables, tables[0].kinds, []
    for table in tables:
        found.append(table.aligned(variables, kinds))
        kinds = tuple(new or old for new, old in zip(found[-1].kinds, kinds, strict=True))
    return [table.aligned(variables, kinds) for table in found]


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


@portable()
def _positive(counts: Values) -> Values:
    return counts > 0
