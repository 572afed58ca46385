"""The susceptible–infected–recovered epidemic."""

from jax import Array

from jaxca.rules.epidemic import Epidemic, nonzero_strength
from jaxca.spaces import Neighbors

SUSCEPTIBLE, INFECTED, RECOVERED = range(3)


class SIR(Epidemic):
    """States 0, 1 and 2 are susceptible, infected and recovered for good.

    A site falls ill at the rate `infection` times the infected share of its neighbours, or at the
    rate `transmission` for each infected neighbour. Neighbours count by any weights.
    """

    states = 3

    def rates(self, cell: Array, neighbors: Neighbors) -> list[tuple[Array, int]]:
        rate, exposure = self.transmission, neighbors.weighted_count(INFECTED)
        if rate is None:
            rate, exposure = self.infection, exposure / nonzero_strength(neighbors)
        return [
            ((cell == SUSCEPTIBLE) * rate * exposure, INFECTED),
            ((cell == INFECTED) * self.recovery, RECOVERED),
        ]
