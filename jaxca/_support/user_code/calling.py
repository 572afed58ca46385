"""Call a function of the user's inside compiled code: as it is now, and with checks."""

import itertools
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.extend.core import ClosedJaxpr
from jax.typing import ArrayLike

from jaxca._support.user_code import origins, randomness, scopes, shared_copies, values
from jaxca._support.user_code.interpreter import Interpreter, in_range_p
from jaxca._support.user_code.ranges import Range
from jaxca._support.user_code.references import References
from jaxca._support.user_code.values import Value

# JAX keeps the trace of a jitted helper, or of a branch of `lax.cond`, with the values that its
# global variables had then. It traces anew for each value of this context.
_TRACE_CONTEXT = jax.make_user_context(0)
_editions = itertools.count(1)
_edition = 0
# Whether JAX may have kept a trace of the user's code in this edition.
_has_traces = False


def forget_traces(references: References) -> None:
    """From now on, use nothing that JAX has kept from tracing this code of the user's.

    In each edition JAX traces its own functions again too, and it never frees those traces. A
    function that has no helpers therefore gets a new one only if a trace has shown the need.
    """
    global _edition, _has_traces
    jitted = any(isinstance(value, jax.stages.Wrapped) for value in references.values)
    if _has_traces or jitted or len(references.functions) > 1:
        _edition, _has_traces = next(_editions), False


def trace(function: Callable[..., object], *arguments: object) -> ClosedJaxpr:
    """`jax.make_jaxpr` for a function that calls the user's, which notes what JAX may now keep."""
    global _has_traces
    may_be_kept = True
    try:
        program = jax.make_jaxpr(function)(*arguments)
        may_be_kept = origins.has_users_subprograms(program.jaxpr)
    finally:
        if may_be_kept:
            _has_traces = True
    if jax.config.read("jax_enable_x64"):
        shared_copies.refuse_rounded(program)
    return program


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


@shared_copies.one_at_a_time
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
        program = trace(traced, *sources)
    randomness.check_keys(what, program.jaxpr)
    given = [Value.of(jnp.asarray(leaf)) for leaf in jax.tree.leaves(sources)]
    outputs = iter(Interpreter(wide).run(program, given, checked=True))
    leaves, tree = structure
    leaves = [next(outputs).array if _is_traced(leaf) else leaf for leaf in leaves]
    return Checked(jax.tree.unflatten(tree, leaves), values.anywhere(outputs))


def _is_traced(leaf: object) -> bool:
    return isinstance(leaf, jax.core.Tracer)
