"""Prove from a function's trace that it is linear in one of its arguments, up to a constant.

The mean of such a function needs only the mean of that argument. A rule whose rates are linear in
its counts therefore costs as little to average at a hub as at a site with one neighbour.
"""

from collections.abc import Sequence
from enum import IntEnum

import numpy as np
from jax.extend.core import Jaxpr, JaxprEqn, Literal, Var


class Dependence(IntEnum):
    CONSTANT = 0
    LINEAR = 1
    #: Or not known to be linear.
    NONLINEAR = 2


_LINEAR_IN_ALL = {
    *("add", "add_any", "sub", "neg", "reduce_sum", "cumsum", "copy", "concatenate", "stack"),
    *("broadcast_in_dim", "reshape", "squeeze", "slice", "split", "transpose", "rev"),
}
_LINEAR_IN_FIRST = {"gather", "dynamic_slice"}
_PRODUCTS = {"mul", "dot_general"}
_CALLS = {"jit", "pjit"}


def of_results(program: Jaxpr, arguments: Sequence[Dependence]) -> list[Dependence]:
    """How each result depends on a variable, given how each argument does."""
    known = dict(zip(program.invars, arguments, strict=True))

    def of(value: Var | Literal) -> Dependence:
        return (
            Dependence.CONSTANT if isinstance(value, Literal) else known.get(value, Dependence(0))
        )

    for equation in program.eqns:
        operands = [of(value) for value in equation.invars]
        if equation.primitive.name in _CALLS:
            called = equation.params["jaxpr"]
            results = of_results(getattr(called, "jaxpr", called), operands)
        else:
            results = [_of_operation(equation, operands)] * len(equation.outvars)
        known.update(zip(equation.outvars, results, strict=True))
    return [of(value) for value in program.outvars]


def _of_operation(equation: JaxprEqn, operands: list[Dependence]) -> Dependence:
    highest = max(operands, default=Dependence.CONSTANT)
    if highest != Dependence.LINEAR:
        return highest
    name, result = equation.primitive.name, equation.outvars[0].aval.dtype  # type: ignore[attr-defined]
    if name == "convert_element_type":
        source = equation.invars[0].aval.dtype  # type: ignore[attr-defined]
        # Other conversions round, or can overflow.
        stays_linear = result.itemsize >= 4 and np.can_cast(source, result, "same_kind")
    elif name in _PRODUCTS:
        stays_linear = not all(operands)
    elif name == "div":
        stays_linear = result.kind == "f" and not operands[1]
    elif name == "select_n":
        stays_linear = not operands[0]
    else:
        stays_linear = name in _LINEAR_IN_ALL or (
            name in _LINEAR_IN_FIRST and not any(operands[1:])
        )
    return Dependence.LINEAR if stays_linear else Dependence.NONLINEAR
