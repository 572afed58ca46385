"""All that a run needs to go on from its last whole step, as one row of bytes in a result."""

import hashlib
import math
import re
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxca import streams
from jaxca._support import caching, checks, memory
from jaxca.cells import Cells
from jaxca.engines import Batch, Ending
from jaxca.errors import InputError, NotSupportedError, RunError
from jaxca.observables.running import RunningValues
from jaxca.simulation import cluster, continuing
from jaxca.simulation.automaton import AutomatonSimulator
from jaxca.simulation.planning import Plan, digest_method
from jaxca.simulation.program import Program
from jaxca.simulation.resuming import Place
from jaxca.simulation.simulator import KeptState, Monitor, Outcome, Point, Saved
from jaxca.simulation.timeline import Timeline

if TYPE_CHECKING:
    import xarray as xr


class RunState(NamedTuple):
    """The parts of a batch that its seed does not give. All have a first axis of runs."""

    #: These tell whose state it is.
    start_keys: Array
    cells: Cells
    accumulators: RunningValues
    sampled: RunningValues | None
    ending: Ending | None
    stop: Ending | None
    #: None if an engine can make it anew from the cells.
    memory: object


class KeepingSimulator(AutomatonSimulator):
    """Starts the runs from a kept state, or keeps their last one, or both.

    `realizations` are the numbers of the runs, in the order of the rows.
    """

    def __init__(
        self,
        plan: Plan,
        timeline: Timeline,
        realizations: range | np.ndarray,
        keeps: bool,
        earlier: KeptState | None = None,
    ) -> None:
        super().__init__(plan, timeline)
        if plan.model.space.size > checks.INT32_MAX:
            raise NotSupportedError("The state of a grid of 2^31 sites or more cannot be kept.")
        self._realizations, self._earlier = realizations, earlier
        self._shapes_kept = caching.eval_shape(_at_start, plan.program, plan.problem.memoryless)
        self.digest = _digest(plan, self._shapes_kept)
        self._rows: np.ndarray | None = None
        if keeps:
            each = sum(map(_bytes_of, jax.tree.leaves(self._shapes_kept)))
            what = f"The kept state ({len(realizations):,} runs x {each:,} bytes)"
            memory.require(len(realizations) * each, what, "Use fewer realizations.")
            self._rows = np.zeros((len(realizations), each), np.uint8)
        self._row_of = {int(number): row for row, number in enumerate(realizations)}

    def completed(self, result: "xr.Dataset") -> "xr.Dataset":
        result = super().completed(result)
        if self._rows is None:
            return result
        step = math.floor(self.timeline.end / self.clock.period)
        return continuing.with_state(result, KeptState(self._rows, step, self.digest))

    def enlarged(self, error: RunError) -> "KeepingSimulator | None":
        # The kept queues are those of the smaller size.
        larger = None if self._earlier else super().enlarged(error)
        if larger is None:
            return None
        keeps = self._rows is not None
        return KeepingSimulator(larger.plan, self.timeline, self._realizations, keeps)

    def run_batch(
        self,
        points: Sequence[Point[AutomatonSimulator]],
        labels: np.ndarray,
        out: Outcome,
        monitor: Monitor,
        saved: Saved | None,
    ) -> None:
        program, rows = self._program(), [self._row_of[number] for number in labels[:, 0].tolist()]
        batch, place = program.checked_start(points[0].seed, labels), Place(0, 0)
        if self._earlier is not None:
            place = Place(0, self._earlier.step)
            state = _from_bytes(self._earlier.rows[rows], self._shapes_kept)
            if not np.array_equal(state.start_keys, cluster.gather(batch.keys.start)):
                raise InputError(
                    "A kept state is not that of the run with its seed and number. Continue the "
                    "result as simulate gave it, without joining or renumbering its runs."
                )
            batch = _with_state(program, batch, state, np.int32(place.step))
        batch = self._calls(program, len(labels)).run(batch, place, out, monitor)
        if self._rows is not None:
            state = _state_of(program, batch, self.plan.problem.memoryless)
            self._rows[rows] = _as_bytes(jax.tree.map(cluster.gather, state))


def _at_start(program: Program, memoryless: bool) -> RunState:
    batch, _ = program.start(streams.seed_words(0), streams.labels([0]))
    return _state_of(program, batch, memoryless)


@caching.jit
def _state_of(program: Program, batch: Batch, memoryless: bool) -> RunState:
    return RunState(
        batch.keys.start,
        program.engine.unload(batch.layout),
        batch.accumulators,
        batch.sampled,
        batch.ending,
        batch.stop,
        None if memoryless else batch.memory,
    )


@caching.jit
def _with_state(program: Program, batch: Batch, state: RunState, step: np.int32) -> Batch:
    batch = batch._replace(
        layout=program.engine.load(state.cells),
        step=jnp.asarray(step),
        accumulators=state.accumulators,
        sampled=state.sampled,
        ending=state.ending,
        stop=state.stop,
        memory=state.memory,
    )
    return program.engine.start(batch) if state.memory is None else batch


def _bytes_of(leaf: jax.ShapeDtypeStruct) -> int:
    return math.prod(leaf.shape[1:]) * leaf.dtype.itemsize


def _as_bytes(state: RunState) -> np.ndarray:
    leaves = map(np.ascontiguousarray, jax.tree.leaves(state))
    return np.hstack([leaf.reshape(len(leaf), leaf[0].size).view(np.uint8) for leaf in leaves])


def _from_bytes(rows: np.ndarray, shapes: RunState) -> RunState:
    leaves, structure = jax.tree.flatten(shapes)
    parts = np.split(rows, np.cumsum([_bytes_of(leaf) for leaf in leaves])[:-1], axis=1)
    arrays = [
        np.ascontiguousarray(part).view(leaf.dtype).reshape(len(rows), *leaf.shape[1:])
        for part, leaf in zip(parts, leaves, strict=True)
    ]
    return jax.tree.unflatten(structure, arrays)


def _digest(plan: Plan, shapes: RunState) -> str:
    """Of all on which the bytes depend, beside the seed and the step."""
    problem = plan.problem
    numbers = hashlib.sha256()
    parts = problem.transition, problem.process, problem.delays, plan.observables, plan.condition
    arrays, settings = eqx.partition(parts, eqx.is_array)
    for leaf in jax.tree.leaves(arrays):
        numbers.update(np.ascontiguousarray(leaf).data)
    # Functions are known by the digests of their code, and not by where they lie in memory.
    settings = re.sub(r" at 0x[0-9a-fA-F]+", "", repr(jax.tree.flatten(settings[3:])))
    # What an engine remembers, and how it notes the moment of absorption, are its own affair.
    is_portable = problem.memoryless and not problem.stops_when_absorbed
    facts = (
        numbers.hexdigest(),
        settings,
        sorted(plan.code_digests().items()),
        digest_method(),
        [(leaf.shape, leaf.dtype.str) for leaf in jax.tree.leaves(shapes)],
        None if is_portable else plan.engine.name,
    )
    return f"{streams.digest(facts):016x}"
