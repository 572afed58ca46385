"""Sums over wide neighbourhoods, at a cost for each row of one and not for each site of it."""

from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxca_kernels.halo import Modes, Offset, pad


def sums(values: Array, offsets: Sequence[Offset], modes: Modes, fill: int) -> Array:
    """For each entry, the sum of the entries at the offsets from it, as int32."""
    steps = np.array(sorted(offsets), np.int32)
    widths = np.abs(steps).max(0)
    # A run is some offsets that follow one another along the last axis.
    onward = np.eye(values.ndim, dtype=np.int32)[-1]
    firsts = np.flatnonzero(np.append(True, np.any(np.diff(steps, axis=0) != onward, axis=1)))
    lasts = np.append(firsts[1:], len(steps)) - 1
    runs = jnp.asarray(np.stack([steps[firsts], steps[lasts] + onward], 1) + widths)
    padded = pad(values.astype(jnp.int32), [(width, width) for width in widths], modes, fill)
    before = jnp.pad(jnp.cumsum(padded, -1, jnp.int32), [(step, 0) for step in onward])

    def add(number: Array, total: Array) -> Array:
        start, end = (
            lax.dynamic_slice(before, tuple(runs[number, side]), values.shape) for side in (0, 1)
        )
        return total + (end - start)

    return lax.fori_loop(0, len(runs), add, jnp.zeros(values.shape, jnp.int32))
