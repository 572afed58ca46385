"""Agents that want the same vacancy."""

import equinox as eqx
import jax.numpy as jnp
from jax import Array

from jaxca import moves, parameters
from jaxca._support import checks
from jaxca.errors import InputError
from jaxca.parameters import ParameterLike
from jaxca.rules.base import DeterministicRule, numbered_names
from jaxca.rules.preset import Preset
from jaxca.spaces import Neighbors


class Competition(DeterministicRule):
    """Agents, in the states 1 to `agents`, step into a vacancy beside them until on a `prize`.

    `prize` is 1 at the site that they want. On a line [1, 0, 2] with the prize [0, 1, 0], or on a
    star around its hub, whoever moves first stays there. `winner` is that agent, or 0 if none.
    """

    prize: parameters.PerSite
    agents: int = eqx.field(static=True)
    observables = ("winner",)
    headline = "winner"
    presets = (Preset("competition", size=3, boundary="open", initial=[1, 0, 2]),)

    def __init__(self, prize: ParameterLike = (0, 1, 0), agents: int = 2) -> None:
        self.prize = prize if isinstance(prize, parameters.PerSite) else parameters.PerSite(prize)
        marks = checks.integers("prize", self.prize.values, 0, 1)
        if marks.sum() != 1 or not marks.ndim:
            raise InputError("prize must be 1 at exactly one site, and 0 at the others.")
        self.prize = parameters.PerSite(marks, self.prize.labels)
        self.agents = checks.whole("agents", agents, 1, checks.INT32_MAX - 1)

    @property
    def states(self) -> int:
        return self.agents + 1

    @property
    def state_names(self) -> tuple[str, ...]:
        return numbered_names(("vacant",), "agent", self.states)

    def update(self, cell: Array, neighbors: Neighbors) -> moves.Move:
        return moves.to_vacancy(chance=self.prize == 0)

    def winner(self, state: Array) -> Array:
        return jnp.sum(state.reshape(-1) * self.prize.values)
