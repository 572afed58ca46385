"""Foragers on two hills of sugar (after Epstein and Axtell, 1996, chapter 2)."""

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxca._support import checks
from jaxca.agents.model import AgentModel
from jaxca.agents.models._sizes import Size, two_sides
from jaxca.agents.parts import Kind, Patches
from jaxca.agents.views import Agent, Patch
from jaxca.agents.world import World
from jaxca.errors import InputError
from jaxca.rules.generator import Generator
from jaxca.spaces import Grid

_LEAST_ENDOWMENT, _MOST_ENDOWMENT = 5, 25


def sugarscape(
    size: Size | None = None,
    foragers: int = 400,
    capacity: ArrayLike | None = None,
    **parameters: object,
) -> AgentModel:
    """Foragers harvest sugar that grows back, and starve without it.

    A forager looks along its row and its column as far as its vision. It goes to the free patch
    with the most sugar, the nearest of equals, and takes all of it. It then burns its metabolism,
    and dies if nothing is left. After the foragers, each patch regains `growback` units.

    `capacity` is the most sugar that each patch holds. By default it is `two_hills` on 50x50.
    """
    if capacity is None:
        capacity = two_hills(Grid(two_sides(50 if size is None else size)).shape)
    capacity = checks.integers("capacity", capacity)
    if capacity.ndim != 2 or (size is not None and two_sides(size) != capacity.shape):
        raise InputError(
            f"capacity needs a value for each patch of a plane grid, and has {capacity.shape}."
        )
    if checks.whole("foragers", foragers) > capacity.size:
        raise InputError(f"{foragers} foragers do not fit on {capacity.size} patches, one on each.")
    numbers = np.arange(capacity.size).reshape(capacity.shape)
    return AgentModel(
        {"forager": Kind(foragers, {"wealth": 0, "vision": 1, "metabolism": 1})},
        [{"forager": forage}, {"patches": grow_back}],
        Grid(capacity.shape, "von-neumann"),
        patches=Patches(
            {"sugar": 0, "capacity": 0, "shuffled": 0},
            start={"sugar": capacity, "capacity": capacity, "shuffled": numbers},
        ),
        setup=settle,
        parameters=parameters,
        limits={
            "max_vision": range(1, 2**15),
            "max_metabolism": range(1, 2**15),
            "growback": range(2**15),
        },
        headline="population",
        name="sugarscape",
    )


def two_hills(shape: tuple[int, ...]) -> np.ndarray:
    """Round terraces of 4, 3, 2 and 1 about two peaks, each a tenth of the grid's side in width."""
    rows, columns = ((np.arange(side) + 0.5) / side for side in shape)
    distances = [np.hypot(rows[:, None] - row, columns - 1 + row) for row in (0.25, 0.75)]
    return np.maximum(4 - np.floor(10 * np.minimum(*distances)), 0).astype(int)


def settle(
    me: Agent, world: World, rng: Generator, max_vision: int = 6, max_metabolism: int = 4
) -> None:
    # One step of a Fisher-Yates shuffle of the patches' numbers, so that no two get the same patch.
    drawn = world.patch(rng.integers(me.identity, world.size[0] * world.size[1]))
    me.move_to(world.patch(drawn.shuffled))
    drawn.set(shuffled=world.patch(me.identity).shuffled)
    me.set(
        wealth=rng.integers(_LEAST_ENDOWMENT, _MOST_ENDOWMENT + 1),
        vision=rng.integers(1, max_vision + 1),
        metabolism=rng.integers(1, max_metabolism + 1),
    )


def forage(me: Agent, world: World, rng: Generator) -> None:
    def is_open(patch: Patch) -> Array:
        in_line = (me.offset_to(patch) == 0).any()
        return in_line & (~patch.agents().any() | (patch.identity == me.patch.identity))

    in_sight = me.patch.within(me.vision).where(is_open)
    best = in_sight.highest(("sugar", lambda patch: -me.distance(patch)), rng)
    # One that loses the patch to a simultaneous claim harvests its own, which no other can want.
    me.patch.claim()
    there = world.patch(jnp.where(best.claim(), best.identity, me.patch.identity))
    me.move_to(there)
    there.set(sugar=0)
    wealth = me.wealth + there.sugar - me.metabolism
    me.set(wealth=wealth)
    me.die(when=wealth <= 0)


def grow_back(patch: Patch, world: World, rng: Generator, growback: int = 1) -> None:
    patch.set(sugar=jnp.minimum(patch.sugar + growback, patch.capacity))
