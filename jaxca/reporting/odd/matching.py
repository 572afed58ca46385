"""Refuse to describe a result that another model or schedule gave."""

from collections.abc import Iterable

import xarray as xr

from jaxca.agents.model import AgentModel
from jaxca.errors import InputError
from jaxca.model import Model
from jaxca.schedules import Schedule
from jaxca.simulation.agent_kind import AgentKind
from jaxca.simulation.agent_simulator import AgentSimulator
from jaxca.simulation.kinds import RunOptions, kind_of
from jaxca.simulation.planning import Plan, digest_method
from jaxca.simulation.schedule_lists import SCHEDULE_AXES
from jaxca.simulation.timeline import Timeline
from jaxca.sweeping.loading import axes_of

_REPLACED_BY = {"rule": {"rule"}, "space": {"size"}, "start": {"initial", "initial_density"}}


def checked_result(data: object) -> xr.Dataset:
    if not isinstance(data, xr.Dataset) or "model" not in data.attrs or "time" not in data.dims:
        raise InputError("The result must be one of simulate, compare, audit or sweep.")
    return data


def check_model(data: xr.Dataset, model: Model) -> None:
    axes = set(axes_of(data))
    words = model.descriptions()
    mismatch = InputError(
        f"The result is of another model, {data.attrs['model']}, and not of {words['model']}."
    )
    # A sweep records the start by position.
    by_position = model.initial.numbered(model.space).describe()
    for part, replacing in _REPLACED_BY.items():
        ran = data.attrs.get(f"first_{part}", data.attrs.get(part))
        if axes & replacing or ran == words[part] or (part, ran) == ("start", by_position):
            continue
        # A sweep over the rule's parameters records the model at its first point.
        first = {axis: data[axis].values[0] for axis in axes & model.rule.parameter_values().keys()}
        try:
            at_first_point = kind_of(model).varied(first).descriptions()
        except InputError as error:
            raise mismatch from error
        if ran != at_first_point[part]:
            raise mismatch


def schedules_of(data: xr.Dataset) -> list[str]:
    on_axis = "schedule" in data.coords
    return list(dict.fromkeys(data["schedule"].values.tolist() if on_axis else [data.schedule]))


def check_plans(data: xr.Dataset, plans: dict[str, Plan], given: Iterable[Schedule]) -> None:
    facts = data.attrs
    axes = set(axes_of(data))
    first = next(iter(plans.values()))
    if "description" in data.coords:
        described = [" ".join(dict.fromkeys(item.terms().values())) for item in plans.values()]
        same = described == data["description"].values.tolist()
    elif "schedule" in axes:
        same = len(plans) == len(schedules_of(data))
    else:
        differs = axes & set(SCHEDULE_AXES)
        words = [item.schedule.describe() for item in plans.values()]
        recorded = [facts["schedule_description"]]
        # A sweep records a schedule as it was given, before thinning takes a bound from the rule.
        as_given = "design" in facts and [item.describe() for item in given] == recorded
        same = bool(differs) or as_given or words == recorded
    if not same:
        raise _other_schedules(data, plans)
    comparable = facts.get("digest_method") == digest_method() and not axes & {"rule", "size"}
    digest = first.code_digests().get("code of the rule")
    if comparable and facts.get("rule_digest", digest) != digest:
        raise InputError(
            f"The result is of another model: the code of {first.model.rule.describe()} differs."
        )


def check_agent_runs(
    data: xr.Dataset, model: AgentModel, simulators: dict[str, AgentSimulator]
) -> None:
    facts, axes = data.attrs, set(axes_of(data))
    # A sweep records the model at its first point.
    first = {axis: data[axis].values.tolist()[0] for axis in axes & model.parameters.keys()}
    kind = AgentKind(model.with_parameters(**first))
    words = kind.descriptions()
    # An axis of a function that makes the model may have changed all but its name.
    is_remade = bool(axes - first.keys() - {"schedule", *SCHEDULE_AXES})
    parts = ["name"] if is_remade else ["rule", "space", "start"]
    if any(facts.get(f"first_{part}", facts.get(part)) != words[part] for part in parts):
        raise InputError(
            f"The result is of another model, {facts['model']}, and not of {words['model']}."
        )
    if not is_remade and facts.get("digest_method") == digest_method():
        schedule = next(iter(simulators.values())).schedule
        now = kind.simulator(schedule, {}, Timeline.of(0), RunOptions()).remarks()
        if facts.get("model_digest") != now["model_digest"]:
            raise InputError(
                f"The result is of another model: the code or the start of {words['name']} differs."
            )
    terms = [own.terms() for own in simulators.values()]
    if "description" in data.coords:
        described = [" ".join(dict.fromkeys(own.values())) for own in terms]
        same = described == data["description"].values.tolist()
    elif "schedule" in axes:
        same = list(simulators) == schedules_of(data)
    else:
        names = [own.schedule.name for own in simulators.values()]
        given = names, terms[0]["schedule_description"]
        recorded = [facts["schedule"]], facts["schedule_description"]
        same = bool(axes & set(SCHEDULE_AXES)) or given == recorded
    if not same:
        raise _other_schedules(data, simulators)


def _other_schedules(data: xr.Dataset, labels: Iterable[str]) -> InputError:
    return InputError(
        f"The result was run under {', '.join(schedules_of(data))}, and not under "
        f"{', '.join(labels)} as given here. Give the very schedules and delays that ran."
    )
