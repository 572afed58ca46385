"""What is in transit under a delay, in order of time."""

from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxca import cells
from jaxca.cells import Cells
from jaxca.schedules.delays import Delays
from jaxca.spaces.base import Reader
from jaxca.transitions.recent_changes import RecentChanges
from jaxca_kernels import instants, wide
from jaxca_kernels.compiler.memory import lasting, like
from jaxca_kernels.compiler.statements import Refs, add, get, put, repeat, variable, when
from jaxca_kernels.scalar.heaps import Heap
from jaxca_kernels.wide import Wide


class TurnQueue(eqx.Module):
    """A ring buffer of entries, which come and go a turn at a time."""

    #: The delay, and the ticks in a step.
    span: Array | np.ndarray
    step_length: Array | np.ndarray
    #: The most turns, each with at most `width` entries.
    capacity: int = eqx.field(static=True)
    entries: Refs
    #: For each turn, when it was decided and how many entries it has.
    turns: Refs
    #: The first of each, and how many there are.
    entry_span: Refs
    turn_span: Refs

    def __init__(
        self, entry: object, width: int, capacity: int, span: Any, step_length: Any
    ) -> None:
        self.span, self.step_length, self.capacity = span, step_length, capacity
        self.entries = like(entry, lasting, capacity * width)
        self.turns = (lasting(np.uint32, capacity),) * 3, lasting(np.int32, capacity)
        self.entry_span = self.turn_span = (lasting(np.int32), lasting(np.int32))

    @property
    def is_empty(self) -> Array:
        return get(self.turn_span[1]) == 0

    @property
    def decided_at(self) -> Wide:
        """Of the first turn."""
        return get(self.turns[0], get(self.turn_span[0]))

    @property
    def next_instant(self) -> Wide:
        due = instants.later(self.decided_at, tuple(self.span), self.step_length)
        return wide.select(self.is_empty, instants.NEVER, due)

    @property
    def is_immediate(self) -> bool:
        return False

    def push(self, decided_at: Wide, fill: Callable[[Callable[[object], None]], None]) -> Array:
        """Add the turn whose entries `fill(append)` gives, if any. Says if it found no room."""
        full = get(self.turn_span[1]) == self.capacity
        count = variable(np.int32(0))

        def append(entry: object) -> None:
            def store() -> None:
                put(self.entries, entry, _end(self.entry_span, self._slots))
                add(self.entry_span[1], 1)

            when(~full, store)
            add(count, 1)

        def close_turn() -> None:
            put(self.turns, (decided_at, get(count)), _end(self.turn_span, self.capacity))
            add(self.turn_span[1], 1)

        fill(append)
        when((get(count) > 0) & ~full, close_turn)
        return (get(count) > 0) & full

    def pop(self, visit: Callable[[Any], None]) -> None:
        """Take out the first turn, and visit each of its entries."""
        left = variable(self.turns[1][get(self.turn_span[0])])

        def one_entry() -> None:
            visit(get(self.entries, get(self.entry_span[0])))
            _drop_first(self.entry_span, self._slots)
            add(left, -1)

        repeat(lambda: get(left) > 0, one_entry)
        _drop_first(self.turn_span, self.capacity)

    @property
    def _slots(self) -> int:
        return jax.tree.leaves(self.entries)[0].shape[0]


class TurnHeap(eqx.Module):
    """A `TurnQueue` for entries whose delay is that of their `site`.

    An entry's key is the instant at which it is due, the number of its turn, and its place in the
    turn. One with no delay has the turn number 0, and so comes first.
    """

    spans: Array | np.ndarray
    step_length: Array | np.ndarray
    heap: Heap
    #: How many turns have been added, as two words.
    turns: Refs

    def __init__(
        self,
        entry: object,
        width: int,
        capacity: int,
        spans: Array | np.ndarray,
        step_length: Array | np.ndarray,
    ) -> None:
        self.spans, self.step_length = spans, step_length
        self.heap = Heap(entry, 6, capacity * width)
        self.turns = (lasting(np.uint32),) * 2

    @property
    def is_empty(self) -> Array:
        return self.heap.is_empty

    @property
    def decided_at(self) -> Wide:
        """The wait until an effect is seen counts from the effect, since the delays differ."""
        return self.heap.least_key[:3]

    @property
    def next_instant(self) -> Wide:
        return wide.select(self.is_empty, instants.NEVER, self.heap.least_key[:3])

    @property
    def is_immediate(self) -> Array:
        """Whether the first entry had no delay, and so precedes other turns of its moment."""
        high, low = self.heap.least_key[3:5]
        return ~self.is_empty & ((high | low) == 0)

    def push(self, decided_at: Wide, fill: Callable[[Callable[[Any], None]], None]) -> Array:
        """Add the turn whose entries `fill(append)` gives. Says if any found no room."""
        put(self.turns, wide.add(get(self.turns), (jnp.uint32(0), jnp.uint32(1))))
        place, lost = variable((np.uint32(0), False))

        def append(entry: Any) -> None:
            span = tuple(cells.read(self.spans, entry.site))
            due = instants.later(decided_at, span, self.step_length)
            turn = wide.select(wide.equal(due, decided_at), (jnp.uint32(0),) * 2, get(self.turns))
            put(lost, get(lost) | self.heap.is_full)
            when(~get(lost), lambda: self.heap.push((*due, *turn, get(place)), entry))
            add(place, np.uint32(1))

        fill(append)
        return get(lost)

    def pop(self, visit: Callable[[Any], None]) -> None:
        """Take out and visit the first entry, and those of its turn that are due with it."""
        first = self.heap.least_key[:-1]
        repeat(
            lambda: ~self.is_empty & wide.equal(self.heap.least_key[:-1], first),
            lambda: self.heap.pop(visit),
        )


class ChangeRings(eqx.Module):
    """Keeps `RecentChanges`, for sites whose observation delays differ."""

    delays: Delays
    recent: Refs

    def __init__(self, delays: Delays, blank: Cells) -> None:
        self.delays = delays
        self.recent = like(jax.eval_shape(lambda: RecentChanges.empty(delays, blank)), lasting)

    def view(self, site: Array, now: Wide, state: Cells, seen_by_all: Cells) -> Reader:
        return get(self.recent).view(site, now, state, seen_by_all, self.delays)

    def add(self, site: Array, now: Wide, cell: Cells) -> Array:
        """Note a site's new cell. Says if its ring is now full."""
        slot, oldest = get(self.recent).slot(site), get(self.recent).ring_place(site, 1)
        put(self.recent[:2], (now, cell), slot)
        put(self.recent.oldest, oldest, site)
        return get(self.recent).is_full(site, now, self.delays)


def _end(span: Refs, slots: int) -> Array:
    first, length = get(span)
    return jnp.where(length < slots - first, first + length, length - (slots - first))


def _drop_first(span: Refs, slots: int) -> None:
    first, length = get(span)
    put(span, (jnp.where(first + 1 < slots, first + 1, 0), length - 1))
