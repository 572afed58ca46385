"""The susceptible–infected–recovered epidemic."""

from jax import Array

from jaxca.rules.epidemic import Epidemic, nonzero_strength
from jaxca.rules.preset import Preset
from jaxca.spaces import Neighbors

SUSCEPTIBLE, INFECTED, RECOVERED = range(3)


class SIR(Epidemic):
    """States 0, 1 and 2 are susceptible, infected and recovered for good.

    A site falls ill at the rate `infection` times the infected share of its neighbours, or at the
    rate `transmission` for each infected neighbour. Neighbours count by any weights.
    """

    state_names = ("susceptible", "infected", "recovered")
    active_states = (INFECTED,)
    presets = (
        Preset(
            "sir",
            {"infection": 6.0},
            neighborhood="von-neumann",
            initial="bernoulli:0.99,0.01,0",
            alternatives=("infection", "transmission"),
        ),
    )

    def rates(self, cell: Array, neighbors: Neighbors) -> list[tuple[Array, int]]:
        rate = self.transmission
        exposure = neighbors.weighted_count(INFECTED)
        if rate is None:
            assert self.infection is not None
            rate = self.infection
            exposure = exposure / nonzero_strength(neighbors)
        return [
            ((cell == SUSCEPTIBLE) * rate * exposure, INFECTED),
            ((cell == INFECTED) * self.recovery, RECOVERED),
        ]
