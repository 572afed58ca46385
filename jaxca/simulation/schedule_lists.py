"""The schedules that a study or a picture runs a model under, each with a label."""

from collections.abc import Iterable, Mapping

import equinox as eqx

from jaxca.errors import InputError
from jaxca.model import Model
from jaxca.rules import RateRule
from jaxca.schedules import Schedule, resolve
from jaxca.schedules.staged import for_stages
from jaxca.spaces import WellMixed

Schedules = Iterable[str | Schedule] | Mapping[str, str | Schedule] | str | Schedule | None


def default_schedules(model: Model) -> tuple[str, ...]:
    clocks = "+".join(map(_usual_clocks, model.stages))
    return "synchronous", "fixed-sweep", "random-permutation", "with-replacement", clocks


def _usual_clocks(model: Model) -> str:
    if not isinstance(model.rule, RateRule):
        return "poisson"
    return "gillespie" if model.rule.bound is None and not _suits_thinning(model) else "thinning"


def usual_schedule(model: Model) -> str:
    """The one to use where a single schedule is needed and none is named."""
    if model.rule.stage_names:
        return "+".join(map(usual_schedule, model.stages))
    if not isinstance(model.rule, RateRule):
        return "synchronous"
    return "thinning" if _suits_thinning(model) else "gillespie"


def _suits_thinning(model: Model) -> bool:
    """In a well-mixed population Gillespie's method works out all the rates after each change."""
    rule, space = model.rule, model.space
    if not isinstance(rule, RateRule) or not isinstance(space, WellMixed):
        return False
    return rule.bound_on(space) is not None


def labelled(schedules: Schedules, model: Model) -> dict[str, Schedule]:
    """Schedules by distinct labels, from a mapping, a list, one schedule, or None for the usual."""
    if schedules is None:
        schedules = default_schedules(model)
    if isinstance(schedules, Mapping):
        found = {str(label): resolve(schedule) for label, schedule in schedules.items()}
    else:
        if isinstance(schedules, str) or not isinstance(schedules, Iterable):
            schedules = [schedules]
        found = {}
        for schedule in map(resolve, schedules):
            if any(eqx.tree_equal(schedule, other) for other in found.values()):
                raise InputError(f"The schedule {schedule.name} is listed twice.")
            alike = sum(other.name == schedule.name for other in found.values())
            found[f"{schedule.name}-{alike + 1}" if alike else schedule.name] = schedule
    if not found:
        raise InputError("At least one schedule is needed.")
    stages = model.rule.stage_names
    return {
        label: for_stages(schedule, stages).on(model.space) for label, schedule in found.items()
    }
