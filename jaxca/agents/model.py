"""An agent model: everything about a run but its schedule."""

import inspect
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self

import equinox as eqx
import numpy as np

from jaxca._support import checks
from jaxca.agents import places
from jaxca.agents.behaviors import OTHER_ACTORS, AgentStage, Behavior
from jaxca.agents.box import Box
from jaxca.agents.events import AgentSpace
from jaxca.agents.layout import AGENTS, PATCHES, Layout, Types
from jaxca.agents.limits import Limit, checked_limit, within
from jaxca.agents.parts import (
    MOST_ROWS,
    Fields,
    FieldType,
    Kind,
    Links,
    Patches,
    as_stored,
    check_name,
    checked_fields,
)
from jaxca.errors import InputError, unknown
from jaxca.spaces import Graph, Grid
from jaxca.spaces.labels import replaced

Function = Callable[..., object]
StageLike = Mapping[str, Function] | Function


class AgentModel(eqx.Module):
    """Agents of some `kinds` in a `space`, which is a Grid, a Graph, a Box or None.

    Each of the `stages` maps kinds, "patches" or "globals" to behaviours, and runs once in a time
    unit. Those of `setup` run once at time 0. `events` says what each kind does at an event that
    was scheduled for it, and `resources` how many agents can hold each resource at a time.

    `parameters` replace the defaults of the behaviours' own, and `limits` says which values each
    may take. `reporters` are named functions of a `Snapshot`, which can be observed. `headline` is
    what a study observes by default, and `schedule` the one under which the model is usually run.
    """

    kinds: dict[str, Kind]
    space: AgentSpace
    patches: Patches
    links: Links | None
    globals: dict[str, np.ndarray]
    resources: dict[str, np.ndarray]
    parameters: dict[str, Any]
    layout: Layout = eqx.field(static=True)
    stages: tuple[AgentStage, ...] = eqx.field(static=True)
    setup: tuple[AgentStage, ...] = eqx.field(static=True)
    events: AgentStage | None = eqx.field(static=True)
    limits: tuple[tuple[str, Limit], ...] = eqx.field(static=True)
    reporters: tuple[tuple[str, Function], ...] = eqx.field(static=True)
    headline: str | None = eqx.field(static=True)
    schedule: str = eqx.field(static=True)
    name: str | None = eqx.field(static=True)

    def __init__(
        self,
        kinds: Mapping[str, Kind],
        stages: Sequence[StageLike] | StageLike = (),
        space: AgentSpace = None,
        *,
        patches: Patches | None = None,
        links: Links | None = None,
        globals: Fields | None = None,
        resources: Mapping[str, int] | None = None,
        setup: Sequence[StageLike] | StageLike = (),
        events: StageLike | None = None,
        parameters: Mapping[str, object] | None = None,
        limits: Mapping[str, Limit] | None = None,
        reporters: Mapping[str, Function] | None = None,
        headline: str | None = None,
        schedule: str = "random-permutation",
        name: str | None = None,
    ) -> None:
        if not isinstance(name, str | None):
            raise InputError(f"A model's name is text, not {name!r}.")
        if not isinstance(schedule, str):
            raise InputError(f"A model's usual schedule is given by its name, not {schedule!r}.")
        self.name, self.headline, self.schedule = name, headline, schedule
        self.space = places.checked_space(space)
        self.kinds = {
            kind: places.placed(own, self.space) for kind, own in _checked_kinds(kinds).items()
        }
        self.patches = places.on_patches(patches, self.space)
        if not isinstance(links, Links | None):
            raise InputError(f"links must be agents.Links(...), not {type(links).__name__}.")
        self.links = links
        self.globals = checked_fields(globals)
        self.resources = {
            resource: np.array(checks.whole(f"The number of {resource}", number, 1), np.int32)
            for resource, number in _named("A resource", resources).items()
        }
        self.stages, self.setup = (_stages(given, list(kinds)) for given in (stages, setup))
        self.events = None if events is None else AgentStage.of(events, list(kinds))
        self.reporters = tuple(_named("A reporter", reporters).items())
        self.layout = self._layout()
        self.limits = tuple(
            (own, checked_limit(own, limit)) for own, limit in _named("A limit", limits).items()
        )
        self.parameters = _parameters(self.behaviors, parameters or {}, dict(self.limits))
        self._check()

    @property
    def behaviors(self) -> list[Behavior]:
        stages = [*self.setup, *self.stages, *([self.events] if self.events else [])]
        return [behavior for stage in stages for behavior in stage.behaviors]

    @property
    def population(self) -> int:
        """At the start, before any setup."""
        return sum(kind.count for kind in self.kinds.values())

    @property
    def patch_space(self) -> Grid | Graph | None:
        return None if isinstance(self.space, Box) else self.space

    def with_parameters(self, **values: object) -> Self:
        """The same model with other values of some parameters."""
        for name in values.keys() - self.parameters.keys():
            raise unknown("parameter", name, self.parameters or ["none"])
        limits = dict(self.limits)
        changed = {
            name: _as_parameter(name, within(name, value, limits.get(name)), self.parameters[name])
            for name, value in values.items()
        }
        return replaced(self, parameters=self.parameters | changed)

    def descriptions(self) -> dict[str, str]:
        """The whole model in words, and each of its parts."""
        acts = [", then ".join(stage.name for stage in self.stages)] if self.stages else []
        acts += [f"{self.events.name} at scheduled events"] if self.events else []
        behaviors = ", and ".join(acts)
        values = ", ".join(f"{name}={_shown(value)}" for name, value in self.parameters.items())
        values = values and f" ({values})"
        space, where = "no space", ""
        if self.space is not None:
            space = self.space.describe()
            article = "an" if space.startswith("undirected") else "a"
            where = f" {'in' if isinstance(self.space, Box) else 'on'} {article} {space}"
        subject, start = self.name or f"the agent model {behaviors!r}", self._start_in_words()
        return {
            "name": self.name or behaviors,
            "model": f"{subject}{values}{where}, from {start}",
            "rule": behaviors + values,
            "space": space,
            "start": start,
        }

    def _start_in_words(self) -> str:
        words = f"{self.population:,} agent{'' if self.population == 1 else 's'}"
        if len(self.kinds) > 1:
            each = (f"{name}: {self.kinds[name].count:,}" for name in self.layout.kind_names)
            words += f" ({', '.join(each)})"
        if self.links is not None and (links := len(self.links.edges)):
            words += f" and {links:,} link{'' if links == 1 else 's'}"
        return words

    def _layout(self) -> Layout:
        return Layout(
            tuple((name, _types(kind.fields)) for name, kind in self.kinds.items()),
            _types(self.patches.fields),
            None if self.links is None else _types(self.links.fields),
            self.links is not None and self.links.directed,
            _types(self.globals),
            tuple(self.resources),
            self.events is not None,
            self.patch_space is not None,
            self.space.dimensions if isinstance(self.space, Box) else 0,
        )

    def _check(self) -> None:
        # Refuses a field that has two types.
        self.layout.fields_of(AGENTS)
        checks.whole("The number of agents", self.population, 0, MOST_ROWS)
        if not self.stages and self.events is None:
            raise InputError("Nobody acts in this model. Give it stages, events or both.")
        if self.events is not None and self.events.table != AGENTS:
            raise InputError("Only agents have scheduled events, not patches or globals.")
        if not self.stages and not self.setup:
            raise InputError(
                "No event would ever be due in this model. Give it a behaviour as setup= that "
                "schedules the first, as with me.schedule(0)."
            )
        if self.patch_space is None and any(b.table == PATCHES for b in self.behaviors):
            raise InputError("Patches act in this model, so its space must be a Grid or a Graph.")
        if self.links is not None and self.links.edges.max(initial=-1) >= self.population:
            raise InputError(
                f"A link ends at agent {self.links.edges.max()}, but the model starts with "
                f"{self.population} agents, which are numbered from 0."
            )
        for name, function in self.reporters:
            # An `OnHost` holds its function.
            if not callable(getattr(function, "function", function)):
                raise InputError(f"The reporter {name} must be a function of a snapshot.")


