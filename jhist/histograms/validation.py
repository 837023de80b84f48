"""The checks that every table of histograms passes once."""

from collections.abc import Callable

import jax
import numpy as np
from numpy.typing import ArrayLike

from jhist._device.memory import host_memory, require_memory
from jhist._device.primitives import Values, first_of, namespace
from jhist._device.programs import portable
from jhist._device.transfer import fetch, place, private_floats
from jhist._tables.checks import unmasked
from jhist._tables.frames import Name, Names, object_array

_BYTES_PER_BIN = 24  # its edge, its weight, and a copy of one while the table is built


def _numeric(name: str, values: ArrayLike) -> np.ndarray:
    try:
        array = np.asarray(unmasked(values))
    except ValueError as error:
        raise ValueError(
            f"{name} must be rectangular. For cells with different numbers of bins use "
            "Histograms.from_histograms or Histograms.from_bins."
        ) from error
    text = array.dtype == object and any(isinstance(value, str) for value in array.flat)
    if text or array.dtype.kind in "US":
        raise ValueError(f"{name} holds text, not numbers. Convert it to a numeric type.")
    return array if array.dtype in (np.float32, np.int32, np.int64) else np.asarray(array, float)


def as_numbers(name: str, values: ArrayLike) -> np.ndarray:
    """A private float64 copy on the host."""
    return np.array(_numeric(name, values), float)


def as_placed_numbers(name: str, values: ArrayLike) -> Values:
    """A private float64 copy, where kernels will read it."""
    if not isinstance(values, jax.Array):
        return private_floats(place(_numeric(name, values)))
    if not values.is_fully_addressable:
        raise ValueError(
            f"{name} spans several processes. Build a table of each process's own units, and "
            "fit jhist.ProcessRows(table)."
        )
    return private_floats(place(values))


def as_names(kind: str, names: Names | None, count: int) -> np.ndarray:
    if names is None:
        return np.arange(count)
    names = names.tolist() if hasattr(names, "tolist") else names
    array = object_array([names] if isinstance(names, str) else list(names))
    if len(array) != count:
        raise ValueError(f"Got {len(array)} names for {count} {kind}.")
    if kind == "variables" and len(set(array)) < count:
        raise ValueError(f"Variables need distinct names, got {list(array)}.")
    return array


def check_shapes(edges: Values, weights: Values) -> None:
    if weights.ndim != 3 or 0 in weights.shape:
        raise ValueError(
            f"weights must have shape (units, variables, bins), none of them 0, "
            f"got {weights.shape}."
        )
    n, p, s = weights.shape
    if edges.shape not in [(p, s + 1), (n, p, s + 1)]:
        raise ValueError(
            f"For weights of shape {weights.shape}, edges must have shape {(p, s + 1)} or "
            f"{(n, p, s + 1)}, got {edges.shape}."
        )


def check_size(n: int, p: int, s: int) -> None:
    what = f"A table of {n:,} units × {p:,} variables × {s:,} bins"
    size = _BYTES_PER_BIN * n * p * s
    require_memory(size, host_memory(), what, "Use fewer bins or fewer units.")


def cell_name(unit: Name, variable: Name) -> str:
    unit, variable = (
        name.item() if isinstance(name, np.generic) else name for name in (unit, variable)
    )
    return f"Unit {unit!r}, variable {variable!r}"


_CAUSES = (
    "an edge is NaN or infinite. Give open bins a bound",
    "a bin is reversed. Edges must not fall",
    "a weight is NaN (missing) or infinite",
    "a weight is negative",
)


@portable()
def _survey(edges: Values, weights: Values) -> tuple[Values, Values]:
    """The cells' totals, and the first cell (or -1) with each of `_CAUSES`, then with no mass."""
    xp, s = namespace(edges, weights), weights.shape[-1]
    counts = xp.einsum("nps->np", weights)
    first_cells = [
        first_of(~xp.isfinite(edges)) // (s + 1),
        first_of(edges[..., 1:] < edges[..., :-1]) // s,
        first_of(~xp.isfinite(counts)),
        first_of(weights < 0) // s,
        first_of(counts == 0),
    ]
    return counts, xp.stack(first_cells)


def units_to_keep(
    missing: np.ndarray, first: str, drop_empty: bool, keep_empty: bool
) -> np.ndarray | slice:
    """For a table with missing cells, of which `first` words one."""
    full = ~missing.any(axis=1)
    if drop_empty and keep_empty:
        raise ValueError("Pass drop_empty=True or keep_empty=True, not both.")
    if keep_empty and not missing.all():
        return slice(None)
    if drop_empty and full.any():
        return np.flatnonzero(full)
    remedy = "Pass drop_empty=True to leave out" if full.any() else "That is so for all"
    raise ValueError(
        f"{first}: the cell is missing or has no mass. {remedy} the {np.sum(~full):,} unit(s) "
        "with such a cell. keep_empty=True keeps them, with the variables that they have."
    )


def checked_counts(
    edges: Values, weights: Values, name: Callable[[int, int], str]
) -> tuple[Values, str | None]:
    """Each cell's total, and the name of the first that is empty. Other faults are refused.

    `name` words a (unit, variable) position.
    """
    counts, first_cells = _survey(edges, weights)
    *faulty, empty = fetch(first_cells).tolist()
    for cell, cause in zip(faulty, _CAUSES, strict=True):
        if cell >= 0:
            raise ValueError(f"{name(*divmod(cell, weights.shape[1]))}: {cause}.")
    return counts, name(*divmod(empty, weights.shape[1])) if empty >= 0 else None
