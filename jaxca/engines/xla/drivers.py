"""Drivers take a batch through its steps, and hand the events to an executor."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxca import cells
from jaxca._support import checks
from jaxca.cells import Cells, Tree
from jaxca.engines.base import Problem
from jaxca.engines.batch import Batch
from jaxca.engines.chunks import ChunkedEngine, Cursor
from jaxca.engines.xla.base import Executor
from jaxca.engines.xla.masked import revisit
from jaxca.errors import NotSupportedError
from jaxca.initial import Initial
from jaxca.observables.events import EventLog, Picks
from jaxca.observables.running import Accumulators
from jaxca.schedules.block_sequential import BlockSequential
from jaxca.schedules.processes import EventProcess, StepKeys
from jaxca.transitions.scoring import ScoreTerm
from jaxca.transitions.transition import Transition
from jaxca.transitions.writing import Change, Rows, as_rows


class Driver(ChunkedEngine):
    """An executor and the event process that it runs."""

    executor: Executor
    process: EventProcess
    accumulators: Accumulators

    @property
    def transition(self) -> Transition:
        return self.executor.transition

    @property
    def devices(self) -> int:
        return self.executor.devices

    def replicated(self, arrays: Tree) -> Tree:
        return self.executor.replicated(arrays)

    def batch_sites(self, problem: Problem) -> int:
        return self.executor.cache_sites if problem.on_cpu else super().batch_sites(problem)

    def working_bytes(self, problem: Problem, splits_steps: bool) -> int:
        sites = self.process.size
        if splits_steps and sites > checks.INT32_MAX:
            raise NotSupportedError(
                "A grid of 2^31 sites or more can only be recorded at whole steps."
            )
        unpacked = 0 if self.executor.stays_packed(problem) and not splits_steps else 16
        per_site = self.executor.bytes_per_site(self.process) + unpacked
        return int(sites * per_site) + self.process.bytes_for_ticks

    def load(self, states: Cells) -> Cells:
        return self.executor.load(states)

    def unload(self, layout: Cells) -> Cells:
        return self.executor.unload(layout)

    def makes_start(self, initial: Initial) -> bool:
        return self.executor.makes_start(initial)

    def make_start(self, initial: Initial, keys: Array) -> Cells:
        return self.executor.make_start(initial, keys)

    def occupied(self, layout: Cells) -> Array:
        return self.executor.occupied(layout)

    def unequal_links(self, layout: Cells) -> Array | None:
        return self.executor.unequal_links(layout)

    def absorbed(self, batch: Batch) -> Array:
        return self.executor.absorbed(batch.layout, self.process.eligible_sites)


class SweepDriver(Driver):
    """Whole sweeps of a rule that writes only its own site. Their logs lie along the sites."""

    process: BlockSequential

    @property
    def takes_budget(self) -> bool:
        return False

    @property
    def scores_selection(self) -> bool:
        return True

    @property
    def has_short_steps(self) -> bool:
        return self.executor.has_short_steps(self.process)

    def chunk(self, batch: Batch, cursor: Cursor) -> tuple[Batch, Cursor, Rows]:
        step_keys, process = self.step_keys(batch), self.process
        layout, fault = self.executor.sweep(batch.layout, process, step_keys)
        if fault is not None:
            fault = fault.only_among(jax.vmap(process.due)(step_keys, cursor.limit))
        sites, ticks = jax.vmap(process.event_order)(step_keys)
        assert sites is not None and isinstance(ticks, Array)
        acted = jax.vmap(process.acting)(step_keys)
        old, new = self.executor.unload(batch.layout), self.executor.unload(layout)
        log = jax.vmap(cells.read)(Change(acted, old, new), sites)
        due = ticks <= cursor.limit[:, :1]
        log = Change(log.acted & due, log.before, cells.where(due, log.after, log.before))
        columns = jax.tree.map(lambda array: array[:, None], (sites, log, (ticks, 0 * ticks)))
        return (
            batch._replace(layout=layout).noting(fault),
            cursor._replace(more=cursor.more & False),
            as_rows(*columns),
        )

    def advance_to(self, batch: Batch, step: Array) -> Batch:
        layout = None
        if not batch.accumulators and batch.ended is None:
            first, steps = self.step_keys(batch), step - batch.step
            layout = self.executor.repeat(batch.layout, self.process, first, steps)
        return (
            super().advance_to(batch, step)
            if layout is None
            else batch._replace(layout=layout, step=step)
        )

    @property
    def counted_steps(self) -> int:
        return self.executor.counted_steps

    def advance_counting(self, batch: Batch, step: Array) -> tuple[Batch, Array]:
        first, steps = self.step_keys(batch), step - batch.step
        layout, counts = self.executor.repeat_counting(batch.layout, self.process, first, steps)
        return batch._replace(layout=layout, step=step), counts

    def advance(self, batch: Batch, tick: Array | None = None) -> Batch:
        batch = self.noting_order_faults(batch)
        executor, process, step_keys = self.executor, self.process, self.step_keys(batch)
        layout, fault = executor.sweep(batch.layout, process, step_keys)
        if tick is None and not batch.accumulators and batch.ended is None:
            return batch._replace(layout=layout, step=batch.step + 1).noting(fault)
        old, new = executor.unload(batch.layout), executor.unload(layout)
        acted, whole, due = (
            jax.vmap(process.acting)(step_keys),
            new,
            jnp.ones_like(cells.state_of(new), bool),
        )
        in_part = tick is not None or batch.last_ticks is not None
        if in_part:
            # Later events cannot affect earlier ones, so part of a sweep is a selection from it.
            due = jax.vmap(process.due)(step_keys, self.limits(batch, tick))
        if batch.stop is not None:
            due &= batch.running[:, None]
        if in_part or batch.stop is not None:
            acted, new = acted & due, cells.where(due, new, old)
            layout = executor.load(new)
            fault = None if fault is None else fault.only_among(due)

        after = batch._replace(layout=layout, step=batch.step + 1).noting(fault)
        if batch.ending is not None:
            ends_now = self.absorbed(after) & ~batch.ending.absorbed

            def through_last_change() -> Array:
                changed = cells.differ(executor.unload(layout), executor.unload(batch.layout))
                return jax.vmap(process.through)(step_keys, changed)

            events = lax.cond(
                jnp.any(ends_now),
                lambda: through_last_change().sum(1, dtype=jnp.uint32),
                lambda: jnp.zeros_like(ends_now, jnp.uint32),
            )
            after = after._replace(
                ending=batch.ending.including(ends_now, batch.step, as_positions(events))
            )
            acted &= ~batch.ending.absorbed[:, None] & (through_last_change() | ~ends_now[:, None])

        log = EventLog(old, new, acted)
        if self.accumulators.need_times:
            log = log._replace(ticks=jax.vmap(process.ticks_by_site)(step_keys))
        if self.accumulators.need_decisions:
            log = self._with_decisions(log, whole, step_keys, due)
        return after._replace(accumulators=self.accumulate(batch, log).accumulators)

    def _with_decisions(
        self, log: EventLog, whole: Cells, step_keys: StepKeys, due: Array
    ) -> EventLog:
        """The log with what each site decided in the sweep that ends in the cells `whole`."""
        decided = jax.vmap(lambda *run: revisit(self.executor, self.process, *run))(
            log.before, whole, step_keys
        )
        if decided.score_term is not None:
            terms = jax.vmap(jax.vmap(ScoreTerm.only_if))(decided.score_term, log.acted)
            log = log._replace(score_term=terms)
        if (probability := self.process.chance_to_act) is None:
            return log
        would_change = due & cells.differ(decided.cell, log.before)
        return log._replace(picks=Picks(jnp.full(len(due), probability), log.acted, would_change))


def as_positions(whole: Array) -> Array:
    return whole.astype(jnp.uint32)[:, None] * np.array([1, 0], np.uint32)
