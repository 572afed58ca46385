"""Threshold contagion, or bootstrap percolation."""

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxca import parameters
from jaxca._support import checks
from jaxca.errors import InputError
from jaxca.parameters import ParameterLike
from jaxca.rules.base import DeterministicRule, check_not_signed
from jaxca.rules.preset import Preset
from jaxca.spaces import Neighbors, Space
from jaxca.spaces.base import WEIGHT_ROUNDING, weighted_total


class Threshold(DeterministicRule):
    """Turn to 1 for good once at least `count` neighbours, or a `fraction` of them, are 1.

    On a graph with weights each neighbour counts as much as its weight, and `count` is any number.
    """

    count: Array | None
    fraction: Array | None
    uses_weights = True
    state_names = ("inactive", "active")
    presets = (
        Preset(
            "threshold",
            {"count": 2},
            neighborhood="von-neumann",
            initial="bernoulli:0.05",
            alternatives=("count", "fraction"),
        ),
    )

    def __init__(
        self, count: ParameterLike | None = None, *, fraction: ParameterLike | None = None
    ) -> None:
        if (count is None) == (fraction is None):
            raise InputError("Threshold takes either a count or a fraction of neighbours.")
        self.count = None if count is None else parameters.checked("count", count, 0)
        self.fraction = None if fraction is None else parameters.checked("fraction", fraction, 0, 1)

    def update(self, cell: Array, neighbors: Neighbors) -> Array:
        # The margins let 3 of 10 meet 0.3, and 10.2 - 10 meet 0.2, whichever way float32 rounds.
        if neighbors.weighted:
            active = weighted_total(
                neighbors, lambda state, weight: state * (weight + WEIGHT_ROUNDING * abs(weight))
            )
        else:
            active = neighbors.sum()
        if self.count is not None:
            return (cell == 1) | (active >= self.count)
        assert self.fraction is not None
        total = neighbors.strength
        needed = self.fraction * (1 - 2**-22) * jnp.where(total > 0, total, 1)
        return (cell == 1) | (active >= needed)

    def check_fits(self, space: Space) -> None:
        if self.count is None:
            check_not_signed(self, space)
        if self.count is None or checks.is_traced((self.count, space)):
            return
        if not space.weighted:
            checks.integers("count", getattr(self.count, "values", self.count))
        if not isinstance(self.count, np.ndarray) or getattr(space, "signed", False):
            return
        if self.count > space.max_strength * (1 + WEIGHT_ROUNDING):
            raise InputError(
                f"{self.describe()} can never be met: a site of the {space.describe()} has at "
                f"most {checks.show(space.max_strength)} neighbours"
                f"{', counted by weight' if space.weighted else ''}."
            )
