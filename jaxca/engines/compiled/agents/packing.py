"""Between time units: give up the rows of the dead, and in a box keep neighbours close in memory.

When this happens depends on the population alone, and never on the capacity. So does the order in
which a query adds up real numbers.
"""

from collections.abc import Callable

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxca.agents.box import Box
from jaxca.agents.layout import AGENTS, LINKS
from jaxca.engines.compiled.agents.population import NOBODY, WorldTables
from jaxca.engines.compiled.agents.state import WorldState
from jaxca_kernels.compiler.memory import lasting, scratch
from jaxca_kernels.compiler.statements import Refs, add, for_each, get, put, variable, when

_FEWEST_DEAD = 16
# A smaller population fits in a processor's cache in any order.
_FEWEST_TO_SORT, _UNITS_BETWEEN_SORTS = 4096, 8


class Packer(eqx.Module):
    new_rows: Refs
    #: Rows that keep their order move within the table, and need no copy.
    copy: Refs
    #: The population for which the cells of the box were chosen.
    sized_for: Refs

    def __init__(self, world: WorldTables) -> None:
        rows, width = world.tables.agents.shape
        self.new_rows, self.sized_for = scratch(np.int32, rows), lasting(np.int32)
        self.copy = scratch(np.int32, rows, width) if _sorts(world) else None

    def is_due(self, world: WorldTables, unit: Array) -> Array:
        dead, living = get(world.dead), world.living
        due = (dead >= _FEWEST_DEAD) & (dead > living // 4)
        if _sorts(world):
            due |= living > 2 * get(self.sized_for)
            due |= (living >= _FEWEST_TO_SORT) & (unit % _UNITS_BETWEEN_SORTS == 0)
        return due

    def new_row(self, row: Array) -> Array:
        """After `pack`, for an old row. It is 0 if the agent had died."""
        return self.new_rows[row]

    def pack(self, state: WorldState) -> None:
        world, tables = state.world, state.world.tables
        used, living = get(tables.used), world.living
        self.new_rows[NOBODY] = NOBODY
        if _sorts(world):
            self._number_by_cell(world)
        else:
            self._number_in_order(world)

        kept = variable(np.int32(0))

        def keep_in_order_of_birth(place: Array) -> None:
            row = self.new_row(tables.by_birth[place])
            tables.by_birth[get(kept)] = row
            add(kept, row != 0)

        for_each(0, used, keep_in_order_of_birth)
        self._move_rows(world, used, living)
        # The host tells the rows that are in use by their kind.
        for_each(living + 1, used + 1, lambda row: world.write(row, "_kind", 0))
        put((tables.used, world.dead), (living, 0))
        for_each(0, living, lambda done: self._relist(world, living - done))
        if state.links is not None:
            for_each(1, get(state.links.used) + 1, lambda link: self._renumber_ends(world, link))
        if state.resources is not None:
            state.resources.renumber(self.new_row)
        if state.calendar is not None:
            put(state.calendar.is_outdated, True)

    def _number_in_order(self, world: WorldTables) -> None:
        count = variable(np.int32(0))

        def number(row: Array) -> None:
            is_alive = world.read(row, "_kind") != 0
            add(count, is_alive)
            self.new_rows[row] = jnp.where(is_alive, get(count), NOBODY)
            if "occupants" in world.lists:
                world.tables.occupants[world.read(row, "_place")] = NOBODY

        _each_row(world, number)

    def _number_by_cell(self, world: WorldTables) -> None:
        """A counting sort, which counts in the array of occupants and leaves it empty."""
        assert isinstance(world.space, Box)
        counts, total = world.tables.occupants, variable(np.int32(0))

        def clear() -> None:
            for_each(0, get(world.tables.cells).prod() + 1, lambda cell: put(counts, 0, cell))

        def count(row: Array) -> None:
            world.write(row, "_place", world.place_of(row))
            add(counts, world.read(row, "_kind") != 0, world.read(row, "_place"))

        def add_up(cell: Array) -> None:
            before = get(total)
            add(total, counts[cell])
            counts[cell] = before

        def number(row: Array) -> None:
            is_alive, cell = world.read(row, "_kind") != 0, world.read(row, "_place")
            add(counts, is_alive, cell)
            self.new_rows[row] = jnp.where(is_alive, counts[cell], NOBODY)

        put(
            (world.tables.cells, self.sized_for),
            (world.space.cells_for(world.living), world.living),
        )
        clear()
        _each_row(world, count)
        for_each(1, get(world.tables.cells).prod() + 1, add_up)
        _each_row(world, number)
        clear()

    def _move_rows(self, world: WorldTables, used: Array, living: Array) -> None:
        agents = world.tables.agents
        target = agents if self.copy is None else self.copy

        def move(row: Array) -> None:
            when(self.new_row(row) != 0, lambda: put(target, get(agents, row), self.new_row(row)))

        for_each(1, used + 1, move)
        if self.copy is not None:
            for_each(1, living + 1, lambda row: put(agents, get(target, row), row))

    def _relist(self, world: WorldTables, row: Array) -> None:
        if "occupants" in world.lists:
            world.enter(row, world.read(row, "_place"))
        if "members" in world.lists:
            world.tables.members[world.read(row, "_kind") - 1, world.read(row, "_member")] = row
        for name in world.layout.columns[AGENTS].type_of:
            if name.startswith(("_ahead_", "_behind_")):
                world.write(row, name, self.new_row(world.read(row, name)))

    def _renumber_ends(self, world: WorldTables, link: Array) -> None:
        ends = jnp.stack([self.new_row(end) for end in world.read(link, "_ends", LINKS)])
        world.write(link, "_ends", ends, LINKS)


def _sorts(world: WorldTables) -> bool:
    return isinstance(world.space, Box) and "occupants" in world.lists


def _each_row(world: WorldTables, visit: Callable[[Array], None]) -> None:
    for_each(1, get(world.tables.used) + 1, visit)
