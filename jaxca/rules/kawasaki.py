"""The Ising model with its magnetization conserved."""

import jax
import jax.numpy as jnp
from jax import Array

from jaxca import moves, parameters
from jaxca.parameters import ParameterLike
from jaxca.rules.preset import Preset
from jaxca.rules.spins import LEAST_PROBABILITY, IsingRule, refuse_mirrors
from jaxca.spaces import Neighbors, Space


class Kawasaki(IsingRule):
    """Swap spins with a neighbour picked uniformly, with probability 1 / (1 + exp(β ΔE))."""

    beta: Array
    reach = 2
    headline = "correlation"
    presets = (Preset("kawasaki", {"beta": 0.6}, size=(32, 32), neighborhood="von-neumann"),)

    def __init__(self, beta: ParameterLike) -> None:
        self.beta = parameters.checked("beta", beta, 0)

    def probabilities(self, cell: Array, neighbors: Neighbors) -> list[tuple[int, moves.Move]]:
        def alignment(spin: Array, around: Neighbors) -> Array:
            return (2 * spin - 1) * (2 * around.sum() - around.degree)

        def acceptance(other: Array, around: Neighbors) -> Array:
            # Each alignment counts the bond between the two, which a swap leaves as it is.
            energy = 2 * (alignment(cell, neighbors) + alignment(other, around) + 2)
            return jnp.maximum(jax.nn.sigmoid(-self.beta * energy), LEAST_PROBABILITY)

        return [(1, moves.swap(chance=acceptance))]

    def check_fits(self, space: Space) -> None:
        refuse_mirrors(space)
