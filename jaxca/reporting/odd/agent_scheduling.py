"""Who acts when in an agent model, from the processes that its engine runs."""

from jaxca.agents.behaviors import AgentStage
from jaxca.agents.layout import AGENTS, GLOBALS, PATCHES
from jaxca.engines.compiled.agents.engine import AgentProblem
from jaxca.reporting.odd.code import listing
from jaxca.reporting.odd.scheduling import as_items, rendered
from jaxca.reporting.odd.wording import Wording, fenced, inline
from jaxca.schedules.attributes import Attribute
from jaxca.schedules.populations import AgentProcess


def describe(say: Wording, problem: AgentProblem, stopping: str) -> list[str]:
    """The paragraphs for one schedule."""
    model, paragraphs = problem.model, []
    stages = list(zip(model.stages, problem.processes, strict=False))
    for number, (stage, process) in enumerate(stages, 1):
        paragraphs.append(f"#### {say('submodels.stage', name=number)}: {actors(say, stage)}")
        paragraphs += _stage(say, problem, stage, process)
    used = [process for stage, process in stages if stage.table != GLOBALS]
    code = [piece for process in used for piece in process.description().code]
    if model.events is not None:
        process = problem.processes[-1]
        paragraphs.append(f"#### {say('headings.events')}: {actors(say, model.events)}")
        paragraphs.append(_events(say, problem, model.events, process))
        used.append(process)
    code += [own.source for process in used for own in process.attributes if callable(own.source)]
    timing = {0: "no_stages", 1: "one_stage"}.get(len(stages), "stages")
    items = {"time_unit": say(f"time_unit.{timing}"), "stopping": stopping}
    listings = [listing(say, piece) for piece in dict.fromkeys(code)]
    own_code = [say("procedure.own_code"), *listings] if code else []
    return [as_items(say, items), *paragraphs, *own_code]


def actors(say: Wording, stage: AgentStage) -> str:
    return say.joined([f"{inline(own.name)} ({who(say, own.actor)})" for own in stage.behaviors])


def who(say: Wording, actor: str) -> str:
    return say(f"words.{actor}") if actor in (PATCHES, GLOBALS) else inline(actor)


def _stage(
    say: Wording, problem: AgentProblem, stage: AgentStage, process: AgentProcess
) -> list[str]:
    if stage.table == GLOBALS:
        return [say("procedure.globals")]
    described = process.description()
    procedure = [say(f"procedure.{described.procedure}")]
    if stage.table == PATCHES:
        procedure.append(say("procedure.patches"))
    elif len(stage.behaviors) > 1:
        procedure.append(say("procedure.mixed"))
    items = {
        "procedure": " ".join(procedure),
        "selection": " ".join(rendered(say, phrase) for phrase in described.selection),
        "repeats": " ".join(rendered(say, phrase) for phrase in described.repeats),
        "conflicts": _conflicts(say, problem, stage, process),
    }
    if stage.table == AGENTS:
        first = process.newborn_acts
        first += "_in_stage" if first == "own_clock" and len(problem.model.stages) > 1 else ""
        items |= _births_and_deaths(say, problem, stage, process, first)
    return [as_items(say, items), fenced(say(f"pseudocode.{described.procedure}"), "text")]


def _events(say: Wording, problem: AgentProblem, events: AgentStage, process: AgentProcess) -> str:
    ties = [say("procedure.event_ties", ties=say(f"ties.{process.order}"))]
    if problem.model.stages:
        ties.append(say("procedure.events_first"))
    conflicts = _conflicts(say, problem, events, process)
    if process.order == "together" and _claims(problem, events):
        conflicts += f" {say('conflicts.tried_again')}"
    items = {
        "procedure": say("procedure.events"),
        "one_moment": " ".join(ties),
        "conflicts": conflicts,
    }
    return as_items(say, items | _births_and_deaths(say, problem, events, process, "event"))


def _births_and_deaths(
    say: Wording, problem: AgentProblem, stage: AgentStage, process: AgentProcess, first: str
) -> dict[str, str]:
    model = problem.model
    infos = [
        problem.infos[own]
        for each in (*model.stages, model.events)
        for own in (each.behaviors if each else ())
    ]
    deaths = say("deaths.never_act" if any(info.does("die") for info in infos) else "deaths.none")
    kills = any(("die", False) in problem.infos[own].actions for own in stage.behaviors)
    if kills and process.order == "together":
        deaths += f" {say('deaths.together')}"
    has_births = any(info.does("hatch") for info in infos)
    return {"newborns": say(f"newborns.{first if has_births else 'none'}"), "deaths": deaths}


def _conflicts(
    say: Wording, problem: AgentProblem, stage: AgentStage, process: AgentProcess
) -> str:
    if process.order != "together":
        return say("conflicts.one_at_a_time")
    policy, priority = process.conflicts.policy, process.conflicts.priority
    order = say("conflicts.random" if policy == "random" else "conflicts.priority")
    if isinstance(priority, Attribute):
        order = say("conflicts.attribute", by=inline(priority.describe()))
    sentences = [say("conflicts.no_claims")]
    if _claims(problem, stage):
        winner = say(f"conflicts.{'all-lose' if policy == 'all-lose' else 'granted'}", order=order)
        sentences = [say("conflicts.claims"), winner, say("conflicts.void")]
    if any(problem.infos[own].does("request") for own in stage.behaviors):
        sentences.append(say("conflicts.requests", order=order))
    return " ".join([*sentences, say("conflicts.writes")])


def _claims(problem: AgentProblem, stage: AgentStage) -> bool:
    return any(problem.infos[own].has_claims for own in stage.behaviors)
