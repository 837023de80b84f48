"""Opening the pickles that 0.1.0 wrote, with only the classes that they need."""

import os
import pickle
import zoneinfo
from collections.abc import Iterable
from typing import Any, BinaryIO

from jhist.storage.format_0 import CLASSES

# What arrays, random generators, and the names of units and variables are rebuilt from.
_OTHER_LIBRARIES = {
    "builtins": {"range", "set", "frozenset", "bytearray", "slice"},
    "_codecs": {"encode"},
    "datetime": {"date", "datetime", "time", "timedelta", "timezone"},
    "decimal": {"Decimal"},
    "uuid": {"UUID"},
    "numpy": {"dtype", "ndarray", "float64"},
    "numpy._core.multiarray": {"_reconstruct", "scalar"},
    "numpy._core.numeric": {"_frombuffer"},
    "numpy.random._pickle": {"__bit_generator_ctor", "__generator_ctor", "__randomstate_ctor"},
    "numpy.random._mt19937": {"MT19937"},
    "numpy.random._pcg64": {"PCG64", "PCG64DXSM"},
    "numpy.random._philox": {"Philox"},
    "numpy.random._sfc64": {"SFC64"},
    "numpy.random.bit_generator": {"SeedSequence", "__pyx_unpickle_SeedSequence"},
    "jax._src.array": {"_reconstruct_array"},
    "pandas": {"Interval", "Period"},
    "pandas._libs.interval": {"Interval"},
    # The frequencies that a period can have.
    "pandas._libs.tslibs.offsets": {"YearEnd", "QuarterEnd", "MonthEnd", "Week", "BusinessDay"}
    | {"Day", "Hour", "Minute", "Second", "Milli", "Micro", "Nano"},
    "pandas._libs.tslibs.timedeltas": {"_timedelta_unpickle"},
    "pandas._libs.tslibs.timestamps": {"_unpickle_timestamp"},
    "zoneinfo": {"ZoneInfo"},
}


def _time_zone_maker(owner: object, name: str) -> object:
    """Stands in for `getattr`, which only a time zone's pickle may call."""
    if owner is not zoneinfo.ZoneInfo or name != "_unpickle":
        raise pickle.UnpicklingError(f"it asks for the attribute {name!r} of {owner!r}")
    return getattr(owner, name)


class _Refused(ValueError):
    """The file names something that is not admitted."""


class _Unpickler(pickle.Unpickler):
    def __init__(self, file: BinaryIO, trusted: list[str]) -> None:
        super().__init__(file)
        self._trusted = trusted

    def find_class(self, module: str, name: str) -> Any:
        path = f"{module}.{name}"
        if path in CLASSES:
            return CLASSES[path]
        if path == "builtins.getattr":
            return _time_zone_maker
        trusted = any(f"{path}.".startswith(f"{prefix}.") for prefix in self._trusted)
        if trusted or name in _OTHER_LIBRARIES.get(module, ()):
            return super().find_class(module, name)
        if module.partition(".")[0] == "jhist":
            raise _Refused(
                f"The file holds {path}, which jhist 0.1.0 did not store. If a later release "
                "pickled it, open it with pickle.load."
            )
        raise _Refused(
            f"The file needs {path}, which is no part of a jhist result. If that is your own "
            f"measure or option and you trust the file, pass trusted=[{path!r}]."
        )


def load(path: str | os.PathLike[str], *, trusted: Iterable[str] = ()) -> Any:
    """Open a table, fit, tree, grid or embedding that jhist 0.1.0 pickled.

    The result is today's object, and predicts as the stored one did. Unlike `pickle.load`, this
    admits only jhist's classes and those that arrays and names are made of.

    Parameters
    ----------
    path : the file
    trusted : dotted names, optional
        Further classes, functions or whole packages to admit, such as "my_module.my_measure", or
        "pandas" for an option that was given as a series. The file can run any of them.
    """
    with open(path, "rb") as file:
        try:
            return _Unpickler(file, [trusted] if isinstance(trusted, str) else [*trusted]).load()
        except _Refused as refusal:
            raise ValueError(*refusal.args) from None
        except (pickle.UnpicklingError, EOFError, LookupError, TypeError, ValueError) as error:
            raise ValueError(
                f"{path} is damaged, or is not a pickle of jhist 0.1.0: {error}."
            ) from error
