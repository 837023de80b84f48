"""Random numbers for kernels that run in NumPy or in a program."""

import jax
import numpy as np

from jhist._device.primitives import Values, namespace
from jhist._device.programs import tracing

type Shape = int | tuple[int, ...]


_BLOCK_GROWTH = 8  # each call of JAX's generator is slow to compile, so one serves many draws


class Draws:
    """A stream of draws from a seed. The two back ends give different streams."""

    def __init__(self, seed: int | Values) -> None:
        self._xp = namespace()
        self._unused: Values = np.zeros(0)
        if tracing():
            self._key = jax.random.key(seed)
        self._generator = None if tracing() else np.random.default_rng(seed)

    def uniform(self, shape: Shape) -> Values:
        """From [0, 1)."""
        if self._generator is not None:
            return self._generator.random(shape)
        count = int(np.prod(shape))
        if count > len(self._unused):
            self._key, key = jax.random.split(self._key)
            self._unused = jax.random.uniform(key, (_BLOCK_GROWTH * count,), np.float64)
        drawn, self._unused = self._unused[:count], self._unused[count:]
        return drawn.reshape(shape)

    def integers(self, stop: int | Values, shape: Shape) -> Values:
        """From 0 to stop - 1."""
        return (self.uniform(shape) * stop).astype(np.int32)

    def exponential(self, shape: Shape) -> Values:
        return -self._xp.log1p(-self.uniform(shape))

    def normal(self, shape: Shape) -> Values:
        if self._generator is not None:
            return self._generator.standard_normal(shape)
        return jax.scipy.special.ndtri(self.uniform(shape).clip(np.finfo(float).eps))
