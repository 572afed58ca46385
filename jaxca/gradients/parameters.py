"""The numbers in a model and a schedule that can be differentiated, by name."""

import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Literal, NamedTuple

import equinox as eqx
import jax
import numpy as np
from jax.tree_util import keystr

from jaxca.errors import choice
from jaxca.model import Model
from jaxca.parameters import Varying
from jaxca.schedules import Schedule
from jaxca.schedules.intensities import Intensity
from jaxca.spaces import Space

#: Under `jax.jit` a seed may be traced.
Seed = int | jax.Array


class Setup(NamedTuple):
    model: Model
    schedule: Schedule

    def params(self) -> dict[str, "Parameter"]:
        """Every number in it, in the order of its leaves."""
        return parameters_of(self, keystr, self.schedule, self.model.rule.stage_names)

    def named(self, names: Iterable[str]) -> dict[str, "Parameter"]:
        known = {
            name: parameter
            for name, parameter in self.params().items()
            if parameter.kind != "other"
        }
        return {name: known[name] for name in (choice("parameter", n, known) for n in names)}

    def with_parts(self, names: Iterable[str]) -> list[str]:
        """The names, with those of a pytree's real arrays in place of its own."""
        reals = [
            name
            for name, parameter in self.params().items()
            if np.issubdtype(np.result_type(self.value(parameter)), np.floating)
        ]
        return [
            part
            for name in names
            for part in [own for own in reals if own.startswith((f"{name}.", f"{name}["))] or [name]
        ]

    def value(self, parameter: "Parameter") -> Any:
        return jax.tree.leaves(self)[parameter.place]

    def labels(self, parameter: "Parameter") -> list[str]:
        return parameter.labels(np.shape(self.value(parameter)), self.model.space)

    def with_values(self, values: Mapping["Parameter", object]) -> "Setup":
        """Unchecked, since the values may be traced."""
        leaves, structure = jax.tree.flatten(self)
        for parameter, value in values.items():
            leaves[parameter.place] = value
        return jax.tree.unflatten(structure, leaves)


class Parameter(NamedTuple):
    name: str
    #: "field" is the start of a real field, and "other" is what has no gradient.
    kind: Literal["rule", "per-site", "start", "field", "schedule", "other"]
    #: Its place among the leaves of a Setup, and its path in the rule as a site sees that.
    place: int
    path: str = ""
    #: For a number of the schedule, how it sets the probability of who is picked.
    intensity: Intensity | None = None

    def labels(self, shape: tuple[int, ...], space: Space) -> list[str]:
        """A name for each of its numbers. On a graph, a node's number goes by its label."""
        if shape == (space.size,) == space.shape and self.kind in ("per-site", "field", "schedule"):
            return [f"{self.name}[{space.site_name(site)}]" for site in range(space.size)]
        return [f"{self.name}{list(index) or ''}" for index in np.ndindex(shape)]


def parameters_of(
    setup: Setup, path_of: Callable[[Any], str], schedule: Schedule, stages: tuple[str, ...]
) -> dict[str, Parameter]:
    """`path_of` writes out where a leaf lies, as in ".model.rule.beta"."""
    found: dict[str, Parameter] = {}
    parts = jax.tree.leaves_with_path(setup, lambda part: isinstance(part, Varying))
    varying = {path_of(path) for path, part in parts if isinstance(part, Varying)}
    for place, (path, leaf) in enumerate(jax.tree.leaves_with_path(setup)):
        if eqx.is_array_like(leaf):
            parameter = _parameter(place, path_of(path), schedule, varying, stages)
            if parameter.name in found:
                found[f"{parameter.kind}_{parameter.name}"] = parameter
            else:
                found[parameter.name] = parameter
    return found


def _parameter(
    place: int, path: str, schedule: Schedule, varying: set[str], stages: tuple[str, ...]
) -> Parameter:
    """`varying` has the paths of the per-site parameters and the series."""
    owner, _, last = path.rpartition(".")
    is_varying = owner in varying
    in_rule = (owner if is_varying else path).removeprefix(".model.rule")
    if path.startswith(".model.rule") and not in_rule.endswith(".stated_bound"):
        name, stage = in_rule, ""
        if stages and (match := re.match(r"\.rules\[(\d+)\]", in_rule)):
            name, stage = in_rule[match.end() :], f"{stages[int(match[1])]}_"
        name = stage + re.sub(r"^parameters\['(\w+)'\]", r"\1", name.removeprefix("."))
        if not is_varying or last == "values":
            return Parameter(name, "per-site" if is_varying else "rule", place, in_rule)
    if re.fullmatch(r"\.model\.initial(\.starts\['state'\])?\.p", path):
        return Parameter("initial_density", "start", place)
    if match := re.fullmatch(r"\.model\.initial\.starts\['(?!state')(\w+)'\]\.cells", path):
        return Parameter(f"initial_{match[1]}", "field", place, match[1])
    if intensity := schedule.differentiable().get(path.removeprefix(".schedule.")):
        return Parameter(intensity.name, "schedule", place, intensity=intensity)
    return Parameter(path.lstrip("."), "other", place)
