"""The spatial prisoner's dilemma of Nowak and May (1992)."""

import jax.numpy as jnp
from jax import Array

from jaxca import parameters
from jaxca.parameters import ParameterLike
from jaxca.rules.base import DeterministicRule
from jaxca.rules.preset import Preset
from jaxca.spaces import Neighbors

# A relative gap under this is float32 rounding, as in 5 × 1.8 against 9, and counts as a tie.
_TIE = 2**-22


class NowakMay(DeterministicRule):
    """Imitate the best scorer among oneself and one's neighbours; keep one's strategy on a tie.

    State 1 cooperates. A site plays its neighbours and itself. Against a cooperator, a cooperator
    earns 1 and a defector `b`; all else earns 0. Scores come from current strategies.
    """

    b: Array
    reach = 2
    smooth_alternative = "rules.Fermi(b, beta), in which imitation is noisy"
    state_names = ("defector", "cooperator")
    presets = (
        Preset("nowak-may", {"b": 1.9}, size=(99, 99), boundary="open", initial="single-seed:0"),
    )

    def __init__(self, b: ParameterLike) -> None:
        self.b = parameters.checked("b", b, 0)

    def update(self, cell: Array, neighbors: Neighbors) -> Array:
        def include(best: tuple[Array, Array], player: Array, around: Neighbors) -> tuple:
            met = around.sum() + player
            return tuple(jnp.maximum(best[s], jnp.where(player == s, met, -1)) for s in (0, 1))

        # For each strategy, the most cooperators that one of its players meets; -1 if it has none.
        nobody = (jnp.int32(-1), jnp.int32(-1))
        defector, cooperator = neighbors.fold(include, include(nobody, cell, neighbors))
        temptation = jnp.where(defector < 0, -1, self.b * defector)
        lost = temptation > cooperator * (1 + _TIE)
        won = temptation < cooperator * (1 - _TIE)
        return jnp.where(lost, 0, jnp.where(won, 1, cell))
