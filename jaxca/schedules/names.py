"""Schedules by name."""

from collections.abc import Callable

from jaxca.errors import InputError, spelling, unknown
from jaxca.schedules.base import Schedule
from jaxca.schedules.selection import Poisson, WithReplacement
from jaxca.schedules.sweeps import (
    AlphaAsynchronous,
    Checkerboard,
    FixedSweep,
    RandomPermutation,
    Synchronous,
)

_PLAIN: dict[str, Schedule] = {
    schedule.name: schedule
    for schedule in (
        Synchronous(),
        FixedSweep(),
        FixedSweep("reversed"),
        FixedSweep("random"),
        RandomPermutation(),
        WithReplacement(),
        Poisson(),
        Checkerboard(),
    )
}
_WITH_NUMBER: dict[str, Callable[[float], Schedule]] = {
    "alpha": AlphaAsynchronous,
    "poisson": Poisson,
}

NAMES = (*_PLAIN, "alpha:0.5")


def resolve(schedule: str | Schedule) -> Schedule:
    """The schedule that a name stands for. A Schedule passes through."""
    if isinstance(schedule, Schedule):
        return schedule
    if not isinstance(schedule, str):
        raise unknown("schedule", schedule, NAMES)
    head, colon, number = schedule.partition(":")
    name = spelling(head)
    if name in _PLAIN and not colon:
        return _PLAIN[name]
    if name in _WITH_NUMBER:
        try:
            value = float(number)
        except ValueError:
            raise InputError(f"The schedule {schedule!r} needs a number: {name}:0.5.") from None
        return _WITH_NUMBER[name](value)
    if name.startswith("async"):
        raise InputError(
            f"{schedule!r} could mean several schedules, which give different results. Choose "
            f"from: {', '.join(NAMES[1:])}."
        )
    raise unknown("schedule", schedule, NAMES)
