"""The scalar program that takes one realization through its steps.

It can stop after any turn, when its budget is spent or its log is full, and go on from there in
the next call.
"""

from functools import partial
from typing import NamedTuple

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxca.engines.compiled.idle_events import IdleFilter
from jaxca.engines.compiled.lists import ListSource
from jaxca.engines.compiled.realization import Columns, Realization, write_columns
from jaxca.engines.compiled.sources import EventSource, StepContext
from jaxca.engines.compiled.storage import Location
from jaxca.engines.compiled.turns import PassInputs, TurnLoop
from jaxca.schedules.processes import StepKeys
from jaxca.streams import Keys
from jaxca.transitions.transition import Event
from jaxca.transitions.writing import Change
from jaxca_kernels import wide
from jaxca_kernels.compiler.statements import (
    Refs,
    add,
    for_each_ahead,
    get,
    put,
    repeat,
    variable,
    when,
)


class Goal(NamedTuple):
    """What a call asks of one realization."""

    keys: Keys
    #: The step at which to stop, and in each step the tick of the last event to run.
    step: Array
    limit: Array
    #: It pauses once it has run more events than this. No count can pass the largest int32.
    budget: Array


class Position(NamedTuple):
    """How far one realization has got."""

    step: Array
    unfinished: Array
    #: Whether the source is ready for this step.
    opened: Array
    absorbed: Array
    #: The tick of the step's last change, if the run is absorbed. Otherwise roughly how far it is.
    last_change: tuple[Array, Array]
    #: In a list, the number of events up to the last change.
    changed_until: Array
    #: The events that this call has run, and the rows of the log that it has filled.
    spent: Array
    rows: Array


