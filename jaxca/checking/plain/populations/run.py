"""The plain loop over the turns and the scheduled events of an agent model."""

import itertools
from collections.abc import Iterator, Sequence
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np

from jaxca.agents.behaviors import AgentStage
from jaxca.agents.model import AgentModel
from jaxca.checking.plain.bits import Streams, Words, threefry
from jaxca.checking.plain.populations.activation import (
    Block,
    PlainActivation,
    PlainAgentClocks,
    PlainAgentSchedule,
    first_of,
    shuffled,
)
from jaxca.checking.plain.populations.objects import (
    UNIT,
    PlainAgentSpace,
    PlainBox,
    PlainObject,
    PlainPopulation,
    first_fields,
)
from jaxca.checking.plain.populations.sets import PlainGenerator, index_from
from jaxca.checking.plain.populations.views import PlainEvent, PlainView, PlainWorld, PlainWrite

#: The line of each action in the list of docs/behaviours.md. Changes to others have line 2.
_LINES = {
    "add": 3,
    "wake": 3,
    "cut": 4,
    "release": 4,
    "hatch": 5,
    "link": 5,
    "request": 6,
    "die": 7,
}


class PlainStage(NamedTuple):
    stage: AgentStage
    schedule: PlainAgentSchedule
    #: By the number of the stream.
    keys: list[Words]


