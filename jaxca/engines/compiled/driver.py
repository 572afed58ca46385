"""Hands a batch to the compiled event loop, and takes back what that has done."""

import dataclasses
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxca import cells
from jaxca._support import checks
from jaxca._support.faults import Fault
from jaxca.cells import Cells
from jaxca.engines.base import Problem
from jaxca.engines.batch import Batch, Ending
from jaxca.engines.chunks import ChunkedEngine, Cursor
from jaxca.engines.compiled import counts
from jaxca.engines.compiled.kernels import Parts, kernel_for
from jaxca.engines.compiled.lists import SweepOrder
from jaxca.engines.compiled.program import EventLoop, Goal, Position
from jaxca.engines.compiled.realization import Columns
from jaxca.engines.compiled.sources import EventSource
from jaxca.engines.compiled.turns import TurnLoop
from jaxca.engines.xla.sequential import Sequential
from jaxca.observables.events import EventLog, Picks
from jaxca.observables.running import Accumulators
from jaxca.schedules.processes import EventProcess
from jaxca.streams import BLANK_KEYS
from jaxca.transitions.transition import Event, Transition
from jaxca.transitions.writing import Rows, as_rows
from jaxca_kernels.compiler.kernel import Kernel
from jaxca_kernels.compiler.memory import zeros
from jaxca_kernels.compiler.statements import Refs

# About as many threads as the registers of a large GPU hold. Memory may allow only fewer.
RUNS_ON_A_GPU = 1 << 16

_ONE_GOAL = Goal._make([BLANK_KEYS, np.int32(0), np.zeros(2, np.uint32), np.int32(0)])


class LoopMemory(NamedTuple):
    """The lasting arrays of an event loop that a batch carries as its memory."""

    source: EventSource
    turns: TurnLoop | None
    started: Refs
    visible: Refs
    live_site: Refs

    @classmethod
    def of(cls, loop: EventLoop) -> "LoopMemory":
        realization = loop.realization
        return cls(
            loop.source, loop.turns, loop.started, realization.visible, realization.live_site
        )


class KernelResult(NamedTuple):
    """What a call of the kernel gives."""

    batch: Batch
    position: Position
    log: Columns | None


