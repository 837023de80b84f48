"""From the keys that users index a table with to positions."""

from typing import Any

import numpy as np

from jhist._tables.frames import Name, find_name, in_order_of, object_array


def positions(key: Any, names: np.ndarray, kind: str) -> slice | np.ndarray:
    """A slice as it is; a mask, whole numbers or names as positions."""
    if isinstance(key, slice):
        return key
    array = object_array(key) if _holds_tuples(key) else np.atleast_1d(np.asarray(key))
    if array.dtype == bool:
        if array.shape != names.shape:
            raise IndexError(f"The mask has shape {array.shape}, for {len(names)} {kind}s.")
        return np.flatnonzero(np.asarray(in_order_of(names, key)))
    if array.dtype.kind in "iu" or not array.size:
        return array.astype(int, copy=False)
    return look_up(array.tolist(), names, kind)


def namesakes(first: np.ndarray, second: np.ndarray) -> tuple[np.ndarray, list[np.ndarray]]:
    """The units of two tables, the first's first, and the row of each in either, or -1."""
    places = []
    for names in (first.tolist(), second.tolist()):
        places.append({name: row for row, name in enumerate(names)})
        if len(places[-1]) < len(names):
            twice = next(name for row, name in enumerate(names) if places[-1][name] != row)
            raise ValueError(f"Units are matched by name, but a table has {twice!r} twice.")
    every = list(places[0] | places[1])
    rows = [np.array([own.get(name, -1) for name in every]) for own in places]
    named = object in (first.dtype, second.dtype)
    return object_array(every) if named else np.array(every), rows


def _holds_tuples(key: object) -> bool:
    return isinstance(key, list) and bool(key) and isinstance(key[0], tuple)


def look_up(wanted: Name, names: np.ndarray, kind: str) -> np.ndarray:
    """The positions of one name or of several."""
    if isinstance(wanted, str | bytes | tuple) or not np.iterable(wanted):
        wanted = [wanted]
    places: dict[Name, list[int]] = {}
    for index, name in enumerate(names.tolist()):
        places.setdefault(name, []).append(index)
    found = (name if name in places else find_name(name, list(places), kind) for name in wanted)
    return np.array([index for name in found for index in places[name]], dtype=int)
