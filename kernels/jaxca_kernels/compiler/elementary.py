"""Elementary functions, each as the installed release of XLA computes it on a CPU.

XLA's approximations change from release to release. A function that is not matched here bit for
bit is left out, so that a program which needs it stays with XLA. A program that no other engine
runs has nothing to match, and gets the function as an earlier release computed it.
"""

from collections.abc import Callable, Sequence
from functools import cache

import jax
import jaxlib.version
import numpy as np
from jax import Array, lax
from jax.extend.core import ClosedJaxpr

from jaxca_kernels.compiler import approximations as first
from jaxca_kernels.compiler import newer_approximations as newer
from jaxca_kernels.compiler import values, written_out
from jaxca_kernels.compiler.code import CannotCompile, Register, Scalar, text_of
from jaxca_kernels.compiler.instructions import apply
from jaxca_kernels.compiler.lowering import Lowering

XLA_RELEASE: tuple[int, ...] = jaxlib.version.__version_info__

#: Stands for the C library's function, or on a GPU for that of `written_out`.
LIBRARY = "library"

# What each release changed, by the name of the primitive. None withdraws a function.
_CHANGES: dict[tuple[int, ...], dict[str, Callable[..., Array] | str | None]] = {
    (0, 10): {
        **{f.__name__: f for f in (first.exp, first.expm1, first.log, first.log1p, first.tanh)},
        **{f.__name__: f for f in (first.sinh, first.cosh, first.asinh, first.acosh, first.asin)},
        **{f.__name__: f for f in (first.acos, first.erfc, first.erf_inv, first.lgamma)},
        **dict.fromkeys(("sin", "cos", "atan2", "pow"), LIBRARY),
        "nextafter": first.nextafter,
        "exp2": lambda x: lax.exp(x * first.LOG_2),
        "logistic": lambda x: 1 / (1 + lax.exp(-x)),
        "atan": lambda x: lax.atan2(x, np.float32(1)),
    },
    (0, 11): {"atan": None},
    (0, 11, 1): {"exp": newer.exp_with_longer_reduction},
    (0, 12): {"expm1": newer.expm1, **dict.fromkeys(("asin", "sinh", "lgamma"))},
    (0, 12, 1): {
        **{f.__name__: f for f in (newer.log, newer.log1p, newer.erf_inv)},
        **dict.fromkeys(("exp2", "sin", "cos", "acos", "cosh", "asinh", "acosh", "erfc")),
        "lgamma": LIBRARY,
    },
    (0, 12, 2): {"exp": newer.exp, "pow": newer.pow, "atan2": None},
}

_SO_FAR = [
    change
    for release, changes in _CHANGES.items()
    if release <= XLA_RELEASE
    for change in changes.items()
]

#: Each function as the latest release that is matched computed it.
FUNCTIONS = {name: function for name, function in _SO_FAR if function is not None}
#: The functions that the installed release computes in another way.
WITHDRAWN = {name for name, function in dict(_SO_FAR).items() if function is None}

# XLA puts these in terms of others before it rewrites arithmetic, and the rest only afterwards.
_EXPANDED_EARLY = ("exp2", "logistic", "sinh", "cosh", "asinh", "acosh", "asin", "acos", "lgamma")
_ALWAYS_FUSED = (newer.exp, newer.expm1, newer.log, newer.log1p, newer.erf_inv, newer.pow)


def evaluate(lowering: Lowering, name: str, *operands: Scalar) -> Scalar:
    """The code for a function of `FUNCTIONS`."""
    function, dtype = FUNCTIONS[name], operands[0].dtype
    if name in WITHDRAWN and lowering.code.matches_xla:
        raise CannotCompile(f"{name}, which this version of JAX rounds in a way of its own")
    if dtype != np.float32:
        raise CannotCompile(f"{name} on numbers of the type {dtype}")
    if function == LIBRARY and lowering.code.on_gpu:
        return _opaque(_inlined(lowering, name, list(map(_opaque, operands))))
    if function == LIBRARY:
        return apply(lowering.code, name, *operands)
    if name in _EXPANDED_EARLY:
        return _inlined(lowering, name, operands)
    with lowering.code.without_contraction(lowering.code.fuses or function in _ALWAYS_FUSED):
        return _opaque(_inlined(lowering, name, list(map(_opaque, operands))))


def _opaque(scalar: Scalar) -> Register:
    """The same number, with nothing for a rewrite to go by."""
    return Register(text_of(scalar), scalar.dtype)


def _inlined(lowering: Lowering, name: str, operands: Sequence[Scalar]) -> Scalar:
    inputs = (values.filled((), [operand]) for operand in operands)
    return values.scalar_of(lowering.code, lowering.call(_traced(name, len(operands)), *inputs)[0])


@cache
def _traced(name: str, operands: int) -> ClosedJaxpr:
    function = FUNCTIONS[name]
    with jax.enable_x64(function == LIBRARY):
        traced = jax.make_jaxpr(function if callable(function) else written_out.FUNCTIONS[name])
        return traced(*[np.float32(0)] * operands)
