"""The accumulators of a run's observables, taken together. This is all that an engine sees."""

import dataclasses
from collections.abc import Callable, Mapping
from fractions import Fraction

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxca import cells
from jaxca._support.clock import Clock
from jaxca.cells import Cells
from jaxca.errors import NotSupportedError
from jaxca.observables.base import Accumulator, Observable
from jaxca.observables.events import EventLog, Events, Moment
from jaxca.spaces import Space
from jaxca.transitions.scoring import Scorer
from jaxca.transitions.transition import Transition

#: A pytree for each accumulator, whose arrays have a first axis of runs.
RunningValues = dict[str, object]
#: The name of the axis of runs, along which an accumulator's `update` is mapped.
RUNS = "accumulated runs"


class Accumulators(eqx.Module):
    """It is false if there are none."""

    members: dict[str, Accumulator] = eqx.field(default_factory=dict)
    #: Pairs of an observable's name and the key of its accumulator.
    keys: tuple[tuple[str, str], ...] = eqx.field(static=True, default=())
    #: The time units in a step, if any member needs times.
    period: Array | np.float32 | None = None
    #: For a stage, the numerator and the denominator of the length of its steps. The members count
    #: in the steps of the whole model, which are time units.
    stage_step: Array | np.ndarray | None = None

    @classmethod
    def of(
        cls, observables: Mapping[str, Observable], clock: Callable[[], Clock]
    ) -> "Accumulators":
        members: dict[str, Accumulator] = {}
        shared: dict[type, str] = {}
        keys = []
        for name in sorted(observables):
            accumulator = observables[name].accumulator
            if accumulator is None:
                continue
            # Checkpoints hold the values in the order of their keys, and so of the class names.
            key = f"{type(accumulator).__name__} {name}"
            if not dataclasses.fields(accumulator):
                key = shared.setdefault(type(accumulator), key)
            members[key] = accumulator
            keys.append((name, key))
        timed = any(member.needs_times for member in members.values())
        period = np.float32(float(clock().period)) if timed else None
        return cls(members, tuple(keys), period)

    def including(
        self, key: str, member: Accumulator, clock: Callable[[], Clock]
    ) -> "Accumulators":
        """These and one that no observable reads, and that needs times."""
        period = np.float32(float(clock().period))
        return Accumulators(self.members | {key: member}, self.keys, period)

    def needing_times(self) -> "Accumulators":
        members = {key: own for key, own in self.members.items() if own.needs_times}
        return Accumulators(members, period=self.period)

    def for_stage(self, period: Fraction) -> "Accumulators":
        """The others, for a stage whose steps are so long."""
        members = {key: own for key, own in self.members.items() if not own.needs_times}
        return Accumulators(members, stage_step=np.array(period.as_integer_ratio(), np.int32))

    def __bool__(self) -> bool:
        return bool(self.members)

    @property
    def need_times(self) -> bool:
        """Whether a log must have the tick of every event."""
        return self.period is not None

    @property
    def need_opportunities(self) -> bool:
        """Whether the idle events that follow absorption must be kept out of a log."""
        return any(member.needs_opportunities for member in self.members.values())

    @property
    def need_decisions(self) -> bool:
        """Whether the log of a whole sweep must have its score terms and its picks."""
        return any(member.needs_decisions for member in self.members.values())

    @property
    def need_one_device(self) -> list[str]:
        """The observables that would round differently if a grid were split over devices."""
        return [name for name, key in self.keys if self.members[key].needs_one_device]

    def start(self, initial: Cells, space: Space) -> RunningValues:
        """The values at time 0, from cells along (run, site)."""

        def of_one_run(own: Cells) -> RunningValues:
            own = cells.as_type(own, jnp.int32)
            return {key: member.start(own, space) for key, member in self.members.items()}

        return jax.vmap(of_one_run)(initial)

    def update(
        self,
        values: RunningValues,
        log: EventLog,
        transition: Transition,
        step: Array,
        length: Array | np.ndarray,
    ) -> RunningValues:
        """The values after more events, which fall in one step of `length` ticks."""
        if not values:
            return values
        if self.stage_step is not None:
            top, bottom = self.stage_step
            whole, rest = jnp.divmod(step + 1, bottom)
            step = whole * top + (rest * top - 1) // bottom
        moment = Moment(step, jnp.asarray(length), self.period)

        def of_one_run(values: RunningValues, log: EventLog) -> RunningValues:
            updated = {}
            for key, member in self.members.items():
                events = events_for(member, log, transition.space, transition.scorer, moment)
                updated[key] = member.update(values[key], events)
            return updated

        return jax.vmap(of_one_run, axis_name=RUNS)(values, log)

    def value_for(self, name: str, values: RunningValues) -> object:
        """The running value that the named observable reads, or None."""
        key = dict(self.keys).get(name)
        return None if key is None else values[key]

    def check_capacity(self, opportunities: float) -> None:
        """Refuse a run in which the busiest site would get too many opportunities."""
        capacity = min(member.capacity for member in self.members.values()) if self else np.inf
        if opportunities > capacity:
            raise NotSupportedError(
                f"One site would get about {opportunities:.3g} opportunities, and its count holds "
                f"{capacity:,}. Shorten the run, or do not observe these counts."
            )


def events_for(
    accumulator: Accumulator, log: EventLog, space: Space, scorer: Scorer | None, moment: Moment
) -> Events:
    """One run's log, showing only what the accumulator has said that it needs."""
    return Events(
        log,
        space,
        scorer,
        moment,
        with_times=accumulator.needs_times,
        with_opportunities=accumulator.needs_opportunities,
    )
