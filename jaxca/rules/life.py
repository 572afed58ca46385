"""Life-like rules."""

import re
from functools import reduce

import equinox as eqx
import jax.numpy as jnp
from jax import Array

from jaxca.errors import InputError
from jaxca.rules.base import DeterministicRule
from jaxca.rules.preset import Preset
from jaxca.spaces import Neighbors, Space

#: Counts of live neighbours, as inclusive ranges.
Counts = tuple[tuple[int, int], ...]

#: What a letter after a rule stands for.
NEIGHBORHOODS = {"v": "von-neumann", "h": "hexagonal"}
_FORM = (
    "Write the neighbour counts for birth and survival as in 'B3/S23', or for counts above 8 as "
    "in 'B34-45/S9,33-57'."
)


class Life(DeterministicRule):
    """A dead cell is born, and a live one survives, at the listed counts of live neighbours.

    In "B36/S23" each digit is a count; "b36s23", "S23/B36" and "23/36" are the same. If the text
    has a comma or a dash anywhere, both lists hold whole numbers and ranges, as in
    "B34-45/S9,33-57". A final V or H insists on a von Neumann or a hexagonal grid.
    """

    birth: Counts = eqx.field(static=True)
    survival: Counts = eqx.field(static=True)
    neighborhood: str | None = eqx.field(static=True)
    state_names = ("dead", "alive")
    presets = (Preset("life"),)

    def __init__(self, text: str = "B3/S23") -> None:
        compact = "".join(str(text).lower().split())
        self.neighborhood = NEIGHBORHOODS.get(compact[-1:])
        parts = birth_and_survival(compact[:-1] if self.neighborhood else text)
        if not all(re.fullmatch("[0-9,-]*", part) for part in parts):
            raise InputError(
                f"Cannot read the rule {text!r}. {_FORM} rules.parse reads other kinds."
            )
        listed = "," in compact or "-" in compact
        self.birth, self.survival = (_counts(part, listed, text) for part in parts)

    def update(self, cell: Array, neighbors: Neighbors) -> Array:
        return self.lives(cell, neighbors.sum())

    def lives(self, cell: Array, alive: Array) -> Array:
        def among(counts: Counts) -> Array:
            tests = ((alive >= low) & (alive <= high) for low, high in counts)
            return reduce(jnp.logical_or, tests, jnp.asarray(False))

        return jnp.where(cell == 1, among(self.survival), among(self.birth))

    def check_fits(self, space: Space) -> None:
        if self.neighborhood and getattr(space, "neighborhood", None) != (self.neighborhood, 1):
            raise InputError(
                f"{self.describe()} needs a {self.neighborhood} grid of radius 1, not the "
                f"{space.describe()}."
            )
        needed = max((high for _, high in self.birth + self.survival), default=0)
        if needed > space.max_degree:
            raise InputError(
                f"{self.describe()} counts {needed} live neighbours, but a site of the "
                f"{space.describe()} has at most {space.max_degree}."
            )

    def describe(self) -> str:
        return f"Life({self.text})"

    @property
    def text(self) -> str:
        both = (self.birth, self.survival)
        if all(high <= 8 for counts in both for _, high in counts):
            parts = [
                "".join(str(n) for low, high in counts for n in range(low, high + 1))
                for counts in both
            ]
        else:
            parts = [",".join(f"{low}-{high}" for low, high in counts) for counts in both]
        return f"B{parts[0]}/S{parts[1]}{(self.neighborhood or '')[:1].upper()}"


def birth_and_survival(text: str) -> tuple[str, str]:
    """The two halves of a rule. Without their letters, survival comes first."""
    compact = "".join(str(text).lower().split())
    part = r"([^bs/_]*)"
    for form, order in (
        (f"b{part}(?:[/_]?s|[/_]|$){part}", (1, 2)),
        (f"s{part}(?:[/_]?b|[/_]|$){part}", (2, 1)),
        (f"{part}[/_]b?{part}", (2, 1)),
    ):
        if match := re.fullmatch(form, compact):
            return match[order[0]], match[order[1]]
    raise InputError(f"Cannot read the rule {text!r}. {_FORM}")


def _counts(part: str, listed: bool, text: str) -> Counts:
    items = [item for item in part.split(",") if item] if listed else list(part)
    ranges: list[tuple[int, int]] = []
    for item in items:
        match = re.fullmatch(r"(\d{1,9})(?:-(\d{1,9}))?" if listed else "([0-8])()", item)
        if not match or int(match[1]) > int(match[2] or match[1]) or items.count(item) > 1:
            raise InputError(f"The rule {text!r} has a bad or repeated count {item!r}. {_FORM}")
        ranges.append((int(match[1]), int(match[2] or match[1])))
    merged: list[tuple[int, int]] = []
    for low, high in sorted(ranges):
        if merged and low <= merged[-1][1] + 1:
            low, high = merged[-1][0], max(high, merged.pop()[1])
        merged.append((low, high))
    return tuple(merged)
