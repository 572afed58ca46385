"""Who acts next in a stage, for each kind of process that a schedule gives."""

from abc import abstractmethod
from collections.abc import Callable
from typing import NamedTuple

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxca._support import faults
from jaxca.agents.layout import AGENTS, GLOBALS, PATCHES
from jaxca.engines.compiled.agents.calendar import tie_break
from jaxca.engines.compiled.agents.lookahead import look_ahead
from jaxca.engines.compiled.agents.state import WorldState
from jaxca.engines.compiled.agents.turns import StageTurns, Workspace
from jaxca.schedules.populations import AgentDraws, AgentRenewal, AgentSubsets, AgentSweep
from jaxca_kernels import ticks, wide
from jaxca_kernels.compiler.memory import lasting
from jaxca_kernels.compiler.products import uniform_index
from jaxca_kernels.compiler.statements import (
    Refs,
    add,
    for_each,
    get,
    put,
    repeat,
    variable,
    when,
)
from jaxca_kernels.scalar.heaps import Heap
from jaxca_kernels.scalar.sorting import merge_sort, shuffle
from jaxca_kernels.threefry import WORD_ROUNDS, threefry
from jaxca_kernels.wide import Wide

#: In place of the tick of the next turn, when the time unit has no more.
NO_TURN = np.uint32(0xFFFFFFFF)
_UNIT = np.uint32(ticks.PER_UNIT)
_ZERO = np.uint32(0)


