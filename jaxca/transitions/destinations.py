"""Where a move leads, how likely it is to get there, and what it does to the two sites."""

from collections.abc import Callable
from functools import reduce
from typing import NamedTuple, Protocol, Self

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxca import cells
from jaxca._support import checks, faults
from jaxca.cells import Cells, Tree
from jaxca.errors import InputError, NotSupportedError
from jaxca.moves import Move
from jaxca.spaces import Neighbors
from jaxca_kernels import sampling, trees, wide


class Pair(NamedTuple):
    """The new cells of a site and its partner."""

    own: Cells
    other: Cells
    #: False if the two cells rule the interaction out, or if it would leave them as they are.
    happens: Array
    #: Whether the agent that acts ends up at the partner's site.
    moves_agent: Array | bool


class Interaction(Protocol):
    """What an event does to a site and its partner. It is a tree of arrays, so that it can wait."""

    def between(self, own: Cells, other: Cells) -> Pair:
        """Given the cells as they are when the event takes effect, which may be after a delay."""

    def mirrors(self, reverse: Self) -> Array | bool:
        """Whether the partner's own event with this site would do the same to the two."""


class Exchange(NamedTuple):
    """The interaction of every move: the two sites trade all but their ground."""

    needs_vacancy: Array

    def between(self, own: Cells, other: Cells) -> Pair:
        allowed = (cells.state_of(other) == 0) | ~self.needs_vacancy
        here, there = cells.on_ground_of(other, own), cells.on_ground_of(own, other)
        return Pair(here, there, allowed & cells.agents_differ(own, other), moves_agent=True)

    def mirrors(self, reverse: "Exchange") -> bool:
        return True


class Vacancies(NamedTuple):
    """An index of the sites in state 0."""

    tree: trees.Tree

    @classmethod
    def of(cls, state: Cells) -> "Vacancies":
        return cls(trees.build((cells.state_of(state) == 0).astype(jnp.int32), trees.total, 0))

    @property
    def number(self) -> Array:
        return trees.root(self.tree, trees.total)

    def pick(self, word: Array) -> Array:
        return trees.nth(self.tree, wide.multiply(word, self.number)[0].astype(jnp.int32))

    def refreshed(self, state: Cells, sites: Array) -> "Vacancies":
        vacant = (cells.state_of(state)[sites] == 0).astype(jnp.int32)
        return Vacancies(trees.update(self.tree, sites, vacant, jnp.asarray(True), trees.total))


