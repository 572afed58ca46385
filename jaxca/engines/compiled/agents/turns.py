"""Turns of a stage's agents: one agent alone, or a block whose members all read one state."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxca._support import faults
from jaxca.agents.behaviors import Behavior, attribute_of
from jaxca.agents.events import AgentEvent, RowWrite, WriteClaim
from jaxca.agents.layout import AGENTS, GLOBALS, LINKS, PATCHES
from jaxca.agents.probing import BehaviorInfo
from jaxca.agents.tables import LOG, from_words, to_words
from jaxca.engines.compiled.agents.state import PHASES, REQUESTS, WorldState, phase_of
from jaxca.schedules.attributes import Attribute, Conflicts
from jaxca_kernels import wide
from jaxca_kernels.compiler.memory import lasting, scratch
from jaxca_kernels.compiler.statements import Refs, add, for_each, get, put, variable, when
from jaxca_kernels.scalar.sorting import merge_sort, shuffle
from jaxca_kernels.threefry import WORD_ROUNDS, subkey, threefry

# Marks rise from block to block, so that old ones need no clearing until they get this high.
_HIGHEST_MARK = 2**30


class Part(NamedTuple):
    """A behaviour, and its number among all of the model's."""

    behavior: Behavior
    info: BehaviorInfo
    number: int


class Workspace(eqx.Module):
    """What the turns of all stages share."""

    #: The rows of a block's members, an order of their places in it, and room for sorting.
    block: Refs
    order: Refs
    spare: Refs
    ranks: Refs
    #: For each member, which behaviour has writes to make, or 0, and then those writes.
    pending: Refs
    #: Claim columns hold higher marks only for the present block.
    last_mark: Refs
    #: For a trace: a row of `LOG` for each event.
    log: Refs
    logged: Refs

    def __init__(self, members: int, words: int, logged_events: int) -> None:
        self.block = self.order = self.spare = scratch(np.int32, members)
        self.ranks, self.pending = (
            scratch(np.uint32, members),
            scratch(np.int32, members, words + 1),
        )
        self.last_mark = self.logged = lasting(np.int32)
        self.log = lasting(np.int32, logged_events, LOG.width) if logged_events else None


