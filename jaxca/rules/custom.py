"""A rule from one function."""

import dataclasses
import dis
import inspect
import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any, Self

import equinox as eqx
import numpy as np
from jax.typing import ArrayLike

from jaxca import parameters
from jaxca._support import checks, user_code
from jaxca._support.user_code import name_of
from jaxca.cells import Cells
from jaxca.errors import InputError, unknown
from jaxca.rules.base import (
    MAX_STATES,
    DeterministicRule,
    RateRule,
    Rule,
    StochasticRule,
    checked_names,
    counter_names,
    signature,
    takes_rng,
)
from jaxca.rules.derivatives import DerivativeRule
from jaxca.rules.fields import Default, Field, hashable
from jaxca.rules.generator import Generator
from jaxca.rules.pytrees import checked_pytree, is_pytree
from jaxca.spaces import Neighbors


class FunctionRule(Rule):
    """What `local_rule` makes."""

    function: Callable[..., Any] = eqx.field(static=True)
    parameters: dict[str, Any]
    states: int = eqx.field(static=True, default=2)
    reach: int = eqx.field(static=True, default=1)
    defaults: tuple[tuple[str, Default | Field], ...] = eqx.field(static=True, default=())
    stated_bound: ArrayLike | Callable[..., ArrayLike] | None = None
    counters: tuple[str, ...] | None = eqx.field(static=True, default=None)
    state_names: tuple[str, ...] = eqx.field(static=True, default=())
    energy_function: Callable[..., ArrayLike] | None = eqx.field(static=True, default=None)

    @property
    def fields(self) -> Mapping[str, Default | Field]:
        return dict(self.defaults)

    @property
    def built_in(self) -> bool:
        return False

    @property
    def uses_rng(self) -> bool:
        return takes_rng(self.function)

    def parameter_values(self) -> dict[str, Any]:
        return dict(self.parameters)

    def with_parameters(self, **values: object) -> Self:
        """The same rule with other values for some of the function's keyword arguments.

        A value may be a `PerSite` or a `Series`. An array or a pytree reaches the function whole.
        """
        if stray := values.keys() - self.parameters.keys():
            raise unknown(f"parameter of {name_of(self.function)}", min(stray), self.parameters)
        changed = {name: _as_parameter(name, value) for name, value in values.items()}
        return dataclasses.replace(self, parameters=self.parameters | changed)

    def describe(self) -> str:
        # Counters change a delayed run and not the traced code, so only this tells two apart.
        counters = {"counters": list(self.counters)} if self.counters else {}
        trees = [name for name, value in self.parameters.items() if is_pytree(value)]
        return signature(name_of(self.function), self.parameters | counters, trees)

    @property
    def has_energy(self) -> bool:
        return self.energy_function is not None

    @property
    def energy_parameters(self) -> dict[str, Any]:
        """Those of the parameters that the energy takes."""
        assert self.energy_function is not None
        named = list(inspect.signature(self.energy_function).parameters)[2:]
        return {name: self.parameters[name] for name in named}

    def site_energy(self, cell: Cells, neighbors: Neighbors) -> ArrayLike:
        assert self.energy_function is not None
        return self.energy_function(cell, neighbors, **self.energy_parameters)

    def _answer(self, cell: Cells, neighbors: Neighbors, *rng: Generator) -> Any:
        return self.function(cell, neighbors, *rng, **self.parameters)


class _Deterministic(FunctionRule, DeterministicRule):
    update = FunctionRule._answer


class _Stochastic(FunctionRule, StochasticRule):
    probabilities = FunctionRule._answer


class _Rates(FunctionRule, RateRule):
    rates = FunctionRule._answer

    @property
    def bound(self) -> ArrayLike | None:
        bound = self.stated_bound
        if callable(bound):
            with user_code.explained(f"The bound of {name_of(self.function)}"):
                named = inspect.signature(bound).parameters
                bound = bound(**{name: parameters.largest(self.parameters[name]) for name in named})
        return None if bound is None else checks.parameter("bound", bound, 0)


class _Derivatives(FunctionRule, DerivativeRule):
    default_step: float | None = eqx.field(static=True, default=None)
    derivatives = FunctionRule._answer

    @property
    def source(self) -> Callable[..., Any]:
        return self.function


