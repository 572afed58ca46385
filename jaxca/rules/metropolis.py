"""Metropolis dynamics of the Ising model."""

import jax.numpy as jnp
from jax import Array

from jaxca.rules import spins
from jaxca.rules.preset import Preset
from jaxca.spaces import Neighbors, Space


class Metropolis(spins.SpinFlipRule):
    """Flip with probability min(1, exp(-β ΔE)), where ΔE = 2 spin (Σ neighbours' spins + field).

    State 1 is spin up. `beta=math.inf` is zero temperature, where a spin flips unless that raises
    the energy. On a graph with weights each spin counts times the weight of its edge.
    """

    presets = (Preset("metropolis", {"beta": 0.44}, neighborhood="von-neumann"),)
    # Type checkers would otherwise take the constructor to be that of a dataclass.
    __init__ = spins.SpinFlipRule.__init__

    def probabilities(self, cell: Array, neighbors: Neighbors) -> list[Array]:
        local = spins.spin_sum(neighbors) + self.field
        cost = 2 * (2 * cell - 1) * spins.without_rounding(local, neighbors)

        def warm(beta: Array) -> list[Array]:
            exponent = -beta * jnp.where(cost > 0, cost, 0)
            return [jnp.maximum(jnp.exp(exponent), spins.LEAST_PROBABILITY), -jnp.expm1(exponent)]

        cold = [jnp.where(cost > 0, 0.0, 1.0), jnp.where(cost > 0, 1.0, 0.0)]
        flip, stay = spins.by_temperature(self.beta, cold, warm)
        return [jnp.where(cell == state, stay, flip) for state in (0, 1)]

    def check_fits(self, space: Space) -> None:
        spins.refuse_mirrors(space)
