"""pandas's values as their parts: the names of units, an index, and frames of results."""

import numpy as np
import pandas as pd

from jhist._state.form import Form


def _column(values: pd.Index | pd.Series) -> object:
    return values.to_numpy() if isinstance(values.dtype, np.dtype) else values.array


def _index(values: np.ndarray, name: object, frequency: str | None) -> pd.Index:
    if frequency and values.dtype.kind == "M":
        return pd.DatetimeIndex(values, freq=frequency, name=name)
    return pd.Index(values, values.dtype, name=name, tupleize_cols=False)


def _in_zone(utc: np.datetime64 | pd.DatetimeIndex, zone: object) -> object:
    times = pd.Timestamp(utc) if isinstance(utc, np.datetime64) else pd.DatetimeIndex(utc).array
    return times.tz_localize("UTC").tz_convert(zone) if zone else times


# Subclasses come before their bases. The keys are stored, and so never change.
PANDAS_FORMS = {
    "NA": Form(type(pd.NA), lambda _: [], lambda: pd.NA),
    "NaT": Form(type(pd.NaT), lambda _: [], lambda: pd.NaT),
    "Timestamp": Form(pd.Timestamp, lambda time: [time.asm8, time.tz], _in_zone),
    "Timedelta": Form(pd.Timedelta, lambda span: [span.asm8], pd.Timedelta),
    "Period": Form(
        pd.Period,
        lambda period: [period.ordinal, period.freqstr],
        lambda ordinal, frequency: pd.Period(ordinal=ordinal, freq=frequency),
    ),
    "Interval": Form(pd.Interval, lambda own: [own.left, own.right, own.closed], pd.Interval),
    "RangeIndex": Form(
        pd.RangeIndex,
        lambda index: [range(index.start, index.stop, index.step), index.name],
        pd.RangeIndex.from_range,
    ),
    "MultiIndex": Form(
        pd.MultiIndex,
        lambda index: [[*index.levels], [*index.codes], [*index.names]],
        lambda levels, codes, names: pd.MultiIndex(levels, codes, names=names),
    ),
    "Index": Form(
        pd.Index,
        lambda index: [_column(index), index.name, getattr(index, "freqstr", None)],
        _index,
    ),
    "Categorical": Form(
        pd.Categorical,
        lambda own: [own.codes, own.categories, own.ordered],
        pd.Categorical.from_codes,
    ),
    "DatetimeArray": Form(
        pd.arrays.DatetimeArray,
        lambda times: [times.to_numpy(f"datetime64[{times.unit}]"), times.tz],
        _in_zone,
    ),
    "ExtensionArray": Form(
        pd.api.extensions.ExtensionArray, lambda own: [own.tolist(), str(own.dtype)], pd.array
    ),
    "Series": Form(
        pd.Series,
        lambda series: [_column(series), series.index, series.name],
        lambda values, index, name: pd.Series(values, index, name=name),
    ),
    "DataFrame": Form(
        pd.DataFrame,
        lambda frame: [[_column(own) for _, own in frame.items()], frame.index, frame.columns],
        lambda values, index, names: pd.DataFrame(dict(enumerate(values)), index).set_axis(
            names, axis=1
        ),
    ),
}