class StageTurns(eqx.Module):
    parts: tuple[Part, ...] = eqx.field(static=True)
    #: The stage's number in a trace.
    number: int = eqx.field(static=True)
    conflicts: Conflicts
    #: The keys of the stage's order and of its noise.
    order_keys: Refs
    noise_key: Refs

    def __init__(self, parts: tuple[Part, ...], number: int, conflicts: Conflicts) -> None:
        self.parts, self.number, self.conflicts = parts, number, conflicts
        self.order_keys, self.noise_key = lasting(np.uint32, 4, 2), lasting(np.uint32, 2)

    @property
    def table(self) -> str:
        return self.parts[0].behavior.table

    @property
    def can_conflict(self) -> bool:
        return any(part.info.has_claims or part.info.does("request") for part in self.parts)

    def order_key(self, number: int) -> Array:
        return get(self.order_keys, np.int32(number))

    def includes(self, state: WorldState, row: Array) -> Array | bool:
        """Whether the row holds a living agent that has a behaviour here."""
        if self.table != AGENTS:
            return True
        kinds = [state.world.layout.number_of(part.behavior.actor) for part in self.parts]
        return (state.world.read(row, "_kind") == np.array(kinds, np.int32)).any()

    def rank(self, state: WorldState, row: Array, by: Attribute, highest_first: bool) -> Array:
        found = attribute_of(state.scene, self.table, row, by.source)
        if found.fault is not None:
            state.world.require(found.fault == 0, faults.BAD_ATTRIBUTE)
        word = wide.sortable(jnp.asarray(found.result))
        return ~word if highest_first else word

    def alone(self, state: WorldState, work: Workspace, row: Array) -> None:
        def act(part: Part) -> None:
            event = self._event(state, work, part, row, None)
            for write in sorted(event.writes, key=phase_of):
                state.apply(write, row, part.number)

        self._by_kind(state, row, act)

    def together(
        self,
        state: WorldState,
        work: Workspace,
        count: Array,
        if_void: Callable[[Array], None] | None = None,
    ) -> None:
        """For the first `count` rows of `work.block`, all of which it `includes`."""
        if self.can_conflict:
            self._put_in_order_of_claims(state, work, count)
        has_claims = any(part.info.has_claims for part in self.parts)
        contested = self._settle_claims(state, work, count) if has_claims else None
        shapes: dict[int, tuple[RowWrite, ...]] = {}

        def decide(place: Array) -> None:
            row, mark = work.block[place], None if contested is None else contested + 1 + place

            def keep(part: Part) -> None:
                event = self._event(state, work, part, row, mark)
                shapes[part.number] = jax.tree.map(_shape_of, event.writes)
                which = jnp.where(event.void, 0, part.number + 1).astype(jnp.int32)
                for column, word in enumerate([which, *_words_of(event.writes)]):
                    work.pending[place, np.int32(column)] = word

            self._by_kind(state, row, keep)

        def make_writes(phase: int, step: Array) -> None:
            place = work.order[step] if phase == REQUESTS else step

            def of_part(number: int) -> None:
                for write in _writes_from(shapes[number], work.pending, place):
                    if phase_of(write) == phase:
                        state.apply(write, work.block[place], number)

            for number, writes in shapes.items():
                if phase in map(phase_of, writes):
                    when(work.pending[place, np.int32(0)] == number + 1, partial(of_part, number))

        def report_void(place: Array) -> None:
            assert if_void is not None
            when(work.pending[place, np.int32(0)] == 0, partial(if_void, work.block[place]))

        for_each(0, count, decide)
        # Only now, since all must have read the state before it changes.
        if if_void is not None and has_claims:
            for_each(0, count, report_void)
        for phase in range(PHASES):
            if any(phase in map(phase_of, writes) for writes in shapes.values()):
                for_each(0, jnp.where(state.world.is_sound, count, 0), partial(make_writes, phase))

    def _by_kind(self, state: WorldState, row: Array, act: Callable[[Part], None]) -> None:
        if self.table != AGENTS:
            act(self.parts[0])
            return
        kind = state.world.read(row, "_kind")
        for part in self.parts:
            when(kind == state.world.layout.number_of(part.behavior.actor), partial(act, part))

    def _key(self, state: WorldState, row: Array) -> wide.Wide:
        """That of the event's own random numbers."""
        world = state.world
        labels = world.identity(row, self.table), world.read(row, "_turns", self.table)
        return threefry(get(self.noise_key), *labels, WORD_ROUNDS)

    def _event(
        self, state: WorldState, work: Workspace, part: Part, row: Array, mark: Array | None
    ) -> AgentEvent:
        world = state.world
        found = part.behavior.evaluate(state.scene, row, self._key(state, row), mark)
        if any(map(part.behavior.takes, state.scored)):
            key = self._key(state, row)
            add(state.score, part.behavior.score(state.scene, row, key, mark, state.scored))
        if found.fault is not None:
            world.note_fault(found.fault, part.number)
        turns = world.read(row, "_turns", self.table) + 1
        # Past 2^32 turns the agent's random numbers would repeat.
        world.require(turns != 0, faults.COUNTER_FULL)
        world.write(row, "_turns", turns, self.table)
        if work.log is not None:
            self._log(state, work, row, found.event)
        return found.event

    def _put_in_order_of_claims(self, state: WorldState, work: Workspace, count: Array) -> None:
        for_each(0, count, lambda place: put(work.order, place, place))
        priority = self.conflicts.priority
        if self.conflicts.policy == "random":
            first, world = work.block[np.int32(0)], state.world
            labels = world.identity(first, self.table), world.read(first, "_turns", self.table)
            shuffle(work.order, count, subkey(self.order_key(1), *labels), np.uint32(0))
        elif isinstance(priority, Attribute):

            def note_rank(place: Array) -> None:
                work.ranks[place] = self.rank(state, work.block[place], priority, True)

            for_each(0, count, note_rank)
            merge_sort(work.order, work.spare, count, lambda place: (work.ranks[place],))

    def _settle_claims(self, state: WorldState, work: Workspace, count: Array) -> Array:
        """Mark each claimed row for its winner. Gives the mark of a row that all have lost."""
        when(get(work.last_mark) > _HIGHEST_MARK, partial(_clear_marks, state, work))
        contested = get(work.last_mark) + 1
        put(work.last_mark, contested + count)

        def of_member(step: Array) -> None:
            place = work.order[step]
            row = work.block[place]

            def of_part(part: Part) -> None:
                if not part.info.has_claims:
                    return
                event = part.behavior.evaluate(state.scene, row, self._key(state, row), None).event
                for claim in event.claims:
                    marks = contested + 1 + place, contested
                    when(claim.wanted, partial(self._mark, state, claim, row, *marks))

            self._by_kind(state, row, of_part)

        for_each(0, count, of_member)
        return contested

    def _mark(
        self, state: WorldState, claim: WriteClaim, actor: Array, own: Array, contested: Array
    ) -> None:
        world, table = state.world, claim.table
        rows = [claim.row, actor] if table == self.table else [claim.row]
        marks = [world.read(row, "_claim", table) for row in rows]
        are_free = [(mark < contested) | (mark == own) for mark in marks]
        all_free = jnp.stack(are_free).all()
        for row, mark, is_free in zip(rows, marks, are_free, strict=True):
            if self.conflicts.policy == "all-lose":
                world.write(row, "_claim", jnp.where(is_free, own, contested), table)
            else:
                world.write(row, "_claim", jnp.where(all_free, own, mark), table)

    def _log(self, state: WorldState, work: Workspace, row: Array, event: AgentEvent) -> None:
        world, other = state.world, variable(np.int32(-1))
        for write in reversed(event.writes):
            target = write.values.get("_target", write.row if write.table == AGENTS else None)
            if target is not None:
                put(other, jnp.where(write.happens, world.identity(target), get(other)))

        def total(action: str) -> Array:
            number = sum(jnp.int32(own.happens) for own in event.writes if own.action == action)
            return jnp.where(event.void, 0, number)

        columns: dict[str, ArrayLike] = {
            "time": jnp.stack(world.now),
            "stage": self.number,
            "kind": world.read(row, "_kind") if self.table == AGENTS else 0,
            "identity": world.identity(row, self.table),
            "other": jnp.where(event.void, -1, get(other)),
            "births": total("hatch"),
            "deaths": total("die"),
            "void": event.void,
        }
        for name, value in columns.items():
            LOG.write(work.log, get(work.logged), name, value)
        add(work.logged, 1)


