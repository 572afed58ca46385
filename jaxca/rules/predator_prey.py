"""The lattice Lotka-Volterra model."""

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jaxca import moves, parameters
from jaxca.parameters import ParameterLike
from jaxca.rules.base import Outcome, RateRule
from jaxca.rules.preset import Preset
from jaxca.spaces import Neighbors

EMPTY, PREY, PREDATOR = range(3)


class PredatorPrey(RateRule):
    """Each animal picks a neighbour uniformly: prey at the rate `birth`, predators at `predation`.

    Prey puts its offspring there if the site is empty. A predator that finds prey eats it, and puts
    its own offspring in its place. Predators die at the rate `death`.
    """

    birth: Array
    predation: Array
    death: Array
    state_names = ("empty", "prey", "predator")
    active_states = (PREDATOR,)
    presets = (Preset("predator-prey", neighborhood="von-neumann", initial="uniform"),)

    def __init__(
        self, birth: ParameterLike = 1.0, predation: ParameterLike = 1.0, death: ParameterLike = 0.2
    ) -> None:
        self.birth = parameters.checked("birth", birth, 0)
        self.predation = parameters.checked("predation", predation, 0)
        self.death = parameters.checked("death", death, 0)

    @property
    def bound(self) -> ArrayLike:
        of_predator = parameters.largest(self.predation) + parameters.largest(self.death)
        return parameters.largest(self.birth, of_predator)

    def rates(self, cell: Array, neighbors: Neighbors) -> list[tuple[Array, Outcome]]:
        def eat(own: Array, other: Array) -> tuple[Array, Array]:
            return own, jnp.where(other == PREY, PREDATOR, other)

        return [
            (self.birth * (cell == PREY), moves.offspring()),
            (self.predation * (cell == PREDATOR), moves.pair(eat)),
            (self.death * (cell == PREDATOR), EMPTY),
        ]
