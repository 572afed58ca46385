"""Behaviours, and the stages in which they act."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxca._support import user_code
from jaxca.agents.base_view import View
from jaxca.agents.events import AgentEvent, AgentSpace, EventContext
from jaxca.agents.layout import AGENTS, GLOBALS, PATCHES, Layout
from jaxca.agents.scores import ScoringGenerator
from jaxca.agents.tables import Tables
from jaxca.agents.views import Agent, Globals, Patch
from jaxca.agents.world import World
from jaxca.errors import InputError, unknown
from jaxca.rules.generator import Generator
from jaxca_kernels.wide import Wide

_VIEWS: dict[str, type[View]] = {AGENTS: Agent, PATCHES: Patch, GLOBALS: Globals}
#: Who can act besides the kinds of agents.
OTHER_ACTORS = (PATCHES, GLOBALS)


class Scene(NamedTuple):
    """All that a behaviour can read."""

    layout: Layout
    space: AgentSpace
    parameters: Mapping[str, Any]
    tables: Tables


class Evaluated(NamedTuple):
    event: AgentEvent
    #: One of `faults`, or 0. None if there can be none.
    fault: Array | None
    draws: bool
    #: The lists that it goes through: "occupants" and "members".
    lists: frozenset[str]
    reads_peers: bool


class Behavior(NamedTuple):
    """`function(me, world, rng, **parameters)` for the agents of one kind, patches or globals."""

    actor: str
    function: Callable[..., object]

    @property
    def table(self) -> str:
        return self.actor if self.actor in OTHER_ACTORS else AGENTS

    @property
    def name(self) -> str:
        return user_code.name_of(self.function)

    @property
    def built_in(self) -> bool:
        # A wrapper of the user's may have copied the `__module__` of one of jaxca's functions.
        module = getattr(self.function, "__globals__", {}).get("__name__", "")
        return bool(module.startswith("jaxca."))

    @property
    def what(self) -> str:
        return f"The behaviour {self.name}"

    @property
    def parameters(self) -> list[inspect.Parameter]:
        return list(inspect.signature(self.function).parameters.values())[3:]

    def check(self) -> None:
        if not callable(self.function):
            raise InputError(
                f"What {self.actor} does must be a function, not {type(self.function).__name__}."
            )
        try:
            hash(self.function)
        except TypeError:
            raise InputError(
                f"{self.what} is an object that cannot be hashed. Call it from a function, as in "
                "lambda me, world, rng: it(me, world, rng)."
            ) from None
        given = list(inspect.signature(self.function).parameters.values())
        are_plain = all(p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD) for p in given)
        if len(given) < 3 or not are_plain or any(p.default is not p.empty for p in given[:3]):
            raise InputError(f"{self.what} must take (me, world, rng) and then named parameters.")

    def takes(self, name: str) -> bool:
        return any(parameter.name == name for parameter in self.parameters)

    def functions_among(self, parameters: Mapping[str, Any]) -> list[Callable[..., object]]:
        """The values of its parameters that are code."""
        return [value for name, value in parameters.items() if callable(value) and self.takes(name)]

    def evaluate(self, scene: Scene, row: Array, key: Wide, mark: Array | None) -> Evaluated:
        """The event of the one in this row. `EventContext` says what `mark` is."""
        facts: list[Any] = []

        def act(high: Array, low: Array) -> AgentEvent:
            context, rng = self._context(scene, row, mark), Generator((high, low))
            self._call(scene, context, rng)
            facts.extend([rng.stream.draws > 0, frozenset(context.lists), context.reads_peers])
            return context.event

        with user_code.explained(self.what):
            return Evaluated(*user_code.call(self.what, act, *key), *facts)

    def scored(
        self, scene: Scene, row: Array, key: Wide, mark: Array | None
    ) -> tuple[EventContext, Array]:
        """The same event with no checks, and the terms of a `ScoringGenerator`."""
        context = self._context(scene, row, mark)
        rng = ScoringGenerator(key, context.note_draw)
        with user_code.explained(self.what), user_code.present_code():
            self._call(scene, context, rng)
        return context, rng.terms

    def score(
        self, scene: Scene, row: Array, key: Wide, mark: Array | None, names: tuple[str, ...]
    ) -> Array:
        """The gradient of the event's log probability in these parameters, one after another.

        It is NaN for one that would change a probability of 0 or 1.
        """

        def terms(values: list[Array]) -> Array:
            parameters = {**scene.parameters, **dict(zip(names, values, strict=True))}
            return self.scored(scene._replace(parameters=parameters), row, key, mark)[1]

        parts = jax.jacfwd(terms)([scene.parameters[name] for name in names])
        score, at_limit = jnp.concatenate([part.reshape(2, -1) for part in parts], 1)
        return jnp.where(at_limit == 0, score, jnp.nan)

    def _context(self, scene: Scene, row: Array, mark: Array | None) -> EventContext:
        return EventContext(scene.layout, scene.space, scene.tables, self.table, row, mark)

    def _call(self, scene: Scene, context: EventContext, rng: Generator) -> None:
        me = _VIEWS[self.table](context, context.row, self.actor if self.table == AGENTS else None)
        own = {parameter.name: scene.parameters[parameter.name] for parameter in self.parameters}
        if self.function(me, World(context), rng, **own) is not None:
            raise InputError(
                f"{self.what} returns a value, which would be ignored. It acts by calls such as "
                "me.set(energy=...) and me.move_to(...)."
            )


class AgentStage(NamedTuple):
    """Behaviours whose agents are all activated by one schedule, mixed with each other."""

    behaviors: tuple[Behavior, ...]

    @classmethod
    def of(cls, given: object, kinds: list[str]) -> "AgentStage":
        """From a mapping of actors to functions. One function alone is for all kinds."""
        if callable(given):
            given = dict.fromkeys(kinds, given)
        if not isinstance(given, Mapping) or not given:
            raise InputError(
                "A stage says who does what, as in {'sheep': graze} or {'patches': grow}, not "
                f"{given!r}."
            )
        for actor in given:
            if actor not in (*kinds, *OTHER_ACTORS):
                raise unknown("actor", actor, [*kinds, *OTHER_ACTORS])
        stage = cls(tuple(Behavior(*item) for item in given.items()))
        if len({behavior.table for behavior in stage.behaviors}) > 1:
            raise InputError(
                f"One stage has {' and '.join(given)}. Patches and globals need stages of their "
                "own, so give a list, as in [{'sheep': graze}, {'patches': grow}]."
            )
        for behavior in stage.behaviors:
            behavior.check()
        return stage

    @property
    def table(self) -> str:
        return self.behaviors[0].table

    @property
    def name(self) -> str:
        return "+".join(dict.fromkeys(behavior.name for behavior in self.behaviors))


def attribute_of(
    scene: Scene, table: str, row: Array, source: str | Callable[[Any], Any]
) -> user_code.Checked:
    """A field or `source(me)`, by which a schedule orders agents or settles their claims."""
    what = f"The attribute {source if isinstance(source, str) else user_code.name_of(source)}"

    def read() -> Array:
        context = EventContext(scene.layout, scene.space, scene.tables, table, row, None)
        me = _VIEWS[table](context, row)
        value = jnp.asarray(getattr(me, source) if isinstance(source, str) else source(me))
        if value.shape or context.lists or jax.tree.leaves(context.event.writes):
            raise InputError(f"{what} must be one number that comes from an agent's own fields.")
        return value

    with user_code.explained(what):
        return user_code.call(what, read)
