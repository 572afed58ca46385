"""A model: everything about a run but its schedule."""

from typing import Any

import equinox as eqx

from jaxca import initial as starts
from jaxca.errors import InputError
from jaxca.rules import Rule
from jaxca.spaces import Grid, Space


class Model(eqx.Module):
    """A rule, a space and a start: an `Initial`, an array, or `function(key, shape)`."""

    rule: Rule
    space: Space
    initial: starts.Initial

    def __init__(self, rule: Rule, space: Space, initial: Any) -> None:
        if not isinstance(rule, Rule):
            raise InputError(
                f"A model's rule must be a Rule, not {type(rule).__name__}. Take one from "
                "jaxca.rules, or put @jaxca.local_rule(states=...) on a function."
            )
        if not isinstance(space, Space):
            raise InputError(f"A model's space is a Grid or a Graph, not {type(space).__name__}.")
        self.rule, self.space, self.initial = rule, space, starts.resolve(initial)
        rule.check_fits(space)
        self.initial.check_fits(space, rule.states)
        if isinstance(space, Grid) and space.outside >= rule.states:
            raise InputError(
                f"The state outside the grid is {space.outside}, but the rule has 0 to "
                f"{rule.states - 1}."
            )

    def describe(self) -> str:
        return (
            f"{self.rule.describe()} on a {self.space.describe()}, from {self.initial.describe()}"
        )
