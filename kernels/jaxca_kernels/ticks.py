"""Times of agent models: two words, the whole time units and the ticks into the next.

The number of ticks in a unit is divisible by 1 to 16 and by 10,000, so that ten delays of 0.1 add
up to exactly 1. Two numbers of ticks can be added within a word.
"""

import math
from fractions import Fraction
from typing import cast

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxca_kernels.wide import Wide

PER_UNIT = 1_441_440_000
#: Later than the end of any run.
NEVER = cast(Wide, (np.uint32(0xFFFFFFFF), np.uint32(0)))

_LONGEST = 2**31 - 1
_DECIMALS = 10_000


def exact(time: Fraction) -> np.ndarray:
    """The last tick at or before a time, on the host."""
    return np.array(
        divmod(math.floor(min(time, Fraction(_LONGEST)) * PER_UNIT), PER_UNIT), np.uint32
    )


def later(time: Wide, span: Wide) -> Wide:
    ticks = time[1] + span[1]
    carry = ticks >= np.uint32(PER_UNIT)
    whole = time[0] + span[0] + carry.astype(jnp.uint32)
    return whole, jnp.where(carry, ticks - np.uint32(PER_UNIT), ticks)


def between(start: Wide, end: Wide) -> Wide:
    borrow = end[1] < start[1]
    ticks = end[1] - start[1] + jnp.where(borrow, np.uint32(PER_UNIT), np.uint32(0))
    return end[0] - start[0] - borrow.astype(jnp.uint32), ticks


def span_of(delay: Array) -> Wide:
    """A float32 that is not negative, as a span.

    One that is the nearest float to a number with four decimal places is taken to be that number.
    """
    delay = jnp.minimum(delay, np.float32(2**31))
    whole = jnp.floor(delay)
    rest = delay - whole
    decimals = jnp.round(rest * np.float32(_DECIMALS))
    # A comparison of two quotients would depend on how the compiler divides.
    error = jnp.abs(rest * np.float32(_DECIMALS) - decimals)
    is_decimal = error <= delay * np.float32(_DECIMALS * 2.0**-23)
    ticks = jnp.where(
        is_decimal,
        decimals.astype(jnp.uint32) * np.uint32(PER_UNIT // _DECIMALS),
        (rest * np.float32(PER_UNIT)).astype(jnp.uint32),
    )
    return whole.astype(jnp.uint32), jnp.minimum(ticks, np.uint32(PER_UNIT - 1))


def as_real(time: Wide) -> Array:
    whole, ticks = (word.astype(jnp.float32) for word in time)
    return whole + ticks / np.float32(PER_UNIT)
