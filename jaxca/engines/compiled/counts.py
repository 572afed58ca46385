"""Counts over all the cells of each run, taken where they lie.

XLA would first copy the cells out of their halo, and then count them on several threads.
"""

from collections.abc import Callable

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import Array, ShapeDtypeStruct

from jaxca import cells
from jaxca.engines.compiled.kernels import Parts, kernel_for
from jaxca.engines.compiled.storage import Contents, HaloStorage, Storage
from jaxca.observables import counting
from jaxca_kernels.compiler.memory import lasting
from jaxca_kernels.compiler.statements import Refs, add, for_each, get, variable

#: A storage with no arrays, its number of sites, and where the count goes.
Counter = tuple[Storage, int, Refs]


def occupied(storage: Storage, size: int, layout: Contents) -> Array:
    """For each run, the number of sites that are not in state 0."""
    return _counted(_count_occupied, storage, size, layout)


def unequal_links(storage: Storage, size: int, layout: Contents) -> Array | None:
    """For each run on a periodic grid, how many pairs of a site and a neighbour differ."""
    if not isinstance(storage, HaloStorage) or not counting.can_count_unequal(storage.grid):
        return None
    return _counted(_count_unequal, storage, size, layout).astype(jnp.int32)


def _counted(
    program: Callable[[Counter, Array], None], storage: Storage, size: int, layout: Contents
) -> Array:
    states = cells.state_of(layout.cells)
    counter = eqx.tree_at(lambda own: own.contents, storage, ()), size, lasting(np.uint32)
    kernel = kernel_for(program, counter, ShapeDtypeStruct(states.shape[1:], states.dtype))
    *_, counts = kernel(Parts.of(counter).arrays, states, jnp.zeros(len(states), jnp.uint32))
    return counts


def _count_occupied(counter: Counter, states: Array) -> None:
    _add_up(counter, states, 0, lambda at: [cells.read(states, at) != 0], [1])


def _count_unequal(counter: Counter, states: Array) -> None:
    storage = counter[0]
    assert isinstance(storage, HaloStorage)
    repeats = counting.distinct_links(storage.grid)
    # Each of these leads forward in memory.
    distances = [int(storage.distance(offset)) for offset in repeats]

    def differs(at: Array) -> list[Array]:
        return [cells.read(states, at + far) != cells.read(states, at) for far in distances]

    _add_up(counter, states, max(distances), differs, list(repeats.values()))


def _add_up(
    counter: Counter,
    states: Array,
    farthest: int,
    flags: Callable[[Array], list[Array]],
    weights: list[int],
) -> None:
    """Count where each flag is true, at addresses from which it reads `farthest` ahead."""
    storage, size, count = counter
    line = storage.line_length(size)
    # A vector holds four times as many sums of one byte, so a line is taken in pieces.
    length = max(n for n in range(1, 256) if line % n == 0)
    length, kind = (length, np.uint8) if length >= min(line, 16) else (line, np.uint32)

    def one_piece(piece: Array) -> None:
        first = storage.locate(piece * length).address.astype(jnp.uint32)
        # With this clamp the loop needs none, and LLVM can vectorize it.
        first = jnp.minimum(first, states.shape[0] - length - farthest).astype(jnp.int32)
        sums = variable([kind(0)] * len(weights))

        def one_site(place: Array) -> None:
            for total, flag in zip(sums, flags(first + place), strict=True):
                add(total, flag)

        for_each(0, length, one_site)
        for total, weight in zip(get(sums), weights, strict=True):
            add(count, total.astype(jnp.uint32) * np.uint32(weight))

    for_each(0, size // length, one_piece)
