"""Time between observing, deciding and acting."""

import dataclasses
import math
from collections.abc import Callable
from fractions import Fraction

import equinox as eqx
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxca._support import checks
from jaxca._support.clock import Clock
from jaxca.errors import InputError, NotSupportedError, choice
from jaxca.parameters import ParameterLike, PerSite, keeping_labels
from jaxca.schedules.base import Delay, Schedule, checked_process
from jaxca.schedules.block_sequential import BlockSequential
from jaxca.schedules.distributions import EventDistribution
from jaxca.schedules.euler_steps import resolve
from jaxca.schedules.processes import EventProcess
from jaxca.spaces import Space
from jaxca.spaces.labels import replaced

# Finding the simple fraction behind a float is slow, so more delays count as their decimals.
_MOST_FRACTIONS = 1024

_Rounding = Callable[[Fraction], int]


class Delays(EventProcess):
    """Another event process's events, whose effects come later. A span is None if it is zero."""

    inner: EventProcess
    #: From a decision to its effect: one span, or one for each site.
    to_effect: np.ndarray | Array | None
    #: From a decision to the moment that all sites see its effect. If the sites' spans to the
    #: effect differ, it counts from the effect.
    to_sight: np.ndarray | Array | None
    own_state_is_current: bool = eqx.field(static=True)
    #: How many events can await their effect, and how many can await being seen.
    capacities: tuple[int, int] = eqx.field(static=True)
    may_grow: bool = eqx.field(static=True)
    #: If the observation delays differ: how old the view of each site is, the longest of those
    #: spans, and how many of each site's last changes are kept.
    ages: np.ndarray | Array | None = None
    longest_age: np.ndarray | Array | None = None
    changes_kept: int = eqx.field(static=True, default=0)

    @property
    def effects_overtake(self) -> bool:
        """Whether a decision can take effect before an earlier one."""
        return self.to_effect is not None and len(self.to_effect.shape) > 1

    def enlarged(self) -> "Delays | None":
        """With more room for what is in transit, unless the user has set that or it is too much."""
        first, second, kept = (8 * room for room in (*self.capacities, self.changes_kept))
        if not self.may_grow or max(first, second, kept * self.size) > 2**30:
            return None
        return dataclasses.replace(self, capacities=(first, second), changes_kept=kept)

    @property
    def step_length(self) -> Fraction:
        return self.inner.step_length

    @property
    def memoryless(self) -> bool:
        return False

    def distribution(self, clock: Clock, moves: bool) -> EventDistribution:
        raise NotSupportedError("What happens next also depends on what is in transit.")


class Delayed(Schedule):
    """A schedule under which agents act on old information, or with a lag.

    An agent sees the others as it would have `observation` time units earlier, and itself as it is
    unless `own_state="delayed"`. A decision to change takes effect `execution` time units later.
    Each delay is one number, or one for each site, which is that of the site that decides.
    `capacity` is the most events that can be in transit. By default it grows as needed.
    """

    schedule: Schedule
    #: Delays by label are a PerSite, until `Schedule.on` puts them in the order of the sites.
    observation: np.ndarray | PerSite
    execution: np.ndarray | PerSite
    own_state: str = eqx.field(static=True)
    capacity: int | None = eqx.field(static=True)

    def __init__(
        self,
        schedule: str | Schedule,
        observation: ParameterLike = 0,
        execution: ParameterLike = 0,
        *,
        own_state: str = "current",
        capacity: int | None = None,
    ) -> None:
        self.schedule = resolve(schedule)
        if isinstance(self.schedule, Delayed):
            raise InputError("The schedule is already delayed. Give both delays to one Delayed.")
        self.observation = keeping_labels(_checked, "The observation delay", observation)
        self.execution = keeping_labels(_checked, "The execution delay", execution)
        self.own_state = choice("own_state", own_state, ("current", "delayed"))
        self.capacity = None if capacity is None else checks.whole("capacity", capacity, 1)

    @property
    def undelayed(self) -> Schedule:
        return self.schedule

    @property
    def unwrapped(self) -> Schedule:
        return self.schedule.unwrapped

    @property
    def euler_step(self) -> float | None:
        return self.schedule.euler_step

    @property
    def name(self) -> str:
        delays = {"observation": self.observation, "execution": self.execution}
        shown = (
            f"+{kind}:{'by-site' if delay.ndim else checks.show(delay)}"
            for kind, delay in delays.items()
            if _values(delay).any()
        )
        return self.schedule.name + "".join(shown)

    def describe(self) -> str:
        seen = "the others" if self.own_state == "current" else "itself and the others"
        observation, execution = (
            f"{checks.show(delay)} time units" for delay in (self.observation, self.execution)
        )
        parts = [self.schedule.describe()]
        if _values(self.observation).any():
            parts.append(f"An agent sees {seen} as they were {observation} ago.")
        if _values(self.execution).any():
            parts.append(f"A decision takes effect {execution} later.")
        if self.observation.ndim or self.execution.ndim:
            parts.append("The delay is that of the site that decides.")
        return " ".join(parts)

    def for_rates(self, bound: ArrayLike | None) -> Schedule:
        return self.with_delays_on(self.schedule.for_rates(bound))

    def for_reach(self, steps: int) -> Schedule:
        return self.with_delays_on(self.schedule.for_reach(steps))

    def with_headroom(self, rule_bound: ArrayLike | None, factor: float) -> Schedule:
        return self.with_delays_on(self.schedule.with_headroom(rule_bound, factor))

    def with_delays_on(self, inner: Schedule) -> Schedule:
        return self if inner is self.schedule else replaced(self, schedule=inner)

    def step_length(self, space: Space) -> Fraction | float:
        return self.schedule.step_length(space)

    def clock(self, space: Space) -> Clock:
        return self.schedule.clock(space)

    def event_process(self, space: Space) -> EventProcess:
        inner, clock = checked_process(self.schedule, space), self.clock(space)
        ages = _by_site("The observation delay", self.observation, space)
        lags = _by_site("The execution delay", self.execution, space)
        observation, execution = checks.rational(ages.max()), checks.rational(lags.max())
        if not observation and not execution:
            return inner
        steps = [min(float(delay / clock.period), 2.0**31) for delay in (execution, observation)]
        usual = [_capacity(inner, clock, count) for count in steps]
        if lags.ndim and not inner.one_at_a_time:
            # The effects of one turn come at several moments, and each awaits being seen.
            usual[1] *= min(len(np.unique(lags)), 8)
        first, second = (self.capacity or capacity for capacity in usual)

        to_effect = to_sight = None
        if lags.ndim:
            to_effect = _spans(clock, lags, math.floor)
            to_sight = _span(clock, observation, math.ceil) if observation else None
        else:
            to_effect = _span(clock, execution) if execution else None
            to_sight = _span(clock, execution + observation) if observation else None
        delays = Delays(
            space.size,
            clock.length,
            inner.timed(clock),
            to_effect,
            to_sight,
            self.own_state == "current",
            (first, second),
            self.capacity is None,
        )
        if ages.ndim:
            if not inner.allows_changing_rates:
                raise NotSupportedError(
                    f"Under {self.schedule.name} all sites must have one observation delay. Each "
                    "site's rates would otherwise change at a moment of its own, which Gillespie's "
                    "method here does not follow. Thinning does, and samples the same process."
                )
            # A capacity above the usual one makes as much more room for each site's changes.
            kept = _changes_of_a_site(inner, clock, steps[1]) * max(second / usual[1], 1)
            delays = dataclasses.replace(
                delays,
                ages=_spans(clock, ages, math.ceil),
                longest_age=_span(clock, observation, math.ceil),
                changes_kept=1 << math.ceil(math.log2(kept)),
            )
        if max(first, second, delays.changes_kept * space.size) > checks.INT32_MAX // 2:
            raise NotSupportedError("The delay would hold over 2^30 events in transit. Shorten it.")
        return delays

    @property
    def delay(self) -> Delay:
        observation, execution = map(_flat, (self.observation, self.execution))
        return Delay(observation, execution, self.own_state == "current")


