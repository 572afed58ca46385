"""The ODD description of an agent model."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from jaxca._support import checks
from jaxca._support.labelled_items import labelled
from jaxca.agents.behaviors import Behavior
from jaxca.agents.box import Box
from jaxca.agents.field_columns import field_columns
from jaxca.agents.model import AgentModel
from jaxca.agents.parts import Kind
from jaxca.comparison.stops import Stops
from jaxca.errors import spelling
from jaxca.observables import of_agents
from jaxca.observables.on_host import OnHost
from jaxca.reporting.odd import agent_scheduling, code, matching, observing, parts
from jaxca.reporting.odd.agent_scheduling import actors, who
from jaxca.reporting.odd.scheduling import amount
from jaxca.reporting.odd.wording import Wording, inline, table
from jaxca.reporting.odd.writer import DescribedRuns, OddWriter
from jaxca.simulation.agent_kind import AgentKind
from jaxca.simulation.kinds import RunOptions
from jaxca.simulation.timeline import Timeline
from jaxca.spaces import Graph

_LEVELS = {"initial": "random_start", "order": "random_order", "noise": "random_rule"}
# Those whose effect does not depend on who takes them.
_PLAIN_ACTIONS = ("hatch", "link", "cut")


class AgentWriter(OddWriter):
    texts = "agents"
    _model: AgentModel

    def __init__(
        self, say: Wording, model: AgentModel, runs: DescribedRuns, answers: Mapping[str, object]
    ) -> None:
        super().__init__(say, model, runs, answers)
        kind = AgentKind(model)
        # A result has the text of its condition, and a run that stopped was not absorbed.
        options = RunOptions(
            stop_at_absorption=runs.stop_at_absorption and runs.data is None,
            stop_when=runs.stop_when,
        )
        self._simulators = {
            label: kind.simulator(schedule, {}, Timeline.of(0), options)
            for label, schedule in runs.schedules.items()
        }
        first = next(iter(self._simulators.values()))
        self._infos, self.digest = first.problem.infos, first.digest_of_behaviors
        self.condition = first.condition
        if runs.data is not None:
            matching.check_agent_runs(runs.data, model, self._simulators)
            self.condition = runs.data.attrs.get("stop_when")

    def built_in_answers(self) -> dict[str, str]:
        # The author may have given the model any name, so this goes by where its code is.
        homes = {own.function.__module__ if own.built_in else "" for own in self._model.behaviors}
        name, answers = spelling(min(homes, default="").rpartition(".")[2]), self._say.models
        return answers["all agents"] | answers[name] if len(homes) == 1 and name in answers else {}

    def entities(self) -> tuple[list[str], list[str]]:
        say, model = self._say, self._model
        owners = {inline(name): kind.fields for name, kind in model.kinds.items()}
        kinds = say.joined(list(owners))
        sentences = [say("entities.agents", kinds=kinds), say(f"entities.{self._place}")]
        if model.patches.fields:
            owners[say("words.patches")] = model.patches.fields
        if model.links is not None:
            sentences.append(say(f"entities.{'directed' if model.links.directed else 'mutual'}"))
            owners[say("words.links")] = model.links.fields
        if model.events is not None:
            sentences.append(say("entities.events"))
        owners[say("words.globals")] = model.globals
        rows = [
            [owner, inline(name), self._field(default)]
            for owner, fields in owners.items()
            for name, default in fields.items()
        ]
        paragraphs = [" ".join(sentences)]
        if rows:
            headings = [say(f"words.{key}") for key in ("entity", "variable", "values")]
            paragraphs.append(table(headings, rows))
        if model.resources:
            each = [f"{inline(name)} ({units})" for name, units in model.resources.items()]
            paragraphs.append(say("entities.resources", resources=say.joined(each)))
        return paragraphs, [self._space()]

    def process(self, stopping: str) -> list[str]:
        say = self._say
        paragraphs = [say("front.process"), say("front.actions")]
        for label, simulator in self._simulators.items():
            paragraphs.append(f"### {say('words.schedule')}: {inline(label)}")
            paragraphs += agent_scheduling.describe(say, simulator.problem, stopping)
        return paragraphs

    def concepts(self) -> dict[str, str]:
        say = self._say
        sensing = [say("concepts.sensing")]
        for queried in ("occupants", "members"):
            if found := [own for own in self._acting if queried in self._infos[own].lists]:
                sensing.append(say(f"concepts.{queried}", names=self._names(found)))
        changing = [
            own
            for own in self._acting
            if any(not is_own and a != "hatch" for a, is_own in self._infos[own].actions)
        ]
        interaction = [say("concepts.interaction")]
        if changing:
            interaction.append(say("concepts.changes_others", names=self._names(changing)))
        if any(self._infos[own].does("request") for own in self._acting):
            interaction.append(say("concepts.queues"))
        return {
            "sensing": " ".join(sensing),
            "interaction": " ".join(interaction),
            "stochasticity": self._stochasticity(),
            "observation": self._observation(),
        }

    def initialization(self) -> list[str]:
        say, model = self._say, self._model
        lines = [
            say("start.kind", kind=inline(name), count=kind.count)
            + self._places(kind)
            + self._given(kind.start if kind.count else {})
            for name, kind in model.kinds.items()
        ]
        if model.patches.start:
            lines.append(say("start.patches") + self._given(model.patches.start))
        if (links := model.links) is not None and len(links.edges):
            ends = inline(checks.show(links.edges))
            if len(links.edges) <= 16:
                ends = ", ".join(f"({source}, {target})" for source, target in links.edges)
            lines.append(say("start.links", count=len(links.edges), ends=ends))
            lines[-1] += self._given(links.start)
        elif links is not None:
            lines.append(say("start.no_links"))
        paragraphs = [say("start.agents"), "\n".join(f"- {line}" for line in lines)]
        if model.setup:
            stages = (f"{n}. {actors(say, stage)}" for n, stage in enumerate(model.setup, 1))
            paragraphs += [say("start.setup"), "\n".join(stages)]
        return paragraphs

    def input_data(self) -> list[str]:
        return [self._say("inputs.none")]

    def submodels(self) -> list[str]:
        say, model = self._say, self._model
        paragraphs = [parts.parameter_table(say, model.parameters)]
        paragraphs += [code.listing(say, own) for own in model.parameters.values() if callable(own)]
        by_function: dict[object, list[Behavior]] = {}
        for behavior in dict.fromkeys(model.behaviors):
            by_function.setdefault(behavior.function, []).append(behavior)
        for function, behaviors in by_function.items():
            actors = say.joined([who(say, own.actor) for own in behaviors])
            paragraphs.append(f"### {inline(behaviors[0].name)} ({actors})")
            sentences = [*self._abilities(behaviors), say("submodels.code")]
            paragraphs += [" ".join(sentences), code.listing(say, function)]
        for name, source in self._observed().items():
            if (function := self._reporter(source)) is not None:
                paragraphs.append(f"### {say('submodels.reporter', name=inline(name))}")
                paragraphs.append(code.listing(say, function))
        return paragraphs

    @property
    def _acting(self) -> list[Behavior]:
        """After the setup."""
        stages = (*self._model.stages, self._model.events)
        return [own for stage in stages if stage for own in stage.behaviors]

    @property
    def _place(self) -> str:
        if self._model.space is None:
            return "no_place"
        return "position" if isinstance(self._model.space, Box) else "patch"

    def _names(self, behaviors: list[Behavior]) -> str:
        return self._say.joined(list(dict.fromkeys(inline(own.name) for own in behaviors)))

    def _field(self, default: np.ndarray) -> str:
        kind = {"b": "truth", "f": "real"}.get(default.dtype.kind, "whole")
        key = f"words.{kind}_vector" if default.ndim else f"words.{kind}"
        return self._say(key, count=default.size, default=self._values(default))

    def _values(self, values: Any) -> str:
        if values.dtype != bool:
            return amount(self._say, values)
        if values.size > 16:
            return amount(self._say, values.astype(int))
        return ", ".join(self._say(f"words.{str(own).lower()}") for own in values.ravel())

    def _space(self) -> str:
        say, space = self._say, self._model.space
        if space is None:
            return say("space.none")
        if not isinstance(space, Box):
            return parts.space(say, space)
        box = say("space.box", sides=" × ".join(amount(say, side) for side in space.sides))
        return f"{box} {say('space.periodic' if space.periodic else 'space.closed')}"

    def _places(self, kind: Kind) -> str:
        space = self._model.space
        if space is None or not kind.count:
            return ""
        if kind.at is None:
            return f" {self._say(f'start.random_{self._place}')}"
        places = np.asarray(kind.at)
        shown = amount(self._say, places)
        if isinstance(space, Graph) and places.size <= 16:
            shown = ", ".join(inline(space.site_name(node)) for node in places)
        return f" {self._say(f'start.given_{self._place}', places=shown)}"

    def _given(self, start: Mapping[str, Any]) -> str:
        return "".join(
            f" {self._say('start.field', name=inline(name), values=self._values(values))}"
            for name, values in start.items()
        )

    def _abilities(self, behaviors: list[Behavior]) -> Iterator[str]:
        say, infos = self._say, [self._infos[own] for own in behaviors]
        found = {
            action if action in _PLAIN_ACTIONS else f"{action}_{'own' if is_own else 'other'}"
            for info in infos
            for action, is_own in info.actions
        }
        if words := [text for key, text in say.phrases["actions"].items() if key in found]:
            yield say("submodels.actions", actions="; ".join(dict.fromkeys(words)))
        yield say("submodels.draws" if any(info.draws for info in infos) else "submodels.certain")

    def _stochasticity(self) -> str:
        say, sources = self._say, []
        drawing = [own for own in self._acting if self._infos[own].draws]
        for level, key in _LEVELS.items():
            labels = [name for name, own in self._simulators.items() if level in own.random_levels]
            if labels:
                names = say.joined(list(map(inline, labels)))
                names = self._names(drawing) if level == "noise" else names
                sources.append(say(f"concepts.{key}", names=names))
        if not sources:
            return say("concepts.certain")
        return say("concepts.random", sources="; ".join(sources))

    def _observed(self) -> dict[str, object]:
        """By its name in a result: the name or the function for which each observable stands."""
        model, runs = self._model, self._runs
        observe: Any = runs.observe or (runs.source and runs.source.arguments["observe"])
        if runs.source is not None:
            observe = Stops.of(observe, False, runs.stop_when).observe
        observe = observe or ([] if runs.data is not None else of_agents.usual(model))
        sources = (source for _, source in labelled(observe))
        given = dict(zip(of_agents.resolve(observe, model), sources, strict=True))
        if runs.data is None:
            return given
        return {name: given.get(name, name) for name in observing.names_in(runs.data)}

    def _reporter(self, source: object) -> object:
        """Its function, or None for a built-in observable."""
        source = dict(self._model.reporters).get(source) if isinstance(source, str) else source
        return source.function if isinstance(source, OnHost) else source

    def _observation(self) -> str:
        reporter = self._say("observables.reporter")
        meanings = {
            name: reporter if self._reporter(source) else self._meaning(str(source))
            for name, source in self._observed().items()
        }
        return observing.recorded(self._say, meanings, self._runs.records)

    def _meaning(self, name: str) -> str:
        say, model = self._say, self._model
        if name in model.globals:
            return say("observables.global")
        if name in ("population", "agents", "links", "count_links", "stopping_time", "censored"):
            return say(f"observables.{name}")
        for key in of_agents.OF_RESOURCES:
            for resource in model.resources:
                if name in (key, f"{key}_{resource}"):
                    return say(f"observables.{key}", of=inline(resource))
        statistic, _, rest = name.partition("_")
        if statistic in ("count", "extinct") and rest in model.kinds:
            return say(f"observables.{statistic}", of=inline(rest))
        if statistic == "patch" and rest in model.patches.fields:
            return say("observables.patch", of=inline(rest))
        for own in field_columns(model.layout):
            if rest == own.prefix + own.name and statistic in of_agents.STATISTICS:
                over = say(
                    f"observables.over_{'kind' if own.kind else own.table}", of=inline(own.kind)
                )
                return say(f"observables.{statistic}_of", of=inline(own.name), over=over)
        return ""
