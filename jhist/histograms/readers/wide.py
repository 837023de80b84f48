"""Wide tables with one column per bin or category, as statistical offices publish them."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from jhist._tables.frames import Name, Table, listed, tidy
from jhist.histograms.levels import Levels, check_level_count
from jhist.histograms.readers.intervals import Options, Reading, bounded, read_bins
from jhist.histograms.readers.packing import Empty, Result, build
from jhist.histograms.readers.sheets import Sheet, frames_of, read_sheets
from jhist.histograms.readers.totals import check_total


def from_wide(
    cls: Callable[..., Result],
    frame: Table,
    *,
    unit: Name = None,
    variable: Name = None,
    lower: float | None = None,
    upper: float | None = None,
    ignore: Sequence[Name] = (),
    edges: ArrayLike | Mapping[Name, tuple[float, float]] | None = None,
    decimal: str | None = None,
    values: str | None = None,
    cumulative: bool | None = None,
    density: bool | None = None,
    drop_empty: bool = False,
    keep_empty: bool = False,
) -> Result:
    """Read a table with a row per unit and bins in the headers, such as `0-4` or `100+`.

    Printing the result shows how each header was read. Where the table leaves one of the last
    options in doubt, an error asks for it.

    Parameters
    ----------
    frame : table, or dict of tables by variable name
    unit : column name or names, optional
        By default the one text column, or else the pandas index.
    variable : optional
        A column that tells each row's variable, or the name to give a table's only variable.
    lower, upper : float, optional
        Bounds for open ends such as `under 5` and `100+`.
    ignore : names of other columns that are not bins
        Total rows and columns need no naming, but a total that the bins do not make up is refused.
    edges : one more than there are bins, or dict of (lower, upper) by header
        Takes the place of all the headers, or of some.
    decimal : {".", ","}
    values : {"counts", "ages"}
        Whether the header 2 means exactly 2, or from 2 up to 3.
    cumulative : bool
        Whether each column also counts those before it, as Prometheus's buckets do.
    density : bool
        Whether the numbers are densities.
    """
    options = Options(lower, upper, edges, decimal, values, cumulative)
    frames = frames_of(frame, variable)
    named = [*edges] if isinstance(edges, Mapping) else []
    sheets = [
        sheet
        for name, table in frames.items()
        for sheet in read_sheets(table, unit, variable, name, ignore, bins=named)
    ]
    backend, empty = [*frames.values()][-1].implementation.value, Empty(drop_empty, keep_empty)
    return from_sheets(cls, sheets, options, empty, density, backend, listed(ignore))


def from_sheets(
    cls: Callable[..., Result],
    sheets: list[Sheet],
    options: Options,
    empty: Empty,
    density: bool | None,
    backend: str,
    ignored: Sequence[Name] = (),
) -> Result:
    """A table that remembers how its headers were read."""
    counted, readings = [], []
    headers: dict[Name, dict[Name, tuple[float, float]]] = {}
    for sheet in sheets:
        reading = read_bins(sheet.headers, sheet.table, options, sheet.variable, ignored)
        counts = reading.counts(sheet.table, sheet.units)
        for name, total in {} if density else sheet.totals.items():
            check_total(name, total, counts, sheet.aside, sheet.units)
        counted.append(sheet._replace(table=counts))
        readings.append(reading := bounded(reading, counts, options))
        ends = zip(reading.lowers.tolist(), reading.uppers.tolist(), strict=True)
        headers.setdefault(sheet.variable, {}).update(zip(sheet.headers, ends, strict=True))
    h = _assembled(cls, counted, readings, empty, density=density, backend=backend)
    return h.replaced(headers=headers)


def from_crosstab(
    cls: Callable[..., Result],
    frame: Table,
    *,
    unit: Name = None,
    variable: Name = None,
    ignore: Sequence[Name] = (),
    drop_empty: bool = False,
    keep_empty: bool = False,
) -> Result:
    """Read counts with a row for each unit and a column for each unordered category.

    Parameters
    ----------
    frame : table such as `pandas.crosstab` gives, or dict of tables by variable name
    unit : column name or names, optional
        By default the one text column, or else the pandas index. With `[]`, rows go by position.
    variable : optional
        The name to give the variable. By default, that of a pandas table's columns.
    ignore : names of other columns that are not categories
        Margins need no naming. An empty cell counts as 0.
    """
    own_name = getattr(getattr(frame, "columns", None), "name", None)
    frames = frames_of(frame, own_name if variable is None else variable)
    sheets, readings, kinds = [], [], []
    for name, table in frames.items():
        for sheet in read_sheets(table, unit, None, name, ignore, categories=True):
            for header, total in sheet.totals.items():
                check_total(header, total, sheet.table, sheet.aside, sheet.units)
            check_level_count(name, len(sheet.headers))
            sheets.append(sheet)
            kinds.append(Levels(tuple(str(tidy(header)) for header in sheet.headers)))
            readings.append(Reading(sheet.headers, kinds[-1].edges[:-1], kinds[-1].edges[1:]))
    backend, empty = [*frames.values()][-1].implementation.value, Empty(drop_empty, keep_empty)
    return _assembled(
        cls, sheets, readings, empty, density=False, backend=backend, kinds=tuple(kinds)
    )


def _assembled(
    cls: Callable[..., Result],
    sheets: list[Sheet],
    readings: list[Reading],
    empty: Empty,
    **options: Any,
) -> Result:
    """A table with a variable for each sheet."""
    units: dict[Name, int] = {}
    variables: dict[Name, int] = {}
    parts = []
    for sheet, reading in zip(sheets, readings, strict=True):
        rows = np.array([units.setdefault(label, len(units)) for label in sheet.units], int)
        j = variables.setdefault(sheet.variable, len(variables))
        # An empty bucket with no bound is no bin.
        real = (
            (reading.lowers < reading.uppers) | sheet.table.any(axis=0) | (not reading.cumulative)
        )
        columns = rows[:, None], j, reading.lowers[real], reading.uppers[real], sheet.table[:, real]
        parts.append([column.ravel() for column in np.broadcast_arrays(*columns)])
    if not units:
        raise ValueError("The table has no rows.")
    unit_codes, variable_codes, *rest = map(np.concatenate, zip(*parts, strict=True))
    bins = [unit_codes * len(variables) + variable_codes, *rest]
    return build(cls, bins, [*units], [*variables], empty, **options)
