"""Where patches and agents lie in each kind of space, and what is near them."""

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxca._support import user_code
from jaxca.agents.box import Box
from jaxca.agents.events import AgentSpace, typed
from jaxca.agents.iterators import CellRange, Item, Iterator, Numbered
from jaxca.agents.parts import FieldType
from jaxca.agents.tables import entry
from jaxca.errors import InputError, NotSupportedError
from jaxca.spaces import Graph, Grid


def with_patches(space: AgentSpace, what: str) -> Grid | Graph:
    if not isinstance(space, Grid | Graph):
        raise InputError(f"{what} needs patches, so the model's space must be a Grid or a Graph.")
    return space


def as_grid(space: AgentSpace, what: str) -> Grid:
    if not isinstance(space, Grid):
        raise InputError(f"{what} needs coordinates, so the model's space must be a Grid or a Box.")
    return space


def check_square(space: AgentSpace, what: str) -> None:
    if isinstance(space, Grid) and space.neighborhood[0] == "hexagonal":
        raise NotSupportedError(
            f"{what} takes the axes to meet at right angles, and those of a hexagonal grid do not. "
            "Use neighbors(), and give the grid a radius."
        )


def vector(what: str, parts: tuple[ArrayLike, ...], space: Grid | Box) -> Array:
    """From one vector, or from its components."""
    is_box = isinstance(space, Box)
    size = space.dimensions if isinstance(space, Box) else len(space.shape)
    given = jnp.atleast_1d(jnp.asarray(parts[0] if len(parts) == 1 else parts))
    if given.shape != (size,):
        raise InputError(f"{what} takes {size} coordinates, not the shape {given.shape}.")
    if not is_box and given.dtype.kind == "f":
        raise InputError(f"{what} takes whole numbers on a grid. For real ones, use a Box.")
    return typed(what, given, FieldType("float32" if is_box else "int32", (size,)))


def coordinates(grid: Grid, row: Array) -> Array:
    return jnp.stack(grid.position_of(jnp.maximum(row - 1, 0)))


def row_at(grid: Grid, start: Array, offset: Array) -> Array:
    """The patch at an offset from some coordinates, or row 0 past an open edge."""
    index, inside = grid.locate(list(start), tuple(offset))
    return jnp.where(inside, index + 1, 0)


def offset(space: Grid | Box, start: Array, end: Array) -> Array:
    """The shortest vector from one position to another."""
    if isinstance(space, Box):
        return space.offset(start, end)
    sides, direct = np.array(space.shape, np.int32), end - start
    goes_around = np.array(space.wraps) & (2 * jnp.abs(direct) > sides)
    return jnp.where(goes_around, direct - jnp.sign(direct) * sides, direct)


def is_within(offset: Array, radius: Array) -> Array:
    return (jnp.square(offset.astype(jnp.float32)).sum() <= jnp.square(radius)) & (radius >= 0)


def neighbors(space: Grid | Graph, row: Array) -> Iterator:
    """The patches in the space's own neighbourhood of one."""
    if isinstance(space, Graph):
        first, end = (entry(space.rows.starts, node) for node in (jnp.maximum(row - 1, 0), row))
        return Numbered(end - first, lambda n: Item(entry(space.rows.nodes, first + n) + 1), True)
    position, offsets = coordinates(space, row), np.array(space.offsets, np.int32)

    def at(number: Array) -> Item:
        step = [entry(offsets, number, np.int32(axis)) for axis in range(len(space.shape))]
        found = row_at(space, position, jnp.stack(step))
        return Item(found, all(space.wraps) or found != 0)

    return Numbered(jnp.where(row != 0, len(offsets), 0), at, all(space.wraps))


def patches_within(grid: Grid, row: Array, radius: Array) -> Iterator:
    """Those whose centres are at most this far from that of one patch, itself included."""
    middle, sides = coordinates(grid, row), jnp.array(grid.shape, jnp.int32)
    # The square of the float nearest to sqrt(2) is under 2, which would leave out the diagonals.
    sound = user_code.without_faults(radius) * np.float32(1 + 2**-22)
    reach = jnp.clip(jnp.floor(sound), -1, max(grid.shape)).astype(jnp.int32)
    reach = jnp.where(row != 0, reach, -1)

    def keeps(place: Array) -> Array:
        return is_within(offset(grid, middle, place), sound)

    return CellRange(middle - reach, middle + reach, sides, grid.wraps, radius, keeps)


def cells_within(box: Box, cells: Array, position: Array, radius: Array) -> Iterator:
    """All cells that may hold a point within the radius."""
    # The margin is more than rounding can move a point or a distance.
    reach = jnp.minimum(user_code.without_faults(radius), box.sides) + box.sides * np.float32(
        2**-20
    )
    low, high = (box.cell_along_axes(position + sign * reach, cells) for sign in (-1, 1))
    return CellRange(low, high, cells, [box.periodic] * box.dimensions, radius)
