"""Wolfram's 256 elementary rules."""

from typing import cast

import numpy as np
from jax import Array

from jaxca._support import checks
from jaxca.errors import InputError
from jaxca.rules.base import DeterministicRule
from jaxca.rules.preset import Preset
from jaxca.spaces import Neighbors, Space, grid_of


class Elementary(DeterministicRule):
    """The next state is bit 4·left + 2·cell + right of `number`. An open edge reads as 0."""

    number: Array | np.ndarray
    presets = (Preset("elementary", {"number": 110}, size=256),)

    def __init__(self, number: int) -> None:
        if checks.is_traced(number):
            self.number = cast(Array, number)
        else:
            self.number = np.array(checks.whole("An elementary rule's number", number, 0, 255))

    def update(self, cell: Array, neighbors: Neighbors) -> Array:
        return (self.number >> (4 * neighbors.at(-1) + 2 * cell + neighbors.at(1))) & 1

    def check_fits(self, space: Space) -> None:
        if (grid := grid_of(space)) is None or set(grid.offsets) != {(-1,), (1,)}:
            raise InputError(
                "An elementary rule needs a one-dimensional grid of radius 1, not the "
                f"{space.describe()}."
            )
