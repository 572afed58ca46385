"""A time unit of each stage in turn, each on the engine that suits it."""

from collections.abc import Sequence
from fractions import Fraction
from functools import reduce
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxca import cells, streams
from jaxca.engines.base import Engine, PreparedEngine, Problem, none_could_change
from jaxca.engines.batch import Batch
from jaxca.engines.selection import Selection, select
from jaxca.errors import NotSupportedError
from jaxca.observables.events import EventLog
from jaxca.observables.running import Accumulators
from jaxca.schedules.processes import EventProcess
from jaxca.transitions.transition import Transition

# The steps of a stage are counted in 32 bits, which must hold a product of two such numbers.
_LARGEST_DENOMINATOR = 46_340


class StageProblem(NamedTuple):
    problem: Problem
    #: The time units in a step of its schedule.
    period: Fraction


class Stage(eqx.Module):
    engine: PreparedEngine
    #: The numerator and the denominator of the length of its steps.
    period: np.ndarray | Array
    number: int = eqx.field(static=True)

    def steps_by(self, units: Array) -> Array:
        """How many of its steps have ended after so many time units."""
        top, bottom = self.period
        return units // top * bottom + units % top * bottom // top

    def entered(self, batch: Batch) -> Batch:
        """The stage's own batch, as its turn begins."""
        memory = None if batch.memory is None else batch.memory[self.number]  # type: ignore[index]
        own = Batch(
            self.engine.load(batch.layout),
            jax.vmap(lambda keys: streams.of_stage(keys, self.number))(batch.keys),
            self.steps_by(batch.step),
            batch.accumulators,
            memory,
            fault=batch.fault,
            stop=batch.ended,
        )
        # The other stages have changed the cells, so all that follows from them is made anew.
        return self.engine.start(own) if memory is None else own

    def left(self, batch: Batch, own: Batch) -> Batch:
        """The whole batch, with what the stage has done."""
        memory = batch.memory
        if not self.engine.process.memoryless:
            assert isinstance(memory, tuple)
            memory = (*memory[: self.number], own.memory, *memory[self.number + 1 :])
        return batch._replace(
            layout=self.engine.unload(own.layout),
            accumulators=own.accumulators,
            memory=memory,
            fault=own.fault,
        )


class StagedDriver(PreparedEngine):
    """To records, conditions and times of events, a whole time unit is one moment at its end."""

    stages: tuple[Stage, ...]
    transition: Transition
    process: EventProcess
    #: Those that need times. They get the net change of each site over the time unit.
    timed: Accumulators

    @property
    def stops_runs_singly(self) -> bool:
        return True

    def start(self, batch: Batch) -> Batch:
        if self.process.memoryless:
            return batch
        bare = batch._replace(accumulators={})
        memory = tuple(
            None if stage.engine.process.memoryless else stage.entered(bare).memory
            for stage in self.stages
        )
        return batch._replace(memory=memory)

    def advance(self, batch: Batch, tick: Array | None = None) -> Batch:
        after = batch
        if tick is None:
            untimed = batch.accumulators.keys() - self.timed.members.keys()
            after = batch._replace(accumulators={key: batch.accumulators[key] for key in untimed})
            for stage in self.stages:
                own = stage.engine.advance_to(stage.entered(after), stage.steps_by(batch.step + 1))
                after = stage.left(after, own)
            after = self._with_net_changes(batch, after)
        if batch.ending is not None and tick is None:
            ends_now = self.absorbed(after) & batch.running
            ending = batch.ending.including(ends_now, batch.step, jnp.asarray(self.process.length))
            after = after._replace(ending=ending)
        return after._replace(step=batch.step + 1)

    def absorbed(self, batch: Batch) -> Array:
        each = (
            none_could_change(own.transition, batch.layout, own.process.eligible_sites)
            for own in (stage.engine for stage in self.stages)
        )
        return reduce(jnp.logical_and, each)

    def working_bytes(self, problem: Problem, splits_steps: bool) -> int:
        each = [stage.engine.working_bytes(problem, False) for stage in self.stages]
        return sum(each) + super().working_bytes(problem, splits_steps) // 4

    def _with_net_changes(self, before: Batch, after: Batch) -> Batch:
        if not self.timed:
            return after
        changed = cells.differ(before.layout, after.layout)
        length = self.process.length
        ticks = tuple(jnp.full(changed.shape, word, jnp.uint32) for word in length)
        log = EventLog(before.layout, after.layout, changed, ticks)
        values = {key: before.accumulators[key] for key in self.timed.members}
        values = self.timed.update(values, log, self.transition, before.step, length)
        return after._replace(accumulators=after.accumulators | values)


class StagedEngine(Engine):
    """What results call the engines of a model's stages."""

    def __init__(self, selections: Sequence[Selection], stages: Sequence[StageProblem]) -> None:
        names = [selection.engine.name for selection in selections]
        self.name = names[0] if len(set(names)) == 1 else "+".join(names)
        self._stages = tuple(
            Stage(selection.prepared, np.array(stage.period.as_integer_ratio(), np.int32), number)
            for number, (selection, stage) in enumerate(zip(selections, stages, strict=True))
        )

    def obstacle(self, problem: Problem) -> None:
        return None

    def prepare(self, problem: Problem) -> PreparedEngine:
        timed = problem.accumulators.needing_times()
        return StagedDriver(self._stages, problem.transition, problem.process, timed)


def select_for_stages(
    wanted: str | Engine, whole: Problem, stages: Sequence[StageProblem]
) -> Selection:
    """`select` for each stage, and the engine that runs them in turn."""
    selections = []
    for stage, period in stages:
        if max(period.as_integer_ratio()) > _LARGEST_DENOMINATOR:
            raise NotSupportedError(
                f"A stage has steps of {float(period):.15g} time units. Give that with at most "
                "four decimals, or as a simple fraction."
            )
        problem = stage._replace(
            accumulators=whole.accumulators.for_stage(period),
            traced=whole.traced,
            stepwise=whole.stepwise,
            counts_only=False,
        )
        selection = select(wanted, problem)
        if selection.prepared.devices > 1 or not selection.prepared.stops_runs_singly:
            raise NotSupportedError(
                f"The {selection.engine.name} engine cannot hand its cells from one stage to the "
                "next. Use engine='auto'."
            )
        selections.append(selection)
    engine = StagedEngine(selections, stages)
    reasons = (selection.not_compiled for selection in selections if selection.not_compiled)
    return Selection(engine, engine.prepare(whole), next(reasons, None))
