"""What the contact process and the SIR model share: how a site catches the infection."""

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jaxca import parameters
from jaxca.errors import InputError
from jaxca.parameters import ParameterLike
from jaxca.rules.base import RateRule, check_not_signed
from jaxca.spaces import Neighbors, Space


class Epidemic(RateRule):
    """Has either `infection`, a rate for the whole site, or `transmission`, one for each edge."""

    infection: Array | None
    recovery: Array
    transmission: Array | None
    uses_weights = True

    def __init__(
        self,
        infection: ParameterLike | None = None,
        recovery: ParameterLike = 1.0,
        *,
        transmission: ParameterLike | None = None,
    ) -> None:
        if (infection is None) == (transmission is None):
            raise InputError(
                f"{type(self).__name__} takes either infection, the rate when all neighbours are "
                "infected, or transmission, the rate along each edge from an infected neighbour."
            )
        self.infection = (
            None if infection is None else parameters.checked("infection", infection, 0)
        )
        self.transmission = (
            None if transmission is None else parameters.checked("transmission", transmission, 0)
        )
        self.recovery = parameters.checked("recovery", recovery, 0)

    @property
    def bound(self) -> ArrayLike | None:
        if self.infection is None:
            return None
        return parameters.largest(self.infection, self.recovery)

    def bound_on(self, space: Space) -> ArrayLike | None:
        if self.transmission is None:
            return self.bound
        at_hub = parameters.largest(self.transmission) * space.max_strength
        return parameters.largest(at_hub, self.recovery)

    def check_fits(self, space: Space) -> None:
        check_not_signed(self, space)


def nonzero_strength(neighbors: Neighbors) -> Array:
    """The total weight of the neighbours, or 1 at a site with none, to divide by."""
    return jnp.where(neighbors.strength > 0, neighbors.strength, 1)
