"""The Ising model with its magnetization conserved."""

import jax
import jax.numpy as jnp
from jax import Array

from jaxca import moves, parameters
from jaxca.errors import InputError
from jaxca.parameters import ParameterLike
from jaxca.rules.base import StochasticRule
from jaxca.rules.preset import Preset
from jaxca.spaces import Grid, Neighbors, Space


class Kawasaki(StochasticRule):
    """Swap spins with a neighbour picked uniformly, with probability 1 / (1 + exp(β ΔE))."""

    beta: Array
    reach = 2
    headline = "correlation"
    state_names = ("down", "up")
    presets = (Preset("kawasaki", {"beta": 0.6}, size=(32, 32), neighborhood="von-neumann"),)

    def __init__(self, beta: ParameterLike) -> None:
        self.beta = parameters.checked("beta", beta, 0)

    def probabilities(self, cell: Array, neighbors: Neighbors) -> list[tuple[int, moves.Move]]:
        def alignment(spin: Array, around: Neighbors) -> Array:
            return (2 * spin - 1) * (2 * around.sum() - around.degree)

        def acceptance(other: Array, around: Neighbors) -> Array:
            # Each alignment counts the bond between the two, which a swap leaves as it is.
            energy = 2 * (alignment(cell, neighbors) + alignment(other, around) + 2)
            return jnp.maximum(jax.nn.sigmoid(-self.beta * energy), 1e-30)

        return [(1, moves.swap(chance=acceptance))]

    def check_fits(self, space: Space) -> None:
        if isinstance(space, Grid) and space.boundary == "reflect":
            raise InputError("At a mirror a spin would be its own neighbour. Use boundary='open'.")
