"""Real numbers of 64 bits, without JAX's global 64-bit mode.

They are stored and passed around as two words of 32 bits. Only the code that computes with them is
traced in 64-bit mode, and nothing of 64 bits comes out of that code.
"""

import contextlib
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any, NamedTuple, NoReturn, TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxca._support import checks, user_code
from jaxca.errors import NotSupportedError

Tree = TypeVar("Tree")

_EXPONENT = np.uint32(0x7FF00000)
_NARROWER = {np.dtype(np.float64): np.float32, np.dtype(np.int64): np.int32}


class DoubleWords(NamedTuple):
    """The bits of some 64-bit real numbers, as two arrays of uint32."""

    high: Any
    low: Any

    @classmethod
    def of(cls, values: object) -> "DoubleWords":
        if isinstance(values, DoubleWords):
            return values
        if not checks.is_traced(values):
            bits = np.asarray(values, np.float64).view(np.uint64)
            return cls(np.asarray(bits >> 32, np.uint32), np.asarray(bits & 0xFFFFFFFF, np.uint32))
        with jax.enable_x64(True), user_code.trusted_scope():
            reals = _without_gradient(jnp.asarray(values).astype(np.float64))
            traced = lax.bitcast_convert_type(reals, np.uint64)
            return cls((traced >> 32).astype(np.uint32), traced.astype(np.uint32))

    def joined(self) -> Any:
        """The numbers: from NumPy if they are known, and otherwise only within `precision`."""
        if not checks.is_traced(self):
            high, low = (np.asarray(word).astype(np.uint64) for word in self)
            return np.asarray(high << np.uint64(32) | low).view(np.float64)
        with user_code.trusted_scope():
            upper, lower = (jnp.asarray(word).astype(np.uint64) for word in self)
            return lax.bitcast_convert_type(upper << 32 | lower, np.float64)

    def rounded(self) -> Array:
        with jax.enable_x64(True):
            return jnp.asarray(self.joined()).astype(np.float32)

    def is_finite(self) -> Array:
        return self.high & _EXPONENT != _EXPONENT


def precision(wanted: bool) -> AbstractContextManager[object]:
    """64-bit mode for the code within, if it is wanted."""
    return jax.enable_x64(True) if wanted else contextlib.nullcontext()


def computing(function: Callable[..., Tree]) -> Callable[..., Tree]:
    """The function in 64-bit mode, with its results in 32 bits. Likewise any that it returns."""

    def narrowed(leaf: Any) -> object:
        if eqx.is_array(leaf):
            return leaf.astype(_NARROWER[leaf.dtype]) if leaf.dtype in _NARROWER else leaf
        return computing(leaf) if callable(leaf) else leaf

    def call(*arguments: object) -> Tree:
        with jax.enable_x64(True):
            return jax.tree.map(narrowed, function(*arguments))

    return call


def widened(tree: Tree) -> Tree:
    """With all its real arrays in 64 bits. Call this within `precision`."""
    return jax.tree.map(
        lambda leaf: jnp.asarray(leaf).astype(np.float64) if eqx.is_inexact_array(leaf) else leaf,
        tree,
    )


def refuse_gradient() -> NoReturn:
    raise NotSupportedError(
        "A rule with 64-bit fields has no gradients, because those fields are stored as bits, "
        "through which JAX cannot differentiate. Use fields of 32 bits."
    )


@jax.custom_jvp
def _without_gradient(values: Array) -> Array:
    """JAX would quietly take the derivative of a number's bits to be zero."""
    return values


_without_gradient.defjvp(lambda primals, tangents: refuse_gradient())
