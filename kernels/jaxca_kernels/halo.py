"""Neighbours as slices of a padded array. Slices fuse into one kernel; `jnp.roll` does not."""

import functools
import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Literal

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

Offset = tuple[int, ...]
Mode = Literal["wrap", "symmetric", "constant"]
#: One for each axis.
Modes = tuple[Mode, ...]


class Shifted(Mapping[Offset, Array]):
    """For each offset, the array whose entry i is `array[i + offset]`, along the last axes.

    A slice is made where it is asked for, so a loop reads one padded array, not a copy an offset.
    Inside `shard_map`, `across` names the devices over which the first axis is cut.
    """

    def __init__(
        self,
        array: Array,
        offsets: Sequence[Offset],
        mode: Mode | Modes,
        fill: ArrayLike = 0,
        across: str | None = None,
    ) -> None:
        widths = [max(abs(step) for step in steps) for steps in zip(*offsets, strict=True)]
        self._offsets, self._shape = offsets, array.shape
        self._widths = [0] * (array.ndim - len(widths)) + widths
        pads = [(width, width) for width in self._widths]
        if across is not None and widths and widths[0]:
            first = mode if isinstance(mode, str) else mode[0]
            array, pads[0] = _exchange(array, widths[0], first, fill, across), (0, 0)
        padded = pad(array, pads, mode, fill)
        # Without the barrier XLA may rebuild the halo inside each slice.
        self._padded = lax.optimization_barrier(padded)

    def __getitem__(self, offset: Offset) -> Array:
        corner = np.add(self._widths, [0] * (len(self._shape) - len(offset)) + list(offset))
        return lax.slice(self._padded, corner.tolist(), (corner + self._shape).tolist())

    def __iter__(self) -> Iterator[Offset]:
        return iter(self._offsets)

    def __len__(self) -> int:
        return len(self._offsets)


def pad(
    array: Array, pads: Sequence[tuple[int, int]], mode: Mode | Modes, fill: ArrayLike
) -> Array:
    """Several modes are those of the last axes. A corner past any constant edge holds `fill`."""
    if not isinstance(mode, str):
        modes = mode[:1] * (array.ndim - len(mode)) + mode
        for kind in sorted(set(modes)):
            along = [pads[axis] if own == kind else (0, 0) for axis, own in enumerate(modes)]
            array = pad(array, along, kind, fill)
        return array
    if mode == "constant":
        return jnp.pad(array, pads, constant_values=jnp.asarray(fill, array.dtype))
    return jnp.pad(array, pads, mode)


def shift(array: Array, offset: Offset, mode: Mode, fill: ArrayLike) -> Array:
    """The integers `array[i + offset]`, where no step of the offset is longer than its axis.

    XLA fuses this form into the kernel that reads it on a GPU, and makes no padded copy.
    """
    steps = [*offset, *[0] * (array.ndim - len(offset))]

    def moved(array: Array, steps: Sequence[int], fill: ArrayLike) -> Array:
        return lax.pad(array, jnp.asarray(fill, array.dtype), [(-step, step, 0) for step in steps])

    if mode == "constant":
        return moved(array, steps, fill)
    # One part for each choice of the edges that it lies beyond. None is made from another, since
    # XLA would store a part that several use.
    parts = []
    for beyond in itertools.product(*([False, True] if step else [False] for step in steps)):
        axes = np.flatnonzero(beyond).tolist()
        source = array if mode == "wrap" else lax.rev(array, axes)
        back = steps - np.sign(steps) * array.shape * beyond
        parts.append(moved(source, back.tolist(), 0))
    return functools.reduce(jnp.bitwise_or, parts)


def _exchange(slab: Array, width: int, mode: Mode, fill: ArrayLike, across: str) -> Array:
    """A slab with `width` rows from each of the devices beside it, or from past the grid's edge."""
    count, place = lax.axis_size(across), lax.axis_index(across)
    edges = pad(slab, [(width, width)] + [(0, 0)] * (slab.ndim - 1), mode, fill)
    if count == 1:
        return edges
    above, below = (
        lax.ppermute(rows, across, [(device, (device + way) % count) for device in range(count)])
        for rows, way in ((slab[-width:], 1), (slab[:width], -1))
    )
    if mode != "wrap":
        above = jnp.where(place == 0, edges[:width], above)
        below = jnp.where(place == count - 1, edges[-width:], below)
    return jnp.concatenate([above, slab, below])
