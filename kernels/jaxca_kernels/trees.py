"""Trees over an array, for sums and minima that take O(log N) to keep up and to search.

A tree is a list of levels, the leaves first, each with the axes (node, child, …). A parent is
always recomputed from its children, so rounding errors cannot build up.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jaxca_kernels import sampling, wide

# Wide nodes mean few dependent reads.
BITS = 4
FAN = 1 << BITS

Tree = list[Array]
#: Reduces the child axis of some nodes.
Combine = Callable[[Array], Array]


def total(nodes: Array) -> Array:
    return _halvings(nodes)[-1][..., 0]


@jax.jit
def least(nodes: Array) -> Array:
    """The least child, where the last axis holds the words of a wide number."""
    while nodes.shape[-2] > 1:
        left, right = jnp.split(nodes, 2, axis=-2)
        first = wide.less(tuple(jnp.moveaxis(left, -1, 0)), tuple(jnp.moveaxis(right, -1, 0)))
        nodes = jnp.where(first[..., None], left, right)
    return nodes[..., 0, :]


def build(leaves: Array, combine: Combine, neutral: ArrayLike) -> Tree:
    pads = [(0, -len(leaves) % FAN)] + [(0, 0)] * (leaves.ndim - 1)
    level = jnp.pad(leaves, pads, constant_values=neutral).reshape(-1, FAN, *leaves.shape[1:])
    return [level] if len(level) == 1 else [level, *build(combine(level), combine, neutral)]


def root(tree: Tree, combine: Combine) -> Array:
    return combine(tree[-1])[0]


def update(tree: Tree, indices: Array, values: Array, where: Array, combine: Combine) -> Tree:
    """Set some leaves. A repeated index must come with the same value."""
    updated = []
    for level in tree:
        nodes = jnp.where(where, indices >> BITS, len(level))
        updated.append(level.at[nodes, indices % FAN].set(values, mode="drop"))
        if len(indices) < len(level):
            indices, values = indices >> BITS, combine(updated[-1][indices >> BITS])
        else:
            indices, values = jnp.arange(len(level), dtype=jnp.int32), combine(updated[-1])
            where = jnp.asarray(True)
    return updated


def nth(tree: Tree, n: Array) -> Array:
    """In a tree of counts, the leaf that holds unit `n`."""
    index = jnp.int32(0)
    for level in reversed(tree):
        counts = level[index]
        passed = jnp.cumsum(counts) <= n
        n -= jnp.sum(jnp.where(passed, counts, 0), dtype=n.dtype)
        index = index * FAN + jnp.sum(passed, dtype=jnp.int32)
    return index


@jax.jit
def weighted_leaf(tree: Tree, words: Array) -> Array:
    """A leaf picked by its weight, with `BITS` random words a level.

    A fresh word for each halving keeps a light leaf's chance from drowning in rounding.
    """
    index = jnp.int32(0)
    for level, level_words in zip(reversed(tree), words.reshape(-1, BITS), strict=True):
        child = jnp.int32(0)
        for sums, word in zip(_halvings(level[index])[-2::-1], level_words, strict=True):
            left, right = sums[2 * child], sums[2 * child + 1]
            limits = sampling.thresholds([left / (left + right), right / (left + right)])
            child = 2 * child + sampling.choose(limits, word)
        index = index * FAN + child
    return index


def _halvings(nodes: Array) -> list[Array]:
    # Pairwise by hand, so that the order of a float sum is the same on every device.
    sums = [nodes]
    while sums[-1].shape[-1] > 1:
        sums.append(sums[-1][..., ::2] + sums[-1][..., 1::2])
    return sums
