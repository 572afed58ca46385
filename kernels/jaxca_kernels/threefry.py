"""Counter-based random words: Threefry-2x32 (Salmon, Moraes, Dror and Shaw, 2011).

A word is a pure function of (key, step, index), so every engine and device draws the same one.
"""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.custom_batching import custom_vmap
from jax.typing import ArrayLike

# Random123's authors report no statistical flaw from 13 rounds on; 20 is their default. Keys come
# from seeds that differ in a bit or two, and are made once, so they get the larger number.
WORD_ROUNDS = 13
KEY_ROUNDS = 20

_ROTATIONS = (13, 15, 26, 6, 17, 29, 16, 24)
_PARITY = np.uint32(0x1BD11BDA)


@partial(jax.jit, static_argnums=3)
def threefry(key: Array, first: ArrayLike, second: ArrayLike, rounds: int) -> tuple[Array, Array]:
    """Encrypt the counters (first, second) under `key`, whose last axis holds two words."""
    counters = (jnp.asarray(word).astype(jnp.uint32) for word in (first, second))
    k0, k1, x0, x1 = jnp.broadcast_arrays(key[..., 0], key[..., 1], *counters)
    injected = (k0, k1, k0 ^ k1 ^ _PARITY)
    x0, x1 = lax.add(x0, k0), lax.add(x1, k1)
    for done in range(1, rounds + 1):
        turn = np.uint32(_ROTATIONS[(done - 1) % 8])
        x0 = lax.add(x0, x1)
        turned = lax.shift_left(x1, turn), lax.shift_right_logical(x1, np.uint32(32) - turn)
        x1 = lax.bitwise_xor(lax.bitwise_or(*turned), x0)
        if done % 4 == 0:
            x0 = lax.add(x0, injected[done // 4 % 3])
            x1 = lax.add(x1, lax.add(injected[(done // 4 + 1) % 3], np.uint32(done // 4)))
    return lax.platform_dependent(x0, x1, cpu=_in_one_pass, default=lambda a, b: (a, b))


@custom_vmap
def _in_one_pass(first: Array, second: Array) -> tuple[Array, Array]:
    # XLA's CPU fusions have one output, so it would run all the rounds once for each word. A
    # variadic reduction is the exception, and also keeps consumers from recomputing the words.
    zero = np.uint32(0)
    padded = tuple(jnp.stack([word, jnp.zeros_like(word)]) for word in (first, second))
    return lax.reduce(padded, (zero, zero), lambda a, b: (a[0] | b[0], a[1] | b[1]), (0,))


@_in_one_pass.def_vmap
def _in_one_pass_batched(size: int, batched: list[bool], *pair: Array) -> tuple[Any, Any]:
    # The reduced axis must stay the first, or the loop over the others is not vectorized as well.
    assert all(batched)
    return _in_one_pass(*pair), (True, True)


def subkey(key: Array, first: ArrayLike, second: ArrayLike) -> Array:
    """An independent key for each pair of labels."""
    return jnp.stack(threefry(key, first, second, KEY_ROUNDS), axis=-1)


def words(key: Array, step: ArrayLike, count: int, start: ArrayLike = 0) -> Array:
    """Words `start` to `start + count` of a step. `start` must be even.

    Word i is output i mod 2 of the counter (i div 2, step).
    """
    blocks = jnp.arange((count + 1) // 2, dtype=jnp.uint32)
    blocks += jnp.asarray(start).astype(jnp.uint32) >> 1
    return jnp.stack(threefry(key, blocks, step, WORD_ROUNDS), axis=-1).reshape(-1)[:count]


def words_at(key: Array, step: ArrayLike, indices: Array) -> Array:
    """The words of a step at any indices."""
    even, odd = threefry(key, indices >> 1, step, WORD_ROUNDS)
    return jnp.where(indices & 1 == 0, even, odd)
