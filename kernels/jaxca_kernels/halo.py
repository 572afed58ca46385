"""Neighbours as slices of a padded array. Slices fuse into one kernel; `jnp.roll` does not."""

from collections.abc import Sequence
from typing import Literal

import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

Offset = tuple[int, ...]
Mode = Literal["wrap", "symmetric", "constant"]


def shifted(
    array: Array, offsets: Sequence[Offset], mode: Mode, fill: ArrayLike = 0
) -> dict[Offset, Array]:
    """For each offset, the array whose entry i is `array[i + offset]`, along the last axes."""
    if not offsets:
        return {}
    widths = [max(abs(step) for step in steps) for steps in zip(*offsets, strict=True)]
    leading = array.ndim - len(widths)
    pads = [(width, width) for width in [0] * leading + widths]
    if mode == "constant":
        padded = jnp.pad(array, pads, constant_values=jnp.asarray(fill, array.dtype))
    else:
        padded = jnp.pad(array, pads, mode)
    # Without the barrier XLA may rebuild the halo inside each slice.
    padded = lax.optimization_barrier(padded)

    def window(offset: Offset) -> Array:
        starts = [0] * leading + [width + step for width, step in zip(widths, offset, strict=True)]
        return lax.slice(padded, starts, [a + b for a, b in zip(starts, array.shape, strict=True)])

    return {offset: window(offset) for offset in offsets}
