"""Spreading kernels and arrays over several devices and processes."""

from collections.abc import Callable

import jax
import numpy as np
from jax.experimental.multihost_utils import process_allgather
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from jhist._device.devices import current_mesh, home_device
from jhist._device.precision import float64
from jhist._device.primitives import Values
from jhist._device.transfer import fetch, upload


def spread[R](
    kernel: Callable[..., R], mesh: Mesh, inputs: object, outputs: object
) -> Callable[..., R]:
    """Split a kernel over the mesh by the given trees of partition specs."""
    if mesh.size == 1:
        return kernel
    return jax.shard_map(kernel, mesh=mesh, in_specs=inputs, out_specs=outputs, check_vma=False)


def on_every_device[Tree](tree: Tree, mesh: Mesh) -> Tree:
    """Inside a kernel, give each device the whole of its results."""
    if mesh.size == 1:
        return tree
    return jax.lax.with_sharding_constraint(tree, NamedSharding(mesh, PartitionSpec()))


def from_parts(parts: list[Values], spec: PartitionSpec) -> jax.Array:
    """One array over the mesh, from the part that each of this process's devices is to hold."""
    mesh = current_mesh()
    sizes = [mesh.size if axis else 1 for axis in spec] + [1] * (parts[0].ndim - len(spec))
    shape = tuple(length * count for length, count in zip(parts[0].shape, sizes, strict=True))
    with float64():
        placed = [jax.device_put(*pair) for pair in zip(parts, mesh.local_devices, strict=True)]
        return jax.make_array_from_single_device_arrays(shape, NamedSharding(mesh, spec), placed)


def replicate[Tree](tree: Tree) -> Tree:
    """Put arrays on every device in use, for kernels that are spread over them."""
    mesh = current_mesh()
    if mesh.size == 1:
        return upload(tree)
    copies = len(mesh.local_devices)
    return jax.tree.map(lambda a: from_parts([a] * copies, PartitionSpec()), upload(tree))


def local_part(array: jax.Array, without_copies: bool = False) -> jax.Array:
    """On the home device, the rows of a sharded array that this process holds.

    `without_copies` leaves out those that another process holds first.
    """
    if len(array.sharding.device_set) == 1:
        return array
    shards = [s for s in array.addressable_shards if not (without_copies and s.replica_id)]
    by_first_row = {shard.index[0].start or 0: shard.data for shard in shards}
    with float64():
        parts = [jax.device_put(by_first_row[row], home_device()) for row in sorted(by_first_row)]
        return parts[0] if len(parts) == 1 else jax.numpy.concatenate(parts)


def gather[Tree](tree: Tree, shared: bool) -> Tree:
    """Stack every process's copy of some small arrays; unless `shared`, only this one's."""
    if not shared:
        return jax.tree.map(lambda a: np.asarray(a)[None], fetch(tree))
    with float64():
        return process_allgather(fetch(tree))
