"""Continuous space."""

from collections.abc import Sequence

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxca._support import checks
from jaxca.errors import InputError, choice

# The neighbour search divides the box into cells that hold about so many agents.
_AGENTS_A_CELL = 2


class Box(eqx.Module):
    """A box of 2 or 3 dimensions, in which each coordinate runs from 0 up to its side.

    `boundary` is "periodic", or "closed" for walls at which an agent stops.
    """

    sides: np.ndarray
    periodic: bool = eqx.field(static=True)

    def __init__(self, sides: Sequence[float], boundary: str = "periodic") -> None:
        lengths = checks.numbers("A side of the box", sides, 1e-6, 1e12)
        if lengths.shape not in ((2,), (3,)):
            raise InputError(f"A box has 2 or 3 sides, as in Box((10, 10)), not {sides!r}.")
        self.sides = lengths.astype(np.float32)
        self.periodic = choice("boundary of a box", boundary, ("periodic", "closed")) == "periodic"

    @property
    def dimensions(self) -> int:
        return len(self.sides)

    def describe(self) -> str:
        sides = "x".join(f"{side:.7g}" for side in self.sides)
        return f"{sides} box ({'periodic' if self.periodic else 'closed'})"

    def inside(self, position: Array) -> Array:
        """The position wrapped around, or stopped at the walls."""
        if not self.periodic:
            return jnp.clip(position, 0, self.sides)
        wrapped = position - jnp.floor(position / self.sides) * self.sides
        # Rounding may leave it on the far edge, or just before the near one. NaN stays NaN.
        return jnp.where((wrapped < 0) | (wrapped >= self.sides), np.float32(0), wrapped)

    def offset(self, start: Array, end: Array) -> Array:
        """The shortest vector from one position to another."""
        offset = end - start
        if not self.periodic:
            return offset
        around = offset - jnp.sign(offset) * self.sides
        return jnp.where(2 * jnp.abs(offset) > self.sides, around, offset)

    def gaps(self, start: Array, end: Array) -> Array:
        """The absolute value of `offset`, for less work."""
        direct = jnp.abs(end - start)
        if not self.periodic:
            return direct
        return jnp.where(self.sides - direct < direct, self.sides - direct, direct)

    def cells_for(self, population: Array) -> Array:
        """The cells along each axis. There are never more cells than agents, and at least one."""
        wanted = jnp.maximum(population // _AGENTS_A_CELL, 1)
        logs = jnp.log(self.sides)
        width = jnp.exp((logs.sum() - jnp.log(wanted.astype(jnp.float32))) / self.dimensions)
        cells = []
        for side in self.sides:
            fitting = jnp.clip(side / width, 1, wanted.astype(jnp.float32)).astype(jnp.int32)
            cells.append(jnp.minimum(fitting, wanted))
            wanted //= cells[-1]
        return jnp.stack(cells)

    def cell_along_axes(self, position: ArrayLike, cells: Array) -> Array:
        """Past an edge it is below 0 or beyond the last cell."""
        return jnp.floor(position * (cells.astype(jnp.float32) / self.sides)).astype(jnp.int32)

    def cell_of(self, position: Array, cells: Array) -> Array:
        along = jnp.clip(self.cell_along_axes(position, cells), 0, cells - 1)
        number = along[0]
        for axis in range(1, self.dimensions):
            number = number * cells[axis] + along[axis]
        return number
