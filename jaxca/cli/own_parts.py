"""Schedules and observables from the user's files: file.py:name[:VALUE…][:KEY=VALUE…]."""

import contextlib
import sys
from collections.abc import Callable
from types import ModuleType
from typing import NamedTuple

from jaxca._support import arguments, user_code
from jaxca.cli.study_file import PART_SCRIPT
from jaxca.errors import InputError, unknown
from jaxca.observables import Observable
from jaxca.schedules import Schedule


class PartInFile(NamedTuple):
    path: str
    name: str
    #: The arguments for a class or a function.
    values: list[object]
    keywords: dict[str, object]

    def __str__(self) -> str:
        return f"{self.path}:{self.name}"

    @property
    def has_arguments(self) -> bool:
        return bool(self.values or self.keywords)


def parse(text: str, default_name: str) -> PartInFile | None:
    """None if the text names no Python file."""
    if not (match := PART_SCRIPT.fullmatch(text)):
        return None
    path, rest = match.groups(f":{default_name}")
    name, *words = (word.strip() for word in rest.split(":")[1:])
    values, keywords = arguments.split(f"{path}:{name}", words)
    by_name: dict[str, object] = {key: arguments.literal(text) for key, text in keywords.items()}
    return PartInFile(path, name, [arguments.literal(text) for text in values], by_name)


def schedule(module: ModuleType, part: PartInFile) -> Schedule:
    """A Schedule by its name, or the one that a class or a function makes from the values."""
    found = _defined(module, part, Schedule, "a subclass of jaxca.schedules.Schedule")
    if callable(found) or part.has_arguments:
        found = _called(found, part)
    if not isinstance(found, Schedule):
        raise InputError(f"{part} gives a {type(found).__name__}, not a Schedule.")
    return found


def observable(module: ModuleType, part: PartInFile) -> Observable | Callable:
    """As for a schedule, but a function that is given no values is itself the observable."""
    found = _defined(module, part, Observable, "a function of the state, or an Observable")
    if isinstance(found, type) or part.has_arguments:
        found = _called(found, part)
    if not isinstance(found, Observable) and not callable(found):
        raise InputError(f"{part} gives a {type(found).__name__}, not a function or an Observable.")
    return found


def _defined(module: ModuleType, part: PartInFile, kind: type, wanted: str) -> object:
    if hasattr(module, part.name):
        return getattr(module, part.name)

    def is_candidate(value: object) -> bool:
        if isinstance(value, type):
            return issubclass(value, kind) and value.__module__ == module.__name__
        return isinstance(value, kind)

    if names := [name for name, value in vars(module).items() if is_candidate(value)]:
        raise unknown(f"{kind.__name__.lower()} in {part.path}", part.name, names)
    raise InputError(f"{part.path} defines no {part.name!r}. Add {wanted}.")


def _called(found: object, part: PartInFile) -> object:
    if not callable(found):
        raise InputError(f"{part} takes no values, since it is not a class or a function.")
    # What the user's code prints must not get into the JSON.
    with user_code.explained(str(part)), contextlib.redirect_stdout(sys.stderr):
        return found(*part.values, **part.keywords)
