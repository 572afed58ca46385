"""Between the user's time and a place in the run."""

import math
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from jaxca._support import checks


class Clock(NamedTuple):
    """Converts between time and a place in the run: whole steps done, and ticks into the next.

    Times are exact fractions on the host; float32 could not hold late ones. On the device a number
    of ticks is two words, its whole part and its fraction.
    """

    period: Fraction  # time units in a step
    ticks: Fraction  # ticks in a step
    events: float  # expected events in a step

    @property
    def length(self) -> np.ndarray:
        """The ticks in a step, as two words."""
        return np.array(divmod(math.floor(self.ticks * 2**32), 2**32), np.uint32)

    def locate(self, numerator: int, denominator: int) -> tuple[int, int, int]:
        """The steps, whole ticks and fraction of a tick that end at or before a time."""
        denominator *= self.period.numerator
        steps, rest = divmod(numerator * self.period.denominator, denominator)
        fixed = (rest * self.ticks.numerator << 32) // (denominator * self.ticks.denominator)
        return steps, *divmod(fixed, 1 << 32)

    def span(self, time: Fraction) -> np.ndarray:
        """`locate` as three words. Any time past the longest run is as good as another."""
        steps, *ticks = self.locate(*time.as_integer_ratio())
        return np.array([min(steps, checks.INT32_MAX), *ticks], np.uint32)

    def steps_covering(self, time: Fraction) -> int:
        return math.ceil(time / self.period)

    def time(self, steps: np.ndarray | int, whole: np.ndarray, fraction: np.ndarray) -> np.ndarray:
        """The time of a place in the run. For whole ticks it is the nearest float."""
        per_step = float(self.ticks)
        ticks = np.asarray(steps, float) * per_step + whole + fraction / 2**32
        return ticks * float(self.period.numerator) / (per_step * float(self.period.denominator))
