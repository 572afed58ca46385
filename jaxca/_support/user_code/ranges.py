"""Interval analysis of whole numbers. What it proves safe needs no check at run time."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax.extend.core import JaxprEqn


class Range(NamedTuple):
    """Both ends are included. They are Python integers, so they cannot overflow."""

    low: int
    high: int

    @property
    def magnitude(self) -> int:
        return max(-self.low, self.high)

    def within(self, other: "Range") -> bool:
        return other.low <= self.low and self.high <= other.high

    def includes(self, number: int) -> bool:
        return self.low <= number <= self.high


#: Stands for a range that is too wide to be worth working out.
_VAST = Range(-(2**128), 2**128)

#: Primitives that only move the entries of some operands about, and which operands those are.
REARRANGING: dict[str, slice] = {
    **dict.fromkeys(("broadcast_in_dim", "reshape", "squeeze", "transpose", "rev"), slice(1)),
    **dict.fromkeys(("slice", "split", "unstack", "tile", "copy", "stop_gradient"), slice(1)),
    **dict.fromkeys(("gather", "dynamic_slice"), slice(1)),
    **dict.fromkeys(("concatenate", "stack", "pad"), slice(None)),
    "dynamic_update_slice": slice(2),
}


def of_type(dtype: np.dtype) -> Range | None:
    """None for a type that does not hold whole numbers."""
    if dtype == np.bool_:
        return Range(0, 1)
    if jnp.issubdtype(dtype, jnp.integer):
        return Range(int(jnp.iinfo(dtype).min), int(jnp.iinfo(dtype).max))
    return None


def spanning(*numbers: int) -> Range:
    return Range(min(numbers), max(numbers))


def union(ranges: Sequence[Range]) -> Range:
    return spanning(*(end for each in ranges for end in each))


def of_result(equation: JaxprEqn, operands: Sequence[Range]) -> Range | None:
    """The range that the result would have if it could not overflow, or None if that is unknown."""
    name = equation.primitive.name
    if name in REARRANGING:
        fill = equation.params.get("fill_value")
        filled = [] if fill is None else [spanning(int(fill))]
        return union([*operands[REARRANGING[name]], *filled])
    if name in _OF_OPERANDS:
        return _OF_OPERANDS[name](*operands)
    if name in _OF_EQUATION:
        return _OF_EQUATION[name](equation, *operands)
    return None


def remainder(dividend: Range, divisor: Range) -> Range:
    """Of Python's `%`, which has the sign of the divisor."""
    return spanning(0, min(divisor.low + 1, 0), max(divisor.high - 1, 0))


