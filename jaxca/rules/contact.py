"""The contact process."""

from jax import Array

from jaxca.rules.epidemic import Epidemic, nonzero_strength
from jaxca.spaces import Neighbors


class Contact(Epidemic):
    """State 1 is infected and recovers at the rate `recovery`.

    A healthy site falls ill at the rate `infection` times the infected share of its neighbours, or
    at the rate `transmission` for each infected neighbour. Neighbours count by any weights.
    """

    def rates(self, cell: Array, neighbors: Neighbors) -> list[Array]:
        infected = neighbors.weighted_sum()
        if self.transmission is not None:
            return [self.recovery, self.transmission * infected]
        return [self.recovery, self.infection * infected / nonzero_strength(neighbors)]
