"""What an observable is, and what it is given."""

from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import ArrayLike

from jaxca import cells
from jaxca._support import checks
from jaxca._support.clock import Clock
from jaxca._support.fields import set_declared
from jaxca._support.user_code import Fingerprint
from jaxca.cells import Cells
from jaxca.errors import InputError, NotSupportedError
from jaxca.model import Model
from jaxca.observables.events import Events
from jaxca.rules import Rule
from jaxca.spaces import Neighbors, Space
from jaxca.transitions.transition import Transition

#: The default tolerance of a comparison, for an observable whose natural scale is 1.
TOLERANCE = 0.01


class Sample(NamedTuple):
    """One realization at one time. Arrays are flat."""

    space: Space
    rule: Rule
    #: The number of the rule's states.
    states: int
    #: The cells in the types in which they are stored.
    cells: Cells
    #: Numbers that add up to that of the sites not in state 0.
    occupied: Array
    #: Each site's probability of changing if it acted now, in units of 2^-31.
    change_chances: Callable[[], Array]
    #: Evaluates `function(cell, neighbors)` at every site, over the links between real sites.
    over_links: Callable[[Callable[[Array, Neighbors], Sequence[Array]]], Sequence[Array]]
    #: Whether the rule moves agents, which makes state 0 a vacancy.
    moves: bool
    #: How many whole steps have been taken.
    step: Array
    #: The running value of the observable's accumulator: an array, or any pytree of arrays.
    running_value: Any = None
    #: The running value of the observable's sampler.
    sampled_value: Any = None
    #: How many pairs of a site and a neighbour differ in their states, if the engine has counted.
    unequal_links: Array | None = None

    @property
    def state(self) -> Array:
        """The state of each site, as int32."""
        return cells.state_of(self.cells).astype(jnp.int32)

    def shaped(self) -> Cells:
        """The cells in the shape of the space, as a function that is observed gets them."""
        return cells.reshape(cells.as_type(self.cells, jnp.int32), *self.space.shape)


class WithFault(NamedTuple):
    """What the user's code gave, and one of `faults` if its arithmetic has gone wrong, or 0."""

    value: Any
    fault: Array


class Frame(NamedTuple):
    """What the host knows about some records."""

    space: Space
    #: With the axes (record, 1).
    times: np.ndarray
    #: The time units in a step.
    period: float

    def per_time(self, totals: np.ndarray) -> np.ndarray:
        """Totals along (record, run) since time 0 over the time, which at time 0 gives 0."""
        return totals / np.where(self.times > 0, self.times, np.inf)


class RelaxedSample(NamedTuple):
    """One realization whose values are real numbers, for a gradient along its path."""

    space: Space
    states: int
    cells: Cells
    #: The shifts in the probabilities of all states but 0, along (site, state). None if it is the
    #: fields that shift.
    shifts: Array | None


class MoveSum(NamedTuple):
    """A value that is linear in the moves made so far, so that its mean follows from theirs."""

    #: From the number of moves and the displacement along each axis of the grid.
    total: Callable[[float, np.ndarray], float]
    #: Whether the value is that total for each site and time unit.
    is_rate: bool


class Accumulator(eqx.Module):
    """Keeps a running value for one run, and updates it from the events.

    Observables share an accumulator that has no fields. A subclass sets the flags as class
    attributes, as in `needs_times = True`.
    """

    __setattr__ = set_declared

    @property
    def needs_times(self) -> bool:
        """Whether `update` reads the times of events, or their order."""
        return False

    @property
    def needs_opportunities(self) -> bool:
        """Whether `update` reads `events.acted`, and so depends on events that change nothing."""
        return False

    @property
    def needs_moves(self) -> bool:
        """Whether it has no meaning for a rule that moves no agents."""
        return False

    @property
    def needs_decisions(self) -> bool:
        """Whether `update` reads how probable the events were, for which a sweep is gone over."""
        return False

    @property
    def needs_one_device(self) -> bool:
        """Whether it would round differently if a grid were split over devices."""
        return False

    @property
    def capacity(self) -> float:
        """The most opportunities of one site that the running value can take."""
        return checks.INT32_MAX

    @abstractmethod
    def start(self, initial: Cells, space: Space) -> Any:
        """The running value at time 0: an array, or any pytree of arrays. `initial` is flat."""

    @abstractmethod
    def update(self, value: Any, events: Events) -> Any:
        """The running value after some more events, with the same shapes and types."""


class Sampler(eqx.Module):
    """Keeps a running value for one run, and updates it from the state after some of the steps."""

    @abstractmethod
    def next_step(self, step: Array) -> Array:
        """The first number of steps, from this one on, after which it wants the state."""

    @abstractmethod
    def start(self) -> Any:
        """The running value before it has seen any state."""

    @abstractmethod
    def update(self, value: Any, sample: Sample) -> Any:
        """The running value after one more state, with the same shapes and types."""


