"""The ODD description of a rule on a space."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from jaxca import observables
from jaxca.model import Model
from jaxca.odes import Method
from jaxca.reporting.odd import matching, methods, observing, parts, scheduling
from jaxca.reporting.odd.wording import Wording, inline
from jaxca.reporting.odd.writer import DescribedRuns, OddWriter
from jaxca.rules import DerivativeRule
from jaxca.schedules import EulerSteps
from jaxca.simulation.planning import Plan, analyze, plan
from jaxca.transitions.probing import RuleInfo


class LatticeWriter(OddWriter):
    def __init__(
        self, say: Wording, model: Model, runs: DescribedRuns, answers: Mapping[str, object]
    ) -> None:
        super().__init__(say, model, runs, answers)
        data, observe = runs.data, runs.observe
        if data is not None:
            matching.check_model(data, model)
        self._plans = {label: _plan(model, own) for label, own in runs.schedules.items()}
        self._rule_info = next(iter(self._plans.values())).program.transition.rule_info
        self.digest = str(self._rule_info.fingerprint)
        self._watched: dict[str, observables.Observable | None]
        if data is None:
            observed = observables.resolve(observe or model.rule.headline, model)
            self._watched = dict(observed)
            if runs.stop_when is not None:
                first, stops = next(iter(runs.schedules.values())), runs.stop_at_absorption
                checked = analyze(model, first, observed, stops, stop_when=runs.stop_when).condition
                self.condition = None if checked is None else checked.text
        else:
            matching.check_plans(data, self._plans, runs.schedules.values())
            self.condition = data.attrs.get("stop_when")
            # A Dataset has only the names, so what was given says what they stand for.
            observed = observables.resolve(observe, model) if observe else {}
            self._watched = {name: observed.get(name) for name in observing.names_in(data)}
            if runs.source is not None:
                self._watched = dict.fromkeys(self._watched, runs.source.observable)

    def built_in_answers(self) -> dict[str, str]:
        if not self._model.rule.built_in:
            return {}
        answers = self._say.models["all"] | self._say.models[type(self._model.rule).__name__]
        return {key: text for key, text in answers.items() if text}

    def entities(self) -> tuple[list[str], list[str]]:
        say, model = self._say, self._model
        variables = [
            say(f"entities.{_entities(self._rule_info)}"),
            parts.variables(say, model.rule),
        ]
        left_out = [say("space.weights_left_out")] if self._rule_info.ignores_weights else []
        return variables, [parts.space(say, model.space), *left_out]

    def initialization(self) -> list[str]:
        return [parts.start(self._say, self._model.initial, self._model.space)]

    def input_data(self) -> list[str]:
        return [parts.inputs(self._say, self._model, [*self._plans.values()])]

    def submodels(self) -> list[str]:
        say, stages = self._say, next(iter(self._plans.values())).stages
        if not stages:
            return parts.submodel(say, self._model, self._rule_info.stochastic)
        paragraphs = []
        for name, stage in zip(self._model.rule.stage_names, stages, strict=True):
            paragraphs.append(f"### {say('submodels.stage', name=inline(name))}")
            paragraphs += parts.submodel(say, stage.model, stage.transition.rule_info.stochastic)
        return paragraphs

    def process(self, stopping: str) -> list[str]:
        say = self._say
        paragraphs = [say(f"front.{_process(self._model)}")]
        for label, planned in self._plans.items():
            if isinstance(method := planned.schedule, Method):
                paragraphs.append(f"### {say('methods.heading')}: {inline(label)}")
                paragraphs += methods.describe(say, method, stopping)
            else:
                paragraphs.append(f"### {say('words.schedule')}: {inline(label)}")
                paragraphs += scheduling.describe(say, planned, stopping)
        return paragraphs

    def concepts(self) -> dict[str, str]:
        say = self._say
        rule_info = self._rule_info
        reach = "far" if rule_info.moves_anywhere else "swaps" if rule_info.moves else "reads"
        kinds = [reach] if rule_info.exchanges or not rule_info.pairs else []
        kinds += ["pairs"] if rule_info.pairs else []
        steps = max(stage.rule.reach for stage in self._model.stages)
        return {
            "sensing": say(
                "concepts.sensing_near" if steps == 1 else "concepts.sensing_far", steps=steps
            ),
            "interaction": " ".join(say(f"concepts.{kind}") for kind in kinds),
            "stochasticity": self._stochasticity(),
            "observation": observing.describe(say, self._model, self._watched, self._runs.records),
        }

    def _stochasticity(self) -> str:
        say = self._say
        random = [inline(label) for label, planned in self._plans.items() if planned.random_order]
        sources = []
        if self._model.initial.random:
            sources.append(say("concepts.random_start"))
        if random:
            sources.append(say("concepts.random_order", names=say.joined(random)))
        if self._rule_info.stochastic:
            sources.append(say("concepts.random_rule"))
        if not sources:
            return say("concepts.certain")
        return say("concepts.random", sources="; ".join(sources))


def _plan(model: Model, schedule: Any) -> Plan:
    """Under a method the rule reads and writes what it does in synchronous Euler steps."""
    if not isinstance(schedule, Method):
        return plan(model, schedule, "auto")
    return dataclasses.replace(plan(model, EulerSteps("synchronous", 1)), schedule=schedule)  # type: ignore[arg-type]


def _process(model: Model) -> str:
    if isinstance(model.rule, DerivativeRule):
        return "coupled"
    return "processes" if model.rule.stage_names else "process"


def _entities(rule_info: RuleInfo) -> str:
    if rule_info.exchanges:
        return "movers"
    return "occupants" if rule_info.has_vacancies else "sites"
