"""The three kinds of update rule. None knows of schedules, engines or batches.

An outcome is a next state, a whole next `Cell` for a rule with fields, or one of `jaxca.moves`.
The method that gives it may take `rng` after `neighbors`, to draw random numbers of its own.
"""

import dataclasses
import inspect
from abc import abstractmethod
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, ClassVar, Self, TypeAlias

import equinox as eqx
import numpy as np
from jax.typing import ArrayLike

from jaxca._support import checks, user_code
from jaxca._support.fields import set_declared
from jaxca.cells import Cell
from jaxca.errors import InputError, NotSupportedError, choice, unknown
from jaxca.moves import Move
from jaxca.parameters import Varying
from jaxca.rules.fields import Default, Field
from jaxca.rules.preset import Preset
from jaxca.rules.pytrees import describe_pytree
from jaxca.spaces import Neighbors, Space

MAX_STATES = 2**31 - 1
# Each outcome of a stochastic rule is a term of compiled code.
MAX_OUTCOMES = 256

Outcome: TypeAlias = ArrayLike | Cell | Move
#: Probabilities or rates: one for each state, or each with its outcome.
Weights: TypeAlias = ArrayLike | Sequence[ArrayLike] | Sequence[tuple[ArrayLike, Outcome]]


class Rule(eqx.Module):
    """A site takes the states 0 to `states` - 1 and reads `reach` neighbourhood steps away.

    `state_names`, such as ("susceptible", "infected"), labels the states in results and figures.
    A class that has it need not give `states` too.

    `fields` names what else a site holds, each with its default value: an int, a float, an
    array for a vector field, or a `Field`.
    `counters` names those of "state" and the fields whose changes add up under an execution delay.

    Attributes that are arrays or floats are parameters: they are traced, so changing them compiles
    nothing. One that is a `PerSite` or a `Series` is a plain number by the time the rule runs.
    """

    __setattr__ = set_declared

    if TYPE_CHECKING:

        @property
        def states(self) -> int: ...
        @property
        def state_names(self) -> tuple[str, ...]: ...
        @property
        def stage_names(self) -> tuple[str, ...]: ...
        @property
        def reach(self) -> int: ...
        @property
        def fields(self) -> Mapping[str, Default | Field]: ...
        @property
        def counters(self) -> tuple[str, ...] | None: ...
    else:
        # Plain attributes, so that a subclass can replace them with a constant or a field.
        states = 2
        state_names = ()
        stage_names = ()
        reach = 1
        fields = MappingProxyType({})
        counters = None

    #: The models that the command line offers by name, for a built-in rule.
    presets: ClassVar[tuple[Preset, ...]] = ()
    #: Methods `(state) -> value` that can be observed by name.
    observables: ClassVar[tuple[str, ...]] = ()
    #: What `compare` looks at by default. Density would say nothing where it is conserved.
    headline: ClassVar[str] = "density"
    #: The states that `survival` and `spread` follow by default. None stands for all but state 0.
    active_states: ClassVar[tuple[int, ...] | None] = None
    #: Whether a built-in rule has a meaning on a graph with weights. If not, it is refused there.
    uses_weights: ClassVar[bool] = False
    #: Whether, under an execution delay, a decision is dropped if its site has changed since.
    drops_stale_decisions: ClassVar[bool] = False
    #: Whether a rule that draws gives only outcomes that change something, with weights that no
    #: draw affects. Its activity and its absorption are then known.
    draws_only_changes: ClassVar[bool] = False
    #: What to use for gradients if a parameter acts through a threshold.
    smooth_alternative: ClassVar[str] = (
        "a rule that gives a probability, such as jax.nn.sigmoid(sharpness * margin)"
    )

    def __init_subclass__(cls, **options: object) -> None:
        super().__init_subclass__(**options)
        own = vars(cls).keys() | inspect.get_annotations(cls).keys()
        names = vars(cls).get("state_names")
        if isinstance(names, np.ndarray):
            cls.state_names = names = checked_names(names)  # type: ignore[method-assign, assignment]
        if "states" in own:
            if "state_names" not in own:
                # The names of the base class are those of other states.
                cls.state_names = ()  # type: ignore[method-assign, assignment]
        elif isinstance(names, tuple | list) and names and isinstance(cls.states, int):
            cls.states = len(names)

    def __check_init__(self) -> None:
        if self.state_names and len(checked_names(self.state_names)) != self.states:
            raise InputError(
                f"{type(self).__name__} has {self.states} states, but {len(self.state_names)} "
                "names for them."
            )

    def check_fits(self, space: Space) -> None:
        """Raise InputError if the rule has no meaning on the space."""

    def site_energy(self, cell: Any, neighbors: Neighbors) -> ArrayLike:
        """The site's share of the energy: its own terms, and half that of each of its links.

        A rule that has this method can be observed with "energy".
        """
        raise NotImplementedError

    @property
    def has_energy(self) -> bool:
        return type(self).site_energy is not Rule.site_energy

    @property
    def uses_rng(self) -> bool:
        """Whether it draws random numbers of its own."""
        return takes_rng(method_of(self))

    def checked_counters(self) -> tuple[str, ...]:
        return counter_names(() if self.counters is None else self.counters, self.fields)

    @property
    def built_in(self) -> bool:
        return type(self).__module__.startswith("jaxca.rules.")

    @property
    def changes_are_known(self) -> bool:
        """Whether a site's probability of a change can be worked out."""
        return not self.uses_rng or self.draws_only_changes

    def unlabelled(self) -> Self:
        """This rule as compiled code takes it: with no name of its own to key that code."""
        return self

    def parameter_values(self) -> dict[str, Any]:
        """The arguments of its constructor, as far as it keeps them under their own names."""
        names = list(inspect.signature(type(self).__init__).parameters)[1:]
        return {name: getattr(self, name, None) for name in names}

    def with_parameters(self, **values: object) -> Self:
        """The same rule with other values for some parameters, checked as they were at first."""
        known = self.parameter_values()
        if stray := values.keys() - known.keys():
            raise unknown(f"parameter of {type(self).__name__}", min(stray), known)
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
        shown = (field.name for field in dataclasses.fields(self) if field.name != "euler_step")
        values = {name: getattr(self, name) for name in shown}
        return signature(type(self).__name__, values)


