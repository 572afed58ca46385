"""Prefetching for the turns to come, which in a random order would each wait for memory.

An agent's row names its place, and a place names its first occupant. Each of these is fetched some
turns before the next is read from it. They may change meanwhile, which only costs time.
"""

import math
from collections.abc import Callable

import numpy as np
from jax import Array

from jaxca.agents.box import Box
from jaxca.agents.layout import AGENTS
from jaxca.engines.compiled.agents.population import WorldTables
from jaxca.spaces import Grid
from jaxca_kernels.compiler.prefetching import prefetch
from jaxca_kernels.compiler.statements import Refs, get

# Smaller tables stay in a processor's cache.
_FEWEST_BYTES = 1 << 22
_TURNS_A_FETCH = 3


def look_ahead(world: WorldTables, table: str, row_after: Callable[[int], Array]) -> None:
    """`row_after(n)` is the row of the one who acts n turns from now, or past the end any row."""
    tables = world.tables
    if 4 * (math.prod(tables.agents.shape) + math.prod(tables.patches.shape)) < _FEWEST_BYTES:
        return

    def places_after(turns: int) -> list[Array]:
        row = row_after(turns)
        return _around(world, world.read(row, "_place") if table == AGENTS else row)

    _fetch_row(getattr(tables, table), row_after(3 * _TURNS_A_FETCH))
    has_occupants = "occupants" in world.lists
    if world.patches or has_occupants:
        for place in places_after(2 * _TURNS_A_FETCH):
            if world.patches:
                prefetch(tables.patches, place, np.int32(0))
            if has_occupants:
                prefetch(tables.occupants, place)
    if has_occupants:
        for place in places_after(_TURNS_A_FETCH):
            _fetch_row(tables.agents, tables.occupants[place])


def _fetch_row(table: Refs, row: Array) -> None:
    # A row may lie across two lines of the cache.
    for column in (0, table.shape[1] - 1):
        prefetch(table, row, np.int32(column))


def _around(world: WorldTables, place: Array) -> list[Array]:
    """It and, away from the edges of a grid or a box, the places beside it along each axis."""
    sides: list = []
    if isinstance(world.space, Grid):
        sides = list(world.space.shape)
    elif isinstance(world.space, Box):
        sides = list(get(world.tables.cells))
    strides = [math.prod(sides[axis + 1 :]) for axis in range(len(sides))]
    return [place, *(place + sign * stride for stride in strides for sign in (-1, 1))]
