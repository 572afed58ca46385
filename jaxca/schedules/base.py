"""What every schedule offers."""

import math
from abc import abstractmethod
from fractions import Fraction
from typing import NamedTuple

import equinox as eqx
import numpy as np

from jaxca.errors import InputError
from jaxca.schedules.timetables import Timetable
from jaxca.spaces import Space


class Clock(NamedTuple):
    """Converts between time and a place in the run: whole steps done, and ticks into the next.

    Times are exact fractions on the host; float32 could not hold late ones. On the device a number
    of ticks is two words, its whole part and its fraction.
    """

    period: Fraction  # time units in a step
    ticks: Fraction  # ticks in a step
    events: float  # expected events in a step

    def locate(self, numerator: int, denominator: int) -> tuple[int, int, int]:
        """The steps, whole ticks and fraction of a tick that end at or before a time."""
        denominator *= self.period.numerator
        steps, rest = divmod(numerator * self.period.denominator, denominator)
        fixed = (rest * self.ticks.numerator << 32) // (denominator * self.ticks.denominator)
        return steps, *divmod(fixed, 1 << 32)

    def steps_covering(self, time: Fraction) -> int:
        return math.ceil(time / self.period)

    def time(self, steps: np.ndarray | int, whole: np.ndarray, fraction: np.ndarray) -> np.ndarray:
        """The time of a place in the run. For whole ticks it is the nearest float."""
        per_step = float(self.ticks)
        ticks = np.asarray(steps, float) * per_step + whole + fraction / 2**32
        return ticks * float(self.period.numerator) / (per_step * float(self.period.denominator))


class Schedule(eqx.Module):
    """Who acts when. One time unit is one expected opportunity per site."""

    @property
    @abstractmethod
    def name(self) -> str:
        """A short label, as results show it."""

    @property
    @abstractmethod
    def random(self) -> bool:
        """Whether realizations differ in their order of events."""

    @abstractmethod
    def describe(self) -> str:
        """The schedule in a sentence."""

    @abstractmethod
    def timetable(self, space: Space) -> Timetable:
        """The events on this space, in the form that engines execute."""

    def clock(self, space: Space) -> Clock:
        return Clock(Fraction(1), Fraction(space.size), space.size)


def per_site(name: str, values: np.ndarray, space: Space) -> np.ndarray:
    """One value a site, flat, from an array that is flat or has the shape of the space."""
    if values.shape not in (space.shape, (space.size,)):
        raise InputError(
            f"{name} has shape {values.shape}, but the space has shape {space.shape}: give one "
            "value for each site."
        )
    return values.reshape(-1)