class PlainAgentRun:
    """One realization. Of the model it uses the data and the behaviours, and not the space.

    There is a schedule for each stage, or one if there are no stages.
    """

    def __init__(
        self,
        model: AgentModel,
        space: PlainAgentSpace,
        schedules: Sequence[PlainAgentSchedule],
        seed: int,
        realization: int,
    ) -> None:
        self.model, self.state = model, PlainPopulation(model, space)
        #: The columns of `jaxca.trace`, for each turn so far.
        self.trace: list[dict[str, Any]] = []
        self._schedules, self._keys = schedules, Streams(seed, realization).keys
        self._parameters = {name: value[()] for name, value in model.parameters.items()}
        self._start()
        self._moments = self._run()
        self._next = next(self._moments)

    def record(self, time: float) -> dict[str, Any]:
        """Run on to this time, and give observables by their names."""
        state, tick = self.state, Fraction(str(time)) * UNIT
        while self._next <= tick:
            self._next = next(self._moments)
        found: dict[str, Any] = dict(state.globals.fields)
        found["agents"] = [self._row_of_agent(agent) for agent in state.agents]
        links = map(self._row_of_link, state.links)
        found["links"] = sorted(links, key=lambda row: (row["source"], row["target"]))
        found["count_links"] = len(state.links)
        for kind, alike in state.of_kind.items():
            found[f"count_{kind}"] = len(alike)
            for name in self.model.kinds[kind].fields:
                found[f"sum_{kind}_{name}"] = sum(one.fields[name].astype(float) for one in alike)
        for name, default in self.model.patches.fields.items():
            shape = *state.space.shape, *default.shape  # type: ignore[union-attr]
            found[f"patch_{name}"] = np.reshape([one.fields[name] for one in state.patches], shape)
        for name, resource in state.resources.items():
            found |= {f"{what}_{name}": value for what, value in resource.statistics(tick).items()}
        return found

    def _row_of_agent(self, agent: PlainObject) -> dict[str, Any]:
        row = {"identity": agent.identity, "kind": agent.kind}
        if isinstance(self.state.space, PlainBox):
            row["position"] = agent.place
        elif self.state.space is not None:
            row["patch"] = agent.place.identity
        return row | {name: agent.fields[name] for name in self.model.kinds[agent.kind].fields}

    def _row_of_link(self, link: PlainObject) -> dict[str, Any]:
        ends = [end.identity for end in link.ends]
        source, target = ends if self.state.directed else sorted(ends)
        return {"source": source, "target": target, **link.fields}

    def _start(self) -> None:
        model, state = self.model, self.state
        for name in state.of_kind:
            kind = model.kinds[name]
            for number in range(kind.count):
                given = None if kind.at is None else kind.at[number]  # type: ignore[index]
                state.admit(name, first_fields(kind, number), self._first_place(given))
        for number, (source, target) in enumerate(model.links.edges if model.links else ()):
            fields = first_fields(model.links, number)
            state.link(state.agents[source], state.agents[target], fields)
        for number, stage in enumerate(model.setup):
            keys = [threefry(self._keys[0], (number, 0), 20)] * 8
            for one in self._members(stage):
                self._turn(PlainStage(stage, PlainAgentSchedule(), keys), [one] * one.is_alive)
        self.trace.clear()

    def _first_place(self, given: Any) -> Any:
        state, space = self.state, self.state.space
        words = [threefry(self._keys[1], (state.births, axis), 13) for axis in range(3)]
        if isinstance(space, PlainBox):
            shares = np.array([(first >> 8) / 2**24 for first, _ in words], np.float32)
            drawn = shares[: len(space.sides)] * space.sides
            return space.inside(drawn if given is None else given)
        if space is None:
            return None
        return state.patches[index_from(words[0], space.size) if given is None else given]

    def _members(self, stage: AgentStage) -> Block:
        state, actors = self.state, [behavior.actor for behavior in stage.behaviors]
        return [one for one in (*state.agents, *state.patches, state.globals) if one.kind in actors]

    def _keyed(self, stage: AgentStage, number: int, schedule: PlainAgentSchedule) -> PlainStage:
        keys = [threefry(key, (number, 2**31), 20) if number else key for key in self._keys]
        return PlainStage(stage, schedule, keys)

    def _activation(self, number: int) -> tuple[PlainStage, PlainActivation]:
        stage = self.model.stages[number]
        schedule = PlainAgentSchedule() if stage.table == "globals" else self._schedules[number]
        own = self._keyed(stage, number, schedule)
        family = PlainAgentClocks if schedule.wait else PlainActivation
        return own, family(schedule, own.keys, lambda: self._members(stage))

    def _run(self) -> Iterator[int]:
        """Gives the tick of each thing before it does it."""
        state = self.state
        stages = [self._activation(number) for number in range(len(self.model.stages))]
        is_only = len(stages) == 1
        for unit in itertools.count():
            end = (unit + 1) * UNIT
            while not stages and (yield from self._event_by(end)):
                pass
            for stage, activation in stages:
                while (yield from self._event_by(unit * UNIT if is_only else end)):
                    pass
                activation.begin(unit)
                while True:
                    time = activation.next_time(state.now if is_only else None)
                    if (yield from self._event_by(time if is_only and time else end)):
                        continue
                    if time is None:
                        break
                    self._turn(stage, activation.take())

    def _event_by(self, tick: int) -> Any:
        """Run the first event up to this tick, or else go there. Says whether there was one."""
        state, events = self.state, self.model.events
        now = min([tick, *(agent.due for agent in state.agents if agent.due is not None)])
        yield now
        state.now = now
        due = [agent for agent in state.agents if agent.due == now]
        if events is None or not due:
            return False
        own = self._keyed(events, len(self.model.stages), self._schedules[0])
        block, acting = first_of(due, own.schedule.order, own.keys[4], now), self._members(events)
        for agent in block:
            agent.due = None
        self._turn(own, [agent for agent in block if agent in acting], retries=True)
        return True

    def _turn(self, stage: PlainStage, block: Block, retries: bool = False) -> None:
        """All of the block read one state. It is in the order of birth."""
        in_order = self._in_order_of_claims(stage, block)
        owners = self._owners(stage, in_order) if stage.schedule.order == "together" else None
        events = {one: self._event(stage, one, owners) for one in block}
        for one, event in events.items():
            one.turns += 1
            if event.is_void:
                event.writes.clear()
                one.due = self.state.now if retries else one.due
            self._log(stage, event)
        for line in range(1, 8):
            for one in in_order if line == _LINES["request"] else block:
                for write in events[one].writes:
                    if _LINES.get(write.action, 1 if write.is_own else 2) == line:
                        getattr(self.state, write.action)(write.target, *write.arguments)
        self.state.serve()

    def _in_order_of_claims(self, stage: PlainStage, block: Block) -> Block:
        schedule = stage.schedule
        if schedule.conflicts == "random" and len(block) > 1:
            key = threefry(stage.keys[3], (block[0].identity, block[0].turns), 20)
            return shuffled(block, key, 0)
        return sorted(block, key=lambda one: -schedule.priority(one.fields))

    def _owners(self, stage: PlainStage, block: Block) -> dict[PlainObject, PlainObject | None]:
        owners: dict[PlainObject, PlainObject | None] = {}
        for one in block:
            for needed in self._event(stage, one, None).claims:
                are_free = {thing: owners.get(thing, one) is one for thing in needed}
                if stage.schedule.conflicts == "all-lose":
                    owners |= {thing: one if free else None for thing, free in are_free.items()}
                elif all(are_free.values()):
                    owners |= dict.fromkeys(needed, one)
        return owners

    def _event(self, stage: PlainStage, one: PlainObject, owners: dict | None) -> PlainEvent:
        behavior = next(own for own in stage.stage.behaviors if own.actor == one.kind)
        event = PlainEvent(self.state, one, owners)
        rng = PlainGenerator(threefry(stage.keys[6], (one.identity, one.turns), 13))
        given = {own.name: self._parameters[own.name] for own in behavior.parameters}
        behavior.function(PlainView(event, one, is_me=True), PlainWorld(event), rng, **given)
        return event

    def _log(self, stage: PlainStage, event: PlainEvent) -> None:
        def other_of(write: PlainWrite) -> PlainObject | None:
            if write.action == "link":
                return write.arguments[0]
            is_other = not write.is_own and write.target.kind in self.state.of_kind
            return write.target if is_other else None

        others = [other.identity for other in map(other_of, event.writes) if other]
        actions = [write.action for write in event.writes]
        row = {
            "time": self.state.now / UNIT,
            "stage": stage.stage.name,
            "kind": event.actor.kind,
            "identity": event.actor.identity,
            "other": others[0] if others else -1,
            "births": actions.count("hatch"),
            "deaths": actions.count("die"),
            "void": event.is_void,
        }
        self.trace.append(row)
