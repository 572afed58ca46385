"""The voter model."""

import equinox as eqx
import jax.numpy as jnp
from jax import Array

from jaxca._support import checks
from jaxca.rules.base import MAX_OUTCOMES, MAX_STATES, StochasticRule, Weights, check_not_signed
from jaxca.rules.generator import Generator
from jaxca.rules.preset import Preset
from jaxca.spaces import Neighbors, Space
from jaxca.spaces.base import weighted_choice, weighted_total


class Voter(StochasticRule):
    """Copy a neighbour picked uniformly, or by weight. A site with none keeps its state."""

    states: int = eqx.field(static=True, default=2)
    uses_weights = True
    draws_only_changes = True
    presets = (
        Preset("voter", neighborhood="von-neumann", initial="uniform"),
        Preset("two-agents", size=2, boundary="open", initial=[0, 1]),
    )

    def __init__(self, states: int = 2) -> None:
        self.states = checks.whole("states", states, 2, MAX_STATES)

    @property
    def uses_rng(self) -> bool:
        """With too many states to give a probability for each, the rule draws the new one."""
        return self.states > MAX_OUTCOMES

    def probabilities(
        self, cell: Array, neighbors: Neighbors, rng: Generator | None = None
    ) -> Weights:
        total = neighbors.strength
        divisor = jnp.where(total > 0, total, 1)
        if rng is not None:

            def dissent(other: Array, weight: Array) -> Array:
                return weight * (other != cell)

            copied = weighted_choice(neighbors, dissent, rng.words()[0], cell)
            return [(weighted_total(neighbors, dissent) / divisor, copied)]
        return [
            jnp.where(total > 0, neighbors.weighted_count(state) / divisor, cell == state)
            for state in range(self.states)
        ]

    def check_fits(self, space: Space) -> None:
        check_not_signed(self, space)
