"""The three kinds of rule. None knows of schedules, engines or batches.

An outcome is a next state, a whole next `Cell` for a rule with fields, or one of `jaxca.moves`.
"""

import dataclasses
import inspect
from abc import abstractmethod
from collections.abc import Iterable, Mapping
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, ClassVar, Self

import equinox as eqx

from jaxca._support import checks, user_code
from jaxca.errors import InputError, NotSupportedError, choice, unknown
from jaxca.parameters import Varying
from jaxca.spaces import Neighbors, Space

MAX_STATES = 2**31 - 1
# Each outcome of a stochastic rule is a term of compiled code.
MAX_OUTCOMES = 256


class Rule(eqx.Module):
    """A site takes the states 0 to `states` - 1 and reads `reach` neighbourhood steps away.

    `fields` names what else a site holds, each with its default value, an int or a float.
    `counters` names those of "state" and the fields whose changes add up under an execution delay.

    Attributes that are arrays or floats are parameters: they are traced, so changing them compiles
    nothing. One that is a `PerSite` or a `Series` is a plain number by the time the rule runs.
    """

    if TYPE_CHECKING:

        @property
        def states(self) -> int: ...
        @property
        def reach(self) -> int: ...
        @property
        def fields(self) -> Mapping[str, int | float]: ...
        @property
        def counters(self) -> tuple[str, ...] | None: ...
    else:
        # Plain attributes, so that a subclass can replace them with a constant or a field.
        states = 2
        reach = 1
        fields = MappingProxyType({})
        counters = None

    #: Methods `(state) -> value` that can be observed by name.
    observables: ClassVar[tuple[str, ...]] = ()
    #: What `compare` looks at by default. Density would say nothing where it is conserved.
    headline: ClassVar[str] = "density"
    #: Whether a built-in rule has a meaning on a graph with weights. If not, it is refused there.
    uses_weights: ClassVar[bool] = False
    #: Whether, under an execution delay, a decision is dropped if its site has changed since.
    drops_stale_decisions: ClassVar[bool] = False
    #: What to use for gradients if a parameter acts through a threshold.
    smooth_alternative: ClassVar[str] = (
        "a rule that gives a probability, such as jax.nn.sigmoid(sharpness * margin)"
    )

    def check_fits(self, space: Space) -> None:
        """Raise InputError if the rule has no meaning on the space."""

    def checked_counters(self) -> tuple[str, ...]:
        return counter_names(() if self.counters is None else self.counters, self.fields)

    @property
    def built_in(self) -> bool:
        return type(self).__module__.startswith("jaxca.rules.")

    def parameter_values(self) -> dict[str, Any]:
        """The arguments of its constructor, as far as it keeps them under their own names."""
        names = list(inspect.signature(type(self).__init__).parameters)[1:]
        return {name: getattr(self, name, None) for name in names}

    def with_parameters(self, **values: Any) -> Self:
        """The same rule with other values for some parameters, checked as they were at first."""
        known = self.parameter_values()
        for name in values.keys() - known.keys():
            raise unknown(f"parameter of {type(self).__name__}", name, known)
        known = {name: value for name, value in known.items() if value is not None}
        if not self.built_in and not checks.is_traced(self):
            with user_code.explained(f"Making {self.describe()} anew from its attributes"):
                faithful = eqx.tree_equal(type(self)(**known), self)
            if not faithful:
                raise NotSupportedError(
                    f"{self.describe()} does not keep its arguments as they were given, under "
                    "their own names, so one cannot be changed alone. Use a function that makes "
                    "the rule."
                )
        return type(self)(**known | values)

    def describe(self) -> str:
        values = {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}
        return signature(type(self).__name__, values)


class DeterministicRule(Rule):
    @abstractmethod
    def update(self, cell: Any, neighbors: Neighbors) -> Any:
        """The outcome."""


class StochasticRule(Rule):
    @abstractmethod
    def probabilities(self, cell: Any, neighbors: Neighbors) -> Any:
        """The probability of each next state, or a list of (probability, outcome).

        With two states, that of state 1 is enough. Pairs may add up to less than 1, and the site
        otherwise stays as it is.
        """


class RateRule(Rule):
    @abstractmethod
    def rates(self, cell: Any, neighbors: Neighbors) -> Any:
        """The rate of going to each state, or a list of (rate, outcome)."""

    @property
    def bound(self) -> Any:
        """The most that the rates of a site's changes add up to, or None if that is not stated."""
        return None

    def bound_on(self, space: Space) -> Any:
        """`bound` on a space, for a rule whose rates grow with the number of neighbours."""
        return self.bound


def check_not_signed(rule: Rule, space: Space) -> None:
    """For a rule that takes the weights of edges as shares or as rates."""
    if getattr(space, "signed", False):
        raise InputError(
            f"{rule.describe()} takes weights as shares or rates, but some edges have negative "
            "weights. Make the graph without weights, or without those edges."
        )


def counter_names(counters: Any, fields: Iterable[str]) -> tuple[str, ...]:
    """One name or several, each of which is "state" or a field."""
    names = [counters] if isinstance(counters, str) else counters
    if not isinstance(names, Iterable):
        raise InputError(f"counters is a list of names, such as ['state'], not {counters!r}.")
    return tuple(choice("counter", name, ["state", *fields]) for name in names)


def signature(name: str, values: dict[str, Any]) -> str:
    """`name(a=1, b=2)`, leaving out what is None."""

    def show(value: Any) -> str:
        if isinstance(value, Varying):
            return value.describe()
        if callable(value):
            return user_code.name_of(value)
        numeric = eqx.is_array_like(value) and not isinstance(value, bool)
        return checks.show(value) if numeric else repr(value)

    shown = (f"{key}={show(value)}" for key, value in values.items() if value is not None)
    return f"{name}({', '.join(shown)})"
