"""Pending writes whose delays differ by site, so that a later decision can take effect first."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxca import cells
from jaxca.schedules.delays import Delays
from jaxca.transitions.merging import PendingWrite
from jaxca_kernels import instants, trees, wide
from jaxca_kernels.wide import Wide


class WaitingTurn(NamedTuple):
    #: Only the lanes that have yet to take effect are wanted.
    pending: PendingWrite
    #: For each lane, when it is due.
    due: Wide
    #: Turns are numbered from 1, in two words.
    number: Wide


class SlotChange(NamedTuple):
    """What a pass does to one slot: a turn is added, or some of its lanes land."""

    slot: Array
    turn: WaitingTurn
    added: Array
    lands: Array
    #: Whether a new turn found its slot in use.
    overflows: Array


class WritesByDueTime(NamedTuple):
    """Turns take the slots of a ring in order, and a slot is free when all its lanes have landed.

    A slot's key is the instant at which its next lanes are due, the number of its turn, and the
    slot. For lanes with no delay the number counts as 0, so they come first.
    """

    slots: WaitingTurn
    tree: trees.Tree
    #: The slot and the number for the next turn, and how many slots are in use.
    end: Array
    number: Wide
    length: Array

    @classmethod
    def empty(cls, like: PendingWrite, capacity: int) -> "WritesByDueTime":
        zero = jnp.uint32(0)
        turn = WaitingTurn(like, (like.sites.astype(jnp.uint32),) * 3, (zero, zero))
        slots = jax.tree.map(lambda leaf: jnp.zeros((capacity, *leaf.shape), leaf.dtype), turn)
        never = instants.NEVER[0]
        tree = trees.build(jnp.full((capacity, 6), never), trees.least, never)
        return cls(slots, tree, jnp.int32(0), (zero, jnp.uint32(1)), jnp.int32(0))

    @property
    def next_instant(self) -> Wide:
        return tuple(self._least_key[:3])

    @property
    def is_immediate(self) -> Array:
        """Whether the first lanes had no delay, and so precede other turns of their moment."""
        return jnp.all(self._least_key[3:5] == 0)

    @property
    def first(self) -> PendingWrite:
        """The lanes that land next. The wait until they are seen counts from that moment."""
        turn = cells.read(self.slots, self._first_slot)
        wanted = turn.pending.wanted & wide.equal(turn.due, self.next_instant)
        return turn.pending._replace(decided_at=self.next_instant, wanted=wanted)

    def change_for(self, decided: PendingWrite, lands: Array, delays: Delays) -> SlotChange:
        """That which takes out the first lanes if they land, and otherwise adds any new turn."""
        spans = tuple(jnp.asarray(delays.to_effect)[decided.sites].T)
        new = WaitingTurn(
            decided, instants.later(decided.decided_at, spans, delays.length), self.number
        )
        slot = jnp.where(lands, self._first_slot, self.end)
        old = cells.read(self.slots, slot)
        is_free, arrives = ~old.pending.wanted.any(), decided.wanted.any()
        left = old.pending.wanted & ~wide.equal(old.due, self.next_instant)
        turn = cells.where(lands, old._replace(pending=old.pending._replace(wanted=left)), new)
        return SlotChange(slot, turn, arrives & is_free, lands, arrives & ~is_free)

    def after(self, change: SlotChange) -> "WritesByDueTime":
        slot, turn, added, lands, _ = change
        slots = cells.write(self.slots, slot, turn, lands | added)
        key = _key(turn, slot)
        tree = trees.update(self.tree, slot[None], key[None], lands | added, trees.least)
        end = (self.end + added.astype(jnp.int32)) % self._capacity
        number = wide.add(self.number, (jnp.uint32(0), added.astype(jnp.uint32)))
        freed = lands & ~turn.pending.wanted.any()
        length = self.length + added.astype(jnp.int32) - freed.astype(jnp.int32)
        return WritesByDueTime(slots, tree, end, number, length)

    @property
    def _capacity(self) -> int:
        return len(self.slots.number[0])

    @property
    def _least_key(self) -> Array:
        return trees.root(self.tree, trees.least)

    @property
    def _first_slot(self) -> Array:
        return jnp.minimum(self._least_key[5], self._capacity - 1).astype(jnp.int32)


def _key(turn: WaitingTurn, slot: Array) -> Array:
    # The earliest instant has the largest complement. With no lane left it is `instants.NEVER`.
    due = tuple(~word for word in wide.maximum(tuple(~w for w in turn.due), turn.pending.wanted))
    at_once = wide.equal(due, turn.pending.decided_at)
    number = wide.select(at_once, (jnp.uint32(0),) * 2, turn.number)
    return jnp.stack([*due, *number, slot.astype(jnp.uint32)])
