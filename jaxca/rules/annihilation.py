"""The reaction A + A → 0 between particles that diffuse."""

import jax.numpy as jnp
from jax import Array

from jaxca import moves, parameters
from jaxca.parameters import ParameterLike
from jaxca.rules.base import DeterministicRule
from jaxca.rules.preset import Preset
from jaxca.spaces import Neighbors


class Annihilation(DeterministicRule):
    """A particle picks a neighbour uniformly, and hops there if it is empty.

    If another particle is there, the two vanish with the probability `reaction`.
    """

    reaction: Array
    state_names = ("empty", "occupied")
    presets = (Preset("annihilation", size=256, initial=1),)

    def __init__(self, reaction: ParameterLike = 1.0) -> None:
        self.reaction = parameters.checked("reaction", reaction, 0, 1)

    def update(self, cell: Array, neighbors: Neighbors) -> moves.Move:
        return moves.pair(
            lambda own, other: (0, own ^ other),
            chance=lambda other, _: jnp.where(other == 1, self.reaction, 1),
        )
