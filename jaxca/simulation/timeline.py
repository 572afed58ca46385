"""When a run is recorded."""

import math
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np

from jaxca._support import checks
from jaxca._support.clock import Clock
from jaxca.errors import InputError, NotSupportedError


def log_times(first: int, last: int, number: int) -> np.ndarray:
    """At most `number` whole times from `first` to `last`, evenly spaced on a logarithmic axis.

    Each is rounded to a whole time, at which a synchronous step or a sweep has just ended. Early
    times that round to the same one appear once.
    """
    first = int(checks.integers("first", checks.parameter("first", first), 1))
    last = int(checks.integers("last", checks.parameter("last", last), first))
    number = checks.whole("number", number, 2, 10**6)
    return np.unique(np.round(np.geomspace(first, last, number)).astype(np.int64))


class Timeline(NamedTuple):
    """Records at 0, `every`, 2·`every`, … and at `end`, unless the times are `listed`."""

    end: Fraction
    every: Fraction
    listed: tuple[Fraction, ...] = ()

    @classmethod
    def of(cls, time: Any, every: Any = None, times: Any = None) -> "Timeline":
        """From the arguments of `simulate`. The end is always recorded."""
        if times is not None:
            # An `every` of 1 is the default of the entry points.
            if every is not None and checks.parameter("every", every) != 1:
                raise InputError("Give every or times, not both.")
            return cls._listing(time, times)
        if time is None:
            raise InputError("Give the time at which the runs end, or the times of the records.")
        if np.ndim(time):
            raise InputError("time is when the runs end. Give a list of record times as times=.")
        end = checks.rational(checks.parameter("time", time, 0))
        if every is None:
            return cls(end, end or Fraction(1))
        interval = checks.rational(checks.parameter("every", every, 0))
        if interval == 0:
            raise InputError("every must be above 0: it is the time between records.")
        if end / interval > 10**15:
            raise InputError(f"every={float(interval):g} would give more than 10^15 records.")
        return cls(end, interval)

    @classmethod
    def _listing(cls, time: Any, times: Any) -> "Timeline":
        given = checks.numbers("Each of the times", times, 0)
        if given.ndim > 1 or not given.size:
            raise InputError(
                f"times must be a list of at least one time, not an array of shape {given.shape}."
            )
        # NumPy's geomspace gives 999999.9999999985 for a million, which is one whole step earlier.
        nearest = np.round(given)
        given = np.where(np.isclose(given, nearest, rtol=1e-13, atol=0), nearest, given)
        wanted = set(map(checks.rational, np.unique(given)))
        end = max(wanted) if time is None else cls.of(time).end
        if max(wanted) > end:
            raise InputError(
                f"The times go up to {float(max(wanted)):.15g}, but the runs end at "
                f"time={float(end):.15g}. Leave out time, and they end at the last of them."
            )
        return cls(end, end or Fraction(1), tuple(sorted(wanted | {end})))

    @classmethod
    def at(cls, times: Any) -> tuple["Timeline", np.ndarray]:
        """Records at time 0 and at these times, and which record each of them is."""
        given = checks.numbers("A time", times, 0)
        distinct, places = np.unique(np.append(given, 0), return_inverse=True)
        listed = tuple(map(checks.rational, distinct))
        return cls(listed[-1], listed[-1], listed), places[:-1].reshape(given.shape)

    @property
    def records(self) -> int:
        return len(self.listed) or math.ceil(self.end / self.every) + 1

    def times(self) -> np.ndarray:
        """Integers if every time is whole, and else the nearest floats."""
        if not self.listed and self.end.denominator == self.every.denominator == 1:
            interval = min(int(self.every), int(self.end))
            return np.minimum(np.arange(self.records) * interval, int(self.end))
        if self.listed and all(time.denominator == 1 for time in self.listed):
            return np.array([int(time) for time in self.listed])
        return np.array([a / b for a, b in self._ratios()])

    def fractions(self) -> list[Fraction]:
        return [Fraction(*ratio) for ratio in self._ratios()]

    def places(self, clock: Clock) -> tuple[np.ndarray, np.ndarray | None]:
        """Each record's whole steps, and its ticks into the next unless those are all zero."""
        located = np.array([clock.locate(*ratio) for ratio in self._ratios()], np.int64)
        ticks = located[:, 1:].astype(np.uint32)
        return located[:, 0].astype(np.int32), ticks if ticks.any() else None

    def splits_steps(self, clock: Clock) -> bool:
        """Whether some record falls inside a step."""
        return any(
            time % clock.period for time in self.listed or (self.end, min(self.every, self.end))
        )

    def check_length(self, clock: Clock) -> None:
        steps = clock.steps_covering(self.end)
        if steps >= checks.INT32_MAX:
            raise NotSupportedError(
                f"time={float(self.end):g} is too long: a run has fewer than "
                f"{checks.INT32_MAX:,} steps."
            )

    def _ratios(self) -> list[tuple[int, int]]:
        if self.listed:
            return [time.as_integer_ratio() for time in self.listed]
        top, bottom = self.every.as_integer_ratio()
        return [(k * top, bottom) for k in range(self.records - 1)] + [self.end.as_integer_ratio()]
