"""A forest that grows, is struck by lightning, and burns."""

from typing import Any

import jax.numpy as jnp
from jax import Array

from jaxca import parameters
from jaxca.rules.base import StochasticRule
from jaxca.spaces import Neighbors

EMPTY, TREE, FIRE = range(3)


class ForestFire(StochasticRule):
    """States 0, 1 and 2 are empty, a tree and a fire. A fire burns out.

    An empty site grows a tree with probability `growth`. A tree catches fire from any burning
    neighbour, and otherwise with probability `lightning`.
    """

    growth: Any
    lightning: Any
    states = 3

    def __init__(self, growth: Any, lightning: Any = 0.0) -> None:
        self.growth = parameters.checked("growth", growth, 0, 1)
        self.lightning = parameters.checked("lightning", lightning, 0, 1)

    def probabilities(self, cell: Array, neighbors: Neighbors) -> list[tuple[Array, int]]:
        ignition = jnp.where(neighbors.count(FIRE) > 0, 1, self.lightning)
        return [
            ((cell == EMPTY) * self.growth, TREE),
            ((cell == TREE) * ignition, FIRE),
            (cell == FIRE, EMPTY),
        ]
