"""A rule from one function."""

import dataclasses
import inspect
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Self

import equinox as eqx

from jaxca import parameters
from jaxca._support import checks, user_code
from jaxca._support.user_code import name_of
from jaxca.errors import InputError, unknown
from jaxca.rules.base import (
    MAX_STATES,
    DeterministicRule,
    RateRule,
    Rule,
    StochasticRule,
    counter_names,
    signature,
)
from jaxca.spaces import Neighbors


class FunctionRule(Rule):
    """What `local_rule` makes."""

    function: Callable[..., Any] = eqx.field(static=True)
    parameters: dict[str, Any]
    states: int = eqx.field(static=True, default=2)
    reach: int = eqx.field(static=True, default=1)
    defaults: tuple[tuple[str, Any], ...] = eqx.field(static=True, default=())
    stated_bound: Any = None
    counters: tuple[str, ...] | None = eqx.field(static=True, default=None)

    @property
    def fields(self) -> Mapping[str, int | float]:
        return dict(self.defaults)

    @property
    def built_in(self) -> bool:
        return False

    def parameter_values(self) -> dict[str, Any]:
        return dict(self.parameters)

    def with_parameters(self, **values: Any) -> Self:
        """The same rule with other values for some of the function's keyword arguments.

        A value may be a `PerSite` or a `Series`. A bare array reaches the function whole.
        """
        for name in values.keys() - self.parameters.keys():
            raise unknown(f"parameter of {name_of(self.function)}", name, self.parameters)
        changed = {name: _as_parameter(name, value) for name, value in values.items()}
        return dataclasses.replace(self, parameters=self.parameters | changed)

    def describe(self) -> str:
        # Counters change a delayed run and not the traced code, so only this tells two apart.
        counters = {"counters": list(self.counters)} if self.counters else {}
        return signature(name_of(self.function), self.parameters | counters)

    def _answer(self, cell: Any, neighbors: Neighbors) -> Any:
        return self.function(cell, neighbors, **self.parameters)


class _Deterministic(FunctionRule, DeterministicRule):
    update = FunctionRule._answer


class _Stochastic(FunctionRule, StochasticRule):
    probabilities = FunctionRule._answer


class _Rates(FunctionRule, RateRule):
    rates = FunctionRule._answer

    @property
    def bound(self) -> Any:
        bound = self.stated_bound
        if callable(bound):
            with user_code.explained(f"The bound of {name_of(self.function)}"):
                named = inspect.signature(bound).parameters
                bound = bound(**{name: parameters.largest(self.parameters[name]) for name in named})
        return None if bound is None else checks.parameter("bound", bound, 0)


def local_rule(
    states: int = 2,
    *,
    stochastic: bool = False,
    rates: bool = False,
    bound: float | Callable[..., float] | None = None,
    reach: int = 1,
    fields: Mapping[str, Any] | None = None,
    counters: str | Iterable[str] | None = None,
) -> Callable[[Callable[..., Any]], FunctionRule]:
    """Make a rule of `function(cell, neighbors)`, written for one site with `jax.numpy`.

    It returns an outcome; or, if `stochastic`, probabilities; or `rates`. Further arguments need
    defaults; they are the rule's parameters, which `with_parameters` changes.

    `bound` is the most that a site's rates add up to: a number, or a function of some parameters,
    which gets the largest value of each. `fields` gives each further field a default or a type.

    `counters` names those of "state" and the fields whose changes add up when an execution delay
    has several in transit. The others are overwritten.
    """
    if callable(states):
        raise InputError("Write @jaxca.local_rule(states=2), with the parentheses.")
    stochastic, rates = checks.flag("stochastic", stochastic), checks.flag("rates", rates)
    if stochastic and rates:
        raise InputError("A rule gives probabilities (stochastic=True) or rates, not both.")
    if bound is not None and not rates:
        raise InputError("A bound is for a rule that gives rates. Add rates=True.")
    if not isinstance(fields or {}, Mapping):
        raise InputError("fields maps each name to a default, as in {'wealth': 1.0, 'age': 0}.")
    defaults = tuple(
        (name, v() if isinstance(v, type) else v) for name, v in (fields or {}).items()
    )
    states = checks.whole("states", states, 1 if fields else 2, MAX_STATES)
    reach = checks.whole("reach", reach, 1)
    counted = None if counters is None else counter_names(counters, fields or ())
    kind = _Rates if rates else _Stochastic if stochastic else _Deterministic
    limit = bound if bound is None or callable(bound) else checks.parameter("bound", bound, 0)

    def decorate(function: Callable[..., Any]) -> FunctionRule:
        arguments = list(inspect.signature(function).parameters.values())
        if len(arguments) < 2 or any(extra.default is extra.empty for extra in arguments[2:]):
            raise InputError(
                f"The rule {name_of(function)} must take (cell, neighbors), and a default for "
                "every further argument."
            )
        values = {extra.name: _as_parameter(extra.name, extra.default) for extra in arguments[2:]}
        return kind(function, values, states, reach, defaults, limit, counted)

    return decorate


def _as_parameter(name: str, value: Any) -> Any:
    if isinstance(value, parameters.Varying | str | None):
        return value
    return parameters.as_array(f"The parameter {name}", value)
