"""Pair events: whom they can be with, and what they write.

The new cells are worked out when the event is decided, and written only if the partner still holds
the cell that they were worked out from. An event therefore conserves whatever its function does.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxca import cells
from jaxca._support.cell_leaves import CellLeaf
from jaxca.cells import Cells, CellsLike
from jaxca.errors import InputError
from jaxca.moves import Move
from jaxca.spaces import Neighbors
from jaxca.transitions.destinations import Destinations, Exchange, Pair


class Rewrite(NamedTuple):
    """The interaction of a pair event."""

    #: The partner's cell as the event saw it.
    seen: Cells
    own: Cells
    other: Cells

    def between(self, own: Cells, other: Cells) -> Pair:
        if not cells.ground_of(other):
            return Pair(self.own, self.other, ~cells.differ(other, self.seen), moves_agent=False)
        # Grass that has grown meanwhile must not stop an event that leaves the grass alone.
        writes_ground = cells.differ(cells.on_ground_of(self.seen, self.other), self.seen)
        stale = jnp.where(
            writes_ground, cells.differ(other, self.seen), cells.agents_differ(other, self.seen)
        )
        new = cells.where(writes_ground, self.other, cells.on_ground_of(self.other, other))
        return Pair(self.own, new, ~stale, moves_agent=False)

    def mirrors(self, reverse: "Rewrite") -> Array:
        return ~cells.differ((self.own, self.other), (reverse.other, reverse.own))  # type: ignore[arg-type]


class RewriteOrExchange(NamedTuple):
    """The interaction in a rule that has both pair events and moves."""

    is_rewrite: Array
    rewrite: Rewrite
    exchange: Exchange

    def between(self, own: Cells, other: Cells) -> Pair:
        kinds = self.rewrite.between(own, other), self.exchange.between(own, other)
        return cells.where(self.is_rewrite, *kinds)

    def mirrors(self, reverse: "RewriteOrExchange") -> Array:
        alike = self.is_rewrite == reverse.is_rewrite
        return alike & (~self.is_rewrite | self.rewrite.mirrors(reverse.rewrite))


class Partners(Destinations):
    """A pair event of the cell `own`. One that would leave both sites as they are counts as failed.

    `as_cell(outcome, old)` makes a cell of what the function gives for a site.
    """

    def __init__(
        self,
        move: Move,
        own: Cells,
        neighbors: Neighbors,
        as_cell: Callable[[CellsLike, Cells], Cells],
    ) -> None:
        self._as_cell = as_cell
        super().__init__(move, own, neighbors, True)

    def rewrite(self, other: Cells) -> Rewrite:
        assert self.move.function is not None
        found = self.move.function(self._own, other)
        if not isinstance(found, tuple | list) or len(found) != 2:
            raise InputError(
                "The function of a pair event must return two cells: the new one of the site that "
                "acts, and then that of its neighbour."
            )
        _check_ground_stays(found[0], self._own, other)
        _check_ground_stays(found[1], other, self._own)
        return Rewrite(other, self._as_cell(found[0], self._own), self._as_cell(found[1], other))

    def pick_with_rewrite(self, word: Array | None) -> tuple[Array, Rewrite]:
        """The other site, given that the event succeeds, and what becomes of the two."""
        if self._neighbors._has_one_at_most:
            # This repeats the call that gave the weight, so a compiler makes one of the two.
            other = self._neighbors.fold(lambda _, other, around: other, self._own)
            return self.pick(word, None), self.rewrite(other)
        site, other = self._pick_neighbor(
            word, lambda other, around: (around._index(), other), (jnp.int32(-1), self._own)
        )
        return site, self.rewrite(other)

    def lowest_state(self) -> Array:
        """Of all that the event can write. An impossible cell has a fault in place of its state."""

        def lower(lowest: Array, new: Rewrite) -> Array:
            return jnp.minimum(lowest, jnp.minimum(*map(cells.state_of, (new.own, new.other))))

        return self._over_results(lower, jnp.zeros_like(cells.state_of(self._own)))

    def all_results(self) -> Array:
        """A number to which all that the event can write contributes, and so does any fault."""

        def add(total: Array, new: Rewrite) -> Array:
            return sum((leaf.astype(total.dtype).sum() for leaf in jax.tree.leaves(new)), total)

        return self._over_results(add, self._zero)

    def _over_results(self, include: Callable[[Array, Rewrite], Array], initial: Array) -> Array:
        def visit(carry: Array, other: Cells, around: Neighbors) -> Array:
            if self._is_elsewhere(around):
                return carry
            possible = self._weight(other, around) > 0
            return jnp.where(possible, include(carry, self.rewrite(other)), carry)

        return self._neighbors.fold(visit, initial)

    def _weight(self, other: Cells, around: Neighbors) -> Array:
        # The function need not make sense where the event has no chance.
        chance, new = super()._weight(other, around), self.rewrite(other)
        changes = cells.differ(self._own, new.own) | cells.differ(other, new.other)
        return jnp.where(chance > 0, chance * changes, chance)

    def _is_open(self, other: Cells, around: Neighbors) -> Array:
        # A site can be its own neighbour, but it is no pair.
        return (around._index() >= 0) & (around._index() != self._neighbors._index())


def _check_ground_stays(new: CellsLike, old: Cells, opposite: Cells) -> None:
    """Returning one site's cell for the other, as if to move its agent, would copy its ground."""
    for key, leaf in cells.ground_of(new).items():
        if leaf is cells.by_name(opposite)[key] and leaf is not cells.by_name(old)[key]:
            name = CellLeaf.of(key).field
            raise InputError(
                f"The function of a pair event gives one site the {name} of the other, although "
                "that is a ground field. Make each new cell from the one at its own site, as in "
                f"other.replace(state=cell.state). To copy the ground, write 1 * cell.{name}."
            )
