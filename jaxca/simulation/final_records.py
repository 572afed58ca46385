"""The observables that a comparison needs only at its end time."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from operator import itemgetter
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxca import cells
from jaxca._support import caching
from jaxca._support.clock import Clock
from jaxca.cells import Cells
from jaxca.engines import Batch, PreparedEngine
from jaxca.engines.base import count_occupied
from jaxca.errors import RunError
from jaxca.observables import Accumulator, Frame, Observable, Sample
from jaxca.observables.base import Sampler
from jaxca.observables.running import Accumulators
from jaxca.simulation.automaton import AutomatonSimulator
from jaxca.simulation.planning import Plan
from jaxca.simulation.program import Measured, QueueFull, measuring
from jaxca.simulation.simulator import Outcome
from jaxca.simulation.timeline import Timeline
from jaxca.transitions.transition import Transition

# On a CPU, runs are measured so many at a time, so that engines whose batches differ share code.
_RUNS_TOGETHER = 32


class FinalOnly(Observable):
    """Measured only from the last step on. Earlier records cost nothing, and hold no value."""

    observable: Observable
    last_step: np.int32

    @property
    def accumulator(self) -> Accumulator | None:
        return self.observable.accumulator

    @property
    def state_sampler(self) -> Sampler | None:
        return self.observable.state_sampler

    @property
    def follows_history(self) -> bool:
        return self.observable.follows_history

    def on(self, name: str, transition: Transition) -> "FinalOnly":
        return replace(self, observable=self.observable.on(name, transition))

    def with_clock(self, name: str, clock: Callable[[], Clock]) -> "FinalOnly":
        return replace(self, observable=self.observable.with_clock(name, clock))

    def measure(self, sample: Sample) -> Any:
        def measured() -> Any:
            return self.observable.measure(sample)

        def blank() -> Any:
            return jax.tree.map(jnp.zeros_like, jax.eval_shape(measured))

        return jax.lax.cond(sample.step >= self.last_step, measured, blank)

    def finish(self, measured: Any, frame: Frame) -> np.ndarray:
        return self.observable.finish(measured, frame)


class ComparisonSimulator(AutomatonSimulator):
    """Measures the `FinalOnly` observables after a batch has ended, where that is possible.

    They take longer to compile than the rest of a program, and all schedules then share their code.
    A record inside a step, or of a grid that spans devices, can be taken only by the program.
    """

    def __init__(self, plan: Plan, timeline: Timeline) -> None:
        self._whole_plan, program = plan, plan.program
        possible = timeline.end % plan.clock.period == 0 and plan.devices == 1
        self._afterwards = {
            name: item.observable
            for name, item in program.observables.items()
            if possible and isinstance(item, FinalOnly) and not item.follows_history
        }
        others = {
            name: item for name, item in program.observables.items() if name not in self._afterwards
        }
        super().__init__(replace(plan, program=replace(program, observables=others)), timeline)

    @cached_property
    def templates(self) -> dict[str, np.ndarray]:
        # A comparison takes one number a run.
        return super().templates | dict.fromkeys(self._afterwards, np.zeros(0))

    def enlarged(self, error: RunError) -> "ComparisonSimulator | None":
        if not isinstance(error, QueueFull):
            return None
        return ComparisonSimulator(self._whole_plan.with_larger_queues(error), self.timeline)

    def compile_shared(self, runs: int) -> None:
        if self._afterwards:
            transition = self._program().transition
            shape = self._together(runs), transition.space.size
            state = jax.tree.map(lambda leaf: np.zeros(shape, leaf.dtype), transition.blank)
            _measure(transition, self._afterwards, state, jnp.int32(0))

    def _together(self, runs: int) -> int:
        return _RUNS_TOGETHER if self.plan.problem.on_cpu and runs % _RUNS_TOGETHER == 0 else runs

    def _finish(self, batch: Batch, outcome: Outcome) -> None:
        if not self._afterwards:
            return
        program = self._program()
        state = _unload(program.engine, batch.layout)
        parts, runs = [state], len(cells.state_of(state))
        if (count := self._together(runs)) < runs:
            state = jax.device_get(state)
            slices = (np.s_[first : first + count] for first in range(0, runs, count))
            parts = [jax.tree.map(itemgetter(rows), state) for rows in slices]
        found = [_measure(program.transition, self._afterwards, part, batch.step) for part in parts]
        measured = jax.tree.map(lambda *arrays: np.concatenate(arrays)[None], *found)
        frame = Frame(self.plan.model.space, self.times[-1:, None], float(self.clock.period))
        for name, item in self._afterwards.items():
            values = outcome.values[name]
            values[:, -1] = item.finish(measured[name], frame)[0, : len(values)]


@caching.jit
def _unload(engine: PreparedEngine, layout: Any) -> Cells:
    return engine.unload(layout)


@caching.jit
def _measure(
    transition: Transition, observables: dict[str, Observable], state: Cells, step: Array
) -> Measured:
    if not transition.rule.built_in:
        transition.rule_info.fingerprint.verify()
    measure = measuring(transition, observables, Accumulators(), step)
    return jax.vmap(measure)(state, count_occupied(state), {})