class Destinations:
    """A move by the agent `own`. One that would leave both sites as they are counts as failed."""

    def __init__(
        self, move: Move, own: Cells, neighbors: Neighbors, has_vacancy: Array | bool
    ) -> None:
        self.move = move
        self._own = own
        self._neighbors = neighbors._partners() if move.among == "neighbors" else neighbors
        self._zero = jnp.zeros((), cells.real_type(own))
        #: Whether noise decides where it leads, or whether it happens.
        self.random = move.among != "offset"
        self.fault = self._offset_fault()
        able = not move.needs_vacancy or cells.state_of(own) != 0
        if move.among == "vacancies":
            if callable(move.chance):
                raise NotSupportedError(
                    "The chance of a move to anywhere cannot depend on where it leads."
                )
            self._total = self._chance(move.chance) * has_vacancy
            among = jnp.int32(1)
        else:
            self._total, among = self._neighbors.fold(self._add_up, (self._zero, jnp.int32(0)))
            among = jnp.int32(1) if move.among == "offset" else among
        self.success = able * self._total / jnp.maximum(among, 1).astype(self._zero.dtype)
        self.fault = jnp.where(jnp.isnan(self._total), faults.BAD_PROBABILITY, self.fault)

    def pick(self, word: Array | None, vacancies: Vacancies | None) -> Array:
        """The other site, given that the move succeeds. It is -1 if there is none after all."""
        if self.move.among == "vacancies":
            assert word is not None and vacancies is not None
            return jnp.where(vacancies.number > 0, vacancies.pick(word), -1)
        return self._pick_neighbor(word, lambda _, around: around._index(), jnp.int32(-1))

    def _pick_neighbor(
        self, word: Array | None, note: Callable[[Cells, Neighbors], Tree], nobody: Tree
    ) -> Tree:
        """What `note` gives for the neighbour that the word picks."""
        target = 0 if word is None else sampling.uniform(word) * self._total

        def consider(carry: tuple[Array, Tree], other: Cells, around: Neighbors) -> tuple:
            passed, chosen = carry
            if self._is_elsewhere(around):
                return carry
            weight = self._weight(other, around)
            wins = (weight > 0) & (passed <= target)
            return passed + weight, cells.where(wins, note(other, around), chosen)

        return self._neighbors.fold(consider, (self._zero, nobody))[1]

    def shares(self, most: int) -> tuple[Array, Array]:
        """Up to `most` neighbours, and the probability that a successful move leads to each."""

        def note(carry: tuple, other: Cells, around: Neighbors) -> tuple:
            if self._is_elsewhere(around):
                return carry
            count, sites, weights = carry
            weight = self._weight(other, around)
            here = (jnp.arange(most) == count) & (weight > 0)
            sites, weights = cells.where(here, (around._index(), weight), (sites, weights))
            return count + jnp.int32(weight > 0), sites, weights

        empty = jnp.int32(0), jnp.full(most, -1, jnp.int32), jnp.full(most, self._zero)
        _, sites, weights = self._neighbors.fold(note, empty)
        return sites, weights / jnp.where(self._total > 0, self._total, 1)

    def _add_up(self, sums: tuple[Array, Array], other: Cells, around: Neighbors) -> tuple:
        if self._is_elsewhere(around):
            return sums
        counted = self.move.among != "vacant neighbors" or self._is_open(other, around)
        return sums[0] + self._weight(other, around), sums[1] + jnp.int32(counted)

    def _is_elsewhere(self, around: Neighbors) -> bool:
        """Whether it is known while tracing that the move does not lead to this neighbour."""
        if not self.move.offset or checks.is_traced((self.move.offset, around.offset)):
            return False
        return around.offset != tuple(map(int, self.move.offset))

    def _is_open(self, other: Cells, around: Neighbors) -> Array:
        useful = (
            cells.state_of(other) == 0
            if self.move.needs_vacancy
            else cells.agents_differ(self._own, other)
        )
        return useful & (around._index() >= 0)

    def _weight(self, other: Cells, around: Neighbors) -> Array:
        possible = self._is_open(other, around)
        chance = self.move.chance
        if self.move.offset:
            possible &= _same(self.move.offset, around.offset)
        return jnp.where(
            possible, self._chance(chance(other, around) if callable(chance) else chance), 0
        )

    def _chance(self, given: ArrayLike) -> Array:
        chance = jnp.asarray(given)
        if chance.shape != ():
            raise InputError(f"The chance of a move must be one number, not {chance.shape}.")
        self.random |= bool(jnp.issubdtype(chance.dtype, jnp.floating))
        chance = chance.astype(self._zero.dtype)
        return jnp.where((chance >= 0) & (chance <= 1 + 1e-6), chance, np.float32("nan"))

    def _offset_fault(self) -> Array:
        offset = self.move.offset
        if not offset:
            return jnp.int32(0)
        known = self._neighbors.offsets
        if len(offset) != len(known[0]) or (not checks.is_traced(offset) and offset not in known):
            raise InputError(
                f"The rule moves by {offset}, which is not an offset of the neighbourhood."
            )
        listed = jnp.any(_same(offset, tuple(np.array(known, np.int32).T)))
        # A computed offset of zero is a way of staying put.
        return jnp.where(
            listed | _same(offset, (0,) * len(offset)), 0, jnp.int32(faults.BAD_OFFSET)
        )


def _same(first: tuple[ArrayLike, ...], second: tuple[ArrayLike, ...]) -> Array:
    return reduce(jnp.logical_and, map(jnp.equal, first, second))
