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

    An entry is a constant, a word that is all zeros or all ones, or None if it is never reached.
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
