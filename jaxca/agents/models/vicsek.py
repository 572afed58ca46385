"""Particles that align with their neighbours (after Vicsek and others, 1995)."""

import math

import jax.numpy as jnp
import numpy as np

from jaxca._support import checks
from jaxca.agents.box import Box
from jaxca.agents.model import AgentModel
from jaxca.agents.models._sizes import Size, two_sides
from jaxca.agents.parts import Kind
from jaxca.agents.snapshots import Snapshot
from jaxca.agents.views import Agent
from jaxca.agents.world import World
from jaxca.rules.generator import Generator


def vicsek(size: Size = 10, birds: int = 400, **parameters: object) -> AgentModel:
    """Birds in a periodic box align with those nearby.

    A bird takes the mean direction of all within `radius`, itself included, turns from it by a
    uniformly random angle between -noise/2 and noise/2, and flies `speed` in the new direction.
    """
    return AgentModel(
        {"bird": Kind(checks.whole("birds", birds, 1), {"heading": (1.0, 0.0)})},
        fly,
        Box(two_sides(size)),
        setup=face_anywhere,
        parameters=parameters,
        limits={"noise": (0, 2 * math.pi), "speed": (0, math.inf), "radius": (0, math.inf)},
        reporters={"polarization": polarization},
        headline="polarization",
        schedule="synchronous",
        name="vicsek",
    )


def face_anywhere(me: Agent, world: World, rng: Generator) -> None:
    angle = rng.uniform(-math.pi, math.pi)
    me.set(heading=jnp.stack([jnp.cos(angle), jnp.sin(angle)]))


def fly(
    me: Agent,
    world: World,
    rng: Generator,
    noise: float = 2.0,
    speed: float = 0.03,
    radius: float = 1.0,
) -> None:
    total = me.heading + me.within(radius).sum("heading")
    length = jnp.sqrt(jnp.square(total).sum())
    # Headings that cancel have no mean direction, and the bird keeps its own.
    x, y = jnp.where(length > 0, total / jnp.where(length > 0, length, 1), me.heading)
    turn = noise * (rng.random() - 0.5)
    cos, sin = jnp.cos(turn), jnp.sin(turn)
    heading = jnp.stack([cos * x - sin * y, sin * x + cos * y])
    me.set(heading=heading)
    me.move_by(speed * heading)


def polarization(snapshot: Snapshot) -> float:
    """The length of the mean heading: 1 if all fly one way, and near 0 in disorder."""
    return float(np.linalg.norm(snapshot.agents().heading.mean(axis=0)))
