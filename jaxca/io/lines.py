"""The text of a pattern or a rule file, its numbered lines, and errors that name them."""

import gzip
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from jaxca.errors import InputError, NotSupportedError, first_line, reworded

#: The most text in a file, once it is unzipped.
MAX_CHARACTERS = 2**25
MAX_LINES = 2**21

Lines = list[tuple[int, str]]


def text_in(path: Path) -> str:
    with path.open("rb") as raw:
        # Browsers unzip files without renaming them, so the name is no guide.
        opener = gzip.open if raw.read(2) == b"\x1f\x8b" else open
    # Only comments and labels can hold anything but ASCII, so their encoding matters little.
    with opener(path, "rt", encoding="utf-8-sig", errors="replace") as file:
        text: str = file.read(MAX_CHARACTERS + 1)
    if len(text) > MAX_CHARACTERS:
        raise NotSupportedError(f"It has more than the limit of {MAX_CHARACTERS:,} characters.")
    return text


def numbered(text: str) -> Lines:
    """The lines that are not empty, without the space around them."""
    if text.count("\n") > MAX_LINES:
        raise NotSupportedError(f"It has more than the limit of {MAX_LINES:,} lines.")
    stripped = map(str.strip, text.split("\n"))
    return [(number, line) for number, line in enumerate(stripped, 1) if line]


@contextmanager
def naming_errors(path: Path) -> Iterator[None]:
    """Turn what goes wrong in reading a file into an InputError that names it."""
    try:
        yield
    except InputError as error:
        raise reworded(error, f"{path}: {error}") from error
    except (OSError, ValueError, EOFError, zlib.error, MemoryError) as error:
        raise InputError(f"Cannot read {path}: {first_line(error)}") from error


@contextmanager
def at_line(number: int) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise reworded(error, f"Line {number}: {error}") from error


def whole(name: str, text: str, low: int, high: int) -> int:
    if not re.fullmatch("[0-9]{1,12}", text) or not low <= int(text) <= high:
        raise InputError(f"{name} must be a whole number from {low} to {high}, not {text[:40]!r}.")
    return int(text)
