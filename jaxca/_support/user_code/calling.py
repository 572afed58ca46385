"""Call a function of the user's inside compiled code: as it is now, and with checks."""

import itertools
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jaxca._support.user_code import randomness, scopes, values
from jaxca._support.user_code.interpreter import Interpreter, in_range_p
from jaxca._support.user_code.ranges import Range
from jaxca._support.user_code.values import Value

# JAX keeps the trace of a jitted helper, or of a branch of `lax.cond`, with the values that its
# global variables had then. It traces anew for each value of this context.
_TRACE_CONTEXT = jax.make_user_context(0)
_editions = itertools.count(1)
_edition = 0


def forget_traces() -> None:
    """From now on, use nothing that JAX has kept from tracing the user's code."""
    global _edition
    _edition = next(_editions)


def present_code() -> AbstractContextManager[object]:
    """All tracing of the user's code takes place in this context."""
    return _TRACE_CONTEXT(_edition)


def in_range(array: ArrayLike, low: int, high: int) -> Array:
    """The whole numbers as they are. Within `call`, the promise of their range spares checks."""
    return in_range_p.bind(array, range=Range(low, high))


class Checked(NamedTuple):
    result: Any
    #: One of `faults`, or 0. None if the ranges prove that the arithmetic cannot go wrong.
    fault: Array | None

    def or_nan(self) -> Array:
        """The result, which is one real number, or NaN if there is a fault."""
        number = jnp.asarray(self.result, jnp.float32).reshape(())
        return number if self.fault is None else jnp.where(self.fault < 0, jnp.nan, number)


def call(
    what: str,
    function: Callable[..., object],
    *sources: object,
    used: Callable[[Any], object] = lambda result: result,
    wide: bool = False,
) -> Checked:
    """`function(*sources)`, which may read any other array from its closure.

    `sources` are the arrays from which it may seed random numbers. A fault counts only if it
    reaches `used(result)`. If `wide`, whole numbers that need 64 bits get them.
    """
    structure: list[Any] = []

    def traced(*arguments: object) -> tuple[list[Array], list[Array]]:
        result = function(*arguments)
        with scopes.trusted_scope():
            relevant = jax.tree.leaves(used(result))
        # Python values, such as the offset of a move, must stay Python values.
        leaves, tree = jax.tree.flatten(result)
        structure.extend([leaves, tree])
        return list(filter(_is_traced, leaves)), list(filter(_is_traced, relevant))

    with present_code():
        program = jax.make_jaxpr(traced)(*sources)
    randomness.check_keys(what, program.jaxpr)
    given = [Value.of(jnp.asarray(leaf)) for leaf in jax.tree.leaves(sources)]
    outputs = iter(Interpreter(wide).run(program, given, checked=True))
    leaves, tree = structure
    leaves = [next(outputs).array if _is_traced(leaf) else leaf for leaf in leaves]
    return Checked(jax.tree.unflatten(tree, leaves), values.anywhere(outputs))


def _is_traced(leaf: object) -> bool:
    return isinstance(leaf, jax.core.Tracer)
