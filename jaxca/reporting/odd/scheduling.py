"""A schedule as the ODD protocol asks for it: procedure, selection, repeats and conflicts."""

from typing import Any

import numpy as np

from jaxca import parameters, schedules
from jaxca._support import checks, user_code
from jaxca.parameters import Series
from jaxca.reporting.odd.code import listing
from jaxca.reporting.odd.wording import Wording, fenced, inline
from jaxca.rules import RateRule
from jaxca.schedules.attributes import Attribute
from jaxca.schedules.block_sequential import BlockSequential
from jaxca.schedules.direct_method import DirectMethod
from jaxca.schedules.random_sequential import RandomSequential
from jaxca.schedules.renewal import Renewal, RenewalProcess
from jaxca.simulation.planning import Plan


def describe(say: Wording, planned: Plan, stopping: str) -> list[str]:
    """The paragraphs for one schedule. They follow its event process, which engines execute."""
    planned.check_events_are_known("The ODD text")
    kind, selection = _selection(say, planned)
    procedure = [say(f"procedure.{kind}")]
    if not planned.process.one_at_a_time:
        often, pair = planned.neighbors_together()
        names = [inline(planned.model.space.site_name(site)) for site in pair]
        procedure.append(say(f"together.{often}", sites=say.joined(names) if names else ""))
    if isinstance(planned.model.rule, RateRule) and kind not in ("race", "thinning"):
        procedure.append(say("procedure.rates_converted"))
    code = say(f"pseudocode.{kind}")
    if planned.delays and isinstance(delayed := planned.schedule, schedules.Delayed):
        if delayed.observation:
            lag = checks.show(delayed.observation)
            procedure.append(say(f"procedure.observation_{delayed.own_state}", delay=lag))
            code = say("pseudocode.observation", delay=lag) + code
        if delayed.execution:
            procedure.append(say("procedure.execution", delay=checks.show(delayed.execution)))
            rule = planned.model.rule
            if counters := rule.checked_counters():
                counted = say.joined(list(map(inline, counters)))
                procedure.append(say("procedure.counters", names=counted))
            if rule.drops_stale_decisions:
                procedure.append(say("procedure.stale"))
            code = say("pseudocode.execution", delay=checks.show(delayed.execution)) + code
    items = {
        "procedure": " ".join(procedure),
        "selection": selection,
        "repeats": _repeats(say, planned, kind),
        "conflicts": _conflicts(say, planned),
        "time_unit": say(f"time_unit.{kind if kind in _OWN_UNITS else 'sweep'}"),
        "stopping": stopping,
    }
    listed = "\n".join(f"- **{say(f'headings.{key}')}.** {text}" for key, text in items.items())
    paragraphs = [listed, fenced(code, "text")]
    if digest := planned.code_digests().get("code of the schedule"):
        own: Any = planned.schedule.undelayed
        used = [
            getattr(getattr(own, "law", None), "sampler", None),
            getattr(own, "over_time", None),
        ]
        used += [item.source for item in parameters.find(own, Attribute)]
        shown = [listing(say, function) for function in used if callable(function)]
        paragraphs += [say("procedure.code", digest=digest), *shown] * any(map(callable, used))
    return paragraphs


_OWN_UNITS = ("alpha", "draws", "poisson", "thinning", "race", "calendar")


def amount(say: Wording, value: Any) -> str:
    """A number, a short list in full, or an array by its range and checksum."""
    array = np.asarray(value)
    if array.size <= 16:
        return ", ".join(map(checks.show, array.ravel()))
    low, high = checks.show(array.min()), checks.show(array.max())
    return say(
        "words.array", count=array.size, low=low, high=high, digest=inline(checks.show(array))
    )


