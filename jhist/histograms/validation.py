"""The checks that every table of histograms passes once."""

from collections.abc import Callable
from typing import Any

import numpy as np

from jhist._runtime.devices import host_memory, require_memory
from jhist._runtime.frames import object_array


def as_numbers(name: str, values: Any) -> np.ndarray:
    """A private float64 copy."""
    try:
        array = np.asarray(values)
    except ValueError as error:
        raise ValueError(
            f"{name} must be rectangular. For cells with different numbers of bins use "
            "Histograms.from_histograms or Histograms.from_bins."
        ) from error
    text = array.dtype == object and any(isinstance(value, str) for value in array.flat)
    if text or array.dtype.kind in "US":
        raise ValueError(f"{name} holds text, not numbers. Convert it to a numeric type.")
    return np.array(array, dtype=np.float64, order="C")


def as_names(kind: str, names: Any, count: int) -> np.ndarray:
    if names is None:
        return np.arange(count)
    names = names.tolist() if hasattr(names, "tolist") else names
    array = object_array([names] if isinstance(names, str) else list(names))
    if len(array) != count:
        raise ValueError(f"Got {len(array)} names for {count} {kind}.")
    if kind == "variables" and len(set(array)) < count:
        raise ValueError(f"Variables need distinct names, got {list(array)}.")
    return array


def check_shapes(edges: np.ndarray, weights: np.ndarray) -> None:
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
    require_memory(24 * n * p * s, host_memory(), what, "Use fewer bins or fewer units.")


def cell_name(unit: Any, variable: Any) -> str:
    unit, variable = (
        name.item() if isinstance(name, np.generic) else name for name in (unit, variable)
    )
    return f"Unit {unit!r}, variable {variable!r}"


def check_values(
    edges: np.ndarray, weights: np.ndarray, totals: np.ndarray, name: Callable[[int, int], str]
) -> None:
    """Refuse the first faulty cell. `name` words a (unit, variable) position."""

    def refuse(faulty: Any, cause: str) -> None:
        if faulty.any():
            unit, variable = np.argwhere(np.broadcast_to(faulty, totals.shape))[0]
            raise ValueError(f"{name(unit, variable)}: {cause}.")

    refuse(~np.isfinite(edges).all(-1), "an edge is NaN or infinite. Give open bins a bound")
    refuse((edges[..., 1:] < edges[..., :-1]).any(-1), "a bin is reversed. Edges must not fall")
    refuse(~np.isfinite(totals), "a weight is NaN (missing) or infinite")
    if weights.min() < 0:
        refuse((weights < 0).any(-1), "a weight is negative")
