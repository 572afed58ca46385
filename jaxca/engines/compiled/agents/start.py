"""The agents, patches and links with which a run begins."""

from typing import Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxca.agents.box import Box
from jaxca.agents.layout import AGENTS, GLOBALS, LINKS, PATCHES
from jaxca.agents.model import AgentModel
from jaxca.agents.tables import entry
from jaxca.engines.compiled.agents.population import WorldTables
from jaxca.engines.compiled.agents.state import WorldState
from jaxca_kernels import sampling
from jaxca_kernels.compiler.memory import lasting
from jaxca_kernels.compiler.products import uniform_index
from jaxca_kernels.compiler.statements import Refs, for_each, get, put, when
from jaxca_kernels.threefry import WORD_ROUNDS, threefry

# In the column `_place`, until the agent has been given one.
_ANYWHERE = -1


class Start(eqx.Module):
    #: By table. The ends of a link are identities.
    rows: dict[str, np.ndarray]
    population: int = eqx.field(static=True)
    #: The first identity and the number of each kind whose agents are alike, and share one row.
    alike: tuple[tuple[int, int], ...] = eqx.field(static=True)
    key: Refs

    def __init__(self, model: AgentModel) -> None:
        columns, patches = model.layout.columns, model.patch_space
        agents, alike, born = [], [], 0
        for number, name in enumerate(model.layout.kind_names, 1):
            kind = model.kinds[name]
            values: dict[str, Any] = {"_kind": number, **kind.fields, **kind.start}
            if model.space is not None and kind.at is None:
                values["_place"] = _ANYWHERE
            elif isinstance(model.space, Box):
                values["_position"] = kind.at
            elif model.space is not None:
                values["_place"] = np.asarray(kind.at) + 1
            are_alike = kind.count > 1 and kind.at is None and not kind.start
            if are_alike:
                alike.append((born, kind.count))
            agents.append(columns[AGENTS].rows(1 if are_alike else kind.count, values.items()))
            born += kind.count
        self.population, self.alike = born, tuple(alike)
        self.rows = {
            AGENTS: np.concatenate(agents),
            GLOBALS: columns[GLOBALS].rows(1, model.globals.items()),
        }
        if patches is not None:
            given = model.patches.fields | model.patches.start
            # Patches that are all alike share one row.
            count = patches.size if model.patches.start else 1
            self.rows[PATCHES] = columns[PATCHES].rows(count, given.items())
        if (links := model.links) is not None and len(links.edges):
            given = {"_ends": links.edges, **links.fields, **links.start}
            self.rows[LINKS] = columns[LINKS].rows(len(links.edges), given.items())
        self.key = lasting(np.uint32, 2)

    def fill(self, state: WorldState) -> None:
        world, rows = state.world, self.rows

        def patch(number: Array) -> None:
            shared = jnp.minimum(number, len(rows[PATCHES]) - 1)
            state.copy_row(PATCHES, number + 1, rows[PATCHES], shared)

        def agent(number: Array) -> None:
            row = number + 1
            repeats = sum(jnp.clip(number - first, 0, count - 1) for first, count in self.alike)
            state.copy_row(AGENTS, row, rows[AGENTS], number - repeats)
            if world.space is not None:
                when(world.read(row, "_place") == _ANYWHERE, lambda: self._place(world, number))
            world.admit(row)

        def link(number: Array) -> None:
            def fill(row: Array) -> None:
                state.copy_row(LINKS, row, rows[LINKS], number)

            assert state.links is not None
            source, target = (entry(rows[LINKS], number, np.int32(end)) + 1 for end in (0, 1))
            state.links.make(world, source, target, fill)

        state.copy_row(GLOBALS, jnp.int32(1), rows[GLOBALS], jnp.int32(0))
        if isinstance(world.space, Box):
            put(world.tables.cells, world.space.cells_for(jnp.int32(self.population)))
        if PATCHES in rows:
            for_each(0, world.patches, patch)
        if self.population:
            for_each(0, self.population, agent)
        if LINKS in rows:
            for_each(0, len(rows[LINKS]), link)

    def _place(self, world: WorldTables, identity: Array) -> None:
        row, key = identity + 1, get(self.key)
        if not isinstance(world.space, Box):
            words = threefry(key, identity, np.uint32(0), WORD_ROUNDS)
            world.write(row, "_place", uniform_index(words, jnp.int32(world.patches)) + 1)
            return
        axes = np.arange(world.space.dimensions, dtype=np.uint32)
        shares = sampling.uniform(threefry(key, identity, axes, WORD_ROUNDS)[0])
        world.write(row, "_position", world.space.inside(shares * world.space.sides))


def defaults_of(model: AgentModel) -> dict[str, np.ndarray]:
    """The rows from which a newborn of each kind and a new link begin."""
    columns = model.layout.columns
    kinds = [
        columns[AGENTS].rows(1, [("_kind", number), *model.kinds[name].fields.items()])
        for number, name in enumerate(model.layout.kind_names, 1)
    ]
    link_fields = {} if model.links is None else model.links.fields
    return {AGENTS: np.concatenate(kinds), LINKS: columns[LINKS].rows(1, link_fields.items())}
