"""What every space offers, and the view of it that a rule gets."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jaxca.errors import InputError

Carry = TypeVar("Carry")

#: Gives the state of the site with a flat index.
Reader = Callable[[Array], Any]


class Neighbors(ABC):
    """The neighbours of one site, as its rule sees them. States are int32 scalars."""

    @abstractmethod
    def fold(self, visit: Callable[[Carry, Any, "Neighbors"], Carry], initial: Carry) -> Carry:
        """Pass a value through `visit(value, cell, neighbors)` for each neighbour.

        `cell` is the neighbour's state and `neighbors` are its own, which need a reach of 2.
        """

    def at(self, *offset: int) -> Any:
        """The state at an offset on a grid, one number an axis. Past an open edge it is 0."""
        raise InputError(
            f"The rule reads the offset {offset}, but a Graph has no directions. Use a Grid, or "
            "count(), sum(), degree and fold()."
        )

    def has(self, *offset: int) -> Array:
        """Whether there is a site at the offset: false only past an open edge."""
        return self.at(*offset)

    def count(self, state: ArrayLike = 1) -> Array:
        """How many neighbours are in the state."""
        return self.fold(lambda n, cell, _: n + (cell == state).astype(jnp.int32), jnp.int32(0))

    def sum(self) -> Array:
        """The sum of the neighbours' states."""
        return self.fold(lambda total, cell, _: total + cell, jnp.int32(0))

    @property
    def degree(self) -> Array:
        """How many neighbours there are."""
        return self.fold(lambda n, cell, _: n + 1, jnp.int32(0))


def where_present(present: Array | bool, value: Carry, otherwise: Carry) -> Carry:
    if present is True:
        return value
    return jax.tree.map(lambda a, b: jnp.where(present, a, b), value, otherwise)


def past_reach(what: str, reach: int) -> InputError:
    return InputError(
        f"The rule reads {what}, which is past its declared reach of {reach} neighbourhood "
        f"step{'s' * (reach != 1)}. Give the rule a larger reach, or the space a larger "
        "neighbourhood."
    )


class Space(eqx.Module):
    """Sites, numbered in row-major order, and who neighbours whom."""

    shape: eqx.AbstractVar[tuple[int, ...]]
    #: The most neighbours that any site has.
    max_degree: eqx.AbstractVar[int]

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    @abstractmethod
    def dims(self) -> tuple[str, ...]:
        """Names of the axes in results."""

    @property
    @abstractmethod
    def regular(self) -> bool:
        """Whether every site has `max_degree` neighbours."""

    @abstractmethod
    def neighbors(self, site: Array, read: Reader, reach: int) -> Neighbors:
        """The view from one site, out to `reach` neighbourhood steps."""

    @abstractmethod
    def lowest_near(self, values: Array, site: Array, reach: int) -> Array:
        """The least of `values` over the site and all that it can read or be read by."""

    @abstractmethod
    def describe(self) -> str: ...

    def interior(self) -> "Space":
        """This space with only the links that join two of its own sites."""
        return self
