"""Rules of imitation and social influence."""

from typing import Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxca import checks, parameters
from jaxca.errors import InputError
from jaxca.rules.base import MAX_OUTCOMES, DeterministicRule, StochasticRule
from jaxca.spaces import Neighbors, Space


class Voter(StochasticRule):
    """Copy a neighbour picked uniformly. A site with no neighbours keeps its state."""

    states: int = eqx.field(static=True, default=2)

    def __init__(self, states: int = 2) -> None:
        self.states = checks.whole("states", states, 2, MAX_OUTCOMES)

    def probabilities(self, cell: Array, neighbors: Neighbors) -> list[Array]:
        degree = neighbors.degree
        return [
            jnp.where(degree > 0, neighbors.count(state) / jnp.maximum(degree, 1), cell == state)
            for state in range(self.states)
        ]


class Majority(DeterministicRule):
    """Take the state most common among the neighbours. Keep one's own if there is a tie."""

    states: int = eqx.field(static=True, default=2)

    def __init__(self, states: int = 2) -> None:
        self.states = checks.whole("states", states, 2, MAX_OUTCOMES)

    def update(self, cell: Array, neighbors: Neighbors) -> Array:
        leader, most = jnp.int32(0), neighbors.count(0)
        for state in range(1, self.states):
            votes = neighbors.count(state)
            leader = jnp.where(votes > most, state, jnp.where(votes == most, cell, leader))
            most = jnp.maximum(votes, most)
        return leader


class Threshold(DeterministicRule):
    """Turn to 1 for good once at least `count` neighbours, or a `fraction` of them, are 1."""

    count: Any
    fraction: Any

    def __init__(self, count: Any = None, *, fraction: Any = None) -> None:
        if (count is None) == (fraction is None):
            raise InputError("Threshold takes either a count or a fraction of neighbours.")
        if count is not None and not checks.is_traced(count):
            checks.integers(
                "count", count.values if isinstance(count, parameters.Varying) else count
            )
        self.count = None if count is None else parameters.checked("count", count)
        self.fraction = None if fraction is None else parameters.checked("fraction", fraction, 0, 1)

    def update(self, cell: Array, neighbors: Neighbors) -> Array:
        active = neighbors.sum()
        if self.count is not None:
            return (cell == 1) | (active >= self.count)
        # The margin lets 3 of 10 meet 0.3, whichever way float32 rounds the product.
        needed = self.fraction * (1 - 2**-22) * jnp.maximum(neighbors.degree, 1)
        return (cell == 1) | (active >= needed)

    def check_fits(self, space: Space) -> None:
        if isinstance(self.count, np.ndarray) and self.count > space.max_degree:
            raise InputError(
                f"{self.describe()} can never be met: a site of the {space.describe()} has at "
                f"most {space.max_degree} neighbours."
            )
