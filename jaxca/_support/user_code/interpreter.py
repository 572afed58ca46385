"""Evaluate a traced program of the user's, with checks wherever its ranges leave a doubt."""

import contextlib
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.extend.core import ClosedJaxpr, Jaxpr, JaxprEqn, Literal, Primitive, Var
from jax.interpreters import batching, mlir

from jaxca._support import faults
from jaxca._support.user_code import control_flow, hazards, origins, ranges, scopes, values
from jaxca._support.user_code.ranges import Range
from jaxca._support.user_code.values import Value

#: The identity, by which jaxca tells the interpreter the range of a state or a count.
in_range_p = Primitive("in_range")
in_range_p.def_impl(lambda array, **_: array)
in_range_p.def_abstract_eval(lambda array, **_: array)
batching.defvectorized(in_range_p)
mlir.register_lowering(in_range_p, lambda context, array, **_: [array])

_CALLS = ("jit", "closed_call", "remat2")
# These functions of jax.numpy hide a zero divisor, or the sign of their result, from their parts.
_DIVISIONS: dict[str, Callable[[Range, Range], Range | None]] = {
    "remainder": ranges.remainder,
    "floor_divide": ranges.floor_quotient,
    "fmod": lambda dividend, divisor: None,
}
#: Primitives that mean the same in 64 bits, and which of their operands then change type.
_WIDENING: dict[str, slice] = {
    **dict.fromkeys(("add", "sub", "neg", "abs", "sign", "mul", "div", "rem"), slice(None)),
    **dict.fromkeys(("square", "integer_pow", "max", "min", "clamp"), slice(None)),
    **dict.fromkeys(("reduce_sum", "reduce_prod", "reduce_max", "reduce_min"), slice(None)),
    **dict.fromkeys(("cumsum", "cumprod", "argmax", "argmin"), slice(None)),
    **dict.fromkeys(("eq", "ne", "lt", "le", "gt", "ge", "and", "or", "xor"), slice(None)),
    **dict.fromkeys(("shift_left", "shift_right_arithmetic"), slice(None)),
    "select_n": slice(1, None),
    **ranges.REARRANGING,
}