def local_rule(
    states: int | Sequence[str] | np.ndarray | None = None,
    *,
    stochastic: bool = False,
    rates: bool = False,
    derivatives: bool = False,
    default_step: float | None = None,
    bound: float | Callable[..., float] | None = None,
    reach: int = 1,
    fields: Mapping[str, Default | Field] | None = None,
    counters: str | Iterable[str] | None = None,
    energy: Callable[..., ArrayLike] | None = None,
) -> Callable[[Callable[..., object]], FunctionRule]:
    """Make a rule of `function(cell, neighbors)`, written for one site with `jax.numpy`.

    `states` is their number, or a list of their names from state 0 on. The names label results and
    figures, and the function still works with the numbers. There are 2 by default, or 1 with
    `derivatives`.

    It returns an outcome; or, if `stochastic`, probabilities; or `rates`. A third argument `rng`
    with no default gives it random numbers of its own. Further arguments need defaults; they are
    the rule's parameters, which `with_parameters` changes.

    With `derivatives` it returns the derivative in time of each real field, by name. A schedule
    then runs it by Euler steps, which have the length `default_step` unless it names another.

    `bound` is the most that a site's rates add up to: a number, or a function of some parameters,
    which gets the largest value of each. `fields` gives each further field a default, which is
    an array for a vector field, or a type, or a `Field`.

    `counters` names those of "state" and the fields whose changes add up when an execution delay
    has several in transit. The others are overwritten.

    `energy(cell, neighbors)` gives a site's share of the energy: its own terms, and half that of
    each of its links. It may take any of the rule's parameters too, by name.
    """
    if callable(states):
        raise InputError("Write @jaxca.local_rule(states=2), with the parentheses.")
    stochastic = checks.flag("stochastic", stochastic)
    rates = checks.flag("rates", rates)
    if stochastic and rates:
        raise InputError("A rule gives probabilities (stochastic=True) or rates, not both.")
    derivatives = checks.flag("derivatives", derivatives)
    if derivatives and (stochastic or rates or counters is not None):
        raise InputError("A rule that gives derivatives has no probabilities, rates or counters.")
    if default_step is not None and not derivatives:
        raise InputError("default_step is for a rule that gives derivatives. Add derivatives=True.")
    if states is None:
        states = 1 if derivatives else 2
    if bound is not None and not rates:
        raise InputError("A bound is for a rule that gives rates. Add rates=True.")
    if not isinstance(fields or {}, Mapping):
        raise InputError("fields maps each name to a default, as in {'wealth': 1.0, 'age': 0}.")
    defaults = tuple((name, hashable(default)) for name, default in (fields or {}).items())
    is_named = isinstance(states, list | tuple | set | Mapping) or np.ndim(states) == 1
    names = checked_names(states) if is_named else ()
    count = checks.whole(
        "states", len(names) if is_named else states, 1 if fields or derivatives else 2, MAX_STATES
    )
    reach = checks.whole("reach", reach, 1)
    counted = None if counters is None else counter_names(counters, fields or ())
    kind: Callable[..., FunctionRule]
    kind = _Rates if rates else _Stochastic if stochastic else _Deterministic
    if derivatives:
        step = None if default_step is None else checks.step("default_step", default_step)
        kind = partial(_Derivatives, default_step=step)
    limit = bound if bound is None or callable(bound) else checks.parameter("bound", bound, 0)

    def decorate(function: Callable[..., object]) -> FunctionRule:
        arguments = list(inspect.signature(function).parameters.values())
        extras = arguments[2 + takes_rng(function) :]
        if len(arguments) < 2 or any(extra.default is extra.empty for extra in extras):
            raise InputError(
                f"The rule {name_of(function)} must take (cell, neighbors), and a default for "
                "every further argument. Only a third one called rng needs none."
            )
        _refuse_comparison_with_name(function, names)
        values = {extra.name: _as_parameter(extra.name, extra.default) for extra in extras}
        if energy is not None:
            _check_energy(energy, function, values)
        return kind(function, values, count, reach, defaults, limit, counted, names, energy)

    return decorate


def _check_energy(energy: object, rule: Callable[..., object], known: Mapping[str, object]) -> None:
    arguments = list(inspect.signature(energy).parameters) if callable(energy) else []
    if len(arguments) < 2:
        raise InputError("energy is a function of (cell, neighbors), and of any parameters.")
    if stray := set(arguments[2:]) - known.keys():
        raise unknown(f"parameter of {name_of(rule)}, for its energy,", min(stray), known)


def _refuse_comparison_with_name(function: Callable[..., object], names: tuple[str, ...]) -> None:
    """JAX answers `cell == "ill"` with a plain False, which no trace can show."""
    if not names or not inspect.isfunction(function):
        return
    for loaded, following in itertools.pairwise(dis.get_instructions(function)):
        is_name = loaded.opname == "LOAD_CONST" and isinstance(loaded.argval, str)
        if is_name and loaded.argval in names and following.opname == "COMPARE_OP":
            raise InputError(
                f"The rule {name_of(function)} compares a value with {loaded.argval!r}, but inside "
                f"a rule a state is a number. Compare it with {names.index(loaded.argval)}."
            )


def _as_parameter(name: str, value: object) -> object:
    if isinstance(value, parameters.Varying | str | None):
        return value
    check = checked_pytree if is_pytree(value) else parameters.as_array
    return check(f"The parameter {name}", value)
