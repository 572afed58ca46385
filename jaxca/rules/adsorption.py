"""Random sequential adsorption."""

from jax import Array

from jaxca.rules.base import DeterministicRule
from jaxca.rules.preset import Preset
from jaxca.spaces import Neighbors


class Adsorption(DeterministicRule):
    """An empty site becomes occupied for good if none of its neighbours is.

    All the chance lies in the schedule. Sites that act one at a time, in a uniformly random order,
    give random sequential adsorption. Neighbours that act together may both become occupied.
    """

    state_names = ("empty", "occupied")
    presets = (Preset("adsorption", neighborhood="von-neumann", initial=0),)

    def update(self, cell: Array, neighbors: Neighbors) -> Array:
        return (cell == 1) | (neighbors.sum() == 0)
