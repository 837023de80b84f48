"""Statistics of cells as labelled frames."""

from collections.abc import Sequence

import numpy as np

from jhist._tables.frames import Table, as_text, build_frame, build_row_frame


def percentile(level: float) -> str:
    return f"p{100 * level:.10g}"


def by_unit(
    values: np.ndarray,
    units: np.ndarray,
    variables: np.ndarray,
    parts: Sequence[str],
    backend: str | None,
) -> Table:
    """From (n, p), or from (n, p, m) with a name for each of the m `parts`."""
    names = variables.tolist() if backend in (None, "pandas") else list(map(as_text, variables))
    if values.ndim == 3:
        names = [f"{as_text(name)}:{part}" for name in names for part in parts]
    if backend not in (None, "pandas") and "unit" in names:
        raise ValueError("A variable called 'unit' would hide the units' names. Rename it.")
    return build_row_frame(
        dict(zip(names, values.reshape(len(units), -1).T, strict=True)), units, backend
    )


def by_cell(
    columns: dict[str, np.ndarray], units: np.ndarray, variables: np.ndarray, backend: str | None
) -> Table:
    """From columns (n, p)."""
    keys = {"unit": units.repeat(len(variables)), "variable": np.tile(variables, len(units))}
    frame = build_frame(keys | {name: own.ravel() for name, own in columns.items()}, backend)
    return frame.set_index(list(keys)) if backend in (None, "pandas") else frame