class CompiledDriver(ChunkedEngine):
    #: With declarations for its arrays, and with no log.
    loop: EventLoop
    log: Columns
    process: EventProcess
    accumulators: Accumulators
    #: The threads that share the runs of one call.
    workers: int = eqx.field(static=True)
    #: Whether each run gets a thread of a GPU.
    on_cuda: bool = eqx.field(static=True)

    @property
    def transition(self) -> Transition:
        return self.loop.realization.transition

    def kernel(self, logs: bool) -> Kernel:
        """This raises `CannotCompile` if the model has no scalar form."""
        return kernel_for(EventLoop.run, self._loop(logs), _ONE_GOAL, 1 if self.on_cuda else None)

    def load(self, states: Cells) -> Any:
        return self.loop.realization.storage.load(states)

    def unload(self, layout: Any) -> Cells:
        return self.loop.realization.storage.unload(layout)

    def occupied(self, layout: Any) -> Array:
        if self.on_cuda:
            return super().occupied(layout)
        return counts.occupied(self.loop.realization.storage, self.process.size, layout)[:, None]

    def unequal_links(self, layout: Any) -> Array | None:
        if self.on_cuda:
            return None
        return counts.unequal_links(self.loop.realization.storage, self.process.size, layout)

    def start(self, batch: Batch) -> Batch:
        if not self.on_cuda:
            # This is traced once for a program. LLVM then works while XLA compiles the start.
            self.kernel(logs=bool(self.accumulators)).compile_ahead()
        memory = zeros(LoopMemory.of(Parts.of(self.loop).lasting), len(batch.keys.order))
        if self.loop.realization.visible is not None:
            memory = memory._replace(visible=self.unload(batch.layout))
        return batch._replace(memory=memory)

    def batch_sites(self, problem: Problem) -> int:
        if self.on_cuda:
            return RUNS_ON_A_GPU * self.process.size
        return super().batch_sites(problem)

    def working_bytes(self, problem: Problem, splits_steps: bool) -> int:
        # Each run has scratch of its own on a GPU.
        parts = Parts.of(self._loop(bool(self.accumulators)))
        declared = jax.tree.leaves((parts.lasting, parts.scratch))
        own = sum(int(np.prod(array.shape)) * array.dtype.itemsize for array in declared)
        return 3 * own + 16 * self.process.size * (1 + 4 * self._takes_input)

    def advance_to(self, batch: Batch, step: Array) -> Batch:
        if batch.accumulators or self._takes_input:
            return super().advance_to(batch, step)
        limits = self.limits(batch, None)
        position = self._position(batch, batch.running & (batch.step < step))
        after, position, _ = self._call(batch, position, step, limits, logs=False)
        if batch.ending is not None:
            last = jnp.stack(position.last_change, 1)
            ending: Ending = batch.ending.including(position.absorbed, position.step - 1, last)
            after = after._replace(ending=ending)
        return after._replace(step=jnp.maximum(step, batch.step))

    def absorbed(self, batch: Batch) -> Array:
        # A step that ends before its first event.
        cursor = self.begin(batch._replace(ending=None), jnp.zeros(2, jnp.uint32))
        logs = bool(batch.accumulators)
        return self.absorbed_after(*self._chunk(batch._replace(budget=None), cursor, logs)[:2])

    def absorbed_after(self, batch: Batch, cursor: Cursor) -> Array:
        assert isinstance(cursor.memory, Position)
        return cursor.memory.absorbed

    def open(self, batch: Batch, limits: Array, running: Array) -> Cursor:
        return Cursor(running, jnp.zeros_like(limits), limits, self._position(batch, running))

    def chunk(self, batch: Batch, cursor: Cursor) -> tuple[Batch, Cursor, Rows]:
        batch, cursor, log = self._chunk(batch, cursor, logs=True)
        return batch, cursor, self._rows(log)

    def accumulated_chunk(self, batch: Batch, cursor: Cursor) -> tuple[Batch, Cursor]:
        batch, cursor, log = self._chunk(batch, cursor, logs=bool(batch.accumulators))
        if log is None:
            return batch, cursor
        events = EventLog.of(self._rows(log))
        if log.would_change is not None and (probability := self.process.chance_to_act) is not None:
            picks = Picks(jnp.full(len(log.site), probability), events.acted, log.would_change)
            events = events._replace(picks=picks)
        return self.accumulate(batch, events), cursor

    @property
    def scores_selection(self) -> bool:
        return self.log.would_change is not None

    def written_by(self, states: Cells, events: Event, counts: Array) -> Cells:
        # These events come from the caller, which is about to differentiate each under XLA.
        sequential = Sequential(self.transition, on_cpu=not self.on_cuda)
        return sequential.run_list(states, events, counts)[1].after

    def _loop(self, logs: bool) -> EventLoop:
        return dataclasses.replace(self.loop, log=self.log) if logs else self.loop

    @property
    def _takes_input(self) -> bool:
        """Whether XLA has to prepare each step."""
        return isinstance(self.loop.source, SweepOrder) and self.loop.source.given is not None

    def _position(self, batch: Batch, running: Array) -> Position:
        blank = zeros(self.loop.position, len(running))
        return blank._replace(
            step=jnp.full(len(running), batch.step, jnp.int32), unfinished=running
        )

    def _chunk(self, batch: Batch, cursor: Cursor, logs: bool) -> tuple[Batch, Cursor, Any]:
        assert isinstance(cursor.memory, Position)
        batch, position, log = self._call(batch, cursor.memory, batch.step + 1, cursor.limit, logs)
        last = jnp.stack(position.last_change, 1)
        return batch, Cursor(position.unfinished, last, cursor.limit, position), log

    def _call(
        self, batch: Batch, position: Position, step: Array, limits: Array, logs: bool
    ) -> KernelResult:
        runs, loop = len(limits), self._loop(logs)
        budget = checks.INT32_MAX if batch.budget is None else batch.budget - 1
        goal = Goal(
            batch.keys, jnp.full(runs, step, jnp.int32), limits, jnp.full(runs, budget, jnp.int32)
        )
        memory: Any = batch.memory
        if self._takes_input:
            memory = lax.cond(
                jnp.any(position.opened), lambda: memory, lambda: self._with_input(batch)
            )
        arrays, declared, _, _ = Parts.of(loop)
        nothing = jnp.zeros(runs, jnp.int32)
        state = _assembled(
            declared,
            memory,
            batch.layout,
            batch.fault or Fault.none(runs),
            position._replace(spent=nothing, rows=nothing),
            zeros(loop.log, runs),
        )
        arguments = arrays, goal, state
        if not cells.has_real_fields(self.transition.blank):
            # Whole numbers have no derivative. Real fields do, and the kernel refuses to give it.
            arguments = lax.stop_gradient(arguments)
        state = self.kernel(logs)(*arguments, workers=self.workers)
        after = batch._replace(
            layout=state.realization.storage.contents,
            memory=LoopMemory.of(state),
            fault=state.realization.fault,
        )
        return KernelResult(after.spend(state.position.spent.max()), state.position, state.log)

    def _with_input(self, batch: Batch) -> LoopMemory:
        source, memory = self.loop.source, batch.memory
        assert isinstance(source, SweepOrder) and isinstance(memory, LoopMemory)
        given = jax.vmap(source.input_for)(self.step_keys(batch))
        return eqx.tree_at(lambda own: own.source.given, memory, given)

    def _rows(self, log: Columns) -> Rows:
        def in_blocks(column: Array) -> Array:
            return column.reshape(len(column), -1, self.loop.rows_together, *column.shape[2:])

        return as_rows(*jax.tree.map(in_blocks, (log.site, log.change, log.ticks)))


def _assembled(
    declared: EventLoop,
    memory: LoopMemory,
    layout: Any,
    fault: Fault,
    position: Position,
    log: Columns | None,
) -> EventLoop:
    realization = declared.realization
    realization = dataclasses.replace(
        realization,
        storage=dataclasses.replace(realization.storage, contents=layout),
        visible=memory.visible,
        live_site=memory.live_site,
        fault=fault,
    )
    return dataclasses.replace(
        declared,
        realization=realization,
        source=memory.source,
        turns=memory.turns,
        started=memory.started,
        position=position,
        log=log,
    )
