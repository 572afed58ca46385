"""`odd`: the ODD protocol description of a model, from the objects that run."""

from collections.abc import Mapping
from typing import cast

import xarray as xr
from numpy.typing import ArrayLike

from jaxca.agents.model import AgentModel
from jaxca.auditing.result import Audit
from jaxca.comparison.result import Comparison
from jaxca.comparison.stops import Stops
from jaxca.errors import NotSupportedError, choice
from jaxca.model import Model
from jaxca.observables.names import Observed
from jaxca.observables.stopping import StopWhen
from jaxca.odes import ODE
from jaxca.reporting.odd import experiments, matching, observing
from jaxca.reporting.odd.agents import AgentWriter
from jaxca.reporting.odd.equations import OdeWriter
from jaxca.reporting.odd.lattice import LatticeWriter
from jaxca.reporting.odd.wording import LANGUAGES, Wording
from jaxca.reporting.odd.writer import DescribedRuns, OddWriter
from jaxca.simulation import schedule_lists
from jaxca.simulation.kinds import AnyModel, kind_of
from jaxca.simulation.timeline import Timeline

#: For each class of model, the class that describes it.
WRITERS: dict[type, type[OddWriter]] = {
    Model: LatticeWriter,
    ODE: OdeWriter,
    AgentModel: AgentWriter,
}


class OddText(str):
    """Markdown text. `unanswered` names the questions that it leaves open."""

    unanswered: tuple[str, ...]
    #: Those questions in full, in the language of the text.
    questions: tuple[str, ...]

    def _repr_markdown_(self) -> str:
        return str(self)


def odd(
    model: AnyModel,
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
    kind = kind_of(model)
    writes = next((WRITERS[own] for own in type(model).__mro__ if own in WRITERS), None)
    if writes is None:
        raise NotSupportedError(kind.refusal("odd", "has no wording for one"))
    say = Wording(choice("language", lang, LANGUAGES), writes.texts)
    _, observe, stop_at_absorption, _ = Stops.of(observe, stop_at_absorption, stop_when)
    data, source, records = None, None, observing.Records(every)
    if result is not None:
        if isinstance(result, Audit):
            data = result.comparison.to_dataset().assign_attrs(audit_verdict=result.verdict)
            source = result.comparison.source
        elif isinstance(result, Comparison):
            data, source = result.to_dataset(), result.source
        else:
            data = matching.checked_result(result)
        if source is not None:
            schedules = source.schedules
            stop_when = cast(StopWhen | None, source.arguments["stop_when"])
        schedules = schedules or matching.schedules_of(data)
        stop_at_absorption = "censored" in data or "censored_mean" in data
        time, records = data["time"].values[-1], observing.Records.at(data["time"].values)
    elif times is not None:
        listed = Timeline.of(time, every, times).times()
        time, records = listed[-1], observing.Records(None, listed)
    labelled = kind.labelled(schedules or kind.usual_schedule())
    runs = DescribedRuns(
        labelled, time, records, observe, stop_when, stop_at_absorption, data, source
    )
    writer = writes(say, model, runs, answers or {})
    body = writer.protocol()
    if data is not None:
        body += [f"## {say('headings.experiments')}", *experiments.describe(say, data)]
    text = OddText(
        "\n\n".join([*body, f"## {say('headings.references')}", say("front.references")]) + "\n"
    )
    text.unanswered = tuple(writer.unanswered)
    text.questions = tuple(map(writer.question, text.unanswered))
    return text
