"""A hint that an entry of an array will soon be needed. Only a CPU's machine code follows it."""

from jax.extend.core import JaxprEqn, Primitive
from jax.interpreters import mlir
from jax.typing import ArrayLike

from jaxca_kernels.compiler import values
from jaxca_kernels.compiler.lowering import PREFETCH, Lowering, LoweringRule
from jaxca_kernels.compiler.statements import Refs, get
from jaxca_kernels.compiler.values import Stored, Value

_prefetch_p = Primitive(PREFETCH)
_prefetch_p.multiple_results = True
_prefetch_p.def_abstract_eval(lambda *operands: [])
mlir.register_lowering(_prefetch_p, lambda context, *operands: [])


def prefetch(array: Refs, *index: ArrayLike) -> None:
    """Begin to load one entry into the cache. The index may be out of range."""
    _prefetch_p.bind(get(array), *index)


def _prefetch(lowering: Lowering, equation: JaxprEqn, array: Stored, *index: Value) -> list[Value]:
    if not (code := lowering.code).on_gpu:
        array.prefetch(code, *(values.scalar_of(code, position) for position in index))
    return []


RULES: dict[str, LoweringRule] = {PREFETCH: _prefetch}
