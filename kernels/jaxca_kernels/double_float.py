"""Real numbers as the sum of two float32, which holds about 48 bits on any device."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

# The bits of an int32 that a float32 could not hold beside the others.
_LOW_BITS = 0xFF


class DoubleFloat(NamedTuple):
    high: ArrayLike
    low: ArrayLike

    @classmethod
    def of(cls, values: Array) -> "DoubleFloat":
        """On the device. Whole numbers of 32 bits are kept exactly."""
        if values.dtype in (np.int32, np.uint32):
            low = values & _LOW_BITS
            return cls((values - low).astype(jnp.float32), low.astype(jnp.float32))
        return cls(values.astype(jnp.float32), jnp.zeros(values.shape, jnp.float32))

    @classmethod
    def from_host(cls, values: np.ndarray | float) -> "DoubleFloat":
        values = np.asarray(values, float)
        with np.errstate(over="ignore", invalid="ignore"):
            high = values.astype(np.float32)
            return cls(high, np.where(np.isfinite(high), values - high, 0).astype(np.float32))

    def on_host(self) -> np.ndarray:
        return np.asarray(self.high, float) + np.asarray(self.low)

    def plus(self, other: "DoubleFloat") -> "DoubleFloat":
        high, lost = two_sum(self.high, other.high)
        # Otherwise the low part would grow over a long sum, and round in its turn.
        high, low = two_sum(high, jnp.where(jnp.isfinite(high), lost + self.low + other.low, 0))
        return DoubleFloat(high, jnp.where(jnp.isfinite(high), low, 0))


def two_sum(first: ArrayLike, second: ArrayLike) -> tuple[Array, Array]:
    """Knuth's two-sum: the rounded sum, and exactly what the rounding dropped."""
    # XLA would otherwise simplify the differences to zero.
    total = lax.optimization_barrier(jnp.add(first, second))
    taken = lax.optimization_barrier(total - first)
    return total, (first - (total - taken)) + (second - taken)
