"""Rows that are spread over several processes."""

from dataclasses import dataclass

import jax
import numpy as np

from jhist._device.sharding import gather, local_part
from jhist._tables.checks import Seed, random_generator
from jhist._tables.frames import Table
from jhist.histograms import Histograms


@dataclass(frozen=True)
class ProcessRows:
    """Marks a table as this process's share of the rows of all JAX processes.

    Every process passes its own to the `fit` of a `TClust` or a `TrimmedKMeans`. All get the same
    clusters, and each gets the labels of its own rows. In a lone process it changes nothing.

    Attributes
    ----------
    table : Histograms or table
        This process's rows.

    Examples
    --------
    >>> x, _ = jhist.datasets.tclust_example(2, 250, random_state=0)
    >>> jhist.TClust(3, random_state=0).fit(jhist.ProcessRows(x)).labels_.shape
    (250,)
    """

    table: Histograms | Table


def own_rows(data: ProcessRows | Histograms | Table) -> tuple[Histograms | Table, bool]:
    """This process's rows, and whether other processes hold more."""
    if isinstance(data, ProcessRows):
        return data.table, jax.process_count() > 1
    if not isinstance(data, jax.Array) or data.is_fully_addressable:
        return data, False
    if data.is_fully_replicated:
        return local_part(data), False
    if data.sharding.shard_shape(data.shape)[1:] != data.shape[1:]:
        raise ValueError("An array that spans processes must be sharded by rows only.")
    return local_part(data, without_copies=True), True


def common_generator(random_state: Seed, shared: bool) -> np.random.Generator:
    """Processes that fit together must propose the same starts: all take the first one's seed."""
    seed = np.array(random_generator(random_state).integers(2**63))
    return np.random.default_rng(gather(seed, shared)[0])


def common_median(values: np.ndarray, shared: bool) -> np.ndarray:
    """The median of every process's values."""
    return np.median(gather(values, shared), axis=0) if shared else values
