"""The high word of a product, which takes one instruction in compiled code."""

import jax.numpy as jnp
from jax import Array
from jax.extend.core import Primitive
from jax.interpreters import mlir

from jaxca_kernels import wide

# Newer versions of JAX have this primitive themselves, under the same name.
_mulhi_p = Primitive("mulhi")
_mulhi_p.def_abstract_eval(lambda word, factor: word)
mlir.register_lowering(_mulhi_p, mlir.lower_fun(lambda *both: wide.multiply(*both)[0], False))


def uniform_index(words: wide.Wide, count: Array) -> Array:
    """The whole part of `count` times the fraction in two random words. It is 0 if `count` is."""
    factor = count.astype(jnp.uint32)
    fraction = words[0] * factor
    carries = fraction + _mulhi_p.bind(words[1], factor) < fraction
    return (_mulhi_p.bind(words[0], factor) + carries.astype(jnp.uint32)).astype(jnp.int32)


def high_product(word: Array, factor: int) -> Array:
    """`wide.multiply(word, factor)[0]`, for a scalar inside a kernel."""
    return _mulhi_p.bind(word, jnp.uint32(factor))
