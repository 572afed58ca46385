"""Refuse to describe a result that another model or schedule gave."""

from collections.abc import Iterable

import xarray as xr

from jaxca.errors import InputError
from jaxca.model import Model
from jaxca.schedules import Schedule
from jaxca.simulation.kinds import kind_of
from jaxca.simulation.planning import Plan, digest_method
from jaxca.simulation.schedule_lists import SCHEDULE_AXES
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
        raise InputError(
            f"The result was run under {', '.join(schedules_of(data))}, and not under "
            f"{', '.join(plans)} as given here. Give the very schedules and delays that ran."
        )
    comparable = facts.get("digest_method") == digest_method() and not axes & {"rule", "size"}
    digest = first.code_digests().get("code of the rule")
    if comparable and facts.get("rule_digest", digest) != digest:
        raise InputError(
            f"The result is of another model: the code of {first.model.rule.describe()} differs."
        )
