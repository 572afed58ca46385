"""A schedule as the ODD protocol asks for it: procedure, selection, repeats and conflicts."""

from collections.abc import Iterator

import numpy as np
from jax.typing import ArrayLike

from jaxca._support import checks
from jaxca.errors import NotSupportedError
from jaxca.reporting.odd.code import listing
from jaxca.reporting.odd.wording import Wording, fenced, inline
from jaxca.rules import RateRule
from jaxca.schedules.attributes import Attribute
from jaxca.schedules.description import Blank, Phrase, Procedure, Settings
from jaxca.simulation.planning import Analysis

_OWN_UNITS = (
    "alpha",
    "group",
    "draws",
    "poisson",
    "thinning",
    "gillespie",
    "renewal",
    "waiting_times",
)


def describe(say: Wording, planned: Analysis, stopping: str) -> list[str]:
    """The paragraphs for one schedule, from the description that it gives of itself."""
    if planned.stages:
        paragraphs = [f"{say('submodels.stages')} {stopping}"]
        for name, stage in zip(planned.model.rule.stage_names, planned.stages, strict=True):
            heading = f"#### {say('submodels.stage', name=inline(name))}"
            paragraphs += [heading, *describe(say, stage, say("submodels.stage_ends"))]
        return paragraphs
    moves = planned.transition.rule_info.moves
    described = planned.schedule.undelayed.description(planned.model.space, moves)
    kind = described.procedure
    items = {
        "procedure": " ".join(_procedure(say, planned, kind)),
        "selection": " ".join(rendered(say, phrase) for phrase in described.selection),
        "repeats": " ".join(rendered(say, phrase) for phrase in described.repeats),
        "conflicts": _conflicts(say, planned),
        "time_unit": say(f"time_unit.{kind if kind in _OWN_UNITS else 'sweep'}"),
        "stopping": stopping,
    }
    if (step := planned.schedule.euler_step) is not None:
        items["time_unit"] = say("time_unit.euler", step=checks.show(step), own=items["time_unit"])
    paragraphs = [as_items(say, items), fenced(_pseudocode(say, planned, kind), "text")]
    digests = planned.code_digests()
    digest = digests.get("code of the schedule") or digests.get("code of the schedule's events")
    if digest and described.code:
        paragraphs.append(say("procedure.code", digest=digest))
        paragraphs += [listing(say, piece) for piece in described.code]
    return paragraphs


def as_items(say: Wording, items: dict[str, str]) -> str:
    """A list in which each text follows its heading."""
    return "\n".join(f"- **{say(f'headings.{key}')}.** {text}" for key, text in items.items())


def amount(say: Wording, value: ArrayLike) -> str:
    """A number, a short list in full, or an array by its range and checksum."""
    array = np.asarray(value)

    def shown(number: np.generic) -> str:
        # A float32 0.1 means 0.1, not 0.10000000149.
        return checks.show(float(str(number)) if array.dtype == np.float32 else number)

    if array.size <= 16:
        return ", ".join(map(shown, array.ravel()))
    low, high = shown(array.min()), shown(array.max())
    return say(
        "words.array", count=array.size, low=low, high=high, digest=inline(checks.show(array))
    )


def rendered(say: Wording, value: Blank) -> str:
    if isinstance(value, Phrase):
        return say(value.key, **{name: rendered(say, part) for name, part in value.blanks.items()})
    if isinstance(value, Settings):
        pairs = [f"{inline(name)} = {amount(say, part)}" for name, part in value.values.items()]
        return f" ({'; '.join(pairs)})" if pairs else ""
    if isinstance(value, list):
        return say.joined(list(map(inline, value)))
    return inline(value) if isinstance(value, str) else amount(say, value)


def _procedure(say: Wording, planned: Analysis, kind: Procedure) -> Iterator[str]:
    rule, delay = planned.model.rule, planned.schedule.delay
    yield say(f"procedure.{kind}")
    if (step := planned.schedule.euler_step) is not None:
        yield say("procedure.euler", step=checks.show(step))
    if not planned.process.one_at_a_time:
        yield _together(say, planned)
    if isinstance(rule, RateRule) and planned.transition.conversion == "exponential":
        yield say("procedure.rates_converted")
    observation, execution = _delay_names(planned)
    if observation:
        own = "current" if delay.own_state_is_current else "delayed"
        yield say(f"procedure.observation_{own}", delay=observation)
    if delay.observation.ndim:
        yield say("procedure.observation_by_site", delays=amount(say, delay.observation))
    if execution:
        yield say("procedure.execution", delay=execution)
        if delay.execution.ndim:
            yield say("procedure.execution_by_site", delays=amount(say, delay.execution))
        if counters := rule.checked_counters():
            yield say("procedure.counters", names=say.joined(list(map(inline, counters))))
        if rule.drops_stale_decisions:
            yield say("procedure.stale")


def _delay_names(planned: Analysis) -> list[str]:
    """Each delay's number, a symbol if the sites' delays differ, or "" if it is zero."""
    observation, execution, _ = planned.schedule.delay
    names = []
    for delay, symbol in ((observation, "o(i)"), (execution, "e(i)")):
        number = checks.show(delay) if delay.any() else ""
        names.append(symbol if delay.ndim else number)
    return names


def _together(say: Wording, planned: Analysis) -> str:
    try:
        often, pair = planned.neighbors_together()
    except NotSupportedError:
        return say("together.unknown")
    names = [inline(planned.model.space.site_name(site)) for site in pair]
    return say(f"together.{often}", sites=say.joined(names) if names else "")


def _pseudocode(say: Wording, planned: Analysis, kind: Procedure) -> str:
    code = say(f"pseudocode.{kind}")
    if (step := planned.schedule.euler_step) is not None:
        code = say("pseudocode.euler", step=checks.show(step)) + code
    observation, execution = _delay_names(planned)
    if observation:
        code = say("pseudocode.observation", delay=observation) + code
    if execution:
        code = say("pseudocode.execution", delay=execution) + code
    return code


def _conflicts(say: Wording, planned: Analysis) -> str:
    conflicts = planned.conflicts
    if not planned.transition.rule_info.moves:
        return say("conflicts.own_site")
    if conflicts is None:
        text = say("conflicts.one_at_a_time")
    elif conflicts.priority is None:
        text = say(f"conflicts.{conflicts.policy}")
    elif isinstance(conflicts.priority, Attribute):
        text = say("conflicts.attribute", by=inline(conflicts.priority.describe()))
    else:
        text = say("conflicts.ranks", ranks=amount(say, conflicts.priority))
    rule_info = planned.transition.rule_info
    if rule_info.exchanges and planned.schedule.delay.execution.any():
        text += f" {say('conflicts.late')}"
    if rule_info.pairs:
        text += f" {say('conflicts.pairs')}"
    if rule_info.pairs and conflicts is not None and conflicts.policy == "all-lose":
        text += f" {say('conflicts.mutual')}"
    return text
