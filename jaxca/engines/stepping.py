"""One step of a batch of runs, with the tallies and the test for absorption."""

from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxca.engines.base import Engine, ListEngine
from jaxca.schedules.timetables import Draws, Sweep, Timetable
from jaxca.streams import Keys


class Ending(NamedTuple):
    """For each run: whether it is absorbed, and if so in which step and after how many events."""

    absorbed: Array
    step: Array
    events: Array


class Batch(NamedTuple):
    """Runs in progress. What is not being tracked is None."""

    layout: Array
    keys: Keys
    step: Array
    opportunities: Array | None = None
    changes: Array | None = None
    ending: Ending | None = None


class Events(NamedTuple):
    """A chunk of a list of events, after it has run."""

    sites: Array
    before: Array
    after: Array


class Dynamics(eqx.Module):
    """An engine and the timetable that it executes."""

    engine: Engine
    timetable: Timetable

    def absorbed(self, layout: Array) -> Array:
        return self.engine.absorbed(layout, getattr(self.timetable, "eligible", None))

    def advance(self, batch: Batch, tick: Array | None = None) -> Batch:
        """Run the next step, or only its events at or before `tick`."""
        if isinstance(self.timetable, Sweep):
            after = self._sweep(self.timetable, batch, tick)
        else:
            assert isinstance(self.timetable, Draws)
            after = self._draws(self.timetable, batch, tick)
        return after._replace(step=batch.step + 1)

    def run_chunk(self, batch: Batch, start: Array, counts: Array) -> tuple[Array, Events]:
        """Run the events of a list from `start` on, up to `counts` or the end of a chunk."""
        engine, timetable = self.engine, self.timetable
        assert isinstance(engine, ListEngine) and isinstance(timetable, Draws)

        def draw(keys: Keys) -> tuple[Array, Array | None]:
            sites = timetable.sites(keys.order, batch.step, start, engine.chunk)
            return sites, engine.noise(keys, batch.step, engine.chunk, start)

        sites, noise = jax.vmap(draw)(batch.keys)
        remaining = jnp.clip(counts - start, 0, engine.chunk)
        layout, log = engine.run_list(batch.layout, sites, noise, remaining)
        return layout, Events(sites, *log)

    def _sweep(self, timetable: Sweep, batch: Batch, tick: Array | None) -> Batch:
        engine, order, step = self.engine, batch.keys.order, batch.step
        layout = engine.sweep(batch.layout, timetable, batch.keys, step)
        old, new = engine.unload(batch.layout), engine.unload(layout)
        acted = jax.vmap(timetable.acting, (0, None))(order, step)
        if tick is not None:
            # Later events cannot affect earlier ones, so part of a sweep is a selection from it.
            due = jax.vmap(timetable.due, (0, None, None))(order, step, tick)
            acted, new = acted & due, jnp.where(due, new, old)
            layout = engine.load(new)

        after = batch._replace(layout=layout)
        if batch.ending is not None:
            ends_now = self.absorbed(layout) & ~batch.ending.absorbed

            def through_last_change() -> Array:
                changed = engine.unload(layout) != engine.unload(batch.layout)
                return jax.vmap(timetable.through, (0, None, 0))(order, step, changed)

            events = lax.cond(
                jnp.any(ends_now),
                lambda: through_last_change().sum(1, dtype=jnp.int32),
                lambda: jnp.zeros_like(ends_now, jnp.int32),
            )
            after = after._replace(ending=_ended(batch.ending, ends_now, step, events))
            acted &= ~batch.ending.absorbed[:, None] & (through_last_change() | ~ends_now[:, None])
        if batch.opportunities is not None:
            after = after._replace(opportunities=batch.opportunities + acted.astype(jnp.uint32))
        if batch.changes is not None:
            after = after._replace(changes=batch.changes + (new != old).astype(jnp.uint32))
        return after

    def _draws(self, timetable: Draws, batch: Batch, tick: Array | None) -> Batch:
        assert isinstance(self.engine, ListEngine)
        chunk, order, step = self.engine.chunk, batch.keys.order, batch.step
        counts = jax.vmap(timetable.count, (0, None, None))(order, step, tick)
        if batch.ending is not None:
            counts = jnp.where(batch.ending.absorbed, 0, counts)
        chunks = (jnp.max(counts) + chunk - 1) // chunk
        places = jnp.arange(chunk, dtype=jnp.int32)

        def run(index: Array, carry: tuple[Batch, Array | None]) -> tuple[Batch, Array | None]:
            batch, last_change = carry
            layout, events = self.run_chunk(batch, index * chunk, counts)
            changed = events.before != events.after
            if last_change is not None:
                numbers = jnp.where(changed, index * chunk + places + 1, 0)
                last_change = jnp.maximum(last_change, numbers.max(1))
            changes = (
                None if batch.changes is None else _tally(batch.changes, events.sites, changed)
            )
            return batch._replace(layout=layout, changes=changes), last_change

        untouched = None if batch.ending is None else jnp.zeros_like(counts)
        after, last_change = lax.fori_loop(0, chunks, run, (batch, untouched))
        if batch.ending is not None:
            ends_now = self.absorbed(after.layout) & ~batch.ending.absorbed
            after = after._replace(ending=_ended(batch.ending, ends_now, step, last_change))
            counts = jnp.where(ends_now, last_change, counts)
        if batch.opportunities is None:
            return after

        # A pass of its own, since a run that ends in this step counts only up to its last change.
        def count_sites(index: Array, tallies: Array) -> Array:
            sites = jax.vmap(lambda keys: timetable.sites(keys, step, index * chunk, chunk))(order)
            return _tally(tallies, sites, index * chunk + places < counts[:, None])

        tallies = lax.fori_loop(0, chunks, count_sites, batch.opportunities)
        return after._replace(opportunities=tallies)


def _ended(ending: Ending, now: Array, step: Array, events: Array) -> Ending:
    return Ending(
        ending.absorbed | now,
        jnp.where(now, step, ending.step),
        jnp.where(now, events, ending.events),
    )


def _tally(tallies: Array, sites: Array, counted: Array) -> Array:
    return jax.vmap(lambda row, where, add: row.at[where].add(add))(
        tallies, sites, counted.astype(jnp.uint32)
    )
