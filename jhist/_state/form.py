"""How one kind of value is stored."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple


class Form(NamedTuple):
    """Values of some `types` come apart into simpler ones, from which they are `built` again."""

    types: type | tuple[type, ...]
    parts: Callable[[Any], Iterable[object]]
    built: Callable[..., object]
