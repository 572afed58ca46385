"""A schedule whose opportunities are Euler steps of a rule that gives derivatives."""

import re
from fractions import Fraction

import equinox as eqx

from jaxca._support import checks
from jaxca._support.clock import Clock
from jaxca.errors import InputError, NotSupportedError
from jaxca.schedules import names
from jaxca.schedules.base import Schedule, checked_process
from jaxca.schedules.description import Description
from jaxca.schedules.processes import EventProcess
from jaxca.spaces import Space
from jaxca.spaces.labels import replaced

_STEP_OPTION = re.compile(r":\s*step\s*=([^:]*)")


class EulerSteps(Schedule):
    """At each of its opportunities under `schedule`, a site takes one Euler step of length `step`.

    What `schedule` does in one time unit now takes the time `step`. The time of a run is therefore
    that of the differential equations. By name it is written as "fixed-sweep:step=0.1".
    """

    schedule: Schedule
    step: float = eqx.field(static=True)

    def __init__(self, schedule: str | Schedule, step: float) -> None:
        self.schedule = resolve(schedule)
        self.step = checks.step("The Euler step", step)
        if self.schedule.unwrapped is not self.schedule:
            raise InputError(
                f"{self.schedule.name} already has a step or a delay. Give the step once, and any "
                "delays around it, as in Delayed('fixed-sweep:step=0.1', observation=2)."
            )
        if getattr(self.schedule, "over_time", None) is not None:
            raise NotSupportedError(
                "Under clocks whose rates change over time, Euler steps of one length would not "
                "keep the time of the equations. Give the rule a Series as a parameter instead."
            )

    @property
    def unwrapped(self) -> Schedule:
        return self.schedule

    @property
    def euler_step(self) -> float:
        return self.step

    @property
    def name(self) -> str:
        return f"{self.schedule.name}:step={checks.show(self.step)}"

    def describe(self) -> str:
        return (
            f"An update is one Euler step of length {checks.show(self.step)}, and a time unit of "
            f"this schedule lasts that long in the model: {self.schedule.describe()}"
        )

    def for_reach(self, steps: int) -> Schedule:
        inner = self.schedule.for_reach(steps)
        return self if inner is self.schedule else replaced(self, schedule=inner)

    def step_length(self, space: Space) -> Fraction:
        return self.clock(space).period

    def clock(self, space: Space) -> Clock:
        own = self.schedule.clock(space)
        return own._replace(period=own.period * checks.rational(self.step))

    def event_process(self, space: Space) -> EventProcess:
        return checked_process(self.schedule, space)

    def description(self, space: Space, moves: bool) -> Description:
        return self.schedule.description(space, moves)


def resolve(schedule: str | Schedule) -> Schedule:
    """The schedule that a name stands for, with any step. A Schedule passes through."""
    if not isinstance(schedule, str) or not (option := _STEP_OPTION.search(schedule)):
        return names.resolve(schedule)
    try:
        step = float(option[1])
    except ValueError:
        raise InputError(f"The step in {schedule!r} must be a number, as in step=0.1.") from None
    return EulerSteps(_STEP_OPTION.sub("", schedule, count=1), step)
