"""Boolean logic on 32 independent lanes a word."""

from collections.abc import Hashable, Sequence
from functools import cache

import jax.numpy as jnp
import numpy as np
from jax import Array

LANES = 32
ZEROS = np.uint32(0)
ONES = np.uint32(0xFFFFFFFF)


def select(condition: Array, chosen: Array, otherwise: Array) -> Array:
    return otherwise ^ (condition & (chosen ^ otherwise))


def count(planes: Sequence[Array]) -> list[Array]:
    """How many planes are set in each lane, as binary digits, the least significant first."""
    digits = []
    column = list(planes)
    while column:
        carries = []
        while len(column) > 2:
            a, b, c, *column = column
            odd = a ^ b
            column.append(odd ^ c)
            carries.append(select(odd, c, a))
        if len(column) == 2:
            carries.append(column[0] & column[1])
            column = [column[0] ^ column[1]]
        digits.append(column[0])
        column = carries
    return digits


def lookup(digits: Sequence[Array], entries: Sequence[bool | Array | None]) -> Array:
    """`entries[i]` in each lane, where i has the binary `digits`, the most significant first.

    An entry is a constant, words with a value in each lane, or None if it is never reached.
    Constants and repeats fold away, so a constant table costs only the logic that it needs.
    """
    # Decision-diagram nodes are plain tuples, so equal subtrees are recognised and built once.
    nodes: list[Hashable] = [
        entry if entry is None or isinstance(entry, bool) else ("entry", index)
        for index, entry in enumerate(entries)
    ]
    for digit in reversed(range(len(digits))):
        nodes = [
            low if high is None or high == low else high if low is None else (digit, low, high)
            for low, high in zip(nodes[::2], nodes[1::2], strict=True)
        ]

    @cache
    def build(node: bool | tuple) -> Array:
        match node:
            case bool(constant):
                return jnp.asarray(ONES if constant else ZEROS)
            case ("entry", index):
                return jnp.asarray(entries[index])
            case (digit, False, True):
                return digits[digit]
            case (digit, False, high):
                return digits[digit] & build(high)
            case (digit, low, False):
                return ~digits[digit] & build(low)
        digit, low, high = node
        return select(digits[digit], build(high), build(low))

    return jnp.broadcast_to(build(nodes[0]), digits[0].shape)


def transpose(words: Array) -> Array:
    """Exchange the first axis, of length 32, with the bits of a word."""
    for width in (16, 8, 4, 2, 1):
        mask = np.uint32(int(ONES) // ((1 << width) + 1))
        halves = words.reshape(-1, 2, width, *words.shape[1:])
        low, high = halves[:, 0], halves[:, 1]
        exchanged = ((low >> width) ^ high) & mask
        words = jnp.stack([low ^ (exchanged << width), high ^ exchanged], 1).reshape(words.shape)
    return words


def at_least(planes: Array, limit: Array) -> Array:
    """The lanes whose number, with the digits `planes` from the least, is `limit` or more."""
    reached = jnp.full_like(planes[0], ONES)
    for digit, plane in enumerate(planes):
        needed = jnp.where(limit >> digit & 1 == 1, ONES, ZEROS)
        reached = select(plane ^ needed, plane, reached)
    return reached
