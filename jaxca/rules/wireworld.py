"""WireWorld, in which electrons run along wires."""

import jax.numpy as jnp
from jax import Array

from jaxca.rules.base import DeterministicRule
from jaxca.rules.preset import Preset
from jaxca.spaces import Neighbors

HEAD, TAIL, WIRE = 1, 2, 3


class WireWorld(DeterministicRule):
    """An electron's head becomes its tail, and a tail becomes wire.

    Wire becomes a head if one or two of its neighbours are heads. An empty site stays empty.
    """

    state_names = ("empty", "head", "tail", "wire")
    active_states = (HEAD, TAIL)
    presets = (Preset("wireworld", initial="uniform"),)

    def __init__(self) -> None:
        """The rule has no parameters."""

    def update(self, cell: Array, neighbors: Neighbors) -> Array:
        heads = neighbors.count(HEAD)
        fires = (cell == WIRE) & (heads >= 1) & (heads <= 2)
        resting = jnp.where(cell == 0, 0, WIRE)
        return jnp.where(fires, HEAD, jnp.where(cell == HEAD, TAIL, resting))