def _checked_kinds(kinds: object) -> Mapping[str, Kind]:
    are_kinds = isinstance(kinds, Mapping) and all(isinstance(k, Kind) for k in kinds.values())
    if not are_kinds or not kinds:
        raise InputError("The kinds map names to agents.Kind, as in {'sheep': agents.Kind(100)}.")
    named = _named("A kind", kinds)
    for name in named.keys() & {*OTHER_ACTORS, "links", "agents"}:
        raise InputError(f"A kind cannot be called {name!r}, which is another part of the model.")
    return named


def _named(what: str, given: Any) -> dict[str, Any]:
    if not isinstance(given, Mapping | None):
        raise InputError(f"{what} needs a name. Give a mapping, not {type(given).__name__}.")
    for name in given or {}:
        check_name(what, name)
    return dict(given or {})


def _stages(given: object, kinds: list[str]) -> tuple[AgentStage, ...]:
    listed = given if isinstance(given, list | tuple) else [given]
    return tuple(AgentStage.of(stage, kinds) for stage in listed)


def _types(fields: Mapping[str, np.ndarray]) -> Types:
    return tuple((name, FieldType.of(default)) for name, default in fields.items())


def _parameters(
    behaviors: list[Behavior], given: Mapping[str, object], limits: Mapping[str, Limit]
) -> dict[str, Any]:
    """Behaviours share the parameters that have one name."""
    missing = inspect.Parameter.empty
    defaults: dict[str, Any] = {}
    for behavior in behaviors:
        for parameter in behavior.parameters:
            name, default = parameter.name, parameter.default
            earlier = defaults.get(name, missing)
            if default is missing or earlier is missing:
                defaults[name] = default if earlier is missing else earlier
            elif name not in given and not np.array_equal(earlier, default):
                raise InputError(
                    f"The parameter {name} has the defaults {earlier!r} and {default!r}, but "
                    "behaviours share a parameter by its name. Rename one, or give it a value."
                )
    for name in {*given, *limits} - defaults.keys():
        raise unknown("parameter", name, defaults or ["none"])
    for name in defaults.keys() - given.keys():
        if defaults[name] is missing:
            raise InputError(f"The parameter {name} has no value. Give it in parameters=.")
    return {
        name: _as_parameter(name, within(name, given.get(name, default), limits.get(name)), default)
        for name, default in defaults.items()
    }


def _as_parameter(name: str, value: Any, like: object) -> Any:
    """Numbers become arrays, so that they are traced. Text and functions are structure."""
    is_structure = value is None or isinstance(value, str) or callable(value)
    if checks.is_traced(value) or (is_structure and not eqx.is_array_like(like)):
        return value
    checks.numbers(f"The parameter {name}", value)
    # It keeps the type of its default, since ~1 is not False, and True + True is True in JAX. Only
    # a whole number may give way to a real one.
    usual, given = (np.asarray(one).dtype.kind for one in (like, value))
    kind = usual if usual in "bf" or (usual in "iu" and given == "b") else given
    dtype = {"b": "bool", "i": "int32", "u": "int32"}.get(kind, "float32")
    return as_stored(f"The parameter {name}", value, dtype)


def _shown(value: object) -> str:
    if callable(value):
        return getattr(value, "__name__", None) or re.sub(r" at 0x\w+", "", repr(value))
    if not isinstance(value, np.ndarray):
        return str(value)
    return checks.show(value if value.ndim else checks.numbers("A parameter", value))
