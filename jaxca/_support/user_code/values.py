"""A value in a checked program, and how its faults pass to what is computed from it.

A fault behaves like a NaN. It is not an error until it reaches the result, so a rule may compute
`total // count` for every site and then drop it with `jnp.where(count > 0, ...)`.
"""

from collections.abc import Iterable, Sequence
from functools import reduce
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.extend.core import JaxprEqn

from jaxca._support.user_code import ranges
from jaxca._support.user_code.ranges import Range

_ELEMENTWISE = {
    *("add", "sub", "mul", "div", "rem", "neg", "abs", "sign", "max", "min", "clamp"),
    *("square", "integer_pow", "pow", "sqrt", "rsqrt", "cbrt", "floor", "ceil", "round"),
    *("exp", "exp2", "expm1", "log", "log1p", "logistic", "erf", "erfc", "lgamma", "digamma"),
    *("sin", "cos", "tan", "asin", "acos", "atan", "atan2", "sinh", "cosh", "tanh"),
    *("eq", "ne", "lt", "le", "gt", "ge", "is_finite", "and", "or", "xor", "not"),
    *("shift_left", "shift_right_arithmetic", "shift_right_logical", "population_count"),
    "convert_element_type",
}


class Value(NamedTuple):
    array: Array
    #: Of the entries that have no fault. None unless they are whole numbers or booleans.
    range: Range | None
    #: For each entry one of `faults`, or 0. None if no entry can have one.
    fault: Array | None = None
    #: For a product that may have overflowed, the product in floating point.
    estimate: Array | None = None

    @classmethod
    def of(cls, array: Any, fault: Array | None = None) -> "Value":
        """With what can be known of the array while tracing."""
        whole = ranges.of_type(jax.typeof(array).dtype)
        if whole is None or isinstance(array, jax.core.Tracer) or not np.size(array):
            return cls(array, whole, fault)
        known = np.asarray(array)
        return cls(array, Range(int(known.min()), int(known.max())), fault)

    @property
    def dtype(self) -> np.dtype:
        return jax.typeof(self.array).dtype

    @property
    def shape(self) -> tuple[int, ...]:
        return jax.typeof(self.array).shape

    @property
    def faults(self) -> Array:
        """`fault`, as an array in any case."""
        return jnp.zeros(self.shape, jnp.int32) if self.fault is None else self.fault

    def with_faults(self, *more: Array | None) -> "Value":
        fault = first(self.fault, *more)
        return self._replace(fault=None if fault is None else jnp.broadcast_to(fault, self.shape))


def flagged(wrong: Array, fault: int) -> Array:
    return lax.select(wrong, jnp.full(wrong.shape, fault, jnp.int32), jnp.zeros_like(wrong, "i4"))


def first(*faults: Array | None) -> Array | None:
    """Entry by entry, one of the faults if there is any. Their codes are negative."""
    possible = [fault for fault in faults if fault is not None]
    return reduce(jnp.minimum, possible) if possible else None


def anywhere(values: Iterable[Value]) -> Array | None:
    """One of the faults in any entry of any value."""
    return first(*(jnp.min(v.fault, initial=0) for v in values if v.fault is not None))


def bind(equation: JaxprEqn, arrays: Sequence[Array], **changes: object) -> list[Array]:
    """Apply the equation's primitive to other operands, with `changes` to its parameters."""
    primitive = equation.primitive
    with equation.ctx.manager:
        results = primitive.bind(*arrays, **primitive.get_bind_params(equation.params | changes))
    return list(results) if primitive.multiple_results else [results]


def inherited(equation: JaxprEqn, operands: Sequence[Value]) -> list[Array | None]:
    """The faults that each result takes from the operands."""
    name = equation.primitive.name
    if all(operand.fault is None for operand in operands):
        return [None] * len(equation.outvars)
    if name == "select_n":
        which, *cases = operands
        assert which.range is not None
        if all(case.fault is None for case in cases[which.range.low : which.range.high + 1]):
            return [which.fault]
        return [first(which.fault, lax.select_n(which.array, *(case.faults for case in cases)))]
    if name in ("mul", "and") or (name == "or" and operands[0].dtype == np.bool_):
        a, b = operands
        decisive = int(name == "or")
        return [first(_unless_decided(a, b, decisive), _unless_decided(b, a, decisive))]
    if name in _ELEMENTWISE:
        return [first(*(operand.fault for operand in operands))]
    if name in ranges.REARRANGING:
        return _rearranged(equation, operands)
    if name.startswith(("reduce_", "arg")) and "axes" in equation.params:
        return [jnp.min(operands[0].faults, equation.params["axes"], initial=0)]
    return [anywhere(operands)] * len(equation.outvars)


def over_gathered(equation: JaxprEqn, faults: Array) -> Array:
    """From a fault for each number in the indices of a gather to one for each entry it gives."""
    shape = ranges.shape_of(equation.outvars[0])
    within_slice = equation.params["dimension_numbers"].offset_dims
    axes = [axis for axis in range(len(shape)) if axis not in within_slice]
    return lax.broadcast_in_dim(jnp.min(faults, -1, initial=0), shape, axes)


def _unless_decided(value: Value, other: Value, decisive: int) -> Array | None:
    """The faults of a factor, except where the other is a sound zero. Likewise for `&` and `|`."""
    if value.fault is None or (other.range and not other.range.includes(decisive)):
        return value.fault
    decided = (other.array == np.asarray(decisive, other.dtype)) & (other.faults == 0)
    return jnp.where(decided, np.int32(0), value.fault)


def _rearranged(equation: JaxprEqn, operands: Sequence[Value]) -> list[Array | None]:
    data = operands[ranges.REARRANGING[equation.primitive.name]]
    indices = operands[len(data) :]
    moved: Sequence[Array | None] = [None] * len(equation.outvars)
    if any(operand.fault is not None for operand in data):
        arrays = [operand.faults for operand in data] + [index.array for index in indices]
        moved = bind(
            equation, arrays, **{"fill_value": 0} if "fill_value" in equation.params else {}
        )
    if equation.primitive.name == "gather" and indices[0].fault is not None:
        return [first(moved[0], over_gathered(equation, indices[0].fault))]
    return [first(fault, anywhere(indices)) for fault in moved]
