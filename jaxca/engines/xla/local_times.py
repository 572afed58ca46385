"""A list of events as rounds of a stencil, by Lubachevsky's method of local times.

Each site holds the index of its next event, and acts in the round in which no site near it has a
lower one. That index and the state share a word, so a round reads and writes one array in order.
Every site evaluates the rule in every round, so this pays only on an accelerator.
"""

from functools import reduce

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxca import cells
from jaxca.spaces import Grid
from jaxca.transitions import lattice
from jaxca.transitions.transition import Event, Transition
from jaxca_kernels import halo, loops
from jaxca_kernels.halo import Offset

# Both the number of rounds and the cost of each grow with the sites in the stencil.
_LARGEST_STENCIL = 9


def suits(transition: Transition, length: int) -> bool:
    """Whether the method can run a list of this length, and is expected to beat reservation."""
    grid, rule_info = transition.space, transition.rule_info
    if not isinstance(grid, Grid) or rule_info.footprint is None:
        return False
    if rule_info.moves or transition.rule.fields or not grid.has_one_boundary:
        return False
    stencil = _stencil(grid, transition)
    return (
        len(stencil) <= _LARGEST_STENCIL
        and bool(np.all(np.abs(stencil) <= grid.shape))
        and 2 * length >= grid.size
        and _state_bits(transition) + length.bit_length() <= 32
    )


def run(
    transition: Transition, rounds_per_check: int, state: Array, events: Event, count: Array
) -> Array:
    """One realization's states after the first `count` events, none of which may have a fault."""
    grid, reach, bits = transition.space, transition.rule.reach, _state_bits(transition)
    assert isinstance(grid, Grid)
    stencil = _stencil(grid, transition)
    # The index of no event. It is above all others, so a site that has finished holds nobody up.
    never = len(events.site)
    word = np.uint16 if bits + never.bit_length() <= 16 else np.uint32
    mask, outside = word((1 << bits) - 1), word(never << bits | grid.outside)
    first, following = _linked_by_site(events.site, count, grid.size, word)

    def one_round(words: Array) -> Array:
        # Fused, two rounds would evaluate the rule again for each neighbour.
        words = lax.optimization_barrier(words)
        near = {offset: halo.shift(words, offset, grid.halo_mode, outside) for offset in stencil}
        index = words >> bits
        ready = (reduce(jnp.minimum, near.values()) >> bits == index) & (index != never)
        at = jnp.minimum(index, never - 1).astype(jnp.int32)
        sites = jnp.arange(grid.size, dtype=jnp.int32).reshape(grid.shape)
        due = cells.read(events, at)._replace(site=sites)
        seen = {offset: theirs & mask for offset, theirs in near.items()}
        decision = lattice.on_stencil(transition.decide, grid, reach, words & mask, seen, due)
        new = following[at] << bits | cells.state_of(decision.cell).astype(word)
        return jnp.where(ready, new, words)

    words = loops.until(
        lambda words: jnp.all(words >> bits == never),
        one_round,
        (first << bits | state.astype(word)).reshape(grid.shape),
        # About the longest chain of events in a time unit, in a batch that fills an accelerator.
        expected_rounds=2 * len(stencil) + 12,
        rounds_per_check=rounds_per_check,
    )
    return (words & mask).astype(state.dtype).ravel()


def _linked_by_site(places: Array, count: Array, sites: int, word: type) -> tuple[Array, Array]:
    """Each site's first event, and each event's next at its site. The list's length means none."""
    length = len(places)
    indices = jnp.arange(length, dtype=jnp.uint32)
    places = jnp.where(indices < count.astype(jnp.uint32), places, sites).astype(jnp.uint32)
    bits = (length - 1).bit_length()
    if sites.bit_length() + bits <= 32:
        keys = lax.sort(places << bits | indices, is_stable=False)
        places, indices = keys >> bits, keys & np.uint32((1 << bits) - 1)
    else:
        places, indices = lax.sort((places, indices), num_keys=1, is_stable=True)

    is_first = (places != jnp.roll(places, 1)) | (jnp.arange(length) == 0)
    slots = jnp.where(is_first, places, sites + jnp.roll(indices, 1))
    slots = jnp.where(places < sites, slots, sites + length).astype(jnp.int32)
    links = jnp.full(sites + length, length, word).at[slots].set(indices.astype(word), mode="drop")
    return links[:sites], links[sites:]


def _stencil(grid: Grid, transition: Transition) -> list[Offset]:
    """The offsets of the sites whose events must keep their order with a site's own."""
    return grid.both_ways([(0,) * len(grid.shape), *(transition.rule_info.footprint or ())])


def _state_bits(transition: Transition) -> int:
    return (transition.rule.states - 1).bit_length()
