"""Decide between simultaneous moves that share a site.

`ends` has the shape (2, moves), and holds the two sites of each move, all under `sites`.
"""

from collections.abc import Callable

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxca_kernels.wide import Wide

_LAST = np.uint32(0xFFFFFFFF)


def by_rank(ends: Array, wanted: Array, ranks: Wide, sites: int) -> Array:
    """The moves granted in order of their distinct ranks, each unless one of its sites is taken."""

    def grant_leaders(carry: tuple[Array, Array]) -> tuple[Array, Array]:
        granted, undecided = carry
        leading = jnp.broadcast_to(undecided, ends.shape)
        for word in ranks:
            lowest = jnp.full(sites, _LAST).at[ends].min(jnp.where(leading, word, _LAST))
            leading &= lowest[ends] == word
        granted |= leading.all(0)
        return granted, undecided & ~(_uses(ends, granted, sites)[ends] > 0).any(0)

    start = jnp.zeros_like(wanted), wanted
    return lax.while_loop(lambda carry: carry[1].any(), grant_leaders, start)[0]


def uncontested(
    ends: Array,
    wanted: Array,
    sites: int,
    mirrors: Callable[[Array], Array | bool] = lambda reverse: True,
) -> Array:
    """The moves that share a site with no other. Two that mirror each other count as one.

    `mirrors` gets for each move the number of the one in the reverse direction, and says whether
    the two would do the same.
    """
    source, target = ends
    numbers = jnp.where(wanted, jnp.arange(len(source), dtype=jnp.int32), -1)
    reverse = jnp.full(sites, -1, jnp.int32).at[source].max(numbers)[target]
    mutual = (reverse >= 0) & (target[reverse] == source)
    wanted &= ~(mutual & mirrors(reverse)) | (source < target)
    return wanted & (_uses(ends, wanted, sites)[ends] == 1).all(0)


def _uses(ends: Array, counted: Array, sites: int) -> Array:
    return jnp.zeros(sites, jnp.int32).at[ends].add(counted[None].astype(jnp.int32))
