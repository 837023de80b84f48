"""Values of Python and NumPy as their parts: what options and the names of units can be."""

__lazy_modules__ = ["jhist._state.pandas_values"]

import datetime as dt
import sys
import uuid
import zoneinfo
from decimal import Decimal
from fractions import Fraction
from typing import Any

import narwhals as nw
import numpy as np

from jhist._state.form import Form
from jhist._state.pandas_values import PANDAS_FORMS
from jhist._tables.frames import backend_of, build_frame, object_array, open_frame


def _zone_parts(zone: dt.tzinfo) -> list[object]:
    """Its name, which pytz calls `zone`, or else its offset."""
    name = getattr(zone, "key", None) or getattr(zone, "zone", None)
    if (part := name or zone.utcoffset(None)) is None:
        raise TypeError(f"The time zone {zone!r} has no name to store. Use one from zoneinfo.")
    return [part]


def _generator(state: Any) -> np.random.BitGenerator:
    kinds = (
        np.random.PCG64,
        np.random.PCG64DXSM,
        np.random.MT19937,
        np.random.Philox,
        np.random.SFC64,
    )
    bits = {kind.__name__: kind for kind in kinds}[state["bit_generator"]]()
    bits.state = state
    return bits


def _random_state(state: dict[str, Any]) -> np.random.RandomState:
    rng = np.random.RandomState(_generator(state))
    rng.set_state(state)
    return rng


def _scalar_parts(value: np.generic) -> list[object]:
    return [value.dtype.str, (value.astype(np.int64) if value.dtype.kind in "mM" else value).item()]


def _clock(value: dt.datetime | dt.time) -> list[object]:
    return [value.replace(tzinfo=None).isoformat(), value.tzinfo, value.fold]


# Subclasses come before their bases. The keys are stored, and so never change.
FORMS = {
    "scalar": Form(np.generic, _scalar_parts, lambda dtype, item: np.array(item).astype(dtype)[()]),
    "objects": Form(
        np.ndarray,
        lambda array: [array.shape, array.ravel().tolist()],
        lambda shape, items: object_array(items).reshape(shape),
    ),
    "dtype": Form(np.dtype, lambda dtype: [dtype.str], np.dtype),
    "generator": Form(
        np.random.Generator,
        lambda rng: [rng.bit_generator.state],
        lambda state: np.random.Generator(_generator(state)),
    ),
    "random_state": Form(np.random.RandomState, lambda rng: [rng.get_state(False)], _random_state),
    "float": Form(float, lambda number: [repr(number)], float),
    "tuple": Form(tuple, iter, lambda *items: items),
    "set": Form(set, iter, lambda *items: {*items}),
    "frozenset": Form(frozenset, iter, lambda *items: frozenset(items)),
    "dict": Form(dict, lambda pairs: map(list, pairs.items()), lambda *pairs: dict(pairs)),
    "range": Form(range, lambda own: [own.start, own.stop, own.step], range),
    "bytes": Form(bytes, lambda own: [own.hex()], bytes.fromhex),
    "decimal": Form(Decimal, lambda own: [str(own)], Decimal),
    "fraction": Form(Fraction, Fraction.as_integer_ratio, Fraction),
    "uuid": Form(uuid.UUID, lambda own: [own.hex], uuid.UUID),
    "datetime": Form(
        dt.datetime,
        _clock,
        lambda text, zone, fold: dt.datetime.fromisoformat(text).replace(tzinfo=zone, fold=fold),
    ),
    "date": Form(dt.date, lambda day: [day.isoformat()], dt.date.fromisoformat),
    "time": Form(
        dt.time,
        _clock,
        lambda text, zone, fold: dt.time.fromisoformat(text).replace(tzinfo=zone, fold=fold),
    ),
    "timedelta": Form(dt.timedelta, lambda t: [t.days, t.seconds, t.microseconds], dt.timedelta),
    "zone": Form(
        dt.tzinfo,
        _zone_parts,
        lambda own: zoneinfo.ZoneInfo(own) if isinstance(own, str) else dt.timezone(own),
    ),
    "frame": Form(
        (),
        lambda table: [
            {c.name: c.to_numpy() for c in open_frame(table).iter_columns()},
            backend_of(table),
        ],
        build_frame,
    ),
}


def form_named(tag: str) -> Form:
    return FORMS[tag] if tag in FORMS else PANDAS_FORMS[tag]


def tag_of(value: object) -> str | None:
    """The key of its form, if it has one."""
    if np.ma.isMaskedArray(value):
        return None
    for forms in PANDAS_FORMS if "pandas" in sys.modules else {}, FORMS:
        for tag, form in forms.items():
            if isinstance(value, form.types):
                return tag
    return "frame" if _is_plain_frame(value) else None


def _is_plain_frame(value: object) -> bool:
    """Whether NumPy holds its columns as they are, as it does those of jhist's own frames."""
    frame = nw.from_native(value, pass_through=True)
    plain = nw.Int64, nw.Float64, nw.Boolean, nw.String
    return isinstance(frame, nw.DataFrame) and all(
        column.dtype in plain and not column.null_count() for column in frame.iter_columns()
    )
