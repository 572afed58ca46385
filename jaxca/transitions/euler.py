"""A rule that gives derivatives, as a schedule runs it: by Euler steps."""

import numpy as np

from jaxca import parameters
from jaxca.errors import InputError
from jaxca.model import Model
from jaxca.parameters import Series
from jaxca.rules import DerivativeRule, Rule
from jaxca.schedules import EulerSteps, Schedule
from jaxca.spaces.labels import replaced


def with_step(schedule: Schedule, rule: Rule) -> Schedule:
    """The schedule as it runs the rule: with the rule's default step, if it needs one."""
    if not isinstance(rule, DerivativeRule):
        if schedule.euler_step is not None:
            raise InputError(
                f"{schedule.name} takes Euler steps, but {rule.describe()} gives no derivatives. "
                "Leave out the step."
            )
        return schedule
    if schedule.euler_step is not None:
        return schedule
    if rule.default_step is None:
        raise InputError(
            f"{rule.describe()} gives derivatives, so a schedule needs the length of an Euler "
            f"step, as in '{schedule.unwrapped.name}:step=0.01'. Or give the rule a default_step, "
            "or name a method, such as 'adaptive'."
        )
    return schedule.with_delays_on(EulerSteps(schedule.undelayed, rule.default_step))


def stepped(model: Model, schedule: Schedule) -> Model:
    """The model with a rule whose update is the schedule's Euler step. Any other passes through."""
    if not isinstance(model.rule, DerivativeRule):
        return model
    step = with_step(schedule, model.rule).euler_step
    assert step is not None
    rule = parameters.substitute(model.rule, Series, lambda series: _one_step_late(series, step))
    return replaced(model, rule=rule.with_euler_step(step))


def _one_step_late(series: Series, step: float) -> Series:
    """An update ends a step, but Euler's method takes the derivative at its beginning.

    A held value already governs the events up to the end of its interval.
    """
    if series.between == "hold":
        return series
    rows = np.append(0, np.arange(len(series.times)))
    times = np.append(series.times[0], series.times + step)
    return replaced(series, times=times, values=series.values[rows])
