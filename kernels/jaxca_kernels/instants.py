"""Times in fixed point, since float32 can hold neither late times nor short waits.

An instant is three words: a step, and the whole and fractional ticks into it. A step of `length`
ticks (two words) owns its end but not its start. A span has the same form, with under a step of
ticks.
"""

from typing import cast

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxca_kernels import wide
from jaxca_kernels.wide import Wide

#: Later than the end of any run.
NEVER = cast(Wide, (np.uint32(0xFFFFFFFF),) * 3)
_FIRST = cast(Wide, (np.uint32(0), np.uint32(0), np.uint32(1)))


def later(instant: Wide, span: Wide, length: Array | np.ndarray) -> Wide:
    whole_step = tuple(length)
    ticks = wide.add(instant[1:], span[1:])
    carry = wide.less(whole_step, ticks)
    borrow = (ticks[0] == 0) & (ticks[1] == 0)
    ticks = wide.select(carry, wide.subtract(ticks, whole_step), ticks)
    step = instant[0] + span[0] + carry.astype(jnp.uint32) - borrow.astype(jnp.uint32)
    return step, *wide.select(borrow, whole_step, ticks)


def earlier(instant: Wide, span: Wide, length: Array | np.ndarray) -> Wide:
    """The inverse of `later`. In place of time 0 or before, it gives the first instant of a run."""
    borrow = ~wide.less(span[1:], instant[1:])
    ticks = wide.select(borrow, wide.add(instant[1:], tuple(length)), instant[1:])
    steps = span[0] + borrow.astype(jnp.uint32)
    found = instant[0] - steps, *wide.subtract(ticks, span[1:])
    return wide.select(instant[0] < steps, _FIRST, found)


def span_of(steps: Array, length: Array | np.ndarray) -> Wide:
    """A float number of steps as a span, which is never empty. `length` must be whole."""
    steps = jnp.minimum(steps, np.float32(2**31))
    ticks = (steps - jnp.floor(steps)) * length[0].astype(jnp.float32)
    fraction = ((ticks - jnp.floor(ticks)) * np.float32(2**32)).astype(jnp.uint32)
    whole = jnp.minimum(ticks.astype(jnp.uint32), length[0] - 1)
    return steps.astype(jnp.uint32), whole, jnp.where(steps < 2**-30, fraction | 1, fraction)


def share_of_step(ticks: Wide, length: Array | np.ndarray) -> Array:
    def real(words: Wide) -> Array:
        return words[0].astype(jnp.float32) + words[1].astype(jnp.float32) * np.float32(2**-32)

    return real(ticks) / real(tuple(length))


def count_before(sorted_instants: Array, instant: Wide) -> Array:
    """How many rows of `sorted_instants` come before the instant."""
    rows, count = len(sorted_instants), jnp.int32(0)
    for bit in reversed(range(rows.bit_length())):
        trial = count + (1 << bit)
        before = wide.less(tuple(sorted_instants[jnp.minimum(trial, rows) - 1]), instant)
        count = jnp.where(before & (trial <= rows), trial, count)
    return count