def _clear_marks(state: WorldState, work: Workspace) -> None:
    put(work.last_mark, 0)
    for table in (AGENTS, PATCHES, LINKS, GLOBALS):
        rows = getattr(state.world.tables, table).shape[0]
        for_each(0, rows, partial(state.world.write, name="_claim", value=0, table=table))


def _shape_of(leaf: Array | bool) -> object:
    return leaf if isinstance(leaf, bool) else jax.ShapeDtypeStruct(leaf.shape, leaf.dtype)


def _words_of(writes: tuple[RowWrite, ...]) -> list[Array]:
    arrays = (leaf for leaf in jax.tree.leaves(writes) if not isinstance(leaf, bool))
    return [word for array in arrays for word in to_words(jnp.asarray(array)).reshape(-1)]


def _writes_from(shapes: tuple[RowWrite, ...], pending: Refs, place: Array) -> tuple[RowWrite, ...]:
    columns = iter(np.arange(1, pending.shape[1], dtype=np.int32))

    def read(like: jax.ShapeDtypeStruct | bool) -> Array | bool:
        if isinstance(like, bool):
            return like
        words = [pending[place, next(columns)] for _ in range(like.size)]
        return from_words(jnp.stack(words) if like.shape else words[0], like.dtype)

    return jax.tree.map(read, shapes)
