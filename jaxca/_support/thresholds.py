"""Follow the inputs of a function through its trace, to find those that meet a hard threshold."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.core import Jaxpr, Literal, Var

Names = frozenset[str]
_STEPS = {"floor", "ceil", "round", "sign", "rem"}
_CONTROL = {"cond", "scan", "while"}


def follow(
    function: Callable[..., object], inputs: Sequence[object], names: object
) -> tuple[Any, set[str]]:
    """For each output the names of the inputs that reach it smoothly, and those that meet a jump.

    `names` has the structure of `inputs`, with a set of names for each array.
    """
    closed, shapes = jax.make_jaxpr(function, return_shape=True)(*inputs)
    jumps: set[str] = set()
    reached = _walk(closed.jaxpr, jax.tree.leaves(names), jumps)
    return jax.tree.unflatten(jax.tree.structure(shapes), reached), jumps


def _walk(jaxpr: Jaxpr, inputs: Sequence[Names], jumps: set[str]) -> list[Names]:
    known = dict(zip(jaxpr.invars, inputs, strict=True))

    def names(variable: Var | Literal) -> Names:
        return frozenset() if isinstance(variable, Literal) else known.get(variable, frozenset())

    for equation in jaxpr.eqns:
        given, kind = list(map(names, equation.invars)), equation.primitive.name
        joined = frozenset[str]().union(*given)
        if not joined or kind == "stop_gradient":
            continue
        # A function with a derivative of its own is smooth by its author's word.
        inner = [] if kind.startswith("custom_") else jax.tree.leaves(equation.params)
        inner = [getattr(part, "jaxpr", part) for part in inner if hasattr(part, "eqns")]
        if kind in ("jit", "pjit", "closed_call", "checkpoint"):
            known |= zip(equation.outvars, _walk(inner[0], given, jumps), strict=True)
            continue
        reached = frozenset[str]()
        for body in inner:
            # Branches and the bodies of loops take the last operands. A loop's test may not.
            aligned = kind in _CONTROL and any(map(_is_real, body.outvars))
            own = given[len(given) - len(body.invars) :] if aligned else [joined] * len(body.invars)
            for _ in range(2):
                fed = [
                    mine | reached if _is_real(variable) else frozenset()
                    for variable, mine in zip(body.invars, own, strict=True)
                ]
                reached = reached.union(*_walk(body, fed, jumps))
        joined = reached if kind in _CONTROL else joined
        if kind in _STEPS or not (inner or any(map(_is_real, equation.outvars))):
            jumps |= joined
        else:
            known |= {variable: joined for variable in equation.outvars if _is_real(variable)}
    return list(map(names, jaxpr.outvars))


def _is_real(variable: Var | Literal) -> bool:
    return bool(jnp.issubdtype(getattr(variable.aval, "dtype", bool), jnp.inexact))