class EventLoop(eqx.Module):
    realization: Realization
    source: EventSource
    #: None if the events run as a plain list.
    turns: TurnLoop | None
    idle_filter: IdleFilter | None
    #: The sites that can act, and whether to look after each step if any of them could change.
    eligible: Array | None
    stops_when_absorbed: bool = eqx.field(static=True)
    started: Refs
    position: Position
    log: Columns | None

    @property
    def rows_together(self) -> int:
        """The rows of the log that make one block, whose own sites come before their partners."""
        return self.source.width if self.realization.transition.rule_info.moves else 1

    def run(self, goal: Goal) -> None:
        position = self.position
        self.realization.storage.build_indices(self.realization.transition.space.size)
        repeat(
            lambda: get(position.unfinished) & self._has_room(goal),
            lambda: self._continue_step(goal),
        )

    def _continue_step(self, goal: Goal) -> None:
        realization, position = self.realization, self.position
        number = get(position.step)
        step = StepContext(
            StepKeys(goal.keys, number),
            tuple(goal.limit),
            realization.transition,
            realization.storage.locate,
            realization.state_at,
            partial(realization.rate_of, number),
            partial(realization.waiting, number),
            realization.note_fault,
        )

        def start() -> None:
            self.source.start(step)
            put(self.started, True)

        def open_step() -> None:
            when(~get(self.started), start)
            self.source.open(step)
            put((position.opened, position.last_change, position.changed_until), (True, (0, 0), 0))

        when(~get(position.opened), open_step)
        finished = self._run_list(step, goal) if self.turns is None else self._run_turns(step, goal)
        when(finished, lambda: self._close_step(step, goal))

    def _has_room(self, goal: Goal) -> Array:
        # A chunk that keeps a log ends where that is full, whatever the budget. Sums of real
        # numbers over the chunks then do not depend on where the calls end.
        if self.log is None:
            return get(self.position.spent) <= goal.budget
        return self._free_rows >= (1 if self.turns is None else self.source.width)

    @property
    def _free_rows(self) -> Array:
        assert self.log is not None
        return self.log.site.shape[0] - get(self.position.rows)

    def _run_list(self, step: StepContext, goal: Goal) -> Array:
        source, position = self.source, self.position
        assert isinstance(source, ListSource)

        def run_some() -> None:
            first, row = get(source.done), get(position.rows)
            count = jnp.minimum((get(source.count) - first).astype(jnp.uint32), source.length)
            if self.log is not None:
                count = jnp.minimum(count, self._free_rows.astype(jnp.uint32))
            count = count.astype(jnp.int32)

            def fetch(slot: Array) -> tuple[Event, Location]:
                event = source.drawn_event(step, first, slot)
                return event, step.locate(event.site)

            source.draw(step, first)
            for_each_ahead(
                0, count, fetch, lambda slot, at: self._act(step, first + slot, row + slot, *at)
            )
            put((source.done, position.rows), (first + count, row + count))
            add(position.spent, count)

        repeat(lambda: (get(source.done) < get(source.count)) & self._has_room(goal), run_some)
        put(position.last_change, source.rough_tick())
        return get(source.done) >= get(source.count)

    def _act(
        self, step: StepContext, index: Array, row: Array, event: Event, location: Location
    ) -> None:
        source, realization, transition = self.source, self.realization, step.transition
        assert isinstance(source, ListSource)
        if source.follows_agents:
            event = event._replace(site=source.site_of_agent(event.site))
            location = step.locate(event.site)
        timed = transition.needs_ticks or (self.log is not None and self.log.ticks is not None)
        ticks = source.tick_of(step, index) if timed else None

        def note(change: Change) -> None:
            if self.log is not None:
                write_columns(self.log, row, Columns(event.site, change, ticks, None))

        def ask_the_rule() -> None:
            decision = realization.decide(location, step.timed(event, ticks))
            met = transition.partner_met(realization.view(location)[1], event)
            change = realization.carry_out(location, decision, met)
            realization.note_fault(change.fault, event.site)
            if change.moved is not None:
                source.note_move(event.site, change.others[0].site, change.moved)
            if self.stops_when_absorbed:
                until = self.position.changed_until
                put(until, jnp.where(change.changed, index + 1, get(until)))
            note(change)

        if self.idle_filter is None:
            ask_the_rule()
            return
        cell, neighbors = realization.view(location)
        note(Change(jnp.asarray(True), cell, cell))
        when(self.idle_filter.may_change(transition.rule.states, neighbors, event), ask_the_rule)

    def _run_turns(self, step: StepContext, goal: Goal) -> Array:
        position, finished = self.position, variable(False)

        def one_pass() -> None:
            assert self.turns is not None
            row = get(position.rows)
            passed = self.turns.one_pass(
                PassInputs(self.realization, self.source, step, self.log, row)
            )
            last = wide.select(passed.busy, passed.tick, get(position.last_change))
            put((finished, position.last_change), (~passed.happened, last))
            add(position.spent, jnp.maximum(passed.lanes, 1))
            add(position.rows, jnp.maximum(passed.lanes, self.rows_together))

        repeat(lambda: ~get(finished) & self._has_room(goal), one_pass)
        return get(finished)

    def _close_step(self, step: StepContext, goal: Goal) -> None:
        position = self.position
        if self.stops_when_absorbed:
            self._look_for_absorption(step)
        goes_on = ~get(position.absorbed) & self.realization.is_sound
        put(position.unfinished, goes_on & (step.keys.step + 1 < goal.step))
        put((position.step, position.opened), (step.keys.step + 1, False))
        # Even a step with no events takes time.
        add(position.spent, 1)

    def _look_for_absorption(self, step: StepContext) -> None:
        source, position = self.source, self.position
        at_rest = True if self.turns is None else self.turns.nothing_in_transit
        when(
            jnp.logical_not(source.has_changes_ahead(step)) & at_rest,
            lambda: put(position.absorbed, ~self.realization.could_change(self.eligible)),
        )
        if self.turns is not None:
            return

        def time_last_change() -> None:
            assert isinstance(source, ListSource)
            until = get(position.changed_until)
            put(position.last_change, (np.uint32(0), np.uint32(0)))
            source.rewind()
            when(until > 0, lambda: put(position.last_change, source.tick_of(step, until - 1)))

        when(get(position.absorbed), time_last_change)
