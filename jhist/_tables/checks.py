"""Checks on options, with messages that name the option."""

__lazy_modules__ = ["pandas"]

import math
from collections.abc import Collection
from numbers import Integral, Real
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

type Seed = int | np.random.Generator | np.random.RandomState | None


def check_count(name: str, value: object, least: int = 1, most: float = math.inf) -> int:
    if (
        not isinstance(value, Integral)
        or isinstance(value, bool)
        or not least <= int(value) <= most
    ):
        limits = f"of at least {least}" if most == math.inf else f"from {least} to {most:,}"
        raise ValueError(f"{name} must be a whole number {limits}, got {value!r}.")
    return int(value)


def check_number(name: str, value: object, least: float, most: float = math.inf) -> float:
    if not isinstance(value, Real) or not least <= float(value) <= most:
        limits = f"of at least {least}" if most == math.inf else f"from {least} to {most}"
        raise ValueError(f"{name} must be a number {limits}, got {value!r}.")
    return float(value)


def check_choice(name: str, value: object, choices: Collection[str]) -> str:
    """Return the choice that `value` spells, in any letter case and with any separator."""
    spelled = "_".join(str(value).casefold().replace("-", " ").split())
    if spelled not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, got {value!r}.")
    return spelled


def check_flag(name: str, value: object) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise ValueError(f"{name} must be True or False, got {value!r}.")
    return bool(value)


def is_auto(name: str, value: object) -> bool:
    """For an option that is numbers or "auto"."""
    return isinstance(value, str) and bool(check_choice(name, value, ["auto"]))


def distinct_values(name: str, values: ArrayLike) -> list[float]:
    listed = np.atleast_1d(values).tolist()
    if not listed or np.ndim(listed) > 1 or len(set(listed)) < len(listed):
        raise ValueError(f"{name} must list one or more distinct values, got {values!r}.")
    return listed


def unmasked(values: Any) -> Any:
    """With NaN for masked values and NaT. What holds neither stays as it is."""
    if isinstance(values, list | tuple) and any(map(_may_be_masked, values)):
        return [unmasked(part) for part in values]
    if np.ma.is_masked(values) and values.dtype.kind not in "US":
        return np.where(values.mask, np.nan, unmasked(values.data))
    if isinstance(values, np.ndarray | np.generic) and values.dtype.kind in "mM":
        return np.where(np.isnat(np.asarray(values)), np.nan, values.astype(float))
    if isinstance(values, np.ndarray) and values.dtype == object:
        return np.where(pd.isna(values), np.nan, values)
    return values


def _may_be_masked(part: object) -> bool:
    return isinstance(part, list | tuple | np.ndarray | np.datetime64 | np.timedelta64)


def check_weights(name: str, values: ArrayLike | None, length: int) -> np.ndarray:
    """Return `length` finite, non-negative weights, all 1 by default."""
    if values is None:
        return np.ones(length)
    weights = np.array(unmasked(values), dtype=float)
    if weights.shape != (length,):
        raise ValueError(f"{name} must hold {length} numbers, got shape {weights.shape}.")
    bad = np.flatnonzero(~(np.isfinite(weights) & (weights >= 0)))
    if len(bad):
        raise ValueError(
            f"{name} must be finite and not negative, but entry {bad[0]} is {weights[bad[0]]}."
        )
    if not weights.any():
        raise ValueError(f"{name} is zero everywhere: at least one weight must be positive.")
    return weights


def check_finite(name: str, values: object, shape: tuple[int, ...]) -> np.ndarray:
    array = np.array(unmasked(values), dtype=float)
    if array.shape != shape or not np.isfinite(array).all():
        raise ValueError(
            f"{name} must be finite numbers of shape {shape}, got shape {array.shape}."
        )
    return array


def random_generator(random_state: Seed) -> np.random.Generator:
    """Accept what scikit-learn accepts as `random_state`, and NumPy generators."""
    if random_state is None or isinstance(random_state, np.random.RandomState):
        random_state = (random_state or np.random).randint(2**31 - 1)
    return np.random.default_rng(random_state)
