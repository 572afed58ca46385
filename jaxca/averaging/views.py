"""Views of a neighbourhood that have no space behind them: only counts, or only a list of states.

A question that a view cannot answer raises `Unlisted`. For moves, the acting site has the index 0
and its neighbours the indices from 1 on.
"""

from collections.abc import Callable
from typing import Any, NoReturn

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jaxca.spaces import Neighbors
from jaxca.spaces.base import Carry, Visitor, where_present
from jaxca.transitions.queries import Unlisted


class ViewOfNeighbor(Neighbors):
    """Nothing is known of a neighbour's own neighbours."""

    def __init__(self, index: int) -> None:
        self._place = index

    def _unlisted(self, *_: object) -> NoReturn:
        raise Unlisted

    fold = at = _unlisted  # type: ignore[assignment]
    offsets = offset = property(_unlisted)

    def _index(self) -> Array:
        return jnp.int32(self._place)


class ViewOfCounts(ViewOfNeighbor):
    """`counts` has the number of neighbours in each state.

    One of them is in the state `tagged`, and is the partner of any event with a random neighbour.
    `note` is told each state that is counted, or None for the sum of all states.
    """

    def __init__(
        self,
        counts: Array,
        degree: Array,
        tagged: Array,
        note: Callable[[ArrayLike | None], object] = lambda state: None,
    ) -> None:
        super().__init__(0)
        self._counts, self._degree, self._tagged, self._note = counts, degree, tagged, note
        self._met = jnp.int32(0)

    def count(self, state: ArrayLike = 1) -> Array:
        self._note(state)
        return self._total(jnp.arange(len(self._counts)) == state)

    def sum(self, field: str = "state") -> Array:
        self._note(None)
        return self._total(jnp.arange(len(self._counts)))

    @property
    def degree(self) -> Array:
        return self._degree

    def _total(self, terms: Array) -> Array:
        whole = self._counts.dtype
        return jnp.sum(self._counts * terms.astype(whole), dtype=whole)

    def _neighbor(self, number: Array) -> tuple[Any, Neighbors]:
        return self._tagged, ViewOfNeighbor(1)


class ViewOfList(ViewOfNeighbor):
    """`states` has the site's own state, and then those of its `degree` neighbours."""

    def __init__(self, states: Array, degree: Array) -> None:
        super().__init__(0)
        self._states, self._degree = states, degree

    def fold(self, visit: Visitor[Carry], initial: Carry) -> Carry:  # type: ignore[override]
        carry = initial
        for index in range(1, len(self._states)):
            visited = visit(carry, self._states[index], ViewOfNeighbor(index))
            carry = where_present(index <= self._degree, visited, carry)
        return carry
