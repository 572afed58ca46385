"""The numbers in a model and a schedule that can be differentiated, by name."""

import re
from collections.abc import Iterable, Mapping
from typing import Any, Literal, NamedTuple

import equinox as eqx
import jax
import numpy as np

from jaxca.errors import choice
from jaxca.model import Model
from jaxca.schedules import Schedule
from jaxca.spaces import Space

_OF_SCHEDULE = {".alpha": "alpha", ".rates": "rate", ".weights": "weights"}


class Setup(NamedTuple):
    model: Model
    schedule: Schedule

    def knobs(self) -> dict[str, "Knob"]:
        """Every number in it, in the order of its leaves."""
        found: dict[str, Knob] = {}
        for place, (path, leaf) in enumerate(jax.tree.leaves_with_path(self)):
            if eqx.is_array_like(leaf):
                knob = _knob(place, jax.tree_util.keystr(path))
                found[knob.name if knob.name not in found else f"{knob.kind}_{knob.name}"] = knob
        return found

    def named(self, names: Iterable[str]) -> dict[str, "Knob"]:
        known = {name: knob for name, knob in self.knobs().items() if knob.kind != "other"}
        return {name: known[name] for name in (choice("parameter", n, known) for n in names)}

    def value(self, knob: "Knob") -> Any:
        return jax.tree.leaves(self)[knob.place]

    def with_values(self, values: Mapping["Knob", Any]) -> "Setup":
        """Unchecked, since the values may be traced."""
        leaves, structure = jax.tree.flatten(self)
        for knob, value in values.items():
            leaves[knob.place] = value
        return jax.tree.unflatten(structure, leaves)


class Knob(NamedTuple):
    name: str
    #: "field" is the start of a real field, and "other" is what has no gradient.
    kind: Literal["rule", "per-site", "start", "field", "schedule", "other"]
    #: Its place among the leaves of a Setup, and its path in the rule as a site sees that.
    place: int
    path: str = ""

    def labels(self, shape: tuple[int, ...], space: Space) -> list[str]:
        """A name for each of its numbers. On a graph, a node's number goes by its label."""
        if shape == (space.size,) == space.shape and self.kind in ("per-site", "field", "schedule"):
            return [f"{self.name}[{space.site_name(site)}]" for site in range(space.size)]
        return [f"{self.name}{list(index) or ''}" for index in np.ndindex(shape)]


def _knob(place: int, path: str) -> Knob:
    if match := re.fullmatch(r"\.model\.rule(\.parameters\['(\w+)'\]|\.(\w+))(\.values)?", path):
        name = match[2] or match[3]
        if name != "stated_bound":
            return Knob(name, "per-site" if match[4] else "rule", place, match[1])
    elif path.startswith(".model.rule") and not path.endswith(".times"):
        return Knob(path.removeprefix(".model.rule."), "rule", place, path[len(".model.rule") :])
    if re.fullmatch(r"\.model\.initial(\.starts\['state'\])?\.p", path):
        return Knob("initial_density", "start", place)
    if match := re.fullmatch(r"\.model\.initial\.starts\['(?!state')(\w+)'\]\.cells", path):
        return Knob(f"initial_{match[1]}", "field", place, match[1])
    if path.removeprefix(".schedule") in _OF_SCHEDULE:
        return Knob(_OF_SCHEDULE[path.removeprefix(".schedule")], "schedule", place)
    return Knob(path.lstrip("."), "other", place)
