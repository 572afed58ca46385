"""What a behaviour holds of an agent, a patch, a link or the globals.

Reading gives the state as the event begins. Each change is noted, and made when the event ends.
"""

from functools import partial
from typing import Any, NoReturn

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxca._support import user_code
from jaxca.agents import geometry
from jaxca.agents.base_view import View
from jaxca.agents.box import Box
from jaxca.agents.events import EventContext, Flag, flag, typed
from jaxca.agents.iterators import AlongLinks, Filtered, Item, Iterator, OnPlace, OnPlaces
from jaxca.agents.layout import AGENTS, GLOBALS, LINKS, PATCHES
from jaxca.agents.parts import FieldType
from jaxca.agents.populations import all_agents
from jaxca.agents.sets import Members
from jaxca.agents.tables import HOLDING, WAITING
from jaxca.errors import InputError, choice
from jaxca.spaces import Grid
from jaxca_kernels import ticks

_REAL = FieldType("float32", ())


class Link(View):
    _table = LINKS

    def cut(self, when: object = True) -> None:
        self._write("cut", when)


class Parent(View):
    """One that can give birth."""

    def hatch(
        self,
        kind: str | None = None,
        when: object = True,
        *,
        at: Any = None,
        link: bool = False,
        delay: ArrayLike | None = None,
        **values: ArrayLike,
    ) -> None:
        """Make an agent, at this one's place unless `at` is a patch or a position.

        One of this agent's own kind inherits the fields that are not given, as they are at the end
        of the event. `link` links this agent to it, and `delay` schedules its first event.
        """
        context, kind = self._context, kind or self._kind
        if kind is None:
            raise InputError("hatch needs the kind of the new agent here, as in hatch('sheep').")
        number, happens = context.layout.number_of(kind), flag(when)
        given = self._typed(values, kind, AGENTS)
        if at is not None:
            exists, place = _place(context, at)
            happens, given = happens & exists, given | place
        elif context.space is not None and self._table == GLOBALS:
            raise InputError("The world has no place, so its hatch needs at=.")
        if delay is not None:
            given |= _delay(context, delay)
        if link is not False:
            if self._table != AGENTS:
                raise InputError("Only an agent can be linked to the one that it hatches.")
            _check_links(context)
            given["_linked"] = jnp.asarray(flag(link))
        self._write("hatch", happens, given, number, claims=False)


class Globals(Parent):
    _table = GLOBALS


class Placed(Parent):
    """An agent or a patch."""

    @property
    def position(self) -> Array:
        """The coordinates in a box, or those of the patch on a grid."""
        if isinstance(self._context.space, Box):
            return self._read("_position")
        grid = geometry.as_grid(self._context.space, "A position")
        with user_code.trusted_scope():
            return geometry.coordinates(grid, self._patch_row("A position"))

    def offset_to(self, other: "Placed | ArrayLike") -> Array:
        """The shortest vector to another agent, a patch or a position."""
        start, space = self.position, self._context.space
        assert isinstance(space, Grid | Box)
        is_view = isinstance(other, Placed)
        end = other.position if is_view else geometry.vector("A position", (other,), space)  # type: ignore[union-attr, arg-type]
        with user_code.trusted_scope():
            return geometry.offset(space, start, end)

    def distance(self, other: "Placed | ArrayLike") -> Array:
        geometry.check_square(self._context.space, "distance")
        return jnp.sqrt(jnp.square(self.offset_to(other).astype(jnp.float32)).sum())

    @property
    def _label(self) -> tuple[ArrayLike, ArrayLike]:
        """Two words that tell it from every other member of a set."""
        return self.identity, np.uint32(0)

    def _patch_row(self, what: str) -> Array:
        geometry.with_patches(self._context.space, what)
        return self._row if self._table == PATCHES else self._read("_place")


class Patch(Placed):
    """A patch of a grid, or a node of a graph."""

    _table = PATCHES

    @property
    def identity(self) -> Array:
        """Its number, in row-major order or the order of the nodes."""
        with user_code.trusted_scope():
            return self._row - 1

    def agents(self, kind: str | None = None) -> "Members[Agent]":
        return agent_set(self._context, OnPlace(self._context, self._row), kind)

    def neighbors(self) -> "PatchSet":
        """The patches in the neighbourhood that the space has."""
        space = geometry.with_patches(self._context.space, "neighbors")
        with user_code.trusted_scope():
            return PatchSet.of(self._context, geometry.neighbors(space, self._row))

    def within(self, radius: ArrayLike) -> "PatchSet":
        """The patches up to this Euclidean distance, itself included."""
        grid, reach = geometry.as_grid(self._context.space, "within"), _radius(radius)
        geometry.check_square(grid, "within")
        with user_code.trusted_scope():
            return PatchSet.of(self._context, geometry.patches_within(grid, self._row, reach))

    def at(self, *offset: ArrayLike) -> "Patch":
        """The patch at an offset. Past an open edge it does not exist."""
        grid = geometry.as_grid(self._context.space, "An offset")
        step = geometry.vector("An offset", offset, grid)
        with user_code.trusted_scope():
            row = geometry.row_at(grid, self.position, step)
            return Patch(self._context, jnp.where(self.exists, row, 0))


