"""Runs whose numbers are known only when compiled code executes, as under `jax.jit`.

What the host works out for an ordinary run, such as exact times and tables of weights, it works out
here in a callback, so that both give the very same runs.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from jaxca import streams
from jaxca._support import checks
from jaxca._support.clock import Clock
from jaxca.errors import NotSupportedError
from jaxca.schedules import Schedule
from jaxca.schedules.processes import EventProcess
from jaxca.simulation.automaton import AutomatonSimulator, TracedRecords
from jaxca.simulation.runner import map_batches
from jaxca.spaces import Space


def on_host(function: Callable[..., object], shapes: object, *arguments: object) -> Any:
    """`function` of the arguments' values. It may use NumPy, but must not compute with JAX."""
    arrays, rest = eqx.partition(arguments, lambda leaf: checks.is_traced(leaf))

    def call(values: object) -> object:
        found = function(*eqx.combine(jax.tree.map(np.asarray, values), rest))
        return jax.tree.map(lambda value, like: np.asarray(value, like.dtype), found, shapes)

    return jax.pure_callback(call, shapes, arrays, vmap_method="sequential")


class Late(Schedule):
    """A schedule with traced numbers. It has the structure of a stand-in with plain ones."""

    actual: Schedule
    stand_in: Schedule

    def __init__(self, actual: Schedule) -> None:
        actual.check_traceable()
        self.actual = actual
        self.stand_in = jax.tree.map(
            lambda leaf: np.full(leaf.shape, 0.5) if checks.is_traced(leaf) else leaf, actual
        )

    @property
    def name(self) -> str:
        return type(self.actual).__name__

    def describe(self) -> str:
        return self.actual.describe()

    def clock(self, space: Space) -> Clock:
        raise NotSupportedError(
            "With a series, a move to anywhere or time_average, the schedule's numbers and the "
            "bound on the rates must be known outside jit."
        )

    def checked(self) -> Schedule:
        """Only on the host, where the numbers are known."""
        return self.actual.checked()

    def for_rates(self, bound: ArrayLike | None) -> Schedule:
        self.stand_in.for_rates(bound)
        return self

    def event_process(self, space: Space) -> EventProcess:
        arrays, rest = eqx.partition(self.stand_in.event_process(space), eqx.is_array)
        found = on_host(
            lambda own: eqx.filter(own.checked().event_process(space), eqx.is_array),
            jax.eval_shape(lambda: jax.tree.map(jnp.asarray, arrays)),
            self.actual,
        )
        return eqx.combine(found, rest)


def run(
    simulator: AutomatonSimulator, runs: int, seed: ArrayLike
) -> tuple[
    tuple[TracedRecords, Schedule], Callable[[TracedRecords, Schedule], dict[str, np.ndarray]]
]:
    """What the device measured, and a function for the host that gives the values from that."""
    planned, timeline = simulator.plan, simulator.timeline
    space, records = planned.model.space, timeline.records
    schedule = planned.schedule

    def places(own: Schedule) -> tuple[np.ndarray, np.ndarray]:
        clock = own.checked().clock(space)
        timeline.check_length(clock)
        steps, ticks = timeline.places(clock)
        return steps, np.zeros((records, 2)) if ticks is None else ticks

    if checks.is_traced(schedule):
        shapes = (
            jax.ShapeDtypeStruct((records,), np.int32),
            jax.ShapeDtypeStruct((records, 2), np.uint32),
        )
        steps, ticks = on_host(places, shapes, schedule)
    else:
        steps, ticks = timeline.places(planned.clock)
    planned.check_end(timeline.end)
    run_batch = partial(simulator.traced_batch, seed, steps, ticks)
    batches = map_batches(simulator.cost, streams.labels(np.arange(runs)), run_batch)

    def finish(batches: TracedRecords, own: Schedule) -> dict[str, np.ndarray]:
        values = simulator.traced_values(batches, own.checked().clock(space))
        return {name: array[:runs] for name, array in values.items()}

    return (batches, schedule), finish
