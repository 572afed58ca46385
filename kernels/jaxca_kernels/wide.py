"""Exact integer arithmetic past 32 bits, without JAX's 64-bit mode.

A wide number is a tuple of uint32 arrays, the most significant word first.
"""

from functools import reduce

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

Wide = tuple[Array, ...]

_ROW = 1 << 16


def less(left: Wide, right: Wide) -> Array:
    result = left[-1] < right[-1]
    for a, b in zip(left[-2::-1], right[-2::-1], strict=True):
        result = (a < b) | ((a == b) & result)
    return result


def equal(left: Wide, right: Wide) -> Array:
    return reduce(jnp.logical_and, map(jnp.equal, left, right))


def select(condition: Array, chosen: Wide, otherwise: Wide) -> Wide:
    return tuple(jnp.where(condition, a, b) for a, b in zip(chosen, otherwise, strict=True))


def add(left: Wide, right: Wide) -> Wide:
    """The sum of two-word numbers."""
    low = left[1] + right[1]
    return left[0] + right[0] + (low < left[1]).astype(jnp.uint32), low


def subtract(left: Wide, right: Wide) -> Wide:
    """The difference of two-word numbers."""
    return left[0] - right[0] - (left[1] < right[1]).astype(jnp.uint32), left[1] - right[1]


def multiply(word: Array, factor: int | Array) -> tuple[Array, Array]:
    """The 64-bit product of two words."""
    # Built from 16-bit halves because `lax.mulhi` does not compile on sharded arrays.
    other = np.uint32(factor) if isinstance(factor, int) else factor.astype(jnp.uint32)
    a1, a0, b1, b0 = word >> 16, word & 0xFFFF, other >> 16, other & 0xFFFF
    middle = a1 * b0 + ((a0 * b0) >> 16)
    high = a1 * b1 + (middle >> 16) + (((middle & 0xFFFF) + a0 * b1) >> 16)
    return high, word * other


def sortable(values: Array) -> Array:
    """Words that are in the same order as the int32 or float32 values. NaN is the lowest."""
    sign = np.uint32(1 << 31)
    if not jnp.issubdtype(values.dtype, jnp.floating):
        return values.astype(jnp.int32).astype(jnp.uint32) ^ sign
    size = lax.bitcast_convert_type(jnp.abs(values.astype(jnp.float32)), jnp.uint32)
    return jnp.where(
        jnp.isnan(values), np.uint32(0), jnp.where(values < 0, sign - size, sign + size)
    )


def maximum(values: Wide, where: Array) -> Wide:
    """The largest of the values picked by `where`; zero if there are none."""
    result = []
    for word in values:
        result.append(jnp.max(jnp.where(where, word, np.uint32(0))))
        where &= word == result[-1]
    return tuple(result)


def smallest(values: Wide, count: ArrayLike) -> Array:
    """Mark the `count` smallest values, leaving out any group of equals that does not fit whole."""
    # Bisect for the largest bound with at most `count` values under it: far cheaper than a sort.
    bound = jnp.zeros(len(values), jnp.uint32)

    def try_bit(bit: Array, bound: Array) -> Array:
        raised = bound.at[bit // 32].add(np.uint32(1 << 31) >> (bit % 32).astype(jnp.uint32))
        return jnp.where(jnp.sum(less(values, tuple(raised))) <= count, raised, bound)

    bound = lax.fori_loop(0, 32 * len(values), try_bit, bound)
    return less(values, tuple(bound)) | (jnp.asarray(count) >= values[0].size)


def partial_sums(values: Array) -> Array:
    """Sums of a vector that cannot overflow; `total` finishes them on the host."""
    values = values.astype(jnp.uint32)
    if values.size > _ROW:
        values = jnp.pad(values, (0, -values.size % _ROW))
    rows = values.reshape(-1, min(values.size, _ROW))
    return jnp.stack([half.sum(1, dtype=jnp.uint32) for half in (rows >> 16, rows & 0xFFFF)])


def total(sums: np.ndarray) -> np.ndarray:
    """Finish `partial_sums`, which fill the last two axes, in 64 bits."""
    halves = sums.sum(-1, dtype=np.int64)
    return (halves[..., 0] << 16) + halves[..., 1]


def rounded_total(sums: Array) -> Array:
    """`total` on the device, as float32."""
    halves = sums.sum(-1, dtype=jnp.float32)
    return halves[..., 0] * 2.0**16 + halves[..., 1]
