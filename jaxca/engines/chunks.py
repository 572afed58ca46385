"""What the built-in engines share: a step runs as chunks of events, each with a log."""

from abc import abstractmethod
from typing import TYPE_CHECKING, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxca._support.faults import Fault
from jaxca.engines.base import PreparedEngine
from jaxca.engines.batch import Batch, OpenStep
from jaxca.observables.events import EventLog
from jaxca.observables.running import Accumulators
from jaxca.schedules.processes import StepKeys
from jaxca.transitions.writing import Rows


class Cursor(NamedTuple):
    """How far a step has got. A position in the step is two words."""

    more: Array
    #: The position of the last change, and that of the last event to run.
    last: Array
    limit: Array
    #: What the driver needs to go on: a tuple of arrays, or nothing.
    memory: tuple | None = None

    @classmethod
    def of(cls, step: OpenStep) -> "Cursor":
        assert isinstance(step.memory, tuple | None)
        return cls(step.unfinished, step.last_change, step.end, step.memory)


class ChunkedEngine(PreparedEngine):
    """An engine that only has to run a chunk. Budgets, accumulators and endings follow."""

    if TYPE_CHECKING:

        @property
        def accumulators(self) -> Accumulators: ...

    else:
        accumulators: eqx.AbstractVar[Accumulators]

    @property
    def takes_budget(self) -> bool:
        return True

    @property
    def stops_runs_singly(self) -> bool:
        return True

    def step_keys(self, batch: Batch) -> StepKeys:
        state = self.unload(batch.layout)
        return jax.vmap(lambda keys, own: self.process.step_keys(keys, batch.step, own))(
            batch.keys, state
        )

    def limits(self, batch: Batch, tick: Array | None) -> Array:
        """The position in each run that stands for a tick, or for the end of the step."""
        return batch.ticks_until(self.process.length if tick is None else tick)

    def open(self, batch: Batch, limits: Array, running: Array) -> Cursor:
        return Cursor(running, jnp.zeros_like(limits), limits)

    @abstractmethod
    def chunk(self, batch: Batch, cursor: Cursor) -> tuple[Batch, Cursor, Rows]: ...

    def close(self, batch: Batch, cursor: Cursor) -> Batch:
        return self.noting_order_faults(batch)._replace(step=batch.step + 1)

    def noting_order_faults(self, batch: Batch) -> Batch:
        """The batch with any faults in working out the order of its present step."""
        codes = jax.vmap(lambda keys: self.process.fault(keys, batch.step))(batch.keys)
        if codes is None:
            return batch
        return batch.noting(Fault(jnp.where(batch.running, codes, 0), jnp.zeros_like(codes)))

    def advance(self, batch: Batch, tick: Array | None = None) -> Batch:
        reached, cursor = self.run_chunks(batch, self.begin(batch, tick))
        after = self.conclude(reached, cursor)
        if not self.needs_recount(batch):
            return after
        accumulators = lax.cond(
            jnp.any(batch.running & ~after.running),
            lambda: (
                self.run_chunks(batch, self.begin_recount(batch, after, cursor))[0].accumulators
            ),
            lambda: after.accumulators,
        )
        return after._replace(accumulators=accumulators)

    def begin_step(self, batch: Batch, tick: Array | None) -> OpenStep:
        return OpenStep(batch, *self.begin(batch, tick))

    def continue_step(self, before: Batch, step: OpenStep) -> OpenStep:
        # These are the chunks that `advance` would run, so the result is the same bit for bit.
        batch, cursor = self.run_chunks(step.batch, Cursor.of(step))
        step = OpenStep(batch, *cursor)
        if not self.needs_recount(batch):
            return step

        def recount_if_needed() -> OpenStep:
            again = self.begin_recount(before, self.conclude(batch, cursor), cursor)
            # A recount ends where its limits say, so it is never followed by another.
            overshot = before.running & jnp.any(again.limit != cursor.limit, axis=1)
            anew = OpenStep(before._replace(budget=batch.budget), *again)
            return lax.cond(jnp.any(overshot), lambda: anew, lambda: step)

        return lax.cond(jnp.any(cursor.more), lambda: step, recount_if_needed)

    def log_events(self, step: OpenStep) -> tuple[OpenStep, Rows]:
        batch, cursor, rows = self.chunk(step.batch, Cursor.of(step))
        return OpenStep(batch, *cursor), rows

    def end_step(self, step: OpenStep) -> Batch:
        return self.conclude(step.batch, Cursor.of(step))

    def needs_recount(self, batch: Batch) -> bool:
        """Whether a step in which a run is absorbed must be counted again, up to that moment."""
        return batch.ending is not None and self.accumulators.need_opportunities

    def accumulate(self, batch: Batch, log: EventLog) -> Batch:
        """The batch with its running values updated from some events of its present step."""
        values = self.accumulators.update(
            batch.accumulators, log, self.transition, batch.step, self.process.length
        )
        return batch._replace(accumulators=values)

    def begin(self, batch: Batch, tick: Array | None) -> Cursor:
        return self.open(batch, self.limits(batch, tick), batch.running)

    def begin_recount(self, batch: Batch, after: Batch, cursor: Cursor) -> Cursor:
        """The step once more. A run that ended in it counts only up to its last change."""
        limits = jnp.where(after.running[:, None], cursor.limit, cursor.last)
        return self.open(batch, limits, batch.running)

    def run_chunks(self, batch: Batch, cursor: Cursor) -> tuple[Batch, Cursor]:
        """Go on to the cursor's limit, or until the budget is spent."""

        def unfinished(carry: tuple[Batch, Cursor]) -> Array:
            return jnp.any(carry[1].more) & carry[0].within_budget

        return lax.while_loop(unfinished, lambda c: self.accumulated_chunk(*c), (batch, cursor))

    def accumulated_chunk(self, batch: Batch, cursor: Cursor) -> tuple[Batch, Cursor]:
        batch, cursor, rows = self.chunk(batch, cursor)
        return self.accumulate(batch, EventLog.of(rows)), cursor

    def conclude(self, batch: Batch, cursor: Cursor) -> Batch:
        """Close a step whose chunks have all run, and note the runs that it absorbed."""
        after = self.close(batch, cursor)
        if batch.ending is None:
            return after
        ends_now = self.absorbed_after(after, cursor) & batch.running
        return after._replace(ending=batch.ending.including(ends_now, batch.step, cursor.last))

    def absorbed_after(self, batch: Batch, cursor: Cursor) -> Array:
        """`absorbed`, for a batch whose step has just been closed with this cursor."""
        return self.absorbed(batch)
