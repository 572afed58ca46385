"""Heat-bath dynamics of the Potts model."""

from functools import reduce

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxca._support import checks
from jaxca.parameters import ParameterLike
from jaxca.rules import spins
from jaxca.rules.base import MAX_OUTCOMES
from jaxca.rules.preset import Preset
from jaxca.spaces import Neighbors, Space


class Potts(spins.SpinRule):
    """Take each state with a probability in proportion to exp(β × neighbours in that state).

    A link whose ends are equal has the energy -1, or minus its weight, so that the square lattice
    is critical at β = ln(1 + √states). `beta=math.inf` is zero temperature, where a site picks
    uniformly among the states that are commonest around it.
    """

    beta: Array | np.ndarray
    states: int = eqx.field(static=True, default=3)
    link_energies = (-1, 0)
    uses_weights = True
    headline = "magnetization"
    presets = (Preset("potts", {"beta": 1.0}, neighborhood="von-neumann", initial="uniform"),)

    def __init__(self, beta: ParameterLike, states: int = 3) -> None:
        self.beta = spins.checked_beta(beta)
        self.states = checks.whole("states", states, 2, MAX_OUTCOMES)

    def probabilities(self, cell: Array, neighbors: Neighbors) -> list[Array]:
        support = [neighbors.weighted_count(state) for state in range(self.states)]
        most = reduce(jnp.maximum, support)
        costs = [spins.without_rounding(most - own, neighbors) for own in support]

        def warm(beta: Array) -> list[Array]:
            return [jnp.maximum(jnp.exp(-beta * cost), spins.LEAST_PROBABILITY) for cost in costs]

        cold = [jnp.where(cost == 0, 1.0, 0.0) for cost in costs]
        weights = spins.by_temperature(self.beta, cold, warm)
        total = reduce(jnp.add, weights)
        return [weight / total for weight in weights]

    def site_energy(self, cell: Array, neighbors: Neighbors) -> Array:
        return -neighbors.weighted_count(cell) / 2

    def check_fits(self, space: Space) -> None:
        spins.refuse_mirrors(space)