class Roster(eqx.Module):
    """The agents of the stage that is open, and how far it has got."""

    rows: Refs
    #: By row, if some stage has ranks.
    ranks: Refs
    count: Refs
    done: Refs
    #: The tick of turn k is floor(k / count) of a time unit. These keep that sum exact.
    tick: Refs
    remainder: Refs
    stride: Refs

    def __init__(self, members: int, is_ranked: bool) -> None:
        self.rows = lasting(np.int32, members)
        self.ranks = lasting(np.uint32, members + 1) if is_ranked else None
        self.count = self.done = lasting(np.int32)
        self.tick = self.remainder = lasting(np.uint32)
        self.stride = (lasting(np.uint32),) * 2

    def restart(self, count: Array) -> None:
        parts = jnp.maximum(count, 1).astype(jnp.uint32)
        put((self.count, self.done, self.tick, self.remainder), (count, 0, 0, 0))
        put(self.stride, (_UNIT // parts, _UNIT % parts))

    def count_one_turn(self) -> None:
        whole, part = get(self.stride)
        remainder, count = get(self.remainder) + part, get(self.count).astype(jnp.uint32)
        carries = remainder >= count
        put(self.remainder, jnp.where(carries, remainder - count, remainder))
        add(self.tick, whole + carries)


class Scope(NamedTuple):
    """What the stages of a run share."""

    state: WorldState
    work: Workspace
    roster: Roster
    #: The whole time units that have passed.
    unit: Array


class Activation(eqx.Module):
    turns: StageTurns

    @abstractmethod
    def open(self, scope: Scope) -> None:
        """Get ready for a time unit."""

    @abstractmethod
    def next_tick(self, scope: Scope) -> Array:
        """That of the next turn within the time unit, up to its last, or `NO_TURN`."""

    @abstractmethod
    def take(self, scope: Scope) -> Array | int:
        """Run that turn. Gives about how many agents it has looked at."""

    def renumber(self, new_row: Callable[[Array], Array]) -> None:
        """Between time units, take in that agents have new rows."""

    def _each_member(self, scope: Scope, visit: Callable[[Array], None], by_birth: bool) -> None:
        """Visit rows that may hold one, in the order of birth or else of the rows."""
        world, table = scope.state.world, self.turns.table
        rows = {AGENTS: get(world.tables.used), PATCHES: world.patches, GLOBALS: 1}[table]
        # Only in a box do the rows leave the order of birth.
        looks_up = by_birth and table == AGENTS and world.layout.dimensions > 0
        for_each(0, rows, lambda n: visit(world.tables.by_birth[n] if looks_up else n + 1))

    def _gather(
        self, scope: Scope, rows: Refs, keeps: Callable[[Array], Array] | None = None
    ) -> Array:
        """List the members in the order of birth, and count them."""
        count = variable(np.int32(0))

        def include(row: Array) -> None:
            rows[get(count)] = row
            add(count, self.turns.includes(scope.state, row) & (keeps is None or keeps(row)))

        self._each_member(scope, include, by_birth=True)
        return get(count)


class AllAtOnce(Activation):
    """A sweep whose order cannot matter. It goes through memory from one end to the other."""

    #: Whether the agents must all read the state before any writes to it.
    is_block: bool = eqx.field(static=True)

    def open(self, scope: Scope) -> None:
        put(scope.roster.done, 0)

    def next_tick(self, scope: Scope) -> Array:
        return jnp.where(get(scope.roster.done) == 0, _UNIT, NO_TURN)

    def take(self, scope: Scope) -> Array:
        state, work, count = scope.state, scope.work, variable(np.int32(0))

        def visit(row: Array) -> None:
            if self.is_block:
                work.block[get(count)] = row
            add(count, self.turns.includes(state, row))
            if not self.is_block:
                self.turns.alone(state, work, row)

        self._each_member(scope, visit, by_birth=False)
        if self.is_block:
            self.turns.together(state, work, get(count))
        put(scope.roster.done, 1)
        return get(count)


class SweepActivation(Activation):
    process: AgentSweep
    #: The place in the roster after the next block.
    end: Refs

    def __init__(self, turns: StageTurns, process: AgentSweep) -> None:
        self.turns, self.process, self.end = turns, process, lasting(np.int32)

    def open(self, scope: Scope) -> None:
        roster, order, key = scope.roster, self.process.order, self.turns.order_key(0)
        count = self._gather(scope, roster.rows)
        if order == "random":
            shuffle(roster.rows, count, key, scope.unit)
        if self.process.is_ranked or order == "random-once":

            def note_rank(place: Array) -> None:
                roster.ranks[roster.rows[place]] = self._rank(scope, roster.rows[place])

            for_each(0, count, note_rank)
            merge_sort(roster.rows, scope.work.spare, count, lambda row: self._key(scope, row))
        roster.restart(count)
        self._find_next(scope)

    def next_tick(self, scope: Scope) -> Array:
        roster = scope.roster
        return jnp.where(get(roster.done) < get(roster.count), get(roster.tick), NO_TURN)

    def take(self, scope: Scope) -> Array | int:
        state, work, roster = scope.state, scope.work, scope.roster
        first = get(roster.done)
        if self.process.order != "together":
            is_reversed = self.process.order == "reversed"
            place, step = (get(roster.count) - 1 - first, -1) if is_reversed else (first, 1)
            look_ahead(state.world, self.turns.table, lambda n: roster.rows[place + step * n])
            self.turns.alone(state, work, roster.rows[place])
            put(roster.done, first + 1)
            roster.count_one_turn()
            return 1
        count = variable(np.int32(0))

        def include(place: Array) -> None:
            work.block[get(count)] = roster.rows[place]
            add(count, self.turns.includes(state, roster.rows[place]))

        for_each(first, get(self.end), include)
        self.turns.together(state, work, get(count))
        put(roster.done, get(self.end))
        self._find_next(scope)
        return get(count)

    def _find_next(self, scope: Scope) -> None:
        roster = scope.roster
        if self.process.order != "together":
            roster.count_one_turn()
        elif not self.process.is_ranked:
            put((self.end, roster.tick), (get(roster.count), _UNIT))
        else:
            put(self.end, get(roster.done))
            rank = roster.ranks[roster.rows[get(roster.done)]]

            def is_equal() -> Array:
                place = get(self.end)
                return (place < get(roster.count)) & (roster.ranks[roster.rows[place]] == rank)

            def include() -> None:
                add(self.end, 1)
                roster.count_one_turn()

            repeat(is_equal, include)

    def _rank(self, scope: Scope, row: Array) -> Array:
        process, world, table = self.process, scope.state.world, self.turns.table
        if process.by is not None:
            return self.turns.rank(scope.state, row, process.by, process.highest_first)
        if process.labels is not None:
            place = world.read(row, "_place") if table == AGENTS else row
            return jnp.asarray(process.labels)[(place - 1).astype(jnp.uint32)].astype(jnp.uint32)
        return threefry(self.turns.order_key(0), world.identity(row, table), _ZERO, WORD_ROUNDS)[0]

    def _key(self, scope: Scope, row: Array) -> Wide:
        rank = scope.roster.ranks[row]
        if not self.process.shuffles_labels:
            return (rank,)
        return threefry(self.turns.order_key(0), rank, scope.unit, WORD_ROUNDS)[0], rank


class DrawActivation(Activation):
    process: AgentDraws

    def open(self, scope: Scope) -> None:
        scope.roster.restart(self._gather(scope, scope.roster.rows))
        scope.roster.count_one_turn()

    next_tick = SweepActivation.next_tick

    def take(self, scope: Scope) -> int:
        roster = scope.roster

        def row_after(turns: int) -> Array:
            number = get(roster.done) + turns
            words = threefry(self.turns.order_key(0), number, scope.unit, WORD_ROUNDS)
            return roster.rows[uniform_index(words, get(roster.count))]

        look_ahead(scope.state.world, self.turns.table, row_after)
        self.turns.alone(scope.state, scope.work, row_after(0))
        add(roster.done, 1)
        roster.count_one_turn()
        return 1


class SubsetActivation(Activation):
    process: AgentSubsets
    #: The steps so far in two words, and the end of the next as ticks and their fraction.
    steps: Refs
    end: Refs

    def __init__(self, turns: StageTurns, process: AgentSubsets) -> None:
        self.turns, self.process = turns, process
        self.steps = self.end = (lasting(np.uint32),) * 2

    def open(self, scope: Scope) -> None:
        end = get(self.end)
        first = tuple(jnp.asarray(self.process.step))
        put(self.end, wide.select(scope.unit == 0, first, (end[0] - _UNIT, end[1])))

    def next_tick(self, scope: Scope) -> Array:
        # The length of a step is rounded down, so one that ends with the unit is never after it.
        tick = get(self.end[0])
        return jnp.where(tick <= _UNIT, tick, NO_TURN)

    def take(self, scope: Scope) -> Array:
        world = scope.state.world
        key = jnp.stack(threefry(self.turns.order_key(0), *get(self.steps), WORD_ROUNDS))

        def is_picked(row: Array) -> Array:
            word, _ = threefry(key, world.identity(row, self.turns.table), _ZERO, WORD_ROUNDS)
            return word >> 1 < self.process.share

        count = self._gather(scope, scope.work.block, is_picked)
        self.turns.together(scope.state, scope.work, count)
        put(self.steps, wide.add(get(self.steps), (jnp.uint32(0), jnp.uint32(1))))
        put(self.end, wide.add(get(self.end), tuple(jnp.asarray(self.process.step))))
        return get(world.tables.used) + world.patches


class ClockActivation(Activation):
    """An agent that dies keeps its entry in the heap until that comes up."""

    process: AgentRenewal
    #: Whether the stage is the model's only one, and so keeps the time of the run.
    keeps_time: bool = eqx.field(static=True)
    #: Each entry has a row, and the number of its firing.
    heap: Heap
    #: All with a lower identity have their clocks.
    started: Refs
    #: The time of its last firing, or of the start of the unit.
    time: Refs

    def __init__(
        self, turns: StageTurns, process: AgentRenewal, members: int, keeps_time: bool
    ) -> None:
        self.turns, self.process, self.keeps_time = turns, process, keeps_time
        self.heap = Heap((np.int32(0), np.uint32(0)), 4, members)
        self.started, self.time = lasting(np.int32), (lasting(np.uint32),) * 2

    def open(self, scope: Scope) -> None:
        put(self.time, (scope.unit, 0))

    def next_tick(self, scope: Scope) -> Array:
        self._start_new_clocks(scope)
        whole, tick = self.heap.least_key[:2]
        at_the_end = jnp.where((whole == scope.unit + 1) & (tick == 0), _UNIT, NO_TURN)
        return jnp.where(
            self.heap.is_empty, NO_TURN, jnp.where(whole == scope.unit, tick, at_the_end)
        )

    def take(self, scope: Scope) -> Array | int:
        state, work = scope.state, scope.work
        count, fired = variable(np.int32(0)), variable((np.int32(0), _ZERO))
        put(self.time, self.heap.least_key[:2])

        def fire() -> None:
            self.heap.pop(lambda entry: put(fired, entry))
            row, firing = get(fired)
            is_alive = self.turns.includes(state, row)
            when(is_alive, lambda: self._set_clock(scope, row, firing + 1, get(self.time)))
            if self.process.order == "together":
                work.block[get(count)] = row
                add(count, is_alive)

        if self.process.order != "together":
            fire()
            self.turns.alone(state, work, get(fired[0]))
            return 1
        repeat(
            lambda: ~self.heap.is_empty & wide.equal(self.heap.least_key[:2], get(self.time)), fire
        )
        self.turns.together(state, work, get(count))
        return get(count)

    def renumber(self, new_row: Callable[[Array], Array]) -> None:
        if self.turns.table != AGENTS:
            return
        heap, length = self.heap, get(self.heap.length)
        put(heap.length, 0)

        def push_again(place: Array) -> None:
            # The new heap never grows past the entry that is being read.
            key, (row, firing) = get((heap.keys, heap.entries), place)
            when(new_row(row) != 0, lambda: heap.push(key, (new_row(row), firing)))

        for_each(0, length, push_again)

    def _start_new_clocks(self, scope: Scope) -> None:
        world, table = scope.state.world, self.turns.table
        since = world.now if self.keeps_time else get(self.time)
        born = get(world.births) if table == AGENTS else jnp.int32(world.patches)
        place = variable(get(world.tables.used) if table == AGENTS else born)

        def youngest() -> Array:
            return world.tables.by_birth[get(place) - 1] if table == AGENTS else get(place)

        def is_new() -> Array:
            return (get(place) > 0) & (world.identity(youngest(), table) >= get(self.started))

        def start() -> None:
            row = youngest()
            is_member = self.turns.includes(scope.state, row)
            when(is_member, lambda: self._set_clock(scope, row, jnp.uint32(0), since))
            add(place, -1)

        repeat(is_new, start)
        put(self.started, born)

    def _set_clock(self, scope: Scope, row: Array, firing: Array, since: Wide) -> None:
        world = scope.state.world
        identity = world.identity(row, self.turns.table).astype(jnp.uint32)
        span, is_possible = self.process.wait(self.turns.order_key(0), identity, firing)
        world.require(is_possible, faults.BAD_WAIT)
        time = ticks.later(since, span)
        tie = tie_break(self.process.order, self.turns.order_key(2), time, identity)
        self.heap.push((*time, tie, identity), (row, firing))
