"""Steps that are lists of events known in advance. A mark is a number of events."""

import math
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array

from jaxca import cells
from jaxca.clock import Clock
from jaxca.engines.base import ListEngine
from jaxca.engines.batch import Batch
from jaxca.engines.stepping import Cursor, Dynamics, as_marks
from jaxca.engines.transition import Occasion
from jaxca.engines.writing import Rows, as_rows
from jaxca.schedules.timetables import Agenda, Cue, Draws, Sweep
from jaxca_kernels import poisson
from jaxca_kernels.threefry import words_at


class Lists(Dynamics):
    engine: ListEngine
    timetable: Sweep | Draws

    def limits(self, batch: Batch, tick: Array | None) -> Array:
        return as_marks(jax.vmap(self.timetable.count, (0, None))(self.cues(batch), tick))

    def ticks_at(self, batch: Batch, step: Any, marks: Any, clock: Clock) -> Any:
        if not getattr(self.timetable, "at_poisson_points", False):
            return marks
        return _positions(batch.keys.order, step, marks, 1 << math.ceil(clock.ticks).bit_length())

    def open(self, batch: Batch, limits: Array, running: Array) -> Cursor:
        cue = self.cues(batch)
        limits = jnp.where(running[:, None], limits, 0)
        rest = cue, jax.vmap(self.timetable.agenda)(cue), jnp.int32(0)
        return Cursor(limits[:, 0] > 0, jnp.zeros_like(limits), limits, rest)

    def chunk(self, batch: Batch, cursor: Cursor) -> tuple[Batch, Cursor, Rows]:
        (cue, agenda, start), size, timetable = cursor.rest, self.engine.chunk, self.timetable
        indices = start + jnp.arange(size, dtype=jnp.int32)

        def occasions(cue: Cue, agenda: Agenda) -> Occasion:
            if isinstance(timetable, Draws):
                draw = cue.words(size, start)
                sites = timetable.sites(cue, draw)
            else:
                # In a sweep the noise belongs to the site, whatever its place in the order.
                sites = cells.read(agenda.order, indices)
                draw = lambda key: words_at(key, cue.step, sites)  # noqa: E731
            return self.engine.transition.occasions(
                cue, sites, draw, lambda: timetable.ticks_of(agenda, indices)
            )

        events = jax.vmap(occasions)(cue, agenda)
        remaining = cursor.limit[:, 0].astype(jnp.int32) - start
        counts = jnp.clip(remaining, 0, size)
        layout, log = self.engine.run_list(batch.layout, events, counts)

        last = jnp.maximum(cursor.last, as_marks(jnp.where(log.changed, indices + 1, 0).max(1)))
        cursor = Cursor(remaining > size, last, cursor.limit, (cue, agenda, start + size))
        timed = agenda.times is not None or not getattr(timetable, "at_poisson_points", False)
        ticks = (
            jax.vmap(lambda _, own: timetable.ticks_of(own, indices))(remaining, agenda)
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
