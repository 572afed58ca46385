"""The second argument of a behaviour: all that is not near the one who acts."""

from functools import partial

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxca._support import user_code
from jaxca.agents import geometry, populations
from jaxca.agents.box import Box
from jaxca.agents.events import EventContext, typed
from jaxca.agents.iterators import Item, Numbered
from jaxca.agents.layout import GLOBALS
from jaxca.agents.sets import Members
from jaxca.agents.tables import WHOLE
from jaxca.agents.views import Agent, Globals, Patch, PatchSet, agent_view
from jaxca.errors import InputError
from jaxca_kernels import ticks


class World:
    __slots__ = ("_context",)

    def __init__(self, context: EventContext) -> None:
        self._context = context

    def __getattr__(self, name: str) -> None:
        if name.startswith("_"):
            raise AttributeError(name)
        offered = ", ".join(own for own in vars(World) if not own.startswith("_"))
        raise InputError(f"The world has no {name}. It has {offered}. Globals are in globals.")

    @property
    def time(self) -> Array:
        """That of this event, as a real number of 32 bits."""
        return ticks.as_real(tuple(self._context.tables.now))

    @property
    def size(self) -> Array:
        """The sides of the box or the grid."""
        space = self._context.space
        if isinstance(space, Box):
            return jnp.asarray(space.sides)
        return jnp.array(geometry.as_grid(space, "world.size").shape, jnp.int32)

    @property
    def globals(self) -> Globals:
        context = self._context
        return Globals(context, context.row if context.actor == GLOBALS else jnp.int32(1))

    def agents(self, kind: str | None = None) -> Members[Agent]:
        """All living agents, with the one who acts. Counting them or picking one takes no pass."""
        with user_code.trusted_scope():
            iterator = populations.all_agents(self._context, kind)
        return Members(iterator, partial(agent_view, self._context, kind))

    def agent(self, identity: ArrayLike) -> Agent:
        """The agent with this identity. It does not exist if it has died or was never born."""
        number = typed("An identity", identity, WHOLE)
        with user_code.trusted_scope():
            return agent_view(self._context, None, Item(populations.row_of(self._context, number)))

    def patches(self) -> PatchSet:
        space = geometry.with_patches(self._context.space, "world.patches")
        return PatchSet.of(self._context, Numbered(space.size, lambda n: Item(n + 1), True))

    def patch(self, identity: ArrayLike) -> Patch:
        """The patch with this number. It does not exist if there is no such number."""
        space = geometry.with_patches(self._context.space, "world.patch")
        number = typed("The number of a patch", identity, WHOLE)
        with user_code.trusted_scope():
            row = jnp.where((number >= 0) & (number < space.size), number + 1, np.int32(0))
        return Patch(self._context, row)

    def waiting(self, resource: str) -> Array:
        """The length of its queue."""
        return self._context.tables.demand[self._context.layout.resource_number(resource), 0]

    def holding(self, resource: str) -> Array:
        """How many agents hold it."""
        return self._context.tables.demand[self._context.layout.resource_number(resource), 1]
