"""The spatial prisoner's dilemma with noisy imitation."""

import jax
import jax.numpy as jnp
from jax import Array

from jaxca import parameters
from jaxca.parameters import ParameterLike
from jaxca.rules.base import StochasticRule
from jaxca.rules.preset import Preset
from jaxca.spaces import Neighbors


class Fermi(StochasticRule):
    """Copy a neighbour picked uniformly, with probability 1 / (1 + exp(-β(its score - one's own))).

    The game is that of `NowakMay`, but here the outcome is smooth in `b`.
    """

    b: Array
    beta: Array
    reach = 2
    state_names = ("defector", "cooperator")
    presets = (Preset("fermi", {"b": 1.4}),)

    def __init__(self, b: ParameterLike, beta: ParameterLike = 1.0) -> None:
        self.b = parameters.checked("b", b, 0)
        self.beta = parameters.checked("beta", beta, 0)

    def probabilities(self, cell: Array, neighbors: Neighbors) -> list[tuple[Array, Array]]:
        def score(player: Array, around: Neighbors) -> Array:
            return (around.sum() + player) * jnp.where(player == 1, 1, self.b)

        own = score(cell, neighbors)

        def include(total: Array, player: Array, around: Neighbors) -> Array:
            copied = jax.nn.sigmoid(self.beta * (score(player, around) - own))
            # However unlikely, copying stays possible.
            return total + (player != cell) * jnp.maximum(copied, 1e-30)

        switch = neighbors.fold(include, 0 * own) / jnp.maximum(neighbors.degree, 1)
        return [(switch, 1 - cell)]
