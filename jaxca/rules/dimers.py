"""Random sequential adsorption of dimers."""

import jax.numpy as jnp
from jax import Array

from jaxca import moves
from jaxca.rules.base import DeterministicRule
from jaxca.rules.preset import Preset
from jaxca.spaces import Neighbors


class DimerAdsorption(DeterministicRule):
    """An empty site picks a neighbour uniformly. If it is empty too, a dimer covers the two."""

    state_names = ("empty", "covered")
    presets = (Preset("dimers", neighborhood="von-neumann", initial=0),)

    def update(self, cell: Array, neighbors: Neighbors) -> moves.Move:
        def cover(own: Array, other: Array) -> tuple[Array, Array]:
            fits = (own == 0) & (other == 0)
            return jnp.where(fits, 1, own), jnp.where(fits, 1, other)

        return moves.pair(cover)
