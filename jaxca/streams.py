"""The random streams of a realization: start, order and rule noise."""

import hashlib
import secrets
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import NamedTuple, TypeVar, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import ArrayLike

from jaxca._support import checks
from jaxca.errors import InputError
from jaxca_kernels.threefry import subkey

#: Raise this whenever a seed comes to give other runs.
STREAM_VERSION = 1

# The label of the stages' subkeys. No step has so high a number.
_STAGES = np.uint32(1 << 31)

Result = TypeVar("Result")


class Keys(NamedTuple):
    """Threefry keys, two words each."""

    start: Array  # 2 keys: the high and low words of a site's draw
    order: Array  # 4 keys: high and low words again, then a clock's counts and positions
    noise: Array  # 2 keys: the rule's choice, and where a move leads


#: Stands in for one run's keys where only their shapes matter.
BLANK_KEYS = Keys(*(cast(Array, np.zeros((count, 2), np.uint32)) for count in (2, 4, 2)))


def resolve_seed(seed: object) -> int:
    """The seed as a Python int. None gives a fresh one."""
    if seed is None:
        # R and JavaScript read every number as a double, which holds 53 bits exactly.
        return secrets.randbits(53)
    return checks.whole("seed", seed, 0, 2**64 - 1)


def seed_words(seed: int) -> np.ndarray:
    return np.array(divmod(seed, 1 << 32), np.uint32)


def traced_seed_words(seed: object) -> Array:
    """`seed_words` for an integer that may be traced, or for those two words themselves."""
    if not isinstance(seed, Array | np.ndarray) or not (checks.is_traced(seed) or seed.shape):
        return jnp.asarray(seed_words(checks.whole("seed", seed, 0, 2**64 - 1)))
    if not jnp.issubdtype(seed.dtype, jnp.integer) or seed.shape not in ((), (2,)):
        raise InputError(
            f"A seed is an integer or two 32-bit words, not {seed.dtype}{list(seed.shape)}."
        )
    words = seed if seed.shape else (seed >> 32 if seed.dtype.itemsize == 8 else 0, seed)
    return jnp.stack([jnp.asarray(word).astype(jnp.uint32) for word in words])


def child_seed(seed: int, number: int) -> int:
    """One of many seeds that have nothing to do with each other, nor with those of other seeds."""
    return digest((seed, int(number))) >> 1


def digest(value: object) -> int:
    """64 bits that stand for a value's repr. Stored sweeps hold these, so they must not change."""
    return int.from_bytes(hashlib.sha256(repr(value).encode()).digest()[:8], "big")


def labels(realizations: ArrayLike) -> np.ndarray:
    """The labels (start, order, noise) of some realizations, along a new last axis."""
    found = np.zeros((*np.shape(realizations), 3), np.uint32)
    found[..., 0] = realizations
    return found


def fixed_settings() -> AbstractContextManager[object]:
    """Pins how `jax.random` makes bits, for the starts and clocks that draw with it."""
    return jax.threefry_partitionable(True)


def with_jax_key(
    function: Callable[..., Result], words: Array, *arguments: object, **named: object
) -> Result:
    """`function(key, …)`, with the same draws whether or not 64-bit mode is on."""
    with jax.enable_x64(False):
        return function(jax.random.wrap_key_data(words, impl="threefry2x32"), *arguments, **named)


def of_stage(keys: Keys, number: int) -> Keys:
    """The keys of one of a model's stages. The first has those of a model with one rule."""
    if number == 0:
        return keys
    order, noise = (subkey(own, np.uint32(number), _STAGES) for own in (keys.order, keys.noise))
    return Keys(keys.start, order, noise)


def derive(seed: Array, labels: Array) -> Keys:
    """The keys of the run labelled (start, order, noise). Each stream ignores the later labels."""
    start, order, noise = labels.astype(jnp.uint32)
    streams = np.arange(8, dtype=np.uint32)
    keys = subkey(subkey(seed, streams, start), order * (streams >= 2), noise * (streams >= 6))
    return Keys(keys[:2], keys[2:6], keys[6:])
