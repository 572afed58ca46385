"""A priority queue of fixed capacity, as a binary heap. Node k has the children 2k + 1, 2k + 2."""

from collections.abc import Callable

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxca_kernels import wide
from jaxca_kernels.compiler.memory import lasting, like
from jaxca_kernels.compiler.statements import Refs, Tree, add, get, put, repeat, variable
from jaxca_kernels.wide import Wide


class Heap(eqx.Module):
    keys: Refs
    entries: Refs
    length: Refs

    def __init__(self, entry: object, words: int, capacity: int) -> None:
        self.keys = (lasting(np.uint32, capacity),) * words
        self.entries = like(entry, lasting, capacity)
        self.length = lasting(np.int32)

    @property
    def is_empty(self) -> Array:
        return get(self.length) == 0

    @property
    def is_full(self) -> Array:
        return get(self.length) == self.keys[0].shape[0]

    @property
    def least_key(self) -> Wide:
        return get(self.keys, np.int32(0))

    def push(self, key: Wide, entry: object) -> None:
        """The heap must not be full."""
        hole = variable(get(self.length))

        def parent() -> Array:
            return jnp.maximum(get(hole) - 1, 0) >> 1

        def move_up() -> None:
            self._copy(parent(), get(hole))
            put(hole, parent())

        repeat(lambda: (get(hole) > 0) & wide.less(key, get(self.keys, parent())), move_up)
        put((self.keys, self.entries), (key, entry), get(hole))
        add(self.length, 1)

    def pop(self, visit: Callable[[Tree], None]) -> None:
        """Visit the entry with the least key, and take it out. The heap must not be empty."""
        visit(get(self.entries, np.int32(0)))
        add(self.length, -1)
        last, hole = get(self.length), variable(np.int32(0))

        def lesser_child() -> Array:
            # The last entry stands in for a child that is missing, and so ends the descent.
            left, right = (jnp.minimum(2 * get(hole) + number, last) for number in (1, 2))
            return jnp.where(wide.less(get(self.keys, right), get(self.keys, left)), right, left)

        def move_down() -> None:
            child = lesser_child()
            self._copy(child, get(hole))
            put(hole, child)

        repeat(lambda: wide.less(get(self.keys, lesser_child()), get(self.keys, last)), move_down)
        self._copy(last, get(hole))

    def _copy(self, source: Array, target: Array) -> None:
        nodes = self.keys, self.entries
        put(nodes, get(nodes, source), target)
