"""The simple exclusion process."""

import numpy as np
from jax import Array

from jaxca import moves, parameters
from jaxca._support import checks
from jaxca.errors import InputError
from jaxca.parameters import ParameterLike
from jaxca.rules.base import StochasticRule
from jaxca.rules.preset import Preset
from jaxca.spaces import Neighbors, Space, grid_of


class Exclusion(StochasticRule):
    """A particle (state 1) tries to go right with probability `hop`, and left with `back`.

    It moves only if that site is empty. Right is along the last axis.
    """

    hop: Array
    back: Array | None
    headline = "current"
    state_names = ("empty", "occupied")
    presets = (Preset("exclusion", {"hop": 0.5}, size=256, initial="bernoulli:0.25"),)

    def __init__(self, hop: ParameterLike = 1.0, back: ParameterLike | None = None) -> None:
        self.hop = parameters.checked("hop", hop, 0, 1)
        self.back = None if back is None else parameters.checked("back", back, 0, 1)
        if isinstance(self.hop, np.ndarray) and isinstance(self.back, np.ndarray):
            total = self.hop + self.back
            if total > 1 + 1e-9:
                raise InputError(f"hop and back add up to {checks.show(total)}, which is over 1.")

    def probabilities(self, cell: Array, neighbors: Neighbors) -> list[tuple[Array, moves.Move]]:
        level = (0,) * (len(neighbors.offsets[0]) - 1)
        ways = ((self.hop, 1), (self.back, -1))
        return [(chance, moves.hop(*level, step)) for chance, step in ways if chance is not None]

    def check_fits(self, space: Space) -> None:
        if grid_of(space) is None:
            raise InputError("The exclusion process needs a Grid, which has a left and a right.")
