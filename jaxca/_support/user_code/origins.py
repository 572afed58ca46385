"""Which Python code made an equation, where the equation alone does not tell what was meant."""

from itertools import dropwhile, takewhile
from pathlib import Path
from types import CodeType
from typing import cast

import jax
from jax.extend.core import ClosedJaxpr, Jaxpr, JaxprEqn

_JAX_FOLDER = str(Path(jax.__file__).parent)


def jax_functions(equation: JaxprEqn) -> list[CodeType]:
    """From the innermost to the one that the user called."""
    return list(takewhile(_is_of_jax, _stack(equation)))


def constants_of_caller(equation: JaxprEqn) -> tuple[object, ...]:
    """The literals in the user's function that called JAX."""
    caller = next(dropwhile(_is_of_jax, _stack(equation)), None)
    return caller.co_consts if caller else ()


def is_jax_function(program: Jaxpr | ClosedJaxpr) -> bool:
    """Whether a jaxpr is the trace of one of JAX's own functions."""
    source = opened(program).debug_info.func_filename or ""
    return source.startswith(_JAX_FOLDER)


def opened(program: Jaxpr | ClosedJaxpr) -> Jaxpr:
    """The jaxpr, without its constants if it has any."""
    return cast(Jaxpr, getattr(program, "jaxpr", program))


def _stack(equation: JaxprEqn) -> list[CodeType]:
    traceback = equation.source_info.traceback
    return traceback.raw_frames()[0] if traceback else []


def _is_of_jax(code: CodeType) -> bool:
    return code.co_filename.startswith(_JAX_FOLDER)
