"""Between a result and its state: a document that JSON can hold, and the arrays that it numbers.

In a document, text, numbers and lists stand for themselves. Any other value is a dict:

| keys                    | value                                                    |
|-------------------------|----------------------------------------------------------|
| `array`                 | that one of the arrays                                   |
| `form`, `parts`         | as `values` builds it                                    |
| `class`, `fields`, `id` | one of `classes`, or an instance of the user's subclass  |
| `same`                  | the object that had this `id`                            |
| `foreign`               | that one of the objects that jhist has no form for       |
"""

import functools
import math
import pkgutil
from collections.abc import Callable
from typing import Any, NamedTuple, Self

import jax
import numpy as np

from jhist._device.transfer import fetch_owned
from jhist._state import classes, values
from jhist._version import __version__

type Node = Any
"""What JSON holds."""
_AS_THEY_ARE = {str, int, bool, type(None)}


class State(NamedTuple):
    document: dict[str, Node]
    arrays: list[np.ndarray]
    foreign: list[object]


class LaterFormat(ValueError):
    """A later release stored it."""


class Storable:
    """Pickles as its state, which names no module and so outlives any move of the code."""

    def __reduce__(self) -> tuple[object, ...]:
        return as_pickle(self)

    def __copy__(self) -> Self:
        new = object.__new__(type(self))
        vars(new).update(vars(self))
        return new


def as_pickle(result: object) -> tuple[object, ...]:
    """The `__reduce__` of a class that cannot inherit `Storable`."""
    return restore, tuple(encode(result))


def _fields(value: Any) -> dict[str, object]:
    if hasattr(type(value), "to_fields"):
        return value.to_fields()
    if isinstance(value, tuple):
        return value._asdict()  # type: ignore[attr-defined]
    return {
        name: own
        for name, own in vars(value).items()
        if not isinstance(getattr(type(value), name, None), functools.cached_property)
    }


def _built(kind: Any, fields: dict[str, object]) -> object:
    if hasattr(kind, "from_fields"):
        return kind.from_fields(fields)
    if issubclass(kind, tuple):
        return kind(**fields)
    new = object.__new__(kind)
    vars(new).update(fields)
    return new


class _Encoder:
    def __init__(self, substitute: Callable[[object], object]) -> None:
        self.arrays: list[np.ndarray] = []
        self.foreign: list[object] = []
        self._substitute = substitute
        # It holds the objects too, so that no other takes the id of one.
        self._seen: dict[int, tuple[object, Node]] = {}

    def node(self, value: Any) -> Node:
        if type(value) in _AS_THEY_ARE or (type(value) is float and math.isfinite(value)):
            return value
        if type(value) is list:
            plain = set(map(type, value)) <= _AS_THEY_ARE
            return value.copy() if plain else list(map(self.node, value))
        if id(value) in self._seen:
            return self._seen[id(value)][1]
        if isinstance(value, Storable) or classes.name_of(type(value)):
            return self._object(value)
        is_array = isinstance(value, jax.Array | np.ndarray) and not np.ma.isMaskedArray(value)
        if is_array and value.dtype != object:
            self.arrays.append(fetch_owned(value) if isinstance(value, jax.Array) else value)
            self._seen[id(value)] = value, {"array": len(self.arrays) - 1}
            return self.node(value)
        if isinstance(value, type) and issubclass(value, np.number):
            value = np.dtype(value)
        if tag := values.tag_of(value):
            return {"form": tag, "parts": self.node([*values.form_named(tag).parts(value)])}
        self.foreign.append(value)
        return {"foreign": len(self.foreign) - 1}

    def _object(self, given: object) -> Node:
        value = self._substitute(given)
        fields = {name: self.node(own) for name, own in _fields(value).items()}
        kind, number = classes.name_of(type(value)) or self.node(type(value)), len(self._seen)
        self._seen[id(given)] = given, {"same": number}
        return {"class": kind, "id": number, "fields": fields}


def encode(result: object, substitute: Callable[[object], object] = lambda own: own) -> State:
    """`substitute` may put another object in the place of each of jhist's."""
    encoder = _Encoder(substitute)
    document = {"format": classes.FORMAT, "jhist": __version__, "result": encoder.node(result)}
    return State(document, encoder.arrays, encoder.foreign)


def check_format(document: dict[str, Node]) -> None:
    if document["format"] > classes.FORMAT:
        raise LaterFormat(
            f"This was stored by jhist {document['jhist']}, in format {document['format']}. jhist "
            f"{__version__} reads formats up to {classes.FORMAT}: upgrade it."
        )


def restore(document: dict[str, Node], arrays: list[np.ndarray], foreign: list[object]) -> Any:
    """Pickles call this by its module and name, so it stays here."""
    check_format(document)
    objects: dict[int, object] = {}

    def value(node: Node) -> Any:
        match node:
            case list():
                return node.copy() if set(map(type, node)) <= _AS_THEY_ARE else [*map(value, node)]
            case {"array": number}:
                return arrays[number]
            case {"form": tag, "parts": parts}:
                return values.form_named(tag).built(*value(parts))
            case {"class": name, "id": number, "fields": fields}:
                own = isinstance(name, str)
                kind = pkgutil.resolve_name(classes.PATHS[name]) if own else _subclass(value(name))
                objects[number] = _built(kind, {key: value(part) for key, part in fields.items()})
                return objects[number]
            case {"same": number}:
                return objects[number]
            case {"foreign": number}:
                return foreign[number]
        return node

    return value(document["result"])


def _subclass(kind: object) -> type:
    if not (isinstance(kind, type) and issubclass(kind, Storable)):
        raise TypeError(f"{kind!r} is no subclass of one of jhist's classes")
    return kind