class PatchSet(Members[Patch]):
    @classmethod
    def of(cls, context: EventContext, iterator: Iterator) -> "PatchSet":
        return cls(iterator, lambda item: Patch(context, item.row))

    def agents(self, kind: str | None = None) -> "Members[Agent]":
        """Those on any of these patches."""
        context = self._view(Item(jnp.int32(0)))._context
        return agent_set(context, OnPlaces(context, self._iterator), kind)


class Agent(Placed):
    _table = AGENTS
    _link: Array | None

    def __init__(
        self, context: EventContext, row: Array, kind: str | None = None, link: Array | None = None
    ) -> None:
        super().__init__(context, row, kind)
        vars(self)["_link"] = link

    @property
    def identity(self) -> Array:
        """Its number in the order of birth, from 0. No other agent of the run ever has it."""
        return jnp.where(self.exists, self._read("_identity"), -1)

    def is_a(self, kind: str) -> Array:
        return self._read("_kind") == self._context.layout.number_of(kind)

    @property
    def patch(self) -> Patch:
        return Patch(self._context, self._patch_row("An agent's patch"))

    @property
    def link(self) -> Link:
        """The link along which `linked` found this agent."""
        if self._link is None:
            raise InputError("Only an agent that comes from linked() has a link.")
        return Link(self._context, self._link)

    # Queries. None of them includes this agent itself.

    def others(self, kind: str | None = None) -> "Members[Agent]":
        """Anywhere in the model."""
        with user_code.trusted_scope():
            iterator = all_agents(self._context, kind, but=self._row)
        return Members(iterator, partial(agent_view, self._context, kind))

    def here(self, kind: str | None = None) -> "Members[Agent]":
        """On its patch."""
        return self._without_itself(OnPlace(self._context, self._patch_row("here")), kind)

    def neighbors(self, *args: object) -> NoReturn:
        raise InputError(
            "Only a patch has neighbors. For an agent, use me.patch.neighbors().agents(), "
            "me.within(radius) or me.linked()."
        )

    def within(self, radius: ArrayLike, kind: str | None = None) -> "Members[Agent]":
        """Up to this Euclidean distance, in a box or between the patches of a grid."""
        context, box = self._context, self._context.space
        if not isinstance(box, Box):
            geometry.as_grid(box, "within")
            return self._without_itself(self.patch.within(radius).agents()._iterator, kind)
        reach, position = jnp.where(self.exists, _radius(radius), -1), self.position

        def is_near(item: Item) -> Array:
            there = context.read(AGENTS, item.row, "_position")
            return geometry.is_within(box.gaps(position, there), user_code.without_faults(reach))

        with user_code.trusted_scope():
            cells = geometry.cells_within(box, context.tables.cells, position, reach)
        return self._without_itself(Filtered(OnPlaces(context, cells), is_near), kind)

    def linked(self, kind: str | None = None, direction: str = "both") -> "Members[Agent]":
        """Along its links. For directed ones, `direction` may be "out" or "in"."""
        _check_links(self._context)
        ends = {"both": None, "out": 0, "in": 1}
        own_end = ends[choice("direction", direction, ends)]
        if own_end is not None and not self._context.layout.directed:
            raise InputError("The links have no direction. Make them with Links(directed=True).")
        return agent_set(self._context, AlongLinks(self._context, self._row, own_end), kind)

    # Changes

    def move_to(self, place: "Placed | ArrayLike", when: object = True) -> None:
        """To a patch, to another agent or to a position. It stays if there is no such place."""
        exists, values = _place(self._context, place)
        self._write("move", flag(when) & exists, values)

    def move_by(self, *offset: ArrayLike, when: object = True) -> None:
        space = self._context.space
        if isinstance(space, Box):
            self.move_to(self.position + geometry.vector("An offset", offset, space), when)
        else:
            geometry.as_grid(space, "move_by")
            self.move_to(self.patch.at(*offset), when)

    def die(self, when: object = True) -> None:
        """It leaves its place, its links and any queue, and releases what it holds."""
        self._write("die", when)

    def link_to(self, other: "Agent", when: object = True, **values: ArrayLike) -> None:
        """Nothing happens if they are linked already, or are one agent."""
        _check_links(self._context)
        given = self._typed(values, None, LINKS) | {"_target": _an_agent(other)._row}
        self._write("link", flag(when) & other.exists, given, claims=False)

    def unlink(self, other: "Agent", when: object = True) -> None:
        """Cut the link from this agent to another, if there is one."""
        links = self.linked(direction="out" if self._context.layout.directed else "both")
        target = _an_agent(other)._row
        found = links._fold(
            lambda row, item: jnp.where(item.row == target, jnp.asarray(item.link), row),
            jnp.int32(0),
        )
        Link(self._context, found).cut(when)

    # Discrete events

    @property
    def scheduled(self) -> Array:
        """Whether it has a next event."""
        _check_events(self._context)
        return self.exists & (self._read("_due")[0] != ticks.NEVER[0])

    def schedule(self, delay: ArrayLike, when: object = True) -> None:
        """Its next event comes after this delay, in place of any that was scheduled."""
        self._write("schedule", when, _delay(self._context, delay))

    def cancel(self, when: object = True) -> None:
        _check_events(self._context)
        self._write("cancel", when)

    def wake(self, delay: ArrayLike = 0.0, when: object = True) -> None:
        """Bring its next event forward to this delay from now, unless that is due sooner."""
        self._write("wake", when, _delay(self._context, delay), claims=False)

    def request(self, resource: str, when: object = True) -> None:
        """Join the end of its queue, unless it waits or holds already. A grant wakes the agent."""
        self._write("request", when, number=self._context.layout.resource_number(resource))

    def release(self, resource: str, when: object = True) -> None:
        """Give the resource back, or leave its queue."""
        self._write("release", when, number=self._context.layout.resource_number(resource))

    def holds(self, resource: str) -> Array:
        return self._read(f"_status_{self._context.layout.resource_number(resource)}") == HOLDING

    def waits(self, resource: str) -> Array:
        return self._read(f"_status_{self._context.layout.resource_number(resource)}") == WAITING

    @property
    def _label(self) -> tuple[ArrayLike, ArrayLike]:
        if self._link is None or not self._context.layout.directed:
            return super()._label
        # An agent that is linked both ways is a member twice, once as the source of the link.
        return self.identity, self.link._read("_ends")[0] == self._row

    def _without_itself(self, iterator: Iterator, kind: str | None) -> "Members[Agent]":
        others = Filtered(iterator, lambda item: item.row != self._row)
        return agent_set(self._context, others, kind)


