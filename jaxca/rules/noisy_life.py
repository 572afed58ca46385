"""Life with a probability for each count of neighbours."""

from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxca import parameters
from jaxca._support import checks
from jaxca.errors import InputError
from jaxca.parameters import ParameterLike
from jaxca.rules.base import StochasticRule
from jaxca.rules.life import Counts, Life
from jaxca.rules.preset import Preset
from jaxca.spaces import Neighbors, Space

_Table = ArrayLike | Sequence[float]


class NoisyLife(StochasticRule):
    """With k live neighbours a site is born with probability `birth[k]`, or survives with
    `survival[k]`. Each result is then flipped with probability `noise`.

    The tables default to those of Conway's rule on eight neighbours. All three are differentiable.
    """

    birth: Array | np.ndarray
    survival: Array | np.ndarray
    noise: Array
    state_names = ("dead", "alive")
    presets = (Preset("noisy-life", {"noise": 0.01}),)

    def __init__(
        self,
        birth: _Table | None = None,
        survival: _Table | None = None,
        noise: ParameterLike = 0.0,
    ) -> None:
        conway = Life()
        self.birth = _table("birth", birth, conway.birth)
        self.survival = _table("survival", survival, conway.survival)
        self.noise = parameters.checked("noise", noise, 0, 1)

    def probabilities(self, cell: Array, neighbors: Neighbors) -> Array:
        alive = jnp.where(cell == 1, self.survival, self.birth)[neighbors.sum()]
        return alive + self.noise * (1 - 2 * alive)

    def check_fits(self, space: Space) -> None:
        if {self.birth.shape, self.survival.shape} != {(space.max_degree + 1,)}:
            raise InputError(
                f"birth and survival need one probability for each count from 0 to "
                f"{space.max_degree}, but have the shapes {self.birth.shape} and "
                f"{self.survival.shape}."
            )


def _table(name: str, given: _Table | None, counts: Counts) -> Array | np.ndarray:
    if given is None:
        return np.array([float(any(low <= k <= high for low, high in counts)) for k in range(9)])
    return jnp.asarray(given) if checks.is_traced(given) else checks.numbers(name, given, 0, 1)
