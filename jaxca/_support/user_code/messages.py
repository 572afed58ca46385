"""Name a function written by the user, and explain what goes wrong in it."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import jax

from jaxca.errors import InputError, first_line

#: By a part of the error's message.
_HINTS = {
    "jaxca.cells.Cell'": (
        " To choose between two cells, choose each field inside cell.replace, or use "
        "jax.tree.map(lambda a, b: jnp.where(condition, a, b), first, second)."
    ),
    "jaxca.moves.Move'": " To move only on a condition, give the move chance=condition.",
}


@contextmanager
def explained(what: str, usage: str = "") -> Iterator[None]:
    """Turn a failure inside the user's function into one line. The cause stays attached.

    `usage` says how the function is called, for errors that may come from mistaking that.
    """
    try:
        yield
    except InputError:
        raise
    except jax.errors.TracerArrayConversionError as error:
        raise InputError(
            f"{what} treats a JAX array as a NumPy array ({type(error).__name__}). Use jax.numpy, "
            "and look a value up in a NumPy table as jnp.asarray(table)[index]."
        ) from error
    except jax.errors.JAXTypeError as error:
        raise InputError(
            f"{what} treats a JAX array as a Python or NumPy value ({type(error).__name__}). Use "
            "jax.numpy, jnp.where in place of if, and & | ~ in place of and, or, not."
        ) from error
    except Exception as error:
        hint = next((text for sign, text in _HINTS.items() if sign in str(error)), "")
        if usage and not hint and isinstance(error, KeyError | AttributeError | TypeError):
            hint = f" ({usage})"
        raise InputError(f"{what} failed with {first_line(error)}{hint}") from error


def name_of(function: Callable[..., object]) -> str:
    return getattr(function, "__name__", type(function).__name__).strip("<>")
