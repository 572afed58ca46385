"""Turns one after another: sites that act together, delays, and sources that follow the state.

Each pass does the earliest of three things: sites decide, an earlier decision takes effect, or an
earlier effect comes into sight. At one moment they go in that order, except that the decisions of
sites with no delay take effect before the next are made.
"""

from collections.abc import Callable
from typing import NamedTuple

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxca import cells
from jaxca._support import faults
from jaxca.cells import Cells
from jaxca.engines.base import Problem
from jaxca.engines.compiled.conflicts import ConflictResolver
from jaxca.engines.compiled.queues import ChangeRings, TurnHeap, TurnQueue
from jaxca.engines.compiled.realization import Columns, Realization, write_columns
from jaxca.engines.compiled.sources import EventSource, StepContext
from jaxca.schedules.processes import Draw
from jaxca.transitions.merging import Merging
from jaxca.transitions.transition import Decision, Event
from jaxca.transitions.writing import Change
from jaxca_kernels import wide
from jaxca_kernels.compiler.memory import like, scratch
from jaxca_kernels.compiler.statements import Refs, add, for_each, get, put, variable, when
from jaxca_kernels.wide import Wide

_DECIDES, _LANDS, _SHOWS = range(3)


class Lane(NamedTuple):
    """One site of a turn."""

    site: Array
    #: Whether its decision is to be carried out.
    wanted: Array
    #: Its cell when it decided.
    before: Cells
    decision: Decision


class PassInputs(NamedTuple):
    """All that a pass works on, besides the arrays of its own."""

    realization: Realization
    source: EventSource
    step: StepContext
    #: The log, and the row at which this pass writes.
    log: Columns | None
    row: Array


class PassResult(NamedTuple):
    """What came of a pass."""

    happened: Array
    #: Whether anything changed, or came out of transit.
    busy: Array
    tick: Wide
    lanes: Array


