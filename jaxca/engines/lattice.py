"""Evaluate a function of (cell, neighbors) at one site or at all of them."""

from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxca.engines.transition import Transition
from jaxca.spaces import Grid, Space
from jaxca.spaces.base import Reader
from jaxca.spaces.grid import GridNeighbors
from jaxca_kernels import wide
from jaxca_kernels.executors import read
from jaxca_kernels.halo import Offset
from jaxca_kernels.wide import Wide


def current(state: Array) -> Reader:
    return lambda site: read(state, site).astype(jnp.int32)


def as_of(site: Array, old: Array, new: Array, ranks: Wide) -> Reader:
    """What a site sees during a sweep: the new state of lower ranks, and the old of the rest."""
    own = tuple(read(word, site) for word in ranks)

    def seen(other: Array) -> Array:
        earlier = wide.less(tuple(read(word, other) for word in ranks), own)
        return jnp.where(earlier, current(new)(other), current(old)(other))

    return seen


def on_stencil(
    function: Callable[..., Any],
    grid: Grid,
    reach: int,
    cells: Array,
    seen: Mapping[Offset, Array],
    *extras: Any,
) -> Any:
    """`function(cell, neighbors, *extras)` at every site, given what it sees at each offset."""
    present = {} if grid.regular else grid.shifted(jnp.ones(grid.shape, bool), list(seen), False)

    def at_site(cell: Array, seen: dict, present: dict, *extras: Any) -> Any:
        def read_offset(offset: Offset) -> tuple[Array, Any]:
            return seen[offset].astype(jnp.int32), present.get(offset, True)

        return function(cell.astype(jnp.int32), GridNeighbors(grid, read_offset, reach), *extras)

    # One vmap an axis: flattening the slices would stop them from fusing.
    for _ in grid.shape:
        at_site = jax.vmap(at_site)
    return at_site(cells, dict(seen), dict(present), *extras)


def everywhere(
    function: Callable[..., Any],
    space: Space,
    reach: int,
    footprint: tuple[Offset, ...] | None,
    state: Array,
    *extras: Any,
) -> Any:
    """`function(cell, neighbors, *extras)` at every site of a flat state."""
    if footprint is not None and isinstance(space, Grid):
        cells, *shaped = jax.tree.map(lambda flat: flat.reshape(space.shape), (state, *extras))
        seen = space.shifted(cells, footprint, space.outside)
        result = on_stencil(function, space, reach, cells, seen, *shaped)
        return jax.tree.map(lambda array: array.reshape(space.size), result)

    def at_site(site: Array, cell: Array, *extras: Any) -> Any:
        neighbors = space.neighbors(site, current(state), reach)
        return function(cell.astype(jnp.int32), neighbors, *extras)

    return jax.vmap(at_site)(jnp.arange(space.size, dtype=jnp.int32), state, *extras)


def rule_everywhere(
    function: Callable[..., Any], transition: Transition, state: Array, *extras: Any
) -> Any:
    """`everywhere`, for a function that reads what the rule reads."""
    reach, footprint = transition.rule.reach, transition.footprint
    return everywhere(function, transition.space, reach, footprint, state, *extras)
