"""Observables of the history of a run, and their accumulators.

Checkpoints hold running values in the order of the names of these classes, so those must stay.
"""

from abc import abstractmethod

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxca import cells
from jaxca.cells import Cells
from jaxca.errors import InputError
from jaxca.model import Model
from jaxca.observables.base import TOLERANCE, Accumulator, Frame, MoveSum, Observable, Sample
from jaxca.observables.events import Events
from jaxca.observables.instantaneous import bounds_of
from jaxca.spaces import Grid, Space, grid_of
from jaxca.transitions import displacement
from jaxca.transitions.transition import Transition
from jaxca_kernels import wide


class SiteCounter(Accumulator):
    """The number of some kind of event at each site."""

    @abstractmethod
    def counted(self, events: Events) -> Array: ...

    def start(self, initial: Cells, space: Space) -> Array:
        return jnp.zeros(space.size, jnp.uint32)

    def update(self, value: Array, events: Events) -> Array:
        return events.add_by_site(value, self.counted(events))


class Opportunities(SiteCounter):
    needs_opportunities = True

    def counted(self, events: Events) -> Array:
        return events.acted


class Changes(SiteCounter):
    def counted(self, events: Events) -> Array:
        return events.changed


class Moves(SiteCounter):
    needs_moves = True

    def counted(self, events: Events) -> Array:
        return events.moved


class Displacement(Accumulator):
    """How far the agents have gone, along (grid axis, word), in two's complement."""

    needs_moves = True

    def start(self, initial: Cells, space: Space) -> Array:
        return jnp.zeros((len((grid_of(space) or space).shape), 2), jnp.uint32)

    def update(self, value: Array, events: Events) -> Array:
        # Each end of an exchange has a row, so both agents of a swap count and a vacancy does not.
        arrived = events.exchanged & (cells.state_of(events.after) != 0)
        steps = jnp.stack(displacement.between(events.space, events.partner, events.site), -1)
        more = jnp.where(arrived[:, None], steps, 0).sum(0, dtype=jnp.int32)
        words = (more >> 31).astype(jnp.uint32), more.astype(jnp.uint32)
        return jnp.stack(wide.add((value[:, 0], value[:, 1]), words), -1)


class Lag(Accumulator):
    """The sum of each change of state times its time in steps, held as two floats.

    Over t steps the integral of the total state is t times its last value, less the lag.
    """

    needs_times = True
    needs_one_device = True
    capacity = np.inf

    def start(self, initial: Cells, space: Space) -> Array:
        return jnp.zeros(2, jnp.float32)

    def update(self, value: Array, events: Events) -> Array:
        rise = (cells.state_of(events.after) - cells.state_of(events.before)).astype(jnp.float32)
        total, lost = value
        whole = rise.sum() * events.moment.step.astype(jnp.float32)
        for term in (whole, jnp.sum(rise * events.share_of_step)):
            # Knuth's two-sum keeps what rounding drops, or a long run would stop adding up.
            raised = lax.optimization_barrier(total + term)
            taken = lax.optimization_barrier(raised - total)
            lost += (total - (raised - taken)) + (term - taken)
            total = raised
        return jnp.stack([total, lost])


class EventCount(Observable):
    """Opportunities to act, changes or moves since time 0."""

    counter: SiteCounter
    per_site: bool = eqx.field(static=True)
    is_count = True

    @property
    def accumulator(self) -> Accumulator:
        return self.counter

    def measure(self, sample: Sample) -> Array:
        counts = sample.running_value
        return counts.reshape(sample.space.shape) if self.per_site else wide.partial_sums(counts)

    def finish(self, measured: np.ndarray, frame: Frame) -> np.ndarray:
        return measured.astype(np.int64) if self.per_site else wide.total(measured)

    def bounds(self, model: Model) -> tuple[float, float]:
        return 0, np.inf

    def shape(self, model: Model) -> tuple[int, ...]:
        return model.space.shape if self.per_site else ()

    def as_move_sum(self, space: Space) -> MoveSum | None:
        if self.per_site or not isinstance(self.counter, Moves):
            return None
        return MoveSum(lambda count, displacements: count, is_rate=False)


class Current(Observable):
    """The agents' net displacement along an axis, per site and time unit since time 0.

    With no `axis` it is along the only one on which the rule sends them.
    """

    axis: str | None = eqx.field(static=True, default=None)
    tolerance = TOLERANCE

    @property
    def accumulator(self) -> Accumulator:
        return Displacement()

    def check(self, name: str, transition: Transition) -> None:
        super().check(name, transition)
        displacement.check(name, self.axis, transition)

    def on(self, name: str, transition: Transition) -> Observable:
        self.check(name, transition)
        return Current(self.axis or displacement.default_axis(name, transition))

    def measure(self, sample: Sample) -> Array:
        return sample.running_value

    def finish(self, measured: np.ndarray, frame: Frame) -> np.ndarray:
        totals = measured[..., 0].astype(np.int64) << 32 | measured[..., 1]
        return frame.per_time(self._along(totals, frame.space) / frame.space.size)

    def definition(self, transition: Transition) -> int:
        # The first definition counted moves, whatever their direction.
        return 2

    def as_move_sum(self, space: Space) -> MoveSum:
        return MoveSum(
            lambda count, displacements: float(self._along(displacements, space)), is_rate=True
        )

    def _along(self, displacements: np.ndarray, space: Space) -> np.ndarray:
        """This one's part of displacements whose last axis is for those of the space."""
        assert self.axis is not None
        return displacements[..., (grid_of(space) or space).dims.index(self.axis)]


class ReachedEdge(Observable):
    """Whether any site that could affect what lies past an unbounded axis has ever changed."""

    @property
    def accumulator(self) -> Accumulator:
        return Changes()

    def check(self, name: str, transition: Transition) -> None:
        if not isinstance(transition.space, Grid) or not any(transition.space.unbounded):
            raise InputError("reached_edge needs a Grid that stands in for an unbounded one.")

    def measure(self, sample: Sample) -> Array:
        space = sample.space
        assert isinstance(space, Grid)
        changes = sample.running_value.reshape(space.shape)
        reached = jnp.asarray(False)
        for axis in np.flatnonzero(space.unbounded).tolist():
            depth = space.extents[axis] * sample.rule.reach
            along = jnp.moveaxis(changes, axis, 0)
            reached |= along[:depth].any() | along[len(along) - depth :].any()
        return reached

    def bounds(self, model: Model) -> tuple[float, float]:
        return 0, 1


class TimeAverage(Observable):
    """The mean state, averaged over all the time since 0 and not just over the records."""

    @property
    def accumulator(self) -> Accumulator:
        return Lag()

    def measure(self, sample: Sample) -> tuple[Array, Array]:
        return wide.partial_sums(sample.state), sample.running_value

    def finish(self, measured: tuple[np.ndarray, np.ndarray], frame: Frame) -> np.ndarray:
        lag = measured[1].sum(-1, dtype=float) * frame.period
        return (wide.total(measured[0]) - frame.per_time(lag)) / frame.space.size

    def bounds(self, model: Model) -> tuple[float, float]:
        return bounds_of("state", model)
