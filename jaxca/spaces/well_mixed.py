"""A population in which everyone neighbours everyone else. It stores no links."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from jaxca import cells
from jaxca._support import checks, memory
from jaxca.errors import InputError
from jaxca.spaces.base import (
    Carry,
    DependencyGraph,
    Neighbors,
    Reader,
    Space,
    Visitor,
    past_reach,
)
from jaxca_kernels import wide

_PAGE = 32


class Totals(Protocol):
    """Of the whole population. A site's neighbours are all of it but the site itself."""

    def count(self, state: ArrayLike) -> Array | None:
        """How many sites are in the state, or None if that is not known."""

    def sum(self) -> Array:
        """The sum of all states, as int32."""


class TotalsOfStates(NamedTuple):
    """Reductions of a state that all sites see, which `vmap` over the sites does only once."""

    states: Array

    def count(self, state: ArrayLike) -> Array:  # type: ignore[override]
        states = self.states.astype(jnp.int32)
        if not checks.is_traced(state):
            return jnp.sum(states == state, dtype=jnp.int32)
        # Each site may be asking about another state.
        ordered = jnp.sort(states)
        first, end = (jnp.searchsorted(ordered, state, side) for side in ("left", "right"))
        return (end - first).astype(jnp.int32)

    def sum(self) -> Array:
        return jnp.sum(self.states, dtype=jnp.int32)


class WellMixed(Space):
    """`size` sites, each of which has all the others as its neighbours: a complete graph."""

    shape: tuple[int, ...] = eqx.field(static=True)
    max_degree: int = eqx.field(static=True)

    def __init__(self, size: int) -> None:
        self.shape = (checks.whole("The size of a well-mixed population", size, 2),)
        self.max_degree = self.size - 1

    @property
    def dims(self) -> tuple[str, ...]:
        return ("site",)

    @property
    def regular(self) -> bool:
        return True

    def resized(self, size: int | Sequence[int]) -> "WellMixed":
        sides = np.ravel(checks.sides(size)).tolist()
        if len(sides) != 1:
            raise InputError(f"The size of a well-mixed population is one number, not {size}.")
        return WellMixed(sides[0])

    def neighbors(
        self, site: Array, read: Reader, reach: int, totals: Totals | None = None
    ) -> Neighbors:
        """Without the `totals` of what `read` gives, a count goes through all the neighbours."""
        return _MixedNeighbors(self.size, site, read, reach, totals)

    def lowest_near(self, values: Array, site: Array, reach: int, moves: bool) -> Array:
        return jnp.min(values[: self.size])

    def dependency_graph(self, reach: int) -> DependencyGraph:
        return _AllSites(self.size)

    def around(self, sites: np.ndarray, steps: int, either_way: bool = False) -> np.ndarray:
        if steps == 0:
            return np.asarray(sites)[:, None]
        memory.require(
            64 * len(sites) * self.size,
            "Listing the neighbours in a well-mixed population",
            "Use a smaller one.",
        )
        return np.tile(np.arange(self.size), (len(sites), 1))

    def describe(self) -> str:
        return f"well-mixed population ({self.size} sites)"


class _AllSites(DependencyGraph):
    size: int = eqx.field(static=True)

    def pages(self, site: Array) -> int:
        return -(-self.size // _PAGE)

    def page(self, site: Array, number: Array) -> Array:
        return jnp.minimum(number * _PAGE + jnp.arange(_PAGE, dtype=jnp.int32), self.size - 1)

    def span(self, site: Array) -> tuple[int, int]:
        return 0, self.size

    def dependent(self, site: Array, number: Array) -> Array:
        return number


class _MixedNeighbors(Neighbors):
    def __init__(
        self,
        size: int,
        site: Array,
        read: Reader,
        reach: int,
        totals: Totals | None,
        depth: int = 0,
    ) -> None:
        self._size, self._site, self._read = size, site, read
        self._reach, self._totals, self._depth = reach, totals, depth

    def fold(self, visit: Visitor[Carry], initial: Carry) -> Carry:
        return lax.fori_loop(
            np.int32(0),
            np.int32(self._size - 1),
            lambda number, carry: visit(carry, *self._neighbor(number)),
            initial,
        )

    def count(self, state: ArrayLike = 1) -> Array:
        self._check_reach()
        total = None if self._totals is None else self._totals.count(state)
        if total is None:
            return super().count(state)
        return total - (self._own_state == state).astype(jnp.int32)

    def sum(self, field: str = "state") -> Array:
        self._check_reach()
        if self._totals is None or field != "state":
            return super().sum(field)
        return self._totals.sum() - self._own_state

    @property
    def degree(self) -> Array:
        self._check_reach()
        return jnp.int32(self._size - 1)

    def _pick(self, word: Array, otherwise: cells.Cells) -> cells.Cells:
        return self._neighbor(wide.multiply(word, self.degree)[0].astype(jnp.int32))[0]

    def _index(self) -> Array:
        return self._site

    def _neighbor(self, number: Array) -> tuple[cells.Cells, Neighbors]:
        """The cell and the view of one of the others, in the order of their sites."""
        self._check_reach()
        other = number + (number >= self._site).astype(jnp.int32)
        around = _MixedNeighbors(
            self._size, other, self._read, self._reach, self._totals, self._depth + 1
        )
        return self._read(other), around

    @property
    def _own_state(self) -> Array:
        return cells.state_of(self._read(self._site))

    def _check_reach(self) -> None:
        if self._depth >= self._reach:
            raise past_reach("its neighbours' neighbours", self._reach)