class Observable(eqx.Module):
    """Something to record. A subclass needs only `measure`."""

    __setattr__ = set_declared

    @abstractmethod
    def measure(self, sample: Sample) -> Any:
        """The reduction on the device, to an array or to any pytree of arrays."""

    def finish(self, measured: Any, frame: Frame) -> np.ndarray:
        """The values, worked out with NumPy from measurements with the first axes (record, run)."""
        return measured

    def finish_into(self, out: np.ndarray, measured: Any, frame: Frame) -> None:
        """Put what `finish` gives into `out`. The commonest observables need no array between."""
        out[...] = self.finish(measured, frame)

    def device_value(self, sample: Sample) -> Array | WithFault | None:
        """What `finish` would give, worked out on the device in 32 bits. None if only it can.

        A time mean and a stopping condition need the value there, and otherwise ask the host.
        """
        return None

    def axes(self, model: Model) -> Mapping[str, ArrayLike]:
        """The name and the coordinates of each axis of one value, unless they are the space's."""
        return {}

    def check(self, name: str, transition: Transition) -> None:
        """Raise InputError if this has no meaning for `transition.rule` on `transition.space`."""
        accumulator = self.accumulator
        if (
            accumulator is not None
            and accumulator.needs_moves
            and not transition.rule_info.exchanges
        ):
            raise InputError(
                f"{name} follows moves, but {transition.rule.describe()} moves no agents."
            )

    def on(self, name: str, transition: Transition) -> "Observable":
        """This observable once it is checked, with any default that depends on the rule settled."""
        self.check(name, transition)
        return self

    def with_clock(self, name: str, clock: Callable[[], Clock]) -> "Observable":
        """This observable with any times of its own turned into steps and ticks of the schedule."""
        return self

    @property
    def accumulator(self) -> Accumulator | None:
        """What keeps `sample.running_value`, if the value depends on the history of the run."""
        return None

    @property
    def state_sampler(self) -> Sampler | None:
        """What keeps `sample.sampled_value`, if the value depends on the states after steps."""
        return None

    @property
    def follows_history(self) -> bool:
        """Whether the value depends on more than the present state."""
        return self.accumulator is not None

    @property
    def limits(self) -> tuple[float, float] | None:
        """The limits of a value that is a share or a correlation, whatever the model."""
        return None

    @property
    def tolerance(self) -> float | None:
        """The largest shift that by default does not matter, if the value has a natural scale."""
        return TOLERANCE if self.limits else None

    def bounds(self, model: Model) -> tuple[float, float]:
        """The least and the most that a value can be in this model, as far as that is known."""
        return self.limits or (-np.inf, np.inf)

    def shape(self, model: Model) -> tuple[int, ...]:
        """The shape of one value."""
        return tuple(np.size(labels) for labels in self.axes(model).values())

    def dims(self, name: str, shape: tuple[int, ...], model: Model) -> tuple[str, ...]:
        """Names for the axes of a value of this shape."""
        if axes := self.axes(model):
            return tuple(axes)
        if shape == model.space.shape:
            return model.space.dims
        return tuple(f"{name}_{axis}" for axis in range(len(shape)))

    @property
    def counts_only(self) -> bool:
        """Whether, with two states, it needs nothing but `Sample.occupied`."""
        return False

    @property
    def is_count(self) -> bool:
        """Whether the value is a number of sites or of events."""
        return False

    @property
    def reads_rule(self) -> bool:
        """Whether the value of a given state depends on the rule's parameters."""
        return False

    @property
    def fingerprints(self) -> tuple[Fingerprint, ...]:
        """Digests of the user's code in it."""
        return ()

    def definition(self, transition: Transition) -> int:
        """A number that rises when a release changes what this means, which stores must know."""
        return 1

    def as_move_sum(self, space: Space) -> MoveSum | None:
        """The value in terms of the moves made, if it is linear in them."""
        return None

    def relaxed(self, sample: RelaxedSample) -> Array:
        """What changes with the sample's real numbers as the value does."""
        raise NotSupportedError(
            "Along paths, the observable is density, counts, a field, a mean or a function."
        )


class Accumulating(Observable, Accumulator):
    """An observable that keeps its own running value. A subclass needs `start` and `update`."""

    @property
    def accumulator(self) -> Accumulator:
        return self

    def measure(self, sample: Sample) -> Any:
        """By default, the running value itself."""
        return sample.running_value


def in_64_bits(values: np.ndarray) -> np.ndarray:
    """So that NumPy does not overflow in what the user goes on to compute.

    Narrower types are there to save memory, and stay.
    """
    return values.astype(np.int64) if values.dtype in (np.int32, np.uint32) else values
