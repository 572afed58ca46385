"""What the built-in observables that take options share, such as the choice of states."""

import inspect
from collections.abc import Iterable
from functools import lru_cache, reduce
from operator import or_
from typing import TypeAlias, TypeVar

import numpy as np
from jax import Array

from jaxca._support import checks, user_code
from jaxca._support.user_code import Fingerprint
from jaxca.errors import InputError, choice
from jaxca.model import Model
from jaxca.observables.base import Observable
from jaxca.rules import Rule
from jaxca.spaces import Grid, Space, WellMixed

#: One state or several, by number or by name. None leaves the choice to the observable.
StatesLike: TypeAlias = int | str | Iterable[int | str] | None
States: TypeAlias = tuple[int | str, ...] | None
StateArray = TypeVar("StateArray", np.ndarray, Array)


class WithOptions(Observable):
    """It keeps the arguments of its constructor in static fields of the same names."""

    def in_model(self, name: str, model: Model) -> Observable:
        """This observable once it is checked, with all that depends on the model settled."""
        return self

    @property
    def fingerprints(self) -> tuple[Fingerprint, ...]:
        # A sweep must not mix runs that were measured with different options.
        options = options_of(self)
        return (_digest(repr(options)),) if options else ()


def options_of(observable: Observable) -> dict[str, object]:
    """The arguments of its constructor that differ from their defaults."""
    arguments = list(inspect.signature(type(observable).__init__).parameters.values())[1:]
    values = ((argument, getattr(observable, argument.name)) for argument in arguments)
    return {argument.name: value for argument, value in values if value != argument.default}


@lru_cache(maxsize=256)
def _digest(text: str) -> Fingerprint:
    return user_code.fingerprint("The options of an observable", lambda: text, source=None)


def checked_states(given: StatesLike) -> States:
    if given is None:
        return None
    several = isinstance(given, Iterable) and not isinstance(given, str)
    listed = list(given) if several else [given]  # type: ignore[arg-type]
    if not listed:
        raise InputError("states is empty. Give at least one state, by its number or its name.")
    return tuple(str(s) if isinstance(s, str) else checks.whole("A state", s) for s in listed)


def state_numbers(name: str, states: States, rule: Rule) -> tuple[int, ...] | None:
    """The numbers of some of the rule's states, or None if none were chosen."""
    if states is None:
        return None
    names, numbers = rule.state_names, set()
    for state in states:
        if isinstance(state, str) and names:
            numbers.add(names.index(state if state in names else choice("state", state, names)))
        elif isinstance(state, int) and state < rule.states:
            numbers.add(state)
        else:
            raise InputError(
                f"{name} is given the state {state!r}, but the states of {rule.describe()} are "
                f"the numbers 0 to {rule.states - 1}."
            )
    return tuple(sorted(numbers))


def is_among(state: StateArray, numbers: tuple[int, ...] | None) -> StateArray:
    """Which sites are in one of these states. None stands for all but state 0."""
    return state != 0 if numbers is None else reduce(or_, (state == number for number in numbers))


def check_has_distances(name: str, space: Space) -> None:
    if isinstance(space, WellMixed):
        raise InputError(
            f"{name} has no meaning in a well-mixed population, where every site is next to every "
            "other. Observe counts or agreement."
        )


def grid_axes(name: str, axis: str | None, grid: Grid) -> list[int]:
    """The number of the named axis. With no name, those of all that have more than one site."""
    long_enough = [dim for dim, side in zip(grid.dims, grid.shape, strict=True) if side > 1]
    if not long_enough:
        raise InputError(f"{name} needs a grid of more than one site.")
    if axis is not None and axis not in long_enough:
        raise InputError(
            f"{name} is along {axis}, but the grid extends only along {', '.join(long_enough)}."
        )
    return [grid.dims.index(dim) for dim in long_enough if axis in (None, dim)]


def checked_axis(axis: object, *others: str) -> str | None:
    return None if axis is None else choice("axis", axis, ["x", "y", "z", *others])
