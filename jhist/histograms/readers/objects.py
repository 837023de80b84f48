"""Histograms that another library has already counted."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from jhist._tables.checks import check_choice
from jhist._tables.frames import Name, Names, Table, tidy
from jhist.histograms.levels import Levels, check_level_count
from jhist.histograms.readers.counting import OUTSIDE
from jhist.histograms.readers.packing import Built, Empty, build
from jhist.histograms.validation import as_names, as_numbers, cell_name


def from_histograms[Result: Built](
    cls: Callable[..., Result],
    table: Table,
    units: Names | None = None,
    variables: Names | None = None,
    *,
    outside: str = "raise",
    density: bool | None = None,
    drop_empty: bool = False,
    keep_empty: bool = False,
) -> Result:
    """Collect `numpy.histogram` results, or one-axis UHI objects (boost-histogram, hist).

    An axis of whole numbers gives points, and one of text gives unordered categories.

    Parameters
    ----------
    table : list or dict
        The units. Each is one histogram, or a list or dict of them by variable.
    units, variables : sequence, optional
        Names. By default the dicts' keys, or else 0, 1, 2, ...
    outside : {"raise", "clip", "drop"}, default "raise"
        What becomes of mass in flow bins. "clip" adds it to the end bins.
    density : bool, optional
        Whether the numbers are densities. By default, those that look so are refused.
    drop_empty, keep_empty : bool, default False
        A unit with an empty cell is refused, unless it is left out or the cell is kept as missing.

    Returns
    -------
    Histograms
        A table in which each cell keeps its own edges.

    Examples
    --------
    >>> counted = {"A": np.histogram([0, 1, 4], 2), "B": np.histogram([5, 6, 8], 3)}
    >>> jhist.Histograms.from_histograms(counted, variables=["age"]).counts.tolist()
    [[3.0], [3.0]]
    """
    outside = check_choice("outside", outside, OUTSIDE)
    if isinstance(table, Mapping):
        units, table = list(table) if units is None else units, table.values()
    rows = [_by_variable(row) for row in ([table] if _is_cell(table) else table)]
    keys = list(dict.fromkeys(key for row in rows for key in row))
    if not keys:
        raise ValueError("There are no histograms to collect.")
    if variables is None and keys != list(range(len(keys))):
        variables = keys
    names = as_names("units", units, len(rows)), as_names("variables", variables, len(keys))
    parts, kinds = [], []
    for j, key in enumerate(keys):
        cells = {
            u: _read(row[key], outside, cell_name(names[0][u], names[1][j]))
            for u, row in enumerate(rows)
            if key in row
        }
        kinds.append(levels := _levels(list(cells.values()), names[1][j]))
        for u, (counts, lowers, uppers, categories) in cells.items():
            if levels:
                lowers = levels.with_more(categories or [])[1].astype(float)
                uppers = lowers + 1
            parts.append((np.full(len(counts), u * len(keys) + j), lowers, uppers, counts))
    bins = [np.concatenate(column) for column in zip(*parts, strict=True)]
    empty = Empty(drop_empty, keep_empty)
    named = units is not None, variables is not None
    return build(cls, bins, *names, empty, density=density, named=named, kinds=tuple(kinds))


class _Counted(NamedTuple):
    counts: np.ndarray
    lowers: np.ndarray
    uppers: np.ndarray
    categories: list[str] | None = None


def _levels(cells: list[_Counted], variable: Name) -> Levels | None:
    if all(cell.categories is None for cell in cells):
        return None
    if any(cell.categories is None for cell in cells):
        raise ValueError(
            f"Variable {variable!r} is categories in some units, and numbers in others."
        )
    names = tuple(dict.fromkeys(name for cell in cells for name in cell.categories or []))
    check_level_count(variable, len(names))
    return Levels(names)


def _is_cell(item: Any) -> bool:
    if hasattr(item, "axes"):
        return True
    pair = isinstance(item, tuple | list) and len(item) == 2
    return pair and all(_is_numbers(part) for part in item)


def _is_numbers(part: Any) -> bool:
    return isinstance(part, np.ndarray | list | tuple) and all(map(np.isscalar, part[:1]))


def _by_variable(row: Any) -> dict[Any, Any]:
    if isinstance(row, Mapping):
        return dict(row)
    return {0: row} if _is_cell(row) else dict(enumerate(row))


def _read(cell: Any, outside: str, where: str) -> _Counted:
    if hasattr(cell, "axes"):
        return _read_uhi(cell, outside, where)
    counts, edges = (as_numbers(where, part) for part in cell)
    if counts.ndim != 1 or edges.shape != (len(counts) + 1,):
        raise ValueError(f"{where}: expected (counts, edges), with one more edge than counts.")
    return _Counted(counts, edges[:-1], edges[1:])


def _read_uhi(cell: Any, outside: str, where: str) -> _Counted:
    if len(cell.axes) != 1 or cell.kind != "COUNT":
        raise ValueError(f"{where}: expected counts on one axis. Project or slice the histogram.")
    axis = cell.axes[0]
    bins, counts = list(axis), as_numbers(where, cell.values())
    # Flow bins are an extension that the protocol's own traits do not list.
    has_flow = [getattr(axis.traits, side, False) for side in ("underflow", "overflow")]
    flow = cell.values(flow=True)[[0, -1]] * has_flow if any(has_flow) else np.zeros(2)
    if flow.any() and outside == "raise":
        raise ValueError(
            f"{where}: the flow bins hold {flow[0]:g} below and {flow[1]:g} above the axis. "
            "Pass outside='clip' to add that to the end bins, or outside='drop'."
        )
    if flow.any() and outside == "clip":
        if axis.traits.discrete and not getattr(axis.traits, "ordered", True):
            raise ValueError(
                f"{where}: other categories have no end bin to join. Pass outside='drop'."
            )
        np.add.at(counts, [0, -1], flow)
    if any(isinstance(value, str) for value in bins):
        return _Counted(counts, 0 * counts, 0 * counts, [tidy(value) for value in bins])
    ends = as_numbers(f"{where}: the axis", bins).reshape(len(bins), -1)
    return _Counted(counts, ends[:, 0], ends[:, -1])
