"""Diffusion of a substance between neighbouring sites."""

from types import MappingProxyType

import jax
import jax.numpy as jnp
from jax import Array

from jaxca import parameters
from jaxca.cells import Cell
from jaxca.initial import Fields
from jaxca.parameters import ParameterLike
from jaxca.rules.base import check_not_signed
from jaxca.rules.derivatives import DerivativeRule, laplacian
from jaxca.rules.preset import Preset
from jaxca.spaces import Neighbors, Space


class Diffusion(DerivativeRule):
    """The field `u` changes at `coefficient` times the sum of the neighbours' differences from it.

    On a von Neumann grid this is the heat equation, with a spacing of 1 between the sites. On a
    graph with weights each difference counts with the weight of its edge.
    """

    coefficient: Array
    default_step = 0.1
    uses_weights = True
    fields = MappingProxyType({"u": 0.0})
    observables = ("u_variance",)
    headline = "u_variance"
    presets = (
        Preset(
            "diffusion",
            neighborhood="von-neumann",
            initial=lambda _: Fields({"u": jax.random.uniform}),
        ),
    )

    def __init__(self, coefficient: ParameterLike = 1.0) -> None:
        self.coefficient = parameters.checked("coefficient", coefficient, 0)

    def check_fits(self, space: Space) -> None:
        check_not_signed(self, space)

    def derivatives(self, cell: Cell, neighbors: Neighbors) -> dict[str, Array]:
        return {"u": self.coefficient * laplacian(cell, neighbors, "u")}

    def u_variance(self, cells: Cell) -> Array:
        """It falls to 0 as the field evens out."""
        return jnp.var(cells.u)
