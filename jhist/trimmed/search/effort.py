"""How wide and how long the search goes.

Counts of operations set the budget, never the clock, so that a seed gives one result.
"""

from typing import NamedTuple

import numpy as np

from jhist._device.chunks import bucket, round_up
from jhist._device.devices import on_cpu
from jhist.trimmed.families import Family

STARTS_PER_JOB = 16
"""Starts whose densities on a sample fit a CPU's cache together."""

_ROW_COST = 20  # of ranking and trimming a row for one cluster, in multiplications
_SEARCH_BUDGET = 1e9  # multiplications of one start's step, times rounds
_GPU_ROUND_BUDGET = 2**29  # multiplications in one step that a GPU does in the time of none
_GPU_MOST_WIDTH = 256
_GPU_EXTRA = 2  # a GPU tries at least this many times a CPU's starts for a lone problem
# Rounds to go on for without any gain. Small data has many optima and cheap rounds.
_SMALL_DATA, _SMALL_DATA_PATIENCE, _PATIENCE, _LEAST_LONE_PATIENCE = 1000, 36, 9, 3
_SHORT_PATIENCE = 2  # where neighbouring cells help each other, or all rows decide afterwards
_PATIENCES_IN_BUDGET = 16
_LEAST_MOST_ROUNDS, _MOST_PATIENCES = 10, 8
_LATE_GAIN_ROUNDS = 2
_FIRST_GAIN_DISCOUNT = 0.5  # rounds; where patience is short, the first round's gain buys only one
_EASY_SHARE = 4  # a problem on which fresh starts agree gets this part of the patience
# A gain for each row kept that is worth searching on for: on a sample, smaller ones are its noise.
_NOTABLE_ON_SAMPLE, _NOTABLE_IN_GRID, _NOTABLE = 3e-4, 5e-5, 1e-7


MANY_CLUSTERS = 16
"""Rounds change one cluster at a time, so past this many they give way to swaps."""


class Effort(NamedTuple):
    """Starts for each cell in a round; rounds without a `notable` gain, and the most in all.

    A gain in round r is a sign of a rugged problem, and buys `_LATE_GAIN_ROUNDS` · r more, counted
    from round `settled_by`.
    """

    width: int
    patience: int
    easy_patience: int
    most_rounds: int
    notable: float
    settled_by: float

    def rounds(self, easy: np.ndarray, last_gain: np.ndarray) -> np.ndarray:
        """How many each cell is to play, as things stand."""
        patience = np.where(easy, self.easy_patience, self.patience)
        return patience + _LATE_GAIN_ROUNDS * np.maximum(last_gain - self.settled_by, 0)


def shared_slots(k: int, n: int) -> int:
    """Room for clusters. A small table takes longer to compile for than to fit, so shares more."""
    if n > _SMALL_DATA or k > MANY_CLUSTERS:
        return k
    return min(round_up(k, 2 if k <= MANY_CLUSTERS // 2 else 4), max(n, k))


def step_cost(n: int, p: int, k: int, family: Family) -> int:
    """About how many multiplications one start's step on n rows takes, less its constraint."""
    return k * n * (family.n_features(p) + _ROW_COST)


def effort_for(n: int, n_sample: int, p: int, k: int, family: Family, cells: int) -> Effort:
    """For a search of so many cells on a sample of the n rows."""
    cost = step_cost(n_sample, p, k, family)
    affordable = int(_SEARCH_BUDGET // (cost + k * family.constraint_cost(p)))
    alone = cells == 1 and n_sample == n
    patience = _SHORT_PATIENCE
    if alone:
        usual = _SMALL_DATA_PATIENCE if n < _SMALL_DATA else _PATIENCE
        patience = min(usual, max(affordable // _PATIENCES_IN_BUDGET, _LEAST_LONE_PATIENCE))
    lone = cells <= 2
    effort = Effort(
        width=STARTS_PER_JOB * (2 if cells == 1 else 1),
        patience=patience,
        easy_patience=max(patience // _EASY_SHARE, _SHORT_PATIENCE),
        most_rounds=int(np.clip(affordable, _LEAST_MOST_ROUNDS, _MOST_PATIENCES * patience)),
        notable=_NOTABLE if alone else _NOTABLE_IN_GRID if n_sample == n else _NOTABLE_ON_SAMPLE,
        settled_by=0 if alone else _FIRST_GAIN_DISCOUNT,
    )
    if k > MANY_CLUSTERS:
        effort = effort._replace(most_rounds=int(effort.most_rounds * (MANY_CLUSTERS / k) ** 3))
    return effort if on_cpu() else _widened(effort, cost * cells, lone)


def _widened(effort: Effort, cost: int, lone: bool) -> Effort:
    """Each round costs a GPU a fixed time, so it takes fewer and wider ones."""
    least = effort.width * (_GPU_EXTRA if lone else 1)
    width = int(np.clip(bucket(_GPU_ROUND_BUDGET // (2 * cost) + 1), least, _GPU_MOST_WIDTH))

    def fewer(rounds: int) -> int:
        return min(rounds, max(-(-rounds * _GPU_EXTRA * effort.width // width), _SHORT_PATIENCE))

    # A first round this wide is worth the first few of a CPU.
    return effort._replace(
        width=width,
        settled_by=1 if width > effort.width else effort.settled_by,
        patience=fewer(effort.patience),
        easy_patience=fewer(effort.easy_patience),
    )
