"""The order parameter of spins that are updated synchronously on a bipartite grid.

Each site then reads only the other sublattice, so the two may form independent systems that order
in different states. The magnetization of the whole grid would mix the two.
"""

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxca.model import Model
from jaxca.observables.base import Frame, Observable, Sample
from jaxca.observables.spins import Magnetization
from jaxca.schedules import Schedule
from jaxca.schedules.base import checked_process
from jaxca.spaces import grid_of
from jaxca.transitions.transition import Transition

NAME = "sublattice_magnetization"
NOTE = (
    "The order parameter is the magnetization of one sublattice, because under synchronous "
    "updating the two sublattices need not order in the same state."
)


def may_decouple(model: Model, schedule: Schedule) -> bool:
    grid = grid_of(model.space)
    if grid is None or not checked_process(schedule, model.space).synchronous:
        return False
    wraps_evenly = not np.any(np.multiply(grid.shape, grid.wraps) % 2)
    return wraps_evenly and all(sum(offset) % 2 for offset in grid.offsets)


class SublatticeMagnetization(Observable):
    """The absolute magnetization of the sites whose coordinates have an even sum."""

    limits = (0, 1)

    def check(self, name: str, transition: Transition) -> None:
        Magnetization().check(name, transition)

    def measure(self, sample: Sample) -> Array:
        shape = (grid_of(sample.space) or sample.space).shape
        even = sample.space.per_site("The sublattice", np.indices(shape).sum(0) % 2 == 0)
        in_state = sample.state[None] == np.arange(sample.states)[:, None]
        return jnp.sum(in_state & even[None], axis=1, dtype=jnp.int32)

    def finish(self, measured: np.ndarray, frame: Frame) -> np.ndarray:
        states = measured.shape[-1]
        return (states * (measured.max(-1) / measured.sum(-1)) - 1) / (states - 1)
