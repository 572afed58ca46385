"""The two kinds of rule. Neither knows of schedules, engines or batches."""

import dataclasses
from abc import abstractmethod
from typing import TYPE_CHECKING, Any

import equinox as eqx
from jax import Array

from jaxca import checks
from jaxca.spaces import Neighbors, Space

MAX_STATES = 2**31 - 1
# Each outcome of a stochastic rule is a term of compiled code.
MAX_OUTCOMES = 256


class Rule(eqx.Module):
    """A site takes the states 0 to `states` - 1 and reads `reach` neighbourhood steps away.

    Fields that are arrays or floats are parameters: they are traced, so changing them compiles
    nothing.
    """

    if TYPE_CHECKING:

        @property
        def states(self) -> int: ...
        @property
        def reach(self) -> int: ...
    else:
        # Plain attributes, so that a subclass can replace them with a constant or a field.
        states = 2
        reach = 1

    @property
    def stochastic(self) -> bool:
        return isinstance(self, StochasticRule)

    def check_fits(self, space: Space) -> None:
        """Raise InputError if the rule has no meaning on the space."""

    def describe(self) -> str:
        values = {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}
        return signature(type(self).__name__, values)


class DeterministicRule(Rule):
    @abstractmethod
    def update(self, cell: Array, neighbors: Neighbors) -> Any:
        """The next state, as an integer or a boolean."""


class StochasticRule(Rule):
    @abstractmethod
    def probabilities(self, cell: Array, neighbors: Neighbors) -> Any:
        """The probability of each next state. With two states, that of state 1 is enough."""


def signature(name: str, values: dict[str, Any]) -> str:
    """`name(a=1, b=2)`, leaving out what is None."""
    shown = (
        f"{key}={checks.show(value) if eqx.is_array_like(value) else repr(value)}"
        for key, value in values.items()
        if value is not None
    )
    return f"{name}({', '.join(shown)})"