def agent_set(context: EventContext, iterator: Iterator, kind: str | None) -> Members[Agent]:
    if kind is not None:
        number = context.layout.number_of(kind)
        iterator = Filtered(iterator, lambda i: context.read(AGENTS, i.row, "_kind") == number)
    return Members(iterator, partial(agent_view, context, kind))


def agent_view(context: EventContext, kind: str | None, item: Item) -> Agent:
    names = context.layout.kind_names
    return Agent(context, item.row, names[0] if len(names) == 1 else kind, item.link)


def _an_agent(other: object) -> Agent:
    if not isinstance(other, Agent):
        raise InputError(f"A link leads to one agent, not to {type(other).__name__}. Pick one.")
    return other


def _place(context: EventContext, place: Any) -> tuple[Flag, dict[str, Array]]:
    """Whether there is such a place, and the column that holds it."""
    space = context.space
    if isinstance(place, Members):
        raise InputError("An agent goes to one place, and this is a set. Pick one of them.")
    if space is None:
        raise InputError("The model has no space, so its agents have no place.")
    if isinstance(space, Box):
        if isinstance(place, Placed):
            return place.exists, {"_position": place.position}
        return True, {"_position": space.inside(geometry.vector("A position", (place,), space))}
    if isinstance(place, Placed):
        return place.exists, {"_place": place._patch_row("A move")}
    grid = geometry.as_grid(space, "A position")
    position = geometry.vector("A position", (place,), grid)
    with user_code.trusted_scope():
        row = geometry.row_at(grid, jnp.zeros_like(position), position)
    return row != 0, {"_place": row}


def _radius(radius: ArrayLike) -> Array:
    reach = typed("A radius", radius, _REAL)
    # NaN makes a fault of this conversion, where it would otherwise find nobody.
    return jnp.where(jnp.where(jnp.isnan(reach), np.nan, 0).astype(jnp.int32) == 0, reach, 0)


def _delay(context: EventContext, delay: ArrayLike) -> dict[str, Array]:
    _check_events(context)
    return {"_delay": typed("A delay", delay, _REAL)}


def _check_events(context: EventContext) -> None:
    if not context.layout.has_events:
        raise InputError(
            "The model does not say what an agent does at its event. Give events={kind: behaviour}."
        )


def _check_links(context: EventContext) -> None:
    if context.layout.link_fields is None:
        raise InputError("The model has no links. Give it links=agents.Links().")
