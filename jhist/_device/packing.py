"""Trees of small arrays as rows of one array: each array in a launch costs as much as a step."""

import jax
import numpy as np

from jhist._device.primitives import Values, namespace


class Packing[Tree]:
    """For trees like `template`, with any leading axes before its shapes."""

    def __init__(self, template: Tree) -> None:
        self._leaves, self._structure = jax.tree.flatten(template)
        self._ends = np.cumsum([leaf.size for leaf in self._leaves]).tolist()
        self.width: int = self._ends[-1]

    def pack(self, tree: Tree) -> Values:
        """Float64 (..., width), for a tree whose first array has the leading axes in full."""
        leaves = jax.tree.leaves(tree)
        xp, leading = namespace(*leaves), leaves[0].shape[: leaves[0].ndim - self._leaves[0].ndim]
        columns = [leaf.reshape(*leading, -1) for leaf in leaves]
        return xp.concatenate(columns, axis=-1, dtype=np.float64)

    def unpack(self, flat: Values) -> Tree:
        """Floats keep the dtype of `flat`."""
        leaves: list[Values] = []
        for like, end in zip(self._leaves, self._ends, strict=True):
            leaf = flat[..., end - like.size : end].reshape(flat.shape[:-1] + like.shape)
            leaves.append(leaf if like.dtype.kind == "f" else leaf.astype(like.dtype))
        return jax.tree.unflatten(self._structure, leaves)
