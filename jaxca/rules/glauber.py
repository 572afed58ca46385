"""Heat-bath dynamics of the Ising model."""

import jax
import jax.numpy as jnp
from jax import Array

from jaxca.rules import spins
from jaxca.rules.preset import Preset
from jaxca.spaces import Neighbors


class Glauber(spins.SpinFlipRule):
    """State 1 is spin up, taken with probability 1 / (1 + exp(-2β(Σ neighbours' spins + field))).

    `beta=math.inf` is zero temperature, where a tie is decided by a fair coin. On a graph with
    weights each spin counts times the weight of its edge, which may be negative.
    """

    presets = (Preset("glauber", {"beta": 0.44}, neighborhood="von-neumann"),)
    # Type checkers would otherwise take the constructor to be that of a dataclass.
    __init__ = spins.SpinFlipRule.__init__

    def probabilities(self, cell: Array, neighbors: Neighbors) -> list[Array]:
        local = spins.spin_sum(neighbors) + self.field
        decisive = spins.without_rounding(local, neighbors)

        def warm(beta: Array) -> list[Array]:
            energy_gap = 2.0 * beta * local
            chances = [jax.nn.sigmoid(sign * energy_gap) for sign in (-1, 1)]
            return [jnp.maximum(chance, spins.LEAST_PROBABILITY) for chance in chances]

        cold = [(1 + jnp.sign(sign * decisive)) / 2 for sign in (-1, 1)]
        return spins.by_temperature(self.beta, cold, warm)
