"""All that events change in one run, and what each kind of write does to it."""

from functools import partial

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxca._support import faults
from jaxca.agents.behaviors import Scene
from jaxca.agents.events import RowWrite
from jaxca.agents.layout import AGENTS, LINKS, PATCHES
from jaxca.agents.tables import entry
from jaxca.engines.compiled.agents.calendar import Calendar
from jaxca.engines.compiled.agents.links import LinkLists
from jaxca.engines.compiled.agents.population import WorldTables
from jaxca.engines.compiled.agents.resources import Resources
from jaxca_kernels import ticks
from jaxca_kernels.compiler.statements import Refs, get, when
from jaxca_kernels.wide import Wide

_CHANGES = ("set", "move", "schedule", "cancel")
_LATER = (("add", "wake"), ("cut", "release"), ("hatch", "link"), ("request",), ("die",))
PHASES = 2 + len(_LATER)
REQUESTS = PHASES - 2


def phase_of(write: RowWrite) -> int:
    """Writes take effect phase by phase, in one event and among simultaneous ones."""
    if write.action in _CHANGES:
        return 0 if write.row is None else 1
    return 2 + next(number for number, actions in enumerate(_LATER) if write.action in actions)


class WorldState(eqx.Module):
    world: WorldTables
    links: LinkLists | None
    calendar: Calendar | None
    resources: Resources | None
    parameters: dict
    #: A row with the default fields of each kind, and one for a link.
    defaults: dict[str, Array]
    #: For a gradient: some parameters, and the sum of the events' scores in them.
    scored: tuple[str, ...] = eqx.field(static=True)
    score: Refs

    @property
    def scene(self) -> Scene:
        """It must not be read after the next write."""
        world = self.world
        return Scene(world.layout, world.space, self.parameters, get(world.tables))

    def apply(self, write: RowWrite, actor: Array, source: int) -> None:
        """`source` is the number of the behaviour, for any fault."""
        row = actor if write.row is None else write.row

        def happen() -> None:
            for name, value in write.values.items():
                if name == "_delay":
                    self.world.require(value >= 0, faults.BAD_DELAY, source)
                elif jnp.result_type(value) == np.float32:
                    self.world.require(jnp.isfinite(value).all(), faults.BAD_FIELD, source)
            if write.action == "add":
                self._add(write, row, source)
            elif write.action == "set":
                self._set_if_it_happens(write, row)
            else:
                getattr(self, f"_{write.action}")(write, row)

        # A `set` takes less time than a wrongly predicted branch.
        when(write.action == "set" or write.happens, happen)

    def serve(self) -> None:
        def wake(row: Array) -> None:
            if self.calendar is not None:
                self.calendar.bring_forward(self.world, row, self.world.now)

        if self.resources is not None:
            self.resources.serve(self.world, wake)

    def copy_row(self, table: str, row: Array, rows: Array | np.ndarray, number: Array) -> None:
        for column in np.arange(rows.shape[1], dtype=np.int32):
            getattr(self.world.tables, table)[row, column] = entry(rows, number, column)

    def _set_if_it_happens(self, write: RowWrite, row: Array) -> None:
        for name, value in write.values.items():
            if write.happens is not True:
                value = jnp.where(write.happens, value, self.world.read(row, name, write.table))
            self.world.write(row, name, value, write.table)

    def _fill(self, write: RowWrite, row: Array, table: str) -> None:
        """Give a newborn or a new link the fields that the write names."""
        for name, value in write.values.items():
            if not name.startswith("_"):
                self.world.write(row, name, value, table)

    def _add(self, write: RowWrite, row: Array, source: int) -> None:
        for name, amount in write.values.items():
            old = self.world.read(row, name, write.table)
            new = old + amount
            if new.dtype == np.float32:
                self.world.require(jnp.isfinite(new).all(), faults.BAD_FIELD, source)
            else:
                self.world.require(((new < old) == (amount < 0)).all(), faults.OVERFLOW, source)
            self.world.write(row, name, new, write.table)

    def _move(self, write: RowWrite, row: Array) -> None:
        self.world.move(row, write.values)

    def _schedule(self, write: RowWrite, row: Array) -> None:
        assert self.calendar is not None
        self.calendar.set(self.world, row, self._after(write))

    def _cancel(self, write: RowWrite, row: Array) -> None:
        assert self.calendar is not None
        self.calendar.cancel(self.world, row)

    def _wake(self, write: RowWrite, row: Array) -> None:
        assert self.calendar is not None
        self.calendar.bring_forward(self.world, row, self._after(write))

    def _after(self, write: RowWrite) -> Wide:
        return ticks.later(self.world.now, ticks.span_of(write.values["_delay"]))

    def _cut(self, write: RowWrite, row: Array) -> None:
        assert self.links is not None
        self.links.cut(self.world, row)

    def _request(self, write: RowWrite, row: Array) -> None:
        assert self.resources is not None
        self.resources.request(self.world, write.number, row)

    def _release(self, write: RowWrite, row: Array) -> None:
        assert self.resources is not None
        self.resources.release(self.world, write.number, row)

    def _link(self, write: RowWrite, row: Array) -> None:
        assert self.links is not None
        target = write.values["_target"]
        is_new = (target != row) & ~self.links.are_linked(self.world, row, target)
        when(is_new, partial(self._make_link, row, target, write))

    def _make_link(self, source: Array, target: Array, write: RowWrite | None = None) -> None:
        def fill(link: Array) -> None:
            self.copy_row(LINKS, link, self.defaults[LINKS], jnp.int32(0))
            if write is not None:
                self._fill(write, link, LINKS)

        assert self.links is not None
        self.links.make(self.world, source, target, fill)

    def _hatch(self, write: RowWrite, parent: Array) -> None:
        world, values = self.world, write.values
        row = world.next_row()

        def give_birth() -> None:
            self.copy_row(AGENTS, row, self.defaults[AGENTS], jnp.int32(write.number - 1))
            if write.table == AGENTS:
                self._inherit(row, parent, write.number)
            self._fill(write, row, AGENTS)
            if world.space is not None:
                name = "_position" if world.layout.dimensions else "_place"
                if name in values:
                    world.write(row, name, values[name])
                else:
                    place = parent if write.table == PATCHES else world.read(parent, name)
                    world.write(row, name, place)
            world.admit(row)
            if "_delay" in values:
                self._schedule(write, row)
            if "_linked" in values:
                when(values["_linked"], partial(self._make_link, parent, row))

        when(world.is_sound, give_birth)

    def _inherit(self, row: Array, parent: Array, kind: int) -> None:
        world = self.world
        is_alike = world.read(parent, "_kind") == kind
        for name, _ in world.layout.kinds[kind - 1][1]:
            inherited, default = world.read(parent, name), world.read(row, name)
            world.write(row, name, jnp.where(is_alike, inherited, default))

    def _die(self, write: RowWrite, row: Array) -> None:
        def remove() -> None:
            if self.links is not None:
                self.links.cut_all(self.world, row)
            if self.resources is not None:
                for number in range(len(self.resources.units)):
                    self.resources.release(self.world, number, row)
            self.world.remove(row)

        # An agent may starve and be eaten at the same moment.
        when(self.world.read(row, "_kind") != 0, remove)
