"""Neighbours as slices of a padded array. Slices fuse into one kernel; `jnp.roll` does not."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Literal

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

Offset = tuple[int, ...]
Mode = Literal["wrap", "symmetric", "constant"]


class Shifted(Mapping[Offset, Array]):
    """For each offset, the array whose entry i is `array[i + offset]`, along the last axes.

    A slice is made where it is asked for, so a loop reads one padded array, not a copy an offset.
    """

    def __init__(
        self, array: Array, offsets: Sequence[Offset], mode: Mode, fill: ArrayLike = 0
    ) -> None:
        widths = [max(abs(step) for step in steps) for steps in zip(*offsets, strict=True)]
        self._offsets, self._shape = offsets, array.shape
        self._widths = [0] * (array.ndim - len(widths)) + widths
        pads = [(width, width) for width in self._widths]
        if mode == "constant":
            padded = jnp.pad(array, pads, constant_values=jnp.asarray(fill, array.dtype))
        else:
            padded = jnp.pad(array, pads, mode)
        # Without the barrier XLA may rebuild the halo inside each slice.
        self._padded = lax.optimization_barrier(padded)

    def __getitem__(self, offset: Offset) -> Array:
        corner = np.add(self._widths, [0] * (len(self._shape) - len(offset)) + list(offset))
        return lax.slice(self._padded, corner.tolist(), (corner + self._shape).tolist())

    def __iter__(self) -> Iterator[Offset]:
        return iter(self._offsets)

    def __len__(self) -> int:
        return len(self._offsets)
