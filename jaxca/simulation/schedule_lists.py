"""The schedules that a study or a picture runs a model under, each with a label."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from jaxca.errors import NotSupportedError
from jaxca.odes import methods
from jaxca.schedules import Delayed
from jaxca.simulation.kinds import AnyModel, kind_of
from jaxca.simulation.simulator import ScheduleOrMethod

_Given = str | ScheduleOrMethod
Schedules = Iterable[_Given] | Mapping[str, _Given] | _Given | None

#: The axis of a sweep that gives the value after a schedule's bare name.
VALUE_OF = {
    "alpha": "alpha",
    "poisson": "rate",
    "gamma": "shape",
    "weibull": "shape",
    "periodic": "period",
    "refractory": "period",
    **dict.fromkeys(methods.FIXED_ORDERS, "step"),
    **dict.fromkeys(methods.ADAPTIVE_FAMILIES, "tolerance"),
}
DELAYS = ("observation_delay", "execution_delay")
SCHEDULE_AXES = ("schedule", *dict.fromkeys(VALUE_OF.values()), *DELAYS)


def default_schedules(model: AnyModel) -> tuple[str, ...]:
    return kind_of(model).default_schedules()


def usual_schedule(model: AnyModel) -> str:
    """The one to use where a single schedule is needed and none is named."""
    return kind_of(model).usual_schedule()


def labelled(schedules: Schedules, model: AnyModel) -> dict[str, Any]:
    """Schedules by distinct labels, from a mapping, a list, one schedule, or None for the usual."""
    return kind_of(model).labelled(schedules)


def with_delays(schedule: Any, delays: Sequence[Any]) -> Any:
    """With an observation delay and an execution delay, unless both are zero."""
    if not any(delays):
        return schedule
    if methods.is_method(schedule):
        raise NotSupportedError(
            f"A delay holds back the events of a schedule, but {methods.resolve(schedule).name} is "
            "a method for differential equations, which has none. A rule that gives derivatives "
            "can take Euler steps instead, as under 'synchronous:step=0.01'."
        )
    return Delayed(schedule, *delays)