class Interpreter:
    """If `wide`, whole numbers that might not fit their type are computed in 64 bits."""

    def __init__(self, wide: bool) -> None:
        self._wide = wide

    def run(
        self, program: Jaxpr | ClosedJaxpr, operands: Sequence[Value], checked: bool
    ) -> list[Value]:
        """`program` is a jaxpr, with or without constants. `checked` is false in jaxca's code."""
        jaxpr = origins.opened(program)
        constants = getattr(program, "consts", ())
        known = dict(zip(jaxpr.constvars, map(_constant, constants), strict=True))
        known |= zip(jaxpr.invars, operands, strict=True)

        def read(variable: Var | Literal) -> Value:
            return _literal(variable.val) if isinstance(variable, Literal) else known[variable]

        for place, equation in enumerate(jaxpr.eqns):
            given = [read(variable) for variable in equation.invars]
            is_checked = scopes.is_checked(equation, checked)
            results = self._apply(equation, given, is_checked)
            if is_checked and (power := _power_begun(jaxpr.eqns, place)):
                with jax.enable_x64(True):
                    results = [results[0].with_faults(hazards.exponent_overflow(*map(read, power)))]
            known |= zip(equation.outvars, results, strict=True)
        return [read(variable) for variable in jaxpr.outvars]

    def _apply(self, equation: JaxprEqn, operands: list[Value], checked: bool) -> list[Value]:
        name = equation.primitive.name
        if name == "in_range":
            return [operands[0]._replace(range=equation.params["range"])]
        if scopes.drops_faults(equation):
            return [Value.of(narrowed(equation.invars, operands)[0].array)]
        if name in _CALLS:
            return self._call(equation, operands, checked)
        if name == "convert_element_type":
            return [self._converted(equation, operands[0], checked)]
        if name in _WIDENING and self._needs_64_bits(equation, operands, checked):
            with jax.enable_x64(True):
                operands = narrowed(equation.invars, operands, but=_WIDENING[name])
                operands[_WIDENING[name]] = map(widened, operands[_WIDENING[name]])
                return _primitive(equation, operands, checked)
        operands = narrowed(equation.invars, operands)
        if name in control_flow.RULES:
            if checked or scopes.holds_checked_code(equation):
                return control_flow.RULES[name](equation, operands, self._body(checked))
        elif "call_jaxpr" in equation.params:
            # Inlining a function would lose its own derivative, so its body gives only the faults.
            body = self._body(checked)(equation.params["call_jaxpr"], operands)
            arrays = values.bind(equation, [operand.array for operand in operands])
            return [value._replace(array=a) for value, a in zip(body, arrays, strict=True)]
        return _primitive(equation, operands, checked)

    def _body(self, checked: bool) -> control_flow.Body:
        def run(program: Jaxpr | ClosedJaxpr, operands: Sequence[Value]) -> list[Value]:
            outputs = origins.opened(program).outvars
            return narrowed(outputs, self.run(program, operands, checked))

        return run

    def _call(self, equation: JaxprEqn, operands: list[Value], checked: bool) -> list[Value]:
        function = equation.params.get("name", "")
        program = equation.params.get("jaxpr") or equation.params["call_jaxpr"]
        is_of_jax = origins.is_jax_function(program)
        if is_of_jax and any(map(_is_key, operands)):
            # The samplers of jax.random wrap around on purpose.
            checked = False
        results = self.run(program, operands, checked)
        whole = [operand.range for operand in operands if operand.range is not None]
        if function in _DIVISIONS and len(whole) == len(operands) == 2 and is_of_jax:
            known = _DIVISIONS[function](*whole)
            with _precision_of(operands[1]):
                result = results[0].with_faults(hazards.division(operands[1]) if checked else None)
            held = ranges.of_type(result.dtype)
            return [
                result._replace(range=known) if known and held and known.within(held) else result
            ]
        return results

    def _needs_64_bits(self, equation: JaxprEqn, operands: Sequence[Value], checked: bool) -> bool:
        if not self._wide:
            return False
        data = _WIDENING[equation.primitive.name]
        if any(map(_was_widened, equation.invars[data], operands[data])):
            return True
        dtype = _dtype_of(equation.outvars[0])
        return checked and hazards.can_overflow(dtype) and _may_overflow(equation, operands, dtype)

    def _converted(self, equation: JaxprEqn, value: Value, checked: bool) -> Value:
        dtype = equation.params["new_dtype"]
        held = ranges.of_type(dtype)
        if _was_widened(equation.invars[0], value) and dtype == np.int32:
            # Such conversions come from JAX's rules of promotion, more often than from the user.
            return value
        with _precision_of(value):
            (array,) = values.bind(equation, [value.array])
            if held is None and value.estimate is not None:
                # A product too large for its type can still be a real number.
                overflowed = value.faults == faults.OVERFLOW
                array = lax.select(overflowed, value.estimate.astype(array.dtype), array)
                return Value(array, None, jnp.where(overflowed, np.int32(0), value.faults))
            kept = held and value.range and value.range.within(held)
            result = Value(array, value.range if kept else held, value.fault)
            return result.with_faults(hazards.conversion(value, dtype) if checked else None)


def _primitive(equation: JaxprEqn, operands: Sequence[Value], checked: bool) -> list[Value]:
    arrays = _bind_for_any_mode(equation, [operand.array for operand in operands])
    name = equation.primitive.name
    exact = _exact_range(equation, operands)
    results = []
    for array, fault in zip(arrays, values.inherited(equation, operands), strict=True):
        result = Value.of(array)
        held = ranges.of_type(result.dtype)
        can_overflow = hazards.can_overflow(result.dtype)
        if held and exact and exact.within(held):
            result = result._replace(range=exact)
        elif held and exact and checked and name in hazards.GROWING and can_overflow:
            result = _with_overflow(equation, operands, array, exact, held)
        if checked:
            result = result.with_faults(hazards.indexing(equation, operands))
        if checked and name in ("div", "rem"):
            result = result.with_faults(hazards.division(operands[1]))
        if checked and name == "div":
            result = result.with_faults(hazards.quotient_overflow(*operands))
        results.append(result.with_faults(fault))
    return results


