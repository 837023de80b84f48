"""Histograms that another library has already counted."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from jhist._tables.checks import check_choice
from jhist._tables.frames import Names, Table
from jhist.histograms.readers.counting import OUTSIDE
from jhist.histograms.readers.long import Result, build
from jhist.histograms.validation import as_names, as_numbers, cell_name


def from_histograms(
    cls: Callable[..., Result],
    table: Table,
    units: Names | None = None,
    variables: Names | None = None,
    *,
    outside: str = "raise",
    drop_empty: bool = False,
    keep_empty: bool = False,
) -> Result:
    """Collect `numpy.histogram` results, or one-axis UHI objects (boost-histogram, hist).

    `table` is a list or dict of units, and each unit is one histogram or a list or dict of them
    by variable. Mass in flow bins is refused, unless `outside` is "clip" (add it to the end
    bins) or "drop".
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
    parts = []
    for u, row in enumerate(rows):
        for j, key in enumerate(keys):
            if key in row:
                counts, edges = _read(row[key], outside, cell_name(names[0][u], names[1][j]))
                parts.append(
                    (np.full(len(counts), u * len(keys) + j), edges[:-1], edges[1:], counts)
                )
    bins = [np.concatenate(column) for column in zip(*parts, strict=True)]
    return build(
        cls, bins, *names, drop_empty, keep_empty, (units is not None, variables is not None)
    )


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


def _read(cell: Any, outside: str, where: str) -> tuple[np.ndarray, np.ndarray]:
    if hasattr(cell, "axes"):
        return _read_uhi(cell, outside, where)
    counts, edges = (as_numbers(where, part) for part in cell)
    if counts.ndim != 1 or edges.shape != (len(counts) + 1,):
        raise ValueError(f"{where}: expected (counts, edges), with one more edge than counts.")
    widths = np.diff(edges)
    area_is_one = np.isfinite(widths).all() and np.isclose(counts @ widths, 1, rtol=1e-9, atol=0)
    if area_is_one and not np.allclose(widths, widths[0]) and not np.isclose(counts.sum(), 1):
        raise ValueError(f"{where}: these are densities. Pass counts (density=False).")
    return counts, edges


def _read_uhi(cell: Any, outside: str, where: str) -> tuple[np.ndarray, np.ndarray]:
    if len(cell.axes) != 1 or cell.kind != "COUNT":
        raise ValueError(f"{where}: expected counts on one axis. Project or slice the histogram.")
    axis = cell.axes[0]
    bins = as_numbers(f"{where}: the axis", list(axis))
    edges = np.append(bins, bins[-1] + 1) if bins.ndim == 1 else np.append(bins[:, 0], bins[-1, 1])
    counts = as_numbers(where, cell.values())
    # Flow bins are an extension that the protocol's own traits do not list.
    has_flow = [getattr(axis.traits, side, False) for side in ("underflow", "overflow")]
    flow = cell.values(flow=True)[[0, -1]] * has_flow if any(has_flow) else np.zeros(2)
    if flow.any() and outside == "raise":
        raise ValueError(
            f"{where}: the flow bins hold {flow[0]:g} below and {flow[1]:g} above the axis. "
            "Pass outside='clip' to add that to the end bins, or outside='drop'."
        )
    np.add.at(counts, [0, -1], flow * (outside == "clip"))
    return counts, edges
