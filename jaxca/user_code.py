"""Trace a function written by the user, and explain what goes wrong in it."""

import hashlib
import random
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import jax
import numpy as np

from jaxca.errors import InputError, first_line


@contextmanager
def explained(what: str) -> Iterator[None]:
    """Turn a failure inside the user's function into one line. The cause stays attached."""
    try:
        yield
    except InputError:
        raise
    except jax.errors.JAXTypeError as error:
        raise InputError(
            f"{what} treats a JAX array as a Python or NumPy value ({type(error).__name__}). Use "
            "jax.numpy, jnp.where in place of if, and & | ~ in place of and, or, not."
        ) from error
    except Exception as error:
        raise InputError(f"{what} failed with {first_line(error)}") from error


def fingerprint(what: str, function: Callable[..., Any], *arguments: Any) -> str:
    """A digest of what the function computes now.

    JAX reuses a compiled function for as long as the Python object is the same, even if a global
    variable that it reads has changed. Keeping this digest in a static field makes it compile anew.
    """

    def trace() -> str:
        with explained(what):
            lowered = jax.jit(lambda *values: function(*values)).lower(*arguments)
        return hashlib.sha256(lowered.as_text().encode()).hexdigest()[:16]

    before = _global_generators()
    digest = trace()
    if trace() != digest or _global_generators() != before:
        raise InputError(
            f"{what} draws Python or NumPy random numbers, or keeps state between calls. It is "
            "traced once, so every site and realization would share one draw. A rule should return "
            "probabilities (stochastic=True), and a start should use its jax.random key."
        )
    return digest


def _global_generators() -> tuple[Any, str]:
    return random.getstate(), repr(np.random.get_state())


def name_of(function: Callable[..., Any]) -> str:
    return getattr(function, "__name__", type(function).__name__).strip("<>")
