"""The loop of one run over its stages and scheduled events. It can pause after any turn."""

from functools import partial
from typing import NamedTuple

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxca._support import faults
from jaxca.agents.conditions import StopCondition
from jaxca.engines.compiled.agents.activation import NO_TURN, Activation, Roster, Scope
from jaxca.engines.compiled.agents.packing import Packer
from jaxca.engines.compiled.agents.start import Start
from jaxca.engines.compiled.agents.state import WorldState
from jaxca.engines.compiled.agents.summaries import Summarizer
from jaxca.engines.compiled.agents.turns import StageTurns, Workspace
from jaxca.spaces.labels import replaced
from jaxca_kernels import ticks, wide
from jaxca_kernels.compiler.statements import Refs, add, for_each, get, put, repeat, variable, when
from jaxca_kernels.wide import Wide

# Past so many events at one moment, and 64 for each agent, time is taken to stand still.
MOST_EVENTS_AT_A_MOMENT = 1 << 22
#: In place of the number of a behaviour, as the source of a fault.
IN_THE_CONDITION = -2
_UNIT = np.uint32(ticks.PER_UNIT)


class RecordGoal(NamedTuple):
    """What one call is to do."""

    #: The times of some records, along (record, word), and how many of them there are.
    times: Array
    records: Array
    #: How many records of the run come before them.
    first: Array
    #: The call returns after about so many turns.
    budget: Array


class Counters(NamedTuple):
    """What a record holds without a look at each agent."""

    counts: Refs
    links: Refs
    globals: Refs
    demand: Refs
    queues: Refs
    score: Refs
    #: That of the record, or of the event at which the run stopped before it.
    time: Refs


class LoopState(NamedTuple):
    has_begun: Refs
    #: The whole time units that have passed.
    unit: Refs
    stage: Refs
    is_open: Refs
    recorded: Refs
    events_at_this_moment: Refs
    has_stopped: Refs


