"""The errors that jaxca raises. `except InputError` catches them all."""

import copy
from collections.abc import Collection
from difflib import get_close_matches


class InputError(ValueError):
    """Bad input. The message is one line that names the cause."""


class NotSupportedError(InputError):
    """The input is sound, but this method or engine cannot handle it. The message says why."""


class RunError(InputError):
    """Something went wrong during a run, such as a rule that gave an impossible state."""

    def __init__(self, message: str, fault: int | None = None) -> None:
        super().__init__(message)
        self.fault = fault
        """The code of the fault, if compiled code reported one."""


def reworded(error: InputError, message: str) -> InputError:
    """The same error with another message, so that adding context does not change its class."""
    changed = copy.copy(error)
    changed.args = (message,)
    return changed


def unknown(kind: str, name: object, choices: Collection[str]) -> InputError:
    """The error for a name that is not among `choices`, with the nearest one as a suggestion."""
    near = get_close_matches(str(name).lower(), choices, n=1)
    hint = f" Did you mean {near[0]!r}?" if near else ""
    return InputError(f"Unknown {kind} {name!r}.{hint} Choose from: {', '.join(choices)}.")


def spelling(name: str) -> str:
    """A name as jaxca writes it, whatever its letter case and separators."""
    return "-".join(name.lower().replace("_", " ").split())


def choice(kind: str, name: object, choices: Collection[str]) -> str:
    """The one of `choices` that `name` spells."""
    if isinstance(name, str) and name in choices:
        return name
    for candidate in choices:
        if isinstance(name, str) and spelling(name) == spelling(candidate):
            return candidate
    raise unknown(kind, name, choices)


def first_line(error: BaseException) -> str:
    """A foreign exception as one line."""
    return f"{type(error).__name__}: {(str(error).strip().splitlines() or [''])[0]}"
