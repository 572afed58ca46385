"""One step of a batch of runs, with the accumulators and the test for absorption."""

from abc import abstractmethod
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxca import cells
from jaxca._support.clock import Clock
from jaxca.engines.batch import Batch, add_lag, add_rows
from jaxca.engines.xla.base import Engine
from jaxca.engines.xla.masked import revisit
from jaxca.schedules.block_sequential import BlockSequential
from jaxca.schedules.processes import EventProcess, StepKeys
from jaxca.transitions.scoring import ScoreTerm
from jaxca.transitions.writing import Change, Rows, as_rows
from jaxca_kernels.sampling import CERTAIN


class Cursor(NamedTuple):
    """How far a step has got. A mark is a place in the step, as two words."""

    more: Array
    #: The mark of the last change, and that of the last event to run.
    last: Array
    limit: Array
    rest: Any = None


class Driver(eqx.Module):
    """An engine and the event process that it executes. A step runs as chunks, each with a log."""

    engine: Engine
    process: EventProcess

    @property
    def takes_budget(self) -> bool:
        """Whether a step can be left between two chunks, when the batch's budget is spent."""
        return True

    def remember(self, batch: Batch) -> Batch:
        """A new batch with its memory."""
        return batch

    def absorbed(self, batch: Batch) -> Array:
        return self.engine.absorbed(batch.layout, getattr(self.process, "eligible", None))

    def step_keys(self, batch: Batch) -> StepKeys:
        state = self.engine.unload(batch.layout)
        return jax.vmap(lambda keys, own: self.process.step_keys(keys, batch.step, own))(
            batch.keys, state
        )

    def limits(self, batch: Batch, tick: Array | None) -> Array:
        """The mark in each run that stands for a tick, or for the end of the step."""
        end = self.process.length if tick is None else tick
        return jnp.broadcast_to(end, (len(batch.keys.order), 2))

    def ticks_at(self, batch: Batch, step: Any, marks: Any, clock: Clock) -> Any:
        """The inverse of `limits`, for marks of events."""
        return marks

    def open(self, batch: Batch, limits: Array, running: Array) -> Cursor:
        return Cursor(running, jnp.zeros_like(limits), limits)

    @abstractmethod
    def chunk(self, batch: Batch, cursor: Cursor) -> tuple[Batch, Cursor, Rows]: ...

    def close(self, batch: Batch, cursor: Cursor) -> Batch:
        return batch._replace(step=batch.step + 1)

    def advance(self, batch: Batch, tick: Array | None = None) -> Batch:
        """Run the next step, or only its events at or before `tick`.

        If this spends the batch's budget the step may be unfinished, and the result is of no use.
        """
        reached, cursor = self.run_chunks(batch, self.begin(batch, tick))
        after = self.conclude(reached, cursor)
        if not batch.needs_recount:
            return after
        accumulators = lax.cond(
            jnp.any(_running(batch) & ~_running(after)),
            lambda: (
                self.run_chunks(batch, self.begin_recount(batch, after, cursor))[0].accumulators
            ),
            lambda: after.accumulators,
        )
        return after._replace(accumulators=accumulators)

    def advance_to(self, batch: Batch, step: Array) -> Batch:
        """Run whole steps up to this one, or until every run is absorbed or the budget is spent."""

        def unfinished(batch: Batch) -> Array:
            return (batch.step < step) & jnp.any(_running(batch)) & batch.within_budget

        return lax.while_loop(unfinished, lambda runs: self.advance(runs), batch)

    def begin(self, batch: Batch, tick: Array | None) -> Cursor:
        return self.open(batch, self.limits(batch, tick), _running(batch))

    def begin_recount(self, batch: Batch, after: Batch, cursor: Cursor) -> Cursor:
        """The step once more. A run that ended in it counts only up to its last change."""
        limits = jnp.where(_running(after)[:, None], cursor.limit, cursor.last)
        return self.open(batch, limits, _running(batch))

    def run_chunks(self, batch: Batch, cursor: Cursor) -> tuple[Batch, Cursor]:
        """Go on to the cursor's limit, or until the budget is spent."""

        def unfinished(carry: tuple[Batch, Cursor]) -> Array:
            return jnp.any(carry[1].more) & carry[0].within_budget

        def run_chunk(carry: tuple[Batch, Cursor]) -> tuple[Batch, Cursor]:
            batch, cursor, rows = self.chunk(*carry)
            accumulators = add_rows(batch, rows, self.process.length, self.engine.transition)
            return batch._replace(accumulators=accumulators), cursor

        return lax.while_loop(unfinished, run_chunk, (batch, cursor))

    def conclude(self, batch: Batch, cursor: Cursor) -> Batch:
        """Close a step whose chunks have all run, and note the runs that it absorbed."""
        after = self.close(batch, cursor)
        if batch.ending is None:
            return after
        ends_now = self.absorbed(after) & _running(batch)
        return after._replace(ending=batch.ending.including(ends_now, batch.step, cursor.last))


