"""The tables of one run, and the changes to them that keep their lists in order."""

from typing import NamedTuple

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxca._support import checks, faults
from jaxca.agents.box import Box
from jaxca.agents.events import AgentSpace
from jaxca.agents.layout import AGENTS, GLOBALS, LINKS, PATCHES, Layout
from jaxca.agents.tables import Tables
from jaxca_kernels import ticks
from jaxca_kernels.compiler.memory import lasting
from jaxca_kernels.compiler.statements import Refs, add, get, put, when
from jaxca_kernels.wide import Wide

NOBODY = np.int32(0)


class Capacity(NamedTuple):
    """The rows for agents and for links. No result depends on them."""

    agents: int
    links: int


class WorldTables(eqx.Module):
    layout: Layout = eqx.field(static=True)
    capacity: Capacity = eqx.field(static=True)
    #: Which of "occupants" and "members" some behaviour reads.
    lists: frozenset[str] = eqx.field(static=True)
    space: AgentSpace
    tables: Tables
    births: Refs
    #: The rows in use whose agents have died.
    dead: Refs
    #: The run's first fault, and the number of the behaviour that had it.
    fault: Refs

    def __init__(
        self, layout: Layout, space: AgentSpace, capacity: Capacity, lists: frozenset[str]
    ) -> None:
        self.layout, self.space, self.capacity, self.lists = layout, space, capacity, lists
        whole, kinds = np.int32, len(layout.kinds)
        patches = 0 if space is None or isinstance(space, Box) else space.size
        rows = {AGENTS: capacity.agents, PATCHES: patches, LINKS: capacity.links, GLOBALS: 1}
        places = (patches or capacity.agents // 2 + 1) if "occupants" in lists else 0
        self.tables = Tables(
            **{name: lasting(whole, rows[name] + 1, layout.columns[name].width) for name in rows},
            by_birth=lasting(whole, capacity.agents),
            used=lasting(whole),
            counts=lasting(whole, kinds),
            members=lasting(whole, kinds, capacity.agents if "members" in lists else 1),
            occupants=lasting(whole, places + 1),
            cells=lasting(whole, max(layout.dimensions, 1)),
            demand=lasting(whole, max(len(layout.resources), 1), 2),
            now=(lasting(np.uint32),) * 2,
        )
        self.births, self.dead = lasting(whole), lasting(whole)
        self.fault = (lasting(whole),) * 2

    @property
    def now(self) -> Wide:
        return get(self.tables.now)

    @property
    def living(self) -> Array:
        return get(self.tables.used) - get(self.dead)

    @property
    def is_sound(self) -> Array:
        return get(self.fault[0]) == 0

    @property
    def patches(self) -> int:
        return self.tables.patches.shape[0] - 1

    def read(self, row: ArrayLike, name: str, table: str = AGENTS) -> Array:
        return self.layout.columns[table].read(getattr(self.tables, table), row, name)

    def write(self, row: ArrayLike, name: str, value: ArrayLike, table: str = AGENTS) -> None:
        self.layout.columns[table].write(getattr(self.tables, table), row, name, value)

    def identity(self, row: Array, table: str = AGENTS) -> Array:
        return self.read(row, "_identity") if table == AGENTS else row - 1

    def note_fault(self, code: ArrayLike, source: int = -1) -> None:
        """Keep it if it is the first. A code of 0 is no fault."""
        when((jnp.asarray(code) < 0) & self.is_sound, lambda: put(self.fault, (code, source)))

    def require(self, holds: Array, code: int, source: int = -1) -> None:
        self.note_fault(jnp.where(holds, 0, code), source)

    def next_row(self) -> Array:
        """Where the next agent is to be written. With no room it is the last, and the run fails."""
        used = get(self.tables.used)
        self.require(used < self.capacity.agents, faults.AGENTS_FULL)
        return jnp.minimum(used + 1, self.capacity.agents)

    def admit(self, row: Array) -> None:
        """Take in the agent that has been written to `next_row`, with its kind and its place."""
        self.require(get(self.births) < checks.INT32_MAX, faults.COUNTER_FULL)
        self.write(row, "_identity", get(self.births))
        add(self.births, 1)
        put(self.tables.used, row)
        self.tables.by_birth[row - 1] = row
        kind = self.read(row, "_kind") - 1
        place = self.tables.counts[kind]
        self.tables.counts[kind] = place + 1
        if "members" in self.lists:
            self.tables.members[kind, place] = row
            self.write(row, "_member", place)
        if self.layout.has_events:
            self.write(row, "_due", np.array(ticks.NEVER))
        if "occupants" in self.lists:
            self.enter(row, self.place_of(row))

    def remove(self, row: Array) -> None:
        """The agent must be alive. Its row stays in use until the tables are packed."""
        kind = self.read(row, "_kind") - 1
        last = self.tables.counts[kind] - 1
        self.tables.counts[kind] = last
        if "members" in self.lists:
            place, moved = self.read(row, "_member"), self.tables.members[kind, last]
            self.tables.members[kind, place] = moved
            self.write(moved, "_member", place)
        if "occupants" in self.lists:
            self._leave(row)
        self.write(row, "_kind", 0)
        add(self.dead, 1)

    def move(self, row: Array, values: dict[str, Array]) -> None:
        """To the `_place` or the `_position` among the values."""
        if isinstance(self.space, Box):
            self.write(row, "_position", values["_position"])
        if "occupants" not in self.lists:
            if not isinstance(self.space, Box):
                self.write(row, "_place", values["_place"])
            return
        place = self.place_of(row) if isinstance(self.space, Box) else values["_place"]

        def change_lists() -> None:
            self._leave(row)
            self.enter(row, place)

        when(place != self.read(row, "_place"), change_lists)

    def place_of(self, row: Array) -> Array:
        """The row of its patch, or of the cell of the box that holds its position."""
        if not isinstance(self.space, Box):
            return self.read(row, "_place")
        return self.space.cell_of(self.read(row, "_position"), get(self.tables.cells)) + 1

    def enter(self, row: Array, place: Array) -> None:
        first = self.tables.occupants[place]
        self.tables.occupants[place] = row
        for name, value in (("_place", place), ("_next", first), ("_previous", NOBODY)):
            self.write(row, name, value)
        self.write(first, "_previous", row)

    def _leave(self, row: Array) -> None:
        place, following, previous = (self.read(row, n) for n in ("_place", "_next", "_previous"))
        self.write(following, "_previous", previous)
        # Selects in place of a branch, which could not be predicted. Row 0 must keep no successor.
        is_first = previous == 0
        self.write(previous, "_next", jnp.where(is_first, NOBODY, following))
        self.tables.occupants[place] = jnp.where(is_first, following, self.tables.occupants[place])
