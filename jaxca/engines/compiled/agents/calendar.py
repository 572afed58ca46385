"""The events that agents have scheduled, in the order in which they happen.

An agent's own row says when its event is due. The heap may also hold events that have since been
moved or cancelled, and drops each when it comes to the top.
"""

from collections.abc import Callable

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxca.engines.compiled.agents.population import WorldTables
from jaxca.schedules.populations import Order
from jaxca_kernels import ticks, wide
from jaxca_kernels.compiler.memory import lasting
from jaxca_kernels.compiler.statements import Refs, for_each, get, put, repeat, when
from jaxca_kernels.scalar.heaps import Heap
from jaxca_kernels.threefry import WORD_ROUNDS, subkey, threefry
from jaxca_kernels.wide import Wide


class Calendar(eqx.Module):
    order: Order = eqx.field(static=True)
    heap: Heap
    #: Whether the heap lacks some events, and must be made anew from the rows.
    is_outdated: Refs
    #: For the order of events at one moment.
    key: Refs

    def __init__(self, order: Order, capacity: int) -> None:
        self.order, self.heap = order, Heap(np.int32(0), 4, 2 * capacity)
        self.is_outdated, self.key = lasting(bool), lasting(np.uint32, 2)

    def set(self, world: WorldTables, row: Array, time: Wide) -> None:
        world.write(row, "_due", jnp.stack(time))
        put(self.is_outdated, get(self.is_outdated) | self.heap.is_full)
        when(~get(self.is_outdated), lambda: self._push(world, row))

    def cancel(self, world: WorldTables, row: Array) -> None:
        world.write(row, "_due", np.array(ticks.NEVER))

    def bring_forward(self, world: WorldTables, row: Array, time: Wide) -> None:
        is_sooner = wide.less(time, tuple(world.read(row, "_due")))
        when(is_sooner, lambda: self.set(world, row, time))

    def tidy(self, world: WorldTables) -> None:
        """Call this after any change, before asking for the next event."""

        def rebuild() -> None:
            put((self.heap.length, self.is_outdated), (0, False))

            def include(row: Array) -> None:
                is_due = world.read(row, "_due")[0] != ticks.NEVER[0]
                when(is_due & (world.read(row, "_kind") != 0), lambda: self._push(world, row))

            for_each(1, get(world.tables.used) + 1, include)

        when(get(self.is_outdated), rebuild)
        repeat(
            lambda: ~self.heap.is_empty & ~self._top_holds(world),
            lambda: self.heap.pop(lambda row: None),
        )

    @property
    def next_time(self) -> Wide:
        return wide.select(self.heap.is_empty, ticks.NEVER, self.heap.least_key[:2])

    def take(self, world: WorldTables) -> Array:
        """The agent whose event is next. Its entry is dropped by `tidy`."""
        row = self.heap.entries[np.int32(0)]
        self.cancel(world, row)
        return row

    def take_all(self, world: WorldTables, visit: Callable[[Array], None]) -> None:
        """Visit each agent whose event is now."""

        def one(row: Array) -> None:
            def holds() -> None:
                self.cancel(world, row)
                visit(row)

            when(self._top_holds(world), holds)

        repeat(lambda: wide.equal(self.next_time, world.now), lambda: self.heap.pop(one))

    def _top_holds(self, world: WorldTables) -> Array:
        row = self.heap.entries[np.int32(0)]
        is_same = wide.equal(tuple(world.read(row, "_due")), self.heap.least_key[:2])
        return is_same & (world.read(row, "_kind") != 0)

    def _push(self, world: WorldTables, row: Array) -> None:
        time, identity = tuple(world.read(row, "_due")), world.identity(row).astype(jnp.uint32)
        self.heap.push((*time, tie_break(self.order, get(self.key), time, identity), identity), row)


def tie_break(order: Order, key: Array, time: Wide, identity: Array) -> Array:
    """Agents that are due at one time act in the order of this word, and then of their birth."""
    if order in ("random", "random-once"):
        own = subkey(key, *time) if order == "random" else key
        return threefry(own, identity, np.uint32(0), WORD_ROUNDS)[0]
    return ~identity.astype(jnp.uint32) if order == "reversed" else jnp.uint32(0)
