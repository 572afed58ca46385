"""Heat-bath dynamics of the Ising model."""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxca import parameters
from jaxca._support import checks
from jaxca.parameters import ParameterLike
from jaxca.rules.base import StochasticRule
from jaxca.rules.preset import Preset
from jaxca.spaces import Neighbors
from jaxca.spaces.base import WEIGHT_ROUNDING


class Glauber(StochasticRule):
    """State 1 is spin up, taken with probability 1 / (1 + exp(-2β(Σ neighbours' spins + field))).

    `beta=math.inf` is zero temperature, where a tie is decided by a fair coin. On a graph with
    weights each spin counts times the weight of its edge, which may be negative.
    """

    beta: Array | np.ndarray
    field: Array
    uses_weights = True
    state_names = ("down", "up")
    presets = (Preset("glauber", {"beta": 0.44}, neighborhood="von-neumann"),)

    def __init__(self, beta: ParameterLike, field: ParameterLike = 0.0) -> None:
        frozen = isinstance(beta, float | np.ndarray) and np.array_equal(beta, math.inf)
        self.beta = np.array(beta) if frozen else parameters.checked("beta", beta, 0)
        self.field = parameters.checked("field", field)

    def probabilities(self, cell: Array, neighbors: Neighbors) -> list[Array]:
        local = 2 * neighbors.weighted_sum() - neighbors.strength + self.field
        decisive = local
        if neighbors.weighted:
            # Weights of 0.1 and 0.2 tie with one of 0.3, whichever way float32 rounds them.
            size = neighbors.fold(
                lambda total, _, view: total + jnp.abs(view.weight), jnp.asarray(0.0)
            )
            decisive = jnp.where(jnp.abs(local) <= 2 * WEIGHT_ROUNDING * size, 0, local)
        cold = [(1 + jnp.sign(sign * decisive)) / 2 for sign in (-1, 1)]
        if not checks.is_traced(self.beta) and np.isinf(self.beta):
            # Without the unused smooth branch, the field is seen to have no gradient.
            return cold
        frozen = jnp.isinf(self.beta)
        energy_gap = 2.0 * jnp.where(frozen, 0, self.beta) * local
        # Above zero temperature a flip stays possible even where exp underflows.
        warm = [jnp.maximum(jax.nn.sigmoid(sign * energy_gap), 1e-30) for sign in (-1, 1)]
        return [jnp.where(frozen, a, b) for a, b in zip(cold, warm, strict=True)]
