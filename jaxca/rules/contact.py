"""The contact process."""

from typing import Any

import jax.numpy as jnp
from jax import Array

from jaxca import parameters
from jaxca.rules.base import RateRule
from jaxca.spaces import Neighbors


class Contact(RateRule):
    """State 1 is infected and recovers at the rate `recovery`.

    A healthy site falls ill at the rate `infection` times the infected share of its neighbours.
    """

    infection: Any
    recovery: Any

    def __init__(self, infection: Any, recovery: Any = 1.0) -> None:
        self.infection = parameters.checked("infection", infection, 0)
        self.recovery = parameters.checked("recovery", recovery, 0)

    def rates(self, cell: Array, neighbors: Neighbors) -> list[Array]:
        return [self.recovery, self.infection * neighbors.sum() / jnp.maximum(neighbors.degree, 1)]

    @property
    def bound(self) -> Any:
        return parameters.largest(self.infection, self.recovery)