def _selection(say: Wording, planned: Plan) -> tuple[str, str]:
    process: Any = planned.process
    schedule: Any = planned.schedule.undelayed
    if isinstance(process, DirectMethod):
        return "race", say("selection.race")
    if isinstance(process, RenewalProcess):
        assert isinstance(schedule, Renewal)
        law = say(f"laws.{schedule.label}", name=inline(schedule.law_name))
        values = [f"{inline(key)} = {amount(say, v)}" for key, v in schedule.parameters.items()]
        ties = say(f"ties.{process.ties}")
        law += f" ({'; '.join(values)})" if values else ""
        return "calendar", say("selection.calendar", law=law, ties=ties)
    if isinstance(process, RandomSequential):
        return _of_draws(say, process, schedule)
    assert isinstance(process, BlockSequential)
    if process.share is not None:
        return "alpha", say("selection.alpha", alpha=checks.show(float(planned.clock.period)))
    if process.simultaneous:
        return "synchronous", say("selection.synchronous")
    if process.by is not None:
        end = "highest" if process.highest_first else "lowest"
        text = say(
            f"selection.{end}",
            by=inline(process.by.describe()),
            ties=say(f"ties.{schedule.ties}"),
        )
    elif type(schedule) is schedules.Checkerboard:
        text = say("selection.checkerboard")
    elif type(schedule) is schedules.Coloring:
        text = say(
            "selection.coloring",
            count=int(process.blocks.max()) + 1,
            steps=schedule.distance,
            labels=amount(say, process.blocks),
        )
    elif not process.alone:
        order = "blocks_fixed" if process.shuffle == "never" else "blocks_random"
        text = say(f"selection.{order}", labels=amount(say, process.blocks))
    elif process.shuffle != "never":
        text = say("selection.once" if process.shuffle == "once" else "selection.permutation")
    else:
        order = getattr(schedule, "kind", "given")
        text = say(f"selection.{order}", order=amount(say, process.order))
    return "sweep" if process.alone else "blocks", text


def _of_draws(say: Wording, process: RandomSequential, schedule: Any) -> tuple[str, str]:
    if process.thinned_from is not None:
        return "thinning", say("selection.thinning", bound=f"{float(process.thinned_from):.7g}")
    if not process.at_poisson_points:
        if process.table is None:
            return "draws", say("selection.uniform")
        return "draws", say("selection.weighted", weights=amount(say, schedule.weights))
    text, forcing = say("selection.poisson", rates=amount(say, schedule.rates)), schedule.over_time
    factors = [schedule.by.describe()] if schedule.by else []
    if forcing is not None:
        factors.append(
            forcing.describe()
            if isinstance(forcing, Series)
            else f"{user_code.name_of(forcing)}(t)"
        )
    if factors:
        text += " " + say("selection.factors", factors=say.joined(list(map(inline, factors))))
    return "poisson", text


def _repeats(say: Wording, planned: Plan, kind: str) -> str:
    process = planned.process
    schedule = planned.schedule.undelayed
    if isinstance(schedule, schedules.Periodic) and not np.ptp(schedule.parameters["period"]):
        return say("repeats.periodic")
    if not isinstance(process, BlockSequential):
        return say("repeats.any")
    text = say("repeats.at_most_once" if kind == "alpha" else "repeats.once")
    if planned.program.transition.rule_info.moves and not process.simultaneous:
        text += " " + say("repeats.agents" if process.by_agent else "repeats.sites")
    return text


def _conflicts(say: Wording, planned: Plan) -> str:
    conflicts = planned.conflicts
    if not planned.program.transition.rule_info.moves:
        return say("conflicts.own_site")
    if conflicts is None:
        text = say("conflicts.one_at_a_time")
    elif conflicts.priority is None:
        text = say(f"conflicts.{conflicts.policy}")
    elif isinstance(conflicts.priority, Attribute):
        text = say("conflicts.attribute", by=inline(conflicts.priority.describe()))
    else:
        text = say("conflicts.ranks", ranks=amount(say, conflicts.priority))
    lands_later = getattr(planned.delays, "to_effect", None) is not None
    return f"{text} {say('conflicts.late')}" if lands_later else text
