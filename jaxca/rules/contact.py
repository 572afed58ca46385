"""The contact process."""

from jax import Array

from jaxca.rules.epidemic import Epidemic, nonzero_strength
from jaxca.rules.preset import Preset
from jaxca.spaces import Neighbors


class Contact(Epidemic):
    """State 1 is infected and recovers at the rate `recovery`.

    A healthy site falls ill at the rate `infection` times the infected share of its neighbours, or
    at the rate `transmission` for each infected neighbour. Neighbours count by any weights.
    """

    state_names = ("healthy", "infected")
    presets = (
        Preset(
            "contact",
            {"infection": 2.0},
            neighborhood="von-neumann",
            alternatives=("infection", "transmission"),
        ),
    )

    def rates(self, cell: Array, neighbors: Neighbors) -> list[Array]:
        infected = neighbors.weighted_sum()
        if self.transmission is not None:
            return [self.recovery, self.transmission * infected]
        assert self.infection is not None
        return [self.recovery, self.infection * infected / nonzero_strength(neighbors)]
