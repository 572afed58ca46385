"""The voter model."""

import equinox as eqx
import jax.numpy as jnp
from jax import Array

from jaxca._support import checks
from jaxca.rules.base import MAX_OUTCOMES, StochasticRule, check_not_signed
from jaxca.rules.preset import Preset
from jaxca.spaces import Neighbors, Space


class Voter(StochasticRule):
    """Copy a neighbour picked uniformly, or by weight. A site with none keeps its state."""

    states: int = eqx.field(static=True, default=2)
    uses_weights = True
    presets = (
        Preset("voter", neighborhood="von-neumann", initial="uniform"),
        Preset("two-agents", size=2, boundary="open", initial=[0, 1]),
    )

    def __init__(self, states: int = 2) -> None:
        self.states = checks.whole("states", states, 2, MAX_OUTCOMES)

    def probabilities(self, cell: Array, neighbors: Neighbors) -> list[Array]:
        total = neighbors.strength
        divisor = jnp.where(total > 0, total, 1)
        return [
            jnp.where(total > 0, neighbors.weighted_count(state) / divisor, cell == state)
            for state in range(self.states)
        ]

    def check_fits(self, space: Space) -> None:
        check_not_signed(self, space)
