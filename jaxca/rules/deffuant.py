"""Opinion dynamics with bounded confidence."""

from types import MappingProxyType

import jax
import jax.numpy as jnp
from jax import Array

from jaxca import moves, parameters
from jaxca.cells import Cell
from jaxca.initial import Fields
from jaxca.parameters import ParameterLike
from jaxca.rules.base import DeterministicRule
from jaxca.rules.preset import Preset
from jaxca.spaces import Neighbors


class Deffuant(DeterministicRule):
    """A site picks a neighbour uniformly, and they talk if their opinions are within `confidence`.

    Each then moves toward the other by the share `convergence` of their difference.
    """

    confidence: Array
    convergence: Array
    states = 1
    fields = MappingProxyType({"opinion": 0.5})
    observables = ("opinion_variance",)
    headline = "opinion_variance"
    smooth_alternative = "a pair event whose chance falls smoothly with the difference"
    presets = (
        Preset(
            "deffuant",
            neighborhood="von-neumann",
            initial=lambda _: Fields({"opinion": jax.random.uniform}),
        ),
    )

    def __init__(self, confidence: ParameterLike = 0.3, convergence: ParameterLike = 0.5) -> None:
        self.confidence = parameters.checked("confidence", confidence, 0)
        self.convergence = parameters.checked("convergence", convergence, 0, 0.5)

    def update(self, cell: Cell, neighbors: Neighbors) -> moves.Move:
        def talk(own: Cell, other: Cell) -> tuple[Cell, Cell]:
            gap = other.opinion - own.opinion
            shift = jnp.where(jnp.abs(gap) < self.confidence, self.convergence * gap, 0)
            mine, theirs = own.opinion + shift, other.opinion - shift
            return own.replace(opinion=mine), other.replace(opinion=theirs)

        return moves.pair(talk)

    def opinion_variance(self, cells: Cell) -> Array:
        """It falls to 0 in a consensus."""
        return jnp.var(cells.opinion)