def floor_quotient(dividend: Range, divisor: Range) -> Range:
    """Of Python's `//`, wherever the divisor is not zero."""
    divisors = [d for d in (*divisor, -1, 1) if d and divisor.includes(d)] or [1]
    return spanning(*(end // d for end in dividend for d in divisors))


def _quotient(dividend: Range, divisor: Range) -> Range:
    # Rounding toward zero gives the floor, or one more.
    floor = floor_quotient(dividend, divisor)
    return Range(floor.low, floor.high + (floor.high < 0))


def _truncated_remainder(dividend: Range, divisor: Range) -> Range:
    most = max(divisor.magnitude - 1, 0)
    return Range(max(min(dividend.low, 0), -most), min(max(dividend.high, 0), most))


def _product(a: Range, b: Range) -> Range:
    return spanning(*(x * y for x in a for y in b))


def _power(base: Range, exponent: int) -> Range:
    if base.magnitude > 1 and exponent > 128:
        return _VAST
    ends = [*base, 0] if base.includes(0) else base
    return spanning(*(end ** max(exponent, 0) for end in ends))


def _sum_of(terms: Range, most: int) -> Range:
    """Of up to `most` terms."""
    return spanning(0, terms.low * most, terms.high * most)


def _product_of(factors: Range, most: int) -> Range:
    """Of up to `most` factors."""
    size = max(_power(factors, most).magnitude, 1)
    return Range(0 if factors.low >= 0 else -size, size)


def _less(a: Range, b: Range) -> Range:
    return Range(int(a.high < b.low), int(a.low < b.high))


def _negation(truth: Range) -> Range:
    return Range(1 - truth.high, 1 - truth.low)


def _equal(a: Range, b: Range) -> Range:
    return Range(int(a.low == a.high == b.low == b.high), int(a.low <= b.high and b.low <= a.high))


def _and(a: Range, b: Range) -> Range | None:
    highs = [each.high for each in (a, b) if each.low >= 0]
    return Range(0, min(highs)) if highs else None


def _or(a: Range, b: Range) -> Range | None:
    if min(a.low, b.low) < 0:
        return None
    return Range(0, 2 ** max(a.high, b.high).bit_length() - 1)


def _shift_left(a: Range, places: Range) -> Range:
    if not places.within(Range(0, 128)):
        return _VAST
    return _product(a, Range(2**places.low, 2**places.high))


def _shift_right(a: Range, places: Range) -> Range | None:
    if min(a.low, places.low) < 0:
        return None
    return Range(a.low >> places.high, a.high >> places.low)


def _maximum(a: Range, b: Range) -> Range:
    return Range(max(a.low, b.low), max(a.high, b.high))


def _minimum(a: Range, b: Range) -> Range:
    return Range(min(a.low, b.low), min(a.high, b.high))


def _selection(which: Range, *cases: Range) -> Range:
    return union(cases[max(which.low, 0) : which.high + 1] or cases)


def _reduced(equation: JaxprEqn) -> int:
    """How many entries go into one of the result."""
    shape = shape_of(equation.invars[0])
    params = equation.params
    if "window_dimensions" in params:
        return math.prod(params["window_dimensions"])
    return math.prod(shape[axis] for axis in params.get("axes", [params.get("axis")]))


def _contracted(equation: JaxprEqn) -> int:
    (axes, _), _ = equation.params["dimension_numbers"]
    return math.prod(shape_of(equation.invars[0])[axis] for axis in axes)


def _scattered_sum(equation: JaxprEqn, start: Range, _: Range, updates: Range) -> Range:
    added = _sum_of(updates, math.prod(shape_of(equation.invars[2])))
    return Range(start.low + added.low, start.high + added.high)


def _scattered_difference(equation: JaxprEqn, start: Range, at: Range, updates: Range) -> Range:
    return _scattered_sum(equation, start, at, Range(-updates.high, -updates.low))


def _scattered_product(equation: JaxprEqn, start: Range, _: Range, updates: Range) -> Range:
    return _product(start, _product_of(updates, math.prod(shape_of(equation.invars[2]))))


def shape_of(variable: Any) -> tuple[int, ...]:
    return variable.aval.shape


_OF_OPERANDS: dict[str, Callable[..., Range | None]] = {
    "add": lambda a, b: Range(a.low + b.low, a.high + b.high),
    "sub": lambda a, b: Range(a.low - b.high, a.high - b.low),
    "neg": lambda a: Range(-a.high, -a.low),
    "abs": lambda a: Range(max(a.low, -a.high, 0), a.magnitude),
    "sign": lambda a: Range(*((end > 0) - (end < 0) for end in a)),
    "mul": _product,
    "square": lambda a: _power(a, 2),
    "div": _quotient,
    "rem": _truncated_remainder,
    "max": _maximum,
    "min": _minimum,
    "clamp": lambda low, a, high: _minimum(_maximum(a, low), high),
    "lt": _less,
    "gt": lambda a, b: _less(b, a),
    "ge": lambda a, b: _negation(_less(a, b)),
    "le": lambda a, b: _negation(_less(b, a)),
    "eq": _equal,
    "ne": lambda a, b: _negation(_equal(a, b)),
    "and": _and,
    "or": _or,
    "xor": _or,
    "shift_left": _shift_left,
    "shift_right_arithmetic": _shift_right,
    "shift_right_logical": _shift_right,
    "population_count": lambda a: Range(0, 64 if a.low < 0 else a.high.bit_length()),
    "select_n": _selection,
    "reduce_max": lambda a: a,
    "reduce_min": lambda a: a,
    "scatter": lambda start, _, updates: union([start, updates]),
}

_OF_EQUATION: dict[str, Callable[..., Range | None]] = {
    "integer_pow": lambda equation, a: _power(a, equation.params["y"]),
    "reduce_sum": lambda equation, a: _sum_of(a, _reduced(equation)),
    "reduce_window_sum": lambda equation, a: _sum_of(a, _reduced(equation)),
    "cumsum": lambda equation, a: _sum_of(a, _reduced(equation)),
    "reduce_prod": lambda equation, a: _product_of(a, _reduced(equation)),
    "cumprod": lambda equation, a: _product_of(a, _reduced(equation)),
    "dot_general": lambda equation, a, b: _sum_of(_product(a, b), _contracted(equation)),
    "conv_general_dilated": lambda equation, a, b: _sum_of(
        _product(a, b), math.prod(shape_of(equation.invars[1]))
    ),
    "scatter-add": _scattered_sum,
    "scatter-sub": _scattered_difference,
    "scatter-mul": _scattered_product,
    "argmax": lambda equation, _: Range(0, _reduced(equation) - 1),
    "argmin": lambda equation, _: Range(0, _reduced(equation) - 1),
    "iota": lambda equation: Range(0, equation.params["shape"][equation.params["dimension"]] - 1),
}
