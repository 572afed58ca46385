"""`odd`: the ODD protocol description of a model, from the objects that run."""

import dataclasses
from collections.abc import Mapping
from typing import Any, cast

import xarray as xr
from numpy.typing import ArrayLike

from jaxca import observables
from jaxca._support import checks, user_code
from jaxca.auditing.result import Audit
from jaxca.comparison.result import Comparison
from jaxca.comparison.stops import Stops
from jaxca.errors import InputError, choice
from jaxca.model import Model
from jaxca.observables.names import Observed
from jaxca.observables.stopping import StopWhen
from jaxca.odes import Method
from jaxca.reporting.odd import code, experiments, matching, methods, observing, parts, scheduling
from jaxca.reporting.odd.wording import LANGUAGES, Wording, inline, plain
from jaxca.rules import DerivativeRule
from jaxca.schedules import EulerSteps
from jaxca.simulation import schedule_lists
from jaxca.simulation.planning import Plan, analyze, check_model, plan
from jaxca.simulation.timeline import Timeline
from jaxca.sweeping.loading import axes_of
from jaxca.transitions.probing import RuleInfo
from jaxca.version import __version__

#: What only a model's author knows.
QUESTIONS = (
    "version",
    "descends_from",
    "purpose",
    "patterns",
    "states",
    "scales",
    "basic_principles",
    "emergence",
    "adaptation",
    "objectives",
    "learning",
    "prediction",
    "collectives",
    "submodels",
)
#: What is worked out from the model, and an author may add to.
REMARKS = (
    "scheduling",
    "sensing",
    "interaction",
    "stochasticity",
    "observation",
    "initialization",
    "input_data",
)
_CONCEPTS = (
    "basic_principles",
    "emergence",
    "adaptation",
    "objectives",
    "learning",
    "prediction",
    "sensing",
    "interaction",
    "stochasticity",
    "collectives",
    "observation",
)


class OddText(str):
    """Markdown text. `unanswered` names the questions that it leaves open."""

    unanswered: tuple[str, ...]

    def _repr_markdown_(self) -> str:
        return str(self)


def odd(
    model: Model,
    schedules: schedule_lists.Schedules = None,
    time: float | None = None,
    *,
    answers: Mapping[str, str] | None = None,
    lang: str = "en",
    observe: Observed | None = None,
    every: float | None = 1,
    times: ArrayLike | None = None,
    stop_at_absorption: bool = False,
    stop_when: StopWhen | None = None,
    result: xr.Dataset | Comparison | Audit | None = None,
) -> OddText:
    """Describe a model under one schedule or several, in English ("en") or Spanish ("es").

    `answers` holds what only the author knows; the rest of that is marked as unanswered. With a
    `result` of `simulate`, `compare`, `audit` or `sweep`, the experiment is described too, and the
    schedules, the times, the stopping rule and the observables are those of the result.
    """
    say = Wording(choice("language", lang, LANGUAGES))
    data = None
    _, observe, stop_at_absorption, _ = Stops.of(observe, stop_at_absorption, stop_when)
    known = _built_in(say, check_model(model, "odd")) | _given(answers or {})
    if result is None:
        observed = observables.resolve(observe or model.rule.headline, model)
        watched: dict[str, observables.Observable | None] = dict(observed)
        records = observing.Records(every)
        if times is not None:
            listed = Timeline.of(time, every, times).times()
            time, records = listed[-1], observing.Records(None, listed)
        condition = None
    else:
        if isinstance(result, Audit):
            data = result.comparison.to_dataset().assign_attrs(audit_verdict=result.verdict)
            schedules = result.comparison.source.schedules
        elif isinstance(result, Comparison):
            data = result.to_dataset()
            schedules = result.source.schedules
        else:
            data = result
        matching.check_model(data, model)
        schedules = schedules or matching.schedules_of(data)
        condition = data.attrs.get("stop_when")
        stop_at_absorption = "censored" in data or "censored_mean" in data
        time, records = data["time"].values[-1], observing.Records.at(data["time"].values)
        # A Dataset has only the names, so what was given says what they stand for.
        observed = observables.resolve(observe, model) if observe else {}
        watched = {name: observed.get(name) for name in observing.names_in(data)}
        if not isinstance(result, xr.Dataset):
            source = (result.comparison if isinstance(result, Audit) else result).source
            watched = dict.fromkeys(watched, source.observable)
            stop_when = cast(StopWhen | None, source.arguments["stop_when"])
    labelled = schedule_lists.labelled(schedules or schedule_lists.usual_schedule(model), model)
    plans = {label: _plan(model, schedule) for label, schedule in labelled.items()}
    if data is not None:
        matching.check_plans(data, plans, labelled.values())
    elif stop_when is not None:
        first = next(iter(labelled.values()))
        checked = analyze(model, first, observed, stop_at_absorption, stop_when=stop_when).condition
        condition = None if checked is None else checked.text
    writer = _Writer(say, model, plans, known)
    stopping = writer.stopping(time, stop_at_absorption, condition)
    observation = observing.describe(say, model, watched, records)
    listing = None
    if callable(stop_when) and user_code.name_of(stop_when) == condition:
        listing = code.listing(say, stop_when)
    axes = [] if data is None else axes_of(data)
    body = writer.protocol(stopping, listing, observation, axes)
    if data is not None:
        body += [f"## {say('headings.experiments')}", *experiments.describe(say, data)]
    text = OddText(
        "\n\n".join([*body, f"## {say('headings.references')}", say("front.references")]) + "\n"
    )
    text.unanswered = tuple(writer.unanswered)
    return text


