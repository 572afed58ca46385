"""Several rules that take turns within each time unit."""

from collections.abc import Mapping
from typing import Any, Self

import equinox as eqx

from jaxca.errors import InputError, unknown
from jaxca.rules.base import Rule
from jaxca.rules.fields import Default, Field, stored_defaults
from jaxca.spaces import Space


class Stages(Rule):
    """Rules that run one after another in each time unit, as the lines of a NetLogo `go` do.

    Give them in their order, as `Stages(move, eat)` or with names as `Stages(move=walk, eat=eat)`.
    Each runs for one time unit of its schedule, from the state that the one before it left. All
    must have the same states and fields.

    A parameter goes by `STAGE_NAME`, or by its own name to change it in every stage that has it.
    """

    rules: tuple[Rule, ...]
    stage_names: tuple[str, ...] = eqx.field(static=True)

    def __init__(self, *rules: Rule, **named: Rule) -> None:
        if rules and named:
            raise InputError("Give a name to every stage or to none, so that their order is plain.")
        self.rules = rules or tuple(named.values())
        if not self.rules:
            raise InputError("Stages needs at least one rule, as in Stages(move, eat).")
        for rule in self.rules:
            if not isinstance(rule, Rule) or isinstance(rule, Stages):
                raise InputError(
                    f"Each stage is one rule, not {type(rule).__name__}. Write "
                    "Stages(move, eat), with @jaxca.local_rule on each function. Their schedules "
                    "go in schedules.Staged."
                )
        self.stage_names = tuple(named) or _default_names(self.rules)
        for name, rule in zip(self.stage_names[1:], self.rules[1:], strict=True):
            self._check_same_cells(name, rule)
        each = [
            (stage, key) for stage, rule in self.stages.items() for key in rule.parameter_values()
        ]
        keys = [f"{stage}_{key}" for stage, key in each] + list({key for _, key in each})
        if twice := [key for key in keys if keys.count(key) > 1]:
            raise InputError(f"{twice[0]} would name two parameters. Rename a stage.")

    def _check_same_cells(self, name: str, rule: Rule) -> None:
        first, pair = self.rules[0], f"The stages {self.stage_names[0]} and {name}"
        if rule.states != first.states:
            raise InputError(f"{pair} have {first.states} and {rule.states} states.")
        if rule.state_names not in ((), self.state_names):
            raise InputError(f"{pair} have different names for their states.")
        defaults = (stored_defaults(own.fields) for own in (first, rule))
        if not eqx.tree_equal(*(list(found.items()) for found in defaults)):
            raise InputError(
                f"{pair} have the fields {dict(first.fields)} and {dict(rule.fields)}. They work "
                "on the same cells, so give every stage the same fields=, in the same order."
            )

    @property
    def states(self) -> int:
        return self.rules[0].states

    @property
    def state_names(self) -> tuple[str, ...]:
        return next((rule.state_names for rule in self.rules if rule.state_names), ())

    @property
    def fields(self) -> Mapping[str, Default | Field]:
        return self.rules[0].fields

    @property
    def reach(self) -> int:
        """How far a change can travel in a time unit, if every stage is synchronous."""
        return sum(rule.reach for rule in self.rules)

    @property
    def stages(self) -> dict[str, Rule]:
        return dict(zip(self.stage_names, self.rules, strict=True))

    @property
    def uses_rng(self) -> bool:
        return any(rule.uses_rng for rule in self.rules)

    @property
    def built_in(self) -> bool:
        return False

    def check_fits(self, space: Space) -> None:
        for rule in self.rules:
            rule.check_fits(space)

    def parameter_values(self) -> dict[str, Any]:
        each = {name: rule.parameter_values() for name, rule in self.stages.items()}
        values = {f"{stage}_{key}": v for stage, own in each.items() for key, v in own.items()}
        return {key: value for own in each.values() for key, value in own.items()} | values

    def with_parameters(self, **values: object) -> Self:
        known = self.parameter_values()
        if stray := values.keys() - known.keys():
            raise unknown("parameter of the stages", min(stray), known)
        changed = {}
        for stage, rule in self.stages.items():
            keys = rule.parameter_values()
            own = {key: values[key] for key in keys if key in values}
            own |= {key: values[f"{stage}_{key}"] for key in keys if f"{stage}_{key}" in values}
            changed[stage] = rule.with_parameters(**own) if own else rule
        return type(self)(**changed)

    def describe(self) -> str:
        parts = (f"{name}={rule.describe()}" for name, rule in self.stages.items())
        return f"Stages({', '.join(parts)})"


def _default_names(rules: tuple[Rule, ...]) -> tuple[str, ...]:
    """Those of the functions or the classes, numbered where they repeat."""
    names = [rule.describe().partition("(")[0].lower() for rule in rules]
    names = [name if name.isidentifier() else "stage" for name in names]
    return tuple(
        name if names.count(name) == 1 else f"{name}{names[: place + 1].count(name)}"
        for place, name in enumerate(names)
    )
