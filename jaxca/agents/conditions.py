"""The condition on which the runs of an agent model stop."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxca._support import user_code
from jaxca.agents.behaviors import Scene
from jaxca.agents.events import EventContext, flag
from jaxca.agents.layout import GLOBALS, Layout
from jaxca.agents.world import World
from jaxca.errors import InputError


class Comparand(NamedTuple):
    """A number that a run keeps up to date, so that a claim about it costs no pass."""

    read: Callable[..., Array]
    argument: str | None = None


def comparands(layout: Layout) -> dict[str, Comparand]:
    """By the names of the observables."""
    found = {"population": Comparand(_count)}
    for kind in layout.kind_names:
        found[f"count_{kind}"] = Comparand(_count, kind)
        found[f"extinct_{kind}"] = Comparand(_is_extinct, kind)
    for resource in layout.resources:
        found[f"waiting_{resource}"] = Comparand(World.waiting, resource)
    if len(layout.resources) == 1:
        found["waiting"] = Comparand(World.waiting, layout.resources[0])
    scalars = (name for name, field in layout.global_fields if not field.shape)
    return found | {name: Comparand(_global, name) for name in scalars}


@dataclass(frozen=True)
class Claims:
    """A function of the world: whether all claims of any one alternative hold."""

    alternatives: tuple[tuple[tuple[Comparand, Callable, float], ...], ...]

    def __call__(self, world: World) -> Array:
        def holds(comparand: Comparand, relation: Callable, bound: float) -> Array:
            value = comparand.read(world, comparand.argument)
            is_whole = value.dtype != np.float32 and bound.is_integer() and abs(bound) < 2**31
            return relation(value, np.int32(bound) if is_whole else np.float32(bound))

        each = (reduce(jnp.logical_and, (holds(*c) for c in own)) for own in self.alternatives)
        return reduce(jnp.logical_or, each)


class StopCondition(NamedTuple):
    function: Callable[[World], object]
    #: The claim in its usual spelling, or the name of the function.
    text: str

    @property
    def what(self) -> str:
        return f"The condition {self.text}"

    def evaluate(self, scene: Scene) -> tuple[user_code.Checked, frozenset[str]]:
        """Whether it holds, and the lists that it goes through."""
        lists: set[str] = set()

        def ask() -> Array:
            row = jnp.int32(1)
            context = EventContext(scene.layout, scene.space, scene.tables, GLOBALS, row, None)
            holds = jnp.asarray(flag(self.function(World(context))))
            if context.event.writes:
                raise InputError(f"{self.what} may read the world, but not change it.")
            lists.update(context.lists)
            return holds

        with user_code.explained(self.what):
            return user_code.call(self.what, ask), frozenset(lists)


def _count(world: World, kind: str | None) -> Array:
    return world.agents(kind).count()


def _is_extinct(world: World, kind: str) -> Array:
    return _count(world, kind) == 0


def _global(world: World, name: str) -> Array:
    return getattr(world.globals, name)
