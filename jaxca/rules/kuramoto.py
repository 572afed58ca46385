"""Kuramoto's coupled oscillators."""

from types import MappingProxyType

import jax
import jax.numpy as jnp
from jax import Array

from jaxca import parameters
from jaxca.cells import Cell
from jaxca.initial import Fields
from jaxca.parameters import ParameterLike
from jaxca.rules.derivatives import DerivativeRule, sum_over
from jaxca.rules.preset import Preset
from jaxca.spaces import Neighbors


def uniform_phases(key: Array, shape: tuple[int, ...]) -> Array:
    return jax.random.uniform(key, shape, jnp.float32, 0, 2 * jnp.pi)


class Kuramoto(DerivativeRule):
    """Each site's `phase` turns at its own `frequency`, and is drawn to those of its neighbours.

    The pull is `coupling` times the sum of sin(their phase - its phase), with each term times any
    weight of its edge. The sum is not divided by the number of neighbours, and phases are not
    reduced to one turn.
    """

    coupling: Array
    default_step = 0.05
    uses_weights = True
    fields = MappingProxyType({"phase": 0.0, "frequency": 0.0})
    observables = ("order_parameter",)
    headline = "order_parameter"
    presets = (
        Preset(
            "kuramoto",
            size=(16, 16),
            neighborhood="von-neumann",
            initial=lambda rule: rule.random_start(),
        ),
    )

    def __init__(self, coupling: ParameterLike = 1.0) -> None:
        self.coupling = parameters.checked("coupling", coupling)

    @staticmethod
    def random_start() -> Fields:
        """Uniform phases, and frequencies from the standard normal distribution."""
        return Fields({"phase": uniform_phases, "frequency": jax.random.normal})

    def derivatives(self, cell: Cell, neighbors: Neighbors) -> dict[str, Array]:
        pull = sum_over(neighbors, lambda other: jnp.sin(other.phase - cell.phase), cell.phase)
        return {"phase": cell.frequency + self.coupling * pull}

    def order_parameter(self, cells: Cell) -> Array:
        """The length of the mean of exp(i phase), which is 1 when all the phases agree."""
        return jnp.sqrt(jnp.cos(cells.phase).mean() ** 2 + jnp.sin(cells.phase).mean() ** 2)