def _plan(model: Model, schedule: Any) -> Plan:
    """Under a method the rule reads and writes what it does in synchronous Euler steps."""
    if not isinstance(schedule, Method):
        return plan(model, schedule, "auto")
    return dataclasses.replace(plan(model, EulerSteps("synchronous", 1)), schedule=schedule)  # type: ignore[arg-type]


class _Writer:
    def __init__(
        self, say: Wording, model: Model, plans: dict[str, Plan], known: dict[str, str]
    ) -> None:
        self._say = say
        self._model = model
        self._plans = plans
        self._known = known
        self._rule_info = next(iter(plans.values())).program.transition.rule_info
        self.unanswered: list[str] = []

    def protocol(
        self, stopping: str, condition_code: str | None, observation: str, axes: list[str]
    ) -> list[str]:
        say = self._say
        model = self._model
        answer = self._answer
        elements = {
            "purpose": [answer("purpose"), answer("patterns")],
            "entities": [
                say(f"entities.{_entities(self._rule_info)}"),
                parts.variables(say, model.rule),
                answer("states"),
                parts.space(say, model.space),
                *([say("space.weights_left_out")] if self._rule_info.ignores_weights else []),
                answer("scales"),
            ],
            "process": [
                say(f"front.{_process(model)}"),
                *self._scheduling(stopping),
                *([say("stopping.code"), condition_code] if condition_code else []),
                *self._remark("scheduling"),
            ],
            "concepts": self._concepts(observation),
            "initialization": [
                parts.start(say, model.initial, model.space),
                *self._remark("initialization"),
            ],
            "input_data": [
                parts.inputs(say, model, [*self._plans.values()]),
                *self._remark("input_data"),
            ],
            "submodels": [
                answer("submodels"),
                *self._submodels(),
            ],
        }
        front = [
            f"# {say('front.title', name=inline(model.descriptions()['name']))}",
            say("front.citation"),
            f"**{say('headings.version')}.** {answer('version')} "
            + say("front.software", version=__version__, digest=self._rule_info.fingerprint),
            f"**{say('headings.descends_from')}.** {answer('descends_from')}",
        ]
        if axes:
            front.append(say("front.swept", axes=say.joined(list(map(inline, axes)))))
        for number, (key, paragraphs) in enumerate(elements.items(), 1):
            front += [f"## {number}. {say(f'headings.{key}')}", *paragraphs]
        return front

    def stopping(self, time: float | None, at_absorption: bool, condition: str | None) -> str:
        if time is None:
            self.unanswered.append("time")
            end = self._open("time")
        else:
            end = self._say("stopping.time", time=checks.show(checks.parameter("time", time, 0)))
        if condition:
            return f"{end} {self._say('stopping.condition', condition=inline(condition))}"
        return f"{end} {self._say('stopping.absorption' if at_absorption else 'stopping.never')}"

    def _submodels(self) -> list[str]:
        say, stages = self._say, next(iter(self._plans.values())).stages
        if not stages:
            return parts.submodel(say, self._model, self._rule_info.stochastic)
        paragraphs = []
        for name, stage in zip(self._model.rule.stage_names, stages, strict=True):
            paragraphs.append(f"### {say('submodels.stage', name=inline(name))}")
            paragraphs += parts.submodel(say, stage.model, stage.transition.rule_info.stochastic)
        return paragraphs

    def _scheduling(self, stopping: str) -> list[str]:
        say, paragraphs = self._say, []
        for label, planned in self._plans.items():
            if isinstance(method := planned.schedule, Method):
                paragraphs.append(f"### {say('methods.heading')}: {inline(label)}")
                paragraphs += methods.describe(say, method, stopping)
            else:
                paragraphs.append(f"### {say('words.schedule')}: {inline(label)}")
                paragraphs += scheduling.describe(say, planned, stopping)
        return paragraphs

    def _concepts(self, observation: str) -> list[str]:
        say = self._say
        rule_info = self._rule_info
        reach = "far" if rule_info.moves_anywhere else "swaps" if rule_info.moves else "reads"
        kinds = [reach] if rule_info.exchanges or not rule_info.pairs else []
        kinds += ["pairs"] if rule_info.pairs else []
        steps = max(stage.rule.reach for stage in self._model.stages)
        derived = {
            "sensing": say(
                "concepts.sensing_near" if steps == 1 else "concepts.sensing_far", steps=steps
            ),
            "interaction": " ".join(say(f"concepts.{kind}") for kind in kinds),
            "stochasticity": self._stochasticity(),
            "observation": observation,
        }
        return [
            f"**{say(f'headings.{key}')}.** "
            + (
                " ".join([derived[key], *self._remark(key)])
                if key in derived
                else self._answer(key)
            )
            for key in _CONCEPTS
        ]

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

    def _answer(self, key: str) -> str:
        if key in self._known:
            return self._known[key]
        self.unanswered.append(key)
        return self._open(key)

    def _open(self, key: str) -> str:
        return self._say(
            "front.unanswered", key=inline(key), question=self._say(f"questions.{key}")
        )

    def _remark(self, key: str) -> list[str]:
        return [self._known[key]] if key in self._known else []


def _process(model: Model) -> str:
    if isinstance(model.rule, DerivativeRule):
        return "coupled"
    return "processes" if model.rule.stage_names else "process"


def _entities(rule_info: RuleInfo) -> str:
    if rule_info.exchanges:
        return "movers"
    return "occupants" if rule_info.has_vacancies else "sites"


def _built_in(say: Wording, model: Model) -> dict[str, str]:
    if not model.rule.built_in:
        return {}
    answers = say.models["all"] | say.models[type(model.rule).__name__]
    return {key: text for key, text in answers.items() if text}


def _given(answers: Mapping[str, object]) -> dict[str, str]:
    given = {}
    for key, text in answers.items():
        name = choice("ODD question", key, QUESTIONS + REMARKS)
        if not isinstance(text, str | int | float):
            raise InputError(f"The answer to {name} must be text, not {type(text).__name__}.")
        if str(text).strip():
            given[name] = plain(text)
    return given
