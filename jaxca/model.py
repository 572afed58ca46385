"""A model: everything about a run but its schedule."""

from collections.abc import Mapping

import equinox as eqx
import numpy as np

from jaxca import cells, parameters
from jaxca import initial as starts
from jaxca._support.cell_leaves import CellLeaf
from jaxca.errors import InputError
from jaxca.rules import Rule
from jaxca.rules.fields import stored_defaults
from jaxca.rules.stages import Stages
from jaxca.spaces import Graph, Grid, MaskedGrid, Space
from jaxca.spaces.labels import replaced


class Model(eqx.Module):
    """A rule, a space and a start: an `Initial`, an array, or `function(key, shape)`.

    On a graph the start may give each node's state by label, as a mapping, a pandas Series or a
    DataArray. For a rule with fields it may be a mapping from "state" and fields' names to starts.
    `name` is what reports call it.
    """

    rule: Rule
    space: Space
    initial: starts.Initial
    name: str | None = eqx.field(static=True)

    def __init__(self, rule: Rule, space: Space, initial: object, name: str | None = None) -> None:
        if not isinstance(name, str | None):
            raise InputError(f"A model's name is text, not {name!r}.")
        self.name = name
        if not isinstance(rule, Rule):
            raise InputError(
                f"A model's rule must be a Rule, not {type(rule).__name__}. Take one from "
                "jaxca.rules, or put @jaxca.local_rule(states=...) on a function."
            )
        if not isinstance(space, Space):
            raise InputError(
                "A model's space is a Grid or a Graph, a MaskedGrid or WellMixed, not "
                f"{type(space).__name__}."
            )
        for own in rule.rules if isinstance(rule, Stages) else [rule]:
            if space.weighted and own.built_in and not own.uses_weights:
                raise InputError(
                    f"{own.describe()} has no meaning for the weights of edges. Make the graph "
                    "without weights, or write a rule that reads them."
                )
        if isinstance(space, Graph) and hasattr(initial, "columns") and hasattr(initial, "items"):
            # A table of nodes has a column for the state and for each field.
            initial = dict(initial.items())
        blank = _blank(rule)
        if _is_by_label(initial, blank, space):
            initial = starts.Given(initial)
        per_site = parameters.find(rule, parameters.PerSite)
        if any(part.labels or isinstance(space, MaskedGrid) for part in per_site):
            rule = parameters.substitute(rule, parameters.PerSite, lambda part: part.on(space))
        self.rule = rule
        self.space = space
        start = starts.resolve(initial).with_state_numbers(rule.state_names)
        self.initial = start.for_cell(blank).on(space)
        rule.check_fits(space)
        for parameter in parameters.find(rule, parameters.PerSite):
            space.per_site("A per-site parameter", parameter.values)
        self.initial.check_fits(space, rule.states)
        if isinstance(space, Grid) and space.outside >= rule.states:
            raise InputError(
                f"The state outside the grid is {space.outside}, but the rule has 0 to "
                f"{rule.states - 1}."
            )
        if isinstance(space, Grid):
            space.check_outside(blank)

    @property
    def blank(self) -> cells.Cells:
        """A cell in state 0 with the default of each field, in the types that are stored."""
        return _blank(self.rule)

    @property
    def stages(self) -> tuple["Model", ...]:
        """A model for each stage, with the same space and start. With one rule, this model."""
        if not isinstance(self.rule, Stages):
            return (self,)
        return tuple(replaced(self, rule=rule) for rule in self.rule.rules)

    def descriptions(self) -> dict[str, str]:
        """The whole model in words, and each of its parts."""
        rule, space, start = (part.describe() for part in (self.rule, self.space, self.initial))
        article = "an" if space.startswith("undirected") else "a"
        return {
            "name": self.name or rule,
            "model": f"{rule} on {article} {space}, from {start}",
            "rule": rule,
            "space": space,
            "start": start,
            **self.space.remarks(),
        }


def _blank(rule: Rule) -> cells.Cells:
    state = np.zeros((), np.int8 if rule.states <= 128 else np.int32)
    return cells.make(state, stored_defaults(rule.fields))


def _is_by_label(start: object, blank: cells.Cells, space: Space) -> bool:
    """Whether a start maps the labels of nodes to states, and not the names of fields to starts."""
    if not isinstance(start, Mapping) or not isinstance(space, Graph):
        return False
    fields = {*cells.column_names(blank), *(CellLeaf.of(key).field for key in cells.by_name(blank))}
    return not start.keys() & fields or bool(np.any(space.labels.isin(start.keys() - fields)))
