"""Go through a jaxpr, and give each equation to the rule for its primitive."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax.extend.core import ClosedJaxpr, Jaxpr, JaxprEqn, Literal, Var

from jaxca_kernels.compiler import values
from jaxca_kernels.compiler.code import CannotCompile, Code, type_of
from jaxca_kernels.compiler.values import Value

#: `rule(lowering, equation, *operands)` gives the result, or a list if the primitive has several.
LoweringRule = Callable[..., Value | Sequence[Value]]

#: What holds the two words of a key of `jax.random`.
KEY = np.dtype(np.uint64)
#: The primitive that is needed although it has neither an effect nor a result.
PREFETCH = "jaxca_prefetch"


class Lowering:
    """Writes the code for jaxprs."""

    def __init__(self, rules: dict[str, LoweringRule], threads: int | None = None) -> None:
        self.code = Code(threads)
        #: Constants too large to spell out, by their pointers. The caller must pass them in.
        self.tables: dict[str, np.ndarray | jax.Array] = {}
        self._rules = rules

    def call(self, program: ClosedJaxpr | Jaxpr, *operands: Value) -> list[Value]:
        closed = isinstance(program, ClosedJaxpr)
        jaxpr: Any = program.jaxpr if closed else program  # type: ignore[union-attr]
        constants = map(self.constant, program.consts) if closed else ()  # type: ignore[union-attr]
        known: dict[Var, Value] = dict(zip(jaxpr.constvars, constants, strict=True))
        known.update(zip(jaxpr.invars, operands, strict=True))

        def read(atom: Any) -> Value:
            if isinstance(atom, Literal):
                return self.constant(np.asarray(atom.val).astype(dtype_of(atom)))
            return known[atom]

        for equation in _needed(jaxpr):
            for atom in equation.invars:
                # Constants of other types would get through, with NumPy's arithmetic.
                type_of(dtype_of(atom))
            name = equation.primitive.name
            if name not in self._rules:
                raise CannotCompile(f"the JAX operation {name}")
            inputs = map(read, equation.invars)
            if name in ("while", "scan"):
                # XLA rewrites no arithmetic across the edge of a loop.
                inputs = map(values.without_origins, inputs)
            found: Any = self._rules[name](self, equation, *inputs)
            results = found if equation.primitive.multiple_results else [found]
            known.update(zip(equation.outvars, results, strict=True))
        return list(map(read, jaxpr.outvars))

    def constant(self, array: np.ndarray | jax.Array) -> Value:
        if not isinstance(array.dtype, np.dtype):
            return values.constant(_packed_keys(array))
        if np.size(array) <= values.MOST_ENTRIES and not isinstance(array, jax.core.Tracer):
            return values.constant(np.asarray(array))
        pointer = next(
            (name for name, table in self.tables.items() if table is array),
            f"%table{len(self.tables)}",
        )
        self.tables[pointer] = array
        return values.Stored(pointer, array.shape, array.dtype)


def shape_of(atom: Any) -> tuple[int, ...]:
    return tuple(atom.aval.shape)


def dtype_of(atom: Any) -> np.dtype:
    dtype = atom.aval.dtype
    if isinstance(dtype, np.dtype):
        return dtype
    if dtype.name != "key<fry>":
        raise CannotCompile(f"values of the type {dtype}")
    return KEY


def _packed_keys(keys: Any) -> np.ndarray:
    if isinstance(keys, jax.core.Tracer):
        raise CannotCompile("a random key from an enclosing JAX transformation")
    dtype = dtype_of(keys)
    with jax.ensure_compile_time_eval():
        words = np.asarray(jax.random.key_data(keys)).astype(dtype)
    return np.asarray(words[..., 0] << np.uint64(32) | words[..., 1])


def _needed(jaxpr: Jaxpr) -> list[JaxprEqn]:
    """The equations that have an effect, or a result that is used."""
    used = {atom for atom in jaxpr.outvars if not isinstance(atom, Literal)}
    needed = []
    for equation in reversed(jaxpr.eqns):
        is_hint = equation.primitive.name == PREFETCH
        if equation.effects or is_hint or not used.isdisjoint(equation.outvars):
            needed.append(equation)
            used.update(atom for atom in equation.invars if not isinstance(atom, Literal))
    return needed[::-1]
