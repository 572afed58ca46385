"""Steps that are lists of events known in advance. A position is a number of events."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxca import cells
from jaxca._support import caching
from jaxca._support.clock import Clock
from jaxca.cells import Cells
from jaxca.engines.batch import Batch
from jaxca.engines.chunks import Cursor
from jaxca.engines.xla.base import ListExecutor
from jaxca.engines.xla.drivers import Driver, as_positions
from jaxca.schedules.block_sequential import BlockSequential
from jaxca.schedules.processes import EventOrder, StepKeys
from jaxca.schedules.random_sequential import RandomSequential
from jaxca.transitions.transition import Event
from jaxca.transitions.writing import Rows, as_rows, first_fault
from jaxca_kernels import poisson


class ListPlace(NamedTuple):
    """A cursor's memory: the step's list, and the index at which the next chunk starts."""

    step_keys: StepKeys
    event_order: EventOrder
    start: Array


class EventListDriver(Driver):
    executor: ListExecutor
    process: BlockSequential | RandomSequential

    def limits(self, batch: Batch, tick: Array | None) -> Array:
        step_keys = self.step_keys(batch)
        if batch.last_ticks is not None:
            return as_positions(jax.vmap(self.process.count)(step_keys, batch.last_ticks))
        return as_positions(jax.vmap(self.process.count, (0, None))(step_keys, tick))

    def ending_ticks(
        self, batch: Batch, steps: np.ndarray, positions: np.ndarray, clock: Clock
    ) -> Array | np.ndarray:
        if not self.process.has_poisson_times:
            return positions
        intervals = 1 << math.ceil(clock.ticks).bit_length()
        return _poisson_ticks(
            batch.keys.order, jnp.asarray(steps), jnp.asarray(positions), intervals
        )

    def written_by(self, states: Cells, events: Event, counts: Array) -> Cells:
        return self.executor.run_list(states, events, counts)[1].after

    def open(self, batch: Batch, limits: Array, running: Array) -> Cursor:
        step_keys = self.step_keys(batch)
        limits = jnp.where(running[:, None], limits, 0)
        place = ListPlace(step_keys, jax.vmap(self.process.event_order)(step_keys), jnp.int32(0))
        return Cursor(limits[:, 0] > 0, jnp.zeros_like(limits), limits, place)

    def run_chunks(self, batch: Batch, cursor: Cursor) -> tuple[Batch, Cursor]:
        if self.executor.on_cpu or not self._fits_one_chunk:
            return super().run_chunks(batch, cursor)
        # The loop would wait for the host twice. With no budget left, the chunk has no events.
        allowed = batch.within_budget
        limited = cursor._replace(limit=jnp.where(allowed, cursor.limit, 0))
        batch, after = self.accumulated_chunk(batch, limited)
        return batch, cells.where(allowed, after, cursor)

    def accumulated_chunk(self, batch: Batch, cursor: Cursor) -> tuple[Batch, Cursor]:
        needs_log = self.accumulators or batch.ending is not None or self.transition.can_fault
        if needs_log or self.executor.on_cpu:
            return super().accumulated_chunk(batch, cursor)
        size = self.process.size if self._fits_one_chunk else self.executor.chunk
        events, indices, counts, cursor = self._next_events(cursor, size)
        layout = self.executor.run_unlogged(batch.layout, events, counts)
        # With no ending to find, the last change only tells how far the step has got.
        last = jnp.minimum(as_positions(indices[-1:] + 1), cursor.limit)
        return batch._replace(layout=layout).spend(counts.max()), cursor._replace(last=last)

    def chunk(self, batch: Batch, cursor: Cursor) -> tuple[Batch, Cursor, Rows]:
        assert isinstance(cursor.memory, ListPlace)
        process, event_order = self.process, cursor.memory.event_order
        events, indices, counts, cursor = self._next_events(cursor, self.executor.chunk)
        layout, log = self.executor.run_list(batch.layout, events, counts)

        last = jnp.maximum(cursor.last, as_positions(jnp.where(log.changed, indices + 1, 0).max(1)))
        timed = event_order.times is not None or not process.has_poisson_times
        ticks = (
            jax.vmap(lambda _, own: process.ticks_of(own, indices))(counts, event_order)
            if timed
            else None
        )
        columns = jax.tree.map(lambda array: array[..., None], (events.site, log, ticks))
        batch = batch._replace(layout=layout).noting(first_fault(events.site, log))
        return batch.spend(counts.max()), cursor._replace(last=last), as_rows(*columns)

    @property
    def _fits_one_chunk(self) -> bool:
        return not self.process.has_poisson_times and self.process.size <= self.executor.chunk

    def _next_events(self, cursor: Cursor, size: int) -> tuple[Event, Array, Array, Cursor]:
        """So many events, their indices, how many are due in each run, and the next cursor."""
        assert isinstance(cursor.memory, ListPlace)
        step_keys, event_order, start = cursor.memory
        process = self.process
        indices = start + jnp.arange(size, dtype=jnp.int32)

        def make_events(step_keys: StepKeys, event_order: EventOrder) -> Event:
            if isinstance(process, RandomSequential):
                draw = step_keys.words(size, start)
                sites = process.sites(step_keys, draw)
            else:
                # In a sweep the noise belongs to the site, whatever its place in the order.
                assert event_order.order is not None
                sites = cells.read(event_order.order, indices)
                draw = step_keys.words_at(sites)
            return self.executor.transition.make_events(
                step_keys, sites, draw, lambda: process.ticks_of(event_order, indices)
            )

        events = jax.vmap(make_events)(step_keys, event_order)
        remaining = cursor.limit[:, 0].astype(jnp.int32) - start
        after = cursor._replace(
            more=remaining > size, memory=ListPlace(step_keys, event_order, start + size)
        )
        return events, indices, jnp.clip(remaining, 0, size), after


@caching.jit
def _poisson_ticks(keys: Array, steps: Array, positions: Array, intervals: int) -> Array:
    def one(keys: Array, step: Array, position: Array) -> Array:
        index = position[0].astype(jnp.int32) - 1
        return jnp.stack(poisson.position(keys[2:], step, index, intervals))

    return jax.vmap(one)(keys, steps, positions)
