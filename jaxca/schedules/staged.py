"""A schedule for each stage of a model, and the event process of the stages taken together."""

from collections.abc import Sequence
from fractions import Fraction

import equinox as eqx

from jaxca._support.clock import Clock
from jaxca._support.user_code import Fingerprint
from jaxca.errors import InputError, NotSupportedError
from jaxca.schedules import euler_steps, names
from jaxca.schedules.base import Schedule, checked_process
from jaxca.schedules.distributions import EventDistribution
from jaxca.schedules.processes import EventProcess
from jaxca.spaces import Space


class Staged(Schedule):
    """One schedule for each of the `rules.Stages` of a model, in their order.

    Its name joins theirs with a plus, as in "random-permutation+synchronous".
    """

    schedules: tuple[Schedule, ...]

    def __init__(self, *schedules: Schedule | str) -> None:
        self.schedules = tuple(map(resolve, schedules))
        if not self.schedules or any(isinstance(own, Staged) for own in self.schedules):
            raise InputError("Staged takes one plain schedule for each stage.")

    @property
    def name(self) -> str:
        each = [own.name for own in self.schedules]
        return each[0] if len(set(each)) == 1 else "+".join(each)

    def describe(self) -> str:
        each = [own.describe() for own in self.schedules]
        if len(set(each)) == 1:
            return f"In each stage in turn: {each[0]}"
        return " ".join(f"Stage {number}: {text}" for number, text in enumerate(each, 1))

    @property
    def built_in(self) -> bool:
        return all(own.built_in for own in self.schedules)

    def on(self, space: Space) -> "Staged":
        return Staged(*(own.on(space) for own in self.schedules))

    def checked(self) -> "Staged":
        return Staged(*(own.checked() for own in self.schedules))

    def clock(self, space: Space) -> Clock:
        clocks = [own.clock(space) for own in self.schedules]
        events = sum(clock.events / float(clock.period) for clock in clocks)
        return Clock(Fraction(1), Fraction(space.size), events)

    def event_process(self, space: Space) -> "StageSequence":
        return StageSequence.of(
            [checked_process(own, space) for own in self.schedules], self, space
        )


class StageSequence(EventProcess):
    """A step is a time unit of each stage in turn. All that it does counts as one moment."""

    processes: tuple[EventProcess, ...]
    is_memoryless: bool = eqx.field(static=True)

    @classmethod
    def of(
        cls, processes: Sequence[EventProcess], schedule: Staged, space: Space
    ) -> "StageSequence":
        memoryless = all(process.memoryless for process in processes)
        return cls(space.size, schedule.clock(space).length, tuple(processes), memoryless)

    @property
    def random(self) -> bool:
        return any(process.random for process in self.processes)

    @property
    def memoryless(self) -> bool:
        return self.is_memoryless

    @property
    def is_one_moment(self) -> bool:
        return True

    @property
    def fingerprints(self) -> tuple[Fingerprint, ...]:
        return sum((process.fingerprints for process in self.processes), ())

    def largest_share(self) -> float:
        return max(process.largest_share() for process in self.processes)

    def distribution(self, clock: Clock, moves: bool) -> EventDistribution:
        raise NotSupportedError("Each stage has events of its own, under a rule of its own.")


def resolve(schedule: str | Schedule) -> Schedule:
    """The schedule that a name stands for. A Schedule passes through."""
    if isinstance(schedule, str) and names.BETWEEN_STAGES.search(schedule):
        return Staged(*names.BETWEEN_STAGES.split(schedule))
    return euler_steps.resolve(schedule)


def for_stages(schedule: Schedule, stages: Sequence[str]) -> Schedule:
    """The schedule for a rule with these stages, or with none. A plain one serves every stage."""
    if not isinstance(schedule, Staged):
        if isinstance(schedule.undelayed, Staged):
            raise NotSupportedError("Stages cannot have delays, which would miss their changes.")
        return Staged(*[schedule] * len(stages)) if stages else schedule
    if not stages:
        raise InputError(
            f"The schedule {schedule.name} is for a model with stages, but this one has a single "
            "rule. Give one schedule, or make the rule with rules.Stages."
        )
    if len(schedule.schedules) != len(stages):
        raise InputError(
            f"The model has the {len(stages)} stages {', '.join(stages)}, but there are "
            f"{len(schedule.schedules)} schedules. Give one for each, or a plain one for all."
        )
    return schedule


def of_each_stage(schedule: Schedule) -> tuple[Schedule, ...]:
    """From what `for_stages` gave. With one rule it is that schedule alone."""
    return schedule.schedules if isinstance(schedule, Staged) else (schedule,)
