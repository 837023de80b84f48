"""The `Histograms` table: how one is built and stored, and new tables from old ones."""

from collections.abc import Iterable, Mapping
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike

from jhist._device.primitives import Values, namespace
from jhist._device.programs import portable
from jhist._device.transfer import Stored
from jhist._tables.arrays import column_names, read_table
from jhist._tables.frames import Name, Names, Table, backend_of, row_names
from jhist.histograms import display, indexing, levels, merging, ragged, sizes, validation
from jhist.histograms.cells import Bins, Cell
from jhist.histograms.levels import Kinds
from jhist.histograms.pooling import pooled
from jhist.histograms.readers import long, objects, records, wide
from jhist.histograms.readers.binning import BinsLike
from jhist.histograms.rebinning import rebinned
from jhist.histograms.statistics import CellStatistics
from jhist.histograms.store import Store
from jhist.histograms.table import FIELDS
from jhist.histograms.transforms import Rising, transformed

# Pyrefly takes `classmethod(function)` for the function itself, and so objects to each use of this.
type _Reader = classmethod[Histograms, ..., Histograms]


class Histograms(CellStatistics):
    """An immutable table of n units × p variables whose cells are histograms.

    Each cell is uniform inside each of its bins. This constructor takes NumPy or JAX arrays, and
    the `from_` methods take records, long and wide tables, crosstabs, points and other libraries'
    histograms. On a GPU the table lives on the device, and its arrays are fetched only when read.

    `h[units]` and `h[units, variables]` select by position, slice, mask or name. Frames come back
    in the library that the data came in, or else in pandas. The units' names are pandas's index,
    and elsewhere a first column, `unit`. Tables hold float64, and pickle.

    Parameters
    ----------
    edges : array (p, s + 1) or (n, p, s + 1)
        Sorted bin edges, shared by all units or each unit's own. A repeated edge makes a bin of
        zero width, which is a point mass. Pad a cell of fewer bins with its last edge and weight 0.
    weights : array (n, p, s)
        Counts or masses, never densities.
    units, variables : sequence, optional
        Names, by default 0, 1, 2, ... Those of variables must be distinct.
    drop_empty, keep_empty : bool, default False
        A unit with an empty cell is refused, unless it is left out or the cell is kept as missing.
    sample_sizes : "auto", bool, number or array (n,) or (n, p), default "auto"
        The number of records behind each cell. True says that the weights count records, False
        that they do not, and "auto" that they do if all are whole numbers.
    backend : {"pandas", "polars", "pyarrow"}, optional
        The library that frames about this table are given in.
    kinds : tuple, optional
        Each variable's categories or ordered levels, which the `from_` methods fill in.

    Attributes
    ----------
    units : ndarray (n,)
        The units' names. Those with several keys are tuples.
    variables : ndarray (p,)
        The variables' names.
    headers : dict
        By variable, the two edges that each header or label of a bin was read as. It is empty for
        a table that had none.

    Examples
    --------
    >>> h = jhist.Histograms([[0, 10, 20]], [[[3, 1]], [[1, 3]]], ["A", "B"], ["age"])
    >>> h.shape
    (2, 1)
    >>> h["B"].mean().tolist()
    [[12.5]]
    """

    from_samples: ClassVar[_Reader] = classmethod(records.from_samples)  # type: ignore
    from_chunks: ClassVar[_Reader] = classmethod(records.from_chunks)  # type: ignore
    from_bins: ClassVar[_Reader] = classmethod(long.from_bins)  # type: ignore
    from_wide: ClassVar[_Reader] = classmethod(wide.from_wide)  # type: ignore
    from_crosstab: ClassVar[_Reader] = classmethod(wide.from_crosstab)  # type: ignore
    from_histograms: ClassVar[_Reader] = classmethod(objects.from_histograms)  # type: ignore
    __repr__ = display.as_text
    _repr_html_ = display.as_html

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
            self._fill(*(getattr(self._take(kept, slice(None)), name) for name in FIELDS))

    @classmethod
    def from_points(cls, table: Table) -> "Histograms":
        """Read an ordinary n × p table as point masses.

        Parameters
        ----------
        table : array or dataframe (n, p)
            Finite numbers. Its columns name the variables, and a pandas index names the units.

        Returns
        -------
        Histograms
            A table whose every cell is one bin of zero width.

        Examples
        --------
        >>> h = jhist.Histograms.from_points(pd.DataFrame({"x": [1.0, 4.0]}, index=["A", "B"]))
        >>> h.units.tolist(), h.mean().tolist()
        (['A', 'B'], [[1.0], [4.0]])
        """
        edges, weights = _point_masses(read_table(table))
        return cls(edges, weights, row_names(table), column_names(table), backend=backend_of(table))

    def to_fields(self) -> dict[str, object]:
        """Internal. For storage: plain arrays and names."""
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
        """Internal. The table that `to_fields` took apart."""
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

    @staticmethod
    def concat(tables: Iterable["Histograms"], axis: int = 0) -> "Histograms":
        """Stack the units of several tables, or join their variables.

        Parameters
        ----------
        tables : iterable of Histograms
            With any edges. Categories are matched by name.
        axis : {0, 1}, default 0
            0 stacks tables that have the same variables, in the first one's order. 1 joins tables
            that have the same units in the same order.

        Returns
        -------
        Histograms
            All the units or variables. Those with no names are numbered afresh.

        Examples
        --------
        >>> h = jhist.datasets.iris_histograms()
        >>> jhist.Histograms.concat([h[:2], h[-1]]).units.tolist()
        [1, 2, 8]
        """
        parts = [] if isinstance(tables, Histograms) else list(tables)
        if not parts or not all(isinstance(part, Histograms) for part in parts):
            raise TypeError("concat takes a list of one or more Histograms, as in concat([a, b]).")
        if axis not in (0, 1):
            raise ValueError(f"axis must be 0 (units) or 1 (variables), got {axis!r}.")
        if axis == 1 and any(not np.array_equal(part.units, parts[0].units) for part in parts[1:]):
            raise ValueError("Joining variables needs the same units in the same order.")
        parts = parts if axis else in_common(parts)
        stores, kind = [part.store for part in parts], ("units", "variables")[axis]
        names = np.concatenate([getattr(part, kind) for part in parts])
        names = validation.as_names(kind, names if names.dtype == object else None, len(names))
        return parts[0].replaced(
            store=ragged.side_by_side(stores) if axis else ragged.stacked(stores),
            kinds=sum((part.kinds for part in parts), ()) if axis else parts[0].kinds,
            sizing=sizes.joined([(part.sizing, part.store) for part in parts], axis),
            **{kind: names},
        )

    def pool(self, other: "Histograms") -> "Histograms":
        """Add up the counts of two tables, for units of the same name.

        This is exact for any edges. Percentages that have sample sizes count as that many records.

        Parameters
        ----------
        other : Histograms
            With the same variables.

        Returns
        -------
        Histograms
            The units of this table and then those that only the other has, on the edges of both.

        Examples
        --------
        >>> h = jhist.datasets.iris_histograms()
        >>> h[:2].pool(h[1:3]).counts[:, 0].round().tolist()
        [20.0, 40.0, 20.0]
        """
        if not isinstance(other, Histograms):
            raise TypeError(
                f"pool takes Histograms, got {type(other).__name__}. Bin new records first, with "
                "Histograms.from_samples(records, by, bins=this_table)."
            )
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
        """Move every unit to common edges, keeping all mass.

        Parameters
        ----------
        edges : int, sequence or dict, default 32
            A number of equal bins up to 100,000, edges that cover all the mass, or one of those for
            each variable in a list or dict. Unordered categories stay as they are.

        Returns
        -------
        Histograms
            A table on shared edges, with the same counts and sample sizes.

        Examples
        --------
        >>> h = jhist.Histograms([[0, 10, 20]], [[[3, 1]], [[1, 3]]], ["A", "B"], ["age"])
        >>> h.rebin([0, 5, 20]).weights.round(2).tolist()
        [[[1.5, 2.5]], [[0.5, 3.5]]]
        """
        store = rebinned(self.store, edges, list(self.variables), self.kinds)
        return self.replaced(store=store, sizing=self.record_counts or False)

    def transform(
        self, function: Rising | Mapping[Name, Rising], variables: Name = None
    ) -> "Histograms":
        """Apply a rising function to the values.

        Edges move and bins keep their masses, so the result is coarse where bins are wide.

        Parameters
        ----------
        function : {"log", "log1p", "sqrt", "asinh"}, callable or dict
            A name, a function of NumPy arrays, or a dict of those by variable. It must be finite
            and must not fall wherever there is mass.
        variables : name or list of names, optional
            Those to transform, unless `function` is a dict. By default, all but categories and
            ordered levels.

        Returns
        -------
        Histograms
            The table of the transformed values.

        Examples
        --------
        >>> jhist.Histograms([[0, 4, 9]], [[[3, 1]]]).transform("sqrt").edges.tolist()
        [[0.0, 2.0, 3.0]]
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

    def with_bins(self, edges: ArrayLike, weights: ArrayLike) -> "Histograms":
        """Make a table with these names and other bins.

        Parameters
        ----------
        edges : array (p, s + 1) or (n, p, s + 1)
            As for `Histograms`. Unordered categories must keep theirs.
        weights : array (n, p, s)
            Counts or masses. They give the new sample sizes if all are whole numbers.

        Returns
        -------
        Histograms
            A table that may miss cells only if this one does.

        Examples
        --------
        >>> h = jhist.Histograms([[0, 10, 20]], [[[3, 1]], [[1, 3]]], ["A", "B"], ["age"])
        >>> h.with_bins(12 * h.edges, h.weights).mean().tolist()
        [[90.0], [150.0]]
        """
        return self.with_units(edges, weights, self.units)

    def with_units(
        self,
        edges: ArrayLike,
        weights: ArrayLike,
        units: Names | None,
        drop_empty: bool = False,
    ) -> "Histograms":
        """Internal. Other units, with these variables. They may miss cells if this table does."""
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
        """Take the larger of two masses in each common bin, unit by unit.

        Parameters
        ----------
        other : Histograms
            One unit, or as many as this table, which go by position. No variable may be unordered
            categories.

        Returns
        -------
        Histograms
            This table's units. `counts` holds the unscaled totals, from 1 to 2.

        Examples
        --------
        >>> h = jhist.Histograms([[0, 10, 20]], [[[3, 1]], [[1, 3]]], ["A", "B"], ["age"])
        >>> h[0].union(h[1]).counts.tolist()
        [[1.5]]
        """
        return self.with_bins(*self._combined(other, np.maximum))

    def intersection(self, other: "Histograms", *, drop_empty: bool = False) -> "Histograms":
        """Take the smaller of two masses in each common bin, unit by unit.

        Parameters
        ----------
        other : Histograms
            As for `union`.
        drop_empty : bool, default False
            Leave out the units with a cell that does not overlap the other's, which are otherwise
            refused.

        Returns
        -------
        Histograms
            This table's units. `counts` holds the unscaled totals, up to 1.

        Examples
        --------
        >>> h = jhist.Histograms([[0, 10, 20]], [[[3, 1]], [[1, 3]]], ["A", "B"], ["age"])
        >>> h[0].intersection(h[1]).counts.tolist()
        [[0.5]]
        """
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
        other = other.aligned(self.variables, self.kinds)
        partners = np.arange(len(self)) % len(other)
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
def _positive(counts: Values) -> Values:
    return counts > 0