class AgentLoop(eqx.Module):
    state: WorldState
    start: Start
    work: Workspace
    roster: Roster
    packer: Packer | None
    setup: tuple[StageTurns, ...]
    stages: tuple[Activation, ...]
    events: StageTurns | None
    position: LoopState
    #: Each has a first axis for the records of one call.
    records: Counters
    summarizer: Summarizer | None
    #: The run stops after the first turn at which this holds.
    condition: StopCondition | None = eqx.field(static=True)

    def run(self, goal: RecordGoal) -> None:
        world, position = self.state.world, self.position
        budget = variable(goal.budget)
        when(~get(position.has_begun), self._begin)
        if self.work.log is not None:
            put(self.work.logged, 0)

        def goes_on() -> Array:
            has_work = get(position.recorded) < goal.first + goal.records
            if self.work.log is not None:
                room = self.work.log.shape[0] - get(self.work.logged)
                has_work &= room >= self.roster.rows.shape[0]
            return has_work & (get(budget) > 0) & world.is_sound

        def once() -> None:
            record = get(position.recorded) - goal.first
            until = tuple(goal.times[record.astype(jnp.uint32)])
            self._next_turn(until, budget, partial(self._record, record, until, budget))

        repeat(goes_on, once)

    def _begin(self) -> None:
        self.start.fill(self.state)
        for turns in self.setup:
            self._set_up(turns)
        put(self.position.has_begun, True)
        self._test_condition()

    def _test_condition(self) -> None:
        if self.condition is not None:
            (holds, fault), _ = self.condition.evaluate(self.state.scene)
            put(self.position.has_stopped, holds)
            if fault is not None:
                self.state.world.note_fault(fault, IN_THE_CONDITION)

    def _set_up(self, turns: StageTurns) -> None:
        """Rows are still in the order of birth. Those born meanwhile are not set up."""
        world = self.state.world
        rows = {"agents": get(world.tables.used), "patches": world.patches, "globals": 1}
        # A trace begins after the setup.
        work = replaced(self.work, log=None)

        def act(row: Array) -> None:
            turns.alone(self.state, work, row)
            self.state.serve()

        for_each(1, rows[turns.table] + 1, lambda row: when(world.is_sound, partial(act, row)))

    def _next_turn(self, until: Wide, budget: Refs, record: partial) -> None:
        """Do the one thing that comes next. At one moment, scheduled events go first."""
        world, position, calendar = self.state.world, self.position, self.state.calendar
        stage, is_open = get(position.stage), get(position.is_open)
        scope = Scope(self.state, self.work, self.roster, get(position.unit))
        tick = variable(NO_TURN)
        for number, activation in enumerate(self.stages):
            when(is_open & (stage == number), partial(_ask, activation, scope, tick))
        has_turn = get(tick) != NO_TURN

        # Several stages have their turns at the end of the time unit, as one moment.
        within = jnp.where(is_open, jnp.minimum(get(tick), _UNIT), np.uint32(0))
        within = within if len(self.stages) <= 1 else jnp.uint32(_UNIT)
        time = ticks.later((scope.unit, jnp.uint32(0)), (jnp.uint32(0), within))
        is_event: Array | bool = False
        if calendar is not None:
            calendar.tidy(world)
            is_event = ~wide.less(time, calendar.next_time)
            time = wide.select(is_event, calendar.next_time, time)

        def of_stage() -> None:
            for number, activation in enumerate(self.stages):
                when(has_turn & (stage == number), partial(_take, activation, scope, budget))
            when(~has_turn, partial(self._open_or_close, scope, budget))

        def proceed() -> None:
            if calendar is not None:
                is_same = wide.equal(time, world.now)
                count = get(position.events_at_this_moment)
                put(position.events_at_this_moment, jnp.where(is_same, count, np.uint32(0)))
            put(world.tables.now, time)
            when(is_event, partial(self._scheduled_event, budget))
            when(calendar is None or jnp.logical_not(is_event), of_stage)
            self.state.serve()
            # The condition sees no state between the stages of one time unit.
            is_whole = (get(position.stage) == 0) & ~get(position.is_open)
            when(len(self.stages) <= 1 or is_whole, self._test_condition)

        is_later = wide.less(until, time)
        if self.condition is not None:
            is_later |= get(position.has_stopped)
        when(is_later, record)
        when(~is_later, proceed)

    def _open_or_close(self, scope: Scope, budget: Refs) -> None:
        position, world = self.position, self.state.world
        stage, is_open = get(position.stage), get(position.is_open)

        def close() -> None:
            is_last = stage + 1 >= len(self.stages)
            put(position.stage, jnp.where(is_last, 0, stage + 1))
            add(position.unit, is_last)

        def open_stage() -> None:
            if self.packer is not None:
                when((stage == 0) & self.packer.is_due(world, scope.unit), self._pack)
            for number, activation in enumerate(self.stages):
                when(stage == number, partial(activation.open, scope))

        when(is_open, close)
        when(~is_open, open_stage)
        put(position.is_open, ~is_open)
        # Listing a stage's members is many times quicker than their turns.
        add(budget, -1 - (get(world.tables.used) >> 4))

    def _pack(self) -> None:
        assert self.packer is not None
        self.packer.pack(self.state)
        for activation in self.stages:
            activation.renumber(self.packer.new_row)

    def _scheduled_event(self, budget: Refs) -> None:
        state, work, world, calendar = self.state, self.work, self.state.world, self.state.calendar
        events, count = self.events, variable(np.int32(0))
        assert calendar is not None and events is not None

        def include(row: Array) -> None:
            work.block[get(count)] = row
            add(count, events.includes(state, row))

        if calendar.order == "together":
            calendar.take_all(world, include)
            # An event that has lost a claim is not lost itself, but tried again.
            events.together(
                state, work, get(count), lambda row: calendar.set(world, row, world.now)
            )
        else:
            events.alone(state, work, calendar.take(world))
        done = jnp.maximum(get(count), 1)
        add(budget, -done)
        add(self.position.events_at_this_moment, done.astype(jnp.uint32))
        excess = get(self.position.events_at_this_moment).astype(jnp.float32)
        excess -= 64 * world.living.astype(jnp.float32)
        world.require(excess <= MOST_EVENTS_AT_A_MOMENT, faults.TIME_STANDS_STILL)

    def _record(self, number: Array, until: Wide, budget: Refs) -> None:
        state, tables = self.state, self.state.world.tables
        present = Counters(
            get(tables.counts),
            None if state.links is None else get(state.links.count),
            get(tables.globals, np.int32(1)),
            get(tables.demand),
            None if state.resources is None else get(state.resources.queues),
            get(state.score),
            jnp.stack(wide.select(get(self.position.has_stopped), state.world.now, until)),
        )
        put(self.records, present, number)
        if self.summarizer is not None:
            self.summarizer.record(state, number, budget)
        add(self.position.recorded, 1)


def _ask(activation: Activation, scope: Scope, tick: Refs) -> None:
    put(tick, activation.next_tick(scope))


def _take(activation: Activation, scope: Scope, budget: Refs) -> None:
    add(budget, -jnp.maximum(activation.take(scope), 1))
