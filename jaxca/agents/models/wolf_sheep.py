"""Wolves eat sheep, and sheep eat grass (after Wilensky, 1997)."""

import jax.numpy as jnp
from jax.typing import ArrayLike

from jaxca.agents import Kind, Patches
from jaxca.agents.model import AgentModel
from jaxca.agents.views import Agent, Patch
from jaxca.agents.world import World
from jaxca.rules.generator import Generator
from jaxca.spaces import Grid


def wolf_sheep(
    size: int | tuple[int, int] = 20, sheep: int = 100, wolves: int = 50, **parameters: ArrayLike
) -> AgentModel:
    """In each time unit all sheep act, then all wolves, and then the grass grows."""
    energy = {"energy": 0.0}
    return AgentModel(
        {"sheep": Kind(sheep, energy), "wolf": Kind(wolves, energy)},
        [{"sheep": graze}, {"wolf": hunt}, {"patches": grow}],
        Grid((size, size) if isinstance(size, int) else size, "von-neumann"),
        patches=Patches({"grown": True, "countdown": 0}),
        setup=[{"sheep": feed_sheep, "wolf": feed_wolf}, {"patches": sow}],
        parameters=parameters,
        headline="count_sheep",
        name="wolf-sheep",
    )


def feed_sheep(me: Agent, world: World, rng: Generator, sheep_gain: float = 4.0) -> None:
    me.set(energy=rng.uniform(0, 2 * sheep_gain))


def feed_wolf(me: Agent, world: World, rng: Generator, wolf_gain: float = 20.0) -> None:
    me.set(energy=rng.uniform(0, 2 * wolf_gain))


def sow(patch: Patch, world: World, rng: Generator, regrowth_time: int = 30) -> None:
    patch.set(grown=rng.bernoulli(0.5), countdown=rng.integers(regrowth_time))


def graze(
    me: Agent,
    world: World,
    rng: Generator,
    sheep_gain: float = 4.0,
    sheep_birth: float = 0.04,
    regrowth_time: int = 30,
) -> None:
    there = me.patch.neighbors().pick(rng)
    me.move_to(there)
    eats = there.claim(when=there.grown)
    there.set(grown=False, countdown=regrowth_time, when=eats)
    live_on(me, rng, me.energy - 1 + sheep_gain * eats, sheep_birth)


def hunt(
    me: Agent, world: World, rng: Generator, wolf_gain: float = 20.0, wolf_birth: float = 0.05
) -> None:
    there = me.patch.neighbors().pick(rng)
    me.move_to(there)
    prey = there.agents("sheep").pick(rng)
    eats = prey.claim()
    prey.die(when=eats)
    live_on(me, rng, me.energy - 1 + wolf_gain * eats, wolf_birth)


def live_on(me: Agent, rng: Generator, energy: ArrayLike, birth: float) -> None:
    starves = jnp.less(energy, 0)
    breeds = rng.bernoulli(birth) & ~starves
    me.set(energy=jnp.where(breeds, energy / 2, energy))
    me.hatch(when=breeds)
    me.die(when=starves)


def grow(patch: Patch, world: World, rng: Generator) -> None:
    patch.set(grown=patch.countdown <= 1, countdown=patch.countdown - 1, when=~patch.grown)
