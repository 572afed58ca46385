"""Life-like rules in which a cell takes some time to die."""

import equinox as eqx
import jax.numpy as jnp
from jax import Array

from jaxca._support import checks
from jaxca.rules.base import DeterministicRule, numbered_names
from jaxca.rules.life import Life
from jaxca.rules.preset import Preset
from jaxca.spaces import Neighbors, Space


class Generations(DeterministicRule):
    """State 1 is alive, and is born and survives as under `Life(text)`.

    A cell that does not survive goes through the states 2 to `states` - 1, one at each
    opportunity, and is then dead. Meanwhile it does not count as a live neighbour.
    """

    life: Life = eqx.field(static=True)
    states: int = eqx.field(static=True, default=3)
    presets = (Preset("generations"),)

    def __init__(self, text: str = "B2/S", states: int = 3) -> None:
        self.life = Life(text)
        self.states = checks.whole("states", states, 2, 256)

    @property
    def text(self) -> str:
        return self.life.text

    @property
    def state_names(self) -> tuple[str, ...]:
        return numbered_names(("dead", "alive"), "dying", self.states)

    def update(self, cell: Array, neighbors: Neighbors) -> Array:
        return aged(cell, self.life.lives(cell, neighbors.count(1)), self.states)

    def check_fits(self, space: Space) -> None:
        self.life.check_fits(space)

    def describe(self) -> str:
        return f"Generations({self.text}, states={self.states})"


def aged(cell: Array, lives: Array, states: int) -> Array:
    """The next state, given whether a dead or live cell would be alive."""
    return jnp.where(lives & (cell < 2), 1, jnp.where(cell > 0, (cell + 1) % states, 0))
