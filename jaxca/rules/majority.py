"""The majority rule."""

import equinox as eqx
import jax.numpy as jnp
from jax import Array

from jaxca._support import checks
from jaxca.rules.base import MAX_OUTCOMES, DeterministicRule
from jaxca.rules.preset import Preset
from jaxca.spaces import Neighbors


class Majority(DeterministicRule):
    """Take the state most common among the neighbours. Keep one's own if there is a tie."""

    states: int = eqx.field(static=True, default=2)
    presets = (Preset("majority", initial="uniform"),)

    def __init__(self, states: int = 2) -> None:
        self.states = checks.whole("states", states, 2, MAX_OUTCOMES)

    def update(self, cell: Array, neighbors: Neighbors) -> Array:
        leader = jnp.int32(0)
        most = neighbors.count(0)
        for state in range(1, self.states):
            votes = neighbors.count(state)
            leader = jnp.where(votes > most, state, jnp.where(votes == most, cell, leader))
            most = jnp.maximum(votes, most)
        return leader
