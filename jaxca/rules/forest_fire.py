"""A forest that grows, is struck by lightning, and burns."""

import jax.numpy as jnp
from jax import Array

from jaxca import parameters
from jaxca.parameters import ParameterLike
from jaxca.rules.base import StochasticRule
from jaxca.rules.preset import Preset
from jaxca.spaces import Neighbors

EMPTY, TREE, FIRE = range(3)


class ForestFire(StochasticRule):
    """States 0, 1 and 2 are empty, a tree and a fire. A fire burns out.

    An empty site grows a tree with probability `growth`. A tree catches fire from any burning
    neighbour, and otherwise with probability `lightning`.
    """

    growth: Array
    lightning: Array
    state_names = ("empty", "tree", "fire")
    presets = (
        Preset("forest-fire", {"growth": 0.05, "lightning": 1e-4}, neighborhood="von-neumann"),
    )

    def __init__(self, growth: ParameterLike, lightning: ParameterLike = 0.0) -> None:
        self.growth = parameters.checked("growth", growth, 0, 1)
        self.lightning = parameters.checked("lightning", lightning, 0, 1)

    def probabilities(self, cell: Array, neighbors: Neighbors) -> list[tuple[Array, int]]:
        ignition = jnp.where(neighbors.count(FIRE) > 0, 1, self.lightning)
        return [
            ((cell == EMPTY) * self.growth, TREE),
            ((cell == TREE) * ignition, FIRE),
            (cell == FIRE, EMPTY),
        ]
