"""Making and cutting links. Each agent has a list of the ends at which it holds one.

An end is twice the link's row, plus 0 at its source and 1 at its target.
"""

from collections.abc import Callable

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxca._support import faults
from jaxca.agents.layout import LINKS
from jaxca.engines.compiled.agents.population import NOBODY, WorldTables
from jaxca_kernels.compiler.memory import lasting
from jaxca_kernels.compiler.statements import Refs, add, get, put, repeat, variable, when


class LinkLists(eqx.Module):
    count: Refs
    #: The rows that have ever held a link, and the first of a list of those that are free again.
    used: Refs
    free: Refs

    def __init__(self) -> None:
        self.count = self.used = self.free = lasting(np.int32)

    def make(
        self, world: WorldTables, source: Array, target: Array, fill: Callable[[Array], None]
    ) -> None:
        """`fill(row)` writes the fields. The two agents must not be linked yet."""
        is_new = get(self.free) == 0
        world.require(~is_new | (get(self.used) < world.capacity.links), faults.LINKS_FULL)

        def insert() -> None:
            add(self.used, is_new)
            row = jnp.where(is_new, get(self.used), get(self.free))
            put(self.free, jnp.where(is_new, NOBODY, _read(world, 2 * row, "_next")))
            add(self.count, 1)
            fill(row)
            for end, agent in ((2 * row, source), (2 * row + 1, target)):
                first = world.read(agent, "_first_link")
                world.write(agent, "_first_link", end)
                for name, value in (("_ends", agent), ("_next", first), ("_previous", NOBODY)):
                    _write(world, end, name, value)
                _write(world, first, "_previous", end)

        when(world.is_sound, insert)

    def are_linked(self, world: WorldTables, source: Array, target: Array) -> Array:
        end = variable(world.read(source, "_first_link"))

        def is_another() -> Array:
            leads_there = _read(world, get(end) ^ 1, "_ends") == target
            if world.layout.directed:
                leads_there &= get(end) & 1 == 0
            return (get(end) != 0) & ~leads_there

        repeat(is_another, lambda: put(end, _read(world, get(end), "_next")))
        return get(end) != 0

    def cut(self, world: WorldTables, row: Array) -> None:
        """Nothing happens if it has just been cut."""

        def take_out() -> None:
            for end in (2 * row, 2 * row + 1):
                agent, following, previous = (
                    _read(world, end, name) for name in ("_ends", "_next", "_previous")
                )
                _write(world, following, "_previous", previous)
                _write(world, previous, "_next", jnp.where(previous == 0, NOBODY, following))
                first = jnp.where(previous == 0, following, world.read(agent, "_first_link"))
                world.write(agent, "_first_link", first)
                _write(world, end, "_ends", NOBODY)
            _write(world, 2 * row, "_next", get(self.free))
            put(self.free, row)
            add(self.count, -1)

        when(_read(world, 2 * row, "_ends") != 0, take_out)

    def cut_all(self, world: WorldTables, agent: Array) -> None:
        repeat(
            lambda: world.read(agent, "_first_link") != 0,
            lambda: self.cut(world, world.read(agent, "_first_link") >> 1),
        )


def _read(world: WorldTables, end: Array, name: str) -> Array:
    return world.tables.links[end >> 1, world.layout.columns[LINKS].first[name] + (end & 1)]


def _write(world: WorldTables, end: Array, name: str, value: Array | np.int32) -> None:
    world.tables.links[end >> 1, world.layout.columns[LINKS].first[name] + (end & 1)] = value