class SweepDriver(Driver):
    """Whole sweeps of a rule that writes only its own site. Its accumulators need no log."""

    process: BlockSequential

    @property
    def takes_budget(self) -> bool:
        return False

    def chunk(self, batch: Batch, cursor: Cursor) -> tuple[Batch, Cursor, Rows]:
        step_keys, process = self.step_keys(batch), self.process
        layout = self.engine.sweep(batch.layout, process, step_keys)
        sites, ticks = jax.vmap(process.event_order)(step_keys)
        acted = jax.vmap(process.acting)(step_keys)
        log = jax.vmap(cells.read)(
            Change(acted, *map(self.engine.unload, (batch.layout, layout))), sites
        )
        due = ticks <= cursor.limit[:, :1]
        log = Change(log.acted & due, log.before, cells.where(due, log.after, log.before))
        columns = jax.tree.map(lambda array: array[:, None], (sites, log, (ticks, 0 * ticks)))
        return (
            batch._replace(layout=layout),
            cursor._replace(more=cursor.more & False),
            as_rows(*columns),
        )

    def advance_to(self, batch: Batch, step: Array) -> Batch:
        watched = batch.accumulators or batch.ending is not None
        layout = (
            None if watched else self.engine.repeat(batch.layout, self.process, step - batch.step)
        )
        return (
            super().advance_to(batch, step)
            if layout is None
            else batch._replace(layout=layout, step=step)
        )

    def advance(self, batch: Batch, tick: Array | None = None) -> Batch:
        engine, process, step_keys = self.engine, self.process, self.step_keys(batch)
        layout = engine.sweep(batch.layout, process, step_keys)
        if tick is None and not batch.accumulators and batch.ending is None:
            return batch._replace(layout=layout, step=batch.step + 1)
        old, new = engine.unload(batch.layout), engine.unload(layout)
        acted, whole, due = (
            jax.vmap(process.acting)(step_keys),
            new,
            jnp.ones_like(cells.state_of(new), bool),
        )
        if tick is not None:
            # Later events cannot affect earlier ones, so part of a sweep is a selection from it.
            due = jax.vmap(process.due, (0, None))(step_keys, tick)
            acted, new = acted & due, cells.where(due, new, old)
            layout = engine.load(new)

        after = batch._replace(layout=layout, step=batch.step + 1)
        if batch.ending is not None:
            ends_now = self.absorbed(after) & ~batch.ending.absorbed

            def through_last_change() -> Array:
                changed = cells.differ(engine.unload(layout), engine.unload(batch.layout))
                return jax.vmap(process.through)(step_keys, changed)

            events = lax.cond(
                jnp.any(ends_now),
                lambda: through_last_change().sum(1, dtype=jnp.uint32),
                lambda: jnp.zeros_like(ends_now, jnp.uint32),
            )
            after = after._replace(
                ending=batch.ending.including(ends_now, batch.step, as_marks(events))
            )
            acted &= ~batch.ending.absorbed[:, None] & (through_last_change() | ~ends_now[:, None])

        accumulators = dict(batch.accumulators)
        for name, counted in (("opportunities", acted), ("changes", cells.differ(new, old))):
            if name in accumulators:
                accumulators[name] += counted.astype(jnp.uint32)
        if "lag" in accumulators:
            ticks = jax.vmap(process.ticks_by_site)(step_keys)
            accumulators["lag"] = add_lag(
                accumulators["lag"], old, new, batch.step, ticks, process.length
            )
        if "score" in accumulators:
            accumulators["score"] += self._score(old, whole, step_keys, acted, due)
        return after._replace(accumulators=accumulators)

    def _score(self, old: Any, new: Any, step_keys: StepKeys, acted: Array, due: Array) -> Array:
        scorer = self.engine.transition.scorer
        assert scorer is not None
        decided = jax.vmap(lambda *run: revisit(self.engine, self.process, *run))(
            old, new, step_keys
        )
        score_term = decided.score_term and jax.vmap(jax.vmap(ScoreTerm.only_if))(
            decided.score_term, acted
        )
        score = scorer.total(score_term, len(acted))
        if self.process.share is None:
            return score
        # Whether a site is picked matters only if it would change, and the rest would add noise.
        matters = due & cells.differ(decided.cell, old)
        alpha = self.process.share.astype(jnp.float32) / np.float32(CERTAIN)
        picked, could = (jnp.sum(marks, 1, jnp.float32) for marks in (matters & acted, matters))
        return score.at[:, -1].set(picked - alpha * could)


def _running(batch: Batch) -> Array:
    return jnp.ones(len(batch.keys.order), bool) if batch.ending is None else ~batch.ending.absorbed


def as_marks(whole: Array) -> Array:
    return whole.astype(jnp.uint32)[:, None] * np.array([1, 0], np.uint32)