class TurnLoop(eqx.Module):
    width: int = eqx.field(static=True)
    merging: Merging = eqx.field(static=True)
    lanes: Refs
    #: The sites whose cells have changed or come into sight in this pass.
    touched: Refs
    resolver: ConflictResolver | None
    #: Decisions yet to take effect, and pairs of a site and its cell yet to be seen.
    writes: TurnQueue | TurnHeap | None
    observations: TurnQueue | None
    #: None unless the observation delays differ. The queue then has the longest of them.
    rings: ChangeRings | None

    def __init__(self, problem: Problem, width: int) -> None:
        transition, process, delays = problem.transition, problem.process, problem.delays
        moves, site = transition.rule_info.moves, np.int32(0)
        lane = Lane(site, np.False_, transition.blank, _bare(transition.idle_decision()))  # type: ignore[arg-type]
        self.width, self.merging = width, Merging.of(transition, delays)
        self.lanes = like(lane, scratch, width)
        self.touched = scratch(np.int32, width * (1 + moves))
        self.resolver = self.writes = self.observations = self.rings = None
        if moves and not process.one_at_a_time:
            assert process.conflict_policy is not None
            self.resolver = ConflictResolver(process.conflict_policy, width, process.size)
        if delays is not None and delays.to_effect is not None:
            capacity, span = delays.capacities[0], delays.to_effect
            kind = TurnHeap if delays.effects_overtake else TurnQueue
            self.writes = kind(lane, width, capacity, span, delays.length)
        if delays is not None and delays.to_sight is not None:
            entry, capacity, span = (site, transition.blank), delays.capacities[1], delays.to_sight
            self.observations = TurnQueue(entry, width * (1 + moves), capacity, span, delays.length)
        if delays is not None and delays.ages is not None:
            self.rings = ChangeRings(delays, transition.blank)

    @property
    def nothing_in_transit(self) -> Array | bool:
        empty: Array | bool = True
        for queue in (self.writes, self.observations):
            empty = empty if queue is None else queue.is_empty & empty
        return empty

    def one_pass(self, inputs: PassInputs) -> PassResult:
        realization, source, step, log, row = inputs
        now, stage = source.next_instant(step), jnp.int32(_DECIDES)
        for number, queue in ((_LANDS, self.writes), (_SHOWS, self.observations)):
            if queue is not None:
                sooner = wide.less(due := queue.next_instant, now) | queue.is_immediate
                now, stage = wide.select(sooner, due, now), jnp.where(sooner, number, stage)
        end = step.instant_at(step.limit)
        in_time = ~wide.less(end, now)
        if log is not None and _scores_waits(realization):
            term = source.waiting_term(step, wide.select(in_time, now, end))
            put(log.change.score_term, term, row, np.int32(1))
        lanes, touched = variable((np.int32(0), np.int32(0)))

        def touch(site: Array) -> None:
            self.touched[get(touched)] = site
            add(touched, 1)

        def happen() -> None:
            when(stage == _DECIDES, lambda: self._decide(inputs, now, lanes))
            decided_at, lands = now, stage == _DECIDES
            if self.writes is not None:
                decided_at, lands = self.writes.decided_at, stage == _LANDS
                when(stage == _DECIDES, lambda: self._postpone(inputs, now, get(lanes)))
                when(lands, lambda: self._recall(realization, lanes))
            when(lands, lambda: self._land(inputs, now, get(lanes), touch))
            if self.observations is not None:
                when(lands, lambda: self._announce(realization, decided_at, now, get(touched)))
                when(stage == _SHOWS, lambda: self._show(realization, touch))
            for_each(0, get(touched), lambda n: source.note_change(step, self.touched[n]))
            source.note_time(step, now)

        happens = in_time & realization.is_sound
        when(happens, happen)
        busy = happens & ((get(touched) > 0) | (stage != _DECIDES))
        return PassResult(happens, busy, now[1:], get(lanes))

    def _decide(self, inputs: PassInputs, now: Wide, lanes: Refs) -> None:
        realization, source, step, log, row = inputs
        lists_picks = log is not None and log.would_change is not None

        def decide(event: Event, acts: Array | bool, draw: Draw) -> None:
            lane, location = get(lanes), step.locate(event.site)
            before, seen = realization.storage.read(location), None
            if self.rings is not None:
                state = get(realization.storage.contents.cells)
                seen = self.rings.view(event.site, now, state, get(realization.visible))
            decision = realization.decide(location, event, seen)
            wanted = jnp.asarray(decision.acted & acts)
            put(self.lanes, Lane(event.site, wanted, before, _bare(decision)), lane)
            add(lanes, 1)
            # A score term and a fault count when the decision is made, so neither waits in a queue.
            if decision.fault is not None:
                realization.note_fault(jnp.where(wanted, decision.fault, 0), event.site)
            if log is not None:
                self._log_decision(inputs, row + lane, wanted, before, decision)
            if self.resolver is not None:
                assert decision.partner is not None
                word = draw(step.keys.keys.order[3])
                move = lane, event.site, decision.partner, before, word
                when(wanted & (decision.partner >= 0), lambda: self.resolver.propose(*move))  # type: ignore[union-attr]

        def visit(event: Event, acts: Array | bool, draw: Draw) -> None:
            when(lists_picks or acts, lambda: decide(event, acts, draw))

        if self.resolver is not None:
            self.resolver.clear()
        source.take(step, now, visit)
        if self.resolver is not None:
            partners, interactions = self.lanes.decision.partner, self.lanes.decision.interaction
            self.resolver.settle(
                lambda lane: put(partners, -1, lane),
                lambda lane, other: get(interactions, lane).mirrors(get(interactions, other)),
            )

    def _log_decision(
        self, inputs: PassInputs, row: Array, wanted: Array, before: Cells, decision: Decision
    ) -> None:
        log = inputs.log
        assert log is not None
        put(log.change.acted, wanted, row)
        if log.would_change is not None:
            put(log.would_change, cells.differ(before, decision.cell), row)
        if decision.score_term is not None:
            index = (row, np.int32(0)) if _scores_waits(inputs.realization) else (row,)
            put(log.change.score_term, decision.score_term.only_if(wanted), *index)

    def _postpone(self, inputs: PassInputs, now: Wide, count: Array) -> None:
        def fill(append: Callable[[Lane], None]) -> None:
            def one_lane(number: Array) -> None:
                lane = get(self.lanes, number)
                self._log_writes(inputs, number, now, lane.site, _unchanged(lane.before))
                # A decision to stay as one is must not undo what happens meanwhile.
                when(lane.wanted & lane.decision.changes(lane.before), lambda: append(lane))

            for_each(0, count, one_lane)

        assert self.writes is not None
        inputs.realization.note_fault(jnp.where(self.writes.push(now, fill), faults.QUEUE_FULL, 0))

    def _recall(self, realization: Realization, lanes: Refs) -> None:
        def merge(lane: Lane) -> None:
            now = realization.storage.read(realization.storage.locate(lane.site))
            cell, possible, fault = self.merging.merged(lane.before, lane.decision.cell, now)
            realization.note_fault(fault)
            put(
                self.lanes,
                Lane(lane.site, possible, now, lane.decision._replace(cell=cell)),
                get(lanes),
            )
            add(lanes, 1)

        assert self.writes is not None
        self.writes.pop(merge)

    def _land(
        self, inputs: PassInputs, now: Wide, count: Array, touch: Callable[[Array], None]
    ) -> None:
        realization, source, storage = inputs.realization, inputs.source, inputs.realization.storage
        pairs_come_second = self.width > 1 and self.lanes.decision.partner is not None

        def decided(number: Array) -> Lane:
            site, wanted, before, decision = get(self.lanes, number)
            own = cells.where(wanted, decision.cell, before)
            decision = decision.alone_unless(wanted)._replace(cell=own, acted=wanted)
            return Lane(site, wanted, before, decision)

        def change_own_cell(number: Array) -> None:
            lane = decided(number)
            storage.write(storage.locate(lane.site), lane.before, lane.decision.cell)

        def carry_out(number: Array) -> None:
            site, _, before, decision = decided(number)
            location, own = storage.locate(site), decision.cell
            if pairs_come_second:
                # Another site's move may have taken this cell already.
                decision = decision._replace(cell=storage.read(location))
            change = realization.carry_out(location, decision)
            if pairs_come_second:
                after = cells.where(change.others[0].happens, change.after, own)
                change = change._replace(before=before, after=after)
            self._log_writes(inputs, number, now, site, change)
            for write in change.writes(site):
                when(write.happens, lambda write=write: touch(write.site))  # type: ignore[misc]
            if change.moved is not None:
                source.note_move(site, change.others[0].site, change.moved)

        if pairs_come_second:
            for_each(0, count, change_own_cell)
        for_each(0, count, carry_out)

    def _log_writes(
        self, inputs: PassInputs, lane: Array, now: Wide, site: Array, change: Change
    ) -> None:
        if inputs.log is not None:
            written = change._replace(acted=None, score_term=None)  # type: ignore[arg-type]
            write_columns(inputs.log, inputs.row + lane, Columns(site, written, now[1:], None))

    def _announce(
        self, realization: Realization, decided_at: Wide, now: Wide, count: Array
    ) -> None:
        def fill(append: Callable[[tuple[Array, Cells]], None]) -> None:
            def one_site(number: Array) -> None:
                site = self.touched[number]
                cell = realization.storage.read(realization.storage.locate(site))
                append((site, cell))
                if self.rings is not None:
                    full = self.rings.add(site, now, cell)
                    realization.note_fault(jnp.where(full, faults.QUEUE_FULL, 0))

            for_each(0, count, one_site)

        assert self.observations is not None
        overflows = self.observations.push(decided_at, fill)
        realization.note_fault(jnp.where(overflows, faults.QUEUE_FULL, 0))

    def _show(self, realization: Realization, touch: Callable[[Array], None]) -> None:
        def show(entry: tuple[Array, Cells]) -> None:
            put(realization.visible, entry[1], entry[0])
            touch(entry[0])

        assert self.observations is not None
        self.observations.pop(show)


def _bare(decision: Decision) -> Decision:
    """Only what a decision would write."""
    return decision._replace(acted=None, score_term=None, fault=None)  # type: ignore[arg-type]


def _unchanged(cell: Cells) -> Change:
    return Change(jnp.asarray(False), cell, cell)


def _scores_waits(realization: Realization) -> bool:
    scorer = realization.transition.scorer
    return scorer is not None and scorer.waits and scorer.blank is not None
