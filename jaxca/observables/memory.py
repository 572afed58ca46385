"""How much of an earlier state is left: the two-time autocorrelation, and persistence."""

from collections.abc import Callable

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxca import cells
from jaxca._support import checks
from jaxca._support.clock import Clock
from jaxca.cells import Cells
from jaxca.errors import NotSupportedError
from jaxca.model import Model
from jaxca.observables import counting, options
from jaxca.observables.accumulated import SiteCounter
from jaxca.observables.base import Accumulator, Frame, Observable, Sample
from jaxca.observables.events import Events
from jaxca.observables.options import States, StatesLike, WithOptions
from jaxca.observables.spins import spin_product
from jaxca.spaces import Space
from jaxca.spaces.labels import replaced
from jaxca_kernels import wide


class StateChanges(SiteCounter):
    """Unlike `Changes`, it leaves out those of a field alone."""

    def counted(self, events: Events) -> Array:
        return cells.state_of(events.before) != cells.state_of(events.after)


class StartingState(Accumulator):
    """The state of each site at time 0."""

    capacity = np.inf

    def start(self, initial: Cells, space: Space) -> Array:
        return cells.state_of(initial)

    def update(self, value: Array, events: Events) -> Array:
        return value


class StateUntil(StartingState):
    """The state of each site, which follows the events up to some time and then stays."""

    #: That time as whole steps, and the two words of the ticks into the next.
    end: np.ndarray
    within_step: bool = eqx.field(static=True)

    @property
    def needs_times(self) -> bool:
        return self.within_step

    def update(self, value: Array, events: Events) -> Array:
        step = events.moment.step.astype(jnp.uint32)
        in_time = step < self.end[0]
        if self.within_step:
            assert events.log.ticks is not None
            is_later = wide.less((self.end[1], self.end[2]), events.log.ticks)
            in_time |= (step == self.end[0]) & ~is_later
        # The changes of a site add up to its state, in whatever order they are listed.
        rise = cells.state_of(events.after) - cells.state_of(events.before)
        return events.add_by_site(value, jnp.where(in_time, rise, 0))


class Autocorrelation(WithOptions):
    """The mean product of a site's spins now and at the time `wait`. It is NaN before that time.

    Spins are those of the pair correlation. With `states`, the sites in those states are spin +1,
    and all others are -1.
    """

    wait: float = eqx.field(static=True)
    states: States = eqx.field(static=True)
    #: The number of different spins, once the model is known.
    kinds: int = eqx.field(static=True)
    earlier: StartingState
    limits = (-1, 1)

    def __init__(self, wait: float = 0, *, states: StatesLike = None) -> None:
        self.wait = float(checks.parameter("The waiting time", wait, 0))
        self.states = options.checked_states(states)
        self.kinds = 2
        self.earlier = StartingState()

    def in_model(self, name: str, model: Model) -> Observable:
        chosen = options.state_numbers(name, self.states, model.rule)
        if model.rule.states < 2:
            raise NotSupportedError(f"{name} needs a rule with at least 2 states.")
        return replaced(self, kinds=model.rule.states if chosen is None else 2)

    def with_clock(self, name: str, clock: Callable[[], Clock]) -> Observable:
        if not self.wait:
            return self
        end = clock().span(checks.rational(self.wait))
        return replaced(self, earlier=StateUntil(end, bool(end[1:].any())))

    @property
    def accumulator(self) -> Accumulator:
        return self.earlier

    def measure(self, sample: Sample) -> Array:
        return wide.partial_sums(self._unchanged(sample))

    def finish(self, measured: np.ndarray, frame: Frame) -> np.ndarray:
        products = spin_product(wide.total(measured) / frame.space.size, self.kinds)
        # A record at the waiting time counts, even if the two differ in their last bit.
        return np.where(frame.times >= self.wait * (1 - 1e-15), products, np.nan)

    def device_value(self, sample: Sample) -> Array | None:
        within_step = isinstance(self.earlier, StateUntil) and self.earlier.within_step
        if within_step or not counting.can_count(sample.space):
            return None
        share = counting.count_true([self._unchanged(sample)]) / np.float32(sample.space.size)
        steps = self.earlier.end[0] if isinstance(self.earlier, StateUntil) else 0
        has_begun = jnp.asarray(sample.step).astype(jnp.uint32) >= steps
        return jnp.where(has_begun, spin_product(share, self.kinds), jnp.nan)

    def _unchanged(self, sample: Sample) -> Array:
        now, then = sample.state, sample.running_value
        if self.states is None:
            return now == then
        chosen = options.state_numbers("", self.states, sample.rule)
        return options.is_among(now, chosen) == options.is_among(then, chosen)


class Persistence(Observable):
    """The share of the sites whose state has never changed."""

    limits = (0, 1)

    @property
    def accumulator(self) -> Accumulator:
        return StateChanges()

    def measure(self, sample: Sample) -> Array:
        return wide.partial_sums(sample.running_value == 0)

    def finish(self, measured: np.ndarray, frame: Frame) -> np.ndarray:
        return wide.total(measured) / frame.space.size

    def device_value(self, sample: Sample) -> Array | None:
        if not counting.can_count(sample.space):
            return None
        return counting.count_true([sample.running_value == 0]) / np.float32(sample.space.size)
