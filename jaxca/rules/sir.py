"""The susceptible–infected–recovered epidemic."""

from typing import Any

import jax.numpy as jnp
from jax import Array

from jaxca import parameters
from jaxca.rules.base import RateRule
from jaxca.spaces import Neighbors

SUSCEPTIBLE, INFECTED, RECOVERED = range(3)


class SIR(RateRule):
    """States 0, 1 and 2 are susceptible, infected and recovered for good.

    A site falls ill at the rate `infection` times the infected share of its neighbours.
    """

    infection: Any
    recovery: Any
    states = 3

    def __init__(self, infection: Any, recovery: Any = 1.0) -> None:
        self.infection = parameters.checked("infection", infection, 0)
        self.recovery = parameters.checked("recovery", recovery, 0)

    def rates(self, cell: Array, neighbors: Neighbors) -> list[tuple[Array, int]]:
        exposure = neighbors.count(INFECTED) / jnp.maximum(neighbors.degree, 1)
        return [
            ((cell == SUSCEPTIBLE) * self.infection * exposure, INFECTED),
            ((cell == INFECTED) * self.recovery, RECOVERED),
        ]

    @property
    def bound(self) -> Any:
        return parameters.largest(self.infection, self.recovery)
