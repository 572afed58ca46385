"""Resources, each with a first-in-first-out queue, and the totals from which its waits follow."""

from collections.abc import Callable

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxca.agents.tables import FREE, HOLDING, QUEUES, WAITING
from jaxca.engines.compiled.agents.population import NOBODY, WorldTables
from jaxca_kernels import ticks, wide
from jaxca_kernels.compiler.memory import lasting
from jaxca_kernels.compiler.statements import Refs, add, repeat, when
from jaxca_kernels.wide import Wide

_WAITING, _HOLDING = np.int32(0), np.int32(1)


class Resources(eqx.Module):
    #: How many agents can hold each.
    units: tuple[Array, ...]
    #: A row of `QUEUES` for each.
    queues: Refs

    def __init__(self, units: tuple[Array, ...]) -> None:
        self.units, self.queues = units, lasting(np.int32, len(units), QUEUES.width)

    def request(self, world: WorldTables, number: int, row: Array) -> None:
        def join() -> None:
            last = self._read(number, "last")
            own: dict[str, ArrayLike] = {
                "status": WAITING,
                "ahead": last,
                "behind": NOBODY,
                "since": jnp.stack(world.now),
            }
            for name, value in own.items():
                world.write(row, f"_{name}_{number}", value)
            world.write(last, f"_behind_{number}", row)
            self._write(number, "first", jnp.where(last == 0, row, self._read(number, "first")))
            self._write(number, "last", row)
            add(world.tables.demand, 1, np.int32(number), _WAITING)

        when(world.read(row, f"_status_{number}") == FREE, join)

    def release(self, world: WorldTables, number: int, row: Array) -> None:
        def give_back() -> None:
            add(world.tables.demand, -1, np.int32(number), _HOLDING)
            self._add_time(number, "released", world.now)

        status = world.read(row, f"_status_{number}")
        when(status == HOLDING, give_back)
        when(status == WAITING, lambda: self._leave(world, number, row))
        world.write(row, f"_status_{number}", FREE)

    def serve(self, world: WorldTables, wake: Callable[[Array], None]) -> None:
        """Grant each free unit to the first in its queue."""
        for number in range(len(self.units)):
            self._serve(world, number, wake)

    def renumber(self, new_row: Callable[[Array], Array]) -> None:
        for number in range(len(self.units)):
            for end in ("first", "last"):
                self._write(number, end, new_row(self._read(number, end)))

    def _serve(self, world: WorldTables, number: int, wake: Callable[[Array], None]) -> None:
        def can_grant() -> Array:
            has_room = world.tables.demand[np.int32(number), _HOLDING] < self.units[number]
            return has_room & (self._read(number, "first") != 0)

        def grant() -> None:
            row = self._read(number, "first")
            self._leave(world, number, row)
            world.write(row, f"_status_{number}", HOLDING)
            add(world.tables.demand, 1, np.int32(number), _HOLDING)
            wait = ticks.between(tuple(world.read(row, f"_since_{number}")), world.now)
            served, least, most = (
                tuple(self._read(number, n)) for n in ("served", "least", "most")
            )
            is_least = ((served[0] | served[1]) == 0) | wide.less(wait, least)
            self._write(number, "least", wide.select(is_least, wait, least))
            self._write(number, "most", wide.select(wide.less(most, wait), wait, most))
            self._write(number, "served", wide.add(served, (jnp.uint32(0), jnp.uint32(1))))
            self._add_time(number, "waited", wait)
            self._add_time(number, "granted", world.now)
            wake(row)

        repeat(can_grant, grant)

    def _leave(self, world: WorldTables, number: int, row: Array) -> None:
        ahead, behind = (world.read(row, f"_{name}_{number}") for name in ("ahead", "behind"))
        world.write(ahead, f"_behind_{number}", behind)
        world.write(behind, f"_ahead_{number}", ahead)
        self._write(number, "first", jnp.where(ahead == 0, behind, self._read(number, "first")))
        self._write(number, "last", jnp.where(behind == 0, ahead, self._read(number, "last")))
        add(world.tables.demand, -1, np.int32(number), _WAITING)

    def _add_time(self, number: int, name: str, time: Wide) -> None:
        high, low, part = self._read(number, name)
        whole, part = ticks.later((jnp.uint32(0), part), time)
        self._write(number, name, (*wide.add((high, low), (jnp.uint32(0), whole)), part))

    def _read(self, number: int, name: str) -> Array:
        return QUEUES.read(self.queues, np.int32(number), name)

    def _write(self, number: int, name: str, value: Array | Wide) -> None:
        QUEUES.write(self.queues, np.int32(number), name, jnp.asarray(value))
