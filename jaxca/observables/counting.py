"""Counts of sites and of links that are quick enough to take after every step of a time mean.

On a CPU, XLA makes vector code of work on flat bytes and of sums over 32 of them. It adds up longer
rows, and rolls the short rows of a grid, one entry at a time. It also repeats a count for each
use of it, so a caller should use each count once.
"""

from collections import Counter
from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxca import cells
from jaxca._support import checks
from jaxca.observables.base import Sample
from jaxca.spaces import Grid, Space
from jaxca_kernels.halo import Offset

_BYTES_IN_A_SUM = 32
# So many flags can be added site by site, and that sum still fits a byte.
_FLAGS_IN_A_BYTE = 255 // _BYTES_IN_A_SUM
# Longer rows roll quickly, and the masks of a larger grid would weigh on the compiler.
_LONGEST_MASKED_ROW, _MOST_MASKED_SITES = 256, 2**20


def can_count(space: Space) -> bool:
    """Whether `count_true` can count the sites of this space."""
    return space.size <= checks.INT32_MAX


def count_true(flags: Sequence[Array]) -> Array:
    """The number of true entries in some flat arrays of one length, as int32."""
    total = jnp.int32(0)
    for first in range(0, len(flags), _FLAGS_IN_A_BYTE):
        added = sum(flag.astype(jnp.uint8) for flag in flags[first : first + _FLAGS_IN_A_BYTE])
        rows, rest = jnp.split(added, [flags[0].size // _BYTES_IN_A_SUM * _BYTES_IN_A_SUM])
        sums = rows.reshape(-1, _BYTES_IN_A_SUM).sum(1, dtype=jnp.uint8)
        total += sums.sum(dtype=jnp.int32) + rest.sum(dtype=jnp.int32)
    return total


def can_count_unequal(space: Space) -> bool:
    """Whether `count_unequal` takes this space."""
    return (
        isinstance(space, Grid)
        and space.boundary == "periodic"
        and space.unrolls(1)
        and space.size * space.max_degree <= checks.INT32_MAX
    )


def distinct_links(grid: Grid) -> Counter[Offset]:
    """An offset and its opposite meet the same pairs, so only one is given, with their number."""
    return Counter(max(offset, tuple(-step for step in offset)) for offset in grid.offsets)


def count_unequal(sample: Sample) -> Array:
    """On a periodic grid, the number of pairs of a site and a neighbour in another state."""
    if sample.unequal_links is not None:
        return sample.unequal_links
    state, grid = cells.state_of(sample.cells), sample.space
    assert isinstance(grid, Grid)
    repeats = distinct_links(grid)
    total = jnp.int32(0)
    for times in sorted(set(repeats.values())):
        offsets = [offset for offset, count in repeats.items() if count == times]
        total += times * count_true([state != other for other in _rolled(state, grid, offsets)])
    return total


def _rolled(state: Array, grid: Grid, offsets: Sequence[Offset]) -> list[Array]:
    """For each offset, the flat array of the states that lie there."""
    if grid.shape[-1] > _LONGEST_MASKED_ROW or grid.size > _MOST_MASKED_SITES:
        shaped, axes = state.reshape(grid.shape), range(len(grid.shape))
        return [jnp.roll(shaped, [-step for step in offset], axes).ravel() for offset in offsets]
    distances = [_flat_distances(grid, offset) for offset in offsets]
    margin = max(1, *(int(np.abs(distance).max()) for distance in distances))
    padded = jnp.concatenate([state[-margin:], state, state[:margin]])
    rolled = []
    for distance in distances:
        first, *others = np.unique(distance).tolist()
        found = padded[margin + first :][: grid.size]
        for other in others:
            found = jnp.where(distance == other, padded[margin + other :][: grid.size], found)
        rolled.append(found)
    return rolled


def _flat_distances(grid: Grid, offset: Offset) -> np.ndarray:
    """How far along the flat state, taken as a ring, each site finds the site at this offset."""
    distance = np.full(grid.shape, offset[0])
    places = np.indices(grid.shape, sparse=True)
    for place, step, side in zip(places[1:], offset[1:], grid.shape[1:], strict=True):
        distance = distance * side + (place + step) % side - place
    return distance.ravel()
