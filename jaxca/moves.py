"""What a rule returns to write two sites. State 0 is a vacancy.

A move exchanges all that two sites hold, so no agent is lost or doubled, and its fields go with it.

`chance` is the probability of going ahead, or a condition. For a move to a neighbour it may be a
function of that neighbour's `(cell, neighbors)`. `becoming` is what the agent turns into first,
whether or not it then moves. A move across an edge that does not wrap does not happen.
"""

from collections.abc import Callable
from typing import Literal

import equinox as eqx
from jax import Array
from jax.typing import ArrayLike

from jaxca._support import checks
from jaxca.cells import CellsLike

__all__ = ["Move", "hop", "swap", "to_vacancy"]

#: A probability, a condition, or a function that gives one for each neighbour.
Chance = ArrayLike | Callable[..., ArrayLike]


class Move(eqx.Module):
    #: How the other site is picked: at `offset`, or uniformly among those named.
    among: Literal["offset", "neighbors", "vacant neighbors", "vacancies"] = eqx.field(static=True)
    needs_vacancy: bool = eqx.field(static=True)
    offset: tuple[int | Array, ...]
    chance: Chance
    becoming: CellsLike | None


def hop(*offset: int | Array, chance: Chance = True, becoming: CellsLike | None = None) -> Move:
    """Move to the neighbour at the offset, or to one picked uniformly, if it is vacant."""
    return Move("offset" if offset else "neighbors", True, offset, chance, becoming)


def swap(*offset: int | Array, chance: Chance = True, becoming: CellsLike | None = None) -> Move:
    """Change places with the neighbour at the offset, or with one picked uniformly."""
    return Move("offset" if offset else "neighbors", False, offset, chance, becoming)


def to_vacancy(
    *, anywhere: bool = False, chance: Chance = True, becoming: CellsLike | None = None
) -> Move:
    """Move to a vacancy picked uniformly among the neighbours, or in the whole space."""
    anywhere = checks.flag("anywhere", anywhere, "A condition for moving goes in chance=.")
    return Move("vacancies" if anywhere else "vacant neighbors", True, (), chance, becoming)
