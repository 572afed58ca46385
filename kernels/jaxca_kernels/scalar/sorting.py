"""A stable sort of indices by any keys, and a shuffle."""

from collections.abc import Callable

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jaxca_kernels import wide
from jaxca_kernels.compiler.products import uniform_index
from jaxca_kernels.compiler.statements import Refs, add, for_each, get, put, repeat, variable
from jaxca_kernels.threefry import WORD_ROUNDS, threefry
from jaxca_kernels.wide import Wide


def shuffle(items: Refs, count: ArrayLike, key: Array, step: ArrayLike) -> None:
    """Fisher and Yates's, in which item i changes places with a uniform one of the first i + 1."""

    def swap(place: Array) -> None:
        other = uniform_index(threefry(key, place, step, WORD_ROUNDS), place + 1)
        items[place], items[other] = items[other], items[place]

    for_each(1, count, swap)


def merge_sort(items: Refs, spare: Refs, count: ArrayLike, key_of: Callable[[Array], Wide]) -> None:
    """Sort the first `count` items. `spare` is working memory of the same size."""
    count = jnp.asarray(count, jnp.int32)
    # Unsigned, since the last doubling may pass 2^31.
    length = variable(jnp.uint32(1))

    def merge_pairs() -> None:
        run = get(length).astype(jnp.int32)
        done = variable(jnp.int32(0))

        def merge_next_pair() -> None:
            first = get(done)
            middle = first + jnp.minimum(run, count - first)
            end = middle + jnp.minimum(run, count - middle)
            heads = variable((first, middle))

            def take_lower(place: Array) -> None:
                left, right = get(heads)
                one, other = items[left], items[jnp.minimum(right, end - 1)]
                from_right = (left == middle) | (right < end) & wide.less(
                    key_of(other), key_of(one)
                )
                spare[place] = jnp.where(from_right, other, one)
                put(heads, (left + ~from_right, right + from_right))

            for_each(first, end, take_lower)
            put(done, end)

        repeat(lambda: get(done) < count, merge_next_pair)
        for_each(0, count, lambda place: put(items, spare[place], place))
        add(length, get(length))

    repeat(lambda: get(length) < count.astype(jnp.uint32), merge_pairs)