class DeterministicRule(Rule):
    @abstractmethod
    def update(self, cell: Any, neighbors: Neighbors) -> Outcome:
        """The outcome."""


class StochasticRule(Rule):
    @abstractmethod
    def probabilities(self, cell: Any, neighbors: Neighbors) -> Weights:
        """The probability of each next state, or a list of (probability, outcome).

        With two states, that of state 1 is enough. Pairs may add up to less than 1, and the site
        otherwise stays as it is.
        """


class RateRule(Rule):
    @abstractmethod
    def rates(self, cell: Any, neighbors: Neighbors) -> Weights:
        """The rate of going to each state, or a list of (rate, outcome)."""

    @property
    def bound(self) -> ArrayLike | None:
        """The most that the rates of a site's changes add up to, or None if that is not stated."""
        return None

    def bound_on(self, space: Space) -> ArrayLike | None:
        """`bound` on a space, for a rule whose rates grow with the number of neighbours."""
        return self.bound


def method_of(rule: Rule) -> Callable[..., Any]:
    """The one that gives the rule's answer."""
    if isinstance(rule, DeterministicRule):
        return rule.update
    if rule.stage_names:
        raise NotSupportedError(
            f"This takes the events of one rule, but the model has the stages "
            f"{', '.join(rule.stage_names)}."
        )
    assert isinstance(rule, StochasticRule | RateRule)
    return rule.rates if isinstance(rule, RateRule) else rule.probabilities


def takes_rng(function: Callable[..., object]) -> bool:
    """Whether the third argument is `rng`. With a default, that is a parameter like any other."""
    arguments = list(inspect.signature(function).parameters.values())[2:3]
    return any(third.name == "rng" and third.default is third.empty for third in arguments)


def check_not_signed(rule: Rule, space: Space) -> None:
    """For a rule that takes the weights of edges as shares or as rates."""
    if getattr(space, "signed", False):
        raise InputError(
            f"{rule.describe()} takes weights as shares or rates, but some edges have negative "
            "weights. Make the graph without weights, or without those edges."
        )


def checked_names(names: object) -> tuple[str, ...]:
    """The names of the states, from state 0 on."""
    if isinstance(names, np.ndarray) and names.ndim == 1:
        names = names.tolist()
    # A set has no order, and a mapping or a text would be taken apart.
    if not isinstance(names, list | tuple):
        raise InputError(
            "The names of the states are a list that begins with state 0, such as "
            f"['healthy', 'infected'], not {names!r}."
        )
    for state, name in enumerate(names):
        if not isinstance(name, str) or not name.strip() or not name.isprintable():
            raise InputError(f"The name of state {state} must be a line of text, not {name!r}.")
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(f"Two states have the name {repeated[0]!r}.")
    return tuple(map(str, names))


def numbered_names(first: tuple[str, ...], kind: str, states: int) -> tuple[str, ...]:
    """The names in `first`, and then "kind 1", "kind 2" and so on. Very many states get none."""
    others = states - len(first)
    if others > MAX_OUTCOMES:
        return ()
    if others == 1:
        return (*first, kind)
    return (*first, *(f"{kind} {number}" for number in range(1, others + 1)))


def counter_names(counters: object, fields: Iterable[str]) -> tuple[str, ...]:
    """One name or several, each of which is "state" or a field."""
    names = [counters] if isinstance(counters, str) else counters
    if not isinstance(names, Iterable):
        raise InputError(f"counters is a list of names, such as ['state'], not {counters!r}.")
    return tuple(choice("counter", name, ["state", *fields]) for name in names)


def signature(name: str, values: Mapping[str, object], with_pytrees: Collection[str] = ()) -> str:
    """`name(a=1, b=2)`, leaving out what is None. The values in `with_pytrees` get a checksum."""

    def show(key: str, value: object) -> str:
        if isinstance(value, Varying):
            return value.describe()
        if key in with_pytrees:
            return describe_pytree(value)
        if callable(value):
            return user_code.name_of(value)
        numeric = eqx.is_array_like(value) and not isinstance(value, bool)
        return checks.show(value) if numeric else repr(value)

    shown = (f"{key}={show(key, value)}" for key, value in values.items() if value is not None)
    return f"{name}({', '.join(shown)})"
