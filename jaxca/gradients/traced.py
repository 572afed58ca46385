"""Runs whose numbers are known only when compiled code executes, as under `jax.jit`.

What the host works out for an ordinary run, such as exact times and tables of weights, it works out
here in a callback, so that both give the very same runs.
"""

from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxca import schedules, streams
from jaxca._support import checks, faults
from jaxca._support.clock import Clock
from jaxca.errors import NotSupportedError, RunError
from jaxca.observables import Frame
from jaxca.schedules import Schedule
from jaxca.schedules.processes import EventProcess
from jaxca.simulation.planning import Plan
from jaxca.simulation.timeline import Timeline
from jaxca.spaces import Space

_RETIMED = (
    schedules.AlphaAsynchronous,
    schedules.WithReplacement,
    schedules.Poisson,
    schedules.Thinning,
)


def on_host(function: Callable[..., Any], shapes: Any, *arguments: Any) -> Any:
    """`function` of the arguments' values. It may use NumPy, but must not compute with JAX."""
    arrays, rest = eqx.partition(arguments, lambda leaf: checks.is_traced(leaf))

    def call(values: Any) -> Any:
        found = function(*eqx.combine(jax.tree.map(np.asarray, values), rest))
        return jax.tree.map(lambda value, like: np.asarray(value, like.dtype), found, shapes)

    return jax.pure_callback(call, shapes, arrays, vmap_method="sequential")


def checked(schedule: Schedule) -> Schedule:
    """The schedule made anew, since its numbers went unchecked while they were traced."""
    if isinstance(schedule, schedules.AlphaAsynchronous):
        alpha = schedules.AlphaAsynchronous(schedule.alpha).alpha
        return eqx.tree_at(lambda own: own.alpha, schedule, alpha)
    if type(schedule) is schedules.WithReplacement:
        return schedules.WithReplacement(schedule.weights)
    if type(schedule) is schedules.Poisson and schedule.bound is None:
        return schedules.Poisson(schedule.rates)
    return schedule


class Late(Schedule):
    """A schedule with traced numbers. It has the structure of a stand-in with plain ones."""

    actual: Schedule
    stand_in: Schedule

    def __init__(self, actual: Schedule) -> None:
        if (
            type(actual) not in _RETIMED
            or getattr(actual, "by", None)
            or getattr(actual, "over_time", None)
        ):
            raise NotSupportedError(
                f"The numbers of a {type(actual).__name__} schedule must be known outside jit."
            )
        self.actual = actual
        self.stand_in = jax.tree.map(
            lambda leaf: np.full(leaf.shape, 0.5) if checks.is_traced(leaf) else leaf, actual
        )

    @property
    def name(self) -> str:
        return type(self.actual).__name__

    @property
    def random(self) -> bool:
        return True

    def describe(self) -> str:
        return self.actual.describe()

    def clock(self, space: Space) -> Clock:
        raise NotSupportedError(
            "With a series, a move to anywhere or time_average, the schedule's numbers and the "
            "bound on the rates must be known outside jit."
        )

    def for_rates(self, bound: Any) -> Schedule:
        self.stand_in.for_rates(bound)
        return self

    def event_process(self, space: Space) -> EventProcess:
        arrays, rest = eqx.partition(self.stand_in.event_process(space), eqx.is_array)
        found = on_host(
            lambda own: eqx.filter(checked(own).event_process(space), eqx.is_array),
            jax.eval_shape(lambda: jax.tree.map(jnp.asarray, arrays)),
            self.actual,
        )
        return eqx.combine(found, rest)


def run(planned: Plan, timeline: Timeline, runs: int, seed: Any) -> tuple[Any, Callable[..., Any]]:
    """What the device measured, and a function for the host that gives the values from that."""
    program, space = planned.program, planned.model.space
    schedule, records = getattr(planned.schedule, "actual", planned.schedule), timeline.records

    def places(own: Schedule) -> tuple[np.ndarray, Any]:
        clock = checked(own).clock(space)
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
    size = min(max(planned.batch_sites // space.size, 1), runs)
    batches = -(-runs // size)
    size = -(-runs // batches)
    labels = streams.labels(np.minimum(np.arange(batches * size), runs - 1).reshape(batches, size))

    def one_batch(own: jax.Array) -> tuple[Any, jax.Array]:
        batch, _ = program.start(streams.traced_seed_words(seed), own)
        _, found, fault = program.through(batch, steps, ticks, np.int32(records))
        return found.measured, fault

    with streams.fixed_settings():
        measured, fault = lax.map(one_batch, labels)
    name, bounds = (
        planned.model.rule.describe(),
        (program.transition.bound, program.transition.thinned_from),
    )
    observed, states = program.observables, planned.model.rule.states

    def finish(
        measured: Any, fault: np.ndarray, bounds: Any, own: Schedule
    ) -> dict[str, np.ndarray]:
        if fault.min() < 0:
            raise RunError(faults.message(int(fault.min()), name, states, *bounds))
        frame = Frame(space, timeline.times()[:, None], float(own.clock(space).period))
        joined = jax.tree.map(lambda array: np.concatenate(array, 1)[:, :runs], measured)
        return {
            key: item.finish(joined[key], frame).swapaxes(0, 1) for key, item in observed.items()
        }

    return (measured, fault, bounds, schedule), finish
