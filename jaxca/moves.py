"""What a rule returns to write two sites.

A move exchanges all that two sites hold, so no agent is lost or doubled, and its fields go with it.
Only ground fields stay where they are.
A pair event changes two sites in any way. For all but `pair` itself, state 0 is a vacancy.

`chance` is the probability of going ahead, or a condition. For a move to a neighbour it may be a
function of that neighbour's `(cell, neighbors)`. `becoming` is what the agent turns into first,
whether or not it then moves. A move across an edge that does not wrap does not happen.
"""

from collections.abc import Callable
from typing import Any, Literal

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jaxca import cells
from jaxca._support import checks
from jaxca.cells import Cells, CellsLike
from jaxca.errors import InputError

__all__ = ["Move", "hop", "offspring", "pair", "remove", "swap", "to_vacancy"]

#: A probability, a condition, or a function that gives one for each neighbour.
Chance = ArrayLike | Callable[..., ArrayLike]
#: Gives the new cells of a site and its neighbour, from the two that they hold.
PairFunction = Callable[[Any, Any], tuple[CellsLike, CellsLike]]


class Move(eqx.Module):
    #: How the other site is picked: at `offset`, or uniformly among those named.
    among: Literal["offset", "neighbors", "vacant neighbors", "vacancies"] = eqx.field(static=True)
    needs_vacancy: bool = eqx.field(static=True)
    offset: tuple[int | Array, ...]
    chance: Chance
    becoming: CellsLike | None
    #: None if the two sites exchange their cells.
    function: PairFunction | None = None
    #: Whether it takes state 0 for a vacancy.
    has_vacancies: bool = eqx.field(static=True, default=True)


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


def pair(function: PairFunction, *offset: int | Array, chance: Chance = True) -> Move:
    """Change the site and the neighbour at the offset, or one picked uniformly, in one event.

    `function(cell, other)` gives the two new cells, or just their states. It may use anything that
    the rule has, such as its parameters and its `rng`.
    """
    if not callable(function):
        raise InputError("A pair event takes function(cell, other) first, and then any offset.")
    return Move("offset" if offset else "neighbors", False, offset, chance, None, function, False)


def offspring(
    *offset: int | Array,
    chance: Chance = True,
    child: CellsLike | None = None,
    parent: CellsLike | None = None,
) -> Move:
    """Put a new agent on the neighbour at the offset, or on one picked uniformly, if it is vacant.

    The `child` is by default a copy. `parent` is what the agent turns into if it gives birth.
    """

    def give_birth(cell: Cells, other: Cells) -> tuple[Cells, Cells]:
        happens = (cells.state_of(cell) != 0) & (cells.state_of(other) == 0)
        born = cells.on_ground_of(_like(cell, child), other)
        return cells.where(happens, (_like(cell, parent), born), (cell, other))

    return Move("offset" if offset else "neighbors", False, offset, chance, None, give_birth)


def remove(*offset: int | Array, chance: Chance = True) -> Move:
    """Put the neighbour at the offset, or one picked uniformly, in state 0. A vacancy cannot."""

    def vacate(cell: Cells, other: Cells) -> tuple[Cells, Array]:
        return cell, jnp.where(cells.state_of(cell) != 0, 0, cells.state_of(other))

    return Move("offset" if offset else "neighbors", False, offset, chance, None, vacate)


def _like(cell: Cells, given: CellsLike | None) -> Cells:
    """A whole cell from a cell, from a state alone, or from nothing."""
    if given is None:
        return cell
    whole = given if isinstance(given, cells.Cell) else cells.with_state(cell, given)
    return jax.tree.map(jnp.asarray, whole)
