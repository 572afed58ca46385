"""A first-in, first-out queue of fixed capacity, for use inside compiled loops."""

from typing import Generic, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jax import Array

Entry = TypeVar("Entry")


class RingBuffer(NamedTuple, Generic[Entry]):
    #: An entry whose arrays have a first axis of slots.
    slots: Entry
    start: Array
    length: Array

    @classmethod
    def empty(cls, like: Entry, capacity: int) -> "RingBuffer[Entry]":
        slots = jax.tree.map(lambda leaf: jnp.zeros((capacity, *leaf.shape), leaf.dtype), like)
        return cls(slots, jnp.int32(0), jnp.int32(0))

    @property
    def capacity(self) -> int:
        return len(jax.tree.leaves(self.slots)[0])

    @property
    def first(self) -> Entry:
        return jax.tree.map(lambda slots: slots[self.start], self.slots)

    def push(self, entry: Entry, wanted: Array) -> tuple["RingBuffer[Entry]", Array]:
        """The queue with the entry added if wanted, and whether it was lost for lack of room."""
        fits = wanted & (self.length < self.capacity)
        slot = jnp.where(fits, (self.start + self.length) % self.capacity, self.capacity)
        slots = jax.tree.map(
            lambda rows, row: rows.at[slot].set(row, mode="drop"), self.slots, entry
        )
        return RingBuffer(slots, self.start, self.length + fits.astype(jnp.int32)), wanted & ~fits

    def pop(self, wanted: Array) -> "RingBuffer[Entry]":
        taken = wanted.astype(jnp.int32)
        return RingBuffer(self.slots, (self.start + taken) % self.capacity, self.length - taken)
