"""From random words to choices, in integer arithmetic."""

from collections.abc import Sequence
from functools import reduce
from itertools import accumulate

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxca_kernels import wide

#: Probability one, in the units of `thresholds`.
CERTAIN = np.uint32(1 << 31)


def scale(high: Array, low: Array, size: int) -> tuple[Array, Array]:
    """Whole and fractional words of `size` times the 64-bit fraction (high, low)."""
    if size & (size - 1) == 0 and size > 1:
        # The whole part then needs no low word, and the compiler can skip drawing it.
        bits = size.bit_length() - 1
        return high >> (32 - bits), (high << bits) | (low >> (32 - bits))
    whole, fraction = wide.multiply(high, size)
    carried = fraction + wide.multiply(low, size)[0]
    return whole + (carried < fraction).astype(jnp.uint32), carried


def alias_table(weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Walker's table: column i gives i if a random word is under keep[i], and else alias[i]."""
    size, full = len(weights), 1 << 32
    relative = weights / weights.max()
    mass = np.rint(relative * (size * full / relative.sum())).astype(np.int64)
    while missing := size * full - int(mass.sum()):
        mass[np.argsort(-mass)[: min(abs(missing), np.count_nonzero(mass))]] += np.sign(missing)

    # Heavy columns fill the light ones in turn. One that gives too much is filled by the next.
    light, heavy = np.flatnonzero(mass < full), np.flatnonzero(mass >= full)
    needed = np.concatenate([[0], np.cumsum(full - mass[light])])
    spare = np.cumsum(mass[heavy] - full)
    alias = np.arange(size)
    alias[light] = heavy[np.searchsorted(spare, needed[:-1], side="right")]
    overdrawn = needed[np.searchsorted(needed, spare)] - spare
    alias[heavy[:-1]] = np.where(overdrawn[:-1] > 0, heavy[1:], heavy[:-1])
    mass[heavy] = full - overdrawn
    return np.minimum(mass, full - 1).astype(np.uint32), alias.astype(np.int32)


def thresholds(probabilities: Sequence[Array]) -> list[Array]:
    """Cumulative probabilities in units of 2^-31, one between each outcome and the next."""

    def units(probability: Array) -> Array:
        return jnp.round(probability * np.float32(CERTAIN)).astype(jnp.uint32)

    # Each is taken from its smaller side: float32 cannot tell 1 - 1e-8 from 1.
    below = accumulate(probabilities[:-1])
    above = reversed(list(accumulate(probabilities[:0:-1])))
    return [
        jnp.where(left <= right, units(left), CERTAIN - units(right))
        for left, right in zip(below, above, strict=True)
    ]


def choose(limits: Sequence[Array], word: Array) -> Array:
    """The outcome that a random word picks, given `thresholds`."""
    return reduce(
        lambda chosen, index: jnp.where(word >> 1 >= limits[index], np.int32(index + 1), chosen),
        range(len(limits)),
        jnp.zeros_like(word, jnp.int32),
    )


def uniform(word: Array) -> Array:
    """A float in [0, 1), from the top 24 bits."""
    return (word >> 8).astype(jnp.float32) * np.float32(2**-24)


def exponential(high: Array, low: Array) -> Array:
    """A wait of mean 1 from 64 bits, as precise in both tails as float32 allows."""
    upper = high >= CERTAIN
    high, low = (jnp.where(upper, ~word, word).astype(jnp.float32) for word in (high, low))
    tail = (high + (low + 0.5) * np.float32(2**-32)) * np.float32(2**-32)
    return -jnp.where(upper, jnp.log(tail), jnp.log1p(-tail))
