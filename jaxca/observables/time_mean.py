"""The mean of any observable over the steps after a burn-in, summed on the device."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import NamedTuple

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import ArrayLike

from jaxca._support import checks
from jaxca._support.clock import Clock
from jaxca._support.user_code import Fingerprint
from jaxca.errors import InputError
from jaxca.model import Model
from jaxca.observables.accumulated import Current, TimeAverage
from jaxca.observables.base import Accumulator, Frame, Observable, Sample, Sampler
from jaxca.observables.device_values import DeviceValue
from jaxca.transitions.transition import Transition
from jaxca_kernels.double_float import DoubleFloat

#: The attribute by which a result marks a time mean. It holds the power.
POWER = "time_mean_power"

_MOST_POWER = 8
# A record at time 0.9 follows three steps of 0.3, however the quotient rounds.
_ROUNDING = 1 + 1e-14


class Sums(NamedTuple):
    total: DoubleFloat
    states: Array
    fault: Array


class TimeSum(Sampler):
    source: DeviceValue
    first: np.int32
    every: np.int32
    power: int = eqx.field(static=True)

    def next_step(self, step: Array) -> Array:
        start = jnp.maximum(step, self.first)
        return start + jnp.minimum(-start % self.every, checks.INT32_MAX - start)

    def start(self) -> Sums:
        zeros = jnp.zeros(self.source.shape, jnp.float32)
        return Sums(DoubleFloat(zeros, zeros), jnp.int32(0), jnp.int32(0))

    def update(self, value: Sums, sample: Sample) -> Sums:
        term, fault = self.source.read(sample)
        if self.power > 1:
            term = DoubleFloat.of(jnp.add(*term) ** self.power)
        fault = jnp.where(value.fault == 0, fault, value.fault)
        return Sums(value.total.plus(term), value.states + 1, fault)

    def due(self, frame: Frame) -> np.ndarray:
        """How many states there are to sum, up to each record."""
        steps = np.floor(frame.times / frame.period * _ROUNDING).astype(np.int64)
        first, every = int(self.first), int(self.every)
        return np.maximum(steps // every - (first - 1) // every, 0)


class TimeMean(Observable):
    """The mean of an observable over the states from time `after` up to each record.

    The states are those at time 0 and after each step of the schedule, or each `every`-th step.
    Each value is first raised to `power`. Before the first such state the mean is NaN. A run that
    has stopped goes on counting with its last value.
    """

    #: Anything that `observe=` takes. In a run it has been resolved.
    observable: object
    after: np.ndarray
    every: np.int32
    power: int = eqx.field(static=True)

    def __init__(
        self, observable: object, after: float = 0, *, every: int = 1, power: int = 1
    ) -> None:
        self.observable = observable
        self.after = checks.parameter("after", after, 0)
        self.every = np.int32(checks.whole("The steps between a time mean's states", every, 1))
        self.power = checks.whole("power", power, 1, _MOST_POWER)

    def of(self, name: str, observable: Observable) -> "TimeMean":
        """This mean, of the observable that its own stands for in some model."""
        if isinstance(observable, TimeMean | TimeAverage | Current):
            raise InputError(f"{name} is an average over time already, so it has no time mean.")
        return TimeMean(observable, self.after, every=self.every, power=self.power)  # type: ignore[arg-type]

    @property
    def inner(self) -> Observable:
        assert isinstance(self.observable, Observable), "names.resolve has not seen this"
        return self.observable

    def on(self, name: str, transition: Transition) -> Observable:
        source = DeviceValue(name, self.inner.on(name, transition), transition)
        return SummedMean(self, TimeSum(source, np.int32(0), self.every, self.power))

    def measure(self, sample: Sample) -> object:
        raise AssertionError("A run records what `on` gives.")

    def check(self, name: str, transition: Transition) -> None:
        self.inner.check(name, transition)

    @property
    def accumulator(self) -> Accumulator | None:
        return self.inner.accumulator

    @property
    def follows_history(self) -> bool:
        return True

    @property
    def limits(self) -> tuple[float, float] | None:
        return self.inner.limits and self._raised(self.inner.limits)

    @property
    def tolerance(self) -> float | None:
        return self.inner.tolerance

    def bounds(self, model: Model) -> tuple[float, float]:
        return self._raised(self.inner.bounds(model))

    def axes(self, model: Model) -> Mapping[str, ArrayLike]:
        return self.inner.axes(model)

    def shape(self, model: Model) -> tuple[int, ...]:
        return self.inner.shape(model)

    @property
    def counts_only(self) -> bool:
        return self.inner.counts_only

    @property
    def reads_rule(self) -> bool:
        return self.inner.reads_rule

    @property
    def fingerprints(self) -> tuple[Fingerprint, ...]:
        return self.inner.fingerprints

    def definition(self, transition: Transition) -> int:
        return self.inner.definition(transition)

    def _raised(self, bounds: tuple[float, float]) -> tuple[float, float]:
        """The bounds of the power of a value that has these."""
        low, high = map(float, bounds)
        powers = [end**self.power for end in (low, high, min(max(low, 0.0), high))]
        return min(powers), max(powers)


class SummedMean(TimeMean):
    """A time mean in a run."""

    time_sum: TimeSum

    def __init__(self, mean: TimeMean, time_sum: TimeSum) -> None:
        inner = time_sum.source.observable
        super().__init__(inner, mean.after, every=mean.every, power=mean.power)  # type: ignore[arg-type]
        self.time_sum = time_sum

    @property
    def state_sampler(self) -> Sampler:
        return self.time_sum

    def with_clock(self, name: str, clock: Callable[[], Clock]) -> Observable:
        first = clock().steps_covering(checks.rational(self.after)) if self.after else 0
        source = self.time_sum.source.timed(clock)
        first_step = np.int32(min(first, checks.INT32_MAX))
        return SummedMean(self, replace(self.time_sum, source=source, first=first_step))

    def measure(self, sample: Sample) -> tuple[Sums, object]:
        return sample.sampled_value, self.inner.measure(sample)

    def finish(self, measured: tuple[Sums, object], frame: Frame) -> np.ndarray:
        sums, present = measured
        self.time_sum.source.check(np.asarray(sums.fault))
        total = sums.total.on_host()
        due = self.time_sum.due(frame)
        own_axes = tuple(range(2, total.ndim))
        # A run that has stopped adds nothing on the device, where a batch may end at any step.
        missing = np.expand_dims(due - sums.states, own_axes)
        with np.errstate(invalid="ignore"):
            if missing.any():
                last = self.inner.finish(present, frame).astype(float) ** self.power
                total = total + np.where(missing, missing * last, 0)
            return total / np.expand_dims(due, own_axes)
