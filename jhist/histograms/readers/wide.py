"""Wide tables with one column per bin or category, as statistical offices publish them."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from jhist._tables.frames import Name, Table, listed, tidy
from jhist.histograms.levels import Levels, check_level_count
from jhist.histograms.readers.intervals import Options, Reading, bounded, read_bins
from jhist.histograms.readers.packing import Built, Empty, build
from jhist.histograms.readers.sheets import Sheet, frames_of, read_sheets
from jhist.histograms.readers.totals import check_total


def from_wide[Result: Built](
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

    Where the table leaves `decimal`, `values`, `cumulative` or `density` in doubt, an error asks
    for it.

    Parameters
    ----------
    frame : dataframe or dict
        One table, or a dict of tables by variable.
    unit : name or list of names, optional
        The columns that name the units. By default the one text column, or else the pandas index.
    variable : name, optional
        A column that tells each row's variable, or the name to give a table's only variable.
    lower, upper : float, optional
        Bounds for open ends such as `under 5` and `100+`.
    ignore : sequence, optional
        Other columns that are not bins. Total rows and columns need no naming, but a total that
        the bins do not make up is refused.
    edges : sequence or dict, optional
        In place of the headers: one edge more than there are bins, or (lower, upper) for some
        headers.
    decimal : {".", ","}, optional
        The headers' decimal mark.
    values : {"counts", "ages"}, optional
        Whether the header 2 means exactly 2, or from 2 up to 3.
    cumulative : bool, optional
        Whether each column also counts those before it, as Prometheus's buckets do.
    density : bool, optional
        Whether the numbers are densities. By default, those that look so are refused.
    drop_empty, keep_empty : bool, default False
        A unit with an empty cell is refused, unless it is left out or the cell is kept as missing.

    Returns
    -------
    Histograms
        A table whose `headers` hold how each header was read. Printing it shows them.

    Examples
    --------
    >>> census = pd.DataFrame({"town": ["A", "B"], "0-14": [4, 9], "15-64": [9, 7], "65+": [3, 1]})
    >>> jhist.Histograms.from_wide(census, variable="age", upper=100).edges.tolist()
    [[0.0, 15.0, 65.0, 100.0]]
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


def from_sheets[Result: Built](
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


def from_crosstab[Result: Built](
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
    frame : dataframe or dict
        A table such as `pandas.crosstab` gives, or a dict of them by variable. It may have up to
        1,000 categories. An empty cell counts as 0.
    unit : name or list of names, optional
        The columns that name the units. By default the one text column, or else the pandas index.
        With `[]`, no column does.
    variable : name, optional
        The name to give the variable. By default that of a pandas table's columns, or "value".
    ignore : sequence, optional
        Other columns that are not categories. Margins need no naming.
    drop_empty, keep_empty : bool, default False
        A unit with an empty cell is refused, unless it is left out or the cell is kept as missing.

    Returns
    -------
    Histograms
        A table whose variables are unordered categories.

    Examples
    --------
    >>> counts = pd.DataFrame({"town": ["A", "B"], "own": [30, 10], "rent": [10, 25]})
    >>> jhist.Histograms.from_crosstab(counts, variable="home").categories
    {'home': ('own', 'rent')}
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


def _assembled[Result: Built](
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
