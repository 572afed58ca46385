"""Heat-bath dynamics of the Potts model."""

from functools import reduce

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxca._support import checks
from jaxca.parameters import ParameterLike
from jaxca.rules import spins
from jaxca.rules.base import MAX_OUTCOMES, MAX_STATES, Weights, check_not_signed
from jaxca.rules.generator import Generator
from jaxca.rules.preset import Preset
from jaxca.spaces import Neighbors, Space
from jaxca.spaces.base import weighted_choice, weighted_total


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
    draws_only_changes = True
    smooth_alternative = f"at most {MAX_OUTCOMES} states"
    headline = "magnetization"
    presets = (Preset("potts", {"beta": 1.0}, neighborhood="von-neumann", initial="uniform"),)

    def __init__(self, beta: ParameterLike, states: int = 3) -> None:
        self.beta = spins.checked_beta(beta)
        self.states = checks.whole("states", states, 2, MAX_STATES)

    @property
    def uses_rng(self) -> bool:
        """With too many states to give a probability for each, the rule draws the new one."""
        return self.states > MAX_OUTCOMES

    def probabilities(
        self, cell: Array, neighbors: Neighbors, rng: Generator | None = None
    ) -> Weights:
        if rng is not None:
            return self._drawn(cell, neighbors, rng)
        support = [neighbors.weighted_count(state) for state in range(self.states)]
        most = reduce(jnp.maximum, support)
        weights = self._boltzmann_factors([most - own for own in support], neighbors)
        total = reduce(jnp.add, weights)
        return [weight / total for weight in weights]

    def _drawn(self, cell: Array, neighbors: Neighbors, rng: Generator) -> Weights:
        """Every other state has the factor of an absent one, and those of neighbours have more."""
        most = neighbors.fold(
            lambda most, other, _: jnp.maximum(most, neighbors.weighted_count(other)),
            jnp.zeros_like(neighbors.strength),
        )
        own, absent = self._boltzmann_factors(
            [most - neighbors.weighted_count(cell), most], neighbors
        )

        def excess(other: Array, _: Array) -> Array:
            """A neighbour's share of what its state has above an absent one."""
            (factor,) = self._boltzmann_factors([most - neighbors.weighted_count(other)], neighbors)
            return (other != cell) * (factor - absent) / jnp.maximum(neighbors.count(other), 1)

        copying, uniform = weighted_total(neighbors, excess), absent * float(self.states - 1)
        copied = weighted_choice(neighbors, excess, rng.words()[0], cell)
        any_other = rng.integers(self.states - 1)
        total = own + copying + uniform
        return [(copying / total, copied), (uniform / total, any_other + (any_other >= cell))]

    def _boltzmann_factors(self, shortfalls: list[Array], neighbors: Neighbors) -> list[Array]:
        """Of states that have so much less support than the best."""
        costs = [spins.without_rounding(shortfall, neighbors) for shortfall in shortfalls]

        def warm(beta: Array) -> list[Array]:
            return [jnp.maximum(jnp.exp(-beta * cost), spins.LEAST_PROBABILITY) for cost in costs]

        cold = [jnp.where(cost == 0, 1.0, 0.0) for cost in costs]
        return spins.by_temperature(self.beta, cold, warm)

    def site_energy(self, cell: Array, neighbors: Neighbors) -> Array:
        return -neighbors.weighted_count(cell) / 2

    def check_fits(self, space: Space) -> None:
        spins.refuse_mirrors(space)
        if self.uses_rng:
            check_not_signed(self, space)
