"""The state of an agent model as lists of objects, and what each action does to it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from fractions import Fraction
from typing import Any

import numpy as np

from jaxca.agents.model import AgentModel
from jaxca.checking.plain.spaces import Lattice, Network

#: The ticks of one time unit.
UNIT = 1_441_440_000


@dataclass(eq=False)
class PlainObject:
    """An agent, a patch, a link or the globals."""

    #: The kind of an agent, or else "patches", "links" or "globals".
    kind: str
    identity: int
    fields: dict[str, Any]
    #: The patch of an agent, or its position in a box.
    place: Any = None
    #: The source and the target of a link.
    ends: tuple["PlainObject", ...] = ()
    #: The tick of an agent's next event.
    due: int | None = None
    turns: int = 0
    is_alive: bool = True


@dataclass
class PlainResource:
    units: int
    #: Each has the tick at which the agent joined it.
    queue: dict[PlainObject, int] = field(default_factory=dict)
    holders: dict[PlainObject, int] = field(default_factory=dict)
    waits: list[int] = field(default_factory=list)
    #: The ticks for which it was held by those who have given it back.
    held: int = 0

    def statistics(self, now: Fraction) -> dict[str, float]:
        held = self.held + sum(now - since for since in self.holders.values())
        waits = [wait / UNIT for wait in self.waits] or [np.nan]
        return {
            "served": len(self.waits),
            "waiting": len(self.queue),
            "mean_wait": sum(waits) / len(waits),
            "least_wait": min(waits),
            "greatest_wait": max(waits),
            "utilization": float(held / (self.units * now)) if now else np.nan,
        }


class PlainBox:
    def __init__(self, sides: tuple[float, ...], boundary: str = "periodic") -> None:
        self.sides, self.periodic = np.array(sides, np.float32), boundary == "periodic"

    def inside(self, position: Any) -> np.ndarray:
        position = np.array(position, np.float32)
        return position % self.sides if self.periodic else np.clip(position, 0, self.sides)


PlainAgentSpace = Lattice | Network | PlainBox | None


def ticks_of(delay: Any) -> int:
    """A delay with at most four decimal places has its decimal value."""
    delay = np.float32(delay)
    decimal = Fraction(f"{delay:.4f}")
    if np.float32(float(decimal)) == delay:
        return int(decimal * UNIT)
    return int(delay) * UNIT + int(delay % 1 * np.float32(UNIT))


class PlainPopulation:
    def __init__(self, model: AgentModel, space: PlainAgentSpace) -> None:
        self.model, self.space, self.now, self.births = model, space, 0, 0
        #: The living, in the order of their birth.
        self.agents: list[PlainObject] = []
        #: The order in which `pick` numbers each kind. The last takes the place of one who dies.
        self.of_kind: dict[str, list[PlainObject]] = {k: [] for k in model.layout.kind_names}
        self.links: list[PlainObject] = []
        self.patches = [
            PlainObject("patches", number, first_fields(model.patches, number))
            for number in range(space.size if isinstance(space, Lattice | Network) else 0)
        ]
        self.globals = PlainObject("globals", 0, {n: v[()] for n, v in model.globals.items()})
        self.resources = {n: PlainResource(int(model.resources[n])) for n in model.layout.resources}
        self.directed = model.links is not None and model.links.directed

    def admit(self, kind: str, fields: dict[str, Any], place: Any) -> PlainObject:
        agent = PlainObject(kind, self.births, fields, place)
        self.births += 1
        self.agents.append(agent)
        self.of_kind[kind].append(agent)
        return agent

    def link_between(self, source: PlainObject, target: PlainObject) -> PlainObject | None:
        ways = [(source, target)] if self.directed else [(source, target), (target, source)]
        return next((link for link in self.links if link.ends in ways), None)

    def serve(self) -> None:
        for resource in self.resources.values():
            while resource.queue and len(resource.holders) < resource.units:
                first = next(iter(resource.queue))
                resource.waits.append(self.now - resource.queue.pop(first))
                resource.holders[first] = self.now
                if self.model.events is not None:
                    self.wake(first, 0)

    # The actions, each under the name that a behaviour's write has.

    def set(self, target: PlainObject, values: Mapping[str, Any]) -> None:
        target.fields.update(values)

    def add(self, target: PlainObject, amounts: Mapping[str, Any]) -> None:
        for name, amount in amounts.items():
            target.fields[name] = target.fields.get(name, 0) + amount

    def move(self, agent: PlainObject, place: Any) -> None:
        agent.place = place

    def schedule(self, agent: PlainObject, delay: Any) -> None:
        agent.due = self.now + ticks_of(delay)

    def cancel(self, agent: PlainObject) -> None:
        agent.due = None

    def wake(self, agent: PlainObject, delay: Any) -> None:
        if agent.due is None or self.now + ticks_of(delay) < agent.due:
            self.schedule(agent, delay)

    def cut(self, link: PlainObject) -> None:
        if link in self.links:
            self.links.remove(link)

    def link(self, source: PlainObject, target: PlainObject, values: Mapping[str, Any]) -> None:
        if source is not target and not self.link_between(source, target):
            fields = first_fields(self.model.links) | dict(values)
            self.links.append(PlainObject("links", 0, fields, ends=(source, target)))

    def hatch(
        self, parent: PlainObject, kind: str, values: dict, place: Any, link: Any, delay: Any
    ) -> None:
        fields = first_fields(self.model.kinds[kind])
        if parent.kind == kind:
            fields = {name: parent.fields[name] for name in fields}
        if place is None:
            place = parent if parent.kind == "patches" else parent.place
        child = self.admit(kind, fields | values, place)
        if delay is not None:
            self.schedule(child, delay)
        if link:
            self.link(parent, child, {})

    def request(self, agent: PlainObject, name: str) -> None:
        if agent not in self.resources[name].holders:
            self.resources[name].queue.setdefault(agent, self.now)

    def release(self, agent: PlainObject, name: str) -> None:
        resource = self.resources[name]
        resource.queue.pop(agent, None)
        resource.held += self.now - resource.holders.pop(agent, self.now)

    def die(self, agent: PlainObject) -> None:
        if not agent.is_alive:
            return
        agent.is_alive = False
        self.agents.remove(agent)
        alike = self.of_kind[agent.kind]
        alike[alike.index(agent)] = alike[-1]
        alike.pop()
        self.links = [link for link in self.links if agent not in link.ends]
        for name in self.resources:
            self.release(agent, name)


def first_fields(part: Any, number: int | None = None) -> dict[str, Any]:
    """The defaults of a kind, of patches or of links, or the start of the one with this number."""
    start = {} if number is None else {name: own[number] for name, own in part.start.items()}
    return {name: default[()] for name, default in part.fields.items()} | start
