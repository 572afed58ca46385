"""The `me` and `world` of a behaviour. Every query goes through all that there are."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np

from jaxca.checking.plain.populations.objects import UNIT, PlainBox, PlainObject, PlainPopulation
from jaxca.checking.plain.populations.sets import PlainMembers
from jaxca.checking.plain.spaces import Lattice


class PlainWrite(NamedTuple):
    #: A method of `PlainPopulation`.
    action: str
    target: PlainObject
    arguments: tuple
    #: Whether it was made through `me`.
    is_own: bool


class PlainEvent:
    """Collects what one behaviour asks for. With no `owners`, it wins every claim."""

    def __init__(self, state: PlainPopulation, actor: PlainObject, owners: dict | None) -> None:
        self.state, self.actor, self._owners = state, actor, owners
        self.space: Any = state.space
        self.writes: list[PlainWrite] = []
        #: For each claim, all that it needs.
        self.claims: list[list[PlainObject]] = []
        self.is_void = False

    def claim(self, target: PlainObject) -> bool:
        kinds = self.state.of_kind
        are_peers = target.kind == self.actor.kind or {target.kind, self.actor.kind} <= kinds.keys()
        needed = [target, self.actor] if are_peers else [target]
        self.claims.append(needed)
        return self._owners is None or all(self._owners.get(one) is self.actor for one in needed)


class PlainView:
    """One class serves agents, patches, links and the globals. Its object is None for nobody."""

    def __init__(
        self,
        event: PlainEvent,
        target: PlainObject | None,
        is_me: bool = False,
        link: PlainObject | None = None,
    ) -> None:
        self._event, self._state, self._space = event, event.state, event.space
        self._object: Any = target
        self._is_me, self._link = is_me, link

    def __getattr__(self, name: str) -> Any:
        if self._object is not None and name in self._object.fields:
            return self._object.fields[name]
        model = self._state.model
        for part in (*model.kinds.values(), model.patches, model.links):
            if part is not None and name in part.fields:
                return np.zeros_like(part.fields[name])[()]
        raise AttributeError(name)

    # Reading

    @property
    def exists(self) -> np.bool_:
        return np.bool_(self._object is not None)

    @property
    def identity(self) -> np.int64:
        return np.int64(self._object.identity if self._object else -1)

    @property
    def label(self) -> tuple[int, int]:
        """Tells apart the members of a set, in which an agent that is linked both ways is twice."""
        is_source = self._link and self._state.directed and self._link.ends[0] is self._object
        return self._object.identity, int(bool(is_source))

    def is_a(self, kind: str) -> np.bool_:
        return np.bool_(self._object and self._object.kind == kind)

    @property
    def patch(self) -> "PlainView":
        return PlainView(self._event, self._place)

    @property
    def link(self) -> "PlainView":
        return PlainView(self._event, self._link)

    @property
    def position(self) -> np.ndarray:
        if isinstance(self._space, PlainBox):
            return self._place if self._object else 0 * self._space.sides
        return np.array(self._space.place(self._place.identity if self._object else 0))

    def offset_to(self, other: Any) -> np.ndarray:
        end = other.position if isinstance(other, PlainView) else np.array(other)
        if isinstance(self._space, PlainBox):
            sides, wraps = self._space.sides, [self._space.periodic] * len(end)
        else:
            sides, wraps = self._space.shape, [b == "periodic" for b in self._space.boundaries]
        axes = zip(end - self.position, sides, wraps, strict=True)
        return np.array([min(d, d - s, d + s, key=abs) if wrap else d for d, s, wrap in axes])

    def distance(self, other: Any) -> np.float64:
        return np.sqrt(np.sum(self.offset_to(other).astype(float) ** 2))

    def at(self, *offset: Any) -> "PlainView":
        place = tuple((self.position + np.ravel(offset)).tolist())
        return PlainView(self._event, self._object and self._patch_at(place))

    @property
    def scheduled(self) -> np.bool_:
        return np.bool_(self._object and self._object.due is not None)

    def holds(self, resource: str) -> np.bool_:
        return np.bool_(self._object in self._state.resources[resource].holders)

    def waits(self, resource: str) -> np.bool_:
        return np.bool_(self._object in self._state.resources[resource].queue)

    # Queries

    def agents(self, kind: str | None = None) -> PlainMembers:
        found = (one for one in self._state.agents if one.place is self._object)
        return _set_of(self._event, _of_kind(found, kind))

    def here(self, kind: str | None = None) -> PlainMembers:
        return self.patch.agents(kind).where(lambda other: other._object is not self._object)

    def others(self, kind: str | None = None) -> PlainMembers:
        everyone = PlainWorld(self._event).agents(kind).members
        found = [one._object for one in everyone if one._object is not self._object]
        return _set_of(self._event, found, is_numbered=True)

    def within(self, radius: float, kind: str | None = None) -> PlainMembers:
        everyone: PlainMembers
        if self._object is None:
            everyone = _set_of(self._event, [])
        elif self._object.kind == "patches":
            everyone = PlainWorld(self._event).patches()
        else:
            everyone = self.others(kind)
        return everyone.where(lambda other: self.distance(other) <= radius)

    def neighbors(self) -> PlainMembers:
        space = self._space
        around = space.around(space.place(self._object.identity)) if self._object else []
        is_numbered = not isinstance(space, Lattice) or "open" not in space.boundaries
        patches = [self._state.patches[space.site(place)] for place in around]
        return _set_of(self._event, patches, is_numbered)

    def linked(self, kind: str | None = None, direction: str = "both") -> PlainMembers:
        members = [
            PlainView(self._event, link.ends[1 - end], link=link)
            for link in self._state.links
            for end in {"both": (0, 1), "out": (0,), "in": (1,)}[direction]
            if link.ends[end] is self._object and kind in (None, link.ends[1 - end].kind)
        ]
        return PlainSet(members, PlainView(self._event, None))

    # Actions

    def claim(self, when: Any = True) -> np.bool_:
        return np.bool_(when and self._object and self._event.claim(self._object))

    def set(self, when: Any = True, **values: Any) -> None:
        self._write("set", when, self._typed(values))

    def add(self, when: Any = True, **amounts: Any) -> None:
        self._write("add", when, self._typed(amounts))

    def move_to(self, place: Any, when: Any = True) -> None:
        found = self._place_from(place)
        self._write("move", when and found is not None, found)

    def move_by(self, *offset: Any, when: Any = True) -> None:
        self.move_to(self.position + np.ravel(offset), when)

    def die(self, when: Any = True) -> None:
        self._write("die", when)

    def hatch(
        self,
        kind: str | None = None,
        when: Any = True,
        *,
        at: Any = None,
        link: Any = False,
        delay: Any = None,
        **values: Any,
    ) -> None:
        place = None if at is None else self._place_from(at)
        if self._object and (at is None or place is not None):
            given = self._typed(values)
            self._write("hatch", when, kind or self._object.kind, given, place, link, delay)

    def link_to(self, other: "PlainView", when: Any = True, **values: Any) -> None:
        self._write("link", when and other.exists, other._object, self._typed(values))

    def unlink(self, other: "PlainView", when: Any = True) -> None:
        PlainView(self._event, self._state.link_between(self._object, other._object)).cut(when)

    def cut(self, when: Any = True) -> None:
        self._write("cut", when)

    def schedule(self, delay: Any, when: Any = True) -> None:
        self._write("schedule", when, delay)

    def cancel(self, when: Any = True) -> None:
        self._write("cancel", when)

    def wake(self, delay: Any = 0, when: Any = True) -> None:
        self._write("wake", when, delay)

    def request(self, resource: str, when: Any = True) -> None:
        self._write("request", when, resource)

    def release(self, resource: str, when: Any = True) -> None:
        self._write("release", when, resource)

    def _write(self, action: str, when: Any, *arguments: Any) -> None:
        if not when or self._object is None:
            return
        if not self._is_me and action not in ("add", "wake", "link", "hatch"):
            self._event.is_void |= not self._event.claim(self._object)
        self._event.writes.append(PlainWrite(action, self._object, arguments, self._is_me))

    def _typed(self, values: dict[str, Any]) -> dict[str, Any]:
        """Each in the type and the shape of its field."""
        like = {name: getattr(self, name) for name in values}
        return {name: np.full_like(like[name], value)[()] for name, value in values.items()}

    @property
    def _place(self) -> Any:
        """The patch on which it stands or which it is, or else its position."""
        own = self._object
        return own and (own if own.kind == "patches" else own.place)

    def _place_from(self, place: Any) -> Any:
        if isinstance(place, PlainView):
            return place._place
        if isinstance(self._space, PlainBox):
            return self._space.inside(place)
        return self._patch_at(tuple(np.ravel(place).tolist()))

    def _patch_at(self, place: tuple[int, ...]) -> PlainObject | None:
        return self._state.patches[self._space.site(place)] if self._space.inside(place) else None


class PlainSet(PlainMembers):
    def agents(self, kind: str | None = None) -> PlainMembers:
        """Those on a set of patches."""
        found = [agent for patch in self.members for agent in patch.agents(kind).members]
        return PlainSet(found, self._nobody)


class PlainWorld:
    def __init__(self, event: PlainEvent) -> None:
        self._event, self._state = event, event.state

    @property
    def time(self) -> np.float32:
        return np.float32(self._state.now / UNIT)

    @property
    def size(self) -> np.ndarray:
        space = self._event.space
        return space.sides if isinstance(space, PlainBox) else np.array(space.shape)

    @property
    def globals(self) -> PlainView:
        own = self._state.globals
        return PlainView(self._event, own, is_me=own is self._event.actor)

    def agents(self, kind: str | None = None) -> PlainMembers:
        everyone = (agent for alike in self._state.of_kind.values() for agent in alike)
        return _set_of(self._event, _of_kind(everyone, kind), is_numbered=True)

    def patches(self) -> PlainMembers:
        return _set_of(self._event, self._state.patches, is_numbered=True)

    def agent(self, identity: int) -> PlainView:
        return self._find(self._state.agents, lambda agent: agent.identity == identity)

    def patch(self, identity: int) -> PlainView:
        return self._find(self._state.patches, lambda patch: patch.identity == identity)

    def waiting(self, resource: str) -> np.int64:
        return np.int64(len(self._state.resources[resource].queue))

    def holding(self, resource: str) -> np.int64:
        return np.int64(len(self._state.resources[resource].holders))

    def _find(self, among: list[PlainObject], test: Callable[[PlainObject], bool]) -> PlainView:
        return PlainView(self._event, next(filter(test, among), None))


def _of_kind(agents: Iterable[PlainObject], kind: str | None) -> list[PlainObject]:
    return [agent for agent in agents if kind in (None, agent.kind)]


def _set_of(event: PlainEvent, objects: list[PlainObject], is_numbered: bool = False) -> PlainSet:
    members = [PlainView(event, one) for one in objects]
    return PlainSet(members, PlainView(event, None), is_numbered)
