"""What a `Histograms` table holds: its names and arrays, and selections from them."""

import functools
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from jhist._device.transfer import Stored, fetch
from jhist._state.codec import Storable
from jhist._tables.frames import Name, Names, Table, build_frame, in_order_of, object_array, preview
from jhist.histograms import indexing, levels, sizes
from jhist.histograms.cells import Cell, with_own_edges
from jhist.histograms.levels import Kinds
from jhist.histograms.readers import long
from jhist.histograms.store import Index, Store, cells_of

FIELDS = "store", "units", "variables", "backend", "kinds", "sizing", "headers"


class CellTable(Storable):
    """The part of `Histograms` that holds and selects cells."""

    store: Store
    units: np.ndarray
    variables: np.ndarray
    backend: str | None
    kinds: Kinds
    sizing: sizes.Sizing
    headers: dict[Name, dict[Name, tuple[float, float]]]

    def _fill(self, *fields: object) -> None:
        vars(self).update(zip(FIELDS, fields, strict=True))
        self.units.flags.writeable = self.variables.flags.writeable = False

    def replaced(self, **fields: object) -> Self:
        """Internal. A table with some fields changed, and nothing checked."""
        new = object.__new__(type(self))
        fields.setdefault("headers", {} if "store" in fields else self.headers)
        new._fill(*(fields.get(name, getattr(self, name)) for name in FIELDS))
        return new

    def __setattr__(self, name: str, value: object) -> None:
        raise AttributeError("Histograms are immutable: build a new table instead.")

    def __len__(self) -> int:
        return self.store.n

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
        """Internal. Whether the variables were given names."""
        return bool(self.variables.dtype == object)

    @property
    def edges(self) -> np.ndarray:
        """(p, s + 1) if all units share them, and otherwise (n, p, s + 1)."""
        return self.store.edges.host

    @property
    def weights(self) -> np.ndarray:
        """The counts or masses as they were given, (n, p, s)."""
        return self.store.given()[1]

    @property
    def masses(self) -> np.ndarray:
        """The weights scaled to sum to 1 in each cell, (n, p, s)."""
        return self.weights / self.store.counts.host[..., None]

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
        if self.record_counts is None:
            return None
        return self._where_present(self.record_counts.host, 0)

    def with_sample_sizes(self, sample_sizes: ArrayLike | bool | str) -> Self:
        """Set the number of records behind each cell, as for percentages published with their n.

        Parameters
        ----------
        sample_sizes : "auto", bool, number or array (n,) or (n, p)
            As for `Histograms`: False clears them. A pandas object that is indexed by the units'
            names is matched by name.

        Returns
        -------
        Histograms
            The same cells, with those `sample_sizes`.

        Examples
        --------
        >>> h = jhist.Histograms([[0, 10, 20]], [[[3, 1]], [[1, 3]]], ["A", "B"], ["age"])
        >>> h.with_sample_sizes([400, 50]).sample_sizes.tolist()
        [[400.0], [50.0]]
        """
        return self.replaced(sizing=sizes.read(in_order_of(self.units, sample_sizes), self.store))

    @property
    def categories(self) -> dict[Name, tuple[str, ...]]:
        """The variables that are unordered categories, each with their names."""
        named = zip(self.variables.tolist(), self.kinds, strict=True)
        return {name: own.names for name, own in named if own and not own.ordered}

    @property
    def category_counts(self) -> np.ndarray:
        """Internal. The number of each variable's unordered categories, which is 0 for numbers."""
        return levels.category_counts(self.kinds)

    def _where_present(self, values: np.ndarray, fill: float) -> np.ndarray:
        if self.store.present is None:
            return values
        return np.where(self.store.present.host.T, values.T, fill).T

    def cells(self, rows: Index = slice(None)) -> Cell:
        """Give the cells as `jhist.kernels` take them.

        Parameters
        ----------
        rows : slice or array of int, optional
            The positions of the units. By default, all.

        Returns
        -------
        Cell
            NumPy edges (n, p, s + 1) and masses (n, p, s). A missing cell's masses are 0.

        Examples
        --------
        >>> h = jhist.Histograms([[0, 10, 20]], [[[3, 1]], [[1, 3]]], ["A", "B"], ["age"])
        >>> h.cells().masses.tolist()
        [[[0.75, 0.25]], [[0.25, 0.75]]]
        """
        edges, masses = with_own_edges(fetch(self.store.select(rows, slice(None))).cells())
        if self.store.present is not None:
            masses = masses * self.store.present.host[fetch(rows)][..., None]
        return Cell(edges, masses)

    def to_frame(self, backend: str | None = None) -> Table:
        """Give one row per bin, as `from_bins` reads it back.

        Parameters
        ----------
        backend : {"pandas", "polars", "pyarrow"}, optional
            By default, the library that the data came in.

        Returns
        -------
        dataframe
            The columns `unit`, `variable`, `lower`, `upper` and `weight`, with `category` and
            `sample_size` where they are needed.

        Examples
        --------
        >>> h = jhist.Histograms([[0, 10, 20]], [[[3, 1]], [[1, 3]]], ["A", "B"], ["age"])
        >>> h["A"].to_frame()
          unit variable  lower  upper  weight
        0    A      age    0.0   10.0     3.0
        1    A      age   10.0   20.0     1.0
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

    def __getitem__(self, key: Any) -> Self:
        """`h[units]` or `h[units, variables]`, each by position, slice, mask or name.

        Whole numbers are positions here; `select` reads them as names.
        """
        rows, columns = key if isinstance(key, tuple) else (key, slice(None))
        rows, columns = (slice(None) if own is ... else own for own in (rows, columns))
        return self._take(
            indexing.positions(rows, self.units, "unit"),
            indexing.positions(columns, self.variables, "variable"),
        )

    def select(self, units: Name = None, variables: Name = None) -> Self:
        """Choose units and variables by name.

        Whole numbers are names here, and positions in `h[units, variables]`.

        Parameters
        ----------
        units, variables : name or list of names, optional
            By default, all. A tuple is one name. Failing an exact match, letter case and spaces
            do not matter.

        Returns
        -------
        Histograms
            Those units and variables, in the order asked for.

        Examples
        --------
        >>> h = jhist.datasets.iris_histograms()
        >>> h.select(units=[1, 8], variables="petal_width").units.tolist()
        [1, 8]
        """
        rows: slice | np.ndarray = slice(None)
        columns: slice | np.ndarray = slice(None)
        if units is not None:
            rows = indexing.look_up(units, self.units, "unit")
        if variables is not None:
            columns = indexing.look_up(variables, self.variables, "variable")
        return self._take(rows, columns)

    def _take(self, rows: slice | np.ndarray, columns: slice | np.ndarray) -> Self:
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

    def aligned(self, variables: Names, kinds: Kinds | None = None) -> Self:
        """Internal. This table with its variables, and their categories, in another's order.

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
