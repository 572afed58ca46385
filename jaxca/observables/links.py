"""The number of links whose two ends differ, which is counted after every step of a time mean."""

import jax.numpy as jnp
from jax import Array

from jaxca import cells
from jaxca._support import checks
from jaxca.observables.base import Sample
from jaxca.spaces import Grid, Space


def can_count_unequal(space: Space) -> bool:
    """Whether `count_unequal` takes this space."""
    return (
        isinstance(space, Grid)
        and space.boundary == "periodic"
        and space.unrolls(1)
        and space.size * space.max_degree <= checks.INT32_MAX
    )


def count_unequal(sample: Sample) -> Array:
    """On a periodic grid, the number of pairs of a site and a neighbour in another state."""
    grid = sample.space
    assert isinstance(grid, Grid)
    state = cells.state_of(sample.cells).reshape(grid.shape)
    around = grid.shifted(state, grid.offsets, 0)
    return sum(jnp.sum(state != around[offset], dtype=jnp.int32) for offset in grid.offsets)
