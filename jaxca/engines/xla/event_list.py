"""Steps that are lists of events known in advance. A mark is a number of events."""

import math
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array

from jaxca import cells
from jaxca._support.clock import Clock
from jaxca.engines.batch import Batch
from jaxca.engines.xla.base import ListEngine
from jaxca.engines.xla.drivers import Cursor, Driver, as_marks
from jaxca.schedules.block_sequential import BlockSequential
from jaxca.schedules.processes import EventOrder, StepKeys
from jaxca.schedules.random_sequential import RandomSequential
from jaxca.transitions.transition import Event
from jaxca.transitions.writing import Rows, as_rows
from jaxca_kernels import poisson
from jaxca_kernels.threefry import words_at


class EventListDriver(Driver):
    engine: ListEngine
    process: BlockSequential | RandomSequential

    def limits(self, batch: Batch, tick: Array | None) -> Array:
        return as_marks(jax.vmap(self.process.count, (0, None))(self.step_keys(batch), tick))

    def ticks_at(self, batch: Batch, step: Any, marks: Any, clock: Clock) -> Any:
        if not getattr(self.process, "at_poisson_points", False):
            return marks
        return _positions(batch.keys.order, step, marks, 1 << math.ceil(clock.ticks).bit_length())

    def open(self, batch: Batch, limits: Array, running: Array) -> Cursor:
        step_keys = self.step_keys(batch)
        limits = jnp.where(running[:, None], limits, 0)
        rest = step_keys, jax.vmap(self.process.event_order)(step_keys), jnp.int32(0)
        return Cursor(limits[:, 0] > 0, jnp.zeros_like(limits), limits, rest)

    def chunk(self, batch: Batch, cursor: Cursor) -> tuple[Batch, Cursor, Rows]:
        (step_keys, event_order, start), size, process = (
            cursor.rest,
            self.engine.chunk,
            self.process,
        )
        indices = start + jnp.arange(size, dtype=jnp.int32)

        def make_events(step_keys: StepKeys, event_order: EventOrder) -> Event:
            if isinstance(process, RandomSequential):
                draw = step_keys.words(size, start)
                sites = process.sites(step_keys, draw)
            else:
                # In a sweep the noise belongs to the site, whatever its place in the order.
                sites = cells.read(event_order.order, indices)
                draw = lambda key: words_at(key, step_keys.step, sites)  # noqa: E731
            return self.engine.transition.make_events(
                step_keys, sites, draw, lambda: process.ticks_of(event_order, indices)
            )

        events = jax.vmap(make_events)(step_keys, event_order)
        remaining = cursor.limit[:, 0].astype(jnp.int32) - start
        counts = jnp.clip(remaining, 0, size)
        layout, log = self.engine.run_list(batch.layout, events, counts)

        last = jnp.maximum(cursor.last, as_marks(jnp.where(log.changed, indices + 1, 0).max(1)))
        cursor = Cursor(
            remaining > size, last, cursor.limit, (step_keys, event_order, start + size)
        )
        timed = event_order.times is not None or not getattr(process, "at_poisson_points", False)
        ticks = (
            jax.vmap(lambda _, own: process.ticks_of(own, indices))(remaining, event_order)
            if timed
            else None
        )
        columns = jax.tree.map(lambda array: array[..., None], (events.site, log, ticks))
        return batch._replace(layout=layout).spend(counts.max()), cursor, as_rows(*columns)


@eqx.filter_jit
def _positions(keys: Array, steps: Array, marks: Array, cells: int) -> Array:
    def one(keys: Array, step: Array, mark: Array) -> Array:
        return jnp.stack(poisson.position(keys[2:], step, mark[0].astype(jnp.int32) - 1, cells))

    return jax.vmap(one)(keys, steps, marks)