def _bind_for_any_mode(equation: JaxprEqn, arrays: list[Array]) -> list[Array]:
    """Code that is traced in 64-bit mode may be batched and lowered outside it.

    JAX then cannot search an array of 64 bits, and narrows the type that a product asks for.
    """
    options = equation.params
    if options.get("index_dtype") == np.dtype(np.int64):
        (array,), (axis,) = arrays, options["axes"]
        extreme = jnp.max if equation.primitive.name == "argmax" else jnp.min
        is_extreme = (array == extreme(array, axis, keepdims=True)) | jnp.isnan(array)
        return [lax.argmax(is_extreme, axis, np.int32).astype(np.int64)]
    wanted = options.get("preferred_element_type")
    if wanted is not None and wanted in (np.float64, np.int64):
        wide = [lax.convert_element_type(array, wanted) for array in arrays]
        return values.bind(equation, wide, preferred_element_type=None)
    return values.bind(equation, arrays)


def _power_begun(
    equations: Sequence[JaxprEqn], place: int
) -> tuple[Var | Literal, Var | Literal] | None:
    """The base and the exponent, if a power of whole numbers begins at this equation.

    Such a power has no primitive. JAX multiplies it out, from `(base == 0) & (exponent != 0)` on.
    """
    last = equations[max(place - 2, 0) : place + 1]
    if [equation.primitive.name for equation in last] != ["eq", "ne", "and"]:
        return None
    if not any(code.co_name == "power" for code in origins.jax_functions(last[2])):
        return None
    return last[0].invars[0], last[1].invars[0]


def _with_overflow(
    equation: JaxprEqn, operands: Sequence[Value], array: Array, exact: Range, held: Range
) -> Value:
    result = hazards.overflow(equation, operands, array)
    sound = ranges.spanning(*(min(max(end, held.low), held.high) for end in exact))
    # An estimate is true only if each factor is sound, or has an estimate of its own.
    trusted = all(operand.fault is None or operand.estimate is not None for operand in operands)
    return result._replace(range=sound, estimate=result.estimate if trusted else None)


def _exact_range(equation: JaxprEqn, operands: Sequence[Value]) -> Range | None:
    whole = [operand.range for operand in operands if operand.range is not None]
    if len(whole) < len(operands) and equation.primitive.name not in ("argmax", "argmin"):
        return None
    return ranges.of_result(equation, whole or [Range(0, 0)] * len(operands))


def _may_overflow(equation: JaxprEqn, operands: Sequence[Value], dtype: np.dtype) -> bool:
    if equation.primitive.name not in hazards.GROWING:
        return False
    exact = _exact_range(equation, operands)
    held = ranges.of_type(dtype)
    return exact is not None and held is not None and not exact.within(held)


def widened(value: Value) -> Value:
    with jax.enable_x64(True):
        return value._replace(array=lax.convert_element_type(value.array, np.int64))


def narrowed(
    variables: Sequence[Var | Literal], given: Sequence[Value], but: slice = slice(0)
) -> list[Value]:
    """The values in the types of the variables, with a fault where one does not fit."""
    result = list(given)
    left_out = range(len(given))[but]
    for place, (variable, value) in enumerate(zip(variables, given, strict=True)):
        if place not in left_out and _was_widened(variable, value):
            dtype = _dtype_of(variable)
            held = ranges.of_type(dtype)
            with jax.enable_x64(True):
                array = lax.convert_element_type(value.array, dtype)
                fits = value.range and held and value.range.within(held)
                result[place] = Value(
                    array, value.range if fits else held, value.fault
                ).with_faults(hazards.conversion(value, dtype))
    return result


def _literal(number: Any) -> Value:
    # An array with no axes can be one of JAX's shared copies too, which must end with this trace.
    return Value.of(number.copy() if isinstance(number, np.ndarray) else number)


def _constant(array: Array | np.ndarray) -> Value:
    # A copy, since the user may change a NumPy array in place while compiled code still has it.
    if isinstance(array, np.ndarray) and array.dtype.itemsize < 8:
        return Value.of(np.array(array))
    # JAX hands this one to all code that reads the user's array, even in 32 bits, while it lives.
    if jax.config.read("jax_enable_x64") and np.ndim(array) and not isinstance(array, jax.Array):
        return Value.of(np.array(array))
    return Value.of(array)


def _precision_of(value: Value) -> contextlib.AbstractContextManager[object]:
    return jax.enable_x64(True) if value.dtype == np.int64 else contextlib.nullcontext()


def _was_widened(variable: Var | Literal, value: Value) -> bool:
    return value.dtype == np.int64 and _dtype_of(variable) != np.int64


def _dtype_of(variable: Any) -> np.dtype:
    return variable.aval.dtype


def _is_key(value: Value) -> bool:
    return jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key)
