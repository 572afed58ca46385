"""A rule from one function."""

import inspect
from collections.abc import Callable
from typing import Any, Self

import equinox as eqx
import numpy as np
from jax import Array

from jaxca import checks
from jaxca.errors import InputError, unknown
from jaxca.rules.base import MAX_STATES, DeterministicRule, Rule, StochasticRule, signature
from jaxca.spaces import Neighbors
from jaxca.user_code import name_of


class FunctionRule(Rule):
    """What `local_rule` makes."""

    function: Callable[..., Any] = eqx.field(static=True)
    parameters: dict[str, Any]
    states: int = eqx.field(static=True, default=2)
    reach: int = eqx.field(static=True, default=1)

    def with_parameters(self, **values: Any) -> Self:
        """The same rule with other values for some of the function's keyword arguments."""
        parameters = dict(self.parameters)
        for name, value in values.items():
            if name not in parameters:
                raise unknown(f"parameter of {name_of(self.function)}", name, parameters)
            parameters[name] = _as_parameter(name, value)
        return type(self)(self.function, parameters, self.states, self.reach)

    def describe(self) -> str:
        return signature(name_of(self.function), self.parameters)


class _Deterministic(FunctionRule, DeterministicRule):
    def update(self, cell: Array, neighbors: Neighbors) -> Any:
        return self.function(cell, neighbors, **self.parameters)


class _Stochastic(FunctionRule, StochasticRule):
    def probabilities(self, cell: Array, neighbors: Neighbors) -> Any:
        return self.function(cell, neighbors, **self.parameters)


def local_rule(
    states: int = 2, *, stochastic: bool = False, reach: int = 1
) -> Callable[[Callable[..., Any]], FunctionRule]:
    """Make a rule of `function(cell, neighbors)`, written for one site with `jax.numpy`.

    It returns the next state or, if `stochastic`, the probability of each state. Further arguments
    need defaults; they are the rule's parameters, which `with_parameters` changes.
    """
    if callable(states):
        raise InputError("Write @jaxca.local_rule(states=2), with the parentheses.")
    states = checks.whole("states", states, 2, MAX_STATES)
    reach = checks.whole("reach", reach, 1)

    def decorate(function: Callable[..., Any]) -> FunctionRule:
        arguments = list(inspect.signature(function).parameters.values())
        if len(arguments) < 2 or any(extra.default is extra.empty for extra in arguments[2:]):
            raise InputError(
                f"The rule {name_of(function)} must take (cell, neighbors), and a default for "
                "every further argument."
            )
        defaults = {extra.name: _as_parameter(extra.name, extra.default) for extra in arguments[2:]}
        return (_Stochastic if stochastic else _Deterministic)(function, defaults, states, reach)

    return decorate


def _as_parameter(name: str, value: Any) -> Any:
    if checks.is_traced(value):
        return value
    checks.numbers(f"The parameter {name}", value)
    return np.array(value)
