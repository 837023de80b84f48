"""Units by group, as one array on the device, and sums over the groups."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jhist._device.chunks import evenly_spaced, pad_rows, portable_length, take_rows
from jhist._device.primitives import (
    Values,
    argsort,
    namespace,
    padded_span,
    sum_by_group,
    sum_by_run,
)
from jhist._device.programs import portable
from jhist._device.transfer import fetch


class Groups(NamedTuple):
    """`members` lists the units of the first group, then the second's, and so on.

    Any entries past the last group are padding: units too, so that they are safe to index with.
    """

    members: Values
    sizes: np.ndarray

    @property
    def ends(self) -> np.ndarray:
        return np.cumsum(self.sizes)

    def split(self) -> list[np.ndarray]:
        """Each group's units, on the host."""
        return np.split(np.asarray(fetch(self.members)), self.ends)[:-1]

    def sample(self, most: int) -> "Groups":
        """Up to `most` evenly spaced units of each group."""
        starts = self.ends - self.sizes
        places = [
            start + evenly_spaced(size, most)
            for start, size in zip(starts, self.sizes, strict=True)
        ]
        chosen = np.concatenate(places)
        members = take_rows(self.members, chosen, portable_length(len(chosen)))
        return Groups(members, np.minimum(self.sizes, most))


def single_group(n: int) -> Groups:
    return Groups(np.arange(n, dtype=np.int32), np.array([n]))


def listed_groups(groups: Sequence[np.ndarray]) -> Groups:
    return Groups(np.concatenate(groups), np.array([len(members) for members in groups]))


def groups_of(labels: Values, k: int) -> Groups:
    """The units under each label from 0 to k - 1, without the trimmed (-1)."""
    padded = pad_rows(labels, portable_length(len(labels)), fill=-1)
    members, sizes = _by_label(padded, len(labels), k)
    return Groups(members, np.asarray(fetch(sizes)))


@portable("k")
def _by_label(labels: Values, n: int, k: int) -> tuple[Values, Values]:
    xp = namespace(labels)
    last_if_trimmed = xp.where(labels < 0, k, labels)
    members = xp.minimum(argsort(last_if_trimmed), n - 1).astype(np.int32)
    return members, sum_by_group(None, last_if_trimmed, k + 1)[:k]


def group_numbers(sizes: Values, length: int) -> tuple[Values, Values]:
    """In a kernel, the group of each of `length` members, and which members are not padding."""
    xp = namespace(sizes)
    ends = xp.cumsum(sizes)
    places, real = padded_span(0, ends[-1], length)
    return xp.searchsorted(ends, places, side="right"), real


def weighted_sums(groups: Groups, weights: Values | None, values: Values) -> Values:
    """In a kernel, each group's sums of its members' `values` (members, d).

    `weights` are by unit, or by unit and column.
    """
    numbers, real = group_numbers(groups.sizes, len(groups.members))
    own = real[:, None]
    if weights is not None:
        own = own * weights[groups.members].reshape(len(real), -1)
    return sum_by_run(own * values, numbers, len(groups.sizes))


def group_weights(groups: Groups, weights: Values | None) -> np.ndarray:
    if weights is None:
        return groups.sizes.astype(float)
    return np.asarray(fetch(_group_weights(groups, weights))).reshape(-1, *weights.shape[1:])


@portable()
def _group_weights(groups: Groups, weights: Values) -> Values:
    return weighted_sums(groups, weights, namespace(weights).ones((1, 1)))


@portable()
def group_moments(groups: Groups, weights: Values | None, x: Values) -> tuple[Values, Values]:
    """Each group's mean of the rows `x`, and its weighted sums of squares about that, (k, d)."""
    xp, rows = namespace(x), x[groups.members]
    numbers = group_numbers(groups.sizes, len(rows))[0]
    totals = weighted_sums(groups, weights, xp.ones((1, 1)))
    # Offsets from one of its rows make a group's constant column exactly constant.
    pivots = rows[xp.cumsum(groups.sizes) - 1]
    offsets = rows - pivots[numbers]
    shifts = weighted_sums(groups, weights, offsets) / xp.where(totals > 0, totals, 1)
    squares = weighted_sums(groups, weights, (offsets - shifts[numbers]) ** 2)
    return pivots + shifts, squares
