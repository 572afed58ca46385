"""Steer how XLA's CPU backend fuses loops."""

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.custom_batching import custom_vmap


def in_one_pass(first: Array, second: Array) -> tuple[Array, Array]:
    """Two arrays of words that share most of their work, computed by one loop."""
    return lax.platform_dependent(first, second, cpu=_as_one_reduction, default=lambda a, b: (a, b))


@custom_vmap
def _as_one_reduction(first: Array, second: Array) -> tuple[Array, Array]:
    # A CPU fusion has one output, so shared work would be done once for each. A variadic reduction
    # is the exception, and also keeps consumers from recomputing the words.
    zero = np.uint32(0)
    padded = tuple(jnp.stack([word, jnp.zeros_like(word)]) for word in (first, second))
    return lax.reduce(padded, (zero, zero), lambda a, b: (a[0] | b[0], a[1] | b[1]), (0,))


@_as_one_reduction.def_vmap
def _batched(
    size: int, batched: list[bool], *pair: Array
) -> tuple[tuple[Array, Array], tuple[bool, bool]]:
    # The reduced axis must stay the first, or the loop over the others is not vectorized as well.
    whole = (
        a if on else jnp.broadcast_to(a, (size, *a.shape))
        for a, on in zip(pair, batched, strict=True)
    )
    return _as_one_reduction(*whole), (True, True)
