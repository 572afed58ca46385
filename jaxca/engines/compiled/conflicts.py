"""Decide between the moves of one turn, one move at a time. `matching` does so in rounds."""

from collections.abc import Callable

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxca.schedules.attributes import Conflicts
from jaxca_kernels.compiler.memory import scratch
from jaxca_kernels.compiler.statements import Refs, add, for_each, get, put, when
from jaxca_kernels.scalar.sorting import merge_sort

#: Whether the events of two lanes, each with the other's site, would do the same.
Mirrors = Callable[[Array, Array], Array | bool]


class ConflictResolver(eqx.Module):
    conflicts: Conflicts
    #: The number of proposed moves. Each has its lane in the turn, its two sites and its rank.
    count: Refs
    lanes: Refs
    ends: Refs
    ranks: Refs
    order: Refs
    spare: Refs
    #: For each site, the moves that use it, and its own move, or -1.
    uses: Refs
    own_moves: Refs

    def __init__(self, conflicts: Conflicts, width: int, size: int) -> None:
        self.conflicts, self.count = conflicts, scratch(np.int32)
        self.lanes = self.order = self.spare = scratch(np.int32, width)
        self.ends, self.ranks = (scratch(np.int32, width),) * 2, (scratch(np.uint32, width),) * 2
        self.uses = self.own_moves = scratch(np.int32, size)

    def clear(self) -> None:
        put(self.count, 0)

    def propose(self, lane: Array, site: Array, partner: Array, mover: object, word: Array) -> None:
        move = get(self.count)
        put((self.lanes, self.ends, self.order), (lane, (site, partner), move), move)
        if self.conflicts.policy != "all-lose":
            ranks = self.conflicts.rank_of(site, mover, word)  # type: ignore[arg-type]
            put(self.ranks, (ranks[0], ranks[-1]), move)
        for end in (site, partner):
            put((self.uses, self.own_moves), (0, -1), end)
        add(self.count, 1)

    def settle(self, refuse: Callable[[Array], None], mirrors: Mirrors) -> None:
        """Call `refuse(lane)` for each move that loses."""
        if self.conflicts.policy == "all-lose":
            self._refuse_contested(refuse, mirrors)
            return

        def grant_if_free(place: Array) -> None:
            move = self.order[place]
            site, partner = get(self.ends, move)
            free = (self.uses[site] == 0) & (self.uses[partner] == 0)
            for end in (site, partner):
                add(self.uses, free, end)
            when(~free, lambda: refuse(self.lanes[move]))

        merge_sort(self.order, self.spare, get(self.count), lambda move: get(self.ranks, move))
        for_each(0, get(self.count), grant_if_free)

    def _refuse_contested(self, refuse: Callable[[Array], None], mirrors: Mirrors) -> None:
        def counts(move: Array) -> Array:
            # Two moves that mirror each other count as one.
            site, partner = get(self.ends, move)
            reverse = jnp.maximum(self.own_moves[partner], 0)
            mutual = (self.own_moves[partner] >= 0) & (self.ends[1][reverse] == site)
            return ~(mutual & mirrors(self.lanes[move], self.lanes[reverse])) | (site < partner)

        def note_move(move: Array) -> None:
            self.own_moves[self.ends[0][move]] = move

        def note_uses(move: Array) -> None:
            for end in get(self.ends, move):
                add(self.uses, jnp.int32(counts(move)), end)

        def judge(move: Array) -> None:
            site, partner = get(self.ends, move)
            alone = counts(move) & (self.uses[site] == 1) & (self.uses[partner] == 1)
            when(~alone, lambda: refuse(self.lanes[move]))

        for each_move in (note_move, note_uses, judge):
            for_each(0, get(self.count), each_move)
