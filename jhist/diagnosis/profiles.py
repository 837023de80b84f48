"""Each cluster's centre and spread in the data's own units, and what sets it apart."""

from typing import NamedTuple

import numpy as np

from jhist._device.transfer import fetch
from jhist._tables.frames import as_text
from jhist.geometry.shares import shares_of
from jhist.histograms import Histograms
from jhist.histograms.levels import Levels

_MOST_TRAITS = 3
# A trait is named from this many deviations of difference, and this share of the cluster's largest.
_LEAST_EFFECT, _LEAST_OF_LARGEST = 0.25, 0.5
_CLEAR_EFFECT = 2.0  # a larger effect than this raises that bar no further
_SPREAD_WORTH = 0.75  # twice the spread then counts as much as a shift of half a deviation
_ROUNDING = 1e-13  # of a centre; a spread or a difference this small is only rounding
_FAR_BEYOND = 2  # of its deviations, by which another cluster makes this one only fairly high
_TINY = 1e-300


class Profile(NamedTuple):
    """One variable in k clusters. For unordered categories, `centres` are their shares (k, m)."""

    name: str
    centres: np.ndarray
    spreads: np.ndarray
    levels: Levels | None = None

    @property
    def categorical(self) -> bool:
        return self.centres.ndim == 2

    def shown(self, cluster: int) -> str:
        centre, spread = self.centres[cluster], self.spreads[cluster]
        if self.levels and self.categorical:
            return f"{self.levels.names[centre.argmax()]} {centre.max():.0%}"
        if np.isnan(centre):
            return "missing"
        if self.levels:
            return f"about {self.levels.names[round(centre)]}"
        if np.isnan(spread):
            return _rounded(centre, spread)
        return f"{_rounded(centre, spread)} ± {_rounded(spread, spread)}"


def _rounded(value: float, spread: float) -> str:
    """To the second digit of the spread."""
    if not 1e-5 < spread < 1e12:
        return f"{value:.4g}"
    mark = "," if abs(value) >= 1e4 else ""  # not in years
    decimals = 1 - int(np.floor(np.log10(spread)))
    return f"{round(value, max(decimals, 0)) + 0.0:{mark}.{max(decimals, 0)}f}"


def variable_labels(names: np.ndarray) -> list[str]:
    """Variables that were given no names are x0, x1, ..."""
    return [as_text(name) if names.dtype == object else f"x{name}" for name in names.tolist()]


def of_columns(names: np.ndarray, centres: np.ndarray, spreads: np.ndarray) -> list[Profile]:
    spreads = np.where(spreads <= _ROUNDING * abs(centres), 0, spreads)
    largest = np.fmax.reduce(abs(centres))
    centres = np.where((spreads == 0) & (abs(centres) <= _ROUNDING * largest), 0, centres)
    return list(map(Profile, variable_labels(names), centres.T, spreads.T))


def of_barycentres(centres: Histograms) -> list[Profile]:
    plain = of_columns(centres.variables, centres.mean(), centres.std())
    profiles = [
        own._replace(levels=levels) for own, levels in zip(plain, centres.kinds, strict=True)
    ]
    for j in np.flatnonzero(centres.category_counts).tolist():
        shares = np.asarray(fetch(shares_of(centres, j)))
        profiles[j] = profiles[j]._replace(
            centres=shares, spreads=np.sqrt(abs(shares * (1 - shares)))
        )
    return profiles


class Trait(NamedTuple):
    effect: float
    words: str


def _traits(profile: Profile, sizes: np.ndarray) -> list[Trait]:
    """Each cluster's largest difference in one variable from the other clusters together."""
    centres = profile.centres.reshape(len(sizes), -1)
    variances = np.nan_to_num(profile.spreads.reshape(centres.shape)) ** 2
    others = (1 - np.eye(len(sizes))) * sizes * ~np.isnan(centres[:, 0])
    others /= others.sum(axis=1, keepdims=True).clip(_TINY)
    offsets = np.nan_to_num(centres - np.nan_to_num(centres)[sizes.argmax()])
    offsets[abs(offsets) <= _ROUNDING * abs(centres)] = 0
    theirs, within = others @ offsets, others @ variances
    total = within + (others @ offsets**2 - theirs**2).clip(0)
    shifts = (offsets - theirs) * ~np.isnan(centres) / np.sqrt((variances + total) / 2 + _TINY)
    if profile.levels and profile.categorical:
        names = [f"more {profile.name} = {profile.levels.names[i]}" for i in shifts.argmax(axis=1)]
        return list(map(Trait, shifts.max(axis=1), names))
    known = (variances > 0) & (within > 0)
    widths = _SPREAD_WORTH * np.log(np.where(known, variances / within.clip(_TINY), 1)) / 2
    traits = []
    for own, shift, width in zip(offsets[:, 0], shifts[:, 0], widths[:, 0], strict=True):
        # A shift is the easier to picture, unless it is slight.
        if abs(shift) < min(abs(width), 1):
            words = f"{'widely' if width > 0 else 'narrowly'} spread"
            traits.append(Trait(abs(width), f"{words} {profile.name}"))
            continue
        beyond = np.sign(shift) * (offsets[:, 0] - own) > _FAR_BEYOND * np.sqrt(variances[:, 0])
        words = "fairly " * bool(beyond.any()) + ("high" if shift > 0 else "low")
        traits.append(Trait(abs(shift), f"{words} {profile.name}"))
    return traits


def distinctions(profiles: list[Profile], sizes: np.ndarray) -> tuple[list[str], np.ndarray]:
    """What sets each cluster apart, in words, and the variables in order of how much they do."""
    if len(sizes) == 1 or not profiles:
        return [""] * len(sizes), np.arange(len(profiles))
    traits = [_traits(profile, sizes) for profile in profiles]
    effects, words = np.array([[trait.effect for trait in own] for own in traits]), []
    for cluster, own in enumerate(effects.T):
        least = max(_LEAST_EFFECT, _LEAST_OF_LARGEST * min(own.max(), _CLEAR_EFFECT))
        named = [j for j in np.argsort(-own, kind="stable")[:_MOST_TRAITS] if own[j] >= least]
        words.append(
            ", ".join(traits[j][cluster].words for j in named) or "lies between the others"
        )
    return words, np.argsort(-effects @ sizes, kind="stable")