def events_of(schedule: Schedule, space: Space) -> tuple[EventProcess, Delays | None]:
    """Who decides when, and any delays between a decision and its effects."""
    process = checked_process(schedule, space)
    return (process.inner, process) if isinstance(process, Delays) else (process, None)


def _checked(name: str, delay: object) -> np.ndarray:
    if checks.is_traced(delay):
        return checks.parameter(name, delay, 0)
    values = checks.numbers(name, delay, 0)
    if getattr(delay, "dtype", None) == np.float32:
        # A float32 0.1 means 0.1, which decides whether two events fall at one moment.
        return np.asarray(delay).astype(str).astype(float)
    return values


def _values(delay: np.ndarray | PerSite) -> np.ndarray:
    return checks.numbers("A delay", delay.values if isinstance(delay, PerSite) else delay)


def _flat(delay: np.ndarray | PerSite) -> np.ndarray:
    """One number if the sites agree, and otherwise one for each."""
    values = _values(delay).ravel()
    return values if np.ptp(values) else np.asarray(values[0])


def _by_site(name: str, delay: np.ndarray | PerSite, space: Space) -> np.ndarray:
    return _flat(space.per_site(name, _values(delay)) if delay.ndim else delay)


def _span(clock: Clock, delay: Fraction, rounded: _Rounding = math.floor) -> np.ndarray:
    """A delay to within 2^-32 of a tick.

    Spans that add up to whole ticks still do so if one is rounded down and the other up.
    """
    steps, rest = divmod(delay, clock.period)
    ticks = divmod(rounded(rest / clock.period * clock.ticks * 2**32), 2**32)
    span = np.array([min(steps, checks.INT32_MAX), *ticks], np.uint32)
    # However short, a delay must put the effect after its cause.
    return span if span.any() or not delay else np.array([0, 0, 1], np.uint32)


def _spans(clock: Clock, delays: np.ndarray, rounded: _Rounding) -> np.ndarray:
    distinct, index = np.unique(delays, return_inverse=True)
    few = len(distinct) <= _MOST_FRACTIONS
    exact = (checks.rational(delay) if few else Fraction(str(delay)) for delay in distinct)
    return np.stack([_span(clock, delay, rounded) for delay in exact])[index]


def _changes_of_a_site(process: EventProcess, clock: Clock, steps: float) -> float:
    """A number of changes of one site that so many steps are unlikely to exceed."""
    if isinstance(process, BlockSequential):
        return math.floor(steps) + 4
    expected = clock.events * process.largest_share() * steps
    return expected + 8 * math.sqrt(expected) + 8


def _capacity(process: EventProcess, clock: Clock, steps: float) -> int:
    """A number of block updates that so many steps will not exceed: certainly for a sweep."""
    if isinstance(process, BlockSequential):
        blocks = process.size if process.blocks is None else int(np.max(process.blocks)) + 1
        updates = 1 if process.simultaneous else blocks if process.by is None else process.size
        return updates * (math.floor(steps) + 2)
    expected = clock.events * steps + process.size
    if not process.one_at_a_time:
        expected = min(expected, 64 * expected / process.size)
    return 1 << math.ceil(expected + 10 * math.sqrt(expected) + 32).bit_length()
