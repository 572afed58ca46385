"""Wolves eat sheep, and sheep eat grass (after Wilensky, 1997)."""

import math

import jax.numpy as jnp
from jax import Array

from jaxca._support import checks
from jaxca.agents.model import AgentModel
from jaxca.agents.models._sizes import Size, two_sides
from jaxca.agents.parts import Kind, Patches
from jaxca.agents.views import Agent, Patch
from jaxca.agents.world import World
from jaxca.rules.generator import Generator
from jaxca.spaces import Grid


def wolf_sheep(
    size: Size = 20, sheep: int = 100, wolves: int = 50, **parameters: object
) -> AgentModel:
    """Wolves eat sheep, and sheep eat grass that grows back.

    In each time unit all sheep act, then all wolves, and then the grass grows. An animal steps to
    one of four neighbouring patches, spends a unit of energy and eats if it can. It dies if its
    energy is below 0, and may otherwise share that energy equally with a newborn.

    With movement="seek", as in Mesa's example, a sheep avoids wolves and prefers grass, and a wolf
    prefers sheep. With "random" they step blindly.
    """
    energy = {"energy": 0.0}
    return AgentModel(
        {
            "sheep": Kind(checks.whole("sheep", sheep), energy),
            "wolf": Kind(checks.whole("wolves", wolves), energy),
        },
        [{"sheep": graze}, {"wolf": hunt}, {"patches": grow}],
        Grid(two_sides(size), "von-neumann"),
        patches=Patches({"grown": True, "countdown": 0}),
        setup=[{"sheep": feed_sheep, "wolf": feed_wolf}, {"patches": sow}],
        parameters=parameters,
        limits={
            "sheep_gain": (0, math.inf),
            "wolf_gain": (0, math.inf),
            "sheep_birth": (0, 1),
            "wolf_birth": (0, 1),
            "regrowth_time": range(1, 2**31),
            "movement": ("seek", "random"),
        },
        headline="count_sheep",
        name="wolf-sheep",
    )


def feed_sheep(me: Agent, world: World, rng: Generator, sheep_gain: float = 4.0) -> None:
    me.set(energy=rng.uniform(0, 2 * sheep_gain))


def feed_wolf(me: Agent, world: World, rng: Generator, wolf_gain: float = 20.0) -> None:
    me.set(energy=rng.uniform(0, 2 * wolf_gain))


def sow(patch: Patch, world: World, rng: Generator, regrowth_time: int = 30) -> None:
    """Half of the patches are grown. Each of the others is grown by a uniformly random time."""
    wait = jnp.where(rng.bernoulli(0.5), 0, rng.integers(regrowth_time))
    patch.set(grown=wait == 0, countdown=jnp.maximum(wait - 1, 0))


def graze(
    me: Agent,
    world: World,
    rng: Generator,
    sheep_gain: float = 4.0,
    sheep_birth: float = 0.04,
    regrowth_time: int = 30,
    movement: str = "seek",
) -> None:
    if movement == "seek":
        safe = me.patch.neighbors().where(lambda patch: ~patch.agents("wolf").any())
        best = safe.highest("grown", rng)
        # With wolves on all sides it stays.
        there = world.patch(jnp.where(best.exists, best.identity, me.patch.identity))
    else:
        there = me.patch.neighbors().pick(rng)
    me.move_to(there)
    eats = there.claim(when=there.grown)
    there.set(grown=False, countdown=regrowth_time, when=eats)
    live_on(me, rng, me.energy - 1 + sheep_gain * eats, sheep_birth)


def hunt(
    me: Agent,
    world: World,
    rng: Generator,
    wolf_gain: float = 20.0,
    wolf_birth: float = 0.05,
    movement: str = "seek",
) -> None:
    if movement == "seek":
        there = me.patch.neighbors().highest(lambda patch: patch.agents("sheep").any(), rng)
    else:
        there = me.patch.neighbors().pick(rng)
    me.move_to(there)
    prey = there.agents("sheep").pick(rng)
    eats = prey.claim()
    prey.die(when=eats)
    live_on(me, rng, me.energy - 1 + wolf_gain * eats, wolf_birth)


def live_on(me: Agent, rng: Generator, energy: Array, birth: float) -> None:
    starves = energy < 0
    breeds = rng.bernoulli(birth) & ~starves
    me.set(energy=jnp.where(breeds, energy / 2, energy))
    me.hatch(when=breeds)
    me.die(when=starves)


def grow(patch: Patch, world: World, rng: Generator) -> None:
    """Grass that is eaten in time unit t is back at the end of t + regrowth_time."""
    countdown = jnp.maximum(patch.countdown - 1, 0)
    patch.set(grown=patch.countdown == 0, countdown=countdown, when=~patch.grown)
