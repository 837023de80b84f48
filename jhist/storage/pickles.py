"""Opening pickles, with only the classes that jhist's own need."""

__lazy_modules__ = ["jhist.storage.format_0"]  # it imports every estimator

import pickle
import zoneinfo
from typing import Any, BinaryIO

from jhist.storage.format_0 import CLASSES

# What later results, arrays, random generators and names are rebuilt from.
_ADMITTED = {
    "jhist._state.codec": {"restore"},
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


class Untrusted(ValueError):
    """The file names something that is not admitted."""


def check_trusted(path: str, trusted: list[str]) -> None:
    if not any(f"{path}.".startswith(f"{prefix}.") for prefix in trusted):
        raise Untrusted(
            f"The file needs {path}, which is no part of a jhist result. If that is your own "
            f"measure or option and you trust the file, pass trusted=[{path!r}]."
        )


class _Unpickler(pickle.Unpickler):
    def __init__(self, file: BinaryIO, trusted: list[str]) -> None:
        super().__init__(file)
        self._trusted = trusted

    def find_class(self, module: str, name: str) -> Any:
        path = f"{module}.{name}"
        if not all(part.isidentifier() for part in path.split(".")):
            # As in any text file that begins with "c".
            raise pickle.UnpicklingError("it is no pickle")
        if path in CLASSES:
            return CLASSES[path]
        if path == "builtins.getattr":
            return _time_zone_maker
        if name not in _ADMITTED.get(module, ()):
            check_trusted(path, self._trusted)
        return super().find_class(module, name)


def load_pickle(file: BinaryIO, trusted: list[str]) -> Any:
    try:
        return _Unpickler(file, trusted).load()
    except pickle.UnpicklingError as error:
        raise ValueError(error) from error
