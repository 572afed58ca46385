"""The Domany–Kinzel automaton."""

import jax.numpy as jnp
from jax import Array

from jaxca import parameters
from jaxca.errors import InputError
from jaxca.parameters import ParameterLike
from jaxca.rules.base import StochasticRule
from jaxca.rules.preset import Preset
from jaxca.spaces import Neighbors, Space


class DomanyKinzel(StochasticRule):
    """A site is active with probability `p1` if one of its two neighbours is, and `p2` if both are.

    `p2 = p1` is directed site percolation, and `p2 = p1 * (2 - p1)` directed bond percolation.
    """

    p1: Array
    p2: Array
    state_names = ("inactive", "active")
    presets = (Preset("domany-kinzel", {"p1": 0.75, "p2": 0.75}, size=256),)

    def __init__(self, p1: ParameterLike, p2: ParameterLike) -> None:
        self.p1 = parameters.checked("p1", p1, 0, 1)
        self.p2 = parameters.checked("p2", p2, 0, 1)

    def probabilities(self, cell: Array, neighbors: Neighbors) -> Array:
        active = neighbors.sum()
        return jnp.where(active == 2, self.p2, active * self.p1)

    def check_fits(self, space: Space) -> None:
        if space.max_degree != 2:
            raise InputError(
                f"Domany-Kinzel needs two neighbours a site, not the {space.describe()}."
            )
