"""Keep JAX's copies of the user's NumPy arrays from mixing up 32 and 64 bits.

JAX converts an array to the precision of the first trace that reads it. For as long as anything
holds that copy, all other traces get the same one, whatever their precision and their thread. So:

- the interpreter passes on copies of its own, and JAX's end with the trace of the user's function;
- only one thread at a time has such a trace;
- a trace in 64 bits is refused if other code, such as the user's own `jit`, holds a rounded copy.
"""

import functools
import threading
import weakref
from collections.abc import Callable, Iterator
from typing import ParamSpec, TypeVar

import numpy as np
from jax.extend.core import ClosedJaxpr, Jaxpr, Literal

from jaxca._support.user_code import origins
from jaxca.errors import NotSupportedError

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")

_TRACING = threading.RLock()


def one_at_a_time(function: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
    """For a function that traces the user's code, and has dropped the trace when it returns."""

    @functools.wraps(function)
    def locked(*arguments: Parameters.args, **named: Parameters.kwargs) -> Result:
        with _TRACING:
            return function(*arguments, **named)

    return locked


def refuse_rounded(program: ClosedJaxpr) -> None:
    """For a trace in 64-bit mode. It finds the array however the user's code came by it."""
    for constant in _constants(program):
        if isinstance(constant, np.ndarray) and _is_rounded_copy(constant):
            raise NotSupportedError(
                f"Code that computes in 64 bits reads a NumPy array of the shape {constant.shape}, "
                f"which begins with {constant.flat[0]!s}. JAX has already rounded it to 32 bits "
                "for other code. Give this code an array of its own, as in table.copy(), or make "
                "the array a parameter."
            )


def _is_rounded_copy(constant: np.ndarray) -> bool:
    """JAX's table refers weakly to each of the user's arrays, and to the view that stands for it.

    An array that has 32 bits of itself is what lies under its view. Under the view of a rounded
    array lies a new one, to which the table does not refer.
    """
    under = constant.base
    return (
        constant.dtype in (np.float32, np.complex64)
        and constant.size > 0
        and weakref.getweakrefcount(constant) > 0
        and isinstance(under, np.ndarray)
        and under.flags.owndata
        and weakref.getweakrefcount(under) == 0
        and type(constant) is not np.ndarray
    )


def _constants(program: Jaxpr | ClosedJaxpr) -> Iterator[object]:
    yield from getattr(program, "consts", ())
    jaxpr = origins.opened(program)
    used = [*jaxpr.outvars, *(variable for equation in jaxpr.eqns for variable in equation.invars)]
    yield from (variable.val for variable in used if isinstance(variable, Literal))
    for equation in jaxpr.eqns:
        for value in equation.params.values():
            for inner in value if isinstance(value, tuple | list) else [value]:
                if isinstance(inner, Jaxpr | ClosedJaxpr):
                    yield from _constants(inner)
