"""What the rules of the Ising and Potts models share."""

import math
from collections.abc import Callable
from typing import ClassVar

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxca import parameters
from jaxca._support import checks
from jaxca.errors import InputError
from jaxca.parameters import ParameterLike
from jaxca.rules.base import StochasticRule
from jaxca.spaces import Grid, Neighbors, Space
from jaxca.spaces.base import WEIGHT_ROUNDING

#: Above zero temperature a change keeps this probability, even where exp underflows.
LEAST_PROBABILITY = 1e-30


class SpinRule(StochasticRule):
    """A link's energy depends only on whether its ends are equal, so counts give the total."""

    #: The energy of a link of weight 1 whose ends are equal, and of one whose ends are not.
    link_energies: ClassVar[tuple[int, int]]

    @property
    def external_field(self) -> Array | float:
        """With two states, a site has the energy -field × spin."""
        return 0.0


class IsingRule(SpinRule):
    """States 0 and 1 are the spins -1 and +1."""

    link_energies = (-1, 1)
    state_names = ("down", "up")

    def site_energy(self, cell: Array, neighbors: Neighbors) -> Array:
        return (1 - 2 * cell) * (spin_sum(neighbors) / 2 + self.external_field)


class SpinFlipRule(IsingRule):
    """An event flips one spin or leaves it, at the inverse temperature `beta` and in a `field`."""

    beta: Array | np.ndarray
    field: Array
    uses_weights = True

    def __init__(self, beta: ParameterLike, field: ParameterLike = 0.0) -> None:
        self.beta = checked_beta(beta)
        self.field = parameters.checked("field", field)

    @property
    def external_field(self) -> Array:
        return self.field


def spin_sum(neighbors: Neighbors) -> Array:
    """The sum of the neighbours' spins, each times the weight of its link."""
    return 2 * neighbors.weighted_sum() - neighbors.strength


def without_rounding(difference: Array, neighbors: Neighbors) -> Array:
    """A difference between sums of weights, which is 0 if only rounding keeps it from that."""
    if not neighbors.weighted:
        return difference
    # Weights of 0.1 and 0.2 tie with one of 0.3, whichever way float32 rounds them.
    size = neighbors.fold(lambda total, _, view: total + jnp.abs(view.weight), jnp.asarray(0.0))
    return jnp.where(jnp.abs(difference) <= 2 * WEIGHT_ROUNDING * size, 0, difference)


def checked_beta(beta: ParameterLike) -> Array | np.ndarray:
    """An inverse temperature, which may be infinite."""
    frozen = isinstance(beta, float | np.ndarray) and np.array_equal(beta, math.inf)
    return np.array(beta) if frozen else parameters.checked("beta", beta, 0)


def by_temperature(
    beta: Array | np.ndarray, cold: list[Array], warm: Callable[[Array], list[Array]]
) -> list[Array]:
    """The probabilities `cold` at zero temperature, and otherwise `warm(beta)`."""
    if not checks.is_traced(beta) and np.isinf(beta):
        # Without the unused smooth branch, the other parameters are seen to have no gradient.
        return cold
    frozen = jnp.isinf(beta)
    smooth = warm(jnp.where(frozen, 0, beta))
    return [jnp.where(frozen, a, b) for a, b in zip(cold, smooth, strict=True)]


def refuse_mirrors(space: Space) -> None:
    if isinstance(space, Grid) and "reflect" in space.boundaries:
        raise InputError("At a mirror a spin would be its own neighbour. Use boundary='open'.")
